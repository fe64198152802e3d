"""Per-column posterior summaries and convergence statistics, computed from one sort of the draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sledge.diagnostics.arrays import (
    BoolMask,
    Floats,
    Indices,
    as_batch,
    center_chains,
    get_power_of_two_scale,
    iter_blocks,
    mask_non_finite,
    pool_chains,
    split_chains,
    sum_of_squares,
)
from sledge.diagnostics.mixing import MIN_DRAWS, VarianceComponents, compute_geweke_z
from sledge.diagnostics.quantiles import (
    Intervals,
    check_probability,
    compute_intervals_from_sorted,
    interpolate_quantile,
)
from sledge.diagnostics.rank_normalization import Ranking, make_normal_score_table
from sledge.diagnostics.tail_shape import estimate_tail_shape

# The autocorrelation time estimate is reliable only if a chain is at least this many times as long.
MIN_AUTOCORRELATION_TIMES = 50
_TAIL_PROBABILITIES = (0.05, 0.95)
_PER_CHAIN_FIELDS = ("geweke_z", "chain_mean", "chain_sd", "chain_drift", "chain_fingerprint")
_CORRELATION_FIELDS = {"diverging": "divergence_correlation", "energy": "energy_correlation"}

_Statistics = dict[str, Floats]


@dataclass(frozen=True)
class Summary(Intervals):
    """Statistics with one entry per column.

    `geweke_z` and the `chain_` arrays have shape (columns, chains).
    """

    mean: Floats
    sd: Floats
    mcse_mean: Floats
    ess_bulk: Floats
    ess_tail: Floats
    r_hat: Floats
    autocorrelation_time: Floats
    geweke_z: Floats

    # The remaining fields are inputs of the convergence checks.
    draws: Indices
    """The number of draws in each chain."""
    constant: BoolMask
    """Whether the caller marked the column as constant by construction."""
    minimum: Floats
    maximum: Floats
    tail_ratio: Floats
    """The width of the central 98% interval divided by the width of the central 20% interval."""
    tail_shape: Floats
    """The Pareto k of the heavier tail; NaN if no extreme draw has much influence on the mean."""
    divergence_correlation: Floats
    """The correlation of the draws' normal scores with `diverging`, if `summarize` was given it."""
    energy_correlation: Floats
    """The same for `energy`."""
    chain_mean: Floats
    chain_sd: Floats
    chain_drift: Floats
    """The distance between the means of each chain's halves."""
    chain_fingerprint: Floats
    """An order-dependent checksum of each chain's draws, used to detect identical chains."""

    @property
    def autocorrelation_time_reliable(self) -> BoolMask:
        return self.draws / MIN_AUTOCORRELATION_TIMES >= np.maximum(self.autocorrelation_time, 1)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the summaries of several batches along the column axis."""
        if not parts:
            return cls(**_allocate_statistics(column_count=0, chain_count=0, draw_count=0))
        names = (field.name for field in fields(cls))
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


def summarize(
    draws: ArrayLike,
    prob: float,
    *,
    constant: ArrayLike | None = None,
    sample_stats: Mapping[str, Floats] | None = None,
) -> Summary:
    """Compute moments, credible intervals of probability `prob`, ESS and R-hat for (columns, chains, draws).

    `constant` marks the columns that are constant by construction, such as the diagonal of a correlation
    matrix. They can still vary by rounding error, so they get no diagnostics and do not affect convergence.
    `sample_stats` may hold `diverging` and `energy`, shaped (chains, draws), to correlate with each column.
    """
    check_probability(prob)
    batch = as_batch(draws)
    column_count, chain_count, draw_count = batch.shape
    result = _allocate_statistics(column_count, chain_count, draw_count)
    if constant is not None:
        result["constant"][:] = constant
    score_table = make_normal_score_table(chain_count * (draw_count - draw_count % 2))
    with np.errstate(all="ignore"):
        covariates = {
            _CORRELATION_FIELDS[name]: _normalize_covariate(values)
            for name, values in (sample_stats or {}).items()
        }
        for column_slice, block in iter_blocks(batch):
            for name, values in _summarize_block(
                block, prob, result["constant"][column_slice], score_table, covariates
            ).items():
                result[name][column_slice] = values
    return Summary(**result)


def _normalize_covariate(values: Floats) -> Floats:
    """Return the (chains, draws) `values` in the order of pooled split chains, with mean 0 and norm 1."""
    deviations = split_chains(values[None]).ravel() - values.mean()
    normalized: Floats = deviations / np.linalg.norm(deviations)
    return normalized


def _allocate_statistics(column_count: int, chain_count: int, draw_count: int) -> dict[str, NDArray[Any]]:
    """Allocate an array for each field of `Summary`, with every statistic initialized to NaN."""
    statistics = {
        field.name: np.full(
            (column_count, chain_count) if field.name in _PER_CHAIN_FIELDS else column_count, np.nan
        )
        for field in fields(Summary)
    }
    return {
        **statistics,
        "draws": np.full(column_count, draw_count),
        "constant": np.zeros(column_count, dtype=bool),
    }


def _summarize_block(
    draws: Floats, prob: float, constant: BoolMask, score_table: Floats, covariates: _Statistics
) -> _Statistics:
    """Compute the statistics of one block of columns. A statistic that is undefined is NaN or omitted."""
    draw_count = draws.shape[2]
    ranking = Ranking.from_draws(split_chains(draws))
    sorted_draws = np.sort(pool_chains(draws), axis=1) if draw_count % 2 else ranking.sorted_values
    minimum, maximum = sorted_draws[:, 0], sorted_draws[:, -1]
    is_finite = np.isfinite(minimum) & np.isfinite(maximum)
    scale = get_power_of_two_scale(np.maximum(-minimum, maximum))
    scaled = draws * (1 / scale)[:, None, None]

    location = {**vars(compute_intervals_from_sorted(sorted_draws, prob)), **_compute_moments(scaled, scale)}
    location["tail_ratio"] = _compute_central_width(sorted_draws, 0.98) / _compute_central_width(
        sorted_draws, 0.2
    )
    location["tail_shape"] = estimate_tail_shape(sorted_draws, location["mean"], location["sd"])
    statistics = {"minimum": minimum, "maximum": maximum, **_mask_undefined(is_finite, location)}
    if draw_count >= MIN_DRAWS:
        scaled -= scaled[:, :1, :1].copy()  # far from 0, rounding the means would hide their differences
        mixing = {
            **_compute_rank_diagnostics(ranking, score_table, covariates),
            **_compute_mean_diagnostics(scaled, scale, location["sd"]),
            "ess_tail": _compute_tail_ess(split_chains(draws), sorted_draws),
        }
        varies = (location["chain_sd"] > 0).any(axis=1)
        statistics |= _mask_undefined(is_finite & varies & ~constant, mixing)
    return statistics


def _mask_undefined(is_defined: BoolMask, statistics: _Statistics) -> _Statistics:
    """Set `statistics` to NaN where they are infinite or the column's `is_defined` is False."""
    return {
        name: np.where(is_defined, mask_non_finite(values).T, np.nan).T for name, values in statistics.items()
    }


