"""A job's summary and diagnostics, computed once by the worker or on request for partial results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import nan
from typing import NamedTuple

import numpy as np
import orjson

from sledge.density import Floats
from sledge.diagnostics import (
    ChainStatistics,
    ColumnDescriptor,
    JobSettings,
    Summary,
    check_convergence,
    compute_bfmi,
)
from sledge.diagnostics.sampler_checks import LOW_BFMI
from sledge.results.draws import StoredDraws
from sledge.results.formats import ResultRow
from sledge.results.job_settings import extract_job_settings
from sledge.results.layout import PARAMETERS_BLOCK, StoredVariable, get_column_names
from sledge.results.views import iter_summaries, make_statistic_rows
from sledge.spec.job import SampleSpec
from sledge.spec.results import SelectionQuery, SummaryQuery, SummaryRow, VariableDiagnostics

DEFAULT_PROB = SummaryQuery().prob


class EncodedReport(NamedTuple):
    """The JSON response bodies of the summary and diagnostics routes."""

    summary: bytes
    diagnostics: bytes


@dataclass(frozen=True)
class SamplerStatistics:
    """The per-chain statistics and adaptation results of a run."""

    chains: Sequence[ChainStatistics]
    metric: str | None = None
    warmup_iterations: int | None = None
    ess_target: float | None = None
    """The value of `until.ess` if sampling stopped before reaching it, or else None."""
    settings: JobSettings = field(default_factory=JobSettings)


@dataclass(frozen=True)
class JobReport:
    """A job's convergence status and encoded report.

    `converged` is None if some parameters are unavailable.
    """

    converged: bool | None
    encoded: EncodedReport


def make_report(
    draws: StoredDraws,
    sampler_statistics: SamplerStatistics,
    unkept_draws: StoredDraws | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> JobReport:
    """Summarize `draws`, check convergence, and encode the summary and the diagnostics as JSON.

    `unkept_draws` holds the parameters that `keep` excluded from `draws`. They are included in the
    diagnostics but not in the summary.
    """
    sources = [draws, unkept_draws] if unkept_draws else [draws]
    columns = [
        ColumnDescriptor(name, is_parameter=variable.block == PARAMETERS_BLOCK, is_int=variable.kind == "int")
        for source in sources
        for variable in source.layout.select_variables()
        for name in variable.iter_element_names()
    ]
    chains = sampler_statistics.chains
    summary = _summarize_sources(
        sources,
        _read_suspect_statistics(draws, chains),
        lambda completed_count: on_progress(completed_count / len(columns)),
    )
    convergence = check_convergence(
        columns, summary, chains, sampler_statistics.ess_target, sampler_statistics.settings
    )
    converged = convergence.converged if unkept_draws or draws.layout.has_all_parameters else None
    names = [column.name for column in columns]
    # orjson serializes NaN as null, which is the API's value for an undefined statistic.
    diagnostics = {
        "converged": converged,
        "acceptance_rate": sum(chain.acceptance_rate for chain in chains) / len(chains),
        "metric": sampler_statistics.metric,
        "warmup_iterations": sampler_statistics.warmup_iterations,
        "transitions_per_draw": draws.transitions_per_draw,
        "warnings": [asdict(warning) for warning in convergence.warnings],
        "chains": [
            _make_chain_row(*pair, draws.draw_count) for pair in zip(draws.chains, chains, strict=True)
        ],
        "variables": make_statistic_rows(VariableDiagnostics, names, summary),
    }
    kept_column_count = sum(variable.size for variable in draws.layout.select_variables())
    rows = make_statistic_rows(SummaryRow, names[:kept_column_count], summary)
    encoded = (orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY) for body in (rows, diagnostics))
    return JobReport(converged, EncodedReport(*encoded))


def estimate_sampler_statistics(draws: StoredDraws, spec: SampleSpec) -> SamplerStatistics:
    """Derive sampler statistics from the stored `draws`, for a run whose sampler has not reported them."""
    acceptance = _read_statistic(draws, "acceptance_rate").mean(axis=1).tolist()
    divergences = np.nansum(_read_statistic(draws, "diverging"), axis=1).tolist()
    step_sizes = _read_statistic(draws, "step_size")[:, -1].tolist()
    # Energies that are several transitions apart would overstate the BFMI.
    bfmi = (
        compute_bfmi(_read_statistic(draws, "energy"))
        if draws.transitions_per_draw == 1
        else np.full(len(acceptance), nan)
    )
    chains = [
        ChainStatistics(acceptance_rate=rate, divergences=int(count), bfmi=value, step_size=step_size)
        for rate, count, value, step_size in zip(
            acceptance, divergences, bfmi.tolist(), step_sizes, strict=True
        )
    ]
    return SamplerStatistics(chains, settings=replace(extract_job_settings(spec), is_partial=True))


def filter_summary(encoded: bytes, variables: Sequence[StoredVariable]) -> list[ResultRow]:
    """Return the rows of the `encoded` summary for the elements of `variables`, in that order."""
    by_name = {row["variable"]: row for row in orjson.loads(encoded)}
    return [by_name[name] for name in get_column_names(variables)]


def filter_diagnostics(encoded: bytes, draws: StoredDraws, selection: SelectionQuery) -> bytes:
    """Restrict the `encoded` diagnostics to `selection`.

    `converged` and `warnings` still cover the whole job.
    """
    diagnostics = orjson.loads(encoded)
    selected_chains = draws.select_chains(selection.chain).chains
    position_by_chain = {row["chain"]: position for position, row in enumerate(diagnostics["chains"])}
    positions = [position_by_chain[chain] for chain in selected_chains]
    diagnostics["chains"] = [diagnostics["chains"][position] for position in positions]
    if selection.var:
        names = set(get_column_names(draws.layout.select_variables(selection.var)))
        diagnostics["variables"] = [row for row in diagnostics["variables"] if row["variable"] in names]
    for row in diagnostics["variables"]:
        row["geweke_z"] = [row["geweke_z"][position] for position in positions]
    return orjson.dumps(diagnostics)


def _summarize_sources(
    sources: Sequence[StoredDraws],
    sample_stats: Mapping[str, Floats],
    on_columns_completed: Callable[[int], None],
) -> Summary:
    """Summarize every model variable in `sources`, reporting the cumulative column count after each batch."""
    summaries = []
    completed_count = 0
    for source in sources:
        for summary in iter_summaries(source, source.layout.select_variables(), DEFAULT_PROB, sample_stats):
            summaries.append(summary)
            completed_count += len(summary.mean)
            on_columns_completed(completed_count)
    return Summary.concatenate(summaries)


def _read_statistic(draws: StoredDraws, name: str) -> Floats:
    """Read the sampler statistic `name` as (chains, draws), or one NaN per chain if it is not stored."""
    if name not in draws.layout.statistics:
        return np.full((len(draws.chains), 1), nan)
    values: Floats = next(draws.iter_column_batches([draws.layout.statistics[name]]))[0]
    return values


def _read_suspect_statistics(draws: StoredDraws, chains: Sequence[ChainStatistics]) -> dict[str, Floats]:
    """Read the sampler statistics that will cause a warning, so that it can name the related parameters."""
    is_suspect = {
        "diverging": any(chain.divergences for chain in chains),
        "energy": any(chain.bfmi < LOW_BFMI for chain in chains),
    }
    return {name: _read_statistic(draws, name) for name in draws.layout.statistics if is_suspect.get(name)}


def _make_chain_row(chain: int, statistics: ChainStatistics, draw_count: int) -> ResultRow:
    """Build one chain's entry of the diagnostics, with the fields of `ChainDiagnostics`."""
    return {
        "chain": chain,
        "draws": draw_count,
        "acceptance_rate": statistics.acceptance_rate,
        "divergences": statistics.divergences,
        "step_size": statistics.step_size,
        "bfmi": statistics.bfmi,
        "restarts": statistics.restarts,
        "component_acceptance": dict(statistics.component_acceptance) or None,
        "block_acceptance": list(statistics.block_acceptance) or None,
        "temperatures": list(statistics.temperatures) or None,
        "swap_rates": list(statistics.swap_rates) or None,
    }
