"""Continuous univariate distributions on the real line, on an interval and on the circle."""

import math
from collections.abc import Callable

from sledge.frontend.stan.types import Domain

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, Operand, Primitive, as_expr, minimum, select, stop_gradient
from .. import formulas as f
from ..domains import ANY, FINITE, NONNEGATIVE, POSITIVE, PROBABILITY, PROPORTION
from ..formulas import exp, log, log1p, square
from ..incomplete_beta import emit_beta_tails
from ..probabilities import compute_complement, compute_log_probabilities
from ..quadrature import emit_integral
from ..rare_branches import emit_branch_value
from ..saddle_point import compute_beta_log_kernel
from ..stirling import log_gamma
from ..tail_probabilities import (
    NEGLIGIBLE_LOG_RATIO,
    LogTails,
    compute_logistic_tails,
    compute_normal_tails,
    derive_tails_from_log_hazard,
    derive_tails_from_smaller,
    swap_tails,
)
from .univariate import Formula, IterativeTails, LargeShapeFormulas, register_distribution, reparameterize

_MIN_ASYMPTOTIC_SHAPE = 1e4
"""From this shape up, the Student t and von Mises normalizing constants use their asymptotic series."""


def draw_uniform(builder: IrBuilder) -> Expr:
    """Emit a uniform draw from [0, 1)."""
    return builder.call_rng("standard_uniform")


def draw_normal(builder: IrBuilder) -> Expr:
    """Emit a standard normal draw."""
    return builder.call_rng("standard_normal")


def draw_exponential(builder: IrBuilder) -> Expr:
    """Emit an exponential draw with rate 1."""
    return builder.call_rng("standard_exponential")


def draw_gamma(builder: IrBuilder, shape: Operand) -> Expr:
    """Emit a gamma draw with `shape` and rate 1."""
    return builder.call_rng("standard_gamma", shape)


def standardize(y: Expr, mu: Expr, sigma: Expr) -> Expr:
    """Return (`y` - `mu`) / `sigma` as a product with the reciprocal of `sigma`.

    The reciprocal is loop-invariant when the scale is shared, and the gradient reuses it.
    """
    return (y - mu) * (1 / sigma)


