"""The parser: precedence, declarations, statements, syntax errors and size limits."""

import random

import pytest

from sledge.errors import InvalidJobError
from sledge.frontend.stan import ast
from sledge.frontend.stan.parser import parse_program
from sledge.frontend.stan.types import INT, REAL, VECTOR, VOID, Type
from sledge.spec.settings import get_program_limits
from tests.frontend.support import capture_problem


def parenthesize(node):
    """Print `node` with parentheses around every operation, to show the structure of the tree."""
    match node:
        case None:
            return ""
        case ast.Number():
            return repr(node.value)
        case ast.Name():
            return node.name
        case ast.Call(symbol="'"):
            return f"({parenthesize(node.arguments[0])}')"
        case ast.Call(symbol=str(), arguments=[operand]):
            return f"({node.symbol}{parenthesize(operand)})"
        case ast.Call(symbol=str(), arguments=[left, right]):
            return f"({parenthesize(left)} {node.symbol} {parenthesize(right)})"
        case ast.Conditional():
            return "({} ? {} : {})".format(*map(parenthesize, ast.get_children(node)))
        case ast.Slice():
            return f"{parenthesize(node.start)}:{parenthesize(node.stop)}"
        case ast.Indexed():
            return f"{parenthesize(node.container)}[{','.join(map(parenthesize, node.indices))}]"


def parse_statements(text):
    return parse_program(f"model {{ {text} }}").model


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - c", "((a - b) - c)"),
        ("a + b * c", "(a + (b * c))"),
        ("a / b .* c % d", "(((a / b) .* c) % d)"),
        ("a * b \\ c", "(a * (b \\ c))"),
        ("a * b %/% c", "(a * (b %/% c))"),
        ("-a^b", "(-(a ^ b))"),
        ("-a * b", "((-a) * b)"),
        ("a^-b * c", "((a ^ (-b)) * c)"),
        ("a^b.^c", "(a ^ (b .^ c))"),
        ("a' * b", "((a') * b)"),
        ("-a[1]'^b'", "(-((a[1]') ^ (b')))"),
        ("2.*x", "(2.0 * x)"),
        ("2 .*x2.*y", "((2 .* x2) .* y)"),
        ("1_000 + .5e1 + 1E-2", "((1000 + 5.0) + 0.01)"),
        ("!a == b < c + d", "((!a) == (b < (c + d)))"),
        ("a || b && c", "(a || (b && c))"),
        ("a || b ? c : d ? e : f", "((a || b) ? c : (d ? e : f))"),
        ("a<-1", "(a < (-1))"),
        ("x[]", "x[:]"),
        ("x[,i][2:,:3]", "x[:,i][2:,:3]"),
        ("x[a ? b : c : d]", "x[(a ? b : c):d]"),
    ],
)
def test_precedence_and_associativity(text, expected):
    assert parenthesize(parse_statements(f"y = {text};")[0].value) == expected


def test_removed_and_current_array_syntax_give_the_same_declaration():
    for declaration in parse_program("data { array[A, B] vector[C] x; vector[C] y[A, B]; }").data:
        assert declaration.type == Type("vector", 2)
        assert [size.name for size in declaration.sizes] == ["A", "B", "C"]


def test_declarations_with_constraints_and_multiple_declarators():
    a, b, c, d = parse_program(
        "parameters { real<upper=N - 1, lower=-(k > 2)> a, b; vector<multiplier=s>[2] c; cov_matrix[K] d; }"
    ).parameters
    assert (a.name, b.name, parenthesize(b.lower), parenthesize(b.upper)) == (
        "a",
        "b",
        "(-(k > 2))",
        "(N - 1)",
    )
    assert (c.offset, c.multiplier.name) == (None, "s")
    assert (d.structure, [size.name for size in d.sizes]) == ("cov_matrix", ["K", "K"])


def test_function_signatures_and_forward_declarations():
    f, g = parse_program(
        """functions {
          void g(int n);
          real[] f(data real[,] x, array[] int k, vector v) { return x[1]; }
          void g(int n) { }
        }"""
    ).functions
    assert f.parameters == [("x", Type("real", 2)), ("k", Type("int", 1)), ("v", VECTOR)]
    assert (f.return_type, f.data_parameters) == (Type("real", 1), {"x"})
    assert (g.return_type, g.parameters) == (VOID, [("n", INT)])


def test_compound_and_arrow_assignment():
    compound, arrow = parse_statements("x[i] .*= a + b; # an old comment\n x <- a<-1;")
    assert parenthesize(compound.value) == "(x[i] .* (a + b))"
    assert parenthesize(arrow.value) == "(a < (-1))"


def test_t_is_a_name_except_in_a_truncation():
    branch, tilde = parse_statements("if (a) T[1] = 2; T[1] ~ normal(T[2], 1) T[, T[3]];")
    assert parenthesize(branch.if_true.destination) == "T[1]"
    assert (tilde.lower, parenthesize(tilde.upper)) == (None, "T[3]")


