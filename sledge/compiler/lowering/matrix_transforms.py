"""Constraining transforms of the constrained matrix types, and their inverses.

Each `constrain_` function adds the log Jacobian of its transform.
"""

from collections.abc import Callable

from sledge.frontend.stan.types import VECTOR

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, make_load, minimum, select
from ..ir.statements import JACOBIAN
from ..ir.values import Value, make_matrix, make_vector
from ..stdlib import formulas as f
from ..stdlib.linalg.correlation import build_correlation_factor, build_correlation_matrix, log_sech
from ..stdlib.linalg.products import multiply_lower_tri_self_transpose
from ..stdlib.views import WriteOnceContainer, get_lower_triangle, map_columns, transpose_value

TriangleIndexer = Callable[[Expr, Expr], Expr]
"""Maps a row and a column below the diagonal to the index of their unconstrained coordinate."""


def count_subdiagonal_elements(size: Expr) -> Expr:
    """Return the number of elements strictly below the diagonal of a `size` by `size` matrix."""
    return size * (size - 1) // 2


def get_row_major_index(i: Expr, j: Expr) -> Expr:
    """Return the index of element (`i`, `j`) in a strict lower triangle that is packed by rows."""
    return count_subdiagonal_elements(i) + j


def make_column_major_indexer(size: Expr) -> TriangleIndexer:
    """Return the index function of a strict lower triangle of order `size` that is packed by columns."""
    return lambda i, j: j * size - count_subdiagonal_elements(j + 1) + i - j - 1


def count_lower_trapezoid_elements(rows: Expr, columns: Expr) -> Expr:
    """Return the number of elements on or below the diagonal of a `rows` by `columns` matrix."""
    triangle_size = minimum(rows, columns)
    return count_subdiagonal_elements(triangle_size + 1) + (rows - triangle_size) * columns


def _constrain_partial_correlations(
    builder: IrBuilder,
    unconstrained: Value,
    size: Expr,
    get_index: TriangleIndexer,
    get_exponent: TriangleIndexer,
) -> Value:
    """Return the Cholesky factor whose canonical partial correlations are the tanh of `unconstrained`.

    The Jacobian is the product of each coordinate's sech raised to `get_exponent(i, j)`.
    """

    def read_coordinate(i: Expr, j: Expr) -> Expr:
        builder.emit_accumulate(JACOBIAN, get_exponent(i, j) * log_sech(unconstrained.at(get_index(i, j))))
        return unconstrained.at(get_index(i, j))

    return build_correlation_factor(builder, size, read_coordinate)


def constrain_cholesky_factor_corr(builder: IrBuilder, unconstrained: Value, size: Expr, _: Expr) -> Value:
    """Map `unconstrained` to the Cholesky factor of a `size` by `size` correlation matrix."""
    return _constrain_partial_correlations(
        builder, unconstrained, size, get_row_major_index, lambda i, j: i - j + 1
    )


def constrain_corr_matrix(builder: IrBuilder, unconstrained: Value, size: Expr, _: Expr) -> Value:
    """Map `unconstrained` to a `size` by `size` correlation matrix."""
    return build_correlation_matrix(
        builder,
        _constrain_partial_correlations(
            builder, unconstrained, size, make_column_major_indexer(size), lambda i, j: size - j
        ),
    )


def unconstrain_cholesky_factor_corr(builder: IrBuilder, factor: Value, get_index: TriangleIndexer) -> Value:
    """Return the unconstrained coordinates of the correlation Cholesky factor `factor`.

    Each row is traversed from the diagonal to the left, so that its partial norms are sums and have no
    cancellation error.
    """
    size = factor.shape[0]
    unconstrained = WriteOnceContainer(builder, VECTOR, count_subdiagonal_elements(size))
    with builder.emit_loop(size) as i:
        norm = builder.declare_scalar(factor.at(i, i))
        with builder.emit_loop(i) as step:
            j = i - 1 - step
            unconstrained.set_element(f.asinh(factor.at(i, j) / make_load(norm)), get_index(i, j))
            builder.emit_store(norm, f.hypot(make_load(norm), factor.at(i, j)))
    return unconstrained.value


def constrain_cholesky_factor_cov(
    builder: IrBuilder, unconstrained: Value, rows: Expr, columns: Expr
) -> Value:
    """Map `unconstrained` to a lower trapezoidal matrix with a positive diagonal."""
    builder.emit_accumulate(
        JACOBIAN,
        builder.emit_sum(columns, lambda i: unconstrained.at(count_lower_trapezoid_elements(i, columns) + i)),
    )

    def get_element(i: Expr, j: Expr) -> Expr:
        coordinate = unconstrained.at(count_lower_trapezoid_elements(i, columns) + minimum(j, i))
        return select(i.equals(j), f.exp(coordinate), coordinate)

    return get_lower_triangle(make_matrix(rows, columns, get_element))


def unconstrain_cholesky_factor_cov(builder: IrBuilder, factor: Value) -> Value:
    """Return the lower trapezoid of `factor`, packed by rows, with the logarithm of its diagonal."""
    rows, columns = factor.shape
    unconstrained = WriteOnceContainer(builder, VECTOR, count_lower_trapezoid_elements(rows, columns))
    with builder.emit_loop(rows) as i, builder.emit_loop(minimum(i + 1, columns)) as j:
        unconstrained.set_element(
            select(i.equals(j), f.log(factor.at(i, j)), factor.at(i, j)),
            count_lower_trapezoid_elements(i, columns) + j,
        )
    return unconstrained.value


def constrain_cov_matrix(builder: IrBuilder, unconstrained: Value, size: Expr, _: Expr) -> Value:
    """Map `unconstrained` to the covariance matrix L L', where L is its Cholesky factor transform."""
    product_log_jacobian = builder.emit_sum(
        size, lambda i: f.LOG_TWO + (size - i) * unconstrained.at(count_subdiagonal_elements(i + 1) + i)
    )
    builder.emit_accumulate(JACOBIAN, product_log_jacobian)
    return multiply_lower_tri_self_transpose(
        builder, constrain_cholesky_factor_cov(builder, unconstrained, size, size)
    )


def apply_along_axis(
    builder: IrBuilder, x: Value, axis: int, size_change: int, transform: Callable[[IrBuilder, Value], Value]
) -> Value:
    """Apply `transform`, which adds `size_change` elements, to each column (`axis` 0) or row (1) of `x`."""
    if axis == 1:
        return transpose_value(apply_along_axis(builder, transpose_value(x), 0, size_change, transform))
    return map_columns(builder, x, x.shape[0] + size_change, lambda column: transform(builder, column))


def reshape_to_matrix(unconstrained: Value, rows: Expr, columns: Expr) -> Value:
    """View the vector `unconstrained` as a `rows` by `columns` matrix in column-major order."""
    return make_matrix(
        rows, columns, lambda i, j: unconstrained.at(j * rows + i), is_view=unconstrained.is_view
    )


def flatten_matrix(x: Value) -> Value:
    """Return the elements of the matrix `x` as a vector in column-major order."""
    return make_vector(x.size, lambda k: x.at(k % x.shape[0], k // x.shape[0]))
