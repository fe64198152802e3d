"""Settings of the methods that combine other methods: Gibbs blocks and parallel tempering."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Final, Literal

from pydantic import BeforeValidator, Field

from sledge.spec.compatibility import ParameterTraits
from sledge.spec.error_messages import format_suggestion
from sledge.spec.field_types import PositiveNumber
from sledge.spec.samplers.base import MethodSettings, SettingErrors
from sledge.spec.samplers.basic import (
    HmcSettings,
    MetropolisSettings,
    NutsSettings,
    RiemannianSettings,
    SliceSettings,
)

MAX_EXACT_LEVELS: Final = 10_000
MAX_BLOCKS: Final = 64
MAX_REPLICAS: Final = 32
MAX_TEMPERATURE: Final = 1e6
MAX_TUNED_TEMPERATURE: Final = 1e3


class _GibbsBlockBase(MethodSettings):
    """The field that a Gibbs block adds to the settings of its method."""

    variables: list[str] = Field(min_length=1, description="The parameters that this block updates.")


class NutsBlock(_GibbsBlockBase, NutsSettings):
    """A Gibbs block updated by the no-U-turn sampler."""


class HmcBlock(_GibbsBlockBase, HmcSettings):
    """A Gibbs block updated by Hamiltonian Monte Carlo."""


class MetropolisBlock(_GibbsBlockBase, MetropolisSettings):
    """A Gibbs block updated by Metropolis-Hastings."""


class RiemannianBlock(_GibbsBlockBase, RiemannianSettings):
    """A Gibbs block updated by Riemannian manifold Hamiltonian Monte Carlo."""


class SliceBlock(_GibbsBlockBase, SliceSettings):
    """A Gibbs block updated by slice sampling."""


class ExactBlock(_GibbsBlockBase):
    """A Gibbs block that draws each element of a bounded `int` from its full conditional distribution."""

    method: Literal["exact"] = "exact"

    def iter_errors(self, parameters: Sequence[ParameterTraits]) -> SettingErrors:
        """Check that every parameter is an `int` with at most `MAX_EXACT_LEVELS` possible values."""
        for parameter in parameters:
            name = parameter.name
            if not parameter.is_int:
                yield "method", f"The `exact` method requires int parameters, but '{name}' is continuous"
            elif (parameter.level_count or 0) > MAX_EXACT_LEVELS:
                yield "method", f"'{name}' needs bounds that allow at most {MAX_EXACT_LEVELS:,} values"


def _set_default_method(fields: object) -> object:
    """Default the `method` discriminator to `nuts` before pydantic selects the union member."""
    return {"method": NutsSettings().method, **fields} if isinstance(fields, dict) else fields


_METHOD_DISCRIMINATOR: Final = Field(discriminator="method")
_NUTS_BY_DEFAULT: Final = BeforeValidator(_set_default_method)
BlockSettings = NutsBlock | HmcBlock | MetropolisBlock | RiemannianBlock | SliceBlock | ExactBlock


class GibbsSettings(MethodSettings):
    """Blocked Gibbs sampling: blocks of parameters are updated in sequence, each by its own method."""

    method: Literal["gibbs"] = "gibbs"
    blocks: list[Annotated[BlockSettings, _METHOD_DISCRIMINATOR, _NUTS_BY_DEFAULT]] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_BLOCKS,
        description="Every parameter must be in exactly one block. If omitted, each parameter is a separate "
        "`slice` block.",
    )

    @property
    def needs_gradient(self) -> bool:
        return any(block.needs_gradient for block in self.blocks or ())

    @property
    def needs_value(self) -> bool:
        return True

    def iter_errors(self, parameters: Sequence[ParameterTraits]) -> SettingErrors:
        """Check that `blocks` partition `parameters`, and check each block against its own parameters."""
        if self.blocks is None:
            return
        by_name = {parameter.name: parameter for parameter in parameters}
        unassigned = dict(by_name)
        for block_index, block in enumerate(self.blocks):
            block_path = f"blocks/{block_index}"
            for variable_index, name in enumerate(block.variables):
                path = f"{block_path}/variables/{variable_index}"
                if name not in by_name:
                    yield path, f"'{name}' is not a parameter. {format_suggestion(name, by_name)}"
                elif not unassigned.pop(name, None):
                    yield path, f"'{name}' is already in a block"
            block_parameters = [by_name[name] for name in dict.fromkeys(block.variables) if name in by_name]
            yield from _add_path_prefix(block_path, block.iter_errors(block_parameters))
            if block.uses_reflection:
                yield (
                    f"{block_path}/bounds",
                    "Blocks share the unconstrained scale, so none can use `reflect`",
                )
            if block.saves_momentum:
                yield f"{block_path}/save_momentum", "`save_momentum` is not supported in a Gibbs block"
        if unassigned:
            yield "blocks", f"No block updates {', '.join(map(repr, unassigned))}"


ReplicaSettings = (
    NutsSettings | HmcSettings | MetropolisSettings | RiemannianSettings | SliceSettings | GibbsSettings
)


class TemperingSettings(MethodSettings):
    """Parallel tempering (replica exchange) around another method, for posteriors with separated modes."""

    method: Literal["tempering"] = "tempering"
    sampler: Annotated[ReplicaSettings, _METHOD_DISCRIMINATOR, _NUTS_BY_DEFAULT] = Field(
        default_factory=NutsSettings
    )
    temperatures: list[Annotated[PositiveNumber, Field(le=MAX_TEMPERATURE)]] | None = Field(
        default=None,
        min_length=2,
        max_length=MAX_REPLICAS,
        description="One temperature per replica, strictly increasing from 1. If omitted, they are adapted, "
        f"up to {MAX_TUNED_TEMPERATURE:g}.",
    )

    @property
    def needs_gradient(self) -> bool:
        return self.sampler.needs_gradient

    @property
    def needs_value(self) -> bool:
        return self.sampler.needs_value

    @property
    def uses_reflection(self) -> bool:
        return self.sampler.uses_reflection

    @property
    def saves_momentum(self) -> bool:
        return self.sampler.saves_momentum

    def iter_errors(self, parameters: Sequence[ParameterTraits]) -> SettingErrors:
        """Check the inner `sampler`, and that `temperatures` increase strictly from 1."""
        yield from _add_path_prefix("sampler", self.sampler.iter_errors(parameters))
        ladder = self.temperatures
        if ladder and (ladder[0] != 1 or any(upper <= lower for lower, upper in pairwise(ladder))):
            yield (
                "temperatures",
                "`temperatures` must start at 1, the temperature of the stored draws, and increase strictly",
            )


SamplerSettings = Annotated[ReplicaSettings | TemperingSettings, _METHOD_DISCRIMINATOR, _NUTS_BY_DEFAULT]


def _add_path_prefix(prefix: str, errors: SettingErrors) -> SettingErrors:
    return ((f"{prefix}/{path}", detail) for path, detail in errors)
