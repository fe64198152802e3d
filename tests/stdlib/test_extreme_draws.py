"""The discrete and multivariate `_rng` functions at extreme arguments, against their exact limits."""

import numpy as np
import pytest
from scipy import special, stats

from sledge.errors import RunError
from tests.compiler.support import compile_model, generate_variables
from tests.stdlib.container_expressions import make_parametrize_arguments

DRAW_COUNT = 20_000
ONE_SIGMA = stats.norm.cdf(1)

EVENT_PROBABILITIES = {
    "bernoulli_rng(tiny)": 0,
    "bernoulli_logit_rng(huge)": 1,
    "binomial_rng(2000000000, 1e-9) == 0": np.exp(-2),
    "binomial_rng(2000000000, 1 - 1e-9) == 2000000000": np.exp(-2),
    "binomial_rng(2000000000, 0.5) < 1e9 + sqrt(5e8)": ONE_SIGMA,
    "beta_binomial_rng(9, tiny, 3 * tiny) == 9": 0.25,
    "beta_binomial_rng(9, huge, 3 * huge) == 2": stats.binom(9, 0.25).pmf(2),
    "hypergeometric_rng(4, 1000000000, 1000000000) == 1": 0.25,
    "discrete_range_rng(-2000000000, 2000000000) < -1000000000": 0.25,
    "poisson_rng(0) + poisson_log_rng(log(0)) + poisson_rng(tiny) == 0": 1,
    "poisson_rng(2e9) < 2e9 + sqrt(2e9)": ONE_SIGMA,
    "neg_binomial_rng(huge, huge / 2) == 0": np.exp(-2),
    "neg_binomial_2_rng(2, huge) == 0": np.exp(-2),
    "neg_binomial_2_log_rng(20, tiny) == 0": 1,
    "beta_neg_binomial_rng(tiny, 1e-6, 2) == 0": 1,
    "beta_neg_binomial_rng(huge, huge, 1) == 0": 0.5,
    "yule_simon_rng(huge) == 1": 1,
    "categorical_rng([tiny, 1, 0]') == 2": 1,
    "categorical_logit_rng([0, negative_infinity(), 1]') == 1": special.expit(-1),
    "categorical_logit_rng([0, log(0 * tiny), 1]') == 2": 0,
    "categorical_logit_rng([huge, -huge, huge]') == 3": 0.5,
    "ordered_logistic_rng(huge, [0, huge]') == 3": 0.5,
    "ordered_probit_rng(-huge, [-huge, 0]') == 1": 0.5,
    "multinomial_rng([1e-9, 0, 1 - 1e-9]', 2000000000)[1] == 0": np.exp(-2),
    "multinomial_logit_rng([negative_infinity(), huge, huge]', 2)[2] == 1": 0.5,
    "dirichlet_multinomial_rng([tiny, 3 * tiny]', 9)[1] == 9": 0.25,
    "dirichlet_rng([tiny, 3 * tiny]')[1] == 1": 0.25,
    "dirichlet_rng([huge, huge]')[1] < 0.5 + sqrt(0.125 / huge)": ONE_SIGMA,
    "lkj_corr_rng(2, huge)[1, 2] < sqrt(0.5 / huge)": ONE_SIGMA,
    "lkj_corr_cholesky_rng(2, tiny)[2, 1] == 1": 0.5,
    "multi_normal_rng([0, 0]', [[tiny^2, 0.5], [0.5, huge^2]])[1] < tiny": ONE_SIGMA,
    "multi_student_t_rng(huge, [0]', [[1]])[1] < 1": ONE_SIGMA,
    "wishart_rng(huge, [[1]])[1, 1] < huge + sqrt(2 * huge)": ONE_SIGMA,
    "inv_wishart_rng(huge, [[huge]])[1, 1] < 1 + sqrt(2 / huge)": ONE_SIGMA,
    "hmm_latent_rng([[-800, -800], [0, 0]], [[0.9, 0.1], [0, 1]], [1, 0]')[1] == 1": 1,
    "hmm_latent_rng([[-800, 0], [0, -800]], identity_matrix(2), [0.25, 0.75]')[1] == 1": 0.25,
}


def draw_expression(expression, draw_count):
    """Return draws of the scalar `expression`, in which the parameters `tiny` and `huge` are exp(-+40)."""
    model = compile_model(
        f"parameters {{ real tiny; real huge; }} generated quantities {{ real out = {expression}; }}",
        gradient=False,
    )
    return generate_variables(model, np.tile(np.exp([-40, 40]), (draw_count, 1)))["out"]


@pytest.mark.parametrize(**make_parametrize_arguments(EVENT_PROBABILITIES))
def test_event_frequency_matches_its_probability(expression, expected):
    standard_error = np.sqrt(expected * (1 - expected) / DRAW_COUNT)
    assert abs(draw_expression(expression, DRAW_COUNT).mean() - expected) <= 6 * standard_error


EXPECTED_ERRORS = {
    "neg_binomial_2_rng(huge, 1)": "too large for an int",
    "beta_neg_binomial_rng(1, tiny, 1)": "too large for an int",
    "yule_simon_rng(tiny)": "too large for an int",
    "categorical_logit_rng([0, huge / 0]')": "log odds.* is inf",
    "categorical_logit_rng([0, log(-tiny)]')": "log odds.* is nan",
    "categorical_logit_rng([log(0 * tiny), log(0)]')": "log odds are all -inf",
    "multinomial_logit_rng([0, log(-tiny)]', 3)[1]": "log odds.* is nan",
    "ordered_logistic_rng(0, [log(-tiny)]')": "cutpoints.* is nan",
    "inv_wishart_rng(tiny, [[1]])[1, 1]": "a draw overflowed",
    "hmm_latent_rng([[0], [log(0 * tiny)]], identity_matrix(2), [0, 1]')[1]": "log likelihood.* is -inf",
    "hmm_hidden_state_prob([[log(0 * tiny)]], [[1]], [1]')[1, 1]": "log likelihood.* is -inf",
}


@pytest.mark.parametrize(**make_parametrize_arguments(EXPECTED_ERRORS))
def test_undefined_or_unrepresentable_draw_raises_run_error(expression, expected):
    with pytest.raises(RunError, match=expected):
        draw_expression(expression, 10)
