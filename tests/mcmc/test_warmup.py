"""Tests of what warm-up adapts, and of how long it runs."""

import numpy as np
import pytest

from tests.mcmc import targets
from tests.mcmc.targets import BASIC_METHODS, assert_mean, make_density, run_sampler

pytestmark = pytest.mark.filterwarnings("error")


def make_collinear_covariance(dimension):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, dimension)))[0]
    scales = np.geomspace(1e-2, 1e2, dimension)
    return (rotation * np.geomspace(1e-5, 1, dimension)) @ rotation.T * np.outer(scales, scales)


@pytest.mark.parametrize("method", ["nuts", "hmc"])
@pytest.mark.parametrize("seed", range(3))
def test_diagonal_metric_handles_scales_twelve_orders_apart(method, seed):
    sds = np.geomspace(1e-6, 1e6, 12)
    result = run_sampler(targets.make_independent_normals(sds), {"method": method}, seed=seed, draws=2500)
    assert result.report.metric == "diagonal"
    assert result.get_statistic("n_steps").mean() < 8
    assert_mean(((result.get_draws() / sds) ** 2).mean(axis=2), 1)


@pytest.mark.parametrize("method", ["nuts", "hmc"])
@pytest.mark.parametrize("seed", range(3))
def test_auto_metric_corrects_collinearity(method, seed):
    covariance, mean = make_collinear_covariance(25), np.full(25, 5.0)
    result = run_sampler(targets.make_normal(mean, covariance), {"method": method}, seed=seed, draws=2500)
    assert result.report.metric in ("dense", "low_rank")
    assert result.get_statistic("n_steps").mean() < 10
    assert_mean(((result.get_draws() - mean) ** 2 / covariance.diagonal()).mean(axis=2), 1)


def test_auto_metric_finds_one_dominant_eigenvector_among_hundreds():
    result = run_sampler(targets.make_normal(np.zeros(200), np.eye(200) + 4), draws=100)
    assert result.report.metric == "low_rank"
    assert result.get_statistic("n_steps").mean() < 20


@pytest.mark.parametrize("seed", range(3))
def test_adaptive_metropolis_estimates_scales_and_correlations(seed):
    covariance, mean = make_collinear_covariance(4), np.full(4, 20.0)
    result = run_sampler(targets.make_normal(mean, covariance), {"method": "mh"}, seed=seed, draws=10_000)
    assert 0.15 < result.get_statistic("accepted").mean() < 0.45
    assert_mean(((result.get_draws() - mean) ** 2 / covariance.diagonal()).mean(axis=2), 1)


def test_automatic_warmup_is_longer_for_slowly_mixing_chains():
    easy = run_sampler(targets.make_independent_normals(np.ones(10)), draws=1).report
    slow = run_sampler(
        targets.make_normal(np.zeros(10), make_collinear_covariance(10)),
        {"metric": "diagonal", "max_depth": 4},
        draws=1,
    )
    assert easy.warmup_iterations <= 400
    assert slow.report.warmup_iterations >= 800


@pytest.mark.parametrize("method", ["nuts", "hmc"])
@pytest.mark.parametrize("target", [0.6, 0.8, 0.95])
def test_dual_averaging_reaches_target_accept(method, target):
    sampler = {"method": method, "target_accept": target}
    result = run_sampler(targets.make_independent_normals(np.ones(30)), sampler, warmup=5000)
    assert 0.6 < (1 - result.get_statistic("acceptance_rate").mean()) / (1 - target) < 1.4


def test_large_energy_errors_reduce_the_step_size_unless_target_accept_is_set():
    def compute_mean_log_step_size(sampler):
        reports = (
            run_sampler(
                make_density(targets.evaluate_log_gamma, 1, [0.2, 1]), sampler, seed=seed, draws=1
            ).report
            for seed in range(20)
        )
        return np.mean([np.log(report.chains[0].step_size) for report in reports])

    assert compute_mean_log_step_size({}) < compute_mean_log_step_size({"target_accept": 0.8}) - 0.2


def test_gradient_ascent_leaves_a_region_where_rounding_hides_the_energy_error():
    result = run_sampler(
        make_density(targets.evaluate_log_gamma, 1, [2, 4]),
        initializer=lambda *_: np.array([100.0]),
        draws=2500,
    )
    assert_mean(np.exp(result.get_draws()), 0.5)


@pytest.mark.parametrize("seed", range(20))
def test_metropolis_warmup_does_not_end_during_a_transient(seed):
    means = np.array([3e8, 10, 4e5, -6e8, 300])
    density = targets.make_normal(means, np.diag((means / 1000) ** 2))
    draws = run_sampler(density, {"method": "mh"}, seed=seed, thin=10).get_draws()
    assert_mean((((draws - means) / means * 1000) ** 2).mean(axis=2), 1)


def test_hmc_path_length_adapts_to_the_posterior_scale():
    result = run_sampler(
        targets.make_independent_normals(np.full(20, 50)), {"method": "hmc", "metric": "unit"}
    )
    lengths = result.get_statistic("n_steps") * result.get_statistic("step_size")
    assert 1.5 < lengths.mean() / 50 < 4
    assert lengths.std() > 0.3 * lengths.mean()


@pytest.mark.parametrize("method", [*BASIC_METHODS, "slice"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "target",
    [
        (targets.evaluate_logit_beta, 1, [1, 0]),
        (targets.evaluate_logit_beta, 1, [0, 0]),
        (targets.evaluate_exact_line, 2),
    ],
)
def test_improper_posterior_gives_finite_draws(method, seed, target):
    result = run_sampler(make_density(*target), {"method": method}, seed=seed, draws=100)
    assert np.isfinite(result.get_draws()).all()
    assert np.abs(result.get_draws()).max() > 10


def count_chains_in_left_mode(log_weight, sd, seed):
    return int(
        (
            run_sampler(make_density(targets.evaluate_two_modes, 1, [log_weight, sd]), seed=seed, draws=200)
            .get_draws()
            .mean(axis=1)
            < 0
        ).sum()
    )


def test_only_chains_in_a_mode_of_negligible_mass_are_restarted():
    assert sum(count_chains_in_left_mode(-40, 0.01, seed) for seed in range(12)) <= 1
    # A quarter of the initial positions are on the left. A mode with non-negligible mass must keep them.
    assert sum(count_chains_in_left_mode(-3, 0.01, seed) for seed in range(12)) >= 4


def test_automatic_warmup_adds_transitions_per_draw_for_a_slow_chain():
    slow, settings = (
        targets.make_normal(np.zeros(2), [[1, 0.995], [0.995, 1]]),
        {"metric": "diagonal", "max_depth": 2},
    )
    assert run_sampler(slow, settings, draws=1000).get_statistic("n_steps").max() > 3
    assert run_sampler(slow, settings, draws=1000, warmup=300).get_statistic("n_steps").max() == 3
    assert (
        run_sampler(targets.make_independent_normals(np.ones(5)), settings, draws=1000)
        .get_statistic("n_steps")
        .max()
        == 3
    )
