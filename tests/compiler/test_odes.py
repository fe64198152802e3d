"""The ODE solvers and their gradients, compared with exact solutions, SciPy and stanli."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from sledge.errors import RunError
from tests.compiler.support import (
    assert_gradient_matches_finite_differences,
    assert_matches_stanli,
    compile_model,
    generate_variables,
)


def compile_ode_model(derivatives, call, shape, parameters=1):
    """Compile a model whose log density is a weighted sum of `y`, the result of the solver call `call`."""
    return compile_model(f"""
        functions {{ vector f(real t, vector y, vector p) {{ {derivatives} }} }}
        parameters {{ vector[{parameters}] p; }}
        transformed parameters {{ array[{shape[0]}] vector[{shape[1]}] y = {call}; }}
        model {{ for (n in 1:{shape[0]}) for (i in 1:{shape[1]}) target += y[n, i] * (n + i); }}""")


def assert_solution_matches(model, position, compute_exact_solution, tolerance):
    """Compare the solution with `compute_exact_solution`, and the gradient with its complex-step
    derivative.
    """
    position = np.array(position, float)
    solution = compute_exact_solution(position)
    np.testing.assert_allclose(
        generate_variables(model, [position])["y"][0], solution, rtol=tolerance, atol=tolerance
    )
    weights = 2 + np.add.outer(*map(np.arange, solution.shape))
    expected_gradient = [
        (weights * compute_exact_solution(position + 1e-30j * unit).imag).sum() * 1e30
        for unit in np.eye(len(position))
    ]
    np.testing.assert_allclose(
        model.evaluate_log_density(position)[1], expected_gradient, rtol=10 * tolerance, atol=10 * tolerance
    )


@pytest.mark.parametrize(
    ("solver", "settings", "tolerance"),
    [
        ("ode_rk45", "", 2e-6),
        ("ode_ckrk_tol", "1e-11, 1e-11, 10000,", 2e-11),
        ("ode_adams", "", 2e-10),
        ("ode_bdf", "", 2e-10),
        ("ode_bdf_tol", "1e-5, 1e-5, 100,", 2e-5),
    ],
)
def test_gradient_covers_initial_state_times_and_parameters(solver, settings, tolerance):
    call = f"{solver}(f, [p[2], 0]', p[3], {{p[4], p[4], 4 + p[5]}}, {settings} p)"
    model = compile_ode_model("return [-p[1] * t * y[1], cos(t)]';", call, (3, 2), parameters=5)

    def compute_exact_solution(p):
        times = np.array([p[3], p[3], 4 + p[4]])
        return np.stack([p[1] * np.exp(-p[0] * (times**2 - p[2] ** 2) / 2), np.sin(times) - np.sin(p[2])], 1)

    assert_solution_matches(model, [0.3, 2, -0.5, 1.2, 0.4], compute_exact_solution, tolerance)


@pytest.mark.parametrize("suffix", ["", "_rk45", "_adams", "_bdf"])
def test_deprecated_integrate_ode_functions_match_stanli(suffix):
    settings = ", 1e-9, 1e-9, 1e5" if suffix == "_rk45" else ""
    source = f"""
        functions {{
          array[] real f(real t, array[] real y, array[] real p, array[] real x, array[] int k) {{
            return {{p[1] * y[1] - y[1] * y[2], x[1] * y[1] * y[2] - k[1] * p[2] * y[2]}};
          }}
        }}
        parameters {{ array[2] real<lower=0> p; array[2] real<lower=0> start; }}
        model {{
          array[3, 2] real y = integrate_ode{suffix}(f, start, 0, {{1.0, 2, 3}}, p, {{0.5}}, {{2}}{settings});
          y[:, 1] ~ normal(y[:, 2], 1);
        }}"""
    assert_matches_stanli(source, tolerance=1e-6 if suffix else 1e-4)


def test_bdf_solves_robertson_problem_within_step_limit():
    derivatives = """
        real slow = 0.04 * p[1] * y[1] - 1e4 * p[2] * y[2] * y[3]; real fast = 3e7 * p[3] * y[2]^2;
        return [-slow, slow - fast, fast]';"""
    times = [0.4, 40, 4e3, 4e5, 4e8]
    call = f"ode_bdf_tol(f, [1, 0, 0]', 0, {{{str(times)[1:-1]}}}, 1e-9, 1e-13, 500, p)"

    def solve_with_scipy(p):
        def compute_derivatives(t, y):
            slow, fast = 0.04 * p[0] * y[0] - 1e4 * p[1] * y[1] * y[2], 3e7 * p[2] * y[1] ** 2
            return [-slow, slow - fast, fast]

        return solve_ivp(
            compute_derivatives, (0, times[-1]), [1, 0, 0], "LSODA", times, rtol=1e-13, atol=1e-18
        ).y.T

    model, position = compile_ode_model(derivatives, call, (5, 3), parameters=3), np.array([1.0, 1.1, 0.9])
    np.testing.assert_allclose(
        generate_variables(model, [position])["y"][0], solve_with_scipy(position), 1e-7, 1e-12
    )
    weights = 2 + np.add.outer(np.arange(5), np.arange(3))
    steps = 1e-4 * np.eye(3)
    expected_gradient = [
        (weights * (solve_with_scipy(position + h) - solve_with_scipy(position - h))).sum() / 2e-4
        for h in steps
    ]
    np.testing.assert_allclose(model.evaluate_log_density(position)[1], expected_gradient, rtol=1e-6)


