"""The sentences of advice in warnings. Each names only settings that the job has and can still change."""

import math

from sledge.diagnostics.formatting import format_alternatives
from sledge.diagnostics.inputs import DiagnosticInputs
from sledge.diagnostics.settings import JobSettings, KernelSettings

NON_CENTERED_FORM = "`mu + tau * z` with `z ~ normal(0, 1)` (the non-centered parameterization)"
_TARGET_ACCEPT_LEVELS = (0.95, 0.99)
_FIXED_SCALE_FIELDS = ("step_size", "mass_matrix", "scale", "width")


def advise_longer_run(inputs: DiagnosticInputs, draw_count: float | None = None) -> str:
    """Advise more draws, `draw_count` if it is known, unless an earlier warning makes them futile."""
    settings = inputs.settings
    if inputs.causes:
        return f"This follows from the warning `{inputs.causes[0]}`; resolve that first."
    if settings.is_partial:
        return "These draws are only part of the run, so judge a complete one."
    field = "`draws`" if inputs.ess_target is None else "`until.max_draws`"
    amount = f" to at least {math.ceil(draw_count):,}" if draw_count else ""
    options = [f"raise {field}{amount}", *list_warmup_changes(settings)]
    if settings.until_ess is None:
        options.append("set `until` to sample until the ESS is sufficient")
    if not any(kernel.is_hamiltonian for kernel in settings.kernels) and inputs.is_continuous.any():
        options.append("use `nuts`, which mixes faster if the density is smooth")
    return format_alternatives(options)


def list_warmup_changes(settings: JobSettings) -> list[str]:
    """Return the advice to lengthen warm-up, if the job fixes its length."""
    if settings.warmup is None:
        return []
    return [f"raise `warmup` from {settings.warmup:,} or omit it"]


def list_tuning_changes(settings: JobSettings) -> list[str]:
    """Return the advice to omit each scale that the job fixes, and to lengthen a fixed warm-up."""
    fields = [
        name for name in _FIXED_SCALE_FIELDS if any(getattr(kernel, name) for kernel in settings.kernels)
    ]
    return [*(f"omit `{name}` so that it is tuned" for name in fields), *list_warmup_changes(settings)]


def advise_tuned_setting(settings: JobSettings, kernel: KernelSettings, name: str, verb: str) -> str:
    """Advise to `verb` the setting `name` of `kernel`. If warm-up tuned it, advise an alternative."""
    if (value := getattr(kernel, name)) is not None:
        origin = f" from {value:g}" if isinstance(value, float | int) else ""
        return f"{verb.capitalize()} `{name}`{origin}, or omit it so that it is tuned during warm-up."
    alternative = (
        "`slice`, in case the density is not smooth" if kernel.is_hamiltonian else "`nuts` or `slice`"
    )
    options = format_alternatives([*list_warmup_changes(settings), f"use {alternative}"])
    return f"Warm-up could not tune `{name}`. {options}"


def advise_on_modes(settings: JobSettings) -> str:
    """Advise how to make the chains cross between modes."""
    if not settings.uses_tempering:
        return "Use the `tempering` method, which crosses between modes."
    if temperatures := settings.temperatures:
        return f"Extend `temperatures` above {temperatures[-1]:g}, or omit them so that they are tuned."
    return "The tuned temperatures do not connect the modes, so give `temperatures` that reach higher."


def advise_smaller_step(kernel: KernelSettings) -> str:
    """Advise the next setting to try against divergences, as the start of a sentence on the model."""
    if kernel.step_size is not None:
        return f"Lower `step_size` from {kernel.step_size:g}, or omit it. If that does not help,"
    target_accept = kernel.target_accept or 0
    if levels := [f"{level}" for level in _TARGET_ACCEPT_LEVELS if level > target_accept]:
        return f"Raise `target_accept` to {' or '.join(levels)}. If that does not help,"
    return f"`target_accept` is already {target_accept}, so change the model:"


def list_trajectory_changes(settings: JobSettings, kernel: KernelSettings) -> list[str]:
    """Return the changes to `kernel` that would let its trajectories end before their limit."""
    options = []
    if kernel.step_size is not None:
        options.append(f"raise `step_size` from {kernel.step_size:g} or omit it")
    if kernel.mass_matrix is not None:
        options.append("omit `mass_matrix` so that it is tuned")
    elif kernel.metric in ("unit", "diagonal"):
        options.append("set `metric` to `auto`")
    elif kernel.metric in ("auto", "low_rank") and settings.can_try_dense_metric:
        options.append("try the `dense` metric")
    if kernel.method != "nuts":
        options.append("set `steps`")
    elif kernel.max_depth:
        options.append(f"raise `max_depth` from {kernel.max_depth}")
    return options
