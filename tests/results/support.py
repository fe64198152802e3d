"""Writes fixed draws to a file system blob store, without running a sampler."""

import numpy as np

from sledge.results.draws import StoredDraws
from sledge.results.layout import DrawLayout
from sledge.results.parts import PartWriter
from sledge.storage.blob_store import FileSystemBlobStore
from sledge.storage.job_store import Attempt

LABELS = ("Aitkin", "Lake, North", "x]y[z 5%b", "=cmd()", "<script>alert(1)</script>", ' "é" ', "10", "2")


def store_draws(directory, variables, values, parts=3):
    """Store the (columns, chains, draws) array `values` in `parts` parts, and open it as `StoredDraws`."""
    attempt = Attempt(FileSystemBlobStore(directory), "job", 1)
    writer = PartWriter(attempt, DrawLayout.from_variables(variables, has_all_parameters=True))
    for chunk in np.array_split(values, parts, axis=2):
        for chain in range(values.shape[1]):
            writer.add_draws(chain, False, chunk[:, chain])
        writer.flush()
    return StoredDraws.open(attempt)
