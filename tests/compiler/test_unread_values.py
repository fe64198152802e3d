"""An infinite or NaN value reaches the log density or its gradient only if the program's result uses it.

For a larger sweep of the random programs, set `SLEDGE_TEST_PROGRAM_COUNT`.
"""

import os
from functools import cache

import numpy as np
import pytest
from scipy import special

from sledge.density import JACOBIAN_WEIGHT
from tests.compiler.reference_interpreter import ReferenceInterpreter
from tests.compiler.support import (
    ALL_PASSES,
    PROCESSORS,
    assert_same_density,
    compile_and_list_passes,
    compile_model,
)
from tests.compiler.unread_value_programs import UnreadValueProgram

SEEDS = range(int(os.environ.get("SLEDGE_TEST_PROGRAM_COUNT", "60")))
OPTIMIZATION_LEVELS = pytest.mark.parametrize("skip", [(), ALL_PASSES], ids=["optimized", "unoptimized"])


@cache
def compile_random_program(seed):
    program = UnreadValueProgram(seed)
    processor = PROCESSORS[seed % len(PROCESSORS)]
    return program, *compile_and_list_passes(program.source, program.data, processor=processor)


@pytest.mark.parametrize("seed", SEEDS)
def test_optimized_and_unoptimized_code_match_reference_interpreter(seed):
    program, optimized, _ = compile_random_program(seed)
    interpreter = ReferenceInterpreter(program.source, program.data)
    expected, expected_gradient = interpreter.compute_log_density(program.position)
    assert np.isfinite([expected, *expected_gradient]).all()
    for model in (optimized, compile_model(program.source, program.data, skip=ALL_PASSES)):
        value, gradient = model.evaluate_log_density(program.position)
        assert value == pytest.approx(expected, rel=1e-10, abs=1e-10)
        tolerance = 1e-10 * (1 + np.abs(expected_gradient).max())
        np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=tolerance, equal_nan=False)


def test_each_pass_changes_some_random_programs_and_not_others():
    changed, unchanged = set(), set()
    for seed in SEEDS:
        *_, passes = compile_random_program(seed)
        changed |= passes
        unchanged |= ALL_PASSES - passes
        if changed == ALL_PASSES and unchanged >= ALL_PASSES - {"store_forwarding"}:
            return
    pytest.fail(f"never applied: {ALL_PASSES - changed}; always applied: {ALL_PASSES - unchanged}")


def make_group_regression(row_count, effects="alpha + log(size)", mean="mu[g] + b * x"):
    """Return the source and data of a regression in which no row is in the third group, of size 0."""
    source = f"""
        data {{ int N; array[N] int g; vector[N] x; vector[N] y; vector[3] size; }}
        parameters {{ vector[3] alpha; real b; }}
        model {{ vector[3] mu = {effects}; y ~ normal({mean}, 1); }}"""
    rows = np.arange(row_count)
    data = {"N": row_count, "g": rows % 2 + 1, "x": np.sin(rows).round(3), "y": np.cos(rows).round(3)}
    return source, data | {"size": [5.0, 3.0, 0.0]}


def test_qr_reduction_ignores_infinite_effect_of_empty_group():
    model, passes = compile_and_list_passes(*make_group_regression(30))
    value, gradient = model.evaluate_log_density(np.array([0, 0, 0, 0.2]))
    assert "qr_reduction" in passes
    assert value == pytest.approx(-64.8158372543147, rel=1e-12)
    assert gradient[2:] == pytest.approx([0, -4.304104771923477], rel=1e-12)


@pytest.mark.parametrize("row_count", [10, 30, 5000])
@pytest.mark.parametrize("unread_alpha", [-1, 0, 1])
def test_effect_of_empty_group_may_be_nan_at_some_positions(row_count, unread_alpha):
    source, data = make_group_regression(row_count, "log(alpha + size)")
    value, gradient = compile_model(source, data).evaluate_log_density(np.array([0, 0, unread_alpha, 0.2]))
    residuals = data["y"] - np.log([5, 3])[data["g"] - 1] - 0.2 * data["x"]
    assert value == pytest.approx(-0.5 * (residuals @ residuals + row_count * np.log(2 * np.pi)))
    assert gradient == pytest.approx(
        [residuals[::2].sum() / 5, residuals[1::2].sum() / 3, 0, residuals @ data["x"]]
    )


