"""Translates the expressions of a compact model to terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sledge.frontend.data.levels import is_exchangeable
from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.expression_checker import infer_indexed_type
from sledge.frontend.stan.overloads import normalize_density_name
from sledge.frontend.stan.printer import format_expression
from sledge.frontend.stan.types import INT, INT_ARRAY, MATRIX, REAL, ROW_VECTOR, VECTOR

from .axis_rules import PER_LEVEL_FUNCTIONS
from .data_block import DataBlockBuilder
from .labels import LabelTranslator, resolve_label
from .nodes import GENERATED, make_call, make_indexed, make_infix, make_number, make_transpose
from .operations import OperationTranslator
from .terms import UNKNOWN_AXIS, Axis, Term, broadcast_axes, get_variable_type

CATEGORICAL_FAMILIES = ("categorical", "categorical_logit")

_CONDITION_INDEX_ERROR = (
    "a condition cannot be an index; to select rows, give the likelihood as an object with `where`, "
    'as in {"t": {"distribution": "exponential(rate)", "where": "died == 1"}}, or use \'?:\''
)


@dataclass(eq=False)
class _SliceExpression(ast.Expression):
    """Lets a term hold a slice, which is not an expression, until `_select_elements` unwraps it."""

    slice: ast.Slice


class ExpressionTranslator:
    """Translates the user's expressions in one scope: the `model` block or `generated quantities`."""

    def __init__(self, data_block: DataBlockBuilder, operations: OperationTranslator) -> None:
        self.symbols: dict[str, Term] = {}
        """The term for each parameter and derived value that is defined so far."""
        self._data_block = data_block
        self._inference = data_block.inference
        self._operations = operations
        self._labels = LabelTranslator(data_block)
        self._translated: dict[ast.Node, Term] = {}

    def translate_expression(self, root: ast.Expression, group_axis: Axis | None = None) -> Term:
        """Translate `root` once. With `group_axis`, its columns have one value per level, not per row."""
        # Iterative, because a sum of many terms is as deep as it is long.
        preorder, pending = [], [(root, group_axis)]
        while pending:
            node, axis = pending.pop()
            if node not in self._translated:
                preorder.append((node, axis))
                pending += self._get_operands(node, axis)
        for node, axis in reversed(preorder):
            self._translated[node] = self._translate_node(node, axis).set_location(node.location)
        return self._translated[root]

    def translate_variate(self, node: ast.Expression, family: str, arguments: Sequence[Term]) -> Term:
        """Translate the variate `node` of the distribution `family`, whose other arguments are `arguments`.

        A categorical column becomes indices into its probabilities, and an ordinal one its level numbers.
        """
        axis = (
            arguments[0].axes[-1]
            if family in CATEGORICAL_FAMILIES and arguments and arguments[0].axes
            else None
        )
        if isinstance(node, ast.Name) and self._inference.is_column(node) and axis and axis.group:
            return self._data_block.declare_level_indices(node.name, axis, None).set_location(node.location)
        if column := self._labels.get_categorical_column(node):
            if family in CATEGORICAL_FAMILIES:
                usage = f"its probabilities are listed by position, and not as in 'p[{column}]'"
                return self._labels.translate_ordered_column(node, usage, None)
            if family.startswith(("ordered_", "categorical_")):
                return self._labels.translate_ordered_column(node, f"it is the outcome of '{family}'", None)
        return self.translate_expression(node)

    def _get_operands(
        self, node: ast.Expression, group_axis: Axis | None
    ) -> list[tuple[ast.Expression, Axis | None]]:
        """Return the children to translate before `node`, each with the group axis that applies to it."""
        if isinstance(node, ast.Indexed):
            # The meaning of an index depends on the container's axis, so `_translate_indexed` handles it.
            return [(node.container, None)]
        if isinstance(node, ast.Call):
            node.name = normalize_density_name(node.name)
            if node.name == "days" or self._labels.is_label_comparison(node):
                return []
            if components := _match_mixture(node):
                weights = [(argument, None) for argument in node.arguments[:-1]]
                return [*weights, *((item, group_axis) for item in components.items)]
            if not (self._operations.is_element_wise(node) or node.name in PER_LEVEL_FUNCTIONS):
                return [(argument, None) for argument in node.arguments[_has_outcome(node) :]]
        return [(child, group_axis) for child in ast.get_children(node) if isinstance(child, ast.Expression)]

    def _translate_node(self, node: ast.Expression, group_axis: Axis | None) -> Term:
        """Translate one node whose operands are already translated."""
        match node:
            case ast.Number(value=value):
                return Term(make_number(value), INT if isinstance(value, int) else REAL)
            case ast.Name(name=name):
                return self.symbols.get(name) or self._data_block.declare_numbers(
                    node, group_axis, self.symbols
                )
            case ast.Call():
                return self._translate_call(node, group_axis)
            case ast.Conditional():
                operands = [self._translated[child] for child in ast.get_children(node)]
                return self._operations.translate_conditional(node.location, operands)
            case ast.Indexed():
                return self._translate_indexed(node, group_axis)
            case ast.ContainerLiteral():
                return _translate_literal(node, [self._translated[item] for item in node.items])
        detail = "a label is allowed only as an index, or in a comparison with a column"
        raise CompileError(node.location, detail)

    def _translate_call(self, call: ast.Call, group_axis: Axis | None) -> Term:
        if call.name == "days" or self._labels.is_label_comparison(call):
            for node in call.arguments:
                if isinstance(node, ast.Name) and not self._inference.is_column(node):
                    self.translate_expression(node)  # Reports an undefined name first.
                    raise CompileError(node.location, f"'{node.name}' is not a column, so it has no labels")
            if call.name == "days":
                return self._labels.translate_days(call, group_axis)
            return self._operations.translate_call(call, self._labels.translate_comparison(call, group_axis))
        if components := _match_mixture(call):
            if any(self._translated[item].axes for item in components.items):
                weights = [self._translated[argument] for argument in call.arguments[:-1]]
                items = [self._translated[item] for item in components.items]
                return self._operations.translate_mixture(call, weights, items)
            self.translate_expression(components)
        terms = [self._translated[argument] for argument in call.arguments[_has_outcome(call) :]]
        if _has_outcome(call):
            terms.insert(0, self.translate_variate(call.arguments[0], call.name.removesuffix("_lpmf"), terms))
        return self._operations.translate_call(call, terms)

    def _translate_indexed(self, node: ast.Indexed, group_axis: Axis | None) -> Term:
        container = self._translated[node.container]
        if len(node.indices) > len(container.axes):
            actual = f"takes at most {len(container.axes)}" if container.axes else "is a single number"
            detail = f"too many indices: this value {actual}; a prior's key gives a length, as in 'a[county]'"
            raise CompileError(node.location, detail)
        match node.indices:
            # In an entry for each level of `g`, `a[g]` is all of `a`.
            case [ast.Name(name=name)] if group_axis and name == group_axis.group == container.axes[0].group:
                return container
        indices = [
            self._translate_index(index, axis, group_axis).set_location(index.location)
            for index, axis in zip(node.indices, container.axes, strict=False)
        ]
        if container.is_data and self._is_row_mask(indices[0], container.axes[0]):
            raise CompileError(node.indices[0].location, _CONDITION_INDEX_ERROR)
        has_slice = any(isinstance(index, ast.Slice) for index in node.indices)
        if sum(bool(index.axes) for index in indices) > 1 and not has_slice:
            return self._select_per_row(node.location, container, indices)
        result = _select_elements(node.location, container, indices)
        if result.type.rank == 1 and len(indices) == len(container.axes):
            elements = [index.element if index.axes else index for index in indices]
            if all(elements) and isinstance(container.expression, ast.Name):
                element = _select_elements(node.location, container, list(filter(None, elements)))
                return replace(result, element=element)
        return result

    def _is_row_mask(self, index: Term, axis: Axis) -> bool:
        """Return whether `index` is a column of zeros and ones, with one for each element along `axis`."""
        if axis.group or index.axes != (axis,) or (axis.length or 0) < 2:
            return False
        is_text = self._labels.get_categorical_column(index.expression)
        values = None if is_text else self._inference.get_variable_numbers(index.expression)
        return values is not None and bool(np.isin(values, (0, 1)).all())

    def _select_per_row(self, location: ast.Location, container: Term, indices: Sequence[Term]) -> Term:
        """Index by several columns, selecting one element per row where Stan would take the outer product."""
        if len(indices) < len(container.axes):
            raise CompileError(
                location, f"indexing by several columns requires all {len(container.axes)} indices"
            )

        def select_scalar(terms: Sequence[Term]) -> Term | None:
            return None if any(term.axes for term in terms) else _select_elements(location, container, terms)

        result = self._operations.vectorizer.apply_element_wise(location, indices, select_scalar)
        assert result
        return result

    def _translate_index(self, node: ast.Expression | ast.Slice, axis: Axis, group_axis: Axis | None) -> Term:
        """Translate an index along `axis`: a column or label if it has levels, and otherwise ints."""
        if isinstance(node, ast.Slice):
            return self._translate_slice(node, axis)
        if not axis.group:
            if isinstance(node, ast.Label):
                detail = (
                    "this dimension is indexed by position; to use labels, name a column in the prior's key"
                )
                raise CompileError(node.location, detail)
            if column := self._labels.get_categorical_column(node):
                usage = f"this dimension is indexed by position, and has no key such as 'a[{column}]'"
                return self._labels.translate_ordered_column(node, usage, group_axis)
            term = self.translate_expression(node, group_axis)
            if term.is_condition:
                raise CompileError(node.location, _CONDITION_INDEX_ERROR)
            index = self._operations.require_int(node.location, term, "an index")
            if len(index.axes) > 1:
                raise CompileError(node.location, "an index cannot be a matrix")
            return index
        if isinstance(node, ast.Name) and self._inference.is_column(node):
            return self._data_block.declare_level_indices(node.name, axis, group_axis)
        label = node.text if isinstance(node, ast.Label) else self._data_block.get_constant_label(node)
        if label is None and isinstance(node, ast.Name):
            is_unquoted_label = node.name not in self.symbols or node.name in (axis.labels or ())
            label = node.name if is_unquoted_label else None
        if label is None:
            raise CompileError(node.location, f"this has {axis}, so its index must be a column or a label")
        return resolve_label(node.location, label, axis)

    def _translate_slice(self, node: ast.Slice, axis: Axis) -> Term:
        if not (node.start or node.stop):
            return Term(_SliceExpression(node.location, node), INT_ARRAY, (axis,))
        if axis.group:
            raise CompileError(node.location, f"this has {axis}, so it cannot be sliced by position")
        start, stop = (
            self._operations.require_int(
                bound.location, self.translate_expression(bound), "each bound of a slice"
            )
            if bound
            else None
            for bound in (node.start, node.stop)
        )
        bounds = list(filter(None, (start, stop)))
        if any(bound.axes for bound in bounds):
            raise CompileError(node.location, "the bounds of a slice must be single numbers")
        translated = ast.Slice(
            node.location, start.expression if start else None, stop.expression if stop else None
        )
        result_axis = UNKNOWN_AXIS
        if (last := translated.stop or axis.size) and all(bound.is_data for bound in bounds):
            difference = make_infix("-", last, translated.start or make_number(1))
            result_axis = Axis(make_call("max", make_number(0), make_infix("+", difference, make_number(1))))
        result = Term.from_operands(bounds, _SliceExpression(node.location, translated), INT_ARRAY)
        return replace(result, axes=(result_axis,))


