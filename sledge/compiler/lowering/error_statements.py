"""Lowering of `reject` and `fatal_error`.

The message is a compile-time format string, with a placeholder for each run-time number.
"""

from collections.abc import Sequence

from sledge.density import MAX_ERROR_VALUES
from sledge.frontend.stan import ast

from ..ir.builder import IrBuilder
from ..ir.expressions import TRUE, Expr, as_expr
from ..ir.values import Value


def lower_error_statement(
    builder: IrBuilder, statement: ast.MessageStatement, parts: Sequence[str | Value]
) -> None:
    """Emit the failing check of a `reject` or `fatal_error` statement, with `parts` as its message.

    A check reports a limited number of values. Scalars take precedence, and containers share the remainder
    equally.
    """
    emit_check = builder.reject_unless if statement.keyword == "reject" else builder.require
    values = [part for part in parts if isinstance(part, Value)]
    containers = [value for value in values if value.shape]
    scalar_count = len(values) - len(containers)
    max_elements = max(MAX_ERROR_VALUES - scalar_count, 0) // len(containers) if containers else 0
    # With run-time sizes, the first of these messages whose elements all exist is reported.
    for element_limit in range(max_elements, -1, -1):
        template, numbers, elements_exist = "", list[Expr](), TRUE
        for part in parts:
            if isinstance(part, str):
                template += part.replace("{", "{{").replace("}", "}}")
            elif part.shape:
                count = min(element_limit, int(part.size.high))
                is_truncated = part.size.high > count and (
                    element_limit == max_elements or len(containers) > 1
                )
                template += f"[{', '.join(['{}'] * count + ['...'] * is_truncated)}]"
                numbers += [get_row_major_element(part, as_expr(index)) for index in range(count)]
                elements_exist &= part.size >= count
            else:
                template += "{}" if len(numbers) < MAX_ERROR_VALUES else "..."
                numbers.append(part.at())
        emit_check(~elements_exist, template, *numbers[:MAX_ERROR_VALUES])
        if elements_exist is TRUE:
            break


def get_row_major_element(value: Value, flat_index: Expr) -> Expr:
    """Return the element of `value` at `flat_index` in row-major order, the order in which Stan prints."""
    index = []
    for size in value.shape[:0:-1]:
        index.append(flat_index % size)
        flat_index //= size
    return value.at(flat_index, *index[::-1])
