"""Builds the AST during parsing, with one callback for each rule of the grammar."""

from collections.abc import Iterable
from dataclasses import dataclass

from lark import Token, Transformer, v_args

from . import ast
from .ast import Block, Call, Expression, Function, Location, Statement
from .declarations import Declarator, make_declaration, make_unsized_type
from .errors import CompileError
from .tokens import NO_COMPLEX_NUMBERS, NO_TUPLES, get_token_location
from .types import MAX_INT, VOID, Type

_BAR_REQUIRED_SUFFIXES = ("_lpdf", "_lupdf", "_lpmf", "_lupmf", "_lcdf", "_lccdf")
BAR_ALLOWED_SUFFIXES = (*_BAR_REQUIRED_SUFFIXES, "_cdf")

Statements = Statement | list[Statement]
"""The nodes for one statement in the source: `real a, b;` gives two, and a lone `;` none."""
_Truncation = tuple[Expression | None, Expression | None]


@dataclass(frozen=True)
class ProgramBlock:
    """A top-level block, such as `data { ... }`, before its order is checked."""

    location: Location
    name: str
    contents: list[Statement] | list[Function]


@dataclass(frozen=True)
class _FunctionParameter:
    """A parameter in a function's signature. `is_data` is its `data` qualifier."""

    name: str
    type: Type
    is_data: bool


