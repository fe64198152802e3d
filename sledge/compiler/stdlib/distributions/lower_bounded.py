"""Continuous univariate distributions whose support has a lower bound."""

import math
from collections.abc import Callable

from sledge.frontend.stan.types import Domain

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, as_expr, select, sum_exprs
from .. import formulas as f
from ..domains import ANY, FINITE, NONNEGATIVE, POSITIVE
from ..formulas import exp, log, log1p, multiply_log, square
from ..incomplete_beta import emit_gamma_tails
from ..saddle_point import compute_gamma_log_kernel, compute_log_ratio
from ..stirling import log_gamma
from ..tail_probabilities import (
    LogTails,
    compute_logistic_tails,
    compute_normal_tails,
    derive_tails_from_lccdf,
    derive_tails_from_log_hazard,
    swap_tails,
)
from .continuous import draw_exponential, draw_gamma, draw_normal, standardize
from .univariate import (
    Formula,
    IterativeTails,
    LargeShapeFormulas,
    mask_outside_support,
    register_distribution,
    reparameterize,
)

_ShapeAndRate = Callable[..., tuple[Expr, Expr]]


def _divide_by_variate(y: Expr, log_kernel: Expr) -> Expr:
    """Return the log density of `y` from that of log(`y`), for a density that vanishes at 0 and infinity."""
    return select((y > 0) & (y < math.inf), log_kernel - log(y), -math.inf)


def _make_large_shape_gamma(
    to_shape_and_rate: _ShapeAndRate, standardize_variate: Formula
) -> LargeShapeFormulas:
    """Return the formulas for which `standardize_variate(y, rate)` has a gamma distribution with rate 1."""

    def compute_log_density(y: Expr, shape: Expr, rate: Expr) -> Expr:
        return _divide_by_variate(y, compute_gamma_log_kernel(shape, standardize_variate(y, rate)))

    return LargeShapeFormulas(
        lambda *parameters: to_shape_and_rate(*parameters)[0],
        reparameterize(to_shape_and_rate, compute_log_density),
    )


def _register_gamma_family(name: str, arguments: dict[str, Domain], to_shape_and_rate: _ShapeAndRate) -> None:
    """Register a gamma distribution whose parameters `to_shape_and_rate` maps to (shape, rate)."""

    def gamma_lpdf(y: Expr, shape: Expr, rate: Expr) -> Expr:
        return shape * log(rate) - log_gamma(shape) + multiply_log(shape - 1, y) - rate * y

    def emit_tails(builder: IrBuilder, y: Expr, *parameters: Expr) -> LogTails:
        shape, rate = to_shape_and_rate(*parameters)
        return emit_gamma_tails(builder, shape, rate * y)

    register_distribution(
        name,
        arguments,
        reparameterize(to_shape_and_rate, gamma_lpdf),
        tails=IterativeTails(emit_tails),
        rng=reparameterize(to_shape_and_rate, lambda builder, shape, rate: draw_gamma(builder, shape) / rate),
        large_shape_formulas=_make_large_shape_gamma(to_shape_and_rate, lambda y, rate: rate * y),
    )


def _register_inverse_gamma_family(name: str, parameter_names: str, to_shape_and_rate: _ShapeAndRate) -> None:
    """Register an inverse gamma distribution with the space-separated, positive `parameter_names`."""

    def inv_gamma_lpdf(y: Expr, shape: Expr, rate: Expr) -> Expr:
        kernel = mask_outside_support(y <= 0, y, 1.0, lambda y: -(shape + 1) * log(y) - rate * (1 / y))
        return shape * log(rate) - log_gamma(shape) + kernel

    def emit_tails(builder: IrBuilder, y: Expr, *parameters: Expr) -> LogTails:
        shape, rate = to_shape_and_rate(*parameters)
        return swap_tails(emit_gamma_tails(builder, shape, rate / y))

    register_distribution(
        name,
        {"y": ANY, **dict.fromkeys(parameter_names.split(), POSITIVE)},
        reparameterize(to_shape_and_rate, inv_gamma_lpdf),
        tails=IterativeTails(emit_tails),
        rng=reparameterize(to_shape_and_rate, lambda builder, shape, rate: rate / draw_gamma(builder, shape)),
        data_domain=POSITIVE,
        large_shape_formulas=_make_large_shape_gamma(to_shape_and_rate, lambda y, rate: rate / y),
    )


