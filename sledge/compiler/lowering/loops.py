"""Lowering of `for` and `while` loops.

A loop whose trip count is known on entry becomes a counted loop, which vectorization and the indexed tape
require. Any other becomes a `while` loop.
"""

from collections.abc import Callable, Sequence

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import MATRIX

from ..ir.buffers import Buffer
from ..ir.expressions import FALSE, Expr, make_load
from ..ir.statements import RANDOM_STATE, TARGET, Stmt, WhileStmt, make_accumulation, make_definition
from ..ir.values import copy_value, make_scalar, materialize_value
from .expressions import ExpressionLowering
from .jumps import JumpLowering, can_exit_loop


class LoopLowering:
    """Lowers loop headers, and passes each loop's body to `lower_body`."""

    def __init__(
        self,
        expressions: ExpressionLowering,
        jumps: JumpLowering,
        lower_body: Callable[[ast.Statement], object],
    ) -> None:
        self._expressions, self._jumps, self._lower_body = expressions, jumps, lower_body
        self._builder, self._scope = expressions.builder, expressions.scope

    def lower_loop(self, loop: ast.For | ast.ForEach | ast.While) -> None:
        """Emit the IR for `loop`, and stop propagating constants for the variables that it assigns."""
        if isinstance(loop, ast.For):
            self._lower_for(loop)
        elif isinstance(loop, ast.ForEach):
            self._lower_foreach(loop)
        else:
            self._expressions.invalidate_assigned(loop)
            with self._builder.capture_statements() as condition_statements:
                condition = self._expressions.lower_condition(loop.condition)
            self._emit_while_loop(condition_statements, condition, loop.body)
        self._expressions.invalidate_assigned(loop)

    def _lower_for(self, loop: ast.For) -> None:
        """Lower a range loop to a counted loop, or to a `while` loop if its upper limit can change."""
        builder, expressions = self._builder, self._expressions
        start = builder.emit_temporary(expressions.lower_scalar(loop.start))
        modified = {RANDOM_STATE, TARGET, *expressions.invalidate_assigned(loop)}
        with builder.capture_statements() as condition_statements:
            stop = expressions.lower_scalar(loop.stop)
        accessed = (statement.reads | statement.writes for statement in condition_statements)
        if modified.isdisjoint(stop.reads.union(*accessed)):
            builder.emit(*condition_statements)
            self._emit_counted_loop(
                loop, stop - start + 1, lambda iteration: self._bind_loop_variable(loop, start + iteration)
            )
            return
        # Stan evaluates the upper limit again before every iteration.
        index = builder.declare_scalar(start - 1)
        condition_statements.append(make_accumulation(index, 0, 1))
        self._emit_while_loop(
            condition_statements,
            make_load(index) <= stop,
            loop.body,
            lambda: self._bind_loop_variable(loop, make_load(index)),
        )

    def _lower_foreach(self, loop: ast.ForEach) -> None:
        """Lower a loop over the items of an array, or over the elements of a vector or matrix."""
        builder = self._builder
        container = materialize_value(builder, self._expressions.lower_value(loop.container))
        modified = self._expressions.invalidate_assigned(loop)
        # Stan's compiler iterates over a matrix in row-major order, although its manual says column-major.
        is_matrix, column_count = container.type == MATRIX, container.shape[-1]

        def bind_item(iteration: Expr) -> None:
            item = (
                container.get_subvalue(iteration // column_count, iteration % column_count)
                if is_matrix
                else container.get_subvalue(iteration)
            )
            if item.shape:
                self._scope[loop.name] = copy_value(builder, item).value if modified else item
            else:
                self._bind_loop_variable(loop, item.at())

        self._emit_counted_loop(loop, container.size if is_matrix else container.shape[0], bind_item)

    def _bind_loop_variable(self, loop: ast.For | ast.ForEach, value: Expr) -> None:
        """Bind the variable of `loop` to the current value of `value`."""
        self._scope[loop.name] = make_scalar(self._builder.emit_temporary(value))

    def _emit_counted_loop(
        self, loop: ast.For | ast.ForEach, trip_count: Expr, bind_variable: Callable[[Expr], None]
    ) -> None:
        """Emit a loop of `trip_count` iterations, as a `while` loop if its body can exit early.

        `bind_variable` is called with the zero-based iteration index before the body is lowered.
        """
        builder = self._builder
        if trip_count.high <= 0:
            return
        if not can_exit_loop(loop.body):
            with builder.emit_loop(trip_count) as iteration, self._jumps.enter_loop_body(None):
                bind_variable(iteration)
                self._lower_body(loop.body)
            return
        trip_count, index = builder.emit_temporary(trip_count), builder.declare_scalar(-1)

        def bind_bounded_index() -> None:
            bounded_index = Buffer(
                "int", 1, is_scalar=True, is_immutable=True, low=0, high=trip_count.high - 1
            )
            builder.emit(*make_definition(bounded_index, make_load(index)))
            bind_variable(make_load(bounded_index))

        self._emit_while_loop(
            [make_accumulation(index, 0, 1)], make_load(index) < trip_count, loop.body, bind_bounded_index
        )

    def _emit_while_loop(
        self,
        condition_statements: Sequence[Stmt],
        condition: Expr,
        body: ast.Statement,
        bind_variable: Callable[[], None] = lambda: None,
    ) -> None:
        """Emit a loop that runs `condition_statements` and tests `condition` before each iteration."""
        builder = self._builder
        if condition is FALSE:
            builder.emit(*condition_statements)
            return
        exit_flag = builder.declare_scalar(0)
        with builder.capture_statements() as iteration_body:
            builder.emit(*condition_statements)
            builder.emit_store(exit_flag, ~condition)
            with builder.emit_if(make_load(exit_flag).equals(0)), self._jumps.enter_loop_body(exit_flag):
                bind_variable()
                self._lower_body(body)
        builder.emit(WhileStmt(make_load(exit_flag).equals(0), tuple(iteration_body)))
