"""Differential tests on random programs: against unoptimized code, stanli and the reference interpreter."""

import subprocess
import sys
from itertools import count, islice, product
from pathlib import Path

import numpy as np
import pytest
import stanli

from tests.compiler.random_programs import RandomProgram
from tests.compiler.reference_interpreter import ReferenceInterpreter
from tests.compiler.support import (
    ALL_PASSES,
    PROCESSORS,
    assert_matches_stanli,
    compile_model,
    sample_positions,
)

SEEDS = range(40)
WHILE_SEEDS = list(islice((seed for seed in count(SEEDS.stop) if "while" in RandomProgram(seed).source), 15))
FIXED_CONTROL_SEEDS = range(100, 130)


@pytest.fixture
def stanli_without_rerolling(monkeypatch):
    """stanli 0.24 computes wrong values for some programs when it rerolls their loops.

    It is also wrong for some programs with `while` or with branches on parameters, so it is the oracle for
    programs with `fixed_control` only.
    """
    monkeypatch.setenv("STANLI_NO_REROLL", "1")


def sample_position(program):
    """Return a reproducible position for the parameters `a`, `s`, `b` and `u` of `program`."""
    return np.random.default_rng(7).uniform(-1, 1, 2 + program.data["K"] + program.data["N"])


def assert_matches_interpreter(program, compute_log_density):
    """Assert that `compute_log_density` gives the interpreter's gradient and value, constants included."""
    position = sample_position(program)
    value, gradient = compute_log_density(position)
    interpreter = ReferenceInterpreter(program.source, program.data)
    expected, expected_gradient = interpreter.compute_log_density(position)
    assert np.isfinite(expected)
    assert value == pytest.approx(expected, rel=1e-10, abs=1e-10)
    tolerance = 1e-10 * (1 + np.abs(expected_gradient).max())
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_optimized_code_matches_unoptimized_code_and_finite_differences(seed):
    program = RandomProgram(seed)
    model = compile_model(program.source, program.data, processor=PROCESSORS[seed % len(PROCESSORS)])
    unoptimized = compile_model(program.source, program.data, skip=ALL_PASSES)
    position, direction = sample_positions(model, 2)
    value, gradient = model.evaluate_log_density(position)
    expected, expected_gradient = unoptimized.evaluate_log_density(position)
    assert value == pytest.approx(expected, rel=1e-10, abs=1e-10)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=1e-9 * np.abs(gradient).max())
    step = 1e-5
    above, below = (model.evaluate_log_density(position + sign * step * direction)[0] for sign in (1, -1))
    derivative = (above - below) / (2 * step)
    assert gradient @ direction == pytest.approx(derivative, rel=1e-5, abs=1e-7 * (1 + abs(value)))


@pytest.mark.usefixtures("stanli_without_rerolling")
@pytest.mark.parametrize("seed", FIXED_CONTROL_SEEDS)
def test_compiled_code_matches_stanli(seed):
    program = RandomProgram(seed, fixed_control=True)
    assert_matches_stanli(program.source, program.data, tolerance=1e-8)


@pytest.mark.parametrize("seed", [*SEEDS, *WHILE_SEEDS])
def test_compiled_code_matches_reference_interpreter(seed):
    program = RandomProgram(seed)
    assert_matches_interpreter(program, compile_model(program.source, program.data).evaluate_log_density)


@pytest.mark.usefixtures("stanli_without_rerolling")
@pytest.mark.parametrize("seed", FIXED_CONTROL_SEEDS)
def test_reference_interpreter_matches_stanli(seed):
    program = RandomProgram(seed, fixed_control=True)
    stanli_model = stanli.Model(stan_code=program.source, data=program.data)
    assert_matches_interpreter(program, stanli_model.log_prob_grad)


def test_interpreted_programs_cover_every_jump_and_both_outcomes_of_parameter_branches():
    missing = {
        *product(("for", "while"), ("end", "break", "continue")),
        *product(["parameter comparison"], (True, False)),
    }
    for seed in (*WHILE_SEEDS, *SEEDS):
        program = RandomProgram(seed)
        interpreter = ReferenceInterpreter(program.source, program.data)
        interpreter.compute_log_density(sample_position(program))
        missing -= interpreter.events
        if not missing:
            break
    assert not missing


def test_reference_interpreter_does_not_import_the_compiler():
    script = "import sys, tests.compiler.reference_interpreter; assert 'sledge.compiler' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
