"""Tabular views of stored draws: summary, trace, autocorrelation, histogram and pairs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from sledge.density import Floats
from sledge.diagnostics import Summary, compute_autocorrelation, compute_histogram, decimate_trace, summarize
from sledge.results.draws import StoredDraws
from sledge.results.formats import ResultRow, to_json_values, to_nullable_list
from sledge.results.layout import StoredVariable, get_column_names, get_constant_mask
from sledge.spec.results import HistogramQuery, HistogramRow, PairRow, PairsQuery, SummaryRow


def make_statistic_rows(
    row_model: type[BaseModel], names: Sequence[str], summary: Summary
) -> list[ResultRow]:
    """Build one row per name, with the statistics of `summary` that `row_model` declares after `variable`."""
    statistics = list(row_model.model_fields)[1:]
    return _make_rows(
        row_model, names, *(to_nullable_list(getattr(summary, name)[: len(names)]) for name in statistics)
    )


def iter_summaries(
    draws: StoredDraws,
    variables: Sequence[StoredVariable],
    prob: float,
    sample_stats: Mapping[str, Floats] | None = None,
) -> Iterator[Summary]:
    """Yield a `Summary`, with intervals of probability `prob`, per column batch of `variables`."""
    is_constant = get_constant_mask(variables)
    offset = 0
    for batch in draws.iter_column_batches(variables):
        yield summarize(
            batch, prob, constant=is_constant[offset : offset + len(batch)], sample_stats=sample_stats
        )
        offset += len(batch)


def iter_summary_rows(
    draws: StoredDraws, variables: Sequence[StoredVariable], prob: float
) -> Iterator[list[ResultRow]]:
    """Yield pages of `SummaryRow` dicts, one row per element of `variables`."""
    names = iter(get_column_names(variables))
    for summary in iter_summaries(draws, variables, prob):
        yield make_statistic_rows(SummaryRow, list(islice(names, len(summary.mean))), summary)


def iter_trace_rows(
    draws: StoredDraws, variables: Sequence[StoredVariable], max_points: int
) -> Iterator[list[ResultRow]]:
    """Yield a page of `TraceRow` dicts per element and chain, decimated to at most `max_points`."""
    for element in _iter_element_draws(draws, variables):
        indices_by_chain = decimate_trace(element.values[None], max_points)[0]
        for chain, values, draw_indices in zip(draws.chains, element.values, indices_by_chain, strict=True):
            json_values = to_json_values(values[draw_indices], element.variable.kind).tolist()
            yield [
                {"variable": element.name, "chain": chain, "draw": draw, "value": value}
                for draw, value in zip(draw_indices.tolist(), json_values, strict=True)
            ]


def iter_autocorrelation_rows(
    draws: StoredDraws, variables: Sequence[StoredVariable], max_lag: int
) -> Iterator[list[ResultRow]]:
    """Yield a page of `AutocorrelationRow` dicts per element and chain, for lags 0 to `max_lag`."""
    for element in _iter_element_draws(draws, variables):
        by_chain = to_nullable_list(compute_autocorrelation(element.values[None], max_lag)[0])
        for chain, values in zip(draws.chains, by_chain, strict=True):
            yield [
                {"variable": element.name, "chain": chain, "lag": lag, "value": value}
                for lag, value in enumerate(values)
            ]


def iter_histogram_rows(
    draws: StoredDraws, variables: Sequence[StoredVariable], query: HistogramQuery
) -> Iterator[list[ResultRow]]:
    """Yield a page of `HistogramRow` dicts per element of `variables`, pooling the chains."""
    for element in _iter_element_draws(draws, variables):
        is_integer = element.variable.kind != "real"
        bins = compute_histogram(element.values, query.bins, query.lower, query.upper, is_integer=is_integer)
        names, edges = [element.name] * len(bins.counts), bins.edges.tolist()
        yield _make_rows(
            HistogramRow, names, edges[:-1], edges[1:], bins.counts.tolist(), to_nullable_list(bins.density)
        )


def iter_pair_rows(draws: StoredDraws, query: PairsQuery) -> Iterator[list[ResultRow]]:
    """Yield a page of `PairRow` dicts per chain for the scalars `query.x` and `query.y`."""
    x, y = draws.layout.select_scalar(query.x, "/query/x"), draws.layout.select_scalar(query.y, "/query/y")
    divergence_variable = draws.layout.statistics.get("diverging")
    xs, ys, *divergence_values = (
        element.values for element in _iter_element_draws(draws, [x, y, *filter(None, [divergence_variable])])
    )
    for chain_position, chain in enumerate(draws.chains):
        diverging = (
            divergence_values[0][chain_position] == 1
            if divergence_values
            else np.zeros(draws.draw_count, bool)
        )
        # The plot's purpose is to locate divergences, so thinning drops other draws first.
        divergent = _thin_evenly(np.flatnonzero(diverging), query.max_points)
        draw_indices = np.union1d(
            divergent, _thin_evenly(np.flatnonzero(~diverging), query.max_points - len(divergent))
        )
        values = (
            to_json_values(array[chain_position, draw_indices], variable.kind).tolist()
            for array, variable in ((xs, x), (ys, y))
        )
        yield _make_rows(
            PairRow,
            [chain] * len(draw_indices),
            draw_indices.tolist(),
            *values,
            diverging[draw_indices].tolist(),
        )


def _thin_evenly(indices: NDArray[np.intp], max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` evenly spaced entries of `indices`."""
    return indices[np.linspace(0, len(indices) - 1, min(max_count, len(indices))).round().astype(np.intp)]


def _make_rows(row_model: type[BaseModel], *columns: Sequence[object]) -> list[ResultRow]:
    """Transpose `columns` into dicts keyed by the field names of `row_model`, in order."""
    fields = list(row_model.model_fields)
    return [dict(zip(fields, values, strict=True)) for values in zip(*columns, strict=True)]


@dataclass(frozen=True)
class _ElementDraws:
    """The draws of one scalar element of `variable`."""

    variable: StoredVariable
    name: str
    values: Floats
    """Shape (chains, draws)."""


def _iter_element_draws(draws: StoredDraws, variables: Sequence[StoredVariable]) -> Iterator[_ElementDraws]:
    """Yield the draws of each element of `variables`, reading them in batches."""
    columns = (column for batch in draws.iter_column_batches(variables) for column in batch)
    for variable in variables:
        for name in variable.iter_element_names():
            yield _ElementDraws(variable, name, next(columns))
