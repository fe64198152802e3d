"""Compares a compiled scalar expression and its gradient with an mpmath reference, at many points.

    points = sample_points([draw_real, draw_real, draw_positive], count=60)
    assert_accurate("normal_lpdf({0} | {1}, {2})", "drr", points, lambda y, mu, sigma: ...)

In an expression, `{n}` is a point's nth coordinate. `kinds` has a letter for each coordinate: "r" for a real
parameter, "d" for real data and "i" for int data. An expression is compiled once for all its points.
"""

import math
import sys
from dataclasses import dataclass

import mpmath
import numpy as np

from sledge.density import ERROR_SITE, STATUS
from tests.compiler.support import compile_model

MAX_COORDINATE = 40
_ROUNDING_ERROR = 32 * sys.float_info.epsilon
"""The relative perturbation of the arguments whose effect is tolerated (the backward error)."""
_UNDERFLOW_ERROR = 1e-300


def draw_real(rng):
    """Draw an unconstrained coordinate: from (-40, 40), or from (-3, 3) in a third of the draws."""
    return rng.uniform(-1, 1) * (3 if rng.random() < 1 / 3 else MAX_COORDINATE)


def draw_positive(rng):
    return math.exp(draw_real(rng))


def draw_signed(rng):
    """Draw a real of either sign, with a magnitude from exp(-40) to exp(40)."""
    return draw_positive(rng) * (1 if rng.random() < 0.5 else -1)


def draw_probability(rng):
    """Draw the inverse logit of a coordinate. It rounds to 1 for a coordinate above 37."""
    return 1 / (1 + math.exp(-draw_real(rng)))


def draw_count(rng):
    """Draw an int: below 10 in half of the draws, and otherwise log-uniform up to 1e9."""
    return int(rng.integers(10) if rng.random() < 0.5 else 10 ** rng.uniform(1, 9))


def sample_points(generators, count, seed=0):
    """Return `count` reproducible points, with one coordinate from each function of `generators`."""
    rng = np.random.default_rng(seed)
    return [tuple(generate(rng) for generate in generators) for _ in range(count)]


@dataclass(frozen=True)
class Tolerance:
    """The error that is allowed in addition to the effect of rounding the arguments.

    `gradient_absolute` is divided by max(1, |x|), so that it also bounds the error in the derivative with
    respect to log(x). With `is_log_scale`, it is divided by |x|, and bounds only that error.
    """

    relative: float = 1e-9
    absolute: float = 1e-12
    gradient_relative: float = 1e-7
    gradient_absolute: float = 1e-9
    is_log_scale: bool = False


@dataclass(frozen=True)
class Evaluation:
    """The result at one point. `gradient` maps the index of each "r" coordinate to a partial derivative."""

    value: float
    gradient: dict[int, float]
    is_error: bool


def evaluate_points(expression, kinds, points, **options):
    """Return an `Evaluation` of `expression` at each of `points`. `options` are passed to `Model`.

    The target is a weighted sum over the points, so its derivative with respect to a weight is that point's
    value, as computed by the vectorized gradient code. Pass `skip=["loop_vectorization"]` for scalar code.
    """
    count, columns = len(points), np.array(points, float).reshape(len(points), len(kinds)).T
    declarations = {"r": "", "d": "", "i": ""}
    for index, kind in enumerate(kinds):
        declarations[kind] += f"array[{count}] {'int' if kind == 'i' else 'real'} x{index};"
    term = expression.format(*(f"x{index}[point]" for index in range(len(kinds))))
    source = f"""
        data {{ {declarations["d"]} {declarations["i"]} }}
        parameters {{ vector[{count}] weight; {declarations["r"]} }}
        model {{ for (point in 1:{count}) if (weight[point] > 0) target += weight[point] * ({term}); }}"""
    data = {
        f"x{index}": columns[index].astype(int if kind == "i" else float).tolist()
        for index, kind in enumerate(kinds)
        if kind != "r"
    }
    module = compile_model(source, data, **options).jit_module
    indices = [index for index, kind in enumerate(kinds) if kind == "r"]

    def evaluate_range(start, stop):
        """Evaluate the points from `start` to `stop`, and bisect the range if one of them raises an error."""
        position = np.vstack([np.zeros(count), columns[indices]])
        position[0, start:stop] = 1
        workspace, gradient = module.create_workspace(), np.zeros(position.size)
        workspace[ERROR_SITE] = -1  # A numerical failure sets this, but not the status.
        module.call_entry_point("gradient", workspace, position.ravel(), gradient)
        if not workspace[STATUS] and workspace[ERROR_SITE] < 0:
            rows = gradient.reshape(position.shape).T[start:stop].tolist()
            return [Evaluation(row[0], dict(zip(indices, row[1:], strict=True)), False) for row in rows]
        if stop - start == 1:
            return [Evaluation(math.nan, {}, True)]
        middle = (start + stop) // 2
        return evaluate_range(start, middle) + evaluate_range(middle, stop)

    return evaluate_range(0, count)


