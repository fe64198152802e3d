"""Tests that a run restored from a serialized snapshot gives the draws of an undisturbed run, bit for bit."""

import dataclasses
import itertools

import numpy as np
import pytest

from sledge.mcmc import RunConfig, RunSnapshot, SamplingRun, sample
from sledge.mcmc.adaptation.warmup_schedule import WarmupStage
from sledge.mcmc.runtime import chain_runner
from tests.mcmc import targets
from tests.mcmc.targets import ALL_METHODS, ProgressRecorder, SampledRun, make_density, parse_settings

CORRELATED = targets.with_parameters(targets.make_normal([3, 2], [[4, 5.4], [5.4, 9]]), x=1, y=1)
CONFIG = RunConfig(chains=2, draws=60, seed=1, save_warmup=True)
BLOCKS = {"method": "gibbs", "blocks": [{"variables": ["y"], "method": "mh"}, {"variables": ["x"]}]}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """End a batch after about 90 evaluations or 20 draws, so that steps end in the middle of windows."""
    monkeypatch.setattr(chain_runner, "_MAX_BATCH_OPERATIONS", 4e4)
    monkeypatch.setattr(chain_runner, "_MAX_BATCH_VALUES", 320)


def run_with_restores(density, settings, config, steps_per_restore, extension_rule):
    """Sample in a new `SamplingRun`, restored from bytes, for every `steps_per_restore` steps.

    Return the run and the snapshots.
    """
    batches, snapshots = [], []
    while True:
        with SamplingRun(density, settings, config, batches.append, extension_rule=extension_rule) as run:
            if snapshots:
                run.restore_snapshot(snapshots[-1])
            for _ in range(steps_per_restore):
                if not run.is_finished:
                    run.run_step()
            snapshots.append(RunSnapshot.from_bytes(run.capture_snapshot().to_bytes()))
            is_finished = run.is_finished
        if is_finished:
            return SampledRun(run.build_report(), batches), snapshots


def serialize_results(run):
    """Return the bytes of every draw and statistic of `run`, and its report without the timings."""
    values = {}
    for batch in run.batches:
        for name, array in {"positions": batch.positions, **batch.statistics}.items():
            values.setdefault((batch.chain, batch.is_warmup, name), bytearray()).extend(array.tobytes())
    return values, repr(dataclasses.replace(run.report, warmup_seconds=0, sampling_seconds=0))


def assert_restores_exactly(density, sampler, steps_per_restore=1, extension_rule=None, **overrides):
    """Assert that repeated restores leave the results unchanged, and return the snapshots."""
    settings, config = parse_settings(**sampler), dataclasses.replace(CONFIG, **overrides)
    batches = []
    report = sample(density, settings, config, batches.append, extension_rule=extension_rule)
    restored, snapshots = run_with_restores(density, settings, config, steps_per_restore, extension_rule)
    assert serialize_results(restored) == serialize_results(SampledRun(report, batches))
    assert not restored.report.stopped
    return snapshots


def get_stages(snapshots):
    return {snapshot.adaptation["warmup"]["stage"].item() for snapshot in snapshots}


def get_chain_field(snapshot, name):
    """Return the field `name` of the first chain's `AdaptationState`."""
    return snapshot.adaptation["chains"]["0"]["0"]["record"][name]


@pytest.mark.parametrize("method", ALL_METHODS)
@pytest.mark.parametrize("warmup", [None, 120])
def test_every_method_restores_exactly_in_warmup_and_sampling(method, warmup, monkeypatch):
    if method in ("tempering", "riemannian"):  # their iterations take many evaluations
        monkeypatch.setattr(chain_runner, "_MAX_BATCH_OPERATIONS", 4e5)
    snapshots = assert_restores_exactly(CORRELATED, {"method": method}, warmup=warmup)
    assert get_stages(snapshots) >= {"initial_buffer", "pooled_windows", "terminal_buffer", "finished"}
    cursors = [get_chain_field(snapshot, "window") for snapshot in snapshots]
    assert any(0 < cursor["row_index"] < cursor["row_count"] for cursor in cursors)
    assert sum(snapshot.progress["phase"] == "sampling" for snapshot in snapshots) > 2


@pytest.mark.parametrize(
    "sampler",
    [
        {"metric": "dense", "save_momentum": True},
        {"step_size": 0.5, "metric": "diagonal"},
        {"mass_matrix": [[1.3, -0.8], [-0.8, 0.6]]},
        {"method": "hmc", "steps": 4},
        {"method": "mh", "scale": [[8.0, 9.0], [9.0, 18.0]]},
        *(
            {"method": "mh", "update": update, "proposal": proposal}
            for update in ("block", "component")
            for proposal in ("uniform", "student_t", "langevin", "independent")
        ),
        BLOCKS,
        {"method": "tempering", "sampler": BLOCKS, "temperatures": [1, 3]},
    ],
    ids=str,
)
def test_method_settings_restore_exactly(sampler):
    assert_restores_exactly(CORRELATED, sampler, warmup=100, draws=20, thin=3, temperature=2)


