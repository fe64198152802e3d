"""The Cholesky decomposition, triangular solves, and functions of symmetric positive definite matrices."""

import math
from collections.abc import Callable

from sledge.frontend.stan.types import VECTOR

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr
from ...ir.values import Value, materialize_value, require_same_size
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..registry import builtin
from ..views import (
    ROW_MAJOR_MATRIX,
    WriteOnceContainer,
    as_matrix,
    get_lower_triangle,
    make_identity,
    reverse_axes,
    transpose_value,
)
from .products import crossprod

LinearSolver = Callable[[ConstraintChecker, Value, Value], Value]
"""Maps a checker for A, the matrix A, and a vector or matrix B to the solution X of A X = B."""


def factorize_cholesky(checker: ConstraintChecker, x: Value) -> Value:
    """Emit the lower Cholesky factor of `x`, column by column (Cholesky-Crout).

    Reject a matrix that is not symmetric positive definite.
    """
    builder = checker.builder
    x = materialize_value(builder, x)
    checker.check_symmetric(x)
    size = checker.check_square(x)
    factor = WriteOnceContainer(builder, ROW_MAJOR_MATRIX, size, size)
    with builder.emit_loop(size) as j:
        pivot = x.at(j, j) - builder.emit_sum(j, lambda k: f.square(factor.at(j, k)))
        message = "must be positive definite, but its leading {} rows and columns are not"
        checker.reject_unless((pivot > 0) & (pivot < math.inf), message, j + 1)
        factor.set_element(f.sqrt(pivot), j, j)
        with builder.emit_loop(size - j - 1) as row_offset:
            i = j + 1 + row_offset
            remainder = x.at(i, j) - builder.emit_sum(j, lambda k: factor.at(i, k) * factor.at(j, k))
            factor.set_element(remainder * (1 / factor.at(j, j)), i, j)
    return get_lower_triangle(factor.value)


def solve_lower_triangular(builder: IrBuilder, lower: Value, right: Value) -> Value:
    """Solve `lower` X = `right`, a vector or a matrix, by forward substitution. Ignore the upper triangle."""
    size = require_same_size(builder, "a linear system", lower.shape[0], right.shape[0])
    lower, column_shape = materialize_value(builder, lower), right.shape[1:]
    result = WriteOnceContainer(builder, ROW_MAJOR_MATRIX if column_shape else VECTOR, size, *column_shape)

    def solve_element(i: Expr, *j: Expr) -> None:
        remainder = right.at(i, *j) - builder.emit_sum(i, lambda k: lower.at(i, k) * result.at(k, *j))
        result.set_element(remainder * (1 / lower.at(i, i)), i, *j)

    if not column_shape:
        with builder.emit_loop(size) as i:
            solve_element(i)
        return result.value
    with builder.emit_loop(column_shape[0]) as j, builder.emit_loop(size) as i:
        solve_element(i, j)
    return as_matrix(result.value)


def solve_upper_triangular(builder: IrBuilder, upper: Value, right: Value) -> Value:
    """Solve `upper` X = `right`, a vector or a matrix, by back substitution. Ignore the lower triangle."""
    return reverse_axes(solve_lower_triangular(builder, reverse_axes(upper, 2), reverse_axes(right)))


def sum_log_diagonal(builder: IrBuilder, factor: Value) -> Expr:
    """Emit the sum of the logs of the diagonal: the log determinant of the triangular matrix `factor`."""
    return builder.emit_sum(factor.shape[0], lambda i: f.log(factor.at(i, i)))


def invert_from_cholesky(builder: IrBuilder, factor: Value) -> Value:
    """Return the inverse of the matrix whose Cholesky factor is `factor`."""
    return crossprod(builder, solve_lower_triangular(builder, factor, make_identity(*factor.shape)))


def register_matrix_divisions(
    left_names: str, right_names: str, solve: LinearSolver, solve_transposed: LinearSolver
) -> None:
    """Register left division (the X with A X = B) and right division (X A = B) under space-separated names.

    Right division calls `solve_transposed`, which solves A' X = B given A.
    """

    def check_divisor(builder: IrBuilder, names: str, divisor: Value) -> ConstraintChecker:
        checker = ConstraintChecker(builder, f"{names.split()[0]}: the divisor")
        checker.check_square(divisor)
        return checker

    builtin(left_names, "matrix, vector|matrix -> $2")(
        lambda builder, a, b: solve(check_divisor(builder, left_names, a), a, b)
    )
    builtin(right_names, "row_vector|matrix, matrix -> $1")(
        lambda builder, b, a: transpose_value(
            solve_transposed(check_divisor(builder, right_names, a), a, transpose_value(b))
        )
    )


def _solve_positive_definite(checker: ConstraintChecker, a: Value, b: Value) -> Value:
    factor = factorize_cholesky(checker, a)
    return solve_upper_triangular(
        checker.builder, transpose_value(factor), solve_lower_triangular(checker.builder, factor, b)
    )


register_matrix_divisions(
    "mdivide_left_spd", "mdivide_right_spd", _solve_positive_definite, _solve_positive_definite
)
register_matrix_divisions(
    "mdivide_left_tri_low",
    "mdivide_right_tri_low",
    lambda checker, a, b: solve_lower_triangular(checker.builder, a, b),
    lambda checker, a, b: solve_upper_triangular(checker.builder, transpose_value(a), b),
)


def _register_cholesky_function(
    name: str, result_type: str, function: Callable[[IrBuilder, Value], Value | Expr]
) -> None:
    """Register the built-in `name` as `function` of the Cholesky factor of its matrix argument."""
    builtin(name, f"matrix -> {result_type}")(
        lambda builder, x: function(
            builder, factorize_cholesky(ConstraintChecker(builder, f"{name}: the matrix"), x)
        )
    )


_register_cholesky_function("cholesky_decompose", "matrix", lambda _, factor: factor)
_register_cholesky_function("inverse_spd", "matrix", invert_from_cholesky)
_register_cholesky_function(
    "log_determinant_spd", "real", lambda builder, factor: 2 * sum_log_diagonal(builder, factor)
)


def check_square_cholesky_factor(checker: ConstraintChecker, factor: Value) -> Value:
    """Check that `factor` is a square Cholesky factor, and return it materialized."""
    factor = materialize_value(checker.builder, factor)
    checker.check_square(factor)
    checker.check_cholesky_factor(factor)
    return factor


builtin("chol2inv", "matrix -> matrix")(
    lambda builder, x: invert_from_cholesky(
        builder, check_square_cholesky_factor(ConstraintChecker(builder, "chol2inv: the factor"), x)
    )
)
