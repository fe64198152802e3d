"""The categorical, ordinal, GLM, vector and matrix distributions, the mixtures and the HMMs in mpmath.

A case is a Stan expression of scalar coordinates, with a generator of them over their whole range.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, product

import mpmath as mp

from tests.stdlib.accuracy import draw_positive, draw_probability, draw_real, draw_signed
from tests.stdlib.discrete_references import REFERENCES as DISCRETE_REFERENCES
from tests.stdlib.discrete_references import compute_inv_logit, draw_near, draw_wide_count, multiply_log


@dataclass(frozen=True)
class Case:
    """A call of a built-in. `arguments` and `kinds` are in the notation of the accuracy harness."""

    arguments: str
    kinds: str
    reference: Callable
    draw_point: Callable


def combine_generators(*generators):
    return lambda rng: tuple(generate(rng) for generate in generators)


def draw_outcome(rng):
    return rng.integers(1, 4)


def draw_logit(rng):
    return draw_signed(rng) if rng.random() < 0.3 else draw_real(rng)


def compute_softmax(*logits):
    weights = [mp.exp(x - max(logits)) for x in logits]
    return [weight / mp.fsum(weights) for weight in weights]


def compute_categorical_logit_lpmf(outcome, *logits):
    return mp.log(compute_softmax(*logits)[outcome - 1])


def compute_multinomial_lpmf(n1, n2, n3, *logits):
    pairs = zip((n1, n2, n3), compute_softmax(*logits), strict=True)
    return mp.loggamma(n1 + n2 + n3 + 1) + mp.fsum(multiply_log(n, p) - mp.loggamma(n + 1) for n, p in pairs)


def compute_dirichlet_multinomial_lpmf(*arguments):
    def compute_term(n, alpha):
        return mp.loggamma(n + alpha) - mp.loggamma(alpha) - mp.loggamma(n + 1)

    counts, alphas = arguments[:3], arguments[3:]
    return mp.fsum(map(compute_term, counts, alphas, strict=True)) - compute_term(sum(counts), sum(alphas))


def compute_dirichlet_lpdf(*arguments):
    weights, alphas = arguments[:3], arguments[3:]
    pairs = zip(weights, alphas, strict=True)
    terms = ((alpha - 1) * mp.log(weight / sum(weights)) - mp.loggamma(alpha) for weight, alpha in pairs)
    return mp.loggamma(sum(alphas)) + mp.fsum(terms)


def draw_counts_and_weights(rng):
    counts = [draw_wide_count(rng) // 3 for _ in range(3)]
    return counts, [draw_near(rng, n + 0.5, n) for n in counts]


def draw_multinomial_logit_point(rng):
    counts, weights = draw_counts_and_weights(rng)
    return *counts, *map(math.log, weights)


def draw_dirichlet_multinomial_point(rng):
    (counts, weights), total = draw_counts_and_weights(rng), draw_positive(rng)
    return *counts, *(total * weight / sum(weights) for weight in weights)


def draw_dirichlet_point(rng):
    scale = draw_positive(rng)
    alphas = [scale * rng.uniform(0.1, 1) if rng.random() < 0.7 else draw_positive(rng) for _ in range(3)]
    return *(draw_near(rng, alpha, alpha) for alpha in alphas), *alphas


def compute_ordinal_lpmf(cdf, outcome, eta, *cutpoints):
    low, high = (bound - eta for bound in [-mp.inf, *cutpoints, mp.inf][outcome - 1 : outcome + 1])
    return mp.log(cdf(-low) - cdf(-high) if low > 0 else cdf(high) - cdf(low))


def draw_ordinal_point(rng):
    low = draw_logit(rng) * rng.choice([0, 1, 1])
    high = max(low + draw_positive(rng), low + 1e3 * math.ulp(low))
    return rng.choice([1, 2, 2, 2, 3]), draw_logit(rng), low, high


def make_scaled_factor(first_scale, second_scale, correlation):
    """Return the Cholesky factor of a 2 x 2 covariance matrix."""
    return mp.matrix(
        [[first_scale, 0], [second_scale * correlation, second_scale * mp.sqrt(1 - correlation**2)]]
    )


def format_matrix(first_index, *, is_cholesky):
    """Return the Stan expression of `make_scaled_factor`, or of its matrix, from three coordinates."""
    a, b, r = (f"{{{first_index + offset}}}" for offset in range(3))
    if is_cholesky:
        return f"[[{a}, 0], [{b} * {r}, {b} * sqrt(1 - {r}^2)]]"
    return f"[[{a}^2, {a} * {b} * {r}], [{a} * {b} * {r}, {b}^2]]"


def draw_matrix_coordinates(rng):
    return draw_positive(rng), draw_positive(rng), rng.uniform(-0.99, 0.99)


def draw_elliptical_point(rng, *, is_precision=False):
    """Draw a variate, a location and the coordinates of a scale matrix."""
    scale = draw_matrix_coordinates(rng)
    sds = [1 / x if is_precision else x for x in scale[:2]]
    mean = [draw_real(rng) * sd for sd in sds]
    return *(mu + sd * draw_real(rng) for mu, sd in zip(mean, sds, strict=True)), *mean, *scale


def compute_squared_norm(factor, first, second):
    """Return the squared norm of the solution of `factor` x = (`first`, `second`)."""
    x = first / factor[0, 0]
    return x**2 + ((second - factor[1, 0] * x) / factor[1, 1]) ** 2


def compute_log_determinant(factor):
    return mp.log(factor[0, 0] * factor[1, 1])


def compute_multi_normal_lpdf(y1, y2, mu1, mu2, *scale):
    factor = make_scaled_factor(*scale)
    squared_norm = compute_squared_norm(factor, y1 - mu1, y2 - mu2)
    return -squared_norm / 2 - mp.log(2 * mp.pi) - compute_log_determinant(factor)


def compute_multi_normal_prec_lpdf(y1, y2, mu1, mu2, *scale):
    factor = make_scaled_factor(*scale)
    squared_norm = mp.norm(factor.T * mp.matrix([y1 - mu1, y2 - mu2])) ** 2
    return -squared_norm / 2 - mp.log(2 * mp.pi) + compute_log_determinant(factor)


def compute_multi_student_t_lpdf(y1, y2, mu1, mu2, a, b, r, nu):
    """Return the density in three dimensions, whose third is standard and has the variate 1."""
    factor = make_scaled_factor(a, b, r)
    kernel = -(nu + 3) / 2 * mp.log1p((compute_squared_norm(factor, y1 - mu1, y2 - mu2) + 1) / nu)
    log_normalizer = mp.loggamma((nu + 3) / 2) - mp.loggamma(nu / 2) - 1.5 * mp.log(nu * mp.pi)
    return kernel + log_normalizer - compute_log_determinant(factor)


def compute_multi_gp_lpdf(y1, y2, y3, y4, a, b, r, w):
    first_row = compute_multi_normal_lpdf(y1, y2, 0, 0, a / mp.sqrt(w), b / mp.sqrt(w), r)
    return first_row + compute_multi_normal_lpdf(y3, y4, 0, 0, a, b, r)


def draw_multi_gp_point(rng):
    (y1, y2, *others), w = draw_elliptical_point(rng), draw_positive(rng)
    return y1 / math.sqrt(w), y2 / math.sqrt(w), *others, w


def compute_wishart_lpdf(*arguments, is_inverse, is_cholesky):
    y, nu, scale = make_scaled_factor(*arguments[:3]), arguments[3], make_scaled_factor(*arguments[4:])
    numerator, denominator = (scale, y) if is_inverse else (y, scale)
    trace = mp.fsum(compute_squared_norm(denominator, *numerator.column(j)) for j in range(2))
    log_ratio = compute_log_determinant(numerator) - compute_log_determinant(denominator)
    log_normalizer = nu * mp.log(2) + mp.log(mp.pi) / 2 + mp.loggamma(nu / 2) + mp.loggamma((nu - 1) / 2)
    log_jacobian = mp.log(4 * y[0, 0] ** 2 * y[1, 1]) if is_cholesky else 0
    return nu * log_ratio - 3 * compute_log_determinant(y) - trace / 2 - log_normalizer + log_jacobian


def draw_wishart_point(rng, *, is_inverse):
    nu, (a, b, r) = 1 + max(draw_positive(rng), 1e-15), draw_matrix_coordinates(rng)
    factor = nu ** (-0.5 if is_inverse else 0.5)
    spread = 1 / math.sqrt(nu) if rng.random() < 0.7 else 1
    variate = a * factor * math.exp(spread * rng.normal()), b * factor, r * (1 - spread * rng.random())
    return *variate, nu, a, b, r


def compute_lkj_lpdf(r21, r31, r32, eta, *, is_cholesky):
    """Return the 3 x 3 density from the independent beta densities of the canonical partial correlations."""

    def compute_beta_lpdf(r, shape):
        return (
            (shape - 1) * mp.log1p(-(r**2))
            + mp.loggamma(shape + 0.5)
            - mp.loggamma(shape)
            - mp.log(mp.pi) / 2
        )

    log_density = compute_beta_lpdf(r21, eta + 0.5) + compute_beta_lpdf(r31, eta + 0.5)
    log_jacobian = mp.log1p(-(r31**2)) / 2 + (0 if is_cholesky else mp.log1p(-(r21**2)) / 2)
    return log_density + compute_beta_lpdf(r32, eta) - log_jacobian


def draw_lkj_point(rng):
    eta = draw_positive(rng)
    sd = 1 / math.sqrt(2 * eta + 3) if rng.random() < 0.7 else 0.5
    return *(math.tanh(sd * rng.normal()) for _ in range(3)), eta


def compute_log_mix(weights, log_densities):
    pairs = zip(weights, log_densities, strict=True)
    return mp.log(mp.fsum(weight * mp.exp(x) for weight, x in pairs)) if min(weights) >= 0 else mp.nan


def draw_weight(rng):
    """Draw a probability that is exactly 0 or 1 in half of the draws."""
    return draw_probability(rng) if rng.random() < 0.5 else float(rng.integers(2))


def enumerate_hmm_paths(p, q, r, *log_densities):
    """Return the joint density of each sequence of two states at three times, and the observations."""
    if not 0 <= min(p, q, r) <= max(p, q, r) <= 1:
        raise ValueError("a probability is outside [0, 1]")
    transitions, initial, densities = [[1 - p, p], [q, 1 - q]], [1 - r, r], [*map(mp.exp, log_densities)]
    return {
        (i, j, k): initial[i]
        * transitions[i][j]
        * transitions[j][k]
        * densities[i]
        * densities[2 + j]
        * densities[4 + k]
        for i, j, k in product(range(2), repeat=3)
    }


def compute_hmm_state_probability(*arguments):
    paths = enumerate_hmm_paths(*arguments)
    return mp.fsum(weight for path, weight in paths.items() if path[1] == 0) / mp.fsum(paths.values())


def draw_hmm_point(rng):
    """Draw probabilities with exact zeros, and log densities whose ratios underflow in half of the draws."""
    scale = rng.choice([1, 30])
    return *(draw_weight(rng) for _ in range(3)), *(scale * draw_real(rng) for _ in range(6))


def make_glm_case(name, leading_arguments, leading_values, trailing_argument=""):
    """Return the case of a one-row count GLM, whose coordinates are x, the intercept and the coefficient."""

    def compute_lpmf(x, intercept, coefficient, *shape):
        return DISCRETE_REFERENCES[name].lpmf(*leading_values, intercept + x * coefficient, *shape)

    extra_count = bool(trailing_argument)
    return Case(
        f"({leading_arguments} [[{{0}}]], {{1}}, [{{2}}]'{trailing_argument})",
        "drr" + "r" * extra_count,
        compute_lpmf,
        combine_generators(draw_probability, draw_real, draw_real, *[draw_positive] * extra_count),
    )


_COUNTS = "{{{0}, {1}, {2}}}"
_VECTOR = "[{3}, {4}, {5}]'"
_HMM_ARGUMENTS = "([[{3}, {5}, {7}], [{4}, {6}, {8}]], [[1 - {0}, {0}], [{1}, 1 - {1}]], [1 - {2}, {2}]')"
_LKJ_FACTOR = (
    "[[1, 0, 0], [{0}, sqrt(1 - {0}^2), 0], [{1}, {2} * sqrt(1 - {1}^2), sqrt((1 - {1}^2) * (1 - {2}^2))]]"
)
_compute_ordered_logistic_lpmf = partial(compute_ordinal_lpmf, compute_inv_logit)

CASES = {
    "categorical_lpmf": Case(
        "({0} | softmax([{1}, {2}, {3}]'))",
        "irrr",
        compute_categorical_logit_lpmf,
        combine_generators(draw_outcome, *[draw_real] * 3),
    ),
    "categorical_logit_lpmf": Case(
        "({{{0}, {0}, {0}}} | [{1}, {2}, {3}]')",
        "irrr",
        lambda *point: 3 * compute_categorical_logit_lpmf(*point),
        combine_generators(draw_outcome, *[draw_logit] * 3),
    ),
    "categorical_logit_glm_lpmf": Case(
        "({0} | [[{1}]], [{2}, 0, 1]', [[0, {3}, -1]])",
        "idrr",
        lambda y, x, a, b: compute_categorical_logit_lpmf(y, a, x * b, 1 - x),
        combine_generators(draw_outcome, *[draw_logit] * 3),
    ),
    "multinomial_lpmf": Case(
        f"({_COUNTS} | {_VECTOR} / sum({_VECTOR}))",
        "iiirrr",
        lambda *point: compute_multinomial_lpmf(*point[:3], *map(mp.log, point[3:])),
        lambda rng: tuple(chain(*draw_counts_and_weights(rng))),
    ),
    "multinomial_logit_lpmf": Case(
        f"({_COUNTS} | {_VECTOR})", "iiirrr", compute_multinomial_lpmf, draw_multinomial_logit_point
    ),
    "dirichlet_multinomial_lpmf": Case(
        f"({_COUNTS} | {_VECTOR})",
        "iiirrr",
        compute_dirichlet_multinomial_lpmf,
        draw_dirichlet_multinomial_point,
    ),
    "dirichlet_lpdf": Case(
        f"([{{0}}, {{1}}, {{2}}]' / ({{0}} + {{1}} + {{2}}) | {_VECTOR})",
        "dddrrr",
        compute_dirichlet_lpdf,
        draw_dirichlet_point,
    ),
    "ordered_logistic_lpmf": Case(
        "({0} | {1}, [{2}, {3}]')", "irrr", _compute_ordered_logistic_lpmf, draw_ordinal_point
    ),
    "ordered_logistic_glm_lpmf": Case(
        "({0} | [[1]], [{1}]', [{2}, {3}]')", "irrr", _compute_ordered_logistic_lpmf, draw_ordinal_point
    ),
    "ordered_probit_lpmf": Case(
        "({0} | {1}, [{2}, {3}]')", "irrr", partial(compute_ordinal_lpmf, mp.ncdf), draw_ordinal_point
    ),
    "normal_id_glm_lpdf": Case(
        "({0} | [[{1}]], {2}, [{3}]', {4})",
        "ddrrr",
        lambda y, x, intercept, coefficient, sd: mp.log(mp.npdf(y, intercept + x * coefficient, sd)),
        combine_generators(*[draw_logit] * 4, draw_positive),
    ),
    "bernoulli_logit_glm_lpmf": make_glm_case("bernoulli_logit", "1 |", [1]),
    "binomial_logit_glm_lpmf": make_glm_case("binomial_logit", "3 | 10,", [3, 10]),
    "poisson_log_glm_lpmf": make_glm_case("poisson_log", "3 |", [3]),
    "neg_binomial_2_log_glm_lpmf": make_glm_case("neg_binomial_2_log", "3 |", [3], ", {3}"),
    "multi_normal_prec_lpdf": Case(
        f"([{{0}}, {{1}}] | [{{2}}, {{3}}], {format_matrix(4, is_cholesky=False)})",
        "rrrrrrr",
        compute_multi_normal_prec_lpdf,
        partial(draw_elliptical_point, is_precision=True),
    ),
    "lkj_corr_lpdf": Case(
        f"(tcrossprod({_LKJ_FACTOR}) | {{3}})",
        "rrrr",
        partial(compute_lkj_lpdf, is_cholesky=False),
        draw_lkj_point,
    ),
    "lkj_corr_cholesky_lpdf": Case(
        f"({_LKJ_FACTOR} | {{3}})", "rrrr", partial(compute_lkj_lpdf, is_cholesky=True), draw_lkj_point
    ),
    "log_mix": Case(
        "([{0}, {1}]', [{2}, {3}]')",
        "rrrr",
        lambda w1, w2, *log_densities: compute_log_mix([w1, w2], log_densities),
        combine_generators(draw_weight, draw_probability, draw_real, draw_real),
    ),
    "hmm_marginal": Case(
        _HMM_ARGUMENTS,
        "r" * 9,
        lambda *point: mp.log(mp.fsum(enumerate_hmm_paths(*point).values())),
        draw_hmm_point,
    ),
    "hmm_hidden_state_prob": Case(
        f"{_HMM_ARGUMENTS}[1, 2]", "dddrrrrrr", compute_hmm_state_probability, draw_hmm_point
    ),
}

for _suffix, _is_cholesky in (("", False), ("_cholesky", True)):
    _scale = format_matrix(4, is_cholesky=_is_cholesky)
    _padded_scale = f"append_row(append_col({_scale}, [0, 0]'), [0, 0, 1])"
    CASES[f"multi_normal{_suffix}_lpdf"] = Case(
        f"([{{0}}, {{1}}] | [{{2}}, {{3}}], {_scale})",
        "r" * 7,
        compute_multi_normal_lpdf,
        draw_elliptical_point,
    )
    CASES[f"multi_student_t{_suffix}_lpdf"] = Case(
        f"([{{0}}, {{1}}, 1] | {{7}}, [{{2}}, {{3}}, 0], {_padded_scale})",
        "r" * 8,
        compute_multi_student_t_lpdf,
        lambda rng: (*draw_elliptical_point(rng), draw_positive(rng)),
    )
    CASES[f"multi_gp{_suffix}_lpdf"] = Case(
        f"([[{{0}}, {{1}}], [{{2}}, {{3}}]] | {_scale}, [{{7}}, 1]')",
        "r" * 8,
        compute_multi_gp_lpdf,
        draw_multi_gp_point,
    )
    for _prefix, _is_inverse in (("", False), ("inv_", True)):
        CASES[f"{_prefix}wishart{_suffix}_lpdf"] = Case(
            f"({format_matrix(0, is_cholesky=_is_cholesky)} | {{3}}, {_scale})",
            "r" * 7,
            partial(compute_wishart_lpdf, is_inverse=_is_inverse, is_cholesky=_is_cholesky),
            partial(draw_wishart_point, is_inverse=_is_inverse),
        )
