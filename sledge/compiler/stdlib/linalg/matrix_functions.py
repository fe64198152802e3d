"""The matrix power and the matrix exponential."""

import sys

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, as_expr, make_load, maximum, select, to_int
from ...ir.values import (
    BufferVariable,
    Value,
    copy_value,
    fill_variable,
    make_matrix,
    make_vector,
    materialize_value,
    sum_elements,
)
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..domains import FINITE
from ..functions.reductions import fold_elements, propagate_nan
from ..registry import builtin
from ..views import detach_elements, get_column, make_identity, map_elements
from .products import multiply_matrices

_TAYLOR_TERM_COUNT = 18
"""For a matrix norm of at most 1, the next Taylor term is below the rounding error."""
_MAX_PLAIN_SQUARINGS = 12
"""Each squaring doubles the rounding error of a diagonal element near 1. This many leave twelve digits."""
_MAX_RELATIVE_ERROR = 1e-6


def _assign_via_copy(builder: IrBuilder, variable: BufferVariable, value: Value) -> None:
    """Assign `value` to `variable` through a temporary, because `value` reads `variable`."""
    fill_variable(builder, variable, copy_value(builder, value).at)


@builtin("matrix_power", "matrix, int -> matrix")
def _matrix_power(builder: IrBuilder, x: Value, exponent: Expr) -> Value:
    """Return `x` to the power `exponent`, by repeated squaring."""
    checker = ConstraintChecker(builder, "matrix_power: the matrix")
    size = checker.check_square(x)
    builder.require(exponent >= 0, "matrix_power: the exponent is {}, but must be non-negative", exponent)
    result = copy_value(builder, make_identity(size, size))
    square = copy_value(builder, x)
    remaining_exponent = builder.declare_scalar(exponent)
    checker.check_elements(square.value, FINITE, always=True)
    with builder.emit_while(make_load(remaining_exponent) > 0):
        with builder.emit_if((make_load(remaining_exponent) % 2).equals(1)):
            _assign_via_copy(builder, result, multiply_matrices(builder, result.value, square.value))
        builder.emit_store(remaining_exponent, make_load(remaining_exponent) // 2)
        with builder.emit_if(make_load(remaining_exponent) > 0):
            _assign_via_copy(builder, square, multiply_matrices(builder, square.value, square.value))
    return result.value


def _emit_squaring(
    builder: IrBuilder, result: BufferVariable, offsets: BufferVariable, is_stiff: Expr
) -> None:
    """Square `result` in place. If `is_stiff`, update `offsets`, which is its diagonal minus 1.

    The offsets keep the slow rates of a stiff matrix, which round to zero when they are added to 1.
    """
    square, size = (
        copy_value(builder, multiply_matrices(builder, result.value, result.value)),
        result.shape[0],
    )
    with builder.emit_if(is_stiff), builder.emit_loop(size) as i:
        coupling = builder.emit_sum(
            size, lambda k: select(k.equals(i), 0.0, result.at(i, k) * result.at(k, i))
        )
        offset = builder.emit_temporary(offsets.at(i) * (2 + offsets.at(i)) + coupling)
        is_near_one = f.fabs(offset) < 0.5
        builder.emit_store(offsets.buffer, select(is_near_one, offset, square.at(i, i) - 1), i)
        builder.emit_store(
            square.buffer, select(is_near_one, 1 + offset, square.at(i, i)), square.compute_offset(i, i)
        )
    fill_variable(builder, result, square.at)


def _check_conditioning(checker: ConstraintChecker, x: Value, exponential: Value) -> None:
    """Reject `x` if a rounding error in its elements changes the trace of its `exponential` noticeably."""
    builder, magnitudes = checker.builder, map_elements(detach_elements(exponential), f.fabs)
    sensitivities = make_matrix(x.shape[0], x.shape[1], lambda i, j: f.fabs(x.at(i, j)) * magnitudes.at(j, i))
    error = sys.float_info.epsilon * sum_elements(builder, detach_elements(sensitivities))
    is_inaccurate = error > _MAX_RELATIVE_ERROR * sum_elements(builder, magnitudes)
    message = f"{checker.description} is too ill-conditioned for an accurate exponential"
    checker.builder.reject_unless_accurate(~is_inaccurate, message)


@builtin("matrix_exp", "matrix -> matrix")
def _matrix_exp(builder: IrBuilder, x: Value) -> Value:
    """Return the matrix exponential by scaling and squaring, with a Taylor series in Horner form."""
    checker, x = ConstraintChecker(builder, "matrix_exp: the matrix"), materialize_value(builder, x)
    size, magnitudes = checker.check_square(x), map_elements(detach_elements(x), f.fabs)
    norm = fold_elements(
        builder,
        make_vector(size, lambda j: sum_elements(builder, get_column(magnitudes, j))),
        1.0,
        propagate_nan(maximum),
    )
    checker.reject_unless(f.is_finite(norm), "must be finite")
    squaring_count = builder.emit_temporary(to_int(f.ceil(f.log2(norm))))
    scale, identity = builder.emit_temporary(f.power(2, -squaring_count)), make_identity(size, size)
    result = copy_value(builder, identity)
    offsets = copy_value(builder, make_vector(size, lambda _: as_expr(0.0)))
    is_stiff = squaring_count > _MAX_PLAIN_SQUARINGS
    with builder.emit_loop(_TAYLOR_TERM_COUNT) as iteration:
        product = multiply_matrices(builder, x, result.value)
        weight = scale / (_TAYLOR_TERM_COUNT - iteration)
        with builder.emit_if(is_stiff):
            fill_variable(builder, offsets, lambda i: weight * product.at(i, i))
        _assign_via_copy(
            builder,
            result,
            make_matrix(size, size, lambda i, j: identity.at(i, j) + weight * product.at(i, j)),
        )
    with builder.emit_loop(squaring_count):
        _emit_squaring(builder, result, offsets, is_stiff)
    with builder.emit_if(is_stiff):
        _check_conditioning(checker, x, result.value)
    return result.value


builtin("matrix_exp_multiply", "matrix, matrix -> matrix")(
    lambda builder, a, b: multiply_matrices(builder, _matrix_exp(builder, a), b)
)
builtin("scale_matrix_exp_multiply", "real, matrix, matrix -> matrix")(
    lambda builder, t, a, b: multiply_matrices(
        builder, _matrix_exp(builder, map_elements(a, lambda element: t * element)), b
    )
)
