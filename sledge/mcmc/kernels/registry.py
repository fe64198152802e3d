"""The mapping from sampler settings to `Sampler` classes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Final

from sledge.density import Density
from sledge.mcmc.kernels.componentwise import ComponentwiseMetropolisSampler
from sledge.mcmc.kernels.gibbs import create_blocked_sampler, create_mixed_sampler
from sledge.mcmc.kernels.hmc import HmcSampler
from sledge.mcmc.kernels.metropolis import BlockMetropolisSampler
from sledge.mcmc.kernels.nuts import NutsSampler
from sledge.mcmc.kernels.riemannian import RiemannianSampler
from sledge.mcmc.kernels.sampler import Sampler
from sledge.mcmc.kernels.slice import SliceSampler
from sledge.mcmc.kernels.tempering import TemperingSampler
from sledge.spec.samplers import (
    GibbsSettings,
    HmcSettings,
    MethodSettings,
    MetropolisSettings,
    NutsSettings,
    RiemannianSettings,
    SliceSettings,
    TemperingSettings,
)


def _create_metropolis_sampler(density: Density, settings: MetropolisSettings) -> Sampler:
    sampler_class = BlockMetropolisSampler if settings.update == "block" else ComponentwiseMetropolisSampler
    return sampler_class(density, settings)


_CONTINUOUS_SAMPLERS: Final[Mapping[type[MethodSettings], Callable[[Density, Any], Sampler]]] = {
    NutsSettings: NutsSampler,
    HmcSettings: HmcSampler,
    MetropolisSettings: _create_metropolis_sampler,
    RiemannianSettings: RiemannianSampler,
    SliceSettings: SliceSampler,
}


def create_sampler(density: Density, settings: MethodSettings) -> Sampler:
    """Return the sampler for `settings`, combined with updates of any `int` parameters of `density`."""
    if density.size == 0:
        # A slice sweep over no coordinates is a no-op, and works with either entry point.
        density = replace(density, value_entry=density.value_entry or density.gradient_entry)
        return SliceSampler(density, SliceSettings())
    if isinstance(settings, TemperingSettings):
        create_replica = partial(create_sampler, density, settings.sampler)
        return TemperingSampler(density, settings.temperatures, create_replica)
    if isinstance(settings, GibbsSettings):
        if settings.blocks:
            return create_blocked_sampler(density, settings.blocks, create_sampler)
        settings = SliceSettings()
    if density.size > density.dimension:
        return create_mixed_sampler(density, settings, create_sampler)
    factory = next(factory for type_, factory in _CONTINUOUS_SAMPLERS.items() if isinstance(settings, type_))
    return factory(density, settings)
