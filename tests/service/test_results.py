"""The result routes, on one finished job."""

import csv
import io
import json
from string import Template
from typing import get_args

import arviz as az
import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

from sledge.spec.result_limits import MAX_CONCURRENT_LARGE_DOWNLOADS
from sledge.spec.results import (
    AutocorrelationRow,
    Diagnostics,
    HistogramRow,
    Samples,
    SamplesFormat,
    SummaryRow,
    TraceRow,
)
from tests.serving import EXAMPLES_DIRECTORY, load_example, make_long_running_job, make_stan_job

PROGRAM = """
parameters { real x; }
model { x ~ normal(5e7, 0.5); }
generated quantities {
  matrix[2, 3] m;
  for (i in 1:2) for (j in 1:3) m[i, j] = 10 * i + j;
  int count = poisson_rng(3);
  vector[3] odd = [log(x - x), -log(x - x), sqrt(-x)]';
  vector[0] empty;
}
"""


@pytest.fixture(scope="module")
def job(service):
    return service.run_job(
        make_stan_job(PROGRAM, chains=3, draws=400, warmup=500, save_warmup=True, init={"x": 5e7})
    )


@pytest.fixture(scope="module")
def samples(service, job):
    return json.loads(service.get_link(job, "samples").text, parse_constant=pytest.fail)


def test_samples_keep_shapes_and_types(samples):
    variables, statistics = samples["variables"], samples["sample_stats"]

    assert np.shape(variables["x"]) == np.shape(statistics["lp"]) == (3, 400)
    assert variables["m"][2][399] == [[11, 12, 13], [21, 22, 23]]
    assert {type(count) for count in variables["count"][0]} == {int}
    assert variables["odd"][0][0] == ["-Inf", "Inf", "NaN"]
    assert np.shape(variables["empty"]) == (3, 400, 0)
    assert (type(statistics["diverging"][0][0]), type(statistics["tree_depth"][0][0])) == (bool, int)


def test_samples_can_be_selected(service, job, samples):
    selection = service.read_json(
        job, "samples", var=["x", "m[2, 1]"], chain=[2, 0], start=5, stop=50, thin=7
    )

    assert selection["chains"] == [2, 0]
    assert selection["variables"] == {
        "x": [samples["variables"]["x"][chain][5:50:7] for chain in (2, 0)],
        "m[2,1]": [[21] * 7] * 2,
    }
    assert service.read_json(job, "samples", var="x", start=400)["variables"] == {"x": [[], [], []]}


def download_data_frame(service, job, format, **query):
    file = io.BytesIO(service.get_link(job, "samples", format=format, **query).content)
    if format == "csv":
        return pd.read_csv(file)
    return pd.read_parquet(file) if format == "parquet" else pd.DataFrame(json.load(file))


def download_inference_data(service, job, directory, **query):
    path = directory / f"{len(list(directory.iterdir()))}.nc"
    path.write_bytes(service.get_link(job, "samples", format="netcdf", **query).content)
    return az.from_netcdf(path)


@pytest.mark.parametrize("format", ["rows", "csv", "parquet"])
def test_tabular_formats_have_identical_columns_dtypes_and_values(service, job, samples, format):
    frame = download_data_frame(service, job, format)

    assert list(frame)[:5] == ["chain", "draw", "x", "m[1,1]", "m[1,2]"]
    assert all((frame[f"m[{i},{j}]"] == 10 * i + j).all() for i in (1, 2) for j in (1, 2, 3))
    assert frame["x"].tolist() == np.ravel(samples["variables"]["x"]).tolist()
    assert frame["lp"].tolist() == np.ravel(samples["sample_stats"]["lp"]).tolist()
    assert (frame["count"].dtype, frame["m[1,1]"].dtype, frame["diverging"].dtype) == (int, float, bool)


