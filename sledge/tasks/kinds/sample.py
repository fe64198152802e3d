"""The job kind `sample`: run the MCMC chains, store their draws and compute convergence diagnostics."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from math import nan

import numpy as np

from sledge import mcmc
from sledge.density import Floats
from sledge.diagnostics import ChainStatistics, JobSettings
from sledge.results.job_settings import extract_job_settings
from sledge.results.parts import TemporaryPartStore
from sledge.results.report import SamplerStatistics, make_report
from sledge.spec.job import SampleSpec
from sledge.spec.samplers.basic import MAX_DENSE_DIMENSION
from sledge.tasks.compiled_job import CompiledJob
from sledge.tasks.context import JobContext
from sledge.tasks.draw_writer import DrawWriter
from sledge.tasks.preparation import PreparedJob
from sledge.tasks.stopping_rule import EssStoppingRule
from sledge.tasks.storage_limits import check_storage_limits


def run_sample_job(context: JobContext, job: PreparedJob[SampleSpec]) -> None:
    """Compile and sample the model, and write the draws and the diagnostics report to `context.output`.

    The draws made so far are stored even if sampling fails or is cancelled.
    """
    spec, settings = job.spec, job.spec.sampler
    has_int_parameters = any(declaration.type.base == "int" for declaration in job.program.parameters)
    compiled = context.compile_model(
        job,
        gradient=settings.needs_gradient,
        value=settings.needs_value or has_int_parameters,
        constrained=settings.uses_reflection,
    )
    check_storage_limits(spec, compiled.model.variables, context.max_stored_bytes)
    with tempfile.TemporaryFile() as scratch_file:
        writer = DrawWriter(compiled, spec, context.output, TemporaryPartStore(scratch_file))
        sampling = _SamplingRun(context, spec, compiled, writer)
        try:
            statistics = sampling.run_chains()
        finally:
            writer.flush()
        context.cancellation.raise_if_cancelled()
        sampling.write_diagnostics(statistics)


class _SamplingRun:
    """Connects the sampler to the job's context and draw writer. It implements `mcmc.ProgressCallback`."""

    def __init__(
        self, context: JobContext, spec: SampleSpec, compiled: CompiledJob, writer: DrawWriter
    ) -> None:
        self._context, self._spec, self._compiled, self._writer = context, spec, compiled, writer

    def should_stop(self) -> bool:
        """Return whether the job has been cancelled."""
        return self._context.cancellation.is_cancelled()

    def report_progress(self, phase: mcmc.RunPhase, fraction: float) -> None:
        """Publish the sampler's progress, and flush the buffered draws if they are due."""
        self._context.report_progress(phase, fraction)
        self._writer.flush_if_stale()

    def run_chains(self) -> SamplerStatistics:
        """Run warm-up and sampling, streaming the draws to the writer, and record the timings."""
        context, spec = self._context, self._spec
        model, density, inits = self._compiled.model, self._compiled.density, self._compiled.prepared.inits

        def apply_init(chain: int, random_position: Floats) -> Floats:
            pointer = self._compiled.prepared.get_init_pointer(chain)
            return model.unconstrain(inits[chain], random_position, pointer)

        if spec.sampler.uses_reflection:
            density = replace(density, bounds=np.array(model.compute_bounds())[:, : density.dimension])
        stopping_rule = (
            EssStoppingRule(spec.until, self._writer, context.cancellation) if spec.until else None
        )
        draw_count = min(spec.draws, spec.until.max_draws) if spec.until else spec.draws
        config = mcmc.RunConfig(
            spec.chains, draw_count, context.seed, spec.thin, spec.warmup, spec.save_warmup, spec.temperature
        )
        self.report_progress("warmup", 0.0)
        initializer = apply_init if inits else None
        report = mcmc.sample(
            density, spec.sampler, config, self._writer.write_batch, initializer, self, stopping_rule
        )
        context.timings.warmup = model.data_seconds + report.warmup_seconds
        context.timings.sampling = report.sampling_seconds
        context.timings.diagnostics = stopping_rule.seconds if stopping_rule else None
        context.gradient_evaluations = report.gradient_evaluations
        # A divergence already makes the job unconverged. Without one, no diagnostic detects the truncation.
        has_divergences = any(chain.divergences for chain in report.chains)
        if not (report.stopped or has_divergences) and any(chain.nan_rejections for chain in report.chains):
            context.raise_for_numerical_failure("the draws omit points where the log density is unknown: ")
        names = _get_coordinate_names(self._compiled) if report.chains[0].component_acceptance else {}
        chains = [_convert_chain_report(chain, names) for chain in report.chains]
        missed_ess = stopping_rule.missed_ess if stopping_rule else None
        return SamplerStatistics(
            chains,
            report.metric,
            report.warmup_iterations,
            missed_ess,
            _describe_settings(self._compiled, report.metric),
        )

    def write_diagnostics(self, statistics: SamplerStatistics) -> None:
        """Compute the summary and convergence diagnostics of the stored draws, and write the report."""
        context, start_time = self._context, time.perf_counter()

        def on_progress(fraction: float) -> None:
            context.cancellation.raise_if_cancelled()
            context.report_progress("diagnostics", fraction)

        kept, *unkept = self._writer.open_stored_draws()
        report = make_report(kept, statistics, unkept[0] if unkept else None, on_progress)
        context.output.write_report(report.encoded)
        context.converged = report.converged
        context.timings.diagnostics = (context.timings.diagnostics or 0) + time.perf_counter() - start_time


def _convert_chain_report(chain: mcmc.ChainReport, names: Mapping[int, str]) -> ChainStatistics:
    """Convert the sampler's report on `chain` for the diagnostics. `names` are by position index."""
    return ChainStatistics(
        acceptance_rate=nan if chain.acceptance_rate is None else chain.acceptance_rate,
        divergences=chain.divergences,
        max_depth_hits=chain.max_depth_hits,
        bfmi=nan if chain.bfmi is None else chain.bfmi,
        invalid_proposals=chain.rejections + chain.nan_rejections,
        step_size=nan if chain.step_size is None else chain.step_size,
        restarts=chain.restarts,
        component_acceptance={names[index]: rate for index, rate in chain.component_acceptance.items()},
        block_acceptance=chain.block_acceptance,
        temperatures=chain.temperatures,
        swap_rates=chain.swap_rates,
    )


def _describe_settings(compiled: CompiledJob, metric: str | None) -> JobSettings:
    """Return what selects the advice in warnings: the job's settings, bounds and adapted `metric`."""
    job = compiled.prepared
    parameters = job.program.parameters
    return replace(
        extract_job_settings(job.spec),
        can_try_dense_metric=metric != "dense" and 1 < compiled.density.dimension <= MAX_DENSE_DIMENSION,
        lower_bounded=frozenset(item.name for item in parameters if item.structure or item.lower is not None),
        upper_bounded=frozenset(item.name for item in parameters if item.structure or item.upper is not None),
    )


def _get_coordinate_names(compiled: CompiledJob) -> dict[int, str]:
    """Map each index in a position to the name of its parameter element.

    A constrained type with fewer coordinates than elements, such as a simplex, has numbered coordinates.
    """
    names: dict[int, str] = {}
    for variable, indices in zip(compiled.parameters, compiled.get_position_indices().values(), strict=True):
        if indices.shape != variable.shape:
            variable = replace(variable, shape=indices.shape, labels=())
        names.update(zip(indices.ravel().tolist(), variable.iter_element_names(), strict=True))
    return names
