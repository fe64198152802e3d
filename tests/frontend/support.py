"""Helpers shared by the front-end tests."""

from dataclasses import fields

import pytest

from sledge.compiler.stdlib import LIBRARY
from sledge.errors import InvalidJobError
from sledge.frontend.stan import ast

__all__ = ["LIBRARY", "capture_problem", "dump_ast"]

_NON_STRUCTURAL_FIELDS = ("location", "source", "alias")


def capture_problem(function, *arguments):
    """Call `function`, which must raise InvalidJobError with exactly one problem, and return that problem."""
    with pytest.raises(InvalidJobError) as caught:
        function(*arguments)
    (problem,) = caught.value.problems
    return problem


def dump_ast(value):
    """Convert an AST to nested lists without locations, so that two trees compare by structure."""
    if isinstance(value, list):
        return list(map(dump_ast, value))
    if isinstance(value, ast.Node | ast.Program):
        names = [field.name for field in fields(value) if field.metadata.get("child", True)]
        children = [dump_ast(getattr(value, name)) for name in names if name not in _NON_STRUCTURAL_FIELDS]
        return [type(value).__name__, *children]
    # `1 == 1.0`, but an int literal is not a real one.
    return repr(value) if isinstance(value, float) else value
