"""Short runs on a built-in density, made before a worker forks, so that no job pays for loading kernels."""

from dataclasses import replace
from typing import Final

import numpy as np

from sledge.density import HEADER_SIZE, Density
from sledge.errors import RunError
from sledge.mcmc.core.intrinsics import read, write
from sledge.mcmc.core.jit import Address, compile_density_function, jit
from sledge.mcmc.interface import RunConfig
from sledge.mcmc.runtime.run import sample
from sledge.spec.samplers import (
    HmcSettings,
    MetropolisSettings,
    NutsSettings,
    SliceSettings,
    TemperingSettings,
)

_DIMENSION: Final = 40  # large enough for the `auto` metric to search a subspace


@jit
def _evaluate_random_walk(workspace: Address, position: Address, gradient: Address) -> float:
    """Return the log density of a Gaussian random walk at `position`, and write its `gradient`."""
    lp = previous = 0.0
    for index in range(_DIMENSION):
        increment = read(position, index) - previous
        previous += increment
        lp -= 0.5 * increment * increment
        write(gradient, index, -increment)
        if index:
            write(gradient, index - 1, read(gradient, index - 1) + increment)
    return lp


def preload_kernels() -> None:
    """Compile the native functions, or load them from the cache, by running each method once.

    No thread remains afterward. `riemannian` is left to its first job: it is rarely used, is slow anyway, and
    accounts for a third of the compile time.
    """
    entry = compile_density_function(_evaluate_random_walk)
    density = Density(
        dimension=_DIMENSION,
        discrete_bounds=np.empty((0, 2), np.int64),
        gradient_entry=entry,
        value_entry=entry,
        create_workspace=lambda: np.zeros(HEADER_SIZE),
        operation_count=6 * _DIMENSION,
        diagnose_failure=lambda _: RunError(),
    )
    for settings in (NutsSettings(), HmcSettings(), MetropolisSettings()):
        sample(density, settings, RunConfig(chains=2, draws=10, seed=0), on_batch=lambda _: None)
    mixed_density = replace(density, dimension=_DIMENSION - 1, discrete_bounds=np.array([[0, 1]]))
    bounded_density = replace(density, bounds=np.repeat([[-9.0], [9.0]], _DIMENSION, axis=1))
    single_draw = RunConfig(chains=1, draws=1, seed=0, warmup=0)
    for target, target_settings in (
        (mixed_density, TemperingSettings(sampler=SliceSettings(), temperatures=[1, 2])),
        (density, MetropolisSettings(update="component")),
        (bounded_density, HmcSettings(bounds="reflect", step_size=0.1)),
    ):
        sample(target, target_settings, single_draw, on_batch=lambda _: None)
