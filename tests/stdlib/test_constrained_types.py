"""The constrained types: Stan's constraining transforms, their inverses and the constraint checks."""

import numpy as np
import pytest

from sledge.compiler.lowering.constrained_types import CONSTRAINED_TYPES
from sledge.errors import RunError
from sledge.frontend.data.constraints import check_structure
from tests.compiler.support import assert_matches_stanli, compile_model, generate_variables, sample_positions

SIZES = {
    "simplex": ("5", "1"),
    "sum_to_zero_vector": ("11", "1"),
    "ordered": ("5", "1"),
    "positive_ordered": ("5", "1"),
    "unit_vector": ("5", "2"),
    "column_stochastic_matrix": ("4, 3", "1, 2"),
    "row_stochastic_matrix": ("3, 5", "2, 1"),
    "sum_to_zero_matrix": ("3, 5", "1, 2"),
    "cholesky_factor_corr": ("5", "1"),
    "corr_matrix": ("5", "1"),
    "cholesky_factor_cov": ("5, 3", "1"),
    "cov_matrix": ("4", "1"),
}


def test_every_constrained_type_has_test_sizes():
    assert SIZES.keys() == CONSTRAINED_TYPES.keys()


@pytest.mark.parametrize("keyword", SIZES)
def test_transform_matches_stanli_and_round_trips(keyword):
    sizes, minimal_sizes = SIZES[keyword]
    # stanli has no stochastic matrix types
    compile_and_check = compile_model if "stochastic" in keyword else assert_matches_stanli
    model = compile_and_check(f"""
        functions {{
          real score(vector x) {{ real s = 0; for (i in 1:rows(x)) s += sin(i + x[i]); return s; }}
        }}
        parameters {{ {keyword}[{sizes}] a; {keyword}[{minimal_sizes}] b; array[2, 2] {keyword}[{sizes}] c; }}
        model {{
          target += score(to_vector(a)) + score(to_vector(b));
          for (i in 1:2) for (j in 1:2) target += (i + 2 * j) * score(to_vector(c[i, j]));
        }}""")
    positions = sample_positions(model, radius=2)
    draws = generate_variables(model, positions)
    for variable in model.variables:
        check_structure(draws[variable.name], keyword)
        varies = np.ptp(draws[variable.name].reshape(len(positions), -1), axis=0) > 0
        assert keyword == "unit_vector" or (variable.constant_mask == ~varies).all()

    recovered = model.unconstrain(
        {name: variable_draws[0] for name, variable_draws in draws.items()}, positions[1]
    )
    if keyword == "unit_vector":
        np.testing.assert_allclose(generate_variables(model, [recovered])["c"][0], draws["c"][0])
    else:
        np.testing.assert_allclose(recovered, positions[0], atol=1e-9)


@pytest.mark.parametrize(("axis", "sizes"), [("column", "4, 3"), ("row", "3, 4")])
def test_stochastic_matrix_matches_array_of_simplexes(axis, sizes):
    matrix = compile_model(f"parameters {{ {axis}_stochastic_matrix[{sizes}] x; }}")
    simplexes = compile_model("parameters { array[3] simplex[4] x; }")
    unconstrained = sample_positions(matrix)[0].reshape(3, 3)
    arrange = np.transpose if axis == "row" else np.asarray
    position = arrange(unconstrained).ravel()
    value, gradient = simplexes.evaluate_log_density(unconstrained.ravel())
    assert matrix.evaluate_log_density(position)[0] == pytest.approx(value)
    np.testing.assert_allclose(
        matrix.evaluate_log_density(position)[1], arrange(gradient.reshape(3, 3)).ravel()
    )
    expected = generate_variables(simplexes, [unconstrained.ravel()])["x"][0]
    np.testing.assert_allclose(generate_variables(matrix, [position])["x"][0], arrange(expected.T))


def test_empty_types_have_no_unconstrained_coordinates():
    model = compile_model("""parameters {
        ordered[0] a; corr_matrix[0] b; cov_matrix[0] c; cholesky_factor_corr[0] d; cholesky_factor_cov[0] e;
        array[0] simplex[3] f; real g;
    } model { g ~ std_normal(); }""")
    assert model.density.dimension == 1
    assert model.evaluate_log_density(np.array([2.0]))[1] == [-2.0]


def test_simplex_with_underflowed_element_is_a_valid_initial_value():
    model = compile_model("parameters { simplex[3] p; }")
    draw = generate_variables(model, [[2000.0, 0.0]])["p"][0]
    assert draw.min() == 0
    position = model.unconstrain({"p": draw}, np.zeros(2))
    np.testing.assert_allclose(generate_variables(model, [position])["p"][0], draw, atol=1e-300)


def test_correlations_near_one_have_finite_log_density_and_gradient():
    model = compile_model("parameters { cholesky_factor_corr[3] L; } model { L ~ lkj_corr_cholesky(2); }")
    value, gradient = model.evaluate_log_density(np.array([30.0, -25.0, 40.0]))
    assert np.isfinite([value, *gradient]).all()


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("simplex[2] x = [0.5, 0.6]'", "the simplex x sums to 1.1"),
        ("array[2] simplex[2] x = {[0.5, 0.5]', [1.5, -0.5]'}", r"x\[2\] has the element -0.5"),
        ("ordered[3] x = [1, 2, 2]'", "element 2 is 2 and the next is 2"),
        ("positive_ordered[2] x = [-1, 2]'", "-1"),
        ("unit_vector[2] x = [1, 1]'", "squares that sum to 2"),
        ("sum_to_zero_vector[2] x = [1, 1]'", "must sum to 0"),
        ("sum_to_zero_matrix[2, 2] x = [[1, 1], [-1, -1]]", "in row 1, sums to 2"),
        ("column_stochastic_matrix[2, 2] x = [[1, 0.5], [0, 1]]", "in column 2, sums to 1.5"),
        ("cov_matrix[2] x = [[1, 2], [2, 1]]", "positive definite"),
        ("cov_matrix[2] x = [[1, 0.5], [0, 1]]", "symmetric"),
        ("cov_matrix[2] x", "symmetric"),
        ("corr_matrix[2] x = [[1, 0], [0, 2]]", "has 2 on its diagonal"),
        ("cholesky_factor_cov[2] x = [[1, 3], [0, 1]]", r"element \[1, 2\] is 3"),
        ("cholesky_factor_corr[2] x = [[1, 0], [1, 1]]", "in row 2, has squares"),
    ],
)
def test_constraint_violation_is_described(declaration, message):
    with pytest.raises(RunError, match=message):
        compile_model(f"transformed data {{ {declaration}; }}")


@pytest.mark.parametrize(
    ("declaration", "message"),
    [("simplex[0]", "cannot be empty"), ("cholesky_factor_cov[2, 3]", "at least as many")],
)
def test_invalid_sizes_raise_run_error(declaration, message):
    with pytest.raises(RunError, match=message):
        compile_model(f"parameters {{ {declaration} x; }}")


def test_violation_rejects_in_transformed_parameters_and_raises_in_generated_quantities():
    model = compile_model("""parameters { real a; } transformed parameters { simplex[2] p = [a, 1 - a]'; }
        generated quantities { ordered[2] q = p; }""")
    assert model.evaluate_log_density(np.array([0.3]))[0] == 0
    assert model.evaluate_log_density(np.array([1.3]))[0] == -np.inf
    with pytest.raises(RunError, match="the ordered q must be increasing"):
        generate_variables(model, [[0.7]])
