"""Logarithms of the regularized incomplete beta and gamma functions, with exact partial derivatives.

The gamma function is the limit of the beta function as the second shape grows, so one algorithm serves both.
It swaps the shapes if `x` is above the bulk, and then computes log I_x(a, b) by one of three methods:

- For a tiny `a`, a power series. It keeps the relative precision of log I, which the complement needs.
- In the bulk of two large shapes, quadrature. The continued fraction would take too many terms.
- Otherwise DiDonato and Morris's continued fraction, which takes at most about 100 terms.
"""

import math
from dataclasses import dataclass

from ..ir.builder import IrBuilder
from ..ir.expressions import (
    Expr,
    Operand,
    as_expr,
    keep_gradient_only,
    make_load,
    maximum,
    select,
    stop_gradient,
    sum_exprs,
    to_real,
)
from . import formulas as f
from .dual_numbers import Dual, DualVariables
from .formulas import exp, log, log1p
from .quadrature import TWO_POINT_NODES, emit_quadrature_loop
from .saddle_point import LogKernel, compute_log_ratio, evaluate_beta_kernel, evaluate_gamma_kernel
from .tail_probabilities import (
    LogTails,
    clamp_tails_to_support,
    derive_tails_from_lccdf,
    derive_tails_from_smaller,
    swap_tails,
)

_MAX_SERIES_SHAPE = 1e-3
_SERIES_TERMS = 56
"""The ratio of successive terms is at most about 1/2."""
_MIN_QUADRATURE_CURVATURE = 1e3
_MAX_QUADRATURE_Z_SCORE = 3
_MAX_FRACTION_TERMS = 1000
_INFINITE_SHAPE = 1e100
"""The second shape of the beta function that equals the gamma function."""


@dataclass(frozen=True)
class _Arguments:
    """The arguments of I_x(a, b), with y = 1 - x. The tangents are derivatives with respect to shapes."""

    a: Dual
    b: Dual
    x: Expr
    y: Expr
    b_times_x: Dual
    a_times_y: Dual

    @property
    def deficit(self) -> Dual:
        """a - (a + b) x, which is positive below the mean."""
        return self.a_times_y - self.b_times_x

    @property
    def curvature(self) -> Expr:
        """a y^2 + b x^2. In the bulk, it is the variance of `deficit`."""
        return self.a_times_y.value * self.y + self.b_times_x.value * self.x

    def make_constant(self, value: Operand) -> Dual:
        return Dual(to_real(value), (as_expr(0.0),) * len(self.a.tangents))

    def make_dual(self, value: Expr, a_partial: Expr, b_partial: Expr) -> Dual:
        """Return `value` with the tangents that follow from its partial derivatives."""
        pairs = zip(self.a.tangents, self.b.tangents, strict=True)
        return Dual(value, tuple(da * a_partial + db * b_partial for da, db in pairs))


def _compute_log(x: Dual) -> Dual:
    return Dual(log(x.value), tuple(tangent / x.value for tangent in x.tangents))


def _emit_continued_fraction(builder: IrBuilder, arguments: _Arguments) -> Dual:
    """Emit log(I / kernel) by Steed's algorithm for the continued fraction."""
    a, x, y, b_times_x, deficit = (
        arguments.a,
        arguments.x,
        arguments.y,
        arguments.b_times_x,
        arguments.deficit,
    )
    state = DualVariables(
        builder, a * (a + 1).invert() * (deficit + 1), *map(arguments.make_constant, (0.0, 1.0))
    )
    term_index, error, error_scale = (builder.declare_scalar(value) for value in (1.0, math.inf, 1.0))
    fraction, ratio, scale = state.load_values()
    m = make_load(term_index)
    with builder.emit_while(make_load(error) > 1e-16 * fraction.value):
        message = "the incomplete beta function does not converge for the shapes {} and {}"
        builder.reject_unless_accurate(m < _MAX_FRACTION_TERMS, message, a.value, arguments.b.value)
        inverse, vanishing_factor = (a + (2 * m - 1)).invert(), b_times_x - m * x
        cofactor = (a + (m - 1)) * inverse * (((a + (m - 1)) * x + b_times_x) * inverse) * m
        numerator = cofactor * vanishing_factor
        denominator = (vanishing_factor * inverse + 1) * m + (a + m) * (a + (2 * m + 1)).invert() * (
            deficit + (1 + m * (1 + y))
        )
        next_ratio = (denominator + numerator * ratio).invert()
        term = numerator * next_ratio * scale
        # The fraction terminates at an integer b, but its derivative does not.
        factor_bound = maximum(f.fabs(vanishing_factor.value), x if a.tangents else 0.0)
        builder.emit_store(
            error, f.fabs(cofactor.value * next_ratio.value * make_load(error_scale)) * factor_bound
        )
        builder.emit_store(error_scale, make_load(error) * next_ratio.value)
        state.store_values(fraction + term, next_ratio, -(term * next_ratio))
        builder.emit_accumulate(term_index, 1)
    return -_compute_log(fraction)


