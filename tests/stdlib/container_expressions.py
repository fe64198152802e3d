"""Checks a container expression against its expected value, and its gradient against finite differences."""

import re

import numpy as np

from tests.compiler.support import (
    assert_gradient_matches_finite_differences,
    compile_model,
    generate_variables,
)

_rng = np.random.default_rng(3)
A, B, C = _rng.normal(size=(5, 5)), _rng.normal(size=(5, 3)), _rng.normal(size=(5, 3))
u, v, x = _rng.normal(size=(3, 5))
S, T = (factor @ factor.T / 5 + np.eye(5) for factor in _rng.normal(size=(2, 5, 5)))
L, M = np.linalg.cholesky([S, T])
w, p, q = _rng.uniform(0.5, 3, 5), *_rng.dirichlet(np.full(5, 4.0), 2)
c, V, s = np.array([-1.0, -0.2, 0.5, 2.0]), _rng.normal(size=(3, 5)), 1.3

_PERTURBATIONS = {
    # Each equals its constant above when its perturbation `d` is zero, and satisfies its constraint for any
    # `d`.
    **dict.fromkeys("ABCuvwcs", "{0}0 + d{0}"),
    **dict.fromkeys("ST", "{0}0 + d{0} + d{0}'"),
    **dict.fromkeys("LM", "{0}0 .* exp(d{0})"),
    **dict.fromkeys("pq", "{0}0 .* exp(d{0}) / sum({0}0 .* exp(d{0}))"),
    "x": "to_array_1d(x0 + dx)",
    "V": "{{V0[1]' + dV[1]', V0[2]' + dV[2]', V0[3]' + dV[3]'}}",
}
_ARRAY_TYPES = {"x": "array[5] real", "V": "array[3] vector[5]"}


def _format_stan_type(value):
    shape = np.shape(value)
    return ("real", "vector", "matrix")[len(shape)] + (str(list(shape)) if shape else "")


def make_program(expression, source_suffix):
    """Return the source and the data of a model that defines each module constant named in `expression`.

    Each is a transformed parameter. `source_suffix` continues the open `transformed parameters` block.
    """
    constants = {name: globals()[name] for name in _PERTURBATIONS if re.search(rf"\b{name}\b", expression)}
    data = "".join(f"{_format_stan_type(value)} {name}0;" for name, value in constants.items())
    perturbations = "".join(f"{_format_stan_type(value)} d{name};" for name, value in constants.items())
    declarations = "".join(
        f"{_ARRAY_TYPES.get(name) or _format_stan_type(value)} {name} = {_PERTURBATIONS[name].format(name)};"
        for name, value in constants.items()
    )
    source = (
        f"data {{ {data} }} parameters {{ {perturbations} }} "
        f"transformed parameters {{ {declarations} {source_suffix}"
    )
    return source, {f"{name}0": np.asarray(value).tolist() for name, value in constants.items()}


def assert_value_and_gradient(expression, expected, *, ignore_column_signs=False):
    """Assert that the Stan `expression` equals `expected`, and its gradient matches finite differences."""
    expected = np.asarray(expected, float)
    result = f"to_vector({expression})" if expected.ndim == 1 else expression
    flattened = "to_vector(out)" if expected.ndim else "[out]'"
    target_increment = f"target += dot_product({flattened}, sin(linspaced_vector({expected.size}, 1, 40)));"
    model = compile_model(
        *make_program(
            expression, f"{_format_stan_type(expected)} out = {result}; }} model {{ {target_increment} }}"
        )
    )
    origin = np.zeros(model.density.dimension)
    actual = generate_variables(model, [origin])["out"][0]
    signs = np.sign((actual * expected).sum(0)) if ignore_column_signs else 1
    np.testing.assert_allclose(actual * signs, expected, rtol=1e-10, atol=1e-12)
    assert_gradient_matches_finite_differences(model, origin)


def generate_draws(declaration, draw_count=20_000):
    """Return `draw_count` draws of the generated quantity `out`, which `declaration` defines."""
    model = compile_model(
        *make_program(declaration, f"}} generated quantities {{ {declaration}; }}"), gradient=False
    )
    return generate_variables(model, np.zeros((draw_count, model.density.dimension)))["out"]


def assert_mean(draws, expected):
    """Assert that the mean of `draws` is within six standard errors of `expected`."""
    standard_error = draws.std(0) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(draws.mean(0) - expected), 6 * standard_error + 1e-9)


def make_parametrize_arguments(expected_by_expression):
    """Return the keyword arguments of `pytest.mark.parametrize`, with the expressions as test ids."""
    return {
        "argnames": ("expression", "expected"),
        "argvalues": expected_by_expression.items(),
        "ids": list(expected_by_expression),
    }
