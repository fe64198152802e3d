"""The contract between the compiler and the samplers: a log density as native code.

Every entry point has the C signature `double entry(double *workspace, double *position, double *gradient)`.
It returns `log density + workspace[JACOBIAN_WEIGHT] * log Jacobian`, all constants included.

A position holds the continuous coordinates and then the `int` parameters, as integer-valued doubles. The
gradient covers the continuous coordinates. The arrays need no padding or alignment.

On an error, an entry point sets `workspace[STATUS]` and returns -inf; only the caller resets the status. The
result may also be -inf or NaN with the status `OK`, and the gradient is then undefined.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Indices into the header of a workspace. Plain integers, so that Numba treats them as constants.
JACOBIAN_WEIGHT: Final = 0  # input; 1 in a new workspace
STOP: Final = 1  # input; any thread sets it to non-zero to cancel a long call
STATUS: Final = 2  # output
LOG_JACOBIAN: Final = 3  # output
ERROR_SITE: Final = 4  # output; the number of the check that failed
ERROR_VALUES: Final = 5  # output; the operands of that check
MAX_ERROR_VALUES: Final = 10
RNG_POINTER: Final = ERROR_VALUES + MAX_ERROR_VALUES  # input; the bits of a pointer to a NumPy bit generator
PRINT_BUFFER: Final = 16  # output; the records of `print` statements, accumulated over calls
PRINT_BUFFER_SIZE: Final = 4096
HEADER_SIZE: Final = PRINT_BUFFER + PRINT_BUFFER_SIZE

# Values of STATUS.
OK: Final = 0
REJECT: Final = 1  # the density is zero at this position
FATAL: Final = 2  # the program has an error, and the job must fail
STOPPED: Final = 3


@dataclass(frozen=True)
class Density:
    """The entry points of a compiled log density, and the layout of its positions."""

    dimension: int
    """The number of continuous coordinates; may be 0."""
    discrete_bounds: NDArray[np.int64]
    """Inclusive (lower, upper) for each `int` parameter."""
    gradient_entry: int
    """Address of the entry point that writes the gradient; 0 if it was not compiled."""
    value_entry: int
    """Address of the entry point that does not write the gradient; 0 if it was not compiled."""
    create_workspace: Callable[[], Floats]
    """Allocates the private memory that one chain passes to every call."""
    operation_count: int
    """Estimated floating-point operations per gradient, from a static count and never from a timer."""
    diagnose_failure: Callable[[Floats], Exception]
    """Returns the error for a position that gave `FATAL`, or whose density or gradient is not finite."""
    coordinates: Mapping[str, slice] = field(default_factory=dict)
    """The slice of a position that each parameter occupies."""
    bounds: Floats | None = None
    """A row of lower and a row of upper bounds, if the continuous coordinates are constrained values."""

    @property
    def size(self) -> int:
        """The length of a position."""
        return self.dimension + len(self.discrete_bounds)
