"""Reverse-mode differentiation of statements.

Each statement yields code for the forward sweep and for the reverse sweep. If its only active output is the
target and nothing later overwrites its inputs, its adjoint code is fused into the forward sweep, so most
likelihoods take one loop and no tape. Any other statement saves the values that later statements overwrite,
and its adjoint code runs in the reverse sweep.
"""

from collections.abc import Mapping
from dataclasses import replace

from sledge.density import JACOBIAN_WEIGHT

from ..ir.buffers import Buffer, make_scalar_buffer
from ..ir.expressions import Expr, InductionVariable, Source, as_expr, make_length, make_load
from ..ir.finiteness import DataSingularities
from ..ir.opcodes import Opcode
from ..ir.rewriting import make_rewriter
from ..ir.statements import (
    HEADER,
    JACOBIAN,
    TARGET,
    Body,
    DeclareStmt,
    ForStmt,
    IfStmt,
    Stmt,
    StoreStmt,
    WhileStmt,
    make_accumulation,
    make_definition,
    make_store,
    simplify_statement,
    walk_statements,
)
from .activity import find_dependent_buffers
from .chain_rule import propagate_adjoint
from .tape import SCALAR_TAPE, STACK_POINTER, StackTape, Tape, TapeStatements

_Sweeps = tuple[list[Stmt], list[Stmt]]
"""The statements of the forward sweep and of the reverse sweep."""
_SEEDS = {TARGET: as_expr(1.0), JACOBIAN: make_load(HEADER, JACOBIAN_WEIGHT)}
"""The adjoints of the outputs."""


def differentiate_body(body: Body, gradient_buffers: Mapping[Buffer, Buffer]) -> Body:
    """Return code that runs `body` and adds the gradient for each input to `gradient_buffers[input]`."""
    differentiator = _Differentiator(body, gradient_buffers)
    forward, reverse = differentiator.differentiate_block(body, frozenset(), SCALAR_TAPE)
    return (*make_definition(STACK_POINTER, 0), *forward, *reverse)


def _create_adjoint_buffers(body: Body, gradient_buffers: Mapping[Buffer, Buffer]) -> dict[Source, Buffer]:
    """Run activity analysis: map each buffer that may depend on an input to a buffer for its adjoint."""
    stores = (
        statement
        for statement in walk_statements(body)
        if isinstance(statement, StoreStmt) and statement.buffer not in _SEEDS
    )
    return {
        buffer: gradient_buffers.get(buffer) or Buffer("real", buffer.capacity, buffer.is_scalar)
        for buffer in find_dependent_buffers(stores, gradient_buffers)
        if isinstance(buffer, Buffer)
    }


def _get_clobbered_buffers(statement: Stmt) -> frozenset[Source]:
    """Return the buffers whose earlier values `statement` may overwrite or take out of scope."""
    buffers = (source for source in statement.writes if isinstance(source, Buffer))
    return statement.local_buffers.union(buffer for buffer in buffers if not buffer.is_write_once)


