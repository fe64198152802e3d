"""Autocovariance and autocorrelation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from sledge.diagnostics.arrays import Floats, as_batch, compute_scaled_deviations, iter_blocks, pool_chains

# Up to this lag count, one dot product per lag is faster than an FFT.
MAX_DIRECT_LAGS = 48


def compute_autocorrelation(draws: ArrayLike, max_lag: int) -> Floats:
    """Compute each chain's autocorrelation at lags 0 to `max_lag`, with shape (columns, chains, lags).

    The lag is capped at the draw count minus 1. A constant or non-finite chain gives NaN.
    """
    if max_lag < 0:
        raise ValueError(f"max_lag must not be negative, but is {max_lag}")
    batch = as_batch(draws)
    column_count, chain_count, draw_count = batch.shape
    lag_count = min(max_lag + 1, draw_count)
    result = np.empty((column_count, chain_count, lag_count))
    with np.errstate(all="ignore"):
        for column_slice, block in iter_blocks(batch):
            covariance = compute_autocovariance(
                compute_scaled_deviations(block).reshape(-1, 1, draw_count), lag_count
            )
            result[column_slice] = (covariance / covariance[:, :1]).reshape(-1, chain_count, lag_count)
    return result


def compute_autocovariance(deviations: Floats, lag_count: int) -> Floats:
    """Compute `lag_count` autocovariances (divisor n) of centered chains, averaged over the chains."""
    _, chain_count, draw_count = deviations.shape
    sum_lagged_products = (
        _sum_lagged_products_directly if lag_count <= MAX_DIRECT_LAGS else _sum_lagged_products_by_fft
    )
    covariance: Floats = sum_lagged_products(deviations, lag_count) / (chain_count * draw_count)
    return covariance


def _sum_lagged_products_directly(deviations: Floats, lag_count: int) -> Floats:
    """Sum x[t] * x[t + lag] over draws and chains, using one dot product per lag."""
    # Zero padding between chains allows one dot product for all chains, with no cross-chain terms.
    column_count, chain_count, draw_count = deviations.shape
    padded = np.empty((column_count, chain_count, draw_count + lag_count - 1))
    padded[..., :draw_count] = deviations
    padded[..., draw_count:] = 0.0
    joined = pool_chains(padded)
    shifted = sliding_window_view(joined, joined.shape[1] - lag_count + 1, axis=1)
    products: Floats = np.vecdot(shifted[:, :1], shifted)
    return products


def _sum_lagged_products_by_fft(deviations: Floats, lag_count: int) -> Floats:
    """Sum x[t] * x[t + lag] over draws and chains, as the inverse FFT of the zero-padded power spectrum."""
    column_count, chain_count, draw_count = deviations.shape
    size = _get_fast_fft_size(draw_count + lag_count - 1)
    power = np.zeros((column_count, size // 2 + 1))
    # One chain at a time, because a padded spectrum is several times the size of its chain.
    for chain in range(chain_count):
        spectrum = np.fft.rfft(deviations[:, chain], size)
        power += spectrum.real**2 + spectrum.imag**2
    return np.fft.irfft(power, size)[:, :lag_count]


def _get_fast_fft_size(min_size: int) -> int:
    """Return an FFT size of at least `min_size` whose only prime factors are 2, 3 and 5."""
    return min(odd << ((min_size - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15))
