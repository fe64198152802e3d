"""The benchmark's ten posteriors for NumPyro, vectorized, under the names of their Stan programs."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints


def sample_flat(name, support=constraints.real, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def sample_normal(name, mean, sd, size=None):
    return sample(name, dist.Normal(mean, sd).expand([size] if size else []))


def eight_schools_noncentered(J, y, sigma):
    theta = sample_normal("theta_trans", 0, 1, J) * sample("tau", dist.HalfCauchy(5)) + sample_normal(
        "mu", 0, 5
    )
    sample("y", dist.Normal(theta, sigma), obs=y)


def kidscore_momiq(kid_score, mom_iq, **_):
    beta, sigma = sample_flat("beta", shape=(2,)), sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(beta[0] + beta[1] * mom_iq, sigma), obs=kid_score)


def arK(K, T, y):
    lagged = np.column_stack([y[K - lag : T - lag] for lag in range(1, K + 1)])
    mean = sample_normal("alpha", 0, 10) + lagged @ sample_normal("beta", 0, 10, K)
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=y[K:])


def garch11(y, sigma1, **_):
    mu, alpha0 = sample_flat("mu"), sample_flat("alpha0", constraints.positive)
    alpha1 = sample_flat("alpha1", constraints.unit_interval)
    beta1 = deterministic("beta1", (1 - alpha1) * sample_flat("share", constraints.unit_interval))
    factor("jacobian", jnp.log1p(-alpha1))

    def step(variance, shock):
        return alpha0 + alpha1 * shock**2 + beta1 * variance, variance

    _, variances = jax.lax.scan(step, jnp.asarray(sigma1**2, float), y - mu)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def low_dim_gauss_mix(y, **_):
    mu, theta = sample_flat("mu", constraints.ordered_vector, (2,)), sample("theta", dist.Beta(5, 5))
    parts = dist.Normal(mu, sample("sigma", dist.HalfNormal(2).expand([2]))).log_prob(y[:, None])
    factor("prior", dist.Normal(0, 2).log_prob(mu).sum())
    factor("y", jnp.logaddexp(jnp.log(theta) + parts[:, 0], jnp.log1p(-theta) + parts[:, 1]).sum())


def diamonds(Y, X, K, **_):
    centered = X[:, 1:] - X[:, 1:].mean(axis=0)
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + centered @ sample_normal("b", 0, 1, K - 1)
    sample("y", dist.Normal(mean, sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))), obs=Y)


def radon_hierarchical_intercept_noncentered(J, county_idx, log_uppm, floor_measure, log_radon, **_):
    sigma_alpha, beta = sample("sigma_alpha", dist.HalfNormal(1)), sample_normal("beta", 0, 10, 2)
    alpha = sample_normal("mu_alpha", 0, 10) + sigma_alpha * sample_normal("alpha_raw", 0, 1, J)
    mean = alpha[county_idx - 1] + log_uppm * beta[0] + floor_measure * beta[1]
    sample("y", dist.Normal(mean, sample("sigma_y", dist.HalfNormal(1))), obs=log_radon)


def wells_dist100ars_model(switched, arsenic, **data):
    logits = sample_flat("alpha") + np.column_stack([data["dist"] / 100, arsenic]) @ sample_flat(
        "beta", shape=(2,)
    )
    sample("y", dist.BernoulliLogits(logits), obs=switched)


def irt_2pl(y, **_):
    items, people = y.shape
    theta = sample_normal("theta", 0, sample("sigma_theta", dist.HalfCauchy(2)), people)
    a = sample("a", dist.LogNormal(0, sample("sigma_a", dist.HalfCauchy(2))).expand([items]))
    b = sample_normal("b", sample_normal("mu_b", 0, 5), sample("sigma_b", dist.HalfCauchy(2)), items)
    sample("y", dist.BernoulliLogits(a[:, None] * (theta - b[:, None])), obs=y)


def logistic(K, X, y, **_):
    sample(
        "y", dist.BernoulliLogits(sample_normal("alpha", 0, 5) + X @ sample_normal("beta", 0, 2, K)), obs=y
    )
