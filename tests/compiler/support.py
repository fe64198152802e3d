"""Helpers that compile test programs and compare them with stanli and with finite differences."""

import numpy as np
import pytest
import stanli

from sledge.compiler.codegen.jit import Processor, get_host_processor
from sledge.compiler.ir.verifier import verify_snapshot
from sledge.compiler.model import Model
from sledge.compiler.passes.pass_manager import LOOP_VECTORIZATION, PASS_NAMES
from sledge.compiler.stdlib import LIBRARY
from sledge.frontend.data.validation import read_data
from sledge.frontend.stan.type_checker import check_program

ALL_PASSES = PASS_NAMES
"""Every optimization. Skipping them all compiles a program as it was lowered."""

# The host processor, and older ones with narrower vector registers if the host can run their code.
PROCESSORS = [get_host_processor()]
if "+avx512f" in get_host_processor().features:
    PROCESSORS.append(Processor("haswell", "+avx,+avx2,+fma"))
if "+avx2" in get_host_processor().features:
    PROCESSORS.append(Processor("x86-64", ""))


def compile_model(source, data=None, **options):
    """Type-check and compile the Stan program `source`, and verify its IR after every compiler stage.

    `options` are passed to `Model`. An `ir_observer` among them is called after the verifier.
    """
    ir_observer = options.pop("ir_observer", None)

    def verify_and_notify(snapshot):
        verify_snapshot(snapshot)
        if ir_observer:
            ir_observer(snapshot)

    program = check_program(source, LIBRARY)
    options = {"seed": 1, "gradient": True, "value": False} | options
    return Model(program, read_data(program, data or {}), ir_observer=verify_and_notify, **options)


def compile_and_list_passes(source, data, **options):
    """Return the compiled model, and the names of the passes that changed its density."""
    snapshots = []
    model = compile_model(source, data, ir_observer=snapshots.append, **options)
    last_lowering = max(
        index
        for index, snapshot in enumerate(snapshots)
        if (snapshot.function, snapshot.stage) == ("density", "lowering")
    )
    snapshots = [
        snapshot for snapshot in snapshots[last_lowering:] if snapshot.function in ("density", "gradient")
    ]
    passes = {
        snapshot.stage
        for snapshot in snapshots
        if snapshot.stage in ALL_PASSES and len(set(snapshot.format_bodies()[:2])) == 2
    }
    return model, passes | {LOOP_VECTORIZATION for snapshot in snapshots if snapshot.vector_widths}


def generate_variables(model, positions, seed=0):
    """Return the values of each output variable by name, with `positions` along the first axis."""
    positions = np.asarray(positions, float)
    rows = model.write_array(model.density.create_workspace(), positions, np.random.default_rng(seed))
    values = {}
    for variable in model.variables:
        columns = rows[:, variable.offset : variable.offset + variable.size]
        values[variable.name] = columns.reshape(len(rows), *variable.shape)
    return values


def sample_positions(model, count=3, radius=1.0):
    """Return `count` reproducible positions, with coordinates uniform between `-radius` and `radius`."""
    return np.random.default_rng(7).uniform(-radius, radius, (count, model.density.dimension))


def assert_same_density(model, expected_model, position, tolerance=1e-10):
    """Assert that two models have the same log density and gradient at `position`, up to rounding."""
    value, gradient = model.evaluate_log_density(position)
    expected, expected_gradient = expected_model.evaluate_log_density(position)
    assert value == pytest.approx(expected, rel=tolerance)
    np.testing.assert_allclose(gradient, expected_gradient, atol=tolerance * np.abs(expected_gradient).max())


def assert_gradient_matches_finite_differences(model, position, tolerance=1e-6):
    """Assert that the gradient at `position` equals its fourth-order central difference estimate."""
    value, gradient = model.evaluate_log_density(position)
    assert np.isfinite(value)
    step = 1e-4

    def estimate_derivative(direction):
        near, far = (
            model.evaluate_log_density(position + k * step * direction)[0]
            - model.evaluate_log_density(position - k * step * direction)[0]
            for k in (1, 2)
        )
        return (8 * near - far) / (12 * step)

    expected = [estimate_derivative(direction) for direction in np.eye(len(position))]
    np.testing.assert_allclose(gradient, expected, rtol=tolerance, atol=tolerance * (1 + abs(value)) / 100)


def assert_matches_stanli(source, data=None, *, radius=1.0, tolerance=1e-9, **options):
    """Compile `source`, compare it with stanli at several positions, and return the model.

    The gradients must be equal, and the log densities must differ by one constant.
    """
    model = compile_model(source, data, **options)
    stanli_model = stanli.Model(stan_code=source, data=data or {})
    assert model.density.dimension == stanli_model.n_unconstrained
    offsets, scale = [], 1.0
    for position in sample_positions(model, radius=radius):
        value, gradient = model.evaluate_log_density(position)
        expected, expected_gradient = stanli_model.log_prob_grad(position)
        assert np.isfinite(expected)
        absolute_tolerance = tolerance * (1 + np.abs(expected_gradient).max(initial=0))
        np.testing.assert_allclose(gradient, expected_gradient, rtol=tolerance, atol=absolute_tolerance)
        offsets.append(value - expected)
        scale = max(scale, abs(value))
    assert np.ptp(offsets) <= tolerance * scale
    return model
