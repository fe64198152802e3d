"""Conversion of column headers to Stan identifiers."""

import re
import unicodedata
from collections.abc import Container, Sequence
from itertools import count

from sledge.spec.stan_keywords import STAN_RESERVED_WORDS

_IDENTIFIER = re.compile(r"[a-zA-Z][a-zA-Z0-9_]*")


def is_identifier(name: str) -> bool:
    """Return whether `name` is a valid Stan variable name."""
    return bool(_IDENTIFIER.fullmatch(name)) and not name.endswith("__") and name not in STAN_RESERVED_WORDS


def make_identifiers(headers: Sequence[str]) -> list[str]:
    """Convert distinct `headers` to distinct identifiers. A header that is already valid is unchanged."""
    used_names = set(filter(is_identifier, headers))
    names: list[str] = []
    for index, header in enumerate(headers):
        name = header
        if not is_identifier(header):
            name = make_unique_name(_sanitize_header(header) or f"column_{index + 1}", used_names)
            used_names.add(name)
        names.append(name)
    return names


def make_unique_name(name: str, used_names: Container[str]) -> str:
    """Return `name` if it is not in `used_names`, or else append the first unused suffix `_2`, `_3`, ..."""
    if name not in used_names:
        return name
    return next(
        candidate for suffix in count(2) if (candidate := f"{name.rstrip('_')}_{suffix}") not in used_names
    )


def _sanitize_header(header: str) -> str:
    """Strip accents from `header` and join its ASCII words into an identifier. Return "" if it has none."""
    letters = unicodedata.normalize("NFKD", header.replace("ß", "ss"))
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    name = "_".join(re.findall("[a-zA-Z0-9]+", unaccented))
    if name[:1].isdigit():
        return f"x{name}"
    return name if not name or is_identifier(name) else f"{name}_"
