"""The search for initial positions with a finite log density and gradient."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np
from scipy.special import expit

from sledge.density import Density, Floats
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.evaluation import evaluate_current_point
from sledge.mcmc.core.rng import copy_rng_state, create_generator
from sledge.mcmc.interface import Initializer
from sledge.mcmc.kernels.discrete import MAX_BOUNDED_RANGE
from sledge.mcmc.runtime.chain_runner import ChainRunner

INIT_RADII: Final = (
    (2.0,) * 50  # Stan's default
    + (1.0, 0.5, 0.1, 0.01) * 10  # for a density that overflows
    + (0.0,)
    + (5.0, 20.0, 1e2, 1e3, 1e4, 1e5, 1e6) * 20  # for a support that is far from 0
)
"""For each attempt, the half-width of the interval around 0 from which unconstrained values are drawn."""


def find_initial_positions(runner: ChainRunner, initializer: Initializer | None) -> None:
    """Move every chain to a valid initial position, and seed its RNG and those of its subchains."""
    generators = [create_generator(runner.config.seed, chain.index) for chain in runner.chains]
    _search_positions(runner, runner.chains, generators, initializer)
    for chain, generator in zip(runner.chains, generators, strict=True):
        copy_rng_state(generator, chain.position_state.rng)
        for subchain in chain.flatten_tree()[1:]:
            copy_rng_state(generator.spawn(1)[0], subchain.position_state.rng)


def redraw_initial_positions(runner: ChainRunner, chains: Sequence[Chain]) -> None:
    """Move `chains` to new random initial positions, independent of the positions of the other chains."""
    seed, iteration = runner.config.seed, runner.iteration
    generators = [np.random.default_rng([seed, iteration, chain.index]) for chain in runner.chains]
    _search_positions(runner, chains, generators, None)


def _search_positions(
    runner: ChainRunner,
    chains: Sequence[Chain],
    generators: Sequence[np.random.Generator],
    initializer: Initializer | None,
) -> None:
    """Draw positions for `chains` until each is valid, or raise the model's error after `INIT_RADII`.

    `generators` is indexed by `Chain.index`.
    """
    density = runner.sampler.density
    first_attempts: dict[int, Floats] = {}
    for attempt, radius in enumerate(INIT_RADII):
        unevaluated = []
        for chain in chains:
            position = draw_random_position(density, generators[chain.index], radius, attempt)
            position = initializer(chain.index, position) if initializer else position
            # A position that the user specified completely is the same in every attempt; evaluate it once.
            if chain.index not in first_attempts or not np.array_equal(position, first_attempts[chain.index]):
                first_attempts.setdefault(chain.index, position.copy())
                chain.position[:] = position
                unevaluated.append(chain)
        runner.run_function(evaluate_current_point, unevaluated)
        chains = [chain for chain in chains if not _has_valid_position(chain)]
        if not chains:
            return
    # The first attempt is within the default radius, so its error is the most informative.
    raise density.diagnose_failure(first_attempts[chains[0].index])


def draw_random_position(
    density: Density, generator: np.random.Generator, radius: float, attempt: int
) -> Floats:
    """Return a position whose unconstrained values are uniform within `radius` of 0.

    `attempt` selects how the `int` parameters are drawn.
    """
    position = generator.uniform(-radius, radius, density.dimension)
    if density.bounds is not None:
        position = _constrain_to_bounds(position, *density.bounds)
    if len(density.discrete_bounds):
        return np.append(position, _draw_discrete_values(density, generator, math.ceil(radius), attempt))
    return position


def _constrain_to_bounds(unconstrained: Floats, lower: Floats, upper: Floats) -> Floats:
    """Apply Stan's constraining transforms for the bounds `lower` and `upper`, which may be infinite."""
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    with np.errstate(all="ignore"):
        transformed = [
            lower + (upper - lower) * expit(unconstrained),
            lower + np.exp(unconstrained),
            upper - np.exp(unconstrained),
        ]
    return np.select([has_lower & has_upper, has_lower, has_upper], transformed, unconstrained)


def _draw_discrete_values(
    density: Density, generator: np.random.Generator, radius: int, attempt: int
) -> Floats:
    """Return values for the `int` parameters: uniform within their bounds, or within `radius` if unbounded.

    Of every five attempts, one takes all the upper limits and one all the lower. Random values almost never
    satisfy many constraints at once, as in an occupancy model, where each detection needs an occupied site.
    """
    lower, upper = density.discrete_bounds.T
    center = np.clip(0, lower, upper)
    radii = np.where(upper - lower < MAX_BOUNDED_RANGE, MAX_BOUNDED_RANGE, radius)
    lower, upper = np.maximum(lower, center - radii), np.minimum(upper, center + radii)
    candidates = (generator.integers(lower, upper, endpoint=True), upper, lower)
    return np.asarray(candidates[max(0, attempt % 5 - 2)], np.float64)


def _has_valid_position(chain: Chain) -> bool:
    """Return whether the log density and the gradient at the position of `chain` are finite."""
    return math.isfinite(chain.position_state.lp) and bool(np.isfinite(chain.gradient).all())
