"""The order of text and date columns, and the labels of new rows, in Stan programs and compact models."""

import io

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.special import expit

from sledge.spec.datasets import ReadOptions
from sledge.tables.joining import attach_columns
from sledge.tables.reading import read_table
from sledge.tasks.preparation import parse_spec, prepare_job, validate_job
from tests.frontend.compact.support import evaluate_at_point, get_validation_problem

ORDER = ["low", "medium", "high"]
LEVELS = {"g": ORDER}
COLUMNS = {"g": ["medium", "low", "high", "low"], "h": ["low", "high", "high", "low"], "x": [0.5, 1, 2, 3]}
DATES = {"g": ["6/1/2026", "12/30/2025", "1/1/2026", "12/31/2025"], "x": [0.5, 1, 2, 3]}
ORDINAL_PROGRAM = """
    data { int N; int K; array[N] int<lower=1, upper=K> g; vector[N] x; }
    parameters { real b; ordered[K - 1] c; }
    model { g ~ ordered_logistic(b * x, c); }"""
ORDINAL_MODEL = {"priors": {"b": "flat", "c[2]": "flat"}, "likelihood": {"g": "ordered_logistic(b * x, c)"}}
ORDINAL_MODELS = [{"stan": ORDINAL_PROGRAM}, ORDINAL_MODEL]


def attach_table(document, body):
    return attach_columns(parse_spec(document), read_table(body, ReadOptions()).columns)


def make_dataset_spec(model, columns=COLUMNS, **fields):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return attach_table(
        {"model": model, **fields}, "\n".join(",".join(map(str, row)) for row in rows).encode()
    )


def make_inline_spec(model, columns=COLUMNS, data=(), **fields):
    return parse_spec({"model": model, "data": {"N": len(columns["x"]), **columns, **dict(data)}, **fields})


def make_program(statements, data="", parameters="", functions="", outputs=""):
    """Return a model with the effects `a` for the levels of `g`, and the given additions to its blocks."""
    return {
        "stan": f"""functions {{ {functions} }}
            data {{ int N, J; array[N] int g; vector[N] x; {data} }}
            parameters {{ vector[J] a; vector[J - 1] raw; real s; {parameters} }}
            model {{ x ~ normal(a[g], 1); {statements} }}
            generated quantities {{ {outputs} }}"""
    }


def make_compact_model(text, **priors):
    return {"priors": {"a[g]": "flat", **priors}, "log_density": text}


def assert_ordinal_density(spec):
    x, cutpoints, outcomes = np.array(COLUMNS["x"]), np.array([-np.inf, 0, 1, np.inf]), np.array([2, 1, 3, 1])
    expected = np.log(expit(cutpoints[outcomes] - 0.4 * x) - expit(cutpoints[outcomes - 1] - 0.4 * x)).sum()
    assert evaluate_at_point(spec, {"b": 0.4, "c": [0, 1]})[0] == pytest.approx(expected)


@pytest.fixture(params=[make_dataset_spec, make_inline_spec])
def make_spec(request):
    return request.param


@pytest.mark.parametrize("model", ORDINAL_MODELS)
def test_an_ordinal_outcome_needs_levels_and_follows_them(make_spec, model):
    detail = get_validation_problem(make_spec(model)).detail
    assert "`levels`" in detail and "the outcome of 'ordered_logistic'" in detail
    assert_ordinal_density(make_spec(model, levels=LEVELS))


@pytest.mark.parametrize("model", ORDINAL_MODELS)
def test_an_ordered_parquet_category_needs_no_levels(model):
    g, file = pa.DictionaryArray.from_arrays([1, 0, 2, 0], ORDER, ordered=True), io.BytesIO()
    parquet.write_table(pa.table({"g": g, "x": COLUMNS["x"]}), file)
    assert_ordinal_density(attach_table({"model": model}, file.getvalue()))


