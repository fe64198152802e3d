"""The explicit Runge-Kutta method for non-stiff systems."""

from functools import partial

from ...ir.expressions import Expr, as_expr, make_load
from .runge_kutta import ElementGetter, OdeSystem, TrialStep, allocate_array_2d, fill_row, make_constant_table


class DormandPrince:
    """The explicit Dormand-Prince 5(4) pair.

    Its last stage is evaluated at the new state (first same as last).
    """

    error_order = 5
    _NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
    _COEFFICIENTS = (
        (1 / 5, 0, 0, 0, 0, 0),
        (3 / 40, 9 / 40, 0, 0, 0, 0),
        (44 / 45, -56 / 15, 32 / 9, 0, 0, 0),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0),
        (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
    )
    _ERROR_WEIGHTS = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
    _TOLERANCE_FRACTION = 0.1
    """The fraction of the tolerances to target, because the local errors of many steps accumulate."""

    def __init__(self, system: OdeSystem) -> None:
        self._system = system
        self.derivative_buffer = system.allocate_state(lambda _: 0.0)

    def attempt_step(self, time: Expr, step_size: Expr, state: ElementGetter) -> TrialStep:
        system, builder, stage_count = self._system, self._system.builder, len(self._NODES)
        nodes, coefficients = make_constant_table(self._NODES), make_constant_table(self._COEFFICIENTS)
        stage_derivatives = allocate_array_2d(builder, stage_count + 1, system.size)
        buffer = system.allocate_state()
        fill_row(builder, stage_derivatives, 0, partial(make_load, self.derivative_buffer))
        with builder.emit_loop(stage_count) as stage:
            with builder.emit_loop(system.size) as i:
                direction = builder.emit_sum(
                    stage + 1, lambda j: coefficients(stage, j) * stage_derivatives.at(j, i)
                )
                builder.emit_store(buffer, state(i) + step_size * direction, i)
            system.fill_derivatives(stage_derivatives, stage + 1, time + nodes(stage) * step_size, buffer)

        def get_error(i: Expr) -> Expr:
            terms = (
                weight * stage_derivatives.at(as_expr(j), i)
                for j, weight in enumerate(self._ERROR_WEIGHTS)
                if weight
            )
            return step_size * sum(terms) / self._TOLERANCE_FRACTION

        def accept_step() -> None:
            system.fill_state(self.derivative_buffer, lambda i: stage_derivatives.at(as_expr(stage_count), i))

        squared_error = system.emit_squared_error_norm(get_error, state, partial(make_load, buffer))
        return TrialStep(buffer, squared_error, accept_step)
