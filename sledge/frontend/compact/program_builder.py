"""Generates the declarations and statements for each entry of a compact model."""

from collections.abc import Sequence
from dataclasses import replace

from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError, make_source_error
from sledge.frontend.stan.types import Library
from sledge.tables.column_data import Labels

from .assembly import GeneratedStatement
from .centering import should_use_centered_form
from .data_block import DataBlockBuilder
from .data_inference import DataTypeInference
from .distributions import FLAT, EntryDistribution, translate_distribution
from .entries import ModelEntry, index_definitions
from .likelihood import build_row_likelihood
from .log_density import build_increment, translate_log_density
from .nodes import collect_variable_names, get_int_literal, make_transpose, make_variable_declaration
from .operations import OperationTranslator
from .terms import Axis, Term, broadcast_axes, collect_temporaries, get_variable_type, prepend_temporaries
from .translation import ExpressionTranslator

_LOCATION_ARGUMENT = {"normal": 0, "cauchy": 0, "logistic": 0, "double_exponential": 0, "student_t": 1}
"""For each location-scale family, the index of the location argument. The scale follows it."""


class CompactProgramBuilder:
    """One pass over the entries of a compact model. Without `include_priors`, a prior gives only bounds."""

    def __init__(
        self,
        entries: list[ModelEntry],
        inference: DataTypeInference,
        library: Library,
        *,
        include_priors: bool,
    ) -> None:
        self._entries = entries
        self._inference = inference
        self._include_priors = include_priors
        self._density_dependencies = _find_density_dependencies(entries)
        used_names = set(index_definitions(entries)).union(*(entry.get_used_names() for entry in entries))
        self.data_block = DataBlockBuilder(inference, used_names)
        self.labels: dict[str, Labels] = {}
        """The labels along each axis, for the variables that have any."""
        self._operations = OperationTranslator(library, self.data_block)
        # Derived values are inlined in the `model` block, and are variables in `generated quantities`.
        self._model_translator = ExpressionTranslator(self.data_block, self._operations)
        self._output_translator = ExpressionTranslator(self.data_block, self._operations)
        self._blocks: dict[str, list[GeneratedStatement]] = {
            "data": self.data_block.declarations,
            "transformed_data": self._operations.vectorizer.transformed_data,
            "parameters": [],
            "model": [],
            "generated_quantities": [],
        }

    def build_blocks(self) -> dict[str, list[GeneratedStatement]]:
        """Expand every entry, and return the statements of each program block."""
        handlers = {
            "priors": self._add_prior,
            "likelihood": self._add_likelihood,
            "derived": self._add_derived_value,
            "log_density": self._add_log_density,
        }
        for entry in self._entries:
            self.data_block.current_source = entry.value_source
            handlers[entry.section](entry)
        return self._blocks

    def _add_prior(self, entry: ModelEntry) -> None:
        """Declare the parameter of `entry`, with the constraints of its prior, and add its `~` statement."""
        key_axes = self._translate_key_axes(entry)
        distribution = translate_distribution(
            entry, _get_group_axis(key_axes), self._model_translator, self._operations
        )
        axes = distribution.infer_parameter_axes(key_axes)
        parameter = self._define_variable(entry, axes, is_int=distribution.is_discrete)
        self._model_translator.symbols[entry.name] = parameter
        if distribution.family != FLAT:
            statement, terms = distribution.build_statement(parameter, self._operations)
            self._require_deterministic(terms)
            if self._include_priors:
                self._add_statement("model", prepend_temporaries(collect_temporaries(terms), statement))
        declaration = make_variable_declaration(entry.variable, parameter.type, parameter.sizes)
        lower, upper = distribution.infer_bounds()
        if distribution.structure:
            declaration.structure = distribution.structure
        elif lower or upper:
            _require_no_temporaries(entry, distribution, list(filter(None, (lower, upper))))
            declaration.lower, declaration.upper = lower, upper
        elif self._include_priors:
            declaration.offset, declaration.multiplier = self._choose_affine_transform(entry, distribution)
        self._add_statement("parameters", declaration)

    def _choose_affine_transform(
        self, entry: ModelEntry, distribution: EntryDistribution
    ) -> tuple[ast.Expression | None, ast.Expression | None]:
        """Return the offset and multiplier of the non-centered parameterization, or None for the centered."""
        index = _LOCATION_ARGUMENT.get(distribution.family)
        if index is None:
            return None, None
        location, scale = (argument.to_vector() for argument in distribution.arguments[index : index + 2])
        if scale.is_data or location.temporaries or scale.temporaries:
            return None, None
        if should_use_centered_form(
            entry, distribution.call.arguments[index], self._entries, self._inference
        ):
            return None, None
        return None if get_int_literal(location.expression) == 0 else location.expression, scale.expression

    def _add_likelihood(self, entry: ModelEntry) -> None:
        translator, operations = self._model_translator, self._operations
        distribution = translate_distribution(entry, None, translator, operations)
        if distribution.family == FLAT:
            raise CompileError(entry.value.location, "'flat' can be a prior, but not a likelihood")
        assert entry.key
        variate = translator.translate_variate(entry.key, distribution.family, distribution.arguments)
        if options := {name: translator.translate_expression(node) for name, node in entry.options.items()}:
            self._add_density_statement(*build_row_likelihood(distribution, variate, options, operations))
        else:
            self._add_density_statement(*distribution.build_statement(variate, operations))

    def _add_log_density(self, entry: ModelEntry) -> None:
        definitions = index_definitions(self._entries)
        for term in translate_log_density(entry.value, self._model_translator, definitions):
            self._add_density_statement(*build_increment(entry.value.location, term, self._operations))

    def _add_derived_value(self, entry: ModelEntry) -> None:
        """Declare the value of `entry` in `generated quantities`, and bind it for inlining in the density."""
        key_axes, location = self._translate_key_axes(entry), entry.value.location
        term = self._output_translator.translate_expression(
            entry.value, _get_group_axis(key_axes)
        ).to_vector()
        if key_axes and not term.axes:
            raise CompileError(location, "the key gives a size, but this is a single number")
        axes = broadcast_axes(location, [key_axes, term.axes])
        if entry.name in self._density_dependencies:
            inlined = self._model_translator.translate_expression(entry.value, _get_group_axis(key_axes))
            self._model_translator.symbols[entry.name] = replace(inlined, axes=axes)
        variable = self._define_variable(entry, axes, is_int=term.is_int, is_condition=term.is_condition)
        value = make_transpose(term.expression) if term.type.base == "row_vector" else term.expression
        declaration = make_variable_declaration(entry.variable, variable.type, variable.sizes)
        self._add_statement("generated_quantities", declaration)
        if term.temporaries:
            assignment = ast.Assignment(location, entry.variable, value)
            self._add_statement("generated_quantities", prepend_temporaries(term.temporaries, assignment))
        else:
            declaration.value = value

    def _translate_key_axes(self, entry: ModelEntry) -> tuple[Axis, ...]:
        return tuple(map(self._translate_key_axis, entry.sizes))

    def _translate_key_axis(self, node: ast.Expression | ast.Slice) -> Axis:
        """Translate one item in a key's brackets: a grouping column, or a length that depends on data."""
        if isinstance(node, ast.Name) and self._inference.is_column(node):
            return self.data_block.declare_group_axis(node.name)
        size = None if isinstance(node, ast.Slice) else self._model_translator.translate_expression(node)
        if size is None or size.axes or not size.is_data:
            raise CompileError(
                node.location,
                "the key's brackets must contain a column, or a length that depends only on data",
            )
        length = self.data_block.get_constant(node)
        size = self._operations.require_int(node.location, size, "a length")
        return Axis(size.expression, int(length) if length is not None and length.is_integer() else None)

    def _define_variable(
        self, entry: ModelEntry, axes: tuple[Axis, ...], *, is_int: bool, is_condition: bool = False
    ) -> Term:
        """Bind the name of `entry` in `generated quantities`, record its labels and return its term."""
        if any(axis.size is None for axis in axes):
            detail = (
                f"the size of '{entry.name}' cannot be inferred; give it in the key, as in '{entry.name}[3]'"
            )
            raise make_source_error(entry.key_source, detail)
        if any(axis.labels is not None for axis in axes):
            self.labels[entry.name] = tuple(axis.labels for axis in axes)
        type = get_variable_type(len(axes), is_int=is_int)
        variable = Term(entry.variable, type, axes, is_data=False, is_condition=is_condition)
        self._output_translator.symbols[entry.name] = variable.attach_element(self.data_block.loop_index)
        return self._output_translator.symbols[entry.name]

    def _add_density_statement(self, statement: ast.Statement, terms: Sequence[Term]) -> None:
        """Add `statement` to the `model` block, after the temporaries of the `terms` that it uses."""
        self._require_deterministic(terms)
        self._add_statement("model", prepend_temporaries(collect_temporaries(terms), statement))

    def _require_deterministic(self, terms: Sequence[Term]) -> None:
        if any(term.is_random for term in terms):
            detail = "a function that ends in '_rng' can give only a derived value"
            raise make_source_error(self.data_block.current_source, detail)

    def _add_statement(self, block: str, statement: ast.Statement) -> None:
        self._blocks[block].append(GeneratedStatement(statement, self.data_block.current_source))


def _find_density_dependencies(entries: list[ModelEntry]) -> set[str]:
    """Return the names that the log density uses, directly or through derived values."""
    names: set[str] = set()
    for entry in reversed(entries):
        if entry.section != "derived" or entry.name in names:
            names |= entry.get_used_names()
    return names


def _get_group_axis(axes: tuple[Axis, ...]) -> Axis | None:
    """Return the only one of `axes` if it ranges over the levels of a column, and otherwise None."""
    return axes[0] if len(axes) == 1 and axes[0].group else None


def _require_no_temporaries(
    entry: ModelEntry, distribution: EntryDistribution, bounds: Sequence[ast.Expression]
) -> None:
    """Reject `bounds` that use a local temporary, which the `parameters` block has no way to compute."""
    temporaries = collect_temporaries([*distribution.arguments, *filter(None, distribution.truncation)])
    if {temporary.declaration.name for temporary in temporaries} & collect_variable_names(*bounds):
        detail = "a bound that depends on parameters cannot use non-vectorized operations, such as '>'"
        raise CompileError(entry.value.location, detail)
