"""The constraining transforms, their log Jacobians and gradients against mpmath, over their whole range."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import mpmath as mp
import numpy as np
import pytest

from sledge.compiler.lowering.constrained_types import CONSTRAINED_TYPES
from tests.compiler.support import compile_model, generate_variables
from tests.stdlib.accuracy import draw_real, sample_points
from tests.stdlib.discrete_references import compute_inv_logit
from tests.stdlib.multivariate_references import compute_softmax

POINT_COUNT, SEED = 12, 0


@dataclass(frozen=True)
class Transform:
    """A declared type, and its map from unconstrained coordinates to elements in row-major order."""

    declaration: str
    constrain: Callable
    free_indices: Sequence[int] = ()
    """The elements that determine the others. The log Jacobian is the numerical one of these elements."""
    log_jacobian: Callable | None = None
    """Replaces the numerical log Jacobian, for a type that omits a constant or adds a prior."""
    has_signed_sums: bool = False
    """The elements are sums that can cancel, so their errors are relative to the largest one."""


def constrain_sum_to_zero(*u):
    weights = [x / mp.sqrt((i + 1) * (i + 2)) for i, x in enumerate(u)]
    return [mp.fsum(weights[i:]) - (i * weights[i - 1] if i else 0) for i in range(len(u) + 1)]


def constrain_simplex(*u):
    return compute_softmax(*constrain_sum_to_zero(*u))


def constrain_cholesky_factor_corr(u21, u31, u32):
    last_row = [mp.tanh(u31), mp.sech(u31) * mp.tanh(u32), mp.sech(u31) * mp.sech(u32)]
    return [1, 0, 0, mp.tanh(u21), mp.sech(u21), 0, *last_row]


def constrain_cholesky_factor_cov(u11, u21, u22):
    return [mp.exp(u11), 0, u21, mp.exp(u22)]


def multiply_by_transpose(constrain_factor, size, *u):
    factor = np.array(constrain_factor(*u), object).reshape(size, size)
    return list((factor @ factor.T).ravel())


def make_interval_transform(lower, upper):
    return Transform(
        f"vector<lower={lower}, upper={upper}>[1]",
        lambda u: [lower + (mp.mpf(upper) - lower) * compute_inv_logit(u)],
        [0],
    )


TRANSFORMS = {
    "lower": Transform("vector<lower=0>[1]", lambda u: [mp.exp(u)], [0]),
    "upper": Transform("vector<upper=-2>[1]", lambda u: [-2 - mp.exp(u)], [0]),
    "affine": Transform("vector<offset=3, multiplier=1e-9>[1]", lambda u: [3 + 1e-9 * u], [0]),
    "unit interval": make_interval_transform(0, 1),
    "interval below zero": make_interval_transform(-1, 0),
    "wide interval": make_interval_transform(-1e12, 0.1),
    "simplex": Transform("simplex[3]", constrain_simplex, [0, 1]),
    "sum_to_zero_vector": Transform(
        "sum_to_zero_vector[3]", constrain_sum_to_zero, log_jacobian=lambda *_: 0, has_signed_sums=True
    ),
    "ordered": Transform(
        "ordered[3]",
        lambda first, *u: list(accumulate(map(mp.exp, u), initial=first)),
        [0, 1, 2],
        has_signed_sums=True,
    ),
    "positive_ordered": Transform(
        "positive_ordered[3]", lambda *u: list(accumulate(map(mp.exp, u))), [0, 1, 2]
    ),
    "unit_vector": Transform(
        "unit_vector[3]",
        lambda *u: [x / mp.norm(u) for x in u],
        log_jacobian=lambda *u: -(mp.norm(u) ** 2) / 2,
    ),
    "column_stochastic_matrix": Transform(
        "column_stochastic_matrix[2, 2]",
        lambda *u: [constrain_simplex(x)[i] for i in range(2) for x in u],
        [0, 1],
    ),
    "row_stochastic_matrix": Transform(
        "row_stochastic_matrix[2, 2]", lambda *u: [p for x in u for p in constrain_simplex(x)], [0, 2]
    ),
    "sum_to_zero_matrix": Transform(
        "sum_to_zero_matrix[2, 2]", lambda u: [u / 2, -u / 2, -u / 2, u / 2], log_jacobian=lambda _: 0
    ),
    "cholesky_factor_corr": Transform("cholesky_factor_corr[3]", constrain_cholesky_factor_corr, [3, 6, 7]),
    "corr_matrix": Transform(
        "corr_matrix[3]",
        partial(multiply_by_transpose, constrain_cholesky_factor_corr, 3),
        [3, 6, 7],
        has_signed_sums=True,
    ),
    "cholesky_factor_cov": Transform("cholesky_factor_cov[2]", constrain_cholesky_factor_cov, [0, 2, 3]),
    "cov_matrix": Transform(
        "cov_matrix[2]", partial(multiply_by_transpose, constrain_cholesky_factor_cov, 2), [0, 2, 3]
    ),
}


def compute_difference_quotients(function, u, step):
    """Return the forward differences of the list-valued `function`, with a row for each coordinate of `u`."""
    base = np.array(function(*u), object)
    shifted = (function(*u[:i], u[i] + step, *u[i + 1 :]) for i in range(len(u)))
    return np.array([(np.array(values, object) - base) / step for values in shifted])


def compute_log_density(transform, *u):
    """Return the log Jacobian plus the test model's target, in a list."""
    if transform.log_jacobian:
        log_jacobian = transform.log_jacobian(*u)
    else:
        jacobian = compute_difference_quotients(transform.constrain, u, mp.mpf(10) ** -150)
        log_jacobian = mp.log(abs(mp.det(jacobian[:, transform.free_indices].tolist())))
    return [log_jacobian + mp.fsum(mp.asinh(x) / i for i, x in enumerate(transform.constrain(*u), 1))]


