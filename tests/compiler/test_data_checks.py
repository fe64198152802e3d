"""Compiled checks of the data, `init` values and points that the constant evaluator cannot make."""

import numpy as np
import pytest

from sledge.compiler.stdlib import LIBRARY
from sledge.errors import RunError, SledgeError
from sledge.frontend.data.validation import create_evaluator
from sledge.frontend.stan.type_checker import check_program
from sledge.storage.blob_store import FileSystemBlobStore
from sledge.storage.job_store import Attempt
from sledge.tasks.execution import JobRunner
from sledge.tasks.preparation import parse_spec, validate_job
from tests.compiler.support import compile_model, generate_variables

MAX_STORED_BYTES = 2**30
FUNCTIONS = """functions {
  int count_up(int n) { int total = 0; for (i in 1:n) total += 1; return total; }
  int require_positive(int n) { if (n < 1) reject("n is ", n); return 2; }
  vector keep_positive(vector x) { int n = 0; for (element in x) n += element > 0; return head(x, n); }
}"""


@pytest.fixture
def run_job(tmp_path):
    """A function that validates and runs a job of `FUNCTIONS` and a program. It evaluates by default."""

    def run_program(program, **fields):
        defaults = {} if "kind" in fields else {"kind": "evaluate", "points": [{"mu": 0}]}
        spec = parse_spec({"model": {"stan": FUNCTIONS + program}, "seed": 1} | defaults | fields)
        output = Attempt(FileSystemBlobStore(tmp_path), "job", 1)
        JobRunner(validate_job(spec, MAX_STORED_BYTES), output, MAX_STORED_BYTES).start().result()

    return run_program


def capture_job_problem(run_job, program, **fields):
    with pytest.raises(SledgeError) as caught:
        run_job(program, **fields)
    (problem,) = caught.value.problems
    return problem.pointer, problem.detail


@pytest.mark.parametrize(
    ("declarations", "data", "valid", "invalid", "expected_pointer", "expected_detail"),
    [
        ("real x; real<upper=log10(x)> y;", {"x": 10}, 1, 50, "/data/y", "y is 50, but must be at most 1"),
        (
            "int N; vector[to_int(round(N / 2.0))] y;",
            {"N": 4},
            [1, 2],
            [1, 2, 3, 4, 5],
            "/data/y",
            "y is declared with length 2, but was given with length 5",
        ),
        (
            "int N; matrix[count_up(N), count_up(N + 1)] y;",
            {"N": 1},
            [[1, 2]],
            [[1], [2]],
            "/data/y",
            "y is declared with shape 1 x 2, but was given with shape 2 x 1",
        ),
        ("int N; vector[count_up(N)] y;", {"N": 1}, [1], [], "/data/y", "but was given with length 0"),
        (
            "int N; array[2, 2] int<upper=count_up(N)> y;",
            {"N": 3},
            [[1, 2], [3, 3]],
            [[1, 2], [4, 3]],
            "/data/y/1/0",
            "y[2, 1] is 4, but must be at most 3",
        ),
        (
            "matrix[2, 2] x; matrix<lower=x * x>[2, 2] y;",
            {"x": [[1, 2], [0, 1]]},
            [[1, 4], [0, 1]],
            [[1, 3], [4, 1]],
            "/data/y/0/1",
            "y[1, 2] is 3, but must be at least 4",
        ),
        (
            "vector[3] x; vector<lower=keep_positive(x)>[2] y;",
            {"x": [1, 2, -1]},
            [1, 2],
            [1, "NaN"],
            "/data/y/1",
            "y[2] is NaN, but must be at least 2",
        ),
        (
            "int N; corr_matrix[count_up(N)] y;",
            {"N": 1},
            [[1]],
            [[1, 0, 0], [0, 1, 0]],
            "/data/y",
            "y is not a valid corr_matrix: it must be square",
        ),
    ],
)
def test_data_are_checked_against_computed_sizes_and_bounds(
    run_job, declarations, data, valid, invalid, expected_pointer, expected_detail
):
    program = f"data {{ {declarations} }} parameters {{ real mu; }}"
    run_job(program, data=data | {"y": valid})
    pointer, detail = capture_job_problem(run_job, program, data=data | {"y": invalid})
    assert pointer == expected_pointer
    assert expected_detail in detail


