"""Statement nodes. Control flow is structured, and a buffer is scoped to the block that declares it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

from sledge.density import HEADER_SIZE
from sledge.frontend.stan.ast import Location
from sledge.spec.compiler_limits import MAX_DYNAMIC_ELEMENTS

from .buffers import ArgumentSlice, Buffer, make_scalar_buffer
from .expressions import (
    FALSE,
    TRUE,
    ZERO,
    BufferExpr,
    Expr,
    InductionVariable,
    Operand,
    Source,
    as_expr,
    convert_dtype,
    make_load,
)
from .opcodes import Opcode
from .rewriting import make_substitution

TARGET = make_scalar_buffer("real")
"""The log density accumulator (Stan's `target`), which an entry point returns."""
JACOBIAN = make_scalar_buffer("real")
"""The accumulator of the log Jacobian determinant of the constraining transforms."""
HEADER = Buffer("real", HEADER_SIZE, is_immutable=True, argument_slice=ArgumentSlice("workspace", 0))
"""The workspace header that `sledge.density` defines."""
RANDOM_STATE = make_scalar_buffer("int")
"""A token that every RNG call reads and writes, so that no pass reorders the calls."""
TAPE_STACK = Buffer("real", MAX_DYNAMIC_ELEMENTS)
"""The autodiff tape for loops whose trip counts are unknown on entry."""

_MAX_REASSOCIATED_CONSTANT = 1e3


@dataclass(frozen=True, eq=False)
class Stmt:
    """An immutable statement, which compares by identity."""

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        """The statement's direct operands, excluding those of nested statements."""
        return ()

    @property
    def bodies(self) -> tuple[Body, ...]:
        """The nested blocks."""
        return ()

    @cached_property
    def reads(self) -> frozenset[Source]:
        """The sources that it or a nested statement reads. An accumulation does not read its buffer."""
        direct = (expression.reads for expression in self.expressions)
        return frozenset().union(*direct, *(nested.reads for body in self.bodies for nested in body))

    @cached_property
    def writes(self) -> frozenset[Source]:
        """The buffers that it or a nested statement declares or modifies, and its induction variables."""
        return frozenset().union(*(nested.writes for body in self.bodies for nested in body))

    @cached_property
    def local_buffers(self) -> frozenset[Source]:
        """The buffers declared in nested blocks, which are out of scope after the statement."""
        children = [nested for body in self.bodies for nested in body]
        declared = (child.buffer for child in children if type(child) is DeclareStmt)
        return frozenset(declared).union(*(child.local_buffers for child in children))

    def uses_buffer(self, buffer: Buffer) -> bool:
        """Return whether it or a nested statement reads or writes `buffer`."""
        return buffer in self.reads or buffer in self.writes

    def map_expressions(self, rewrite: Callable[[Expr], Expr]) -> Self:
        """Apply `rewrite` to the direct operands. Return `self` if none changes."""
        if all(rewrite(expression) is expression for expression in self.expressions):
            return self
        changes: dict[str, Any] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Expr):
                changes[field.name] = rewrite(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], Expr):
                changes[field.name] = tuple(rewrite(item) for item in value)
        return replace(self, **changes)

    def map_bodies(self, rewrite: Callable[[Body], Iterable[Stmt]]) -> Self:
        """Apply `rewrite` to each nested block. Return `self` if none changes."""
        names = ("body", "else_body")[: len(self.bodies)]
        changes: dict[str, Any] = {name: tuple(rewrite(getattr(self, name))) for name in names}
        return self if tuple(changes.values()) == self.bodies else replace(self, **changes)


Body = tuple[Stmt, ...]


@dataclass(frozen=True, eq=False)
class WriteStmt(Stmt):
    """The base of the statements that declare or modify `buffer`."""

    buffer: Buffer

    @cached_property
    def writes(self) -> frozenset[Source]:
        return frozenset((self.buffer,))


@dataclass(frozen=True, eq=False)
class DeclareStmt(WriteStmt):
    """Brings `buffer` into scope, with `length` elements if it is an array. `fill` initializes them."""

    length: Expr = ZERO
    fill: Literal["zero", "nan"] | None = None

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.length,)


