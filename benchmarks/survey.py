"""Speed and convergence against stanli's defaults, over every posterior that both finish within a timeout."""

import argparse
import statistics

from .posteriordb import read_posteriors
from .serving import describe_machine, pin_to_cores, run_service
from .speed import SEEDS, Runs, run_peer, run_sledge


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posteriordb", help="the path of a checkout")
    parser.add_argument("--timeout", type=float, default=15, help="seconds for one run")
    options = parser.parse_args()
    pin_to_cores(1)
    print(describe_machine("stanli"))
    posteriors = [
        candidate
        for candidate in read_posteriors(options.posteriordb).values()
        if candidate.data_path.exists()
    ]
    ratios, unfinished, unconverged = {}, [], []
    with run_service() as service:
        for posterior in posteriors:
            peer_runs = run_peer(Runs(), "stanli", posterior, SEEDS, options.timeout)
            if len(peer_runs.speeds) < len(SEEDS) or not peer_runs.speed:
                continue
            sledge_runs = run_sledge(service, posterior, timeout_seconds=options.timeout)
            if peer_runs.mostly_converged and not sledge_runs.mostly_converged:
                unconverged.append(posterior.name)
            if sledge_runs.speed:
                ratios[posterior.name] = sledge_runs.speed / peer_runs.speed
            else:
                unfinished.append(posterior.name)
            print(
                f"{posterior.name}: {sledge_runs.speed:,.0f} against {peer_runs.speed:,.0f} ESS/s; ", end=""
            )
            print(
                f"converged {sum(sledge_runs.converged)} against {sum(peer_runs.converged)} times", flush=True
            )
    print(f"\nBoth ran {len(ratios)} of {len(posteriors)} posteriors within {options.timeout:g} s.")
    print(f"Geometric mean ratio {statistics.geometric_mean(ratios.values()):.1f}; ", end="")
    print(f"slower on {sum(ratio < 1 for ratio in ratios.values())}.")
    print(
        "The ten worst:",
        ", ".join(f"{name} {ratios[name]:.1f}" for name in sorted(ratios, key=ratios.get)[:10]),
    )
    print("Finished under stanli alone:", ", ".join(unfinished) or "none")
    print("Converged under stanli alone:", ", ".join(unconverged) or "none")


if __name__ == "__main__":
    main()
