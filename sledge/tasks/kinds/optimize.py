"""The job kind `optimize`: the mode of the density on the constrained scale (MAP or maximum likelihood).

The search runs on the unconstrained coordinates without the Jacobian, so it needs no bound constraints.
"""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from sledge.density import Floats
from sledge.diagnostics.formatting import format_list
from sledge.errors import Problem, RunError
from sledge.mcmc.runtime.initialization import INIT_RADII, draw_random_position
from sledge.results.formats import to_json_values
from sledge.spec.kind_results import OptimizeResult
from sledge.spec.kinds import OptimizeSpec
from sledge.tasks.compiled_job import CompiledJob
from sledge.tasks.context import JobContext
from sledge.tasks.lbfgs import LocalOptimum, maximize_lbfgs
from sledge.tasks.log_density import LogDensityFunction
from sledge.tasks.preparation import PreparedJob

_RANDOM_START_COUNT: Final = 4
# Limits on an unconstrained coordinate times the log Jacobian's derivative, which is approximately the log of
# its distance from a bound.
_MIN_LOG_BOUND_DISTANCE: Final = -15.0
_MAX_LOG_BOUND_DISTANCE: Final = 200.0
_MIN_OUTWARD_GRADIENT: Final = 1e-2
_MIN_PLATEAU_SCALE: Final = 3.0  # a coordinate of smaller scale loses density on the way to its bound
_LOG_DENSITY_TOLERANCE: Final = 1e-9  # relative to the log density
_VALUE_TOLERANCE: Final = 0.01  # relative to a parameter's value or scale


def run_optimize_job(context: JobContext, job: PreparedJob[OptimizeSpec]) -> OptimizeResult:
    """Run L-BFGS from `init`, or from several random starts, and return the highest local maximum."""
    compiled = context.compile_model(job, gradient=True, value=False)
    search = _ModeSearch(compiled, LogDensityFunction(context, compiled), np.random.default_rng(context.seed))
    start_count = 1 if job.inits else _RANDOM_START_COUNT
    optima: list[LocalOptimum] = []
    with np.errstate(all="ignore"):
        while len(optima) < start_count:
            context.report_progress("computing", len(optima) / start_count)
            optima.append(maximize_lbfgs(search.log_density, search.find_initial_position()))
            search.check_objective_bounded(optima[-1])
        best = max(optima, key=lambda optimum: optimum.lp)
        undetermined = search.find_unidentified_parameters(best, optima)
    row = search.constrain_position(best.position)
    return OptimizeResult(
        values={
            variable.name: to_json_values(row[variable.columns], variable.kind)
            .reshape(variable.shape)
            .tolist()
            for variable in compiled.variables
        },
        labels={variable.name: variable.labels for variable in compiled.variables if variable.labels},
        log_density=best.lp,
        gradient_vanishes=best.is_stationary,
        undetermined=undetermined,
    )


