"""The state machine that executes a `WarmupSchedule`.

It never runs an iteration itself. Each transition adapts the chains on the window that has just ended, and
then opens the next window by raising the runner's `target_iteration`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from sledge.density import Floats
from sledge.mcmc.adaptation.dual_averaging import restart_dual_averaging
from sledge.mcmc.adaptation.gradient_ascent import run_gradient_ascent
from sledge.mcmc.adaptation.warmup_schedule import (
    INITIAL_BUFFER_FRACTION,
    WarmupProgress,
    WarmupSchedule,
    WarmupStage,
)
from sledge.mcmc.adaptation.window import AdaptationWindow, estimate_autocorrelation_time
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.kernels.sampler import estimate_step_operations
from sledge.mcmc.runtime.chain_runner import ChainRunner
from sledge.mcmc.runtime.initialization import redraw_initial_positions
from sledge.mcmc.runtime.relocation import relocate_chains

_WINDOW_GROWTH: Final = 2
_MAX_LOG_DENSITY_GAIN: Final = 10.0  # per coordinate, in the last window of the initial buffer
_MAX_BETWEEN_WITHIN_RATIO: Final = 0.3
_MIN_COST_RATIO: Final = 0.6  # a larger drop in evaluations per iteration means the metric is still improving
_MIN_RELOCATION_RATIO: Final = 2.0  # a between-within ratio; a steady drift gives over 3
_MAX_RELOCATIONS: Final = 3

_MAX_AUTOCORRELATION_TIME: Final = 2.8  # as estimated in warm-up: about half the true one, for a slow chain
_TYPICAL_DRAW_COUNT: Final = 1000
_MAX_TRANSITIONS_PER_DRAW: Final = 6
_MAX_EXTRA_OPERATIONS: Final = 5e10  # about ten seconds


class WarmupStateMachine:
    """Runs warm-up one window at a time. Its whole state is `progress`, `window` and `terminal_positions`."""

    def __init__(self, runner: ChainRunner, schedule: WarmupSchedule) -> None:
        self.progress = WarmupProgress()
        self.window: AdaptationWindow | None = None
        self.terminal_positions: list[Floats] = []
        """The draws of each window since the metric was frozen, if they decide the transitions per draw."""
        self._runner, self._sampler, self._chains = runner, runner.sampler, runner.chains
        self._schedule = schedule

    def start(self) -> None:
        """Initialize the adaptation of the chains, which have their positions, and open the first window."""
        if self._schedule.has_windows:
            self._initialize_chains(self._chains)
            self._enter_initial_buffer(self._schedule.max_initial_buffer_length)
        else:
            self._sampler.initialize_chains(self._chains, has_windows=False)
            self._enter_terminal_buffer()
        self._runner.progress.expected_iterations = self._schedule.expected_length

    def advance(self) -> None:
        """Make the transition that is due when all chains have reached the runner's `target_iteration`."""
        match self.progress.stage, self.window:
            case WarmupStage.INITIAL_BUFFER, AdaptationWindow() as window:
                self._finish_initial_window(window)
            case WarmupStage.POOLED_WINDOWS, AdaptationWindow() as window:
                self._finish_pooled_window(window)
            case WarmupStage.TERMINAL_BUFFER, AdaptationWindow() as window:
                self._finish_terminal_buffer(window)
            case WarmupStage.STEP_SIZE_CHECKS, AdaptationWindow() as window:
                self._finish_step_size_check(window)
            case WarmupStage.REMAINDER, None:
                self._enter_stage(WarmupStage.FINISHED)
            case stage, window:
                raise RuntimeError(f"Warm-up has no transition from {stage=} with {window=}")

    @property
    def _iteration(self) -> int:
        """The iteration of every chain at the time of a transition."""
        return self._runner.progress.target_iteration

    def _enter_stage(self, stage: WarmupStage, stage_end: int = 0) -> None:
        """Switch to `stage`, with no window open."""
        progress = self.progress
        progress.stage, progress.stage_end, progress.previous_cost = stage, stage_end, math.inf
        progress.window_count = progress.window_length = 0
        self.window = None

    def _open_window(self, length: int) -> None:
        """Make the chains run and record `length` more iterations."""
        self.window = AdaptationWindow(self._chains, length)
        self.progress.window_length = length
        self.progress.window_count += 1
        self._runner.progress.target_iteration += length

    def _initialize_chains(self, new_chains: Sequence[Chain]) -> None:
        """Move `new_chains` out of the far tails, and reset the adaptation of all chains."""
        if self._sampler.uses_gradient:
            self._runner.run_function(run_gradient_ascent, new_chains)
        self._sampler.initialize_chains(self._chains, has_windows=True)

    def _adapt_chains(
        self, adapt: Callable[[Sequence[Chain], AdaptationWindow], None], window: AdaptationWindow
    ) -> None:
        """Restart dual averaging in every chain and subchain, then call the sampler's hook `adapt`."""
        for root in self._chains:
            for chain in root.flatten_tree():
                restart_dual_averaging(chain.adaptation)
        with np.errstate(all="ignore"):  # the estimators handle stuck and diverging chains
            adapt(self._chains, window)

    def _enter_initial_buffer(self, max_length: int) -> None:
        self._enter_stage(WarmupStage.INITIAL_BUFFER, self._iteration + max_length)
        self._open_initial_window()

    def _open_initial_window(self) -> None:
        """Open another window of the initial buffer, or enter the next stage if none fits."""
        if self._iteration + self._schedule.initial_window_length <= self.progress.stage_end:
            self._open_window(self._schedule.initial_window_length)
        elif not (self.window and self._relocate_chains(self.window)):
            self._enter_pooled_windows()

    def _finish_initial_window(self, window: AdaptationWindow) -> None:
        """Adapt each chain on `window`, and end the initial buffer once no log density is still rising."""
        self._adapt_chains(self._sampler.adapt_per_chain, window)
        if window.find_unresolved_chains() and self._relocate_chains(window):
            return
        if self.progress.window_count > 1 and window.compute_log_density_gain() < _MAX_LOG_DENSITY_GAIN:
            self._enter_pooled_windows()
        else:
            self._open_initial_window()

    def _get_max_pooled_length(self) -> int:
        """Return the number of iterations available to pooled windows that begin now."""
        schedule = self._schedule
        if schedule.length is None:
            return schedule.max_pooled_length
        reserved = schedule.terminal_buffer_length + schedule.max_checks * schedule.check_length
        return schedule.length - reserved - self._iteration

    def _enter_pooled_windows(self) -> None:
        self._enter_stage(WarmupStage.POOLED_WINDOWS, self._iteration + self._get_max_pooled_length())
        self._open_pooled_window()

    def _open_pooled_window(self) -> None:
        """Open a window of twice the previous length, or enter the next stage if none fits.

        In a warm-up of fixed length, the last window extends to the end of the stage.
        """
        schedule, run_progress = self._schedule, self._runner.progress
        length = schedule.first_pooled_window_length * _WINDOW_GROWTH**self.progress.window_count
        remaining = self.progress.stage_end - self._iteration
        if schedule.length is not None and remaining:
            self._open_window(remaining if remaining < (1 + _WINDOW_GROWTH) * length else length)
        elif length <= remaining:
            min_total = self._iteration + length + 2 * schedule.terminal_buffer_length
            run_progress.expected_iterations = max(run_progress.expected_iterations, min_total)
            self._open_window(length)
        else:
            self._enter_terminal_buffer()

    def _finish_pooled_window(self, window: AdaptationWindow) -> None:
        """Adapt on the pooled `window`. If it is long enough, test for convergence and misplaced chains."""
        schedule, progress = self._schedule, self.progress
        self._adapt_chains(self._sampler.adapt_pooled, window)
        cost = window.count_evaluations() / window.length
        if window.length >= schedule.min_last_window_length:
            may_end = schedule.length is None and cost > _MIN_COST_RATIO * progress.previous_cost
            # A transient inflates the variance within chains, which then seem to agree.
            may_end = may_end and not window.is_transient()
            if may_end and window.compute_between_within_ratio() < _MAX_BETWEEN_WITHIN_RATIO:
                self._enter_terminal_buffer()
                return
            if self._relocate_chains(window):
                return
            if progress.restart_count < schedule.max_restarts and self._restart_stuck_chains(window):
                return
        progress.previous_cost = cost
        self._open_pooled_window()

    def _relocate_chains(self, window: AdaptationWindow) -> bool:
        """If the chains are far out or badly scaled, correct that, restart the schedule and return True.

        The density is probed only if `window` is far from stationary, so an easy posterior pays nothing.
        """
        remaining = self._get_max_pooled_length()
        if not remaining or self.progress.relocation_count == _MAX_RELOCATIONS:
            return False
        with np.errstate(all="ignore"):
            is_drifting = (
                window.find_unresolved_chains()
                or window.is_transient()
                or window.compute_between_within_ratio() > _MIN_RELOCATION_RATIO
            )
            scales = relocate_chains(self._runner, window) if is_drifting else None
        if scales is None:
            return False
        self.progress.relocation_count += 1
        self._sampler.initialize_chains(self._chains, has_windows=True)
        self._sampler.set_scales(self._chains, scales)
        self._enter_initial_buffer(int(INITIAL_BUFFER_FRACTION * remaining))
        return True

    def _restart_stuck_chains(self, window: AdaptationWindow) -> bool:
        """If `window` shows stuck chains, give them new positions, restart the schedule and return True."""
        with np.errstate(all="ignore"):
            stuck_chains = [self._chains[index] for index in window.find_stuck_chains()]
        if stuck_chains:
            self.progress.restart_count += 1
            for chain in stuck_chains:
                chain.adaptation.restart_count += 1
            redraw_initial_positions(self._runner, stuck_chains)
            self._initialize_chains(stuck_chains)
            self._enter_initial_buffer(self._schedule.max_initial_buffer_length)
        return bool(stuck_chains)

    def _enter_terminal_buffer(self) -> None:
        """Freeze the metric and open the terminal buffer. With a length of 0, end warm-up."""
        self._sampler.freeze_metric(self._chains)
        if self._schedule.terminal_buffer_length:
            self._enter_stage(WarmupStage.TERMINAL_BUFFER)
            self._open_window(self._schedule.terminal_buffer_length)
        else:
            self._sampler.finish_adaptation(self._chains)
            self._enter_stage(WarmupStage.FINISHED)

    def _finish_terminal_buffer(self, window: AdaptationWindow) -> None:
        """Fix the step size, and open the first check of it if the schedule has any."""
        self._sampler.finish_adaptation(self._chains)
        self._save_terminal_positions(window)
        if self._schedule.max_checks:
            self._enter_stage(WarmupStage.STEP_SIZE_CHECKS)
            self._open_window(self._schedule.check_length)
        else:
            self._finish_last_window(window)

    def _finish_step_size_check(self, window: AdaptationWindow) -> None:
        """Reduce the step size if `window` had a large energy error, and then check it again."""
        self._save_terminal_positions(window)
        is_reduced = self._sampler.reduce_step_size(self._chains)
        if is_reduced and self.progress.window_count < self._schedule.max_checks:
            self._open_window(self._schedule.check_length)
        else:
            self._finish_last_window(window)

    def _save_terminal_positions(self, window: AdaptationWindow) -> None:
        """Keep the draws of `window` if this warm-up chooses the number of transitions per draw."""
        if self._schedule.length is None and self._sampler.is_self_tuning:
            self.terminal_positions.append(window.positions)

    def _finish_last_window(self, window: AdaptationWindow) -> None:
        """Set the transitions per draw, then end warm-up or run the remainder of its fixed length."""
        if self.terminal_positions:
            step_operations = estimate_step_operations(self._sampler.density)
            transition_count = _choose_transitions_per_draw(
                np.concatenate(self.terminal_positions, axis=1),
                iteration_operations=step_operations * window.count_evaluations() / window.length,
            )
            for chain in self._chains:
                chain.adaptation.extra_transition_count = transition_count - 1
            self.terminal_positions = []
        length = self._schedule.length
        if length is not None and self._iteration < length:
            self._enter_stage(WarmupStage.REMAINDER)
            self._runner.progress.target_iteration = length
        else:
            self._enter_stage(WarmupStage.FINISHED)


def _choose_transitions_per_draw(positions: Floats, iteration_operations: float) -> int:
    """Return the number of transitions per draw, given the warm-up `positions` under the final metric.

    It exceeds 1 if `_TYPICAL_DRAW_COUNT` transitions would give too small an ESS and more are affordable, at
    `iteration_operations` each. Consecutive draws of a slow chain are redundant, so ESS per second is
    unchanged. It must not depend on `draws` or `thin`, which only select from a seed's one sequence.
    """
    with np.errstate(all="ignore"):
        required = estimate_autocorrelation_time(positions) / _MAX_AUTOCORRELATION_TIME
    affordable = _MAX_EXTRA_OPERATIONS / (iteration_operations * _TYPICAL_DRAW_COUNT)
    return int(np.clip(min(np.ceil(np.nan_to_num(required)), 1 + affordable), 1, _MAX_TRANSITIONS_PER_DRAW))
