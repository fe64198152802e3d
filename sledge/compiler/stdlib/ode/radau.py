"""The implicit Runge-Kutta method for stiff systems."""

import math
from functools import partial

import numpy as np

from sledge.frontend.stan.types import Type

from ...ir.buffers import Buffer
from ...ir.expressions import Expr, as_expr, make_load, maximum, select
from ...ir.values import (
    BufferVariable,
    allocate_variable,
    copy_value,
    fill_variable,
    make_vector,
)
from ..formulas import fabs, is_finite, power, sqrt, square
from .runge_kutta import ElementGetter, OdeSystem, TrialStep, allocate_array_2d, make_constant_table

_LAST_STAGE = as_expr(2)


class Radau:
    """The implicit Radau IIA method of order 5, for stiff systems. It is L-stable.

    The Jacobian affects only the convergence rate of the Newton iteration, so it is computed by finite
    differences. The state variables and each column of their sensitivities share one Newton matrix.
    """

    error_order = 4
    _MAX_NEWTON_ITERATIONS = 10
    _NEWTON_TOLERANCE = 0.001
    """The permitted Newton error, as a fraction of the tolerances."""

    def __init__(self, system: OdeSystem) -> None:
        self._system = system
        self.derivative_buffer = system.allocate_state(lambda _: 0.0)
        self._jacobian = allocate_array_2d(system.builder, system.variable_count, system.variable_count)
        fill_variable(system.builder, self._jacobian, lambda *_: as_expr(0.0))
        self._nodes = np.array([4 - math.sqrt(6), 4 + math.sqrt(6), 10]) / 10
        # Collocation conditions: the stages integrate polynomials of degree two exactly.
        powers = np.vander(self._nodes, increasing=True)
        self._coefficients = (powers * self._nodes[:, None] / (1, 2, 3)) @ np.linalg.inv(powers)

    def attempt_step(self, time: Expr, step_size: Expr, state: ElementGetter) -> TrialStep:
        system, builder, size = self._system, self._system.builder, self._system.size
        inverse = self._invert_newton_matrix(step_size)
        increments, derivatives, corrections = (allocate_array_2d(builder, 3, size) for _ in range(3))
        converged = self._solve_stages(time, step_size, state, inverse, increments, derivatives, corrections)
        new_state = system.allocate_state(lambda i: state(i) + increments.at(_LAST_STAGE, i))
        errors = self._estimate_error(step_size, inverse, increments)
        error = system.emit_squared_error_norm(
            partial(make_load, errors), state, partial(make_load, new_state)
        )
        # The embedded estimate has order 3, so it overstates the error more as the step size decreases.
        tolerance_scale = 0.01 * power(system.relative_tolerance, -1 / 3)
        squared_error = select(converged, error / square(tolerance_scale), math.inf)

        def accept_step() -> None:
            if not system.sensitivities.is_empty:
                self._update_derivatives(derivatives, corrections)
            self._update_jacobian(system.clamp_time(time + step_size), system.view_variables(new_state).at)

        return TrialStep(new_state, squared_error, accept_step)

    def _invert_newton_matrix(self, step_size: Expr) -> BufferVariable:
        """Emit the inverse of I - `step_size` * kron(Butcher matrix, Jacobian), by LU decomposition."""
        builder = self._system.builder
        size = self._system.variable_count
        coefficients = make_constant_table(self._coefficients)
        matrix_size = 3 * size
        blocks = allocate_variable(builder, Type("real", 4), (as_expr(3), size, as_expr(3), size))

        def get_entry(stage: Expr, i: Expr, other_stage: Expr, j: Expr) -> Expr:
            is_diagonal = stage.equals(other_stage) & i.equals(j)
            return is_diagonal - step_size * coefficients(stage, other_stage) * self._jacobian.at(i, j)

        fill_variable(builder, blocks, get_entry)
        pivots, work = builder.declare_array("int", matrix_size), builder.declare_array("real", matrix_size)
        builder.call_lapack("dgetrf", matrix_size, matrix_size, blocks.buffer, matrix_size, pivots)
        builder.call_lapack("dgetri", matrix_size, blocks.buffer, matrix_size, pivots, work, matrix_size)
        return BufferVariable(Type("real", 2), (matrix_size, matrix_size), blocks.buffer)

    def _solve_stages(
        self,
        time: Expr,
        step_size: Expr,
        state: ElementGetter,
        inverse: BufferVariable,
        increments: BufferVariable,
        stage_derivatives: BufferVariable,
        corrections: BufferVariable,
    ) -> Expr:
        """Find the stage `increments` by simplified Newton iteration, and return whether it converged.

        `stage_derivatives` and `corrections` keep their values of the last iteration.
        """
        system, builder, size = self._system, self._system.builder, self._system.size
        row_count, column_count = inverse.shape[0], system.column_count
        nodes, coefficients = make_constant_table(self._nodes), make_constant_table(self._coefficients)
        fill_variable(builder, increments, lambda *_: as_expr(0.0))
        iteration = builder.declare_scalar(0)
        previous_norm = builder.declare_scalar(math.inf)
        converged = builder.declare_scalar(0)
        with builder.emit_while(make_load(iteration) < self._MAX_NEWTON_ITERATIONS):
            residuals = allocate_array_2d(builder, 3, size)
            with builder.emit_loop(3) as stage:
                point = system.allocate_state(lambda i: state(i) + increments.at(stage, i))
                system.fill_derivatives(stage_derivatives, stage, time + nodes(stage) * step_size, point)

            def emit_residual(stage: Expr, i: Expr) -> Expr:
                integral = builder.emit_sum(
                    3,
                    lambda other_stage: (
                        coefficients(stage, other_stage) * stage_derivatives.at(other_stage, i)
                    ),
                )
                return step_size * integral - increments.at(stage, i)

            fill_variable(builder, residuals, emit_residual)
            with builder.emit_loop(row_count) as row, builder.emit_loop(column_count) as column:
                correction = builder.emit_sum(
                    row_count,
                    lambda k: inverse.at(row, k) * make_load(residuals.buffer, k * column_count + column),
                )
                builder.emit_store(corrections.buffer, correction, row * column_count + column)
                builder.emit_accumulate(increments.buffer, correction, row * column_count + column)

            def emit_squared_correction_norm(stage: Expr) -> Expr:
                return system.emit_squared_error_norm(
                    lambda i: corrections.at(stage, i), state, lambda i: state(i) + increments.at(stage, i)
                )

            norm = builder.emit_temporary(sqrt(builder.emit_sum(3, emit_squared_correction_norm)))
            rate = select(make_load(iteration) > 0, norm / make_load(previous_norm), 1.0)
            builder.emit_store(
                converged,
                (norm <= self._NEWTON_TOLERANCE) | (norm * rate <= self._NEWTON_TOLERANCE * (1 - rate)),
            )
            should_continue = make_load(converged).equals(0) & (norm < make_load(previous_norm))
            builder.emit_store(
                iteration, select(should_continue, make_load(iteration) + 1, self._MAX_NEWTON_ITERATIONS)
            )
            builder.emit_store(previous_norm, norm)
        return make_load(converged) > 0

    def _estimate_error(self, step_size: Expr, inverse: BufferVariable, increments: BufferVariable) -> Buffer:
        """Return the difference from an embedded method that also uses the initial derivative.

        The estimate is filtered through the inverse Newton matrix, which damps its stiff components.
        """
        system, builder, size = self._system, self._system.builder, self._system.variable_count
        eigenvalues, eigenvectors = np.linalg.eig(self._coefficients)
        real_index = np.argmin(abs(eigenvalues.imag))
        # These weights give the initial derivative of the collocation cubic through the state and the stages.
        derivative_weights = np.linalg.inv(np.vander(self._nodes, 4, increasing=True)[:, 1:])[0]

        def get_raw_error(i: Expr) -> Expr:
            fitted = sum(
                float(weight) * increments.at(as_expr(k), i) for k, weight in enumerate(derivative_weights)
            )
            return float(eigenvalues[real_index].real) * (
                step_size * make_load(self.derivative_buffer, i) - fitted
            )

        raw_errors = system.allocate_state(get_raw_error)
        # Along this eigenvector, the inverse Newton matrix acts as inverse(I - eigenvalue * step_size * J).
        eigenvector = make_constant_table((eigenvectors[:, real_index] / eigenvectors[2, real_index]).real)

        errors, column_count = system.allocate_state(), system.column_count
        with builder.emit_loop(size) as i, builder.emit_loop(column_count) as column:

            def emit_block_product(stage: Expr) -> Expr:
                return builder.emit_sum(
                    size,
                    lambda j: (
                        inverse.at(2 * size + i, stage * size + j)
                        * make_load(raw_errors, j * column_count + column)
                    ),
                )

            error = builder.emit_sum(3, lambda stage: eigenvector(stage) * emit_block_product(stage))
            builder.emit_store(errors, error, i * column_count + column)
        return errors

    def _update_derivatives(self, stage_derivatives: BufferVariable, corrections: BufferVariable) -> None:
        """Set the derivative at the new state from the last stage's, which precedes its last correction."""
        system, builder, column_count = self._system, self._system.builder, self._system.column_count
        with builder.emit_loop(system.variable_count) as i, builder.emit_loop(column_count) as column:
            change = builder.emit_sum(
                system.variable_count,
                lambda j: self._jacobian.at(i, j) * corrections.at(_LAST_STAGE, j * column_count + column),
            )
            index = i * column_count + column
            builder.emit_store(
                self.derivative_buffer, stage_derivatives.at(_LAST_STAGE, index) + change, index
            )

    def _update_jacobian(self, time: Expr, variables: ElementGetter) -> None:
        """Evaluate the derivative of `variables`, and each column of the Jacobian by forward differences.

        One loop does both, so that the user-defined function is inlined only once.
        """
        system, builder, size = self._system, self._system.builder, self._system.variable_count
        derivatives = system.view_variables(self.derivative_buffer)
        with builder.emit_loop(size + 1) as iteration:
            j = maximum(iteration - 1, 0)
            perturbation = builder.emit_temporary(
                maximum(1e-8 * fabs(variables(j)), 1e-3 * system.absolute_tolerance)
            )
            point = make_vector(
                size, lambda i: variables(i) + select(i.equals(iteration - 1), perturbation, 0.0)
            )
            perturbed_derivatives = system.right_hand_side(time, copy_value(builder, point).value)
            with builder.emit_loop(size) as i:
                derivative = builder.emit_temporary(perturbed_derivatives.at(i))
                builder.emit_store(
                    self.derivative_buffer,
                    select(iteration > 0, derivatives.at(i), derivative),
                    i * system.column_count,
                )
                entry = (derivative - derivatives.at(i)) / perturbation
                builder.emit_store(
                    self._jacobian.buffer,
                    select(is_finite(entry), entry, 0.0),
                    self._jacobian.compute_offset(i, j),
                )
