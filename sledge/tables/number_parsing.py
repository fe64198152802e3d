"""Type inference for string columns: numbers in any locale, booleans, numeric codes or text."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sledge.spec.datasets import MAX_INSPECTED_LEVELS, SAMPLED_ROWS, DecimalSeparator, ReadOptions

from .cell_markers import MISSING_VALUE_MARKERS
from .column_data import Bools, CellError, ColumnData, Floats, quote_text
from .decimal_separators import (
    AMBIGUOUS_NUMBER_PATTERN,
    NUMBER_LIKE_PATTERN,
    SEPARATORS,
    infer_decimal_separator,
    make_number_pattern,
    normalize_numbers,
    resolve_decimal_separator,
)
from .raw_table import StringArray, get_string_bytes, match_pattern, to_floats, to_string_list

_MISSING_VALUE_ARRAY = pa.array(MISSING_VALUE_MARKERS)
"""Created at import time, because Arrow imports pandas for its first array, which would delay a request."""
_NUMERIC_ID_PATTERN = "^[+-]?(0[0-9]+|[0-9]{16,19})$"
"""A postal code or long ID, which would lose its leading zeros or last digits as a float."""
# Spreadsheets write booleans in upper case, in the language of their locale.
_TRUE_PATTERN = "(?i:true)|WAHR|VRAI|VERDADERO|VERDADEIRO|VERO|WAAR|SANT|SANN|SAND|TOSI|PRAWDA|PRAVDA|ИСТИНА"
_FALSE_PATTERN = "(?i:false)|FALSCH|FAUX|FALSO|ONWAAR|FALSKT?|USANN|EPÄTOSI|FAŁSZ|NEPRAVDA|ЛОЖЬ"


def parse_column(
    texts: StringArray, options: ReadOptions, table_separator: DecimalSeparator | None, delimiter: str | None
) -> ColumnData:
    """Parse `texts` as numbers or booleans if every cell allows it, and as text otherwise.

    `texts` must be trimmed, with null for an empty cell. The decimal separator is that of `options`, or else
    the one that the column requires, or else the one that `table_separator` and the file's `delimiter` imply.
    """
    if _is_mostly_text(texts[:SAMPLED_ROWS]):
        return _make_text_column(texts)
    separator = options.decimal or infer_decimal_separator(texts[:SAMPLED_ROWS])
    if separator or not _find_separator_bytes(texts).any():
        return _parse_with_separator(texts, separator or "point", options)
    distinct = pc.unique(texts)
    if separator := infer_decimal_separator(distinct):
        return _parse_with_separator(texts, separator, options)
    separator = resolve_decimal_separator(distinct, table_separator, delimiter)
    column = _parse_with_separator(texts, separator, options)
    ambiguous = distinct.filter(match_pattern(distinct, AMBIGUOUS_NUMBER_PATTERN))
    if column.parse_error or not len(ambiguous):
        return column
    note = f"{quote_text(ambiguous[0].as_py())} and similar numbers were read with decimal={separator}"
    return replace(column, notes=(*column.notes, note))


def _parse_with_separator(
    texts: StringArray, separator: DecimalSeparator | None, options: ReadOptions
) -> ColumnData:
    """Parse `texts` with the decimal `separator`. With None, a number such as 1.250 is a parse error."""
    if separator and (numbers := _try_cast_to_floats(texts, separator)) is not None:
        return _make_numeric_column(texts, numbers, separator, options)
    non_missing = pc.if_else(pc.is_in(texts, _MISSING_VALUE_ARRAY), None, texts)
    distinct = pc.unique(non_missing).drop_null()
    if 0 < len(distinct) <= SAMPLED_ROWS and _is_boolean(distinct):
        return ColumnData(to_floats(pc.match_substring_regex(non_missing, f"^({_TRUE_PATTERN})$")))
    is_number = match_pattern(distinct, make_number_pattern(separator or "point"))
    if separator is None:
        is_number = is_number & ~match_pattern(distinct, AMBIGUOUS_NUMBER_PATTERN)
    elif len(distinct) and is_number.all():
        numbers = to_floats(normalize_numbers(non_missing, separator))
        return _make_numeric_column(texts, numbers, separator, options)
    return _make_unparsed_column(texts, non_missing, distinct, is_number)


def _is_boolean(distinct: StringArray) -> bool:
    """Return whether the `distinct` texts are all booleans, in English or in one other language."""
    is_true, is_false = (match_pattern(distinct, f"^({word})$") for word in (_TRUE_PATTERN, _FALSE_PATTERN))
    is_translated_pair = is_true.sum() == is_false.sum() == 1 and (is_true | is_false).all()
    return bool(is_translated_pair or match_pattern(distinct, "(?i)^(true|false)$").all())


def _make_text_column(texts: StringArray) -> ColumnData:
    """Dictionary-encode `texts` as a text column."""
    encoded = pc.dictionary_encode(texts)
    return ColumnData.from_dictionary(to_string_list(encoded.dictionary), to_floats(encoded.indices))


def _is_mostly_text(texts: StringArray) -> bool:
    """Return whether the sample `texts` has enough distinct non-numeric values to skip parsing."""
    is_word = ~match_pattern(texts, f"(?i)^({NUMBER_LIKE_PATTERN}|true|false|[-+]?inf.*)$")
    words = pc.unique(texts.filter(is_word)).drop_null()
    return 2 * len(words) > SAMPLED_ROWS


def _find_separator_bytes(texts: StringArray) -> Bools:
    """Return a mask of the commas and points in the data buffer of `texts`."""
    text_bytes = get_string_bytes(texts)
    mask: Bools = (text_bytes == ord(",")) | (text_bytes == ord("."))
    return mask


def _try_cast_to_floats(texts: StringArray, separator: DecimalSeparator) -> Floats | None:
    """Parse `texts` with Arrow's fast cast. Return None if a cell has digit grouping or is not a number."""
    with suppress(pa.ArrowInvalid):
        if separator == "comma":
            # Swap commas and points. An original point becomes a comma, which makes the cast fail.
            swapped = get_string_bytes(texts) ^ _find_separator_bytes(texts) * np.uint8(ord(",") ^ ord("."))
            buffers = [*texts.buffers()[:2], pa.py_buffer(swapped)]
            texts = pa.Array.from_buffers(pa.string(), len(texts), buffers, offset=texts.offset)
        to_floats(texts[:SAMPLED_ROWS])  # Fail early: Arrow scans the entire column before it raises.
        return to_floats(texts)
    return None


