"""The symmetric eigendecomposition and the singular value decomposition (SVD), with their gradients."""

from sledge.frontend.stan.types import MATRIX, VECTOR

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, minimum, select
from ...ir.values import (
    Value,
    allocate_variable,
    copy_value,
    make_matrix,
    materialize_value,
)
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..domains import FINITE
from ..registry import builtin
from ..views import (
    detach_elements,
    transpose_value,
)
from .lapack import allocate_workspace, attach_gradient, get_leading_dimension
from .products import columns_dot_product, multiply_matrices


def _check_finite_input(checker: ConstraintChecker, x: Value) -> Value:
    """Check that `x` is finite, and return it materialized. LAPACK's iterations may not terminate on NaN."""
    x = materialize_value(checker.builder, x)
    checker.check_elements(x, FINITE, always=True)
    return x


def _invert_spectral_gap(gap: Expr) -> Expr:
    """Return 1 / `gap`, or 0 for a repeated eigenvalue or singular value, whose basis is arbitrary."""
    return select(gap.equals(0), 0.0, 1 / gap)


def _emit_symmetric_eigendecomposition(checker: ConstraintChecker, x: Value) -> tuple[Value, Value, Value]:
    """Return the ascending eigenvalues, the eigenvectors V, and the product `x` V, from `dsyevd`.

    Only the product carries a gradient.
    """
    builder, x = checker.builder, _check_finite_input(checker, x)
    checker.check_symmetric(x)
    vectors = copy_value(builder, detach_elements(x))
    size = vectors.shape[0]
    values = allocate_variable(builder, VECTOR, [size])
    real_work_size = 1 + 6 * size + 2 * size * size
    int_work_size = 3 + 5 * size
    workspace = (
        allocate_workspace(builder, real_work_size),
        real_work_size,
        builder.declare_array("int", int_work_size),
        int_work_size,
    )
    info = builder.call_lapack(
        "dsyevd", "V", "L", size, vectors.buffer, get_leading_dimension(size), values.buffer, *workspace
    )
    checker.reject_unless(info.equals(0), "has an eigendecomposition that did not converge")
    return values.value, vectors.value, multiply_matrices(builder, x, vectors.value)


@builtin("eigenvalues_sym", "matrix -> vector")
def _eigenvalues_sym(builder: IrBuilder, x: Value) -> Value:
    values, vectors, transformed_vectors = _emit_symmetric_eigendecomposition(
        ConstraintChecker(builder, "eigenvalues_sym: the matrix"), x
    )
    return attach_gradient(values, columns_dot_product(builder, vectors, transformed_vectors))


@builtin("eigenvectors_sym", "matrix -> matrix")
def _eigenvectors_sym(builder: IrBuilder, x: Value) -> Value:
    values, vectors, transformed_vectors = _emit_symmetric_eigendecomposition(
        ConstraintChecker(builder, "eigenvectors_sym: the matrix"), x
    )
    projected = materialize_value(
        builder, multiply_matrices(builder, transpose_value(vectors), transformed_vectors)
    )

    def get_rotation(i: Expr, j: Expr) -> Expr:
        # Nearly equal eigenvalues give huge terms at [i, j] and [j, i]. Pairing them makes them cancel before
        # any summation.
        return (projected.at(i, j) + projected.at(j, i)) * (
            0.5 * _invert_spectral_gap(values.at(j) - values.at(i))
        )

    return attach_gradient(
        vectors, multiply_matrices(builder, vectors, make_matrix(x.shape[0], x.shape[0], get_rotation))
    )


def _emit_thin_svd(checker: ConstraintChecker, x: Value) -> tuple[Value, Value, Value, Value]:
    """Return the materialized `x` and its thin SVD from `dgesvd`: U, the descending singular values and V."""
    builder, x = checker.builder, _check_finite_input(checker, x)
    work = copy_value(builder, detach_elements(x))
    (row_count, column_count), value_count = work.shape, builder.emit_temporary(minimum(*work.shape))
    values = allocate_variable(builder, VECTOR, [value_count])
    work_size = 5 * value_count + row_count + column_count + 1
    left = allocate_variable(builder, MATRIX, [row_count, value_count])
    right = allocate_variable(builder, MATRIX, [value_count, column_count])
    input_arguments = row_count, column_count, work.buffer, get_leading_dimension(row_count)
    output_arguments = (
        values.buffer,
        left.buffer,
        get_leading_dimension(row_count),
        right.buffer,
        get_leading_dimension(value_count),
    )
    info = builder.call_lapack(
        "dgesvd",
        "S",
        "S",
        *input_arguments,
        *output_arguments,
        allocate_workspace(builder, work_size),
        work_size,
    )
    checker.reject_unless(info.equals(0), "has a singular value decomposition that did not converge")
    return x, left.value, values.value, transpose_value(right.value)


@builtin("singular_values", "matrix -> vector")
def _singular_values(builder: IrBuilder, x: Value) -> Value:
    x, left, values, right = _emit_thin_svd(ConstraintChecker(builder, "singular_values: the matrix"), x)
    return attach_gradient(values, columns_dot_product(builder, left, multiply_matrices(builder, x, right)))


def _attach_singular_vector_gradient(
    builder: IrBuilder, x: Value, left: Value, values: Value, right: Value
) -> Value:
    """Return the singular vectors `left` of `x`, with the gradient of their first-order perturbation.

    That is a rotation within their span, plus a component in its orthogonal complement if `x` is tall.
    """
    transformed_vectors = materialize_value(builder, multiply_matrices(builder, x, right))
    row_count, value_count = left.shape
    projected = materialize_value(
        builder, multiply_matrices(builder, transpose_value(left), transformed_vectors)
    )
    is_tall = row_count > value_count

    def get_complement_weight(j: Expr) -> Expr:
        return select(is_tall, 1 / values.at(j), 0.0)

    def get_rotation(i: Expr, j: Expr) -> Expr:
        weight = _invert_spectral_gap(f.square(values.at(j)) - f.square(values.at(i)))
        coupling = projected.at(i, j) * values.at(j) + projected.at(j, i) * values.at(i)
        return weight * coupling - projected.at(i, j) * get_complement_weight(j)

    in_span_change = multiply_matrices(builder, left, make_matrix(value_count, value_count, get_rotation))
    return attach_gradient(
        left,
        make_matrix(
            row_count,
            value_count,
            lambda i, j: in_span_change.at(i, j) + transformed_vectors.at(i, j) * get_complement_weight(j),
        ),
    )


builtin("svd_U", "matrix -> matrix")(
    lambda builder, x: _attach_singular_vector_gradient(
        builder, *_emit_thin_svd(ConstraintChecker(builder, "svd_U: the matrix"), x)
    )
)


@builtin("svd_V", "matrix -> matrix")
def _svd_v(builder: IrBuilder, x: Value) -> Value:
    x, left, values, right = _emit_thin_svd(ConstraintChecker(builder, "svd_V: the matrix"), x)
    return _attach_singular_vector_gradient(builder, transpose_value(x), right, values, left)
