"""An mpmath reference for each built-in function that rounds, with the range of each argument."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import mpmath as mp
import numpy as np

from tests.stdlib.accuracy import (
    Tolerance,
    draw_positive,
    draw_probability,
    draw_real,
    draw_signed,
    sample_points,
)
from tests.stdlib.continuous_references import compute_beta_tails, compute_gamma_tails

INF = math.inf


@dataclass(frozen=True)
class Range:
    """The values of one argument: random ones from `generate`, and the exact `edges`."""

    generate: Callable
    edges: tuple = ()
    kind: str = "r"

    def with_edges(self, *edges):
        return Range(self.generate, self.edges + edges, self.kind)


COORDINATE = Range(draw_real, (0.0,))
NONZERO = Range(lambda rng: draw_real(rng) if rng.random() < 0.5 else draw_signed(rng), (1.0, -1.0))
REAL = NONZERO.with_edges(0.0)
EXTENDED = REAL.with_edges(INF, -INF)
LOG_DENSITY = REAL.with_edges(-INF)
POSITIVE = Range(draw_positive, (1.0,))
NONNEGATIVE = POSITIVE.with_edges(0.0)
NEGATIVE = Range(lambda rng: -draw_positive(rng), (0.0, -INF))
PROBABILITY = Range(draw_probability, (0.0, 0.5, 1.0))
CORRELATION = Range(lambda rng: math.tanh(draw_real(rng) / 2), (-1.0, 0.0, 1.0))
MODERATE = Range(lambda rng: math.exp(draw_real(rng) / 8), (1.0,))
SCALE = Range(draw_positive)
ORDER = Range(lambda rng: int(rng.integers(40)), (0, 1), "i")
NONINTEGER = Range(lambda rng: draw_positive(rng) if rng.random() < 0.6 else draw_real(rng), (1.0, 2.0))
BELOW_ONE = Range(
    lambda rng: draw_probability(rng) * (1 - 1e-15) if rng.random() < 0.5 else -draw_positive(rng), (0.0,)
)

RELATIVE = Tolerance(1e-12, 0, 1e-10, 0)
"""For a function whose value and gradient keep their relative precision, however small they are."""
ABSOLUTE = Tolerance(1e-11, 1e-13, 1e-9, 1e-12)
LOG_SCALE = Tolerance(1e-11, 1e-13, 1e-9, 1e-12, is_log_scale=True)
SPECIAL = Tolerance(1e-9, 0, 1e-7, 1e-10, is_log_scale=True)


@dataclass(frozen=True)
class Case:
    """A Stan expression, where `{n}` is an argument from `ranges[n]`, and its mpmath `reference`."""

    expression: str
    ranges: tuple
    reference: Callable
    tolerance: Tolerance = RELATIVE
    extra_points: tuple = ()
    options: dict = field(default_factory=dict)
    """Keyword arguments of `find_mismatches`."""
    cost: int = 1
    """The divisor of the number of random points, for a slow reference."""

    @property
    def kinds(self):
        return "".join(argument.kind for argument in self.ranges)

    def make_points(self, count, seed):
        """Return random points, each edge beside random arguments, and combinations of edges."""
        generators, rng = [argument.generate for argument in self.ranges], np.random.default_rng(seed + 1)
        points = sample_points(generators, max(count // self.cost, 4), seed)
        for index, argument in enumerate(self.ranges):
            for edge in argument.edges:
                points.append(
                    tuple(edge if i == index else generate(rng) for i, generate in enumerate(generators))
                )
        if len(self.ranges) == 2:
            points += itertools.product(*(argument.edges for argument in self.ranges))
        return [*points, *self.extra_points]


def make_cases(ranges, references, tolerance=RELATIVE, **settings):
    """Return a case for each item of `references`. A key is an expression, or the name of a function."""
    arguments = ", ".join(f"{{{index}}}" for index in range(len(ranges)))
    return [
        Case(key if "{" in key else f"{key}({arguments})", tuple(ranges), reference, tolerance, **settings)
        for key, reference in references.items()
    ]


CASES = []


def add_cases(*arguments, **settings):
    CASES.extend(make_cases(*arguments, **settings))


def compute_exp(x):
    """Return exp(`x`), or its limit where mpmath would need an exponent with millions of digits."""
    return mp.exp(x) if abs(x) < 1e30 else mp.inf if x > 0 else mp.mpf(0)


def compute_inv_logit(x):
    return 1 / (1 + compute_exp(-x))


def compute_log1m_exp(x):
    return mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-mp.exp(x))


def compute_log_sum_exp(*terms):
    largest = max(terms)
    return largest + mp.log(sum(mp.exp(x - largest) for x in terms)) if mp.isfinite(largest) else largest


def compute_log_abs_gamma(x):
    return mp.inf if mp.mp.isnpint(x) else mp.re(mp.loggamma(x))


def compute_log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b) if a and b else mp.inf


def compute_log_normal_cdf(z):
    return mp.log(mp.ncdf(z)) if z < 0 else mp.log1p(-mp.ncdf(-z))


def compute_normal_quantile(log_p):
    """Invert the normal log cdf by Newton's method."""
    if log_p in (0, -mp.inf):
        return mp.inf if log_p == 0 else -mp.inf
    if log_p > -0.69:
        return -compute_normal_quantile(compute_log1m_exp(log_p))
    z = -mp.sqrt(max(-2 * log_p - 2, 0))
    for _ in range(12):
        log_cdf = compute_log_normal_cdf(z)
        z -= (log_cdf - log_p) * mp.exp(log_cdf) / mp.npdf(z)
    return mp.chop(z, 1e-90)


