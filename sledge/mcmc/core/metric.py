"""The metric (inverse mass matrix) as a change of coordinates, so that transitions assume a unit metric.

A displacement v in these whitened coordinates shifts the position by `scales * (B v)`. The symmetric factor B
is the identity, a low-rank update of the identity, or a dense matrix.
"""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from numpy.typing import ArrayLike

from sledge.density import Floats
from sledge.mcmc.core.intrinsics import FLOAT_BYTES, SIMD_BYTES, SIMD_WIDTH, broadcast, load, read, store
from sledge.mcmc.core.jit import Address, inline_jit, jit
from sledge.mcmc.core.state import GRADIENT, WHITENED_GRADIENT, ArrayAddresses, ChainState
from sledge.mcmc.core.vectors import add_scaled, copy, copy_padded, dot, get_address, pad_length

# One eigenvector costs as much as this many dense rows: it takes two passes, and neither stays in registers.
_ROWS_PER_EIGENVECTOR: Final = 5


def count_factor_operations(dimension: int, rank: ArrayLike) -> Floats:
    """Return the cost per leapfrog step of a factor B of `rank`, in the cheaper of its two representations.

    The unit is that of `Density.operation_count`.
    """
    width = pad_length(dimension)
    return np.minimum(np.multiply(rank, float(_ROWS_PER_EIGENVECTOR)), width) * width


@dataclass(frozen=True)
class Metric:
    """A unit, diagonal, low-rank or dense inverse mass matrix, stored as `scales` and the factor B."""

    kind: str
    scales: Floats
    matrix: Floats | None = None
    """B as a dense matrix."""
    eigenvectors: Floats | None = None
    """The orthonormal rows of a low-rank B."""
    eigenvalues_minus_one: Floats | None = None
    """One per row of `eigenvectors`."""

    @classmethod
    def create_unit(cls, dimension: int) -> Self:
        """Return the identity metric."""
        return cls("unit", np.ones(dimension))

    @classmethod
    def from_covariance(cls, covariance: Floats, power: float = 1.0) -> Self:
        """Return the metric with the inverse mass matrix `covariance ** power`, where `power` is 1 or -1.

        A one-dimensional `covariance` is a diagonal.
        """
        if covariance.ndim == 1:
            return cls("diagonal", covariance ** (power / 2))
        sds = np.sqrt(covariance.diagonal())
        factor = compute_symmetric_root(np.linalg.cholesky(covariance).T / sds, power)
        return cls("dense", sds**power, matrix=factor)

    @classmethod
    def from_eigenpairs(cls, kind: str, scales: Floats, eigenvectors: Floats, variances: Floats) -> Self:
        """Return the metric whose inverse mass matrix, after scaling, has `variances` along `eigenvectors`.

        B is stored in low-rank or in dense form, whichever is cheaper to apply.
        """
        rank, dimension = eigenvectors.shape
        eigenvalues_minus_one = np.sqrt(variances) - 1
        if rank == 0:
            return cls(kind, scales)
        if rank * _ROWS_PER_EIGENVECTOR < pad_length(dimension):
            return cls(kind, scales, eigenvectors=eigenvectors, eigenvalues_minus_one=eigenvalues_minus_one)
        update = (eigenvectors.T * eigenvalues_minus_one) @ eigenvectors
        return cls(kind, scales, matrix=np.eye(dimension) + update)

    @property
    def operation_count(self) -> float:
        """The cost of applying B in one leapfrog step."""
        if self.eigenvectors is not None:
            return float(count_factor_operations(len(self.scales), len(self.eigenvectors)))
        return 0.0 if self.matrix is None else float(self.matrix.size)

    def unwhiten_momenta(self, momenta: Floats) -> Floats:
        """Transform the rows of `momenta` from whitened coordinates to those of the position."""
        if self.matrix is not None:
            momenta = np.linalg.solve(self.matrix, momenta.T).T.astype(np.float64)
        if self.eigenvectors is not None and self.eigenvalues_minus_one is not None:
            weights = self.eigenvalues_minus_one / (1 + self.eigenvalues_minus_one)
            momenta = momenta - (momenta @ self.eigenvectors.T * weights) @ self.eigenvectors
        return momenta / self.scales


def broadcast_to_coordinates(setting: ArrayLike, dimension: int) -> Floats:
    """Return `setting` as an array, repeating a scalar `dimension` times."""
    values = np.asarray(setting, np.float64)
    return values if values.ndim else np.full(dimension, values)


def compute_symmetric_root(rows: Floats, power: float = 1.0) -> Floats:
    """Return the symmetric square root of `(rows.T @ rows) ** power`.

    It uses the SVD of `rows`, because forming the product would square the condition number.
    """
    _, singular_values, vectors = np.linalg.svd(rows, full_matrices=False)
    root: Floats = (vectors.T * singular_values**power) @ vectors
    return root


