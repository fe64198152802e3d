"""Recognition of date columns, and their conversion to ISO 8601 labels in chronological order."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sledge.spec.datasets import SAMPLED_ROWS, DateOrder

from .cell_markers import MISSING_VALUE_MARKERS
from .column_data import Bools, CellError, ColumnData, Floats, quote_text
from .date_layouts import DateFields, extract_date_fields, has_date_layout

Timestamps = NDArray[np.datetime64]

_ORDER_NAMES: dict[DateOrder, str] = {
    "dmy": "day, month, year",
    "mdy": "month, day, year",
    "ymd": "year, month, day",
}
_PLAUSIBLE_YEARS = (1500, 2200)
"""A column with most of its years outside this range holds codes, such as 4001-01-02."""
_AMBIGUOUS_SHORT_YEARS = (40, 68)
"""Two-digit years below this range are in the 2000s, and those above it in the 1900s."""
_TEXT_ADVICE = "If the column holds labels and not dates, upload the table with date_order=none"


@dataclass(frozen=True)
class _Interpretation:
    """The distinct texts of a column, read in one `order` of day, month and year."""

    order: DateOrder
    timestamps: Timestamps
    is_valid: Bools
    is_plausible: Bools
    has_ambiguous_century: Bools


def make_date_column(timestamps: Timestamps, unit: Literal["auto", "M"] = "auto") -> ColumnData:
    """Create a date column from one timestamp per row, with NaT for an empty cell.

    With the `unit` M, the labels are months. Otherwise each is as short as its time of day allows.
    """
    is_present = ~np.isnat(timestamps)
    distinct, indices = np.unique(timestamps[is_present].view(np.int64), return_inverse=True)
    values = np.full(len(timestamps), np.nan)
    values[is_present] = indices
    labels = _format_timestamps(distinct.view(timestamps.dtype), unit)
    message = "is a date, not a number. In a compact model, days(column) is its number of days since 1970"
    return ColumnData(values, labels, CellError(int(is_present.argmax()), message), is_date=True)


def _format_timestamps(timestamps: Timestamps, unit: Literal["auto", "M"]) -> list[str]:
    """Return the ISO 8601 labels of `timestamps`. For speed, no day or time is formatted twice."""
    days = timestamps.astype("datetime64[D]")
    parts = []
    for values, start in ((days, 0), (np.datetime64(0, "us") + (timestamps - days), len("1970-01-01"))):
        distinct, indices = np.unique(values.view(np.int64), return_inverse=True)
        texts = np.datetime_as_string(distinct.view(values.dtype), unit).tolist()
        parts.append(np.array([text[start:] for text in texts], object)[indices])
    labels: list[str] = (parts[0] + parts[1]).tolist()
    return labels


def parse_dates(column: ColumnData, order: DateOrder | None) -> ColumnData:
    """Convert the text `column` to a date column if most of its texts are dates, or else return it unchanged.

    `order` is the order of the fields in 01/02/2024; None infers it from the column. If a date is invalid or
    ambiguous, the result is `column` with a `cell_error`.
    """
    if not column.texts or order == "none" or column.is_ordered:
        return column
    sample = [text for text in column.texts[:SAMPLED_ROWS] if text not in MISSING_VALUE_MARKERS]
    if 2 * sum(map(has_date_layout, sample)) <= len(sample):
        return column
    fields = extract_date_fields(column.texts)
    is_missing = np.zeros(len(column.texts), bool)
    for index in np.flatnonzero(fields["is_matched"] == 0).tolist():
        is_missing[index] = column.texts[index] in MISSING_VALUE_MARKERS
    is_monthly = bool((fields["is_month"] == fields["is_matched"]).all())
    candidates = [_interpret_fields(fields, name, is_monthly) for name in _list_orders(fields, order)]
    if 2 * np.any([candidate.is_plausible for candidate in candidates], 0).sum() <= (~is_missing).sum():
        return column
    candidates = [candidate for candidate in candidates if candidate.order == order] or candidates
    candidates.sort(key=lambda candidate: -candidate.is_valid.sum())
    best = candidates[0]
    if is_monthly and (fields["is_month"] > best.is_valid).any():
        return column  # These are codes, such as the season 2012-13.
    if error := _find_date_error(column, fields, candidates, is_missing):
        return replace(column, cell_error=error, parse_error=error, is_mostly_numeric=True)
    timestamps = np.append(
        np.where(is_missing, np.datetime64("NaT", "us"), best.timestamps), np.datetime64("NaT", "us")
    )
    dates = make_date_column(timestamps[_fill_empty_indices(column.values)], "M" if is_monthly else "auto")
    if (needs_note := fields["needs_order"] | fields["has_short_year"] | fields["has_zone"]).any():
        index = int(needs_note.argmax())
        label = np.datetime_as_string(timestamps[index], "M" if is_monthly else "auto")
        zone = " in UTC" if fields["has_zone"][index] else ""
        return replace(dates, notes=(f"{quote_text(column.texts[index])} was read as {label}{zone}",))
    return dates


def _fill_empty_indices(values: Floats) -> NDArray[np.intp]:
    """Convert the dictionary indices `values` to integers, with -1 for an empty cell."""
    return np.nan_to_num(values, nan=-1).astype(np.intp)


def _list_orders(fields: DateFields, user_order: DateOrder | None) -> list[DateOrder]:
    """Return the field orders that the layouts allow."""
    if not fields["needs_order"].any():
        return ["ymd"]
    # With dots, 30.12.25 starts with the day in every common locale.
    allows_year_first = (fields["may_start_with_year"] > fields["has_dots"]).any() or user_order == "ymd"
    return ["dmy", "mdy", "ymd"] if allows_year_first else ["dmy", "mdy"]


def _interpret_fields(fields: DateFields, order: DateOrder, is_monthly: bool) -> _Interpretation:
    """Compute the UTC timestamps of `fields`, reading numeric dates with an unknown order in `order`."""
    needs_order = fields["needs_order"] > 0
    year, month, day = (
        np.where(needs_order, fields[("leading", "middle", "year")[order.index(name[0])]], fields[name])
        for name in ("year", "month", "day")
    )
    is_short = fields["has_short_year"] > 0
    has_ambiguous_century = (
        is_short & (year >= _AMBIGUOUS_SHORT_YEARS[0]) & (year <= _AMBIGUOUS_SHORT_YEARS[1])
    )
    year = year + is_short * np.where(year < _AMBIGUOUS_SHORT_YEARS[0], 2000, 1900)
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1 + is_monthly).astype("timedelta64[D]")
    hour = np.where(fields["has_meridiem"], fields["hour"] % 12 + 12 * fields["is_pm"], fields["hour"])
    zone_minutes = (60 * fields["zone_hour"] + fields["zone_minute"]) * (1 - 2 * fields["is_west_of_utc"])
    seconds = 60 * (60 * hour + fields["minute"] - zone_minutes) + fields["second"]
    is_valid = (
        (month >= 1)
        & (month <= 12)
        & (days.astype("datetime64[M]") == months)
        & (fields["hour"] <= np.where(fields["has_meridiem"], 12, 24))
        & (fields["minute"] < 60)
        & (fields["second"] <= 60)
        & (~needs_order | (order != "ymd") | (fields["may_start_with_year"] > 0))
    )
    return _Interpretation(
        order,
        days + (1_000_000 * seconds + fields["fraction"]).astype("timedelta64[us]"),
        is_valid,
        is_valid & (year >= _PLAUSIBLE_YEARS[0]) & (year <= _PLAUSIBLE_YEARS[1]),
        has_ambiguous_century,
    )


def _find_date_error(
    column: ColumnData, fields: DateFields, candidates: list[_Interpretation], is_missing: Bools
) -> CellError | None:
    """Return the first invalid or ambiguous date. `candidates` are sorted by their count of valid dates."""
    best = candidates[0]
    if (is_invalid := ~best.is_valid & ~is_missing).any():
        index = int(is_invalid.argmax())
        order_clause = f" in the order {_ORDER_NAMES[best.order]}" if fields["needs_order"][index] else ""
        return column.make_cell_error(index, f"which is not a valid date{order_clause}. {_TEXT_ADVICE}")
    for other in candidates[1:]:
        is_different = (other.timestamps != best.timestamps) & ~is_missing
        if (other.is_valid | is_missing).all() and is_different.any():
            index = int(is_different.argmax())
            first, second = (
                np.datetime_as_string(candidate.timestamps[index], "D") for candidate in (best, other)
            )
            return column.make_cell_error(
                index,
                f"which is ambiguous: the day and month could give {first} or {second}. Write dates as "
                f"YYYY-MM-DD, or upload the table with date_order={best.order} or date_order={other.order}",
            )
    if best.has_ambiguous_century.any():
        reason = f"whose century is ambiguous. Write the year with four digits. {_TEXT_ADVICE}"
        return column.make_cell_error(int(best.has_ambiguous_century.argmax()), reason)
    if fields["has_zone"].any() and (lacks_zone := fields["has_zone"] < fields["is_matched"]).any():
        reason = "which has no UTC offset, although other dates have one. Give every date an offset, or none"
        return column.make_cell_error(int(lacks_zone.argmax()), reason)
    return None
