"""Function inlining: each call of a user-defined function is replaced by its body, within size limits.

Inlining of a recursion terminates by itself if constants or integer ranges decide its conditions. Any other
recursion is unrolled to a fixed number of calls, and an execution that needs more fails at run time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError
from sledge.spec.language_limits import MAX_DYNAMIC_RECURSION_CALLS, MAX_INLINED_DEPTH, MAX_INLINED_NODES

from ..ir.builder import IrBuilder
from ..ir.expressions import FALSE, make_load
from ..ir.values import Value, make_scalar, materialize_value, promote_value
from .expressions import LoweringScope
from .jumps import make_placeholder


class _FunctionSummary:
    """The node count and AST height of a function's body, and its callees (one for each call site)."""

    def __init__(self, function: ast.Function) -> None:
        nodes = ast.walk_postorder(function.body)
        heights: dict[ast.Node, int] = {}
        for node in nodes:
            heights[node] = 1 + max((heights[child] for child in ast.get_children(node)), default=0)
        self.node_count, self.height = len(nodes), heights[function.body]
        direct_callees = (
            node.definition or node.function_argument for node in nodes if isinstance(node, ast.Call)
        )
        truncation_callees = (node.tail_definition for node in nodes if isinstance(node, ast.Tilde))
        self.callees = [callee for callee in (*direct_callees, *truncation_callees) if callee]


@dataclass(frozen=True)
class _CallFrame:
    """A call that is being inlined."""

    function: ast.Function
    depth: int
    """The sum of the AST heights of this function and its callers."""
    recursion_budget: int
    """How many more calls, including this one, a recursion of unknown depth may inline."""


class Inliner:
    """Inlines calls and enforces the limits. All calls in one entry point share one instance."""

    def __init__(
        self, builder: IrBuilder, lower_body: Callable[[ast.Function, LoweringScope], Value]
    ) -> None:
        self._builder, self._lower_body = builder, lower_body
        self._call_stack: list[_CallFrame] = []
        self._summaries: dict[ast.Function, _FunctionSummary] = {}
        self._reachable_functions: dict[ast.Function, set[ast.Function]] = {}
        self._inlined_node_count = 0

    def inline_call(
        self, function: ast.Function, arguments: Sequence[Value], *, is_unconditional: bool
    ) -> Value:
        """Emit the body of `function` with `arguments` bound to its parameters, and return its result.

        `is_unconditional` means that the call executes whenever its caller does. If the recursion budget is
        exhausted, emit a run-time error in place of the body.
        """
        builder, call_location = self._builder, self._builder.location
        recursion_budget = self._compute_recursion_budget(function, is_unconditional)
        depth = self._get_summary(function).height + (self._call_stack[-1].depth if self._call_stack else 0)
        if recursion_budget <= 0 or (
            recursion_budget < MAX_DYNAMIC_RECURSION_CALLS and depth > MAX_INLINED_DEPTH
        ):
            message = (
                f"'{function.name}' recursed deeper than {len(self._call_stack)} calls, which is the limit "
                "when the depth is not known at compile time; write it as a loop"
            )
            builder.require(FALSE, message)
            return make_placeholder(function.return_type)
        self._check_inline_limits(function, depth)
        pairs = zip(function.parameters, arguments, strict=True)
        scope: LoweringScope = {
            name: self._materialize_argument(promote_value(value, declared_type))
            for (name, declared_type), value in pairs
        }
        self._call_stack.append(_CallFrame(function, depth, recursion_budget))
        result = self._lower_body(function, scope)
        self._call_stack.pop()
        builder.location = call_location
        return result

    def _materialize_argument(self, argument: Value) -> Value:
        """Store `argument` in a temporary if each use in the function's body would otherwise recompute it."""
        if argument.shape:
            return materialize_value(self._builder, argument)
        value = argument.at()
        if value.dtype == "int" or value.is_data_only:
            return argument
        return make_scalar(make_load(self._builder.declare_scalar(value)))

    def _compute_recursion_budget(self, function: ast.Function, is_unconditional: bool) -> int:
        """Return how many calls may be inlined from this call of `function` onward.

        A conditional recursive call gets an equal share of its caller's remaining budget. A call that is not
        recursive, or a recursion that has been unconditional so far, gets the full budget.
        """
        if not self._call_stack:
            return MAX_DYNAMIC_RECURSION_CALLS
        caller = self._call_stack[-1]
        if caller.function not in self._find_reachable_functions(function):
            return MAX_DYNAMIC_RECURSION_CALLS
        if is_unconditional and caller.recursion_budget == MAX_DYNAMIC_RECURSION_CALLS:
            return MAX_DYNAMIC_RECURSION_CALLS
        callees = self._get_summary(caller.function).callees
        recursive_calls = sum(caller.function in self._find_reachable_functions(callee) for callee in callees)
        return (caller.recursion_budget - 1) // recursive_calls

    def _check_inline_limits(self, function: ast.Function, depth: int) -> None:
        """Add `function` to the inlined node count, and raise if that count or `depth` exceeds its limit."""
        self._inlined_node_count += self._get_summary(function).node_count
        if depth > MAX_INLINED_DEPTH:
            detail = f"calls of '{function.name}' are nested more than {len(self._call_stack)} deep"
            raise CompileError(
                self._builder.location,
                f"{detail}; make sure that the recursion terminates, or write it as a loop",
            )
        if self._inlined_node_count > MAX_INLINED_NODES:
            outermost_name = (self._call_stack[0].function if self._call_stack else function).name
            detail = (
                f"the program is too large after inlining '{outermost_name}' at each call site: "
                f"over {MAX_INLINED_NODES:,} operations; call functions in loops, and from fewer call sites"
            )
            raise CompileError(self._builder.location, detail)

    def _get_summary(self, function: ast.Function) -> _FunctionSummary:
        """Return the cached size and callees of `function`, computing them on first use."""
        if function not in self._summaries:
            self._summaries[function] = _FunctionSummary(function)
        return self._summaries[function]

    def _find_reachable_functions(self, function: ast.Function) -> set[ast.Function]:
        """Return `function` and its transitive callees in the call graph."""
        if function not in self._reachable_functions:
            reached, pending = {function}, [function]
            while pending:
                new_callees = set(self._get_summary(pending.pop()).callees) - reached
                reached |= new_callees
                pending += new_callees
            self._reachable_functions[function] = reached
        return self._reachable_functions[function]
