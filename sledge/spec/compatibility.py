"""Checks of vector and matrix settings against the dimension of a model's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SYMMETRY_TOLERANCE = 1e-8


@dataclass(frozen=True)
class ParameterTraits:
    """The properties of a model parameter that restrict which sampler settings are valid."""

    name: str
    size: int | None
    """The number of unconstrained coordinates; None if it is unknown before compilation."""
    is_int: bool = False
    level_count: float | None = None
    """The maximum number of values of an `int` element; None if it is unknown before compilation."""
    reflection_error: str | None = None
    """Why trajectories cannot reflect at the constraint, as a predicate such as "is a simplex"."""


def get_continuous_dimension(parameters: Sequence[ParameterTraits]) -> int | None:
    """Return the total size of the continuous `parameters`, or None if a size is unknown."""
    sizes = [parameter.size for parameter in parameters if not parameter.is_int]
    return None if None in sizes else sum(size or 0 for size in sizes)


def get_length_error(field_name: str, values: object, dimension: int | None) -> str | None:
    """Return an error message if `values` is a list whose length differs from a known `dimension`."""
    if not isinstance(values, list) or dimension in (None, len(values)):
        return None
    return f"`{field_name}` has length {len(values)}, but there are {dimension} continuous coordinates"


def get_covariance_error(matrix_name: str, rows: object) -> str | None:
    """Return an error message if `rows` is a matrix that is not square, symmetric and positive definite."""
    if not (isinstance(rows, list) and rows and isinstance(rows[0], list)):
        return None
    if any(len(row) != len(rows) for row in rows):
        return f"The {matrix_name} must be a {len(rows)} x {len(rows)} matrix"
    matrix = np.array(rows)
    sds = np.sqrt(np.abs(matrix.diagonal()))
    if (np.abs(matrix - matrix.T) > _SYMMETRY_TOLERANCE * np.outer(sds, sds)).any():
        return f"The {matrix_name} is not symmetric"
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return f"The {matrix_name} is not positive definite"
    return None
