"""The dashboard, driven through Chromium."""

import io

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import launch_chromium, open_page
from tests.serving import load_example, make_long_running_job

MARKUP_LABELS = ["<script>alert(1)</script>", "<a href='/x'>b</a> &amp; <b>c</b>", "=cmd()", "x, [y]"]


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as started:
        yield started


@pytest.fixture
def page(browser, service):
    with open_page(browser, service) as opened:
        yield opened


def get_plotted_series(page, plot, count=1):
    """Wait until `count` figures match the selector `plot`, and return the first one's series by name."""
    canvases = page.locator(f"{plot} .canvas:has(.main-svg)")
    expect(canvases).to_have_count(count)
    return {series["name"]: series for series in canvases.first.evaluate("canvas => canvas.data")}


def run_example(page, name):
    page.goto("/#/new")
    page.get_by_label("Start from").select_option(name)
    page.get_by_role("button", name="Run").click()


def open_tab(page, name, plot, count):
    page.get_by_role("tab", name=name).click()
    return get_plotted_series(page, f".{plot}", count)


def test_a_job_is_submitted_watched_and_plotted(service, page):
    blocker = service.submit_job(make_long_running_job())
    page.goto("/")
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Draws").fill("300")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    service.cancel_job(blocker)

    expect(page.locator(".verdict h2")).to_contain_text("onverged")
    job = service.http.get("/v1" + page.url.partition("#")[2]).json()
    draws = service.read_json(job, "samples")["variables"]
    [row] = service.read_json(job, "summary", var="p")
    assert float(page.locator(".summary td").first.inner_text()) == pytest.approx(row["mean"], abs=1e-3)

    assert [series["y"] for series in get_plotted_series(page, ".trace", 2).values()] == draws["p"]
    bars = open_tab(page, "Density", "density", 2)["posterior"]
    assert pd.Series(bars["y"]).dot(bars["width"]) == pytest.approx(0.998, abs=0.003)
    assert open_tab(page, "Intervals", "interval", 1)["90%"]["x"][:2] == [row["lower"], row["upper"]]
    assert open_tab(page, "Autocorrelation", "autocorrelation", 2)["3"]["y"][0] == 1
    assert open_tab(page, "Pairs", "pair", 1)["0"]["y"] == draws["two_heads"][0]
    assert len(open_tab(page, "Energy", "energy", 1)["change between draws"]["x"]) == 4 * 299

    page.get_by_role("link", name="Jobs").click()
    page.locator(".jobs a").first.click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    assert service.get_link(job).status_code == 404


def test_the_form_shows_each_error_at_its_field(page):
    def locate_field_error(name):
        return page.locator(f"label:has([name={name}]) + div .error")

    page.goto("/#/new")
    model = page.locator("[name=model]")
    model.fill(model.input_value().replace("binomial", "binomal"))
    page.get_by_role("button", name="Run").click()
    expect(locate_field_error("model")).to_contain_text("Line 9, column 11")
    assert model.evaluate("area => area.value.slice(area.selectionStart)").startswith("binomal")

    page.get_by_label("Start from").select_option("eight_schools")
    page.get_by_label("Chains").fill("0")
    page.get_by_label("Other settings").fill('{"thinn": 2}')
    page.get_by_role("button", name="Run").click()
    expect(locate_field_error("chains")).to_contain_text("greater than or equal to 1")
    expect(locate_field_error("rest")).to_contain_text("Did you mean 'thin'?")

    page.locator("[name=data]").fill("{")
    page.get_by_role("button", name="Run").click()
    expect(page.locator(".error")).to_have_count(1)
    expect(locate_field_error("data")).to_contain_text("not valid JSON")


def test_a_running_job_is_plotted_and_can_be_cancelled(service, page):
    job = service.submit_job(make_long_running_job(chains=1))
    page.goto(f"/#/jobs/{job['id']}?var=p")
    assert get_plotted_series(page, ".trace")["0"]["y"]
    expect(page.locator(".verdict h2")).to_have_text("Partial results")

    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1 .badge")).to_have_text("Cancelled")
    assert service.read_json(job)["status"] == "cancelled"


