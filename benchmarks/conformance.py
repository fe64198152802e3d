"""Compares the compiler with stanli's densities, and the sampler with reference draws, over posteriordb."""

import argparse
import statistics
import time

import numpy as np
import stanli

from sledge.compiler.model import Model, preload_compiler
from sledge.compiler.stdlib import LIBRARY
from sledge.errors import SledgeError
from sledge.frontend.data.validation import read_data
from sledge.frontend.stan.type_checker import check_program

from .comparison import MIN_ESS, Z_LIMIT, assess_mixing, compute_max_z_score
from .posteriordb import read_posteriors
from .serving import describe_machine, run_service, sample_posterior

POINT_COUNT = 4
TOLERANCE = 1e-8
SOLVER_TOLERANCE = 1e-3
"""Two ODE solvers agree only to the tolerances that the program requests."""


def compile_posterior(posterior):
    """Return the model, and the seconds from source text to machine code, excluding data processing."""
    started = time.perf_counter()
    program = check_program(posterior.source, LIBRARY)
    parsing = time.perf_counter() - started
    values = read_data(program, posterior.data)
    started = time.perf_counter()
    model = Model(program, values, seed=1, gradient=True, value=False)
    return model, parsing + time.perf_counter() - started - model.data_seconds


def sample_peer_points(peer):
    """Return the random positions of highest density, with stanli's log density and gradient.

    Far in the tails, rounding error dominates.
    """
    rng, points = np.random.default_rng(0), []
    for attempt in range(2000):
        position = rng.uniform(-1, 1, peer.n_unconstrained) * (0.5 if attempt < 100 else 3)
        try:
            value, gradient = peer.log_prob_grad(position)
        except RuntimeError:
            continue
        if np.isfinite(value) and np.isfinite(gradient).all():
            points.append((position, value, gradient))
        if len(points) == 4 * POINT_COUNT:
            break
    return sorted(points, key=lambda point: -point[1])[:POINT_COUNT]


def check_finite_differences(model, position, coordinates):
    """Return whether the gradient at `position` matches central differences in all `coordinates`."""
    _, gradient = model.evaluate_log_density(position)
    for coordinate in coordinates:
        step = 1e-5 * (np.arange(len(position)) == coordinate)
        difference_quotient = (
            model.evaluate_log_density(position + step)[0] - model.evaluate_log_density(position - step)[0]
        ) / 2e-5
        if not np.isclose(difference_quotient, gradient[coordinate], rtol=1e-4, atol=1e-4):
            return False
    return True


def compare_density(model, posterior):
    """Describe how `model` differs from stanli, or return None if they agree."""
    points = sample_peer_points(stanli.Model(stan_code=posterior.source, data=posterior.data))
    if len(points) < POINT_COUNT:
        return "not compared: stanli's density is finite at too few points"
    tolerance = SOLVER_TOLERANCE if "ode_" in posterior.source else TOLERANCE
    evaluations = [model.evaluate_log_density(position) for position, _, _ in points]
    offsets = [value - expected for (value, _), (_, expected, _) in zip(evaluations, points, strict=True)]
    if not np.ptp(offsets) <= tolerance * (1 + max(abs(expected) for _, expected, _ in points)):
        return "DIFFERENT DENSITY"
    verdict = None
    for (_, gradient), (position, _, expected) in zip(evaluations, points, strict=True):
        differing = np.flatnonzero(~(np.abs(gradient - expected) <= tolerance * (1 + np.abs(expected).max())))
        if len(differing) and not check_finite_differences(model, position, differing[:20]):
            return "DIFFERENT GRADIENT"
        if len(differing):
            verdict = "same density; where the gradients differ, ours matches finite differences"
    return verdict


def check_models(posteriors):
    """Compile each model, compare it with stanli, and print the match count and compile times."""
    by_model, seconds, matched_count = {}, {}, 0
    for posterior in sorted(posteriors, key=lambda candidate: not candidate.data_path.exists()):
        by_model.setdefault(posterior.model_name, posterior)
    preload_compiler()
    for name, posterior in sorted(by_model.items()):
        if not posterior.data_path.exists():
            print(f"{name}: the checkout lacks its data")
            continue
        try:
            model, seconds[name] = compile_posterior(posterior)
        except SledgeError as error:
            print(f"{name}: rejected: {error}")
            continue
        if difference := compare_density(model, posterior):
            print(f"{name}: {difference}", flush=True)
        matched_count += not difference
    slowest = sorted(seconds, key=seconds.get)[:-4:-1]
    print(f"{matched_count} of {len(by_model)} models compile and match stanli's density and gradient.")
    print(f"Compile time: median {statistics.median(seconds.values()):.3f} s; slowest ", end="")
    print(", ".join(f"{name} {seconds[name]:.2f} s" for name in slowest))


def check_draws(posteriors):
    """Sample each posterior that has reference draws, and print how many agree with them."""
    with_draws, agreeing_count, max_z = (
        [candidate for candidate in posteriors if candidate.has_reference],
        0,
        0,
    )
    with run_service() as service:
        for posterior in with_draws:
            reference = posterior.read_reference_draws()
            variables = list(dict.fromkeys(name.partition("[")[0] for name in reference))
            job, draws = sample_posterior(service, posterior, seed=1, variables=variables)
            z, ess = (
                (compute_max_z_score(draws, reference), assess_mixing(draws)[0]) if draws else (np.inf, 0)
            )
            max_z = max(max_z, z)
            if z <= Z_LIMIT and ess >= MIN_ESS:
                agreeing_count += 1
            else:
                print(
                    f"{posterior.name}: {job['status']}, difference {z:.1f} standard errors, ESS {ess:.0f}",
                    flush=True,
                )
    print(f"{agreeing_count} of {len(with_draws)} posteriors agree with their reference draws; ", end="")
    print(f"the largest difference is {max_z:.1f} standard errors.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posteriordb", help="the path of a checkout")
    parser.add_argument("--only", choices=["models", "draws"])
    options = parser.parse_args()
    posteriors = list(read_posteriors(options.posteriordb).values())
    print(describe_machine("stanli"))
    if options.only != "draws":
        check_models(posteriors)
    if options.only != "models":
        check_draws(posteriors)


if __name__ == "__main__":
    main()
