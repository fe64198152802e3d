"""Synthetic chains with known statistical properties."""

import numpy as np
from scipy.signal import lfilter


def simulate_normal(chains=4, draws=1000, seed=0):
    """Return independent standard normal draws with shape (`chains`, `draws`)."""
    return np.random.default_rng(seed).standard_normal((chains, draws))


def simulate_ar1(coefficient, chains=4, draws=1000, seed=0):
    """Simulate stationary AR(1) chains with unit variance.

    Their autocorrelation time is (1 + `coefficient`) / (1 - `coefficient`).
    """
    noise = simulate_normal(chains, draws, seed)
    noise[:, 1:] *= np.sqrt(1 - coefficient**2)
    return lfilter([1.0], [1.0, -coefficient], noise, axis=1)


def simulate_metropolis(scale, chains=4, draws=1000, seed=0):
    """Run random-walk Metropolis on a standard normal. Return the draws and each chain's acceptance rate."""
    rng = np.random.default_rng(seed)
    position = rng.standard_normal(chains)
    path, accepted = np.empty((chains, draws)), np.zeros(chains)
    for draw in range(draws):
        proposal = position + scale * rng.standard_normal(chains)
        accept = np.log(rng.random(chains)) < (position**2 - proposal**2) / 2
        path[:, draw] = position = np.where(accept, proposal, position)
        accepted += accept
    return path, accepted / draws
