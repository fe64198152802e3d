"""The table of constrained types, such as `simplex`, by keyword. Their transforms are the same as Stan's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr
from ..ir.values import Value
from ..stdlib.constraint_checks import ConstraintChecker
from ..stdlib.domains import ANY, NONNEGATIVE
from ..stdlib.linalg.cholesky import factorize_cholesky
from ..stdlib.views import transpose_value
from . import matrix_transforms as matrices
from . import vector_transforms as vectors

ElementMask = NDArray[np.bool_]


@dataclass(frozen=True)
class ConstrainedType:
    """The transform, inverse and check of one constrained vector or matrix. Sizes are the last arguments."""

    count_coordinates: Callable[..., Expr]
    """Maps the sizes to the number of unconstrained coordinates."""
    constrain: Callable[..., Value]
    """Maps the builder, the vector of coordinates and the sizes to the value. Adds the log Jacobian."""
    unconstrain: Callable[[ConstraintChecker, Value], Value]
    check: Callable[[ConstraintChecker, Value], None]
    get_constant_mask: Callable[..., ElementMask | bool] = lambda *_: False
    """Maps the sizes to a mask of the elements whose value the type fixes."""
    may_be_empty: bool = True
    rank: int = 2


def _make_vector_type(
    constrain: Callable[[IrBuilder, Value], Value],
    unconstrain: Callable[[IrBuilder, Value], Value],
    check: Callable[[ConstraintChecker, Value], None],
    *,
    has_fixed_sum: bool = False,
    may_be_empty: bool = False,
) -> ConstrainedType:
    """Define a constrained vector type. With `has_fixed_sum` it has one coordinate fewer than elements."""
    return ConstrainedType(
        lambda size: size - int(has_fixed_sum),
        lambda builder, unconstrained, _: constrain(builder, unconstrained),
        lambda checker, x: unconstrain(checker.builder, x),
        check,
        lambda size: has_fixed_sum and size == 1,
        may_be_empty,
        rank=1,
    )


def _make_ordered_type(*, is_positive: bool) -> ConstrainedType:
    """Define the type `positive_ordered` if `is_positive`, and otherwise `ordered`."""

    def check_ordered(checker: ConstraintChecker, x: Value) -> None:
        checker.check_elements(x, NONNEGATIVE if is_positive else ANY, always=True)
        checker.check_increasing(x)

    return _make_vector_type(
        partial(vectors.constrain_ordered, is_positive=is_positive),
        partial(vectors.unconstrain_ordered, is_positive=is_positive),
        check_ordered,
        may_be_empty=True,
    )


def _make_fixed_sum_matrix_type(vector_type: ConstrainedType, *axes: int) -> ConstrainedType:
    """Define a matrix type whose columns (axis 0), rows (axis 1) or both have the fixed-sum `vector_type`."""

    def get_unconstrained_sizes(rows: Expr, columns: Expr) -> tuple[Expr, Expr]:
        return rows - int(0 in axes), columns - int(1 in axes)

    def constrain_matrix(builder: IrBuilder, unconstrained: Value, rows: Expr, columns: Expr) -> Value:
        x = matrices.reshape_to_matrix(unconstrained, *get_unconstrained_sizes(rows, columns))
        for axis in axes:
            x = matrices.apply_along_axis(
                builder, x, axis, 1, lambda builder, vector: vector_type.constrain(builder, vector, None)
            )
        return x

    def unconstrain_matrix(checker: ConstraintChecker, x: Value) -> Value:
        for axis in axes:
            x = matrices.apply_along_axis(
                checker.builder, x, axis, -1, lambda _, vector: vector_type.unconstrain(checker, vector)
            )
        return matrices.flatten_matrix(x)

    def check_matrix(checker: ConstraintChecker, x: Value) -> None:
        for axis in axes:
            with (
                checker.iterate_rows(x)
                if axis
                else checker.iterate_rows(transpose_value(x), "column") as checker_and_vector
            ):
                vector_type.check(*checker_and_vector)

    return ConstrainedType(
        lambda *sizes: Expr.__mul__(*get_unconstrained_sizes(*sizes)),
        constrain_matrix,
        unconstrain_matrix,
        check_matrix,
        lambda *sizes: any(sizes[axis] == 1 for axis in axes),
        may_be_empty=False,
    )


def _check_sum_to_zero(checker: ConstraintChecker, x: Value) -> None:
    checker.check_sum(x, 0)


def _check_cov_matrix(checker: ConstraintChecker, x: Value) -> None:
    """Emit checks that `x` is symmetric and positive definite."""
    factorize_cholesky(checker, x)


def _check_corr_matrix(checker: ConstraintChecker, x: Value) -> None:
    """Emit checks that `x` is symmetric and positive definite, with a unit diagonal."""
    checker.check_unit_diagonal(x)
    factorize_cholesky(checker, x)


def _check_cholesky_factor_corr(checker: ConstraintChecker, x: Value) -> None:
    """Emit checks that `x` is a Cholesky factor whose rows have unit length."""
    checker.check_cholesky_factor(x)
    with checker.iterate_rows(x) as (row_checker, row):
        row_checker.check_unit_norm(row)


def _mask_strict_upper_triangle(rows: int, columns: int) -> ElementMask:
    return ~np.tri(rows, columns, dtype=bool)


def _mask_cholesky_factor_corr_constants(rows: int, columns: int) -> ElementMask:
    """Return the mask of a correlation Cholesky factor's fixed elements: its first row and upper triangle."""
    mask = _mask_strict_upper_triangle(rows, columns)
    mask[:1] = True
    return mask


