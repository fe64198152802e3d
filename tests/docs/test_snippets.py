"""Runs the snippets of the manual against a real service."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sledge.tasks.preparation import parse_spec
from tests.serving import EXAMPLES_DIRECTORY, get_clean_environment, load_example

ROOT = EXAMPLES_DIRECTORY.parent
# These show an operator's own keys, hosts and checkouts. Their subjects are tested in tests/operations.
EXCLUDED_PAGES = {"access.md", "deployment.md", "webhooks.md", "performance.md"}
PAGES = [
    "README.md",
    *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md") if p.name not in EXCLUDED_PAGES),
]

_SETUP_COMMAND = re.compile(r"^(make|pip|docker|sledge (serve|worker))\b.*$", re.MULTILINE)
"""Matches commands that install or start something, which have their own tests."""
_STRICT_SHELL = 'set -eo pipefail; curl() { command curl --fail-with-body "$@"; }\n'


def extract_snippets(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def find_pages_with_snippets(language):
    return [page for page in PAGES if extract_snippets(page, language)]


@pytest.fixture
def run_script(service, tmp_path):
    """Return a function that runs a script next to `examples/`, with `/jobs/ID` replaced by a
    finished job.
    """

    def run_script(interpreter, script):
        if "/jobs/ID" in script:
            script = script.replace(
                "/jobs/ID", f"/jobs/{service.run_job(load_example('eight_schools'))['id']}"
            )
        (tmp_path / "examples").symlink_to(EXAMPLES_DIRECTORY)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        process = subprocess.run(
            [interpreter, "-c", script.replace("localhost:8000", f"127.0.0.1:{service.port}")],
            cwd=tmp_path,
            env=get_clean_environment() | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        assert not re.search(r'"status": ?("failed"|[45]\d\d)', process.stdout), process.stdout

    return run_script


@pytest.mark.parametrize("page", find_pages_with_snippets("sh"))
def test_shell_snippets_run(run_script, page):
    run_script("bash", _STRICT_SHELL + _SETUP_COMMAND.sub("", "\n".join(extract_snippets(page, "sh"))))


@pytest.mark.parametrize("page", find_pages_with_snippets("python"))
def test_python_snippets_run(run_script, page):
    run_script(sys.executable, "\n".join(extract_snippets(page, "python")))


@pytest.mark.parametrize("page", find_pages_with_snippets("json"))
def test_json_snippets_are_json_and_their_jobs_succeed(service, page):
    for document in map(json.loads, extract_snippets(page, "json")):
        if "model" in document:
            service.run_job(document)
        elif "method" in document:
            parse_spec(load_example("coin", sampler=document))
        elif "sampler" in document or "until" in document:
            parse_spec(load_example("coin", **document))
