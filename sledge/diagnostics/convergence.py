"""The convergence decision for a run, and the ordered list of checks that produce its warnings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sledge.diagnostics import acceptance_checks, chain_checks, draw_checks, sampler_checks
from sledge.diagnostics.formatting import format_count
from sledge.diagnostics.inputs import ChainStatistics, ColumnDescriptor, ConvergenceWarning, DiagnosticInputs
from sledge.diagnostics.settings import JobSettings
from sledge.diagnostics.summary import Summary

# Shorter chains cannot reach the required ESS, and the other checks would only report noise.
MIN_DRAWS_FOR_CHECKS = 20

# Root causes precede their symptoms, so the first warning is the one to act on.
_CAUSE_CHECKS = (
    chain_checks.check_improper_posterior,
    chain_checks.check_insufficient_precision,
    acceptance_checks.check_proposal_scale_too_large,
    acceptance_checks.check_proposal_scale_too_small,
    acceptance_checks.check_poor_independent_proposal,
    acceptance_checks.check_step_size_too_large,
    acceptance_checks.check_rare_swaps,
    chain_checks.check_frozen_parameter,
    chain_checks.check_stuck_chain,
    chain_checks.check_separated_chains,
)
_SYMPTOM_CHECKS = (
    chain_checks.check_identical_chains,
    sampler_checks.check_divergences,
    sampler_checks.check_low_bfmi,
    draw_checks.check_high_r_hat,
    draw_checks.check_low_ess,
    draw_checks.check_ess_target_missed,
    sampler_checks.check_max_tree_depth,
    sampler_checks.check_invalid_proposals,
    draw_checks.check_non_finite_draws,
    draw_checks.check_heavy_tail,
    draw_checks.check_unreliable_autocorrelation_time,
)
_GENERATED_QUANTITY_CHECKS = (draw_checks.check_non_finite_draws, draw_checks.check_heavy_tail)


@dataclass(frozen=True)
class ConvergenceReport:
    """Whether a run converged, and its warnings with root causes first. A converged run can have warnings."""

    converged: bool
    warnings: tuple[ConvergenceWarning, ...]


def check_convergence(
    columns: Sequence[ColumnDescriptor],
    summary: Summary,
    chains: Sequence[ChainStatistics],
    ess_target: float | None = None,
    settings: JobSettings | None = None,
) -> ConvergenceReport:
    """Run every check. The run converged if it has no divergences and all parameters pass on R-hat and ESS.

    `columns` describes the columns of `summary`, which must include every parameter. `settings` select
    the advice.
    """
    if len(columns) != len(summary.mean):
        raise ValueError(f"{len(columns)} columns are described, but the summary has {len(summary.mean)}")
    inputs = DiagnosticInputs(columns, summary, chains, ess_target, settings or JobSettings())
    if not inputs.is_parameter.any():
        checks = _GENERATED_QUANTITY_CHECKS if summary.draws.any() else ()
        return ConvergenceReport(converged=True, warnings=_run_checks(checks, inputs))
    if inputs.draw_count < MIN_DRAWS_FOR_CHECKS:
        return ConvergenceReport(converged=False, warnings=(_make_too_few_draws_warning(inputs),))
    warnings = _run_checks(_CAUSE_CHECKS, inputs)
    inputs.causes.extend(warning.code for warning in warnings)
    warnings += _run_checks(_SYMPTOM_CHECKS, inputs)
    is_unmixed = (inputs.has_high_r_hat | inputs.has_low_ess).any()
    has_divergences = any(chain.divergences for chain in chains)
    return ConvergenceReport(converged=not (is_unmixed or has_divergences), warnings=warnings)


def _run_checks(
    checks: Sequence[Callable[[DiagnosticInputs], ConvergenceWarning | None]], inputs: DiagnosticInputs
) -> tuple[ConvergenceWarning, ...]:
    """Return the warnings of `checks`, in order."""
    with np.errstate(all="ignore"):
        return tuple(warning for check in checks if (warning := check(inputs)))


def _make_too_few_draws_warning(inputs: DiagnosticInputs) -> ConvergenceWarning:
    advice = "Judge a complete run" if inputs.settings.is_partial else "Raise `draws`"
    message = (
        f"Convergence cannot be assessed with {format_count(inputs.draw_count, 'draw')} per chain. {advice}: "
        f"the checks need at least {MIN_DRAWS_FOR_CHECKS}, and passing them takes hundreds."
    )
    return ConvergenceWarning("too_few_draws", message, MIN_DRAWS_FOR_CHECKS)
