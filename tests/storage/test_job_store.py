"""The blob store, and reading and writing the draws of an attempt."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sledge.results.draw_table import DrawTable
from sledge.results.draws import DrawsUnavailableError, StoredDraws
from sledge.results.formats import export_json
from sledge.results.layout import DrawLayout, StoredVariable
from sledge.results.parts import PartWriter
from sledge.spec.limits import PART_BYTES
from sledge.spec.settings import Settings
from sledge.storage.blob_store import FileSystemBlobStore, StoreError
from sledge.storage.initialization import open_blob_store
from sledge.storage.job_store import Attempt

LAYOUT = DrawLayout.from_variables(
    [StoredVariable("a", "parameters", (), "real"), StoredVariable("m", "parameters", (2, 3), "real")],
    has_all_parameters=True,
)


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """An empty attempt. Timed flushes are disabled, so that part boundaries do not depend on the clock."""
    monkeypatch.setattr("sledge.results.parts.MIN_FLUSH_INTERVAL_SECONDS", np.inf)
    return Attempt(FileSystemBlobStore(tmp_path), "job", 1)


def write_draws(attempt, table, part_boundaries):
    """Write `table`, of shape (columns, chains, draws), split into parts at `part_boundaries`."""
    writer = PartWriter(attempt, LAYOUT)
    for chunk in np.split(table, part_boundaries, axis=2):
        for chain in range(table.shape[1]):
            writer.add_draws(chain, False, chunk[:, chain])
        writer.flush()


def test_exactly_one_concurrent_writer_creates_a_key(tmp_path):
    blob_store = FileSystemBlobStore(tmp_path)
    with ThreadPoolExecutor(8) as executor:
        was_created = list(
            executor.map(lambda n: blob_store.create("deep/er/key", bytes([n]) * 1000), range(32))
        )

    assert was_created.count(True) == 1
    assert blob_store.read("deep/er/key") == bytes([was_created.index(True)]) * 1000
    assert [path.name for path in (tmp_path / "deep/er").iterdir()] == ["key"]


def test_a_failed_write_leaves_no_file(tmp_path):
    with pytest.raises(TypeError):
        FileSystemBlobStore(tmp_path).create("key", b"half", None)

    assert not list(tmp_path.iterdir())


def test_an_unsupported_store_format_is_rejected(tmp_path):
    (tmp_path / "format.json").write_text('{"version": 2}')

    with pytest.raises(StoreError, match="format 2"):
        open_blob_store(Settings(store=tmp_path))


@pytest.mark.parametrize(
    "draw_indices", [range(50), range(3, 45, 4), range(8, 9), range(0, 50, 30), range(7, 31)]
)
def test_a_draw_range_is_read_across_part_boundaries(attempt, draw_indices):
    table = np.random.default_rng(1).normal(size=(7, 2, 50))
    write_draws(attempt, table, [7, 8, 31])
    draws = StoredDraws.open(attempt)

    chunks = draws.iter_chain_chunks(1, LAYOUT.select_variables(["m[1,2]", "m[1,3]", "m[2,1]"]), draw_indices)
    assert np.array_equal(np.hstack(list(chunks)), table[2:5, 1, draw_indices])
    assert np.array_equal(
        next(draws.iter_column_batches(LAYOUT.select_variables(["m[2,1]", "a", "m[1,1]"]))), table[[4, 0, 1]]
    )


def test_selecting_one_variable_reads_only_its_bytes(attempt, monkeypatch):
    write_draws(attempt, np.zeros((7, 2, 1000)), [400])
    sizes = []
    read = attempt.blob_store.read
    monkeypatch.setattr(
        attempt.blob_store, "read", lambda key, start, size: sizes.append(size) or read(key, start, size)
    )
    draws = StoredDraws.open(attempt)
    sizes.clear()

    next(draws.iter_column_batches(LAYOUT.select_variables(["a"])))

    assert sum(sizes) == 2 * 1000 * 8


def test_chains_of_unequal_length_are_truncated_to_the_shortest(attempt):
    writer = PartWriter(attempt, LAYOUT)
    writer.add_draws(0, False, np.ones((7, 9)))
    writer.add_draws(2, False, np.ones((7, 5)))
    with pytest.raises(DrawsUnavailableError):
        StoredDraws.open(attempt)
    writer.flush()
    draws = StoredDraws.open(attempt)

    assert (draws.chains, draws.draw_count, draws.select_chains([0]).draw_count) == ([0, 2], 5, 9)


def test_a_long_chain_is_written_and_served_in_bounded_memory(attempt):
    writer = PartWriter(attempt, LAYOUT)
    tracemalloc.start()
    for _ in range(100):
        writer.add_draws(0, False, np.ones((7, 20_000)))
    writer.flush()
    draws = StoredDraws.open(attempt)
    served_bytes = sum(
        map(len, export_json(DrawTable(draws, LAYOUT.select_variables(), range(draws.draw_count))))
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert draws.draw_count * 7 * 8 > 6 * PART_BYTES
    assert peak_bytes < min(3 * PART_BYTES, served_bytes)