def test_user_text_is_never_rendered_as_markup(service, page):
    model = {"priors": {"a[group]": "normal(0, 1)"}, "likelihood": {"y": "normal(a[group], 1)"}}
    data = {"group": MARKUP_LABELS, "y": [1.0, 2, 3, 4]}
    job = service.run_job(
        {"model": model, "data": data, "name": MARKUP_LABELS[1], "labels": {"note": MARKUP_LABELS[0]}}
    )
    names = [row["variable"] for row in service.read_json(job, "summary")]
    assert sorted(names) == sorted(f"a[{label}]" for label in MARKUP_LABELS)

    page.goto(f"/#/jobs/{job['id']}?plot=interval")
    expect(page.locator("h1")).to_contain_text(MARKUP_LABELS[1])
    expect(page.locator(".summary tbody th")).to_have_text(names)
    expect(page.locator(".ytick text")).to_have_text(names)
    assert page.locator("main script, main b, main svg a").count() == 0


def test_an_example_with_a_table_runs_and_plots_its_prior_with_its_posterior(page):
    run_example(page, "multilevel")
    expect(page.locator(".verdict h2")).to_contain_text("onverged")
    page.goto(page.url + "?plot=prior&var=sigma")
    bars = get_plotted_series(page, ".prior")

    # The prior is exponential(1), and the posterior is narrow.
    prior = pd.DataFrame({name: bars["prior"][name] for name in "xy"})
    assert prior["y"].mean() == pytest.approx(np.exp(-prior["x"]).mean(), rel=0.1)
    assert max(bars["posterior"]["y"]) > 5 * prior["y"].max()


def test_the_other_kinds_of_job_show_their_results(service, page):
    run_example(page, "trajectory")
    path, energy = (
        get_plotted_series(page, ".phase_space")["path"],
        get_plotted_series(page, ".path_energy")["energy"],
    )
    rows = service.http.get(f"/v1{page.url.partition('#')[2]}/result").json()
    assert (path["x"], energy["y"]) == ([row["position[1]"] for row in rows], [row["energy"] for row in rows])

    for name, value in (("optimize", "0.49"), ("evaluate", "-1.652"), ("markov_chain", "0.22222")):
        run_example(page, name)
        expect(page.locator("table")).to_contain_text(value)


def test_with_a_key_an_embedded_plot_and_a_download_need_only_their_links(start_service, browser):
    service = start_service("--workers", 1, environment={"SLEDGE_API_KEYS": "red=a-long-and-secret-key"})
    service.http.headers["Authorization"] = "Bearer a-long-and-secret-key"
    job = service.run_job(load_example("coin"))
    with open_page(browser, service) as page:
        page.goto(f"/#/jobs/{job['id']}?plot=density&var=p")
        for key in ("wrong", "a-long-and-secret-key"):
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Sign in").click()
        bars = get_plotted_series(page, ".density")
        embed, download = (
            page.get_by_role("link", name=name, exact=True).get_attribute("href") for name in ("Embed", "CSV")
        )

    assert "secret" not in embed + download
    with open_page(browser, service) as anonymous_page:
        anonymous_page.goto(embed)
        assert get_plotted_series(anonymous_page, "body") == bars
        assert len(pd.read_csv(io.BytesIO(anonymous_page.request.get(download).body()))) == 4000
        anonymous_page.goto(embed.partition("&token")[0])
        expect(anonymous_page.get_by_text("needs an API key")).to_be_visible()


def test_the_api_reference_loads_offline(page):
    page.goto("/docs")
    page.locator("#operations-results-get_summary .opblock-summary-control").click()

    expect(page.locator("#operations-results-get_summary")).to_contain_text("ess_bulk")


def test_only_the_embedded_page_may_be_framed_and_only_assets_are_served(service):
    policies = {path: service.http.get(path).headers["Content-Security-Policy"] for path in ("/", "/embed")}

    assert policies["/"].endswith("frame-ancestors 'none'")
    assert policies["/embed"].endswith("frame-ancestors *")
    assert "unsafe" not in policies["/"]
    for path in ("index.html", "%2e%2e/app.py", "plotly/%2e%2e/labextension/static/style.js", "%00.js"):
        assert service.http.get(f"/static/{path}").status_code == 404
