"""Special functions: the beta function, factorials, Lambert W, Owen's T and inverse cdfs."""

import math

from sledge.frontend.stan.types import MAX_INT

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, make_load, minimum, select, stop_gradient, to_int
from .. import formulas as f
from ..domains import COUNT, NONNEGATIVE, POSITIVE
from ..formulas import exp, lgamma, log, log1p, make_scipy_primitive, square
from ..stirling import compute_successor_difference, log_beta, log_binomial_coefficient, log_rising_factorial
from .scalars import binary_elementwise_builtin, check_arguments, register_elementwise


def _differentiate_owens_t(_: Expr, h: Expr, a: Expr) -> tuple[Expr, Expr]:
    """Return the partial derivatives of Owen's T function with respect to `h` and `a`."""
    partial_h = -0.5 * exp(f.standard_normal_lpdf(h)) * f.erf(math.sqrt(0.5) * a * h)
    return partial_h, exp(-0.5 * square(h) * (1 + square(a))) / (2 * math.pi * (1 + square(a)))


_binomial_coefficient = make_scipy_primitive("binom", lambda *_: (0, 0))  # called only with ints

register_elementwise(
    "inv_erfc", make_scipy_primitive("erfcinv", lambda x, _: (-0.5 * math.sqrt(math.pi) * exp(square(x)),))
)
register_elementwise(
    "std_normal_log_qf",
    make_scipy_primitive(
        "ndtri_exp", lambda z, _: (math.sqrt(0.5 * math.pi) * f.erfcx(-math.sqrt(0.5) * z),)
    ),
)
register_elementwise("owens_t", make_scipy_primitive("owens_t", _differentiate_owens_t), 2)


def _emit_log_beta(builder: IrBuilder, name: str, a: Expr, b: Expr) -> Expr:
    check_arguments(builder, name, alpha=(a, NONNEGATIVE), beta=(b, NONNEGATIVE))
    value = select((a + b).equals(math.inf), -math.inf, select((a + b).equals(0), math.inf, log_beta(a, b)))
    return f.attach_partials(value, (a, -f.digamma_difference(a, b)), (b, -f.digamma_difference(b, a)))


binary_elementwise_builtin("lbeta", "real, real -> real")(
    lambda builder, a, b: _emit_log_beta(builder, "lbeta", a, b)
)
binary_elementwise_builtin("beta", "real, real -> real")(
    lambda builder, a, b: exp(_emit_log_beta(builder, "beta", a, b))
)


def _lchoose(n: Expr, k: Expr) -> Expr:
    """Return the log binomial coefficient. Outside its domain, it is -inf for integers, or else NaN."""
    a, b = compute_successor_difference(n, k), k + 1
    smaller = minimum(a, b)
    outside_value = select(f.floor(n).equals(n) & f.floor(k).equals(k) & (n > -1), -math.inf, math.nan)
    is_infinite = n.equals(math.inf)
    # The coefficient grows like n^k.
    limit = select(k < math.inf, k * math.inf, math.nan)
    log_coefficient = select(is_infinite, limit, log_binomial_coefficient(n, k))
    inside_value = select(k.equals(0) | (k.equals(n) & ~is_infinite), 0.0, log_coefficient)
    return f.attach_partials(
        select(smaller < 0, outside_value, inside_value),
        (n, select(is_infinite, 0.0, f.digamma_difference(a, k))),
        (k, select(a < b, -1, 1) * f.digamma_difference(smaller, f.fabs(n - 2 * k))),
    )


register_elementwise("lchoose", _lchoose, 2)


@binary_elementwise_builtin("lmgamma", "int, real -> real")
def _lmgamma(builder: IrBuilder, n: Expr, x: Expr) -> Expr:
    """Return the log of the multivariate gamma function of dimension `n`."""
    check_arguments(builder, "lmgamma", n=(n, COUNT))
    return 0.25 * f.LOG_PI * n * (n - 1) + builder.emit_sum(n, lambda j: lgamma(x - 0.5 * j))


