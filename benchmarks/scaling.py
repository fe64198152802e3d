"""Scaling of a gradient's time and memory with rows and parameters, and of chains over two cores."""

import os
import time
import tracemalloc

import numpy as np

from sledge.compiler.model import Model, preload_compiler
from sledge.compiler.stdlib import LIBRARY
from sledge.frontend.data.validation import read_data
from sledge.frontend.stan.type_checker import check_program

from . import synthetic
from .serving import describe_machine, pin_to_cores, run_service, sample_posterior


def measure_min_seconds(run, seconds=1.0):
    """Call `run` repeatedly for about `seconds`, and return its shortest duration."""
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return min(times)


def measure_model(posterior):
    """Return the compile seconds, the seconds for one gradient, and the peak bytes beyond the data."""
    program = check_program(posterior.source, LIBRARY)
    values = read_data(program, posterior.data)
    started = time.perf_counter()
    model = Model(program, values, seed=1, gradient=True, value=False)
    compiling = time.perf_counter() - started - model.data_seconds
    tracemalloc.start()
    Model(program, values, seed=1, gradient=True, value=False).density.create_workspace()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    workspace, calls = model.density.create_workspace(), 10
    positions = np.random.default_rng(0).uniform(-0.3, 0.3, (calls, model.density.dimension))
    gradients = np.empty_like(positions)
    gradient = (
        measure_min_seconds(
            lambda: model.jit_module.call_for_rows("gradient", workspace, positions, gradients)
        )
        / calls
    )
    return compiling, gradient, peak


def print_table_row(label, posterior):
    compiling, gradient, peak = measure_model(posterior)
    rows = posterior.data["N"]
    print(f"| {label} | {compiling * 1e3:.0f} ms | {gradient * 1e6:,.0f} µs | ", end="")
    print(f"{gradient * 1e9 / rows:.1f} ns | {peak / rows:.0f} B |", flush=True)
    return gradient


def measure_read_bandwidth():
    """Return the bytes a second that one core reads, in the faster of two NumPy reductions."""
    block = np.ones(50_000_000)
    return block.nbytes / min(measure_min_seconds(block.max), measure_min_seconds(lambda: block @ block))


def time_long_job(cores):
    """Return the median seconds of warm-up and sampling for a long job on `cores` cores."""
    allowed = os.sched_getaffinity(0)
    pin_to_cores(cores)
    with run_service() as service:
        jobs = [
            sample_posterior(service, synthetic.make_logistic_posterior(), seed, draws=5000)[0]
            for seed in (1, 2, 3)
        ]
    os.sched_setaffinity(0, allowed)
    return np.median([job["timings"]["warmup"] + job["timings"]["sampling"] for job in jobs])


def main():
    print(describe_machine(), end="\n\n")
    one, two = time_long_job(1), time_long_job(2)
    pin_to_cores(1)
    preload_compiler()
    print("| Model | Compile | Gradient | For each row | Memory for each row |\n|---|--:|--:|--:|--:|")
    for groups in (100, 1000, 10_000, 100_000):
        print_table_row(f"Poisson, {groups:,} group effects", synthetic.make_group_effects_posterior(groups))
    for rows in (10_000, 100_000, 1_000_000):
        posterior = synthetic.make_logistic_posterior(rows)
        gradient = print_table_row(f"Logistic, {rows:,} x 25", posterior)
    rate, bandwidth = (posterior.data["X"].nbytes + 8 * rows) / gradient, measure_read_bandwidth()
    print(f"\nThe last reads {rate / 1e9:.1f} GB/s: {rate / bandwidth:.0%} of {bandwidth / 1e9:.1f} GB/s.")
    print(f"A long job takes {one:.1f} s on one core and {two:.1f} s on two: {one / two:.2f} times as fast.")


if __name__ == "__main__":
    main()
