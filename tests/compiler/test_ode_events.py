"""ODEs whose right-hand side branches on the time or the state, compared with exact solutions."""

import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import gamma

from sledge.errors import RunError
from tests.compiler.ode_support import assert_matches_exact_density, compile_ode_density
from tests.compiler.support import ALL_PASSES, compile_model

SOLVERS = ["ode_rk45", "ode_bdf"]


def compute_infusion(rate_constant, windows, time=12):
    """Return y(`time`) for y' = u - `rate_constant` * y, where u is 10 within `windows` and 0 outside."""
    return sum(
        10 / rate_constant * (np.exp(-rate_constant * (time - end)) - np.exp(-rate_constant * (time - start)))
        for start, end in windows
    )


def compile_infusion(condition, parameter_count=1, solver="ode_rk45", statements="", **options):
    """Compile y(12) for an infusion at the rate 10 times `condition`, with the rate constant `p[1]`."""
    return compile_ode_density(
        f"{statements} return 10 * ({condition}) - p[1] * y;",
        f"{solver}(f, [0]', 0, {{12.0}}, p)[1][1]",
        parameter_count,
        functions="""
            int is_after(real t, real start) { if (t > start) return 1; return 0; }
            int is_within(real t, real a, real b) { return is_after(t, a) && !is_after(t, b); }""",
        **options,
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_infusion_between_output_times(solver):
    value, gradient = compile_infusion("t > 6 && t < 7 ? 1 : 0", solver=solver).evaluate_log_density([0.1])
    assert [value, *gradient] == pytest.approx([5.771902361860699, -31.697371818507843], rel=1e-6)


_HALF_WIDTH = math.acos(0.9999) * 2 / math.pi


@pytest.mark.parametrize(
    ("statements", "condition", "windows"),
    [
        ("", "is_within(t, 6, 6.001)", [(6, 6.001)]),
        ("", "step(t - 6) - step(t - 6.01)", [(6, 6.01)]),
        ("", "fmod(t, 2.5) < 0.01", [(2.5 * k, 2.5 * k + 0.01) for k in range(5)]),
        (
            "",
            "floor(t * 10) == 61 || round(t * 10) == 80 || ceil(-t) == -11",
            [(6.1, 6.2), (7.95, 8.05), (11, 12)],
        ),
        ("", "abs(t - 6) < 0.01", [(5.99, 6.01)]),
        ("", "t * t - 12.1 * t + 36.6 < 0", [(6, 6.1)]),
        ("", "cos(pi() * (t - 1) / 2) > 0.9999", [(k - _HALF_WIDTH, k + _HALF_WIDTH) for k in (1, 5, 9)]),
        ("", "exp(-1e4 * square(t - 6)) > exp(-1) || 1 / (t - 9) > 100", [(5.99, 6.01), (9, 9.01)]),
        ("real capped = fmin(sqrt(t), 3);", "capped < sqrt(t) && t < 9.1", [(9, 9.1)]),
        (
            "real rate = 0; for (start in {8.0, 2, 2.05}) if (t >= start && t < start + 0.1) rate += 1;",
            "rate",
            [(8, 8.1), (2, 2.1), (2.05, 2.15)],
        ),
        (
            "array[5] real ends = {3, 3.1, 8, 8.2, 13}; int n = 1; while (t > ends[n]) n += 1;",
            "n % 2 == 0",
            [(3, 3.1), (8, 8.2)],
        ),
        ("", "inv_logit(t - 5) > inv_logit(1) && log1m_exp(-t) < log1m_exp(-6.1)", [(6, 6.1)]),
        ("if (t > 11) print(t);", "t > 6 && t < 7", [(6, 7)]),
        ("real rate = 0; if (y[1] > -1) { if (t > 6) rate = t < 6.1; }", "rate", [(6, 6.1)]),
    ],
)
def test_steps_end_at_every_form_of_schedule(statements, condition, windows):
    model = compile_infusion(condition, statements=statements)
    assert_matches_exact_density(model, [[0.1]], lambda p: compute_infusion(p[0], windows), 1e-6)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("fmax(0, 1 - abs(t - 6) / 0.01)", 0.01),
        ("exp(-square((t - 6) / 0.01))", 0.01 * math.sqrt(math.pi)),
        ("1 / (1 + exp(-50 * (t - 6))) - 1 / (1 + exp(-50 * (t - 6.2)))", 0.2),
    ],
)
def test_steps_resolve_continuous_pulse(pulse, area):
    model = compile_infusion(pulse, gradient=False, value=True)
    assert model.evaluate_log_density([0])[0] == pytest.approx(10 * area, rel=1e-5)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("t > 2 ? exp(gamma_lpdf(t - 2 | 6, 200)) : 0", 1),
        ("exp(gamma_lpdf(t | 40000, 8000))", 1),
        ("exp(gamma_lpdf(t | 0.5, 3))", 1),
        ("exp(lognormal_lpdf(t | log(5), 0.002))", 1),
        ("300^6 / 120.0 * fmax(t - 2, 0)^5 * exp(-300 * fmax(t - 2, 0))", 1),
        ("pow(sin(pi() * t / 3), 2000)", 12 * math.comb(2000, 1000) / 2**2000),
        ("inv_logit(1e6 * (1e-4 - square(sin(t / 4 - 1))))", 0.079997),
    ],
)
def test_steps_resolve_smooth_pulse_without_linear_center(pulse, area):
    model = compile_infusion(pulse, gradient=False, value=True)
    assert model.evaluate_log_density([0])[0] == pytest.approx(10 * area, rel=5e-5)


