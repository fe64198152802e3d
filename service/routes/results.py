"""Routes for the summaries, plot data and diagnostics that are computed from a job's draws."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from sledge.results import formats, report, views
from sledge.results.formats import RowPages
from sledge.results.layout import STATISTICS_BLOCK
from sledge.spec.job import SampleSpec
from sledge.spec.results import (
    AutocorrelationQuery,
    AutocorrelationRow,
    Diagnostics,
    HistogramQuery,
    HistogramRow,
    PairRow,
    PairsQuery,
    RowsQuery,
    SelectionQuery,
    SummaryQuery,
    SummaryRow,
    TraceQuery,
    TraceRow,
)
from sledge.spec.status import JOBS_PATH

from ..responses import (
    CSV_MEDIA_TYPE,
    JobResults,
    ResponderDependency,
    ResponseBody,
    describe_result_responses,
)

router = APIRouter(prefix=JOBS_PATH + "/{job_id}", tags=["results"])

_ROWS_RESPONSES = describe_result_responses("The rows.", {CSV_MEDIA_TYPE: {"schema": {"type": "string"}}})


@router.get("/summary", response_model=list[SummaryRow], responses=_ROWS_RESPONSES)
async def get_summary(responder: ResponderDependency, query: Annotated[SummaryQuery, Query()]) -> Response:
    """Return moments, intervals and convergence diagnostics, one row for each element."""

    def build_body(results: JobResults) -> ResponseBody:
        can_use_stored_summary = results.is_complete and query.prob == report.DEFAULT_PROB and not query.chain
        draws = results.open_draws().select_chains(query.chain)
        if can_use_stored_summary and not query.var and query.format != "csv":
            return ResponseBody(iter([results.attempt.read_report().summary]))
        variables = draws.layout.select_variables(query.var)
        if can_use_stored_summary and all(variable.block != STATISTICS_BLOCK for variable in variables):
            stored_rows = report.filter_summary(results.attempt.read_report().summary, variables)
            return _make_rows_body(query, SummaryRow, [stored_rows])
        return _make_rows_body(query, SummaryRow, views.iter_summary_rows(draws, variables, query.prob))

    return await responder.create_response(build_body)


@router.get("/trace", response_model=list[TraceRow], responses=_ROWS_RESPONSES)
async def get_trace(responder: ResponderDependency, query: Annotated[TraceQuery, Query()]) -> Response:
    """Return each chain's trace, decimated for plotting with its extremes preserved."""

    def build_body(results: JobResults) -> ResponseBody:
        draws = results.open_draws().select_chains(query.chain)
        return _make_rows_body(
            query,
            TraceRow,
            views.iter_trace_rows(draws, draws.layout.select_variables(query.var), query.max_points),
        )

    return await responder.create_response(build_body)


@router.get("/autocorrelation", response_model=list[AutocorrelationRow], responses=_ROWS_RESPONSES)
async def get_autocorrelation(
    responder: ResponderDependency, query: Annotated[AutocorrelationQuery, Query()]
) -> Response:
    """Return each chain's autocorrelation at each lag."""

    def build_body(results: JobResults) -> ResponseBody:
        draws = results.open_draws().select_chains(query.chain)
        pages = views.iter_autocorrelation_rows(
            draws, draws.layout.select_variables(query.var), query.max_lag
        )
        return _make_rows_body(query, AutocorrelationRow, pages)

    return await responder.create_response(build_body)


@router.get("/histogram", response_model=list[HistogramRow], responses=_ROWS_RESPONSES)
async def get_histogram(
    responder: ResponderDependency, query: Annotated[HistogramQuery, Query()]
) -> Response:
    """Return a histogram of each element's finite draws, pooled over chains, with bins of equal width."""

    def build_body(results: JobResults) -> ResponseBody:
        draws = results.open_draws().select_chains(query.chain)
        return _make_rows_body(
            query,
            HistogramRow,
            views.iter_histogram_rows(draws, draws.layout.select_variables(query.var), query),
        )

    return await responder.create_response(build_body)


@router.get("/pairs", response_model=list[PairRow], responses=_ROWS_RESPONSES)
async def get_pairs(responder: ResponderDependency, query: Annotated[PairsQuery, Query()]) -> Response:
    """Return the joint draws of two elements for a scatter plot, with divergences marked."""

    def build_body(results: JobResults) -> ResponseBody:
        return _make_rows_body(
            query, PairRow, views.iter_pair_rows(results.open_draws().select_chains(query.chain), query)
        )

    return await responder.create_response(build_body)


@router.get(
    "/diagnostics",
    response_model=Diagnostics,
    responses=describe_result_responses("The convergence diagnostics.", {}),
)
async def get_diagnostics(
    responder: ResponderDependency, query: Annotated[SelectionQuery, Query()]
) -> Response:
    """Return the convergence diagnostics.

    `var` and `chain` filter the lists, and do not affect `converged`.
    """

    def build_body(results: JobResults) -> ResponseBody:
        draws = results.open_draws()
        if results.is_complete:
            encoded = results.attempt.read_report().diagnostics
        else:
            spec = results.store.load_spec(results.job.id)
            assert isinstance(spec, SampleSpec)
            sampler_statistics = report.estimate_sampler_statistics(draws, spec)
            encoded = report.make_report(draws, sampler_statistics).encoded.diagnostics
        if query.var or query.chain:
            encoded = report.filter_diagnostics(encoded, draws, query)
        return ResponseBody(iter([encoded]))

    return await responder.create_response(build_body)


def _make_rows_body(query: RowsQuery, row_class: type[BaseModel], pages: RowPages) -> ResponseBody:
    """Encode `pages` of rows in `query.format`: JSON, or CSV with the fields of `row_class` as columns."""
    if query.format == "csv":
        return ResponseBody(formats.encode_rows_as_csv(row_class.model_fields, pages), CSV_MEDIA_TYPE)
    return ResponseBody(formats.encode_rows_as_json(pages))
