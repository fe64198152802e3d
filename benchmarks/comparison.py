"""Evaluates the draws of Sledge and of its peers with one estimator.

Draws are (chains, draws) for each scalar.
"""

import numpy as np

from sledge.diagnostics import ESS_PER_CHAIN, R_HAT_LIMIT, summarize

Z_LIMIT = 4.5
MIN_ESS = 400


def _drop_constants(draws):
    """Drop values that are constant by construction, such as the diagonal of a correlation matrix."""
    return {name: values for name, values in draws.items() if np.ptp(values) > 1e-12 * np.abs(values).max()}


def assess_mixing(draws):
    """Return the minimum bulk ESS, and whether R-hat and ESS meet their thresholds."""
    columns = np.array(list(_drop_constants(draws).values()))
    if not len(columns):
        return 0.0, False
    summary = summarize(columns, 0.9)
    has_enough_ess = np.minimum(summary.ess_bulk, summary.ess_tail) >= ESS_PER_CHAIN * columns.shape[1]
    return float(np.nan_to_num(summary.ess_bulk).min()), bool(
        ((summary.r_hat < R_HAT_LIMIT) & has_enough_ess).all()
    )


def _compute_moments(columns):
    """Return the means and standard deviations, and their Monte Carlo standard errors."""
    summary = summarize(columns, 0.9)
    variance_summary = summarize((columns - summary.mean[:, None, None]) ** 2, 0.9)
    return np.array([summary.mean, summary.sd]), np.array(
        [summary.mcse_mean, variance_summary.mcse_mean / (2 * summary.sd)]
    )


def compute_max_z_score(draws, reference):
    """Return the largest difference in a mean or standard deviation, in combined standard errors."""
    names = list(_drop_constants(reference))
    (moments, errors), (reference_moments, reference_errors) = (
        _compute_moments(np.array([side[name] for name in names])) for side in (draws, reference)
    )
    return float(np.max(np.abs(moments - reference_moments) / np.hypot(errors, reference_errors)))