def compute_owens_t(h, a):
    """Integrate the definition, over the interval where the integrand is not negligible."""
    limit = min(abs(a), 14 / abs(h)) if h else abs(a)
    angle = mp.atan(limit)
    breaks = [0, *(mp.atan(limit / k) / angle for k in (1000, 30, 5)), 1] if angle else [0, 1]
    integral = mp.quad(lambda u: mp.exp(-((h * mp.tan(angle * u)) ** 2) / 2), breaks)
    return mp.sign(a) * angle * mp.exp(-h * h / 2) * integral / (2 * mp.pi)


def compute_log_bessel_i(v, z):
    """Return log I_v(z), from Poisson's integral by Laplace's method where mpmath's series is too long."""
    if v < 300 or z < v**0.5:
        return mp.log(mp.besseli(v, z))
    exponent = v - 0.5
    mode = z / (exponent + mp.hypot(exponent, z))
    width = (1 - mode**2) / mp.sqrt(2 * exponent * (1 + mode**2))

    def compute_log_integrand(t):
        return z * t + exponent * mp.log1p(-t * t)

    peak, nodes = compute_log_integrand(mode), [mode + width * k / 2 for k in range(-40, 30)]
    integral = width / 2 * sum(mp.exp(compute_log_integrand(t) - peak) for t in nodes if abs(t) < 1)
    return v * mp.log(z / 2) - mp.loggamma(v + 0.5) - mp.log(mp.pi) / 2 + peak + mp.log(integral)


