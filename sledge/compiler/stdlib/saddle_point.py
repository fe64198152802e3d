"""The gamma and beta log kernels in saddle-point form: the value at the mode, minus a Poisson deviance.

The textbook formulas subtract terms of order `a log(a)`, so they have no correct digit at `a` = 1e15.
These have no such cancellation at any shape, and neither do their partial derivatives.
"""

from dataclasses import dataclass

from ..ir.expressions import Expr, select
from . import formulas as f
from .formulas import log, log1p
from .stirling import stirling_error


@dataclass(frozen=True)
class LogKernel:
    """The value of a log kernel, and its partial derivative with respect to each shape."""

    value: Expr
    shape_partials: tuple[Expr, ...]


def compute_log_ratio(numerator: Expr, denominator: Expr, difference: Expr | None = None) -> Expr:
    """Return log(`numerator` / `denominator`), with full relative precision near zero.

    `difference` may supply a more accurate `numerator` - `denominator`.
    """
    relative_difference = (numerator - denominator if difference is None else difference) / denominator
    return select(f.fabs(relative_difference) < 0.5, log1p(relative_difference), log(numerator / denominator))


def compute_gamma_peak(a: Expr) -> Expr:
    """Return `a` log(`a`) - `a` - lgamma(`a`), the maximum of the gamma log kernel."""
    return 0.5 * log(a) - f.LOG_SQRT_TWO_PI - stirling_error(a)


def differentiate_gamma_peak(a: Expr) -> Expr:
    """Return log(`a`) - digamma(`a`), by its asymptotic series where the two cancel."""
    inverse = 1 / a
    series = inverse * (0.5 + inverse * f.evaluate_polynomial((1 / 12, -1 / 120, 1 / 252), f.square(inverse)))
    return select(a > 100, series, log(a) - f.digamma(a))


def evaluate_gamma_kernel(a: Expr, x: Expr) -> LogKernel:
    """Return log(`x`^`a` exp(-`x`) / Gamma(`a`)) for `x` > 0."""
    return LogKernel(
        compute_gamma_peak(a) - f.half_poisson_deviance(a, x),
        (differentiate_gamma_peak(a) + compute_log_ratio(x, a),),
    )


def evaluate_beta_kernel(a: Expr, b: Expr, x: Expr, complement: Expr) -> LogKernel:
    """Return log(`x`^`a` `complement`^`b` / B(`a`, `b`)) for 0 < `x` < 1 and `complement` = 1 - `x`."""
    total, excess = a + b, b * x - a * complement
    sides = (a, total * x, excess), (b, total * complement, -excess)
    return LogKernel(
        compute_gamma_peak(a)
        + compute_gamma_peak(b)
        - compute_gamma_peak(total)
        - f.half_poisson_deviance(*sides[0])
        - f.half_poisson_deviance(*sides[1]),
        tuple(
            differentiate_gamma_peak(shape)
            - differentiate_gamma_peak(total)
            + compute_log_ratio(mean, shape, difference)
            for shape, mean, difference in sides
        ),
    )


def compute_gamma_log_kernel(a: Expr, x: Expr) -> Expr:
    """Return the value of `evaluate_gamma_kernel` as a differentiable expression."""
    kernel = evaluate_gamma_kernel(a, x)
    return f.attach_partials(kernel.value, (a, kernel.shape_partials[0]), (x, (a - x) / x))


def compute_beta_log_kernel(a: Expr, b: Expr, x: Expr, complement: Expr) -> Expr:
    """Return the value of `evaluate_beta_kernel` as a differentiable expression."""
    kernel = evaluate_beta_kernel(a, b, x, complement)
    return f.attach_partials(
        kernel.value,
        *zip((a, b), kernel.shape_partials, strict=True),
        (x, (a * complement - b * x) / (x * complement)),
    )
