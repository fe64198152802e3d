"""Mass matrix adaptation from draws and their gradients (Seyboldt, Carlson and Carpenter, arXiv 2603.18845).

The inverse mass matrix S solves S Cov(gradient) S = Cov(position). For a normal posterior, S is the
covariance, given any draws that span the space, however poorly they have mixed.
"""

from typing import Final

import numpy as np

from sledge.density import Floats
from sledge.mcmc.adaptation.window import AdaptationWindow, center_draws, compute_mean_square
from sledge.mcmc.core.metric import Metric, count_factor_operations
from sledge.spec.samplers import MetricKind

MAX_SCALE: Final = 1e30  # keeps the draws of an improper posterior finite

_RIDGE: Final = 1e-5
_LOW_RANK_CUTOFF: Final = 2.0
_MAX_LOW_RANK: Final = 256
_MIN_SEARCH_RANK: Final = 8
_MAX_FULL_SEARCH_DIMENSION: Final = 32  # up to here, searching a subspace is no cheaper than the full space
_MIN_SPEEDUP: Final = 1.15  # that `auto` requires over a diagonal metric, since noise alone predicts some


def estimate_initial_scales(gradient: Floats) -> Floats:
    """Return the scales of the inverse mass 1/|gradient|, clipped as a gradient near 0 is uninformative."""
    magnitudes = np.where(gradient == 0, 1.0, np.abs(gradient))
    return np.clip(magnitudes**-0.5, 1 / MAX_SCALE, 1e3)


def estimate_diagonal_scales(positions: Floats, gradients: Floats, previous_scales: Floats) -> Floats:
    """Return the square roots of the diagonal inverse mass matrix, from centered draws.

    A coordinate that did not move keeps its value in `previous_scales`.
    """
    position_sds = np.sqrt(compute_mean_square(positions))
    gradient_sds = np.sqrt(compute_mean_square(gradients))
    # Where the log density is nearly linear, only the positions indicate a scale.
    scales = np.where(
        gradient_sds > 0, np.minimum(np.sqrt(position_sds / gradient_sds), 1e3 * position_sds), position_sds
    )
    return np.where(scales > 0, np.minimum(np.maximum(scales, 1 / MAX_SCALE), MAX_SCALE), previous_scales)


def estimate_metric(
    kind: MetricKind,
    window: AdaptationWindow,
    previous_scales: Floats,
    step_operations: float,
    operation_budget: float,
) -> Metric:
    """Estimate a metric of `kind` from the pooled draws of all chains in `window`.

    `auto` spends at most about `operation_budget` on the eigendecomposition. It selects the rank by comparing
    the metric's cost with `step_operations`, the cost of a leapfrog step under a diagonal metric.
    """
    dimension = len(previous_scales)
    # Interleave the chains, so that any range of rows includes all of them.
    positions, gradients = (
        center_draws(draws).transpose(1, 0, 2).reshape(-1, dimension)
        for draws in (window.positions, window.gradients)
    )
    diagonal = Metric("diagonal", estimate_diagonal_scales(positions, gradients, previous_scales))
    if kind == "diagonal":
        return diagonal
    rank = dimension if kind == "dense" else min(dimension, _MAX_LOW_RANK)
    if kind == "auto":
        rank = _choose_search_rank(len(positions), dimension, operation_budget)
    positions *= 1 / diagonal.scales
    gradients *= diagonal.scales
    eigenvectors, variances = _estimate_eigenpairs(positions, gradients, rank)
    if kind == "low_rank":
        rank = int((np.abs(np.log(variances)) > np.log(_LOW_RANK_CUTOFF)).sum())
    elif kind == "auto":
        rank = _choose_metric_rank(variances, dimension, step_operations)
        kind = "diagonal" if rank == 0 else "dense" if rank == dimension else "low_rank"
    return Metric.from_eigenpairs(kind, diagonal.scales, eigenvectors[:rank], variances[:rank])


