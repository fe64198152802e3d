"""The token filter between lexer and parser: it enforces limits and resolves context-dependent tokens."""

from collections.abc import Iterable, Iterator

from lark import Token

from sledge.spec.settings import get_program_limits

from .ast import Location
from .errors import CompileError

NO_COMPLEX_NUMBERS = "complex numbers are not supported"
NO_TUPLES = "tuples are not supported"
UNCLOSED_STRING = "this string is not closed on its line"

_UNSUPPORTED_KEYWORDS = {
    "complex": NO_COMPLEX_NUMBERS,
    "complex_vector": NO_COMPLEX_NUMBERS,
    "complex_row_vector": NO_COMPLEX_NUMBERS,
    "complex_matrix": NO_COMPLEX_NUMBERS,
    "tuple": NO_TUPLES,
}
_VALUE_INTRODUCERS = {"=", "+=", "-=", "*=", "/=", ".*=", "./=", "<-", "~", "return"}
"""The tokens that start the right side of a statement."""


def get_token_location(token: Token) -> Location:
    return Location(token.line or 1, token.column or 1)


def filter_tokens(tokens: Iterable[Token], introducer: str = "") -> Iterator[Token]:
    """Yield `tokens` with `<-` and `T` disambiguated, enforcing the limits on token count and bracket depth.

    `introducer` is the token, such as "~", whose right side `tokens` start in.
    """
    limits = get_program_limits()
    bracket_depth, previous = 0, ""
    for index, token in enumerate(tokens):
        text = token.value
        if index == limits.max_program_tokens:
            detail = f"the program is too long: over {limits.max_program_tokens:,} tokens"
            raise CompileError(get_token_location(token), detail)
        if text in _UNSUPPORTED_KEYWORDS:
            raise CompileError(get_token_location(token), _UNSUPPORTED_KEYWORDS[text])

        bracket_depth += (text in ("(", "[")) - (text in (")", "]"))
        if bracket_depth > limits.max_expression_depth:
            detail = f"brackets are nested more than {limits.max_expression_depth} deep"
            raise CompileError(get_token_location(token), detail)

        if text == "<-" and (bracket_depth or introducer):
            # Where the deprecated assignment arrow is not valid, `x<-1` is the comparison `x < -1`.
            yield Token.new_borrow_pos("LESSTHAN", "<", token)
            yield Token.new_borrow_pos("MINUS", "-", token)
        elif text == "T" and introducer == "~" and (previous == ")" or index == 1):
            # A truncation follows the arguments, or in a fragment the name alone, as in `flat T[0, ]`.
            yield Token.new_borrow_pos("_TRUNCATE", text, token)
        else:
            yield token
            if text in _VALUE_INTRODUCERS:
                introducer = text
            elif text == ";":
                introducer = ""
        previous = text
