"""Limits on the number and size of the draws that a `sample` job stores."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Protocol

from pydantic import ByteSize

from sledge.errors import InvalidJobError, Problem
from sledge.results.layout import PARAMETERS_BLOCK
from sledge.results.parts import VALUE_DTYPE
from sledge.spec import limits
from sledge.spec.job import SampleSpec


class ShapedVariable(Protocol):
    """An output variable, before or after compilation. Its `shape` is None while unknown."""

    @property
    def name(self) -> str: ...
    @property
    def block(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...] | None: ...


def check_storage_limits(
    spec: SampleSpec, variables: Sequence[ShapedVariable], max_stored_bytes: int
) -> None:
    """Raise InvalidJobError if the draws of `variables` would exceed the draw, storage or scratch limit.

    A variable of unknown shape counts as empty, so the check is repeated after compilation.
    """
    draws_pointer = "/until/max_draws" if spec.max_draws > spec.draws else "/draws"
    parameters = [variable for variable in variables if variable.block == PARAMETERS_BLOCK]
    kept_count = _count_elements(variable for variable in variables if spec.should_keep(variable.name))
    unkept_count = _count_elements(variable for variable in parameters if not spec.should_keep(variable.name))
    if spec.sampler.saves_momentum:
        kept_count += _count_elements(parameters)
    draw_count = spec.chains * (spec.max_draws + _count_saved_warmup_draws(spec))
    if draw_count > limits.MAX_TOTAL_DRAWS:
        detail = (
            f"The chains would keep {draw_count:,} draws in total, and the limit is "
            f"{limits.MAX_TOTAL_DRAWS:,}. For longer chains, raise `thin` and lower `draws`."
        )
        raise InvalidJobError(Problem(detail, draws_pointer))
    stored_bytes = draw_count * (kept_count + limits.ASSUMED_STATISTIC_COUNT) * VALUE_DTYPE.itemsize
    if stored_bytes > max_stored_bytes:
        detail = (
            f"The job would store about {_format_bytes(stored_bytes)} ({draw_count:,} draws of "
            f"{kept_count:,} values), and the limit is {_format_bytes(max_stored_bytes)}. "
            "Name the variables you need in `keep`, or lower `draws`."
        )
        raise InvalidJobError(Problem(detail, "/keep"))
    scratch_bytes = spec.chains * spec.max_draws * unkept_count * VALUE_DTYPE.itemsize
    if scratch_bytes > (max_scratch_bytes := limits.SCRATCH_PER_STORED_BYTE * max_stored_bytes):
        detail = (
            "Convergence diagnostics for the parameters that `keep` omits would need about "
            f"{_format_bytes(scratch_bytes)} of temporary space, and the limit is "
            f"{_format_bytes(max_scratch_bytes)}. Lower `draws`."
        )
        raise InvalidJobError(Problem(detail, draws_pointer))


def _count_saved_warmup_draws(spec: SampleSpec) -> int:
    """Return the warm-up draws stored for each chain; an estimate if the warm-up length is adaptive."""
    if not spec.save_warmup:
        return 0
    return (limits.ASSUMED_WARMUP if spec.warmup is None else spec.warmup) // spec.thin


def _count_elements(variables: Iterable[ShapedVariable]) -> int:
    """Return the total element count of the `variables` whose shape is known."""
    return sum(prod(variable.shape) for variable in variables if variable.shape is not None)


def _format_bytes(byte_count: int) -> str:
    return ByteSize(byte_count).human_readable(separator=" ")
