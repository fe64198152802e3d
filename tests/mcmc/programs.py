"""Sampling of Stan programs in memory, without a store."""

import dataclasses

import numpy as np

from sledge.compiler.model import Model
from sledge.compiler.stdlib import LIBRARY
from sledge.frontend.data.validation import read_data
from sledge.frontend.stan.type_checker import check_program
from tests.mcmc.targets import run_sampler


def sample_program(source, sampler=None, data=None, **config):
    """Compile and sample `source`. Return each variable's draws, shaped (chains, draws, ...), and the run."""
    program, uses_reflection = check_program(source, LIBRARY), "reflect" in str(sampler)
    values = read_data(program, data or {})
    model = Model(program, values, seed=1, gradient=True, value=True, constrained=uses_reflection)
    bounds = np.array(model.compute_bounds())[:, : model.density.dimension] if uses_reflection else None
    result = run_sampler(
        dataclasses.replace(model.density, coordinates=model.coordinates, bounds=bounds), sampler, **config
    )
    positions = result.get_draws()
    flat_positions = positions.reshape(-1, positions.shape[2])
    rows = model.write_array(model.density.create_workspace(), flat_positions, np.random.default_rng(1))
    return {
        variable.name: rows[:, variable.offset : variable.offset + variable.size].reshape(
            *positions.shape[:2], *variable.shape
        )
        for variable in model.variables
    }, result