class PackedMetric:
    """A `Metric` in the memory layout of native code. Chains may share one, and must keep it alive."""

    def __init__(self, metric: Metric, width: int) -> None:
        self.metric = metric
        self._arrays: list[Floats] = []
        self._scales = self._pack_rows(metric.scales[None], width)
        self._matrix = self._eigenvectors = self._eigenvalues_minus_one = self._rank = 0
        if metric.matrix is not None:
            square = np.zeros((width, width))
            square[: len(metric.matrix), : len(metric.matrix)] = metric.matrix
            # Column-major panels of SIMD_WIDTH rows, so that a product reads memory sequentially.
            panels = square.reshape(-1, SIMD_WIDTH, width).transpose(0, 2, 1).reshape(width, width)
            self._matrix = self._pack_rows(panels, width)
        if metric.eigenvectors is not None and metric.eigenvalues_minus_one is not None:
            self._rank = len(metric.eigenvectors)
            self._eigenvectors = self._pack_rows(metric.eigenvectors, width)
            self._eigenvalues_minus_one = self._pack_rows(metric.eigenvalues_minus_one[None], self._rank)

    def write_addresses(self, arrays: ArrayAddresses) -> None:
        """Point the metric fields of `arrays` at this metric."""
        arrays.metric_scales, arrays.metric_matrix = self._scales, self._matrix
        arrays.metric_eigenvectors, arrays.metric_rank = self._eigenvectors, self._rank
        arrays.metric_eigenvalues_minus_one = self._eigenvalues_minus_one

    def _pack_rows(self, rows: Floats, width: int) -> Address:
        """Keep a copy of `rows`, padded to `width`, and return its address."""
        self._arrays.append(copy_padded(rows, width))
        return get_address(self._arrays[-1])


@jit
def _multiply_dense(target: Address, panels: Address, source: Address, size: int) -> None:
    """Compute `target = matrix @ source`, for a matrix stored as `panels` (see `PackedMetric`)."""
    for offset in range(0, size, SIMD_BYTES):
        # Four independent accumulators hide the latency of addition.
        first = second = third = fourth = broadcast(0.0)
        for column in range(0, size // FLOAT_BYTES, 4):
            first = first + load(panels) * broadcast(read(source, column))
            second = second + load(panels + SIMD_BYTES) * broadcast(read(source, column + 1))
            third = third + load(panels + 2 * SIMD_BYTES) * broadcast(read(source, column + 2))
            fourth = fourth + load(panels + 3 * SIMD_BYTES) * broadcast(read(source, column + 3))
            panels += 4 * SIMD_BYTES
        store(target + offset, (first + second) + (third + fourth))


@jit
def apply_metric_factor(state: ChainState, target: Address, source: Address) -> None:
    """Compute `target = B @ source`, where B is the factor of the chain's metric."""
    size, arrays = state.config.vector_bytes, state.arrays
    if arrays.metric_matrix:
        _multiply_dense(target, arrays.metric_matrix, source, size)
        return
    copy(target, source, size)
    for index in range(arrays.metric_rank):
        eigenvector = arrays.metric_eigenvectors + index * size
        weight = read(arrays.metric_eigenvalues_minus_one, index) * dot(eigenvector, source, size)
        add_scaled(target, weight, eigenvector, size)


@inline_jit
def update_position(state: ChainState, position: Address, step_size: float, velocity: Address) -> None:
    """Shift `position` by `step_size` times `velocity`, which is in whitened coordinates."""
    if state.arrays.metric_matrix or state.arrays.metric_rank:
        apply_metric_factor(state, state.scratch.metric_vector, velocity)
        velocity = state.scratch.metric_vector
    scales, step_sizes = state.arrays.metric_scales, broadcast(step_size)
    for offset in range(0, state.config.vector_bytes, SIMD_BYTES):
        shift = step_sizes * load(scales + offset) * load(velocity + offset)
        store(position + offset, load(position + offset) + shift)


@inline_jit
def update_whitened_gradient(state: ChainState, point: Address) -> None:
    """Compute the whitened gradient of `point` from its gradient and the chain's metric."""
    size, arrays = state.config.vector_bytes, state.arrays
    scales, gradient, whitened = (
        arrays.metric_scales,
        point + GRADIENT * size,
        point + WHITENED_GRADIENT * size,
    )
    scaled = state.scratch.metric_vector if arrays.metric_matrix or arrays.metric_rank else whitened
    for offset in range(0, size, SIMD_BYTES):
        store(scaled + offset, load(scales + offset) * load(gradient + offset))
    if scaled != whitened:
        apply_metric_factor(state, whitened, scaled)
