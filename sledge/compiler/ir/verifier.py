"""Checks the invariants of the loop IR that the passes and codegen rely on.

Compilation never calls it. Tests pass `verify_snapshot` to `Model` as its `ir_observer`.

The read-only buffers are the constant ones and the input argument. `Buffer.is_write_once` is a claim about
each element and `Buffer.is_immutable` one about the rest of lowering, so neither is checked here.
"""

import string
from collections.abc import Sequence

from sledge.density import MAX_ERROR_VALUES

from .buffers import Buffer, DType
from .expressions import (
    ZERO,
    AffineExpr,
    CallExpr,
    Expr,
    InductionVariable,
    LoadExpr,
    Source,
)
from .opcodes import Opcode
from .printer import IrPrinter
from .rewriting import walk_nodes
from .snapshots import IrSnapshot
from .statements import (
    JACOBIAN,
    RANDOM_STATE,
    TAPE_STACK,
    TARGET,
    Body,
    CallStmt,
    CheckStmt,
    DeclareStmt,
    ForStmt,
    IfStmt,
    LapackCallStmt,
    ResizeStmt,
    RngCallStmt,
    Stmt,
    StoreStmt,
    WhileStmt,
)

_PREDECLARED_BUFFERS = frozenset((TARGET, JACOBIAN, RANDOM_STATE, TAPE_STACK))
_DIFFERENTIATED_FUNCTIONS = ("gradient", "prepare")
"""The functions that may contain a reverse sweep; "prepare" has one for each QR reduction."""

type _Signature = tuple[DType, ...]
"""The dtypes of a node's arguments, followed by that of its result."""

_SIGNATURES: dict[Opcode, Sequence[_Signature]] = {
    Opcode.CONSTANT: [("real",), ("int",), ("bool",)],
    **dict.fromkeys((Opcode.INDUCTION_VARIABLE, Opcode.ADDRESS, Opcode.LENGTH), (("int",),)),
    **dict.fromkeys((Opcode.ADD, Opcode.MUL, Opcode.DIV), (("real", "real", "real"),)),
    **dict.fromkeys((Opcode.NEG, Opcode.STOP_GRADIENT, Opcode.GRADIENT_ONLY), (("real", "real"),)),
    **dict.fromkeys((Opcode.INT_MUL, Opcode.INT_DIV, Opcode.INT_REM), (("int", "int", "int"),)),
    **dict.fromkeys((Opcode.BIT_AND, Opcode.SHIFT_LEFT, Opcode.SHIFT_RIGHT), (("int", "int", "int"),)),
    **dict.fromkeys((Opcode.LT, Opcode.LE, Opcode.EQ), (("real", "real", "bool"), ("int", "int", "bool"))),
    **dict.fromkeys((Opcode.AND, Opcode.OR), (("bool", "bool", "bool"),)),
    Opcode.NOT: [("bool", "bool")],
    Opcode.SELECT: [("bool", "real", "real", "real"), ("bool", "int", "int", "int"), ("bool",) * 4],
    Opcode.TO_REAL: [("int", "real")],
    Opcode.TO_INT: [("real", "int")],
    Opcode.BITCAST: [("real", "int"), ("int", "real")],
}


class InvalidIrError(Exception):
    """The IR violates an invariant, which is a bug in the compiler."""


def verify_snapshot(snapshot: IrSnapshot) -> None:
    """Verify the output of a compiler stage. An `InvalidIrError` has a note that names the stage."""
    try:
        verify_ir(snapshot.after, is_differentiated=snapshot.function in _DIFFERENTIATED_FUNCTIONS)
    except InvalidIrError as error:
        error.add_note(f"in function '{snapshot.function}', after stage '{snapshot.stage}'")
        raise


def verify_ir(body: Body, *, is_differentiated: bool = False) -> None:
    """Raise `InvalidIrError` at the first statement of `body` that violates a type, scope or mutability rule.

    With `is_differentiated`, a buffer stays usable after the block that declares it, because a block of the
    reverse sweep uses the adjoints and saved values that its forward block declared.
    """
    _IrVerifier(body, is_differentiated).verify_block(body)


