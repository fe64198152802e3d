"""The discrete univariate distributions in mpmath, with generators of arguments over their whole range."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

from tests.stdlib.accuracy import draw_count, draw_positive, draw_probability, draw_real

MAX_INT = 2**31 - 1


@dataclass(frozen=True)
class DiscreteReference:
    """A distribution's log mass, and a generator of its variate and parameters. `kinds` is the harness's."""

    kinds: str
    lpmf: Callable
    draw_point: Callable
    mass_ratio: Callable | None = None
    """Maps n and the parameters to P(n + 1) / P(n). The log tails are summed with it."""
    first_outcome: int = 0


def multiply_log(n, x):
    return n * mp.log(x) if n else 0


def compute_inv_logit(x):
    return 1 / (1 + mp.exp(-x))


def compute_log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def compute_log_choose(n, k):
    return mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)


def compute_binomial_lpmf(n, trials, p):
    if not 0 <= p <= 1:
        return mp.nan
    return compute_log_choose(trials, n) + multiply_log(n, p) + multiply_log(trials - n, 1 - p)


def compute_poisson_lpmf(n, rate):
    return multiply_log(n, rate) - rate - mp.loggamma(n + 1)


def compute_neg_binomial_lpmf(n, mu, phi):
    return compute_log_choose(n + phi - 1, n) - n * mp.log1p(phi / mu) - phi * mp.log1p(mu / phi)


def draw_wide_count(rng):
    """Draw a count, in a third of the draws from 1e6 to the largest int."""
    return int(MAX_INT * 10 ** rng.uniform(-3.3, 0)) if rng.random() < 1 / 3 else draw_count(rng)


def draw_near(rng, center, *sizes):
    """Draw a positive number: mostly within the sampling error of `center` for `sizes`, or else anywhere.

    The terms of a log density cancel near its mode, which independent draws would rarely reach.
    """
    if rng.random() < 0.3:
        return draw_positive(rng)
    return center * math.exp(rng.normal() * math.sqrt(sum(1 / (size + 1) for size in sizes)))


def draw_outcome_counts(rng):
    """Draw the successes, the trials and odds that are near the observed ones."""
    n, failures = draw_wide_count(rng) // 2, draw_wide_count(rng) // 2
    return n, n + failures, draw_near(rng, (n + 0.5) / (failures + 0.5), n, failures)


def draw_binomial_point(rng):
    n, trials, odds = draw_outcome_counts(rng)
    return n, trials, odds / (1 + odds)


def draw_binomial_logit_point(rng):
    n, trials, odds = draw_outcome_counts(rng)
    return n, trials, math.log(odds)


def draw_beta_binomial_point(rng):
    (n, trials, odds), b = draw_outcome_counts(rng), draw_positive(rng)
    return n, trials, min(max(b * odds, math.exp(-40)), math.exp(40)), b


def draw_hypergeometric_point(rng):
    n, failures, other_successes = (draw_wide_count(rng) // 4 for _ in range(3))
    expected = draw_near(rng, (other_successes + 1) * (failures + 1) / (n + 1), n, failures, other_successes)
    return n, n + failures, n + other_successes, failures + int(min(expected, MAX_INT // 4))


def draw_poisson_point(rng):
    n = draw_wide_count(rng)
    return n, draw_near(rng, n + 0.5, n)


def draw_neg_binomial_2_point(rng):
    n, phi = draw_wide_count(rng), draw_positive(rng)
    return n, draw_near(rng, n + 0.5, n, phi), phi


def draw_beta_neg_binomial_point(rng):
    n, r, a = draw_wide_count(rng), draw_positive(rng), draw_positive(rng)
    return n, r, a, min(max(draw_near(rng, (n + 1) * a / r, n, r, a), math.exp(-40)), math.exp(40))


def draw_discrete_range_point(rng):
    y = draw_count(rng) - draw_count(rng)
    return y, y - draw_count(rng), y + draw_count(rng)


def transform_point(draw_point, transform):
    return lambda rng: transform(*draw_point(rng))


REFERENCES = {
    "bernoulli": DiscreteReference(
        "ir",
        lambda y, p: compute_binomial_lpmf(y, 1, p),
        lambda rng: (rng.integers(2), draw_probability(rng)),
        lambda _, p: p / (1 - p),
    ),
    "bernoulli_logit": DiscreteReference(
        "ir",
        lambda y, x: -mp.log1p(mp.exp((1 - 2 * y) * x)),
        lambda rng: (rng.integers(2), draw_real(rng) * rng.choice([1, 1e3, 1e15])),
    ),
    "binomial": DiscreteReference(
        "iir",
        compute_binomial_lpmf,
        draw_binomial_point,
        lambda n, trials, p: (trials - n) * p / ((n + 1) * (1 - p)),
    ),
    "binomial_logit": DiscreteReference(
        "iir",
        lambda n, trials, x: compute_binomial_lpmf(n, trials, compute_inv_logit(x)),
        draw_binomial_logit_point,
    ),
    "beta_binomial": DiscreteReference(
        "iirr",
        lambda n, trials, a, b: (
            compute_log_choose(trials, n) + compute_log_beta(n + a, trials - n + b) - compute_log_beta(a, b)
        ),
        draw_beta_binomial_point,
        lambda n, trials, a, b: (trials - n) * (n + a) / ((n + 1) * (trials - n - 1 + b)),
    ),
    "hypergeometric": DiscreteReference(
        "iiii",
        lambda n, size, a, b: (
            compute_log_choose(a, n) + compute_log_choose(b, size - n) - compute_log_choose(a + b, size)
        ),
        draw_hypergeometric_point,
    ),
    "discrete_range": DiscreteReference(
        "iii", lambda y, low, high: -mp.log(high - low + 1), draw_discrete_range_point, lambda *_: 1
    ),
    "poisson": DiscreteReference(
        "ir", compute_poisson_lpmf, draw_poisson_point, lambda n, rate: rate / (n + 1)
    ),
    "poisson_log": DiscreteReference(
        "ir",
        lambda n, x: compute_poisson_lpmf(n, mp.exp(x)),
        transform_point(draw_poisson_point, lambda n, rate: (n, math.log(rate))),
    ),
    "neg_binomial": DiscreteReference(
        "irr",
        lambda n, a, b: compute_neg_binomial_lpmf(n, a / b, a),
        transform_point(draw_neg_binomial_2_point, lambda n, mu, phi: (n, phi, phi / mu)),
        lambda n, a, b: (n + a) / ((n + 1) * (1 + b)),
    ),
    "neg_binomial_2": DiscreteReference(
        "irr",
        compute_neg_binomial_lpmf,
        draw_neg_binomial_2_point,
        lambda n, mu, phi: (n + phi) * mu / ((n + 1) * (mu + phi)),
    ),
    "neg_binomial_2_log": DiscreteReference(
        "irr",
        lambda n, eta, phi: compute_neg_binomial_lpmf(n, mp.exp(eta), phi),
        transform_point(draw_neg_binomial_2_point, lambda n, mu, phi: (n, math.log(mu), phi)),
    ),
    "beta_neg_binomial": DiscreteReference(
        "irrr",
        lambda n, r, a, b: (
            compute_log_choose(n + r - 1, n) + compute_log_beta(a + r, b + n) - compute_log_beta(a, b)
        ),
        draw_beta_neg_binomial_point,
        lambda n, r, a, b: (n + r) * (n + b) / ((n + 1) * (n + r + a + b)),
    ),
    "yule_simon": DiscreteReference(
        "ir",
        lambda n, alpha: mp.log(alpha) + compute_log_beta(n, alpha + 1),
        lambda rng: (max(draw_wide_count(rng), 1), draw_positive(rng)),
        lambda n, alpha: n / (n + alpha + 1),
        first_outcome=1,
    ),
}


def compute_log_tails(name, n, *parameters):
    """Return the log cdf and the log ccdf at a small `n`, from the sum of the masses up to `n`.

    The precision is raised until the complement of that sum has the working precision.
    """
    reference, extra_digits = REFERENCES[name], 60
    first = parameters[0] if name == "discrete_range" else reference.first_outcome
    while True:
        with mp.workdps(mp.mp.dps + extra_digits):
            cdf = mass = mp.exp(reference.lpmf(first, *parameters))
            for k in range(first, n):
                mass *= reference.mass_ratio(k, *parameters)
                cdf += mass
            if not 1 - cdf < mp.mpf(10) ** (25 - extra_digits):
                return mp.log(cdf), mp.log1p(-cdf)
        extra_digits *= 3
