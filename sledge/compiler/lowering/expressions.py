"""Lowering of Stan expressions to lazily evaluated values."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sledge.frontend.stan import ast

from ..ir.branch_result import BranchResult
from ..ir.buffers import Buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, as_expr, make_load, select, to_bool
from ..ir.indexing import Index, IndexRange, index_value, stack_values
from ..ir.statements import TARGET, IfStmt
from ..ir.values import BufferVariable, Value, make_scalar, promote_value
from ..stdlib import LIBRARY
from ..stdlib.ode.switches import record_branch_operands
from ..stdlib.registry import HigherOrderBuiltin

LoweringScope = dict[str, BufferVariable | Value]
"""Maps each name to its variable, or directly to its value if the name is never assigned again."""


def count_assignments(statements: Sequence[ast.Node]) -> Counter[str]:
    """Count the assignment statements for each variable name in `statements`, including nested ones."""
    counts, pending = Counter[str](), list(statements)
    while pending:
        statement = pending.pop()
        if not isinstance(statement, ast.Assignment):
            pending += [child for child in ast.get_children(statement) if isinstance(child, ast.Statement)]
        elif name := ast.get_base_variable(statement.destination):
            counts[name.name] += 1
    return counts


@dataclass
class ExpressionLowering:
    """Lowers expressions in `scope`, and emits their checks and side effects to `builder`."""

    builder: IrBuilder
    scope: LoweringScope
    inline_call: Callable[[ast.Function, list[Value]], Value]
    constant_ints: dict[Buffer, Expr] = field(default_factory=dict)
    """The int variables that currently hold a constant.

    Propagating it makes sizes derived from them static.
    """

    def record_assignment(self, variable: BufferVariable, value: Value) -> None:
        """Update `constant_ints` after `value` is assigned to `variable`."""
        self.constant_ints.pop(variable.buffer, None)
        if value.dtype == "int" and not value.shape and value.at().is_constant:
            self.constant_ints[variable.buffer] = value.at()

    def invalidate_assigned(self, statement: ast.Statement) -> set[Buffer]:
        """Remove the variables that `statement` assigns from `constant_ints`, and return their buffers."""
        bindings = (self.scope.get(name) for name in count_assignments([statement]))
        buffers = {binding.buffer for binding in bindings if isinstance(binding, BufferVariable)}
        for buffer in buffers:
            self.constant_ints.pop(buffer, None)
        return buffers

    def lower_value(self, node: ast.Expression) -> Value:
        """Lower the expression `node` to a value. User-defined functions are inlined."""
        match node:
            case ast.Number():
                return promote_value(make_scalar(node.value), node.type)
            case ast.Name():
                binding = self.scope[node.name]
                if isinstance(binding, Value):
                    return binding
                if binding.shape:
                    return binding.value
                return make_scalar(self.constant_ints.get(binding.buffer, binding.at()))
            case ast.Call(name="target"):
                return make_scalar(self.builder.emit_temporary(make_load(TARGET)))
            case ast.Indexed():
                return self.lower_indexing(node, self.lower_value(node.container))
            case ast.ContainerLiteral():
                return stack_values(self.builder, node.type, [self.lower_value(item) for item in node.items])
            case ast.Conditional():
                branches = (lambda: self.lower_value(node.if_true)), (lambda: self.lower_value(node.if_false))
                return self._lower_conditional(self.lower_condition(node.condition), *branches, node)
            case ast.Call(symbol="&&" | "||", arguments=[left, right]):
                short_circuits = (
                    ~self.lower_condition(left) if node.symbol == "&&" else self.lower_condition(left)
                )
                return self._lower_conditional(
                    short_circuits,
                    lambda: make_scalar(node.symbol == "||"),
                    lambda: make_scalar(self.lower_condition(right)),
                    node,
                )
        assert isinstance(node, ast.Call)
        arguments = [self.lower_value(argument) for argument in node.arguments]
        if node.definition:
            return self.inline_call(node.definition, arguments)
        builtin = LIBRARY[node.name]
        if function_argument := node.function_argument:
            assert isinstance(builtin, HigherOrderBuiltin)
            return builtin.emit_call_with_callback(
                self.builder,
                lambda *call_arguments: self.inline_call(function_argument, list(call_arguments)),
                *arguments,
            )
        if (branch_operands := self.builder.branch_operands) is not None:
            arguments = record_branch_operands(node.name, arguments, branch_operands)
        return builtin.emit_call(self.builder, *arguments)

    def lower_scalar(self, node: ast.Expression) -> Expr:
        """Lower the int or real expression `node` to an IR expression."""
        return self.lower_value(node).at()

    def lower_condition(self, node: ast.Expression) -> Expr:
        """Lower the scalar expression `node` to a Boolean IR expression that is true if it is nonzero."""
        return to_bool(self.lower_scalar(node))

    def lower_indexing(
        self, node: ast.Indexed, container: Value, map_multi_index: Callable[[Value], Value] = lambda x: x
    ) -> Value:
        """Apply the indices and slices of `node` to `container`, with bounds checks.

        Each int array among the indices is first passed through `map_multi_index`.
        """
        indices: list[Index] = []
        for index, size in zip(node.indices, container.shape, strict=False):
            if isinstance(index, ast.Slice):
                start = self.lower_scalar(index.start) if index.start else as_expr(1)
                indices.append(IndexRange(start, self.lower_scalar(index.stop) if index.stop else size))
            else:
                indices.append(
                    map_multi_index(self.lower_value(index)) if index.type.rank else self.lower_scalar(index)
                )
        variable = ast.get_base_variable(node)
        description = variable.display_name if variable else "this value"
        return index_value(self.builder, container, indices, node.type, description)

    def _lower_conditional(
        self,
        condition: Expr,
        lower_true: Callable[[], Value],
        lower_false: Callable[[], Value],
        node: ast.Expression,
    ) -> Value:
        """Lower a ternary or short-circuit operator so that only the selected branch runs or fails.

        The result is a branchless select if it is a scalar and neither branch emits a statement.
        """
        builder = self.builder
        if condition.is_constant:
            return promote_value(lower_true() if condition.constant_value else lower_false(), node.type)
        with builder.capture_statements() as true_body:
            if_true = promote_value(lower_true(), node.type)
        with builder.capture_statements() as false_body:
            if_false = promote_value(lower_false(), node.type)
        if not (true_body or false_body or node.type.rank):
            return make_scalar(select(condition, if_true.at(), if_false.at()))
        result = BranchResult(builder, node.type)
        for body, value in ((true_body, if_true), (false_body, if_false)):
            with builder.capture_statements() as assignment:
                result.assign_value(value)
            body += assignment
        builder.emit(IfStmt(condition, tuple(true_body), tuple(false_body)))
        return result.load_value()