class _IrVerifier:
    """Visits statements in program order, and tracks which sources are in scope."""

    def __init__(self, body: Body, is_differentiated: bool) -> None:
        self._body, self._is_differentiated = body, is_differentiated
        self._in_scope: set[Source] = set(_PREDECLARED_BUFFERS)
        self._typed_nodes: set[Expr] = set()

    def verify_block(self, body: Body) -> None:
        """Verify each statement of `body`, and then end the scope of the buffers that it declares."""
        for statement in body:
            if violation := self._find_operand_violation(statement) or self._find_statement_violation(
                statement
            ):
                raise self._make_error(statement, violation)
            self._enter_statement(statement)
        if not self._is_differentiated:
            self._in_scope -= {statement.buffer for statement in body if type(statement) is DeclareStmt}

    def _enter_statement(self, statement: Stmt) -> None:
        """Bring what `statement` declares into scope, and verify its nested blocks."""
        if type(statement) is DeclareStmt:
            self._in_scope.add(statement.buffer)
        if isinstance(statement, ForStmt):
            self._in_scope.add(statement.induction_variable)
        for nested in statement.bodies:
            self.verify_block(nested)
        if isinstance(statement, ForStmt):
            self._in_scope.remove(statement.induction_variable)

    def _find_operand_violation(self, statement: Stmt) -> str | None:
        """Describe a type or scope error in the expressions of `statement`, if there is one."""
        for node in walk_nodes(statement.expressions, lambda node: node not in self._typed_nodes):
            if violation := _find_type_violation(node):
                return violation
            if any(argument.opcode is Opcode.ADDRESS for argument in node.args):
                return "an address is only valid as an argument of a LAPACK call"
        self._typed_nodes.update(statement.expressions)
        for expression in statement.expressions:
            if expression.opcode is Opcode.ADDRESS and not isinstance(statement, LapackCallStmt):
                return "an address is only valid as an argument of a LAPACK call"
            if out_of_scope := [source for source in expression.reads if not self._is_in_scope(source)]:
                is_buffer = any(isinstance(source, Buffer) for source in out_of_scope)
                return f"read of {'a buffer' if is_buffer else 'an induction variable'} that is not in scope"
        return None

    def _find_statement_violation(self, statement: Stmt) -> str | None:
        """Describe a violation of the rules for the class of `statement`, if there is one."""
        match statement:
            case DeclareStmt():
                return _check_dtype("length", statement.length, "int") or self._check_declaration(statement)
            case StoreStmt(buffer=buffer):
                return (
                    _check_index(buffer, statement.index)
                    or _check_dtype("stored value", statement.value, buffer.dtype)
                    or self._check_write(buffer)
                )
            case CallStmt():
                return _check_call(statement) or self._check_write(statement.buffer)
            case CheckStmt():
                return _check_dtype("condition", statement.condition, "bool") or _check_message(statement)
            case IfStmt() | WhileStmt():
                return _check_dtype("condition", statement.condition, "bool")
            case ForStmt() if statement.induction_variable in self._in_scope:
                return "the induction variable is already bound by an enclosing loop"
            case ForStmt():
                return _check_dtype("trip count", statement.trip_count, "int")
        return f"unknown statement type {type(statement).__name__}"

    def _check_declaration(self, declaration: DeclareStmt) -> str | None:
        """Describe a declaration that violates a scope rule, or return None."""
        buffer = declaration.buffer
        if not buffer.is_local:
            return "declaration of a buffer that is not local"
        if isinstance(declaration, ResizeStmt):
            return None if buffer in self._in_scope else "resize of a buffer that is not in scope"
        if buffer in self._in_scope and not self._is_differentiated:
            return "declaration of a buffer that is already in scope"
        return None

    def _check_write(self, buffer: Buffer) -> str | None:
        """Describe why a store to `buffer` is illegal at the current statement, or return None."""
        if not self._is_in_scope(buffer):
            return "store to a buffer that is not in scope"
        if buffer.is_constant:
            return "store to a constant buffer"
        if buffer.argument_slice and buffer.argument_slice.argument == "input":
            return "store to the input argument"
        return None

    def _is_in_scope(self, source: Source) -> bool:
        if isinstance(source, InductionVariable):
            return source in self._in_scope
        # An empty parameter has a local buffer with no declaration.
        return source in self._in_scope or not source.is_local or source.capacity == 0

    def _make_error(self, statement: Stmt, violation: str) -> InvalidIrError:
        """Build an error that quotes `statement` with the names that `format_ir` gives the entire body."""
        printer = IrPrinter()
        printer.format_body(self._body)
        return InvalidIrError(f"{violation}: {printer.format_body((statement,)).splitlines()[0]}")


def _find_type_violation(node: Expr) -> str | None:
    """Describe a mismatch between the dtypes of `node` and its opcode's signatures, if there is one."""
    if isinstance(node, LoadExpr):
        return _check_index(node.buffer, node.index) or _check_dtype("load", node, node.buffer.dtype)
    actual = (*(argument.dtype for argument in node.args), node.dtype)
    if isinstance(node, CallExpr | AffineExpr):
        is_valid = set(actual) == {"real" if isinstance(node, CallExpr) else "int"}
    else:
        is_valid = actual in _SIGNATURES.get(node.opcode, ())
    return (
        None if is_valid else f"'{node.opcode}' has no signature ({', '.join(actual[:-1])}) -> {node.dtype}"
    )


def _check_dtype(role: str, node: Expr, expected: DType) -> str | None:
    """Describe a mismatch between the dtype of `node`, the operand named `role`, and `expected`."""
    return None if node.dtype == expected else f"the {role} has dtype {node.dtype}, expected {expected}"


def _check_index(buffer: Buffer, index: Expr) -> str | None:
    """Describe an `index` that is not an int, or is not 0 for a scalar `buffer`."""
    if buffer.is_scalar and index is not ZERO:
        return "the index of a scalar is not 0"
    return _check_dtype("index", index, "int")


def _check_call(call: CallStmt) -> str | None:
    """Describe a result buffer or an argument of `call` that has the wrong type."""
    result_dtype = "real" if isinstance(call, RngCallStmt) else "int"
    if not call.buffer.is_scalar or call.buffer.dtype != result_dtype:
        return f"the result buffer is not a scalar of dtype {result_dtype}"
    if isinstance(call, RngCallStmt) and any(argument.dtype != "real" for argument in call.arguments):
        return "an argument of an RNG call is not real"
    return None


def _check_message(check: CheckStmt) -> str | None:
    """Describe a check with more values than the workspace header holds, or fewer than its message needs."""
    field_count = sum(field is not None for _, field, _, _ in string.Formatter().parse(check.site.message))
    if field_count <= len(check.values) <= MAX_ERROR_VALUES:
        return None
    return f"the check has {len(check.values)} values, expected {field_count} to {MAX_ERROR_VALUES}"
