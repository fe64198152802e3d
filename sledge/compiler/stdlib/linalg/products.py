"""Vector and matrix products, diagonals, quadratic forms, norms and distances."""

from sledge.frontend.stan.types import VECTOR

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, maximum, minimum, select
from ...ir.values import (
    Value,
    copy_value,
    make_matrix,
    make_vector,
    materialize_value,
    require_same_shape,
    require_same_size,
    sum_elements,
)
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..registry import builtin
from ..views import as_matrix, as_reals, get_column, get_diagonal, get_lower_triangle, transpose_value

builtin("transpose", "vector -> row_vector", "row_vector -> vector", "matrix -> matrix")(
    lambda _, x: transpose_value(x)
)


@builtin("multiply", "row_vector, vector -> real")
@builtin("dot_product", "vector|row_vector, vector|row_vector -> real", "real[], real[] -> real")
def dot_product(builder: IrBuilder, left: Value, right: Value) -> Expr:
    size = require_same_size(builder, "a dot product", left.shape[0], right.shape[0])
    return builder.emit_sum(size, lambda k: as_reals(left).at(k) * right.at(k))


@builtin("dot_self", "vector|row_vector|real[] -> real")
def dot_self(builder: IrBuilder, x: Value) -> Expr:
    return builder.emit_sum(x.shape[0], lambda k: f.square(as_reals(x).at(k)))


@builtin("multiply", "vector, row_vector -> matrix")
def _outer_product(builder: IrBuilder, left: Value, right: Value) -> Value:
    left, right = materialize_value(builder, left), materialize_value(builder, right)
    return make_matrix(left.shape[0], right.shape[0], lambda i, j: left.at(i) * right.at(j))


@builtin("multiply", "matrix, vector -> vector")
def multiply_matrix_vector(builder: IrBuilder, left: Value, right: Value) -> Value:
    inner_size = require_same_size(builder, "a matrix product", left.shape[1], right.shape[0])
    right = materialize_value(builder, right)
    return make_vector(
        left.shape[0], lambda i: builder.emit_sum(inner_size, lambda k: left.at(i, k) * right.at(k))
    )


@builtin("multiply", "row_vector, matrix -> row_vector")
def _multiply_row_vector_matrix(builder: IrBuilder, left: Value, right: Value) -> Value:
    return multiply_matrix_vector(builder, transpose_value(right), left)


@builtin("multiply", "matrix, matrix -> matrix")
def multiply_matrices(builder: IrBuilder, left: Value, right: Value) -> Value:
    inner_size = require_same_size(builder, "a matrix product", left.shape[1], right.shape[0])
    left, right = materialize_value(builder, left), materialize_value(builder, right)
    return make_matrix(
        left.shape[0],
        right.shape[1],
        lambda i, j: builder.emit_sum(inner_size, lambda k: left.at(i, k) * right.at(k, j)),
    )


@builtin("tcrossprod", "matrix -> matrix")
def tcrossprod(builder: IrBuilder, x: Value) -> Value:
    """Return x x'."""
    x = materialize_value(builder, x)
    return multiply_matrices(builder, x, transpose_value(x))


@builtin("crossprod", "matrix -> matrix")
def crossprod(builder: IrBuilder, x: Value) -> Value:
    """Return x' x."""
    return tcrossprod(builder, transpose_value(x))


@builtin("multiply_lower_tri_self_transpose", "matrix -> matrix")
def multiply_lower_tri_self_transpose(builder: IrBuilder, x: Value) -> Value:
    """Return L L', where L is the lower triangle of `x`."""
    return tcrossprod(builder, copy_value(builder, get_lower_triangle(x)).value)


@builtin("columns_dot_product", "algebraic, $1 -> row_vector")
def columns_dot_product(builder: IrBuilder, left: Value, right: Value) -> Value:
    left, right = as_matrix(left), as_matrix(right)
    _, column_count = require_same_shape(builder, "the dot products", left.shape, right.shape)
    return make_vector(
        column_count, lambda j: dot_product(builder, get_column(left, j), get_column(right, j))
    )


@builtin("columns_dot_self", "algebraic -> row_vector")
def _columns_dot_self(builder: IrBuilder, x: Value) -> Value:
    x = as_matrix(x)
    return make_vector(x.shape[1], lambda j: dot_self(builder, get_column(x, j)))


builtin("rows_dot_product", "algebraic, $1 -> vector")(
    lambda builder, left, right: columns_dot_product(builder, transpose_value(left), transpose_value(right))
)
builtin("rows_dot_self", "algebraic -> vector")(
    lambda builder, x: _columns_dot_self(builder, transpose_value(x))
)

builtin("diagonal", "matrix -> vector")(lambda _, x: get_diagonal(x))


@builtin("trace", "matrix -> real")
def _trace(builder: IrBuilder, x: Value) -> Expr:
    return sum_elements(builder, get_diagonal(x))


@builtin("diag_matrix", "vector -> matrix")
def _diag_matrix(builder: IrBuilder, x: Value) -> Value:
    x = materialize_value(builder, x)
    return make_matrix(x.shape[0], x.shape[0], lambda i, j: select(i.equals(j), x.at(j), 0.0), is_view=True)


