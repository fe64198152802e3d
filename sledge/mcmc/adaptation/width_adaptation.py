"""Robbins-Monro adaptation of the per-coordinate widths of componentwise samplers."""

import math
from typing import Final

from sledge.mcmc.adaptation.mass_matrix_adaptation import MAX_SCALE
from sledge.mcmc.core.intrinsics import read, write
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.state import ChainState

_GAIN_TIME_SCALE: Final = 20.0  # iterations
_GAIN_DECAY_EXPONENT: Final = 0.6


@jit
def adapt_width(state: ChainState, index: int, error: float) -> None:
    """If widths are being adapted, add `error` times a decaying gain to the log of width `index`.

    `error` is between -1 and 1.
    """
    if state.adaptation.adapts_widths:
        gain = math.exp(-_GAIN_DECAY_EXPONENT * math.log(1.0 + state.position.iteration / _GAIN_TIME_SCALE))
        width = read(state.arrays.widths, index) * math.exp(gain * error)
        write(state.arrays.widths, index, min(max(width, 1 / MAX_SCALE), MAX_SCALE))
