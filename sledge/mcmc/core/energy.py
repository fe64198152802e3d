"""Running sums of the energy after each transition, from which a chain's E-BFMI follows.

Stored draws cannot give it when they are several transitions apart, since E-BFMI is defined on single ones.
"""

from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.state import ChainState, EnergyTotals


@jit
def accumulate_energy(state: ChainState) -> None:
    """Add the energy of the last transition to the chain's totals."""
    totals, energy = state.position.totals.energy, state.position.info.energy
    if totals.count == 0:
        totals.first = totals.last = energy
    offset, change = energy - totals.first, energy - totals.last
    totals.count += 1
    totals.last = energy
    totals.offset_sum += offset
    totals.squared_offset_sum += offset * offset
    totals.squared_change_sum += change * change


def compute_transition_bfmi(totals: EnergyTotals) -> float | None:
    """Return the mean squared change in energy over the energy's variance, or None if it has no variance."""
    squared_deviation_sum = totals.squared_offset_sum - totals.offset_sum * (
        totals.offset_sum / max(totals.count, 1)
    )
    return totals.squared_change_sum / squared_deviation_sum if squared_deviation_sum > 0 else None
