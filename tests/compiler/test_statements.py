"""Lowering of statements: control flow, aliased assignments, `target()`, `reject` and `print`."""

import numpy as np
import pytest

from sledge.compiler.ir.statements import DeclareStmt, ForStmt, WhileStmt, walk_statements
from sledge.density import JACOBIAN_WEIGHT, PRINT_BUFFER_SIZE
from sledge.errors import RunError
from tests.compiler.support import (
    assert_gradient_matches_finite_differences,
    assert_matches_stanli,
    compile_model,
    generate_variables,
    sample_positions,
)

DECLARATIONS = """
data { int N; array[N] int g; vector[N] y; }
parameters { real a; vector[N] v; matrix[2, 3] m; }
"""
DATA = {"N": 5, "g": [2, 5, 2, 1, 4], "y": [0.5, -1.0, 2.0, 0.0, 1.5]}
INCREMENT_TARGET_FROM_W = "target += dot_product(w, y + 3) + dot_self(w);"

STANLI_CASES = {
    "while": "real x = a; int i = 0; while (i < N) { i += 1; x = sin(x) * v[i] + x; } target += x;",
    "while on a parameter": "real x = 1; while (x < 20) x *= 1.5 + a^2; target += log(x) * a;",
    "break and continue": """
        real x = 1;
        for (i in 1:N) { if (g[i] == 5) continue; x += x * v[i]; if (g[i] == 1) break; target += x; }
        target += x^2;""",
    "jumps on parameters": """
        for (i in 1:N) { if (v[i] > 0.6) break; else if (v[i] < -0.3) continue; target += v[i] * a; }""",
    "inner break": "for (i in 1:N) for (j in 1:N) { if (j > g[i]) break; target += v[i] * v[j] * j; }",
    "continue in while": "int i = 0; while (i < N) { i += 1; if (g[i] == 2) continue; target += v[i]^i; }",
    "unconditional break": """
        for (i in 1:N) { target += a * v[i]; { break; } } while (1) { target += a; break; }""",
    "empty loops": "for (i in 3:2) target += v[9]; while (N < 0) target += a; target += a;",
    "foreach": "real x = a; for (e in v) x = x * e + 1; for (k in g) x += v[k] * x; target += x;",
    "foreach over a matrix": "real x = a; for (e in m) x = x * e + 1; target += x;",
    "foreach over vectors": "for (w in {v, 2 * v, y}) { target += w[1] * w[2]; if (w[3] > 0) break; }",
    "loop modifies its upper limit": "int n = 2; for (i in 1:n) { if (n < N) n += 1; target += i * v[i]; }",
    "limit from a size": "vector[N] w = v; for (i in 2:rows(w)) w[i] *= w[i - 1]; " + INCREMENT_TARGET_FROM_W,
    "branches on parameters": """
        real x = a;
        if (a > 0) x = exp(x); else if (v[1] > 0) x = x * v[1]; else target += v[2]^2;
        if (x > 1) x *= x;
        target += x;""",
    "conditional containers": "vector[N] w = a > 0 ? v .* v : y * a; " + INCREMENT_TARGET_FROM_W,
    "branches that would fail if evaluated": """
        for (i in 1:N) target += (i > 1 ? v[i - 1] : a) * (v[i] > 0 ? sqrt(v[i]) : log(-v[i]));
        for (i in 1:N) target += a * (g[i] > 1 ? 7 %/% (g[i] - 1) : 0);""",
    "short circuits": """
        for (i in 0:N + 1) {
          if (i > 0 && i <= N && v[i] > 0) target += v[i];
          if (i == 0 || i > N || y[i] > 0) target += a * i;
        }""",
    "shift": "vector[N] w = v; w[2:N] = w[1:N - 1] * a; w[:2] = w[4:]; " + INCREMENT_TARGET_FROM_W,
    "gather from itself": "vector[N] w = v; w = w[g] .* w; " + INCREMENT_TARGET_FROM_W,
    "scatter with repeats": "vector[N] w = v; w[g] = w * a; w[g] += v; " + INCREMENT_TARGET_FROM_W,
    "element of the destination": "vector[N] w = v; w = w / (2 + w[1]); w[2:3] = w[2:3] * w[2]; "
    + INCREMENT_TARGET_FROM_W,
    "array indexed by itself": "array[N] int k = g; k = k[k]; k[1:2] = k[2:3]; vector[N] w = v[k]; "
    + INCREMENT_TARGET_FROM_W,
    "matrix slices": """
        matrix[3, 3] s = append_row(m, v[1:3]');
        s = s'; s[1] = s[:, 2]'; s[{3, 1}, 2:3] = s[1:2, {2, 1}]; s[2][3] = a; s[:, 1] *= a;
        target += v[1:3]' * s * v[3:5];""",
    "arrays of vectors": """
        array[3] vector[2] r = {m[:, 1], m[:, 2], [a, 1]'};
        r[2:3] = r[1:2]; r[:, 1] = r[:, 2]; r[1, 2] = a;
        for (i in 1:3) target += i * r[i, 1] * r[i, 2];""",
    "literals": "target += [a, 1] * [[a, 2], [v[1], v[2]]] * [3, a]' + sum({1, a, 2.5}) * {{1, 2}}[1, 2];",
    "swap by literal": "vector[2] w = v[1:2]; w = [w[2], w[1] * a]'; target += w[1] * exp(w[2]);",
    "compound": "vector[N] w = v; w += y; w -= a; w *= a; w /= 3; w .*= v; w ./= exp(v); "
    + INCREMENT_TARGET_FROM_W,
    "growing sizes": "int n = 1; for (i in 1:3) { vector[n] w = v[1:n] * a; target += dot_self(w); n += i; }",
}


