"""Static analysis of the switches of a right-hand side: the comparisons and roundings of real values.

Between two changes of a switch, the right-hand side is smooth. The analysis works on inlined IR, so it covers
every way to write a branch: `if`, `?:`, `step`, loops and nested functions.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from ...autodiff.activity import find_dependent_buffers
from ...ir.buffers import Buffer
from ...ir.expressions import CallExpr, Expr, LoadExpr, Source, select
from ...ir.opcodes import Opcode
from ...ir.rewriting import make_rewriter, walk_nodes
from ...ir.statements import CheckStmt, LapackCallStmt, Stmt, StoreStmt, rewrite_expressions, walk_statements
from ...ir.values import Value
from .. import formulas as f
from .exponents import is_exponential

_ROUNDING_PRIMITIVES = (f.floor, f.ceil, f.trunc, f.round_half_away)
_BRANCHING_BUILTINS = frozenset(
    (
        *("logical_lt", "logical_lte", "logical_gt", "logical_gte", "logical_eq", "logical_neq"),
        *("step", "int_step", "abs", "fabs", "fmin", "fmax", "fdim", "min", "max", "rank"),
        *("floor", "ceil", "round", "trunc", "to_int", "fmod", "atan2", "uniform_lpdf", "uniform_cdf"),
    )
)
"""The built-ins that are not smooth. The others branch only to select a formula."""


def record_branch_operands(name: str, arguments: Sequence[Value], operands: set[Expr]) -> list[Value]:
    """Return `arguments`, whose elements are added to `operands` if the built-in `name` branches on them."""

    def wrap_argument(argument: Value) -> Value:
        def get_element(*index: Expr) -> Expr:
            operands.add(element := argument.at(*index))
            return element

        return replace(argument, at=get_element)

    return list(map(wrap_argument, arguments) if name in _BRANCHING_BUILTINS else arguments)


def is_rounding(node: Expr) -> bool:
    """Return whether `node` rounds a real to an integer value."""
    return node.opcode is Opcode.TO_INT or (
        isinstance(node, CallExpr) and node.primitive in _ROUNDING_PRIMITIVES
    )


def _is_decision(node: Expr) -> bool:
    """Return whether `node` rounds a real or compares two, other than to test for NaN or infinity."""
    if node.opcode not in (Opcode.LT, Opcode.LE, Opcode.EQ):
        return is_rounding(node)
    left, right = node.args
    has_infinity = any(operand.is_constant and math.isinf(operand.constant_value) for operand in node.args)
    return left.dtype == "real" and left is not right and not has_infinity


def _make_primitive_expander(branch_operands: set[Expr]) -> Callable[[Expr], Expr]:
    """Return a rewriter that exposes the comparisons in `fabs` and `atan2`, and the rounding in `fmod`.

    It adds the operand of such a rounding to `branch_operands`.
    """

    def expand_primitive(node: Expr) -> Expr | None:
        if not isinstance(node, CallExpr) or node.primitive not in (f.fabs, f.atan2, f.fmod):
            return None
        x = rewrite(node.args[0])
        if node.primitive is f.fabs:
            return select(x < 0, -x, x)
        if node.primitive is f.atan2:
            y, x = x, rewrite(node.args[1])
            return select(x < 0, f.atan(y / x) + select(y < 0, -math.pi, math.pi), f.atan2(y, x))
        period = rewrite(node.args[1])
        branch_operands.add(x / period)
        return select(period.equals(math.inf), x, x - period * f.trunc(x / period))

    rewrite = make_rewriter(expand_primitive)
    return rewrite


def _is_kink(node: Expr) -> bool:
    """Return whether `node` is a minimum, a maximum or an absolute value, which are continuous."""
    if node.opcode is not Opcode.SELECT or node.args[0].opcode not in (Opcode.LT, Opcode.LE):
        return False
    condition, if_true, if_false = node.args
    compared = {operand for operand in condition.args if not operand.is_constant or operand.constant_value}
    is_absolute_value = if_true is -if_false and compared in ({if_true}, {if_false})
    return is_absolute_value or {if_true, if_false} == set(condition.args)


class SwitchAnalysis:
    """How the switches of `body`, an inlined right-hand side, depend on the buffers `time` and `state`.

    `branch_operands` are the values that the program passes to a built-in that is not smooth.
    """

    def __init__(
        self, body: Sequence[Stmt], time: Buffer, state: Buffer, branch_operands: Collection[Expr]
    ) -> None:
        self._branch_operands: set[Expr] = set()
        expand_primitives = _make_primitive_expander(self._branch_operands)
        self._branch_operands.update([expand_primitives(x) for x in branch_operands if not x.is_constant])
        self.body = rewrite_expressions(tuple(body), expand_primitives)
        """The equivalent statements that the analysis refers to."""
        statements = list(walk_statements(self.body))
        self._roots = [
            expression
            for statement in statements
            if not isinstance(statement, CheckStmt)
            for expression in statement.expressions
        ]
        self._sources: dict[Expr, frozenset[Source]] = {}
        lapack_calls = [statement for statement in statements if isinstance(statement, LapackCallStmt)]
        lapack_buffers = frozenset[Source]().union(*(call.writes for call in lapack_calls))
        all_stores = [store for store in statements if isinstance(store, StoreStmt) and store.buffer.is_local]
        self._stores = [store for store in all_stores if store.buffer not in lapack_buffers]
        self._state_buffers = self.find_dependent_buffers([state])
        self._explicit_time_buffers = self.find_dependent_buffers([time])
        self.varying_buffers = self._state_buffers | self._explicit_time_buffers
        """The buffers that are piecewise smooth functions of the time and the state."""
        self.time_buffers = self.varying_buffers - self._state_buffers
        """Those of `varying_buffers` that do not depend on the state."""
        varying_factors = set[Source]()
        for call in lapack_calls:
            inputs = [time, state, *varying_factors]
            if call.writes & find_dependent_buffers(all_stores, inputs, self._get_sources):
                varying_factors |= call.writes
        self._opaque_buffers = self.find_dependent_buffers(varying_factors)
        self._call_buffers = self.find_dependent_buffers(
            store.buffer for store in self._stores if self._has_varying_call(store.value)
        )
        self._needs_formula_switches = any(map(self._is_transcendental, self._branch_operands))
        self._discontinuities = self._find_discontinuities()

    def is_switch(self, node: Expr) -> bool:
        """Return whether `node` is a decision that must not change within a step.

        One that only selects a formula counts if a branch depends on such a function, whose chord is valid
        only for one formula.
        """
        return _is_decision(node) and (self._needs_formula_switches or self._is_branch(node))

    def _is_branch(self, decision: Expr) -> bool:
        return not self._branch_operands.isdisjoint(decision.args)

    def _has_varying_call(self, value: Expr) -> bool:
        nodes = walk_nodes([value], lambda node: self.depends_on([node], self.varying_buffers))
        return self.depends_on((node for node in nodes if isinstance(node, CallExpr)), self.varying_buffers)

    def _is_transcendental(self, value: Expr) -> bool:
        """Return whether `value` varies with the result of a primitive."""
        return self._has_varying_call(value) or self.depends_on([value], self._call_buffers)

    def find_dependent_buffers(self, inputs: Iterable[Source]) -> frozenset[Source]:
        """Return `inputs`, and the buffers that derive from them other than through a switch or LAPACK."""
        return find_dependent_buffers(self._stores, inputs, self._get_sources)

    def _get_sources(self, node: Expr) -> frozenset[Source]:
        """Return the buffers that the value of `node` varies with while no switch changes."""
        if node not in self._sources:
            if node.dtype != "real" or node.opcode is Opcode.GRADIENT_ONLY or is_rounding(node):
                self._sources[node] = frozenset()
            elif isinstance(node, LoadExpr):
                self._sources[node] = frozenset((node.buffer,))
            else:
                self._sources[node] = frozenset[Source]().union(*map(self._get_sources, node.args))
        return self._sources[node]

    def depends_on(self, values: Iterable[Expr], buffers: frozenset[Source]) -> bool:
        """Return whether any of `values` varies with one of `buffers`."""
        return any(not buffers.isdisjoint(self._get_sources(value)) for value in values)

    def is_function_of_time(self, values: Sequence[Expr]) -> bool:
        """Return whether `values` vary with the time and not with the state."""
        return self.depends_on(values, self.time_buffers) and not self.depends_on(values, self._state_buffers)

    def get_transition_arguments(self, node: Expr) -> Sequence[Expr]:
        """Return the functions of time at whose zeros the nonlinear operation `node` may change fastest.

        A smooth pulse or ramp, such as `exp(-square(t - 6))` or `tanh(t - 6)`, is centered on such a zero.
        """
        operands = (
            [node.args[0] - node.args[1]] if _is_decision(node) and not is_rounding(node) else node.args
        )
        arguments = [operand for operand in operands if self.is_function_of_time([operand])]
        is_product = node.opcode is Opcode.MUL and len(arguments) == 2
        if not (is_product or isinstance(node, CallExpr) or _is_decision(node)):
            return []
        return [argument for argument in dict.fromkeys(arguments) if not self._is_transcendental(argument)]

    def is_exponential_in_time(self, node: Expr) -> bool:
        """Return whether `node` is an exponential function, or a power, of the time alone."""
        return is_exponential(node) and self.is_function_of_time(node.args)

    def is_exponential_in_state(self, node: Expr) -> bool:
        """Return whether `node` is an exponential function, a power or an arctangent of the state."""
        is_arctangent = isinstance(node, CallExpr) and node.primitive is f.atan
        return (is_arctangent or is_exponential(node)) and self.depends_on(node.args, self._state_buffers)

    def has_nonlinear_state_divisor(self, node: Expr) -> bool:
        """Return whether `node` divides by a nonlinear function of the state, as `1 / (1 + square(y))` does.

        A divisor with an exponential function does not count, because its exponent is bounded instead.
        """
        return (
            node.opcode is Opcode.DIV
            and self.depends_on(node.args[1:], self._state_buffers)
            and self._is_nonlinear_in_state(node.args[1])
            and not self._has_state_exponential(node.args[1])
        )

    @cached_property
    def _is_nonlinear_in_state(self) -> Callable[[Expr], bool]:
        return self._make_dependency_test(
            lambda node: (
                self.depends_on(node.args, self._state_buffers)
                if isinstance(node, CallExpr)
                else node.opcode is Opcode.MUL
                and all(self.depends_on([factor], self._state_buffers) for factor in node.args)
            )
        )

    @cached_property
    def _has_state_exponential(self) -> Callable[[Expr], bool]:
        return self._make_dependency_test(self.is_exponential_in_state)

    def _make_dependency_test(self, predicate: Callable[[Expr], bool]) -> Callable[[Expr], bool]:
        """Return a test of whether a value derives from a node that satisfies `predicate`."""

        def contains_match(value: Expr) -> bool:
            return any(map(predicate, walk_nodes([value])))

        buffers = self.find_dependent_buffers(
            store.buffer for store in self._stores if contains_match(store.value)
        )
        return lambda value: contains_match(value) or self.depends_on([value], buffers)

    def _find_discontinuities(self) -> list[Expr]:
        """Return the switches at which the right-hand side may jump. An equality never lasts."""
        switches, visited, pending = [], set[Expr](), list(self._roots)
        while pending:
            if (node := pending.pop()) not in visited:
                visited.add(node)
                pending += node.args[1:] if _is_kink(node) else node.args
                if _is_decision(node) and self._is_branch(node) and node.opcode is not Opcode.EQ:
                    switches.append(node)
        return switches

    def _has_discontinuity_in(self, buffers: frozenset[Source]) -> bool:
        return any(self.depends_on(switch.args, buffers) for switch in self._discontinuities)

    @property
    def has_time_events(self) -> bool:
        """Whether a switch or a smooth transition depends on the time alone."""
        return any(
            self.is_function_of_time(node.args)
            if self.is_switch(node)
            else self.get_transition_arguments(node) or self.is_exponential_in_time(node)
            for node in walk_nodes(self._roots)
        )

    @property
    def has_state_events(self) -> bool:
        """Whether a switch that depends on the state may be a jump, or also depends on the time.

        The latter may enclose a pulse while the state is at rest, as in `fmax(0, sin(t) - y)`.
        """
        return self._has_discontinuity_in(self._state_buffers) or any(
            self.depends_on(node.args, self._state_buffers)
            and self.depends_on(node.args, self._explicit_time_buffers)
            for node in walk_nodes(self._roots)
            if _is_decision(node) and self._is_branch(node) and node.opcode is not Opcode.EQ
        )

    @property
    def has_state_branches(self) -> bool:
        """Whether a branch depends on the state, including a continuous one such as `fmax(0, y)`."""
        return any(
            self.depends_on(node.args, self._state_buffers)
            for node in walk_nodes(self._roots)
            if _is_decision(node) and self._is_branch(node) and node.opcode is not Opcode.EQ
        )

    @property
    def may_have_state_pulses(self) -> bool:
        """Whether an operation on the state may form a pulse that is far shorter than a step."""
        return self.has_state_branches or any(
            self.is_exponential_in_state(node) or self.has_nonlinear_state_divisor(node)
            for node in walk_nodes(self._roots)
        )

    @property
    def has_opaque_events(self) -> bool:
        """Whether it may jump at a switch that depends on a decomposition of a varying matrix."""
        return self._has_discontinuity_in(self._opaque_buffers)

    def has_moving_events(self, parameters: Buffer) -> bool:
        """Return whether the time of an event may depend on `parameters` or on the state."""
        parameter_buffers = self.find_dependent_buffers([parameters])
        return self.has_state_events or any(
            self.is_function_of_time(node.args) and self.depends_on(node.args, parameter_buffers)
            for node in walk_nodes(self._roots)
            if _is_decision(node) and self._is_branch(node)
        )
