"""Every export format, read back with pandas, pyarrow or ArviZ."""

import csv
import io
import json
import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from sledge.results import formats, parquet
from sledge.results.draw_table import DrawTable
from sledge.results.draws import StoredDraws
from sledge.results.layout import PARAMETERS_BLOCK, STATISTICS_BLOCK, DrawLayout, StoredVariable
from sledge.results.netcdf import export_netcdf
from sledge.results.parts import PartWriter
from sledge.spec.limits import PART_BYTES
from sledge.spec.results import SamplesQuery
from sledge.storage.blob_store import FileSystemBlobStore
from sledge.storage.job_store import Attempt
from tests.results.support import LABELS, store_draws

CHAINS, DRAWS = 3, 50
VARIABLES = [
    StoredVariable("x", PARAMETERS_BLOCK, (), "real"),
    StoredVariable("a", PARAMETERS_BLOCK, (len(LABELS),), "real", labels=(LABELS,)),
    StoredVariable("empty", PARAMETERS_BLOCK, (0, 2), "real"),
    StoredVariable("count", "generated", (), "int"),
    StoredVariable("draw", "generated", (), "real"),
    StoredVariable("energy", "generated", (), "real"),
    StoredVariable("energy", STATISTICS_BLOCK, (), "real"),
    StoredVariable("momentum", STATISTICS_BLOCK, (2,), "real"),
    StoredVariable("diverging", STATISTICS_BLOCK, (), "bool"),
]
NAMES = ["x", *(f"a[{label}]" for label in LABELS), "count", "draw", "energy"]
NAMES += ["energy__", "momentum[1]", "momentum[2]", "diverging"]
READERS = {
    formats.export_csv: pd.read_csv,
    formats.export_json_rows: lambda file: pd.DataFrame(json.load(file, parse_constant=pytest.fail)),
    parquet.export_parquet: pd.read_parquet,
}


@pytest.fixture(scope="module")
def values():
    """Full-precision doubles across the exponent range, including non-finite and subnormal values."""
    rng = np.random.default_rng(1)
    shape = (len(NAMES), CHAINS, DRAWS)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-300, 300, shape)
    values[0, 0, :7] = np.nan, np.inf, -np.inf, -0.0, 5e-324, np.finfo(float).max, 3
    values[NAMES.index("count")] = rng.integers(-(2**31), 2**31, shape[1:])
    values[-1] = rng.integers(0, 2, shape[1:])
    return values


@pytest.fixture(scope="module")
def draws(tmp_path_factory, values):
    return store_draws(tmp_path_factory.mktemp("draws"), VARIABLES, values)


def export_to_buffer(export, draws, **query):
    return io.BytesIO(b"".join(export(DrawTable.from_query(draws, SamplesQuery(**query)))))


def open_netcdf_export(directory, draws, **query):
    (directory / "draws.nc").write_bytes(export_to_buffer(export_netcdf, draws, **query).read())
    return az.from_netcdf(directory / "draws.nc")


def get_float_bytes(values):
    """Return `values` as float64 bytes, for a bitwise comparison that handles NaN and -0.0."""
    return np.array(values, float).tobytes()


@pytest.mark.parametrize("export", READERS)
def test_pandas_round_trips_values_and_dtypes_exactly(export, draws, values):
    frame = READERS[export](export_to_buffer(export, draws))

    assert list(frame) == ["chain", "draw__", *NAMES]
    assert frame[["chain", "draw__"]].to_numpy().tolist() == list(map(list, np.ndindex(CHAINS, DRAWS)))
    assert get_float_bytes(frame[NAMES].T) == get_float_bytes(values)
    assert [frame[name].dtype for name in ("chain", "count", "diverging")] == [np.int64, np.int64, bool]


@pytest.mark.parametrize("export", READERS)
def test_selection_preserves_chain_and_draw_indices(export, draws, values):
    query = {"var": ["energy__", "a[Lake, North]"], "chain": [2, 0], "start": 5, "stop": 40, "thin": 7}
    frame = READERS[export](export_to_buffer(export, draws, **query))

    assert list(frame) == ["chain", "draw__", *query["var"]]
    assert frame["chain"].tolist() == [2] * 5 + [0] * 5
    assert frame["draw__"].tolist() == [*range(5, 40, 7)] * 2
    for name in query["var"]:
        assert get_float_bytes(frame[name]) == get_float_bytes(values[NAMES.index(name), [2, 0], 5:40:7])


