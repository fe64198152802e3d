"""The generalized linear model (`_glm`) functions, defined in terms of the ordinary distributions.

Lazy vectors already fuse the linear predictor into the density's loop, so no specialized implementation is
needed.
"""

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr
from ...ir.values import Value, make_vector, materialize_value, require_same_size
from ..broadcasting import BroadcastArguments
from ..linalg.products import multiply_matrix_vector
from ..registry import builtin, call_builtin
from ..views import transpose_value
from .categorical import categorical_logit_lpmf


def _build_linear_predictor(builder: IrBuilder, x: Value, intercept: Value, coefficients: Value) -> Value:
    """Return `x` * `coefficients` + `intercept`."""
    return call_builtin(builder, "add", call_builtin(builder, "multiply", x, coefficients), intercept)


def _register_glm(
    name: str, density_name: str, leading_parameters: str, trailing_parameters: str = ""
) -> None:
    """Register `name` as the built-in `density_name` applied to a linear predictor.

    `leading_parameters` and `trailing_parameters` are the signature patterns around the design matrix,
    intercept and coefficients.
    """
    predictor_index = leading_parameters.count(",") + 1

    @builtin(
        name, f"{leading_parameters}, matrix|row_vector, scalar|vector, vector{trailing_parameters} -> real"
    )
    def emit_call(builder: IrBuilder, *arguments: Value) -> Value:
        predictor = _build_linear_predictor(builder, *arguments[predictor_index : predictor_index + 3])
        return call_builtin(
            builder, density_name, *arguments[:predictor_index], predictor, *arguments[predictor_index + 3 :]
        )


_register_glm("normal_id_glm_lpdf", "normal_lpdf", "scalar|vector", ", scalar|vector")
_register_glm("bernoulli_logit_glm_lpmf", "bernoulli_logit_lpmf", "ints")
_register_glm("binomial_logit_glm_lpmf", "binomial_logit_lpmf", "ints, ints")
_register_glm("poisson_log_glm_lpmf", "poisson_log_lpmf", "ints")
_register_glm("neg_binomial_2_log_glm_lpmf", "neg_binomial_2_log_lpmf", "ints", ", scalar|vector")

builtin("bernoulli_logit_glm_rng", "matrix|row_vector, vector, vector -> int[]")(
    lambda builder, *arguments: call_builtin(
        builder, "bernoulli_logit_rng", _build_linear_predictor(builder, *arguments)
    )
)
builtin("ordered_logistic_glm_lpmf", "ints, matrix|row_vector, vector, vector -> real")(
    lambda builder, y, x, coefficients, cutpoints: call_builtin(
        builder, "ordered_logistic_lpmf", y, call_builtin(builder, "multiply", x, coefficients), cutpoints
    )
)


@builtin("categorical_logit_glm_lpmf", "ints, matrix|row_vector, vector, matrix -> real")
def _categorical_logit_glm_lpmf(
    builder: IrBuilder, y: Value, x: Value, intercepts: Value, coefficients: Value
) -> Expr:
    name = "categorical_logit_glm"
    category_count = require_same_size(builder, name, intercepts.shape[0], coefficients.shape[1])
    intercepts = materialize_value(builder, intercepts)
    coefficients = materialize_value(builder, coefficients)

    def emit_term(outcome: Value, row: Value) -> Expr:
        effects = multiply_matrix_vector(builder, transpose_value(coefficients), row)
        return categorical_logit_lpmf(
            builder, outcome, make_vector(category_count, lambda k: intercepts.at(k) + effects.at(k))
        )

    return BroadcastArguments(builder, name, [y, x], [0, 1]).emit_sum(emit_term)
