"""The Metropolis acceptance test, and the acceptance rates of separately updated components."""

import math
from collections.abc import Iterable
from dataclasses import replace

from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.intrinsics import read, write
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.rng import draw_uniform
from sledge.mcmc.core.state import ChainState
from sledge.mcmc.interface import ChainReport


def add_component_acceptance(
    report: ChainReport, chain: Chain, index_pairs: Iterable[tuple[int, int]]
) -> ChainReport:
    """Return `report` with `component_acceptance` set for each (component index, position index) pair."""
    if not chain.position_state.iteration:
        return report
    rates = (chain.component_acceptance_sums / chain.position_state.iteration).tolist()
    acceptance = {position_index: rates[component_index] for component_index, position_index in index_pairs}
    return replace(report, component_acceptance=acceptance)


@jit
def run_metropolis_test(state: ChainState, log_ratio: float) -> bool:
    """Accept with probability min(1, exp(`log_ratio`)), or 0 for NaN. Record and return the outcome."""
    info = state.position.info
    info.acceptance_rate = 0.0 if math.isnan(log_ratio) else math.exp(min(log_ratio, 0.0))
    accepted = draw_uniform(state) < info.acceptance_rate
    info.accepted = accepted
    return accepted


@jit
def accumulate_component_acceptance(state: ChainState, index: int) -> float:
    """Add the last acceptance probability to the total of component `index`, and return that probability."""
    sums, acceptance_rate = state.arrays.component_acceptance_sums, state.position.info.acceptance_rate
    write(sums, index, read(sums, index) + acceptance_rate)
    return acceptance_rate
