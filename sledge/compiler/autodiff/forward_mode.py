"""Forward-mode differentiation of statements in many directions at once, for the sensitivities of ODEs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..ir.buffers import Buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, Source, as_expr, make_load, select, sum_exprs, to_real
from ..ir.finiteness import DataSingularities
from ..ir.opcodes import Opcode
from ..ir.statements import DeclareStmt, LapackCallStmt, Stmt, StoreStmt, walk_statements
from .activity import find_dependent_buffers
from .chain_rule import propagate_adjoint

TangentGetter = Callable[[Expr, Expr], Expr]
"""Maps the index of a buffer's element, and a direction, to the derivative of that element."""


def _multiply_tangent(partial: Expr, tangent: Expr) -> Expr:
    """Return the product, in which an exact zero masks a factor that is not finite.

    Such a factor belongs to another direction, or to an untaken arm of a select.
    """
    if partial.is_constant:
        return partial * tangent
    if tangent.opcode is Opcode.SELECT and tangent is to_real(condition := tangent.args[0]):
        return select(condition, partial, 0.0)
    # Two selects vectorize better than one with a compound condition.
    return select(partial.equals(0), 0.0, select(tangent.equals(0), 0.0, partial * tangent))


class ForwardDifferentiator:
    """Emits `body` together with the tangents of its variables in `direction_count` directions.

    `seeds` gives the tangents of the input buffers. An element's tangents are contiguous, so each store adds
    one vectorizable loop over the directions, in which its partial derivatives are invariant.
    """

    def __init__(
        self,
        builder: IrBuilder,
        body: Sequence[Stmt],
        direction_count: Expr,
        seeds: Mapping[Buffer, TangentGetter],
    ) -> None:
        self._builder, self._direction_count, self._seeds = builder, direction_count, seeds
        statements = list(walk_statements(body))
        self._active = find_dependent_buffers(statements, seeds)
        self._lapack_outputs = frozenset[Source]().union(
            *(statement.writes for statement in statements if isinstance(statement, LapackCallStmt))
        )
        self._singularities = DataSingularities(tuple(body))
        self._tangent_buffers: dict[Buffer, Buffer] = {}
        builder.emit(*self._differentiate_block(body))

    def get_tangent(self, value: Expr, direction: Expr) -> Expr:
        """Return the derivative of the real `value` in `direction`."""
        partials = propagate_adjoint(
            value, as_expr(1.0), self._active, self._singularities, is_speculative=False
        )
        terms = []
        for load, partial in partials.items():
            if seed := self._seeds.get(load.buffer):
                tangent = seed(load.index, direction)
            else:
                offset = load.index * self._direction_count + direction
                tangent = make_load(self._get_tangent_buffer(load.buffer), offset)
            terms.append(_multiply_tangent(partial, tangent))
        return sum_exprs(terms)

    def _get_tangent_buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self._tangent_buffers:
            count = self._direction_count
            capacity = (
                buffer.capacity * count.constant_int
                if buffer.capacity is not None and count.is_constant
                else None
            )
            self._tangent_buffers[buffer] = Buffer("real", capacity)
        return self._tangent_buffers[buffer]

    def _differentiate_block(self, body: Sequence[Stmt]) -> list[Stmt]:
        """Return `body` with each tangent update before its statement, which may overwrite its operands."""
        builder = self._builder
        with builder.capture_statements() as result:
            for statement in body:
                if isinstance(statement, DeclareStmt) and statement.buffer in self._active:
                    builder.emit(self._declare_tangents(statement))
                elif isinstance(statement, StoreStmt) and statement.buffer in self._active:
                    with builder.emit_loop(self._direction_count) as direction:
                        tangent_store = replace(
                            statement,
                            buffer=self._get_tangent_buffer(statement.buffer),
                            index=statement.index * self._direction_count + direction,
                            value=self.get_tangent(statement.value, direction),
                        )
                        builder.emit(tangent_store)
                builder.emit(statement.map_bodies(self._differentiate_block))
        return result

    def _declare_tangents(self, declaration: DeclareStmt) -> DeclareStmt:
        """Return the declaration of the tangents. They are zero where no store initializes an element."""
        buffer = declaration.buffer
        return replace(
            declaration,
            buffer=self._get_tangent_buffer(buffer),
            length=self._direction_count * (1 if buffer.is_scalar else declaration.length),
            fill="zero" if declaration.fill or buffer in self._lapack_outputs else None,
        )
