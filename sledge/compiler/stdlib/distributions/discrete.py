"""Discrete univariate distributions."""

import math

from sledge.frontend.stan.types import MAX_INT

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, make_load, select, to_int
from .. import formulas as f
from ..domains import (
    ANY,
    BINARY,
    COUNT,
    FINITE,
    INTEGER,
    NONNEGATIVE,
    POSITIVE,
    POSITIVE_COUNT,
    PROBABILITY,
    SUCCESSES,
)
from ..formulas import exp, inv_logit, log
from ..incomplete_beta import emit_beta_tails, emit_gamma_tails
from ..probabilities import compute_bernoulli_lpmf, compute_complement, compute_log_probabilities
from ..stirling import log_beta
from ..tail_probabilities import LogTails, derive_tails_from_lccdf, swap_tails
from .beta_inequality import emit_beta_inequality_tails
from .continuous import draw_exponential, draw_gamma, draw_uniform
from .count_formulas import (
    compute_beta_binomial_lpmf,
    compute_beta_neg_binomial_lpmf,
    compute_binomial_logit_lpmf,
    compute_binomial_lpmf,
    compute_hypergeometric_lpmf,
    compute_neg_binomial_lpmf,
    compute_poisson_lpmf,
)
from .dirichlet import draw_log_gamma
from .univariate import IterativeTails, mask_outside_support, register_distribution

_MAX_YULE_SIMON_TAYLOR_SHAPE = 1e-5


def draw_poisson(builder: IrBuilder, rate: Expr) -> Expr:
    """Emit a Poisson draw, with a rejection if `rate` is outside the range of an int."""
    builder.reject_unless(rate < MAX_INT, "the Poisson rate is {}, which is too large for an int draw", rate)
    return builder.call_rng("poisson", rate)


def _compute_neg_binomial_2_lpmf(n: Expr, log_mu: Expr, phi: Expr) -> Expr:
    return compute_neg_binomial_lpmf(n, phi, log_mu - log(phi))


def _emit_neg_binomial_tails(builder: IrBuilder, n: Expr, shape: Expr, odds: Expr) -> LogTails:
    """Emit the log tails, where `odds` is the mean divided by `shape`."""
    return emit_beta_tails(builder, shape, n + 1, 1 / (1 + odds), 1 / (1 + 1 / odds))


def _draw_neg_binomial_2(builder: IrBuilder, mu: Expr, phi: Expr) -> Expr:
    """Emit a negative binomial draw as a gamma-Poisson mixture."""
    return draw_poisson(builder, draw_gamma(builder, phi) * (mu / phi))


def _compute_masked_beta_binomial_lpmf(n: Expr, trials: Expr, a: Expr, b: Expr) -> Expr:
    return mask_outside_support(
        (n < 0) | (n > trials), to_int(n), 0, lambda n: compute_beta_binomial_lpmf(n, to_int(trials), a, b)
    )


def _draw_beta_neg_binomial(builder: IrBuilder, r: Expr, a: Expr, b: Expr) -> Expr:
    """Emit a Poisson draw whose rate is a ratio of gamma draws, which may underflow unless logged."""
    log_rate = draw_log_gamma(builder, r) + draw_log_gamma(builder, b) - draw_log_gamma(builder, a)
    return draw_poisson(builder, exp(log_rate))


def _compute_yule_simon_tails(n: Expr, alpha: Expr) -> LogTails:
    """Return the log tails. For a tiny `alpha`, the log ccdf is a Taylor series, as `alpha` + 1 rounds."""
    harmonic_sum, squared_harmonic_sum = f.digamma(n + 1) - f.digamma(1), math.pi**2 / 6 - f.trigamma(n + 1)
    series = alpha * (0.5 * alpha * squared_harmonic_sum - harmonic_sum)
    return derive_tails_from_lccdf(
        select(alpha < _MAX_YULE_SIMON_TAYLOR_SHAPE, series, log(n) + log_beta(n, alpha + 1))
    )


def _draw_hypergeometric(builder: IrBuilder, sample_size: Expr, a: Expr, b: Expr) -> Expr:
    """Emit a hypergeometric draw by sampling without replacement from `a` successes and `b` failures."""
    successes = builder.declare_scalar(0)
    with builder.emit_loop(to_int(sample_size)) as drawn_count:
        builder.emit_accumulate(
            successes, draw_uniform(builder) * (a + b - drawn_count) < a - make_load(successes)
        )
    return make_load(successes)


