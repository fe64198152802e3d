"""The command-line arguments of `sledge run`."""

import argparse
import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sledge.spec.client_limits import FORMATS_BY_SUFFIX, OVERRIDABLE_JOB_FIELDS, TABLE_OPTIONS
from sledge.spec.datasets import ReadOptions
from sledge.spec.settings import get_environment_variable_name


def format_option(field_name: str) -> str:
    """Return the command-line option for `field_name`, such as `--header-row` for `header_row`."""
    return f"--{field_name.replace('_', '-')}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", type=Path, help="a job as JSON, or a Stan program as a .stan file")
    parser.add_argument("--data", type=Path, help="Stan's JSON data, or a CSV, Parquet or JSON table")
    parser.add_argument("--out", type=Path, help=f"a file for the draws: {', '.join(FORMATS_BY_SUFFIX)}")
    url_variable = get_environment_variable_name("url")
    parser.add_argument(
        "--url", default=os.environ.get(url_variable), help=f"the service to use, if any ({url_variable})"
    )
    for field in OVERRIDABLE_JOB_FIELDS:
        parser.add_argument(f"--{field}", type=int, help=f"overrides the job's `{field}`")
    parser.add_argument(
        "--levels",
        action="append",
        type=_parse_levels,
        metavar="COLUMN=low,medium,high",
        help="the order of a text column, added to the job's `levels`; may be repeated",
    )
    table_group = parser.add_argument_group("table options, for what cannot be detected from the file")
    for name in TABLE_OPTIONS:
        table_group.add_argument(format_option(name), help=ReadOptions.model_fields[name].description)


def _parse_levels(argument: str) -> tuple[str, list[str]]:
    """Split `argument` into a column name and its levels. A level that contains a comma is quoted."""
    column, _, levels = argument.partition("=")
    if not (column and levels):
        raise argparse.ArgumentTypeError(f"expected COLUMN=low,medium,high, but got {argument!r}")
    return column, next(csv.reader([levels], skipinitialspace=True))


def run_job(options: Mapping[str, Any]) -> None:
    """Run one job, and print its summary and warnings."""
    from sledge.cli.run_command import run_and_report  # The supervisor must not load NumPy or Arrow.

    run_and_report(options)
