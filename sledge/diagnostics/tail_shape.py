"""The shape k of a generalized Pareto distribution fitted to each tail of the draws.

Moments of order 1 / k and above do not exist.
"""

import math
from typing import Final

import numpy as np
from scipy.special import softmax

from sledge.diagnostics.arrays import Floats
from sledge.diagnostics.quantiles import interpolate_quantile

_MIN_DRAWS: Final = 100
_GRID_SIZE: Final = 40
# A tail is fitted only if its extreme draw matters. It must hold this share of the sum of squared deviations,
_MIN_VARIANCE_SHARE: Final = 0.03
# and shift the mean by this multiple of (width of the central 90%) / sqrt(draws), about 0.3 standard errors.
_MIN_MEAN_SHIFT: Final = 0.1


def estimate_tail_shape(sorted_draws: Floats, mean: Floats, sd: Floats) -> Floats:
    """Return the larger k of the two tails of each row of `sorted_draws`; NaN if neither tail matters."""
    column_count, draw_count = sorted_draws.shape
    shapes = np.full(column_count, np.nan)
    if draw_count < _MIN_DRAWS:
        return shapes
    width = interpolate_quantile(sorted_draws, 0.95) - interpolate_quantile(sorted_draws, 0.05)
    min_distance = math.sqrt(draw_count) * np.maximum(
        math.sqrt(_MIN_VARIANCE_SHARE) * sd, _MIN_MEAN_SHIFT * width
    )
    tail_length = int(min(draw_count / 5, 3 * math.sqrt(draw_count)))
    for tail in (sorted_draws[:, -tail_length - 1 :], sorted_draws[:, tail_length::-1]):
        rows = np.flatnonzero((np.abs(tail[:, -1] - mean) > min_distance) & (width > 0))
        if rows.size:
            shapes[rows] = np.fmax(shapes[rows], _fit_pareto_shape(np.abs(tail[rows, 1:] - tail[rows, :1])))
    return shapes


def _fit_pareto_shape(exceedances: Floats) -> Floats:
    """Estimate k from each ascending row of `exceedances`, by the method of Zhang and Stephens (2009).

    It averages the rate -k / scale over a grid, weighted by the profile likelihood. The result is NaN if a
    quarter of the row is 0, as for a rare event.
    """
    count = exceedances.shape[1]
    scaled = exceedances / exceedances[:, [count // 4]]
    grid = (1 - np.sqrt(_GRID_SIZE / (np.arange(_GRID_SIZE) + 0.5))) / 3
    rates = 1 / scaled[:, -1:] + grid
    shapes = np.log1p(-rates[:, :, None] * scaled[:, None, :]).mean(axis=2)
    weights = softmax(count * (np.log(-rates / shapes) - shapes), axis=1)
    shape: Floats = np.log1p(-np.vecdot(weights, rates)[:, None] * scaled).mean(axis=1)
    return shape
