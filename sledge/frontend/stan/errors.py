"""Compile errors, which carry a location and are converted to problems where the source text is known."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from sledge.errors import InvalidJobError, SledgeError

from .ast import Location, SourceString, make_problem

_MAX_NAME_LENGTH = 100
_MAX_CANDIDATES = 10_000


class CompileError(Exception):
    """A syntax or semantic error at `location`. Raise it inside `report_compile_errors`."""

    def __init__(self, location: Location, detail: str) -> None:
        super().__init__(detail)
        self.location = location
        self.detail = detail


@contextmanager
def report_compile_errors(source: str = "", error: type[SledgeError] = InvalidJobError) -> Iterator[None]:
    """Convert a CompileError to `error`, with a problem that quotes the user's text.

    `source` is the text of the Stan program. A compact model needs none: its locations name their strings.
    """
    try:
        yield
    except CompileError as compile_error:
        raise error(make_problem(source, compile_error.location, compile_error.detail)) from None


def make_source_error(source: SourceString, detail: str) -> InvalidJobError:
    """Return an error about the whole of `source`, with no line or column."""
    return InvalidJobError(source.make_problem(detail))


def format_name_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a "; did you mean ...?" suffix with the candidate closest to `name`, or "" if none is close."""
    if len(name) > _MAX_NAME_LENGTH:
        return ""
    candidates = islice(candidates, _MAX_CANDIDATES)
    by_lower_case = {candidate.lower(): candidate for candidate in candidates if candidate != name}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"; did you mean '{by_lower_case[matches[0]]}'?" if matches else ""
