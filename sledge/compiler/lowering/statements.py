"""Lowering of blocks, declarations, assignments and branches, and dispatch of all other statements."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from sledge.frontend.stan import ast

from ..ir.builder import IrBuilder
from ..ir.expressions import TRUE, Expr
from ..ir.indexing import emit_assignment, make_offset_view
from ..ir.statements import JACOBIAN, TARGET, IfStmt
from ..ir.values import (
    BufferVariable,
    Value,
    allocate_variable,
    copy_value,
    make_scalar,
    materialize_value,
    promote_value,
)
from .error_statements import lower_error_statement
from .expressions import ExpressionLowering, LoweringScope, count_assignments
from .inlining import Inliner
from .jumps import JumpLowering
from .loops import LoopLowering
from .printing import lower_print_statement
from .target import emit_increment, rewrite_target_reads
from .truncation import lower_truncated_statement


class StatementLowering:
    """Lowers the statements of the program's blocks, or of one inlined call, to `builder`."""

    def __init__(self, builder: IrBuilder, scope: LoweringScope, inliner: Inliner | None = None) -> None:
        self.builder, self.scope = builder, scope
        self.expressions = ExpressionLowering(builder, scope, self._inline_call)
        self._inliner = inliner or Inliner(builder, self._lower_function_body)
        self._jumps = JumpLowering(builder)
        self._loops = LoopLowering(self.expressions, self._jumps, lambda body: self._lower_block([body]))

    def lower_program_block(self, statements: Sequence[ast.Statement], *, is_top_level: bool = False) -> None:
        """Lower one of the program's blocks. `is_top_level` means that its variables outlive it."""
        self._lower_block(statements, is_top_level)
        self.builder.statements[:] = rewrite_target_reads(tuple(self.builder.statements))

    def lower_sizes(self, declaration: ast.Declaration, is_top_level: bool) -> Sequence[Expr]:
        """Lower the size expressions of `declaration`. Subclasses treat top-level variables differently."""
        return [self.expressions.lower_scalar(size) for size in declaration.sizes]

    def allocate_variable(self, declaration: ast.Declaration, is_top_level: bool) -> BufferVariable:
        """Emit storage for `declaration`, filled with Stan's undefined value if it has no initializer."""
        sizes = self.lower_sizes(declaration, is_top_level)
        return allocate_variable(
            self.builder,
            declaration.type,
            sizes,
            description=declaration.display_name,
            fill_undefined=not declaration.value,
        )

    def _lower_block(self, statements: Sequence[ast.Statement], is_top_level: bool = False) -> bool:
        """Lower `statements`, and return whether they always jump.

        The statements after a conditional jump are guarded by its flag.
        """
        builder, jumps = self.builder, self._jumps
        declared = {node.name for node in statements if isinstance(node, ast.Declaration)}
        assignment_counts = count_assignments(statements) if declared else Counter[str]()
        assigned_once = {name for name in declared if assignment_counts[name] == 1}
        with ExitStack() as guards:
            for statement in statements:
                builder.location, jump_count = statement.location, jumps.jump_count
                if isinstance(statement, ast.Declaration):
                    self._lower_declaration(statement, assignment_counts[statement.name] == 0, is_top_level)
                elif self._lower_statement(statement, assigned_once):
                    return True
                if jumps.jump_count > jump_count:
                    guards.enter_context(builder.emit_if(jumps.no_jump_taken))
        return False

    def _lower_statement(self, statement: ast.Statement, assigned_once: set[str]) -> bool:
        """Lower any statement but a declaration, and return whether it always jumps.

        `assigned_once` names the variables of the enclosing block that have exactly one assignment.
        """
        builder, expressions = self.builder, self.expressions
        match statement:
            case ast.Assignment(to_jacobian=True):
                emit_increment(builder, JACOBIAN, expressions.lower_value(statement.value))
            case ast.Assignment(destination=ast.Name() as destination):
                is_final = destination.name in assigned_once
                self._assign_variable(destination, statement.value, is_final)
            case ast.Assignment():
                self._assign_indexed(statement.destination, expressions.lower_value(statement.value))
            case ast.TargetIncrement():
                emit_increment(builder, TARGET, expressions.lower_value(statement.value))
            case ast.Tilde() if statement.lower or statement.upper:
                lower_truncated_statement(expressions, statement)
            case ast.Tilde():
                emit_increment(builder, TARGET, expressions.lower_value(statement.density))
            case ast.CallStatement():
                expressions.lower_value(statement.call)
            case ast.MessageStatement():
                parts = [
                    part
                    if isinstance(part, str)
                    else materialize_value(builder, expressions.lower_value(part))
                    for part in statement.parts
                ]
                if statement.keyword == "print":
                    lower_print_statement(builder, statement, parts)
                else:
                    lower_error_statement(builder, statement, parts)
            case ast.Block():
                return self._lower_block(statement.statements)
            case ast.If():
                return self._lower_if(statement)
            case ast.For() | ast.ForEach() | ast.While():
                self._loops.lower_loop(statement)
            case ast.Break() | ast.Continue():
                self._jumps.emit_loop_jump(is_break=isinstance(statement, ast.Break))
            case ast.Return():
                self._jumps.emit_return(expressions.lower_value(statement.value) if statement.value else None)
        return isinstance(statement, ast.Break | ast.Continue | ast.Return)

    def _lower_declaration(self, declaration: ast.Declaration, is_final: bool, is_top_level: bool) -> None:
        """Allocate the declared variable and assign its initializer.

        `is_final` means it is never reassigned.
        """
        self.scope[declaration.name] = self.allocate_variable(declaration, is_top_level)
        if declaration.value:
            self._assign_variable(declaration, declaration.value, is_final)

    def _assign_variable(
        self, destination: ast.Name | ast.Declaration, expression: ast.Expression, is_final: bool
    ) -> None:
        """Assign `expression` to the variable that `destination` names.

        If `is_final` and the value is a scalar constant or a local int, bind the name to the value instead of
        emitting a store, so that it propagates into sizes and indices.
        """
        variable = self._get_variable(destination.name)
        value = promote_value(self.expressions.lower_value(expression), variable.type)
        can_propagate = not value.shape and (
            value.at().is_constant or (value.dtype == "int" and variable.buffer.is_local)
        )
        if is_final and can_propagate:
            self.scope[destination.name] = make_scalar(self.builder.emit_temporary(value.at()))
            return
        offsets = make_offset_view(variable)
        emit_assignment(
            self.builder, variable, offsets, value, destination.display_name, may_repeat_offsets=False
        )
        variable.buffer.is_immutable = is_final
        self.expressions.record_assignment(variable, value)

    def _assign_indexed(self, destination: ast.Expression, value: Value) -> None:
        """Assign `value` to the elements that the indexed expression `destination` selects."""
        name = ast.get_base_variable(destination)
        assert name is not None
        variable = self._get_variable(name.name)
        multi_indices: list[Value] = []

        def record_multi_index(indices: Value) -> Value:
            multi_indices.append(indices)
            # Copy the indices, because an int array may be indexed by itself.
            return copy_value(self.builder, indices).value if variable.buffer.dtype == "int" else indices

        def lower_offsets(node: ast.Expression) -> Value:
            if isinstance(node, ast.Indexed):
                return self.expressions.lower_indexing(
                    node, lower_offsets(node.container), record_multi_index
                )
            return make_offset_view(variable)

        offsets = lower_offsets(destination)
        emit_assignment(
            self.builder, variable, offsets, value, name.display_name, may_repeat_offsets=bool(multi_indices)
        )

    def _get_variable(self, name: str) -> BufferVariable:
        """Return the storage of `name`, which must not be bound directly to a value."""
        variable = self.scope[name]
        assert isinstance(variable, BufferVariable)
        return variable

    def _lower_if(self, statement: ast.If) -> bool:
        """Lower an `if` statement, folding a constant condition, and return whether it always jumps.

        Only the int constants on which both branches agree are propagated past it.
        """
        builder, expressions = self.builder, self.expressions
        condition = expressions.lower_condition(statement.condition)
        true_statements = [statement.if_true]
        false_statements = [statement.if_false] if statement.if_false else []
        if condition.is_constant:
            return self._lower_block(true_statements if condition is TRUE else false_statements)
        constants_before = dict(expressions.constant_ints)
        with builder.capture_statements() as true_body:
            true_branch_jumps = self._lower_block(true_statements)
        constants_if_true, expressions.constant_ints = expressions.constant_ints, constants_before
        with builder.capture_statements() as false_body:
            false_branch_jumps = self._lower_block(false_statements)
        expressions.constant_ints = dict(constants_if_true.items() & expressions.constant_ints.items())
        builder.emit(IfStmt(condition, tuple(true_body), tuple(false_body)))
        return true_branch_jumps and false_branch_jumps

    def _inline_call(self, function: ast.Function, arguments: list[Value]) -> Value:
        """Inline a call of the user-defined `function` at the current point, and return its result."""
        return self._inliner.inline_call(function, arguments, is_unconditional=self._jumps.is_unconditional)

    def _lower_function_body(self, function: ast.Function, scope: LoweringScope) -> Value:
        """Lower the body of `function`, with its arguments bound in `scope`, and return its result."""
        callee = StatementLowering(self.builder, scope, self._inliner)
        with callee._jumps.enter_function_body(function.return_type):
            callee._lower_block(function.body.statements)
        return callee._jumps.get_return_value()