# Elementary functions.
add_cases(
    [EXTENDED],
    {
        "abs({0}) + fabs({0})": lambda x: 2 * abs(x),
        "square": lambda x: x * x,
        "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
        "exp": mp.exp,
        "exp2": lambda x: 2**x,
        "expm1": mp.expm1,
        "log1p": mp.log1p,
        "log1m": lambda x: mp.log1p(-x),
        "log1p_exp": lambda x: mp.log1p(mp.exp(x)),
        "inv_logit": compute_inv_logit,
        "log_inv_logit": lambda x: -mp.log1p(mp.exp(-x)),
        "log1m_inv_logit": lambda x: -mp.log1p(mp.exp(x)),
        "inv_cloglog": lambda x: -mp.expm1(-mp.exp(min(x, 10))),
        **{
            name: getattr(mp, name) for name in ("sin", "cos", "tan", "atan", "sinh", "cosh", "asinh", "erfc")
        },
    },
)
add_cases(
    [EXTENDED],
    {
        "tanh": mp.tanh,
        "erf": mp.erf,
        "Phi": mp.ncdf,
        "Phi_approx": lambda x: compute_inv_logit(0.07056 * x**3 + 1.5976 * x),
    },
    Tolerance(1e-12, 0, 1e-10, 1e-40),
)
add_cases([NONZERO.with_edges(INF)], {"inv": lambda x: 1 / x, "inv_square": lambda x: x**-2})
add_cases(
    [NONNEGATIVE.with_edges(INF, -1.0)],
    {
        "sqrt": mp.sqrt,
        "log": mp.log,
        "log2": lambda x: mp.log(x, 2),
        "log10": mp.log10,
        "acosh": mp.acosh,
        "inv_sqrt": lambda x: 1 / mp.sqrt(x) if x else mp.inf,
    },
)
add_cases([CORRELATION], {name: getattr(mp, name) for name in ("asin", "acos", "atanh")})
add_cases([NEGATIVE], {"log1m_exp": compute_log1m_exp})
add_cases([PROBABILITY], {"logit": lambda p: mp.log(p) - mp.log(1 - p)})
add_cases(
    [Range(lambda rng: int(rng.integers(2)), (0, 1), "i"), PROBABILITY],
    {"binary_log_loss": lambda y, p: -mp.log(p if y else 1 - p)},
)
add_cases([REAL, Range(lambda rng: int(rng.integers(-1100, 900)), (0, -5000), "i")], {"ldexp": mp.ldexp})
add_cases(
    [REAL, REAL],
    {
        "hypot": mp.hypot,
        "fdim": lambda a, b: max(a - b, 0),
        "subtract(add({0}, {1}), multiply({0}, {1}))": lambda a, b: a + b - a * b,
    },
)
add_cases([REAL, NONZERO], {"divide({0}, {1}) + elt_divide({0}, {1})": lambda a, b: 2 * a / b})
add_cases([NONZERO, REAL], {"atan2": mp.atan2})
add_cases([POSITIVE, SCALE], {"fmod": mp.fmod})
add_cases([REAL, REAL, REAL], {"fma({0}, {1}, {2}) + elt_multiply({0}, {1})": lambda a, b, c: 2 * a * b + c})
add_cases([NONNEGATIVE, REAL], {"pow": lambda x, y: x**y if x or y >= 0 else mp.inf})
add_cases([NONNEGATIVE], {"{0} ^ 2.5 + {0} ^ 0.5 + {0} ^ 3": lambda x: x**2.5 + x**0.5 + x**3})
add_cases(
    [REAL, NONNEGATIVE],
    dict.fromkeys(("lmultiply", "multiply_log"), lambda a, b: a * mp.log(b) if a or b else 0),
)

# Arithmetic on the log scale.
add_cases([EXTENDED, EXTENDED], {"log_sum_exp": compute_log_sum_exp}, ABSOLUTE)
add_cases(
    [REAL, LOG_DENSITY],
    {
        "log_diff_exp": lambda a, b: a + compute_log1m_exp(b - a) if a >= b else mp.nan,
        "log_inv_logit_diff": lambda a, b: (
            compute_log1m_exp(b - a) - mp.log1p(mp.exp(-a)) - mp.log1p(mp.exp(b)) if a >= b else mp.nan
        ),
    },
    ABSOLUTE,
)
add_cases(
    [PROBABILITY, COORDINATE.with_edges(-INF), COORDINATE.with_edges(-INF)],
    {"log_mix": lambda w, a, b: mp.log(w * mp.exp(a) + (1 - w) * mp.exp(b))},
    ABSOLUTE,
    extra_points=[(w, a, -a) for w in (0.0, 1.0) for a in (-30.0, 0.0, 2.0)]
    + [(0.0, -2e3, 0.0), (1.0, 0.0, -INF)],
)