class _Differentiator:
    """Builds the two sweeps of one body.

    In every method, `clobbered` is the set of buffers that change between the end of the forward code and the
    start of its adjoint code.
    """

    def __init__(self, body: Body, gradient_buffers: Mapping[Buffer, Buffer]) -> None:
        self._adjoints = _create_adjoint_buffers(body, gradient_buffers)
        self._active = frozenset(self._adjoints)
        self._singularities = DataSingularities(body)

    def differentiate_block(self, body: Body, clobbered: frozenset[Source], tape: Tape) -> _Sweeps:
        """Return the forward and reverse sweeps of `body`, which saves its values on `tape`."""
        sweeps = []
        for statement in reversed(body):
            sweeps.append(self._differentiate_statement(statement, clobbered, tape))
            clobbered |= _get_clobbered_buffers(statement)
        forward = [statement for statements, _ in reversed(sweeps) for statement in statements]
        reverse = [statement for _, statements in sweeps for statement in statements]
        if tape is not SCALAR_TAPE:
            # All iterations share the block's variables, so each reverse iteration zeroes their adjoints.
            saves, declarations = TapeStatements(), list[Stmt]()
            for statement in body:
                if type(statement) is DeclareStmt and statement.buffer in self._active:
                    declarations += self._declare_adjoint(
                        statement, _save_length(statement.buffer, tape, saves)
                    )
            forward += saves.before + saves.after
            reverse = saves.reload + declarations + reverse
        return forward, reverse

    def _differentiate_statement(self, statement: Stmt, clobbered: frozenset[Source], tape: Tape) -> _Sweeps:
        """Return the sweeps of `statement`. An inactive or fused statement has an empty reverse sweep."""
        if isinstance(statement, DeclareStmt):
            if tape is SCALAR_TAPE and statement.buffer in self._active:
                return [statement, *self._declare_adjoint(statement, statement.length)], []
            return [statement], []
        inputs = (statement.reads & self._active) - statement.local_buffers
        outputs = (statement.writes & self._active) - statement.local_buffers
        if not outputs and (not inputs or statement.writes.isdisjoint(_SEEDS)):
            return [statement], []
        if not outputs and inputs.isdisjoint(clobbered):
            return self._fuse_adjoint(statement), []
        saves = TapeStatements()
        clobbered |= _get_clobbered_buffers(statement)
        if isinstance(statement, StoreStmt):
            forward, reverse = (
                list[Stmt]([statement]),
                self._build_store_adjoint(statement, clobbered, tape, saves),
            )
        else:
            forward, reverse = self._differentiate_control_flow(statement, clobbered, tape, saves)
        simplified = [result for adjoint in reverse for result in simplify_statement(adjoint)]
        return [*saves.before, *forward, *saves.after], saves.reload + simplified

    def _fuse_adjoint(self, statement: Stmt) -> list[Stmt]:
        """Return `statement` with its adjoint code directly after it, or at the end of each of its blocks."""
        if isinstance(statement, StoreStmt):
            return [
                statement,
                *self._build_store_adjoint(statement, frozenset(), SCALAR_TAPE, TapeStatements()),
            ]

        def concatenate_sweeps(body: Body) -> list[Stmt]:
            forward, reverse = self.differentiate_block(body, frozenset(), SCALAR_TAPE)
            return forward + reverse

        return [statement.map_bodies(concatenate_sweeps)]

    def _declare_adjoint(self, declaration: DeclareStmt, length: Expr) -> Body:
        """Return statements that declare the zero-filled adjoint of the declared buffer."""
        adjoint = self._adjoints[declaration.buffer]
        if adjoint.is_scalar:
            return make_definition(adjoint, 0.0)
        return (replace(declaration, buffer=adjoint, length=length, fill="zero"),)

    def _build_store_adjoint(
        self, store: StoreStmt, clobbered: frozenset[Source], tape: Tape, saves: TapeStatements
    ) -> list[Stmt]:
        """Return statements that propagate the adjoint of the stored element to the loads in its value.

        Clobbered subexpressions, and expensive ones that vary in a reversed loop, are saved on `tape`. All
        others are recomputed.
        """
        incoming_adjoint = make_scalar_buffer("real")

        def save_if_needed(node: Expr) -> Expr | None:
            if incoming_adjoint in node.reads or node.opcode in (Opcode.NEG, Opcode.NOT):
                return None
            is_clobbered = not clobbered.isdisjoint(node.reads)
            if is_clobbered or (node.is_expensive and not tape.induction_variables.isdisjoint(node.reads)):
                return tape.save_value(node, saves)
            return node

        restore = make_rewriter(save_if_needed)
        reverse: list[Stmt] = []
        seed = _SEEDS.get(store.buffer, make_load(incoming_adjoint))
        if store.buffer not in _SEEDS:
            adjoint, index = self._adjoints[store.buffer], restore(store.index)
            reverse += make_definition(incoming_adjoint, make_load(adjoint, index))
            if not (store.is_accumulation or store.buffer.is_write_once):
                reverse.append(make_store(adjoint, index, 0.0))
        increments = propagate_adjoint(
            store.value, seed, self._active, self._singularities, is_speculative=store.buffer.is_speculative
        )
        for load, increment in increments.items():
            reverse.append(
                make_accumulation(self._adjoints[load.buffer], restore(load.index), restore(increment))
            )
        return reverse

    def _differentiate_control_flow(
        self, statement: Stmt, clobbered: frozenset[Source], tape: Tape, saves: TapeStatements
    ) -> _Sweeps:
        """Return the sweeps of a branch or loop. A `while` counts its iterations and reverses as a `for`."""

        def restore_value(value: Expr) -> Expr:
            return value if clobbered.isdisjoint(value.reads) else tape.save_value(value, saves)

        if isinstance(statement, IfStmt):
            arms = {body: self.differentiate_block(body, clobbered, tape) for body in statement.bodies}
            forward_if = statement.map_bodies(lambda body: arms[body][0])
            reverse_if = replace(statement, condition=restore_value(statement.condition)).map_bodies(
                lambda body: arms[body][1]
            )
            return [forward_if], [reverse_if]
        if isinstance(statement, ForStmt):
            declarations: list[Stmt] = []
            forward, reverse = self.differentiate_block(
                statement.body, clobbered, tape.enter_loop(statement, declarations)
            )
            trip_count = restore_value(statement.trip_count)
            reverse_loop = ForStmt(statement.induction_variable, trip_count, tuple(reverse), is_reversed=True)
            return [*declarations, replace(statement, body=tuple(forward))], [reverse_loop]
        assert isinstance(statement, WhileStmt)
        forward, reverse = self.differentiate_block(
            statement.body, clobbered, StackTape(tape.induction_variables)
        )
        iteration_counter, counter_saves = make_scalar_buffer("int"), TapeStatements()
        trip_count = tape.save_value(make_load(iteration_counter), counter_saves)
        saves.after += counter_saves.before + counter_saves.after
        saves.reload += counter_saves.reload
        counting_loop = replace(statement, body=(*forward, make_accumulation(iteration_counter, 0, 1)))
        return [*make_definition(iteration_counter, 0), counting_loop], [
            ForStmt(InductionVariable(trip_count), trip_count, tuple(reverse))
        ]


def _save_length(buffer: Buffer, tape: Tape, saves: TapeStatements) -> Expr:
    """Return the length that `buffer` has at the end of its block, saved on `tape` unless it is constant."""
    if buffer.capacity is not None:
        return as_expr(buffer.capacity)
    return tape.save_value(make_length(buffer), saves)
