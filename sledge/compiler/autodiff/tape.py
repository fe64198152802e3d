"""The autodiff tape: the storage in which the forward sweep saves values for the reverse sweep."""

from dataclasses import dataclass, field

from sledge.density import FATAL
from sledge.frontend.stan.ast import Location
from sledge.spec.compiler_limits import MAX_DYNAMIC_ELEMENTS

from ..ir.buffers import Buffer, DType, make_scalar_buffer
from ..ir.expressions import Expr, Source, convert_dtype, make_load, maximum
from ..ir.statements import (
    TAPE_STACK,
    CheckSite,
    CheckStmt,
    DeclareStmt,
    ForStmt,
    Stmt,
    make_accumulation,
    make_definition,
    make_store,
)

STACK_POINTER = make_scalar_buffer("int")
"""The number of values on `TAPE_STACK`."""

_TAPE_OVERFLOW = CheckSite(
    FATAL, Location(1, 1), f"the gradient needs a tape of more than {MAX_DYNAMIC_ELEMENTS} values"
)
_MAX_RAGGED_ELEMENTS = 2**22
"""The largest indexed tape that is sized from the upper bounds of variable trip counts."""


@dataclass
class TapeStatements:
    """The statements that carry values from one forward statement to its adjoint."""

    before: list[Stmt] = field(default_factory=list)
    """Run before the forward statement."""
    after: list[Stmt] = field(default_factory=list)
    """Run after the forward statement."""
    reload: list[Stmt] = field(default_factory=list)
    """Run before the adjoint statements."""


@dataclass(frozen=True)
class Tape:
    """The tape outside any reversed loop, where a scalar holds each saved value."""

    induction_variables: frozenset[Source]
    """The variables of the enclosing loops that the reverse sweep runs backward."""

    def save_value(self, value: Expr, statements: TapeStatements) -> Expr:
        """Add code that saves `value` to `statements`, and return the reverse sweep's expression for it."""
        copy = make_scalar_buffer(_get_storage_dtype(value))
        statements.before += make_definition(copy, value)
        return convert_dtype(make_load(copy), value.dtype)

    def enter_loop(self, loop: ForStmt, declarations: list[Stmt]) -> Tape:
        """Return the tape for the body of `loop`. It adds to `declarations`, which must precede the loop."""
        variable = loop.induction_variable
        return IndexedTape(frozenset((variable,)), variable.value, maximum(loop.trip_count, 0), declarations)


SCALAR_TAPE = Tape(frozenset())


@dataclass(frozen=True)
class StackTape(Tape):
    """A tape that pushes and pops values, for loops whose trip counts are not known in advance."""

    def save_value(self, value: Expr, statements: TapeStatements) -> Expr:
        # The push follows the statement, because the statement may push values itself.
        copy = super().save_value(value, statements)
        top = make_load(STACK_POINTER)
        statements.after += [
            CheckStmt(top < MAX_DYNAMIC_ELEMENTS, _TAPE_OVERFLOW),
            make_store(TAPE_STACK, top, copy),
            make_accumulation(STACK_POINTER, 0, 1),
        ]
        popped = make_scalar_buffer(_get_storage_dtype(value))
        statements.reload[:0] = [
            make_accumulation(STACK_POINTER, 0, -1),
            *make_definition(popped, make_load(TAPE_STACK, top)),
        ]
        return convert_dtype(make_load(popped), value.dtype)

    def enter_loop(self, loop: ForStmt, declarations: list[Stmt]) -> Tape:
        return StackTape(self.induction_variables | {loop.induction_variable})


@dataclass(frozen=True)
class IndexedTape(Tape):
    """A tape with an array for each saved value, indexed by iteration, so both sweeps can be vectorized."""

    index: Expr
    """The flat index of the current iteration of the loop nest."""
    length: Expr
    declarations: list[Stmt]

    def save_value(self, value: Expr, statements: TapeStatements) -> Expr:
        is_static = self.length.is_constant or self.length.high <= _MAX_RAGGED_ELEMENTS
        array = Buffer(_get_storage_dtype(value), int(self.length.high) if is_static else None)
        self.declarations.append(DeclareStmt(array, self.length))
        statements.before.append(make_store(array, self.index, value))
        return convert_dtype(make_load(array, self.index), value.dtype)

    def enter_loop(self, loop: ForStmt, declarations: list[Stmt]) -> Tape:
        variables, max_trip_count = (
            self.induction_variables | {loop.induction_variable},
            int(loop.trip_count.high),
        )
        if loop.trip_count.is_constant or self.length.high * max_trip_count <= _MAX_RAGGED_ELEMENTS:
            index = self.index * max_trip_count + loop.induction_variable.value
            return IndexedTape(variables, index, self.length * max_trip_count, self.declarations)
        return StackTape(variables)


def _get_storage_dtype(value: Expr) -> DType:
    """Return the dtype of a buffer that can hold `value`. A bool is stored as an int."""
    return "real" if value.dtype == "real" else "int"
