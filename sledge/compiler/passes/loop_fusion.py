"""Loop fusion with array contraction: merges the loops that use a local array, which becomes a scalar."""

from dataclasses import replace

from ..ir.dependence import find_access_indices, get_stride, has_independent_iterations
from ..ir.statements import JACOBIAN, TARGET, Body, DeclareStmt, ForStmt, Stmt, transform_blocks
from .scalar_replacement import declare_element_scalar, scalarize_buffer


def fuse_loops(body: Body) -> Body:
    """Fuse loops in every block of `body`, wherever that eliminates a local array."""
    return transform_blocks(body, _fuse_in_block)


def _fuse_in_block(body: Body) -> Body:
    """Try to contract each local array that `body` itself declares."""
    for declaration in [statement for statement in body if type(statement) is DeclareStmt]:
        if not declaration.buffer.is_scalar and declaration.buffer.is_local:
            body = _try_contract_array(body, declaration) or body
    return body


def _try_contract_array(body: Body, declaration: DeclareStmt) -> Body | None:
    """Fuse the loops that use the declared array and replace it with a scalar; return None if illegal."""
    buffer = declaration.buffer
    statements = [statement for statement in body if statement is not declaration]
    use_indices = [index for index, statement in enumerate(statements) if statement.uses_buffer(buffer)]
    loops = [statement for index in use_indices if isinstance(statement := statements[index], ForStmt)]
    if (
        not loops
        or len(loops) < len(use_indices)
        or any(loop.trip_count is not loops[0].trip_count for loop in loops)
    ):
        return None
    # The fused loop replaces the last loop, so the others must commute with the statements in between.
    for index in use_indices[:-1]:
        crossed = (
            statements[later] for later in range(index + 1, use_indices[-1]) if later not in use_indices
        )
        if any(_has_dependence(statements[index], statement) for statement in crossed):
            return None
    loop_index = loops[-1].induction_variable.value
    fused_body = tuple(statement for loop in loops for statement in loop.instantiate_body(loop_index))
    fused = replace(loops[-1], body=fused_body)
    access_indices = find_access_indices(buffer, fused.body)
    if len(access_indices) != 1 or not get_stride(access_indices[0], loop_index, fused.writes):
        return None
    if len(loops) > 1 and not has_independent_iterations(fused):
        return None
    scalar = buffer.make_element_scalar()
    contracted = (
        *declare_element_scalar(declaration, scalar),
        *scalarize_buffer(fused.body, buffer, lambda _: scalar),
    )
    statements[use_indices[-1]] = replace(fused, body=_fuse_in_block(contracted))
    return tuple(statement for index, statement in enumerate(statements) if index not in use_indices[:-1])


def _has_dependence(first: Stmt, second: Stmt) -> bool:
    """Return whether two statements cannot be reordered. Target and Jacobian accumulations commute."""
    common_writes = (first.writes & second.writes) - {TARGET, JACOBIAN}
    return bool(common_writes or first.writes & second.reads or first.reads & second.writes)
