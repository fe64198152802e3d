"""Converts Lark's lexer and parser exceptions to compile errors that say what was expected."""

from lark import Lark, Token, UnexpectedCharacters

from .ast import Location
from .errors import CompileError
from .tokens import NO_TUPLES, UNCLOSED_STRING, get_token_location

_CLOSING_TOKENS = ("SEMICOLON", "RPAR", "RSQB", "RBRACE")
_MAX_LISTED_TOKENS = 4
_END_OF_FRAGMENT = "the end of the entry"


def make_character_error(source: str, error: UnexpectedCharacters) -> CompileError:
    """Return the error for a character of `source` that starts no token."""
    location = Location(error.line, error.column)
    if source.startswith("#include", error.pos_in_stream):
        return CompileError(location, "#include is not supported; replace it with the text of the file")
    if error.char == '"':
        return CompileError(location, UNCLOSED_STRING)
    return CompileError(location, f"unexpected character {error.char!r}")


def make_token_error(
    grammar: Lark, source: str, previous: Token | None, token: Token, accepted: set[str], *, is_fragment: bool
) -> CompileError:
    """Return the error for an unexpected `token`, where the parser would have taken the types in `accepted`.

    In a fragment, SEMICOLON is the end of the input and not something that the user writes.
    """
    location = get_token_location(token)
    for candidate in (previous, token):
        if candidate and source.startswith("/*", candidate.start_pos):
            return CompileError(get_token_location(candidate), "this comment is never closed; expected '*/'")
    if token.type == "NUMBER" and token.startswith(".") and "QUOTE" in accepted:
        return CompileError(location, NO_TUPLES)

    is_keyword = token.type != "NAME" and token.isidentifier()
    if is_keyword and "NAME" in accepted and "NUMBER" not in accepted:
        return CompileError(location, f"'{token}' is a reserved word and cannot be a name")

    is_at_end, is_semicolon_missing = (
        token.type == "$END",
        "SEMICOLON" in accepted and "NUMBER" not in accepted,
    )
    expected = (
        _END_OF_FRAGMENT if is_fragment and is_semicolon_missing else _describe_expected(grammar, accepted)
    )
    if is_fragment and token.type == "SEMICOLON":
        actual = _END_OF_FRAGMENT
    else:
        actual = "the end of the program" if is_at_end else f"'{token[:40]}'"
    # A missing token belongs at the end of the previous one, which may be many lines above the next.
    if previous and (is_at_end or (is_semicolon_missing and previous.line != token.line)):
        end = Location(previous.end_line or 1, previous.end_column or 1)
        return CompileError(end, f"expected {expected} before {actual}")
    return CompileError(location, f"expected {expected} but found {actual}")


def _describe_expected(grammar: Lark, accepted: set[str]) -> str:
    """Summarize the token types in `accepted` as a construct, such as "an expression", or as a short list."""
    if "$END" in accepted:
        return "a block such as 'data', 'parameters' or 'model'"
    if "FOR" in accepted:
        return "a statement or '}'" if "RBRACE" in accepted else "a statement"
    if "NUMBER" in accepted:
        return "an expression"
    if "REAL" in accepted:
        return "a type"
    if "QUOTE" in accepted or "SEMICOLON" in accepted:
        # Any operator would be valid here too, but the missing token is nearly always a closing one.
        closing = [name for name in _CLOSING_TOKENS if name in accepted]
        accepted = set(closing[:1]) or accepted & {"COLON", "COMMA", "MORETHAN"}
    elif "NAME" in accepted:
        return "a name"
    choices = sorted(
        "a string" if name == "STRING" else f"'{grammar.get_terminal(name).pattern.value}'"
        for name in accepted
    )
    return " or ".join(choices[:_MAX_LISTED_TOKENS])
