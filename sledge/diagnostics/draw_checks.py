"""Convergence checks on the accuracy of the summary statistics. Each returns a warning or None."""

import numpy as np

from sledge.diagnostics.advice import advise_longer_run
from sledge.diagnostics.inputs import R_HAT_LIMIT, ConvergenceWarning, DiagnosticInputs
from sledge.diagnostics.summary import MIN_AUTOCORRELATION_TIMES

MAX_TAIL_SHAPE = 0.7  # above it, no practical number of draws gives a reliable mean
HEAVY_TAIL_MAX_R_HAT = 1.1  # chains that disagree this much can imitate a tail


def check_non_finite_draws(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about any variable with an infinite or NaN draw."""
    flagged = inputs.flag_columns(~np.isfinite(inputs.magnitude))
    if flagged is None:
        return None
    message = (
        f"Some draws of {flagged} are infinite or NaN, so their statistics are undefined. Look for an "
        "overflow, a division by zero, the log of a negative number, or an element that is never assigned."
    )
    return ConvergenceWarning("non_finite_draws", message, variables=flagged.names)


def check_heavy_tail(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about any variable whose tail is so heavy that a few draws decide its mean."""
    summary = inputs.summary
    is_heavy = (summary.tail_shape > MAX_TAIL_SHAPE) & (summary.r_hat < HEAVY_TAIL_MAX_R_HAT)
    flagged = inputs.flag_columns(is_heavy, summary.tail_shape)
    if flagged is None or "improper_posterior" in inputs.causes:
        return None
    message = (
        f"The mean of {flagged} is unreliable, and so are its sd and `mcse_mean`: the draws are heavy-tailed "
        f"(Pareto k reaches {summary.tail_shape[flagged.worst_index]:.2f}, and should be below "
        f"{MAX_TAIL_SHAPE}), so a few extreme ones decide it. Report the median and "
        "the interval instead. A common cause is a ratio whose denominator can be near 0."
    )
    return ConvergenceWarning("heavy_tail", message, MAX_TAIL_SHAPE, flagged.names)


def check_high_r_hat(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about parameters whose R-hat is undefined or at least `R_HAT_LIMIT`."""
    r_hat = np.nan_to_num(inputs.summary.r_hat, nan=np.inf)
    flagged = inputs.flag_columns(inputs.is_moving & inputs.has_high_r_hat, r_hat)
    if flagged is None:
        return None
    advice = advise_longer_run(inputs)
    if not inputs.causes:
        advice += (
            " If that does not help, the posterior may be multimodal, or some parameters may not be "
            "identified by the data and need more informative priors."
        )
    message = (
        f"The chains, or their first and second halves, disagree about {flagged}: R-hat reaches "
        f"{r_hat[flagged.worst_index]:.3f} and should be below {R_HAT_LIMIT}. Do not rely on the results "
        f"yet. {advice}"
    )
    return ConvergenceWarning("high_r_hat", message, R_HAT_LIMIT, flagged.names)


def check_low_ess(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about parameters whose bulk or tail ESS is below `ESS_PER_CHAIN` times the chain count."""
    ess = np.nan_to_num(inputs.ess)
    flagged = inputs.flag_columns(inputs.is_moving & inputs.has_low_ess, -ess)
    if flagged is None:
        return None
    until_ess = inputs.settings.until_ess
    if (
        until_ess
        and until_ess < inputs.required_ess
        and inputs.ess_target is None
        and not inputs.settings.is_partial
    ):
        advice = f"Raise `until.ess` from {until_ess:,.0f} to at least that."
    else:
        advice = advise_longer_run(inputs)
    message = (
        f"The effective sample size (ESS, the equivalent number of independent draws) of {flagged} is as low "
        f"as {int(ess[flagged.worst_index]):,}, and reliable means and intervals need "
        f"{inputs.required_ess:,}. {advice}"
    )
    return ConvergenceWarning("low_ess", message, inputs.required_ess, flagged.names)


def check_ess_target_missed(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if sampling reached `until.max_draws` before the ESS target and the R-hat limit were met."""
    if inputs.ess_target is None:
        return None
    ess = np.nan_to_num(inputs.ess)
    flagged = inputs.flag_columns(
        inputs.must_converge & ((ess < inputs.ess_target) | inputs.has_high_r_hat), -ess
    )
    if flagged is None:
        return None
    message = (
        f"Sampling stopped at `until.max_draws` before {flagged} reached an ESS of {inputs.ess_target:,.0f} "
        f"with an R-hat below {R_HAT_LIMIT}; the lowest ESS is {int(ess[flagged.worst_index]):,}. "
        f"{advise_longer_run(inputs)}"
    )
    return ConvergenceWarning("ess_target_missed", message, inputs.ess_target, flagged.names)


def check_unreliable_autocorrelation_time(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if the chains are shorter than `MIN_AUTOCORRELATION_TIMES` autocorrelation times."""
    time = inputs.summary.autocorrelation_time
    is_unreliable = inputs.must_converge & np.isfinite(time) & ~inputs.summary.autocorrelation_time_reliable
    flagged = inputs.flag_columns(is_unreliable, time)
    if flagged is None:
        return None
    max_time = max(time[flagged.worst_index], 1)
    message = (
        f"The chains are too short to estimate the autocorrelation time of {flagged}: the estimate, up to "
        f"{max_time:,.1f} draws, is unreliable and may be too low. A chain should be "
        f"{MIN_AUTOCORRELATION_TIMES} times that long. "
        f"{advise_longer_run(inputs, MIN_AUTOCORRELATION_TIMES * max_time)}"
    )
    return ConvergenceWarning(
        "unreliable_autocorrelation_time", message, MIN_AUTOCORRELATION_TIMES, flagged.names
    )