@v_args(inline=True)
class AstBuilder(Transformer[Token, list[ProgramBlock]]):
    """Lark callbacks, each named after a rule or alias in grammar.lark.

    It holds no state, so threads share it.
    """

    # Start rules

    def program(self, *blocks: ProgramBlock) -> list[ProgramBlock]:
        return list(blocks)

    def expression_fragment(self, expression: Expression) -> Expression:
        return expression

    def distribution_fragment(
        self, name: Token, arguments: list[Expression] | None, truncation: _Truncation | None
    ) -> Statement:
        location, (lower, upper) = get_token_location(name), truncation or (None, None)
        return ast.Tilde(location, Call(location, name.value, arguments or []), lower, upper)

    # Blocks

    def functions_block(self, keyword: Token, *functions: tuple[Function, bool]) -> ProgramBlock:
        # Every function is visible to every other, so a forward declaration only needs a matching definition.
        definitions = [function for function, has_body in functions if has_body]
        defined = {_get_signature(function) for function in definitions}
        for function, _ in functions:
            if _get_signature(function) not in defined:
                raise CompileError(
                    function.location, f"function '{function.name}' is declared but never defined"
                )
        return ProgramBlock(get_token_location(keyword), "functions", definitions)

    def program_block(self, words: tuple[Token, ...], *statements: Statements) -> ProgramBlock:
        return ProgramBlock(get_token_location(words[0]), " ".join(words), _flatten_statements(statements))

    def block_name(self, *words: Token) -> tuple[Token, ...]:
        return words

    # Functions

    def function(
        self, return_type: Type, name: Token, parameters: tuple[_FunctionParameter, ...], body: Statements
    ) -> tuple[Function, bool]:
        location = get_token_location(name)
        block = body if isinstance(body, Block) else Block(location, _flatten_statements([body]))
        typed_names = [(parameter.name, parameter.type) for parameter in parameters]
        data_parameters = frozenset(parameter.name for parameter in parameters if parameter.is_data)
        return Function(location, name.value, return_type, typed_names, block, data_parameters), body != []

    def void(self) -> Type:
        return VOID

    def parameters(self, *parameters: _FunctionParameter) -> tuple[_FunctionParameter, ...]:
        return parameters

    def parameter(self, data: Token | None, type: Type, name: Token) -> _FunctionParameter:
        return _FunctionParameter(name.value, type, data is not None)

    def unsized_type(self, rank: int | None, keyword: Token, postfix_rank: int | None) -> Type:
        if rank and postfix_rank:
            raise CompileError(
                get_token_location(keyword), "array brackets go before the type or after it, not both"
            )
        return make_unsized_type(keyword, rank or postfix_rank or 0)

    def rank(self, *brackets_and_commas: Token) -> int:
        return len(brackets_and_commas) - 1

    # Declarations

    def declaration(
        self,
        array_sizes: list[Expression] | None,
        keyword: Token,
        constraints: list[tuple[Token, Expression]] | None,
        sizes: list[Expression] | None,
        *declarators: Declarator,
    ) -> list[Statement]:
        return [
            make_declaration(array_sizes, keyword, constraints or [], sizes or [], item)
            for item in declarators
        ]

    def declarator(self, name: Token, sizes: list[Expression] | None, value: Expression | None) -> Declarator:
        return Declarator(name, sizes, value)

    def constraint(self, keyword: Token, value: Expression) -> tuple[Token, Expression]:
        return keyword, value

    def sizes(self, *sizes: Expression) -> list[Expression]:
        return list(sizes)

    def constraints(self, *constraints: tuple[Token, Expression]) -> list[tuple[Token, Expression]]:
        return list(constraints)

    # Statements

    def assignment(self, destination: Expression, operator: Token, value: Expression) -> Statement:
        if not isinstance(destination, ast.Name | ast.Indexed) or not ast.get_base_variable(destination):
            raise CompileError(
                get_token_location(operator), "only a variable, or an indexed part of one, can be assigned"
            )
        if operator not in ("=", "<-"):
            symbol = operator.removesuffix("=")
            value = Call(
                get_token_location(operator), ast.OPERATORS[symbol], [destination, value], symbol=symbol
            )
        return ast.Assignment(destination.location, destination, value)

    def tilde(
        self, variate: Expression, name: Token, arguments: list[Expression], truncation: _Truncation | None
    ) -> Statement:
        lower, upper = truncation or (None, None)
        density = Call(get_token_location(name), name.value, [variate, *arguments])
        return ast.Tilde(_get_start_location(variate), density, lower, upper)

    def truncation(self, lower: Expression | None, upper: Expression | None) -> _Truncation:
        return lower, upper

    def call_statement(self, call: Expression) -> Statement:
        if not isinstance(call, Call) or call.symbol:
            raise CompileError(
                _get_start_location(call), "an expression alone is not a statement; expected '=' or '~'"
            )
        return ast.CallStatement(call.location, call)

    def target_increment(self, keyword: Token, value: Expression) -> Statement:
        return ast.TargetIncrement(get_token_location(keyword), value)

    def if_statement(
        self, keyword: Token, condition: Expression, if_true: Statements, if_false: Statements | None
    ) -> Statement:
        else_branch = None if if_false is None else _make_body(keyword, if_false)
        return ast.If(get_token_location(keyword), condition, _make_body(keyword, if_true), else_branch)

    def while_loop(self, keyword: Token, condition: Expression, body: Statements) -> Statement:
        return ast.While(get_token_location(keyword), condition, _make_body(keyword, body))

    def for_loop(
        self, keyword: Token, name: Token, start: Expression, stop: Expression, body: Statements
    ) -> Statement:
        return ast.For(get_token_location(keyword), name.value, start, stop, _make_body(keyword, body))

    def foreach_loop(self, keyword: Token, name: Token, container: Expression, body: Statements) -> Statement:
        return ast.ForEach(get_token_location(keyword), name.value, container, _make_body(keyword, body))

    def break_statement(self, keyword: Token) -> Statement:
        return ast.Break(get_token_location(keyword))

    def continue_statement(self, keyword: Token) -> Statement:
        return ast.Continue(get_token_location(keyword))

    def return_statement(self, keyword: Token, value: Expression | None) -> Statement:
        return ast.Return(get_token_location(keyword), value)

    def message(self, keyword: Token, *parts: Token | Expression) -> Statement:
        unquoted = [part[1:-1] if isinstance(part, Token) else part for part in parts]
        return ast.MessageStatement(get_token_location(keyword), keyword.value, unquoted)

    def profile(self, _label: Token, block: Block) -> Statement:
        return block

    def block(self, brace: Token, *statements: Statements) -> Block:
        return Block(get_token_location(brace), _flatten_statements(statements))

    def empty_statement(self, _semicolon: Token) -> list[Statement]:
        return []

    # Expressions

    def conditional(self, condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
        return ast.Conditional(condition.location, condition, if_true, if_false)

    def infix(self, left: Expression, operator: Token, right: Expression) -> Expression:
        return Call(
            get_token_location(operator), ast.OPERATORS[operator.value], [left, right], symbol=operator.value
        )

    def prefix(self, operator: Token, operand: Expression) -> Expression:
        return Call(
            get_token_location(operator),
            ast.PREFIX_OPERATORS[operator.value],
            [operand],
            symbol=operator.value,
        )

    def transpose(self, operand: Expression, quote: Token) -> Expression:
        return Call(get_token_location(quote), "transpose", [operand], symbol=quote.value)

    def number(self, token: Token) -> Expression:
        location, text = get_token_location(token), token.replace("_", "")
        if text.endswith("i"):
            raise CompileError(location, NO_COMPLEX_NUMBERS)
        value = float(text)
        if not text.isdigit():
            return ast.Number(location, value)
        if value > MAX_INT:
            raise CompileError(
                location, f"an int cannot exceed {MAX_INT}; add '.0' to make this number a real"
            )
        return ast.Number(location, int(value))

    def name(self, token: Token) -> Expression:
        return ast.Name(get_token_location(token), token.value)

    def label(self, token: Token) -> Expression:
        return ast.Label(get_token_location(token), token[1:-1])

    def call(self, name: Token, arguments: list[Expression]) -> Expression:
        if len(arguments) > 1 and name.endswith(_BAR_REQUIRED_SUFFIXES):
            raise CompileError(
                get_token_location(name), f"expected '|' after the first argument, as in '{name}(y | ...)'"
            )
        return Call(get_token_location(name), name.value, arguments)

    def conditioned_call(self, name: Token, variate: Expression, arguments: list[Expression]) -> Expression:
        if not name.endswith(BAR_ALLOWED_SUFFIXES):
            raise CompileError(
                get_token_location(name), f"'|' is for functions such as '{name}_lpdf', not for '{name}'"
            )
        return Call(get_token_location(name), name.value, [variate, *arguments])

    def target(self, keyword: Token) -> Expression:
        return Call(get_token_location(keyword), "target", [])

    def array_literal(self, brace: Token, *items: Expression) -> Expression:
        return ast.ContainerLiteral(get_token_location(brace), list(items), is_array=True)

    def row_literal(self, bracket: Token, items: list[Expression]) -> Expression:
        return ast.ContainerLiteral(get_token_location(bracket), items, is_array=False)

    def tuple_literal(self, bracket: Token, *_items: Expression) -> Expression:
        raise CompileError(get_token_location(bracket), NO_TUPLES)

    def indexed(
        self, container: Expression, bracket: Token, *indices: Expression | ast.Slice | None
    ) -> Expression:
        explicit_indices = [index or ast.Slice(get_token_location(bracket), None, None) for index in indices]
        return ast.Indexed(container.location, container, explicit_indices)

    def slice(self, start: Expression | None, colon: Token, stop: Expression | None) -> ast.Slice:
        return ast.Slice(get_token_location(colon), start, stop)

    def blank_index(self) -> None:
        return None

    def expressions(self, *expressions: Expression) -> list[Expression]:
        return list(expressions)


def _flatten_statements(statements: Iterable[Statements]) -> list[Statement]:
    return [statement for item in statements for statement in (item if isinstance(item, list) else [item])]


def _make_body(keyword: Token, statements: Statements) -> Statement:
    """Return the body of a loop or branch as one statement, wrapping a list in a block located at
    `keyword`.
    """
    return Block(get_token_location(keyword), statements) if isinstance(statements, list) else statements


def _get_signature(function: Function) -> tuple[object, ...]:
    """Return what a forward declaration and its definition must agree on."""
    return function.name, function.return_type, *(type for _, type in function.parameters)


def _get_start_location(expression: Expression) -> Location:
    """Return the location of the leftmost operand of `expression`.

    An operator's own is that of its symbol.
    """
    while isinstance(expression, Call) and (
        expression.symbol == "'" or (expression.symbol and len(expression.arguments) == 2)
    ):
        expression = expression.arguments[0]
    return expression.location
