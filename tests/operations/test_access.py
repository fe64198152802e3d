"""API keys, read tokens, CORS and idempotency keys."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from pydantic import ValidationError
from sledge_service.app import create_app
from sledge_service.context import AppContext

from sledge.scheduling.admission import AdmissionController, IdempotentRequest
from sledge.scheduling.job_manager import JobManager, make_job
from sledge.spec.job import SampleSpec
from sledge.spec.settings import Settings
from sledge.storage.job_store import IdempotencyRecord
from tests.operations.restricted_service import ALLOWED_ORIGIN, API_KEYS, SECOND_API_KEY, make_bearer_header
from tests.serving import WAIT_HEADER, load_example, wait_until

NO_CREDENTIALS = {"Authorization": ""}
BLUE_CREDENTIALS = make_bearer_header(API_KEYS["blue"])


@pytest.fixture(scope="module")
def job(restricted_service):
    return restricted_service.run_job(load_example("coin", labels={"whose": "red"}))


def list_job_routes(service, job):
    """Return the (method, path) of every route under `job`, from OpenAPI so that new routes are covered."""
    paths = service.http.get("/openapi.json").json()["paths"]
    routes = [
        (method, path.replace("{job_id}", job["id"]))
        for path, methods in paths.items()
        for method in methods
        if "{job_id}" in path
    ]
    assert len(routes) > 10
    return routes


def test_every_non_public_route_requires_an_api_key(restricted_service):
    paths = restricted_service.http.get("/openapi.json", headers=NO_CREDENTIALS).json()["paths"]
    for headers in (
        NO_CREDENTIALS,
        make_bearer_header("wrong"),
        {"Authorization": f"Basic {API_KEYS['red']}"},
    ):
        public_paths = {
            path
            for path, methods in paths.items()
            for method in methods
            if restricted_service.http.request(method, path, headers=headers).status_code != 401
        }
        assert public_paths == {"/healthz", "/readyz"}


def test_a_job_of_another_owner_is_not_found_or_listed(restricted_service, job):
    for method, path in list_job_routes(restricted_service, job):
        response = restricted_service.http.request(method, path, headers=BLUE_CREDENTIALS)
        assert (response.status_code, response.json()["detail"]) == (404, f"There is no job '{job['id']}'.")
    for query in ({}, {"label": "whose=red"}, {"status": "succeeded"}):
        assert (
            job
            not in restricted_service.http.get("/v1/jobs", params=query, headers=BLUE_CREDENTIALS).json()[
                "jobs"
            ]
        )
        assert (
            job
            in restricted_service.http.get(
                "/v1/jobs", params=query, headers=make_bearer_header(SECOND_API_KEY)
            ).json()["jobs"]
        )


def test_a_read_token_allows_only_get_requests_on_its_job(restricted_service, job):
    token = restricted_service.read_json(job, "token")["token"]
    other_job = restricted_service.run_job(load_example("coin"))

    def get_status_code(method, path):
        query_response = restricted_service.http.request(
            method, path, params={"token": token}, headers=NO_CREDENTIALS
        )
        assert (
            query_response.status_code
            == restricted_service.http.request(method, path, headers=make_bearer_header(token)).status_code
        )
        return query_response.status_code

    for method, path in list_job_routes(restricted_service, job):
        assert get_status_code(method, path) == (
            restricted_service.http.get(path).status_code if method == "get" else 401
        )
    assert {
        get_status_code("GET", path) for path in (other_job["links"]["self"], "/v1/jobs", "/metrics")
    } == {401}
    assert restricted_service.http.get(
        job["links"]["self"], params={"token": API_KEYS["red"]}, headers=NO_CREDENTIALS
    ).is_error
    assert not any(secret in restricted_service.log for secret in (token, *API_KEYS.values()))


def test_the_worker_environment_contains_no_api_key(restricted_service):
    assert API_KEYS["red"] not in str(restricted_service.find_child("sledge_worker").environ())


def test_only_allowed_origins_get_cors_headers(restricted_service, job):
    def send_preflight(origin):
        preflight_headers = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization",
        }
        return restricted_service.http.options(
            "/v1/jobs", headers=NO_CREDENTIALS | preflight_headers | {"Origin": origin}
        )

    response_headers = restricted_service.http.get(
        job["links"]["summary"], headers={"Origin": ALLOWED_ORIGIN}
    ).headers

    assert response_headers["Access-Control-Allow-Origin"] == ALLOWED_ORIGIN
    assert "Sledge-Partial" in response_headers["Access-Control-Expose-Headers"]
    assert send_preflight(ALLOWED_ORIGIN).status_code == 200
    assert "Access-Control-Allow-Origin" not in send_preflight("https://other.example").headers


def test_without_api_keys_only_an_allowed_origin_is_accepted(tmp_path, redis_url):
    settings = Settings(store=tmp_path, redis_url=redis_url, cors_origins=f"{ALLOWED_ORIGIN.upper()}/")
    with TestClient(create_app(AppContext(settings)), base_url="http://localhost") as http:
        assert http.get("/v1/jobs", headers={"Origin": ALLOWED_ORIGIN}).status_code == 200
        assert http.get("/v1/jobs", headers={"Origin": f"{ALLOWED_ORIGIN}.evil.example"}).status_code == 403


@pytest.mark.parametrize(
    "invalid_settings",
    [
        {"api_keys": "a=k,b=k"},
        {"api_keys": "a=k", "api_key": "k"},
        {"api_keys": "../a=k"},
        {"cors_origins": "*"},
    ],
)
def test_unsafe_settings_are_rejected(invalid_settings):
    with pytest.raises(ValidationError):
        Settings(**invalid_settings)


def test_an_idempotency_key_maps_to_one_job_per_owner_until_deletion(restricted_service):
    spec = load_example("coin", seed=None, labels={"repeated": "yes"})

    def post_job(body, **headers):
        return restricted_service.http.post(
            "/v1/jobs", content=body, headers={"Idempotency-Key": "one"} | WAIT_HEADER | headers
        )

    with ThreadPoolExecutor(8) as executor:
        first, *others = (response.json() for response in executor.map(post_job, [json.dumps(spec)] * 8))
    assert others == [first] * 7
    assert restricted_service.read_json(first, "spec")["seed"] == first["seed"]
    assert post_job(json.dumps(spec)).json() == first
    assert restricted_service.http.get("/v1/jobs", params={"label": "repeated"}).json()["jobs"] == [first]

    conflict = post_job(json.dumps(spec | {"draws": 10}))
    assert (conflict.status_code, "different body" in conflict.text) == (422, True)
    assert post_job(json.dumps(spec), **BLUE_CREDENTIALS).json()["id"] != first["id"]
    restricted_service.http.delete(first["links"]["self"])
    assert post_job(json.dumps(spec | {"draws": 10})).json()["status"] == "succeeded"


def test_an_idempotent_retry_completes_an_interrupted_request(tmp_path, redis_url):
    settings = Settings(store=tmp_path, redis_url=redis_url)
    job_manager = JobManager.from_settings(settings)
    spec = SampleSpec.model_validate(load_example("coin", seed=None))
    request, job = IdempotentRequest.from_key("red", "one", b"{}"), make_job(spec, "red")
    job_manager.store.create_idempotency_record(
        request.key_hash, IdempotencyRecord(fingerprint=request.fingerprint, job=job)
    )

    assert AdmissionController(job_manager, settings).admit_job(spec, "red", request) == job
    assert job_manager.queue.get_queued_job_ids() == {job.id}
    assert job_manager.store.load_spec(job.id).seed == job.seed


def test_log_records_carry_the_job_id(restricted_service, job):
    wait_until(
        lambda: any(
            record.get("status") == "succeeded" for record in restricted_service.read_log_records(job)
        )
    )

    assert {record["logger"].partition(".")[0] for record in restricted_service.read_log_records(job)} == {
        "sledge",
        "sledge_worker",
    }
    assert all(
        {"time", "level", "message"} <= set(record) for record in restricted_service.read_log_records(job)
    )