def _match_mixture(call: ast.Call) -> ast.ContainerLiteral | None:
    """Return the list of components in `log_sum_exp([a, b])` or `log_mix(weights, [a, b])`."""
    match call.name, call.arguments:
        case ("log_sum_exp", [ast.ContainerLiteral() as items]) | (
            "log_mix",
            [_, ast.ContainerLiteral() as items],
        ):
            return items
    return None


def _has_outcome(call: ast.Call) -> bool:
    """Return whether the first argument of `call` is the variate of a categorical or ordinal distribution."""
    return (
        bool(call.arguments)
        and call.name.startswith(("categorical", "ordered_"))
        and call.name.endswith("_lpmf")
    )


def _select_elements(location: ast.Location, container: Term, indices: Sequence[Term]) -> Term:
    """Index `container` with Stan's semantics. A row of a matrix is transposed to a vector."""
    typed_container, *typed_indices = (
        ast.Expression(location, type=term.type) for term in (container, *indices)
    )
    type = infer_indexed_type(ast.Indexed(location, typed_container, list(typed_indices)))
    nodes = [index.expression for index in indices]
    expression: ast.Expression = make_indexed(
        container.expression, *(node.slice if isinstance(node, _SliceExpression) else node for node in nodes)
    )
    if type == ROW_VECTOR:
        expression, type = make_transpose(expression), VECTOR
    axes = (*(axis for index in indices for axis in index.axes), *container.axes[len(indices) :])
    result = Term.from_operands([container, *indices], expression, type)
    return replace(result, axes=axes, int_dependencies=container.int_dependencies)