def test_every_constrained_type_has_a_reference():
    assert TRANSFORMS.keys() >= CONSTRAINED_TYPES.keys()


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_matches_mpmath(name):
    transform = TRANSFORMS[name]
    model = compile_model(f"""parameters {{ {transform.declaration} x; }}
        model {{ for (i in 1:num_elements(x)) target += asinh(to_vector(x')[i]) / i; }}""")
    dimension = model.density.dimension
    points = [
        (-40.0,) * dimension,
        (40.0,) * dimension,
        *sample_points([draw_real] * dimension, POINT_COUNT, SEED),
    ]
    for point, actual in zip(points, generate_variables(model, points)["x"], strict=True):
        with mp.workdps(320):
            u, log_density = [*map(mp.mpf, point)], partial(compute_log_density, transform)
            expected = np.array(transform.constrain(*u), float)
            expected_value = float(log_density(*u)[0])
            expected_gradient = compute_difference_quotients(log_density, u, mp.mpf(1e-20)).astype(float)
        absolute_tolerance = 1e-14 * np.abs(expected).max() * transform.has_signed_sums
        np.testing.assert_allclose(actual.ravel(), expected, rtol=1e-12, atol=absolute_tolerance)
        value, gradient = model.evaluate_log_density(point)
        assert (value, *gradient) == pytest.approx((expected_value, *expected_gradient.ravel()), 1e-11, 1e-11)


def test_interval_transform_never_exceeds_its_bounds():
    lower, upper = np.sort(np.random.default_rng(SEED).normal(size=(2, 200)), axis=0)
    model = compile_model(
        "data { vector[200] a; vector[200] b; } parameters { vector<lower=a, upper=b>[200] x; }",
        {"a": lower.tolist(), "b": upper.tolist()},
    )
    x = generate_variables(model, np.outer([-40, 36, 37, 40], np.ones(200)))["x"]
    assert ((lower <= x) & (x <= upper)).all()