def _make_numeric_column(
    texts: StringArray, numbers: Floats, separator: DecimalSeparator, options: ReadOptions
) -> ColumnData:
    """Make a column of `numbers`, which keeps the spelling of `texts` if they are codes: 02134 or 1.10."""
    is_whole = not (numbers > np.floor(numbers)).any()
    if not is_whole and not _has_zero_padding(texts):
        return ColumnData(numbers)
    is_empty = np.isnan(numbers)
    non_missing = pc.if_else(is_empty, None, texts) if is_empty.any() else texts
    distinct = pc.unique(non_missing).drop_null()
    if (
        is_whole
        and match_pattern(distinct, _NUMERIC_ID_PATTERN).any()
        and match_pattern(distinct, "^[+-]?[0-9]+$").all()
    ):
        return _make_text_column(non_missing)
    # Comparing bits counts -0.0 apart from 0.0, so that a rounded negative number is not taken for a code.
    sorted_bits = np.sort(numbers[~is_empty].view(np.int64))
    number_count = np.count_nonzero(sorted_bits[1:] != sorted_bits[:-1]) + 1
    if options.spellings == "merge" or MAX_INSPECTED_LEVELS < number_count == len(distinct):
        return ColumnData(numbers)
    spellings = pc.unique(normalize_numbers(distinct, separator))
    if len(spellings) <= number_count and not _has_significant_zeros(spellings):
        return ColumnData(numbers)
    column = _make_text_column(normalize_numbers(non_missing, separator))
    notes = [_describe_equal_codes(spellings)] if len(spellings) > number_count else []
    return replace(column, parse_error=None, has_numeric_type=True, notes=notes)


def _has_zero_padding(texts: StringArray) -> bool:
    """Return whether one of `texts` has a zero that its value does not need, as 1.10 and 01.5 do."""
    text_bytes = get_string_bytes(texts)
    offsets = np.frombuffer(texts.buffers()[1], np.int32)[texts.offset : texts.offset + len(texts) + 1]
    first, second, last = (
        text_bytes.take(indices, mode="clip") for indices in (offsets[:-1], offsets[:-1] + 1, offsets[1:] - 1)
    )
    # Only these cells can match, and a regular expression on every cell would take ten times as long.
    is_candidate = (last == ord("0")) | (first == ord("0")) & (second >= ord("0"))
    return bool(match_pattern(texts.filter(is_candidate), "^0[0-9]|[.,][0-9]*0$").any())


def _has_significant_zeros(spellings: StringArray) -> bool:
    """Return whether `spellings` have a trailing zero that is not padding, as in the codes 1.9 and 1.10."""
    has_trailing_zero = match_pattern(spellings, r"\.[0-9]*[1-9]0+$")
    if not has_trailing_zero.any():
        return False
    decimal_count = len(spellings[int(has_trailing_zero.argmax())].as_py().partition(".")[2])
    return bool(match_pattern(spellings, rf"\.[0-9]{{1,{min(decimal_count - 1, 20)}}}$").any())


def _describe_equal_codes(spellings: StringArray) -> str:
    """Return the note that names two of the distinct `spellings` that are equal as numbers."""
    numbers = to_floats(spellings)
    order = np.argsort(numbers, kind="stable")
    index = int((numbers[order[1:]] == numbers[order[:-1]]).argmax())
    first, second = (quote_text(text) for text in spellings.take(order[index : index + 2]).to_pylist())
    return f"{first} and {second} are equal as numbers but distinct as levels; spellings=merge merges them"


def _make_unparsed_column(
    texts: StringArray, non_missing: StringArray, distinct: StringArray, is_number: Bools
) -> ColumnData:
    """Return `texts` as a text column. If most values look numeric, its error is the first invalid one."""
    column_data = _make_text_column(texts)
    if 2 * match_pattern(distinct, f"^{NUMBER_LIKE_PATTERN}$").sum() < max(len(distinct), 1):
        return column_data
    invalid_value = distinct[int(np.argmin(is_number))].as_py()
    message = f"is {quote_text(invalid_value)}, which is not a valid number"
    valid_separator_count = sum(
        match_pattern(pa.array([invalid_value]), make_number_pattern(separator))[0]
        for separator in SEPARATORS
    )
    if valid_separator_count == 1:
        message = f"is {quote_text(invalid_value)}, whose decimal separator differs from the other cells"
    elif valid_separator_count:
        message = (
            f"is {quote_text(invalid_value)}, whose separator could be a decimal or a thousands separator. "
            "Upload the table with decimal=point or decimal=comma"
        )
    return replace(
        column_data,
        parse_error=CellError(pc.index(non_missing, invalid_value).as_py(), message),
        is_mostly_numeric=True,
    )