@pytest.mark.parametrize("model", STANLI_CASES.values(), ids=STANLI_CASES)
def test_statements_match_stanli(model):
    assert_matches_stanli(f"{DECLARATIONS} model {{ {model} }}", DATA)


INTS_THROUGH_BRANCHES = """
    int k = 1; int j = 2;
    if (a > 0) { k = 3; j = 2; } else j = k + 1;
    target += v[k] * v[j]; k = 4;
    for (i in 1:2) { target += v[k] * i; k = 5; }
    for (i in 1:N) { if (a > 0) break; k = 2; }
    target += v[k]^2;"""


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("target += exp(a > 0 ? v[1:2] : v[2:N]);", lambda a, v: np.exp(v[:2] if a > 0 else v[1:]).sum()),
        (
            INTS_THROUGH_BRANCHES,
            lambda a, v: v[2 if a > 0 else 0] * v[1] + v[3] + 2 * v[4] + v[4 if a > 0 else 1] ** 2,
        ),
    ],
)
def test_sizes_and_indices_may_depend_on_parameters(model, expected):
    compiled = compile_model(f"{DECLARATIONS} model {{ {model} }}", DATA)
    for position in (*sample_positions(compiled, 1), *-sample_positions(compiled, 1)):
        assert compiled.evaluate_log_density(position)[0] == pytest.approx(
            expected(position[0], position[1:6])
        )
        assert_gradient_matches_finite_differences(compiled, position)


def lower_model_block(model):
    """Return every statement, at any depth, of the unoptimized IR for the model block `model`."""
    return list(
        walk_statements(
            compile_model(f"{DECLARATIONS} model {{ {model} }}", DATA)._lowering.lower_log_density()
        )
    )


def test_only_loop_with_break_is_lowered_to_while():
    loops = [
        type(statement)
        for statement in lower_model_block(STANLI_CASES["inner break"])
        if isinstance(statement, ForStmt | WhileStmt)
    ]
    assert loops == [ForStmt, WhileStmt]
    assert not any(
        isinstance(statement, WhileStmt) for statement in lower_model_block(STANLI_CASES["limit from a size"])
    )


def test_constant_propagation_through_reassigned_int_gives_static_size():
    statements = lower_model_block(
        "int n = 1; n += N; n *= 1000; vector[n] w = rep_vector(a, n); target += w;"
    )
    assert 6000 in [
        statement.buffer.capacity for statement in statements if isinstance(statement, DeclareStmt)
    ]


def test_deprecated_syntax_is_equivalent():
    model = compile_model(
        "parameters { real x[2]; vector[2] z[1]; } model { real s; s <- x[2] * z[1, 1]; target += s; }"
    )
    value, gradient = model.evaluate_log_density(np.array([1.0, 2, 3, 4]))
    assert (value, gradient.tolist()) == (6, [0, 3, 2, 0])


def test_target_returns_running_sum_including_jacobian():
    model = compile_model("""
        parameters { real<lower=0> s; vector[20] v; }
        transformed parameters { real before = target(); }
        model { target += v; for (i in 1:2) target += target() * s; target += -s; }""")
    (position,) = sample_positions(model, 1)
    s = np.exp(position[0])
    assert model.evaluate_log_density(position)[0] == pytest.approx(position.sum() * (1 + s) ** 2 - s)
    assert_gradient_matches_finite_differences(model, position)
    assert generate_variables(model, [position])["before"] == pytest.approx(position[0])


