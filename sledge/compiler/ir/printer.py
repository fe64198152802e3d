"""Prints the loop IR as text, one statement on each line, for debugging and for tests of the passes.

    var s0: real
    s0 = exp(input_1[0])
    for i0 in range(100):
        target += -0.5 * ((e0 := (data0[i0] - input_0[0]) / s0) * e0)

| Name | Meaning |
|---|---|
| `s0`, `a0` | A local scalar, a local array |
| `i0` | An induction variable |
| `data0` | A buffer whose values are known at compile time |
| `shared0` | A buffer that is computed once from the data |
| `input_3`, `output_3`, `workspace_3` | The slice of that argument that starts at element 3 |
| `e0` | A subexpression that one statement uses more than once |

Names are numbered in order of first appearance, so the text does not depend on memory addresses.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from sledge.density import REJECT

from .buffers import Buffer
from .expressions import (
    AffineExpr,
    BufferExpr,
    CallExpr,
    Expr,
    InductionExpr,
    InductionVariable,
    LoadExpr,
    Source,
)
from .opcodes import Opcode
from .rewriting import walk_nodes
from .statements import (
    HEADER,
    JACOBIAN,
    RANDOM_STATE,
    TARGET,
    Body,
    CallStmt,
    CheckStmt,
    DeclareStmt,
    ForStmt,
    IfStmt,
    ResizeStmt,
    RngCallStmt,
    Stmt,
    StoreStmt,
    WhileStmt,
)

_INDENT = "    "
_MAX_REPEATED_DEPTH = 3
"""A deeper shared subexpression is named, since printing a graph as a tree takes exponential space."""

# Precedence levels, from the loosest binding to the tightest.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _UNARY, _ATOM = range(8)
_INFIX_OPERATORS = {
    Opcode.OR: ("or", _OR),
    Opcode.AND: ("and", _AND),
    Opcode.LT: ("<", _COMPARISON),
    Opcode.LE: ("<=", _COMPARISON),
    Opcode.EQ: ("==", _COMPARISON),
    Opcode.ADD: ("+", _SUM),
    Opcode.MUL: ("*", _PRODUCT),
    Opcode.DIV: ("/", _PRODUCT),
    Opcode.INT_MUL: ("*", _PRODUCT),
    Opcode.INT_DIV: ("//", _PRODUCT),
    Opcode.INT_REM: ("%", _PRODUCT),
}


def format_ir(body: Body) -> str:
    """Return the text of `body`, with names numbered from 0."""
    return IrPrinter().format_body(body)


class IrPrinter:
    """Formats bodies. A buffer or an induction variable keeps its name in all text from one printer."""

    def __init__(self) -> None:
        self._names: dict[Source, str] = {
            TARGET: "target",
            JACOBIAN: "jacobian",
            HEADER: "header",
            RANDOM_STATE: "random_state",
        }
        self._name_counts = Counter[str]()
        # The state of the current statement.
        self._use_counts = Counter[Expr]()
        self._subexpression_names: dict[Expr, str] = {}

    def format_body(self, body: Body, vector_widths: Mapping[Stmt, int] | None = None) -> str:
        """Return the text of `body`. A loop in `vector_widths` is marked `vectorized(width)`."""
        return "".join(f"{line}\n" for line in self._iter_lines(body, vector_widths or {}, ""))

    def _iter_lines(self, body: Body, vector_widths: Mapping[Stmt, int], indent: str) -> Iterator[str]:
        """Yield the lines of `body` and of its nested blocks, each prefixed with `indent`."""
        for statement in body:
            line = indent + self._format_statement(statement)
            if statement in vector_widths:
                line += f" vectorized({vector_widths[statement]})"
            yield f"{line}:" if statement.bodies else line
            if statement.bodies:
                yield from self._iter_lines(statement.bodies[0], vector_widths, indent + _INDENT)
            if isinstance(statement, IfStmt) and statement.else_body:
                yield f"{indent}else:"
                yield from self._iter_lines(statement.else_body, vector_widths, indent + _INDENT)

    def _format_statement(self, statement: Stmt) -> str:
        """Return the line of `statement`, without its nested blocks."""
        roots = statement.expressions
        self._use_counts = Counter(
            [*roots, *(argument for node in walk_nodes(roots) for argument in node.args)]
        )
        self._subexpression_names = {}
        match statement:
            case DeclareStmt(buffer=buffer):
                keyword = "resize" if isinstance(statement, ResizeStmt) else "var"
                text = f"{keyword} {self._get_name(buffer)}: {buffer.dtype}"
                text += "" if buffer.is_scalar else f"[{self._format_expr(statement.length)}]"
                return f"{text} = {statement.fill}" if statement.fill else text
            case StoreStmt():
                destination = self._format_element(statement.buffer, statement.index)
                operator = "+=" if statement.is_accumulation else "="
                return f"{destination} {operator} {self._format_expr(statement.value)}"
            case CallStmt():
                callee = f"{'rng' if isinstance(statement, RngCallStmt) else 'lapack'}.{statement.routine}"
                return (
                    f"{self._get_name(statement.buffer)} = {self._format_call(callee, statement.arguments)}"
                )
            case CheckStmt(site=site):
                condition = self._format_expr(statement.condition)
                arguments = ", ".join([repr(site.message), *map(self._format_expr, statement.values)])
                return f"check {condition} else {'reject' if site.status == REJECT else 'fatal'}({arguments})"
            case IfStmt():
                return f"if {'rarely ' * statement.is_rare}{self._format_expr(statement.condition)}"
            case WhileStmt():
                return f"while {self._format_expr(statement.condition)}"
            case ForStmt():
                name = self._get_name(statement.induction_variable)
                indices = f"range({self._format_expr(statement.trip_count)})"
                return f"for {name} in {f'reversed({indices})' if statement.is_reversed else indices}"
        raise TypeError(f"cannot print a statement of type {type(statement).__name__}")

    def _get_name(self, source: Source) -> str:
        """Return the name of `source`, and assign one on first use."""
        if isinstance(source, Buffer) and source.argument_slice and source is not HEADER:
            return f"{source.argument_slice.argument}_{source.argument_slice.offset}"
        if source not in self._names:
            prefix = _get_name_prefix(source)
            self._names[source] = f"{prefix}{self._name_counts[prefix]}"
            self._name_counts[prefix] += 1
        return self._names[source]

    def _format_element(self, buffer: Buffer, index: Expr) -> str:
        name = self._get_name(buffer)
        return name if buffer.is_scalar else f"{name}[{self._format_expr(index)}]"

    def _format_call(self, callee: str, arguments: tuple[Expr, ...]) -> str:
        return f"{callee}({', '.join(map(self._format_expr, arguments))})"

    def _format_expr(self, node: Expr, min_precedence: int = _OR) -> str:
        """Return the text of `node`, in parentheses if it binds more loosely than `min_precedence`."""
        if node in self._subexpression_names:
            return self._subexpression_names[node]
        text, precedence = self._format_operation(node)
        if self._needs_name(node):
            name = self._subexpression_names[node] = f"e{len(self._subexpression_names)}"
            return f"({name} := {text})"
        return text if precedence >= min_precedence else f"({text})"

    def _needs_name(self, node: Expr) -> bool:
        """Return whether `node` is shared within the statement and too deep to print repeatedly."""
        return self._use_counts[node] > 1 and node.depth > _MAX_REPEATED_DEPTH

    def _format_operation(self, node: Expr) -> tuple[str, int]:
        """Return the unparenthesized text of `node` and the precedence of its outermost operator."""
        if node.is_constant:
            return repr(node.constant_value), _UNARY
        match node:
            case InductionExpr():
                return self._get_name(node.variable), _ATOM
            case LoadExpr():
                return self._format_element(node.buffer, node.index), _ATOM
            case BufferExpr():
                return f"{node.opcode}({self._get_name(node.buffer)})", _ATOM
            case CallExpr():
                return self._format_call(node.primitive.name, node.args), _ATOM
            case AffineExpr():
                return self._format_affine(node), _SUM
        if node.opcode is Opcode.NEG:
            return f"-{self._format_expr(node.args[0], _ATOM)}", _UNARY
        if node.opcode is Opcode.NOT:
            return f"not {self._format_expr(node.args[0], _SUM)}", _NOT
        if node.opcode not in _INFIX_OPERATORS:
            return self._format_call(node.opcode, node.args), _ATOM
        (operator, precedence), (left, right) = _INFIX_OPERATORS[node.opcode], node.args
        if node.opcode is Opcode.ADD and right.opcode is Opcode.NEG and not self._needs_name(right):
            operator, right = "-", right.args[0]
        # Real arithmetic is not associative, so a right operand of equal precedence is parenthesized.
        operands = self._format_expr(left, precedence), self._format_expr(right, precedence + 1)
        return f" {operator} ".join(operands), precedence

    def _format_affine(self, node: AffineExpr) -> str:
        text = ""
        for atom, coefficient in zip(node.args, node.coefficients, strict=True):
            text += " - " if coefficient < 0 else " + "
            text += "" if abs(coefficient) == 1 else f"{abs(coefficient)} * "
            text += self._format_expr(atom, _UNARY)
        if node.offset:
            text += f" {'-' if node.offset < 0 else '+'} {abs(node.offset)}"
        return ("-" if node.coefficients[0] < 0 else "") + text[len(" + ") :]


def _get_name_prefix(source: Source) -> str:
    if isinstance(source, InductionVariable):
        return "i"
    if source.contents is not None:
        return "data" if source.is_constant else "shared"
    return "s" if source.is_scalar else "a"