class _Reference:
    """An mpmath function, with memoized values and finite differences at the working precision."""

    def __init__(self, function, kinds):
        self._function, self._kinds, self._values = function, kinds, {}

    def evaluate(self, point):
        """Return the value at `point`, or NaN where it is undefined or complex."""
        if point not in self._values:
            pairs = zip(self._kinds, point, strict=True)
            try:
                value = mpmath.mpmathify(
                    self._function(*(int(x) if kind == "i" else mpmath.mpf(x) for kind, x in pairs))
                )
            except ValueError, ZeroDivisionError:
                value = mpmath.nan
            self._values[point] = mpmath.nan if mpmath.im(value) else mpmath.re(value)
        return self._values[point]

    def differentiate(self, point, index, step_factor=1):
        """Return a one-sided difference quotient, from the other side at a boundary of the domain."""
        x = mpmath.mpf(point[index])
        relative_step = mpmath.mpf(10) ** (-0.35 * mpmath.mp.dps)
        step = step_factor * relative_step * (abs(x) or relative_step)
        for signed_step in (step, -step):
            shifted_value = self.evaluate(_replace_coordinate(point, index, x + signed_step))
            if mpmath.isfinite(shifted_value):
                return (shifted_value - self.evaluate(point)) / signed_step
        return mpmath.nan

    def compute_rounding_effect(self, function, point):
        """Return the sum of the changes in `function` when each real coordinate has a rounding error."""
        effect = 0
        for index, kind in enumerate(self._kinds):
            if kind != "i" and point[index] and math.isfinite(point[index]):
                # A tiny perturbation, scaled up, cannot cross a boundary or a discontinuity.
                perturbed = mpmath.mpf(point[index]) * (1 - mpmath.mpf(1e-6 * _ROUNDING_ERROR))
                change = abs(function(_replace_coordinate(point, index, perturbed)) - function(point))
                effect += 1e6 * change if mpmath.isfinite(change) else 0
        return effect


def _replace_coordinate(point, index, x):
    return (*point[:index], x, *point[index + 1 :])


def _is_accurate(actual, function, point, reference, relative, absolute):
    """Return whether `actual` is `function(point)`, within the tolerances and the effect of rounding."""
    expected = function(point)
    if actual == float(expected):
        return True
    if not (math.isfinite(actual) and mpmath.isfinite(expected)):
        return False
    excess = abs(actual - expected) - relative * abs(expected) - absolute - _UNDERFLOW_ERROR
    return excess <= 0 or excess <= reference.compute_rounding_effect(function, point)


def _describe_mismatch(actual, point, reference, tolerance, may_raise):
    """Return the description of the first error in the `Evaluation` `actual`, or None."""
    expected = float(reference.evaluate(point))
    if actual.is_error:
        is_allowed = math.isnan(expected) or expected == -math.inf or may_raise(*point)
        return None if is_allowed else f"raised an error, expected {expected!r}"
    if math.isnan(expected) and math.isnan(actual.value):
        return None
    if not _is_accurate(
        actual.value, reference.evaluate, point, reference, tolerance.relative, tolerance.absolute
    ):
        return f"value {actual.value!r}, expected {expected!r}"
    for index, partial in actual.gradient.items() if math.isfinite(expected) else ():
        x = abs(point[index])
        if math.isinf(x):
            continue

        def differentiate(at, index=index):
            return reference.differentiate(at, index)

        absolute = tolerance.gradient_absolute / ((x or 1) if tolerance.is_log_scale else max(x, 1))
        absolute += abs(expected) * 10 ** (2 - 0.65 * mpmath.mp.dps) / (x or 1)  # The reference's own error.
        if _is_accurate(partial, differentiate, point, reference, tolerance.gradient_relative, absolute):
            continue
        # At a kink or a vertical tangent, the difference quotient depends on the step. Only NaN is wrong.
        expected_partial, other_side = differentiate(point), reference.differentiate(point, index, -16)
        is_differentiable = abs(expected_partial - other_side) <= 1e-3 * abs(expected_partial) + absolute
        if is_differentiable or (math.isnan(partial) and mpmath.isfinite(expected_partial)):
            return f"partial derivative {index} is {partial!r}, expected {float(expected_partial)!r}"
    return None


def find_mismatches(
    expression,
    kinds,
    points,
    reference,
    tolerance=None,
    *,
    may_raise=lambda *_: False,
    digits=100,
    evaluate=evaluate_points,
    **options,
):
    """Return a description of each of `points` where `expression` or its gradient differs from `reference`.

    `reference` takes an mpf for each real and an int for each int, and runs with `digits` decimal digits. Its
    gradient is taken by finite differences, which use up 35% of the digits. Where it is NaN or complex, or
    raises ValueError or ZeroDivisionError, `expression` must be NaN or raise an error. Where it is -inf, or
    `may_raise(*point)` is true, `expression` may raise an error. `options` are passed to `evaluate`.
    """
    points = [tuple(point) for point in points]
    reference, tolerance = _Reference(reference, kinds), tolerance or Tolerance()
    evaluations = evaluate(expression, kinds, points, **options)
    with mpmath.workdps(digits):
        return [
            f"{expression.format(*point)}: {description}"
            for point, actual in zip(points, evaluations, strict=True)
            if (description := _describe_mismatch(actual, point, reference, tolerance, may_raise))
        ]


def assert_accurate(expression, kinds, points, reference, tolerance=None, **options):
    """Assert that `find_mismatches` finds none for these arguments."""
    mismatches = find_mismatches(expression, kinds, points, reference, tolerance, **options)
    assert not mismatches, "\n".join([f"{len(mismatches)} of {len(points)} points differ:", *mismatches[:8]])