def test_arviz_opens_the_netcdf_file_and_agrees_with_the_summary(service, job, tmp_path):
    data = download_inference_data(service, job, tmp_path)
    arviz_summary = az.summary(data, ["x", "count"], ci_prob=0.9, ci_kind="hdi", round_to="none")
    arviz_summary = arviz_summary.rename(columns={"hdi90_lb": "hdi_lower", "hdi90_ub": "hdi_upper"}).drop(
        columns="mcse_sd"
    )
    sledge_summary = pd.DataFrame(service.read_json(job, "summary", var=["x", "count"]))[list(arviz_summary)]

    assert sledge_summary.to_numpy() == pytest.approx(arviz_summary.to_numpy(), rel=1e-6)
    assert sledge_summary["mean"][0] == pytest.approx(arviz_summary["mean"]["x"], abs=1e-6)
    assert data.posterior["m"].sel(chain=2, draw=399, m_dim_0=2, m_dim_1=1) == 21
    assert data.posterior["count"].dtype == int
    assert az.bfmi(data)["energy"].values == pytest.approx(
        [chain["bfmi"] for chain in service.read_json(job, "diagnostics")["chains"]]
    )
    assert download_inference_data(service, job, tmp_path, warmup=True).warmup_posterior["x"].shape == (
        3,
        500,
    )


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_large_download_completes_after_aborted_downloads(service, format):
    wide = service.run_job(make_stan_job("generated quantities { vector[600] z = rep_vector(0.5, 600); }"))
    # An aborted download must release its concurrency slot.
    for _ in range(MAX_CONCURRENT_LARGE_DOWNLOADS):
        with service.http.stream("GET", wide["links"]["samples"], params={"format": format}) as response:
            assert "attachment" in response.headers["Content-Disposition"]

    assert download_data_frame(service, wide, format).filter(like="z[").to_numpy().sum() == 4000 * 600 / 2
    service.http.delete(wide["links"]["self"])


def test_matching_etag_returns_304(service, job):
    def get_trace(tags, **query):
        return service.http.get(job["links"]["trace"], params=query, headers={"If-None-Match": tags})

    tag = service.get_link(job, "trace", var="x").headers["ETag"]
    unchanged = get_trace(f'"other", W/{tag}', var="x")

    assert (unchanged.status_code, unchanged.content, unchanged.headers["ETag"]) == (304, b"", tag)
    assert get_trace(tag, var="count").status_code == get_trace(tag, var="x", format="csv").status_code == 200


def test_a_running_job_serves_every_result_as_partial(service):
    running = service.submit_job(make_long_running_job())
    service.wait_for_draws(running)
    requests = [(route, {}) for route in ("summary", "trace", "autocorrelation", "histogram", "diagnostics")]
    requests += [
        ("pairs", {"x": "p", "y": "lp"}),
        *(("samples", {"format": samples_format}) for samples_format in get_args(SamplesFormat)),
    ]
    responses = [service.get_link(running, route, **query) for route, query in requests]
    service.cancel_job(running)

    for response in responses:
        assert (response.status_code, response.headers["Sledge-Partial"]) == (200, "true")
        assert "ETag" not in response.headers


def test_a_histogram_counts_the_draws(service, job, samples):
    rows = service.read_json(job, "histogram", var=["count", "odd"], chain=1)

    assert [row["count"] for row in rows] == np.bincount(samples["variables"]["count"][1]).tolist()
    assert sum(row["density"] * (row["right"] - row["left"]) for row in rows) == pytest.approx(1)


def test_thinned_pairs_keep_every_divergence(service):
    funnel = "parameters { real v; vector[9] x; } model { v ~ normal(0, 3); x ~ normal(0, exp(v / 2)); }"
    job = service.run_job(make_stan_job(funnel, chains=1, sampler={"step_size": 0.5}))
    frame = download_data_frame(service, job, "parquet")
    max_points = int(frame["diverging"].sum()) + 5
    pairs = pd.DataFrame(service.read_json(job, "pairs", x="v", y="x[2]", max_points=max_points))

    assert (len(pairs), pairs["diverging"].sum()) == (max_points, max_points - 5) != (5, 0)
    expected = frame.loc[pairs["draw"], ["v", "x[2]", "diverging"]]
    assert pairs[["x", "y", "diverging"]].to_numpy().tolist() == expected.to_numpy().tolist()


def test_warmup_is_served_only_if_saved(service, job):
    assert np.shape(service.read_json(job, "samples", warmup=True)["variables"]["x"]) == (3, 500)
    response = service.get_link(service.run_job(load_example("coin")), "samples", warmup=True)
    assert response.status_code == 409
    assert "save_warmup" in response.json()["detail"]


def test_stored_summary_matches_recomputed_summary(service, job):
    response = service.get_link(job, "summary")

    assert response.json() == service.read_json(job, "summary", chain=[0, 1, 2])
    assert [row["variable"] for row in response.json()][:4] == ["x", "m[1,1]", "m[1,2]", "m[1,3]"]
    assert "Sledge-Partial" not in response.headers
    names = ["count", "m[2,1]", "x"]
    assert service.read_json(job, "summary", var=names) == service.read_json(
        job, "summary", var=names, chain=[0, 1, 2]
    )


def test_prob_sets_the_interval(service, job, samples):
    [row] = service.read_json(job, "summary", var="x", prob=0.5, chain=1)
    quartiles = np.quantile(samples["variables"]["x"][1], [0.25, 0.75])

    assert [row["lower"], row["upper"]] == pytest.approx(quartiles, abs=1e-7)