@pytest.mark.parametrize(
    "model",
    [
        make_program("for (n in 1:N) x[n] ~ normal(s * g[n], 1);"),
        make_program("x ~ normal(s * to_vector(g), 1);"),
        make_program("g ~ poisson(s);"),
        make_program("for (n in 1:N) if (g[n] > g[1]) target += s;"),
        make_program("for (n in 1:N) target += s * (g[n] == 1);"),
        make_program("for (n in 1:N) if (g[n] > 1) target += a[g[n]] - a[g[n] - 1];"),
        make_program("for (n in 1:N) if (g[n] > 1) target += cumulative_sum(raw)[g[n] - 1];"),
        make_program("for (n in 1:N) target += s * (g[n] - 1);"),
        make_program("for (n in 1:N) if (g[n] > 1) target += c[g[n] - 1];", parameters="ordered[J - 1] c;"),
        make_program("for (j in 1:J) for (k in 1:J) target += a[j] * a[k] * s ^ abs(j - k);"),
        make_program("for (j in 1:J) for (k in 1:J) target += a[j] * a[k] * (abs(j - k) == 1);"),
        make_program("for (j in 1:J) for (k in 1:J) target += a[j] * a[k] * min(j, k);"),
        make_program("for (n in 1:N) target += sum(a[1:g[n]]);"),
        make_program("for (k in g) for (j in 1:k) target += a[j];"),
        make_program("for (j in 2:J) a[j] ~ normal(a[j - 1], s);"),
        make_program("for (j in 1:J - 1) { int next = j + 1; a[next] ~ normal(a[j], s); }"),
        make_program("a[2:J] ~ normal(a[1:J - 1], s);"),
        make_program("tail(a, J - 1) - head(a, J - 1) ~ normal(0, s);"),
        make_program("a ~ normal(cumulative_sum(z), s);", parameters="vector[J] z;"),
        make_program("a ~ normal(append_row(0, cumulative_sum(raw)), s);"),
        make_program("for (j in 1:J) a[j] ~ normal(s * j, 1);"),
        make_program("for (j in 1:J) target += a[j] * sum(head(a, j));"),
        make_program("real last = 0; for (j in 1:J) { a[j] ~ normal(last, s); last = a[j]; }"),
        make_program("vector[J] b = a; for (j in 1:J) for (k in 1:j) b[j] += a[k];"),
        make_program("vector[J] b = a; for (j in 1:J) for (k in 1:J) if (k < j) b[j] += a[k];"),
        make_program("for (j in 1:J) { real m = 0; for (k in 1:j - 1) m += a[k]; a[j] ~ normal(m, 1); }"),
        make_program("matrix[J, J] L; for (j in 1:J) for (k in 1:J) L[j, k] = k <= j;"),
        make_program("matrix[J, J] L; for (j in 1:J) for (k in 1:J) L[j, k] = k <= j ? 1 : 0;"),
        *(
            make_program(f"x ~ normal({sequence}[g], 1);")
            for sequence in (
                *("sort_asc(a)", "sort_desc(a)", "reverse(a)", "a[sort_indices_asc(a)]", "exp(sort_asc(a))"),
                *("linspaced_vector(J, 0, 1)", "linspaced_array(J, 0, 1)", "linspaced_int_array(J, 1, J)"),
                *("one_hot_vector(J, J)", "append_row(raw, 1)", "append_row(0, rep_vector(s, J - 1))"),
            )
        ),
        make_program("vector[J] b = sort_asc(a); x ~ normal(b[g], 1);"),
        make_program("target += dot_product(a, reverse(a));"),
        make_program("target += dot_product(a, linspaced_vector(J, 0, 1));"),
        make_program("x ~ normal(head(sort_asc(x), J)[g], 1);"),
        make_program("x ~ normal(linspaced_vector(9, 0, 1)[1:J][g], 1);"),
        make_program("x ~ normal(rep_matrix(sort_asc(a), 2)[g, 1], 1);"),
        make_program("x ~ normal(rep_array(sort_asc(a), 2)[1, g], 1);"),
        make_program("a ~ multi_normal(rep_vector(0, J), gp_exp_quad_cov(linspaced_array(J, 0, 1), s, s));"),
        make_program("", outputs="vector[J] b = sort_asc(a); vector[N] prediction = b[g];"),
        make_program("vector[J] b = rep_vector(0, J); b[J] = 1;"),
        make_program("vector[J] b = rep_vector(0, J); b[1] = s;"),
        make_program("vector[J] b = rep_vector(1, J); b[1] = 0;"),
        make_program("vector[J] b; b[1:J - 1] = raw; b[J] = 1;"),
        make_program("vector[J] b = a; b[rows(b)] += s;"),
        make_program("matrix[J, J] L; for (i in 1:J) for (j in 1:i) L[i, j] = 1;"),
        make_program("matrix[J, J] L; for (i in 1:J) for (j in i:J) L[i][j] = s; x ~ normal((L * a)[g], 1);"),
        make_program("matrix[J, J] L; for (i in 1:J) for (j in 1:J) if (j <= i) L[i, j] = 1;"),
        make_program("matrix[J, J] L; for (i in 1:J) for (j in 1:J) { if (j > i) break; L[i, j] = 1; }"),
        make_program("matrix[J, J] L; for (i in 1:J) for (j in 1:i) { L[j, i] = 0; L[i, j] = 1; }"),
        make_program("matrix[J, J] L; for (i in 1:J) for (j in 1:J) L[i, j] = j <= i ? s : 0;"),
        make_program('for (n in 1:N) if (g[n] < 2 && s < 0) reject("s");'),
        make_program('for (n in 1:N) if (g[n] >= J && s < 0) reject("s");'),
        make_program('for (n in 1:N) if (g[n] > treated && s < 0) reject("s");', data="int treated;"),
        *(
            make_program(f"for (n in 1:N) target += {term};", parameters="vector[J * N] c;")
            for term in (
                "s * ((g[n] - 1) * N + n)",
                "cumulative_sum(c)[(g[n] - 1) * N + n]",
                "c[(g[n] - 1) * 2 + n]",
                "c[(g[n] - 1) * N + n] * c[(n - 1) * J + g[n]]",
            )
        ),
        make_program(
            """for (j in 2:J) C[:, j] ~ normal(C[:, j - 1], 1);
            for (n in 1:N) target += to_vector(C)[(g[n] - 1) * N + n];""",
            parameters="vector[J * N] c; matrix[N, 3] C;",
        ),
        *(
            make_compact_model(f"{sequence}[g]")
            for sequence in ("sort_asc(a)", "sort_desc(a)", "reverse(a)", "linspaced_vector(3, 0, 1)")
        ),
        make_program("a ~ normal([1, 2, 4], s);"),
        make_program("a ~ normal(u, s);", data="vector[J] u;"),
        make_program("a[pair] ~ normal(0, s);", data="array[2] int pair;"),
        make_program("for (n in 1:N) target += s * (g[n] == treated);", data="int treated;"),
        make_program("", parameters="ordered[J] c;"),
        make_program("", outputs="real effect = a[2] - a[1];"),
        make_program("", outputs="real change = a[J] - a[1];"),
        make_program(
            "a ~ walk();",
            functions="""real walk_lpdf(vector v) {
                real total = 0;
                for (i in 2:rows(v)) total += normal_lpdf(v[i] | v[i - 1], 1);
                return total;
            }""",
        ),
        make_program(
            "target += reduce_sum(add_up, g, 1, s);",
            functions="real add_up(array[] int part, int first, int last, real b) { return b * sum(part); }",
        ),
        make_compact_model("x * g"),
        make_compact_model("x * (g > 'low')"),
        make_compact_model("x * (h < g)"),
        make_compact_model("b[g]", **{"b[3]": "flat"}),
        make_compact_model("cumulative_sum(a)[g]"),
        make_compact_model("normal_lpdf(tail(a, 2) | head(a, 2), 1)"),
        make_compact_model("a - append_row(0, cumulative_sum(b))", **{"b[2]": "flat"}),
        make_compact_model("dot_product(a, u)"),
        make_compact_model("categorical_lpmf(g | [0.2, 0.3, 0.5])"),
        {"priors": {"p[g]": "dirichlet(u)"}},
    ],
)
def test_a_model_that_depends_on_the_order_needs_levels(model):
    data = {"u": [1, 2, 3], "pair": [1, 3], "treated": 2}
    assert "`levels`" in get_validation_problem(make_dataset_spec(model, data=data)).detail
    validate_job(make_dataset_spec(model, data=data, levels=LEVELS), 2**30)


