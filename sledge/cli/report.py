"""Formats a job's summary and verdict for a terminal."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sledge.spec.results import Diagnostics, SummaryQuery

_WIDTH = 100
_ESTIMATES = ("mean", "sd", "lower", "median", "upper")
_FORMATS = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
_MAX_DECIMALS = 8
_MAX_SIGNIFICANT_DIGITS = 17


def escape_control_characters(text: str) -> str:
    """Escape every unprintable character but newline, so that users' text cannot control the terminal."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text
    )


def format_summary_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format the summary `rows` as a table with aligned columns."""
    tail_probability = (1 - SummaryQuery().prob) / 2
    titles = {"lower": f"{tail_probability:.0%}", "upper": f"{1 - tail_probability:.0%}"}
    lines = [["variable", *(titles.get(name, name) for name in (*_ESTIMATES, *_FORMATS))]]
    for row in rows:
        formats = {name: _choose_number_format(row[name], row["sd"]) for name in _ESTIMATES} | _FORMATS
        numbers = [
            "-" if row[name] is None else format(row[name], format_spec)
            for name, format_spec in formats.items()
        ]
        lines.append([escape_control_characters(row["variable"]).replace("\n", r"\n"), *numbers])
    name_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)])
        for name, *cells in lines
    )


def format_verdict(diagnostics: Diagnostics) -> Iterator[str]:
    """Yield the convergence verdict, then each warning as a wrapped paragraph."""
    yield "The chains converged." if diagnostics.converged else "NOT CONVERGED: do not rely on these numbers."
    for warning in diagnostics.warnings:
        yield textwrap.fill(
            escape_control_characters(f"Warning ({warning.code}): {warning.message}"),
            _WIDTH,
            subsequent_indent="  ",
        )


def _choose_number_format(value: float | None, sd: float | None) -> str:
    """Return a format spec that shows `value` to the third significant digit of `sd`."""
    if not sd or value is None:
        return ".10g"
    decimals = 2 - math.floor(math.log10(sd))
    if abs(decimals) <= _MAX_DECIMALS:
        return f".{max(decimals, 0)}f"
    digit_count = decimals + 1 + math.floor(math.log10(max(abs(value), sd)))
    return f".{min(digit_count, _MAX_SIGNIFICANT_DIGITS)}g"