@pytest.mark.parametrize("metric", ["auto", "dense"])
def test_reflective_trajectories_restore_exactly(metric):
    density = targets.with_bounds(CORRELATED, [0, -np.inf], [4, 3])
    assert_restores_exactly(density, {"bounds": "reflect", "metric": metric}, warmup=100)


@pytest.mark.parametrize("metric", ["auto", "low_rank"])
def test_low_rank_metric_restores_exactly(metric, monkeypatch):
    monkeypatch.setattr(chain_runner, "_MAX_BATCH_OPERATIONS", 2e6)
    monkeypatch.setattr(chain_runner, "_MAX_BATCH_VALUES", 2000)
    density = targets.make_normal(np.zeros(100), np.eye(100) + 5)
    snapshots = assert_restores_exactly(density, {"metric": metric, "save_momentum": True})
    assert any("eigenvectors" in snapshot.adaptation["chains"]["0"]["0"]["metric"] for snapshot in snapshots)


@pytest.mark.parametrize("upper_bound", [9, 10**6], ids=["exact", "metropolis"])
def test_discrete_parameters_restore_exactly(upper_bound):
    density = make_density(targets.evaluate_log_gamma, 1, [2, 4], discrete_bounds=[3, upper_bound])
    assert_restores_exactly(density, {}, warmup=100)


@pytest.mark.parametrize("warmup", [0, 5])
def test_warmup_without_adaptation_windows_restores_exactly(warmup):
    assert_restores_exactly(CORRELATED, {}, warmup=warmup)


def test_model_without_parameters_restores_exactly():
    assert_restores_exactly(targets.make_independent_normals([]), {})


def test_every_warmup_stage_restores_exactly():
    snapshots = assert_restores_exactly(CORRELATED, {}, warmup=300)
    assert get_stages(snapshots) == set(WarmupStage) - {WarmupStage.NOT_STARTED}


def test_restart_of_stuck_chains_restores_exactly():
    density = make_density(targets.evaluate_two_modes, 1, [-40, 0.01])
    runs = (assert_restores_exactly(density, {}, chains=4, seed=seed) for seed in range(12))
    assert any(snapshots[-1].adaptation["warmup"]["restart_count"] for snapshots in runs)


@pytest.mark.parametrize("method", ["nuts", "mh"])
def test_relocation_of_chains_restores_exactly(method):
    density = targets.make_normal([3e5, 0], np.diag([1, 1e18]))
    snapshots = assert_restores_exactly(density, {"method": method}, steps_per_restore=5, warmup=300)
    assert snapshots[-1].adaptation["warmup"]["relocation_count"]


def test_extra_transitions_per_draw_restore_exactly():
    density = targets.make_normal(np.zeros(2), [[1, 0.995], [0.995, 1]])
    snapshots = assert_restores_exactly(density, {"metric": "diagonal", "max_depth": 2})
    assert get_chain_field(snapshots[-1], "extra_transition_count") > 0


def test_extended_run_restores_exactly():
    snapshots = assert_restores_exactly(
        CORRELATED, {}, steps_per_restore=2, extension_rule=lambda draw_count: 25 * (draw_count < 100)
    )
    assert snapshots[-1].progress["target_iteration"] == 110


def create_run(sampler=None, density=CORRELATED, callback=None, **overrides):
    config = dataclasses.replace(CONFIG, **overrides)
    return SamplingRun(
        density, parse_settings(**sampler or {}), config, lambda batch: None, callback=callback
    )


def flatten_arrays(tree):
    """Return the bytes of each array in the nested dictionary `tree`."""
    if not isinstance(tree, dict):
        return [tree.tobytes()]
    return list(itertools.chain.from_iterable(map(flatten_arrays, tree.values())))


@pytest.mark.parametrize("method", ALL_METHODS)
def test_snapshot_holds_no_addresses_and_shares_no_memory_with_its_run(method):
    with create_run({"method": method}) as first, create_run({"method": method}) as second:
        for run in (first, second) * 5:
            run.run_step()
        snapshot = first.capture_snapshot()
        first.run_step()
        # The two runs are alive at once, so any address would differ.
        assert flatten_arrays(vars(snapshot)) == flatten_arrays(vars(second.capture_snapshot()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"chains": 3}, "records per chain"),
        ({"sampler": BLOCKS}, "records per chain"),
        ({"density": targets.make_independent_normals(np.ones(20))}, "'point' has shape"),
    ],
)
def test_snapshot_with_another_layout_is_rejected(arguments, message):
    with create_run() as source, create_run(**arguments) as target:
        source.run_step()
        with pytest.raises(ValueError, match=message):
            target.restore_snapshot(source.capture_snapshot())


def test_started_run_cannot_be_restored():
    with create_run() as run:
        run.run_step()
        with pytest.raises(RuntimeError, match="initial_buffer"):
            run.restore_snapshot(run.capture_snapshot())


def test_cancelled_run_cannot_be_captured():
    with create_run(callback=ProgressRecorder(lambda reports: True)) as run:
        run.run_step()
        assert run.is_finished
        with pytest.raises(RuntimeError, match="cancelled"):
            run.capture_snapshot()
