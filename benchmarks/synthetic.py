"""Posteriors on simulated data of any size."""

from types import SimpleNamespace

import numpy as np


def make_logistic_posterior(rows=10_000, predictors=25):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, predictors))
    y = rng.logistic(size=rows) < x @ rng.normal(scale=0.3, size=predictors)
    source = """
        data { int N; int K; matrix[N, K] X; array[N] int<lower=0, upper=1> y; }
        parameters { real alpha; vector[K] beta; }
        model { alpha ~ normal(0, 5); beta ~ normal(0, 2); y ~ bernoulli_logit_glm(X, alpha, beta); }"""
    return _make_posterior("logistic", source, {"N": rows, "K": predictors, "X": x, "y": y.astype(int)})


def make_group_effects_posterior(groups):
    """Return a Poisson model with five counts for each group.

    Its continuous predictor prevents row deduplication.
    """
    rng = np.random.default_rng(0)
    group, x = rng.permutation(np.arange(5 * groups) % groups), rng.normal(size=5 * groups)
    y = rng.poisson(np.exp(rng.normal(size=groups)[group] + 0.3 * x))
    source = """
        data { int N; int J; array[N] int group; vector[N] x; array[N] int y; }
        parameters { real slope; real<lower=0> tau; vector[J] raw; }
        model { raw ~ std_normal(); tau ~ normal(0, 2); y ~ poisson_log(tau * raw[group] + slope * x); }"""
    return _make_posterior(
        "group_effects", source, {"N": len(y), "J": groups, "group": group + 1, "x": x, "y": y}
    )


def _make_posterior(name, source, data):
    return SimpleNamespace(name=name, model_name=name, source=source, data=data, has_reference=False)
