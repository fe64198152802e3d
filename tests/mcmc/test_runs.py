"""Tests of a run as a whole: reproducibility, initialization, cancellation, errors and memory."""

import dataclasses
import json
import threading
import tracemalloc

import numpy as np
import pytest

from sledge.errors import RunError
from sledge.mcmc import RunConfig, preload_kernels, sample
from sledge.mcmc.runtime import chain_runner
from tests.mcmc import targets
from tests.mcmc.targets import (
    ALL_METHODS,
    BASIC_METHODS,
    FAST_METHODS,
    ProgressRecorder,
    assert_mean,
    make_density,
    parse_settings,
    run_sampler,
)

CORRELATED_COVARIANCE = [[1.0, 0.9], [0.9, 1.0]]


@pytest.mark.parametrize("method", ALL_METHODS)
def test_draws_depend_on_the_seed_and_not_on_threads_or_batch_sizes(method, monkeypatch):
    def collect_results(**config):
        result = run_sampler(
            targets.make_normal([0, 0], CORRELATED_COVARIANCE),
            {"method": method},
            draws=100,
            thin=3,
            **config,
        )
        return (
            result.get_draws().tolist(),
            result.get_statistic("acceptance_rate").tolist(),
            result.report.chains,
        )

    expected = collect_results(threads=1)
    assert len({chain[0][0] for chain in expected[0]}) == 4
    assert collect_results(seed=2)[0] != expected[0]
    monkeypatch.setattr(chain_runner, "_MIN_PARALLEL_OPERATIONS", 0)
    assert collect_results(threads=4) == expected
    monkeypatch.setattr(chain_runner, "_MAX_BATCH_OPERATIONS", 1e4)
    monkeypatch.setattr(chain_runner, "_MAX_BATCH_VALUES", 70)
    assert collect_results(threads=3, save_warmup=True) == expected


@pytest.mark.parametrize("method", BASIC_METHODS)
def test_thinning_keeps_every_nth_draw_and_totals_cover_all(method):
    density = make_density(targets.evaluate_funnel, 10)
    unthinned = run_sampler(density, {"method": method}, draws=1000)
    thinned = run_sampler(density, {"method": method}, draws=200, thin=5)
    np.testing.assert_array_equal(thinned.get_draws(), unthinned.get_draws()[:, 4::5])
    assert thinned.report.chains == unthinned.report.chains
    rates = [chain.acceptance_rate for chain in thinned.report.chains]
    np.testing.assert_allclose(rates, unthinned.get_statistic("acceptance_rate").mean(axis=1))


def test_nuts_reports_divergences_and_max_depth():
    result = run_sampler(
        make_density(targets.evaluate_funnel, 10), {"step_size": 0.5, "max_depth": 4}, draws=5000
    )
    divergences = [chain.divergences for chain in result.report.chains]
    assert divergences == result.get_statistic("diverging").sum(axis=1).tolist()
    assert sum(divergences) > 0
    assert sum(chain.max_depth_hits for chain in result.report.chains) > 0
    assert result.get_statistic("tree_depth").max() == 4
    assert result.get_statistic("n_steps").max() == 15


@pytest.mark.parametrize(
    "sampler",
    [
        {"method": "mh", "proposal": "langevin", "scale": CORRELATED_COVARIANCE},
        {"method": "mh", "proposal": "langevin"},
        {"method": "mh", "proposal": "langevin", "update": "component"},
        {"metric": "dense"},
        {"method": "hmc", "metric": "dense"},
        {"method": "riemannian"},
    ],
    ids=str,
)
def test_a_nan_gradient_is_counted_and_does_not_freeze_the_chain(sampler):
    result = run_sampler(make_density(targets.evaluate_normal_with_nan_gradient, 2), sampler)
    assert result.get_draws()[:, -300:].std(axis=1).min() > 0.3
    assert all(chain.nan_rejections > 0 for chain in result.report.chains)


def test_nuts_detects_a_u_turn_between_two_subtrees():
    # Fifteen steps of this size make a full orbit, after which the two ends alone show no U-turn.
    result = run_sampler(
        targets.make_independent_normals(np.ones(200)), {"step_size": 0.42}, draws=200, warmup=100
    )
    assert result.get_statistic("tree_depth").max() <= 4


@pytest.mark.parametrize("method", BASIC_METHODS)
@pytest.mark.parametrize("warmup", [0, 1, 19, 20, 33, 150, 2001])
def test_fixed_length_warmup_is_run_and_saved_in_full(method, warmup):
    result = run_sampler(
        targets.make_normal([0, 0], CORRELATED_COVARIANCE),
        {"method": method},
        draws=50,
        warmup=warmup,
        save_warmup=True,
    )
    assert result.report.warmup_iterations == warmup
    assert sum(len(batch.positions) for batch in result.batches if batch.is_warmup) == 4 * warmup
    assert result.get_draws().shape == (4, 50, 2)


def test_fixed_step_size_and_steps_are_not_adapted():
    result = run_sampler(
        targets.make_normal([0, 0], CORRELATED_COVARIANCE),
        {"method": "hmc", "step_size": 0.25, "steps": 7},
        warmup=30,
    )
    assert (result.get_statistic("step_size") == 0.25).all()
    assert (result.get_statistic("n_steps") == 7).all()
    assert result.report.metric == "unit"
    assert result.report.gradient_evaluations == 4 * (1 + 7 * 1030)


@pytest.mark.parametrize("method", ALL_METHODS)
def test_model_without_parameters_gives_empty_draws_and_no_warmup(method):
    result = run_sampler(targets.make_independent_normals([]), {"method": method}, draws=10)
    assert result.get_draws().shape == (4, 10, 0)
    assert result.report.warmup_iterations == 0


