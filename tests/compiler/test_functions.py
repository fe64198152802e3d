"""User-defined and higher-order functions: inlining, recursion, its limits, and errors in calls."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import poisson

from sledge.errors import InvalidJobError, RunError
from tests.compiler.support import (
    assert_gradient_matches_finite_differences,
    assert_matches_stanli,
    compile_model,
    generate_variables,
    sample_positions,
)

DATA = {"N": 5, "g": [2, 5, 2, 1, 4], "y": [0.5, -1.0, 2.0, 0.0, 1.5]}


def make_program(functions, model):
    return f"""functions {{ {functions} }}
        data {{ int N; array[N] int g; vector[N] y; }}
        parameters {{ real a; vector[N] v; }}
        model {{ {model} }}"""


STANLI_CASES = {
    "densities": (
        """real custom_lpdf(vector x, real s) { return normal_lupdf(x | 0, s) - s; }
        real count_lpmf(int k, real r) { return k * r - exp(r); }""",
        "v ~ custom(exp(a)); for (k in g) k ~ count(a); target += custom_lpdf(y | 2 + a);",
    ),
    "truncated density": (
        """real wait_lpdf(real x, real r) { return log(r) - r * x; }
        real wait_lcdf(real x, real r) { return log1m_exp(-r * x); }
        real wait_lccdf(real x, real r) { return -r * x; }""",
        "exp(v[1]) ~ wait(exp(a)) T[0.1, 5]; exp(v[2]) ~ wait(exp(a)) T[0.1, ];",
    ),
    "lp": (
        "real shrunk_lp(real x) { x ~ normal(1, 2); return 2 * x; }",
        "target += shrunk_lp(a) * shrunk_lp(v[1]);",
    ),
    "overloads": (
        "real f(int n) { return n %/% 2; } real f(real x) { return x / 2; } real f(vector x) {return x[2];}",
        "target += f(3) * a + f(3.0) * v[1] + f(v) * f(a);",
    ),
    "promotion": (
        """real half(real x) { return x / 2; } real one() { return 1; }
        real end(array[] real x) { return x[5] / 3; }""",
        "target += half(3) * a + one() / 2 * v[1] + end(g) * v[2];",
    ),
    "aliasing": (
        """vector flip(vector x) { return x[{5, 4, 3, 2, 1}]; } vector same(vector x) { return x; }
        vector mix(vector x, vector z) { vector[5] w = x; w[1] = z[2]; w[2] = z[1]; return w .* x; }""",
        """vector[N] w = v; w = flip(w); w = mix(w, w); w[2:5] = same(w)[1:4]; w = flip(w) + same(w) * a;
        target += dot_product(w, y + 3);""",
    ),
    "same name in caller and callee": (
        "real f(real a) { real v = a * 2; int N = 2; for (i in 1:N) v *= a; return v; }",
        "for (i in 1:N) target += f(v[i]) * f(f(a)) * i;",
    ),
    "in conditions": (
        "int below(vector x, int i) { if (i > rows(x)) return 0; return x[i] < 0.7; }",
        "int i = 1; while (below(v, i)) { target += v[i] * a; i += 1; } target += below(v, 9) ? v[9] : a;",
    ),
    "map_rect": (
        """vector job(vector shared, vector theta, data array[] real x, data array[] int k) {
          return [shared[1] * theta[2] * x[1], k[1] * theta[1]]';
        }""",
        "target += dot_product(map_rect(job, [a]', {v[1:2], v[3:4]}, {{1.5}, {2.5}}, {{1}, {3}}), v[2:5]);",
    ),
    "recursion on constants": (
        """real fib(real x, int n) { if (n < 2) return x; return fib(x, n - 1) + x * fib(x, n - 2); }
        int factorial(int n) { return n <= 1 ? 1 : n * factorial(n - 1); }""",
        "vector[factorial(3)] w = rep_vector(a, 6); target += fib(a, 8) + sum(w);",
    ),
}


@pytest.mark.parametrize(("functions", "model"), STANLI_CASES.values(), ids=STANLI_CASES)
def test_functions_match_stanli(functions, model):
    assert_matches_stanli(make_program(functions, model), DATA)


def compute_early_return_reference(x, limit):
    """Compute in Python the Stan function `first` of the case "return from nested loops"."""
    total = 0
    for i in range(1, len(x) + 1):
        for j in range(i):
            total += x[i - 1] * x[j]
            if total > limit:
                return total * i
        total *= 1 if i == 2 else 1.1
    return -total


# stanli rejects these programs, or continues past an early return in them.
REFERENCE_DENSITY_CASES = {
    "lp and void": (
        """void prior_lp(real x) { if (x > 0) { target += -x^2; return; } target += -(x - 1)^2 / 8; }
        real both_lp(real x) { prior_lp(x); return 2 * x; }""",
        "for (e in v) prior_lp(e); target += both_lp(a) * v[1];",
        lambda a, v: sum(-x * x if x > 0 else -((x - 1) ** 2) / 8 for x in (a, *v)) + 2 * a * v[0],
    ),
    "return from nested loops": (
        """real first(vector x, real limit) {
          real sum = 0;
          for (i in 1:rows(x)) {
            int j = 0;
            while (j < i) { j += 1; sum += x[i] * x[j]; if (sum > limit) return sum * i; }
            if (i == 2) continue;
            sum *= 1.1;
          }
          return -sum;
        }""",
        "target += first(v, 0.5) + first(v * a, 100); for (i in 1:3) target += first(v, i * 0.3);",
        lambda a, v: (
            compute_early_return_reference(v, 0.5)
            + compute_early_return_reference(v * a, 100)
            + sum(compute_early_return_reference(v, i * 0.3) for i in (1, 2, 3))
        ),
    ),
    "dynamic sizes": (
        """vector positives(vector x) {
          vector[rows(x)] kept; int n = 0;
          for (e in x) if (e > 0) { n += 1; kept[n] = e; }
          if (n == 0) return [1]';
          return kept[1:n];
        }
        vector upto(vector x, int n) { if (n > 3) return x; return exp(x[1:n]); }""",
        "target += dot_self(positives(v)); for (k in g) target += log_sum_exp(upto(v * a, k));",
        lambda a, v: (
            (v[v > 0] @ v[v > 0] or 1)
            + sum(logsumexp(v * a if k > 3 else np.exp(v * a)[:k]) for k in DATA["g"])
        ),
    ),
    "container from a loop": (
        """vector power(vector x, int n) {
          vector[rows(x)] p = x;
          for (i in 1:9) { if (i == n) return p; p = p .* x; }
          reject("too high");
        }""",
        "for (k in g) target += sum(power(v, k)) * a;",
        lambda a, v: a * sum((v**k).sum() for k in DATA["g"]),
    ),
    "reduce_sum": (
        """real part_lpmf(array[] int k, int start, int end, vector x, real shift) {
          return poisson_log_lupmf(k | x[start:end] + shift);
        }""",
        "target += reduce_sum(part_lupmf, g, 1, v, a) + reduce_sum_static(part_lpmf, g[1:3], 2, y * a, 1);",
        lambda a, v: (
            poisson.logpmf(DATA["g"], np.exp(v + a)).sum()
            + poisson.logpmf(DATA["g"], np.exp(np.multiply(DATA["y"], a) + 1))[:3].sum()
        ),
    ),
}


def assert_density_matches(functions, model, compute_expected):
    """Compare the log density with `compute_expected(a, v)`, and the gradient with finite differences."""
    compiled = compile_model(make_program(functions, model), DATA)
    for position in sample_positions(compiled):
        assert compiled.evaluate_log_density(position)[0] == pytest.approx(
            compute_expected(position[0], position[1:])
        )
        assert_gradient_matches_finite_differences(compiled, position)


@pytest.mark.parametrize("case", REFERENCE_DENSITY_CASES.values(), ids=REFERENCE_DENSITY_CASES)
def test_functions_match_reference_densities(case):
    assert_density_matches(*case)


def test_reduce_sum_of_empty_array_makes_no_call():
    rejecting_function = 'real part(array[] int k, int start, int end) { reject("called"); }'
    assert_density_matches(rejecting_function, "target += a + reduce_sum(part, g[2:1], 1);", lambda a, v: a)


def test_map_rect_concatenates_results_of_different_sizes():
    job = "vector job(vector shared, vector theta, array[] real x, array[] int k) { return shared[1:k[1]]; }"
    call = "map_rect(job, v, {v, v}, {{0}, {0}}, {{3}, {2}})"
    assert_density_matches(
        job, f"target += dot_product({call}, y);", lambda a, v: v[[0, 1, 2, 0, 1]] @ DATA["y"]
    )


def test_rng_call_makes_one_independent_draw_per_execution():
    model = compile_model("""
        functions {
          real above_rng(real limit) { while (1) { real x = normal_rng(0, 1); if (x > limit) return x; } }
          real twice(real x) { return x - x; }
        }
        generated quantities { real x = above_rng(1), z = above_rng(1), no = twice(normal_rng(0, 1)); }
    """)
    draws = generate_variables(model, np.empty((4000, 0)))
    assert draws["x"].min() > 1
    assert draws["x"].mean() == pytest.approx(1.5251, abs=0.03)
    assert abs(np.corrcoef(draws["x"], draws["z"])[0, 1]) < 0.06
    assert not draws["no"].any()


def test_range_of_data_bounds_recursion_depth():
    functions = """
        real even(real x, int n) { if (n == 0) return 1; return x * odd(x, n - 1); }
        real odd(real x, int n) { if (n == 0) return 2; return x * even(x, n - 1); }"""
    assert_density_matches(
        functions, "for (k in g) target += even(a, k);", lambda a, v: 2 * (a + a**2 + a**5) + a**4
    )


def get_run_error_detail(source):
    """Compile `source`, run its generated quantities, and return the message of the expected error."""
    with pytest.raises(RunError) as caught:
        generate_variables(compile_model(source), [[1e30]])
    (problem,) = caught.value.problems
    assert problem.line
    return problem.detail


def test_parameter_dependent_recursion_has_a_depth_limit():
    halve = "real halve(real x) { return x < 1 ? x : halve(x / 2); }"
    source = f"functions {{ {halve} }} parameters {{ real a; }} model {{ target += halve(a); }}"
    value, gradient = compile_model(source).evaluate_log_density(np.array([3.0 * 2**40]))
    assert (value, gradient[0]) == (0.75, 2.0**-42)
    assert "'halve' recursed deeper than" in get_run_error_detail(
        source.replace("model { target +=", GENERATED_QUANTITIES_PREFIX)
    )


GENERATED_QUANTITIES_PREFIX = "generated quantities { real b ="
EXPONENTIAL_CALL_TREE = "".join(
    f"real f{k}(real x) {{ return f{k + 1}(x) * f{k + 1}(x + 1); }}" for k in range(40)
)


@pytest.mark.parametrize(
    ("functions", "expected_message"),
    [
        ("real f0(real x) { return f0(x); }", "calls of 'f0' are nested more than"),
        ("real f0(real x) { return f0(x) + f0(x + 1); }", "calls of 'f0' are nested more than"),
        ("real f0(real x) { if (x < 0) return 1; return f0(x) + f0(x + 1); }", "'f0' recursed deeper"),
        ("real f0(real x) { return f0(x)" + " * x" * 300 + "; }", "'f0' are nested more than 3 deep"),
        (EXPONENTIAL_CALL_TREE + "real f40(real x) { return x; }", "too large after inlining 'f0'"),
    ],
)
def test_exceeded_inlining_limit_reports_the_function(functions, expected_message):
    assert expected_message in get_run_error_detail(
        f"functions {{ {functions} }} parameters {{ real a; }} {GENERATED_QUANTITIES_PREFIX} f0(a); }}"
    )


HELPER_FUNCTIONS = (
    "vector rate(real t, vector x, real k) { return -k * x; } real noise_rng(real x) { return x; }"
)


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("v ~ normal(0, @sigam);", "'sigam' is not declared"),
        ("v ~ @nromal(0, 1);", "did you mean 'normal'?"),
        ("target += @log_sum_ex(v);", "did you mean 'log_sum_exp'?"),
        ("target += v @* v;", "to work element by element, write '.*'"),
        ("target += @rep_vector(a, 1.5);", "cannot take (real, real); it takes rep_vector(real, int)"),
        ("target += @rows(g);", "it takes rows(vector | row_vector | matrix)"),
        ("target += @to_array_2d(g);", "cannot take (array[] int); it takes to_array_2d(matrix)"),
        ("target += @to_matrix(a);", "array[,] real"),
        ("print(ode_rk45(@rat, v, 0, {1}, a));", "'functions' block; did you mean 'rate'?"),
        ("print(@ode_rk45(rate, v, 0, {1}));", "needs vector rate(real, vector), not vector rate(real, vec"),
        (
            "print(@ode_rk45(rate, g, 0, {1}));",
            "it takes ode_rk45(function, vector, real, array[] real, ...)",
        ),
        ("target += reduce_sum(@noise_rng, g, 1);", "has side effects"),
        ("target += @rate;", "'rate' is a function"),
        ("target += @solve_newton(rate, v);", "algebraic solvers are not supported"),
        ("target += @dae(rate, v, v, 0, {1});", "DAE solvers are not supported"),
        ("target += @integrate_1d(rate, 0, 1);", "so neither is 'integrate_1d'"),
        ("target += @qr(v);", "tuples are not supported"),
        ("@complex z;", "complex numbers are not supported"),
        ("@tuple(real, real) z;", "tuples are not supported"),
        ("@#include other.stan", "#include"),
    ],
)
def test_semantic_error_reports_location_and_hint(statement, expected_message):
    line = statement.replace("@", "")
    with pytest.raises(InvalidJobError) as caught:
        compile_model(make_program(HELPER_FUNCTIONS, f"\n{line}\n"), DATA)
    (problem,) = caught.value.problems
    assert expected_message in problem.detail
    assert (problem.line, problem.column, problem.source_line) == (5, statement.index("@") + 1, line)


def test_size_mismatch_reports_the_statement():
    with pytest.raises(RunError) as caught:
        compile_model(make_program("", "\n  vector[2] w = v;\n"), DATA)
    (problem,) = caught.value.problems
    assert (problem.detail, problem.line) == ("assigning to w: the sizes 2 and 5 do not match", 5)