def _estimate_eigenpairs(positions: Floats, gradients: Floats, rank: int) -> tuple[Floats, Floats]:
    """Return up to `rank` eigenvectors of S, as rows, and their eigenvalues, those farthest from 1 first.

    Few draws in many dimensions produce spurious eigenvectors. The eigenvectors are therefore estimated on
    the early draws and the eigenvalues on the held-out late ones, where a spurious direction is unremarkable.
    """
    dimension = positions.shape[1]
    split = 2 * len(positions) // 3
    try:
        eigenvectors = _compute_eigenvectors(positions[:split], gradients[:split], rank)
    except np.linalg.LinAlgError:
        eigenvectors = None
    if eigenvectors is None or not np.isfinite(eigenvectors).all():  # LAPACK may pass a NaN gradient through
        return np.empty((0, dimension)), np.empty(0)
    variances = np.sqrt(
        compute_mean_square(positions[split:] @ eigenvectors)
        / compute_mean_square(gradients[split:] @ eigenvectors)
    )
    variances = np.where(np.isfinite(variances) & (variances > 0), variances, 1.0).clip(1e-12, 1e12)
    order = np.argsort(-np.abs(np.log(variances)))
    return eigenvectors.T[order], variances[order]


def _compute_eigenvectors(positions: Floats, gradients: Floats, rank: int) -> Floats:
    """Return the eigenvectors of S, as columns, in the subspace of `rank` where S is farthest from I."""
    if rank < positions.shape[1]:
        basis = _find_dominant_subspace(positions, gradients, rank)
        return basis @ _compute_eigenvectors(positions @ basis, gradients @ basis, rank)
    lower = np.linalg.cholesky(_compute_regularized_covariance(gradients))
    values, vectors = np.linalg.eigh(lower.T @ _compute_regularized_covariance(positions) @ lower)
    root = np.linalg.solve(lower.T, vectors * np.abs(values) ** 0.25)
    eigenvectors: Floats = np.linalg.eigh(root @ root.T)[1]
    return eigenvectors


def _compute_regularized_covariance(deviations: Floats) -> Floats:
    """Return the covariance of the centered rows `deviations`, with a ridge on its diagonal."""
    covariance = deviations.T @ deviations / len(deviations)
    covariance.flat[:: len(covariance) + 1] += _RIDGE + 1e-14 * covariance.trace()
    return covariance


def _find_dominant_subspace(positions: Floats, gradients: Floats, rank: int) -> Floats:
    """Return a basis of the dominant subspace of Cov(position) - Cov(gradient), by subspace iteration.

    That difference is 0 along every direction that the diagonal scales already fit.
    """
    rows = np.linspace(0, len(positions) - 1, min((rank + 1) // 2, len(positions))).astype(int)
    basis = np.concatenate([positions[rows], gradients[rows]])[:rank].T
    for _ in range(3):
        basis = np.linalg.qr(positions.T @ (positions @ basis) - gradients.T @ (gradients @ basis))[0]
    return basis


def _choose_search_rank(draw_count: int, dimension: int, operation_budget: float) -> int:
    """Return the rank of the subspace to search, halved until its cost is within `operation_budget`."""
    if dimension <= _MAX_FULL_SEARCH_DIMENSION:
        return dimension
    rank = min(dimension, _MAX_LOW_RANK)
    while rank >= 2 * _MIN_SEARCH_RANK:
        product_cost, factorization_cost = (
            4 * draw_count * dimension * rank,
            20 * (dimension + rank) * rank**2,
        )
        if product_cost + factorization_cost <= operation_budget:
            break
        rank //= 2
    return rank


def _choose_metric_rank(variances: Floats, dimension: int, step_operations: float) -> int:
    """Return the number of leading eigenvectors to keep that minimizes the operations per effective draw.

    On a normal posterior, the trajectory length is proportional to the largest sd, and the step size is
    inversely proportional to the fourth root of the sum of squared precisions.
    """
    ranks = np.arange(len(variances) + 1)
    reversed_variances = np.append(variances, 1.0)[::-1]
    max_variances = np.maximum.accumulate(reversed_variances)[::-1]
    stiffness = dimension + np.cumsum(reversed_variances**-2 - 1)[::-1]
    step_costs = step_operations + count_factor_operations(dimension, ranks)
    costs = np.sqrt(max_variances) * stiffness**0.25 * step_costs
    costs[0] /= _MIN_SPEEDUP
    return len(variances) - int(costs[::-1].argmin())
