"""The warm-up schedule as data: its stages, their lengths, and the progress through them.

`runtime/warmup.py` executes the schedule. The schedule decides how long each stage lasts, and the sampler
decides what to adapt after each window.
"""

import math
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Final

# Lengths in iterations, before multiplication by the sampler's `window_scale`.
_INITIAL_WINDOW_LENGTH: Final = 10
_MAX_INITIAL_BUFFER_LENGTH: Final = 300
_FIRST_POOLED_WINDOW_LENGTH: Final = 15
_MIN_LAST_WINDOW_LENGTH: Final = 50
_MAX_POOLED_LENGTH: Final = 1000
_TERMINAL_BUFFER_LENGTH: Final = 30
_TYPICAL_LENGTH: Final = 250

# For a warm-up of fixed length.
_MIN_LENGTH_FOR_WINDOWS: Final = 20
INITIAL_BUFFER_FRACTION: Final = 0.3
_TERMINAL_BUFFER_FRACTION: Final = 0.1
_CHECK_FRACTION: Final = 0.04
_MAX_CHECKS_IN_FIXED_LENGTH: Final = 3  # each one shortens the pooled windows

_CHECK_ITERATIONS: Final = 160  # over all chains
_MAX_CHECKS: Final = 6
_MAX_RESTARTS: Final = 4


class WarmupStage(StrEnum):
    """The states of the warm-up state machine, in order.

    A restart or a relocation of chains returns to `INITIAL_BUFFER`.
    """

    NOT_STARTED = auto()
    INITIAL_BUFFER = auto()
    """Short windows, with each chain adapted separately, until no chain's log density is still rising."""
    POOLED_WINDOWS = auto()
    """Windows of doubling length, adapted on the pooled draws. Stuck chains may cause a restart."""
    TERMINAL_BUFFER = auto()
    """One window with a frozen metric, in which only the step size is adapted."""
    STEP_SIZE_CHECKS = auto()
    """Windows with a fixed step size, which is reduced after each one that has a large energy error."""
    REMAINDER = auto()
    """The iterations of a fixed-length warm-up that the checks did not use. Nothing is adapted."""
    FINISHED = auto()


@dataclass(frozen=True)
class WarmupSchedule:
    """The constant lengths and limits of the stages, in iterations. A stage with a limit of 0 is skipped."""

    length: int | None
    """None if warm-up runs until the chains agree."""
    expected_length: int
    """The initial estimate for progress reports."""
    terminal_buffer_length: int
    has_windows: bool = True
    """False if warm-up is too short for anything but the terminal buffer."""
    initial_window_length: int = 0
    max_initial_buffer_length: int = 0
    first_pooled_window_length: int = 0
    min_last_window_length: int = 0
    """The length of the shortest pooled window that may end its stage, if `length` is None."""
    max_pooled_length: int = 0
    """The limit on the total length of the pooled windows, if `length` is None."""
    check_length: int = 0
    max_checks: int = 0
    max_restarts: int = 0


@dataclass(slots=True)
class WarmupProgress:
    """The variables of the warm-up state machine. With the schedule, they determine its next transition."""

    stage: WarmupStage = WarmupStage.NOT_STARTED
    stage_end: int = 0
    """The iteration by which the stage must end."""
    window_count: int = 0
    """The number of windows opened in this stage, the current one included."""
    window_length: int = 0
    """The length of the current window, or 0 if there is none."""
    previous_cost: float = math.inf
    """Density evaluations per iteration in the previous pooled window."""
    restart_count: int = 0
    relocation_count: int = 0


def build_warmup_schedule(
    length: int | None,
    *,
    chain_count: int,
    has_parameters: bool,
    window_scale: int,
    checks_step_size: bool,
    allows_restarts: bool,
) -> WarmupSchedule:
    """Return the schedule for a warm-up of `length` iterations, or of automatic length if it is None."""
    if not has_parameters or (length is not None and length < _MIN_LENGTH_FOR_WINDOWS):
        length = length or 0
        return WarmupSchedule(length, length, terminal_buffer_length=length, has_windows=False)
    check_length = math.ceil(_CHECK_ITERATIONS / chain_count)
    if length is None:
        return WarmupSchedule(
            length=None,
            expected_length=_TYPICAL_LENGTH * window_scale,
            terminal_buffer_length=_TERMINAL_BUFFER_LENGTH * window_scale,
            initial_window_length=_INITIAL_WINDOW_LENGTH * window_scale,
            max_initial_buffer_length=_MAX_INITIAL_BUFFER_LENGTH * window_scale,
            first_pooled_window_length=_FIRST_POOLED_WINDOW_LENGTH * window_scale,
            min_last_window_length=_MIN_LAST_WINDOW_LENGTH * window_scale,
            max_pooled_length=_MAX_POOLED_LENGTH * window_scale,
            check_length=check_length,
            max_checks=_MAX_CHECKS if checks_step_size else 0,
            max_restarts=_MAX_RESTARTS if allows_restarts else 0,
        )
    window_scale = max(1, min(window_scale, length // _TYPICAL_LENGTH))
    check_length = min(check_length, int(_CHECK_FRACTION * length))
    return WarmupSchedule(
        length=length,
        expected_length=length,
        terminal_buffer_length=max(int(_TERMINAL_BUFFER_FRACTION * length), _INITIAL_WINDOW_LENGTH),
        initial_window_length=_INITIAL_WINDOW_LENGTH * window_scale,
        max_initial_buffer_length=int(INITIAL_BUFFER_FRACTION * length),
        first_pooled_window_length=_FIRST_POOLED_WINDOW_LENGTH * window_scale,
        check_length=check_length,
        max_checks=_MAX_CHECKS_IN_FIXED_LENGTH if checks_step_size and check_length else 0,
    )
