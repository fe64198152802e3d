"""The entry point of the `sledge` command: argument parsing, dispatch and exit status."""

import argparse
import sys
from annotationlib import get_annotations
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from pydantic import ValidationError

from sledge.cli import commands, run_arguments
from sledge.cli.run_arguments import format_option
from sledge.cli.supervisor import StartupError
from sledge.spec.settings import ServeOptions, Settings, WorkerOptions, get_environment_variable_name


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_build_parser().parse_args(arguments))
    try:
        options.pop("command")(options)
    except (StartupError, OSError) as error:
        sys.exit(f"sledge: {error}")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sledge", description="A REST service for MCMC.")
    parser.add_argument("--version", action="version", version=f"sledge {version('sledge-mcmc')}")
    subparsers = parser.add_subparsers(required=True, metavar="command")
    for name, command, options_class in (
        ("serve", commands.serve, ServeOptions),
        ("worker", commands.run_worker, WorkerOptions),
    ):
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=partial(_run_with_settings, command))
        _add_options(subparser, options_class)
    description = run_arguments.run_job.__doc__
    subparser = subparsers.add_parser("run", help=description, description=description)
    subparser.set_defaults(command=run_arguments.run_job)
    run_arguments.add_arguments(subparser)
    return parser


def _add_options(parser: argparse.ArgumentParser, options_class: type[WorkerOptions]) -> None:
    """Add an option for each field of `options_class`, with those of its base classes last.

    The values stay strings, which `Settings` parses like variables. pydantic-settings' own command-line
    source would merge a repeated allow list instead of overriding it, and read "None" as an unset value.
    """
    for name in (name for base in options_class.__mro__ for name in get_annotations(base)):
        if field := options_class.model_fields.get(name):
            default = "" if field.default in (None, ()) else f"; default {field.default}"
            description = f"{field.description} ({get_environment_variable_name(name)}{default})"
            parser.add_argument(format_option(name), default=argparse.SUPPRESS, help=description)


def _run_with_settings(command: Callable[[Settings], None], options: dict[str, Any]) -> None:
    """Call `command` with the settings from the environment, overridden by the parsed `options`."""
    try:
        settings = Settings(**options)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        setting = str(error["loc"][0])
        option, variable = format_option(setting), get_environment_variable_name(setting)
        raise StartupError(f"{option} (or {variable}): {error['msg']}") from None
    command(settings)
