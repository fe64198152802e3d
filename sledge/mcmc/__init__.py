"""Markov chain Monte Carlo on a `sledge.density.Density`, configured by `sledge.spec`'s sampler settings.

Imports run one way: `runtime`, `kernels`, `adaptation`, `core`, `interface`.
"""

from sledge.mcmc.interface import (
    ChainReport,
    DrawBatch,
    Initializer,
    ProgressCallback,
    RunConfig,
    RunPhase,
    RunReport,
)
from sledge.mcmc.runtime.preload import preload_kernels
from sledge.mcmc.runtime.run import SamplingRun, sample
from sledge.mcmc.runtime.snapshot import RunSnapshot

__all__ = [
    "ChainReport",
    "DrawBatch",
    "Initializer",
    "ProgressCallback",
    "RunConfig",
    "RunPhase",
    "RunReport",
    "RunSnapshot",
    "SamplingRun",
    "preload_kernels",
    "sample",
]
