"""The jumps of a right-hand side at an event, and the resulting jumps of the sensitivities.

If the derivative jumps by d where a switching function g crosses zero, an input that changes g by dg moves
the event by -dg / (dg/dt), and so changes the state by d * dg / (dg/dt): the saltation term.
"""

from collections.abc import Callable, Sequence

from ...autodiff.forward_mode import ForwardDifferentiator, TangentGetter
from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import FALSE, ZERO, Expr, make_load, select
from ...ir.rewriting import rebuild_node
from ..formulas import fabs, is_finite
from .chord_evaluation import ChordEvaluator
from .chords import Chord
from .inlining import InlinedRightHandSide
from .sensitivities import Sensitivities
from .switches import is_rounding

_MIN_JUMP_RATIO = 4
"""A jump must exceed the smooth change across the bracket by this factor. Otherwise the event is a kink."""


class _SwitchFlipper:
    """A `SwitchObserver` that gives the first `flip_count` switches that change their values at the end.

    Switches that change at the same time may depend on different inputs, so each needs its own jump.
    """

    needs_deviations = False

    def __init__(self, builder: IrBuilder, flip_count: Expr) -> None:
        self._builder, self._flip_count = builder, flip_count
        self.changed_count = builder.declare_scalar(0)
        self.switching_function = builder.declare_scalar(0.0)
        """The value whose crossing changes the last of the flipped switches."""

    def resolve_switch(self, switch: Expr, operands: Sequence[Chord]) -> Expr:
        builder, changed_count = self._builder, make_load(self.changed_count)
        start = rebuild_node(switch, [operand.start for operand in operands])
        end = rebuild_node(switch, [operand.end for operand in operands])
        has_changed = builder.emit_temporary((start < end) | (end < start))
        with builder.emit_if(has_changed):
            builder.emit_accumulate(self.changed_count, 1)
            with builder.emit_if(changed_count.equals(self._flip_count)):
                value = operands[0].start if is_rounding(switch) else operands[0].start - operands[1].start
                builder.emit_store(self.switching_function, value)
        return builder.emit_temporary(select(has_changed & (changed_count <= self._flip_count), end, start))

    def observe_transition(self, argument: Chord, *, selects_formula: bool) -> None:
        """Ignore `argument`, because a smooth transition has no jump."""

    def observe_exponential(self, operands: Sequence[Chord]) -> None:
        """Ignore `operands`, because an exponential function has no jump."""


def _emit_singularity_test(builder: IrBuilder, call: InlinedRightHandSide, evaluator: ChordEvaluator) -> Expr:
    """Return whether a derivative is undefined on one side of the event, with the current decisions."""

    def is_singular(i: Expr) -> Expr:
        return ~is_finite(evaluator.get_chord(make_load(call.derivatives, i)).change)

    return builder.emit_sum(call.variable_count, is_singular, "int") > 0


def emit_jumps(
    builder: IrBuilder,
    call: InlinedRightHandSide,
    sensitivities: Sensitivities,
    state: Buffer,
    *,
    may_shift_time: bool = False,
    observe_jump: Callable[[Expr, Expr], None] = lambda *_: None,
) -> None:
    """Add to the augmented `state` the saltation terms of the events between the two points of `call`.

    With `may_shift_time`, the sensitivities follow a singular event in time, and so do not jump at it.
    `observe_jump` is called with the index of each state variable and the jump of its derivative.
    """
    variable_count, column_count = call.variable_count, sensitivities.column_count
    old_derivatives, old_changes = (builder.declare_array("real", variable_count) for _ in range(2))
    with builder.emit_loop(variable_count) as i:
        builder.emit_store(old_derivatives, 0.0, i)
        builder.emit_store(old_changes, 0.0, i)
    flip_buffer, last_flip, has_shifted = (builder.declare_scalar(0) for _ in range(3))
    flip_count = make_load(flip_buffer)
    with builder.emit_while(flip_count <= make_load(last_flip)):
        with builder.capture_statements() as body:
            flipper = _SwitchFlipper(builder, flip_count)
            evaluator = ChordEvaluator(builder, call.analysis, call.end_inputs, flipper)
        # Column 0 has no input, so its direction is that of time, along the solution before the jump.
        seeds: dict[Buffer, TangentGetter] = {
            call.time: lambda _, column: select(column.equals(0), 1.0, sensitivities.get_time_shift(column)),
            call.state: lambda i, column: select(
                column.equals(0), make_load(old_derivatives, i), make_load(state, i * column_count + column)
            ),
            sensitivities.parameters: sensitivities.get_parameter_tangent,
        }
        differentiator = ForwardDifferentiator(
            builder, body, column_count, {} if sensitivities.is_empty else seeds
        )
        switching_function = make_load(flipper.switching_function)
        delays = builder.declare_array("real", column_count)
        with builder.emit_loop(column_count) as column:
            rate, change = (differentiator.get_tangent(switching_function, c) for c in (ZERO, column))
            builder.emit_store(delays, select(is_finite(change / rate), -change / rate, 0.0), column)
        is_shifting = FALSE
        if may_shift_time and (time_shifts := sensitivities.time_shifts):
            is_singular = _emit_singularity_test(builder, call, evaluator)
            is_shifting = builder.emit_temporary(
                (flip_count > 0) & make_load(has_shifted).equals(0) & is_singular
            )
            builder.emit_accumulate(has_shifted, is_shifting)
            with builder.emit_if(is_shifting), builder.emit_loop(column_count - 1) as k:
                builder.emit_accumulate(time_shifts, make_load(delays, k + 1), k + 1)
        with builder.emit_loop(variable_count) as i:
            new, old = evaluator.get_chord(make_load(call.derivatives, i)), make_load(old_derivatives, i)
            # A branch may be undefined on the far side of its switch, or while others are not yet flipped.
            derivative = select(
                (flip_count > 0) & is_finite(new.end), new.end, select(is_finite(new.start), new.start, old)
            )
            smooth_change = fabs(new.end - new.start)
            is_kink = fabs(derivative - old) <= _MIN_JUMP_RATIO * (smooth_change + make_load(old_changes, i))
            jump = builder.emit_temporary(select((flip_count > 0) & ~is_kink, derivative - old, 0.0))
            observe_jump(i, jump)
            with builder.emit_loop(column_count - 1) as k:
                term = select(is_shifting, old, -jump) * make_load(delays, k + 1)
                builder.emit_accumulate(state, term, i * column_count + k + 1)
            builder.emit_store(old_derivatives, derivative, i)
            builder.emit_store(old_changes, smooth_change, i)
        builder.emit_store(last_flip, make_load(flipper.changed_count))
        builder.emit_accumulate(flip_buffer, 1)
