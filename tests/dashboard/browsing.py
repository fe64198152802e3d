"""A real Chromium that can reach only the service under test."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.serving import TIMEOUT_SECONDS

OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launch_chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "The dashboard's tests need Chromium on PATH."
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_ARGUMENTS)


@contextmanager
def open_page(browser, service, **options):
    """Yield a page on `service`.

    Fail on a script error, a content security policy violation or a cross-origin request.
    """
    origin = f"http://127.0.0.1:{service.port}"
    errors = []
    with browser.new_context(base_url=origin, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on(
            "console", lambda entry: "Content Security Policy" in entry.text and errors.append(entry.text)
        )
        page.on(
            "request", lambda request: request.url.startswith((origin, "blob:")) or errors.append(request.url)
        )
        yield page
    assert not errors, errors