_register_gamma_family("gamma", {"y": POSITIVE, "alpha": POSITIVE, "beta": POSITIVE}, lambda a, b: (a, b))
_register_gamma_family("chi_square", {"y": NONNEGATIVE, "nu": POSITIVE}, lambda nu: (0.5 * nu, as_expr(0.5)))
_register_inverse_gamma_family("inv_gamma", "alpha beta", lambda a, b: (a, b))
_register_inverse_gamma_family("inv_chi_square", "nu", lambda nu: (0.5 * nu, as_expr(0.5)))
_register_inverse_gamma_family(
    "scaled_inv_chi_square", "nu s", lambda nu, s: (0.5 * nu, 0.5 * nu * square(s))
)


def _compute_log_scaled_power(y: Expr, shape: Expr, scale: Expr) -> Expr:
    """Return log((`y` / `scale`) ^ `shape`) as a difference of logs, so logs of data are precomputed."""
    return shape * (log(y) - log(scale))


def _register_power_family(
    name: str,
    arguments: dict[str, Domain],
    to_shape_and_scale: Callable[..., tuple[Expr, Expr]],
    standard_lpdf: Formula,
    standard_tails: Callable[[Expr], LogTails],
    *,
    rng: Formula,
    log_density: Formula | None = None,
    data_domain: Domain | None = None,
) -> None:
    """Register a distribution in which z = shape * log(y / scale) has `standard_lpdf` and `standard_tails`.

    `log_density` replaces the derived formula at moderate shapes.
    """

    def compute_z(y: Expr, *parameters: Expr) -> Expr:
        return _compute_log_scaled_power(y, *to_shape_and_scale(*parameters))

    def compute_precise_z(y: Expr, *parameters: Expr) -> Expr:
        shape, scale = to_shape_and_scale(*parameters)
        return shape * compute_log_ratio(y, scale)

    def get_shape(*parameters: Expr) -> Expr:
        return to_shape_and_scale(*parameters)[0]

    register_distribution(
        name,
        arguments,
        log_density
        or (lambda y, *values: log(get_shape(*values)) - log(y) + standard_lpdf(compute_z(y, *values))),
        tails=lambda *values: standard_tails(compute_z(*values)),
        rng=rng,
        data_domain=data_domain,
        large_shape_formulas=LargeShapeFormulas(
            get_shape,
            lambda y, *values: _divide_by_variate(
                y, log(get_shape(*values)) + standard_lpdf(compute_precise_z(y, *values))
            ),
            lambda *values: standard_tails(compute_precise_z(*values)),
        ),
    )


def _weibull_lpdf(y: Expr, alpha: Expr, sigma: Expr) -> Expr:
    """Return the log density for `y` >= 0, with a separate term in log(`y`), whose sum is precomputed."""
    hazard = select(y.equals(0), 0.0, exp(_compute_log_scaled_power(y, alpha, sigma)))
    return log(alpha) - alpha * log(sigma) + multiply_log(alpha - 1, y) - hazard


