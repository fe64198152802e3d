"""The builder with which lowering, the standard library and the passes emit loop IR statements."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from sledge.density import FATAL, MAX_ERROR_VALUES, REJECT
from sledge.frontend.stan.ast import Location

from .buffers import Buffer, DType, make_scalar_buffer
from .expressions import (
    Expr,
    InductionVariable,
    Operand,
    as_expr,
    convert_dtype,
    make_address,
    make_load,
    to_real,
)
from .statements import (
    CheckSite,
    CheckStmt,
    DeclareStmt,
    ForStmt,
    IfStmt,
    LapackCallStmt,
    RngCallStmt,
    Stmt,
    WhileStmt,
    make_accumulation,
    make_definition,
    make_store,
    simplify_statement,
)

_MAX_STATIC_ELEMENTS = 4096
"""An array whose length cannot exceed this is allocated statically, so its loop can be vectorized."""


class IrBuilder:
    """Appends statements to the current block, and simplifies each one as it is emitted."""

    def __init__(self, *, check_finite: bool = False, needs_gradient: bool = False) -> None:
        self.check_finite = check_finite
        """Whether to also emit checks for errors that would only make the log density NaN or infinite."""
        self.needs_gradient = needs_gradient
        """Whether the statements will be differentiated, so that an ODE solver must emit sensitivities."""
        self.branch_operands: set[Expr] | None = None
        """While an ODE solver analyzes its function: the values on which that function branches."""
        self.location = Location(1, 1)
        """The source location that is attached to emitted checks."""
        self.statements: list[Stmt] = []

    def emit(self, *statements: Stmt) -> None:
        for statement in statements:
            self.statements.extend(simplify_statement(statement))

    @contextmanager
    def capture_statements(self) -> Iterator[list[Stmt]]:
        """Redirect the statements emitted in the `with` block to the yielded list."""
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    @contextmanager
    def emit_loop(self, trip_count: Operand) -> Iterator[Expr]:
        """Emit a `ForStmt` around the statements of the `with` block, and yield its zero-based index."""
        variable = InductionVariable(self.emit_temporary(as_expr(trip_count)))
        with self.capture_statements() as body:
            yield variable.value
        self.emit(ForStmt(variable, variable.limit, tuple(body)))

    @contextmanager
    def emit_while(self, condition: Expr) -> Iterator[None]:
        """Emit a `WhileStmt` around the statements of the `with` block."""
        with self.capture_statements() as body:
            yield
        self.emit(WhileStmt(condition, tuple(body)))

    @contextmanager
    def emit_if(self, condition: Expr, *, is_rare: bool = False) -> Iterator[None]:
        """Emit an `IfStmt` around the statements of the `with` block, which is a cold path if `is_rare`."""
        with self.capture_statements() as body:
            yield
        self.emit(IfStmt(condition, tuple(body), is_rare=is_rare))

    def declare_scalar(self, initial: Operand, dtype: DType | None = None) -> Buffer:
        """Declare a mutable scalar with the value `initial`. `dtype` defaults to that of `initial`."""
        buffer = make_scalar_buffer(dtype or as_expr(initial).dtype)
        self.emit(*make_definition(buffer, initial))
        return buffer

    def declare_array(self, dtype: DType, length: Expr, *, fill_nan: bool = False) -> Buffer:
        """Declare an array of `length` elements. They are uninitialized unless `fill_nan` is set."""
        is_static = length.is_constant or length.high <= _MAX_STATIC_ELEMENTS
        buffer = Buffer(dtype, max(int(length.high), 0) if is_static else None)
        self.emit(DeclareStmt(buffer, length, "nan" if fill_nan else None))
        return buffer

    def declare_buffer(self, buffer: Buffer, fill: Literal["zero"] | None = None) -> Buffer:
        """Declare and return `buffer`, whose capacity must be known at compile time."""
        self.emit(DeclareStmt(buffer, as_expr(buffer.capacity or 0), fill))
        return buffer

    def declare_zeros(self, element_count: int) -> Buffer:
        """Declare a zero-filled array of reals."""
        return self.declare_buffer(Buffer("real", element_count), "zero")

    def emit_store(self, buffer: Buffer, value: Operand, index: Operand = 0) -> None:
        """Emit `buffer[index] = value`."""
        self.emit(make_store(buffer, index, value))

    def emit_accumulate(self, buffer: Buffer, value: Operand, index: Operand = 0) -> None:
        """Emit `buffer[index] += value`."""
        self.emit(make_accumulation(buffer, index, value))

    def emit_temporary(self, value: Expr) -> Expr:
        """Return an expression for the current value of `value` that later stores do not affect.

        It loads an immutable temporary, unless `value` reads nothing mutable.
        """
        if all(isinstance(source, InductionVariable) or source.is_immutable for source in value.reads):
            return value
        dtype: DType = "real" if value.dtype == "real" else "int"
        buffer = Buffer(dtype, 1, is_scalar=True, is_immutable=True, low=value.low, high=value.high)
        self.emit(*make_definition(buffer, value))
        return convert_dtype(make_load(buffer), value.dtype)

    def emit_sum(self, term_count: Operand, term: Callable[[Expr], Operand], dtype: DType = "real") -> Expr:
        """Emit a loop that adds `term(index)` over `range(term_count)`, and return the sum."""
        result = self.declare_scalar(0, dtype)
        with self.emit_loop(term_count) as index:
            self.emit_accumulate(result, term(index))
        return make_load(result)

    def call_rng(self, distribution: str, *parameters: Operand) -> Expr:
        """Emit a call of NumPy's C function `random_<distribution>`, and return the draw as a real."""
        result = make_scalar_buffer("real")
        self.emit(DeclareStmt(result), RngCallStmt(result, distribution, tuple(map(to_real, parameters))))
        return make_load(result)

    def call_lapack(self, routine: str, *arguments: Buffer | Expr | float | str) -> Expr:
        """Emit a LAPACK or BLAS call, as in `call_lapack("dpotrf", "L", n, buffer, n)`, and return `info`.

        Omit `info` from `arguments`. Pass a float or a real `Expr` where the routine takes a double. Buffers
        are passed by address and may be overwritten; fill them through `stop_gradient`, as the call is not
        differentiated. An int buffer holds Fortran's 32-bit integers, so it can only be passed on to another
        routine. The routine checks no lengths, and requires leading dimensions of at least 1.
        """
        operands = (
            make_address(argument)
            if isinstance(argument, Buffer)
            else as_expr(ord(argument) if isinstance(argument, str) else argument)
            for argument in arguments
        )
        info = self.declare_scalar(0)
        self.emit(LapackCallStmt(info, routine, tuple(operands)))
        return make_load(info)

    def reject_unless(self, condition: Expr, message: str, *values: Operand) -> None:
        """Emit a check that rejects the position (zero density) if `condition` is false.

        `message` has one `{}` for each of `values`.
        """
        self._emit_check(CheckSite(REJECT, self.location, message), condition, values)

    def reject_unless_accurate(self, is_accurate: Expr, message: str, *values: Operand) -> None:
        """Like `reject_unless`, for a value that cannot be computed. The log density is then NaN, not -inf.

        Samplers report every NaN, whereas a zero density is normal for some levels of an `int` parameter.
        """
        site = CheckSite(REJECT, self.location, message, is_numerical_failure=True)
        self._emit_check(site, is_accurate, values)

    def require(self, condition: Expr, message: str, *values: Operand) -> None:
        """Emit a check that fails the job if `condition` is false.

        `message` has one `{}` for each of `values`.
        """
        self._emit_check(CheckSite(FATAL, self.location, message), condition, values)

    def _emit_check(self, site: CheckSite, condition: Expr, values: tuple[Operand, ...]) -> None:
        assert len(values) <= MAX_ERROR_VALUES
        self.emit(CheckStmt(condition, site, tuple(map(as_expr, values))))
