"""R-hat, the integrated autocorrelation time and the Geweke z-score.

The first two follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Draws have shape (columns,
chains, draws) and must be scaled so that their squares do not overflow.
"""

from dataclasses import dataclass
from math import log10
from typing import Self

import numpy as np

from sledge.diagnostics.arrays import BoolMask, Floats, Indices, center_chains, pool_chains, sum_of_squares
from sledge.diagnostics.autocorrelation import MAX_DIRECT_LAGS, compute_autocovariance

MIN_DRAWS = 4
_INITIAL_LAG_COUNT = 12


@dataclass(frozen=True)
class VarianceComponents:
    """The decomposition of each column's variance into within-chain and between-chain components."""

    deviations: Floats
    means: Floats
    within: Floats
    """The mean of the chains' sample variances."""
    total: Floats
    """The marginal posterior variance estimate (var-plus), which is biased upward until the chains mix."""

    @classmethod
    def from_draws(cls, draws: Floats) -> Self:
        """Center the chains of `draws`, and estimate the within-chain and total variance of each column."""
        _, chain_count, draw_count = draws.shape
        deviations, means = center_chains(draws)
        squares = sum_of_squares(pool_chains(deviations)) / chain_count
        between = means.var(axis=1, ddof=1) if chain_count > 1 else 0.0
        return cls(deviations, means, within=squares / (draw_count - 1), total=squares / draw_count + between)

    def compute_r_hat(self) -> Floats:
        """Compute the potential scale reduction factor (R-hat) of each column."""
        return np.sqrt(self.total / self.within)

    def compute_autocorrelation_time(self) -> Floats:
        """Estimate each column's integrated autocorrelation time (draws / ESS); NaN if constant."""
        column_count, chain_count, draw_count = self.deviations.shape
        max_lag_count = 2 * max(1, (draw_count - 1) // 2)
        time = np.full(column_count, np.nan)
        pending = np.flatnonzero(self.total > 0)
        # For most columns the sequence terminates within a few lags, so compute more lags only for the rest.
        for requested_lag_count in (_INITIAL_LAG_COUNT, MAX_DIRECT_LAGS, max_lag_count):
            lag_count = min(requested_lag_count, max_lag_count)
            time[pending], has_terminated = _sum_initial_monotone_sequence(
                self._compute_correlations(pending, lag_count)
            )
            pending = pending[~has_terminated]
            if lag_count == max_lag_count or not pending.size:
                break
        # Antithetic chains have a time below 1. Apply a lower bound, because an estimate near 0 is unstable.
        np.maximum(time, 1 / log10(chain_count * draw_count), out=time)
        return time

    def _compute_correlations(self, column_indices: Indices, lag_count: int) -> Floats:
        """Estimate the multi-chain autocorrelation of `column_indices` at the first `lag_count` lags."""
        deviations = (
            self.deviations
            if len(column_indices) == len(self.deviations)
            else self.deviations[column_indices]
        )
        variogram = self.within[column_indices, None] - compute_autocovariance(deviations, lag_count)
        correlations = 1 - variogram / self.total[column_indices, None]
        correlations[:, 0] = 1.0
        return correlations


def _sum_initial_monotone_sequence(correlations: Floats) -> tuple[Floats, BoolMask]:
    """Estimate the autocorrelation time with Geyer's initial monotone sequence estimator.

    Also return whether each sequence terminated within the lags of `correlations`.
    """
    even = correlations[:, ::2]
    pairs = even + correlations[:, 1::2]
    is_non_positive = pairs <= 0
    has_terminated = np.logical_or.reduce(is_non_positive, axis=1)
    last_pair_index = np.where(has_terminated, is_non_positive.argmax(axis=1), pairs.shape[1] - 1)
    is_included = np.arange(pairs.shape[1]) < last_pair_index[:, None]
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=is_included)
    # Half-weighting the next even lag averages two truncation points, which reduces the variance for
    # antithetic chains.
    rows = np.arange(len(last_pair_index))
    remainder = np.where(
        pairs[rows, last_pair_index] < 0,
        np.maximum(even[rows, last_pair_index], 0),
        even[rows, last_pair_index],
    )
    return 2 * total - 1 + remainder, has_terminated


def compute_geweke_z(draws: Floats) -> Floats:
    """Compute Geweke's z-score per chain, which compares the means of its first 10% and last 50%."""
    column_count, chain_count, draw_count = draws.shape
    if draw_count // 10 < MIN_DRAWS:
        return np.full((column_count, chain_count), np.nan)
    single_chains = draws.reshape(column_count * chain_count, 1, draw_count)
    early_mean, early_variance = _estimate_mean_and_variance(single_chains[..., : draw_count // 10])
    late_mean, late_variance = _estimate_mean_and_variance(single_chains[..., -(draw_count // 2) :])
    z: Floats = (early_mean - late_mean) / np.sqrt(early_variance + late_variance)
    return z.reshape(column_count, chain_count)


def _estimate_mean_and_variance(segments: Floats) -> tuple[Floats, Floats]:
    """Return each single-chain segment's mean and that mean's variance, allowing for autocorrelation."""
    components = VarianceComponents.from_draws(segments)
    spectral_density_at_zero = np.where(
        components.within > 0, components.within * components.compute_autocorrelation_time(), 0
    )
    return components.means[:, 0], spectral_density_at_zero / segments.shape[2]
