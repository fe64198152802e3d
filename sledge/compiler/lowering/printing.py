"""Lowering of `print`: compiled code records numbers in the workspace, and Python formats them later.

The print buffer starts with the count of elements in use and the count of dropped lines. Each record is the
statement's line and column, followed by the sizes and the leading elements of each value.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from sledge.density import PRINT_BUFFER, PRINT_BUFFER_SIZE, Floats
from sledge.frontend.stan import ast
from sledge.spec.language_limits import MAX_PRINTED_CHARACTERS, MAX_PRINTED_ELEMENTS

from ..ir.buffers import ArgumentSlice, Buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import Operand, make_load, minimum, stop_gradient, to_int, to_real
from ..ir.statements import IfStmt, make_accumulation
from ..ir.values import Value
from .error_statements import get_row_major_element

_PRINT_BUFFER = Buffer("real", PRINT_BUFFER_SIZE, argument_slice=ArgumentSlice("workspace", PRINT_BUFFER))
_USED_COUNT_OFFSET, _DROPPED_COUNT_OFFSET, _RECORDS_OFFSET = 0, 1, 2


def lower_print_statement(
    builder: IrBuilder, statement: ast.MessageStatement, parts: Sequence[str | Value]
) -> None:
    """Emit code that appends a record of `parts` to the print buffer.

    Once a record does not fit, it and all later ones are counted as dropped.
    """
    printed_values = [
        (part, minimum(part.size, MAX_PRINTED_ELEMENTS)) for part in parts if isinstance(part, Value)
    ]
    record_size = 2 + sum(len(value.shape) + count for value, count in printed_values)
    write_offset = _RECORDS_OFFSET + to_int(make_load(_PRINT_BUFFER, _USED_COUNT_OFFSET))

    def append_number(number: Operand) -> None:
        builder.emit_store(_PRINT_BUFFER, stop_gradient(to_real(number)), write_offset)
        builder.emit_accumulate(_PRINT_BUFFER, 1, _USED_COUNT_OFFSET)

    with builder.capture_statements() as write_statements:
        append_number(statement.location.line)
        append_number(statement.location.column)
        for value, count in printed_values:
            for size in value.shape:
                append_number(size)
            with builder.emit_loop(count) as index:
                append_number(get_row_major_element(value, index) if value.shape else value.at())
    has_capacity = write_offset + record_size <= PRINT_BUFFER_SIZE
    can_write = has_capacity & make_load(_PRINT_BUFFER, _DROPPED_COUNT_OFFSET).equals(0)
    count_dropped_line = make_accumulation(_PRINT_BUFFER, _DROPPED_COUNT_OFFSET, 1)
    builder.emit(IfStmt(can_write, tuple(write_statements), (count_dropped_line,)))


def decode_printed_lines(program: ast.Program, workspace: Floats) -> list[str]:
    """Return the text of each `print` statement of `program` that is recorded in `workspace`."""
    print_buffer = workspace[PRINT_BUFFER : PRINT_BUFFER + PRINT_BUFFER_SIZE]
    used_count, dropped_count = int(print_buffer[_USED_COUNT_OFFSET]), print_buffer[_DROPPED_COUNT_OFFSET]
    numbers = iter(print_buffer[_RECORDS_OFFSET : _RECORDS_OFFSET + used_count].tolist())
    nodes = ast.walk_preorder(program) if used_count else ()
    statements = {node.location: node for node in nodes if isinstance(node, ast.MessageStatement)}
    lines = []
    for line in numbers:
        parts = statements[ast.Location(int(line), int(next(numbers)))].parts
        text = "".join(part if isinstance(part, str) else _format_value(part, numbers) for part in parts)
        lines.append(text if len(text) <= MAX_PRINTED_CHARACTERS else text[:MAX_PRINTED_CHARACTERS] + "...")
    return [*lines, f"... and {dropped_count:,.0f} more"] if dropped_count else lines


def _format_value(expression: ast.Expression, numbers: Iterator[float]) -> str:
    """Consume the sizes and elements of `expression` from `numbers`, and format them as Stan prints them."""
    shape = [int(size) for size in itertools.islice(numbers, expression.type.rank)]
    elements = itertools.islice(numbers, min(math.prod(shape), MAX_PRINTED_ELEMENTS))
    format_spec = ".0f" if expression.type.base == "int" else ".6g"
    pending = [format(element, format_spec) for element in elements][::-1]

    def format_nested(sizes: Sequence[int]) -> str:
        if not sizes:
            return pending.pop()
        items: list[str] = []
        while pending and len(items) < sizes[0]:
            items.append(format_nested(sizes[1:]))
        return f"[{','.join(items + ['...'] * (len(items) < sizes[0]))}]"

    return "[]" if 0 in shape else format_nested(shape)