_SIMPLEX = _make_vector_type(
    vectors.constrain_simplex,
    vectors.unconstrain_simplex,
    ConstraintChecker.check_simplex,
    has_fixed_sum=True,
)
_SUM_TO_ZERO = _make_vector_type(
    vectors.constrain_sum_to_zero, vectors.unconstrain_sum_to_zero, _check_sum_to_zero, has_fixed_sum=True
)
# In a matrix, Stan's contrasts start from the last element of each row or column, not from the first.
_ROTATED_SUM_TO_ZERO = _make_vector_type(
    lambda builder, unconstrained: vectors.rotate_vector(
        vectors.constrain_sum_to_zero(builder, unconstrained), 1
    ),
    lambda builder, x: vectors.unconstrain_sum_to_zero(builder, vectors.rotate_vector(x, x.shape[0] - 1)),
    _check_sum_to_zero,
    has_fixed_sum=True,
)

CONSTRAINED_TYPES: dict[str, ConstrainedType] = {
    "simplex": _SIMPLEX,
    "sum_to_zero_vector": _SUM_TO_ZERO,
    "ordered": _make_ordered_type(is_positive=False),
    "positive_ordered": _make_ordered_type(is_positive=True),
    "unit_vector": _make_vector_type(
        vectors.constrain_unit_vector, lambda _, x: x, ConstraintChecker.check_unit_norm
    ),
    "column_stochastic_matrix": _make_fixed_sum_matrix_type(_SIMPLEX, 0),
    "row_stochastic_matrix": _make_fixed_sum_matrix_type(_SIMPLEX, 1),
    "sum_to_zero_matrix": _make_fixed_sum_matrix_type(_ROTATED_SUM_TO_ZERO, 0, 1),
    "cholesky_factor_corr": ConstrainedType(
        lambda size, _: matrices.count_subdiagonal_elements(size),
        matrices.constrain_cholesky_factor_corr,
        lambda checker, x: matrices.unconstrain_cholesky_factor_corr(
            checker.builder, x, matrices.get_row_major_index
        ),
        _check_cholesky_factor_corr,
        _mask_cholesky_factor_corr_constants,
    ),
    "corr_matrix": ConstrainedType(
        lambda size, _: matrices.count_subdiagonal_elements(size),
        matrices.constrain_corr_matrix,
        lambda checker, x: matrices.unconstrain_cholesky_factor_corr(
            checker.builder, factorize_cholesky(checker, x), matrices.make_column_major_indexer(x.shape[0])
        ),
        _check_corr_matrix,
        lambda size, _: np.eye(size, dtype=bool),
    ),
    "cholesky_factor_cov": ConstrainedType(
        matrices.count_lower_trapezoid_elements,
        matrices.constrain_cholesky_factor_cov,
        lambda checker, x: matrices.unconstrain_cholesky_factor_cov(checker.builder, x),
        ConstraintChecker.check_cholesky_factor,
        _mask_strict_upper_triangle,
    ),
    "cov_matrix": ConstrainedType(
        matrices.count_lower_trapezoid_elements,
        matrices.constrain_cov_matrix,
        lambda checker, x: matrices.unconstrain_cholesky_factor_cov(
            checker.builder, factorize_cholesky(checker, x)
        ),
        _check_cov_matrix,
    ),
}
