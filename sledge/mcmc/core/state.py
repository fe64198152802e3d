"""The records through which Python and native functions share one chain.

`PositionState` and `AdaptationState`, with the arrays that `Chain` lists for them, determine all later draws.
They hold no pointers, so a snapshot copies them as they are. Every other record is rebuilt with the chain:
`ChainConfig` is constant, `ArrayAddresses` follows from the arrays, and nothing in `ScratchMemory` or
`BatchCursor` is carried from one batch of iterations to the next.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Final

import numpy as np

from sledge.mcmc.core.intrinsics import make_record_cast
from sledge.mcmc.core.jit import Address, compile_record_function
from sledge.mcmc.core.records import define_record

# A point in phase space is these vectors, contiguous in memory.
POSITION: Final = 0
GRADIENT: Final = 1
WHITENED_GRADIENT: Final = 2  # the gradient in the coordinates in which the metric is the identity
MOMENTUM: Final = 3
POINT_VECTOR_COUNT: Final = 4

# Values of `AdaptationState.pending_update`, which is otherwise 0.
WHITEN_GRADIENT: Final = 1
SEARCH_STEP_SIZE: Final = 2

# An improper posterior would drive the step size to infinity, and a degenerate one to 0.
MAX_LOG_STEP_SIZE: Final = 70.0


@define_record
class RngState:
    """The four words of an SFC64 generator."""

    a: np.uint64
    b: np.uint64
    c: np.uint64
    counter: np.uint64


@define_record
class TransitionInfo:
    """The statistics of the last transition, under ArviZ's names."""

    acceptance_rate: float
    accepted: int
    diverging: int
    energy: float
    step_size: float  # after jitter
    n_steps: int
    tree_depth: int


@define_record
class EnergyTotals:
    """Sums over the energies after each transition. Offsets from the first keep the variance accurate."""

    count: int
    first: float
    last: float
    offset_sum: float
    squared_offset_sum: float
    squared_change_sum: float


@define_record
class PhaseTotals:
    """Sums over the iterations of the current phase."""

    acceptance_sum: float
    divergence_count: int
    max_depth_count: int
    rejection_count: int
    nan_rejection_count: int
    swap_acceptance_sum: float  # of swaps with the next hotter replica
    swap_count: int
    energy: EnergyTotals


@define_record
class PositionState:
    """The scalars that accompany a chain's current point. It holds no pointers."""

    lp: float
    is_stale: int  # the point or the target changed outside a transition, so `lp` must be recomputed
    iteration: int  # the number completed in the current phase
    evaluation_count: int  # of the density, over all phases
    rng: RngState
    info: TransitionInfo
    totals: PhaseTotals


@define_record
class DualAveragingState:
    """The iterates of dual averaging (Hoffman and Gelman, 2014)."""

    update_count: int
    mu: float  # the log step size toward which the iterates are shrunk
    mean_acceptance_error: float  # H-bar
    log_step_size_average: float


@define_record
class WindowCursor:
    """A chain's progress in recording the current adaptation window."""

    row_index: int
    row_count: int
    stride: int  # iterations between rows
    next_iteration: int  # at which to record the next row
    start_evaluation_count: int


@define_record
class AdaptationState:
    """The scalars that warm-up adapts, and the state of the algorithms that do so. It holds no pointers."""

    step_size: float
    max_log_step_size: float
    max_steps: int  # leapfrog steps per transition
    path_length: float  # 0 if every transition takes `max_steps` steps
    extra_transition_count: int  # per iteration
    restart_count: int  # the times that warm-up found this chain stuck and drew a new position
    degrees_of_freedom: float  # of the proposal; 0 for a normal one
    inverse_temperature: float
    reference_weight: float  # the exponent of the reference density in parallel tempering
    adapts_step_size: int
    adapts_path_length: int
    adapts_widths: int
    pending_update: int  # what a new metric requires before the next transition
    reversal_count: int  # momentum reversals since the last update of the step size
    large_energy_error_count: int  # leapfrog steps, whether or not they diverged
    dual_averaging: DualAveragingState
    window: WindowCursor


@define_record
class ChainConfig:
    """What is fixed when a chain is created: sizes, settings, entry points and constant arrays."""

    dimension: int
    vector_bytes: int
    thin: int
    uses_gradient: int
    target_accept: float
    step_size_jitter: float
    uses_uniform_proposal: int

    model_entry: Address
    density_entry: Address  # `model_entry`, or `evaluate_tempered_conditional`
    density_context: Address  # the first argument of `density_entry`
    iteration_entry: Address
    transition_entry: Address
    step_size_search_entry: Address
    drift_entry: Address  # 0 unless trajectories reflect at the bounds
    dsyev_entry: Address

    lower_bounds: Address
    upper_bounds: Address
    sites: Address  # one row per `int` element to update
    site_count: int

    # The subchains of a composite sampler form a linked list of `ChainState`.
    first_subchain: Address
    next_subchain: Address
    momentum_source: Address  # the `ChainState` whose momentum is saved with each draw, or 0
    acceptance_weight: float  # of this subchain, in its parent's acceptance rate

    # For a block of a Gibbs sampler.
    joint_point: Address  # the parent's point; 0 if this chain is not a block
    joint_gradient: Address
    joint_dimension: int  # equal to `dimension` if this chain is not a block
    block_indices: Address  # the index of each coordinate in the joint position


@define_record
class ArrayAddresses:
    """The addresses of the arrays in the position and in the adaptation state; 0 for an absent array."""

    point: Address
    component_acceptance_sums: Address

    metric_scales: Address
    metric_matrix: Address
    metric_eigenvectors: Address
    metric_eigenvalues_minus_one: Address
    metric_rank: int  # the number of eigenvectors
    inverse_metric_matrix: Address
    proposal_location: Address  # of an independent proposal
    widths: Address  # one per coordinate, for componentwise updates
    reference_centers: Address
    reference_inverse_scales: Address
    window_positions: Address
    window_gradients: Address
    window_lp: Address


@define_record
class ScratchMemory:
    """Working memory whose content no later transition reads, and the outcome of a failed transition."""

    vectors: Address  # `Sampler.scratch_vector_count` vectors
    metric_vector: Address
    auxiliary: Address  # vectors for reflection or for the SoftAbs metric
    dsyev_arguments: Address
    workspace: Address  # the model's
    is_halted: int  # a fatal error or a cancellation aborted the current transition
    error_position: Address  # the position that gave FATAL, or 0


@define_record
class BatchCursor:
    """The limits and the output buffers of the current batch of iterations."""

    last_iteration: int
    max_evaluation_count: int
    draw_count: int
    capacity: int  # 0 if draws are not saved
    positions: Address
    statistics: Address
    momenta: Address


@define_record
class ChainState:
    """All the records of one chain, embedded by value so that native code needs a single pointer."""

    address: Address  # of this record
    position: PositionState
    adaptation: AdaptationState
    config: ChainConfig
    arrays: ArrayAddresses
    scratch: ScratchMemory
    batch: BatchCursor


StateFunction = Callable[[ChainState], None]
cast_to_state: Callable[[Address], ChainState] = make_record_cast(ChainState)

_ENTRY_PROTOTYPE: Final = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def compile_entry(function: StateFunction) -> Address:
    """Compile the native `function` as an entry point for `call_entry` and return its address."""
    return compile_record_function(function, ChainState)


@functools.cache
def wrap_entry(function: StateFunction) -> Callable[[Address], None]:
    """Return a Python callable that runs `function` on a `ChainState` address, without the GIL."""
    return _ENTRY_PROTOTYPE(compile_entry(function))