def _translate_literal(node: ast.ContainerLiteral, items: Sequence[Term]) -> Term:
    """Translate `[1, 2]` to a one-dimensional term like a column, and `[[1, 2], [3, 4]]` to a matrix."""
    ranks = {len(item.axes) for item in items}
    if len(ranks) != 1 or max(ranks) > 1:
        raise CompileError(node.location, "the items of a list must be all numbers or all lists of numbers")
    axis = Axis(make_number(len(items)), len(items))
    if ranks == {1}:
        rows: list[ast.Expression] = [make_call("to_row_vector", item.expression) for item in items]
        matrix = Term.from_operands(items, ast.ContainerLiteral(GENERATED, rows, is_array=False), MATRIX)
        columns = broadcast_axes(node.location, [item.axes for item in items])
        return replace(matrix, axes=(axis, *columns), is_uniform=_is_uniform_literal(node))
    is_int = all(item.is_int for item in items)
    literal = ast.ContainerLiteral(GENERATED, [item.expression for item in items], is_array=is_int)
    expression = literal if is_int else make_transpose(literal)
    term = Term.from_operands(items, expression, get_variable_type(1, is_int=is_int))
    return replace(term, axes=(axis,), is_uniform=_is_uniform_literal(node))


def _is_uniform_literal(node: ast.ContainerLiteral) -> bool:
    """Return whether `node` lists only numbers and names, in a way that no reordering would change."""
    rows = [item.items if isinstance(item, ast.ContainerLiteral) else [item] for item in node.items]
    if not all(isinstance(item, ast.Number | ast.Name) for row in rows for item in row):
        return False
    texts = [list(map(format_expression, row)) for row in rows]
    return len(set(map(len, texts))) == 1 and is_exchangeable(np.array(texts))