@pytest.mark.parametrize("method", ALL_METHODS)
def test_an_int_that_the_density_ignores_is_uniform_within_its_bounds(method):
    density = make_density(targets.evaluate_log_gamma, 1, [2, 4], discrete_bounds=[3, 9])
    levels = run_sampler(density, {"method": method}).get_draws()[..., 1]
    assert set(levels.ravel()) == set(range(3, 10))
    assert_mean(levels, 6)


def test_initializer_overrides_part_of_a_random_position():
    def initialize_position(chain, position):
        return np.array([1000.0 + chain, position[1]])

    sampler = {"method": "mh", "scale": 1e-6}
    result = run_sampler(
        targets.make_independent_normals([1, 1]), sampler, initialize_position, warmup=0, draws=5
    )
    first = result.get_draws()[:, 0]
    np.testing.assert_allclose(first[:, 0], [1000, 1001, 1002, 1003])
    assert len(set(first[:, 1].round(4))) == 4
    assert np.abs(first[:, 1]).max() < 2.001


@pytest.mark.parametrize("method", FAST_METHODS)
def test_warmup_converges_from_a_distant_initial_position(method):
    density = targets.make_independent_normals([1])
    result = run_sampler(
        density, {"method": method}, lambda *_: np.array([1000.0]), draws=5000, save_warmup=True
    )
    assert_mean(result.get_draws() ** 2, 1)
    rates = np.concatenate([batch.statistics["acceptance_rate"] for batch in result.batches])
    assert ((rates >= 0) & (rates <= 1)).all()


def test_initialization_finds_a_distant_support():
    assert (
        run_sampler(targets.make_rejecting_normal(2e5), {"method": "mh"}, draws=10).get_draws().min() >= 2e5
    )


def test_failed_initialization_diagnoses_a_position_within_the_default_radius():
    with pytest.raises(RunError) as raised:
        run_sampler(targets.make_rejecting_normal(np.inf))
    assert abs(json.loads(str(raised.value))[0]) <= 2


@pytest.mark.parametrize("method", ALL_METHODS)
def test_fatal_error_ends_the_run_and_reports_its_position(method):
    threads = threading.active_count()
    with pytest.raises(RunError) as raised:
        run_sampler(targets.make_failing_normal(-3), {"method": method}, draws=10**9)
    assert json.loads(str(raised.value))[0] < -3
    assert threading.active_count() == threads


@pytest.mark.parametrize("threads", [1, 4])
def test_cancelled_run_delivers_the_draws_made_so_far(threads):
    recorder = ProgressRecorder(lambda reports: reports[-1][0] == "sampling" and reports[-1][1] > 1e-3)
    density = targets.make_independent_normals([1])
    result = run_sampler(density, callback=recorder, draws=10**8, threads=threads)
    assert result.report.stopped
    for index, chain in enumerate(result.report.chains):
        assert (
            sum(len(batch.positions) for batch in result.batches if batch.chain == index) == chain.iterations
        )
        assert chain.divergences == 0
    first = next(batch.positions for batch in result.batches if batch.chain == 0)[:100]
    np.testing.assert_array_equal(first, run_sampler(density, draws=100).get_draws()[0])


@pytest.mark.parametrize("method", ALL_METHODS)
def test_cancellation_interrupts_a_nonterminating_model(method):
    density = targets.make_hanging_normal(-2.5)
    workspace = density.create_workspace()
    recorder = ProgressRecorder(lambda reports: workspace[targets.DATA_OFFSET + 2] > 0)
    density = dataclasses.replace(density, create_workspace=lambda: workspace)
    result = run_sampler(density, {"method": method}, callback=recorder, warmup=10**7, chains=1)
    assert result.report.stopped
    assert result.batches == []
    assert result.report.chains[0].acceptance_rate is None


def test_an_error_in_a_callback_stops_every_chain():
    def raise_disk_full(batch):
        raise OSError("disk full")

    threads = threading.active_count()
    with pytest.raises(OSError, match="disk full"):
        sample(
            targets.make_independent_normals([1]),
            parse_settings(),
            RunConfig(4, 10**9, seed=1),
            raise_disk_full,
        )
    assert threading.active_count() == threads


def test_progress_is_monotonic_and_reported_on_the_calling_thread():
    recorder = ProgressRecorder()
    assert not run_sampler(
        targets.make_normal([0, 0], CORRELATED_COVARIANCE), callback=recorder
    ).report.stopped
    assert recorder.threads == {threading.current_thread()}
    assert recorder.reports == sorted(
        recorder.reports, key=lambda report: (report[0] == "sampling", report[1])
    )
    assert {("warmup", 1.0), ("sampling", 1.0)} <= set(recorder.reports)


@pytest.mark.parametrize(
    ("dimension", "method", "config", "megabytes"),
    [
        (2, "mh", RunConfig(chains=1, draws=10**7, warmup=10**7, seed=1), 30),
        (100_000, "nuts", RunConfig(chains=1, draws=20, warmup=150, seed=1), 250),
    ],
)
def test_memory_is_bounded(dimension, method, config, megabytes):
    density, settings = targets.make_independent_normals(np.ones(dimension)), parse_settings(method=method)
    preload_kernels()
    tracemalloc.start()
    try:
        report = sample(density, settings, config, lambda batch: None)
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()
    assert report.chains[0].iterations == config.draws


def test_preload_leaves_no_thread():
    threads = threading.active_count()
    preload_kernels()
    assert threading.active_count() == threads
