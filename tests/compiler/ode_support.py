"""Helpers that compile a log density from an ODE solution, and compare it with an exact solution."""

import numpy as np

from tests.compiler.support import compile_model


def compile_ode_density(derivatives, density, parameter_count, functions="", **options):
    """Compile the log density `density`, which may call a solver on `f`, whose body is `derivatives`."""
    source = f"""
        functions {{ {functions} vector f(real t, vector y, vector p) {{ {derivatives} }} }}
        parameters {{ vector[{parameter_count}] p; }}
        model {{ target += {density}; }}"""
    return compile_model(source, **options)


def assert_matches_exact_density(model, positions, compute_exact_density, tolerance):
    """Compare the log density and its gradient with `compute_exact_density`, by the complex step."""
    for position in np.array(positions, float):
        expected_gradient = [
            compute_exact_density(position + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(position))
        ]
        value, gradient = model.evaluate_log_density(position)
        np.testing.assert_allclose(
            [value, *gradient],
            [compute_exact_density(position), *expected_gradient],
            rtol=tolerance,
            atol=tolerance,
            err_msg=f"at {position}",
        )
