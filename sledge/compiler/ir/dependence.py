"""Loop dependence analysis: invariants, strides, reductions and loop-carried dependences."""

import math
from collections.abc import Iterable

from .buffers import Buffer
from .expressions import BufferExpr, Expr, InductionExpr, LoadExpr, Source, get_affine_form, make_affine
from .rewriting import walk_nodes
from .statements import (
    ForStmt,
    ResizeStmt,
    Stmt,
    StoreStmt,
    WhileStmt,
    collect_frequent_expressions,
    walk_statements,
)


def find_loop_invariants(loop: ForStmt | WhileStmt) -> list[Expr]:
    """Return the maximal loop-invariant subexpressions in the body of `loop`, excluding constants."""

    def is_varying(node: Expr) -> bool:
        return not loop.writes.isdisjoint(node.reads)

    nodes = walk_nodes(collect_frequent_expressions(loop.body), is_varying)
    return [node for node in nodes if node.reads and not is_varying(node)]


def find_access_indices(buffer: Buffer, body: Iterable[Stmt]) -> list[Expr]:
    """Return the distinct indices at which `body` loads or stores `buffer`."""
    statements = list(walk_statements(body))
    roots = (expression for statement in statements for expression in statement.expressions)
    # A reference to the entire buffer (its address or length) counts as an access at an unknown index.
    load_indices = [
        node.index if isinstance(node, LoadExpr) else node
        for node in walk_nodes(roots, lambda node: buffer in node.reads)
        if isinstance(node, BufferExpr) and node.buffer is buffer
    ]
    store_indices = [
        store.index for store in statements if isinstance(store, StoreStmt) and store.buffer is buffer
    ]
    return list(dict.fromkeys(load_indices + store_indices))


def get_stride(index: Expr, loop_index: Expr, varying_sources: frozenset[Source]) -> int | None:
    """Return the coefficient of `loop_index` in `index`, or None if another term reads `varying_sources`."""
    atoms, _ = get_affine_form(index)
    stride = atoms.pop(loop_index, 0)
    return stride if all(varying_sources.isdisjoint(atom.reads) for atom in atoms) else None


def find_reduction_buffers(loop: ForStmt) -> frozenset[Source]:
    """Return the outer buffers that `loop` only accumulates into, and never reads or overwrites."""
    overwritten = (
        statement.writes
        for statement in walk_statements(loop.body)
        if not statement.bodies and not (isinstance(statement, StoreStmt) and statement.is_accumulation)
    )
    return loop.writes.difference(loop.reads, *overwritten)


def has_independent_iterations(loop: ForStmt) -> bool:
    """Return whether the iterations of `loop` give the same result in any order, up to rounding."""
    if any(isinstance(statement, ResizeStmt) for statement in walk_statements(loop.body)):
        return False
    buffers = loop.outer_writes - find_reduction_buffers(loop)
    return all(
        _has_no_loop_carried_dependence(find_access_indices(buffer, loop.body), loop) for buffer in buffers
    )


def _has_no_loop_carried_dependence(indices: list[Expr], loop: ForStmt) -> bool:
    """Return whether distinct iterations of `loop` provably access distinct elements through `indices`."""
    loop_index = loop.induction_variable.value
    access_patterns, inner_offsets = set(), []
    for index in indices:
        atoms, constant = get_affine_form(index)
        stride = atoms.pop(loop_index, 0)
        inner_atoms = {atom: scale for atom, scale in atoms.items() if not loop.writes.isdisjoint(atom.reads)}
        if not all(isinstance(atom, InductionExpr) for atom in inner_atoms):
            return False
        invariant_base = make_affine(item for item in atoms.items() if item[0] not in inner_atoms)
        access_patterns.add((stride, invariant_base))
        inner_offsets.append(make_affine(inner_atoms.items(), constant))
    if len(access_patterns) != 1 or not (distance := abs(access_patterns.pop()[0])):
        return False
    # Range test: the elements of one iteration span less than one stride.
    if max(offset.high for offset in inner_offsets) - min(offset.low for offset in inner_offsets) < distance:
        return True
    # GCD test: they are further apart than all iterations together advance.
    forms = [get_affine_form(offset) for offset in inner_offsets]
    gaps = [gap for atoms, constant in forms for gap in (*atoms.values(), constant - forms[0][1])]
    return math.gcd(*gaps) >= distance * loop.trip_count.high
