"""One run: initialization, warm-up and sampling, executed in steps between which it can be snapshotted."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from sledge.density import Density
from sledge.mcmc.adaptation.warmup_schedule import WarmupStage, build_warmup_schedule
from sledge.mcmc.interface import (
    DrawBatch,
    ExtensionRule,
    Initializer,
    ProgressCallback,
    RunConfig,
    RunReport,
)
from sledge.mcmc.kernels.registry import create_sampler
from sledge.mcmc.runtime.chain_runner import ChainRunner, RunStoppedError
from sledge.mcmc.runtime.initialization import find_initial_positions
from sledge.mcmc.runtime.snapshot import RunSnapshot, capture_state, restore_state
from sledge.mcmc.runtime.warmup import WarmupStateMachine
from sledge.spec.compatibility import ParameterTraits
from sledge.spec.samplers import MethodSettings, check_sampler_compatibility


def sample(
    density: Density,
    settings: MethodSettings,
    config: RunConfig,
    on_batch: Callable[[DrawBatch], None],
    initializer: Initializer | None = None,
    callback: ProgressCallback | None = None,
    extension_rule: ExtensionRule | None = None,
) -> RunReport:
    """Run the chains to completion, and pass their draws to `on_batch`.

    Every callback runs on the calling thread. A chain's batches arrive in order, warm-up first; their sizes
    are unspecified. A cancelled run delivers the draws made so far, so its chains may differ in length, and
    returns normally. A fatal error in the model raises the result of `density.diagnose_failure`.
    """
    with SamplingRun(density, settings, config, on_batch, initializer, callback, extension_rule) as run:
        while not run.is_finished:
            run.run_step()
    return run.build_report()


class SamplingRun:
    """A resumable `sample`, with the same arguments. As a context manager, it joins its threads on exit.

    Between two calls of `run_step`, no state is on the call stack or in scratch memory. A run that is
    restored from a snapshot taken there produces the same draws as the original, bit for bit.
    """

    def __init__(
        self,
        density: Density,
        settings: MethodSettings,
        config: RunConfig,
        on_batch: Callable[[DrawBatch], None],
        initializer: Initializer | None = None,
        callback: ProgressCallback | None = None,
        extension_rule: ExtensionRule | None = None,
    ) -> None:
        check_sampler_compatibility(settings, _describe_parameters(density))
        sampler = create_sampler(density, settings)
        schedule = build_warmup_schedule(
            config.warmup,
            chain_count=config.chains,
            has_parameters=density.size > 0,
            window_scale=sampler.window_scale,
            checks_step_size=sampler.checks_step_size,
            allows_restarts=initializer is None and sampler.is_self_tuning,
        )
        self._runner = ChainRunner(sampler, config, on_batch, callback)
        self._warmup = WarmupStateMachine(self._runner, schedule)
        self._initializer, self._extension_rule = initializer, extension_rule
        self._is_interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_interrupted = True
        self._runner.close()

    @property
    def is_finished(self) -> bool:
        """Whether the run has made all its draws, or cannot continue after a cancellation or an error."""
        progress = self._runner.progress
        return self._is_interrupted or (
            progress.phase == "sampling" and self._runner.iteration == progress.target_iteration
        )

    def run_step(self) -> None:
        """Initialize the chains, or advance them by one batch and make any transition that is then due."""
        self._is_interrupted = True  # remains set if an exception leaves the step incomplete
        try:
            self._advance_state()
        except RunStoppedError:
            return
        self._is_interrupted = False

    def capture_snapshot(self) -> RunSnapshot:
        """Deliver all draws made so far, and return the state from which the remaining draws follow.

        Cancellation aborts a transition midway, so a run that is to be resumed must stop between steps.
        """
        if self._is_interrupted:
            raise RuntimeError("Cannot capture a snapshot: the run was cancelled, has failed or is closed")
        self._runner.deliver_batches()
        return capture_state(self._runner, self._warmup)

    def restore_snapshot(self, snapshot: RunSnapshot) -> None:
        """Continue from `snapshot`, which a run with the same arguments captured. Call it before any step."""
        if (stage := self._warmup.progress.stage) is not WarmupStage.NOT_STARTED:
            raise RuntimeError(f"Cannot restore a snapshot into a run whose warm-up stage is '{stage}'")
        restore_state(snapshot, self._runner, self._warmup)

    def build_report(self) -> RunReport:
        """Deliver the last draws and return the run's statistics. Call it after the `with` block.

        The times cover only this object's steps; the counts include those before a restored snapshot.
        """
        runner = self._runner
        sampler, chains, progress = runner.sampler, runner.chains, runner.progress
        has_sampled = progress.phase == "sampling"
        runner.deliver_batches()
        reports = map(sampler.build_report, chains)
        return RunReport(
            chains=tuple(report if has_sampled else replace(report, step_size=None) for report in reports),
            stopped=not has_sampled or runner.iteration < progress.target_iteration,
            warmup_iterations=progress.warmup_iterations,
            metric=sampler.get_metric_name(chains[0]) if has_sampled else None,
            gradient_evaluations=sum(chain.count_gradient_evaluations() for chain in chains),
            density_evaluations=sum(chain.position_state.evaluation_count for chain in chains),
            warmup_seconds=runner.seconds["warmup"],
            sampling_seconds=runner.seconds["sampling"],
        )

    def _advance_state(self) -> None:
        """Do the work of one step. Unless the run is then finished, some chain is short of its target."""
        runner, warmup = self._runner, self._warmup
        if runner.progress.phase == "sampling":
            if runner.run_batch() and self._extension_rule:
                self._schedule_draws(runner.query_extension_rule(self._extension_rule))
            return
        if warmup.progress.stage is WarmupStage.NOT_STARTED:
            find_initial_positions(runner, self._initializer)
            warmup.start()
        elif runner.run_batch():
            warmup.advance()
        if warmup.progress.stage is WarmupStage.FINISHED:
            runner.begin_sampling()
            self._schedule_draws(runner.config.draws)

    def _schedule_draws(self, draw_count: int) -> None:
        """Extend the sampling phase by `draw_count` draws per chain."""
        progress = self._runner.progress
        progress.target_iteration += draw_count * self._runner.config.thin
        progress.expected_iterations = progress.target_iteration


def _describe_parameters(density: Density) -> list[ParameterTraits]:
    """Return the size and the type of each parameter of `density`, for validation of the settings."""
    level_counts = np.append(np.zeros(density.dimension), np.diff(density.discrete_bounds) + 1)
    spans = density.coordinates or {"the position": slice(0, density.dimension)}
    return [
        ParameterTraits(
            name,
            len(level_counts[span]),
            is_int=span.start >= density.dimension,
            level_count=level_counts[span].max(initial=0),
        )
        for name, span in spans.items()
    ]
