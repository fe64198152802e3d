"""Lookup tables: evaluates an expensive function of array elements once for each element, ahead of a loop.

For example, `log(theta[z[n]])` over many observations becomes a load from a table of logarithms.
"""

from dataclasses import replace

from ..ir.buffers import Buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, LoadExpr, make_load
from ..ir.opcodes import Opcode
from ..ir.rewriting import make_rewriter, walk_nodes
from ..ir.statements import Body, ForStmt, rewrite_expressions

_MIN_USES_PER_ENTRY = 3


def build_lookup_tables(body: Body) -> Body:
    """Tabulate the calls and divisions that constant-length loops repeat on few distinct operands."""
    builder = IrBuilder()
    for statement in body:
        if isinstance(statement, ForStmt) and statement.trip_count.is_constant:
            statement = _tabulate_loop(statement, builder)
        builder.emit(statement.map_bodies(build_lookup_tables))
    return tuple(builder.statements)


def _tabulate_loop(loop: ForStmt, builder: IrBuilder) -> ForStmt:
    """Emit the tables for `loop` to `builder`, and return the loop rewritten to load from them."""

    def tabulate_node(node: Expr) -> Expr | None:
        if not node.is_expensive or node.is_data_only:
            return node
        if node.opcode not in (Opcode.CALL, Opcode.DIV) or (index := _find_sole_index(node, loop)) is None:
            return None
        if node.opcode is Opcode.DIV and loop.induction_variable in index.reads:
            return None  # A division is cheaper than a second gather.
        entry_count = int(index.high - index.low) + 1
        uses_per_iteration = entry_count if loop.induction_variable not in index.reads else 1
        if entry_count * _MIN_USES_PER_ENTRY > loop.trip_count.constant_int * uses_per_iteration:
            return None
        # Speculative, because an entry that the loop never loads may be NaN and must not reach the gradient.
        table = Buffer("real", entry_count, is_speculative=True, is_write_once=True)
        builder.declare_buffer(table)
        with builder.emit_loop(entry_count) as entry:
            builder.emit_store(table, make_rewriter({index: entry + int(index.low)}.get)(node), entry)
        return make_load(table, index - int(index.low))

    return replace(loop, body=rewrite_expressions(loop.body, make_rewriter(tabulate_node)))


def _find_sole_index(value: Expr, loop: ForStmt) -> Expr | None:
    """Return the one index through which `value` varies in `loop`, or None if there is no such index.

    All varying operands must be in-bounds loads, at that index, of arrays that `loop` does not write.
    """

    def is_varying(node: Expr) -> bool:
        return not loop.writes.isdisjoint(node.reads)

    indices = set()
    for node in walk_nodes([value], lambda node: is_varying(node) and not isinstance(node, LoadExpr)):
        if isinstance(node, LoadExpr) and is_varying(node):
            if node.buffer in loop.writes or not node.buffer.is_in_bounds(node.index):
                return None
            indices.add(node.index)
        elif is_varying(node) and not node.args:
            return None
    return indices.pop() if len(indices) == 1 else None