# The gamma function and its relatives.
add_cases([NONINTEGER], {"lgamma": compute_log_abs_gamma, "digamma": mp.digamma}, ABSOLUTE)
add_cases([NONINTEGER], {"tgamma": mp.gamma, "trigamma": lambda x: mp.psi(1, x)}, cost=2)
add_cases([NONNEGATIVE, NONNEGATIVE], {"lbeta": compute_log_beta}, Tolerance(1e-12, 1e-13, 1e-12, 0))
add_cases([POSITIVE, POSITIVE], {"beta": lambda a, b: mp.exp(compute_log_beta(a, b))})
add_cases(
    [POSITIVE, Range(NONINTEGER.generate, (-1.0, 0.0, 1.0))],
    {
        "log_rising_factorial": lambda x, n: compute_log_abs_gamma(x + n) - mp.loggamma(x),
        "log_falling_factorial({0}, -{1})": lambda x, n: (
            mp.loggamma(x + 1) - compute_log_abs_gamma(x + 1 + n)
        ),
    },
    ABSOLUTE,
    extra_points=[(math.exp(39), 3.0), (1e17, 1e17), (1e17, -1e17 + 64), (1e17, -3.0)],
)
for _kind in "ri":
    add_cases(
        [NONNEGATIVE, NONNEGATIVE if _kind == "r" else ORDER],
        {
            "lchoose": lambda n, k: (
                mp.loggamma(n + 1) - mp.loggamma(k + 1) - compute_log_abs_gamma(n - k + 1)
                if k < n + 1 or (mp.isint(n) and mp.isint(k))
                else mp.nan
            )
        },
        ABSOLUTE,
        extra_points=[(1e-17, 1), (4.0, 6), (1e17, 3)],
    )
add_cases(
    [
        Range(lambda rng: int(rng.integers(1, 5)), (1,), "i"),
        Range(lambda rng: 1.5 + draw_positive(rng) + 1e-9),
    ],
    {"lmgamma": lambda n, x: n * (n - 1) * mp.log(mp.pi) / 4 + sum(mp.loggamma(x - j / 2) for j in range(n))},
    ABSOLUTE,
)
add_cases(
    [REAL.with_edges(3.0, -3.0), Range(lambda rng: int(rng.integers(12)), (0, 5), "i")],
    {
        "rising_factorial": lambda x, n: mp.fprod(x + k for k in range(n)),
        "falling_factorial": lambda x, n: mp.fprod(x - k for k in range(n)),
    },
)

# The incomplete gamma and beta functions.
_SHAPE = Range(lambda rng: math.exp(rng.uniform(-3, 2.5)))
_TAIL_SETTINGS = {"cost": 4, "options": {"digits": 60}}
add_cases(
    [POSITIVE, SCALE],
    {
        "gamma_p": lambda a, z: mp.exp(compute_gamma_tails(a, z)[0]),
        "gamma_q": lambda a, z: mp.exp(compute_gamma_tails(a, z)[1]),
    },
    SPECIAL,
    extra_points=[(1e16, 1.00000001e16), (30.0, 25.0)],
    **_TAIL_SETTINGS,
)
add_cases(
    [POSITIVE, POSITIVE, Range(lambda rng: draw_probability(rng) * (1 - 1e-15))],
    {"inc_beta": lambda a, b, x: mp.exp(compute_beta_tails(a, b, x, 1 - x)[0])},
    SPECIAL,
    extra_points=[(1e15, 3e15, 0.25000001), (30.0, 25.0, 0.5)],
    **_TAIL_SETTINGS,
)
add_cases(
    [POSITIVE, PROBABILITY],
    {
        "inv_inc_beta({0}, 1, {1})": lambda a, p: p ** (1 / a) if p <= 1 else mp.nan,
        "inv_inc_beta(1, {0}, {1})": lambda b, p: -mp.expm1(mp.log1p(-p) / b) if p >= 0 else mp.nan,
    },
    SPECIAL,
)
add_cases(
    [*[Range(lambda rng: math.exp(rng.uniform(0, 10)))] * 2, Range(lambda rng: draw_probability(rng) * 0.99)],
    {"inc_beta({0}, {1}, inv_inc_beta({0}, {1}, {2}))": lambda a, b, p: p},
    SPECIAL,
)