def test_jacobian_weight_applies_to_jacobian_increments():
    model = compile_model("""
        functions { real positive_jacobian(real x) { jacobian += x; return exp(x); } }
        parameters { real u; }
        transformed parameters { real s = positive_jacobian(u); jacobian += [u, u]; }
        model { target += -s; }""")
    position, gradient, workspace = np.array([0.5]), np.zeros(1), model.density.create_workspace()
    assert model.evaluate_log_density(position)[0] == pytest.approx(1.5 - np.exp(0.5))
    workspace[JACOBIAN_WEIGHT] = 0
    assert model.jit_module.call_entry_point("gradient", workspace, position, gradient) == pytest.approx(
        -np.exp(0.5)
    )
    assert gradient == pytest.approx(-np.exp(0.5))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('reject("a = ", a, " {", N, "}");', "a = 0.25 {5}"),
        ('fatal_error("y: ", y, "; ", [[1, 2], [3, 4]]);', "y: [0.5, -1, 2, 0, 1.5]; [1, 2, 3, 4]"),
        ("reject(rep_array(7, 50), N);", "[7, 7, 7, 7, 7, 7, 7, 7, 7, ...]5"),
        ("reject(g[1:(a > 0 ? 2 : 4)]);", "[2, 5]"),
        ("reject(g[1:0]);", "[]"),
        ("reject(1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, y);", "1234567890...[...]"),
    ],
)
def test_reject_and_fatal_error_format_their_arguments(statement, message):
    model = compile_model(f"{DECLARATIONS} generated quantities {{ if (a > 0)\n{statement} }}", DATA)
    with pytest.raises(RunError) as caught:
        generate_variables(model, np.full((1, 12), 0.25))
    (problem,) = caught.value.problems
    assert (problem.detail, problem.line, problem.column) == (message, 5, 1)


def test_reject_gives_zero_density_only_when_executed():
    model = compile_model('parameters { real a; } model { if (a > 0) reject("no"); target += a; }')
    assert [model.evaluate_log_density(np.array([a]))[0] for a in (-1.0, 1.0)] == [-1, -np.inf]


def collect_printed_lines(model, positions):
    """Run the generated quantities at each of `positions`, and return all the printed lines."""
    workspace = model.density.create_workspace()
    model.write_array(workspace, np.array(positions, float), np.random.default_rng(0))
    return model.get_printed_lines(workspace)


def test_print_outputs_once_per_execution_and_in_order():
    model = compile_model("""
        functions { int noisy(int n) { print("size ", n); return n; } }
        transformed data { print("first"); int n = noisy(2); vector[n] z = [1.5, 1e-9]'; print(z, "!"); }
        parameters { real a; }
        generated quantities {
          for (i in 1:n) print(i, ": ", a * z[i]);
          print([[1, 2, 3], [4, 5, a]], {{1000000000}}, z[2:1], 1.0 / 0);
        }""")
    per_draw = ["1: {}", "2: {}e-09", "[[1,2,3],[4,5,{}]][[1000000000]][]inf"]
    draws = [line.format(x) for a in (2, 4) for line, x in zip(per_draw, (a * 3 // 2, a, a), strict=True)]
    assert collect_printed_lines(model, [[2], [4]]) == ["first", "size 2", "[1.5,1e-09]!", *draws]


def test_print_in_model_block_does_not_change_gradient():
    model = compile_model("parameters { vector[20] v; } model { for (e in v) { print(e); target += e^2; } }")
    position, gradient, workspace = np.arange(20.0), np.zeros(20), model.density.create_workspace()
    model.jit_module.call_entry_point("gradient", workspace, position, gradient)
    assert gradient.tolist() == (2 * position).tolist()
    assert model.get_printed_lines(workspace) == [str(i) for i in range(20)]


def test_excessive_print_output_is_truncated():
    source = f"""parameters {{ real a; }} generated quantities {{
        print(rep_matrix(a, 1000, 60)); print("{"x" * 5000}"); for (i in 1:1000000) print(i); }}"""
    matrix, long_line, *numbers, last = collect_printed_lines(compile_model(source), [[1]])
    assert matrix == f"[[{'1,' * 59}1],[{'1,' * 40}...],...]"
    assert len(long_line) < 5000
    assert 1000 < len(numbers) < PRINT_BUFFER_SIZE
    assert numbers == [str(i + 1) for i in range(len(numbers))]
    assert last == f"... and {1_000_000 - len(numbers):,} more"