@pytest.mark.parametrize(
    "model",
    [
        make_program("for (n in 1:N) { int k = g[n]; x[n] ~ normal(a[k] / sqrt(J), 1); }"),
        make_program("for (j in 1:J) for (n in 1:N) if (g[n] == j) x[n] ~ normal(a[j], 1);"),
        make_program("for (n in 2:N) if (g[n] == g[n - 1]) x[n] ~ normal(x[n - 1], 1);"),
        make_program("for (n in 1:N) target += s * (g[n] == h[n]);", data="array[N] int h;"),
        make_program("a[1] ~ normal(0, 0.01); a[2:J] ~ normal(a[1], s);"),
        make_program("a ~ normal(append_row(0, raw), s);"),
        make_program("a ~ normal(append_row(raw, 0), s);"),
        make_program("x ~ normal(c[1] + c[2] * segment(c, 3, J)[g], 1);", parameters="vector[J + 2] c;"),
        make_program("x ~ normal(rep_matrix(linspaced_vector(2, 0, 1), J)[1, g], 1);"),
        make_program("vector[J] b = rep_vector(0, J); b[1:J - 1] = raw; b[J] = 0;"),
        make_program("vector[J] b; b[1] = 1; b[2:J] = exp(raw);"),
        make_program("target += sort_asc(a)[2] + sum(reverse(x));"),
        make_program(
            "",
            outputs="""vector[J] sorted = sort_asc(a); array[J] int order = sort_indices_desc(a);
                int best = sort_indices_desc(a)[1];
                vector[J] is_best = rep_vector(0, J); is_best[best] = 1;""",
        ),
        make_program("", outputs="matrix[J, J] d; for (i in 1:J) for (j in 1:i) d[i, j] = a[i] - a[j];"),
        *(
            make_program(f"matrix[J, J] S; for (i in 1:J) for (j in 1:i) {{ {body} }} target += sum(S);")
            for body in ("S[i, j] = 1; S[j, i] = 1;", "S[i, j] = a[i] * a[j]; S[j, i] = S[i, j];")
        ),
        make_program('for (n in 1:N) if (g[n] < 1 || g[n] > J) reject("g");'),
        make_program('for (k in g) if (!(0 < k && J >= k)) { fatal_error("g"); }'),
        *(
            make_program(
                f"for (n in 1:N) {{ {body} }} c ~ normal(0, s);",
                data="int R; array[N] int<lower=1, upper=R> h;",
                parameters="vector[J * R] c;",
            )
            for body in (
                "x[n] ~ normal(c[(g[n] - 1) * R + h[n]], 1);",
                "int cell = h[n] + R * (g[n] - 1); x[n] ~ normal(c[cell], 1);",
                "for (r in 1:R) x[n] ~ normal(c[(g[n] - 1) * R + r], 1);",
            )
        ),
        make_program("for (n in 1:N) { int k = g[n]; if (k != 1) target += raw[k - 1]; }"),
        make_program("for (n in 1:N) x[n] ~ normal(g[n] == 1 ? 0 : raw[g[n] - 1], 1);"),
        make_program("vector[J] b; b[1] = 0; for (j in 2:J) b[j] = raw[j - 1]; a ~ normal(b, s);"),
        make_program("vector[J] b; b[1:J - 1] = raw; b[J] = -sum(raw); a ~ normal(b, s);"),
        make_program("real m = 0; for (j in 1:J) for (k in 1:j) m += a[j] * a[k]; target += m;"),
        make_program("vector[J] b = a; for (j in 1:J) for (k in 1:J) if (k != j) b[j] += a[k];"),
        make_program("matrix[J, J] D; for (j in 1:J) for (k in 1:J) D[j, k] = k < j ? a[j] - a[k] : 0;"),
        make_program("real m; for (j in 1:J) { m = s * a[j]; m ~ normal(0, 1); }"),
        make_program("g ~ categorical_logit(a); softmax(a) ~ dirichlet(ones);", data="vector[J] ones;"),
        make_program(
            "for (n in 1:N) x[n] ~ normal(B[g[n], 1] + B[g[n], 2], 1);", parameters="matrix[J, 2] B;"
        ),
        make_program(
            "center(a) ~ normal(0, 1); center(cumulative_sum(x)) ~ normal(0, 1);",
            functions="vector center(vector v) { return v - mean(v); }",
        ),
        make_program(
            "",
            outputs="""matrix[J, J] d; array[J] int ranks; int best = 1; real top = a[1];
                for (j in 1:J) {
                    for (k in 1:J) d[j, k] = a[j] - a[k];
                    ranks[j] = rank(a, j) + 1;
                    if (a[j] > top) { best = j; top = a[j]; }
                }""",
        ),
        make_compact_model("a[g] * (g == 'low') + (g != h) + max(a) + sum(sort_asc(a))"),
        make_compact_model("categorical_logit_lpmf(g | a)"),
        make_compact_model("multi_normal_lpdf(a | ones, [[2, 1, 1], [1, 2, 1], [1, 1, 2]])"),
        make_compact_model("a - append_row(0, b)", **{"b[2]": "flat"}),
    ],
)
def test_a_model_that_ignores_the_order_needs_no_levels(model):
    job = validate_job(make_dataset_spec(model, data={"ones": [1, 1, 1]}), 2**30)
    assert job.labels["a"] == (("high", "low", "medium"),)


