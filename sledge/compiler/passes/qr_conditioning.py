"""Decides from the R factor of a QR reduction whether that reduction is accurate, and how to repair it.

The rounding errors of R are multiplied by the distance of the unknowns from the center, the point around
which the residuals were expanded. Where large terms cancel in a residual, that center must not be zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sledge.density import Floats

from ..ir.buffers import Buffer

_MAX_CANCELLATION = 1e6
"""The largest accepted ratio of the magnitudes of terms to that of their sum. It leaves about ten digits."""
_RANK_TOLERANCE = 1e-14
"""A smaller relative singular value is the rounding error of a rank-deficient design."""
_MIN_SINGULAR_VALUE = 1e-11
"""Along a direction with a smaller relative singular value, the unknowns may be far from any fixed center."""
_MAX_SHIFT_EFFECT = 1e-12
"""A sum of columns that is smaller, relative to their norms, is the rounding error of an exact zero."""


@dataclass(frozen=True)
class QrPlan:
    """How to compile one least-squares loop. All but `DEFAULT_PLAN` mask the unknowns that no row reads."""

    is_enabled: bool = True
    center: Floats | float = 0.0
    """The value to subtract from each unknown."""
    relative_columns: frozenset[int] = frozenset()
    """The unknowns that only occur in differences with each other, as in `time[i[n]] - time[j[n]]`."""
    reference_column: int = 0
    """The one of `relative_columns` whose current value to subtract from each of them."""


DEFAULT_PLAN = QrPlan()


def choose_qr_plan(r_factor: Floats, column_offsets: Mapping[Buffer, int]) -> QrPlan:
    """Return the plan for a loop whose reduction under `DEFAULT_PLAN` has the square matrix `r_factor`.

    `column_offsets` maps each buffer of unknowns to its first column. The last column is the constant term.
    """
    if not np.isfinite(r_factor).all():
        return QrPlan(is_enabled=False)
    norms = np.hypot.reduce(r_factor, axis=0)
    scales = np.where(norms > 0, norms, 1)
    # With unit columns, the rank and the ratios below are independent of the units of the data.
    design, constant = r_factor[:, :-1] / scales[:-1], r_factor[:, -1] / scales[-1]
    solution, _, _, singular_values = np.linalg.lstsq(design, -constant, rcond=_RANK_TOLERANCE)
    is_rank_deficient = (singular_values[: np.count_nonzero(norms[:-1])] < _MIN_SINGULAR_VALUE).any()
    term_magnitude, constant_norm = np.abs(solution).sum(), np.linalg.norm(constant)
    if term_magnitude + constant_norm > _MAX_CANCELLATION * np.linalg.norm(design @ solution + constant):
        # If the columns cancel each other, no center is accurate both at the solution and at zero.
        if is_rank_deficient or term_magnitude > _MAX_CANCELLATION * constant_norm:
            return QrPlan(is_enabled=False)
        return QrPlan(center=solution * scales[-1] / scales[:-1])
    columns = {
        buffer: range(offset, offset + (buffer.capacity or 0)) for buffer, offset in column_offsets.items()
    }
    if is_rank_deficient and (relative := _find_relative_columns(r_factor, norms, list(columns.values()))):
        return QrPlan(relative_columns=frozenset(relative), reference_column=max(relative, key=norms.item))
    if any(not (buffer.is_finite or norms[indices].all()) for buffer, indices in columns.items()):
        return QrPlan()
    return DEFAULT_PLAN


def _find_relative_columns(r_factor: Floats, norms: Floats, blocks: list[range]) -> list[int]:
    """Return the columns of one or two `blocks` that sum to zero, so that a common shift has no effect."""
    blocks = [block for block in blocks if norms[block].any()]
    column_sums = np.array([r_factor[:, block].sum(axis=1) for block in blocks])
    norm_sums = np.array([norms[block].sum() for block in blocks])
    for first, block in enumerate(blocks):
        effects = np.abs(column_sums[first:] + column_sums[first]).max(axis=1)
        for distance in np.flatnonzero(effects < _MAX_SHIFT_EFFECT * norm_sums[first]):
            return sorted({*block, *blocks[first + distance]})
    return []
