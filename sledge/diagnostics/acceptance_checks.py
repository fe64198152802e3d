"""Convergence checks on acceptance and swap rates. Each returns a warning or None."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, pairwise
from statistics import fmean

from sledge.diagnostics.advice import advise_tuned_setting
from sledge.diagnostics.formatting import format_chains, format_list
from sledge.diagnostics.inputs import MAX_LISTED_VARIABLES, ConvergenceWarning, DiagnosticInputs
from sledge.diagnostics.settings import KernelSettings

LOW_MH_ACCEPTANCE = 0.05
HIGH_MH_ACCEPTANCE = 0.9
LOW_HAMILTONIAN_ACCEPTANCE = 0.2
LOW_SWAP_RATE = 0.05


@dataclass(frozen=True)
class _Violation:
    """The acceptance rates beyond `threshold`, of updates whose settings are like those of `kernel`."""

    kernel: KernelSettings
    threshold: float
    mean_rate: float
    names: tuple[str, ...]
    chains: tuple[int, ...]

    def make_warning(self, code: str, advice: str) -> ConvergenceWarning:
        """Return the warning `code`, which states the rate and then `advice`."""
        message = (
            f"{self.mean_rate:.1%} of proposals for {format_list(self.names, len(self.names))} were accepted "
            f"in {format_chains(self.chains)}. {advice}"
        )
        return ConvergenceWarning(
            code, message, self.threshold, self.names[:MAX_LISTED_VARIABLES], self.chains
        )


def check_proposal_scale_too_large(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if a random-walk Metropolis acceptance rate is below `LOW_MH_ACCEPTANCE`."""
    violation = _find_violation(inputs, lambda kernel: kernel.is_random_walk, operator.lt, LOW_MH_ACCEPTANCE)
    if violation is None:
        return None
    advice = (
        "The proposal scale is far too large: most proposals have negligible posterior density, so the chain "
        f"rarely moves. {advise_tuned_setting(inputs.settings, violation.kernel, 'scale', 'lower')}"
    )
    bounded = inputs.settings.lower_bounded | inputs.settings.upper_bounded
    if names := [name for name in violation.names if name.partition("[")[0] in bounded]:
        advice += f" For {format_list(names, len(names))}, `scale` is in unconstrained (log or logit) units."
    return violation.make_warning("proposal_scale_too_large", advice)


def check_proposal_scale_too_small(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if a random-walk Metropolis acceptance rate is above `HIGH_MH_ACCEPTANCE`."""
    violation = _find_violation(inputs, lambda kernel: kernel.is_random_walk, operator.gt, HIGH_MH_ACCEPTANCE)
    if violation is None:
        return None
    advice = (
        "The proposal scale is far too small: each move is tiny, so the chain explores the posterior slowly. "
        f"{advise_tuned_setting(inputs.settings, violation.kernel, 'scale', 'raise')}"
    )
    return violation.make_warning("proposal_scale_too_small", advice)


def check_poor_independent_proposal(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if an independence proposal has an acceptance rate below `LOW_MH_ACCEPTANCE`."""
    violation = _find_violation(inputs, lambda kernel: kernel.is_independent, operator.lt, LOW_MH_ACCEPTANCE)
    if violation is None:
        return None
    fixed = [f"`{name}`" for name in ("location", "scale") if getattr(violation.kernel, name) is not None]
    change = (
        f"Omit {' and '.join(fixed)} so that warm-up fits it, or" if fixed else "The fitted one does not, so"
    )
    advice = f"An independent proposal must approximate the posterior. {change} use the `normal` proposal."
    return violation.make_warning("poor_independent_proposal", advice)


def check_step_size_too_large(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if a Hamiltonian method has an acceptance rate below `LOW_HAMILTONIAN_ACCEPTANCE`."""
    violation = _find_violation(
        inputs, lambda kernel: kernel.is_hamiltonian, operator.lt, LOW_HAMILTONIAN_ACCEPTANCE
    )
    if violation is None:
        return None
    kernel = violation.kernel
    if kernel.step_size is None and (kernel.target_accept or 1) < 2 * LOW_HAMILTONIAN_ACCEPTANCE:
        change = f"Raise `target_accept` from {kernel.target_accept}, or omit it."
    else:
        change = advise_tuned_setting(inputs.settings, kernel, "step_size", "lower")
    return violation.make_warning(
        "step_size_too_large", f"The step size is too large for this posterior. {change}"
    )


def check_rare_swaps(inputs: DiagnosticInputs) -> ConvergenceWarning | None:
    """Warn if two adjacent tempering replicas have a swap rate below `LOW_SWAP_RATE`."""
    chains = inputs.find_chains(lambda chain: any(rate < LOW_SWAP_RATE for rate in chain.swap_rates))
    if not chains:
        return None
    rate, lower_temperature, upper_temperature = min(
        (rate, *pair)
        for chain in inputs.chains
        for rate, pair in zip(chain.swap_rates, pairwise(chain.temperatures), strict=True)
        if rate < LOW_SWAP_RATE
    )
    if inputs.settings.temperatures:
        advice = "Add temperatures between them, or omit `temperatures` so that they are tuned."
    else:
        advice = "Set `temperatures` to the tuned ones in the diagnostics, with more between these two."
    message = (
        f"Temperatures {lower_temperature:.3g} and {upper_temperature:.3g} swapped in only {rate:.1%} of "
        f"attempts, in {format_chains(chains)}, so the higher temperatures contribute little and modes of "
        f"the posterior may be missed. {advice}"
    )
    return ConvergenceWarning("rare_swaps", message, LOW_SWAP_RATE, chains=chains)


def _find_violation(
    inputs: DiagnosticInputs,
    applies: Callable[[KernelSettings], bool],
    violates: Callable[[float, float], bool],
    threshold: float,
) -> _Violation | None:
    """Return the rates that satisfy `violates(rate, threshold)`, of the kernels that `applies` selects."""
    rows = [row for row in _iter_acceptance_rates(inputs, applies) if violates(row[0], threshold)]
    if not rows:
        return None
    rates, kernels, name_lists, chains = zip(*rows, strict=True)
    names = tuple(dict.fromkeys(name for names in name_lists for name in names))
    return _Violation(kernels[0], threshold, fmean(rates), names, tuple(sorted(set(chains))))


def _iter_acceptance_rates(
    inputs: DiagnosticInputs, applies: Callable[[KernelSettings], bool]
) -> Iterator[tuple[float, KernelSettings, list[str], int]]:
    """Yield (rate, kernel, element names, chain index) for each test of proposals for continuous elements."""
    for block_index, kernel in enumerate(inputs.settings.kernels):
        is_updated = inputs.is_continuous & (
            inputs.select_variables(kernel.variables) if kernel.variables else True
        )
        if not (applies(kernel) and is_updated.any()):
            continue
        names = [column.name for column in compress(inputs.columns, is_updated)]
        for index, chain in enumerate(inputs.chains):
            if components := [name for name in names if name in chain.component_acceptance]:
                for name in components:
                    yield chain.component_acceptance[name], kernel, [name], index
            elif kernel.variables is None:
                yield chain.acceptance_rate, kernel, names, index
            elif block_index < len(chain.block_acceptance):
                yield chain.block_acceptance[block_index], kernel, names, index
