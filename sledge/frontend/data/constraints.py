"""Validation of data and initial values against declared bounds and constrained types such as `simplex`."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from sledge.errors import format_number
from sledge.frontend.stan.ast import Declaration, Expression

from .abstract_value import Array, find_first_true, format_shape
from .arrays import InvalidElementError

BoundSide = Literal["lower", "upper"]

_TOLERANCE = 1e-8
"""Stan's constraint tolerance, so that Sledge accepts the same data files."""

_ConstraintRule = tuple[str, Callable[[Array], Array | np.bool_]]
"""A requirement's description, and a predicate with one result for each vector or matrix of an array."""

_MATRIX_AXES = (-2, -1)


def get_bound_expressions(declaration: Declaration) -> list[tuple[BoundSide, Expression]]:
    """Return the side and the expression of each bound that `declaration` has."""
    bounds: dict[BoundSide, Expression | None] = {"lower": declaration.lower, "upper": declaration.upper}
    return [(side, expression) for side, expression in bounds.items() if expression]


def check_bound(numbers: Array, side: BoundSide, bound: Array, *, is_open: bool) -> None:
    """Raise InvalidElementError if any of `numbers` violates `bound`, which is exclusive if `is_open`."""
    if bound.shape != numbers.shape[numbers.ndim - bound.ndim :]:
        raise InvalidElementError(
            (), f"has {format_shape(numbers.shape)}, but its {side} bound has {format_shape(bound.shape)}"
        )
    low, high = (bound, numbers) if side == "lower" else (numbers, bound)
    is_satisfied = np.asarray(low < high if is_open else low <= high)
    if is_satisfied.all():
        return
    index = find_first_true(~is_satisfied)
    value, limit = numbers[index], np.broadcast_to(bound, numbers.shape)[index]
    relation = {"lower": ("at least", "above"), "upper": ("at most", "below")}[side][is_open]
    is_zero_based = numbers.dtype == np.int64 and numbers.ndim and (side, value, limit) == ("lower", 0, 1)
    hint = "; indices start at 1" if is_zero_based else ""
    raise InvalidElementError(
        index, f"is {format_number(value)}, but must be {relation} {format_number(limit)}{hint}"
    )


def check_structure(numbers: Array, structure: str) -> None:
    """Raise InvalidElementError if a vector or matrix in `numbers` is not of the type `structure`."""
    for requirement, predicate in _STRUCTURE_RULES[structure]:
        with np.errstate(all="ignore"):
            is_satisfied = np.asarray(predicate(numbers))
        if not is_satisfied.all():
            raise InvalidElementError(
                find_first_true(~is_satisfied), f"is not a valid {structure}: {requirement}"
            )


def _is_close(numbers: Array, expected: Array | float) -> Array:
    return np.asarray(np.abs(numbers - expected) <= _TOLERANCE)


def _get_diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _is_positive_definite(matrices: Array) -> Array:
    """Return True if all `matrices` have a Cholesky factor; otherwise a mask with at least one False."""
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        min_eigenvalues = np.linalg.eigvalsh(matrices)[..., 0]
        return np.asarray(min_eigenvalues > max(0, float(min_eigenvalues.min())))
    return np.array(True)


def _make_sum_rule(total: int, axis_name: Literal["row", "column"]) -> _ConstraintRule:
    """Return the rule that each row or each column of a matrix sums to `total`."""
    axis = -1 if axis_name == "row" else -2
    return f"each {axis_name} must sum to {total}", lambda x: _is_close(x.sum(axis), total).all(-1)


_INCREASING: _ConstraintRule = (
    "each element must be greater than the one before",
    lambda x: (x[..., 1:] > x[..., :-1]).all(-1) & ~np.isnan(x).any(-1),
)
_NON_NEGATIVE_VECTOR: _ConstraintRule = ("each element must be at least 0", lambda x: (x >= 0).all(-1))
_NON_NEGATIVE_MATRIX: _ConstraintRule = (
    "each element must be at least 0",
    lambda x: (x >= 0).all(_MATRIX_AXES),
)
_FINITE: _ConstraintRule = ("each element must be finite", lambda x: np.isfinite(x).all(_MATRIX_AXES))
_SQUARE: _ConstraintRule = ("it must be square", lambda x: np.equal(*x.shape[-2:]))
_COVARIANCE: list[_ConstraintRule] = [
    _FINITE,
    ("it must be symmetric", lambda x: _is_close(x, x.swapaxes(*_MATRIX_AXES)).all(_MATRIX_AXES)),
    ("it must be positive definite", _is_positive_definite),
]
_CHOLESKY_FACTOR: list[_ConstraintRule] = [
    ("it needs at least as many rows as columns", lambda x: np.greater_equal(*x.shape[-2:])),
    _FINITE,
    ("it must be 0 above the diagonal", lambda x: (np.triu(x, 1) == 0).all(_MATRIX_AXES)),
    ("its diagonal must be positive", lambda x: (_get_diagonal(x) > 0).all(-1)),
]
_STRUCTURE_RULES: dict[str, list[_ConstraintRule]] = {
    "simplex": [_NON_NEGATIVE_VECTOR, ("it must sum to 1", lambda x: _is_close(x.sum(-1), 1))],
    "unit_vector": [("its squares must sum to 1", lambda x: _is_close((x * x).sum(-1), 1))],
    "sum_to_zero_vector": [("it must sum to 0", lambda x: _is_close(x.sum(-1), 0))],
    "ordered": [_INCREASING],
    "positive_ordered": [_NON_NEGATIVE_VECTOR, _INCREASING],
    "cov_matrix": [_SQUARE, *_COVARIANCE],
    "corr_matrix": [
        _SQUARE,
        ("its diagonal must be 1", lambda x: _is_close(_get_diagonal(x), 1).all(-1)),
        *_COVARIANCE,
    ],
    "cholesky_factor_cov": _CHOLESKY_FACTOR,
    "cholesky_factor_corr": [
        _SQUARE,
        *_CHOLESKY_FACTOR,
        ("the squares in each row must sum to 1", lambda x: _is_close((x * x).sum(-1), 1).all(-1)),
    ],
    "sum_to_zero_matrix": [_make_sum_rule(0, "row"), _make_sum_rule(0, "column")],
    "row_stochastic_matrix": [_NON_NEGATIVE_MATRIX, _make_sum_rule(1, "row")],
    "column_stochastic_matrix": [_NON_NEGATIVE_MATRIX, _make_sum_rule(1, "column")],
}