@pytest.mark.parametrize("row_count", [10, 40])
def test_nan_that_is_read_with_zero_coefficient_is_not_lost(row_count):
    source, data = make_group_regression(row_count, "log(alpha + size)", "mu[g] .* x + b")
    data["g"][0], data["x"][0] = 3, 0
    model, passes = compile_and_list_passes(source, data)
    assert ("qr_reduction" in passes) == (row_count == 40)
    assert np.isnan(model.evaluate_log_density(np.array([0, 0, -1, 0.2]))[0])
    assert_same_density(model, compile_model(source, data, skip=ALL_PASSES), np.array([0, 0, 1, 0.2]))


def test_qr_reduction_ignores_scalar_in_untaken_arm():
    source = """
        data { vector[200] x; vector[200] y; } parameters { real a; real b; }
        model { for (n in 1:200) y[n] ~ normal(x[n] > 2 ? log(a) : b * x[n], 1); }"""
    data = {"x": np.sin(np.arange(200)), "y": np.cos(np.arange(200))}
    model, passes = compile_and_list_passes(source, data)
    assert "qr_reduction" in passes
    assert_same_density(model, compile_model(source, data, skip=ALL_PASSES), np.array([-1, 0.5]))


@OPTIMIZATION_LEVELS
@pytest.mark.parametrize(
    "statements",
    [
        "vector[2] v = exp([b, 1000 * a]'); target += log(v[1]);",
        "vector[2] v = [1, 1 / (a - 1)]' * b; target += v[1];",
        "real t = log(-a) * b; t = b; target += t;",
        "real t = asin(a); print(t); target += b;",
        "target += b + 1 / (1 + exp(1000 * a));",
        "target += b + exp(-a * positive_infinity());",
        "target += log_sum_exp(b, log(a * zero));",
        "target += log_sum_exp([b, b * log(zero), a + log(zero)]);",
    ],
)
def test_unused_or_saturated_infinity_has_zero_gradient(statements, skip):
    source = f"data {{ real zero; }} parameters {{ real a; real b; }} model {{ {statements} }}"
    value, gradient = compile_model(source, {"zero": 0}, skip=skip).evaluate_log_density(np.array([1, 0.5]))
    assert [value, *gradient] == pytest.approx([0.5, 0, 1])


@OPTIMIZATION_LEVELS
@pytest.mark.parametrize(
    "response",
    [
        "inv_logit(hill * (log(dose) - log_ec50))",
        "1 ./ (1 + exp(hill * (log_ec50 - log(dose))))",
        "1 ./ (1 + (exp(log_ec50) ./ dose) .^ hill)",
    ],
)
def test_dose_response_curve_has_finite_gradient_with_placebo_rows(response, skip):
    source = f"""data {{ vector[40] dose; }} parameters {{ real hill; real log_ec50; }}
                 model {{ target += {response}; }}"""
    doses = np.arange(40.0)
    value, gradient = compile_model(source, {"dose": doses}, skip=skip).evaluate_log_density(np.array([2, 1]))
    log_ratios = np.log(doses[1:]) - 1
    responses = special.expit(2 * log_ratios)
    derivatives = responses * (1 - responses)
    assert [value, *gradient] == pytest.approx(
        [responses.sum(), derivatives @ log_ratios, -2 * derivatives.sum()]
    )


def test_infinite_log_jacobian_is_ignored_at_weight_zero():
    source = (
        "parameters { real a; } transformed parameters { jacobian += log(a); } model { target += 2 * a; }"
    )
    model, gradient = compile_model(source), np.empty(1)
    workspace = model.density.create_workspace()
    workspace[JACOBIAN_WEIGHT] = 0
    assert model.jit_module.call_entry_point("gradient", workspace, np.zeros(1), gradient) == 0
    assert gradient == 2


@OPTIMIZATION_LEVELS
def test_infinite_multiple_of_sum_is_not_distributed_over_its_terms(skip):
    source = """parameters { vector[9] a; }
                model { target += negative_infinity() * sum(a); }"""
    assert compile_model(source, skip=skip).evaluate_log_density(np.arange(-1.0, 8))[0] == -np.inf
