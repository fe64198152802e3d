"""Each optimization pass changes the IR as specified, and preserves the log density and its gradient."""

import re
from inspect import cleandoc

import numpy as np
import pytest
from scipy import stats

from sledge.compiler.passes.pass_manager import LOOP_VECTORIZATION
from tests.compiler import pass_cases
from tests.compiler.pass_cases import PASS_CASES
from tests.compiler.programs import DATA, PROGRAMS
from tests.compiler.support import (
    ALL_PASSES,
    assert_gradient_matches_finite_differences,
    assert_same_density,
    compile_model,
    sample_positions,
)


def compile_and_print_ir(source, skip):
    """Compile `source` without the passes in `skip`. Return the model and the final IR of its density."""
    snapshots = []
    model = compile_model(source, pass_cases.DATA, value=True, skip=skip, ir_observer=snapshots.append)
    (final,) = (
        snapshot for snapshot in snapshots if (snapshot.function, snapshot.stage) == ("value", "codegen")
    )
    _, text, _ = final.format_bodies()
    # The vector width depends on the host processor.
    return model, "\n" + re.sub(r"vectorized\(\d+\)", "vectorized(WIDTH)", text)


def normalize_excerpt(excerpt):
    """Dedent `excerpt` and enclose it in newlines, so that it matches only whole lines of the IR."""
    return f"\n{cleandoc(excerpt).strip()}\n"


def test_every_pass_has_an_ir_test():
    assert PASS_CASES.keys() == ALL_PASSES


@pytest.mark.parametrize("pass_name", PASS_CASES)
def test_pass_rewrites_printed_ir_and_preserves_density(pass_name):
    """A pass that does nothing fails here, because its two compilations then print the same IR."""
    case = PASS_CASES[pass_name]
    # The other passes' cases are not vectorized, so that their IR is the same on every processor.
    always_skipped = {LOOP_VECTORIZATION} - {pass_name}
    model, ir_with_pass = compile_and_print_ir(case.source, always_skipped)
    model_without_pass, ir_without_pass = compile_and_print_ir(case.source, always_skipped | {pass_name})
    added, removed = normalize_excerpt(case.with_pass), normalize_excerpt(case.without_pass)
    assert added in ir_with_pass, ir_with_pass
    assert added not in ir_without_pass
    assert removed in ir_without_pass, ir_without_pass
    assert removed not in ir_with_pass
    assert_same_density(model, model_without_pass, sample_positions(model)[0])


# For each pass, a realistic model whose estimated operation count it must reduce.
OPERATION_COUNT_CASES = {
    "loop_vectorization": "logistic",
    "loop_unrolling": "two_components",
    "store_forwarding": "local_copy_of_data",
    "reduction_fusion": "centered_predictors",
    "loop_fusion": "groups",
    "licm_effects": "regression",
    "licm_expressions": "logistic",
    "licm_statements": "loop_invariant_statements",
    "partial_evaluation_statements": "sufficient_statistics",
    "partial_evaluation_terms": "binomial_trials",
    "sufficient_statistics": "sufficient_statistics",
    "loop_versioning": "rare_branches",
    "row_deduplication": "repeated_rows",
    "qr_reduction": "regression",
    "lookup_tables": "mixture",
    "partial_evaluation_expressions": "item_response",
}


def test_every_pass_has_a_realistic_model():
    assert {*OPERATION_COUNT_CASES, "predictive_commoning"} == ALL_PASSES


@pytest.mark.parametrize(("pass_name", "program_name"), OPERATION_COUNT_CASES.items())
def test_pass_reduces_operation_count_and_preserves_density(pass_name, program_name):
    model = compile_model(PROGRAMS[program_name], DATA)
    model_without_pass = compile_model(PROGRAMS[program_name], DATA, skip={pass_name})
    assert_same_density(model, model_without_pass, sample_positions(model)[0])
    assert model.density.operation_count < model_without_pass.density.operation_count


RECURRENCE_STEPS = [
    "z[t] = a * z[t - 1] + y[t];",
    "z[t] = a * z[t - 1] + b * sin(z[t - 2]) + y[t];",
    "z[t] += a * z[t - 1]; z[t] = tanh(z[t]) + b * z[t - 1];",
    "z[t - 1] = a * z[t - 1]; z[t] = sin(z[t - 1]) + b * z[t - 2];",
    "z[t] = a * z[t - 1]; if (y[t] > 1) z[t] = b; target += 0.01 * z[t - 1];",
    "z[t] = a * z[t - 1]; z[group[t]] = b * z[t];",
    "if (z[t - 1] > a) target += b; z[t] = a * z[t - 1] + y[t];",
    "z[N + 3 - t] = a * z[N + 2 - t] + b;",
]


@pytest.mark.parametrize("length", [0, 3, 40])
@pytest.mark.parametrize("step", RECURRENCE_STEPS)
def test_predictive_commoning_preserves_density_and_gradient(step, length):
    """This pass reduces load latency, so it has no effect on the operation count."""
    source = f"""data {{ int N; int T; vector[N] y; array[N] int group; }} parameters {{ real a; real b; }}
                 model {{ vector[N] z = b * y; for (t in 3:T) {{ {step} }} y ~ normal(z + a, 1); }}"""
    model, model_without_pass = (
        compile_model(source, DATA | {"T": length}, skip=skip) for skip in ((), {"predictive_commoning"})
    )
    position = sample_positions(model)[0]
    assert_same_density(model, model_without_pass, position)
    assert_gradient_matches_finite_differences(model, position)


@pytest.mark.parametrize("repeats", [1, 50])
def test_qr_reduction_is_accurate_on_ill_conditioned_data(repeats):
    """Near the optimum the residual sum of squares is 1e-18 of y'y, so X'X would lose every digit of it."""
    rng = np.random.default_rng(0)
    first_column = 1e6 + rng.normal(size=10_000 // repeats)
    x = np.column_stack(
        [
            first_column,
            first_column + 1e-4 * rng.normal(size=len(first_column)),
            1e-7 * rng.normal(size=len(first_column)),
        ]
    )
    x, coefficients = np.tile(x, (repeats, 1)), np.array([3.0, -2.0, 1e6])
    data = {"N": len(x), "X": x, "y": x @ coefficients + 1e-3 * rng.normal(size=len(x))}
    source = """data { int N; matrix[N, 3] X; vector[N] y; } parameters { vector[3] b; real<lower=0> s; }
                model { y ~ normal(X * b, s); }"""
    model, unoptimized = compile_model(source, data), compile_model(source, data, skip=ALL_PASSES)
    assert model.density.operation_count * 100 < unoptimized.density.operation_count
    position = np.array([coefficients[0] + 1e-9, *coefficients[1:], np.log(1e-3)])
    residuals = data["y"].astype(np.longdouble) - x.astype(np.longdouble) @ position[:3]
    exact = stats.norm.logpdf(residuals.astype(float), scale=1e-3).sum() + position[3]
    assert model.evaluate_log_density(position)[0] == pytest.approx(exact, abs=0.05)
    assert_same_density(model, unoptimized, position, tolerance=1e-5)
