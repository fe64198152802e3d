"""Conversion of a job's spec to the settings that select the advice in its warnings."""

from collections.abc import Sequence
from dataclasses import fields

from sledge.diagnostics import JobSettings, KernelSettings
from sledge.spec.job import SampleSpec
from sledge.spec.samplers import GibbsSettings, MethodSettings, TemperingSettings
from sledge.spec.samplers.basic import MAX_TREE_DEPTH


def extract_job_settings(spec: SampleSpec) -> JobSettings:
    """Return the settings in `spec`. Those that depend on the model or on the run keep their defaults."""
    tempering = spec.sampler if isinstance(spec.sampler, TemperingSettings) else None
    sampler = tempering.sampler if tempering else spec.sampler
    kernels: Sequence[MethodSettings] = [sampler]
    if isinstance(sampler, GibbsSettings) and sampler.blocks:
        kernels = sampler.blocks
    return JobSettings(
        kernels=[_extract_kernel_settings(kernel) for kernel in kernels],
        uses_tempering=tempering is not None,
        temperatures=tempering.temperatures if tempering else None,
        warmup=spec.warmup,
        temperature=spec.temperature,
        until_ess=spec.until.ess if spec.until else None,
        has_init=spec.init is not None,
    )


def _extract_kernel_settings(settings: MethodSettings) -> KernelSettings:
    values = settings.model_dump(include={field.name for field in fields(KernelSettings)})
    if values.get("max_depth") == MAX_TREE_DEPTH:
        del values["max_depth"]
    return KernelSettings(**values)