def _emit_bulk_integral(builder: IrBuilder, arguments: _Arguments) -> Dual:
    """Emit log(I / kernel), the log of the integral of (1 - y w)^(a - 1) (1 + x w)^(b - 1) over w > 0."""
    x, y = arguments.x, arguments.y
    integral, a_partial, b_partial = (builder.declare_scalar(0.0) for _ in range(3))
    # The integrand is negligible after ten standard deviations.
    with emit_quadrature_loop(builder, 10 / f.sqrt(arguments.curvature)) as node:
        w = node.offset
        a_remainder, b_remainder = f.log1pmx(-y * w), f.log1pmx(x * w)
        term = node.weight * exp(
            (arguments.a.value - 1) * a_remainder
            + (arguments.b.value - 1) * b_remainder
            - (arguments.deficit.value + (x - y)) * w
        )
        builder.emit_accumulate(integral, term)
        builder.emit_accumulate(a_partial, term * (a_remainder - y * w))
        builder.emit_accumulate(b_partial, term * (b_remainder + x * w))
    return _compute_log(arguments.make_dual(*map(make_load, (integral, a_partial, b_partial))))


def _emit_power_series(builder: IrBuilder, arguments: _Arguments) -> Dual:
    """Emit log I for a tiny a, as a sum of terms that each vanish with a."""
    state = DualVariables(builder, *map(arguments.make_constant, (0.0, 1.0)))
    series, term = state.load_values()
    with builder.emit_loop(_SERIES_TERMS) as index:
        n = to_real(index + 1)
        next_term = term * (-arguments.b_times_x * (1 / n) + arguments.x)
        state.store_values(series + next_term * (arguments.a + n).invert(), next_term)
    a, b, correction = arguments.a.value, arguments.b.value, arguments.a * series
    log_x = log(arguments.b_times_x.value) - log(b)
    # Each difference of lgamma over an interval of length a is an integral of digamma.
    mean_digamma = 0.5 * sum_exprs(f.digamma(1 + b + a * t) - f.digamma(1 + a * t) for t in TWO_POINT_NODES)
    log_prefactor = arguments.make_dual(
        a * (log_x + mean_digamma) - log1p(a / b),
        log_x + f.digamma(a + b) - f.digamma(1 + a),
        f.digamma_difference(b, a),
    )
    return log_prefactor + Dual(log1p(correction.value), _compute_log(correction + 1).tangents)


