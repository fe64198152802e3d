"""The type checker: type inference, overload resolution and semantic errors."""

import pytest

from sledge.frontend.stan import ast
from sledge.frontend.stan.type_checker import check_program
from sledge.frontend.stan.types import REAL, VOID
from sledge.spec.settings import get_program_limits
from tests.frontend.support import LIBRARY, capture_problem

DATA = "data { int n; real x; vector[3] v; matrix[3, 3] m; array[2] int g; array[2, 2] vector[3] a; }"


def check_source(source):
    return check_program(source, LIBRARY)


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("n / 2", "int"),
        ("n + x", "real"),
        ("v' * v", "real"),
        ("v[n]", "real"),
        ("v[g]", "vector"),
        ("m[1]", "row_vector"),
        ("m[:, 1]", "vector"),
        ("m[1, g]", "row_vector"),
        ("m[g]", "matrix"),
        ("m[1][2]", "real"),
        ("g[g]", "array[] int"),
        ("a[1]", "array[] vector"),
        ("a[1, 2]", "vector"),
        ("a[:, 1, 2]", "array[] real"),
        ("a[g, 2:, :2]", "array[,] vector"),
        ("{1, 2}", "array[] int"),
        ("{{1}, {x}}", "array[,] real"),
        ("[1, 2]", "row_vector"),
        ("[]", "row_vector"),
        ("[v', m[1]]", "matrix"),
        ("n ? 1 : x", "real"),
        ("n ? {x} : g", "array[] real"),
        ("target()", "real"),
    ],
)
def test_expression_types_are_inferred(text, type):
    assert str(check_source(f"{DATA} model {{ print({text}); }}").model[0].parts[0].type) == type


def test_every_expression_gets_a_type():
    program = check_source(
        """functions { real twice_lp(real x) { x ~ normal(0, 1); return 2 * x; } }
        data { int N; vector<lower=0>[N] y; }
        transformed data { real noise = normal_rng(0, 1); }
        parameters { int<lower=1, upper=N> k; real<offset=noise> mu; vector<upper=y>[N] z; }
        transformed parameters { real t = twice_lp(mu); }
        model { for (item in y) item ~ normal(t, 1) T[0, y[k]];
          real local = 1; while (local < 2) local += 1; }
        generated quantities { real local = normal_rng(mu, 1); }"""
    )
    expressions = [node for node in ast.walk_preorder(program) if isinstance(node, ast.Expression)]
    assert len(expressions) > 30
    assert VOID not in {expression.type for expression in expressions}


def test_densities_resolve_to_their_lpdf_or_lpmf_function():
    program = check_source(
        """functions { real custom_lpmf(int y, real p) { return p; }
          real custom_lccdf(int y, real p) { return p; } }
        model { 1 ~ poisson(2); 1 ~ custom(2) T[0, ];
          target += normal_lupdf(1 | 0, 1); target += custom_lupmf(1 | 2); }"""
    )
    builtin, user_defined, first, second = program.model
    calls = [builtin.density, user_defined.density, first.value, second.value]
    assert [call.name for call in calls] == ["poisson_lpmf", "custom_lpmf", "normal_lpdf", "custom_lpmf"]
    assert [call.definition for call in calls] == [None, program.functions[0], None, program.functions[0]]
    assert user_defined.tail_definition is program.functions[1]


def test_the_overload_with_fewest_promotions_is_chosen():
    program = check_source(
        """functions { real f(real x) { return f(1); } int f(int x) { return x; } }
        model { print(f(1), f(1.5)); }"""
    )
    assert [call.definition for call in program.model[0].parts] == program.functions[::-1]


def test_a_user_defined_function_does_not_overload_an_operator():
    program = check_source("functions { real add(real a, real b) { return a + b; } }")
    total = program.functions[0].body.statements[0].value
    assert (total.name, total.definition, total.type) == ("add", None, REAL)


@pytest.mark.parametrize(
    "source",
    [
        "",
        "model { { real a; } { int a; } for (a in 1:2) ; }",
        "data { real exp; real offset; real jacobian; } model { target += exp(exp); }",
        'functions { real f(int n) { if (n) return 1; else reject("no"); } }',
        "functions { real f(int n) { while (1) { for (i in 1:n) break; return 1; } } }",
        "functions { void f() { return; } } model { f(); }",
        "functions { real f_rng() { return normal_rng(0, 1); } }",
        """functions { real f(data real x) { return x; } real g(data real x) { return f(2 * x); } }
        data { vector[2] v; } parameters { real p; } model { int i = 1; target += f(v[i]); }
        generated quantities { real q = f(p); }""",
    ],
)
def test_valid_programs_are_accepted(source):
    assert check_source(source).source == source


def test_the_deepest_program_needs_no_raised_recursion_limit():
    total = " + ".join(["1"] * get_program_limits().max_expression_depth)
    blocks = get_program_limits().max_statement_depth - 2
    nested = "{" * blocks + f"return {total};" + "}" * blocks
    assert check_source(f"functions {{ int f() {{ {nested} }} }}").functions


