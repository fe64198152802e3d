"""The optimization passes keep the accuracy of the source's formulas on badly scaled data."""

from fractions import Fraction

import numpy as np
import pytest

from tests.compiler.support import ALL_PASSES, assert_same_density, compile_and_list_passes, compile_model

MEANS_AND_SCALES = [(0.0, 1.0), (1e4, 0.1), (1.7e9, 1.0), (1e10, 1e-3), (-1e10, 1e-4), (1e-3, 1e-12)]


def compute_exact_regression(design, y, coefficients, scale):
    """Return the normal log likelihood and its gradient, with residuals from rational arithmetic."""
    exact_coefficients = [Fraction(coefficient) for coefficient in coefficients]
    exact_means = (
        sum(Fraction(x) * coefficient for x, coefficient in zip(row, exact_coefficients, strict=True))
        for row in design.tolist()
    )
    z = np.array([float(Fraction(value) - mean) for value, mean in zip(y, exact_means, strict=True)]) / scale
    return -0.5 * z @ z - len(y) * np.log(scale * np.sqrt(2 * np.pi)), z @ design / scale


def assert_exact_regression(model, design, y, coefficients, scale):
    """Assert that `model`, whose parameters are `coefficients`, matches `compute_exact_regression`."""
    value, gradient = model.evaluate_log_density(np.array(coefficients))
    expected, expected_gradient = compute_exact_regression(design, y, coefficients, scale)
    assert value == pytest.approx(expected, rel=1e-9)
    # These are the standard deviations of the gradient over datasets.
    gradient_scales = np.linalg.norm(design, axis=0) / scale
    np.testing.assert_allclose(
        gradient / gradient_scales, expected_gradient / gradient_scales, rtol=1e-9, atol=1e-8
    )


@pytest.mark.parametrize(("mean", "scale"), MEANS_AND_SCALES)
@pytest.mark.parametrize(
    ("row_count", "group_count", "skip", "expected_passes"),
    [
        (47, 1, (), set()),
        (48, 1, (), {"row_deduplication"}),
        (500, 3, (), {"row_deduplication"}),
        (5000, 3, {"row_deduplication"}, {"qr_reduction"}),
    ],
)
def test_group_means_are_exact(mean, scale, row_count, group_count, skip, expected_passes):
    source = """data { int N; int K; array[N] int g; vector[N] y; real s; } parameters { vector[K] mu; }
                model { y ~ normal(mu[g], s); }"""
    rng, groups = np.random.default_rng(0), np.arange(row_count) % group_count
    means = mean * np.array([1, 0, 0.5])[:group_count]
    y = means[groups] + scale * rng.normal(size=row_count)
    data = {"N": row_count, "K": group_count, "g": groups + 1, "y": y, "s": scale}
    model, passes = compile_and_list_passes(source, data, skip=skip)
    assert passes & {"row_deduplication", "qr_reduction"} == expected_passes
    assert_exact_regression(model, np.eye(group_count)[groups], y, means + 0.1 * scale, scale)


@pytest.mark.parametrize(("mean", "scale"), MEANS_AND_SCALES)
@pytest.mark.parametrize("level_count", [100, 400])
def test_regression_with_large_intercept_is_exact(mean, scale, level_count):
    source = """data { vector[400] x; vector[400] y; real s; } parameters { real a; real b; }
                model { (y - a) ~ normal(b * x, s); }"""
    rng = np.random.default_rng(0)
    x = np.resize(rng.normal(size=level_count), 400)
    y = mean + scale * (3 * x + rng.normal(size=400))
    model, passes = compile_and_list_passes(source, {"x": x, "y": y, "s": scale})
    assert "qr_reduction" in passes
    assert ("row_deduplication" in passes) == (level_count < 400)
    for coefficients in ([mean + 0.1 * scale, 3 * scale], [0.0, 0.0]):
        assert_exact_regression(model, np.column_stack([np.ones(400), x]), y, coefficients, scale)


@pytest.mark.parametrize(("mean", "scale"), MEANS_AND_SCALES)
def test_regression_on_difference_from_unknown_origin_is_exact(mean, scale):
    """The origin only enters through `t - origin`, which has no rounding error."""
    source = """data { vector[400] t; vector[400] y; real s; } parameters { real origin; }
                model { y ~ normal((t - origin) / s, 1); }"""
    rng = np.random.default_rng(0)
    t = mean + scale * rng.normal(size=400)
    data = {"t": t, "y": (t - mean) / scale + rng.normal(size=400), "s": scale}
    model, passes = compile_and_list_passes(source, data)
    assert "qr_reduction" in passes
    unoptimized = compile_model(source, data, skip=ALL_PASSES)
    assert_same_density(model, unoptimized, np.array([mean + 0.3 * scale]), tolerance=1e-8)


