"""The overhead of each method over its density evaluations, and the iteration rate of `mh`, on one core."""

import dataclasses
import time

import numpy as np
from threadpoolctl import threadpool_limits

from sledge import mcmc
from sledge.compiler.model import Model
from sledge.compiler.stdlib import LIBRARY
from sledge.frontend.data.validation import read_data
from sledge.frontend.stan.type_checker import check_program
from tests.mcmc.targets import parse_settings

from .serving import describe_machine, pin_to_cores

NORMAL = "parameters { vector[10] x; } model { x ~ std_normal(); }"
LOGISTIC = """data { int n; int k; matrix[n, k] x; array[n] int y; } parameters { real a; vector[k] b; }
    model { a ~ normal(0, 5); b ~ normal(0, 5); y ~ bernoulli_logit(a + x * b); }"""
SIZES = [(30, 2), (10_000, 25)]
SAMPLERS = {
    "nuts": {},
    "hmc": {"method": "hmc"},
    "mh": {"method": "mh"},
    "mh, component": {"method": "mh", "update": "component"},
    "mh, student_t": {"method": "mh", "proposal": "student_t"},
    "mh, langevin": {"method": "mh", "proposal": "langevin"},
    "mh, independent": {"method": "mh", "proposal": "independent"},
    "slice": {"method": "slice"},
    "gibbs": {"method": "gibbs", "blocks": [{"variables": ["a"], "method": "slice"}, {"variables": ["b"]}]},
    "tempering": {"method": "tempering"},
}
WARMUP = 100
SECONDS = 0.3
REPEATS = 3
ALLOWANCE_SECONDS = 0.5e-6


def compile_model(source, data):
    program = check_program(source, LIBRARY)
    return Model(program, read_data(program, data), seed=1, gradient=True, value=True)


def make_logistic_regression(rows, columns):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, columns))
    y = rng.logistic(size=rows) < x @ rng.normal(size=columns) / np.sqrt(columns)
    return compile_model(LOGISTIC, {"n": rows, "k": columns, "x": x, "y": y})


def run_sampler(model, sampler, draws, warmup=WARMUP):
    density = dataclasses.replace(model.density, coordinates=model.coordinates)
    plan = mcmc.RunConfig(chains=1, draws=draws, warmup=warmup, seed=1)
    return mcmc.sample(density, parse_settings(**sampler), plan, on_batch=lambda block: None)


def measure_bare_evaluation(model, entry):
    """Return the seconds for one call of `entry`, from a native loop that does nothing else."""
    calls = max(100, 10**8 // (model.density.operation_count + 500))
    positions = np.random.default_rng(1).normal(0, 0.2, (calls, model.density.dimension))
    gradients, workspace, times = np.ones_like(positions), model.density.create_workspace(), []
    for _ in range(REPEATS):
        started = time.perf_counter()
        model.jit_module.call_for_rows(entry, workspace, positions, gradients)
        times.append(time.perf_counter() - started)
    return min(times) / calls


def measure_overhead_row(model, name, gradient_seconds, value_seconds):
    """Return a table row with the time for each evaluation after warm-up under the sampler `name`.

    A short run with the same seed counts the evaluations of warm-up.
    """
    short = run_sampler(model, SAMPLERS[name], draws=20)
    per_draw = short.density_evaluations / (WARMUP + 20) * (gradient_seconds + ALLOWANCE_SECONDS / 5)
    draws = max(100, int(SECONDS / per_draw))
    long = min(
        (run_sampler(model, SAMPLERS[name], draws) for _ in range(REPEATS)), key=lambda r: r.sampling_seconds
    )
    evaluations = long.density_evaluations - short.density_evaluations
    gradients = (long.gradient_evaluations - short.gradient_evaluations) / evaluations
    bare = gradients * gradient_seconds + (1 - gradients) * value_seconds
    measured = long.sampling_seconds * (draws - 20) / draws / evaluations
    limit = 2 * bare + ALLOWANCE_SECONDS
    figures = " | ".join(f"{1e6 * seconds:.3f}" for seconds in (bare, measured, limit))
    return f"| {name} | {figures} | {'yes' if measured <= limit else 'NO'} |"


def main():
    pin_to_cores(1)
    threadpool_limits(1)
    mcmc.preload_kernels()
    print(describe_machine())
    draws, normal = 5_000_000, compile_model(NORMAL, {})
    seconds = min(run_sampler(normal, SAMPLERS["mh"], draws, None).sampling_seconds for _ in range(REPEATS))
    print(f"mh on a 10-dimensional normal: {draws / seconds / 1e6:.1f} million iterations a second")
    for rows, columns in SIZES:
        model = make_logistic_regression(rows, columns)
        bare = [measure_bare_evaluation(model, entry) for entry in ("gradient", "value")]
        print(f"\nLogistic regression, {rows:,} x {columns}; microseconds for each evaluation\n")
        print("| Method | Bare | Measured | Twice bare + 0.5 | Within |\n|---|--:|--:|--:|---|")
        for name in SAMPLERS:
            print(measure_overhead_row(model, name, *bare), flush=True)


if __name__ == "__main__":
    main()
