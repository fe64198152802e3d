"""Ascent from any distance out in the tails: L-BFGS in units of each coordinate's measured scale.

Only coordinates that have been several conditional sds from their conditional mode move. The others stay
dispersed, and a hierarchical model does not collapse toward its mode. Rounding of the log density hides all
but the most distant coordinates, so the ascent works in rounds, and measures the scales again after each.
"""

import math
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from sledge.density import Floats
from sledge.mcmc.adaptation.mass_matrix_adaptation import MAX_SCALE
from sledge.mcmc.adaptation.scale_search import Curvature, Objective, evaluate_neighbors, measure_curvature

_MAX_ROUNDS: Final = 30
_MAX_GRADIENTS_PER_ROUND: Final = 500
_MIN_DISTANCE: Final = 3.0  # in steps of `Curvature`, from the conditional mode
_MIN_GAIN: Final = 0.1  # in log density, of an iteration or a round
_MIN_RELATIVE_GAIN: Final = 1e-14  # of an iteration, relative to its round


@dataclass
class ScaledAscent:
    """The highest `position` found, its log density `lp`, and the `curvature` near it."""

    position: Floats
    lp: float
    curvature: Curvature


def run_scaled_ascent(objective: Objective, start: Floats) -> ScaledAscent:
    """Ascend from `start` until no coordinate is far from its conditional mode."""
    with np.errstate(all="ignore"):
        ascent = ScaledAscent(start, objective(start)[0], measure_curvature(objective, start))
        is_active = np.zeros(len(start), bool)
        for _ in range(_MAX_ROUNDS):
            previous_lp = ascent.lp
            _run_round(objective, ascent, is_active)
            if ascent.lp - previous_lp < _MIN_GAIN:
                break
            ascent.curvature = measure_curvature(objective, ascent.position)
    return ascent


def _run_round(objective: Objective, ascent: ScaledAscent, is_active: NDArray[np.bool_]) -> None:
    """Improve `ascent` along the coordinates `is_active`, adding those that become distant to that mask."""
    origin, initial_lp, curvature = ascent.position, ascent.lp, ascent.curvature
    max_gradients = _MIN_DISTANCE * curvature.second_differences / curvature.steps
    gradient = _evaluate_with_gradient(objective, origin, curvature.steps)[1]
    is_distant = np.abs(gradient) > max_gradients
    is_active |= is_distant
    # In these units the diagonal Newton step has length 1, as the first trial step of L-BFGS-B does.
    distance = float(np.linalg.norm((gradient * curvature.scales)[is_active]))
    units, loss_unit = distance * curvature.scales, distance * distance
    if not (is_distant.any() and 0 < loss_unit < math.inf):
        return

    def compute_loss(step: Floats) -> tuple[float, Floats]:
        # The line search aborts on an infinite loss, and underflows its next step on a huge one.
        penalty, shift = (1.0, np.zeros_like(step)), units * step
        if not np.abs(shift).max() < MAX_SCALE:
            return penalty
        position = origin + shift
        lp, gradient = _evaluate_with_gradient(objective, position, curvature.steps)
        loss = (initial_lp - lp) / loss_unit
        if not (-math.inf < loss < 1 and np.isfinite(gradient).all()):
            return penalty
        if lp > ascent.lp:
            ascent.position, ascent.lp = position, lp
            is_active[np.abs(gradient) > max_gradients] = True
        return loss, -gradient * is_active * units / loss_unit

    tolerance = max(_MIN_GAIN / loss_unit, _MIN_RELATIVE_GAIN)
    options: Any = {"maxfun": _MAX_GRADIENTS_PER_ROUND, "maxls": 60, "ftol": tolerance, "gtol": 0.0}
    minimize(compute_loss, np.zeros(len(origin)), jac=True, method="L-BFGS-B", options=options)


def _evaluate_with_gradient(objective: Objective, position: Floats, steps: Floats) -> tuple[float, Floats]:
    """Return the log density and its gradient, which is a central difference across `steps` if not compiled.

    Beside a boundary of the support, the difference is one-sided.
    """
    lp, gradient = objective(position)
    if gradient is None:
        neighbors = evaluate_neighbors(objective, position, steps, np.arange(len(position)))
        is_finite = np.isfinite(neighbors)
        lower, upper = np.where(is_finite, neighbors, lp)
        gradient = (upper - lower) / (steps * is_finite.sum(axis=0).clip(min=1))
    return lp, gradient
