"""The regularized incomplete gamma and beta functions, and the inverse of the latter."""

import math

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, keep_gradient_only, make_load, maximum, minimum, select, stop_gradient
from .. import formulas as f
from ..domains import NONNEGATIVE, POSITIVE, PROBABILITY
from ..incomplete_beta import emit_beta_tails, emit_gamma_tails
from ..registry import builtin
from ..saddle_point import evaluate_beta_kernel
from ..tail_probabilities import LogTails, swap_tails
from .scalars import binary_elementwise_builtin, check_arguments

_MAX_LOG_ODDS = 700.0
"""Beyond this logit, the inverse is 0 or 1."""
_MAX_NEWTON_STEPS, _NEWTON_TOLERANCE = 2000, 1e-13
_MAX_DESCENT = 8.0
"""The limit on a step toward the tail. After a large overshoot, the derivative would cancel to no digits."""


def _compute_probability(tails: LogTails) -> Expr:
    """Return the first tail's probability. Where it is zero, the other tail carries the derivative."""
    log_tail, log_complement = tails
    return select(log_tail.equals(-math.inf), 1 - f.exp(log_complement), f.exp(log_tail))


@binary_elementwise_builtin("gamma_p", "real, real -> real")
def _gamma_p(builder: IrBuilder, a: Expr, z: Expr) -> Expr:
    check_arguments(builder, "gamma_p", a=(a, POSITIVE), z=(z, NONNEGATIVE))
    return _compute_probability(emit_gamma_tails(builder, a, z))


@binary_elementwise_builtin("gamma_q", "real, real -> real")
def _gamma_q(builder: IrBuilder, a: Expr, z: Expr) -> Expr:
    check_arguments(builder, "gamma_q", a=(a, POSITIVE), z=(z, NONNEGATIVE))
    return _compute_probability(swap_tails(emit_gamma_tails(builder, a, z)))


@builtin("inc_beta", "real, real, real -> real")
def _inc_beta(builder: IrBuilder, a: Expr, b: Expr, x: Expr) -> Expr:
    check_arguments(builder, "inc_beta", alpha=(a, POSITIVE), beta=(b, POSITIVE), x=(x, PROBABILITY))
    return _compute_probability(emit_beta_tails(builder, a, b, x, 1 - x))


def _emit_newton_step(builder: IrBuilder, a: Expr, b: Expr, p: Expr, log_odds: Expr) -> tuple[Expr, Expr]:
    """Return log(`p`) minus the log cdf at inv_logit(`log_odds`), and the log cdf's detached derivative."""
    x, complement = (
        builder.emit_temporary(f.inv_logit(log_odds)),
        builder.emit_temporary(f.inv_logit(-log_odds)),
    )
    log_cdf = builder.emit_temporary(emit_beta_tails(builder, a, b, x, complement)[0])
    derivative = f.exp(evaluate_beta_kernel(a, b, x, complement).value - log_cdf)
    return f.log(p) - log_cdf, stop_gradient(derivative)


def _emit_quantile_log_odds(builder: IrBuilder, a: Expr, b: Expr, p: Expr) -> Expr:
    """Emit the logit of the beta quantile for 0 < `p` <= 1/2, with no gradient.

    The log cdf is concave in the logit, so Newton's method converges from any start.
    """

    def clamp_log_odds(value: Expr) -> Expr:
        return minimum(maximum(value, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)

    a, b, p = map(stop_gradient, (a, b, p))
    root = builder.declare_scalar(clamp_log_odds(f.log(a / b)))
    step_count, has_converged = builder.declare_scalar(0), builder.declare_scalar(0)
    with builder.emit_while(make_load(has_converged).equals(0)):
        message = "inv_inc_beta does not converge for the shapes {} and {}"
        builder.reject_unless(make_load(step_count) < _MAX_NEWTON_STEPS, message, a, b)
        previous = builder.emit_temporary(make_load(root))
        residual, derivative = _emit_newton_step(builder, a, b, p, previous)
        builder.emit_store(
            root, stop_gradient(clamp_log_odds(previous + maximum(residual / derivative, -_MAX_DESCENT)))
        )
        is_stationary = f.fabs(make_load(root) - previous) < _NEWTON_TOLERANCE * (1 + f.fabs(previous))
        builder.emit_store(has_converged, is_stationary | (f.fabs(residual) < -_NEWTON_TOLERANCE * f.log(p)))
        builder.emit_accumulate(step_count, 1)
    return builder.emit_temporary(make_load(root))


@builtin("inv_inc_beta", "real, real, real -> real")
def _inv_inc_beta(builder: IrBuilder, a: Expr, b: Expr, p: Expr) -> Expr:
    """Invert the smaller tail. The gradient is that of one more Newton step (implicit differentiation)."""
    check_arguments(builder, "inv_inc_beta", alpha=(a, POSITIVE), beta=(b, POSITIVE), p=(p, PROBABILITY))
    is_lower = builder.emit_temporary(p <= 0.5)
    a, b, p = (builder.emit_temporary(select(is_lower, *pair)) for pair in ((a, b), (b, a), (p, 1 - p)))
    endpoint_gradient = keep_gradient_only(select(p.equals(0) & a.equals(1), p / b, 0.0))
    result = builder.declare_scalar(select(is_lower, endpoint_gradient, 1 - endpoint_gradient))
    with builder.emit_if(p > 0):
        root = _emit_quantile_log_odds(builder, a, b, p)
        residual, derivative = _emit_newton_step(builder, a, b, p, root)
        log_odds = select(
            f.fabs(root) < _MAX_LOG_ODDS, root + keep_gradient_only(residual / derivative), 2 * root
        )
        builder.emit_store(result, f.inv_logit(select(is_lower, log_odds, -log_odds)))
    return make_load(result)
