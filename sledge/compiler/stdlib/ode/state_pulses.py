"""The test for a continuous pulse or ramp of the state between the stages of a trial step.

The state is not known ahead of the steps, so such a pulse is not located like one in time. Instead, the
integrator rejects a step over which an exponent or a divisor varies too much for the stages to resolve.
"""

from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, as_expr, make_load, minimum, select
from ...ir.statements import Stmt
from ...ir.values import copy_value, make_vector
from ..formulas import fabs, is_finite
from .chord_evaluation import ChordEvaluator
from .event_search import MAX_EXPONENT_SPAN, EventProbe
from .inlining import InlinedRightHandSide, Point
from .runge_kutta import OdeSystem

_MIN_STEP_FRACTION, _MIN_UNBOUNDED_STEP_FRACTION = 1e-7, 1e-3
"""The fractions of the output interval below which a wide or a missing bound does not reject a step."""
_MAX_DIVISOR_DEVIATION = 0.5
"""The limit on a divisor's deviation from its chord, relative to its smaller end."""


class _PulseEvaluator(ChordEvaluator):
    """Also records in `probe` the exponents and the nonlinear divisors that depend on the state."""

    def __init__(
        self, builder: IrBuilder, call: InlinedRightHandSide, probe: EventProbe, state_deviations: Buffer
    ) -> None:
        self._exponents, self._is_in_while = probe.exponents, False
        deviations = {call.state: state_deviations}
        super().__init__(builder, call.analysis, call.end_inputs, probe, input_deviations=deviations)

    def _transform_statement(self, statement: Stmt, is_in_while: bool) -> None:
        self._is_in_while = is_in_while
        super()._transform_statement(statement, is_in_while)

    def _visit_node(self, node: Expr) -> Expr | None:
        # An iteration, such as a nested solver's step size control, often has no bound at any step size.
        if self._analysis.is_exponential_in_state(node):
            operands = [self.get_chord(operand) for operand in node.args]
            has_bound = is_finite(operands[0].deviation + operands[-1].deviation)
            with self._builder.emit_if(has_bound | as_expr(not self._is_in_while)):
                self._exponents.record(operands)
        elif not self._is_in_while and self._analysis.has_nonlinear_state_divisor(node):
            divisor = self.get_chord(node.args[1])
            limit = _MAX_DIVISOR_DEVIATION * minimum(fabs(divisor.start), fabs(divisor.end))
            self._exponents.mark_unbounded(divisor.deviation > limit)
        return super()._visit_node(node)


def emit_pulse_test(
    system: OdeSystem, start: Point, end: Point, start_derivative: Buffer, output_interval: Expr
) -> Expr:
    """Emit the test of whether the step from `start` to `end` is too long to resolve a pulse of the state.

    `start_derivative` is the derivative of the augmented state at `start`, and `output_interval` is the time
    between the output times on either side of the step.
    """
    builder, step_size = system.builder, end.time - start.time
    deviations = builder.declare_array("real", system.variable_count)
    end_variables = copy_value(builder, end.variables).buffer
    with builder.emit_loop(system.variable_count) as i:
        first, last = start.variables.at(i), end.variables.at(i)
        # The distance of a parabola from its chord, which covers a variable that reverses within the step.
        deviation = fabs(step_size * system.view_variables(start_derivative).at(i) - (last - first)) / 4
        # A change within the tolerance may be only the solver's error.
        is_constant = fabs(last - first) + deviation <= system.get_tolerance(fabs(first))
        builder.emit_store(deviations, select(is_constant, 0.0, deviation), i)
        builder.emit_store(end_variables, select(is_constant, first, last), i)
    end = Point(end.time, make_vector(system.variable_count, lambda i: make_load(end_variables, i)))
    call, probe = InlinedRightHandSide(builder, system.right_hand_side, start, end), EventProbe(builder)
    _PulseEvaluator(builder, call, probe, deviations)
    is_too_wide = probe.exponents.span > MAX_EXPONENT_SPAN
    is_unbounded = probe.exponents.is_unbounded | probe.has_curved_switch
    return (is_too_wide & (step_size > _MIN_STEP_FRACTION * output_interval)) | (
        is_unbounded & (step_size > _MIN_UNBOUNDED_STEP_FRACTION * output_interval)
    )
