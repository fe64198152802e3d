"""The route that exports a job's draws."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response

from sledge.results import formats
from sledge.results.draw_table import DrawTable
from sledge.results.netcdf import export_netcdf
from sledge.results.parquet import export_parquet
from sledge.spec.result_limits import LARGE_DOWNLOAD_VALUES
from sledge.spec.results import SampleRow, Samples, SamplesFormat, SamplesQuery
from sledge.spec.status import JOBS_PATH

from ..responses import (
    CSV_MEDIA_TYPE,
    JSON_MEDIA_TYPE,
    JobResults,
    ResponderDependency,
    ResponseBody,
    describe_result_responses,
)

router = APIRouter(prefix=JOBS_PATH + "/{job_id}", tags=["results"])


class _ExportFormat(NamedTuple):
    """An encoder for draws, its media type, and the file extension if it is served as an attachment."""

    write: Callable[[DrawTable], Iterator[bytes]]
    media_type: str = JSON_MEDIA_TYPE
    extension: str | None = None


_FORMATS: Mapping[SamplesFormat, _ExportFormat] = {
    "json": _ExportFormat(formats.export_json),
    "rows": _ExportFormat(formats.export_json_rows),
    "csv": _ExportFormat(formats.export_csv, CSV_MEDIA_TYPE, "csv"),
    "parquet": _ExportFormat(export_parquet, "application/vnd.apache.parquet", "parquet"),
    "netcdf": _ExportFormat(export_netcdf, "application/x-netcdf", "nc"),
}
_FILE_CONTENT_SCHEMAS = {
    export_format.media_type: {"schema": {"type": "string", "format": "binary"}}
    for export_format in _FORMATS.values()
    if export_format.extension
}


@router.get(
    "/samples",
    response_model=Samples | list[SampleRow],
    responses=describe_result_responses("The draws.", _FILE_CONTENT_SCHEMAS),
)
async def get_samples(responder: ResponderDependency, query: Annotated[SamplesQuery, Query()]) -> Response:
    """Return the draws as nested arrays, as a table (`rows`, `csv`, `parquet`), or for ArviZ (`netcdf`)."""
    export_format = _FORMATS[query.format]

    def build_body(results: JobResults) -> ResponseBody:
        table = DrawTable.from_query(results.open_draws(warmup=query.warmup), query)
        is_large = table.column_count * table.row_count > LARGE_DOWNLOAD_VALUES
        body = ResponseBody(export_format.write(table), export_format.media_type, is_large=is_large)
        if export_format.extension:
            body.headers["Content-Disposition"] = (
                f'attachment; filename="{results.job.id}.{export_format.extension}"'
            )
        return body

    return await responder.create_response(build_body)
