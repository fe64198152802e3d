"""Convergence checks for chains that drift, stall or stay apart. Each returns a warning or None."""

from collections import defaultdict

import numpy as np

from sledge.diagnostics.advice import advise_on_modes, list_tuning_changes
from sledge.diagnostics.arrays import BoolMask
from sledge.diagnostics.formatting import format_alternatives, format_chains
from sledge.diagnostics.inputs import ConvergenceWarning, DiagnosticInputs

IMPROPER_MIN_R_HAT = 1.05
IMPROPER_MIN_SD = 1e12
# A smaller sd is plausible for a proper posterior, so it counts only with the R-hat of a random walk.
RANDOM_WALK_MIN_SD = 1e8
RANDOM_WALK_MIN_R_HAT = 1.5
NEAR_OVERFLOW_MAGNITUDE = 1e307
# A Cauchy distribution has a tail ratio of 98 and a normal one of 9.
IMPROPER_MIN_TAIL_RATIO = 300
IMPROPER_MIN_RANGE = 1e3
MIN_SD_IN_ULP = 2
STUCK_MAX_SD_RATIO = 0.05
OUTLIER_DISTANCE_IN_SDS = 4
SEPARATION_IN_SDS = 2
STATIONARY_MAX_DRIFT_IN_SDS = 0.5


