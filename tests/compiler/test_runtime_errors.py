"""Run-time errors report their location and the invalid value, and never access memory out of bounds."""

import threading

import numpy as np
import pytest

from sledge.density import FATAL, REJECT, STATUS
from sledge.errors import RunError
from tests.compiler.support import compile_model, generate_variables


def get_line_and_detail(error):
    (problem,) = error.problems
    return problem.line, problem.detail


def evaluate_with_status(model, position):
    """Return the log density at `position` and the status code that the evaluation leaves."""
    workspace = model.density.create_workspace()
    value = model.jit_module.call_entry_point(
        "gradient", workspace, np.array(position, float), np.empty(len(position))
    )
    return value, workspace[STATUS]


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("target += b[k + 3];", "index 5 is out of range for b: it must be from 1 to 2"),
        ("target += b[1 - k];", "index -1 is out of range for b"),
        ("for (n in 1:40) target += b[g[n] + n %/% 38];", "index 3 is out of range for b"),
        ("target += sum(b[1:k + 1]);", "index 3 is out of range"),
        ("target += b + rep_vector(1, k + 1);", "the sizes 2 and 3 do not match"),
        ("target += b[1] * (k %/% (k - 2));", "integer division of 2 by zero"),
        ("target += b[1] * (k * 2000000000);", "integer overflow: the result 4000000000"),
        ("{ vector[k - 3] v; target += sum(v); }", "v cannot have the negative size -1"),
        ("{ matrix[50000 * k, 100000] m; target += sum(m); }", "m would have 10000000000 elements"),
        ("b ~ normal(0, 1 - k);", "sigma is -1, but must be positive"),
    ],
)
def test_data_dependent_error_is_raised_at_compile_time(statement, expected_message):
    source = f"data {{ int k; array[40] int g; }} parameters {{ vector[2] b; }} model {{\n{statement} }}"
    with pytest.raises(RunError) as raised:
        compile_model(source, {"k": 2, "g": [1, 2] * 20})
    line, detail = get_line_and_detail(raised.value)
    assert line == 2
    assert expected_message in detail


@pytest.mark.parametrize("invalid_index", [3, -7, 2_000_000_000])
def test_parameter_dependent_index_is_checked_at_every_evaluation(invalid_index):
    model = compile_model(f"""
        parameters {{ vector[2] b; vector[40] u; }}
        model {{ for (n in 1:40) target += b[u[n] > 1 ? {invalid_index} : 1]; }}""")
    position = np.zeros(42)
    assert evaluate_with_status(model, position) == (0, 0)
    position[-3] = 2
    assert evaluate_with_status(model, position) == (-np.inf, FATAL)
    assert get_line_and_detail(model.density.diagnose_failure(position)) == (
        3,
        f"index {invalid_index} is out of range for b: it must be from 1 to 2",
    )


def test_invalid_argument_rejects_and_reports_first_invalid_element():
    model = compile_model("parameters { vector[21] s; }\nmodel { 0 ~ normal(0, s); }")
    position = np.ones(21)
    position[[13, 20]] = -0.5, -4
    assert evaluate_with_status(model, position) == (-np.inf, REJECT)
    line, detail = get_line_and_detail(model.density.diagnose_failure(position))
    assert line == 2
    assert "sigma is -0.5" in detail


def test_zero_initial_density_reports_the_statement():
    model = compile_model("parameters { real x; }\nmodel { x ~ normal(0, 1);\nx ~ uniform(5, 6); }")
    line, detail = get_line_and_detail(model.density.diagnose_failure(np.zeros(1)))
    assert line == 3
    assert "adds -inf" in detail


def test_infinite_initial_gradient_reports_the_parameter():
    model = compile_model("parameters { real a; real b; } model { target += a + cbrt(b); }")
    assert "the gradient for b is not finite" in str(model.density.diagnose_failure(np.zeros(2)))


def test_bounds_of_generated_quantities_are_checked():
    model = compile_model("parameters { vector[3] x; }\ngenerated quantities { vector<lower=0>[3] y = x; }")
    with pytest.raises(RunError, match=r"y\[2\] is -2, but must be at least 0"):
        generate_variables(model, [[1, 1, 1], [1, -2, 1]])


def test_initial_value_out_of_bounds_is_rejected():
    model = compile_model("parameters { real a; real<lower=a> b; }")
    with pytest.raises(RunError, match="b is 1, but must be at least 2"):
        model.unconstrain({"a": np.array(2.0), "b": np.array(1.0)}, np.zeros(2))


@pytest.mark.parametrize(
    "loop", ["while (x >= 0) x += 1;", "for (i in 1:2000000000) for (j in 1:2000000000) x = sin(x + j);"]
)
def test_stop_event_cancels_long_loop_in_transformed_data(loop):
    stop_event = threading.Event()
    stop_event.set()
    with pytest.raises(RunError, match="stopped"):
        compile_model(f"transformed data {{ real x = 0; {loop} }}", stop_event=stop_event)


def test_unbounded_tape_fails_at_its_size_limit():
    model = compile_model(
        "parameters { real a; } model { real x = a; while (x < 2) x = x * a; target += x; }"
    )
    assert evaluate_with_status(model, [1.0]) == (-np.inf, FATAL)
    assert "tape of more than" in str(model.density.diagnose_failure(np.ones(1)))
