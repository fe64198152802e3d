"""Snapshots: the position and the adaptation state of a run between two steps, as trees of NumPy arrays.

A snapshot holds no pointers, no scratch memory and no configuration. It can be restored only into a run with
the same density, settings, `RunConfig` (apart from `threads`) and presence of an initializer.
"""

import dataclasses
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sledge.mcmc.adaptation.warmup_schedule import WarmupProgress, WarmupStage
from sledge.mcmc.adaptation.window import AdaptationWindow
from sledge.mcmc.core.chain import NO_METRIC, Chain, set_shared_metric
from sledge.mcmc.core.metric import Metric
from sledge.mcmc.core.records import view_record
from sledge.mcmc.runtime.chain_runner import ChainRunner, RunProgress
from sledge.mcmc.runtime.warmup import WarmupStateMachine

ArrayTree = dict[str, Any]
"""Each value is an array or another tree. Serialization drops empty subtrees."""


@dataclass(frozen=True)
class RunSnapshot:
    """Everything that determines the remaining draws of a run."""

    positions: ArrayTree
    """By chain index, then by index in `Chain.flatten_tree`: the point, the RNG state and the counters."""
    adaptation: ArrayTree
    """The state of each chain (keyed like `positions`), of each sampler, and of the warm-up state machine."""
    progress: ArrayTree
    """The fields of `RunProgress`."""

    def to_bytes(self) -> bytes:
        """Serialize the snapshot as an `.npz` archive that contains no pickles."""
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **dict(_flatten_tree(vars(self))))
        return archive.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Deserialize the output of `to_bytes`."""
        root: ArrayTree = {}
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            for path, array in archive.items():
                *parents, name = path.split("/")
                tree = root
                for parent in parents:
                    tree = tree.setdefault(parent, {})
                tree[name] = array
        return cls(**root)


def capture_state(runner: ChainRunner, warmup: WarmupStateMachine) -> RunSnapshot:
    """Return a snapshot of `runner` and `warmup` that shares no memory with them. No chain may be running."""
    positions: ArrayTree = {}
    adaptations: ArrayTree = {}
    for chain_key, node_key, chain, window in _iter_chains(runner, warmup):
        positions.setdefault(chain_key, {})[node_key] = _copy_arrays(_view_position(chain))
        adaptations.setdefault(chain_key, {})[node_key] = _capture_adaptation(chain, window)
    samplers = runner.sampler.flatten_tree()
    adaptation = {
        "chains": adaptations,
        "samplers": {str(index): _capture_fields(sampler.pooled) for index, sampler in enumerate(samplers)},
        "warmup": _capture_fields(warmup.progress),
        "terminal_positions": {
            str(index): draws.copy() for index, draws in enumerate(warmup.terminal_positions)
        },
    }
    return RunSnapshot(positions, adaptation, _capture_fields(runner.progress))


def restore_state(snapshot: RunSnapshot, runner: ChainRunner, warmup: WarmupStateMachine) -> None:
    """Load `snapshot` into a new `runner` and `warmup`. Raise `ValueError` if its layout does not match."""
    actual_counts = [len(nodes) for nodes in snapshot.positions.values()]
    expected_counts = [len(chain.flatten_tree()) for chain in runner.chains]
    if actual_counts != expected_counts:
        raise ValueError(f"The snapshot has {actual_counts} records per chain; expected {expected_counts}")
    adaptation = snapshot.adaptation
    runner.progress = RunProgress(**_unpack_fields(snapshot.progress))
    warmup.progress = WarmupProgress(**_unpack_fields(adaptation["warmup"]))
    warmup.progress.stage = WarmupStage(warmup.progress.stage)
    warmup.terminal_positions = list(adaptation.get("terminal_positions", {}).values())
    for index, sampler in enumerate(runner.sampler.flatten_tree()):
        fields = adaptation.get("samplers", {}).get(str(index), {})
        sampler.pooled = type(sampler.pooled)(**_unpack_fields(fields))
    if warmup.progress.window_length:
        # This resets each chain's window cursor, so it must precede the restoration of the records.
        warmup.window = AdaptationWindow(runner.chains, warmup.progress.window_length)
    for chain_key, node_key, chain, window in _iter_chains(runner, warmup):
        _overwrite_arrays(_view_position(chain), snapshot.positions[chain_key][node_key])
        _restore_adaptation(adaptation["chains"][chain_key][node_key], chain, window)


def _iter_chains(
    runner: ChainRunner, warmup: WarmupStateMachine
) -> Iterator[tuple[str, str, Chain, AdaptationWindow | None]]:
    """Yield every chain and subchain, with its two keys in a snapshot and its open window, if any."""
    windows = warmup.window.flatten_tree() if warmup.window else None
    for root in runner.chains:
        for index, chain in enumerate(root.flatten_tree()):
            yield str(root.index), str(index), chain, windows[index] if windows else None


def _view_position(chain: Chain) -> dict[str, NDArray[Any]]:
    """Return writable views of the memory that makes up the position of `chain`."""
    return {
        "record": view_record(chain.position_state),
        "point": chain.point,
        "component_acceptance_sums": chain.component_acceptance_sums,
    }


def _view_window_rows(chain: Chain, window: AdaptationWindow) -> dict[str, NDArray[Any]]:
    """Return writable views of the rows of `window` that `chain` has filled."""
    rows = (chain.index, slice(chain.adaptation.window.row_index))
    return {"positions": window.positions[rows], "gradients": window.gradients[rows], "lp": window.lp[rows]}


def _capture_adaptation(chain: Chain, window: AdaptationWindow | None) -> ArrayTree:
    """Return a copy of the adaptation state of `chain`, without that of its subchains."""
    return {
        "record": view_record(chain.adaptation).copy(),
        "arrays": _copy_arrays(chain.adaptation_arrays),
        "metric": {} if chain.metric is NO_METRIC else _capture_fields(chain.metric),
        "window": _copy_arrays(_view_window_rows(chain, window)) if window else {},
    }


def _restore_adaptation(tree: ArrayTree, chain: Chain, window: AdaptationWindow | None) -> None:
    """Load the output of `_capture_adaptation` into `chain` and into its rows of `window`."""
    _overwrite_arrays({"record": view_record(chain.adaptation)}, tree)
    for name, values in tree.get("arrays", {}).items():
        chain.set_adaptation_array(name, values)
    if tree.get("metric"):
        set_shared_metric([chain], Metric(**_unpack_fields(tree["metric"])))
    if window:
        _overwrite_arrays(_view_window_rows(chain, window), tree["window"])


def _capture_fields(instance: Any) -> ArrayTree:
    """Return a copy of each field of the dataclass `instance` as an array, omitting those that are None.

    A matrix keeps its memory order, on which the rounding of BLAS routines depends.
    """
    values = {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    return {name: np.array(value, order="K") for name, value in values.items() if value is not None}


def _unpack_fields(tree: ArrayTree) -> dict[str, Any]:
    """Invert `_capture_fields`: return Python scalars, and copies of the other arrays."""
    return {name: array.copy(order="K") if array.ndim else array.item() for name, array in tree.items()}


def _copy_arrays(arrays: dict[str, NDArray[Any]]) -> ArrayTree:
    return {name: array.copy() for name, array in arrays.items()}


def _overwrite_arrays(targets: dict[str, NDArray[Any]], sources: ArrayTree) -> None:
    """Fill each array in `targets` from its namesake in `sources`, without casting or broadcasting."""
    for name, target in targets.items():
        source = sources[name]
        if (source.shape, source.dtype) != (target.shape, target.dtype):
            raise ValueError(
                f"Snapshot array '{name}' has shape {source.shape} and dtype {source.dtype}; "
                f"expected {target.shape} and {target.dtype}"
            )
        target[...] = source


def _flatten_tree(tree: ArrayTree, prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each array in `tree` with its slash-separated path."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten_tree(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value
