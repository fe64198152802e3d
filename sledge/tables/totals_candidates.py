"""Enumeration of the sets of rows that could be subtotals. Each generator is linear in the row count."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sledge.spec.datasets import MAX_INSPECTED_LEVELS

from .column_data import ColumnData, Floats, Ints
from .totals_evidence import DISTINCT_LABEL_FACTOR, estimate_sum_probability

_MIN_AFFIX_LENGTH = 2
_MAX_EXCESS_TRIVIAL_GROUPS = 10
_CHAIN_PENALTY = 10


class Subtotals(NamedTuple):
    """Increasing `rows`, each of which may total the rows between it and the previous one."""

    rows: Ints
    label_factor: float | None = None
    """The label factor, if the way in which the rows were selected determines it."""
    penalty: float = 1
    """A factor for the freedom that the selection had."""


def iter_subtotals(columns: Sequence[ColumnData], numbers: Sequence[Floats]) -> Iterator[Subtotals]:
    """Yield the candidate subtotals of a table. `numbers` are the values of its numeric `columns`."""
    row_count = len(numbers[0])
    last_rows = (row_count - 1, row_count - 2)  # The last subtotal may be followed by a grand total.
    for column in columns:
        if np.isnan(column.values[-2:]).any():
            yield Subtotals(np.flatnonzero(np.isnan(column.values)))
        # Subtotals that are found by their labels imply a label that repeats, or an empty one.
        if column.parse_error and not column.is_date and len(column.texts or ()) < row_count:
            if len(rows := _find_extended_labels(column)):
                yield Subtotals(rows, 3 * DISTINCT_LABEL_FACTOR)
            for value in set(column.values[-2:].tolist()):
                if len(rows := np.flatnonzero(column.values == value)) > 1:
                    yield Subtotals(rows)
    for values in numbers:
        for last_row in last_rows:
            if len(chain := _find_sum_chain(values, last_row)) > 1:
                yield Subtotals(np.array(chain), penalty=_CHAIN_PENALTY)


def iter_balanced_levels(columns: Sequence[ColumnData]) -> Iterator[Ints]:
    """Yield the matrix of row indices by level, for each text column whose levels have equally many rows."""
    for column in columns:
        level_count, row_count = len(column.texts or ()), len(column.values)
        is_label = column.parse_error and not column.is_date and not np.isnan(column.values).any()
        if is_label and 2 < level_count <= min(row_count // 2, MAX_INSPECTED_LEVELS):
            indices = column.values.astype(np.uint16)  # A stable sort of 16-bit integers is a radix sort.
            if (np.bincount(indices, minlength=level_count) * level_count == row_count).all():
                yield np.argsort(indices, kind="stable").reshape(level_count, -1)


def _find_extended_labels(column: ColumnData) -> Ints:
    """Return the rows whose label is the previous label plus a word, as in 'North' and 'North Total'."""
    assert column.texts is not None
    texts, rows = column.texts, np.flatnonzero(~np.isnan(column.values))
    indices = column.values[rows].astype(np.intp)
    lengths = np.fromiter(map(len, texts), np.int32, len(texts))
    # A subtotal's label is rare, so testing only labels that occur once bounds the work by the level count.
    is_unique = np.bincount(indices, minlength=len(texts)) == 1
    if not is_unique.any():
        return rows[:0]
    positions = np.flatnonzero(is_unique[indices[1:]] & (np.diff(lengths[indices]) >= _MIN_AFFIX_LENGTH)) + 1
    pairs = zip(indices[positions - 1].tolist(), indices[positions].tolist(), strict=True)
    is_extended = [_is_extension(texts[previous], texts[index]) for previous, index in pairs]
    extended_rows: Ints = rows[positions[np.array(is_extended, bool)]]
    return extended_rows


def _is_extension(label: str, longer: str) -> bool:
    """Return whether `longer` is `label` with words before or after it."""
    return (longer.startswith(label) and not longer[len(label)].isalnum()) or (
        longer.endswith(label) and not longer[-len(label) - 1].isalnum()
    )


def _find_sum_chain(values: Floats, last_row: int) -> list[int]:
    """Return the rows that split `values`, up to `last_row`, into groups that each end with their sum.

    Return no rows if there is no such split. A group with negative values is not searched.
    """
    chain: list[int] = []
    row = last_row
    # Stop early on a column that is mostly copies, or a repeated design such as the times 1, 2, 3.
    distinct_groups: set[tuple[float, float]] = set()
    while row > 0 and len(chain) <= 4 * len(distinct_groups) + _MAX_EXCESS_TRIVIAL_GROUPS:
        size = _find_group_size(values[:row], float(values[row]))
        if not size:
            return []
        chain.append(row)
        if np.count_nonzero(values[row - size : row]) > 1:
            distinct_groups.add((values[row - 1], values[row]))
        row -= size + 1
    return chain[::-1] if row == -1 else []


def _find_group_size(values: Floats, total: float) -> int:
    """Return how many of the last `values` add up to `total`, or 0 if none do."""
    window = 16
    while 0 < total < np.inf:
        terms = np.where(np.isfinite(values[-window:]), values[-window:], 0)[::-1]
        sums = terms.cumsum()
        if sums[-1] > 1.01 * total or window >= len(values) or terms.min() < 0:
            size = len(sums) - int(abs(sums - total)[::-1].argmin())
            return (
                size if estimate_sum_probability(total, terms[:size][::-1], sums[size - 1]) is not None else 0
            )
        window *= 8
    return 0
