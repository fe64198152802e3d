"""Estimates of the probability that a row of ordinary data looks like a total, from its values and labels.

These are order-of-magnitude estimates. `tests/tables/test_totals.py` measures the resulting error rates.
"""

import math
import re
import sys
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from sledge.spec.datasets import SAMPLED_ROWS

from .column_data import Bools, ColumnData, Floats, Ints
from .date_layouts import WEEKDAY_PATTERN, get_month_number
from .summary_labels import is_summary_label

DISTINCT_LABEL_FACTOR = 0.003
"""The label factor of a row whose label is empty, or is unlike the uniform labels of the other rows."""

_UNLABELED_FACTOR = 100.0
_ORDINARY_LABEL_FACTOR = 1000.0
_EMPTY_NUMBER_FACTOR = 0.03
_EXACT_MEAN_PENALTY = 28
_ROUNDED_MEAN_PENALTY = 100
_MINORITY_PENALTY = 4
_RELATIVE_PRECISION = 1e-6
_MAX_SPREAD_TERMS = 10_000


def estimate_sum_probability(
    total: float, terms: Floats, expected: float, *, is_approximate: bool = False
) -> float | None:
    """Return the probability that a data value is as close as `total` to `expected`, the sum of `terms`.

    Return None if they differ by more than rounding or, with `is_approximate`, by more than 10%.
    """
    error = abs(total - expected)
    if not error <= 0.1 * abs(expected) + 1e-9 < math.inf:
        return None
    largest = float(max(terms.max(), -terms.min()))
    resolution = max(_get_resolution(terms), 1e-15 * largest, sys.float_info.min)
    term_count = np.count_nonzero(terms)
    rounding = max(_get_resolution(np.array([total])) / 2, resolution * (0.5 + 0.9 * math.sqrt(term_count)))
    tolerance = max(min(rounding, 0.01 * abs(expected)), _RELATIVE_PRECISION * max(largest, abs(expected)))
    if error > tolerance and not (is_approximate and abs(expected) >= 3 * largest):
        return None
    is_copy = term_count < 2 or total == largest
    if is_copy or (len(terms) > 2 and terms[-1] == 2 * terms[-2] and total == 2 * terms[-1]):
        return 1.0  # A copy of one value, or a series that doubles.
    if term_count == 2:  # 100 + 200 = 300 is as likely as 1 + 2 = 3.
        resolution *= max(math.gcd(*(round(term / resolution) for term in terms[terms != 0].tolist())), 1)
    # An exchangeable value is the largest with probability 1 / (n + 1); beyond that, assume a power law.
    scale = max(abs(expected), largest)
    tail = (largest / scale) ** 2 / (len(terms) + 1) if scale > largest else 1.0
    return min(tail * 2 * (2 * error + resolution) / scale, 1.0)


def estimate_mean_probability(mean: float, terms: Floats, expected: float) -> float | None:
    """Return the probability that a data value is as close as `mean` to `expected`, the mean of `terms`.

    Return None if they differ by more than rounding. A penalty applies, since the mean is a typical value.
    """
    error = abs(mean - expected)
    precision = 1e-9 * abs(mean)
    resolution = 1.0
    for values in (np.array([mean]), terms):
        resolution = min(resolution, _get_resolution(values))
        if error > resolution / 2 + precision:
            return None
    if not (spread := float(terms[:: len(terms) // _MAX_SPREAD_TERMS + 1].std())) > precision:
        return 1.0
    penalty = _EXACT_MEAN_PENALTY / min(len(terms), 10) if error <= precision else _ROUNDED_MEAN_PENALTY
    return min(penalty * max(resolution, precision) / (2.5 * spread), 1.0)


def combine_column_probabilities(probabilities: Sequence[float | None]) -> float:
    """Return the probability of the best matches of one row, given the number of columns that were tried.

    None is a column that does not match. Further matches count half, because columns are often correlated.
    """
    matches = sorted(probability for probability in probabilities if probability is not None)
    if not matches:
        return math.inf
    informative = [probability for probability in matches if probability < 1]
    mismatch_count = len(probabilities) - len(matches)
    combined = 1.0
    for rank, probability in enumerate(informative, 1):
        factor = probability * (len(informative) + mismatch_count) / rank
        combined *= factor if rank == 1 else min(math.sqrt(factor), 1.0)
    return combined * (_MINORITY_PENALTY if mismatch_count >= max(len(informative), 1) else 1)


def estimate_label_factor(columns: Sequence[ColumnData], rows: Ints, is_data: Bools) -> float:
    """Return the factor by which the labels of `rows` change the probability that they are data.

    The factor is below 1 if a label sets them apart, and far above 1 if they resemble the `is_data` rows.
    """
    factors = []
    for index, column in enumerate(columns):
        is_label = column.texts is not None and not column.has_numeric_type
        data_values = column.values[is_data]
        if np.isnan(column.values[rows]).all() and not np.isnan(data_values).any():
            factors.append(DISTINCT_LABEL_FACTOR if is_label or index == 0 else _EMPTY_NUMBER_FACTOR)
        elif is_label:
            factors.append(_estimate_text_factor(column, rows, data_values[~np.isnan(data_values)]))
    return min(factors, default=_UNLABELED_FACTOR)


def _estimate_text_factor(column: ColumnData, rows: Ints, data_values: Floats) -> float:
    """Return the label factor of `rows` in one text `column`, whose other rows have `data_values`."""
    assert column.texts is not None
    values = column.values[rows]
    counts = np.bincount(data_values.astype(np.intp), minlength=len(column.texts))
    if column.is_date or np.isnan(values).any() or counts[values.astype(np.intp)].any():
        return _ORDINARY_LABEL_FACTOR
    if column.is_mostly_numeric and column.parse_error and column.parse_error.row in rows:
        return DISTINCT_LABEL_FACTOR
    if all(is_summary_label(column.texts[int(value)]) for value in values[:SAMPLED_ROWS]):
        return DISTINCT_LABEL_FACTOR
    data_shapes = [_get_label_shape(column.texts[index]) for index in np.flatnonzero(counts)[:SAMPLED_ROWS]]
    if any(_get_label_shape(column.texts[int(value)]) in data_shapes for value in values[:SAMPLED_ROWS]):
        return _ORDINARY_LABEL_FACTOR
    if len(data_shapes) > 1 and len(set(data_shapes)) == 1:
        return DISTINCT_LABEL_FACTOR
    # The Good-Turing estimate of the probability of a new label.
    return (np.count_nonzero(counts == 1) + 0.5) / (len(data_values) + 0.5) if len(rows) == 1 else 1.0


def _get_label_shape(label: str) -> str:
    """Replace the parts of `label` that enumerate rows, so that 'site 9' and 'site 10' compare equal."""
    if get_month_number(label) or re.fullmatch(WEEKDAY_PATTERN, label, re.IGNORECASE):
        return "calendar name"
    if re.fullmatch("[A-Z]{2,3}", label):
        return "A" * len(label)
    return re.sub(r"(?<![^\W\d_])[a-zA-Z](?![^\W\d_])", "a", re.sub(r"-?[0-9]+([.,][0-9]+)*", "0", label))


def _get_resolution(values: Floats) -> float:
    """Return the unit of the last decimal that the first `values` use: 0.01 for 2.25, and 1 for 300."""
    exponents = (Decimal(f"{value:.15g}").as_tuple().exponent for value in values[:20].tolist())
    return 10.0 ** min(0, *map(int, exponents))
