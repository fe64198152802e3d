"""A model's log density and gradient as a Python callable, evaluated at one position for each call."""

import math

import numpy as np

from sledge.density import FATAL, JACOBIAN_WEIGHT, OK, STATUS, Floats
from sledge.tasks.compiled_job import CompiledJob
from sledge.tasks.context import JobContext


class LogDensityFunction:
    """Calls the compiled gradient in a private workspace, counts evaluations and checks for cancellation."""

    def __init__(self, context: JobContext, compiled: CompiledJob) -> None:
        self._context, self._compiled = context, compiled
        self.workspace = compiled.density.create_workspace()

    def __call__(self, position: Floats, *, jacobian: bool = False) -> tuple[float, Floats]:
        """Return the log density at `position` and its gradient, with the log Jacobian if `jacobian`.

        The log density is -inf where the model rejects. Unless it is finite, the gradient is all NaN.
        """
        context, density = self._context, self._compiled.density
        position, gradient = np.ascontiguousarray(position), np.zeros(density.dimension)
        self.workspace[JACOBIAN_WEIGHT] = jacobian
        lp = self._compiled.model.jit_module.call_entry_point("gradient", self.workspace, position, gradient)
        context.gradient_evaluations = (context.gradient_evaluations or 0) + 1
        context.cancellation.raise_if_cancelled()
        if self.workspace[STATUS] == FATAL:
            raise density.diagnose_failure(position)
        if self.workspace[STATUS] != OK:
            lp = -math.inf
        return lp, gradient if math.isfinite(lp) else np.full_like(gradient, np.nan)
