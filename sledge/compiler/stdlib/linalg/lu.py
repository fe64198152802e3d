"""The LU decomposition and its uses: general linear solves, inverses and determinants."""

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, keep_gradient_only, minimum, select, to_real
from ...ir.values import (
    Value,
    copy_value,
    make_matrix,
    make_vector,
    materialize_value,
    require_same_size,
    sum_elements,
)
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..functions.reductions import fold_elements
from ..registry import builtin
from ..views import (
    as_matrix,
    detach_elements,
    get_column,
    get_diagonal,
    make_identity,
    map_elements,
    transpose_value,
)
from .cholesky import register_matrix_divisions
from .lapack import attach_gradient, get_leading_dimension
from .products import columns_dot_product, multiply_matrices


class _LuDecomposition:
    """The LU decomposition with partial pivoting.

    As in Stan, a singular matrix gives infinities, not an error.
    """

    def __init__(self, checker: ConstraintChecker, x: Value) -> None:
        self._builder = builder = checker.builder
        self._size = size = builder.emit_temporary(checker.check_square(x))
        self._x = materialize_value(builder, x)
        self._factors = copy_value(builder, detach_elements(self._x))
        self._pivots = builder.declare_array("int", get_leading_dimension(size))
        builder.call_lapack(
            "dgetrf", size, size, self._factors.buffer, get_leading_dimension(size), self._pivots
        )

    def _solve_detached(self, right: Value) -> Value:
        """Solve A X = `right` with `dgetrs`. The result carries no gradient."""
        result, size = copy_value(self._builder, detach_elements(right)), self._size
        factors = self._factors.buffer, get_leading_dimension(size), self._pivots
        self._builder.call_lapack(
            "dgetrs", "N", size, right.shape[1], *factors, result.buffer, get_leading_dimension(size)
        )
        return result.value

    def _invert_detached(self) -> Value:
        """Return the inverse of A, which carries no gradient."""
        return self._solve_detached(make_identity(self._size, self._size))

    def solve(self, right: Value) -> Value:
        """Solve A X = `right`, with the gradient of inverse(A) (`right` - A X) at fixed inverse and X."""
        builder = self._builder
        row_count = require_same_size(self._builder, "a linear system", self._size, right.shape[0])
        right_hand_sides = materialize_value(builder, as_matrix(right))
        solution = self._solve_detached(right_hand_sides)
        product = multiply_matrices(builder, self._x, solution)
        residual = make_matrix(
            row_count, right_hand_sides.shape[1], lambda i, j: right_hand_sides.at(i, j) - product.at(i, j)
        )
        result = attach_gradient(solution, multiply_matrices(builder, self._invert_detached(), residual))
        return result if len(right.shape) == 2 else get_column(result)

    def _linearize_log_determinant(self) -> Expr:
        """Return trace(detached inverse(A) A), whose gradient is that of log det A (Jacobi's formula)."""
        terms = columns_dot_product(self._builder, transpose_value(self._invert_detached()), self._x)
        return sum_elements(self._builder, terms)

    def emit_log_determinant(self) -> Expr:
        """Emit log |det A|."""
        log_pivots = map_elements(get_diagonal(self._factors.value), lambda pivot: f.log(f.fabs(pivot)))
        return sum_elements(self._builder, log_pivots) + keep_gradient_only(self._linearize_log_determinant())

    def emit_determinant(self) -> Expr:
        """Emit det A: the product of the pivots times the sign of the row permutation."""
        builder, size = self._builder, self._size
        permutation = copy_value(builder, make_vector(size, to_real))
        builder.call_lapack(
            "dlaswp", 1, permutation.buffer, get_leading_dimension(size), 1, size, self._pivots, 1
        )
        inversion_parity_sum = builder.emit_sum(
            size,
            lambda i: builder.emit_sum(i, lambda j: permutation.at(j) > permutation.at(i), "int") % 2,
            "int",
        )
        sign, pivots = 1 - 2 * (inversion_parity_sum % 2), get_diagonal(self._factors.value)
        value = sign * fold_elements(builder, pivots, 1.0, Expr.__mul__)
        self._perturb_zero_pivots()
        perturbed_value = sign * fold_elements(builder, pivots, 1.0, Expr.__mul__)
        return value + keep_gradient_only(perturbed_value * self._linearize_log_determinant())

    def _perturb_zero_pivots(self) -> None:
        """Make a singular A invertible, so that det(A) inverse(A) is the adjugate, the gradient of det A.

        Each zero pivot becomes negligibly small, but not so small that the product of all of them underflows.
        """
        builder, factors = self._builder, self._factors
        zero_count = builder.emit_sum(self._size, lambda i: factors.at(i, i).equals(0), "int")
        with builder.emit_if(zero_count > 0), builder.emit_loop(self._size) as i:
            pivot = select(
                factors.at(i, i).equals(0), f.exp(-minimum(120.0, 500 / zero_count)), factors.at(i, i)
            )
            builder.emit_store(factors.buffer, pivot, factors.compute_offset(i, i))


register_matrix_divisions(
    "mdivide_left",
    "mdivide_right divide",
    lambda checker, a, b: _LuDecomposition(checker, a).solve(b),
    lambda checker, a, b: _LuDecomposition(checker, transpose_value(a)).solve(b),
)


@builtin("inverse", "matrix -> matrix")
def _inverse(builder: IrBuilder, x: Value) -> Value:
    return _LuDecomposition(ConstraintChecker(builder, "inverse: the matrix"), x).solve(
        make_identity(*x.shape)
    )


builtin("determinant", "matrix -> real")(
    lambda builder, x: _LuDecomposition(
        ConstraintChecker(builder, "determinant: the matrix"), x
    ).emit_determinant()
)
builtin("log_determinant", "matrix -> real")(
    lambda builder, x: _LuDecomposition(
        ConstraintChecker(builder, "log_determinant: the matrix"), x
    ).emit_log_determinant()
)
