"""Pretty-printer from the AST to Stan source code.

Parsing the output gives the same AST. The printer accepts a tree before or after type checking.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import ast
from .ast_builder import BAR_ALLOWED_SUFFIXES
from .declarations import SQUARE_MATRIX_TYPES
from .types import VOID

_INDENT = "  "

# Precedence levels, from the loosest binding to the tightest, as in grammar.lark.
_CONDITIONAL, _OR, _AND, _EQUALITY, _COMPARISON, _SUM, _PRODUCT, _DIVISION, _PREFIX, _POWER, _ATOM = range(11)
_INFIX_PRECEDENCE = {
    "||": _OR,
    "&&": _AND,
    **dict.fromkeys(("==", "!="), _EQUALITY),
    **dict.fromkeys(("<", "<=", ">", ">="), _COMPARISON),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "%", ".*", "./"), _PRODUCT),
    **dict.fromkeys(("\\", "%/%"), _DIVISION),
    **dict.fromkeys(("^", ".^"), _POWER),
}


class _PrintedExpression(NamedTuple):
    """The text of an expression and the precedence of its outermost operator."""

    text: str
    precedence: int = _ATOM

    def parenthesize(self, min_precedence: int) -> str:
        """Return the text, in parentheses if it binds more loosely than `min_precedence`."""
        return self.text if self.precedence >= min_precedence else f"({self.text})"


def get_program_text(program: ast.Program) -> str:
    """Return the text that `program` was parsed from, or print it if it was built from nodes."""
    return program.source or format_program(program)


def format_program(program: ast.Program) -> str:
    """Print `program` with one statement per line, omitting empty blocks."""
    blocks = []
    for name in ast.BLOCK_NAMES:
        if nodes := getattr(program, name.replace(" ", "_")):
            format_node = _format_function if name == "functions" else format_statement
            blocks.append(f"{name} {_format_block(list(map(format_node, nodes)))}\n")
    return "".join(blocks)


def format_statement(statement: ast.Statement) -> str:
    """Print `statement`. The body of a loop or branch stays on the same line unless it is a block."""
    match statement:
        case ast.Declaration():
            return _format_declaration(statement)
        case ast.Assignment():
            return _format_assignment(statement)
        case ast.TargetIncrement(value=value):
            return f"target += {format_expression(value)};"
        case ast.Tilde():
            return _format_tilde(statement)
        case ast.Block(statements=statements):
            return _format_block(list(map(format_statement, statements)))
        case ast.If():
            return _format_if(statement)
        case ast.For(name=name, start=start, stop=stop, body=body):
            bounds = f"{format_expression(start, _OR)}:{format_expression(stop, _OR)}"
            return f"for ({name} in {bounds}) {format_statement(body)}"
        case ast.ForEach(name=name, container=container, body=body):
            return f"for ({name} in {format_expression(container)}) {format_statement(body)}"
        case ast.While(condition=condition, body=body):
            return f"while ({format_expression(condition)}) {format_statement(body)}"
        case ast.Break():
            return "break;"
        case ast.Continue():
            return "continue;"
        case ast.Return(value=value):
            return f"return {format_expression(value)};" if value else "return;"
        case ast.CallStatement(call=call):
            return f"{format_expression(call)};"
        case ast.MessageStatement(keyword=keyword, parts=parts):
            arguments = (f'"{part}"' if isinstance(part, str) else format_expression(part) for part in parts)
            return f"{keyword}({', '.join(arguments)});"
    raise AssertionError(statement)


def format_expression(root: ast.Expression, min_precedence: int = _CONDITIONAL) -> str:
    """Print `root`, in parentheses if it binds more loosely than `min_precedence`."""
    # Iterative, because a long sum is deeper than Python's default recursion limit allows.
    printed: dict[ast.Node, _PrintedExpression] = {}
    for node in ast.walk_postorder(root):
        printed[node] = _format_node(node, printed)
    return printed[root].parenthesize(min_precedence)


def _format_node(node: ast.Node, printed: Mapping[ast.Node, _PrintedExpression]) -> _PrintedExpression:
    """Print one expression or slice, whose children are already in `printed`."""
    children = [printed[child] for child in ast.get_children(node)]
    match node:
        case ast.Number(value=value):
            # Stan has no literal for infinity, but one that overflows parses to it.
            return _PrintedExpression(repr(value) if math.isfinite(value) else "1e999")
        case ast.Name(name=name):
            return _PrintedExpression(name)
        case ast.Call(symbol=str() as symbol):
            return _format_operator(symbol, children)
        case ast.Call():
            return _PrintedExpression(_format_call(node, [child.text for child in children]))
        case ast.Conditional():
            condition, if_true, if_false = children
            text = f"{condition.parenthesize(_OR)} ? {if_true.parenthesize(_OR)} : {if_false.text}"
            return _PrintedExpression(text, _CONDITIONAL)
        case ast.Slice(start=start, stop=stop):
            bounds = (printed[bound].parenthesize(_OR) if bound else "" for bound in (start, stop))
            return _PrintedExpression(":".join(bounds))
        case ast.Indexed():
            indices = ", ".join(index.text for index in children[1:])
            return _PrintedExpression(f"{children[0].parenthesize(_ATOM)}[{indices}]")
        case ast.ContainerLiteral(is_array=is_array):
            items = ", ".join(item.text for item in children)
            return _PrintedExpression(f"{{{items}}}" if is_array else f"[{items}]")
    raise AssertionError(node)


def _format_operator(symbol: str, operands: Sequence[_PrintedExpression]) -> _PrintedExpression:
    if symbol == "'":
        return _PrintedExpression(f"{operands[0].parenthesize(_ATOM)}'")
    if len(operands) == 1:
        return _PrintedExpression(f"{symbol}{operands[0].parenthesize(_POWER)}", _PREFIX)
    precedence = _INFIX_PRECEDENCE[symbol]
    is_right_associative = precedence == _POWER
    left = operands[0].parenthesize(precedence + is_right_associative)
    right = operands[1].parenthesize(precedence + (not is_right_associative))
    return _PrintedExpression(f"{left} {symbol} {right}", precedence)


def _format_call(call: ast.Call, arguments: list[str]) -> str:
    if call.function_argument_name:
        arguments = [call.function_argument_name, *arguments]
    if call.name.endswith(BAR_ALLOWED_SUFFIXES) and len(arguments) > 1:
        arguments = [f"{arguments[0]} | {arguments[1]}", *arguments[2:]]
    return f"{call.name}({', '.join(arguments)})"


def _format_block(statements: Sequence[str]) -> str:
    """Put printed `statements` in braces, indented by one level."""
    lines = (f"{_INDENT}{line}\n" for statement in statements for line in statement.split("\n"))
    return f"{{\n{''.join(lines)}}}"


def _format_function(function: ast.Function) -> str:
    parameters = ", ".join(
        f"{'data ' if name in function.data_parameters else ''}{type} {name}"
        for name, type in function.parameters
    )
    return f"{function.return_type} {function.name}({parameters}) {format_statement(function.body)}"


def _format_declaration(declaration: ast.Declaration) -> str:
    sizes, array_rank = list(map(format_expression, declaration.sizes)), declaration.type.array_rank
    array_sizes, element_sizes = sizes[:array_rank], sizes[array_rank:]
    if declaration.structure in SQUARE_MATRIX_TYPES and len(set(element_sizes)) == 1:
        element_sizes = element_sizes[:1]
    # Between `<` and `>`, an expression that binds more loosely than a sum needs parentheses.
    constraints = [
        f"{keyword}={format_expression(expression, _SUM)}"
        for keyword in ("lower", "upper", "offset", "multiplier")
        if (expression := getattr(declaration, keyword))
    ]
    return "".join(
        [
            f"array[{', '.join(array_sizes)}] " if array_sizes else "",
            declaration.structure or declaration.type.base,
            f"<{', '.join(constraints)}>" if constraints else "",
            f"[{', '.join(element_sizes)}]" if element_sizes else "",
            f" {declaration.name}",
            f" = {format_expression(declaration.value)};" if declaration.value else ";",
        ]
    )


def _format_assignment(assignment: ast.Assignment) -> str:
    operator, value = "+=" if assignment.to_jacobian else "=", assignment.value
    match value:
        # The parser desugars `x += y` to `x = x + y`, with a single node for both uses of `x`.
        case ast.Call(symbol=str() as symbol, arguments=[left, right]) if left is assignment.destination:
            operator, value = f"{symbol}=", right
    return f"{format_expression(assignment.destination)} {operator} {format_expression(value)};"


def _format_tilde(tilde: ast.Tilde) -> str:
    density = tilde.density
    # The type checker appends `_lpdf` or `_lpmf` to the name when it assigns the type.
    distribution = density.name if density.type == VOID else density.name.rpartition("_")[0]
    variate, *arguments = map(format_expression, density.arguments)
    bounds = [format_expression(bound) if bound else "" for bound in (tilde.lower, tilde.upper)]
    truncation = f" T[{', '.join(bounds)}]" if any(bounds) else ""
    return f"{variate} ~ {distribution}({', '.join(arguments)}){truncation};"


def _format_if(statement: ast.If) -> str:
    header, if_true = f"if ({format_expression(statement.condition)})", format_statement(statement.if_true)
    if not statement.if_false:
        return f"{header} {if_true}"
    if _has_dangling_if(statement.if_true):
        if_true = _format_block([if_true])
    return f"{header} {if_true} else {format_statement(statement.if_false)}"


def _has_dangling_if(statement: ast.Statement) -> bool:
    """Return whether `statement` ends in an `if` that would capture a following `else`."""
    match statement:
        case ast.If(if_false=if_false):
            return if_false is None or _has_dangling_if(if_false)
        case ast.For(body=body) | ast.ForEach(body=body) | ast.While(body=body):
            return _has_dangling_if(body)
    return False
