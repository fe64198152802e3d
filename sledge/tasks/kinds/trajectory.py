"""The job kind `trajectory`: one Hamiltonian trajectory, to show the energy error of an integrator."""

import math
from typing import Final

import numpy as np

from sledge.errors import Problem, RunError
from sledge.mcmc.core.metric import broadcast_to_coordinates
from sledge.results.formats import ResultRow, to_json_values
from sledge.spec.kinds import TrajectorySpec
from sledge.tasks.context import JobContext
from sledge.tasks.log_density import LogDensityFunction
from sledge.tasks.preparation import PreparedJob
from sledge.tasks.settings_validation import validate_trajectory_settings

# The weights of the three momentum updates in a step: with the old gradient before the position update, with
# the old gradient after it, and with the new gradient.
_MOMENTUM_UPDATE_WEIGHTS: Final = {
    "euler": (0.0, 1.0, 0.0),
    "modified_euler": (1.0, 0.0, 0.0),
    "leapfrog": (0.5, 0.0, 0.5),
}


def run_trajectory_job(context: JobContext, job: PreparedJob[TrajectorySpec]) -> list[ResultRow]:
    """Integrate Hamilton's equations, and return the position, momentum and energies at each step.

    The trajectory ends early at a position where the log density is not finite.
    """
    spec = job.spec
    compiled = context.compile_model(job, gradient=True, value=False)
    log_density, dimension = LogDensityFunction(context, compiled), compiled.density.dimension
    validate_trajectory_settings(spec, dimension)
    position = broadcast_to_coordinates(spec.position, dimension)
    momentum = broadcast_to_coordinates(spec.momentum, dimension)
    lp, gradient = log_density(position, jacobian=True)
    if not math.isfinite(lp):
        raise RunError(Problem(f"The log density at `position` is {lp}, but must be finite", "/position"))
    pre_step, post_step, final_step = (
        weight * spec.step_size for weight in _MOMENTUM_UPDATE_WEIGHTS[spec.integrator]
    )
    states = [(position, momentum, -lp)]
    with np.errstate(all="ignore"):
        while len(states) <= spec.steps and math.isfinite(lp):
            context.report_progress("computing", len(states) / (spec.steps + 1))
            momentum = momentum + pre_step * gradient
            position = position + spec.step_size * momentum
            momentum = momentum + post_step * gradient
            lp, gradient = log_density(position, jacobian=True)
            if math.isfinite(lp):
                momentum = momentum + final_step * gradient
            states.append((position, momentum, -lp))
        positions, momenta, potential = map(np.array, zip(*states, strict=True))
        kinetic = 0.5 * (momenta**2).sum(axis=1)
        table = np.column_stack([positions, momenta, potential, kinetic, potential + kinetic])
    names = [f"{vector}[{index + 1}]" for vector in ("position", "momentum") for index in range(dimension)]
    fields = ["step", *names, "potential", "kinetic", "energy"]
    rows = enumerate(to_json_values(table, "real").tolist())
    return [dict(zip(fields, [step, *values], strict=True)) for step, values in rows]