def check_improper_posterior(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn of a possibly improper posterior if a continuous parameter drifts without bound."""
    flagged = inputs.flag_columns(_find_unbounded_drift(inputs), inputs.magnitude)
    if flagged is None:
        return None
    options = ["give each a proper prior, such as a normal with a plausible scale"]
    if (temperature := inputs.settings.temperature) > 1:
        options.append(f"lower `temperature` from {temperature:g}")
    message = (
        f"The posterior may be improper: the draws of {flagged} drifted to extreme values (as large as "
        f"{inputs.magnitude[flagged.worst_index]:.2g}). This happens when neither the data nor a prior "
        f"constrains a parameter, and more draws will not help. {format_alternatives(options)}"
    )
    return ConvergenceWarning("improper_posterior", message, variables=flagged.names)


def _find_unbounded_drift(inputs: DiagnosticInputs) -> BoolMask:
    """Return a mask of the parameters near overflow, or with a high R-hat and an extreme sd or tails."""
    summary, magnitude = inputs.summary, inputs.magnitude
    # Magnitude alone is insufficient: a proper posterior can be wide or heavy-tailed, but its chains mix.
    is_unmixed = ~(summary.r_hat < IMPROPER_MIN_R_HAT)
    chain_sd = summary.chain_sd.max(axis=1)  # not pooled, since chains may be stationary in distant modes
    has_extreme_tails = (summary.tail_ratio > IMPROPER_MIN_TAIL_RATIO) & (
        summary.maximum - summary.minimum > IMPROPER_MIN_RANGE
    )
    is_random_walk = (chain_sd > RANDOM_WALK_MIN_SD) & (summary.r_hat > RANDOM_WALK_MIN_R_HAT)
    is_drifting = is_unmixed & ((summary.sd > IMPROPER_MIN_SD) | is_random_walk | has_extreme_tails)
    # The float64 range bounds a drifting chain, which can then appear stationary.
    is_unbounded: BoolMask = inputs.is_continuous & (is_drifting | (magnitude > NEAR_OVERFLOW_MAGNITUDE))
    return is_unbounded


def check_insufficient_precision(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about continuous parameters whose draws differ, but only by about the spacing of doubles."""
    sd_in_ulp = inputs.summary.sd / np.spacing(inputs.magnitude)
    flagged = inputs.flag_columns(
        inputs.is_continuous & (sd_in_ulp > 0) & (sd_in_ulp < MIN_SD_IN_ULP), -sd_in_ulp
    )
    if flagged is None:
        return None
    magnitude = inputs.magnitude[flagged.worst_index]
    message = (
        f"The draws of {flagged} differ only in their last bits: near {magnitude:.3g}, doubles are "
        f"{np.spacing(magnitude):.2g} apart, so the sd and the intervals reflect rounding. Subtract a "
        "constant near that value from the data, and make the parameter the difference."
    )
    return ConvergenceWarning("insufficient_precision", message, MIN_SD_IN_ULP, flagged.names)


def check_frozen_parameter(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about parameters that are constant within every chain."""
    flagged = inputs.flag_columns(inputs.is_frozen)
    if flagged is None:
        return None
    options = [
        *list_tuning_changes(inputs.settings),
        *(["try other values in `init`"] if inputs.settings.has_init else []),
        "check that the model allows more than a single value, and that a double can resolve its range",
    ]
    message = (
        f"The draws of {flagged} are constant within every chain, so they do not represent the posterior, "
        f"and ESS and R-hat are undefined. {format_alternatives(options)}"
    )
    return ConvergenceWarning("frozen_parameter", message, variables=flagged.names)


def check_stuck_chain(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about chains that barely vary or stay far from the others, for parameters with a high R-hat."""
    is_stuck = _find_stuck_chains(inputs)
    flagged = inputs.flag_columns(np.logical_or.reduce(is_stuck, axis=1))
    if flagged is None:
        return None
    chains = np.flatnonzero(is_stuck.any(axis=0)).tolist()
    init_change = (
        "try other values in `init`" if inputs.settings.has_init else "give initial values in `init`"
    )
    options = [*list_tuning_changes(inputs.settings), init_change]
    message = (
        f"The sampler got stuck in {format_chains(chains)}, where {flagged} barely varied or stayed far from "
        "the other chains' values. Inspect the trace plot. "
        f"{format_alternatives(options)} Do not simply discard a chain: "
        f"it may have found a mode that the others missed. {advise_on_modes(inputs.settings)}"
    )
    return ConvergenceWarning("stuck_chain", message, variables=flagged.names, chains=tuple(chains))


def _find_stuck_chains(inputs: DiagnosticInputs) -> BoolMask:
    """Return a (columns, chains) mask of the chains with a very low sd or an outlying mean."""
    means, sds = inputs.summary.chain_mean, inputs.summary.chain_sd
    median_sd = np.median(sds, axis=1, keepdims=True)
    has_low_sd = (sds <= STUCK_MAX_SD_RATIO * median_sd) & inputs.is_continuous[:, None]
    is_outlier = np.abs(means - np.median(means, axis=1, keepdims=True)) > OUTLIER_DISTANCE_IN_SDS * median_sd
    # Outlier chains are identifiable only if a majority of chains vary and agree.
    is_outlier &= (2 * is_outlier.sum(axis=1, keepdims=True) < means.shape[1]) & (median_sd > 0)
    # Chains on an improper posterior also disagree, but they get a separate warning.
    is_candidate = inputs.is_moving & inputs.has_high_r_hat & ~_find_unbounded_drift(inputs)
    is_stuck: BoolMask = (has_low_sd | is_outlier) & is_candidate[:, None]
    return is_stuck


def check_separated_chains(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about parameters whose chains are each stationary, but in different modes."""
    summary = inputs.summary
    separation = np.ptp(summary.chain_mean, axis=1) / np.median(summary.chain_sd, axis=1)
    is_stationary = (summary.chain_drift <= STATIONARY_MAX_DRIFT_IN_SDS * summary.chain_sd).all(axis=1)
    is_explained = _find_stuck_chains(inputs).any(axis=1) | _find_unbounded_drift(inputs)
    is_separated = inputs.is_moving & inputs.has_high_r_hat & is_stationary & (separation > SEPARATION_IN_SDS)
    flagged = inputs.flag_columns(is_separated & ~is_explained, separation)
    if flagged is None:
        return None
    means = summary.chain_mean[flagged.worst_index]
    order = np.argsort(means)
    groups = np.split(order, [np.diff(means[order]).argmax() + 1])
    digits = 2 + int(np.log10(max(np.abs(means).max() / np.ptp(means), 1)))
    lower, upper = (
        f"{means[group].mean():.{digits + 1}g} in {format_chains(sorted(group.tolist()))}" for group in groups
    )
    message = (
        f"The chains are in separate modes of {flagged}: {flagged.names[0]} stays near {lower}, and near "
        f"{upper}. The summary mixes the modes in arbitrary proportions, and more draws will not help. "
        f"{advise_on_modes(inputs.settings)} If the modes differ only in a sign or in the order of "
        "components, remove that symmetry with a bound or an `ordered` vector."
    )
    return ConvergenceWarning("separated_chains", message, SEPARATION_IN_SDS, flagged.names)


def check_identical_chains(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about non-constant chains whose fingerprints are equal for every parameter."""
    summary = inputs.summary
    groups = defaultdict(list)
    for chain, fingerprints in enumerate(summary.chain_fingerprint[inputs.is_moving].T):
        if summary.chain_sd[inputs.is_moving, chain].any():
            groups[fingerprints.tobytes()].append(chain)
    chains = sorted(chain for group in groups.values() if len(group) > 1 for chain in group)
    if not chains:
        return None
    message = (
        f"The draws of {format_chains(chains)} are exact duplicates, so their agreement is no evidence of "
        "convergence and the ESS is overestimated. Run again with another `seed` and different initial "
        "values."
    )
    return ConvergenceWarning("identical_chains", message, chains=tuple(chains))
