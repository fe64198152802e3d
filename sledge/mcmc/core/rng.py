"""Random number generation in native functions: NumPy's SFC64 stream, continued in a chain's `RngState`."""

import math
from typing import Final

import numpy as np

from sledge.density import Floats
from sledge.mcmc.core.intrinsics import write
from sledge.mcmc.core.jit import Address, inline_jit, jit
from sledge.mcmc.core.state import ChainState, RngState

_LAYER_COUNT: Final = 256
_TAIL_START: Final = 3.6541528853610088  # the value for which the top layer ends exactly at the mode


def create_generator(seed: int, chain_index: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(chain_index,))))


def copy_rng_state(generator: np.random.Generator, rng: RngState) -> None:
    """Copy the state of the SFC64 `generator` into `rng`, so that native code continues its stream."""
    rng.a, rng.b, rng.c, rng.counter = generator.bit_generator.state["state"]["state"].tolist()


def _compute_ziggurat_edges() -> Floats:
    """Return the half-widths of equal-area layers that cover exp(-x²/2). The lowest includes the tail."""
    height = math.exp(-(_TAIL_START**2) / 2)
    area = _TAIL_START * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    edges = [area / height, _TAIL_START]
    while len(edges) < _LAYER_COUNT:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES: Final = _compute_ziggurat_edges()
_HEIGHTS: Final = np.exp(-(_EDGES**2) / 2)


@jit
def _draw_bits(state: ChainState) -> np.uint64:
    """Advance the chain's SFC64 generator and return 64 random bits."""
    rng = state.position.rng
    b, c = rng.b, rng.c
    bits = rng.a + b + rng.counter
    rng.counter += np.uint64(1)
    rng.a = b ^ (b >> np.uint64(11))
    rng.b = c + (c << np.uint64(3))
    rng.c = ((c << np.uint64(24)) | (c >> np.uint64(40))) + bits
    return bits


@jit
def draw_uniform(state: ChainState) -> float:
    """Draw a uniform variate in [0, 1)."""
    return float(np.int64(_draw_bits(state) >> np.uint64(11))) * 2.0**-53


@jit
def _draw_normal_tail(state: ChainState) -> float:
    """Draw a standard normal variate conditional on exceeding `_TAIL_START`, by rejection."""
    while True:
        excess = -math.log(1.0 - draw_uniform(state)) / _TAIL_START
        if -2.0 * math.log(1.0 - draw_uniform(state)) > excess * excess:
            return _TAIL_START + excess


@inline_jit
def draw_normal(state: ChainState) -> float:
    """Draw a standard normal variate with the ziggurat method."""
    while True:
        bits = np.int64(_draw_bits(state))
        layer = bits & (_LAYER_COUNT - 1)
        value: float = float(bits >> 11) * 2.0**-52 * _EDGES[layer]
        if abs(value) < _EDGES[layer + 1]:
            return value
        if layer == 0:
            return math.copysign(_draw_normal_tail(state), value)
        height = _HEIGHTS[layer] + draw_uniform(state) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        if height < math.exp(-0.5 * value * value):
            return value


@jit
def fill_normal(state: ChainState, vector: Address) -> None:
    """Write a standard normal variate to each continuous coordinate of `vector`."""
    for index in range(state.config.dimension):
        write(vector, index, draw_normal(state))


@jit
def draw_chi_square(state: ChainState, degrees_of_freedom: float) -> float:
    """Draw a chi-square variate with Marsaglia and Tsang's gamma method.

    The method requires a shape of at least 1, so it draws with `shape + 1` and multiplies the result by a
    uniform variate raised to `1 / shape`.
    """
    shape = 0.5 * degrees_of_freedom
    center = shape + 2 / 3
    while True:
        deviate = draw_normal(state)
        root = 1.0 + deviate / math.sqrt(9.0 * center)
        cube = root * root * root
        if cube > 0.0:
            log_acceptance = 0.5 * deviate * deviate + center * (1.0 - cube + math.log(cube))
            if math.log(1.0 - draw_uniform(state)) < log_acceptance:
                return 2.0 * center * cube * math.exp(math.log(1.0 - draw_uniform(state)) / shape)
