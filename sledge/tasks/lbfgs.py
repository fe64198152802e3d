"""Local maximization by rounds of L-BFGS, each preconditioned (whitened) by the Hessian at its start."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import diags_array

from sledge.density import Floats
from sledge.errors import RunError
from sledge.mcmc.adaptation.scaled_ascent import run_scaled_ascent

Objective = Callable[[Floats], tuple[float, Floats]]
"""Maps a position to the log density and its gradient."""

_MAX_ROUNDS: Final = 50
_MAX_NEWTON_STEPS: Final = 3
_LBFGS_OPTIONS: Final[Any] = {"maxfun": 1000, "ftol": 1e-15, "gtol": 1e-10}
_MAX_WHITENED_DIMENSION: Final = 500
_FINITE_DIFFERENCE_STEP: Final = 1e-4  # in units of a coordinate's scale
_MIN_STEP_IN_ULP: Final = 1e3
_MAX_STEP_IN_SCALES: Final = 100.0
_MIN_RELATIVE_CURVATURE: Final = 1e-10  # relative to the largest eigenvalue
_RELATIVE_TOLERANCE: Final = 1e-13  # relative to the log density
_UNBOUNDED_THRESHOLD: Final = 1e50
_EXP_OVERFLOW_THRESHOLD: Final = 300.0
_GRADIENT_TOLERANCE: Final = 1e-3  # approximately the distance to the optimum, in standard errors
_MAX_ROUNDING_ERROR: Final = 1.0  # in standard errors


@dataclass
class LocalOptimum:
    """The best `position` found from `start`, and its log density `lp`."""

    start: Floats
    position: Floats
    lp: float
    scales: Floats
    """The distance along each coordinate over which the log density changes by about 1."""
    unbounded_mask: NDArray[np.bool_]
    """The coordinates along which the objective increased without bound."""
    is_stationary: bool = True
    """Whether the whitened gradient at `position` is below `_GRADIENT_TOLERANCE`."""


class _UnboundedObjectiveError(Exception):
    """Aborts SciPy's minimizer once the objective is found to be unbounded."""


def maximize_lbfgs(objective: Objective, start: Floats) -> LocalOptimum:
    """Maximize `objective` from `start`, until a round no longer improves it or it proves unbounded."""
    optimum = LocalOptimum(start, start, objective(start)[0], np.ones(len(start)), np.zeros(len(start), bool))
    if not len(start):
        return optimum
    basis: Any = diags_array(np.ones(len(start)))
    for round_index in range(_MAX_ROUNDS):
        previous_lp = optimum.lp
        try:
            _run_lbfgs_round(objective, optimum, basis)
            _ascend_from_tails(objective, optimum)
        except _UnboundedObjectiveError:
            return optimum
        if round_index and optimum.lp - previous_lp <= _RELATIVE_TOLERANCE * max(1.0, abs(previous_lp)):
            break
        if len(start) <= _MAX_WHITENED_DIMENSION:
            basis = _compute_whitening_basis(objective, optimum)
        else:
            basis = diags_array(optimum.scales)
    gradient = objective(optimum.position)[1]
    # The nearest double to the optimum still has a gradient of up to the curvature times their distance.
    rounding_error = (np.spacing(np.abs(optimum.position)) / optimum.scales**2) @ abs(basis)
    tolerance = _GRADIENT_TOLERANCE + np.minimum(rounding_error, _MAX_ROUNDING_ERROR)
    optimum.is_stationary = bool((np.abs(gradient @ basis) < tolerance).all())
    # If the model exponentiates a coordinate, an unbounded ascent ends at the overflow of `exp`.
    is_extreme = np.abs(optimum.position) > _EXP_OVERFLOW_THRESHOLD
    lp, gradient = objective(optimum.position + is_extreme * np.sign(gradient))
    if lp > optimum.lp and not np.isfinite(gradient).all():
        optimum.unbounded_mask = is_extreme
    elif optimum.is_stationary:
        _refine_position(objective, optimum, basis)
    return optimum


def _ascend_from_tails(objective: Objective, optimum: LocalOptimum) -> None:
    """Measure `optimum.scales`, and move any coordinate that is still many of them from the optimum.

    Every trial position may improve `optimum`. Measuring a scale finds the edge of a plateau, where a
    constraining transform has saturated and the gradient is 0.
    """

    def evaluate_and_record(position: Floats) -> tuple[float, Floats]:
        lp, gradient = _evaluate_trial_position(objective, position)
        _check_bounded(optimum, position, lp)
        if lp > optimum.lp and np.isfinite(gradient).all():
            optimum.position, optimum.lp = position, lp
        return lp, gradient

    is_saturated = (objective(optimum.position)[1] == 0) & (
        np.abs(optimum.position) > _EXP_OVERFLOW_THRESHOLD
    )
    for index in np.flatnonzero(is_saturated):  # from deep in a plateau, the search would miss its edge
        position = optimum.position.copy()
        position[index] = np.copysign(_EXP_OVERFLOW_THRESHOLD, position[index])
        if _evaluate_trial_position(objective, position)[0] == optimum.lp:
            optimum.position = position
    optimum.scales = run_scaled_ascent(evaluate_and_record, optimum.position).curvature.scales


