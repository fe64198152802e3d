"""Lowering of `break`, `continue` and `return` to flags that guard the statements after them.

The IR has structured control flow only.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import VOID, Type

from ..ir.branch_result import BranchResult
from ..ir.buffers import Buffer, make_scalar_buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import ZERO, Expr, make_load
from ..ir.statements import Stmt, make_definition
from ..ir.values import Value, promote_value


def can_exit_loop(statement: ast.Node, *, is_nested: bool = False) -> bool:
    """Return whether `statement`, a loop's body, contains a `return`, or a `break` out of that loop."""
    if isinstance(statement, ast.Return | ast.Break):
        return isinstance(statement, ast.Return) or not is_nested
    is_nested = is_nested or isinstance(statement, ast.For | ast.ForEach | ast.While)
    children = (child for child in ast.get_children(statement) if isinstance(child, ast.Statement))
    return any(can_exit_loop(child, is_nested=is_nested) for child in children)


@dataclass
class _JumpRegion:
    """The code that a jump skips the rest of: one loop iteration, or a function's body."""

    loop_exit_flag: Buffer | None
    """Set to end the enclosing loop. None for a function, and for a loop without an early exit."""
    exit_flag: Buffer = field(default_factory=lambda: make_scalar_buffer("int"))
    """Set by any jump out of the region."""
    jump_count: int = 0
    """The number of jumps out of the region that have been lowered so far."""


class JumpLowering:
    """Lowers the jumps in one function's body, or in the program's blocks."""

    def __init__(self, builder: IrBuilder) -> None:
        self._builder = builder
        self._regions = [_JumpRegion(None)]
        self._top_level_statements = builder.statements
        self._return_type = VOID
        self._result_declarations: list[Stmt] = []
        self._merged_result: BranchResult | None = None
        self._unconditional_result: Value | None = None

    @property
    def is_unconditional(self) -> bool:
        """Whether a statement emitted at this point executes exactly once whenever the body does."""
        return self._builder.statements is self._top_level_statements

    @property
    def jump_count(self) -> int:
        """The number of jumps lowered so far that skip the rest of the current iteration or function."""
        return self._regions[-1].jump_count

    @property
    def no_jump_taken(self) -> Expr:
        """The run-time condition that no jump has left the current iteration or function."""
        return make_load(self._regions[-1].exit_flag).equals(0)

    @contextmanager
    def enter_loop_body(self, loop_exit_flag: Buffer | None) -> Iterator[None]:
        """Lower a loop's body in this context. `break` and `return` inside it set `loop_exit_flag`."""
        region = _JumpRegion(loop_exit_flag)
        self._regions.append(region)
        with self._builder.capture_statements() as body:
            yield
        self._regions.pop()
        self._emit_region(region, body)

    @contextmanager
    def enter_function_body(self, return_type: Type) -> Iterator[None]:
        """Lower a function's body in this context. Its result and exit flag are declared before it."""
        self._return_type = return_type
        with self._builder.capture_statements() as self._top_level_statements:
            yield
        self._emit_region(self._regions[0], [*self._result_declarations, *self._top_level_statements])

    def get_return_value(self) -> Value:
        """Return the value of the lowered function, merged over all its `return` statements."""
        if self._merged_result:
            return self._merged_result.load_value()
        return self._unconditional_result or make_placeholder(self._return_type)

    def emit_loop_jump(self, *, is_break: bool) -> None:
        """Emit a `break` if `is_break`, and otherwise a `continue`."""
        self._set_exit_flags(self._regions[-1], is_break)

    def emit_return(self, result: Value | None) -> None:
        """Emit a `return` of `result`, which also exits every enclosing loop of the function."""
        if result and self.is_unconditional:
            # Returning the value itself avoids a copy, and keeps its constants and ranges.
            self._unconditional_result = promote_value(result, self._return_type)
            return
        if result:
            if self._merged_result is None:
                with self._builder.capture_statements() as self._result_declarations:
                    self._merged_result = BranchResult(self._builder, self._return_type)
            self._merged_result.assign_value(result)
        for region in self._regions:
            self._set_exit_flags(region, exits_loop=True)

    def _set_exit_flags(self, region: _JumpRegion, exits_loop: bool) -> None:
        """Emit stores that skip the rest of `region` and, if `exits_loop`, the remaining iterations."""
        region.jump_count += 1
        self._builder.emit_store(region.exit_flag, 1)
        if exits_loop and region.loop_exit_flag:
            self._builder.emit_store(region.loop_exit_flag, 1)

    def _emit_region(self, region: _JumpRegion, body: list[Stmt]) -> None:
        """Emit `body`, preceded by the definition of the exit flag of `region` if any jump sets it."""
        if region.jump_count:
            self._builder.emit(*make_definition(region.exit_flag, 0))
        self._builder.statements += body


def make_placeholder(stan_type: Type) -> Value:
    """Return a zero or empty value of `stan_type`, as the result of a call that returns none."""
    empty = Value(VOID, (ZERO,) * stan_type.rank, lambda *_: ZERO, is_view=True)
    return promote_value(empty, stan_type)