def test_levels_give_the_numbers_the_comparisons_and_the_unobserved_levels(make_spec):
    derived = {
        "number": "g",
        "above": "g > 'low'",
        "below": "'medium' > g",
        "rose": "h > g",
        "same": "g == h",
    }
    spec = make_spec({"priors": {"a[g]": "flat"}, "derived": derived}, levels={"g": ["none", *ORDER]})
    values = evaluate_at_point(spec, {"a": [0] * 4})[1]
    assert [values[name].tolist() for name in derived] == [
        *([3, 2, 4, 2], [1, 0, 1, 0], [0, 1, 0, 1], [0, 1, 0, 0], [0, 0, 1, 1])
    ]
    assert prepare_job(spec).labels == {"a": (("none", *ORDER),)}


@pytest.mark.parametrize(
    "statements", ["x ~ normal(b[g] - b[h], 1);", "for (n in 1:N) target += g[n] == h[n];"]
)
def test_columns_share_their_levels_without_a_size_variable(statements):
    text = f"""data {{ int N; array[N] int g, h; vector[N] x; }} parameters {{ vector[3] b; }}
        model {{ {statements} }}"""
    columns = {"g": ["a", "b"], "h": ["b", "c"], "x": [1, 2]}
    data = prepare_job(make_dataset_spec({"stan": text}, columns)).data
    assert (data["g"].tolist(), data["h"].tolist()) == ([1, 2], [2, 3])


