"""The complement and the logarithms of a probability that is the result of an inverse link function.

`inv_logit(x)` rounds to 1 above x = 37, `Phi(x)` above 8.3 and `inv_cloglog(x)` above 3.6, and their
complements lose digits long before. Where an argument is such a call, an exponential, or 1 minus either,
the complement and the logarithms are computed from `x`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..ir.expressions import FALSE, CallExpr, Expr, select, stop_gradient
from ..ir.opcodes import Opcode
from . import formulas as f

_MIN_NORMAL_CDF_ARGUMENT = -37
"""Below this, the log of the normal cdf uses its asymptotic series, because the cdf underflows at -38."""
_MAX_SERIES_EXPONENT = 1e-5
"""Below this magnitude of x, 1 - exp(x) uses its Taylor series."""


@dataclass(frozen=True)
class _Probability:
    """Accurate formulas for the functions of one probability."""

    value: Expr
    complement: Expr
    log_value: Expr
    log_complement: Expr
    compute_log_mass: Callable[[Expr], Expr]
    """Maps whether a trial is a success to its log probability, with one logarithm and an absolute error."""

    def swap_outcomes(self) -> _Probability:
        return _Probability(
            self.complement,
            self.value,
            self.log_complement,
            self.log_value,
            lambda is_success: self.compute_log_mass(~is_success),
        )


def _expand_inv_logit(x: Expr) -> _Probability:
    p, odds = f.inv_logit(x), f.exp(f.negative_abs(x))
    return _Probability(
        p,
        # This is inv_logit(-x), with the exponential and the quotient that `p` already has.
        select(x > 0, odds, 1.0) * p.args[1],
        f.log_inv_logit(x),
        f.log1m_inv_logit(x),
        lambda is_success: select(is_success, select(x > 0, 0.0, x), select(x > 0, -x, 0.0)) - f.log1p(odds),
    )


def _expand_inv_probit(x: Expr) -> _Probability:
    z = f.negative_abs(x)
    tail, log_density = f.normal_cdf(z), f.standard_normal_lpdf(z)
    is_far, inverse = z < _MIN_NORMAL_CDF_ARGUMENT, -1 / z
    mills_ratio = inverse * f.evaluate_polynomial((1, -1, 3, -15), f.square(inverse))

    def compute_log_tail(is_larger: Expr) -> Expr:
        uses_series = is_far & ~is_larger
        factor = select(uses_series, mills_ratio, select(is_larger, 1 - tail, tail))
        partial = select(uses_series, 1.0, select(is_larger, -1.0, 1.0) * f.exp(log_density)) / factor
        # The logarithm stays a term of its own, so that a loop can turn its sum into a product.
        shift = f.attach_partials(select(uses_series, log_density, 0.0), (z, partial))
        return shift + f.log(stop_gradient(factor))

    return _Probability(
        select(x > 0, 1 - tail, tail),
        select(x > 0, tail, 1 - tail),
        select(x > 0, f.log1m(tail), compute_log_tail(FALSE)),
        select(x > 0, compute_log_tail(FALSE), f.log1m(tail)),
        lambda is_success: compute_log_tail((is_success & (x > 0)) | (~is_success & ~(x > 0))),
    )


def _expand_exp(x: Expr) -> _Probability:
    p = f.exp(x)
    is_near_one = f.fabs(x) < _MAX_SERIES_EXPONENT
    complement = f.attach_partials(select(is_near_one, x * (-0.5 * x - 1), 1 - p), (x, -p))
    return _Probability(
        p,
        complement,
        x,
        f.log1m_exp(x),
        lambda is_success: select(is_success, x, 0.0) + f.log(select(is_success, 1.0, complement)),
    )


def _match_probability(p: Expr) -> _Probability | None:
    """Return the accurate formulas for `p`, or None if it is not the expression of an inverse link."""
    match p:
        case CallExpr(primitive=f.exp, args=(x,)):
            return _expand_exp(x)
        case CallExpr(primitive=f.normal_cdf, args=(x,)):
            return _expand_inv_probit(x)
        case Expr(opcode=Opcode.NEG, args=(CallExpr(primitive=f.expm1, args=(x,)),)):
            return _expand_exp(x).swap_outcomes()
        case Expr(opcode=Opcode.ADD, args=(_, Expr(opcode=Opcode.NEG, args=(q,)))) if p is 1 - q:
            complement = _match_probability(q)
            return complement.swap_outcomes() if complement else None
        # The first factor of inv_logit(x) selects on 0 < x.
        case Expr(opcode=Opcode.MUL, args=(Expr(opcode=Opcode.SELECT, args=(condition, _, _)), _)):
            candidates = (x for x in condition.args if x.dtype == "real")
            return next((_expand_inv_logit(x) for x in candidates if f.inv_logit(x) is p), None)
    return None


def compute_probability(p: Expr) -> Expr:
    """Return `p` in the form that shares its function calls with its complement and its logarithms."""
    probability = _match_probability(p)
    return probability.value if probability else p


def compute_complement(p: Expr) -> Expr:
    probability = _match_probability(p)
    return probability.complement if probability else 1 - p


def compute_log(p: Expr) -> Expr:
    probability = _match_probability(p)
    return probability.log_value if probability else f.log(p)


def compute_log_complement(p: Expr) -> Expr:
    probability = _match_probability(p)
    return probability.log_complement if probability else f.log1m(p)


def compute_log_probabilities(p: Expr) -> tuple[Expr, Expr]:
    """Return log(1 - `p`) and log(`p`)."""
    return compute_log_complement(p), compute_log(p)


def compute_bernoulli_lpmf(y: Expr, p: Expr) -> Expr:
    """Return log(`p`) if `y` is 1, and log(1 - `p`) if it is 0, with a single logarithm."""
    probability = _match_probability(p)
    return probability.compute_log_mass(y > 0) if probability else f.log(select(y > 0, p, 1 - p))
