"""Stan's ODE solver functions: their signatures, default control parameters and argument checks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sledge.frontend.stan.types import REAL, VECTOR, Type

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, as_expr, maximum, select, stop_gradient, to_real
from ...ir.values import (
    Value,
    emit_element_loops,
    make_scalar,
    materialize_value,
    promote_value,
    require_same_size,
)
from ..formulas import is_finite
from ..registry import FunctionInliner, higher_order_builtin, to_real_type
from .dormand_prince import DormandPrince
from .integrator import AdaptiveIntegrator, OdeControls
from .radau import Radau
from .runge_kutta import OdeSystem, RungeKuttaMethod
from .sensitivities import Sensitivities

_REAL_ARRAY = Type("real", 1)


def _check_arguments(
    builder: IrBuilder, name: str, state: Value, initial_time: Expr, times: Value, controls: OdeControls
) -> None:
    """Emit the checks of the initial state and time, the output `times` and the `controls`."""
    builder.require(state.shape[0] > 0, f"{name}: the initial state is empty")
    builder.require(times.shape[0] > 0, f"{name}: there are no output times")
    for field, value in vars(controls).items():
        message = f"{name}: the {field.replace('_', ' ')} must be positive and finite, not {{}}"
        builder.reject_unless((value > 0) & is_finite(value), message, value)
    for description, values in (("state", state), ("time", make_scalar(initial_time))):
        with emit_element_loops(builder, values) as index:
            value = values.at(*index)
            builder.reject_unless(
                is_finite(value), f"{name}: the initial {description} must be finite, not {{}}", value
            )
    with builder.emit_loop(times.shape[0]) as n:
        time = times.at(n)
        previous_time = select(n > 0, times.at(maximum(n - 1, 0)), initial_time)
        message = (
            f"{name}: the output times must be finite, sorted and after the initial time, "
            "but {} follows {}"
        )
        builder.reject_unless(
            (time > initial_time) & (time >= previous_time) & (time < math.inf), message, time, previous_time
        )


@dataclass(frozen=True)
class _OdeSolver:
    """A Stan solver function: its name, its Runge-Kutta method and its default control parameters."""

    name: str
    method_factory: Callable[[OdeSystem], RungeKuttaMethod]
    default_controls: tuple[float, float, float]

    def solve(
        self,
        builder: IrBuilder,
        callback: FunctionInliner,
        problem: Sequence[Value],
        control_arguments: Sequence[Value],
        callback_arguments: Sequence[Value],
    ) -> Value:
        """Emit the solution of the initial value problem whose right-hand side is `callback`.

        `problem` is the initial state, the initial time and the output times. Empty `control_arguments`
        select the defaults.
        """
        state, initial_time, times = (
            materialize_value(builder, promote_value(argument, to_real_type(argument.type)))
            for argument in problem
        )
        callback_arguments = [
            materialize_value(builder, argument)
            if argument.shape
            else make_scalar(builder.emit_temporary(argument.at()))
            for argument in callback_arguments
        ]
        control_values = [argument.at() for argument in control_arguments] or map(
            as_expr, self.default_controls
        )
        controls = OdeControls(
            *(
                builder.emit_temporary(stop_gradient(to_real(control_value)))
                for control_value in control_values
            )
        )
        _check_arguments(builder, self.name, state, initial_time.at(), times, controls)
        size = builder.emit_temporary(state.shape[0])
        sensitivities = Sensitivities(builder, state, initial_time, callback_arguments)

        def emit_derivatives(time: Expr, point: Value) -> Value:
            result = callback(make_scalar(time), replace(point, type=state.type), *sensitivities.arguments)
            require_same_size(builder, f"{self.name}: the state and its derivatives", size, result.shape[0])
            return result

        system = OdeSystem(
            builder,
            size,
            emit_derivatives,
            sensitivities,
            controls.relative_tolerance,
            controls.absolute_tolerance,
            controls_sensitivities=builder.declare_scalar(1),
        )
        integrator = AdaptiveIntegrator(
            self.name, system, self.method_factory, controls.max_steps, initial_time.at()
        )
        return integrator.integrate(times)


def _register_solver(
    name: str,
    method_factory: Callable[[OdeSystem], RungeKuttaMethod],
    default_controls: tuple[float, float, float],
) -> None:
    """Register the variadic solvers `name` and `<name>_tol`, which also takes the control parameters."""
    for full_name, control_types in ((name, []), (f"{name}_tol", ["real", "real", "int"])):
        _register_variadic_solver(_OdeSolver(full_name, method_factory, default_controls), control_types)


def _register_variadic_solver(solver: _OdeSolver, control_types: Sequence[str]) -> None:
    """Register `solver`, which passes every argument after its `control_types` to the right-hand side."""
    fixed_count = 3 + len(control_types)
    signature = ", ".join(["vector, real, real[]", *control_types, "... -> vector[]"])

    @higher_order_builtin(
        solver.name, signature, lambda *types: ((REAL, VECTOR, *types[fixed_count:]), VECTOR)
    )
    def emit_call(builder: IrBuilder, callback: FunctionInliner, *arguments: Value) -> Value:
        return solver.solve(
            builder, callback, arguments[:3], arguments[3:fixed_count], arguments[fixed_count:]
        )


def _register_legacy_solver(solver: _OdeSolver) -> None:
    """Register `solver` with the deprecated `integrate_ode` signatures.

    These take the state as an array, exactly three arguments for the right-hand side, and optional control
    parameters.
    """
    callback_types = (REAL, _REAL_ARRAY, _REAL_ARRAY, _REAL_ARRAY, Type("int", 1)), _REAL_ARRAY
    required_parameters = "real[], real, real[], real[], real[], int[]"

    @higher_order_builtin(solver.name, f"{required_parameters} -> real[][]", lambda *_: callback_types)
    @higher_order_builtin(
        solver.name, f"{required_parameters}, real, real, real -> real[][]", lambda *_: callback_types
    )
    def emit_call(builder: IrBuilder, callback: FunctionInliner, *arguments: Value) -> Value:
        return solver.solve(builder, callback, arguments[:3], arguments[6:], arguments[3:6])


_LOOSE_CONTROLS, _TIGHT_CONTROLS = (1e-6, 1e-6, 1e6), (1e-10, 1e-10, 1e8)
_register_solver("ode_rk45", DormandPrince, _LOOSE_CONTROLS)
_register_solver("ode_ckrk", DormandPrince, _LOOSE_CONTROLS)
_register_solver("ode_adams", DormandPrince, _TIGHT_CONTROLS)
_register_solver("ode_bdf", Radau, _TIGHT_CONTROLS)
_register_legacy_solver(_OdeSolver("integrate_ode", DormandPrince, _LOOSE_CONTROLS))
_register_legacy_solver(_OdeSolver("integrate_ode_rk45", DormandPrince, _LOOSE_CONTROLS))
_register_legacy_solver(_OdeSolver("integrate_ode_adams", DormandPrince, _TIGHT_CONTROLS))
_register_legacy_solver(_OdeSolver("integrate_ode_bdf", Radau, _TIGHT_CONTROLS))
