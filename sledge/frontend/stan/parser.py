"""LALR parser from Stan source code to an untyped AST."""

from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any, Literal

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from sledge.errors import InvalidJobError, Problem
from sledge.spec.settings import get_program_limits

from .ast import BLOCK_NAMES, MODEL_POINTER, Declaration, Expression, Node, Program, Statement, get_children
from .ast_builder import AstBuilder, ProgramBlock
from .errors import CompileError, report_compile_errors
from .syntax_errors import make_character_error, make_token_error
from .tokens import filter_tokens

StartRule = Literal["program", "expression_fragment", "distribution_fragment"]

# The contextual lexer compiles a scanner per parser state on first use, which each forked job would repeat.
_GRAMMAR = Lark(
    files("sledge.frontend.stan").joinpath("grammar.lark").read_text(encoding="utf-8"),
    start=["program", "expression_fragment", "distribution_fragment"],
    parser="lalr",
    lexer="basic",
    transformer=AstBuilder(),
)
_GRAMMAR.parse("model {}", start="program")  # Compile the basic lexer's scanner before any fork.


def parse_program(source: str) -> Program:
    """Parse a Stan program. Raise InvalidJobError for a syntax error or an exceeded size limit."""
    if len(source) > (max_characters := get_program_limits().max_program_characters):
        detail = f"the program is too long: over {max_characters:,} characters"
        raise InvalidJobError(Problem(detail, MODEL_POINTER))
    with report_compile_errors(source):
        blocks: list[ProgramBlock] = run_parser(source, "program", filter_tokens)
        check_tree_size([node for block in blocks for node in block.contents])
        return _assemble_program(source, blocks)


def run_parser(
    text: str, start: StartRule, token_filter: Callable[[Iterable[Token]], Iterable[Token]]
) -> Any:
    """Tokenize `text`, pass the tokens through `token_filter` and parse them from the rule `start`.

    Return what AstBuilder builds for that rule. Raise CompileError for a syntax error.
    """
    parser = _GRAMMAR.parse_interactive(text, start)
    tokens = parser.lexer_thread.lex(parser.parser_state)  # type: ignore[no-untyped-call]
    previous = None
    try:
        for token in token_filter(tokens):
            parser.feed_token(token)
            previous = token
        return parser.feed_token(Token("$END", ""))
    except UnexpectedCharacters as error:
        raise make_character_error(text, error) from None
    except UnexpectedToken as error:
        accepted = parser.accepts()  # type: ignore[no-untyped-call]
        raise make_token_error(
            _GRAMMAR, text, previous, error.token, accepted, is_fragment=start != "program"
        ) from None


def check_tree_size(roots: list[Node]) -> None:
    """Enforce the limits on nesting depth and node count, without recursion, so later passes can recurse."""
    limits = get_program_limits()
    pending = [(root, 0, 0) for root in reversed(roots)]
    # `vector[n] a, b` and `x[i] += 1` repeat subtrees, so there can be more nodes than tokens.
    remaining_nodes = 2 * limits.max_program_tokens
    while pending:
        node, statement_depth, expression_depth = pending.pop()
        statement_depth += isinstance(node, Statement)
        expression_depth += isinstance(node, Expression)
        remaining_nodes -= 1
        if statement_depth > limits.max_statement_depth:
            detail = f"statements are nested more than {limits.max_statement_depth} deep"
            raise CompileError(node.location, detail)
        if expression_depth > limits.max_expression_depth:
            detail = f"this expression is more than {limits.max_expression_depth} operations deep"
            raise CompileError(node.location, f"{detail}; split it up")
        if remaining_nodes < 0:
            detail = "the program is too long, counting each declared name with its type"
            raise CompileError(node.location, detail)
        pending += [(child, statement_depth, expression_depth) for child in get_children(node)]


def _assemble_program(source: str, blocks: list[ProgramBlock]) -> Program:
    """Collect `blocks` into a Program, checking that they are unique and in Stan's order."""
    program = Program(source)
    for previous, block in zip([None, *blocks], blocks, strict=False):
        if previous and previous.name == block.name:
            raise CompileError(block.location, f"there can be only one '{block.name}' block")
        if previous and BLOCK_NAMES.index(previous.name) > BLOCK_NAMES.index(block.name):
            raise CompileError(block.location, f"the '{block.name}' block must come before '{previous.name}'")
        if block.name in ("data", "parameters"):
            _require_only_declarations(block)
        setattr(program, block.name.replace(" ", "_"), block.contents)
    return program


def _require_only_declarations(block: ProgramBlock) -> None:
    for node in block.contents:
        if not isinstance(node, Declaration) or node.value:
            detail = (
                f"the '{block.name}' block allows only declarations without a value; "
                f"compute values in 'transformed {block.name}'"
            )
            raise CompileError(node.location, detail)
