"""Minimum bulk ESS per second of warm-up and sampling, for Sledge and its peers, on one core."""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from . import peers, synthetic
from .comparison import MIN_ESS, Z_LIMIT, assess_mixing, compute_max_z_score
from .posteriordb import read_posteriors
from .serving import (
    describe_machine,
    get_parameter_names,
    pin_to_cores,
    run_service,
    sample_posterior,
    to_json,
)

POSTERIORS = [
    "eight_schools-eight_schools_noncentered",
    "kidiq-kidscore_momiq",
    "arK-arK",
    "garch-garch11",
    "low_dim_gauss_mix-low_dim_gauss_mix",
    "diamonds-diamonds",
    "radon_all-radon_hierarchical_intercept_noncentered",
    "wells_data-wells_dist100ars_model",
    "irt_2pl-irt_2pl",
    "logistic",
]
SEEDS = (1, 2, 3)
MAX_ESS = 4000 * math.log10(4000)
"""The estimator's maximum for 4,000 draws, which bounds the speed of a run that timed out."""


@dataclass
class Runs:
    speeds: list = field(default_factory=list)
    converged: list = field(default_factory=list)
    draws: list = field(default_factory=list)

    def add(self, seconds, draws):
        ess, converged = assess_mixing(draws)
        self.speeds.append(ess / seconds)
        self.converged.append(converged)
        self.draws.append(draws)

    @property
    def speed(self):
        return statistics.median(self.speeds or [0])

    @property
    def mostly_converged(self):
        return sum(self.converged) > len(self.converged) / 2

    def concatenate_draws(self):
        return {name: np.concatenate([run[name] for run in self.draws]) for name in self.draws[0]}


def run_sledge(service, posterior, **fields):
    runs = Runs()
    for seed in SEEDS:
        job, draws = sample_posterior(service, posterior, seed, **fields)
        if draws:
            runs.add(job["timings"]["warmup"] + job["timings"]["sampling"], draws)
    return runs


def run_peer(runs, peer, posterior, seeds, timeout, python=sys.executable):
    """Run `peer` once for each of `seeds` and add to `runs`, stopping at the first failure or timeout."""
    job = {"peer": peer, "model_name": posterior.model_name, "parameters": get_parameter_names(posterior)}
    job |= {"source": posterior.source, "data": posterior.data}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "draws.npz")
        for seed in seeds:
            try:
                request = to_json(job | {"seed": seed})
                subprocess.run([python, peers.__file__, path], input=request, timeout=timeout, check=True)
            except subprocess.TimeoutExpired, subprocess.CalledProcessError:
                break
            with np.load(path) as saved:
                runs.add(
                    float(saved["seconds"]), dict(zip(saved["names"].tolist(), saved["draws"], strict=True))
                )
    return runs


def run_peers(posterior, options):
    """Run every peer with one seed; then stanli, and peers within a factor of 2 of the best, with
    the others.
    """
    names = list(peers.PEERS) if options.peer_python else ["stanli"]
    settings = options.timeout, options.peer_python or sys.executable
    runs = {name: run_peer(Runs(), name, posterior, SEEDS[:1], *settings) for name in names}
    best = max(peer_runs.speed for peer_runs in runs.values())
    for name, peer_runs in runs.items():
        if peer_runs.speeds and (name == "stanli" or peer_runs.speed > best / 2):
            run_peer(peer_runs, name, posterior, SEEDS[1:], *settings)
    return runs


def describe_agreement(posterior, sledge_runs, stanli):
    """Format the largest z-score of Sledge's draws against the reference draws, or else against stanli's."""
    if not posterior.has_reference and not stanli.draws:
        return "not compared"
    reference, pooled = (
        posterior.read_reference_draws() if posterior.has_reference else stanli.concatenate_draws(),
        sledge_runs.concatenate_draws(),
    )
    z = compute_max_z_score(pooled, {name: reference[name] for name in reference if name in pooled})
    verdict = "" if z <= Z_LIMIT and assess_mixing(pooled)[0] >= MIN_ESS else "DISAGREES: "
    return f"{verdict}{z:.1f} ({'reference' if posterior.has_reference else 'stanli'})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posteriordb", help="the path of a checkout")
    parser.add_argument("names", nargs="*", default=POSTERIORS, help="posteriors; by default the usual ten")
    parser.add_argument("--peer-python", help="a Python with all the peers; without it, stanli alone runs")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one run of a peer")
    options = parser.parse_args()
    posteriors = read_posteriors(options.posteriordb) | {"logistic": synthetic.make_logistic_posterior()}
    pin_to_cores(1)
    print(describe_machine("stanli"), end="\n\n")
    print("| Model | Sledge | stanli | Ratio | Best peer | Its ESS/s | Ratio | Max z |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    ratios = []
    with run_service() as service:
        for posterior in map(posteriors.get, options.names):
            sledge_runs, runs_by_peer = run_sledge(service, posterior), run_peers(posterior, options)
            stanli, bound = runs_by_peer["stanli"], MAX_ESS / options.timeout
            best = max(runs_by_peer, key=lambda name: runs_by_peer[name].speed)
            ratios.append(sledge_runs.speed / (runs_by_peer[best].speed or bound))
            default = (
                f"{stanli.speed:,.0f} | {sledge_runs.speed / stanli.speed:,.1f}"
                if stanli.speed
                else f"< {bound:,.0f} | > {sledge_runs.speed / bound:,.0f}"
            )
            print(f"| `{posterior.model_name}` | {sledge_runs.speed:,.0f} | {default} | {best} | ", end="")
            print(
                f"{runs_by_peer[best].speed:,.0f} | {ratios[-1]:,.1f} | "
                f"{describe_agreement(posterior, sledge_runs, stanli)} |",
                flush=True,
            )
    mean = statistics.geometric_mean(ratios)
    print(f"\nAgainst the best peer: geometric mean {mean:.1f}, minimum {min(ratios):.1f}")


if __name__ == "__main__":
    main()
