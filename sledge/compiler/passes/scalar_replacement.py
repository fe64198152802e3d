"""Scalar replacement of aggregates: splits a small array that has only constant indices into scalars."""

import math
from collections.abc import Callable
from dataclasses import replace

from ..ir.buffers import Buffer
from ..ir.dependence import find_access_indices
from ..ir.expressions import ZERO, Expr, LoadExpr, make_load
from ..ir.rewriting import make_rewriter
from ..ir.statements import (
    Body,
    DeclareStmt,
    Stmt,
    StoreStmt,
    WriteStmt,
    make_definition,
    transform_blocks,
    transform_statements,
)

_MAX_ARRAY_ELEMENTS = 32


def scalarize_arrays(body: Body) -> Body:
    """Replace each small local array whose indices are all constant with one scalar for each index."""
    return transform_blocks(body, _scalarize_in_block)


def _scalarize_in_block(body: Body) -> Body:
    """Apply scalar replacement to the arrays that `body` itself declares."""
    for declaration in [statement for statement in body if type(statement) is DeclareStmt]:
        buffer = declaration.buffer
        if buffer.is_scalar or not buffer.is_local or not 0 < (buffer.capacity or 0) <= _MAX_ARRAY_ELEMENTS:
            continue
        indices = find_access_indices(
            buffer, [statement for statement in body if statement.uses_buffer(buffer)]
        )
        if all(index.is_constant for index in indices):
            scalars = {index: buffer.make_element_scalar() for index in indices}
            declarations = [
                statement
                for scalar in scalars.values()
                for statement in declare_element_scalar(declaration, scalar)
            ]
            body = (*declarations, *scalarize_buffer(body, buffer, scalars.__getitem__))
    return body


def declare_element_scalar(array_declaration: DeclareStmt, scalar: Buffer) -> Body:
    """Return statements that declare `scalar` with the initial value of an element of the declared array."""
    if array_declaration.fill:
        return make_definition(scalar, math.nan if array_declaration.fill == "nan" else 0)
    return (DeclareStmt(scalar),)


def scalarize_buffer(body: Body, buffer: Buffer, get_scalar: Callable[[Expr], Buffer]) -> Body:
    """Replace each access to `buffer[index]` in `body` with `get_scalar(index)`, and drop the declaration."""

    def replace_load(node: Expr) -> Expr | None:
        if isinstance(node, LoadExpr) and node.buffer is buffer:
            return make_load(get_scalar(node.index))
        return None if buffer in node.reads else node

    rewrite = make_rewriter(replace_load)

    def rewrite_statement(statement: Stmt) -> Body:
        if isinstance(statement, WriteStmt) and statement.buffer is buffer:
            if isinstance(statement, DeclareStmt):
                return ()
            if isinstance(statement, StoreStmt):
                statement = replace(statement, buffer=get_scalar(statement.index), index=ZERO)
            else:
                statement = replace(statement, buffer=get_scalar(ZERO))
        return (statement.map_expressions(rewrite),)

    return transform_statements(body, rewrite_statement, lambda statement: statement.uses_buffer(buffer))