@pytest.mark.parametrize(
    ("difference", "is_reduced"), [(0, True), (1e-12, False), (1e-9, False), (1e-4, True)]
)
def test_collinear_regression_is_exact(difference, is_reduced):
    """The design is rank-deficient at `difference` 0. Otherwise, the response follows the difference."""
    source = """data { matrix[300, 3] X; vector[300] y; } parameters { vector[3] b; }
                model { y ~ normal(X * b, 1); }"""
    x, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    design, y = np.column_stack([np.ones(300), x, x + difference * signal]), x + signal + noise
    model, passes = compile_and_list_passes(source, {"X": design, "y": y})
    assert ("qr_reduction" in passes) == is_reduced
    for coefficients in ([0.0, 0.0, 0.0], [0.1, 30.0, -29.0]):
        assert_exact_regression(model, design, y, coefficients, 1)


@pytest.mark.parametrize(("mean", "scale"), [(1.0, 1.0), (1e10, 1e-3)])
@pytest.mark.parametrize(
    ("expression", "is_always_reduced"),
    [("t[i] - t[j]", True), ("t[i] - u[j]", True), ("t[i] - a", True), ("a + u[i]", False)],
)
def test_rank_deficient_regression_on_large_unknowns_is_accurate(expression, is_always_reduced, mean, scale):
    """The data say nothing about the magnitude of unknowns that only occur in differences."""
    source = f"""
        data {{ array[5000] int i; array[5000] int j; vector[5000] x; vector[5000] y; real s; }}
        parameters {{ real b; real a; vector[6] t; vector[6] u; }}
        model {{ (y - b * x) ~ normal({expression}, s); }}"""
    rng = np.random.default_rng(0)
    (i, j), (x, noise) = rng.integers(1, 6, (2, 5000)), rng.normal(size=(2, 5000))
    position = np.array([0, *(mean + 0.1 * scale * rng.normal(size=13))])
    if not is_always_reduced:
        position[8:] -= mean
    data = {"i": i, "j": j, "x": x, "y": scale * noise + (0 if is_always_reduced else mean), "s": scale}
    model, passes = compile_and_list_passes(source, data)
    assert ("qr_reduction" in passes) == (is_always_reduced or mean == 1)
    assert_same_density(model, compile_model(source, data, skip=ALL_PASSES), position, tolerance=1e-9)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_row_deduplication_does_not_overflow_or_underflow(scale):
    source = "data { vector[60] y; real s; } parameters { real mu; } model { y ~ normal(mu, s); }"
    data = {"y": scale * np.sin(np.arange(60)), "s": scale}
    unoptimized = compile_model(source, data, skip=ALL_PASSES)
    assert_same_density(compile_model(source, data), unoptimized, np.array([0.3 * scale]))


@pytest.mark.parametrize(
    "statements",
    [
        "(t - mu) ~ exponential(1000);",
        "t ~ gumbel(mu, 0.001);",
        "(latent - mu) ~ exponential(1000);",
        "for (n in 1:200) target += -1000 * (t[n] - mu - 0.0001);",
        "for (n in 1:200) target += -1000 * (mu - 1e10 - t[n] / 1e20);",
    ],
)
def test_differences_are_not_split_into_separate_sums(statements):
    source = (
        f"data {{ vector[200] t; }} parameters {{ real mu; vector[200] latent; }} model {{ {statements} }}"
    )
    t = 1e10 + 1e-3 * np.random.default_rng(0).exponential(size=200)
    unoptimized = compile_model(source, {"t": t}, skip=ALL_PASSES)
    assert_same_density(compile_model(source, {"t": t}), unoptimized, np.array([1e10 - 1e-4, *t]))


@pytest.mark.parametrize("offset", ["origin", "1e10"])
def test_subtractions_from_assigned_variable_keep_their_order(offset):
    source = f"""parameters {{ real t; real origin; real delay; }}
                 model {{ real x = t; x = x - {offset} - delay; target += x; }}"""
    assert compile_model(source).evaluate_log_density(np.array([1e10, 1e10, 1e-9]))[0] == -1e-9