def register_location_scale(
    name: str,
    parameters: dict[str, Domain],
    log_density: Formula,
    tails: Callable[..., LogTails] | IterativeTails,
    rng: Formula,
    *,
    has_kink: bool = False,
) -> None:
    """Register a location-scale family from the formulas of its standard member.

    The location is the first `FINITE` entry of `parameters`, and the scale follows it. The formulas take the
    remaining (shape) parameters. With `has_kink`, the density is not smooth at the location.
    """
    location_index = list(parameters.values()).index(FINITE)

    def get_shape_parameters(values: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return values[:location_index] + values[location_index + 2 :]

    def standardize_arguments(y: Expr, *values: Expr) -> tuple[Expr, ...]:
        return standardize(y, values[location_index], values[location_index + 1]), *get_shape_parameters(
            values
        )

    register_distribution(
        name,
        {"y": ANY, **parameters},
        lambda y, *values: log_density(*standardize_arguments(y, *values)) - log(values[location_index + 1]),
        tails=IterativeTails(
            lambda builder, *arguments: tails.emit_tails(builder, *standardize_arguments(*arguments))
        )
        if isinstance(tails, IterativeTails)
        else lambda *arguments: tails(*standardize_arguments(*arguments)),
        rng=lambda builder, *values: (
            values[location_index] + values[location_index + 1] * rng(builder, *get_shape_parameters(values))
        ),
        kink=(lambda *values: values[location_index]) if has_kink else None,
    )


def _student_t_lpdf(t: Expr, nu: Expr) -> Expr:
    is_large = nu > _MIN_ASYMPTOTIC_SHAPE
    return (
        -0.5 * (nu + 1) * log1p(square(t) * (1 / nu))
        - select(is_large, f.LOG_SQRT_TWO_PI, 0.5 * log(nu))
        - select(is_large, 0.25 / nu, f.lbeta(0.5 * nu, 0.5))
    )


def _emit_student_t_tails(builder: IrBuilder, t: Expr, nu: Expr) -> LogTails:
    """Emit the log tails of the standard Student t distribution."""
    # Beyond this distance the tail is an exact power law, and the square of t could overflow.
    distance = -f.negative_abs(t)
    clamped_distance = minimum(distance, 1e50)
    odds = square(clamped_distance) / nu

    def emit_log_two_sided_tail() -> Expr:
        log_tail, _ = emit_beta_tails(builder, 0.5 * nu, as_expr(0.5), 1 / (1 + odds), odds / (1 + odds))
        return log_tail - select(clamped_distance < distance, nu * log(distance / clamped_distance), 0.0)

    # At the center, `odds` has lost the derivative with respect to t, and the cdf is linear.
    is_central = t.equals(0) | (odds * (nu + 1) < 1e-30)
    linear_term = select(is_central, -2 * distance * exp(_student_t_lpdf(as_expr(0.0), nu)), 0.0)
    log_smaller = (
        linear_term
        + emit_branch_value(builder, ~is_central, emit_log_two_sided_tail, is_rare=False)
        - f.LOG_TWO
    )
    return derive_tails_from_smaller(~(t > 0), log_smaller)


def _draw_student_t(builder: IrBuilder, nu: Expr) -> Expr:
    """Emit a standard Student t draw. For a small `nu`, NumPy's chi-square draw underflows."""

    def draw_on_log_scale() -> Expr:
        log_gamma_draw = log(draw_gamma(builder, 0.5 * nu + 1)) - 2 * draw_exponential(builder) / nu
        return draw_normal(builder) * exp(0.5 * (log(0.5 * nu) - log_gamma_draw))

    return emit_branch_value(builder, nu < 0.1, draw_on_log_scale) + emit_branch_value(
        builder, nu >= 0.1, lambda: builder.call_rng("standard_t", nu), is_rare=False
    )


def _compute_asymmetric_laplace_exponent(z: Expr, tau: Expr) -> Expr:
    """Return the exponent of the standard skew double exponential density: -2 times the pinball loss."""
    return 2 * z * select(z < 0, 1 - tau, -tau)


_MU_SIGMA = {"mu": FINITE, "sigma": POSITIVE}

register_distribution(
    "std_normal", {"y": ANY}, f.standard_normal_lpdf, tails=compute_normal_tails, rng=draw_normal
)
register_location_scale("normal", _MU_SIGMA, f.standard_normal_lpdf, compute_normal_tails, draw_normal)
register_location_scale(
    "student_t",
    {"nu": POSITIVE, **_MU_SIGMA},
    _student_t_lpdf,
    IterativeTails(_emit_student_t_tails),
    _draw_student_t,
)
register_location_scale(
    "cauchy",
    _MU_SIGMA,
    lambda z: -log1p(square(z)) - f.LOG_PI,
    lambda z: derive_tails_from_smaller(~(z > 0), log(f.atan2(1, -f.negative_abs(z))) - f.LOG_PI),
    lambda builder: builder.call_rng("standard_cauchy"),
)
register_location_scale(
    "double_exponential",
    _MU_SIGMA,
    lambda z: -f.fabs(z) - f.LOG_TWO,
    lambda z: derive_tails_from_smaller(~(z > 0), f.negative_abs(z) - f.LOG_TWO),
    lambda builder: builder.call_rng("laplace", 0, 1),
    has_kink=True,
)
register_location_scale(
    "logistic",
    _MU_SIGMA,
    lambda z: f.log_inv_logit(z) + f.log1m_inv_logit(z),
    compute_logistic_tails,
    lambda builder: builder.call_rng("logistic", 0, 1),
)
register_location_scale(
    "gumbel",
    {"mu": FINITE, "beta": POSITIVE},
    lambda z: -z - exp(-z),
    lambda z: swap_tails(derive_tails_from_log_hazard(-z)),
    lambda builder: builder.call_rng("gumbel", 0, 1),
)
register_location_scale(
    "skew_double_exponential",
    {**_MU_SIGMA, "tau": PROBABILITY},
    lambda z, tau: f.LOG_TWO + log(tau) + f.log1m(tau) + _compute_asymmetric_laplace_exponent(z, tau),
    lambda z, tau: derive_tails_from_smaller(
        z < 0, select(z < 0, log(tau), f.log1m(tau)) + _compute_asymmetric_laplace_exponent(z, tau)
    ),
    lambda builder, tau: 0.5 * (draw_exponential(builder) / tau - draw_exponential(builder) / (1 - tau)),
    has_kink=True,
)
register_distribution(
    "uniform",
    {"y": ANY, "alpha": FINITE, "beta": FINITE},
    lambda y, a, b: select((y >= a) & (y <= b), 0.0, -math.inf) - log(b - a),
    tails=lambda y, a, b: (log((y - a) / (b - a)), log((b - y) / (b - a))),
    rng=lambda builder, a, b: a + (b - a) * draw_uniform(builder),
    relations=["alpha < beta"],
    support_bounds=lambda a, b: (a, b),
)


def _beta_lpdf(theta: Expr, a: Expr, b: Expr) -> Expr:
    log_beta = log_gamma(a) + log_gamma(b) - log_gamma(a + b)
    log_complement, log_theta = compute_log_probabilities(theta)
    return (
        f.multiply_log(a - 1, theta, log_theta)
        + f.multiply_log(b - 1, compute_complement(theta), log_complement)
        - log_beta
    )


def _large_shape_beta_lpdf(theta: Expr, a: Expr, b: Expr) -> Expr:
    # At an endpoint, the density is finite only if its shape is 1, and then it equals the other shape.
    at_endpoint = f.multiply_log(select(theta > 0, b, a) - 1, as_expr(0.0)) + log(select(theta > 0, a, b))
    complement = compute_complement(theta)
    inside = compute_beta_log_kernel(a, b, theta, complement) - log(theta * complement)
    return select((theta > 0) & (complement > 0), inside, at_endpoint)


def _register_beta_family(
    name: str,
    parameters: dict[str, Domain],
    to_shapes: Callable[..., tuple[Expr, Expr]],
    get_concentration: Formula,
) -> None:
    """Register a parameterization of the beta distribution.

    `to_shapes` maps `parameters` to (alpha, beta), and `get_concentration` maps them to alpha + beta.
    """

    def emit_tails(builder: IrBuilder, theta: Expr, *values: Expr) -> LogTails:
        return emit_beta_tails(builder, *to_shapes(*values), theta, compute_complement(theta))

    register_distribution(
        name,
        {"theta": PROBABILITY, **parameters},
        reparameterize(to_shapes, _beta_lpdf),
        tails=IterativeTails(emit_tails),
        rng=reparameterize(to_shapes, lambda builder, a, b: builder.call_rng("beta", a, b)),
        large_shape_formulas=LargeShapeFormulas(
            get_concentration, reparameterize(to_shapes, _large_shape_beta_lpdf)
        ),
    )


_register_beta_family("beta", {"alpha": POSITIVE, "beta": POSITIVE}, lambda a, b: (a, b), lambda a, b: a + b)
_register_beta_family(
    "beta_proportion",
    {"mu": PROPORTION, "kappa": POSITIVE},
    lambda mu, kappa: (mu * kappa, compute_complement(mu) * kappa),
    lambda _, kappa: kappa,
)

_scaled_bessel_i0: Primitive = f.make_scipy_primitive("i0e", lambda y, x: (_scaled_bessel_i1(x) - y,))
_scaled_bessel_i1: Primitive = f.make_scipy_primitive("i1e", lambda y, x: (_scaled_bessel_i0(x) - y - y / x,))


def _von_mises_lpdf(angle: Expr, kappa: Expr) -> Expr:
    # The derivative of the scaled Bessel function is a difference that cancels for a large `kappa`.
    series = f.evaluate_polynomial((1, 1 / 8, 9 / 128, 75 / 1024), 1 / kappa) * f.sqrt(2 * math.pi / kappa)
    normalizer = select(kappa > _MIN_ASYMPTOTIC_SHAPE, series, 2 * math.pi * _scaled_bessel_i0(kappa))
    return -2 * kappa * square(f.sin(0.5 * angle)) - log(normalizer)


def _emit_von_mises_tails(builder: IrBuilder, y: Expr, mu: Expr, kappa: Expr) -> LogTails:
    """Emit the von Mises log tails by quadrature. As in Stan, the circle is cut opposite the mean `mu`."""
    angle = y - mu - 2 * math.pi * f.floor((y - mu) / (2 * math.pi) + 0.5)
    start = -f.negative_abs(angle)
    # The density is negligible once the squared sine of the half angle has grown by `increment`.
    sine, cosine, increment = f.sin(0.5 * start), f.cos(0.5 * start), 0.5 * NEGLIGIBLE_LOG_RATIO / kappa
    end_sine, end_cosine = f.sqrt(square(sine) + increment), f.sqrt(square(cosine) - increment)
    width = select(
        square(cosine) > increment,
        stop_gradient(2 * f.asin(increment / (end_sine * cosine + sine * end_cosine))),
        math.pi - start,
    )
    integral = emit_integral(
        builder, lambda s: exp(-2 * kappa * f.sin(start + 0.5 * s) * f.sin(0.5 * s)), width
    )
    return derive_tails_from_smaller(~(angle > 0), _von_mises_lpdf(start, kappa) + log(integral))


register_distribution(
    "von_mises",
    {"y": FINITE, "mu": FINITE, "kappa": NONNEGATIVE},
    lambda y, mu, kappa: _von_mises_lpdf(y - mu, kappa),
    tails=IterativeTails(_emit_von_mises_tails),
    rng=lambda builder, mu, kappa: mu + builder.call_rng("vonmises", 0, kappa),
    support_bounds=lambda *_: (-math.pi, math.pi),
    cdf_domain=Domain("from -pi to pi", lower=-math.pi, upper=math.pi),
)
