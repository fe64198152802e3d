"""The energy diagnostic of Hamiltonian samplers."""

import numpy as np
from numpy.typing import ArrayLike

from sledge.diagnostics.arrays import Floats, compute_scaled_deviations, sum_of_squares


def compute_bfmi(energy: ArrayLike) -> Floats:
    """Compute each chain's Bayesian fraction of missing information (E-BFMI) from (chains, draws) energies.

    It is the mean squared energy change between draws, divided by the variance of the energy. The draws must
    be one transition apart.
    """
    energies = np.asarray(energy, dtype=np.float64)
    if energies.shape[-1] < 2:
        return np.full(energies.shape[:-1], np.nan)
    with np.errstate(all="ignore"):
        deviations = compute_scaled_deviations(energies)
        return sum_of_squares(np.diff(deviations)) / sum_of_squares(deviations)