# Other special functions.
add_cases(
    [PROBABILITY],
    {
        "inv_Phi({0}) + std_normal_qf({0})": lambda p: (
            2 * compute_normal_quantile(mp.log(p)) if p <= 1 else mp.nan
        ),
        "inv_erfc": lambda p: -compute_normal_quantile(mp.log(p / 2)) / mp.sqrt(2),
    },
    cost=4,
    options={"digits": 60},
)
add_cases([NEGATIVE], {"std_normal_log_qf": compute_normal_quantile}, SPECIAL, cost=2, options={"digits": 70})
add_cases([REAL, REAL], {"owens_t": compute_owens_t}, SPECIAL, cost=10, options={"digits": 30})
add_cases(
    [
        Range(
            lambda rng: draw_positive(rng) if rng.random() < 0.5 else -0.3678 * draw_probability(rng),
            (0.0, INF),
        )
    ],
    {"lambert_w0": mp.lambertw},
)
add_cases([Range(lambda rng: -0.3678 * draw_probability(rng))], {"lambert_wm1": lambda x: mp.lambertw(x, -1)})
add_cases([ORDER, REAL], {"bessel_first_kind": mp.besselj, "modified_bessel_first_kind": mp.besseli}, SPECIAL)
add_cases(
    [ORDER, POSITIVE],
    {"bessel_second_kind": mp.bessely, "modified_bessel_second_kind": mp.besselk},
    SPECIAL,
    cost=6,
    options={"digits": 40},
)
add_cases(
    [NONNEGATIVE.with_edges(-0.5, -1.0), POSITIVE],
    {"log_modified_bessel_first_kind": compute_log_bessel_i},
    Tolerance(1e-11, 1e-13, 1e-9, 1e-12, is_log_scale=True),
    extra_points=[(0.0, 29.9), (0.0, 30.1), (20.0, 22.0), (21.0, 22.0), (30.0, 1.0), (1e9, 1e9), (2.0, 0.0)],
)
add_cases([REAL, BELOW_ONE], {"hypergeometric_1F0": lambda a, z: mp.exp(-a * mp.log1p(-z))})
_SERIES_PARAMETER = Range(
    lambda rng: MODERATE.generate(rng) * (1 if rng.random() < 0.8 else -1), (0.0, -2.0, 1e-17)
)
_SERIES_SETTINGS = {"cost": 3, "options": {"digits": 70}}
add_cases(
    [_SERIES_PARAMETER, _SERIES_PARAMETER, MODERATE.with_edges(-2.5), BELOW_ONE.with_edges(-1.0)],
    {"hypergeometric_2F1": mp.hyp2f1},
    SPECIAL,
    extra_points=[(0.5, 1.0, 2.0, 1 - 1e-12), (30.0, 40.0, 2.0, -0.9), (1e-17, 90.0, 1.0, 0.9)],
    **_SERIES_SETTINGS,
)
add_cases(
    [_SERIES_PARAMETER, MODERATE.with_edges(-2.5), REAL],
    {
        "hypergeometric_pFq([{0}], [{1}], {2})": mp.hyp1f1,
        "hypergeometric_pFq(zeros_vector(0), [{1}], {2}) + 0 * {0}": lambda _, b, z: mp.hyp0f1(b, z),
    },
    SPECIAL,
    extra_points=[
        (1.5, 2.5, -50.0),
        (0.0, 2.5, -50.0),
        (1e-17, 2.5, 100.0),
        (1.0, -200.5, 100.0),
        (2.0, 3.0, -400.0),
    ],
    **_SERIES_SETTINGS,
)
add_cases(
    [_SERIES_PARAMETER, MODERATE, Range(lambda rng: rng.uniform(-0.9, 0.9), (0.0, -3.0))],
    {
        "hypergeometric_3F2([{0}, 2, 0.5], [{1}, 3.3], {2})": lambda a, b, z: mp.hyp3f2(a, 2, 0.5, b, 3.3, z),
    },
    SPECIAL,
    **_SERIES_SETTINGS,
)
add_cases(
    [_SERIES_PARAMETER, MODERATE, Range(lambda rng: 5 * draw_real(rng), (0.0,))],
    {"hypergeometric_pFq([{0}, 0.7], [{1}, 3.2], {2})": lambda a, b, z: mp.hyp2f2(a, 0.7, b, 3.2, z)},
    SPECIAL,
    **_SERIES_SETTINGS,
)
add_cases(
    [_SHAPE.with_edges(0.0), _SHAPE, _SHAPE],
    {
        # A parameter that is in both lists cancels, which leaves a 2F1.
        f"hypergeometric_3F2([{{0}}, {{1}}, 2.5], [2.5, {{0}} + {{1}} + {{2}}], {z})": (
            lambda a, b, excess, z=z: mp.hyp2f1(a, b, a + b + excess, z)
        )
        for z in (1, -1)
    },
    SPECIAL,
    **_SERIES_SETTINGS,
)
add_cases(
    [_SHAPE, _SHAPE, _SHAPE, Range(lambda rng: 1 - math.exp(rng.uniform(-36, -5)))],
    {"hypergeometric_3F2([{0}, {1}, 2.5], [2.5, {2}], {3})": mp.hyp2f1},
    SPECIAL,
    **_SERIES_SETTINGS,
)

