"""The SoftAbs metric of Riemannian HMC: the soft absolute value `sqrt(H² + 1)` of the Hessian H.

H is taken in coordinates in which the posterior has about unit variance, so the 1 matters only where the
curvature is below that of the posterior as a whole. Second and third derivatives are central differences of
the gradient.

The metric is stored as a basis, its eigenvectors scaled to unit length under the metric, and the dual basis.
`scratch.auxiliary` holds single vectors, then the basis, the dual basis, and one vector of third derivatives
for each pair of basis vectors.
"""

import math
from typing import Final

import numpy as np
from numba.extending import get_cython_function_address

from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import FLOAT_BYTES, call_dsyev, read, write
from sledge.mcmc.core.jit import Address, jit
from sledge.mcmc.core.state import GRADIENT, ChainState
from sledge.mcmc.core.vectors import add_scaled, clear, copy, dot

_HESSIAN_STEP: Final = 1e-4  # in units of the posterior's scale
_MIN_RELATIVE_STEP: Final = 2.0**-50  # a few ulp, so that the step does not round to 0
_THIRD_DERIVATIVE_STEP: Final = 2e-3  # in units of a basis vector

# Indices of vectors in `scratch.auxiliary`.
_PROBE: Final = 0  # a position and its gradient
_EIGENVALUES: Final = 2  # of the Hessian
_MASSES: Final = 3  # the eigenvalues of the metric
COEFFICIENTS: Final = 4  # the output of `project_vector`, and the input of `combine_rows`
_LAPACK_WORK: Final = 5
_LAPACK_WORK_VECTOR_COUNT: Final = 4
_BASIS: Final = _LAPACK_WORK + _LAPACK_WORK_VECTOR_COUNT


def allocate_softabs_scratch(chain: Chain) -> None:
    """Allocate the scratch memory of the metric for `chain`, and the arguments of LAPACK's `dsyev`."""
    dimension = chain.config.dimension
    vector_count = _BASIS + 2 * dimension + dimension * (dimension + 1) // 2
    chain.scratch.auxiliary = chain.allocate_array(np.zeros((vector_count, chain.width)))
    # JOBZ, UPLO, N, LDA, LWORK and INFO, which LAPACK takes by address, each at the start of 8 bytes.
    arguments = np.zeros((6, 2), np.int32)
    arguments[2:5, 0] = dimension, chain.width, _LAPACK_WORK_VECTOR_COUNT * chain.width
    arguments.view(np.uint8)[:2, 0] = tuple(b"VU")
    chain.scratch.dsyev_arguments = chain.allocate_array(arguments.view(np.float64).ravel())
    chain.config.dsyev_entry = get_cython_function_address("scipy.linalg.cython_lapack", "dsyev")


@jit
def get_auxiliary_vector(state: ChainState, index: int) -> Address:
    """Return the address of vector `index` in `scratch.auxiliary`."""
    return state.scratch.auxiliary + index * state.config.vector_bytes


@jit
def get_basis(state: ChainState) -> Address:
    """Return the address of the metric's eigenvectors, each of unit length under the metric."""
    return get_auxiliary_vector(state, _BASIS)


@jit
def get_dual_basis(state: ChainState) -> Address:
    """Return the address of the rows that give the coordinates of a displacement in the basis."""
    return get_auxiliary_vector(state, _BASIS + state.config.dimension)


@jit
def _get_third_derivative(state: ChainState, first: int, second: int) -> Address:
    """Return the address of the gradient's second derivative along basis vectors `first` >= `second`."""
    return get_auxiliary_vector(
        state, _BASIS + 2 * state.config.dimension + first * (first + 1) // 2 + second
    )


@jit
def project_vector(state: ChainState, rows: Address, vector: Address) -> float:
    """Set the coefficients to `rows @ vector`, and return their squared norm."""
    size, coefficients = state.config.vector_bytes, get_auxiliary_vector(state, COEFFICIENTS)
    for row in range(state.config.dimension):
        write(coefficients, row, dot(rows + row * size, vector, size))
    return dot(coefficients, coefficients, size)


@jit
def combine_rows(state: ChainState, rows: Address, target: Address) -> None:
    """Set `target` to the linear combination of `rows` with the current coefficients."""
    size, coefficients = state.config.vector_bytes, get_auxiliary_vector(state, COEFFICIENTS)
    clear(target, size)
    for row in range(state.config.dimension):
        add_scaled(target, read(coefficients, row), rows + row * size, size)


@jit
def compute_log_determinant(state: ChainState) -> float:
    """Return the log determinant of the metric from the last `compute_softabs_metric`, up to a constant."""
    masses, log_determinant = get_auxiliary_vector(state, _MASSES), 0.0
    for index in range(state.config.dimension):
        log_determinant += math.log(read(masses, index))
    return log_determinant