def test_dangling_else_binds_to_the_nearest_if():
    (outer,) = parse_statements("if (a) if (b) x = 1; else x = 2;")
    assert outer.if_false is None
    assert outer.if_true.if_false.value.value == 2


def test_foreach_profile_and_reject_statements():
    loop, profile, message = parse_statements(
        'for (x in xs) while (1) break; profile("p") { real a; ; } reject("a // b", target());'
    )
    assert isinstance(loop, ast.ForEach)
    assert isinstance(loop.body.body, ast.Break)
    assert [statement.type for statement in profile.statements] == [REAL]
    assert (message.keyword, message.parts[0], message.parts[1].name) == ("reject", "a // b", "target")


def test_a_missing_semicolon_is_reported_at_the_end_of_the_previous_token():
    problem = capture_problem(parse_program, "model {\r\n  y ~ normal(0, 1)\r\n\r\n  z ~ normal(0, 1);\r\n}")
    assert problem.detail == "expected ';' before 'z'"
    assert (problem.pointer, problem.line, problem.column) == ("/model/stan", 2, 19)
    assert problem.source_line == "  y ~ normal(0, 1)"


@pytest.mark.parametrize(
    ("marked_source", "expected"),
    [
        ("model { x = f(1 @2); }", "expected ')'"),
        ("model { x = 1 + @; }", "expected an expression"),
        ("model { x = 1;@", "before the end of the program"),
        ("@real x;", "expected a block"),
        ("data { real<lower=0 @x; }", "expected ',' or '>'"),
        ("data { real<@lowr=0> x; }", "did you mean 'lower'?"),
        ("data { real<lower=0, @offset=1> x; }", "cannot be combined"),
        ("data { @matrix[2] x; }", "takes two sizes"),
        ("data { @real[2] x; }", "array[N] real"),
        ("data { real @data; }", "reserved word"),
        ("data { real @x = 1; }", "transformed data"),
        ("model { } @data { }", "must come before 'model'"),
        ("model { } @model { }", "only one"),
        ("model { @/* open", "never closed"),
        ('model { print(@"a); }', "not closed"),
        ("model { x = @\N{GREEK SMALL LETTER MU}; }", "unexpected character"),
        ("model { x = @2147483648; }", "cannot exceed"),
        ("model { a + b @= 1; }", "can be assigned"),
        ("model { @a + b; }", "not a statement"),
        ("model { target += @normal_lpdf(y, 0, 1); }", "expected '|'"),
        ("functions { real @f(real x); }", "never defined"),
        ("data { @complex z; }", "complex numbers are not supported"),
        ("model { x = @2.5i; }", "complex numbers are not supported"),
        ("data { @tuple(int, real) t; }", "tuples are not supported"),
        ("model { x = @(1, 2); }", "tuples are not supported"),
        ("model { x = t@.1; }", "tuples are not supported"),
        ("functions { @#include a.stan\n }", "#include is not supported"),
    ],
)
def test_syntax_errors_report_their_cause_and_position(marked_source, expected):
    """The `@` in `marked_source` marks the expected position."""
    problem = capture_problem(parse_program, marked_source.replace("@", ""))
    assert expected in problem.detail
    assert (problem.line, problem.column) == (1, marked_source.index("@") + 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("x = " + "(" * 100_000 + "1" + ")" * 100_000 + ";", "nested more", id="brackets"),
        pytest.param("{" * 2000 + "}" * 2000, "nested more", id="blocks"),
        pytest.param("if (1) x = 1; else " * 200 + ";", "nested more", id="else-if"),
        pytest.param("x = 1" + " + 1" * 2000 + ";", "operations deep", id="sum"),
        pytest.param("x = " + "-" * 2000 + "1;", "operations deep", id="prefixes"),
        pytest.param("x = " + "9" * 10_000 + ";", "cannot exceed", id="digits"),
        pytest.param("array[" + "1, " * 20 + "1] real x;", "dimensions", id="dimensions"),
        pytest.param("vector[f(" + "1," * 500 + "1)] " + "a," * 500 + "a;", "too long", id="shared-size"),
        pytest.param(";" * get_program_limits().max_program_tokens, "too long", id="tokens"),
        pytest.param(" " * get_program_limits().max_program_characters, "too long", id="characters"),
    ],
)
def test_size_and_depth_limits_are_enforced(text, expected):
    assert expected in capture_problem(parse_statements, text).detail


def test_mutated_programs_parse_or_raise_a_located_error():
    source = """functions { real f ( data array [ ] real x ) { return x [ 1 ] ; } }
        data { int < lower = 0 > N ; vector [ N ] y [ 2 ] ; } model { for ( n in 1 : N ) if ( n <- 1 )
        y [ , n ] ' ~ normal ( 0 , { 1.5 } [ 1 ] ) T [ 0 , ] ; else print ( "a" , N ? 1 : - 2 ) ; }"""
    tokens = source.split()
    rng = random.Random(1)
    for _ in range(300):
        mutated = list(tokens)
        mutated[rng.randrange(len(tokens))] = rng.choice(["", *tokens])
        try:
            parse_program(" ".join(mutated))
        except InvalidJobError as error:
            assert error.problems[0].line == 1