@binary_elementwise_builtin("choose", "int, int -> int")
def _choose(builder: IrBuilder, n: Expr, k: Expr) -> Expr:
    check_arguments(builder, "choose", n=(n, COUNT), k=(k, COUNT))
    coefficient = select(k > n, 0.0, f.round_half_away(_binomial_coefficient(n, k)))
    builder.reject_unless(coefficient <= MAX_INT, "choose({}, {}) is too large for an int; use lchoose", n, k)
    return to_int(coefficient)


def _register_factorial(name: str, direction: int) -> None:
    """Register the rising (`direction` 1) or falling (-1) factorial `name`."""

    @binary_elementwise_builtin(name, "real, int -> real")
    def emit_call(builder: IrBuilder, x: Expr, n: Expr) -> Expr:
        check_arguments(builder, name, n=(n, COUNT))
        product = builder.declare_scalar(1.0)
        with builder.emit_loop(n) as k:
            factor = x + direction * k
            # A zero factor also cancels a product that has overflowed.
            is_zero = factor.equals(0) & ~f.is_finite(make_load(product))
            builder.emit_store(product, select(is_zero, 0.0, make_load(product) * factor))
        return make_load(product)


_register_factorial("rising_factorial", 1)
_register_factorial("falling_factorial", -1)


def _compute_log_gamma_ratio(top: Expr, bottom: Expr, difference: Expr) -> tuple[Expr, Expr]:
    """Return the differences of lgamma and of digamma at `top` and `bottom`, given `top` - `bottom`."""
    sign, smaller = select(difference < 0, -1.0, 1.0), select(difference < 0, top, bottom)
    distance = select(difference < 0, -difference, difference)
    is_direct = (smaller <= 0) | (top + bottom).equals(math.inf)
    return (
        select(is_direct, lgamma(top) - lgamma(bottom), sign * log_rising_factorial(smaller, distance)),
        select(is_direct, f.digamma(top) - f.digamma(bottom), sign * f.digamma_difference(smaller, distance)),
    )


@binary_elementwise_builtin("log_rising_factorial", "real, real -> real")
def _log_rising_factorial(builder: IrBuilder, x: Expr, n: Expr) -> Expr:
    check_arguments(builder, "log_rising_factorial", x=(x, POSITIVE))
    value, partial_x = _compute_log_gamma_ratio(x + n, x, n)
    return f.attach_partials(value, (x, partial_x), (n, f.digamma(x + n)))


@binary_elementwise_builtin("log_falling_factorial", "real, real -> real")
def _log_falling_factorial(builder: IrBuilder, x: Expr, n: Expr) -> Expr:
    check_arguments(builder, "log_falling_factorial", x=(x, POSITIVE))
    bottom = compute_successor_difference(x, n)
    value, partial_x = _compute_log_gamma_ratio(x + 1, bottom, n)
    return f.attach_partials(value, (x, partial_x), (n, f.digamma(bottom)))


def _lambert_w(x: Expr, branch: int, initial_guess: Expr) -> Expr:
    """Solve w exp(w) = `x` on the principal (`branch` 1) or lower (-1) branch by Fritsch's iteration.

    Near the branch point -1/e, use its series expansion. Only the last iteration is differentiated, which
    gives the exact derivative at convergence.
    """
    root = branch * f.sqrt(2 * (math.e * x + 1))
    branch_point_series = f.evaluate_polynomial((-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280), root)
    w = select(x < -0.25, branch_point_series, initial_guess)
    for _ in range(3):
        w = stop_gradient(w)
        residual = log(x / w) - w
        q = 2 * (1 + w) * (1 + w + 2 / 3 * residual)
        w = w * (1 + residual / (1 + w) * (q - residual) / (q - 2 * residual))
    return select(f.fabs(root) < 0.01, branch_point_series, w)


def _lambert_w0(x: Expr) -> Expr:
    w = _lambert_w(x, 1, log1p(x) * (1 - log1p(log1p(x)) / (2 + log1p(x))))
    return select(f.fabs(x) < 1e-9, x * (1 - x), select(x.equals(math.inf), x, w))


def _lambert_wm1(x: Expr) -> Expr:
    log_log = log(-log(-x))
    return select(x.equals(0), -math.inf, _lambert_w(x, -1, log(-x) - log_log + log_log / log(-x)))


register_elementwise("lambert_w0", _lambert_w0)
register_elementwise("lambert_wm1", _lambert_wm1)