@pytest.mark.parametrize("model", ORDINAL_MODELS)
@pytest.mark.parametrize(
    ("levels", "pointer", "expected"),
    [
        ({"gg": ORDER}, "/levels/gg", "did you mean 'g'"),
        ({"N": ["1", "2"]}, "/levels/N", "not a column"),
        ({"x": ["1", "2"]}, "/data/x/0", "not among its `levels`"),
        ({"g": [*ORDER, "low"]}, "/levels/g", "'low' is listed 2 times"),
        ({"g": ["low", "Medium", "high"]}, "/data/g/0", "not among its `levels`; did you mean 'Medium'"),
    ],
)
def test_invalid_levels_are_rejected(model, levels, pointer, expected):
    problem = get_validation_problem(make_inline_spec(model, levels=levels))
    assert problem.pointer == pointer
    assert expected in problem.detail


@pytest.mark.parametrize("key", ["Pain score", "Pain_score", "pain_score"])
def test_levels_name_a_column_by_its_header_or_its_name(key):
    spec = make_dataset_spec(
        {"priors": {"a[pain_score]": "flat"}}, {"Pain score": ORDER}, levels={key: ORDER}
    )
    assert prepare_job(spec).labels == {"a": (tuple(ORDER),)}


@pytest.mark.parametrize(
    "model", [make_program("a[2:J] ~ normal(a[1:J - 1], 1);"), make_compact_model("cumulative_sum(a)[g]")]
)
def test_dates_are_chronological_unless_day_and_month_are_ambiguous(make_spec, model):
    job = prepare_job(make_spec(model, DATES))
    assert job.data["g"].tolist() == [4, 1, 3, 2]
    assert job.labels["a"] == (("2025-12-30", "2025-12-31", "2026-01-01", "2026-06-01"),)
    ambiguous = {"g": ["1/2/2026", "2/1/2026", "3/1/2026"], "x": [1, 2, 3]}
    assert "month" in get_validation_problem(make_spec(model, ambiguous)).detail