def _refine_position(objective: Objective, optimum: LocalOptimum, basis: Floats) -> None:
    """Take Newton steps while they shrink the gradient, which resolves what rounding hides in `lp`."""
    gradient = objective(optimum.position)[1] @ basis
    for _ in range(_MAX_NEWTON_STEPS):
        position = optimum.position + basis @ gradient
        lp, new_gradient = _evaluate_trial_position(objective, position)
        new_gradient = new_gradient @ basis
        is_level = lp >= optimum.lp - _RELATIVE_TOLERANCE * max(1.0, abs(lp))
        if not (is_level and np.linalg.norm(new_gradient) <= np.linalg.norm(gradient)):
            return
        optimum.position, optimum.lp, gradient = position, lp, new_gradient


def _evaluate_trial_position(objective: Objective, position: Floats) -> tuple[float, Floats]:
    """Call `objective` at a `position` that may be far from any optimum, where an error is a rejection."""
    try:
        return objective(position)
    except RunError:
        return -np.inf, np.full_like(position, np.nan)


def _check_bounded(optimum: LocalOptimum, position: Floats, lp: float) -> None:
    """Raise `_UnboundedObjectiveError` if `lp` improves on `optimum`, and it or `position` is extreme."""
    distances = np.abs(position - optimum.start)
    if lp > optimum.lp and max(lp, distances.max()) > _UNBOUNDED_THRESHOLD:
        optimum.unbounded_mask = distances >= distances.max() / 2
        raise _UnboundedObjectiveError


def _run_lbfgs_round(objective: Objective, optimum: LocalOptimum, basis: Floats) -> None:
    """Run L-BFGS-B from `optimum.position` in the coordinates `basis`, updating `optimum` in place."""
    origin, initial_lp = optimum.position, optimum.lp

    def compute_loss(step: Floats) -> tuple[float, Floats]:
        position = origin + basis @ step
        lp, gradient = objective(position)
        _check_bounded(optimum, position, lp)
        if not np.isfinite(gradient).all():
            # The line search aborts on an infinite loss, but backtracks from a finite penalty.
            return 1.0, np.zeros_like(step)
        if lp > optimum.lp:
            optimum.position, optimum.lp = position, lp
        return initial_lp - lp, -gradient @ basis

    step = minimize(
        compute_loss, np.zeros(len(origin)), jac=True, method="L-BFGS-B", options=_LBFGS_OPTIONS
    ).x
    # L-BFGS-B bounds its step length and would not detect an unbounded objective. Double `step` while
    # `optimum.lp` increases.
    previous_lp = -np.inf
    while optimum.lp > previous_lp:
        previous_lp, step = optimum.lp, 2 * step
        compute_loss(step)


def _compute_whitening_basis(objective: Objective, optimum: LocalOptimum) -> Floats:
    """Return a basis whose columns are about one standard error long, from a finite-difference Hessian."""
    position = optimum.position
    steps = np.maximum(
        _FINITE_DIFFERENCE_STEP * optimum.scales, _MIN_STEP_IN_ULP * np.spacing(np.abs(position))
    )
    gradient_differences = [
        _evaluate_trial_position(objective, position - step)[1]
        - _evaluate_trial_position(objective, position + step)[1]
        for step in np.diag(steps)
    ]
    hessian = np.nan_to_num(np.array(gradient_differences) / (2 * steps[:, None]), nan=0, posinf=0, neginf=0)
    scales = np.sqrt(np.abs(hessian.diagonal()))
    scales[scales < 1 / _UNBOUNDED_THRESHOLD] = 1
    # On a plateau the curvature is almost 0, and a step of one standard error would go absurdly far.
    scales = np.maximum(scales, 1 / (_MAX_STEP_IN_SCALES * np.maximum(optimum.scales, 1)))
    eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / (2 * np.outer(scales, scales)))
    curvatures = np.abs(eigenvalues).clip(
        min=_MIN_RELATIVE_CURVATURE * (np.abs(eigenvalues).max() or 1 / _MIN_RELATIVE_CURVATURE)
    )
    basis: Floats = eigenvectors / np.sqrt(curvatures) / scales[:, None]
    return basis
