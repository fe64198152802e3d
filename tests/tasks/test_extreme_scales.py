"""Jobs whose posterior is many orders of magnitude away from the initial positions, in location or scale."""

import numpy as np
import pytest

from tests.tasks.support import make_program, run_job

MEANS = np.array([1e10, 1, 0, -1e10, 1e6, 1e10])
SDS = np.array([1e-3, 1e-9, 1e9, 1e9, 1e-8, 1e4])
TIMESTAMPS = 1.7e9 + np.random.default_rng(0).normal(0, 0.5, 50)


def run_normals(means, sds, bounds="", **fields):
    size = len(means)
    program = f"""data {{ vector[{size}] m; vector[{size}] s; }}
        parameters {{ vector{bounds}[{size}] x; }} model {{ x ~ normal(m, s); }}"""
    return run_job(
        {"stan": program}, data={"m": list(map(float, means)), "s": list(map(float, sds))}, **fields
    )


def assert_normal_posterior(results, means, sds):
    """Assert that the job converged without warnings, and that its first rows have `means` and `sds`."""
    assert (results.diagnostics["converged"], results.warnings) == (True, {})
    for row, mean, sd in zip(results.summary.values(), means, sds, strict=False):
        assert abs(row["mean"] - mean) < 4.5 * row["mcse_mean"] + np.spacing(abs(mean))
        assert row["sd"] / sd == pytest.approx(1, abs=4.5 / np.sqrt(row["ess_tail"]))


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"warmup": 200},
        {"sampler": {"method": "hmc"}},
        {"sampler": {"method": "slice"}},
        {"sampler": {"method": "tempering"}},
        {"sampler": {"method": "mh"}, "thin": 20},
        {"sampler": {"method": "mh", "proposal": "langevin"}, "thin": 5},
        {"sampler": {"method": "mh", "proposal": "independent"}, "thin": 5},
        {"sampler": {"method": "mh", "update": "component"}, "thin": 5},
        {"sampler": {"method": "gibbs", "blocks": [{"variables": ["x"]}]}},
    ],
    ids=str,
)
def test_every_method_samples_mixed_scales(fields):
    assert_normal_posterior(run_normals(MEANS, SDS, **fields), MEANS, SDS)


@pytest.mark.parametrize(
    ("method", "mean", "sd"),
    [("nuts", 1e6, 0.01), ("nuts", 1e10, 1e-3), ("nuts", 1e9, 1e4), ("riemannian", 1e6, 1e-8)],
)
def test_one_distant_parameter_converges(method, mean, sd):
    assert_normal_posterior(run_normals([mean], [sd], sampler={"method": method}), [mean], [sd])


@pytest.mark.parametrize("dimension", [2, 5, 20, 50])
def test_random_means_and_sds_are_sampled_and_optimized(dimension):
    rng = np.random.default_rng(dimension)
    means = 10 ** rng.uniform(-2, 10, dimension) * rng.choice([-1, 1], dimension)
    sds = np.maximum(10 ** rng.uniform(-9, 9, dimension), 20 * np.spacing(np.abs(means)))
    assert_normal_posterior(run_normals(means, sds), means, sds)
    result = run_normals(means, sds, kind="optimize")
    assert np.abs((result["values"]["x"] - means) / sds).max() < 1e-6
    assert (result["gradient_vanishes"], result["undetermined"]) == (True, [])


@pytest.mark.parametrize("bounds", ["<lower=0>", "<lower=0, upper=1e13>"])
def test_bounded_parameters_are_sampled_and_optimized(bounds):
    means, sds = np.array([1e10, 1e-6, 1e6]), np.array([1, 1e-9, 0.01])
    assert_normal_posterior(run_normals(means, sds, bounds), means, sds)
    result = run_normals(means, sds, bounds, kind="optimize")
    assert np.abs((result["values"]["x"] - means) / sds).max() < 1e-3
    assert (result["gradient_vanishes"], result["undetermined"]) == (True, [])


@pytest.mark.parametrize("sd", ["0.5", "sigma"])
def test_mean_of_unix_timestamps(sd):
    program = f"""data {{ vector[50] y; }} parameters {{ real mu; real<lower=0> sigma; }}
        model {{ y ~ normal(mu, {sd}); {"sigma ~ lognormal(0, 0.1);" if sd == "0.5" else ""} }}"""
    mean, variance = 1.7e9 + (TIMESTAMPS - 1.7e9).mean(), 0.25 if sd == "0.5" else TIMESTAMPS.var() * 50 / 46
    results = run_job({"stan": program}, data={"y": TIMESTAMPS.tolist()})
    assert_normal_posterior(results, [mean], [np.sqrt(variance / 50)])
    result = run_job({"stan": program}, data={"y": TIMESTAMPS.tolist()}, kind="optimize")
    assert result["values"]["mu"] == pytest.approx(mean, abs=1e-5)
    assert (result["gradient_vanishes"], result["undetermined"]) == (True, [])


@pytest.mark.parametrize("fields", [{}, {"sampler": {"method": "mh"}, "thin": 10}], ids=["nuts", "mh"])
def test_correlated_distant_parameters_converge(fields):
    model = make_program(
        "real a; real b; real c", "a ~ normal(1e9, 1); b ~ normal(a, 0.01); c ~ normal(1e-12 * b, 1e-9)"
    )
    assert_normal_posterior(run_job(model, **fields), [1e9, 1e9, 1e-3], [1, 1, 1e-9])


@pytest.mark.parametrize(
    "fields", [{}, {"sampler": {"method": "mh", "update": "component"}, "thin": 20}], ids=["nuts", "mh"]
)
def test_a_distant_parameter_does_not_disturb_a_hierarchy(fields):
    model = make_program(
        "real c; real<lower=0> tau; vector[8] z",
        "c ~ normal(1e10, 1e-3); tau ~ lognormal(0, 0.2); z ~ normal(0, tau)",
    )
    assert_normal_posterior(run_job(model, **fields), [1e10, 1.0202, 0], [1e-3, 0.2061, 1.0408])


def test_an_sd_of_five_ulp_converges():
    results = run_normals([1e10], [1e-5])
    assert results.diagnostics["converged"]
    assert results.summary["x[1]"]["mean"] == 1e10
    assert results.summary["x[1]"]["sd"] / 1e-5 == pytest.approx(1, abs=0.1)


def test_a_posterior_narrower_than_the_spacing_of_doubles_is_reported():
    assert next(iter(run_normals([1e10], [1e-6]).warnings)) == "insufficient_precision"


@pytest.mark.parametrize(
    "model", ["a + b ~ normal(1e10, 1)", "a + b ~ normal(0, 1e9)", "a - b ~ normal(1e-7, 1e-9)"]
)
def test_optimize_reports_a_ridge_at_any_scale(model):
    assert run_job(make_program("real a; real b", model), kind="optimize")["undetermined"] == ["a", "b"]
