"""The AST that a compact model expands to: its printed text, its locations, and the errors reported in it."""

import pytest

from sledge.errors import RunError
from sledge.frontend.compact.expansion import expand_compact_model
from sledge.frontend.stan import ast, fragments, parser
from sledge.frontend.stan.printer import format_program
from sledge.frontend.stan.type_checker import check_program
from sledge.spec.model import ModelSpec
from sledge.spec.settings import get_program_limits
from tests.frontend.compact.support import evaluate_at_point, get_validation_problem, make_compact_spec
from tests.frontend.support import LIBRARY, capture_problem, dump_ast

STANDARD_NORMAL = "normal(0, 1)"
DATA = {
    "g": ["b", "a", "b"],
    "u": [-1.5, 2, -1.5],
    "x": [0.1, -0.2, 0.3],
    "y": [1, 2, 0],
    "X": [[1, 2], [3, 4], [5, 6]],
}


def expand_model(**sections):
    return expand_compact_model(ModelSpec(**sections), DATA, LIBRARY, include_priors=True).program


def test_the_printed_program_of_a_multilevel_model():
    program = expand_model(
        priors={"a[g]": "normal(c * u, tau)", "c": "flat", "tau": "half_normal(1)"},
        likelihood={"y": "poisson_log(eta)"},
        derived={"eta": "x > 0 ? a[g] : 1 / 2"},
    )
    assert format_program(program).split("\n") == [
        "data {",
        "  int<lower=0> n_g;",
        "  int<lower=0> N;",
        "  vector[n_g] u_by_g;",
        "  vector[N] x;",
        "  array[N] int<lower=1, upper=n_g> g;",
        "  array[N] int y;",
        "}",
        "transformed data {",
        "  array[N] int part;",
        "  for (i in 1:N) part[i] = x[i] > 0;",
        "  array[N] int part_3;",
        "  for (i in 1:N) part_3[i] = x[i] > 0;",
        "}",
        "parameters {",
        "  real c;",
        "  real<lower=0> tau;",
        "  vector<offset=c * u_by_g, multiplier=tau>[n_g] a;",
        "}",
        "model {",
        "  tau ~ normal(0, 1) T[0, ];",
        "  a ~ normal(c * u_by_g, tau);",
        "  {",
        "    vector[N] part_4;",
        "    for (i in 1:N) part_4[i] = part_3[i] ? a[g[i]] : 1.0 / 2;",
        "    y ~ poisson_log(part_4);",
        "  }",
        "}",
        "generated quantities {",
        "  vector[N] eta;",
        "  {",
        "    vector[N] part_2;",
        "    for (i in 1:N) part_2[i] = part[i] ? a[g[i]] : 1.0 / 2;",
        "    eta = part_2;",
        "  }",
        "}",
        "",
    ]


@pytest.mark.parametrize(
    "sections",
    [
        {"derived": {"d": "-(-m)^-2 - (x - y) / (y + 1) * 1e999"}},
        {"derived": {"d": "sum(x[2:] .* [1, 2.5]) + X[2] * X[1, 1] * (m ? 1 : 2)"}},
        {"derived": {"d": "max(cumulative_sum(x * m), 0) + (g == 'a')", "e": "normal_rng(d, 1)"}},
        {"likelihood": {"X": "multi_normal(m, [[2, 0], [0, 3]])", "[1, 2]": "poisson(exp(m)) T[1, ]"}},
        {"log_density": "normal_lupdf(x | m, 1) * normal_cdf(m, 0, 1)"},
        {"priors": {"p[g]": "dirichlet(1)", "r[2]": "lkj_corr(2)", "w[2]": "wishart_cholesky(3, r)"}},
        {"priors": {"t": "von_mises(0, 1) T[0, ]", "k[g]": "binomial(3, 0.5)", "v": "uniform(t > 1, 2)"}},
    ],
)
def test_the_ast_equals_the_parse_of_its_printed_text(sections):
    program = expand_model(**{"priors": {"m": STANDARD_NORMAL}} | sections)
    assert dump_ast(check_program(format_program(program), LIBRARY)) == dump_ast(program)


def test_each_string_is_parsed_once(monkeypatch):
    parsed_texts, run_parser = [], parser.run_parser

    def record_text(text, *arguments):
        parsed_texts.append(text)
        return run_parser(text, *arguments)

    for module in (parser, fragments):
        monkeypatch.setattr(module, "run_parser", record_text)
    expand_model(priors={"m": STANDARD_NORMAL}, likelihood={"x": "normal(m, 2)"})
    assert parsed_texts == ["m", STANDARD_NORMAL, "x", "normal(m, 2)"]