@pytest.mark.parametrize("export", READERS)
def test_export_supports_zero_rows_and_zero_variables(export, draws):
    assert len(READERS[export](export_to_buffer(export, draws, start=DRAWS))) == 0
    assert READERS[export](export_to_buffer(export, draws, var=["empty"])).shape == (CHAINS * DRAWS, 2)


def test_csv_has_no_formula_cells_and_no_quoted_numbers(draws):
    text = export_to_buffer(formats.export_csv, draws).read().decode()
    header, *rows = csv.reader(io.StringIO(text))

    assert "a[=cmd()]" in header
    assert all(name[0].isalpha() for name in header)
    assert [row[2] for row in rows[:4]] == ["NaN", "Inf", "-Inf", "-0.0"]
    assert not set("'\"") & set(text.partition("\r\n")[2])


def test_row_groups_span_parts_and_chains(draws, values, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_VALUES", 1)
    monkeypatch.setattr(parquet, "BATCH_VALUES", 120)
    monkeypatch.setattr(parquet, "MAX_PARQUET_CHUNKS", 4 * (len(NAMES) + 2))
    file = export_to_buffer(parquet.export_parquet, draws)

    assert pq.ParquetFile(file).num_row_groups == 4
    assert get_float_bytes(pd.read_parquet(file)[NAMES].T) == get_float_bytes(values)
    thinned = pd.read_parquet(export_to_buffer(parquet.export_parquet, draws, start=3, thin=4))
    assert thinned["draw__"].tolist() == [*range(3, DRAWS, 4)] * CHAINS
    assert get_float_bytes(thinned[NAMES].T) == get_float_bytes(values[..., 3::4])


def test_arviz_round_trips_values_dtypes_and_labels_exactly(tmp_path, draws, values):
    data = open_netcdf_export(tmp_path, draws)
    posterior, statistics = data.posterior, data.sample_stats

    assert list(posterior.data_vars) == ["x", "a", "empty", "count", "draw__", "energy"]
    assert get_float_bytes(posterior["x"]) == get_float_bytes(values[0])
    assert get_float_bytes(posterior["a"].sel(a_dim_0="=cmd()")) == get_float_bytes(
        values[NAMES.index("a[=cmd()]")]
    )
    assert get_float_bytes(statistics["momentum"].sel(momentum_dim_0=2)) == get_float_bytes(values[-2])
    assert (posterior["count"].dtype, statistics["diverging"].dtype) == (np.int64, bool)
    assert posterior["empty"].shape == (CHAINS, DRAWS, 0, 2)


def test_arviz_reads_a_selection(tmp_path, draws, values):
    name = "a[<script>alert(1)</script>]"
    [selected] = open_netcdf_export(
        tmp_path, draws, var=[name], chain=[2], start=5, thin=20
    ).posterior.values()

    assert (selected.chain.values.tolist(), selected.draw.values.tolist()) == ([2], [5, 25, 45])
    assert get_float_bytes(selected) == get_float_bytes(values[NAMES.index(name), 2, 5::20])


@pytest.mark.parametrize("export", [formats.export_csv, parquet.export_parquet, export_netcdf])
def test_export_streams_in_bounded_memory(tmp_path, export, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_VALUES", 2**16)
    values = np.zeros((100, 4, 10_000))
    draws = store_draws(tmp_path, [StoredVariable("z", PARAMETERS_BLOCK, (100,), "real")], values, parts=10)
    tracemalloc.start()
    size = sum(map(len, export(DrawTable.from_query(draws, SamplesQuery()))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert size > values.size
    assert peak < values.nbytes / 4


def test_part_writer_flushes_wide_draws_in_bounded_memory(tmp_path):
    attempt = Attempt(FileSystemBlobStore(tmp_path), "job", 1)
    layout = DrawLayout.from_variables(
        [StoredVariable("z", PARAMETERS_BLOCK, (100_000,), "real")], has_all_parameters=True
    )
    writer = PartWriter(attempt, layout)
    tracemalloc.start()
    for number in range(20):
        writer.add_draws(0, False, np.full((100_000, 10), float(number)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    writer.flush()

    assert peak < 4 * PART_BYTES
    [last] = StoredDraws.open(attempt).iter_column_batches(layout.select_variables(["z[100000]"]))
    assert last.ravel().tolist() == np.repeat(range(20), 10).tolist()
