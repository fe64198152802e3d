"""Parser for fragments: a single expression or distribution, written in one JSON string of a job.

A fragment has Stan's syntax plus quoted labels, as in `a['St. Louis']`. Every node's location names the
string that it was parsed from.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from lark import Token

from . import ast
from .errors import CompileError, make_source_error
from .parser import StartRule, check_tree_size, run_parser
from .tokens import UNCLOSED_STRING, filter_tokens, get_token_location

_LABEL = re.compile(r"""("[^"\n]*")|(?:^|(?<=[\[(,=<>]))\s*('[^'\n]*')""")
"""A single quote opens a label only where an operand can start. After an operand it is the transpose."""
_TYPOGRAPHIC_TO_ASCII = str.maketrans("\u00a0\u2212\u2013", " --")
"""Maps the no-break space, minus sign and en dash, which occur in text copied from documents."""


def parse_expression(source: ast.SourceString) -> ast.Expression:
    """Parse `source` as one expression. Raise CompileError for a syntax error."""
    expression = _parse_fragment(source, "expression_fragment", "=")
    assert isinstance(expression, ast.Expression)
    return expression


def parse_distribution(source: ast.SourceString) -> ast.Tilde:
    """Parse `source` as the right side of a `~`, such as `normal(0, 1) T[0, ]`.

    The arguments of the result's `density` do not include a variate. Empty parentheses are optional.
    """
    tilde = _parse_fragment(source, "distribution_fragment", "~")
    assert isinstance(tilde, ast.Tilde)
    return tilde


def _parse_fragment(source: ast.SourceString, start: StartRule, introducer: str) -> ast.Node:
    """Parse `source` from the rule `start`, with its tokens read as if they followed `introducer`."""
    text = _LABEL.sub(_mask_label, source.text).translate(_TYPOGRAPHIC_TO_ASCII)
    if ";" in text:
        raise make_source_error(source, "an entry is one expression, with no ';'")
    try:
        root: ast.Node = run_parser(text, start, partial(_filter_fragment_tokens, source.text, introducer))
        check_tree_size([root])
    except CompileError as error:
        hint = "; a power is written '^'" if "**" in text else ""
        raise CompileError(replace(error.location, source=source), error.detail + hint) from None
    for node in ast.walk_postorder(root):
        node.location = replace(node.location, source=source)
    return root


def _mask_label(match: re.Match[str]) -> str:
    """Replace a label with a string literal of equal length, so that the lexer keeps every position."""
    label = match[1] or match[2]
    return f'{match[0].removesuffix(label)}"{"_" * (len(label) - 2)}"'


def _filter_fragment_tokens(original_text: str, introducer: str, tokens: Iterable[Token]) -> Iterator[Token]:
    """Turn masked strings back into the labels of `original_text`, and append the terminating token."""
    for token in filter_tokens(tokens, introducer):
        if token.type != "STRING":
            yield token
            continue
        label = original_text[token.start_pos : token.end_pos]
        if label[0] != label[-1]:  # An unpaired double quote was paired with a mask.
            raise CompileError(get_token_location(token), UNCLOSED_STRING)
        yield Token.new_borrow_pos("LABEL", label, token)
    lines = original_text.split("\n")
    yield Token("SEMICOLON", "", line=len(lines), column=len(lines[-1]) + 1)