def test_days_counts_from_1970(make_spec):
    derived = {"d": "days(g)", "by_date[g]": "days(g) - days('2026-01-01')", "late": "g >= '2026-01-02'"}
    values = evaluate_at_point(make_spec({"priors": {"m": "flat"}, "derived": derived}, DATES), {"m": 0})[1]
    assert values["d"].tolist() == [20605, 20452, 20454, 20453]
    assert (values["by_date"].tolist(), values["late"].tolist()) == ([-2, -1, 0, 151], [1, 0, 0, 0])
    assert "days(" in get_validation_problem(make_spec(make_compact_model("x * g"), DATES)).detail
    assert "not a column of dates" in get_validation_problem(make_spec(make_compact_model("days(g)"))).detail


NEW_ROW_MODELS = [
    {"priors": {"a[g]": "flat"}, "likelihood": {"x": "normal(a[g], 1)"}} | sections
    for sections in (
        {"derived": {"prediction": "normal_rng(a[new_g], 1)"}},
        {"derived": {"mean[g]": "2 * a", "prediction": "mean[new_g]"}},
        {"derived": {"mean": "2 * a", "prediction": "mean[new_g]"}},
        {"priors": {"a[g]": "flat", "prediction": "normal(a[new_g], 1)"}},
    )
]


@pytest.mark.parametrize(
    "model",
    [
        *NEW_ROW_MODELS,
        make_program("", data="array[4] int new_g;", outputs="vector[4] prediction = a[new_g];"),
        {
            "stan": """data { int N, J; array[N] int g; vector[N] x; array[4] int new_g; }
                parameters { vector[J] a; }
                transformed parameters { vector[N] mu; mu = a[g]; vector[4] prediction = a[new_g]; }
                model { x ~ normal(mu, 1); }"""
        },
    ],
)
def test_a_mistyped_label_of_a_new_row_is_rejected_with_the_nearest_level(make_spec, model):
    problem = get_validation_problem(make_spec(model, data={"new_g": ["low", "hihg", "low", "low"]}))
    assert problem.pointer == "/data/new_g/1"
    assert problem.detail.endswith("is 'hihg', which is not a level of 'g'; did you mean 'high'?")
    job = prepare_job(make_spec(model, data={"new_g": ["low", "medium", "low", "low"]}))
    assert [2, 3, 2, 2] in [array.tolist() for array in job.data.values()]


def test_new_rows_in_a_comparison_have_the_levels_of_the_fitted_column(make_spec):
    model = {
        "priors": {"b": "flat"},
        "likelihood": {"x": "normal(b * (g == 'high'), 1)"},
        "derived": {"prediction": "b * (new_g == 'high')"},
    }
    problem = get_validation_problem(make_spec(model, data={"new_g": ["high", "hihg"]}))
    assert problem.detail.endswith("is 'hihg', which is not a level of 'g'; did you mean 'high'?")
    for labels, expected in ((["low", "high"], [0, 2]), (["low"], [0])):
        values = evaluate_at_point(make_spec(model, data={"new_g": labels}), {"b": 2})[1]
        assert values["prediction"].tolist() == expected


def make_comparison_model(column):
    return {
        "priors": {"b": "flat"},
        "likelihood": {"x": "normal(b * (g == 'high'), 1)"},
        "derived": {"prediction": f"b * ({column} == 'high')"},
    }


