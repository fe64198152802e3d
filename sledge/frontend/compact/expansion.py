"""Expands a compact model to a type-checked Stan program and its data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sledge.errors import DataElement, Problem
from sledge.frontend.data.evaluator import DATA_POINTER
from sledge.frontend.data.input_data import InputData, find_data_element
from sledge.frontend.data.levels import LevelOrders
from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import make_source_error, report_compile_errors
from sledge.frontend.stan.type_checker import check_types
from sledge.frontend.stan.types import Library
from sledge.spec.model import ModelSpec
from sledge.tables.column_data import Labels
from sledge.tables.joining import match_columns_ignoring_case

from .assembly import assemble_program
from .data_block import ColumnOrigin
from .data_inference import DataTypeInference
from .entries import COMPACT_MODEL_POINTER, ModelEntry, index_definitions, parse_entries
from .program_builder import CompactProgramBuilder


@dataclass(frozen=True)
class Expansion:
    """A compact model as a Stan program, with the data that the program declares."""

    program: ast.Program
    """Type-checked. Its locations name the entries, so an error at a node needs no further mapping."""
    data: Mapping[str, object]
    labels: Mapping[str, Labels]
    _input_data: InputData | None
    _origins: Mapping[str, ColumnOrigin]

    def map_error_location(self, problem: Problem) -> Problem:
        """Map a problem about `data`, or about `program` as a whole, to the user's names and pointers."""
        if problem.pointer == ast.MODEL_POINTER:
            return Problem(problem.detail, COMPACT_MODEL_POINTER)
        aliases = {variable.name: variable.alias for variable in self.program.data if variable.alias}

        def map_generated_element(value: object) -> DataElement | None:
            if not (isinstance(value, DataElement) and value.name in aliases):
                return None
            if value.index and (origin := self._origins.get(value.name)):
                return DataElement(origin.column, (int(origin.rows[value.index[0]]),))
            return replace(value, name=aliases[value.name])

        element = map_generated_element(find_data_element(problem))
        problem = problem.substitute(map_generated_element)
        if element is None and problem.pointer.startswith(f"{DATA_POINTER}/"):
            name, *index = problem.pointer.split("/")[2:]
            element = DataElement(name, tuple(map(int, index)))
        if element and self._input_data and element.name in self._input_data.names:
            return self._input_data.locate_problem(problem, element.name, element.index)
        if problem.pointer.removeprefix(f"{DATA_POINTER}/").partition("/")[0] in aliases:
            return Problem(problem.detail, COMPACT_MODEL_POINTER)
        return problem


def expand_compact_model(
    model: ModelSpec,
    data: Mapping[str, object] | None,
    library: Library,
    *,
    levels: LevelOrders | None = None,
    include_priors: bool,
) -> Expansion:
    """Expand and type-check `model`. Raise InvalidJobError, located in an entry, if it is invalid.

    If `data` is None, the ranks of the data variables are guessed. Without `include_priors`, the priors give
    the parameters their types and bounds but add nothing to the log density.
    """
    with report_compile_errors():
        entries, input_data = _read_model(model, data, levels)
        inference = DataTypeInference(input_data, entries)
        # The first pass infers which data must be ints, so that the second can declare them on first use.
        CompactProgramBuilder(entries, inference, library, include_priors=False).build_blocks()
        builder = CompactProgramBuilder(entries, inference, library, include_priors=include_priors)
        program = assemble_program(builder.build_blocks())
    check_types(program, library)
    return Expansion(
        program, builder.data_block.values, builder.labels, input_data, builder.data_block.origins
    )


def _read_model(
    model: ModelSpec, data: Mapping[str, object] | None, levels: LevelOrders | None
) -> tuple[list[ModelEntry], InputData | None]:
    """Parse the entries of `model`, and match the names that they use but do not define to `data`."""
    input_data = None if data is None else InputData(data)
    entries = parse_entries(model, input_data.identifiers if input_data else {})
    definitions = index_definitions(entries)
    required_names = set[str]().union(*(entry.get_used_names() for entry in entries)) - definitions.keys()
    if data is not None:
        input_data = InputData({**data, **match_columns_ignoring_case(data, required_names)}, levels)
    for name, entry in definitions.items():
        if input_data and name in input_data.names:
            detail = f"'{name}' is also in the data; rename one of them"
            raise make_source_error(entry.key_source, detail)
    return entries, input_data
