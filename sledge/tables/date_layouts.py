"""The spellings of dates and times, and vectorized extraction of their fields.

A text's layout is the text with every digit replaced by 0. A column has few layouts, so each is matched once,
and the digits of all its texts are then read at fixed offsets.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import count, pairwise

import numpy as np

from .column_data import Ints

DateFields = defaultdict[str, Ints]
"""An array for each field, with one element per text. It is 0 where the text lacks the field.

The fields are the numeric groups of the patterns below, and the flags that `_get_layout_fields` returns.
"""

_MONTH_NAMES = (
    "january januar janner janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz mrz mars marzo maart mrt marco marts",
    "april avril abril aprile",
    "may mai mayo maggio mei maio maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro desember",
)
WEEKDAY_PATTERN = r"(?:mon|tue|wed|thu|fri|sat|sun|tues|thurs|(?:mon|tues|wednes|thurs|fri|satur|sun)day)"

_NAME = r"(?P<name>[^\W\d_]{3,10})\.?"
_DAY = r"(?P<day>00?)(?:st|nd|rd|th|er|\.)?"
_TIME = (
    r"(?:(?:T|:|,?\s+(?:at )?)(?P<hour>00?)[:.](?P<minute>00)"
    r"(?:[:.](?P<second>00)(?:[.,](?P<fraction>0{1,6})0{0,3})?)?(?:\s?(?P<meridiem>[ap])\.?\s?m\.?)?"
    r"(?P<zone>\s?(?:Z|UTC|GMT)|\s?(?:UTC|GMT)?(?P<sign>[-+])(?P<zone_hour>00)(?::?(?P<zone_minute>00))?)?)?"
)
_DAY_PATTERNS = (
    r"(?P<year>0000)(?P<separator>[-/.]) ?(?P<month>00?)(?P=separator) ?(?P<day>00?)\.?",
    r"(?P<year>0000)[年년] ?(?P<month>00?)[月월] ?(?P<day>00?)[日일]",
    r"(?P<leading>00?)(?P<separator>[-/.]) ?(?P<middle>00?)(?P=separator) ?(?P<year>0000)\.?",
    r"(?P<leading>00?)(?P<separator>/)(?P<middle>00?)/(?P<year>00)",
    # Without zero padding, 1.2.10 and 1-2-10 are more often codes than dates.
    r"(?P<leading>00)(?P<separator>[-.])(?P<middle>00)(?P=separator)(?P<year>00)",
    rf"{_DAY}[-/ ]?(?:de |of )?{_NAME},?[-/ ]?(?:de )?(?P<year>0000|00)",
    rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ])(?P<year>0000|00)",
    rf"(?P<year>0000)[-/ ]{_NAME}[-/ ](?P<day>00?)",
)
_MONTH_PATTERNS = (
    r"(?P<year>0000)[-/](?P<month>00)",
    r"(?P<year>0000)[年년] ?(?P<month>00?)[月월]",
    r"(?P<month>00?)[-/](?P<year>0000)",
    rf"{_NAME}[-/ ](?:de )?(?P<year>0000)",
    rf"{_NAME}-(?P<year>00)",
    rf"(?P<year>0000)[-/ ]{_NAME}",
)
_PATTERNS = (
    *(rf"\s*(?:{WEEKDAY_PATTERN}\.?,? )?{pattern}{_TIME}\s*" for pattern in _DAY_PATTERNS),
    *(rf"\s*{pattern}\s*" for pattern in _MONTH_PATTERNS),
)
_ZERO_DIGITS = str.maketrans("123456789", "0" * 9)
_MAX_LAYOUT_LENGTH = 80
_MICROSECOND_DIGITS = 6


def has_date_layout(text: str) -> bool:
    """Return whether `text` is spelled like a date, whatever its digits are."""
    return _match_layout(text.translate(_ZERO_DIGITS)) is not None


def extract_date_fields(texts: Sequence[str]) -> DateFields:
    """Return the date and time fields of `texts`, without validating their ranges."""
    fields: DateFields = defaultdict(lambda: np.zeros(len(texts), np.int64))
    joined = "".join(texts)
    digits = np.frombuffer(joined.encode("ascii", "replace"), np.uint8) - np.uint8(ord("0"))
    bounds = np.append(0, np.fromiter(map(len, texts), np.int64, len(texts)).cumsum())
    for layout, indices in _group_by_layout(joined.translate(_ZERO_DIGITS), bounds).items():
        if match := _match_layout(layout):
            starts = bounds[indices]
            for name, group in match.groupdict().items():
                if group and group.isdigit():
                    length = _MICROSECOND_DIGITS if name == "fraction" else len(group)
                    fields[name][indices] = sum(
                        digits[starts + offset] * np.int64(10 ** (length - 1 - position))
                        for position, offset in enumerate(range(*match.span(name)))
                    )
            for name, value in _get_layout_fields(match.groupdict()).items():
                if value:
                    fields[name][indices] = value
    return fields


def _group_by_layout(layouts: str, bounds: Ints) -> dict[str, Ints]:
    """Return the indices of the texts of each layout. `layouts` are concatenated, and start at `bounds`."""
    first, text_count = layouts[: bounds[1]], len(bounds) - 1
    if (np.diff(bounds) == len(first)).all() and layouts == first * text_count:
        return {first: np.arange(text_count)}
    layout_ids: defaultdict[str, int] = defaultdict(count().__next__)
    ids = np.array([layout_ids[layouts[start:end]] for start, end in pairwise(bounds.tolist())])
    index_groups = np.split(np.argsort(ids, kind="stable"), np.bincount(ids).cumsum()[:-1])
    return dict(zip(layout_ids, index_groups, strict=True))


@lru_cache(1024)
def get_month_number(name: str) -> int | None:
    """Return the month, from 1, that `name` spells or abbreviates in a Western European language."""
    prefix = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name)).lower()
    months = [number for number, names in enumerate(_MONTH_NAMES, 1) if f" {prefix}" in f" {names}"]
    return months[0] if len(months) == 1 and len(prefix) >= 3 and prefix.isalpha() else None


def _match_layout(layout: str) -> re.Match[str] | None:
    """Return the match of the first pattern that fits `layout` and has a known month name, if any."""
    if "00" not in layout or len(layout) > _MAX_LAYOUT_LENGTH:
        return None
    # Most labels, such as 'site 10', fail this test, which saves compiling the patterns.
    if re.search("0[^0]+0", layout) or any(map(get_month_number, re.split("[-/., 0]+", layout))):
        for pattern in _PATTERNS:
            match = re.fullmatch(pattern, layout, re.IGNORECASE)
            if match and ("name" not in match.re.groupindex or get_month_number(match["name"])):
                return match
    return None


def _get_layout_fields(groups: dict[str, str | None]) -> dict[str, int | None]:
    """Return the fields that all texts of one layout share, given the `groups` of its match."""
    meridiem, has_short_year = (groups.get("meridiem") or "").lower(), groups["year"] == "00"
    return {
        "is_matched": True,
        "is_month": "hour" not in groups,
        "month": get_month_number(groups.get("name") or ""),
        "has_short_year": has_short_year,
        "needs_order": "leading" in groups,
        "may_start_with_year": has_short_year and groups.get("leading") == "00",
        "has_dots": groups.get("separator") == ".",
        "has_meridiem": bool(meridiem),
        "is_pm": meridiem == "p",
        "has_zone": bool(groups.get("zone")),
        "is_west_of_utc": groups.get("sign") == "-",
    }