@dataclass(frozen=True, eq=False)
class ResizeStmt(DeclareStmt):
    """Allocates a buffer that an enclosing block declared before its length was known."""


@dataclass(frozen=True, eq=False)
class StoreStmt(WriteStmt):
    """`buffer[index] = value`, or `buffer[index] += value` if `is_accumulation`."""

    index: Expr
    value: Expr
    is_accumulation: bool = False

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.index, self.value)


@dataclass(frozen=True, eq=False)
class CallStmt(WriteStmt):
    """Calls an external routine that has side effects, and stores its result in the scalar `buffer`."""

    routine: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class RngCallStmt(CallStmt):
    """Draws from the NumPy distribution that `routine` names."""

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.arguments, make_load(RANDOM_STATE))

    @cached_property
    def writes(self) -> frozenset[Source]:
        return frozenset((self.buffer, RANDOM_STATE))


@dataclass(frozen=True, eq=False)
class LapackCallStmt(CallStmt):
    """Calls a LAPACK or BLAS routine. `buffer` receives LAPACK's `info`."""

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return self.arguments

    @property
    def passed_buffers(self) -> list[Buffer]:
        """The buffers that are passed by address."""
        references = (argument for argument in self.arguments if isinstance(argument, BufferExpr))
        return [reference.buffer for reference in references if reference.opcode is Opcode.ADDRESS]

    @cached_property
    def writes(self) -> frozenset[Source]:
        return frozenset((self.buffer, *(buffer for buffer in self.passed_buffers if not buffer.is_constant)))


@dataclass(frozen=True)
class CheckSite:
    """What a failed check reports. `message` has one `{}` for each of the check's `values`."""

    status: int
    location: Location
    message: str
    is_numerical_failure: bool = False
    """Whether a value could not be computed, so the log density is unknown (NaN) instead of -inf."""


@dataclass(frozen=True, eq=False)
class CheckStmt(Stmt):
    """If `condition` is false, records `site` and `values` in the workspace and exits the entry point."""

    condition: Expr
    site: CheckSite
    values: tuple[Expr, ...] = ()

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition, *self.values)


@dataclass(frozen=True, eq=False)
class IfStmt(Stmt):
    """Executes `body` if `condition` is true, and otherwise `else_body`."""

    condition: Expr
    body: Body
    else_body: Body = ()
    is_rare: bool = False
    """The condition is almost never true, so cost estimates and expression hoisting ignore `body`."""

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body, self.else_body)


@dataclass(frozen=True, eq=False)
class ForStmt(Stmt):
    """A loop over `range(trip_count)`. `trip_count` is evaluated once, on entry, and may be negative."""

    induction_variable: InductionVariable
    trip_count: Expr
    body: Body
    is_reversed: bool = False

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.trip_count,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)

    @cached_property
    def writes(self) -> frozenset[Source]:
        return frozenset((self.induction_variable,)).union(*(nested.writes for nested in self.body))

    @property
    def outer_writes(self) -> set[Buffer]:
        """The buffers that the loop modifies and that are declared outside it."""
        return {source for source in self.writes - self.local_buffers if isinstance(source, Buffer)}

    def instantiate_body(self, index: Expr) -> Body:
        """Return the body with `index` substituted for the induction variable."""
        loop_index = self.induction_variable.value
        if loop_index.is_constant:
            return self.body
        return rewrite_expressions(self.body, make_substitution(self.induction_variable, loop_index, index))


@dataclass(frozen=True, eq=False)
class WhileStmt(Stmt):
    """Executes `body` while `condition`, which is evaluated before each iteration, is true."""

    condition: Expr
    body: Body

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


def make_store(buffer: Buffer, index: Operand, value: Operand) -> StoreStmt:
    """Build `buffer[index] = value`.

    `x = x + y` becomes `x += y`, because accumulations may be reordered and need no tape.
    """
    index, value = as_expr(index), convert_dtype(as_expr(value), buffer.dtype)
    old_value, remainder, addends = make_load(buffer, index), value, []
    while remainder.opcode is Opcode.ADD and buffer in remainder.reads:
        remainder, addend = remainder.args[::-1] if remainder.args[1] is old_value else remainder.args
        addends.append(addend)
    # In `x = x - offset - y`, the first difference may be exact where `offset + y` is not.
    if remainder is old_value and addends and not (len(addends) > 1 and _is_offset(addends[-1])):
        return make_accumulation(buffer, index, sum(addends[-2::-1], addends[-1]))
    return StoreStmt(buffer, index, value)