def test_empty_data_take_their_computed_shape():
    model = compile_model(
        FUNCTIONS
        + """data { int N; matrix[0, count_up(N)] x; matrix[2, count_up(0)] z; vector[cols(x)] y; }
        generated quantities { array[2] int sizes = {cols(x), rows(z)}; }""",
        {"N": 3, "x": [], "z": [], "y": [1, 2, 3]},
    )
    assert generate_variables(model, [[]])["sizes"].tolist() == [[3, 2]]


@pytest.mark.parametrize("block", ["data", "parameters", "generated quantities"])
def test_failing_check_in_constant_size_is_reported(block):
    with pytest.raises(RunError, match="n is 0"):
        compile_model(f"{FUNCTIONS} {block} {{ vector[require_positive(0)] y; }}", {"y": [1, 2]})


def test_only_open_declarations_are_left_to_compiled_code():
    program = check_program(
        """data {
          int<lower=1> N; array[N] int<upper=N - 1> n; vector<lower=-1.5>[sum(n)] x; real<upper=max(x)> low;
          real<upper=mean(x)> rounded; real<upper=log10(N)> unknown;
        }""",
        LIBRARY,
    )
    data = {"N": 2, "n": [1, 1], "x": [0, 1], "low": 0, "rounded": 0, "unknown": 0}
    assert create_evaluator(program, data).checked_names == {"N", "n", "x", "low"}


@pytest.mark.parametrize(
    ("kind", "init", "expected_pointer", "expected_detail"),
    [
        (
            "optimize",
            {"m": [[1], [2]]},
            "/init/m",
            "declared with shape 1 x 2, but was given with shape 2 x 1",
        ),
        ("optimize", [{"v": [0, 3]}], "/init/0/v", "v[2] is 3, but must be at most 2"),
        ("optimize", {"v": [0, 2]}, "/init/v", "v is on the boundary of its constraint"),
        ("evaluate", {"m": [[1], [2]], "v": [0, 0]}, "/points/0/m", "declared with shape 1 x 2"),
    ],
)
def test_parameter_values_are_checked_against_computed_declarations(
    run_job, kind, init, expected_pointer, expected_detail
):
    program = "parameters { matrix[count_up(1), count_up(2)] m; vector<upper=count_up(2)>[2] v; }"
    fields = {"points": [init]} if kind == "evaluate" else {"init": init}
    pointer, detail = capture_job_problem(run_job, program, kind=kind, **fields)
    assert pointer == expected_pointer
    assert expected_detail in detail


def test_evaluator_agrees_with_compiled_code():
    expressions = [
        *(
            "sum(x)",
            "prod(x)",
            "mean(x)",
            "sum(m)",
            "mean(m')",
            "min(x)",
            "max(m)",
            "to_int(floor(sum(tenths)))",
        ),
        *("a / b", "a % b", "-a %/% b", "a / 2.0", "(b > 0 ? a : 0.5) / 2", "abs(a)", "min(a, b)", "b ^ -1"),
        *("to_int(a / 2.0)", "ceil(a / 2.0)", "choose(b + 4, b)", "choose(b, 5)", "fmax(x[1], a)", "!a"),
        *("a && x[1]", "size(m)", "size(x)", "num_elements(m)", "cols(x)", "rows(x')", "dims(m)[2]"),
        *(
            "size(x[5:2])",
            "sum(x[5:2])",
            "m[2, 3]",
            "m'[2, 3]",
            "m[{3, 1}, 2][2]",
            "rep_matrix(a, 2, 3)[2, 3]",
        ),
    ]
    rng = np.random.default_rng(3)
    data = {"a": -7, "b": 2, "x": rng.normal(size=30), "m": rng.normal(size=(5, 7)), "tenths": [0.1] * 10}
    source = f"""
        data {{ int a; int b; vector[30] x; matrix[5, 7] m; vector[10] tenths; }}
        generated quantities {{ {" ".join(f"real r{i} = {text};" for i, text in enumerate(expressions))} }}"""
    evaluator = create_evaluator(program := check_program(source, LIBRARY), data)
    compiled = generate_variables(compile_model(source, data), [[]])
    for text, declaration in zip(expressions, program.generated_quantities, strict=True):
        assert evaluator.evaluate(declaration.value).numbers == compiled[declaration.name], text