@dataclass(frozen=True)
class _ModeSearch:
    """The initialization of the optimizer, and the checks of the optima that it finds."""

    compiled: CompiledJob
    log_density: LogDensityFunction
    rng: np.random.Generator

    def find_initial_position(self) -> Floats:
        """Return a random position, overlaid with `init`, where the log density and gradient are finite.

        If every attempt fails, raise the model's error at the first.
        """
        compiled, failed_positions = self.compiled, []
        for attempt, radius in enumerate(INIT_RADII):
            position = draw_random_position(compiled.density, self.rng, radius, attempt)
            for init in compiled.prepared.inits:
                position = compiled.model.unconstrain(init, position, compiled.prepared.get_init_pointer(0))
            lp, gradient = self.log_density(position)
            if math.isfinite(lp) and np.isfinite(gradient).all():
                return position
            failed_positions.append(position)
            del failed_positions[1:]
        raise compiled.density.diagnose_failure(failed_positions[0])

    def constrain_position(self, position: Floats) -> Floats:
        """Return the row of all output variables at `position`, generated quantities included."""
        row: Floats = self.compiled.model.write_array(self.log_density.workspace, position[None], self.rng)[0]
        return row

    def check_objective_bounded(self, optimum: LocalOptimum) -> None:
        """Raise RunError if the objective diverged, or still increases toward a bound or infinity."""
        if optimum.unbounded_mask.any():
            raise _make_unbounded_error(self._get_parameter_names(optimum.unbounded_mask))
        position, gradient = optimum.position, self.log_density(optimum.position)[1]
        log_bound_distance = position * self._compute_jacobian_gradient(position)
        is_unbounded = (
            (log_bound_distance < _MIN_LOG_BOUND_DISTANCE) | (log_bound_distance > _MAX_LOG_BOUND_DISTANCE)
        ) & (gradient * np.sign(position) * np.minimum(optimum.scales, 1) > _MIN_OUTWARD_GRADIENT)
        if is_unbounded.any():
            raise _make_unbounded_error(self._get_parameter_names(is_unbounded))

    def find_unidentified_parameters(self, optimum: LocalOptimum, others: list[LocalOptimum]) -> list[str]:
        """Return the parameters along which the objective is flat at `optimum`.

        The search is restarted from the start reflected through `optimum`, and about one scale away at least.
        A distinct optimum of equal log density, with no lower density at the midpoint, indicates a ridge. If
        the density decreases only in the opposite direction it is an asymptote, which raises RunError.
        """
        min_lp = optimum.lp - _LOG_DENSITY_TOLERANCE * max(1.0, abs(optimum.lp))
        unidentified = self._get_parameter_names(
            (self.log_density(optimum.start)[1] == 0) & (self.log_density(optimum.position)[1] == 0)
        )
        offsets = optimum.position - optimum.start
        min_offsets = optimum.scales * np.linspace(
            0.5, 1, len(offsets)
        )  # unequal, to cross no ridge squarely
        extrapolated = optimum.position + np.copysign(np.maximum(np.abs(offsets), min_offsets), offsets)
        optimum_row = self.constrain_position(optimum.position)
        if np.isfinite(self.log_density(extrapolated)[1]).all():
            others = [maximize_lbfgs(self.log_density, extrapolated), *others]
        is_interior = ~self._find_coordinates_at_bounds(optimum, min_lp)
        for other in others:
            displacement = other.position - optimum.position
            if other.lp < min_lp or not self.log_density(optimum.position + displacement / 2)[0] >= min_lp:
                continue  # a separate mode
            changed_names = self._find_changed_parameters(optimum, optimum_row, other.position, is_interior)
            if (
                changed_names
                and other.start is extrapolated
                and not self.log_density(optimum.position - 2 * displacement)[0] >= min_lp
            ):
                raise _make_unbounded_error(changed_names)
            unidentified += changed_names
        return list(dict.fromkeys(unidentified))

    def _find_coordinates_at_bounds(self, optimum: LocalOptimum, min_lp: float) -> NDArray[np.bool_]:
        """Return a mask of the coordinates that can each reach a bound with a log density of `min_lp`."""
        # The log Jacobian falls toward the nearer bound.
        directions = -np.sign(self._compute_jacobian_gradient(optimum.position))
        is_at_bound = np.zeros(len(directions), bool)
        for index in np.flatnonzero((directions != 0) & (optimum.scales > _MIN_PLATEAU_SCALE)):
            position = optimum.position.copy()
            position[index] -= directions[index] * _MIN_LOG_BOUND_DISTANCE
            is_at_bound[index] = self.log_density(position)[0] >= min_lp
        return is_at_bound

    def _compute_jacobian_gradient(self, position: Floats) -> Floats:
        """Return the gradient of the log Jacobian at `position`."""
        return self.log_density(position, jacobian=True)[1] - self.log_density(position)[1]

    def _find_changed_parameters(
        self, optimum: LocalOptimum, optimum_row: Floats, position: Floats, is_interior: NDArray[np.bool_]
    ) -> list[str]:
        """Return the parameters whose `is_interior` coordinates and values differ at `position`.

        The coordinates alone differ for a maximum on the boundary of a simplex, which is infinitely far.
        """
        distances = np.abs(position - optimum.position)
        moved_names = self._get_parameter_names(is_interior & (distances > _VALUE_TOLERANCE * optimum.scales))
        changes = np.abs(self.constrain_position(position) - optimum_row)
        changed_names = []
        for variable in self.compiled.parameters:
            if variable.name in moved_names:
                distance = distances[self.compiled.model.coordinates[variable.name]].max()
                units = np.minimum(np.maximum(1, np.abs(optimum_row[variable.columns])), distance)
                if not (changes[variable.columns] <= _VALUE_TOLERANCE * units).all():
                    changed_names.append(variable.name)
        return changed_names

    def _get_parameter_names(self, mask: NDArray[np.bool_]) -> list[str]:
        """Return the names of the parameters that have an unconstrained coordinate set in `mask`."""
        return [
            name for name, coordinates in self.compiled.model.coordinates.items() if mask[coordinates].any()
        ]


def _make_unbounded_error(names: list[str]) -> RunError:
    """Return the error for an objective that is unbounded along the parameters `names`."""
    detail = (
        f"The maximum is unbounded: the density keeps increasing as {format_list(names, len(names))} "
        f"{'tends' if len(names) == 1 else 'tend'} to infinity or to a bound. Add a regularizing prior, "
        "set `init` near a local maximum, or sample instead."
    )
    return RunError(Problem(detail, "/model"))
