"""Infers the index domains of Stan expressions, and marks those whose order an expression depends on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

from sledge.frontend.stan import ast
from sledge.frontend.stan.printer import format_expression
from sledge.frontend.stan.types import INT, REAL, Library, Type

from .functions import SIZE_FUNCTIONS
from .order_domains import DomainGraph, IndexDomain
from .order_patterns import OrderPatterns, is_literal, is_positional_concatenation

_SUBRANGE_FUNCTIONS = ("head", "tail", "segment")
_COPYING_PREFIXES = ("append_", "rep_array", "reverse", "sort_asc", "sort_desc", "to_array_")
"""The functions whose result holds elements of their container arguments, or of their first argument."""
_AXIS_PRESERVING_PREFIXES = ("softmax", "log_softmax", "cumulative_sum", "to_")
_SORTED_PREFIXES = ("sort_", "eigenvalues", "singular_values")
"""The functions whose result is in ascending or descending order of some value."""
_PAIRING_PREFIXES = ("dot_product", "distance", "squared_distance", "multi_normal", "multi_student_t")
"""The functions that pair the elements along the last axes of their arguments."""


@dataclass(eq=False)
class OrderValue:
    """What is known about an expression or a variable."""

    axes: tuple[IndexDomain, ...]
    domain: IndexDomain
    """The domain that the elements belong to if they are used as indices."""
    extent: IndexDomain
    """The domain that has this many positions if the value is used as a size."""
    is_code: bool = False
    """Whether the elements are the level numbers of a text column."""
    counters: frozenset[IndexDomain] = frozenset()
    """The domains of the loop variables that the value is computed from."""
    enclosing_counters: frozenset[IndexDomain] = frozenset()
    """The domains of the variables of the loops that enclose the declaration."""


OrderScope = dict[str, OrderValue]


class ExpressionOrderAnalysis(ABC):
    """Evaluates expressions to domains, and records in `graph` how they use them."""

    def __init__(self, library: Library, patterns: OrderPatterns) -> None:
        self.graph = DomainGraph()
        self._library = library
        self._patterns = patterns

    @abstractmethod
    def _evaluate_user_call(
        self, call: ast.Call, operands: Sequence[OrderValue], result: OrderValue
    ) -> OrderValue:
        """Return `result`, updated with what the user-defined function of `call` returns."""

    def _copy_value(self, target: OrderValue, value: OrderValue, location: ast.Location, type: Type) -> None:
        """Record that `target`, whose type is `type`, may hold `value`."""
        self._unify_axes([target, value])
        if type.base == "int":
            self.graph.unify(target.domain, value.domain)
            self.graph.unify(target.extent, value.extent)
            target.is_code |= value.is_code
            target.counters |= value.counters
        else:
            self._use_as_real(location, [value])

    def _evaluate(self, root: ast.Expression, scope: OrderScope) -> OrderValue:
        values: dict[ast.Node, OrderValue] = {}
        for node in ast.walk_postorder(root):
            operands = [values[child] for child in ast.get_children(node)]
            match node:
                case ast.Name(name=name) if name in scope:
                    values[node] = replace(scope[name])
                case ast.Indexed():
                    values[node] = self._evaluate_indexing(node, operands[0], operands[1:], node.indices)
                case ast.Slice():
                    self._use_as_number(node.location, operands)
                    values[node] = replace(make_value(0), counters=collect_counters(operands))
                case ast.Call() if (major := self._patterns.major_operands.get(node)) and values[
                    major
                ].is_code:
                    values[node] = values[major]
                case ast.Call() if node in self._patterns.flat_indices and any(
                    item.is_code for item in operands
                ):
                    values[node] = self._evaluate_flat_index(node, operands)
                case ast.Call():
                    values[node] = self._evaluate_call(node, operands)
                    self._mark_positional_call(node, operands, values[node])
                case ast.Expression():
                    values[node] = self._evaluate_choice(node, operands)
        return values[root]

    def _evaluate_flat_index(self, call: ast.Call, operands: Sequence[OrderValue]) -> OrderValue:
        """Evaluate `(g - 1) * R + r`. It needs the order of `g` and `r` only if its own domain is ordered."""
        result = replace(make_value(0), is_code=True)
        self.graph.add_selection(
            result.domain, "stride", self._patterns.flat_indices[call].stride, call.location
        )
        for operand in operands:
            if operand.is_code:
                self.graph.add_flow(result.domain, operand.domain)
        return result

    def _mark_positional_call(
        self, call: ast.Call, operands: Sequence[OrderValue], result: OrderValue
    ) -> None:
        """Mark the axes along which the library function `call` arranges elements by position."""
        if call.definition:
            return
        name, axes = call.name, result.axes[:1]
        if name == "reverse":
            axes += operands[0].axes[:1]
        is_positional = (
            name in ("cumulative_sum", "reverse")
            or name.startswith("linspaced_")
            or (name.startswith(_SORTED_PREFIXES) and call not in self._patterns.reported_values)
            or (name.startswith("one_hot_") and self._patterns.is_fixed_index(call.arguments[1]))
            or (name.startswith("append_") and is_positional_concatenation(call))
        )
        if is_positional:
            self.graph.mark_sequence(axes, call.location, f"'{name}' makes a sequence over the levels")
        for source, destination in _pair_related_axes(call, operands, result):
            self.graph.add_sequence_flow(source, destination)
        if name.startswith("to_") and len(operands[0].axes) != len(result.axes):
            # A flattened table is ordered if any axis of the table is.
            flat_axes, table_axes = sorted((operands[0].axes, result.axes), key=len)
            for table_axis, flat_axis in product(table_axes, flat_axes):
                self.graph.add_flow(table_axis, flat_axis)

    def _evaluate_choice(self, node: ast.Expression, operands: Sequence[OrderValue]) -> OrderValue:
        """Evaluate a literal or a `?:`, whose elements are those of its items or branches."""
        result = make_value(node.type.rank)
        match node:
            case ast.Number(value=int() as number) if number > 1:
                self.graph.mark(
                    [result.domain], node.location, f"a level is selected by its number, {number}"
                )
            case ast.Conditional():
                self._use_as_number(node.location, operands[:1])
                for branch in operands[1:]:
                    self._copy_value(result, branch, node.location, node.type)
                if all(isinstance(branch, ast.Number | ast.Name) for branch in (node.if_true, node.if_false)):
                    self._copy_value(
                        result,
                        replace(make_value(0), counters=operands[0].counters),
                        node.location,
                        node.type,
                    )
            case ast.ContainerLiteral(items=items):
                for item in operands:
                    self._copy_value(
                        result, replace(item, axes=result.axes[:1] + item.axes), node.location, node.type
                    )
                if len(set(map(format_expression, items))) > 1:
                    self.graph.mark(result.axes[:1], node.location, "a literal lists the levels by position")
        return result

    def _evaluate_indexing(
        self,
        node: ast.Expression,
        container: OrderValue,
        values: Sequence[OrderValue],
        indices: Sequence[ast.Node],
    ) -> OrderValue:
        """Apply `indices`, whose values are `values`, to the leading axes of `container`."""
        axes: list[IndexDomain] = []
        for axis, value, index in zip(container.axes, values, indices, strict=False):
            if isinstance(index, ast.Slice):
                axes.append(self._select_range(node, axis, value, ast.get_children(index)))
                continue
            assert isinstance(index, ast.Expression)
            self.graph.unify(axis, value.domain)
            axes += value.axes
            is_constant = isinstance(index, ast.Number | ast.Name) or (
                isinstance(index, ast.Call) and index.symbol is not None
            )
            if is_constant and not (value.axes or value.is_code or value.counters):
                self.graph.add_selection(axis, "position", format_expression(index), node.location)
        return replace(container, axes=(*axes, *container.axes[len(indices) :]))

    def _select_range(
        self, node: ast.Expression, axis: IndexDomain, value: OrderValue, bounds: Sequence[ast.Node]
    ) -> IndexDomain:
        """Return the domain of the part of `axis` between `bounds`, whose counters are those of `value`."""
        if not bounds:
            return axis
        text = " ".join(format_expression(bound) for bound in bounds if isinstance(bound, ast.Expression))
        function = node.name if isinstance(node, ast.Call) else ""
        self.graph.add_selection(axis, "range", f"{function} {text}", node.location)
        for counter in value.counters:
            self.graph.add_offset(counter, axis, f"range {text}", node.location)
        part = IndexDomain()
        self.graph.add_flow(part, axis)
        self.graph.add_sequence_flow(axis, part)
        return part

    def _evaluate_call(self, call: ast.Call, operands: Sequence[OrderValue]) -> OrderValue:
        name, location, result = call.name, call.location, make_value(call.type.rank)
        if call.definition or call.function_argument:
            return self._evaluate_user_call(call, operands, result)
        if name in SIZE_FUNCTIONS or name.startswith("sort_indices"):
            axes = operands[0].axes
            return replace(result, extent=axes[-1 if name == "cols" else 0]) if axes else result
        if name in ("max", "min") and len(operands) == 1 and operands[0].is_code:
            return replace(result, extent=operands[0].domain)
        if name in ("row", "col"):
            matrix = replace(operands[0], axes=operands[0].axes[:: 1 if name == "row" else -1])
            return self._evaluate_indexing(call, matrix, operands[1:], call.arguments[1:])
        if name in _SUBRANGE_FUNCTIONS:
            self._use_as_number(location, operands[1:])
            bounds, (axis, *inner_axes) = (
                replace(result, counters=collect_counters(operands[1:])),
                operands[0].axes,
            )
            part = self._select_range(call, axis, bounds, call.arguments[1:])
            return replace(operands[0], axes=(part, *inner_axes))
        if name.startswith(_COPYING_PREFIXES):
            return self._evaluate_copy(call, operands, result)
        if name.startswith("categorical") and name.endswith(("_lpmf", "_rng")):
            outcome, *parameters = [result, *operands] if name.endswith("_rng") else operands
            self.graph.unify(outcome.domain, parameters[-1].axes[-1])
            return result
        if name.startswith("one_hot_"):
            self.graph.unify(result.axes[0], operands[1].domain)
            return result
        if call in self._patterns.guard_conditions and self._record_range_check(call, operands):
            return result
        match call.symbol, call.arguments:
            case "-", [_, ast.Number(value=int(1))] if operands[0].is_code and call.type == INT:
                self.graph.add_reference_coding(operands[0].domain, result.domain, location)
                return replace(result, is_code=True)
            case "==" | "!=" | ">", [_, ast.Number(value=int(1))] if operands[0].is_code:
                usage = f"'{call.symbol}' compares it as a number"
                self.graph.add_reference_test(operands[0].domain, location, usage)
                return result
        if call.symbol in ("==", "!=", *ast.ORDER_OPERATORS):
            self._compare_values(call, operands)
            if call.symbol in ast.ORDER_OPERATORS and all(operand.counters for operand in operands):
                result.counters = collect_counters(operands)
            return result
        return self._evaluate_numeric_call(call, operands, result)

    def _evaluate_copy(
        self, call: ast.Call, operands: Sequence[OrderValue], result: OrderValue
    ) -> OrderValue:
        sources = operands if call.name.startswith("append_") else operands[:1]
        if call.name.startswith(_AXIS_PRESERVING_PREFIXES) and len(sources[0].axes) == len(result.axes):
            result.axes = sources[0].axes
        for source in sources:
            self._copy_value(result, replace(source, axes=()), call.location, call.type)
            if call.name.startswith("append_") and len(source.axes) == len(result.axes):
                for source_axis, axis in zip(source.axes, result.axes, strict=True):
                    self.graph.add_flow(source_axis, axis)
        return result

    def _record_range_check(self, call: ast.Call, operands: Sequence[OrderValue]) -> bool:
        """Return whether `call` compares a level with a bound of all levels, as `g < 1` and `g > J` do."""
        if (
            call.symbol not in ("==", "!=", *ast.ORDER_OPERATORS)
            or operands[0].is_code == operands[1].is_code
        ):
            return False
        bound_index = int(operands[0].is_code)
        bound, level = call.arguments[bound_index], operands[1 - bound_index]
        symbol = call.symbol if bound_index else call.symbol.translate(str.maketrans("<>", "><"))
        if symbol in (">", "<=") and isinstance(bound, ast.Name):
            usage = f"'{call.symbol}' compares it as a number"
            self.graph.add_upper_bound_test(level.domain, operands[bound_index].extent, call.location, usage)
            return True
        return is_literal(bound, 0) or (symbol in ("<", ">=") and is_literal(bound, 1))

    def _compare_values(self, call: ast.Call, operands: Sequence[OrderValue]) -> None:
        """A level may be tested for equality with another level or with a loop variable, and nothing else."""
        left, right = operands
        if not any(operand.is_code or operand.counters for operand in operands):
            return
        self.graph.unify(left.domain, right.domain)
        is_number = [
            isinstance(node, ast.Number | ast.Call) and not operand.is_code
            for node, operand in zip(call.arguments, operands, strict=True)
        ]
        is_int = all(node.type == INT for node in call.arguments)
        if call.symbol in ast.ORDER_OPERATORS or any(is_number) or not is_int:
            self._use_as_number(call.location, operands, f"'{call.symbol}' compares it as a number")

    def _evaluate_numeric_call(
        self, call: ast.Call, operands: Sequence[OrderValue], result: OrderValue
    ) -> OrderValue:
        """Evaluate a library function that takes its arguments as numbers."""
        name, location = call.name, call.location
        family = name.removesuffix("_lpmf")
        is_ordinal = name.startswith("ordered_") and operands[0].is_code
        self._use_as_number(location, operands, f"it is the outcome of '{family}'" if is_ordinal else None)
        signature = self._library.get(name)
        is_element_wise = signature and signature.infer_result_type([INT] * len(operands)) in (INT, REAL)
        containers = [operand for operand in operands if operand.axes]
        if name == "multiply" and len(containers) == 2:
            left, right = containers
            if call.arguments[0].type.base == "vector":
                return replace(result, axes=left.axes + right.axes)
            self.graph.unify(left.axes[-1], right.axes[0])
            return replace(result, axes=left.axes[:-1] + right.axes[1:])
        if name == "transpose":
            return replace(result, axes=operands[0].axes[::-1])
        if is_element_wise or name.startswith(_AXIS_PRESERVING_PREFIXES):
            self._unify_axes([*containers, result])
        if name == "abs" or (call.type != INT and (is_element_wise or not result.axes)):
            self._use_as_real(location, operands)
        elif is_element_wise and call.type == INT:
            result.counters = collect_counters(operands)
            for counter in result.counters:
                self.graph.add_offset(counter, result.domain, format_expression(call), location)
        return result

    def _unify_axes(self, values: Sequence[OrderValue]) -> None:
        """Unify the axes of those `values` that have the rank of the first."""
        for value in values[1:]:
            if len(value.axes) == len(values[0].axes):
                for first, second in zip(values[0].axes, value.axes, strict=True):
                    self.graph.unify(first, second)

    def _use_as_number(
        self, location: ast.Location, values: Iterable[OrderValue], usage: str | None = None
    ) -> None:
        """Mark the domains of the level numbers among `values`."""
        domains = [value.domain for value in values if value.is_code]
        self.graph.mark(domains, location, usage or "it is used as a number")

    def _use_as_real(self, location: ast.Location, values: Sequence[OrderValue]) -> None:
        """Mark the domains of the level numbers and of the loop variables among `values`."""
        self._use_as_number(location, values)
        self.graph.mark(collect_counters(values), location, "the index of a level is used as a number")


def _pair_related_axes(
    call: ast.Call, operands: Sequence[OrderValue], result: OrderValue
) -> Iterable[tuple[IndexDomain, IndexDomain]]:
    """Return (source, destination) for the axes that `call` copies to `result`, or pairs by position."""
    if call.name.startswith(_PAIRING_PREFIXES):
        return permutations((value.axes[-1] for value in (*operands, result) if value.axes), 2)
    if call.name.startswith(("diag_matrix", "diagonal", "gp_", "cov_exp_quad")):
        return product(operands[0].axes[:1], result.axes)
    if call.name in ("rep_array", "rep_matrix"):
        is_column = call.name == "rep_matrix" and call.arguments[0].type.base == "vector"
        return zip(operands[0].axes[::-1], result.axes[:: 1 if is_column else -1], strict=False)
    return ()


def make_value(rank: int) -> OrderValue:
    return OrderValue(tuple(IndexDomain() for _ in range(rank)), IndexDomain(), IndexDomain())


def collect_counters(values: Iterable[OrderValue]) -> frozenset[IndexDomain]:
    return frozenset(counter for value in values for counter in value.counters)
