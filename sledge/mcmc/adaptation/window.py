"""Adaptation windows: consecutive warm-up draws of every chain, and convergence statistics on them."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from sledge.density import Floats
from sledge.mcmc.core.chain import Chain, group_subchains
from sledge.mcmc.core.intrinsics import write
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.state import GRADIENT, ChainState
from sledge.mcmc.core.vectors import copy, get_address

_MAX_VALUES: Final = 2**22  # in the positions of all chains together
_NEGLIGIBLE_LOG_MASS: Final = 12.0
_MAX_LOG_DENSITY_RANGE: Final = 50.0  # per coordinate; that of a funnel is about 6
_MAX_RESOLVED_LOG_DENSITY: Final = 1e13
_MIN_ROWS: Final = 8
_MAX_ROWS: Final = 2000


class AdaptationWindow:
    """The positions, gradients and log densities of one window, indexed by chain, row and coordinate.

    A long or high-dimensional window is thinned to bound its memory. The last row is always the window's last
    iteration.
    """

    def __init__(self, chains: Sequence[Chain], length: int, max_values: int = _MAX_VALUES) -> None:
        """Allocate the window. Make `chains` and their subchains record their next `length` iterations."""
        groups = group_subchains(chains)
        self.subwindows = [AdaptationWindow(group, length, max_values // len(groups)) for group in groups]
        width, dimension = chains[0].width, chains[0].config.dimension
        max_rows = min(max(max_values // (len(chains) * width), _MIN_ROWS), _MAX_ROWS)
        stride = math.ceil(length / max_rows)
        row_count = math.ceil(length / stride)
        positions, gradients = np.empty((2, len(chains), row_count, width))
        self.length = length
        self._chains = chains
        self.positions: Floats = positions[..., :dimension]
        self.gradients: Floats = gradients[..., :dimension]
        self.lp: Floats = np.empty((len(chains), row_count))
        positions_address, gradients_address, lp_address = map(get_address, (positions, gradients, self.lp))
        vectors_stride, lp_stride = positions.strides[0], self.lp.strides[0]
        for index, chain in enumerate(chains):
            cursor, arrays = chain.adaptation.window, chain.arrays
            cursor.row_index, cursor.row_count, cursor.stride = 0, row_count, stride
            cursor.next_iteration = chain.position_state.iteration + length - (row_count - 1) * stride
            cursor.start_evaluation_count = chain.position_state.evaluation_count
            arrays.window_positions = positions_address + index * vectors_stride
            arrays.window_gradients = gradients_address + index * vectors_stride
            arrays.window_lp = lp_address + index * lp_stride

    def flatten_tree(self) -> list[AdaptationWindow]:
        """Return this window and those of all subchains, in the order of `Chain.flatten_tree`."""
        return [self, *(window for subwindow in self.subwindows for window in subwindow.flatten_tree())]

    def count_evaluations(self) -> int:
        """Return the number of density evaluations by all chains since the start of their current window."""
        return sum(
            chain.position_state.evaluation_count - chain.adaptation.window.start_evaluation_count
            for chain in self._chains
        )

    def compute_log_density_gain(self) -> float:
        """Return the largest increase in any chain's log density over the window, per coordinate."""
        return float((self.lp[:, -1] - self.lp[:, 0]).max() / (self.positions.shape[2] + 1))

    def is_transient(self) -> bool:
        """Return whether the log densities span far more than those of stationary chains would."""
        return bool(np.ptp(self.lp) > _MAX_LOG_DENSITY_RANGE * (self.positions.shape[2] + 1))

    def compute_between_within_ratio(self) -> float:
        """Return the variance ratio of the positions, or of `lp` if no coordinate is continuous."""
        return compute_between_within_ratio(self.positions if self.positions.size else self.lp[..., None])

    def find_unresolved_chains(self) -> list[int]:
        """Return the indices of chains whose last log density is too large to resolve a change of 0.001."""
        return [int(index) for index in np.flatnonzero(np.abs(self.lp[:, -1]) > _MAX_RESOLVED_LOG_DENSITY)]

    def find_stuck_chains(self) -> list[int]:
        """Return the indices of chains whose region has negligible probability mass relative to another's.

        Log mass is mean log density plus entropy. The variance of a chain's positions bounds its entropy from
        above, and that of its gradients from below, so a wide, low mode is not classified as negligible.
        """
        mean_lp, variances = self.lp.mean(axis=1), compute_mean_square(center_draws(self.positions))
        lower_bounds = mean_lp - np.log(compute_mean_square(center_draws(self.gradients))).sum(axis=1) / 2
        best = int(np.where(np.isfinite(lower_bounds), lower_bounds, -np.inf).argmax())
        upper_bounds = self.lp.max(axis=1) + np.log(np.maximum(variances, variances[best])).sum(axis=1) / 2
        threshold = lower_bounds[best] - _NEGLIGIBLE_LOG_MASS
        is_negligible = (upper_bounds < threshold) & np.isfinite(lower_bounds[best])
        return [int(index) for index in np.flatnonzero(is_negligible) if index != best]


@jit
def record_window_row(state: ChainState) -> None:
    """Append the chain's position, gradient and log density to the current adaptation window."""
    size, arrays, cursor = state.config.vector_bytes, state.arrays, state.adaptation.window
    copy(arrays.window_positions + cursor.row_index * size, arrays.point, size)
    copy(arrays.window_gradients + cursor.row_index * size, arrays.point + GRADIENT * size, size)
    write(arrays.window_lp, cursor.row_index, state.position.lp)
    cursor.row_index += 1
    cursor.next_iteration = (
        cursor.next_iteration + cursor.stride if cursor.row_index < cursor.row_count else 0
    )


def compute_between_within_ratio(draws: Floats) -> float:
    """Return the largest ratio, over coordinates, of the variance between half-chains to that within them."""
    chain_count, row_count, dimension = draws.shape
    half_length = row_count // 2
    halves = draws[:, row_count - 2 * half_length :].reshape(2 * chain_count, half_length, dimension)
    halves = halves - halves[0, :1]  # a sum of large values would round away their differences
    means = halves.sum(axis=1) / half_length
    within = compute_mean_square((halves - means[:, None]).reshape(-1, dimension))
    between = compute_mean_square(center_draws(means)) * len(means) / (len(means) - 1)
    return float((between / within).max()) if within.all() else math.inf


def estimate_autocorrelation_time(draws: Floats) -> float:
    """Return a rough integrated autocorrelation time of the slowest coordinate of `draws`.

    It is the larger of two estimates: from the lag-1 autocorrelation, and from the between-within ratio.
    """
    variances = compute_mean_square(center_draws(draws.reshape(-1, draws.shape[2])))
    # Half the mean squared jump, divided by the variance, is one minus the lag-1 autocorrelation.
    decorrelation = (compute_mean_square(np.diff(draws, axis=1)).mean(axis=0) / variances).min() / 2
    return float(max(2 / decorrelation - 1, compute_between_within_ratio(draws) * draws.shape[1] / 4))


def center_draws(draws: Floats) -> Floats:
    """Subtract each chain's mean from its `draws`, so that distant chains do not inflate the variance."""
    deviations: Floats = draws - draws[..., :1, :]  # exactly 0 for a constant coordinate
    deviations -= deviations.sum(axis=-2, keepdims=True) / draws.shape[-2]
    return deviations


def compute_mean_square(deviations: Floats) -> Floats:
    """Return the mean square of `deviations` over the draws (axis -2), for each coordinate."""
    means: Floats = np.einsum("...ij,...ij->...j", deviations, deviations) / deviations.shape[-2]
    return means
