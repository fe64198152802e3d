"""Upload time of a large table and of a large inline job, and the latency of concurrent status polls."""

import io
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import csv, parquet

from tests.serving import load_example

from .serving import describe_machine, pin_to_cores, run_service

ROWS = 1_000_000
REPEATS = 3
POLL_SECONDS = 0.005


def make_table():
    """Return a table with eight full-precision double columns, one count column and one text column."""
    rng = np.random.default_rng(1)
    columns = {f"x{number}": rng.normal(size=ROWS) for number in range(8)}
    groups = np.array([f"site {number}" for number in range(100)])
    return pa.table(columns | {"count": rng.poisson(5, ROWS), "site": groups[rng.integers(100, size=ROWS)]})


def write_to_bytes(write, *arguments):
    write(*arguments, file := io.BytesIO())
    return file.getvalue()


def generate_cases():
    """Yield the name, route and body of each upload."""
    full_table = make_table()
    text = write_to_bytes(csv.write_csv, full_table)
    yield "CSV", "/v1/datasets", text
    yield "CSV, decimal commas", "/v1/datasets", text.translate(bytes.maketrans(b",.", b";,"))
    ids = pa.array([f"customer-{number}" for number in range(ROWS)])
    yield (
        "CSV, a million labels",
        "/v1/datasets",
        write_to_bytes(csv.write_csv, full_table.set_column(0, "id", ids)),
    )
    yield "Parquet", "/v1/datasets", write_to_bytes(parquet.write_table, full_table)
    model = {"priors": {"m": "normal(0, 1)"}, "likelihood": {"y": "normal(m, 1)"}}
    yield (
        "inline JSON",
        "/v1/jobs",
        orjson.dumps({"model": model, "data": {"y": full_table["x0"].to_pylist()}}),
    )


def measure_upload(service, job, route, body):
    """Return the seconds that curl takes to POST the file `body`, and the seconds of the slowest concurrent
    poll.
    """
    url = f"{service.http.base_url}{route}"
    command = ["curl", "-sSf", "-X", "POST", "-T", body, "-o", "/dev/null", "-w", "%{time_total}", url]
    slowest = 0
    with subprocess.Popen(
        [*command, "-H", f"Idempotency-Key: {time.time_ns()}"], stdout=subprocess.PIPE
    ) as curl:
        while curl.poll() is None:
            started = time.perf_counter()
            service.read_json(job)
            slowest = max(slowest, time.perf_counter() - started)
            time.sleep(POLL_SECONDS)
        assert curl.returncode == 0
        return float(curl.stdout.read()), slowest


def main():
    pin_to_cores(2)
    print(describe_machine("pyarrow"))
    with run_service(workers=0) as service, tempfile.TemporaryDirectory() as directory:
        job, path = service.submit_job(load_example("coin")), Path(directory, "body")
        for name, route, body in generate_cases():
            path.write_bytes(body)
            seconds, polls = zip(
                *(measure_upload(service, job, route, path) for _ in range(REPEATS)), strict=True
            )
            print(f"{name} ({len(body) / 1e6:.0f} MB): median {statistics.median(seconds):.2f} s, ", end="")
            print(f"slowest poll {1000 * max(polls):.0f} ms")


if __name__ == "__main__":
    main()
