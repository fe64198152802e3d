"""The Python client, against a real service."""

import socket
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest

from sledge.client import (
    Client,
    InvalidRequestError,
    JobCancelledError,
    NoDrawsError,
    NotFoundError,
    UnreachableError,
    WaitTimeoutError,
)
from tests.serving import EXAMPLES_DIRECTORY, load_example, make_long_running_job

MEAN = {"priors": {"m": "flat"}, "likelihood": {"y": "normal(m, 1)"}}


@pytest.fixture
def client(service):
    with Client(str(service.http.base_url), retries=2) as opened:
        yield opened


def test_a_data_frame_returns_labeled_draws_and_leaves_no_dataset(client, capsys):
    before = client.datasets()
    frame = pd.read_csv(EXAMPLES_DIRECTORY / "radon.csv").astype({"county": "category"})
    job = client.run(
        EXAMPLES_DIRECTORY / "multilevel.stan", frame[frame.county != "Anoka"], draws=100, seed=1
    )
    assert "%|" in capsys.readouterr().err
    assert client.datasets() == before
    draws, posterior = job.draws("a", "diverging"), job.to_arviz().posterior
    assert (draws["a"].shape, draws["diverging"].dtype) == ((4, 100, 11), bool)
    np.testing.assert_array_equal(posterior["a"].sel(a_dim_0="Becker"), draws["a"][..., 1])
    assert job.summary("a[Becker]")[0]["mean"] == pytest.approx(draws["a"][..., 1].mean())


def test_arrays_round_trip_exactly_and_keep_their_dtypes(client):
    values = np.array([0.1 + 0.2, np.inf, np.nan, 5e-324])
    data = {"v": values, "M": pd.DataFrame([[1, 2], [3, 4]]), "k": np.int64(3), "s": pd.Series([1.5])}
    derived = {"same": "v", "corner": "M[2, 1] + k + s[1]", "flag": "m > 0"}
    draws = client.run(
        {"priors": {"m": "normal(0, 1)"}, "derived": derived}, data, draws=5, progress=False
    ).draws()
    np.testing.assert_array_equal(draws["same"][0, 0], values)
    assert (draws["corner"][0, 0], draws["flag"].dtype) == (7.5, np.int64)


def test_a_validation_error_is_typed_and_shows_its_location(client):
    with pytest.raises(InvalidRequestError) as raised:
        client.submit(MEAN | {"likelihood": {"y": "normal(mm, 1)"}}, {"y": [1]})
    assert str(raised.value).splitlines()[1:] == ["    normal(mm, 1)", "           ^"]
    with pytest.raises(InvalidRequestError, match="column 'y', row 2, is empty"):
        client.submit(MEAN, pd.DataFrame({"y": [1, None]}))
    with pytest.raises(NotFoundError):
        client.job("0" * 26)


def test_waiting_times_out_and_cancelling_ends_the_job(client):
    running, queued = client.post(make_long_running_job()), client.post(make_long_running_job())
    with pytest.raises(WaitTimeoutError):
        running.wait(0.05, progress=False)
    with pytest.raises(NoDrawsError):
        queued.cancel().summary()
    with pytest.raises(JobCancelledError):
        running.cancel().wait()


def test_a_dropped_response_is_retried_and_creates_one_job(client, service):
    dropped_locations = []

    def drop_first_response(response):
        if response.request.method == "POST" and not dropped_locations:
            dropped_locations.append(response.headers["Location"])
            raise httpx.ReadError("the connection broke")

    client._connection.http.event_hooks["response"].append(drop_first_response)
    job = client.post(load_example("coin", labels={"lost": "once"})).wait(progress=False)
    assert dropped_locations == [job.state.links["self"]]
    assert len(service.http.get("/v1/jobs?label=lost").json()["jobs"]) == 1


def test_an_idempotency_key_deduplicates_a_job_with_a_data_frame(client):
    first, second = (client.submit(MEAN, pd.DataFrame({"y": [1.0]}), idempotency_key="frame") for _ in "12")
    assert first.id == second.wait(progress=False).id


def test_an_unreachable_service_is_named_in_the_error():
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistened_socket.getsockname()[1]}"
        with Client(address, retries=0) as client, pytest.raises(UnreachableError, match=address):
            client.datasets()


def test_the_client_imports_no_server_code():
    program = "import sys, sledge.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    subpackages = {name.split(".")[1] for name in loaded if name.startswith("sledge.")}
    assert subpackages == {"client", "errors", "spec"}
    assert not {"fastapi", "redis", "llvmlite", "numba", "scipy"} & set(loaded)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_dates_and_ordered_categories_in_a_mapping_keep_their_meaning(client, unit):
    data = {
        "day": pd.Series(pd.to_datetime(["1970-01-03", "1970-02-01"])).dt.as_unit(unit),
        "size": pd.Series(pd.Categorical(["high", "low"], ["low", "high"], ordered=True)),
    }
    model = {"priors": {"m": "normal(0, 1)"}, "derived": {"elapsed": "days(day)", "rank": "1 * size"}}

    draws = client.run(model, data, draws=5, progress=False).draws()

    assert (draws["elapsed"][0, 0].tolist(), draws["rank"][0, 0].tolist()) == ([2, 31], [2, 1])
    with pytest.raises(ValueError, match="duration"):
        client.submit(model, data | {"gap": data["day"].diff()})


@pytest.mark.parametrize("categories", [[50, 20], [0.5, 2.0], [False, True]])
def test_an_ordered_category_of_numbers_stays_numeric(client, categories):
    data = {"x": pd.Series(pd.Categorical(categories, categories, ordered=True))}
    model = {"priors": {"m": "normal(0, 1)"}, "derived": {"same": "1 * x"}}

    assert client.run(model, data, draws=5, progress=False).draws()["same"][0, 0].tolist() == categories