@builtin("add_diag", "matrix, scalar|vector|row_vector -> matrix")
def _add_diag(builder: IrBuilder, x: Value, addend: Value) -> Value:
    result, addend = copy_value(builder, x), as_reals(addend)
    size = minimum(*x.shape)
    with builder.emit_loop(
        require_same_size(builder, "add_diag", size, addend.shape[0]) if addend.shape else size
    ) as i:
        builder.emit_accumulate(
            result.buffer, addend.at(i) if addend.shape else addend.at(), result.compute_offset(i, i)
        )
    return result.value


@builtin("diag_pre_multiply", "vector|row_vector, matrix -> matrix")
def _diag_pre_multiply(builder: IrBuilder, scales: Value, x: Value) -> Value:
    row_count = require_same_size(builder, "scaling by a diagonal", scales.shape[0], x.shape[0])
    scales = materialize_value(builder, scales)
    return make_matrix(row_count, x.shape[1], lambda i, j: scales.at(i) * x.at(i, j))


@builtin("diag_post_multiply", "matrix, vector|row_vector -> matrix")
def _diag_post_multiply(builder: IrBuilder, x: Value, scales: Value) -> Value:
    return transpose_value(_diag_pre_multiply(builder, scales, transpose_value(x)))


@builtin("quad_form_diag", "matrix, vector|row_vector -> matrix")
def _quad_form_diag(builder: IrBuilder, x: Value, scales: Value) -> Value:
    size = ConstraintChecker(builder, "quad_form_diag: the matrix").check_square(x)
    size = require_same_size(builder, "quad_form_diag", size, scales.shape[0])
    scales = materialize_value(builder, scales)
    # Multiply the two scales first, so that a symmetric matrix stays exactly symmetric.
    return make_matrix(size, size, lambda i, j: scales.at(i) * scales.at(j) * x.at(i, j))


@builtin("symmetrize_from_lower_tri", "matrix -> matrix")
def _symmetrize_from_lower_tri(builder: IrBuilder, x: Value) -> Value:
    size = ConstraintChecker(builder, "symmetrize_from_lower_tri: the matrix").check_square(x)
    x = materialize_value(builder, x)
    return make_matrix(size, size, lambda i, j: x.at(maximum(i, j), minimum(i, j)), is_view=True)


@builtin("quad_form", "matrix, matrix -> matrix")
def _quad_form(builder: IrBuilder, a: Value, b: Value) -> Value:
    """Return b' a b."""
    ConstraintChecker(builder, "the middle matrix of a quadratic form").check_square(a)
    b = materialize_value(builder, b)
    return multiply_matrices(builder, transpose_value(b), multiply_matrices(builder, a, b))


@builtin("quad_form", "matrix, vector -> real")
@builtin("trace_quad_form", "matrix, matrix|vector -> real")
def _trace_quad_form(builder: IrBuilder, a: Value, b: Value) -> Expr:
    return _trace(builder, _quad_form(builder, a, as_matrix(b)))


@builtin("quad_form_sym", "matrix, matrix -> matrix", "matrix, vector -> real")
def _quad_form_sym(builder: IrBuilder, a: Value, b: Value) -> Value | Expr:
    """Return b' a b for a symmetric `a`, averaged with its transpose so that it is exactly symmetric."""
    a = materialize_value(builder, a)
    ConstraintChecker(builder, "quad_form_sym: the first matrix").check_symmetric(a)
    if b.type == VECTOR:
        return _trace_quad_form(builder, a, b)
    form = materialize_value(builder, _quad_form(builder, a, b))
    return make_matrix(form.shape[0], form.shape[1], lambda i, j: 0.5 * (form.at(i, j) + form.at(j, i)))


@builtin("trace_gen_quad_form", "matrix, matrix, matrix -> real")
def _trace_gen_quad_form(builder: IrBuilder, d: Value, a: Value, b: Value) -> Expr:
    """Return trace(d b' a b)."""
    ConstraintChecker(builder, "trace_gen_quad_form: the first matrix").check_square(d)
    return _trace(builder, multiply_matrices(builder, d, _quad_form(builder, a, b)))


@builtin("squared_distance", "vector|row_vector, vector|row_vector -> real", "scalar, scalar -> real")
def squared_distance(builder: IrBuilder, left: Value, right: Value) -> Expr:
    if not left.shape:
        return f.square(as_reals(left).at() - right.at())
    size = require_same_size(builder, "a distance", left.shape[0], right.shape[0])
    return builder.emit_sum(size, lambda k: f.square(left.at(k) - right.at(k)))


def to_norm(squared_norm: Expr) -> Expr:
    """Return the square root of `squared_norm`, with a zero gradient at zero."""
    return select(squared_norm.equals(0), 0.0, f.sqrt(squared_norm))


builtin("distance", "vector|row_vector, vector|row_vector -> real", "scalar, scalar -> real")(
    lambda builder, left, right: to_norm(squared_distance(builder, left, right))
)
builtin("norm2", "vector|row_vector|real[] -> real")(lambda builder, x: to_norm(dot_self(builder, x)))
builtin("norm1", "vector|row_vector|real[] -> real")(
    lambda builder, x: builder.emit_sum(x.shape[0], lambda k: f.fabs(x.at(k)))
)
