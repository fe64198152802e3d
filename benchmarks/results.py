"""Serving speed of results: polls, summaries, traces, large downloads and concurrent event streams."""

import argparse
import asyncio
import json
import multiprocessing
import statistics
import time

import httpx

from tests.serving import load_example, make_long_running_job, make_stan_job

from .serving import describe_machine, run_service

REQUEST_COUNT = 200
STREAM_COUNT = 500
WIDTH = 10_000
POLL_SECONDS = 0.02
FORMATS = ("parquet", "netcdf", "csv", "json", "rows")


def make_wide_job(width, draws):
    """Return a job that generates `width` values for each draw."""
    program = f"""
        parameters {{ real mu; }} model {{ mu ~ std_normal(); }}
        generated quantities {{ array[{width}] real z = normal_rng(rep_vector(mu, {width}), 1); }}"""
    return make_stan_job(program, draws=draws)


def run_until_finished(service, spec):
    job = service.submit_job(spec)
    while not job["finished_at"]:
        job = service.wait_for_job(job)
    assert job["status"] == "succeeded", job
    return job


def time_request(service, job, link="self", **query):
    """Return the milliseconds for one GET of the job's `link`."""
    started = time.perf_counter()
    service.get_link(job, link, **query).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def measure_requests(service):
    small, large = (
        run_until_finished(service, load_example("eight_schools")),
        run_until_finished(service, make_wide_job(WIDTH, 1000)),
    )
    requests = {
        "status": (small, "self", {}),
        "summary, eight schools": (small, "summary", {}),
        "trace, eight schools": (small, "trace", {"var": "mu"}),
        f"summary, {WIDTH:,} values": (large, "summary", {}),
        f"summary of one of {WIDTH:,} values": (large, "summary", {"var": "z[5000]"}),
        f"trace of one of {WIDTH:,} values": (large, "trace", {"var": "z[5000]"}),
    }
    for name, (job, link, query) in requests.items():
        times = [time_request(service, job, link, **query) for _ in range(REQUEST_COUNT)]
        median = statistics.median(times)
        print(f"{name}: median {median:.1f} ms, first {times[0]:.1f}, slowest {max(times):.1f}")


def download(url, size):
    with httpx.stream("GET", url, timeout=None, trust_env=False) as response:
        size.value = sum(map(len, response.raise_for_status().iter_raw()))


def measure_downloads(service, width, formats):
    """Measure downloads of 1 GB of doubles. Text formats are truncated to about 1 GB of text."""
    draws = 10**9 // (8 * 4 * width)
    job = run_until_finished(service, make_wide_job(width, draws))
    api = service.find_child("sledge_service")
    idle_rss = api.memory_info().rss
    for format in formats:
        stop = draws if format in ("parquet", "netcdf") else int(draws * (0.3 if format == "rows" else 0.43))
        url = f"{service.http.base_url}{job['links']['samples']}?format={format}&stop={stop}"
        size = multiprocessing.Value("q")
        client = multiprocessing.Process(target=download, args=(url, size))
        started, peak, polls = time.perf_counter(), 0, []
        client.start()
        while client.is_alive():
            polls.append(time_request(service, job))
            peak = max(peak, api.memory_info().rss)
            time.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - started
        assert client.exitcode == 0
        print(
            f"{format}, {width:,} values a draw: {size.value / 1e9:.2f} GB in {seconds:.1f} s, "
            f"{(peak - idle_rss) / 1e6:.0f} MB more memory; polls median {statistics.median(polls):.1f} ms, "
            f"slowest {max(polls):.0f}"
        )


async def measure_streams(service):
    job = service.submit_job(make_long_running_job(chains=1))
    opened = asyncio.Barrier(STREAM_COUNT + 1)

    async def read_final_status():
        reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
        writer.write(f"GET {job['links']['events']} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n".encode())
        start = await reader.readuntil(b"data:")
        await opened.wait()
        text = start + await reader.read()
        writer.close()
        return json.loads(text.rpartition(b"data:")[2].partition(b"\n")[0])["status"]

    streams = asyncio.gather(*(read_final_status() for _ in range(STREAM_COUNT)))
    await opened.wait()
    await asyncio.sleep(3)
    started = time.perf_counter()
    await asyncio.to_thread(service.cancel_job, job)
    ended = (await streams).count("cancelled")
    print(
        f"{ended} of {STREAM_COUNT} streams received the final state, "
        f"within {time.perf_counter() - started:.2f} s of the cancellation"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["requests", "downloads", "streams"])
    parser.add_argument("--width", type=int, default=WIDTH, help="values in each draw of a download")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    options = parser.parse_args()
    print(describe_machine("pyarrow", "h5netcdf"))
    with run_service() as service:
        if options.part == "requests":
            measure_requests(service)
        elif options.part == "downloads":
            measure_downloads(service, options.width, options.formats)
        else:
            asyncio.run(measure_streams(service))


if __name__ == "__main__":
    main()
