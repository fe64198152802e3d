"""Error control of ODE sensitivities, where the state alone would allow steps that are far too long."""

import numpy as np
import pytest
from scipy.linalg import expm

from sledge.storage.blob_store import FileSystemBlobStore
from sledge.storage.job_store import Attempt
from sledge.tasks.execution import JobRunner
from sledge.tasks.preparation import parse_spec
from tests.compiler.ode_support import assert_matches_exact_density, compile_ode_density
from tests.mcmc.programs import sample_program
from tests.mcmc.targets import assert_mean

SOLVERS = ["ode_rk45", "ode_bdf"]


@pytest.mark.parametrize("solver", [*SOLVERS, "ode_ckrk", "ode_adams"])
def test_gradient_at_steady_state(solver):
    model = compile_ode_density("return p[1] - 2 * y;", f"{solver}(f, [5]', 0, {{24.0}}, p)[1][1]", 1)
    assert_matches_exact_density(model, [[10]], lambda p: p[0] / 2 + (5 - p[0] / 2) * np.exp(-48), 1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_gradient_from_zero_initial_state(solver):
    model = compile_ode_density("return -p[1] * y;", f"{solver}(f, [p[2]]', 0, {{8.0}}, p)[1][1]", 2)
    assert_matches_exact_density(model, [[1, 0], [-1, 0], [1e3, 0]], lambda p: p[1] * np.exp(-8 * p[0]), 1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_gradient_of_oscillating_forcing_with_zero_amplitude(solver):
    """The state is constant and large, and so is its sensitivity to the tiny rate `p[2]`."""
    model = compile_ode_density(
        "return p[1] * cos(40 * t) + p[2] * (1e6 - y);", f"{solver}(f, [1e6]', 0, {{3.0}}, p)[1][1]", 2
    )
    gradient = model.evaluate_log_density(np.array([0, 1e-9]))[1]
    np.testing.assert_allclose(gradient, [np.sin(120) / 40, 0], atol=2e-5)


def test_gradient_of_huge_parameter_is_accurate_on_its_own_scale():
    model = compile_ode_density("return p[1] / 1e12 - y;", "ode_rk45(f, [1]', 0, {30.0}, p)[1][1]", 1)
    assert model.evaluate_log_density(np.array([1e12]))[1] * 1e12 == pytest.approx(1, rel=1e-4)


def test_gradient_of_stiff_system_at_equilibrium():
    rates = np.array([[-1e6, 2, 0], [1e6, -3, 0.5], [0, 0.5, -0.6]])
    equilibrium = np.linalg.solve(rates, [-1, -2, -3])
    model = compile_ode_density(
        f"return {rates.tolist()} * y + p;",
        f"sum(ode_bdf_tol(f, {equilibrium.tolist()}', 0, {{5.0}}, 1e-8, 1e-8, 500, p)[1])",
        3,
    )
    response = np.linalg.solve(rates, expm(5 * rates) - np.eye(3)).sum(0)
    assert_matches_exact_density(
        model, [[1, 2, 3]], lambda p: equilibrium.sum() + response @ (p - [1, 2, 3]), 1e-6
    )


def test_gradient_of_many_parameters_that_act_one_after_another():
    model = compile_ode_density(
        "return p[min(to_int(t) + 1, 60)] - 0.1 * y;", "ode_rk45(f, [10]', 0, {60.0}, p)[1][1]", 60
    )
    weights = -10 * np.expm1(-0.1) * np.exp(-0.1 * np.arange(60)[::-1])
    assert_matches_exact_density(model, [np.ones(60)], lambda p: 10 * np.exp(-6) + weights @ p, 1e-6)


def test_undefined_sensitivity_does_not_reach_other_parameters():
    """The derivative of a negative base to the power 2 with respect to the exponent is NaN."""
    model = compile_ode_density(
        "return [p[1] * pow(y[1], p[2])]';", "ode_rk45(f, [-1]', 0, {2.0}, [p[1], 2]')[1][1]", 1
    )
    assert_matches_exact_density(model, [[0.5]], lambda p: -1 / (1 + 2 * p[0]), 1e-5)


def test_gradient_through_matrix_solve_and_nested_solver():
    model = compile_ode_density(
        "return -([[p[1]]] \\ y) + ode_adams(decay, [1]', 0, {1.0}, p[2])[1];",
        "ode_adams(f, [0]', 0, {2.0}, p)[1][1]",
        2,
        functions="vector decay(real t, vector y, real k) { return -k * y; }",
    )
    assert_matches_exact_density(
        model, [[0.7, 0.4]], lambda p: p[0] * np.exp(-p[1]) * (1 - np.exp(-2 / p[0])), 1e-7
    )


def test_turnover_model_from_baseline_converges(tmp_path):
    """The posterior means are compared with a quadrature of the exact solution."""
    times = np.array([6, 12, 24, 48, 48.5, 49, 50, 52, 60, 72])

    def compute_response(kin, kout):
        return kin / kout * (1 + np.exp(-kout * np.maximum(times - 48, 0))) / 2

    observed = compute_response(9.9, 2.3) + np.random.default_rng(0).normal(0, 0.1, len(times))
    source = """
        functions {
          vector f(real t, vector y, real kin, real kout) { return kin * (t > 48 ? 0.5 : 1) - kout * y; }
        }
        data { array[10] real times; vector[10] observed; }
        parameters { real<lower=0> kin; real<lower=0> kout; }
        model {
          kin ~ lognormal(2, 0.5);
          kout ~ lognormal(0.5, 0.5);
          observed ~ normal(ode_rk45(f, [kin / kout]', 0, times, kin, kout)[:, 1], 0.1);
        }"""
    kin, kout = np.exp(np.meshgrid(np.linspace(1, 4, 400), np.linspace(-0.5, 2.5, 400)))
    residuals = (observed - compute_response(kin[..., None], kout[..., None])) / 0.1
    weights = np.exp(-(residuals**2).sum(-1) / 2 - 2 * (np.log(kin) - 2) ** 2 - 2 * (np.log(kout) - 0.5) ** 2)
    data = {"times": times.tolist(), "observed": observed.tolist()}
    spec = parse_spec({"model": {"stan": source}, "data": data, "seed": 1})
    attempt = Attempt(FileSystemBlobStore(tmp_path), "job", 1)
    runner = JobRunner(spec, attempt, 2**30)
    runner.start().result()
    assert runner.converged
    draws = sample_program(source, data=data)[0]
    for name, values in (("kin", kin), ("kout", kout)):
        assert_mean(draws[name], np.average(values, weights=weights))
