"""Detection of rows that are the sum or mean of other rows, which would otherwise be fitted as data.

A row is a total if its values match and a coincidence is improbable. Labels change that probability by how
they differ from the labels of the other rows, and a word such as Total decides a weak match. No label makes a
total of a row whose values do not match.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from .column_data import ColumnData, Floats, Ints
from .summary_labels import is_median_label, is_statistic_label, is_summary_label
from .totals_candidates import Subtotals, iter_balanced_levels, iter_subtotals
from .totals_evidence import (
    DISTINCT_LABEL_FACTOR,
    combine_column_probabilities,
    estimate_label_factor,
    estimate_mean_probability,
    estimate_sum_probability,
)

_TOTAL_THRESHOLD = 0.003
"""Rows are totals if the probability of a coincidence is below this."""
_LAST_ROW_FACTOR = 0.15
"""The label factor of a new name in the last row, where totals are most common."""
_SUSPICION_THRESHOLD = 0.08
"""A match below this gets a note. The column 1, 2, 3 is just above it."""
_MAX_VALUE_PROBABILITY = 0.5
"""No label makes a total of a row whose values are this likely to match by chance."""
_MAX_NUMERIC_COLUMNS = 32
_MAX_TEXT_COLUMNS = 8
_MAX_FOOTER_ROWS = 5
_MAX_LABELED_FOOTER_ROWS = 10
_INNER_FOOTER_PENALTY = 10
_HIERARCHY_PENALTY = 300
_REPEATED_GROUP_PENALTY = 2
_MAX_SCORED_GROUPS = 20


@dataclass(frozen=True)
class Totals:
    """Rows, in increasing order, whose values match the sums or means of other rows."""

    rows: Ints
    probability: float
    """The estimated probability that the match is a coincidence."""
    is_complete: bool = True
    """False if the table has other summary rows that could not be identified."""
    has_matching_values: bool = True
    """False for a row that only its label suggests, which is never significant."""

    @property
    def is_significant(self) -> bool:
        return self.probability < _TOTAL_THRESHOLD


def find_totals(
    columns: Sequence[ColumnData], *, verify_all: bool = False, has_dropped_totals: bool = False
) -> Totals | None:
    """Return the first significant totals of `columns`, or else the most suspicious ones, or None.

    Subtotals are scored by their first groups. With `verify_all`, `is_complete` covers every group.
    With `has_dropped_totals`, being last is no evidence against a row.
    """
    numeric_columns = [column for column in columns if column.texts is None or column.has_numeric_type]
    text_columns = [column for column in columns if column.texts is not None and not column.has_numeric_type]
    if not numeric_columns or len(columns[0].values) < 2:
        return None
    inspected = set(map(id, numeric_columns[:_MAX_NUMERIC_COLUMNS] + text_columns[:_MAX_TEXT_COLUMNS]))
    table = _TotalsSearch([column for column in columns if id(column) in inspected], verify_all)
    suspects = []
    with np.errstate(all="ignore"):
        for totals in table.iter_matches(1.0 if has_dropped_totals else _LAST_ROW_FACTOR):
            if totals.is_significant:
                return totals
            if totals.probability < _SUSPICION_THRESHOLD:
                suspects.append(totals)
    return min(suspects, key=lambda totals: totals.probability, default=None)


class _TotalsSearch:
    """Scores the candidate totals of the table with `columns`."""

    def __init__(self, columns: Sequence[ColumnData], verify_all: bool) -> None:
        self._columns, self._verify_all = columns, verify_all
        self._row_count = len(columns[0].values)
        self._numbers = [
            _get_numbers(column) for column in columns if column.texts is None or column.has_numeric_type
        ]

    def iter_matches(self, last_row_factor: float) -> Iterator[Totals]:
        """Yield the matches that values suggest, and then those that labels suggest."""
        if self._row_count > 2:
            yield from self._iter_value_matches(last_row_factor)
        yield from self._iter_labeled_rows()

    def _iter_value_matches(self, last_row_factor: float) -> Iterator[Totals]:
        """Yield subtotals below, above and apart from their groups, then totals of the whole table."""
        yield from self._iter_subtotals()
        reversed_search = _TotalsSearch(list(map(_reverse_rows, self._columns)), self._verify_all)
        for totals in reversed_search._iter_subtotals():
            yield replace(totals, rows=self._row_count - 1 - totals.rows[::-1])
        yield from self._iter_margins()
        yield from self._iter_footers(last_row_factor)
        yield from self._iter_largest_rows()

    def _iter_subtotals(self) -> Iterator[Totals]:
        for subtotals in iter_subtotals(self._columns, self._numbers):
            if totals := self._score_subtotals(subtotals):
                yield totals

    def _score_subtotals(self, subtotals: Subtotals) -> Totals | None:
        """Score `subtotals`, each of which follows its group."""
        rows = subtotals.rows
        starts = np.append(0, rows[:-1] + 1)
        # A candidate directly below another is a total of a higher level, and has no group of its own.
        has_group = rows > starts
        if not has_group[0] or (has_group.sum() < 2 and subtotals.label_factor is None):
            return None
        pairs = zip(starts[has_group], rows[has_group], strict=True)
        totals = self._score_groups(rows, ((row, slice(start, row)) for start, row in pairs))
        if totals is None:
            return None
        factor = subtotals.label_factor or self._estimate_label_factor(rows, rows[-1])
        return replace(totals, probability=totals.probability * factor * subtotals.penalty)

    def _iter_margins(self) -> Iterator[Totals]:
        """Yield a level of a text column whose k-th row totals the k-th rows of all other levels."""
        for rows_by_level in iter_balanced_levels(self._columns):
            largest_levels = (int(numbers[rows_by_level[:, 0]].argmax()) for numbers in self._numbers)
            for level in sorted({len(rows_by_level) - 1, *largest_levels}):
                rows = rows_by_level[level]
                groups = ((group[level], np.delete(group, level)) for group in rows_by_level.T)
                # In a balanced table, the middle level of any evenly spaced column is the mean of the others.
                if totals := self._score_groups(rows, groups, allows_mean=False):
                    factor = self._estimate_label_factor(rows, self._row_count) * len(rows_by_level)
                    yield replace(totals, probability=totals.probability * factor)

    def _score_groups(
        self, rows: Ints, groups: Iterator[tuple[int, slice | Ints]], *, allows_mean: bool = True
    ) -> Totals | None:
        """Score `rows` by the first `groups`, which pair each row with the rows that it must match."""
        probability = 1.0
        seen_values: set[tuple[int, float, float]] = set()
        for row, group in islice(groups, _MAX_SCORED_GROUPS):
            matches = self._match_row(row, group, allows_mean=allows_mean)
            if not any(matches):
                return None
            # A design column, such as the times 10, 20, 30 of each subject, is evidence at most once.
            values = {
                (index, numbers[row], numbers[group][-1])
                for index, numbers in enumerate(self._numbers)
                if matches[index]
            }
            probability *= (
                _REPEATED_GROUP_PENALTY if values <= seen_values else self._combine_matches(row, matches)
            )
            seen_values |= values
        if probability >= _MAX_VALUE_PROBABILITY:
            return None
        return Totals(
            rows, probability, self._verify_all and all(any(self._match_row(*pair)) for pair in groups)
        )

    def _iter_footers(self, last_row_factor: float) -> Iterator[Totals]:
        """Yield each of the last rows that matches all rows above it, together with the rows below it."""
        for row in range(max(self._row_count - _MAX_FOOTER_ROWS, 2), self._row_count):
            above, rows = slice(row), np.arange(row, self._row_count)
            if self._combine_matches(row, self._match_row(row, above, is_approximate=True)) >= 1:
                continue
            factor = self._estimate_label_factor(rows, row)
            matches = self._match_row(row, above, is_approximate=factor <= DISTINCT_LABEL_FACTOR)
            probability = self._combine_matches(row, matches) * (
                _INNER_FOOTER_PENALTY if len(rows) > 1 else 1
            )
            if probability < _MAX_VALUE_PROBABILITY:
                is_complete = all(any(self._match_row(other, above)) for other in rows[1:])
                if len(rows) == 1 and factor <= 1 and probability * last_row_factor < _TOTAL_THRESHOLD:
                    factor = min(factor, last_row_factor)
                yield Totals(rows, probability * factor, is_complete)

    def _iter_labeled_rows(self) -> Iterator[Totals]:
        """Yield the footer or the first row, if a label such as Total agrees with its values."""
        last_row = self._row_count - 1
        footer = range(max(self._row_count - _MAX_LABELED_FOOTER_ROWS, 1), self._row_count)
        for start in footer:
            if self._get_statistic_label(start):
                rows = range(start, self._row_count)
                if any(self._is_labeled_summary(row, slice(start)) for row in rows):
                    is_complete = all(map(self._get_statistic_label, rows))
                    yield Totals(np.array(rows), 0, is_complete)
        if self._is_labeled_summary(0, slice(1, None)):
            yield Totals(np.array([0]), 0)
        if is_summary_label(self._get_statistic_label(last_row)):  # It may be a weighted mean.
            yield Totals(np.array([last_row]), _SUSPICION_THRESHOLD / 2, has_matching_values=False)

    def _get_statistic_label(self, row: int) -> str:
        """Return the label of `row` that names a statistic and is in no other row, or else ''."""
        for column in self._columns:
            if column.texts is not None and math.isfinite(index := column.values[row]):
                label = column.texts[int(index)]
                if is_statistic_label(label) and np.count_nonzero(column.values == index) == 1:
                    return label
        return ""

    def _is_labeled_summary(self, row: int, group: slice) -> bool:
        """Return whether `row` has a summary label, and summarizes `group` in half of its columns or more."""
        if not is_summary_label(label := self._get_statistic_label(row)):
            return False
        column_count = match_count = informative_count = 0
        for numbers, match in zip(self._numbers, self._match_row(row, group), strict=True):
            value, terms = numbers[row], numbers[group][np.isfinite(numbers[group])]
            # A constant column, such as the year, equals its mean in any row.
            if math.isfinite(value) and len(terms) and (len(terms) == 1 or (terms != value).any()):
                is_median = is_median_label(label) and math.isclose(value, np.median(terms), rel_tol=0.01)
                column_count += 1
                match_count += match is not None or is_median
                informative_count += (match is not None and match < 1) or is_median
        # The indicators of the treatment 'all' in a factorial design are sums, but not informative ones.
        return column_count > 0 and (match_count == column_count or 2 * informative_count >= column_count)

    def _iter_largest_rows(self) -> Iterator[Totals]:
        """Yield the first row, or a column's largest, if it is the sum of all others, as in a sorted table.

        With one level of subtotals the others add up to twice that sum, and with two levels to three times.
        """
        columns = [
            np.nan_to_num(values, posinf=0, neginf=0) if not np.isfinite(values.sum()) else values
            for values in self._numbers
        ]
        sums = [float(values.sum()) for values in columns]
        for row in sorted({0, *(int(values.argmax()) for values in columns)}):
            for level_count in (1, 2, 3):
                matches = [
                    estimate_sum_probability(
                        level_count * float(values[row]), np.delete(values, row), total - values[row]
                    )
                    if abs((level_count + 1) * values[row] - total) <= 0.01 * abs(total)
                    and np.diff(values, 2).any()  # Row numbers match by arithmetic: 0 + ... + 6 = 3 * 7.
                    else None
                    for values, total in zip(columns, sums, strict=True)
                ]
                penalty = 2 if row in (0, self._row_count - 1) else self._row_count
                probability = self._combine_matches(row, matches) * penalty
                if level_count > 1:
                    probability *= _HIERARCHY_PENALTY
                if probability < _MAX_VALUE_PROBABILITY:
                    rows = np.array([row])
                    factor = self._estimate_label_factor(rows, self._row_count)
                    yield Totals(rows, probability * factor, is_complete=level_count == 1)

    def _match_row(
        self, row: int, group: slice | Ints, *, is_approximate: bool = False, allows_mean: bool = True
    ) -> list[float | None]:
        """Return each column's probability that `row` matches `group` by chance, or None for no match."""
        matches: list[float | None] = []
        for numbers in self._numbers:
            value, terms = float(numbers[row]), numbers[group]
            if not math.isfinite(total := float(terms.sum())):
                terms = terms[np.isfinite(terms)]
                total = float(terms.sum())
            if math.isfinite(value + total) and len(terms):
                as_sum = estimate_sum_probability(value, terms, total, is_approximate=is_approximate)
                as_mean = estimate_mean_probability(value, terms, total / len(terms)) if allows_mean else None
                matches.append(as_sum or as_mean)
            else:
                matches.append(None)
        return matches

    def _combine_matches(self, row: int, matches: list[float | None]) -> float:
        """Combine the `matches` of the columns in which `row` has a number."""
        pairs = zip(matches, self._numbers, strict=True)
        return combine_column_probabilities(
            [match for match, numbers in pairs if math.isfinite(numbers[row])]
        )

    def _estimate_label_factor(self, rows: Ints, data_end: int) -> float:
        """Compare the labels of `rows` with those of the other rows before `data_end`."""
        is_data = np.arange(self._row_count) < data_end
        is_data[rows] = False
        return estimate_label_factor(self._columns, rows, is_data)


def _get_numbers(column: ColumnData) -> Floats:
    """Return the cells of a numeric `column`, with NaN for an empty one."""
    if column.texts is None:
        return column.values
    numbers = np.array([*column.texts, "nan"], float)
    return numbers[np.nan_to_num(column.values, nan=-1).astype(np.intp)]


def _reverse_rows(column: ColumnData) -> ColumnData:
    error = column.parse_error and replace(
        column.parse_error, row=len(column.values) - 1 - column.parse_error.row
    )
    return replace(column, values=column.values[::-1], parse_error=error)