@pytest.mark.parametrize(
    ("column", "label"), [("new_g", "hihg"), ("new_g", "H"), ("future", "hihg"), ("future", "HIGH")]
)
def test_a_mistyped_label_is_rejected_in_new_rows_of_the_fitted_length(make_spec, column, label):
    spec = make_spec(make_comparison_model(column), data={column: ["high", label, "low", "low"]})
    problem = get_validation_problem(spec)
    assert problem.pointer == f"/data/{column}/1"
    assert "not a level of 'g'" in problem.detail


@pytest.mark.parametrize(("label", "levels"), [("absent", {}), ("higher", {"other": ["high", "higher"]})])
def test_another_variable_of_the_fitted_length_keeps_its_labels(make_spec, label, levels):
    columns = COLUMNS | {"other": ["high", label, label, "high"]}
    spec = make_spec(make_comparison_model("other"), columns, levels=levels)
    assert evaluate_at_point(spec, {"b": 2})[1]["prediction"].tolist() == [2, 0, 0, 2]


def test_levels_add_a_level_to_a_numeric_column_that_keeps_its_values(make_spec):
    columns, levels = {"year": [2025, 2023, 2025], "x": [1, 2, 3]}, {"year": [2023, 2025, 2026]}
    model = {
        "priors": {"a[year]": "flat"},
        "likelihood": {"x": "normal(a[year], 1)"},
        "derived": {"prediction": "a[new_year]", "elapsed": "year - 2020"},
    }
    spec = make_spec(model, columns, data={"new_year": [2026, 2023]}, levels=levels)
    values = evaluate_at_point(spec, {"a": [4, 5, 6]})[1]
    assert (values["prediction"].tolist(), values["elapsed"].tolist()) == ([6, 4], [5, 3, 5])
    job = prepare_job(
        make_spec(make_program(""), {"g": columns["year"], "x": columns["x"]}, levels={"g": levels["year"]})
    )
    assert (job.data["g"].tolist(), job.labels["a"]) == ([2, 1, 2], (("2023", "2025", "2026"),))


def test_an_invalid_value_for_a_level_is_located_in_its_row():
    model, columns = {"priors": {"a[g]": "normal(0, x)"}}, {"g": ["b", "b", "a"], "x": [1, 1, -2]}
    problem = get_validation_problem(make_inline_spec(model, columns))
    assert (problem.pointer, problem.detail[:10]) == ("/data/x/2", "x[3] is -2")
    problem = get_validation_problem(make_dataset_spec(model, columns))
    assert problem.pointer == "/dataset"
    assert problem.detail.startswith("column 'x', row 4 of the file (data row 3), is -2, but")


@pytest.mark.parametrize(
    "model",
    [
        {"priors": {"a[3]": "flat"}, "log_density": "a[k]"},
        {"stan": "data { int N; array[N] int k; } parameters { vector[3] a; } model { target += a[k]; }"},
    ],
)
def test_an_out_of_range_index_in_a_dataset_names_its_cell(model):
    assert get_validation_problem(make_dataset_spec(model, {"k": [1, 9]})).detail == (
        "column 'k', row 3 of the file (data row 2): index k = 9 is out of range for 'a', which has size 3"
    )


def test_a_stored_spec_keeps_its_levels_after_the_dataset_is_deleted(service):
    dataset = service.http.post("/v1/datasets", content="g,unused,x\nhigh,b,3\nlow,a,1\n").json()
    likelihood = {"x": {"distribution": "normal(a[g], 0.01)", "weights": "x"}}
    model, levels = (
        {"priors": {"a[g]": "normal(2, 1)"}, "likelihood": likelihood},
        LEVELS | {"unused": ["b", "a"]},
    )
    job = service.run_job({"model": model, "dataset": dataset["id"], "levels": levels, "seed": 1})
    service.http.delete(f"/v1/datasets/{dataset['id']}")
    stored_spec, summary = service.read_json(job, "spec"), service.read_json(job, "summary")
    assert (stored_spec["model"], stored_spec["levels"]) == (model, levels)
    assert [(row["variable"], round(row["mean"])) for row in summary] == [
        (f"a[{label}]", mean) for mean, label in enumerate(ORDER, 1)
    ]
    assert service.read_json(service.run_job(stored_spec), "summary") == summary
