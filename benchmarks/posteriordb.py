"""Reads a checkout of posteriordb (Magnusson et al.; github.com/stan-dev/posteriordb)."""

import json
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np


def _read_zipped_json(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))


@dataclass
class Posterior:
    name: str
    model_name: str
    source: str
    data_path: Path
    draws_path: Path

    @cached_property
    def data(self):
        return _read_zipped_json(self.data_path)

    @property
    def has_reference(self):
        return self.draws_path.exists()

    def read_reference_draws(self):
        """Return a (chains, draws) array for each scalar, by name."""
        chains = _read_zipped_json(self.draws_path)
        return {name: np.array([chain[name] for chain in chains]) for name in chains[0]}


def read_posteriors(checkout):
    root = Path(checkout) / "posterior_database"
    posteriors = {}
    for path in sorted(root.glob("posteriors/*.json")):
        entry = json.loads(path.read_text())
        posteriors[path.stem] = Posterior(
            path.stem,
            entry["model_name"],
            (root / f"models/stan/{entry['model_name']}.stan").read_text(),
            root / f"data/data/{entry['data_name']}.json.zip",
            root / f"reference_posteriors/draws/draws/{path.stem}.json.zip",
        )
    if not posteriors:
        raise SystemExit(f"{checkout} is not a checkout of posteriordb")
    return posteriors