# Reductions.
_VECTOR = "[{0}, {1}, {2}]'"
_NEARLY_EQUAL = [(x, x, x) for x in (0.0, 0.1, 1e17 / 3)] + [(1e9, 1e9 + 1e-6, 1e9 - 3e-6)]


def compute_variance(*elements):
    return sum((a - b) ** 2 for a, b in itertools.combinations(elements, 2)) / 6


add_cases(
    [REAL] * 3,
    {
        f"sum({_VECTOR}) + mean({_VECTOR}) + cumulative_sum({_VECTOR})[3]": lambda *x: sum(x) * 7 / 3,
        f"prod({_VECTOR})": lambda *x: mp.fprod(x),
        f"variance({_VECTOR})": compute_variance,
        f"sd({_VECTOR})": lambda *x: mp.sqrt(compute_variance(*x)),
        f"norm1({_VECTOR}) + norm2({_VECTOR})": lambda *x: mp.norm(x, 1) + mp.norm(x, 2),
        f"dot_self({_VECTOR}) + dot_product({_VECTOR}, {_VECTOR})": lambda *x: 2 * mp.fdot(x, x),
        "distance([{0}, {1}], [{2}, 0]) + squared_distance({0}, {1})": lambda a, b, c: (
            mp.hypot(a - c, b) + (a - b) ** 2
        ),
        f"quantile({_VECTOR}, 0.3)": lambda *x: mp.fdot(sorted(x), (0.4, 0.6, 0)),
    },
    Tolerance(1e-12, 1e-60, 1e-10, 1e-25),
    extra_points=_NEARLY_EQUAL,
    cost=2,
)
add_cases(
    [REAL, LOG_DENSITY, LOG_DENSITY],
    {
        f"log_sum_exp({_VECTOR})": compute_log_sum_exp,
        f"softmax({_VECTOR})[2]": lambda *x: mp.exp(x[1] - compute_log_sum_exp(*x)),
        f"log_softmax({_VECTOR})[1]": lambda *x: x[0] - compute_log_sum_exp(*x),
    },
    Tolerance(1e-11, 1e-14, 1e-9, 1e-14, is_log_scale=True),
    extra_points=_NEARLY_EQUAL,
)