def test_nodes_record_where_they_were_written_and_which_entry_contains_them():
    program = expand_model(
        priors={"m": "flat"}, likelihood={"log(y + 1)": "normal(d,\n 3)"}, derived={"d": "2 * exp(m)"}
    )
    [tilde] = program.model
    variate, mean, scale = tilde.density.arguments
    locations = [node.location for node in (variate, mean, mean.arguments[1], scale)]
    assert [(location.source.text, location.line, location.column) for location in locations] == [
        ("log(y + 1)", 1, 1),
        ("normal(d,\n 3)", 1, 8),
        ("2 * exp(m)", 1, 5),
        ("normal(d,\n 3)", 2, 2),
    ]
    pointers = {node.location.expanded_from.pointer for node in ast.walk_preorder(tilde)}
    assert pointers == {"/model/likelihood/log(y + 1)"}


@pytest.mark.parametrize(
    ("section", "key", "text", "expected"),
    [
        ("derived", "d", "(x > 0)[7]", "out of range for '(...)'"),
        ("priors", "a[1 - 2]", "flat", "a size of 'a' is -1"),
        ("priors", f"a[{', '.join('1' * 17)}]", "flat", "at most 16 dimensions"),
        ("priors", "a", "flat T[normal_rng(0, 1), ]", "'normal_rng' can be called only in"),
    ],
)
def test_an_error_after_expansion_names_the_entry_and_no_generated_variable(section, key, text, expected):
    sections = {"priors": {"m": STANDARD_NORMAL}, "derived": {}}
    sections[section][key] = text
    problem = get_validation_problem(make_compact_spec(**sections, data=DATA))
    assert (problem.pointer, problem.source_line, problem.line) == (f"/model/{section}/{key}", text, None)
    assert expected in problem.detail


def test_an_error_in_compiled_code_names_the_entry_and_no_generated_variable():
    text = "(x > m)[to_int(7)]"
    with pytest.raises(RunError) as caught:
        evaluate_at_point(make_compact_spec({"m": "flat"}, None, {"d": text}, DATA), {"m": 0})
    [problem] = caught.value.problems
    assert (problem.pointer, problem.source_line) == ("/model/derived/d", text)
    assert "(...)" in problem.detail


@pytest.mark.parametrize(
    ("key", "text", "source_line", "position", "expected"),
    [
        ("m", "normal(0,\n  zz)", "  zz)", (2, 3), "'zz' is not in the data"),
        ("m", "normal(0, 1)\nx", "normal(0, 1)", (1, 13), "expected the end of the entry before 'x'"),
        ("m", "flat T[zz, ]", "flat T[zz, ]", (1, 8), "'zz' is not in the data"),
        ("m", "normal(2**3, 1)", "normal(2**3, 1)", (1, 10), "a power is written '^'"),
        ("m", 'normal(0 "a")', 'normal(0 "a")', (1, 10), "expected ')' but found '\"a\"'"),
        ("m", "normal(\"a, x['b'])", "normal(\"a, x['b'])", (1, 8), "not closed"),
        ("m[1 +]", "flat", "m[1 +]", (1, 6), "expected an expression"),
    ],
)
def test_a_position_counts_within_the_users_string(key, text, source_line, position, expected):
    problem = capture_problem(lambda: expand_model(priors={key: text}))
    assert (problem.source_line, (problem.line, problem.column)) == (source_line, position)
    assert expected in problem.detail


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"likelihood": {"head(x, 2)": "multi_normal(m, [[1, 0], [0, 1]])"}}, "argument 1 must be a list"),
        ({"derived": {"d": "multiply(x, x') > 0"}}, "does not apply to (a matrix"),
        ({"priors": {"m": "flat", "a": "uniform(x > m, 2)"}}, "a bound that depends on parameters"),
    ],
)
def test_an_expression_with_no_valid_expansion_is_rejected(sections, expected):
    assert expected in capture_problem(lambda: expand_model(**{"priors": {"m": "flat"}} | sections)).detail


def test_inlining_is_held_to_the_expression_depth_limit():
    depth = get_program_limits().max_expression_depth
    derived = {"d0": "m"} | {f"d{index + 1}": f"d{index} + 1" for index in range(depth)}
    problem = capture_problem(
        lambda: expand_model(priors={"m": "flat"}, derived=derived, log_density=f"d{depth}")
    )
    assert problem.pointer == "/model/log_density"
    assert "operations deep" in problem.detail


def test_repeating_a_long_name_is_held_to_the_character_limit():
    name = "m" * 10_000
    derived = {"d0": name} | {f"d{index + 1}": f"d{index} * d{index}" for index in range(6)}
    problem = capture_problem(lambda: expand_model(priors={name: "flat"}, derived=derived, log_density="d6"))
    assert "characters" in problem.detail