def test_stiff_forced_system_matches_exact_solution():
    call = "ode_bdf_tol(f, [0]', 0, {1, 10}, 1e-8, 1e-8, 200, p)"
    model = compile_ode_model("return [-1e7 * (y[1] - sin(p[1] * t)) + p[1] * cos(p[1] * t)]';", call, (2, 1))
    assert_solution_matches(model, [1.3], lambda p: np.sin(p * [[1], [10]]), 1e-7)


def test_stiff_linear_system_matches_matrix_exponential():
    rates = np.array([[0, 1, 0], [-1e3, -1e3, 5], [2e4, 0, -3e4]])
    call = "ode_bdf_tol(f, p, 0, {0.5, 3}, 1e-9, 1e-9, 300, p)"
    model = compile_ode_model(f"return {rates.tolist()} * y;", call, (2, 3), parameters=3)
    assert_solution_matches(
        model, [1, 2, 3], lambda p: np.array([expm(rates * t) @ p for t in (0.5, 3)]), 1e-8
    )


@pytest.mark.parametrize("solver", ["ode_rk45_tol", "ode_bdf_tol"])
def test_step_control_resolves_discontinuous_derivative(solver):
    model = compile_ode_model(
        "return (t < p[1]) - y;", f"{solver}(f, [0]', 0, {{3}}, 1e-9, 1e-9, 1000, p)", (1, 1)
    )
    switch_times = np.linspace(0.1, 2.99, 50)
    solutions = generate_variables(model, switch_times[:, None])["y"].ravel()
    np.testing.assert_allclose(solutions, np.expm1(switch_times) * np.exp(-3), atol=1e-7)


@pytest.mark.parametrize("solver", ["ode_rk45_tol", "ode_bdf_tol"])
def test_rejected_nan_step_leaves_gradient_finite(solver):
    source = f"""
        functions {{
          vector f(real t, vector y, real k) {{
            if (y[1] < 0) print("negative");
            return -k * sqrt(y) .* sqrt(y);
          }}
        }}
        parameters {{ real k; }}
        transformed parameters {{
          array[2] vector[1] y = {solver}(f, [1]', 0, {{1, 90}}, 1e-6, 1e-6, 1000, k);
        }}
        model {{ target += y[1, 1] + y[2, 1]; }}"""
    model, position = compile_model(source), np.array([1.0])
    workspace = model.density.create_workspace()
    model.write_array(workspace, position[None], np.random.default_rng(0))
    assert "negative" in model.get_printed_lines(workspace)
    assert model.evaluate_log_density(position)[1] == pytest.approx(-np.exp(-1), rel=1e-4)


def test_solver_in_loop_supports_dynamic_sizes():
    model = compile_model("""
        functions { vector f(real t, vector y, real k, int n) { return -k * y / n; } }
        parameters { real k; vector[3] start; }
        model {
          for (n in 1:3) target += sum(ode_adams(f, start[1:n], 0, {1.0, 2, 3}[1:n], k, n)[n]);
        }""")
    position = np.array([0.7, 1, 2, 3])
    assert model.evaluate_log_density(position)[0] == pytest.approx(10 * np.exp(-0.7), rel=1e-9)
    assert_gradient_matches_finite_differences(model, position)


@pytest.mark.parametrize(
    ("derivatives", "arguments", "expected_message"),
    [
        ("-1e4 * y", "[1]', 0, {9}, 1e-6, 1e-6, 50", "did not reach time 9 within its limit of 50 steps"),
        ("y .* y", "[1]', 0, {9}, 1e-6, 1e-6, 100000", "cannot advance past time"),
        ("sqrt(-y)", "[1]', 0, {9}, 1e-6, 1e-6, 100000", "cannot advance past time 0"),
        ("y", "[1]', p[1], {1}, 1e-6, 1e-6, 50", "1 follows 1"),
        ("y", "[1 / (p[1] - 1)]', 0, {1}, 1e-6, 1e-6, 50", "initial state must be finite"),
        ("y", "[1]', 0, {1}, -1e-6, 1e-6, 50", "relative tolerance must be positive"),
        ("[1, 2]'", "[1]', 0, {1}, 1e-6, 1e-6, 50", "the sizes 1 and 2 do not match"),
    ],
)
def test_solver_failure_reports_its_cause(derivatives, arguments, expected_message):
    with pytest.raises(RunError, match=expected_message):
        model = compile_ode_model(f"return {derivatives};", f"ode_rk45_tol(f, {arguments}, p)", (1, 1))
        assert model.evaluate_log_density(np.ones(1))[0] == -np.inf
        generate_variables(model, [[1]])