register_distribution(
    "lognormal",
    {"y": NONNEGATIVE, "mu": FINITE, "sigma": POSITIVE},
    lambda y, mu, sigma: mask_outside_support(
        y <= 0, y, 1.0, lambda y: f.standard_normal_lpdf(standardize(log(y), mu, sigma)) - log(sigma) - log(y)
    ),
    tails=lambda y, mu, sigma: compute_normal_tails(standardize(log(y), mu, sigma)),
    rng=lambda builder, mu, sigma: exp(mu + sigma * draw_normal(builder)),
    data_domain=POSITIVE,
)
register_distribution(
    "exponential",
    {"y": NONNEGATIVE, "beta": POSITIVE},
    lambda y, beta: log(beta) - beta * y,
    tails=lambda y, beta: derive_tails_from_lccdf(-beta * y),
    rng=lambda builder, beta: draw_exponential(builder) / beta,
)
_register_power_family(
    "weibull",
    {"y": FINITE, "alpha": POSITIVE, "sigma": POSITIVE},
    lambda alpha, sigma: (alpha, sigma),
    lambda z: z - exp(z),
    derive_tails_from_log_hazard,
    rng=lambda builder, alpha, sigma: sigma * builder.call_rng("weibull", alpha),
    log_density=lambda y, alpha, sigma: mask_outside_support(
        y < 0, y, 1.0, lambda y: _weibull_lpdf(y, alpha, sigma)
    ),
    data_domain=NONNEGATIVE,
)
_register_power_family(
    "frechet",
    {"y": POSITIVE, "alpha": POSITIVE, "sigma": POSITIVE},
    lambda alpha, sigma: (alpha, sigma),
    lambda z: -z - exp(-z),
    lambda z: swap_tails(derive_tails_from_log_hazard(-z)),
    rng=lambda builder, alpha, sigma: sigma / builder.call_rng("weibull", alpha),
)
register_distribution(
    "rayleigh",
    {"y": POSITIVE, "sigma": POSITIVE},
    lambda y, sigma: log(y) - 2 * log(sigma) - 0.5 * square(y * (1 / sigma)),
    tails=lambda y, sigma: derive_tails_from_log_hazard(
        _compute_log_scaled_power(y, as_expr(2.0), sigma) - f.LOG_TWO
    ),
    rng=lambda builder, sigma: builder.call_rng("rayleigh", sigma),
)
_register_power_family(
    "loglogistic",
    {"y": POSITIVE, "alpha": POSITIVE, "beta": POSITIVE},
    lambda alpha, beta: (beta, alpha),
    lambda z: sum_exprs(compute_logistic_tails(z)),
    compute_logistic_tails,
    rng=lambda builder, alpha, beta: alpha * exp(builder.call_rng("logistic", 0, 1) / beta),
)
register_distribution(
    "pareto",
    {"y": ANY, "y_min": POSITIVE, "alpha": POSITIVE},
    lambda y, y_min, alpha: (
        select(y < y_min, -math.inf, 0.0)
        + log(alpha)
        + alpha * log(y_min)
        - (alpha + 1) * log(select(y <= 0, 1.0, y))
    ),
    tails=lambda y, y_min, alpha: derive_tails_from_lccdf(-alpha * log1p((y - y_min) / y_min)),
    rng=lambda builder, y_min, alpha: y_min * exp(draw_exponential(builder) / alpha),
    data_domain=POSITIVE,
    support_bounds=lambda y_min, _: (y_min, math.inf),
    condition_on_lower_bound=lambda lower, y_min, alpha: (select(lower > y_min, lower, y_min), alpha),
    large_shape_formulas=LargeShapeFormulas(
        lambda _, alpha: alpha,
        lambda y, y_min, alpha: select(
            y < y_min, -math.inf, log(alpha / y) - alpha * compute_log_ratio(y, y_min)
        ),
    ),
)
register_distribution(
    "pareto_type_2",
    {"y": ANY, "mu": FINITE, "lambda": POSITIVE, "alpha": POSITIVE},
    lambda y, mu, scale, alpha: log(alpha) - log(scale) - (alpha + 1) * log1p(standardize(y, mu, scale)),
    tails=lambda y, mu, scale, alpha: derive_tails_from_lccdf(-alpha * log1p(standardize(y, mu, scale))),
    rng=lambda builder, mu, scale, alpha: mu + scale * builder.call_rng("pareto", alpha),
    relations=["mu <= y"],
    support_bounds=lambda mu, *_: (mu, math.inf),
)