@jit
def _compute_hessian(state: ChainState, position: Address) -> bool:
    """Overwrite the lower triangle of the dual basis with the scaled Hessian of -lp at `position`.

    Return False if a probe is rejected or an element is not finite.
    """
    size, dimension, scales = state.config.vector_bytes, state.config.dimension, state.arrays.metric_scales
    probe, hessian = get_auxiliary_vector(state, _PROBE), get_dual_basis(state)
    copy(probe, position, size)
    clear(hessian, dimension * size)
    for row in range(dimension):
        center, scale = read(position, row), read(scales, row)
        step = max(_HESSIAN_STEP * scale, _MIN_RELATIVE_STEP * abs(center))
        step = (center + step) - center  # the step after rounding
        for sign in range(-1, 2, 2):
            write(probe, row, center + sign * step)
            if evaluate_density(state, probe) == -math.inf:
                return False
            add_scaled(hessian + row * size, -0.5 * sign * scale / step, probe + GRADIENT * size, size)
        write(probe, row, center)
    for row in range(dimension):
        for column in range(row + 1):
            element = read(hessian + row * size, column) * read(scales, column)
            element += read(hessian + column * size, row) * read(scales, row)
            if not math.isfinite(element):
                state.position.totals.nan_rejection_count += math.isnan(element)
                return False
            write(hessian + row * size, column, 0.5 * element)
    return True


@jit
def compute_softabs_metric(state: ChainState, position: Address) -> bool:
    """Compute the masses, the basis and the dual basis at `position`. Return False if the Hessian fails."""
    if not _compute_hessian(state, position):
        return False
    size, jobz = state.config.vector_bytes, state.scratch.dsyev_arguments
    uplo, n, lda = jobz + FLOAT_BYTES, jobz + 2 * FLOAT_BYTES, jobz + 3 * FLOAT_BYTES
    lwork, info = jobz + 4 * FLOAT_BYTES, jobz + 5 * FLOAT_BYTES
    eigenvalues, work = get_auxiliary_vector(state, _EIGENVALUES), get_auxiliary_vector(state, _LAPACK_WORK)
    masses, basis, dual_basis = get_auxiliary_vector(state, _MASSES), get_basis(state), get_dual_basis(state)
    call_dsyev(state.config.dsyev_entry, jobz, uplo, n, dual_basis, lda, eigenvalues, work, lwork, info)
    for row in range(state.config.dimension):
        mass = math.hypot(read(eigenvalues, row), 1.0)
        write(masses, row, mass)
        basis_vector, dual_vector, root = basis + row * size, dual_basis + row * size, math.sqrt(mass)
        for column in range(state.config.dimension):
            component, scale = read(dual_vector, column), read(state.arrays.metric_scales, column)
            write(basis_vector, column, component * scale / root)
            write(dual_vector, column, component * root / scale)
    return True


@jit
def _compute_second_difference(state: ChainState, point: Address, first: int, second: int) -> bool:
    """Store the gradient's second difference along the sum of the basis vectors `first` and `second`.

    Return False if a probe is rejected.
    """
    size, probe, basis = state.config.vector_bytes, get_auxiliary_vector(state, _PROBE), get_basis(state)
    derivative = _get_third_derivative(state, first, second)
    factor = (0.25 if first == second else 0.5) / _THIRD_DERIVATIVE_STEP**2
    clear(derivative, size)
    for sign in range(-1, 2, 2):
        copy(probe, point, size)
        add_scaled(probe, sign * _THIRD_DERIVATIVE_STEP, basis + first * size, size)
        add_scaled(probe, sign * _THIRD_DERIVATIVE_STEP, basis + second * size, size)
        if evaluate_density(state, probe) == -math.inf:
            return False
        add_scaled(probe + GRADIENT * size, -1.0, point + GRADIENT * size, size)
        add_scaled(derivative, factor, probe + GRADIENT * size, size)
    return True


@jit
def compute_third_derivatives(state: ChainState, point: Address) -> bool:
    """Compute the third derivatives at `point`, whose gradient and metric must be current.

    Return False if a probe is rejected.
    """
    size = state.config.vector_bytes
    for first in range(state.config.dimension):
        for second in range(first, -1, -1):
            if not _compute_second_difference(state, point, first, second):
                return False
            if second < first:  # the polarization identity isolates the mixed derivative
                mixed = _get_third_derivative(state, first, second)
                add_scaled(mixed, -0.5, _get_third_derivative(state, first, first), size)
                add_scaled(mixed, -0.5, _get_third_derivative(state, second, second), size)
    return True


@jit
def add_momentum_update(
    state: ChainState, target: Address, step_size: float, gradient: Address, momentum: Address
) -> None:
    """Add `-step_size * dH/dq` at `momentum` to `target`, from `gradient` and the metric's derivative."""
    size, coefficients = state.config.vector_bytes, get_auxiliary_vector(state, COEFFICIENTS)
    eigenvalues, masses = get_auxiliary_vector(state, _EIGENVALUES), get_auxiliary_vector(state, _MASSES)
    project_vector(state, get_basis(state), momentum)
    add_scaled(target, step_size, gradient, size)
    for first in range(state.config.dimension):
        for second in range(first + 1):
            # The divided difference of the soft absolute value, in a form that holds for equal eigenvalues.
            divided_difference = read(eigenvalues, first) + read(eigenvalues, second)
            divided_difference /= read(masses, first) + read(masses, second)
            product = read(coefficients, first) * read(coefficients, second)
            weight = divided_difference * (0.5 * (1.0 - product) if first == second else -product)
            add_scaled(target, step_size * weight, _get_third_derivative(state, first, second), size)
