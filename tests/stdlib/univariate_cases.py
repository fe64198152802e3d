"""The SciPy reference and the parameter sets to test for each univariate distribution."""

from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass
class UnivariateCase:
    """`reference` maps one of `parameter_sets` to a frozen SciPy distribution."""

    reference: object
    parameter_sets: list
    extreme_points: tuple = ()
    """Points in the extreme tails of the first parameter set, where a probability can underflow."""


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _make_neg_binomial_2(mu, phi):
    return stats.nbinom(phi, phi / (mu + phi))


def _make_skew_double_exponential(mu, sigma, tau):
    return stats.laplace_asymmetric(np.sqrt(tau / (1 - tau)), mu, sigma / (2 * np.sqrt(tau * (1 - tau))))


_LOCATION_SCALE_PAIRS = [(0.5, 2.0), (-30.0, 0.1)]
_SHAPE_SCALE_PAIRS = [(2.5, 1.5), (0.4, 3.0), (1.0, 0.5), (60.0, 2.0)]

CASES = {
    "std_normal": UnivariateCase(stats.norm, [()], (-70, 70)),
    "normal": UnivariateCase(stats.norm, _LOCATION_SCALE_PAIRS, (-130, 2e3)),
    "student_t": UnivariateCase(stats.t, [(300.0, 0.5, 2.0), (3.0, 0.0, 2.5), (0.7, -1.0, 1.0)], (-400, 4e4)),
    "cauchy": UnivariateCase(stats.cauchy, _LOCATION_SCALE_PAIRS, (-1e100, 1e100)),
    "double_exponential": UnivariateCase(stats.laplace, _LOCATION_SCALE_PAIRS, (-1400, 1400)),
    "logistic": UnivariateCase(stats.logistic, _LOCATION_SCALE_PAIRS, (-4e3, 4e3)),
    "gumbel": UnivariateCase(stats.gumbel_r, _LOCATION_SCALE_PAIRS, (-15, 4e3)),
    "skew_normal": UnivariateCase(
        lambda xi, omega, alpha: stats.skewnorm(alpha, xi, omega),
        [(0.5, 2.0, 3.0), (0.0, 1.0, -0.4), (1.0, 0.5, 0.0), (-1.0, 1.0, -40.0)],
        (-8, -50, 130),
    ),
    "skew_double_exponential": UnivariateCase(
        _make_skew_double_exponential, [(0.5, 2.0, 0.3), (0.0, 1.0, 0.85)], (-3e3, 7e3)
    ),
    "exp_mod_normal": UnivariateCase(
        lambda mu, sigma, rate: stats.exponnorm(1 / (sigma * rate), mu, sigma),
        [(0.5, 2.0, 0.7), (0.4, 0.05, 3.0), (0.0, 1.0, 20.0)],
        (-130, 3e3),
    ),
    "uniform": UnivariateCase(lambda a, b: stats.uniform(a, b - a), [(0.0, 3.0), (-2.0, -1.5)]),
    "beta": UnivariateCase(
        stats.beta, [(300.0, 400.0), (2.5, 1.5), (0.6, 0.8), (1.0, 1.0)], (1e-3, 0.02, 0.97)
    ),
    "beta_proportion": UnivariateCase(
        lambda mu, kappa: stats.beta(mu * kappa, (1 - mu) * kappa), [(0.3, 900.0), (0.6, 4.0)], (1e-3, 0.95)
    ),
    "von_mises": UnivariateCase(
        lambda mu, kappa: stats.vonmises(kappa, mu), [(0.0, 900.0), (0.0, 0.3), (0.4, 20.0)], (-2, 2)
    ),
    "gamma": UnivariateCase(
        lambda a, b: stats.gamma(a, scale=1 / b), [(400.0, 2.0), *_SHAPE_SCALE_PAIRS], (0.5, 14, 800, 2e3)
    ),
    "chi_square": UnivariateCase(stats.chi2, [(9.0,), (0.8,), (2.0,)], (1e-200, 4e3)),
    "inv_gamma": UnivariateCase(lambda a, b: stats.invgamma(a, scale=b), _SHAPE_SCALE_PAIRS, (1e-3, 1e150)),
    "inv_chi_square": UnivariateCase(
        lambda nu: stats.invgamma(nu / 2, scale=0.5), [(9.0,), (1.5,)], (2e-4, 1e100)
    ),
    "scaled_inv_chi_square": UnivariateCase(
        lambda nu, s: stats.invgamma(nu / 2, scale=nu * s * s / 2), [(9.0, 2.0), (1.5, 0.3)], (0.01, 1e100)
    ),
    "lognormal": UnivariateCase(
        lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)), _LOCATION_SCALE_PAIRS, (1e-55, 1e55)
    ),
    "exponential": UnivariateCase(lambda rate: stats.expon(scale=1 / rate), [(2.0,), (0.01,)], (1e-290, 1e3)),
    "weibull": UnivariateCase(lambda a, s: stats.weibull_min(a, scale=s), _SHAPE_SCALE_PAIRS, (1e-190, 40)),
    "frechet": UnivariateCase(lambda a, s: stats.invweibull(a, scale=s), _SHAPE_SCALE_PAIRS, (0.12, 1e80)),
    "rayleigh": UnivariateCase(lambda sigma: stats.rayleigh(scale=sigma), [(2.0,), (0.01,)], (1e-200, 130)),
    "loglogistic": UnivariateCase(
        lambda a, b: stats.fisk(b, scale=a), [(1.5, 9.0), (3.0, 0.7)], (1e-30, 1e100)
    ),
    "pareto": UnivariateCase(
        lambda y_min, a: stats.pareto(a, scale=y_min), [(1.5, 3.0), (0.2, 0.7)], (1e70,)
    ),
    "pareto_type_2": UnivariateCase(
        lambda mu, s, a: stats.lomax(a, mu, s), [(-1.0, 2.0, 9.0), (0.0, 0.5, 0.8)], (1e100,)
    ),
    "bernoulli": UnivariateCase(stats.bernoulli, [(0.3,), (0.9,)]),
    "bernoulli_logit": UnivariateCase(lambda a: stats.bernoulli(_sigmoid(a)), [(0.0,), (-2.5,)]),
    "binomial": UnivariateCase(stats.binom, [(9000, 0.4), (7, 0.8), (40, 0.05)], (0, 1500, 6000, 8999)),
    "binomial_logit": UnivariateCase(lambda n, a: stats.binom(n, _sigmoid(a)), [(9, 0.0), (300, -2.5)]),
    "beta_binomial": UnivariateCase(
        stats.betabinom, [(5000, 900.0, 800.0), (12, 0.6, 2.0), (30, 4.0, 1.0)], (3, 4990)
    ),
    "hypergeometric": UnivariateCase(
        lambda n, a, b: stats.hypergeom(a + b, a, n), [(10, 7, 9), (60, 200, 90)]
    ),
    "discrete_range": UnivariateCase(lambda low, high: stats.randint(low, high + 1), [(-3, 5), (1, 100)]),
    "poisson": UnivariateCase(stats.poisson, [(2500.0,), (0.2,), (7.0,)], (0, 700, 6000)),
    "poisson_log": UnivariateCase(lambda a: stats.poisson(np.exp(a)), [(0.0,), (5.0,)]),
    "neg_binomial": UnivariateCase(
        lambda a, b: stats.nbinom(a, b / (1 + b)), [(2000.0, 0.8), (0.5, 0.1)], (20, 12000)
    ),
    "neg_binomial_2": UnivariateCase(_make_neg_binomial_2, [(4.0, 2.5), (30.0, 0.4), (5.0, 1e4)], (4000,)),
    "neg_binomial_2_log": UnivariateCase(
        lambda eta, phi: _make_neg_binomial_2(np.exp(eta), phi), [(0.0, 1.0), (3.0, 12.0)]
    ),
    "beta_neg_binomial": UnivariateCase(
        lambda r, a, b: stats.betanbinom(r, a, b), [(6.0, 400.0, 300.0), (3.0, 4.0, 2.5)], (5000,)
    ),
    "yule_simon": UnivariateCase(stats.yulesimon, [(150.0,), (2.5,)], (9000,)),
}
