"""Requests that the API rejects, and the problem details that it returns."""

import json
import re

import pytest

from tests.serving import WAIT_HEADER, load_example, make_stan_job

NORMAL = "parameters { real x; } model { x ~ normal(0, 1); }"
COUNTS = "data { array[2] int y; } parameters { real<lower=0> rate; } model { y ~ poisson(rate); }"
WIDE = "parameters { real x; vector[200000] z; } model { x ~ normal(0, 1); z ~ normal(0, 1); }"


def get_problem_details(response, status):
    """Assert that `response` is an RFC 9457 problem with `status`, and return its body."""
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()


@pytest.mark.parametrize(
    ("spec", "pointer", "expected_message"),
    [
        ([], "", "should be an object"),
        ({}, "/model", "required"),
        ({"modle": {"stan": NORMAL}}, "/modle", "Did you mean 'model'?"),
        ({"model": NORMAL}, "/model", '{"stan":'),
        ({"model": {"stna": NORMAL}}, "/model/stna", "Did you mean 'stan'?"),
        (make_stan_job(NORMAL, chians=2), "/chians", "Did you mean 'chains'?"),
        (make_stan_job(NORMAL, chains=0), "/chains", "greater than or equal to 1"),
        (make_stan_job(NORMAL, draws=True), "/draws", "integer"),
        (make_stan_job(NORMAL, draws=10**9), "/draws", "`thin`"),
        (make_stan_job(NORMAL, labels={"a/b": 1}), "/labels/a~1b", "string"),
        (make_stan_job(NORMAL, labels={"a=b": "c"}), "/labels/a=b", "pattern"),
        (make_stan_job(NORMAL, sampler="nuts"), "/sampler", "should be an object"),
        (make_stan_job(NORMAL, sampler={"method": "nust"}), "/sampler/method", "Did you mean 'nuts'?"),
        (make_stan_job(NORMAL, sampler={"step_size": -1}), "/sampler/step_size", "greater than 0"),
        (
            make_stan_job(NORMAL, sampler={"method": "hmc", "stepz": 3}),
            "/sampler/stepz",
            "Did you mean 'steps'?",
        ),
        (make_stan_job(NORMAL, sampler={"method": "mh", "scale": [1, 2]}), "/sampler/scale", "length 2"),
        (make_stan_job(NORMAL, keep=["x", "xx"]), "/keep/1", "Did you mean 'x'?"),
        (make_stan_job(NORMAL, init=3), "/init", "starting values"),
        (make_stan_job(NORMAL, init=[{"x": 1}]), "/init", "4 chains"),
        (load_example("coin", chains=2, init=[{"p": 0.5}, {"p": -5}]), "/init/1/p", "-5"),
        (load_example("coin", data={"n": 20}), "/data/heads", "missing"),
        (make_stan_job(COUNTS, data={"y": [1.7, 2]}), "/data/y/0", "1.7"),
        (make_stan_job(COUNTS, data={"y": [3, -2]}), "/data/y/1", "-2"),
        (make_stan_job(WIDE), "/keep", "about 6.0 GiB"),
        (make_stan_job(WIDE, keep=["x"], draws=10_000), "/draws", "temporary space"),
    ],
)
def test_invalid_job_is_rejected_with_a_pointer_and_not_stored(service, spec, pointer, expected_message):
    stored = set(service.store.glob("jobs/*"))

    error = get_problem_details(service.http.post("/v1/jobs", json=spec), 422)["errors"][0]

    assert error["pointer"] == pointer
    assert expected_message in error["detail"]
    assert set(service.store.glob("jobs/*")) == stored


def test_program_error_has_a_line_and_column(service):
    response = service.http.post(
        "/v1/jobs", json=make_stan_job("parameters { real x; }\nmodel { x ~ normal(mu, 1); }")
    )
    [error] = get_problem_details(response, 422)["errors"]

    assert (error["pointer"], error["line"], error["column"]) == ("/model/stan", 2, 20)


def test_json_body_with_a_form_content_type_is_accepted(service):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    spec = make_stan_job("data { real top; } " + NORMAL, data={"top": float("inf")})

    response = service.http.post("/v1/jobs", content=json.dumps(spec), headers=form | WAIT_HEADER)

    assert response.json()["status"] == "succeeded"
    assert service.read_json(response.json(), "spec")["data"] == {"top": "Infinity"}


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [(b"job.json", "-d @job.json"), (b'{"model":\n}', "line 2 column 1"), (b"[" * 100_000, "recursion")],
    ids=["file name", "syntax error", "deep nesting"],
)
def test_malformed_json_returns_400_with_the_cause(service, body, expected_message):
    assert expected_message in get_problem_details(service.http.post("/v1/jobs", content=body), 400)["detail"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_body_returns_413(service, is_chunked):
    body = b" " * (2**20 + 1)
    response = service.http.post("/v1/jobs", content=iter([body]) if is_chunked else body)

    assert "1.0 MiB" in get_problem_details(response, 413)["detail"]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/jobs/" + "0" * 26, 404),
        ("GET", "/v1/jobs/%2E%2E/summary", 404),
        ("DELETE", "/v1/jobs/%00", 404),
        ("GET", "/v1/nothing", 404),
        ("PUT", "/v1/jobs", 405),
        ("GET", "/v1/jobs?status=done", 422),
        ("GET", "/v1/jobs?cursor=x", 422),
    ],
)
def test_routing_and_query_errors_return_problem_details(service, method, path, status):
    assert get_problem_details(service.http.request(method, path), status)["detail"]


@pytest.mark.parametrize(
    "headers", [{"Host": "rebound.example"}, {"Origin": "http://other.example"}, {"Origin": "null"}]
)
def test_untrusted_host_or_cross_origin_request_returns_403(service, headers):
    get_problem_details(service.http.get("/v1/jobs", headers=headers), 403)
    get_problem_details(service.http.post("/v1/jobs", json=make_stan_job(NORMAL), headers=headers), 403)


@pytest.mark.parametrize("host", ["localhost:8000", "[::1]:8000", "127.0.0.1"])
def test_same_origin_request_is_accepted(service, host):
    assert service.http.get("/readyz", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_openapi_has_no_dangling_reference(service):
    response = service.http.get("/openapi.json")
    referenced = set(re.findall(r"#/components/schemas/([\w-]+)", response.text))

    assert {"SampleSpec", "Job", "ProblemDetails", "SummaryRow"} <= referenced
    assert referenced == set(response.json()["components"]["schemas"])
