"""Evaluation of a chain's target: the model, or a tempered conditional of it.

In parallel tempering, the target is a geometric mixture of the model and a very wide, proper reference
density. By Hölder's inequality the mixture is proper, however heavy the tails that tempering alone would
leave.
"""

import math

from sledge.density import FATAL, OK, STATUS, STOP
from sledge.mcmc.core.intrinsics import call_density, read, write
from sledge.mcmc.core.jit import Address, inline_jit, jit
from sledge.mcmc.core.state import GRADIENT, ChainState, cast_to_state


@inline_jit
def evaluate_density(state: ChainState, point: Address) -> float:
    """Return the log density at `point`, or -inf if it must be rejected. Write the gradient if one is used.

    A fatal error or a cancellation sets `is_halted`. Any other rejection is counted.
    """
    config, workspace = state.config, state.scratch.workspace
    gradient = point + GRADIENT * config.vector_bytes
    lp = call_density(config.density_entry, config.density_context, point, gradient)
    state.position.evaluation_count += 1
    status = read(workspace, STATUS)
    if status == OK and math.isfinite(lp) and read(workspace, STOP) == 0:
        return lp
    write(workspace, STATUS, OK)
    if status == FATAL:
        state.scratch.error_position = point
        state.scratch.is_halted = 1
    elif read(workspace, STOP) != 0:
        state.scratch.is_halted = 1
    elif status != OK or lp < 0:
        state.position.totals.rejection_count += 1
    else:
        state.position.totals.nan_rejection_count += 1
    return -math.inf


@jit
def evaluate_current_point(state: ChainState) -> None:
    """Compute `lp`, and the gradient if one is used, at the chain's point."""
    state.position.lp = evaluate_density(state, state.arrays.point)


@jit
def scatter_block(state: ChainState, block_vector: Address) -> None:
    """Write the coordinates of a Gibbs block from `block_vector` into the joint position."""
    config = state.config
    for index in range(config.dimension):
        write(config.joint_point, int(read(config.block_indices, index)), read(block_vector, index))


@jit
def gather_block(state: ChainState, block_vector: Address, joint_vector: Address) -> None:
    """Copy the coordinates of a Gibbs block from `joint_vector` into `block_vector`."""
    config = state.config
    for index in range(config.dimension):
        write(block_vector, index, read(joint_vector, int(read(config.block_indices, index))))


@jit
def evaluate_reference_density(state: ChainState, position: Address, gradient: Address) -> float:
    """Return the log of the hyperbolic reference density at `position`.

    Unless `gradient` is 0, add the gradient of that log density, times `reference_weight`, to it.
    """
    lp = 0.0
    for index in range(state.config.joint_dimension):
        inverse_scale = read(state.arrays.reference_inverse_scales, index)
        distance = inverse_scale * (read(position, index) - read(state.arrays.reference_centers, index))
        root = math.sqrt(1.0 + distance * distance)
        lp += 1.0 - root
        if gradient:
            weight = state.adaptation.reference_weight
            write(gradient, index, read(gradient, index) - weight * inverse_scale * distance / root)
    return lp


@jit
def evaluate_tempered_conditional(state_address: Address, position: Address, gradient: Address) -> float:
    """Return the log of `model ** inverse_temperature * reference ** reference_weight` at `position`.

    For a Gibbs block, `position` and `gradient` hold only the block's coordinates, and the others keep their
    values in the joint position. The signature is that of a `Density` entry point.
    """
    state = cast_to_state(state_address)
    config, adaptation = state.config, state.adaptation
    joint_position, joint_gradient = position, gradient
    if config.joint_point:
        scatter_block(state, position)
        joint_position, joint_gradient = config.joint_point, config.joint_gradient
    model_lp = call_density(config.model_entry, state.scratch.workspace, joint_position, joint_gradient)
    lp = adaptation.inverse_temperature * model_lp
    if config.uses_gradient and adaptation.inverse_temperature != 1.0:
        for index in range(config.joint_dimension):
            write(joint_gradient, index, adaptation.inverse_temperature * read(joint_gradient, index))
    if adaptation.reference_weight:
        gradient_or_null = joint_gradient if config.uses_gradient else 0
        reference_lp = evaluate_reference_density(state, joint_position, gradient_or_null)
        lp += adaptation.reference_weight * reference_lp
    if config.joint_point and config.uses_gradient:
        gather_block(state, gradient, joint_gradient)
    return lp