def _is_offset(addend: Expr) -> bool:
    """Return whether `addend` subtracts a variable, or is a large constant."""
    if addend.is_constant:
        return abs(addend.constant_value) > _MAX_REASSOCIATED_CONSTANT
    return addend.opcode is Opcode.NEG and addend.args[0].opcode is Opcode.LOAD


def make_accumulation(buffer: Buffer, index: Operand, value: Operand) -> StoreStmt:
    """Build `buffer[index] += value`."""
    return StoreStmt(
        buffer, as_expr(index), convert_dtype(as_expr(value), buffer.dtype), is_accumulation=True
    )


def make_definition(buffer: Buffer, value: Operand) -> Body:
    """Build the statements that declare the scalar `buffer` and initialize it to `value`."""
    return (DeclareStmt(buffer), make_store(buffer, 0, value))


def simplify_statement(statement: Stmt) -> Body:
    """Fold constant conditions and trip counts in `statement`. Return no statements if it has no effect."""
    match statement:
        case CheckStmt(condition=condition) if condition is TRUE:
            return ()
        case IfStmt(condition=condition) if condition.is_constant:
            return statement.body if condition is TRUE else statement.else_body
        case IfStmt() | ForStmt() if not any(statement.bodies):
            return ()
        case ForStmt(trip_count=trip_count) if trip_count.high <= 0:
            return ()
        case ForStmt(trip_count=trip_count) if trip_count is as_expr(1):
            return statement.instantiate_body(ZERO)
        case WhileStmt(condition=condition) if condition is FALSE:
            return ()
        case StoreStmt(is_accumulation=True, value=value) if value.is_constant and value.constant_value == 0:
            return ()
    return (statement,)


def transform_statements(
    body: Body, rule: Callable[[Stmt], Iterable[Stmt]], should_visit: Callable[[Stmt], bool] = lambda _: True
) -> Body:
    """Replace each statement of `body` with the simplified result of `rule`, innermost first.

    A statement that `should_visit` rejects is kept unchanged, with everything nested in it.
    """
    result: list[Stmt] = []
    for statement in body:
        if not should_visit(statement):
            result.append(statement)
            continue
        if statement.bodies:
            statement = statement.map_bodies(lambda nested: transform_statements(nested, rule, should_visit))
        for replacement in rule(statement):
            result += simplify_statement(replacement)
    return tuple(result)


def transform_blocks(body: Body, rule: Callable[[Body], Body]) -> Body:
    """Apply `rule` to each nested block, innermost first, and then to `body` itself."""
    return rule(
        transform_statements(
            body, lambda statement: (statement.map_bodies(rule),), lambda statement: bool(statement.bodies)
        )
    )


def rewrite_expressions(body: Body, rewrite: Callable[[Expr], Expr]) -> Body:
    """Apply `rewrite` to the operands of every statement in `body`, including nested ones."""
    return transform_statements(body, lambda statement: (statement.map_expressions(rewrite),))


def walk_statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Yield every statement in `body`, including nested ones, in preorder."""
    for statement in body:
        yield statement
        for nested in statement.bodies:
            yield from walk_statements(nested)


def get_frequent_bodies(statement: Stmt) -> tuple[Body, ...]:
    """Return the nested blocks of `statement`, except the body of a rare branch."""
    return statement.bodies[1:] if isinstance(statement, IfStmt) and statement.is_rare else statement.bodies


def collect_frequent_expressions(body: Iterable[Stmt]) -> list[Expr]:
    """Return the result of `collect_expressions` without the bodies of rare branches."""
    expressions: list[Expr] = []
    for statement in body:
        expressions += statement.expressions
        for nested in get_frequent_bodies(statement):
            expressions += collect_frequent_expressions(nested)
    return expressions


def collect_expressions(body: Iterable[Stmt]) -> list[Expr]:
    """Return the operands of every statement in `body`, including nested ones."""
    return [expression for statement in walk_statements(body) for expression in statement.expressions]
