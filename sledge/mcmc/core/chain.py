"""One chain: its `ChainState` record, and the memory that the record points to."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from sledge.density import STOP, Density, Floats
from sledge.mcmc.core.evaluation import evaluate_tempered_conditional
from sledge.mcmc.core.intrinsics import FLOAT_BYTES
from sledge.mcmc.core.jit import Address, compile_density_function
from sledge.mcmc.core.metric import Metric, PackedMetric
from sledge.mcmc.core.records import get_record_address
from sledge.mcmc.core.state import (
    GRADIENT,
    MAX_LOG_STEP_SIZE,
    POINT_VECTOR_COUNT,
    POSITION,
    ChainState,
    PhaseTotals,
)
from sledge.mcmc.core.vectors import allocate_aligned, copy_padded, get_address, pad_length, read_floats

NO_METRIC: Final = Metric.create_unit(0)
_NO_COMPONENTS: Final = np.empty(0)


class Chain:
    """The owner of one chain's memory.

    - The position is `position_state`, `point` and `component_acceptance_sums`.
    - The adaptation state is `adaptation`, `metric`, `adaptation_arrays` and the rows of the current window.
    - Everything else is constant or scratch memory, and `Sampler.create_chain` rebuilds it.

    The chain of a composite sampler has one subchain per Gibbs block or tempering replica. They all share
    one workspace.
    """

    def __init__(
        self, index: int, density: Density, workspace: Floats, uses_gradient: bool, scratch_vector_count: int
    ) -> None:
        entry_name = "gradient_entry" if uses_gradient else "value_entry"
        if not (model_entry := getattr(density, entry_name)):
            raise ValueError(f"density.{entry_name} is 0, but the sampler requires it ({uses_gradient=})")
        self.index = index
        self.width = pad_length(density.size)
        self.subchains: list[Chain] = []
        self.momentum_source: Chain | None = None

        # ctypes creates an object on each access to an embedded record, so keep one for each.
        state = self.state = ChainState()
        self.address = state.address = get_record_address(state)
        self.position_state, self.adaptation, self.config = state.position, state.adaptation, state.config
        self.arrays, self.scratch, self.batch = state.arrays, state.scratch, state.batch

        vectors = allocate_aligned(POINT_VECTOR_COUNT + 1 + scratch_vector_count, self.width)
        self.point = vectors[:POINT_VECTOR_COUNT]
        self.position = vectors[POSITION, : density.size]
        self.gradient = vectors[GRADIENT, : density.dimension]
        self.component_acceptance_sums = _NO_COMPONENTS
        self.metric = NO_METRIC
        self.adaptation_arrays: dict[str, Floats] = {}
        self._workspace = workspace
        self._allocations: list[Floats] = []

        config, scratch, vector_bytes = self.config, self.scratch, self.width * FLOAT_BYTES
        config.dimension = config.joint_dimension = density.dimension
        config.vector_bytes, config.uses_gradient = vector_bytes, uses_gradient
        config.density_entry = config.model_entry = model_entry
        config.density_context = scratch.workspace = get_address(workspace)
        self.arrays.point = get_address(vectors)
        scratch.metric_vector = self.arrays.point + POINT_VECTOR_COUNT * vector_bytes
        scratch.vectors = scratch.metric_vector + vector_bytes
        self.adaptation.inverse_temperature, self.adaptation.max_log_step_size = 1.0, MAX_LOG_STEP_SIZE

    @property
    def transitions_per_draw(self) -> int:
        """The number of transitions between two recorded draws, thinning included."""
        return (1 + self.adaptation.extra_transition_count) * self.config.thin

    def flatten_tree(self) -> list[Chain]:
        """Return this chain and all its descendants, in preorder."""
        chains = [self]
        for subchain in self.subchains:
            chains += subchain.flatten_tree()
        return chains

    def count_gradient_evaluations(self) -> int:
        """Return the number of gradient evaluations by this chain and its descendants."""
        subchain_count = sum(subchain.position_state.evaluation_count for subchain in self.subchains)
        direct_count = (self.position_state.evaluation_count - subchain_count) * self.config.uses_gradient
        return direct_count + sum(subchain.count_gradient_evaluations() for subchain in self.subchains)

    def allocate_array(self, values: ArrayLike) -> Address:
        """Return the address of a padded copy of the vector or matrix `values`, owned by this chain.

        The copy is not part of a snapshot, so use this only for constants and scratch memory.
        """
        rows = np.atleast_2d(values)
        self._allocations.append(copy_padded(rows, pad_length(rows.shape[1])))
        return get_address(self._allocations[-1])

    def allocate_component_sums(self, component_count: int) -> None:
        """Allocate an acceptance total for each of `component_count` separately updated components."""
        memory = allocate_aligned(1, pad_length(component_count))
        self.component_acceptance_sums = memory[0, :component_count]
        self.arrays.component_acceptance_sums = get_address(memory)

    def set_adaptation_array(self, name: str, values: ArrayLike) -> None:
        """Store a padded copy of `values` in the adaptation state, and its address in the field `name`.

        Raise `AttributeError` if `ArrayAddresses` has no such field.
        """
        rows = np.atleast_2d(values)
        memory = copy_padded(rows, pad_length(rows.shape[1]))
        setattr(self.arrays, name, get_address(memory))
        self.adaptation_arrays[name] = memory[:, : rows.shape[1]]

    def set_metric(self, packed_metric: PackedMetric) -> None:
        self.metric, self._packed_metric = packed_metric.metric, packed_metric
        packed_metric.write_addresses(self.arrays)

    def set_subchains(self, subchains: Sequence[Chain]) -> None:
        """Store `subchains`, and link their records in order for native code to traverse."""
        self.subchains = list(subchains)
        for subchain in reversed(subchains):
            subchain.config.next_subchain = self.config.first_subchain
            self.config.first_subchain = subchain.address

    def set_momentum_source(self, source: Chain) -> None:
        """Save the momentum of `source` with each draw of this chain."""
        self.momentum_source, self.config.momentum_source = source, source.address

    def restrict_to_block(self, joint_chain: Chain, block_indices: ArrayLike) -> None:
        """Make this chain sample the coordinates `block_indices` of `joint_chain`, given all the others."""
        config = self.config
        config.joint_point, config.joint_dimension = joint_chain.arrays.point, joint_chain.config.dimension
        config.joint_gradient = config.joint_point + GRADIENT * joint_chain.config.vector_bytes
        config.block_indices = self.allocate_array(block_indices)
        self._use_tempered_conditional()

    def enable_tempering(self) -> None:
        """Make this chain and its descendants apply the values of `set_temperature` to the model."""
        for chain in self.flatten_tree():
            chain._use_tempered_conditional()

    def set_temperature(
        self, inverse_temperature: float, reference_weight: float = 0.0, reference: Floats | None = None
    ) -> None:
        """Set the exponents of the model and of the reference density, here and in all descendants.

        `reference` holds a row of centers and a row of inverse scales.
        """
        for chain in self.flatten_tree():
            chain.adaptation.inverse_temperature = inverse_temperature
            chain.adaptation.reference_weight = reference_weight
            if reference is not None:
                chain.set_adaptation_array("reference_centers", reference[0])
                chain.set_adaptation_array("reference_inverse_scales", reference[1])

    def request_stop(self) -> None:
        """Cancel the current and all later evaluations of the density. Safe to call from any thread."""
        self._workspace[STOP] = 1

    def read_error_position(self) -> Floats:
        """Return a copy of the position at which the model reported a fatal error."""
        return read_floats(self.scratch.error_position, len(self.position))

    def reset_phase_totals(self) -> None:
        """Zero the iteration count and the totals of this chain and its descendants."""
        for chain in self.flatten_tree():
            chain.position_state.iteration, chain.position_state.totals = 0, PhaseTotals()
            chain.component_acceptance_sums.fill(0)

    def _use_tempered_conditional(self) -> None:
        """Route evaluations through `evaluate_tempered_conditional` instead of calling the model directly."""
        self.config.density_entry = compile_density_function(evaluate_tempered_conditional)
        self.config.density_context = self.address


def group_subchains(chains: Sequence[Chain]) -> list[tuple[Chain, ...]]:
    """Return, for each block or replica, the corresponding subchain of every chain in `chains`."""
    if not chains[0].subchains:
        return []
    return list(zip(*(chain.subchains for chain in chains), strict=True))


def set_shared_metric(chains: Sequence[Chain], metric: Metric) -> None:
    """Make all `chains` use one packed copy of `metric`."""
    packed_metric = PackedMetric(metric, chains[0].width)
    for chain in chains:
        chain.set_metric(packed_metric)
