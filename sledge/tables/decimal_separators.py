"""The spellings of numbers, and inference of the decimal separator of a column."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sledge.spec.datasets import SAMPLED_ROWS, DecimalSeparator

from .raw_table import StringArray, match_pattern

NUMBER_LIKE_PATTERN = (
    "[-+\u2212(]?[$€£¥]? ?-?[.,]?[0-9][0-9.,'\u2019 \u00a0\u202f]*([eE][-+]?[0-9]+)?[%$€£¥)-]?"
)
AMBIGUOUS_NUMBER_PATTERN = "^[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""A number such as 1.250, whose value depends on the decimal separator."""
SEPARATORS: dict[DecimalSeparator, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
"""The decimal separator and the corresponding thousands separator."""

_DIGIT_GROUP_SEPARATORS = "'\u2019 \u00a0\u2009\u202f"


def make_number_pattern(separator: DecimalSeparator) -> str:
    """Return a regular expression for a number with the decimal `separator` and optional digit grouping."""
    decimal, thousands = SEPARATORS[separator]
    integer_part = f"[0-9]+|[1-9][0-9]{{0,2}}([{thousands}{_DIGIT_GROUP_SEPARATORS}][0-9]{{3}})+"
    if separator == "point":
        integer_part += "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}"  # Indian grouping: 12,34,567.
    mantissa = f"(({integer_part})([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"(?i)^[-+\u2212]?({mantissa}(e[-+]?[0-9]+)?|inf|infinity)$"


def normalize_numbers(texts: StringArray, separator: DecimalSeparator) -> StringArray:
    """Rewrite the numbers `texts` with a decimal point, an ASCII minus sign and no digit grouping."""
    decimal, thousands = SEPARATORS[separator]
    distinct = pc.unique(texts)
    for pattern, replacement in (
        (f"[{thousands}{_DIGIT_GROUP_SEPARATORS}]", ""),
        ("\u2212", "-"),
        *([(decimal, ".")] if separator == "comma" else []),
    ):
        if match_pattern(distinct, pattern).any():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def detect_decimal_separator(columns: Sequence[StringArray]) -> DecimalSeparator | None:
    """Infer the table's decimal separator from the first `SAMPLED_ROWS` rows of `columns`, or return None."""
    return infer_decimal_separator(pa.concat_arrays([column[:SAMPLED_ROWS] for column in columns]))


def infer_decimal_separator(texts: StringArray) -> DecimalSeparator | None:
    """Return the decimal separator that `texts` require, or None if they require neither or both.

    For example, 1,23 requires a decimal comma, while 1,234 is valid with either separator.
    """
    parses_with_point, parses_with_comma = (
        match_pattern(texts, make_number_pattern(separator)) for separator in SEPARATORS
    )
    requires_point = (parses_with_point & ~parses_with_comma).any()
    requires_comma = (parses_with_comma & ~parses_with_point).any()
    return None if requires_point == requires_comma else "point" if requires_point else "comma"


def resolve_decimal_separator(
    texts: StringArray, table_separator: DecimalSeparator | None, delimiter: str | None
) -> DecimalSeparator | None:
    """Choose the separator of a column whose `texts` are valid with either. Return None if it is ambiguous.

    The evidence is the other columns' `table_separator`, the file's `delimiter`, and the column's format.
    """
    ambiguous = texts.filter(match_pattern(texts, AMBIGUOUS_NUMBER_PATTERN))
    if not len(ambiguous) or table_separator == "comma":
        return table_separator or "point"
    if match_pattern(ambiguous, ",").any():
        # No locale has both semicolon delimiters and thousands commas.
        return None if delimiter == ";" else table_separator
    has_trailing_zero = match_pattern(ambiguous, "0$")
    if has_trailing_zero.any() and match_pattern(texts, "^[-+\u2212]?[1-9][0-9]{0,2}$").any():
        return None  # A format that writes 1.25 as 1.250 would write 980 as 980.000.
    is_grouping_plausible = (
        delimiter in (";", "\t")
        or has_trailing_zero.all()
        or match_pattern(texts, "^[-+\u2212]?[1-9][0-9]{2}$").any()
    )
    return table_separator or (None if is_grouping_plausible else "point")
