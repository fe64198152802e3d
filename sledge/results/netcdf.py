"""Export of draws as netCDF in ArviZ's layout."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from urllib.parse import quote

import h5netcdf
import h5py
import numpy as np

from sledge.results.draw_table import INDEX_COLUMNS, DrawTable, disambiguate_name
from sledge.results.formats import DTYPES, EMPTY_CHUNK, cast_to_dtype, stream_and_truncate
from sledge.results.layout import STATISTICS_BLOCK, StoredVariable
from sledge.spec.limits import BATCH_VALUES

_FORBIDDEN_NAME_CHARACTERS = re.compile(r"[/%\x00-\x1f\x7f]")


def export_netcdf(table: DrawTable) -> Iterator[bytes]:
    """Write `table` to a temporary netCDF file, because HDF5 requires seeking, and then stream that file."""
    prefix = "warmup_" if table.is_warmup else ""
    with tempfile.TemporaryFile() as file:
        with h5netcdf.File(file, "w") as root:
            for name, variables in ("posterior", table.model_variables), (STATISTICS_BLOCK, table.statistics):
                yield from _write_group(root.create_group(prefix + name), table, variables)
        yield from stream_and_truncate(file)


def _write_group(
    group: h5netcdf.Group, table: DrawTable, variables: Sequence[StoredVariable]
) -> Iterator[bytes]:
    """Write `variables` and their coordinates to `group`, yielding `EMPTY_CHUNK` after each batch."""
    group.attrs.update(inference_library="sledge", inference_library_version=version("sledge-mcmc"))
    for name, coordinates in zip(INDEX_COLUMNS, (table.draws.chains, table.draw_indices), strict=True):
        _add_dimension(group, name, coordinates)
    variable_names = {variable.name for variable in variables}
    for variable in variables:
        netcdf_variable = _add_variable(group, variable, variable_names)
        for chain_position, chain in enumerate(table.draws.chains if variable.size else ()):
            offset = 0
            for rows in table.iter_variable_draws(chain, variable, BATCH_VALUES):
                netcdf_variable[chain_position, offset : offset + len(rows)] = cast_to_dtype(
                    rows, variable.kind
                )
                offset += len(rows)
                yield EMPTY_CHUNK


def _add_variable(
    group: h5netcdf.Group, variable: StoredVariable, variable_names: set[str]
) -> h5netcdf.Variable:
    """Create an empty netCDF variable and its dimensions, percent-encoding forbidden characters."""
    name = _FORBIDDEN_NAME_CHARACTERS.sub(
        lambda match: quote(match[0], safe=""), disambiguate_name(variable.name, INDEX_COLUMNS)
    )
    dimensions = [
        disambiguate_name(f"{name}_dim_{axis_index}", variable_names)
        for axis_index in range(len(variable.shape))
    ]
    for dimension, axis in zip(dimensions, variable.axes, strict=True):
        _add_dimension(group, dimension, axis)
    if variable.kind != "bool":
        return group.create_variable(name, (*INDEX_COLUMNS, *dimensions), DTYPES[variable.kind])
    # NetCDF has no boolean type. xarray's convention is int8 with a `dtype` attribute.
    boolean_variable = group.create_variable(name, (*INDEX_COLUMNS, *dimensions), np.int8)
    boolean_variable.attrs["dtype"] = "bool"
    return boolean_variable


def _add_dimension(group: h5netcdf.Group, name: str, axis: Sequence[int] | Sequence[str]) -> None:
    """Create the dimension `name` and its coordinate variable from the labels or indices in `axis`."""
    group.dimensions[name] = len(axis)
    if axis and isinstance(axis[0], str):
        labels = [str(label).replace("\0", "\N{REPLACEMENT CHARACTER}") for label in axis]
        group.create_variable(name, (name,), h5py.string_dtype(), np.array(labels, object))
    else:
        indices = np.arange(axis.start, axis.stop, axis.step) if isinstance(axis, range) else axis
        group.create_variable(name, (name,), np.int64, indices)
