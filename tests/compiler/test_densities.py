"""Log densities and gradients of compiled models, and the layout of their positions and outputs."""

import numpy as np
import pytest
from scipy import stats

from sledge.density import JACOBIAN_WEIGHT, LOG_JACOBIAN
from tests.compiler.programs import DATA, PROGRAMS
from tests.compiler.support import (
    ALL_PASSES,
    PROCESSORS,
    assert_gradient_matches_finite_differences,
    assert_matches_stanli,
    assert_same_density,
    compile_model,
    generate_variables,
    sample_positions,
)


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_stanli_and_finite_differences(name):
    model = assert_matches_stanli(PROGRAMS[name], DATA)
    assert_gradient_matches_finite_differences(model, sample_positions(model)[0])


@pytest.mark.parametrize("name", PROGRAMS)
def test_optimized_entry_points_match_unoptimized_density(name):
    unoptimized = compile_model(PROGRAMS[name], DATA, skip=ALL_PASSES)
    position = sample_positions(unoptimized)[0]
    assert_same_density(compile_model(PROGRAMS[name], DATA, processor=PROCESSORS[-1]), unoptimized, position)
    value_only = compile_model(PROGRAMS[name], DATA, gradient=False, value=True)
    assert value_only.evaluate_log_density(position)[0] == pytest.approx(
        unoptimized.evaluate_log_density(position)[0], rel=1e-12
    )


@pytest.mark.parametrize("root", ["sqrt(v)", "v ^ 0.5", "v ^ 0.3", "v ^ (0.3 + square(b))"])
def test_root_of_underflowed_value_has_finite_gradient(root):
    """The spectral densities of approximate Gaussian processes underflow in this way."""
    model = compile_model(f"""parameters {{ real a; real b; }}
                      model {{ real v = exp(-1000 * square(a)); target += {root} - a * b; }}""")
    assert model.evaluate_log_density(np.array([2.0, 0.5]))[1].tolist() == [-0.5, -2.0]


def test_log_jacobian_is_weighted_and_reported_separately():
    model = compile_model("parameters { real<lower=0> x; } model { x ~ exponential(2); }")
    workspace, gradient = model.density.create_workspace(), np.empty(1)
    workspace[JACOBIAN_WEIGHT] = 0.25
    value = model.jit_module.call_entry_point("gradient", workspace, np.array([0.3]), gradient)
    assert workspace[LOG_JACOBIAN] == 0.3
    assert value == pytest.approx(np.log(2) - 2 * np.exp(0.3) + 0.25 * 0.3)
    assert gradient == pytest.approx(-2 * np.exp(0.3) + 0.25)


@pytest.mark.parametrize(
    "conditional_increment",
    ["target += x[n] + a > 0 ? sqrt(a) : a;", "if (x[n] + a > 0) target += sqrt(a); else target += a;"],
)
def test_nan_in_untaken_branch_does_not_reach_gradient(conditional_increment):
    source = f"""
        data {{ vector[20] x; }}
        parameters {{ real a; }}
        model {{ for (n in 1:20) {{ {conditional_increment} }} target += a > 0 ? log(a) : 0; }}"""
    model = compile_model(source, {"x": np.linspace(-2, 2, 20)})
    value, gradient = model.evaluate_log_density(np.array([-2.0]))
    assert (value, gradient.tolist()) == (-40, [20])


def test_empty_data_gives_prior_density():
    source = """data { int N; matrix[N, 2] X; array[N] int y; array[N] int g; }
                parameters { vector[2] b; vector[N] u; }
                model { b ~ std_normal(); y ~ bernoulli_logit(X * b + b[g] + u); }"""
    model = compile_model(source, {"N": 0, "X": [], "y": [], "g": []})
    value, gradient = model.evaluate_log_density(np.array([1.0, -2.0]))
    assert value == pytest.approx(stats.norm.logpdf([1, -2]).sum())
    assert gradient.tolist() == [-1, 2]


def test_outputs_of_every_type_are_row_major():
    source = """
        parameters { matrix[2, 3] entries; }
        generated quantities {
          matrix[2, 3] m; array[2] matrix[2, 3] both; array[2, 3] int counts;
          for (i in 1:2) for (j in 1:3) { m[i, j] = 10 * i + j; counts[i, j] = 10 * i + j; }
          both = {m, entries};
        }"""
    values = generate_variables(compile_model(source), [np.arange(6)])
    assert values["m"].tolist() == values["counts"].tolist() == [[[11, 12, 13], [21, 22, 23]]]
    assert values["both"][0, 1].tolist() == values["entries"][0].tolist() == [[0, 2, 4], [1, 3, 5]]


def test_sizes_may_depend_on_transformed_data():
    source = """
        data { array[5] int g; }
        transformed data { int n = 0; for (i in 1:5) n += g[i] > 1; array[n] int big = rep_array(7, n); }
        parameters { vector[max(g)] a; vector[sum(big)] b; }"""
    model = compile_model(source, {"g": [1, 4, 2, 1, 3]})
    assert [variable.shape for variable in model.variables] == [(4,), (21,)]


def test_unconstrain_inverts_provided_values_and_keeps_other_coordinates():
    model = compile_model(PROGRAMS["bounds"], DATA)
    position, other = sample_positions(model, 2)
    values = {name: value[0] for name, value in generate_variables(model, [position]).items()}
    np.testing.assert_allclose(model.unconstrain(values, other), position, atol=1e-9)
    partially_initialized = model.unconstrain({"a": values["a"]}, other)
    np.testing.assert_allclose(partially_initialized, [position[0], *other[1:]])


def test_int_coordinates_follow_continuous_coordinates():
    source = """
        data { array[2] int top; }
        parameters { array[2] int<lower=1, upper=top> z; vector[3] mu; int<lower=z[1]> later; }
        model { 1.5 ~ normal(mu[z], 1); target += -later; }"""
    model = compile_model(source, {"top": [2, 3]})
    assert model.coordinates == {"z": slice(3, 5), "mu": slice(0, 3), "later": slice(5, 6)}
    assert model.density.discrete_bounds.tolist() == [[1, 2], [1, 3], [-(2**31), 2**31 - 1]]
    value, gradient = model.evaluate_log_density(np.array([0, 1, 2, 2, 3, 4.0]))
    assert value == pytest.approx(stats.norm.logpdf(1.5, [1, 2]).sum() - 4)
    assert gradient.tolist() == [0, 0.5, -0.5]
    assert model.evaluate_log_density(np.array([0, 1, 2, 3, 3, 4.0]))[0] == -np.inf


def test_constrained_position_has_no_transform_and_no_jacobian():
    source = """parameters { real<lower=0> x; simplex[2] p; real<lower=x, upper=9> y; }
                model { x ~ exponential(2); 1 ~ categorical(p); }"""
    model = compile_model(source, constrained=True)
    position = model.unconstrain({"x": np.array(0.3), "p": np.array([0.25, 0.75])}, np.ones(4))
    assert position.tolist() == [0.3, 0.25, 0.75, 1]
    value, gradient = model.evaluate_log_density(position)
    assert value == pytest.approx(np.log(2) - 0.6 + np.log(0.25))
    assert gradient.tolist() == [-2, 4, 0, 0]
    assert model.evaluate_log_density(position * [-1, 1, 1, 1])[0] == -np.inf
    assert np.array(model.compute_bounds()).tolist() == [[0, *[-np.inf] * 3], [*[np.inf] * 3, 9]]