def _emit_tails(
    builder: IrBuilder, kernel: LogKernel, shapes: tuple[Expr, Expr], *coordinates: Expr, log_odds: Expr
) -> LogTails:
    """Emit the log tails of the beta distribution with `shapes`, for `coordinates` x, y, b x and a y.

    The gradient with respect to x flows through `log_odds`, which is log(x / y) plus a constant.
    """
    a, b, x, y, b_times_x, a_times_y = map(stop_gradient, (*shapes, *coordinates))
    active_indices = [index for index, shape in enumerate(shapes) if not shape.is_data_only]

    def make_dual(value: Expr, *partials: Operand) -> Dual:
        return Dual(stop_gradient(value), tuple(stop_gradient(to_real(partials[i])) for i in active_indices))

    is_lower = builder.emit_temporary(a_times_y - b_times_x > x - y)

    def orient_pair(first: Dual, second: Dual) -> list[Dual]:
        def select_dual(if_lower: Dual, if_upper: Dual) -> Dual:
            pairs = zip(if_lower.tangents, if_upper.tangents, strict=True)
            return Dual(
                select(is_lower, if_lower.value, if_upper.value),
                tuple(select(is_lower, *pair) for pair in pairs),
            )

        return DualVariables(builder, select_dual(first, second), select_dual(second, first)).load_values()

    oriented_a, oriented_b = orient_pair(make_dual(a, 1, 0), make_dual(b, 0, 1))
    oriented_x, oriented_y = orient_pair(Dual(x, ()), Dual(y, ()))
    products = orient_pair(make_dual(b_times_x, 0, x), make_dual(a_times_y, y, 0))
    arguments = _Arguments(oriented_a, oriented_b, oriented_x.value, oriented_y.value, *products)
    (log_kernel,) = DualVariables(builder, make_dual(kernel.value, *kernel.shape_partials)).load_values()
    # The log tail, and log(tail / kernel), whose negative is the log of the derivative by `log_odds`.
    result = DualVariables(builder, arguments.make_constant(0.0), Dual(as_expr(0.0), ()))
    has_tiny_shape = (is_lower & (a < _MAX_SERIES_SHAPE)) | (~is_lower & (b < _MAX_SERIES_SHAPE))
    is_in_bulk = (
        (a > _MIN_QUADRATURE_CURVATURE)
        & (b > _MIN_QUADRATURE_CURVATURE)
        & (f.square(arguments.deficit.value) < _MAX_QUADRATURE_Z_SCORE**2 * arguments.curvature)
    )
    with builder.emit_if(has_tiny_shape, is_rare=True):
        log_tail = _emit_power_series(builder, arguments)
        result.store_values(log_tail, Dual(log_tail.value - log_kernel.value, ()))
    for condition, emit_log_ratio in (
        (is_in_bulk, _emit_bulk_integral),
        (~(has_tiny_shape | is_in_bulk), _emit_continued_fraction),
    ):
        with builder.emit_if(condition, is_rare=condition is is_in_bulk):
            log_ratio = emit_log_ratio(builder, arguments)
            result.store_values(log_kernel + log_ratio, Dual(log_ratio.value, ()))
    log_tail, log_ratio = result.load_values()
    return derive_tails_from_smaller(
        is_lower,
        f.attach_partials(
            log_tail.value,
            *zip((shapes[index] for index in active_indices), log_tail.tangents, strict=True),
            (log_odds, select(is_lower, 1.0, -1.0) * exp(-log_ratio.value)),
        ),
    )


def _attach_endpoint_gradient(log_tail: Expr, distance: Expr, shape: Expr, density: Operand) -> Expr:
    """Give `log_tail` the slope -`density` at an endpoint, where `distance` is 0, if `shape` is 1."""
    return log_tail - keep_gradient_only(
        select(distance.equals(0) & shape.equals(1), density * distance, 0.0)
    )


def emit_beta_tails(builder: IrBuilder, a: Expr, b: Expr, x: Expr, complement: Expr) -> LogTails:
    """Emit the log tails of beta(`a`, `b`) at `x`.

    `complement` is 1 - `x`, which the caller may be able to compute without cancellation.
    """
    if b.is_constant and b.constant_value == 1:
        tails = swap_tails(derive_tails_from_lccdf(a * compute_log_ratio(x, as_expr(1.0), -complement)))
    else:
        kernel, log_odds = evaluate_beta_kernel(a, b, x, complement), log(x) - log(complement)
        tails = _emit_tails(builder, kernel, (a, b), x, complement, b * x, a * complement, log_odds=log_odds)
    lower, upper = clamp_tails_to_support(x.equals(0), complement.equals(0), tails)
    return _attach_endpoint_gradient(lower, complement, b, a), _attach_endpoint_gradient(upper, x, a, b)


def emit_gamma_tails(builder: IrBuilder, a: Expr, x: Expr) -> LogTails:
    """Emit the log tails of gamma(`a`, 1) at `x`."""
    if a.is_constant and a.constant_value == 1:
        tails = derive_tails_from_lccdf(-x)
    else:
        kernel, shapes = evaluate_gamma_kernel(a, x), (a, as_expr(_INFINITE_SHAPE))
        tails = _emit_tails(builder, kernel, shapes, as_expr(0.0), as_expr(1.0), x, a, log_odds=log(x))
    lower, upper = clamp_tails_to_support(x.equals(0), x.equals(math.inf), tails)
    return lower, _attach_endpoint_gradient(upper, x, a, 1.0)
