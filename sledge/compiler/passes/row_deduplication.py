"""Row deduplication: merges the iterations of a likelihood that read equal data into one weighted iteration.

One column (the response) may differ within a group if the log density is at most quadratic in it, as a
normal's is in its variate. The group then keeps the response's mean and sum of squared deviations, which is
exact.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sledge.density import Floats
from sledge.spec.compiler_limits import MAX_PRECOMPUTED_ELEMENTS

from ..ir.algebra import add_low_order_part, get_quadratic_coefficients, split_terms
from ..ir.buffers import copy_to_constant_buffer
from ..ir.expressions import (
    ZERO,
    Expr,
    InductionExpr,
    InductionVariable,
    LoadExpr,
    as_expr,
    get_affine_form,
    make_load,
    sum_exprs,
)
from ..ir.rewriting import make_rewriter, walk_nodes
from ..ir.statements import (
    TARGET,
    Body,
    ForStmt,
    Stmt,
    StoreStmt,
    collect_expressions,
    rewrite_expressions,
    transform_statements,
)

_MIN_ROWS = 48
_MIN_ROWS_PER_GROUP = 1.5
_SAMPLE_ROWS = 2000
"""The rows on which distinct values are counted to choose the response."""
_MAX_RESPONSE_MAGNITUDE, _MIN_RESPONSE_RANGE = 1e100, 1e-100
"""Beyond these, the squared deviations of a response or their coefficient may overflow or underflow."""
_MAX_MEAN_ERROR = 1e-10
"""The negligible rounding error of a group's mean, in units of the group's standard deviation."""


@dataclass(frozen=True)
class _DataColumn:
    """A load from constant data whose index is affine in the row and in any inner induction variables."""

    load: Expr
    inner_variables: list[InductionVariable]
    values: NDArray[Any]
    """A strided view with one leading axis for each inner variable, and the rows as the last axis."""

    def make_group_load(self, group_values: NDArray[Any], group_index: Expr) -> Expr:
        """Build the replacement for `load`. `group_values` is like `values`, with a row for each group."""
        index = ZERO
        for variable in self.inner_variables:
            index = index * variable.limit + variable.value
        return make_load(copy_to_constant_buffer(group_values), index * group_values.shape[-1] + group_index)


def deduplicate_rows(loop: ForStmt) -> Body:
    """Replace `loop` over rows with a weighted loop over groups of equal rows, if legal and profitable."""
    row_count = loop.trip_count.constant_int
    columns = _find_data_columns(loop) if row_count >= _MIN_ROWS and loop.outer_writes == {TARGET} else None
    if not columns:
        return (loop,)
    candidates = [
        column
        for column in columns
        if not column.inner_variables and _can_be_response(column.load, loop.body)
    ]
    response = max(candidates, key=lambda column: len(np.unique(column.values[:_SAMPLE_ROWS])), default=None)
    key_columns = [column for column in columns if column is not response]
    if (group_ids := _group_rows(key_columns, row_count)) is None:
        return (loop,)
    _, first_rows, group_sizes = np.unique(group_ids, return_index=True, return_counts=True)
    group = InductionVariable(as_expr(len(group_sizes)))

    def load_group_statistic(statistics: NDArray[Any]) -> Expr:
        return make_load(copy_to_constant_buffer(statistics.astype(np.float64)), group.value)

    replacements = {
        column.load: column.make_group_load(column.values[..., first_rows], group.value)
        for column in key_columns
    }
    weight, squared_deviations, mean_error = load_group_statistic(group_sizes), as_expr(0.0), None
    if response:
        means, mean_errors, deviation_sums = _summarize_response(response.values, group_ids, group_sizes)
        replacements[response.load] = load_group_statistic(means)
        squared_deviations = load_group_statistic(deviation_sums)
        mean_error = load_group_statistic(mean_errors) if mean_errors.any() else None

    def apply_weight(statement: Stmt) -> Body:
        if not isinstance(statement, StoreStmt):
            return (statement,)
        value = statement.value
        if response and mean_error is not None:
            value = add_low_order_part(value, response.load, mean_error)
        terms = [weight * term for term in split_terms(value)]
        coefficients = get_quadratic_coefficients(statement.value, response.load) if response else None
        terms += [squared_deviations * coefficient for coefficient in (coefficients or [])[2:]]
        return (replace(statement, value=sum_exprs(terms)),)

    body = transform_statements(loop.body, apply_weight, lambda statement: TARGET in statement.writes)
    return (ForStmt(group, group.limit, rewrite_expressions(body, make_rewriter(replacements.get))),)


def _summarize_response(
    values: NDArray[Any], group_ids: NDArray[np.intp], group_sizes: NDArray[np.intp]
) -> tuple[Floats, Floats, Floats]:
    """Return each group's rounded mean, the exact mean minus that, and its sum of squared deviations.

    The differences are all zero if they are negligible.
    """

    def compute_means(row_values: NDArray[Any]) -> Floats:
        return np.asarray(np.bincount(group_ids, row_values) / group_sizes)

    means = compute_means(values)
    # A second pass corrects the rounding error of the first.
    means += compute_means(values - means[group_ids])
    deviations = values - means[group_ids]
    mean_errors = compute_means(deviations)
    if (mean_errors**2 <= _MAX_MEAN_ERROR**2 * compute_means(deviations**2)).all():
        mean_errors[:] = 0
    deviation_sums = np.bincount(group_ids, (deviations - mean_errors[group_ids]) ** 2)
    return means, mean_errors, deviation_sums.astype(np.float64)


def _find_data_columns(loop: ForStmt) -> list[_DataColumn] | None:
    """Return the row loads of `loop`, or None if its index has another use or the columns are too large."""
    row_index, columns = loop.induction_variable.value, []
    for node in walk_nodes(collect_expressions(loop.body), lambda node: not _is_row_load(node, loop)):
        if node is row_index:
            return None
        if isinstance(node, LoadExpr) and _is_row_load(node, loop):
            coefficients, offset = get_affine_form(node.index)
            inner_variables = sorted(
                (
                    atom.variable
                    for atom in coefficients
                    if isinstance(atom, InductionExpr) and atom is not row_index
                ),
                key=lambda variable: variable.serial,
            )
            axes, contents = [*inner_variables, loop.induction_variable], node.buffer.contents
            assert contents is not None
            shape = [axis.limit.constant_int for axis in axes]
            strides = [contents.itemsize * coefficients[axis.value] for axis in axes]
            values = np.lib.stride_tricks.as_strided(contents[offset:], shape, strides)
            columns.append(_DataColumn(node, inner_variables, values))
    return columns if sum(column.values.size for column in columns) <= MAX_PRECOMPUTED_ELEMENTS else None


def _is_row_load(node: Expr, loop: ForStmt) -> bool:
    """Return whether `node` is an in-bounds load of constant data, affine in the index of `loop`."""
    if (
        not isinstance(node, LoadExpr)
        or not node.buffer.is_constant
        or not node.buffer.is_in_bounds(node.index)
    ):
        return False
    coefficients, _ = get_affine_form(node.index)
    return loop.induction_variable.value in coefficients and all(
        isinstance(atom, InductionExpr) and atom.variable.limit.is_constant for atom in coefficients
    )


def _can_be_response(load: Expr, body: Body) -> bool:
    """Return whether `load` is finite and only occurs in target terms that are at most quadratic in it."""
    if not abs(load.low) + abs(load.high) < _MAX_RESPONSE_MAGNITUDE or (
        0 < load.high - load.low < _MIN_RESPONSE_RANGE
    ):
        return False
    for statement in body:
        if isinstance(statement, StoreStmt) and statement.buffer is TARGET:
            if get_quadratic_coefficients(statement.value, load) is None:
                return False
        elif load in walk_nodes(collect_expressions([statement])):
            return False
    return True


def _group_rows(key_columns: list[_DataColumn], row_count: int) -> NDArray[np.intp] | None:
    """Return each row's zero-based group id, or None if there are too many groups to be profitable."""
    group_ids = np.zeros(row_count, np.intp)
    for column in key_columns:
        for inner_index in np.ndindex(column.values.shape[:-1]):
            levels, codes = np.unique(column.values[inner_index].view(np.int64), return_inverse=True)
            if len(levels) * _MIN_ROWS_PER_GROUP > row_count:
                return None
            groups, group_ids = np.unique(group_ids * len(levels) + codes, return_inverse=True)
            if len(groups) * _MIN_ROWS_PER_GROUP > row_count:
                return None
    return group_ids
