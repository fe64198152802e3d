"""A prepared job's compiled model, and the layout of its variables in positions and output rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sledge.compiler.model import Model
from sledge.density import Density
from sledge.results.layout import PARAMETERS_BLOCK, StoredVariable
from sledge.tasks.preparation import PreparedJob


@dataclass(frozen=True)
class CompiledJob:
    """The result of `JobContext.compile_model`."""

    prepared: PreparedJob[Any]
    model: Model
    density: Density
    """The density of `model`, except that its workspaces are tracked for cancellation and printed output."""
    variables: list[StoredVariable]
    """The output variables, in the column order of `model.write_array`."""

    @property
    def parameters(self) -> list[StoredVariable]:
        return [variable for variable in self.variables if variable.block == PARAMETERS_BLOCK]

    def get_position_indices(self) -> dict[str, NDArray[np.intp]]:
        """Return each parameter's indices in a position vector.

        They have the parameter's shape if it has one coordinate for each element, and are flat otherwise.
        """
        indices_by_name = {}
        for variable, declaration in zip(self.parameters, self.prepared.program.parameters, strict=True):
            coordinates, shape = self.model.coordinates[variable.name], variable.shape
            indices = np.arange(coordinates.start, coordinates.stop)
            if len(indices) == variable.size:
                if declaration.type.base == "matrix":  # column-major in a position
                    indices = indices.reshape(*shape[:-2], shape[-1], shape[-2]).mT
                else:
                    indices = indices.reshape(shape)
            indices_by_name[variable.name] = indices
        return indices_by_name
