"""The printer: parsing its output gives the same AST."""

import random

import pytest

from sledge.frontend.stan import ast
from sledge.frontend.stan.parser import parse_program
from sledge.frontend.stan.printer import format_expression, format_program, format_statement, get_program_text
from sledge.frontend.stan.type_checker import check_program
from sledge.spec.settings import get_program_limits
from tests.frontend.support import LIBRARY, dump_ast
from tests.serving import EXAMPLES_DIRECTORY

EVERY_CONSTRUCT = """\
functions {
  vector rates(real t, vector y, data array[] real k) {
    return -k[1] * y;
  }
  real tilted_lpdf(real y, real a) {
    if (a < 0) reject("a is ", a); else if (a == 0) return 0;
    return a * y;
  }
  void do_nothing() {
    return;
  }
}
data {
  int<lower=1> N;
  array[N, 2] int<lower=0, upper=(N > 3 ? 9 : 5)> counts;
  array[N] real times;
  cholesky_factor_cov[N, 2] tall;
  cholesky_factor_cov[N] square_factor;
  sum_to_zero_matrix[N, N] contrasts;
}
transformed data {
  matrix[2, 2] m = [[1, 0.5], [1e-09, 1e999]];
  array[2] int pair = {N %/% 2, N % 2};
  for (count in counts[:, 1]) {
    while (1) if (!count) break; else continue;
    m[1, 2:] .*= m[:1, 1]';
  }
}
parameters {
  real<offset=-1, multiplier=N + 1> mu;
  array[2] simplex[3] weights;
  corr_matrix[2] omega;
}
transformed parameters {
  array[N] vector[3] states = ode_rk45(rates, weights[1], 0, times, times);
  jacobian += mu;
}
model {
  mu ~ normal(0, 1) T[, 3];
  mu ~ tilted(1);
  {1, 2} ~ poisson(2);
  for (n in 1:N) target += normal_lcdf(mu | n, 1) + std_normal_lpdf(mu) + 0 * target();
  {
    do_nothing();
    print("mu = ", mu);
  }
}
generated quantities {
  real draw = normal_rng(mu, 1);
}
"""


def parse_expression(text):
    return parse_program(f"model {{ y = {text}; }}").model[0].value


def generate_expression(rng, depth):
    """Return the text of a random, fully parenthesized expression."""
    if not depth:
        return rng.choice(["a", "T", "2", "2.0", "1e22"])
    a, b, c = (f"({generate_expression(rng, rng.randrange(depth))})" for _ in range(3))
    infix = f"{a} {rng.choice(list(ast.OPERATORS))} {b}"
    prefix = f"{rng.choice(list(ast.PREFIX_OPERATORS))}{a}"
    postfix = rng.choice([f"{a}'", f"{a}[{b}]", f"{a}[{b}:{c}]", f"{a}[:{b}, {c}:]"])
    other = rng.choice([f"f({a}, {b})", f"f_lpdf({a} | {b})", f"[{a}, {b}]", f"{{{a}}}"])
    return rng.choice([infix, infix, infix, prefix, postfix, other, f"{a} ? {b} : {c}"])


def test_a_program_in_the_printers_style_is_printed_unchanged():
    assert format_program(parse_program(EVERY_CONSTRUCT)) == EVERY_CONSTRUCT


def test_type_checking_does_not_change_the_printed_text():
    assert format_program(check_program(EVERY_CONSTRUCT, LIBRARY)) == EVERY_CONSTRUCT


@pytest.mark.parametrize("path", sorted(EXAMPLES_DIRECTORY.glob("*.stan")), ids=lambda path: path.name)
def test_examples_round_trip(path):
    program = parse_program(path.read_text())
    assert dump_ast(parse_program(format_program(program))) == dump_ast(program)


def test_deprecated_syntax_and_empty_statements_round_trip():
    program = parse_program(
        """functions { real[] f(real[,] x); real[] f(real[,] x) return x[1,]; } data { real a[2], b; }
        model { # A comment.
          real x; x <- a[1]<-1; if (x) ; else real y; profile("p") { ; } for (i in 1:2) ; }"""
    )
    assert dump_ast(parse_program(format_program(program))) == dump_ast(program)


def test_random_expressions_round_trip_in_every_context():
    rng = random.Random(1)
    for _ in range(100):
        a, b, c = (f"({generate_expression(rng, 4)})" for _ in range(3))
        program = parse_program(
            f"data {{ real<lower={a}, upper={b}> x; }} model {{ for (i in {a}:{b}) {c} ~ f({a}) T[{b}, ]; }}"
        )
        text = format_program(program)
        assert dump_ast(parse_program(text)) == dump_ast(program), text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("((a - b) - (c - d))", "a - b - (c - d)"),
        ("(a^b)^(c^d)", "(a ^ b) ^ c ^ d"),
        ("-(a^b) * (-c)^d", "-a ^ b * (-c) ^ d"),
        ("((a + b)')[1]", "(a + b)'[1]"),
        ("(a ? b : c) ? d : (e ? f : g)", "(a ? b : c) ? d : e ? f : g"),
    ],
)
def test_redundant_parentheses_are_dropped(text, expected):
    assert format_expression(parse_expression(text)) == expected


def test_a_dangling_else_gets_braces():
    inner, else_branch = parse_program("model { while (a) if (b) x = 1; x = 2; }").model
    outer = ast.If(inner.location, parse_expression("c"), inner, else_branch)
    assert format_statement(outer) == "if (c) {\n  while (a) if (b) x = 1;\n} else x = 2;"


def test_the_deepest_program_is_printed_within_the_default_recursion_limit():
    limits = get_program_limits()
    depth, total = limits.max_statement_depth - 1, " + ".join(["1"] * limits.max_expression_depth)
    assert total in format_program(parse_program(f"model {{ {'{' * depth} x = {total}; {'}' * depth} }}"))


def test_a_parsed_program_keeps_its_own_text():
    assert get_program_text(parse_program("model{ } // A comment.")) == "model{ } // A comment."
