"""The log probability mass functions of counts, accurate for every count and shape."""

from ...ir.expressions import Expr, minimum, select, to_real
from .. import formulas as f
from ..formulas import lgamma, log
from ..probabilities import compute_complement, compute_log_probabilities, compute_probability
from ..saddle_point import compute_gamma_log_kernel, evaluate_beta_kernel
from ..stirling import log_binomial_coefficient, log_rising_factorial
from .beta_inequality import compute_log_beta_overlap
from .large_arguments import is_large, select_saddle_point


def compute_poisson_saddle_point(n: Expr, rate: Expr) -> Expr:
    """Return the Poisson log mass of `n` > 0 in its saddle-point form."""
    return compute_gamma_log_kernel(n, rate) - log(n)


def compute_poisson_lpmf(n: Expr, rate: Expr, n_log_rate: Expr) -> Expr:
    """Return the Poisson log mass. `n_log_rate` is `n` log(`rate`), which is finite if `rate` underflows."""
    direct = n_log_rate - rate - lgamma(n + 1)
    return select_saddle_point(n, direct, lambda: compute_poisson_saddle_point(n, rate))


def _select_binomial_saddle_point(n: Expr, trials: Expr, p: Expr, complement: Expr, direct: Expr) -> Expr:
    """Return `direct`, or two Poisson masses conditioned on their sum if both outcome counts are large."""
    failures = trials - n
    return select_saddle_point(
        select(is_large(n), minimum(n, failures), n),
        direct,
        lambda: (
            compute_poisson_saddle_point(n, trials * p)
            + compute_poisson_saddle_point(failures, trials * complement)
            - compute_poisson_saddle_point(trials, trials)
        ),
    )


def compute_binomial_lpmf(n: Expr, trials: Expr, theta: Expr) -> Expr:
    log1m_theta, log_theta = compute_log_probabilities(theta)
    p, complement = compute_probability(theta), compute_complement(theta)
    direct = (
        log_binomial_coefficient(trials, n)
        + f.multiply_log(n, p, log_theta)
        + f.multiply_log(trials - n, complement, log1m_theta)
    )
    return _select_binomial_saddle_point(n, trials, p, complement, direct)


def compute_binomial_logit_lpmf(n: Expr, trials: Expr, alpha: Expr) -> Expr:
    direct = (
        log_binomial_coefficient(trials, n)
        + n * f.log_inv_logit(alpha)
        + (trials - n) * f.log1m_inv_logit(alpha)
    )
    return _select_binomial_saddle_point(n, trials, f.inv_logit(alpha), f.inv_logit(-alpha), direct)


def compute_hypergeometric_lpmf(n: Expr, sample_size: Expr, a: Expr, b: Expr) -> Expr:
    """Return the log mass; for a large sample, as two binomial masses conditioned on their sum."""
    arguments = (n, a), (sample_size - n, b), (sample_size, a + b)
    first, second, total = (log_binomial_coefficient(trials, k) for k, trials in arguments)

    def build_saddle_point() -> Expr:
        first, second, total = (compute_binomial_lpmf(*pair, sample_size / (a + b)) for pair in arguments)
        return first + second - total

    return select_saddle_point(sample_size, first + second - total, build_saddle_point)


def compute_neg_binomial_lpmf(n: Expr, shape: Expr, log_odds: Expr) -> Expr:
    """Return the log mass from `log_odds`, log(mean / `shape`), which is accurate in the Poisson limit."""
    # This is log_inv_logit(`log_odds`), but finite for a zero count with a zero mean.
    linear_term = select((log_odds > 0) | n.equals(0), 0.0, log_odds)
    log_probability = linear_term - f.log1p(f.exp(f.negative_abs(log_odds)))
    direct = (
        log_rising_factorial(shape, n)
        - lgamma(n + 1)
        + n * log_probability
        + shape * f.log1m_inv_logit(log_odds)
    )

    def build_saddle_point() -> Expr:
        p, complement = f.inv_logit(log_odds), f.inv_logit(-log_odds)
        kernel = evaluate_beta_kernel(n, shape, p, complement)
        partials = (shape, kernel.shape_partials[1]), (log_odds, n * complement - shape * p)
        return f.attach_partials(kernel.value, *partials) - log(n)

    return select_saddle_point(n, direct, build_saddle_point)


def compute_beta_binomial_lpmf(n: Expr, trials: Expr, a: Expr, b: Expr) -> Expr:
    """Return the log mass for the ints 0 <= `n` <= `trials`, whose known ranges select the formulas."""
    n, failures, trials = map(to_real, (n, trials - n, trials))
    direct = (
        log_binomial_coefficient(trials, n)
        + log_rising_factorial(a, n)
        + log_rising_factorial(b, failures)
        - log_rising_factorial(a + b, trials)
    )

    def build_saddle_point() -> Expr:
        total = a + b + trials
        recurrence_term = log(total / (a + n)) + log((total + 1) / (b + failures))
        return compute_log_beta_overlap(a, b, n + 1, failures + 1) + recurrence_term - f.log1p(trials)

    return select_saddle_point(trials, direct, build_saddle_point)


def compute_beta_neg_binomial_lpmf(n: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
    return compute_log_beta_overlap(r, n + 1, a, b) + f.log1p((a + r) / (b + n)) - log(r + n)