def test_decimated_trace_preserves_extrema(service, job, samples):
    rows = service.read_json(job, "trace", var="x", chain=1, max_points=20)
    chain = samples["variables"]["x"][1]

    assert len(rows) == 20
    assert all(row["value"] == chain[row["draw"]] and row["chain"] == 1 for row in rows)
    assert {min(chain), max(chain)} <= {row["value"] for row in rows}


def test_autocorrelation_matches_the_samples(service, job, samples):
    rows = service.read_json(job, "autocorrelation", var="count", chain=0, max_lag=3)
    deviations = samples["variables"]["count"][0] - np.mean(samples["variables"]["count"][0])
    products = np.correlate(deviations, deviations, "full")[399:403]

    assert [row["value"] for row in rows] == pytest.approx(products / products[0])


@pytest.mark.parametrize("route", ["summary", "trace", "autocorrelation", "histogram"])
def test_csv_rows_match_json_rows_exactly(service, job, route):
    response = service.get_link(job, route, format="csv")
    rows = service.read_json(job, route)
    expected = [{name: "" if value is None else str(value) for name, value in row.items()} for row in rows]

    assert response.headers["Content-Type"].startswith("text/csv")
    assert list(csv.DictReader(io.StringIO(response.text))) == expected


def test_diagnostics_can_be_filtered_by_variable_and_chain(service, job):
    unfiltered = service.read_json(job, "diagnostics")
    selection = service.read_json(job, "diagnostics", var="x", chain=2)

    assert 0.5 < unfiltered["acceptance_rate"] <= 1
    assert all(chain["step_size"] > 0 and chain["bfmi"] > 0 for chain in unfiltered["chains"])
    assert (selection["converged"], selection["chains"]) == (
        unfiltered["converged"],
        unfiltered["chains"][2:],
    )
    assert selection["variables"] == [
        unfiltered["variables"][0] | {"geweke_z": unfiltered["variables"][0]["geweke_z"][2:]}
    ]


@pytest.mark.parametrize(
    ("route", "model"),
    [
        ("samples", Samples),
        ("summary", list[SummaryRow]),
        ("trace", list[TraceRow]),
        ("autocorrelation", list[AutocorrelationRow]),
        ("histogram", list[HistogramRow]),
        ("diagnostics", Diagnostics),
    ],
)
def test_results_match_their_openapi_schemas(service, job, route, model):
    TypeAdapter(model).validate_json(service.get_link(job, route).content, strict=True, extra="forbid")


@pytest.mark.parametrize(
    ("route", "query", "pointer", "expected_text"),
    [
        ("samples", {"var": "cuont"}, "/query/var", "Did you mean 'count'?"),
        ("trace", {"var": "m[0,1]"}, "/query/var", "indices start at 1"),
        ("trace", {"var": "m[1]"}, "/query/var", "shape [2, 3]"),
        ("trace", {"var": "x[1]"}, "/query/var", "shape []"),
        ("diagnostics", {"chain": 3}, "/query/chain", "0, 1, 2"),
        ("summary", {"prob": 1}, "/query/prob", "less than 1"),
        ("summary", {"porb": 0.5}, "/query/porb", "Did you mean 'prob'?"),
        ("samples", {"strat": 5}, "/query/strat", "Did you mean 'start'?"),
        ("histogram", {"lower": 2, "upper": 1}, "/query/upper", "`lower`"),
        ("pairs", {"x": "x", "y": "m"}, "/query/y", "such as m[1,1]"),
        ("pairs", {"x": "cuont", "y": "x"}, "/query/x", "Did you mean 'count'?"),
        ("samples", {"format": "netcdf", "var": "y"}, "/query/var", "no variable 'y'"),
        ("samples", {"thin": 0}, "/query/thin", "greater than 0"),
    ],
)
def test_invalid_query_is_rejected(service, job, route, query, pointer, expected_text):
    response = service.get_link(job, route, **query)

    assert response.status_code == 422
    [error] = response.json()["errors"]
    assert error["pointer"] == pointer
    assert expected_text in error["detail"]


def test_grafana_dashboard_queries_return_their_columns(service):
    job = service.run_job(load_example("coin", draws=30))
    text = (EXAMPLES_DIRECTORY.parent / "docs" / "grafana.json").read_text()
    dashboard = json.loads(Template(text).substitute(source="", sledge="", job=job["id"], variable="p"))
    queries = [target for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [
        variable["query"]["infinityQuery"]
        for variable in dashboard["templating"]["list"]
        if variable["type"] == "query"
    ]

    for query in queries:
        parameters = {pair["key"]: pair["value"] for pair in query["url_options"]["params"]}
        body = service.http.get(query["url"], params=parameters).raise_for_status().json()
        rows = body[query["root_selector"]] if query["root_selector"] else body
        assert {column["selector"] for column in query["columns"]} <= set(rows[0])