def _compute_central_width(sorted_draws: Floats, probability: float) -> Floats:
    """Return the width of each column's equal-tailed interval of the given `probability`."""
    upper = interpolate_quantile(sorted_draws, (1 + probability) / 2)
    return upper - interpolate_quantile(sorted_draws, (1 - probability) / 2)


def _compute_moments(scaled: Floats, scale: Floats) -> _Statistics:
    """Compute pooled and per-chain means and sds, and chain fingerprints, from draws / `scale`."""
    _, chain_count, draw_count = scaled.shape
    deviations, means = center_chains(scaled)
    # Far from 0, `means` are too coarsely rounded to give their differences.
    offsets, _ = center_chains((scaled[..., 0] - scaled[:, :1, 0]) - deviations[..., 0])
    squares = sum_of_squares(deviations)
    total_squares = squares.sum(axis=1) + draw_count * sum_of_squares(offsets)
    # Distinct weights make the fingerprint depend on the order of the draws.
    deviations *= np.sqrt(np.arange(draw_count))
    return {
        "mean": center_chains(means)[1] * scale,
        "sd": np.sqrt(total_squares / (chain_count * draw_count - 1)) * scale,
        "chain_mean": means * scale[:, None],
        "chain_sd": np.sqrt(squares / (draw_count - 1)) * scale[:, None],
        "chain_fingerprint": deviations.sum(axis=2) + means,
    }


def _compute_rank_diagnostics(ranking: Ranking, score_table: Floats, covariates: _Statistics) -> _Statistics:
    """Compute the rank-normalized split R-hat, the bulk ESS and the correlation with each of `covariates`."""
    folded_r_hat = VarianceComponents.from_draws(
        ranking.fold_about_median().compute_normal_scores(score_table)
    ).compute_r_hat()
    scores = ranking.compute_normal_scores(score_table)
    bulk = VarianceComponents.from_draws(scores)
    return {
        **{name: pool_chains(scores) @ values / np.sqrt(len(values)) for name, values in covariates.items()},
        # `fmax` ignores NaN. The folded R-hat is NaN for draws with just two equally frequent values.
        "r_hat": np.fmax(bulk.compute_r_hat(), folded_r_hat),
        "ess_bulk": ranking.sorted_values.shape[1] / bulk.compute_autocorrelation_time(),
    }


def _compute_mean_diagnostics(scaled: Floats, scale: Floats, sd: Floats) -> _Statistics:
    """Compute the autocorrelation time, the mean's Monte Carlo standard error, and two measures of drift."""
    geweke_z = compute_geweke_z(scaled)
    components = VarianceComponents.from_draws(split_chains(scaled))
    time = components.compute_autocorrelation_time()
    return {
        "chain_drift": np.abs(components.means[:, ::2] - components.means[:, 1::2]) * scale[:, None],
        "autocorrelation_time": time,
        "mcse_mean": sd * np.sqrt(time / components.deviations[0].size),
        "geweke_z": geweke_z,
    }


def _compute_tail_ess(halves: Floats, sorted_draws: Floats) -> Floats:
    """Compute the tail ESS: the minimum ESS of the 5% and 95% quantile indicators of split chains."""
    indicators = (
        halves <= interpolate_quantile(sorted_draws, tail)[:, None, None] for tail in _TAIL_PROBABILITIES
    )
    times = [
        VarianceComponents.from_draws(indicator.astype(np.float64)).compute_autocorrelation_time()
        for indicator in indicators
    ]
    # A quantile equal to the maximum, as is common for integers, has a constant indicator. Use a time of 1.
    ess: Floats = halves[0].size / np.nan_to_num(times, nan=1.0).max(axis=0)
    return ess
