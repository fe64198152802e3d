"""Static checks of indices, sizes and distribution domains against the data."""

import pytest

from sledge.frontend.data.static_checks import run_static_checks
from sledge.frontend.data.validation import create_evaluator
from sledge.frontend.stan.type_checker import check_program
from sledge.spec.settings import get_program_limits
from tests.frontend.support import LIBRARY, capture_problem

DECLARATIONS = """data {
  int N; array[N] int g; array[N] int counts; array[N] int trials; vector[N] y; array[2] vector[2] table;
  matrix[N, 2] X;
}
parameters { vector[2] a; real mu; }"""
DATA = {
    "N": 3,
    "g": [1, 2, 0],
    "counts": [3, -2, 1],
    "trials": [5, 1, 2],
    "y": [0.5, 1.5, "NaN"],
    "table": [[1, 2], ["NaN", 4]],
    "X": [[1, 2], [3, 4], [5, 6]],
}


def check_model_block(model, data=DATA, declarations=DECLARATIONS):
    """Run the static checks on a program with `declarations` and the statements `model` in its
    model block.
    """
    program = check_program(f"{declarations} model {{\n{model}\n}}", LIBRARY)
    run_static_checks(create_evaluator(program, data), LIBRARY)


@pytest.mark.parametrize(
    ("model", "pointer", "expected_message"),
    [
        ("counts ~ poisson(mu);", "/data/counts/1", "counts[2] is -2, but an observation of 'poisson' must"),
        ("target += poisson_lpmf(counts | mu);", "/data/counts/1", "counts[2]"),
        ("y ~ normal(mu, 1);", "/data/y/2", "y[3] is NaN"),
        ("y[2:] ~ normal(mu, 1);", "/data/y/2", "y[3] is NaN"),
        ("for (n in 2:N) { y[n] ~ normal(mu, 1); }", "/data/y/2", "y[3] is NaN"),
        ("for (i in 1:2) table[i] ~ normal(mu, 1);", "/data/table/1/0", "table[2, 1]"),
        ("for (i in 1:2) for (j in 1:i) table[i][j] ~ normal(mu, 1);", "/data/table/1/0", "table[2, 1]"),
        ("for (n in 1:N) if (n > 1) counts[n] ~ poisson(1);", "/data/counts/1", "counts[2]"),
        ("mu ~ normal(0, g);", "/data/g/2", "argument 2 of 'normal'"),
        ("mu ~ normal(0, -1);", "/model/stan", "is -1"),
        (
            "g ~ binomial(trials, 0.5);",
            "/data/g/1",
            "g[2] is 2, but an observation of 'binomial' must be at most",
        ),
        ("for (n in 1:N) g[2] ~ binomial(trials[n], 0.5);", "/data/g/1", "which is 1"),
        (
            "target += a[g];",
            "/data/g/2",
            "g[3] = 0 is out of range for 'a', which has size 2; indices start at 1",
        ),
        ("for (n in 1:N) target += exp(a[g[n]]);", "/data/g/2", "indices start at 1"),
        ("for (n in 1:N) { int k = g[n]; if (n > 1) target += a[k]; }", "/data/g/2", "g[3] = 0"),
        ("target += a[5];", "/model/stan", "index 5 is out of range"),
        ("target += a[-1];", "/model/stan", "index -1 is out of range"),
        ("target += a[2:N];", "/data/N", "index N = 3"),
        ("target += X[1, N];", "/data/N", "dimension 2 of 'X'"),
        ("for (n in 1:N) target += y[n - 1];", "/model/stan", "index 0"),
        ("vector[2] local; for (n in 1:N) local[n] = 0;", "/model/stan", "index 3"),
        ("a ~ normal(X[:, 1], 1);", "/model/stan", "'a' has length 2, but argument 1 has length 3"),
        ("a ~ normal(mu + X * a, 1);", "/model/stan", "sizes do not match"),
        ("matrix[100000, 100000] huge;", "/model/stan", "the limit is"),
    ],
)
def test_certain_runtime_errors_are_rejected_statically(model, pointer, expected_message):
    problem = capture_problem(check_model_block, model)
    assert (problem.pointer, problem.line, problem.source_line) == (pointer, 6, model)
    assert expected_message in problem.detail


@pytest.mark.parametrize(
    "model",
    [
        "y[:2] ~ normal(a[g[:2]], 1);",
        "for (n in 1:N - 1) y[n] ~ normal(a[g[n]], 1);",
        "for (n in 1:N) if (g[n] > 0) y[n] ~ normal(a[g[n]], 1);",
        "for (n in 1:N) if (g[n] == 0) ; else y[n] ~ normal(a[g[n]], 1);",
        "for (n in 1:N) target += g[n] ? a[g[n]] : 0;",
        "for (n in 1:N) if (g[n] > 0 && y[g[n]] > 0) target += 1;",
        "for (n in 1:N) { if (g[n] == 0) continue; target += a[g[n]]; }",
        "for (n in 1:N) { target += a[n]; if (n == 2) break; }",
        "for (i in 1:2) for (j in i:2) table[i, j] ~ normal(mu, 1);",
        "for (n in 1:N) target += sum(a[1:n - 1]);",
        "for (n in 1:0) target += a[5];",
        "if (mu > 1e9) target += a[5];",
        "target += mu > 1e9 && a[5] > 0;",
        "while (mu > 1e9) target += a[5];",
        "int k = 5; k = 1; target += a[k];",
        "int k = 0; for (n in 1:2) { k += 1; target += a[k]; }",
        "{ int k = 5; } for (k in 1:2) target += a[k];",
        "for (n in 1:N) { { int k = n; } int k = 1; target += a[k]; }",
        "for (n in 1:N) { vector[n] local; local[n] = 0; }",
        "target += log_mix(0.5, poisson_lpmf(counts | 1), 0);",
        "y[1:0] ~ normal(a[7:6], 1);",
    ],
)
def test_valid_or_undecidable_statements_are_accepted(model):
    check_model_block(model)


def test_empty_data_are_accepted():
    data = {"N": 0, "table": DATA["table"]}
    check_model_block(
        "y ~ normal(X * a + a[g], 1); counts ~ binomial(trials, mu); for (n in 1:N) print(a[5]);", data
    )


@pytest.mark.parametrize(
    "model",
    [
        "for (i in 1:2000000000) for (j in 1:2000000000) target += m[1, 1];",
        "target += sum(m[g, g]);",
        "for (i in 1:K) target += sum(g[g]);",
        "target += " + " + ".join(["K"] * get_program_limits().max_expression_depth) + ";",
    ],
    ids=["loops", "outer-product", "gather-in-loop", "deepest"],
)
def test_evaluation_budget_bounds_large_analyses(model):
    declarations = "data { int K; array[K] int g; matrix[1, 1] m; }"
    check_model_block(model, {"K": 100_000, "g": [1] * 100_000, "m": [[0]]}, declarations)
