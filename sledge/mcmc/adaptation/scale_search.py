"""Measurement of each coordinate's scale, from the curvature of the log density around one position.

It assumes no units, so it finds scales that are any number of orders of magnitude apart.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from sledge.density import Floats
from sledge.mcmc.adaptation.mass_matrix_adaptation import MAX_SCALE

Objective = Callable[[Floats], tuple[float, Floats | None]]
"""Maps a position to the log density, which is -inf if rejected, and its gradient if one is compiled."""

_INITIAL_STEP: Final = 1e-3
_MAX_ITERATIONS: Final = 30
_MAX_LOG_STEP_CHANGE: Final = math.log(1e3)
_TOLERANCE: Final = 4.0  # the factor by which a second difference may miss its target
_MIN_RELATIVE_DIFFERENCE: Final = 1e-12  # relative to the log density, and well above its rounding error
_MAX_GROUPS: Final = 32
_VALUE_DIFFERENCE_WEIGHT: Final = 1e-6  # small, as values are noisier than gradients and sum over a group


@dataclass(frozen=True)
class Curvature:
    """For each coordinate, a step and the magnitude of the log density's second difference across it."""

    steps: Floats
    second_differences: Floats

    @property
    def scales(self) -> Floats:
        """The conditional sds of a normal density with this curvature."""
        return np.clip(self.steps / np.sqrt(self.second_differences), 1 / MAX_SCALE, MAX_SCALE)


def measure_curvature(objective: Objective, position: Floats) -> Curvature:
    """Find the steps from `position` whose second differences are about 1, or else just above rounding error.

    Unlike a second derivative, such a difference is also informative where the log density is locally linear.
    """
    lp, gradient = objective(position)
    target = max(1.0, _MIN_RELATIVE_DIFFERENCE * abs(lp))
    min_steps = np.maximum(2 * np.spacing(np.abs(position)), 1 / MAX_SCALE)
    steps = np.maximum(min_steps, _INITIAL_STEP)
    result = Curvature(min_steps.copy(), np.full(len(position), target))
    max_changes, last_changes = np.full(len(position), _MAX_LOG_STEP_CHANGE), np.zeros(len(position))
    pending, rng = np.arange(len(position)), np.random.default_rng(0)
    for _ in range(_MAX_ITERATIONS):
        steps = (position + steps) - position  # the steps after rounding
        if gradient is None:
            differences = np.abs(2 * lp - evaluate_neighbors(objective, position, steps, pending).sum(axis=0))
        else:
            differences = _compute_gradient_differences(objective, position, lp, steps, pending, rng)
            differences = differences[pending]
        differences[np.isnan(differences)] = math.inf
        is_finite = np.isfinite(differences)
        result.steps[pending[is_finite]] = steps[pending[is_finite]]
        result.second_differences[pending[is_finite]] = differences[is_finite].clip(min=target / _TOLERANCE)

        # The update is exact for a quadratic. Halving its limit at each reversal makes it bisect otherwise.
        changes = np.log(target / differences) / 2
        max_changes[pending[changes * last_changes[pending] < 0]] /= 2
        last_changes[pending] = changes.clip(-max_changes[pending], max_changes[pending])
        new_steps = (steps[pending] * np.exp(last_changes[pending])).clip(min_steps[pending], MAX_SCALE)
        is_pending = (np.abs(changes) > math.log(_TOLERANCE) / 2) & (new_steps != steps[pending])
        steps[pending] = new_steps
        if not len(pending := pending[is_pending]):
            break
    return result


def evaluate_neighbors(
    objective: Objective, position: Floats, steps: Floats, indices: NDArray[np.intp]
) -> Floats:
    """Return the log densities one step below (row 0) and above (row 1) `position` along `indices`."""
    values, neighbor = np.empty((2, len(indices))), position.copy()
    for column, index in enumerate(indices):
        for row, sign in enumerate((-1, 1)):
            neighbor[index] = position[index] + sign * steps[index]
            values[row, column] = objective(neighbor)[0]
        neighbor[index] = position[index]
    return values


def _compute_gradient_differences(
    objective: Objective,
    position: Floats,
    lp: float,
    steps: Floats,
    indices: NDArray[np.intp],
    rng: np.random.Generator,
) -> Floats:
    """Return the second differences along `indices` from gradients; NaN where a neighbor is rejected.

    The coordinates of a group move together, with random signs, so the cost does not grow with the dimension.
    """
    differences = np.full(len(position), math.nan)
    for group in np.array_split(rng.permutation(indices), min(len(indices), _MAX_GROUPS) or 1):
        shift = np.zeros(len(position))
        shift[group] = np.copysign(steps[group], rng.random(len(group)) - 0.5)
        (lower_lp, lower), (upper_lp, upper) = objective(position - shift), objective(position + shift)
        if lower is not None and upper is not None and math.isfinite(lower_lp + upper_lp):
            # The gradient is also 0 where a transform has saturated, however low the density is there.
            min_difference = _VALUE_DIFFERENCE_WEIGHT * abs(2 * lp - lower_lp - upper_lp)
            differences[group] = (np.abs((upper[group] - lower[group]) * steps[group]) / 2).clip(
                min=min_difference
            )
    return differences
