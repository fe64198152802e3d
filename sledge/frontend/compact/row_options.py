"""Validation of the options of a likelihood object: `where`, `weights` and the censoring conditions."""

import math
from collections.abc import Mapping

import numpy as np

from sledge.errors import format_number
from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.types import REAL

from .data_inference import DataTypeInference
from .entries import RowOption
from .nodes import GENERATED, make_infix, make_number, make_prefix
from .operations import OperationTranslator
from .terms import Term, collect_temporaries, prepend_temporaries


def check_option_forms(options: Mapping[RowOption, Term], *, has_rows: bool) -> None:
    """Require each of `options` to be data: a scalar, or a column if the likelihood's key `has_rows`."""
    for name, option in options.items():
        if not option.is_data:
            raise CompileError(option.expression.location, f"`{name}` can depend only on data")
        if len(option.axes) > has_rows:
            expected = (
                "a number or a column" if has_rows else "a single number, as the key is one observation"
            )
            raise CompileError(option.expression.location, f"`{name}` must be {expected}")


def add_option_checks(
    location: ast.Location, options: Mapping[RowOption, Term], operations: OperationTranslator
) -> None:
    """Reject invalid values of `options`: at once for a plain variable, and otherwise in `transformed data`.

    Rows that `where` excludes are not checked.
    """
    vectorizer = operations.vectorizer
    loop, row_terms = vectorizer.split_rows(location, list(options.values()), [REAL] * len(options))
    rows = dict(zip(options, row_terms, strict=True))
    prefix: list[str | ast.Expression] = ["in row ", loop.index, ", "] if loop else []
    where = rows.get("where")
    checks: list[ast.Statement] = []

    def reject_if(is_invalid: ast.Expression, *parts: str | ast.Expression, is_filtered: bool) -> None:
        if where and is_filtered:
            is_invalid = make_infix("&&", where.to_condition(), is_invalid)
        rejection = ast.MessageStatement(GENERATED, "reject", [*prefix, *parts])
        checks.append(ast.If(GENERATED, is_invalid, rejection, None))

    for name, row in rows.items():
        is_filtered = bool(where) and name != "where"
        if not (row.is_condition or _check_variable(name, options[name], operations.inference, is_filtered)):
            parts = f"`{name}` is ", row.expression, f", but must be {_describe_domain(name)}"
            reject_if(
                make_prefix("!", _make_domain_test(name, row.expression)), *parts, is_filtered=is_filtered
            )
    if (right := rows.get("right_censored")) and (left := rows.get("left_censored")):
        is_both = make_infix("&&", right.to_condition(), left.to_condition())
        reject_if(is_both, "`right_censored` and `left_censored` are both true", is_filtered=True)
    if checks:
        block = ast.Block(GENERATED, checks)
        statement = loop.wrap_statement(block) if loop else block
        vectorizer.add_data_statement(prepend_temporaries(collect_temporaries(row_terms), statement))


def may_have_zero_weights(weights: Term, inference: DataTypeInference) -> bool:
    """Return False only if `weights` is a data variable with no zero."""
    values = inference.get_variable_numbers(weights.expression)
    return values is None or not values.all()


def _check_variable(name: RowOption, option: Term, inference: DataTypeInference, is_filtered: bool) -> bool:
    """Return whether `option` is a data variable whose values are all valid for the option `name`.

    Raise InvalidJobError for an invalid one, unless `is_filtered`, since its row may then be excluded.
    """
    if (values := inference.get_variable_numbers(option.expression)) is None:
        return False
    is_valid = np.isfinite(values) & (values >= 0) if name == "weights" else np.isin(values, (0, 1))
    if is_valid.all() or is_filtered:
        return bool(is_valid.all())
    assert inference.input_data and isinstance(option.expression, ast.Name)
    index = tuple(map(int, np.unravel_index(is_valid.argmin(), values.shape)))
    reason = f"is {format_number(values[index])}, but `{name}` must be {_describe_domain(name)}"
    raise inference.input_data.make_element_error(option.expression.name, index, reason)


def _describe_domain(name: RowOption) -> str:
    return "finite and non-negative" if name == "weights" else "0 or 1, such as the result of a comparison"


def _make_domain_test(name: RowOption, value: ast.Expression) -> ast.Expression:
    if name == "weights":
        is_finite = make_infix("<", value, make_number(math.inf))
        return make_infix("&&", make_infix(">=", value, make_number(0)), is_finite)
    return make_infix("||", make_infix("==", value, make_number(0)), make_infix("==", value, make_number(1)))
