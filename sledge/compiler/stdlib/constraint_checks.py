"""Runtime constraint checks of vectors and matrices, for arguments and for constrained variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sledge.frontend.stan.types import Domain

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, Operand, stop_gradient, to_real
from ..ir.values import Value, emit_element_loops, sum_elements
from . import formulas as f
from .domains import NONNEGATIVE, check_domain, is_in_domain
from .views import detach_elements, get_diagonal, map_elements

_CONSTRAINT_TOLERANCE = 1e-8
"""Equal to Stan's tolerance, so that the same values pass."""


def is_close(x: Expr, expected: Operand) -> Expr:
    """Return whether `x` equals `expected` within the absolute constraint tolerance."""
    return f.fabs(stop_gradient(x - expected)) <= _CONSTRAINT_TOLERANCE


@dataclass(frozen=True)
class ConstraintChecker:
    """Emits the constraint checks of one argument or variable.

    `description` starts each error message, and has one `{}` placeholder for each of the at most two
    `indices`. A violated value constraint rejects the draw; a wrong shape is a fatal error.
    """

    builder: IrBuilder
    description: str
    indices: tuple[Expr, ...] = ()

    def reject_unless(self, condition: Expr, message: str, *values: Operand) -> None:
        """Emit a rejection unless `condition` holds. `message` follows `description` and formats `values`."""
        self.builder.reject_unless(condition, f"{self.description} {message}", *self.indices, *values)

    @contextmanager
    def iterate_rows(self, x: Value, axis_name: str = "row") -> Iterator[tuple[ConstraintChecker, Value]]:
        """Emit a loop over the first axis of `x`, and yield a checker for the current row and that row."""
        with self.builder.emit_loop(x.shape[0]) as i:
            description = f"{self.description}, in {axis_name} {{}},"
            yield replace(self, description=description, indices=(*self.indices, i + 1)), x.get_subvalue(i)

    def check_square(self, x: Value) -> Expr:
        """Require that `x` is square, and return its size, preferring a compile-time constant."""
        row_count, column_count = x.shape
        message = f"{self.description} must be square, but has {{}} rows and {{}} columns"
        self.builder.require(row_count.equals(column_count), message, *self.indices, row_count, column_count)
        return column_count if column_count.is_constant else row_count

    def check_elements(self, x: Value, domain: Domain, *, always: bool = False) -> None:
        """Check that every element of `x` is in `domain`.

        Unless `always` is set, the check may be omitted if it only detects values that make the log density
        non-finite anyway.
        """
        with emit_element_loops(self.builder, x) as index:
            if self.indices:
                element = to_real(x.at(*index))
                message = f"has the element {{}}, but each must be {domain.description}"
                self.reject_unless(is_in_domain(domain, element), message, element)
            else:
                description = f"{self.description}: an element" if x.shape else self.description
                check_domain(self.builder, description, domain, to_real(x.at(*index)), always=always)

    def check_sum(self, x: Value, expected_sum: int) -> None:
        total = sum_elements(self.builder, detach_elements(x))
        self.reject_unless(
            is_close(total, expected_sum), f"sums to {{}}, but must sum to {expected_sum}", total
        )

    def check_simplex(self, x: Value) -> None:
        self.check_elements(x, NONNEGATIVE)
        self.check_sum(x, 1)

    def check_unit_norm(self, x: Value) -> None:
        squared_norm = sum_elements(self.builder, map_elements(detach_elements(x), f.square))
        self.reject_unless(
            is_close(squared_norm, 1), "has squares that sum to {}, but they must sum to 1", squared_norm
        )

    def check_increasing(self, x: Value) -> None:
        """Check that the vector `x` is strictly increasing."""
        with self.builder.emit_loop(x.shape[0] - 1) as i:
            message = "must be increasing, but element {} is {} and the next is {}"
            self.reject_unless(x.at(i) < x.at(i + 1), message, i + 1, x.at(i), x.at(i + 1))

    def check_symmetric(self, x: Value) -> None:
        size = self.check_square(x)
        with self.builder.emit_loop(size) as j, self.builder.emit_loop(j) as i:
            message = "must be symmetric, but element [{}, {}] is {} and the transposed element is {}"
            self.reject_unless(
                is_close(x.at(i, j), x.at(j, i)), message, i + 1, j + 1, x.at(i, j), x.at(j, i)
            )

    def check_unit_diagonal(self, x: Value) -> None:
        with self.builder.emit_loop(self.check_square(x)) as i:
            self.reject_unless(
                is_close(x.at(i, i), 1),
                "has {} on its diagonal, but every diagonal element must be 1",
                x.at(i, i),
            )

    def check_tall_or_square(self, row_count: Expr, column_count: Expr) -> None:
        """Require that `row_count` is at least `column_count`."""
        message = f"{self.description} has {{}} rows, but needs at least as many as its {{}} columns"
        self.builder.require(row_count >= column_count, message, *self.indices, row_count, column_count)

    def check_cholesky_factor(self, x: Value) -> None:
        """Check that `x` is lower triangular with a positive diagonal, and has no more columns than rows."""
        self.check_tall_or_square(x.shape[0], x.shape[1])
        with self.builder.emit_loop(x.shape[1]) as j, self.builder.emit_loop(j) as i:
            message = "must be 0 above the diagonal, but element [{}, {}] is {}"
            self.reject_unless(x.at(i, j).equals(0), message, i + 1, j + 1, x.at(i, j))
        with emit_element_loops(self.builder, get_diagonal(x)) as (i,):
            self.reject_unless(x.at(i, i) > 0, "has {} on its diagonal, which must be positive", x.at(i, i))
