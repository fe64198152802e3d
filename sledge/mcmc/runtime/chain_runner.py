"""Execution of the chains in bounded batches on a thread pool, with progress reports and cancellation.

Even a single chain runs off the calling thread: one evaluation of a model may take arbitrarily long, and the
caller must remain free to handle a cancellation, a timeout or a signal.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from sledge.density import JACOBIAN_WEIGHT
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.jit import Address
from sledge.mcmc.core.state import StateFunction, wrap_entry
from sledge.mcmc.interface import DrawBatch, ExtensionRule, ProgressCallback, RunConfig, RunPhase
from sledge.mcmc.kernels.iteration import STATISTIC_TYPES, run_iterations
from sledge.mcmc.kernels.sampler import Sampler, estimate_step_operations
from sledge.mcmc.runtime.batch_buffer import BatchBuffer
from sledge.mcmc.runtime.thread_pool import ThreadPool

_MAX_BATCH_OPERATIONS: Final = 4e8  # a few hundredths of a second
_MAX_BATCH_VALUES: Final = 2**19
_MIN_PARALLEL_OPERATIONS: Final = 2e6  # for less work, additional threads cost more than they save


class RunStoppedError(Exception):
    """Unwinds a run that `ProgressCallback.should_stop` has cancelled."""


@dataclass(slots=True)
class RunProgress:
    """Where a run is in its current phase. Iterations count from the start of that phase."""

    phase: RunPhase = "warmup"
    target_iteration: int = 0
    """The iteration up to which the chains run independently, before warm-up or the extension rule acts."""
    expected_iterations: int = 1
    """The estimated length of the phase. The draws do not depend on it."""
    reported_fraction: float = 0.0
    warmup_iterations: int = 0
    """Set when warm-up ends."""


class ChainRunner:
    """Owns the chains of one run and the threads that advance them."""

    def __init__(
        self,
        sampler: Sampler,
        config: RunConfig,
        on_batch: Callable[[DrawBatch], None],
        callback: ProgressCallback | None,
    ) -> None:
        self._phase_start_time = time.perf_counter()
        self.seconds: dict[RunPhase, float] = {"warmup": 0.0, "sampling": 0.0}
        self.sampler = sampler
        self.config = config
        self.chains = [self._create_chain(index) for index in range(config.chains)]
        self.progress = RunProgress()
        self.is_stopped = False
        self._on_batch = on_batch
        self._callback = callback
        self._step_operations = estimate_step_operations(sampler.density)
        self._thread_count = min(config.threads or os.process_cpu_count() or 1, config.chains)
        self._pool: ThreadPool[Address] = ThreadPool()
        self._undelivered: deque[DrawBatch] = deque()

    @property
    def iteration(self) -> int:
        """The number of iterations that every chain has completed in this phase."""
        return min([chain.position_state.iteration for chain in self.chains])

    def begin_sampling(self) -> None:
        """Report warm-up as complete, reset the chains' totals, and switch to the sampling phase."""
        progress = self.progress
        progress.expected_iterations = 0
        self._poll_callback()
        self._end_phase()
        progress.phase, progress.target_iteration, progress.reported_fraction = "sampling", 0, 0.0

    def run_function(self, function: StateFunction, chains: Sequence[Chain]) -> None:
        """Run the native `function` once on each of `chains`."""
        self._run_on_threads(function, chains, self._step_operations)
        self._raise_if_halted()

    def run_task(self, task: Callable[[Chain], None]) -> None:
        """Run the Python function `task` on each chain in turn, while this thread polls the callback."""
        chains = {chain.address: chain for chain in self.chains}
        self._pool.start_map(lambda address: task(chains[address]), chains, thread_count=1)
        self._pool.wait_until_idle(self._poll_callback)
        self._raise_if_halted()

    def run_batch(self) -> bool:
        """Advance each chain by at most one batch. Return whether all have reached `target_iteration`.

        A batch is bounded by operations and by memory. The draws do not depend on where it ends.
        """
        target, thin, start = self.progress.target_iteration, self.config.thin, self.iteration
        is_warmup = self.progress.phase == "warmup"
        step_operations = self._step_operations + self.chains[0].metric.operation_count
        max_evaluations = int(_MAX_BATCH_OPERATIONS / step_operations)
        max_rows = max(1, _MAX_BATCH_VALUES // (self.chains[0].width + len(STATISTIC_TYPES)))
        if is_warmup and not self.config.save_warmup:
            max_rows = 0
        unfinished = [chain for chain in self.chains if chain.position_state.iteration < target]
        buffers = []
        for chain in unfinished:
            batch, position = chain.batch, chain.position_state
            batch.last_iteration, batch.draw_count = target, 0
            batch.max_evaluation_count = position.evaluation_count + max_evaluations
            batch.capacity = capacity = max_rows and min(
                target // thin - position.iteration // thin, max_rows
            )
            if capacity:
                buffers.append((batch, BatchBuffer(chain, capacity)))
        evaluation_count = (target - start) * self.sampler.min_evaluations_per_iteration
        self._run_on_threads(run_iterations, unfinished, step_operations * evaluation_count)
        for batch, buffer in buffers:
            if batch.draw_count:
                self._undelivered.append(buffer.extract_batch(is_warmup, self.sampler.statistics))
        self._raise_if_halted()
        return self.iteration == target

    def deliver_batches(self) -> None:
        """Pass every finished batch to `on_batch`, in order."""
        while self._undelivered:
            self._on_batch(self._undelivered.popleft())

    def query_extension_rule(self, extension_rule: ExtensionRule) -> int:
        """Deliver all draws and return the number to add. The time is excluded from `seconds`."""
        start_time = time.perf_counter()
        self.deliver_batches()
        draw_count = extension_rule(self.iteration // self.config.thin)
        self.seconds[self.progress.phase] -= time.perf_counter() - start_time
        return draw_count

    def close(self) -> None:
        """Cancel any running chains, join the threads and end the current phase."""
        self._stop_chains()
        self._pool.shutdown()
        self._end_phase()

    def _create_chain(self, index: int) -> Chain:
        """Return chain `index` with its own workspace, at the run's temperature."""
        workspace = self.sampler.density.create_workspace()
        workspace[JACOBIAN_WEIGHT] = self.config.temperature
        chain = self.sampler.create_chain(index, workspace)
        chain.config.thin = self.config.thin
        if (inverse_temperature := 1 / self.config.temperature) != 1:
            chain.enable_tempering()
            chain.set_temperature(inverse_temperature)
        return chain

    def _end_phase(self) -> None:
        """Add the elapsed time to the phase. After warm-up, record its length and reset the totals."""
        now = time.perf_counter()
        self.seconds[self.progress.phase] += now - self._phase_start_time
        self._phase_start_time = now
        if self.progress.phase == "warmup":
            self.progress.warmup_iterations = self.iteration
            for chain in self.chains:
                chain.reset_phase_totals()

    def _run_on_threads(
        self, function: StateFunction, chains: Sequence[Chain], operations_per_chain: float
    ) -> None:
        """Run `function` on `chains` in the pool, while this thread delivers draws and polls the callback."""
        entry = wrap_entry(function)  # on this thread, so that the pool's threads never race to compile it
        is_parallel = operations_per_chain * len(chains) >= _MIN_PARALLEL_OPERATIONS
        thread_count = self._thread_count if is_parallel else 1
        if thread_count == 1 and self._undelivered:
            start_time = time.perf_counter()
            self.deliver_batches()
            self.seconds[self.progress.phase] -= time.perf_counter() - start_time
        self._pool.start_map(entry, [chain.address for chain in chains], thread_count)
        self.deliver_batches()  # with several threads, the previous batches are stored while these run
        self._pool.wait_until_idle(self._poll_callback)
        self._poll_callback()

    def _poll_callback(self) -> None:
        """Report progress to the callback, and stop the chains if it requests cancellation."""
        if self._callback is None:
            return
        progress = self.progress
        mean_iteration = sum([chain.position_state.iteration for chain in self.chains]) / len(self.chains)
        expected = progress.expected_iterations
        fraction = min(mean_iteration / expected, 1.0) if expected else 1.0
        progress.reported_fraction = max(progress.reported_fraction, fraction)
        self._callback.report_progress(progress.phase, progress.reported_fraction)
        if self._callback.should_stop():
            self._stop_chains()

    def _stop_chains(self) -> None:
        self.is_stopped = True
        for chain in self.chains:
            chain.request_stop()

    def _raise_if_halted(self) -> None:
        """Raise the model's error if a chain hit a fatal one, or `RunStoppedError` after a cancellation."""
        for chain in self.chains:
            if chain.scratch.error_position:
                raise self.sampler.density.diagnose_failure(chain.read_error_position())
        if self.is_stopped:
            raise RunStoppedError