@pytest.mark.parametrize(
    ("marked_source", "expected"),
    [
        ("data { real sigma; } model { print(@sigam); }", "'sigam' is not declared; did you mean 'sigma'?"),
        ("data { int N; } model { print(@n); }", "did you mean 'N'?"),
        ("data { real a; } model { { real @a; } }", "already declared, on line 1"),
        ("model { real a; } generated quantities { real b = @a; }", "not declared"),
        ("model { for (i in 1:2) ; print(@i); }", "not declared"),
        ("data { real @lp__; }", "reserved"),
        ("data { real @true; }", "reserved"),
        ("data { real a; } transformed data { @a = 1; }", "belongs to the 'data' block"),
        ("parameters { vector[2] a; } model { @a[1] = 1; }", "belongs to the 'parameters' block"),
        ("model { for (i in 1:2) @i += 1; }", "loop variable"),
        ("functions { void f(real a) { @a = 1; } }", "function argument"),
        ("model { int a = @1.5; }", "cannot be assigned real"),
        ("model { int a; a @/= 1.5; }", "cannot be assigned real"),
        ("model { vector[2] a = @[1, 2]; }", "transpose"),
        ("model { real<lower=0> @a; }", "local variable"),
        ("transformed data { { simplex[2] @a; } }", "local variable"),
        ("data { int<lower=@0.5> a; }", "must be int, not real"),
        ("data { vector[@1.5] a; }", "a size must be an int"),
        ("generated quantities { int k = 2; vector[@k] a; }", "only on data"),
        ("parameters { int<lower=1, upper=3> k; vector[@k] a; }", "only on data"),
        ("transformed parameters { int @k; }", "cannot be an int"),
        ("model { real a = @normal_rng(0, 1); }", "can be called only in"),
        ("functions { real f() { return @normal_rng(0, 1); } }", "can be called only in"),
        ("functions { void f_lp() { } } generated quantities { @f_lp(); }", "can be called only in"),
        ("generated quantities { real a = @normal_lupdf(1 | 0, 1); }", "can be called only in"),
        ("generated quantities { real a = @target(); }", "can be called only in"),
        ("transformed parameters { @1 + 1 ~ normal(0, 1); }", "only in the model block"),
        ("functions { void f() { @target += 1; } }", "only in the model block"),
        ("model { @jacobian += 1; }", "only in transformed parameters"),
        ("transformed parameters { @jacobian = 1; }", "add to it with 'jacobian +='"),
        ("model { if (@1.5) ; }", "a condition must be an int"),
        ("model { for (i in 1:@2.5) ; }", "must be an int"),
        ("model { for (i in @3) ; }", "1:N"),
        ("model { @break; }", "inside a loop"),
        ("model { @return; }", "inside a function"),
        ("model { @exp(1); }", "not used"),
        ("functions { real @f(int n) { if (n) return 1; } }", "without returning"),
        ("functions { real @f(int n) { while (1) { if (n) break; return 1; } } }", "without returning"),
        ("functions { int f() { @return 1.5; } }", "must return int, not real"),
        ("functions { void f() { } } model { print(@f()); }", "returns nothing"),
        ("functions { void f() { } void @f() { } }", "already defined"),
        ("functions { real @f_lpdf(int y) { return 0; } }", "name it '_lpmf'"),
        ("functions { void f(int a, real b) { } void f(real a, int b) { } } model { @f(1, 1); }", "equally"),
        ("functions { void f(data real a) { } } parameters { real p; } model { f(@p); }", "must be data"),
        ("functions { real f_lpdf(real y) { return y; } } model { 1 ~ @f() T[0, 1]; }", "needs 'f_lcdf'"),
        (DATA + " model { print(@v[1, 1]); }", "too many indices"),
        (DATA + " model { print(v[@x]); }", "an index must be an int"),
        (DATA + " model { print({1, @v}); }", "one type"),
        (DATA + " model { print(n ? v : @m); }", "one type"),
        (DATA + " model { print(@[v, v]); }", "numbers or row vectors"),
        (DATA + " model { print(v @* v); }", "write '.*'"),
        (DATA + " model { print(@dot_product(v)); }", "cannot take (vector); it takes "),
        ("model { print(@dot_prodcut(1)); }", "did you mean 'dot_product'?"),
        ("model { 1 ~ @nromal(0, 1); }", "did you mean 'normal'?"),
        ("model { 1 ~ @normal_lpdf(0, 1); }", "without its suffix"),
        ("model { target += @poisson_lpdf(1 | 1); }", "did you mean 'poisson_lpmf'?"),
        ("model { 1 ~ @lkj_cov(1, 1, 1); }", "the distribution 'lkj_cov' is not supported yet"),
        ("model { print(@get_real(1)); }", "complex numbers"),
        ("functions { void f() { } } model { print(exp(@dae(f, 1))); }", "DAE solvers are not supported"),
    ],
)
def test_semantic_errors_report_their_cause_and_position(marked_source, expected):
    """The `@` in `marked_source` marks the expected position."""
    problem = capture_problem(check_source, marked_source.replace("@", ""))
    assert expected in problem.detail
    assert (problem.line, problem.column) == (1, marked_source.index("@") + 1)
