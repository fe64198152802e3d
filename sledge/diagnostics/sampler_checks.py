"""Convergence checks on trajectories and rejections in each chain. Each returns a warning or None."""

import math

import numpy as np

from sledge.diagnostics.advice import (
    NON_CENTERED_FORM,
    advise_smaller_step,
    list_trajectory_changes,
)
from sledge.diagnostics.arrays import Floats
from sledge.diagnostics.formatting import format_alternatives, format_chains, format_count
from sledge.diagnostics.inputs import ConvergenceWarning, DiagnosticInputs, FlaggedColumns
from sledge.diagnostics.settings import KernelSettings

LOW_BFMI = 0.3
# A correlation is reported if it is this many standard errors from 0, and this fraction of the largest.
_MIN_CORRELATION_Z = 3.0
_MIN_RELATIVE_CORRELATION = 0.7
# From the extreme draw to the 5% or 95% quantile. It is about 2 for a normal tail, and 0.1 at a truncation.
_MAX_EDGE_WIDTH_IN_SDS = 0.7


def check_divergences(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if any transition diverged after warm-up."""
    chains = inputs.find_chains(lambda chain: chain.divergences > 0)
    if not chains:
        return None
    total = sum(chain.divergences for chain in inputs.chains)
    correlation = inputs.summary.divergence_correlation
    if flagged := _flag_correlated_parameters(inputs, correlation):
        side = "low" if correlation[flagged.worst_index] < 0 else "high"
        location = f" They are concentrated at {side} values of {flagged.names[0]}."
    elif flagged := _flag_slowest_parameter(inputs):
        location = f" They point to no one parameter; the slowest to mix is {flagged}."
    else:
        location = ""
    if 2 * sum(chain.invalid_proposals for chain in inputs.chains) > total and not _has_low_acceptance(
        inputs
    ):
        advice = "Most reached a point that the model rejects, so see the warning `invalid_proposals`."
    else:
        advice = (
            "The curvature is too high for the step size. "
            f"{advise_smaller_step(_get_integrator(inputs, flagged))} use more informative priors, or write "
            f"group effects as {NON_CENTERED_FORM}."
        )
    message = (
        f"{format_count(total, 'iteration')} diverged, in {format_chains(chains)}, so the results may be "
        f"biased.{location} {advice}"
    )
    return ConvergenceWarning("divergences", message, 0, flagged.names if flagged else (), chains)


def check_max_tree_depth(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if any trajectory was truncated by `max_depth` or by the limit on the adapted step count."""
    chains = inputs.find_chains(lambda chain: chain.max_depth_hits > 0)
    if not chains:
        return None
    flagged = _flag_slowest_parameter(inputs)
    total, kernel = sum(chain.max_depth_hits for chain in inputs.chains), _get_integrator(inputs, flagged)
    limit = "the maximum tree depth" if kernel.method == "nuts" else "the maximum number of steps"
    sizes = [size for chain in chains if (size := inputs.chains[chain].step_size) > 0]
    step_size = f", at a step size of about {sum(sizes) / len(sizes):.2g}" if sizes else ""
    slowest = f"; the slowest parameter to mix is {flagged}" if flagged else ""
    options = [*list_trajectory_changes(inputs.settings, kernel), "center and scale any predictors"]
    message = (
        f"{format_count(total, 'iteration')} stopped early at {limit}, in {format_chains(chains)}"
        f"{step_size}. This reduces efficiency but does not bias the results{slowest}. "
        f"{format_alternatives(options)}"
    )
    return ConvergenceWarning("max_tree_depth", message, 0, flagged.names if flagged else (), chains)


def check_low_bfmi(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn about chains whose BFMI is below `LOW_BFMI`."""
    chains = inputs.find_chains(lambda chain: chain.bfmi < LOW_BFMI)
    if not chains:
        return None
    lowest = min(inputs.chains[chain].bfmi for chain in chains)
    flagged = _flag_correlated_parameters(inputs, inputs.summary.energy_correlation)
    flagged = flagged or _flag_slowest_parameter(inputs)
    message = (
        "The sampler moved slowly between the bulk and the tails of the posterior in "
        f"{format_chains(chains)}: BFMI is as low as {lowest:.2g} and should be at least {LOW_BFMI}. "
        f"Intervals may be too narrow, above all for {flagged or 'scale parameters'}. Use priors with "
        f"lighter tails, or write group effects as {NON_CENTERED_FORM}."
    )
    return ConvergenceWarning("low_bfmi", message, LOW_BFMI, flagged.names if flagged else (), chains)


def check_invalid_proposals(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if the model rejected a proposal, or returned a NaN log density or gradient."""
    chains = inputs.find_chains(lambda chain: chain.invalid_proposals > 0)
    if not chains:
        return None
    total = sum(chain.invalid_proposals for chain in inputs.chains)
    flagged = None if _has_low_acceptance(inputs) else _flag_undeclared_bounds(inputs)
    if flagged:
        advice = (
            f"The draws of {flagged} end abruptly where no bound is declared. If that is intended, declare "
            "the bound, as in `<lower=0>`; if not, look"
        )
    elif _has_low_acceptance(inputs):
        advice = "Proposals that are far too long overflow, so resolve the low acceptance first. Then look"
    else:
        advice = "If that is not intended, look"
    message = (
        f"The model returned NaN or a rejection for {format_count(total, 'proposal')}, in "
        f"{format_chains(chains)}. Such points are treated as having zero density. {advice} for an overflow, "
        "the log or square root of a negative number, or a negative scale."
    )
    return ConvergenceWarning("invalid_proposals", message, 0, flagged.names if flagged else (), chains)


def _get_integrator(inputs: DiagnosticInputs, flagged: FlaggedColumns | None) -> KernelSettings:
    """Return the settings of the Hamiltonian method.

    Among Gibbs blocks, prefer that of the worst `flagged` parameter, and then one with a fixed step size.
    """
    kernels = [kernel for kernel in inputs.settings.kernels if kernel.is_hamiltonian]
    if flagged:
        variable = flagged.names[0].partition("[")[0]
        kernels = [kernel for kernel in kernels if variable in (kernel.variables or ())] or kernels
    return min(kernels, key=lambda kernel: (kernel.step_size is None, kernel.target_accept or 0))


def _has_low_acceptance(inputs: DiagnosticInputs) -> bool:
    """Return whether an earlier warning found the proposals or the steps to be far too long."""
    return bool(
        {"proposal_scale_too_large", "poor_independent_proposal", "step_size_too_large"} & {*inputs.causes}
    )


def _flag_correlated_parameters(inputs: DiagnosticInputs, correlation: Floats) -> FlaggedColumns | None:
    """Return the continuous parameters whose `correlation` is significant and near the largest."""
    strength = np.where(inputs.is_continuous, np.nan_to_num(np.abs(correlation)), 0)
    standard_error = 1 / math.sqrt(inputs.draw_count * len(inputs.chains))
    threshold = max(_MIN_CORRELATION_Z * standard_error, _MIN_RELATIVE_CORRELATION * strength.max())
    return inputs.flag_columns(strength > threshold, strength)


def _flag_slowest_parameter(inputs: DiagnosticInputs) -> FlaggedColumns | None:
    """Return the continuous parameter that has the lowest ESS."""
    ess = np.where(inputs.is_continuous, np.nan_to_num(inputs.ess), np.inf)
    return inputs.flag_columns(inputs.is_continuous & (np.arange(len(ess)) == ess.argmin()))


def _flag_undeclared_bounds(inputs: DiagnosticInputs) -> FlaggedColumns | None:
    """Return the continuous parameters whose draws are truncated on a side that has no declared bound."""
    summary, settings = inputs.summary, inputs.settings
    lower_widths = np.where(
        inputs.select_variables(settings.lower_bounded), np.inf, summary.lower - summary.minimum
    )
    upper_widths = np.where(
        inputs.select_variables(settings.upper_bounded), np.inf, summary.maximum - summary.upper
    )
    widths = np.minimum(lower_widths, upper_widths) / summary.sd
    return inputs.flag_columns(inputs.is_continuous & (widths < _MAX_EDGE_WIDTH_IN_SDS), -widths)