register_distribution(
    "bernoulli",
    {"y": BINARY, "theta": PROBABILITY},
    compute_bernoulli_lpmf,
    tails=lambda _, theta: compute_log_probabilities(theta),
    rng=lambda builder, theta: draw_uniform(builder) < theta,
)
register_distribution(
    "bernoulli_logit",
    {"y": BINARY, "alpha": ANY},
    lambda y, alpha: f.log_inv_logit((2 * y - 1) * alpha),
    rng=lambda builder, alpha: draw_uniform(builder) < inv_logit(alpha),
)
register_distribution(
    "binomial",
    {"n": SUCCESSES, "N": COUNT, "theta": PROBABILITY},
    compute_binomial_lpmf,
    tails=IterativeTails(
        lambda builder, n, trials, theta: emit_beta_tails(
            builder, trials - n, n + 1, compute_complement(theta), theta
        )
    ),
    rng=lambda builder, trials, theta: builder.call_rng("binomial", theta, trials),
    relations=["n <= N"],
    support_bounds=lambda trials, _: (0, trials),
)
register_distribution(
    "binomial_logit",
    {"n": SUCCESSES, "N": COUNT, "alpha": FINITE},
    compute_binomial_logit_lpmf,
    relations=["n <= N"],
)
register_distribution(
    "beta_binomial",
    {"n": INTEGER, "N": COUNT, "alpha": POSITIVE, "beta": POSITIVE},
    _compute_masked_beta_binomial_lpmf,
    tails=IterativeTails(
        lambda builder, n, trials, a, b: emit_beta_inequality_tails(builder, a, b, n + 1, trials - n)
    ),
    rng=lambda builder, trials, a, b: builder.call_rng("binomial", builder.call_rng("beta", a, b), trials),
    data_domain=SUCCESSES,
    support_bounds=lambda trials, *_: (0, trials),
)
register_distribution(
    "hypergeometric",
    {"n": SUCCESSES, "N": COUNT, "a": COUNT, "b": COUNT},
    compute_hypergeometric_lpmf,
    rng=_draw_hypergeometric,
    relations=["N <= a + b", "n <= N", "n <= a", "N <= n + b"],
)
register_distribution(
    "discrete_range",
    {"y": INTEGER, "l": INTEGER, "u": INTEGER},
    lambda y, low, high: select((y < low) | (y > high), -math.inf, 0.0) - f.log1p(high - low),
    tails=lambda y, low, high: (log((y - low + 1) / (high - low + 1)), log((high - y) / (high - low + 1))),
    rng=lambda builder, low, high: low + f.floor((high - low + 1) * draw_uniform(builder)),
    relations=["l <= u"],
    support_bounds=lambda low, high: (low, high),
)
register_distribution(
    "poisson",
    {"n": COUNT, "lambda": NONNEGATIVE},
    lambda n, rate: compute_poisson_lpmf(n, rate, f.multiply_log(n, rate)),
    tails=IterativeTails(lambda builder, n, rate: swap_tails(emit_gamma_tails(builder, n + 1, rate))),
    rng=draw_poisson,
)
register_distribution(
    "poisson_log",
    {"n": COUNT, "alpha": ANY},
    lambda n, a: compute_poisson_lpmf(n, exp(a), select(n.equals(0) & a.equals(-math.inf), 0.0, n * a)),
    rng=lambda builder, a: draw_poisson(builder, exp(a)),
)
register_distribution(
    "neg_binomial",
    {"n": COUNT, "alpha": POSITIVE, "beta": POSITIVE},
    lambda n, alpha, beta: compute_neg_binomial_lpmf(n, alpha, -log(beta)),
    tails=IterativeTails(
        lambda builder, n, alpha, beta: _emit_neg_binomial_tails(builder, n, alpha, 1 / beta)
    ),
    rng=lambda builder, alpha, beta: _draw_neg_binomial_2(builder, alpha / beta, alpha),
)
register_distribution(
    "neg_binomial_2",
    {"n": COUNT, "mu": POSITIVE, "phi": POSITIVE},
    lambda n, mu, phi: _compute_neg_binomial_2_lpmf(n, log(mu), phi),
    tails=IterativeTails(lambda builder, n, mu, phi: _emit_neg_binomial_tails(builder, n, phi, mu / phi)),
    rng=_draw_neg_binomial_2,
)
register_distribution(
    "neg_binomial_2_log",
    {"n": COUNT, "eta": ANY, "phi": POSITIVE},
    _compute_neg_binomial_2_lpmf,
    rng=lambda builder, eta, phi: _draw_neg_binomial_2(builder, exp(eta), phi),
)
register_distribution(
    "beta_neg_binomial",
    {"n": COUNT, "r": POSITIVE, "alpha": POSITIVE, "beta": POSITIVE},
    compute_beta_neg_binomial_lpmf,
    tails=IterativeTails(lambda builder, n, r, a, b: emit_beta_inequality_tails(builder, r, n + 1, a, b)),
    rng=_draw_beta_neg_binomial,
)
register_distribution(
    "yule_simon",
    {"n": POSITIVE_COUNT, "alpha": POSITIVE},
    lambda n, alpha: log(alpha) + log_beta(n, alpha + 1),
    tails=_compute_yule_simon_tails,
    rng=lambda builder, alpha: (
        1 + f.floor(-draw_exponential(builder) / f.log1m_exp(-draw_exponential(builder) / alpha))
    ),
)
