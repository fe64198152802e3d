"""Loading of a Stan program or a compact model, with its data, into a typed AST and Stan-format data."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final

from sledge.compiler.stdlib import LIBRARY
from sledge.errors import Problem, SledgeError
from sledge.frontend.compact.expansion import expand_compact_model
from sledge.frontend.data.column_binding import ColumnBinding
from sledge.frontend.data.levels import LevelOrders
from sledge.frontend.stan.ast import Program
from sledge.frontend.stan.type_checker import check_program
from sledge.spec.model import ModelSpec
from sledge.tables.column_data import Labels

SourceMap = Callable[[Problem], Problem]
"""Relocates a problem from the loaded program or data to the model entry, key or cell that the user wrote."""


@dataclass(frozen=True)
class LoadedModel:
    """A type-checked program and its data, which are not yet validated."""

    program: Program
    data: Mapping[str, object]
    labels: Mapping[str, Labels]
    """The level labels of each output variable that has a labeled dimension."""
    map_error_location: SourceMap


EMPTY_MODEL: Final = LoadedModel(Program(""), {}, {}, lambda problem: problem)


def load_model(
    model: ModelSpec,
    data: Mapping[str, object] | None,
    levels: LevelOrders | None = None,
    *,
    priors: bool = True,
) -> LoadedModel:
    """Parse or expand `model`, type-check it, and bind the columns in `data`, ordered by `levels`.

    `data` is None to check a model without data. If `priors` is False, a compact model's priors are omitted.
    """
    if model.stan is not None:
        program = check_program(model.stan, LIBRARY)
        binding = ColumnBinding(program, data or {}, None if data is None else levels, LIBRARY)
        return LoadedModel(program, binding.data, binding.labels, binding.map_error_location)
    expansion = expand_compact_model(model, data, LIBRARY, levels=levels, include_priors=priors)
    return LoadedModel(expansion.program, expansion.data, expansion.labels, expansion.map_error_location)


@contextmanager
def map_error_locations(source_map: SourceMap) -> Iterator[None]:
    """Apply `source_map` to the problems of any SledgeError raised in the block.

    It must enclose all code that checks, compiles or runs a loaded model. Source maps are idempotent.
    """
    try:
        yield
    except SledgeError as error:
        raise type(error)(*map(source_map, error.problems)) from None
