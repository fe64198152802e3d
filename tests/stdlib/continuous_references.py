"""The mpmath log density and log tails of each continuous distribution, and the points to test them at."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import mpmath as mp
import numpy as np
from mpmath import exp, log, log1p, loggamma

from tests.stdlib.accuracy import draw_positive, draw_probability, draw_real, draw_signed

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_MAX_SERIES_MEAN = 300
"""Above this expected count, a gamma or beta density is close enough to a normal one for one quadrature."""


def compute_log1m_exp(x):
    if x < -1e4:
        return mp.mpf(0)
    return log(-mp.expm1(x)) if x > -1 else log1p(-exp(x))


def _complete_tails(log_tail, is_lower):
    tails = log_tail, compute_log1m_exp(log_tail)
    return tails if is_lower else tails[::-1]


def _integrate_log(log_integrand, start, width):
    """Return the log of an integral. Its error is 1e-15, and smooth enough for finite differences."""
    peak = log_integrand(start)
    terms = (
        weight * exp(log_integrand(start + width * (node + 1) / 2) - peak)
        for node, weight in zip(_NODES.tolist(), _WEIGHTS.tolist(), strict=True)
    )
    return peak + log(abs(width) / 2 * mp.fsum(terms))


def _integrate_tails(log_integrand, start, derivative, curvature):
    """Return the log tails of a log-concave density, from its first two log derivatives at `start`."""
    width = 120 / (abs(derivative) + mp.sqrt(derivative**2 + 120 * curvature))
    return _complete_tails(
        _integrate_log(log_integrand, start, -width if derivative > 0 else width), derivative > 0
    )


def _compute_log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


@lru_cache(4096)
def compute_gamma_tails(a, x):
    if x > _MAX_SERIES_MEAN:
        log_normalizer = loggamma(a)
        return _integrate_tails(lambda u: a * u - exp(u) - log_normalizer, log(x), a - x, x)
    with mp.extradps(20 + int(x / 2)):
        return _complete_tails(a * log(x) - x - loggamma(a + 1) + log(mp.hyp1f1(1, a + 1, x)), True)


@lru_cache(4096)
def compute_beta_tails(a, b, x, complement):
    if x > complement:
        return compute_beta_tails(b, a, complement, x)[::-1]
    mean = (a + b) * x
    if mean > _MAX_SERIES_MEAN:
        log_beta = _compute_log_beta(a, b)
        return _integrate_tails(
            lambda u: a * u - (a + b) * log(1 + exp(u)) - log_beta, log(x / (1 - x)), a - mean, mean * (1 - x)
        )
    with mp.extradps(20 + int(mean)):
        series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**5)
        return _complete_tails(a * log(x) + b * log1p(-x) - _compute_log_beta(a, b) + log(series / a), True)


def _normal_lpdf(z):
    return -z * z / 2 - log(2 * mp.pi) / 2


def _compute_normal_tails(z):
    return _complete_tails(log(mp.ncdf(-abs(z))), z < 0)


def _compute_logistic_tails(z):
    return -log1p(exp(-z)), -log1p(exp(z))


def _compute_hazard_tails(z):
    """Return the log tails for the log cumulative hazard `z`."""
    return (z, mp.mpf(0)) if z < -1e4 else _complete_tails(-exp(min(z, 1e4)), False)


def _student_t_lpdf(t, nu):
    return -(nu + 1) / 2 * log1p(t * t / nu) - log(nu) / 2 - _compute_log_beta(nu / 2, mp.mpf(0.5))


def _compute_student_t_tails(t, nu):
    two_sided = compute_beta_tails(nu / 2, mp.mpf(0.5), nu / (nu + t * t), t * t / (nu + t * t))[0]
    return _complete_tails(two_sided - log(2), t < 0)


def _skew_normal_lpdf(z, alpha):
    return log(2) + _normal_lpdf(z) + log(mp.ncdf(alpha * z))


@lru_cache(4096)
def _compute_skew_normal_tails(z, alpha):
    if alpha < 0:
        return _compute_skew_normal_tails(-z, -alpha)[::-1]
    precision = 1 + alpha**2
    light, _ = _integrate_tails(
        lambda t: _skew_normal_lpdf(t, alpha), -abs(z), precision * abs(z) + 1e-99, precision
    )
    if z < 0:
        return _complete_tails(light, True)
    return _complete_tails(log(2 * mp.ncdf(-z) - exp(light)), False)


def _compute_crossing_probability(y, mu, sigma, rate):
    return exp((rate * sigma) ** 2 / 2 - rate * (y - mu)) * mp.ncdf((y - mu) / sigma - rate * sigma)


def _compute_exp_mod_normal_tails(y, mu, sigma, rate):
    z, crossing = (y - mu) / sigma, _compute_crossing_probability(y, mu, sigma, rate)
    lower = mp.ncdf(z) - crossing
    return _complete_tails(log(lower if lower < 0.5 else mp.ncdf(-z) + crossing), lower < 0.5)


def _von_mises_lpdf(y, mu, kappa):
    return kappa * mp.cos(y - mu) - log(2 * mp.pi * mp.besseli(0, kappa))


@lru_cache(4096)
def _compute_von_mises_tails(y, mu, kappa):
    angle = (y - mu + mp.pi) % (2 * mp.pi) - mp.pi
    width = mp.acos(max(mp.cos(angle) - 45 / kappa, -1)) - abs(angle)
    log_integral = _integrate_log(lambda t: kappa * mp.cos(t), abs(angle), width)
    return _complete_tails(log_integral + _von_mises_lpdf(0, 0, kappa) - kappa, angle < 0)


def _wiener_lpdf(y, alpha, tau, beta, delta, drift_sd):
    time, w = y - tau, 1 - beta
    u, inflation = time / alpha**2, 1 + drift_sd**2 * time
    if u < 1:
        images = ((w + 2 * k) * exp(-((w + 2 * k) ** 2) / (2 * u)) for k in range(-10, 11))
        density = mp.fsum(images) / mp.sqrt(2 * mp.pi * u**3)
    else:
        density = mp.pi * mp.fsum(k * exp(-((k * mp.pi) ** 2) * u / 2) * mp.sinpi(k * w) for k in range(1, 9))
    drift_term = ((drift_sd * alpha * w) ** 2 + 2 * delta * alpha * w - delta**2 * time) / (2 * inflation)
    return log(density / alpha**2) + drift_term - log(inflation) / 2


@dataclass(frozen=True)
class Reference:
    """The exact formulas of a distribution. Each takes the variate and then the parameters."""

    log_density: Callable
    log_tails: Callable | None
    parameter_generators: list
    draw_variate: Callable
    """Takes the RNG and the parameters, and draws from the whole range of the variate."""
    compute_quantile: Callable
    """Takes a z-score and the parameters, and returns a variate with roughly that z-score."""
    support: Callable = lambda *_: (-math.inf, math.inf)
    digits: int = 100
    cost: int = 1
    """The relative run time of `log_tails`, which divides the number of test points."""

    def draw_parameters(self, rng):
        return tuple(generate(rng) for generate in self.parameter_generators)

    def draw_interior_variate(self, rng, parameters):
        """Draw a variate: within 50 standard deviations in half of the draws, and otherwise anywhere."""
        lower, upper = self.support(*parameters)
        z_score = math.exp(rng.uniform(-3, 4)) * rng.choice([-1, 1])
        y = float(self.compute_quantile(z_score, *parameters)) if rng.random() < 0.5 else math.nan
        while not lower < y < upper:
            y = self.draw_variate(rng, *parameters)
        return y

    def sample_points(self, count, seed):
        rng = np.random.default_rng(seed)
        parameter_sets = [self.draw_parameters(rng) for _ in range(count)]
        return [(self.draw_interior_variate(rng, parameters), *parameters) for parameters in parameter_sets]


def _draw_location(rng):
    """Draw a location. Zero lets a double resolve the bulk of a distribution with a tiny scale."""
    return 0.0 if rng.random() < 0.3 else _draw_any_real(rng)


def _draw_any_real(rng, *_):
    return draw_real(rng) if rng.random() < 0.7 else draw_signed(rng)


def _draw_proportion(rng, *_):
    return min(draw_probability(rng), 1 - 2**-53)


def _exponentiate(x):
    return math.exp(x) if abs(x) < 90 else math.nan


def _make_location_scale(log_density, log_tails, *shape_generators, **options):
    return Reference(
        lambda y, mu, sigma, *shapes: log_density((y - mu) / sigma, *shapes) - log(sigma),
        lambda y, mu, sigma, *shapes: log_tails((y - mu) / sigma, *shapes),
        [_draw_location, draw_positive, *shape_generators],
        _draw_any_real,
        lambda z, mu, sigma, *_: mu + z * sigma,
        **options,
    )


def _make_positive(log_density, log_tails, parameter_generators, compute_log_quantile):
    return Reference(
        log_density,
        log_tails,
        parameter_generators,
        lambda rng, *_: draw_positive(rng),
        lambda *arguments: _exponentiate(compute_log_quantile(*arguments)),
        lambda *_: (0, math.inf),
    )


def _make_gamma(parameter_count, to_shape_and_rate, power):
    """Return the distribution of Y, where Y^`power` has a gamma distribution."""

    def compute_log_density(y, *parameters):
        shape, rate = to_shape_and_rate(*parameters)
        return shape * log(rate * y**power) - rate * y**power - loggamma(shape) - log(y)

    def compute_log_tails(y, *parameters):
        shape, rate = to_shape_and_rate(*parameters)
        return compute_gamma_tails(shape, rate * y**power)[::power]

    def compute_log_quantile(z, *parameters):
        shape, rate = to_shape_and_rate(*parameters)
        return power * (math.log((shape + 1) / rate) + z / math.sqrt(shape + 1))

    return _make_positive(
        compute_log_density, compute_log_tails, [draw_positive] * parameter_count, compute_log_quantile
    )


def _make_power(log_density, log_tails, order):
    """Return the distribution of shape * log(Y / scale). `order` is 1 if the shape is the first parameter."""

    def split_arguments(y, *parameters):
        shape, scale = parameters[::order]
        return shape * log(y / scale), log(shape / y)

    return _make_positive(
        lambda *arguments: log_density(split_arguments(*arguments)[0]) + split_arguments(*arguments)[1],
        lambda *arguments: log_tails(split_arguments(*arguments)[0]),
        [draw_positive] * 2,
        lambda z, *parameters: math.log(parameters[::order][1]) + z / parameters[::order][0],
    )


def _make_beta(parameter_generators, to_shapes):
    def compute_log_density(x, *parameters):
        a, b = to_shapes(*parameters)
        return (a - 1) * log(x) + (b - 1) * log1p(-x) - _compute_log_beta(a, b)

    def compute_quantile(z, *parameters):
        a, b = (shape + 1 for shape in to_shapes(*parameters))
        return 1 / (1 + b / a * math.exp(z * math.sqrt(1 / a + 1 / b)))

    return Reference(
        compute_log_density,
        lambda x, *parameters: compute_beta_tails(*to_shapes(*parameters), x, 1 - x),
        parameter_generators,
        _draw_proportion,
        compute_quantile,
        lambda *_: (0, 1),
    )


def _draw_above(rng, bound):
    return bound + max(abs(bound), 1e-10) * draw_positive(rng)


def _gumbel_lpdf(z):
    return -z - exp(min(-z, 1e4))


def _compute_pinball_exponent(z, tau):
    return 2 * z * (1 - tau if z < 0 else -tau)


_STUDENT_T = _make_location_scale(_student_t_lpdf, _compute_student_t_tails, draw_positive)

REFERENCES = {
    "std_normal": Reference(_normal_lpdf, _compute_normal_tails, [], _draw_any_real, lambda z: z),
    "normal": _make_location_scale(_normal_lpdf, _compute_normal_tails, digits=150),
    "student_t": Reference(
        lambda y, nu, mu, sigma: _STUDENT_T.log_density(y, mu, sigma, nu),
        lambda y, nu, mu, sigma: _STUDENT_T.log_tails(y, mu, sigma, nu),
        [draw_positive, _draw_location, draw_positive],
        _draw_any_real,
        lambda z, _, mu, sigma: mu + z * sigma,
    ),
    "cauchy": _make_location_scale(
        lambda z: -log(mp.pi * (1 + z * z)),
        lambda z: _complete_tails(log(mp.atan2(1, abs(z)) / mp.pi), z < 0),
    ),
    "double_exponential": _make_location_scale(
        lambda z: -abs(z) - log(2), lambda z: _complete_tails(-abs(z) - log(2), z < 0)
    ),
    "logistic": _make_location_scale(lambda z: sum(_compute_logistic_tails(z)), _compute_logistic_tails),
    "gumbel": _make_location_scale(_gumbel_lpdf, lambda z: _compute_hazard_tails(-z)[::-1]),
    "skew_normal": _make_location_scale(
        _skew_normal_lpdf, _compute_skew_normal_tails, _draw_any_real, digits=200, cost=3
    ),
    "skew_double_exponential": _make_location_scale(
        lambda z, tau: log(2 * tau * (1 - tau)) + _compute_pinball_exponent(z, tau),
        lambda z, tau: _complete_tails(
            log(tau if z < 0 else 1 - tau) + _compute_pinball_exponent(z, tau), z < 0
        ),
        _draw_proportion,
    ),
    "exp_mod_normal": Reference(
        lambda y, mu, sigma, rate: log(rate * _compute_crossing_probability(y, mu, sigma, rate)),
        _compute_exp_mod_normal_tails,
        [_draw_location, draw_positive, draw_positive],
        _draw_any_real,
        lambda z, mu, sigma, rate: mu + z * (sigma + (z > 0) / rate),
        digits=200,
    ),
    "uniform": Reference(
        lambda y, a, b: -log(b - a),
        lambda y, a, b: (log((y - a) / (b - a)), log((b - y) / (b - a))),
        [lambda rng: -draw_positive(rng), draw_positive],
        lambda rng, a, b: a + (b - a) * draw_probability(rng),
        lambda z, a, b: a + (b - a) * mp.ncdf(z),
        lambda a, b: (a, b),
    ),
    "beta": _make_beta([draw_positive] * 2, lambda a, b: (a, b)),
    "beta_proportion": _make_beta([_draw_proportion, draw_positive], lambda mu, k: (mu * k, (1 - mu) * k)),
    "von_mises": Reference(
        _von_mises_lpdf,
        _compute_von_mises_tails,
        [lambda rng: rng.choice([0, rng.uniform(-3, 3), draw_real(rng)]), draw_positive],
        lambda rng, *_: rng.uniform(-math.pi, math.pi),
        lambda z, mu, kappa: mu + z / math.sqrt(kappa),
        lambda *_: (-math.pi, math.pi),
    ),
    "gamma": _make_gamma(2, lambda a, b: (a, b), 1),
    "chi_square": _make_gamma(1, lambda nu: (nu / 2, 0.5), 1),
    "inv_gamma": _make_gamma(2, lambda a, b: (a, b), -1),
    "inv_chi_square": _make_gamma(1, lambda nu: (nu / 2, 0.5), -1),
    "scaled_inv_chi_square": _make_gamma(2, lambda nu, s: (nu / 2, nu * s * s / 2), -1),
    "lognormal": _make_positive(
        lambda y, mu, sigma: _normal_lpdf((log(y) - mu) / sigma) - log(sigma * y),
        lambda y, mu, sigma: _compute_normal_tails((log(y) - mu) / sigma),
        [draw_real, draw_positive],
        lambda z, mu, sigma: mu + z * sigma,
    ),
    "exponential": _make_positive(
        lambda y, rate: log(rate) - rate * y,
        lambda y, rate: _complete_tails(-rate * y, False),
        [draw_positive],
        lambda z, rate: z - math.log(rate),
    ),
    "weibull": _make_power(lambda z: _gumbel_lpdf(-z), _compute_hazard_tails, 1),
    "frechet": _make_power(_gumbel_lpdf, lambda z: _compute_hazard_tails(-z)[::-1], 1),
    "loglogistic": _make_power(lambda z: sum(_compute_logistic_tails(z)), _compute_logistic_tails, -1),
    "rayleigh": _make_positive(
        lambda y, sigma: log(y / sigma**2) - (y / sigma) ** 2 / 2,
        lambda y, sigma: _complete_tails(-((y / sigma) ** 2) / 2, False),
        [draw_positive],
        lambda z, sigma: math.log(sigma) + z / 2,
    ),
    "pareto": Reference(
        lambda y, y_min, alpha: log(alpha / y) - alpha * log(y / y_min),
        lambda y, y_min, alpha: _complete_tails(-alpha * log(y / y_min), False),
        [draw_positive] * 2,
        lambda rng, y_min, _: _draw_above(rng, y_min),
        lambda z, y_min, alpha: y_min * _exponentiate(abs(z) / alpha),
        lambda y_min, _: (y_min, math.inf),
    ),
    "pareto_type_2": Reference(
        lambda y, mu, scale, alpha: log(alpha / scale) - (alpha + 1) * log1p((y - mu) / scale),
        lambda y, mu, scale, alpha: _complete_tails(-alpha * log1p((y - mu) / scale), False),
        [_draw_location, draw_positive, draw_positive],
        lambda rng, mu, *_: _draw_above(rng, mu),
        lambda z, mu, scale, alpha: mu + scale * abs(z) / alpha,
        lambda mu, *_: (mu, math.inf),
    ),
    "wiener": Reference(
        _wiener_lpdf,
        None,
        [draw_positive, draw_positive, _draw_proportion, _draw_any_real, draw_positive],
        lambda rng, _, tau, *__: _draw_above(rng, tau),
        lambda z, alpha, tau, *_: tau + alpha**2 * abs(z) / 4,
        lambda _, tau, *__: (tau, math.inf),
        digits=200,
    ),
}
