"""How the functions that take whole containers treat axes: which they keep, pair, or read by position."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError

from .data_inference import DataTypeInference
from .terms import UNKNOWN_AXIS, Axis, Term, require_level_order, unify_axes

COVARIANCE_FUNCTIONS = (
    *("gp_exp_quad_cov", "gp_exponential_cov", "gp_matern32_cov", "gp_matern52_cov", "gp_periodic_cov"),
    *("gp_dot_prod_cov", "cov_exp_quad"),
)
_AXIS_PRESERVING = (
    *("softmax", "log_softmax", "cumulative_sum", "to_vector", "to_row_vector", "to_array_1d", "inverse"),
    *("inverse_spd", "cholesky_decompose", "multiply_lower_tri_self_transpose", "quad_form_diag", "add_diag"),
)
PER_LEVEL_FUNCTIONS = (*COVARIANCE_FUNCTIONS, *_AXIS_PRESERVING, "diag_matrix")
"""In the entry of `a[county]`, a column in their arguments has one value for each county."""

_POSITIONAL_DIMENSIONS = {
    **dict.fromkeys(("cumulative_sum", "head", "tail", "segment", "reverse", "rank", "row"), (0,)),
    **dict.fromkeys(("sort_indices_asc", "sort_indices_desc"), (0,)),
    **dict.fromkeys(("block", "sub_col", "sub_row"), (0, 1)),
    "col": (1,),
}
"""The dimensions of the first argument that each function reads by position."""
_SEQUENCE_PREFIXES = ("linspaced_", "sort_", "one_hot_")
"""The functions whose result's elements differ by their position."""
_PAIRING_PREFIXES = (
    *("dot_product", "distance", "squared_distance", "quad_form", "trace_quad_form", "log_mix", "add_diag"),
    *("diag_pre_", "diag_post_", "mdivide_", "multi_normal", "multi_student_t", "rows_dot", "columns_dot"),
)
"""The functions that pair the elements of different arguments."""


def check_argument_axes(call: ast.Call, terms: Sequence[Term], inference: DataTypeInference) -> None:
    """Raise CompileError if `call` reads levels by position, or pairs them with values in another order."""
    for dimension, axis in enumerate(terms[0].axes if terms else ()):
        if dimension in _POSITIONAL_DIMENSIONS.get(call.name, ()):
            require_level_order(call.location, axis, f"'{call.name}' reads values by position")
    if call.name.startswith(_PAIRING_PREFIXES):
        check_paired_axes(call.location, terms, inference)


def check_paired_axes(location: ast.Location, terms: Sequence[Term], inference: DataTypeInference) -> None:
    """Raise CompileError if the levels of one of `terms` may be misaligned with the elements of another."""
    for term, other in permutations(terms, 2):
        for axis in term.axes:
            is_ambiguous = any(own.group != axis.group and own.length == axis.length for own in term.axes)
            is_shared = any(candidate.group == axis.group for candidate in other.axes)
            if axis.labels is None or is_ambiguous or is_shared or other.is_uniform:
                continue
            for candidate in other.axes:
                if candidate.length == axis.length != 1 or (candidate.is_sequence and not candidate.length):
                    _check_alignment(location, axis, candidate, inference)


def infer_result_axes(name: str, terms: Sequence[Term], rank: int) -> tuple[Axis, ...]:
    """Return the `rank` axes of the result of the function `name` on `terms`."""
    if name in COVARIANCE_FUNCTIONS:
        return terms[0].axes[0], (terms[1].axes or terms[0].axes)[0]
    if name == "diag_matrix":
        return terms[0].axes * 2
    if name == "mdivide_left":
        return terms[0].axes[1], *terms[1].axes[1:]
    if name == "divide":
        return *terms[0].axes[:-1], terms[1].axes[0]
    if name in _AXIS_PRESERVING and rank == len(terms[0].axes):
        is_cumulative = name == "cumulative_sum"
        return tuple(
            replace(axis, is_sequence=True) if is_cumulative and not axis.group else axis
            for axis in terms[0].axes
        )
    is_sequence = name.startswith(_SEQUENCE_PREFIXES) or any(map(_is_positional, terms))
    return (replace(UNKNOWN_AXIS, is_sequence=is_sequence),) * rank


def _is_positional(term: Term) -> bool:
    """Return whether the elements of `term` are a sequence, or data that were listed in some order."""
    is_listed = term.is_data and not term.is_uniform
    return any(axis.is_sequence or (is_listed and axis.size and not axis.group) for axis in term.axes)


def _check_alignment(location: ast.Location, levels: Axis, other: Axis, inference: DataTypeInference) -> None:
    """Raise CompileError unless the elements along `other` are known to be in the order of `levels`."""
    assert levels.group
    if other.group:
        unify_axes(location, levels, other)
    elif inference.get_shape(levels.group) != (other.length,):
        require_level_order(location, levels, "its levels are paired with a list by position")
    elif not inference.are_rows_in_level_order(levels.group):
        detail = (
            f"values by level of '{levels.group}' are paired with values by row, which are in another order; "
            f"index by the column, as in 'a[{levels.group}]', or use the columns in an entry with that key"
        )
        raise CompileError(location, detail)