@pytest.mark.parametrize(
    ("solver", "rate"),
    [("ode_rk45", "fmax(0, sin(t) - y[1])"), ("ode_bdf", "sin(t) > y[1] ? sin(t) - y[1] : 0")],
)
def test_steps_resolve_pulse_of_time_and_state(solver, rate):
    """The first state variable rests near the peak of the sine, and the second integrates the excess."""
    model = compile_ode_density(f"return [0, {rate}]';", f"{solver}(f, [p[1], 0]', 0, {{50.0}}, p)[1][2]", 1)

    def compute_exact_density(p):
        return 16 * (np.sqrt(1 - p[0] ** 2) - p[0] * np.arccos(p[0]))

    assert_matches_exact_density(model, np.linspace(0.9, 0.999, 30)[:, None], compute_exact_density, 1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_gradient_of_switching_times(solver):
    """At the second position, three switches that depend on different parameters change at once."""
    condition = "is_within(t, p[2], p[2] + p[3]) + 2 * (t >= p[4] && t < 9) + (t > 6)"
    model = compile_infusion(condition, 4, solver)

    def compute_exact_density(p):
        return compute_infusion(p[0], [(p[1], p[1] + p[2]), (p[3], 9), (p[3], 9), (6, 12)])

    assert_matches_exact_density(model, [[0.3, 2.2, 0.01, 7], [0.3, 6, 1, 6]], compute_exact_density, 1e-5)


@pytest.mark.parametrize("skip", [(), ALL_PASSES])
def test_gradient_of_period_and_of_nonlinear_switch(skip):
    model = compile_infusion("(fmod(t, p[2]) < 0.5) + (log(t) > p[3])", 3, skip=skip)

    def compute_exact_density(p):
        return compute_infusion(p[0], [*((k * p[1], k * p[1] + 0.5) for k in range(3)), (np.exp(p[2]), 12)])

    assert_matches_exact_density(model, [[0.2, 5, 2]], compute_exact_density, 1e-5)


def test_gradient_of_initial_and_output_times_at_switches():
    model = compile_ode_density(
        "return 10 * (t > p[2] && t <= p[3]) - p[1] * y;",
        "ode_rk45(f, [0]', p[2], {p[3], 12}, p)[1][1] + ode_rk45(f, [0]', p[2], {p[3], 12}, p)[2][1]",
        3,
    )

    def compute_exact_density(p):
        return compute_infusion(p[0], [p[1:]], p[2]) + compute_infusion(p[0], [p[1:]])

    assert_matches_exact_density(model, [[0.2, 1, 3]], compute_exact_density, 1e-5)


@pytest.mark.parametrize(
    "power", ["t > p[1] ? pow(t - p[1], p[2]) : 0", "(t > p[1]) * pow(abs(t - p[1]), p[2])"]
)
def test_gradient_of_fractional_power_after_lag(power):
    """The derivative with respect to the lag is singular at the lag, and a later switch does not move."""
    model = compile_ode_density(
        f"return [({power}) * (t > 6 ? 2 : 1)]';", "ode_rk45(f, [0]', 0, {7.0}, p)[1][1]", 2
    )

    def compute_exact_density(p):
        return (2 * (7 - p[0]) ** (p[1] + 1) - (6 - p[0]) ** (p[1] + 1)) / (p[1] + 1)

    assert_matches_exact_density(model, [[5, -0.3], [5, 0.2], [0.3, 1.5]], compute_exact_density, 1e-4)


def test_gradient_of_gamma_input_after_lag():
    """The search narrows on the exponent as well as on the lag, so it may end exactly at the lag.

    It also does so at the last position, whose lag is an output time.
    """
    model = compile_ode_density(
        "return [t > p[1] ? (t - p[1])^0.05 * exp(-p[2] * (t - p[1])) : 0]' - y / 9;",
        "ode_rk45(f, [0]', 0, {6.0, 48}, p)[2][1]",
        2,
    )

    def compute_exact_density(p):
        return gamma(1.05) * np.exp((p[0] - 48) / 9) / (p[1] - 1 / 9) ** 1.05

    positions = [*np.random.default_rng(3).uniform([1, 2], [35, 9], (100, 2)), [6, 3]]
    assert_matches_exact_density(model, positions, compute_exact_density, 1e-4)


def test_switches_within_rounding_error_of_output_times():
    model = compile_ode_density(
        "return [fmod(t, 0.1) < 0.03 ? p[1] : 0]';",
        "ode_rk45(f, [0]', 0, linspaced_array(120, 0.1, 12), p)[120][1]",
        1,
    )
    assert_matches_exact_density(model, [[1]], lambda p: 3.6 * p[0], 1e-9)


@pytest.mark.parametrize(
    ("derivative", "compute_exact_density"),
    [
        ("exp(uniform_lpdf(t | p[1], p[1] + 0.1)) * t", lambda p: p[0] + 0.05),
        ("atan2(sin(t - p[1]), cos(t - p[1]))", lambda p: ((12 - p[0] - 4 * np.pi) ** 2 - p[0] ** 2) / 2),
    ],
)
def test_gradient_of_jump_inside_builtin(derivative, compute_exact_density):
    model = compile_ode_density(f"return [{derivative}]';", "ode_rk45(f, [0]', 0, {12.0}, p)[1][1]", 1)
    assert_matches_exact_density(model, [[1]], compute_exact_density, 1e-6)


def test_library_function_of_time_is_integrated():
    model = compile_ode_density(
        "return [exp(gamma_lpdf(t | p[1], 1)) + inv_logit(t - 3) * gamma_cdf(t | 2, 1)]';",
        "ode_rk45(f, [0]', 0.1, {7.0}, p)[1][1]",
        1,
    )

    def compute_rate(t):
        return t**1.5 * np.exp(-t) / gamma(2.5) + (1 - (1 + t) * np.exp(-t)) / (1 + np.exp(3 - t))

    assert model.evaluate_log_density([2.5])[0] == pytest.approx(quad(compute_rate, 0.1, 7)[0], rel=1e-6)


def test_turnover_model_from_baseline_has_exact_gradient():
    model = compile_model("""
        functions {
          vector f(real t, vector y, real kin, real kout) {
            return [kin * (t > 48 ? 0.5 : 1) - kout * y[1]]';
          }
        }
        parameters { real kin; real kout; }
        model { target += ode_rk45(f, [kin / kout]', 0, {24.0, 48.0, 49.0}, kin, kout)[3][1]; }""")
    value, gradient = model.evaluate_log_density([9.9, 2.3])
    expected = [2.3679483810555997, 0.23918670515713128, -1.245317242384121]
    assert [value, *gradient] == pytest.approx(expected, rel=1e-5)
    positions = np.exp(np.random.default_rng(1).uniform(-3, 4, (100, 2)))
    assert_matches_exact_density(model, positions, lambda p: p[0] / p[1] * (1 + np.exp(-p[1])) / 2, 1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_gradient_of_switch_on_state(solver):
    model = compile_ode_density(
        "return y[1] > p[1] ? -p[2] * y : -p[3] * y;", f"{solver}(f, [p[4]]', 0, {{4.0}}, p)[1][1]", 4
    )

    def compute_exact_density(p):
        return p[0] * np.exp(-p[2] * (4 - np.log(p[3] / p[0]) / p[1]))

    positions = np.random.default_rng(2).uniform([1, 0.8, 0.1, 3], [2, 2, 0.5, 5], (20, 4))
    assert_matches_exact_density(model, positions, compute_exact_density, 1e-4)


def test_steps_resolve_narrow_window_of_state():
    model = compile_ode_density(
        "return [p[1], 100 * (y[1] > 6 && y[1] < 6.01)]';", "ode_rk45(f, [0, 0]', 0, {12.0}, p)[1][2]", 1
    )
    assert_matches_exact_density(model, [[1], [2.7]], lambda p: 1 / p[0], 1e-4)


@pytest.mark.parametrize(
    ("solver", "pulse", "area"),
    [
        *((solver, "exp(-square(x))", math.sqrt(math.pi)) for solver in [*SOLVERS, "ode_adams"]),
        *((solver, "fmax(0, 1 - abs(x))", 1) for solver in SOLVERS),
        ("ode_rk45", "fmax(0, 1 - square(x))", 4 / 3),
        ("ode_rk45", "fmin(fmax(x, 0), 1) - fmin(fmax(x - 2, 0), 1)", 2),
        ("ode_rk45", "inv_logit(9 * x) - inv_logit(9 * (x - 2))", 2),
        ("ode_rk45", "1 / (1 + square(square(x)))", math.pi / math.sqrt(2)),
    ],
)
def test_steps_resolve_continuous_pulse_of_state(solver, pulse, area):
    """The parameters are the first variable's rate, and the pulse's width and center."""
    model = compile_ode_density(
        f"real x = (y[1] - p[3]) / p[2]; return [p[1], 3 * ({pulse})]';",
        f"{solver}(f, [0, 0]', 0, {{40.0}}, p)[1][2]",
        3,
    )
    positions = [[1, 0.1, 20], *np.random.default_rng(4).uniform([1, 0.01, 5], [2, 0.1, 35], (20, 3))]
    assert_matches_exact_density(model, positions, lambda p: 3 * area * p[1] / p[0], 1e-3)


@pytest.mark.parametrize("pulse", ["exp(-square(y[1] - 199))", "fmax(0, y[1] - 199)"])
def test_steps_resolve_pulse_at_maximum_of_state(pulse):
    """The first variable is a parabola with the maximum 200, so a long step has both ends below the pulse."""
    model = compile_ode_density(f"return [20 - t, {pulse}]';", "ode_rk45(f, [0, 0]', 0, {40.0}, p)[1][2]", 1)
    compute_rate = (lambda x: np.exp(-(x**2))) if pulse.startswith("exp") else (lambda x: max(0, x))
    expected = quad(lambda t: compute_rate(1 - t**2 / 2), -6, 6, points=[-(2**0.5), 2**0.5])[0]
    assert model.evaluate_log_density([0])[0] == pytest.approx(expected, rel=1e-4)


def test_kink_at_steady_state_adds_no_jump():
    model = compile_ode_density(
        "if (y[1] > p[1]) return 3 * (p[1] - y); return 2 * (p[1] - y);",
        "ode_rk45(f, [0]', 0, {50.0, 100, 200}, p)[3][1]",
        1,
    )
    assert_matches_exact_density(model, np.linspace(0.5, 5, 10)[:, None], lambda p: p[0], 1e-4)


@pytest.mark.parametrize(
    "condition", ["determinant([[t, 1], [2, t]]) > 5", "max(eigenvalues_sym([[y[1], 1], [1, y[1]]])) < 3"]
)
def test_switch_on_decomposition_is_an_error(condition):
    with pytest.raises(RunError, match=r"cannot determine where the branches of its .* Replace the decomp"):
        compile_infusion(condition)


def test_too_many_switches_report_the_step_limit():
    with pytest.raises(RunError, match="did not reach time 1 within its limit of 1000 steps"):
        compile_model("""
            functions { vector f(real t, vector y) { return (fmod(t, 1e-6) < 1e-7) - y; } }
            transformed data { real y = ode_rk45_tol(f, [0]', 0, {1.0}, 1e-6, 1e-6, 1000)[1][1]; }""")


@pytest.mark.parametrize("solver", ["integrate_ode_rk45", "integrate_ode_bdf"])
def test_dose_schedules_of_several_subjects(solver):
    """The sizes vary by subject, doses coincide with output times, and the clock starts far from zero."""
    source = f"""
        functions {{
          array[] real f(real t, array[] real y, array[] real p, array[] real doses, array[] int lags) {{
            for (dose in doses) {{
              real start = dose + lags[1] * p[2];
              if (t >= start && t < start + 0.5) return {{10 - p[1] * y[1]}};
            }}
            return {{-p[1] * y[1]}};
          }}
        }}
        data {{ array[3] real origins; array[3, 3] real doses; array[3, 4] real times; }}
        parameters {{ array[2] real p; }}
        model {{
          for (n in 1:3)
            target += {solver}(f, {{0.0}}, origins[n], times[n], p, doses[n, 1:n], {{n != 2}})[4, 1];
        }}"""
    origins, doses = np.array([[-5.0], [1e6], [0]]), np.array([0, 4, 8.25])
    data = {"origins": origins[:, 0], "doses": origins + doses, "times": origins + np.array([4, 4, 4.5, 12])}

    def compute_exact_density(p):
        starts = [doses[0] + p[1], *doses[:2], *(doses + p[1])]
        return compute_infusion(p[0], [(start, start + 0.5) for start in starts])

    model = compile_model(source, data)
    assert_matches_exact_density(model, [[0.3, 0.7], [0.3, 4 - 3.75]], compute_exact_density, 1e-5)
