"""The abstract syntax tree (AST) of a Stan program, with source locations and traversals.

Nodes compare by identity. The type checker annotates them in place.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Literal, get_args

from sledge.errors import Problem

from .types import VOID, Type

MODEL_POINTER = "/model/stan"

BlockName = Literal[
    "functions",
    "data",
    "transformed data",
    "parameters",
    "transformed parameters",
    "model",
    "generated quantities",
]
BLOCK_NAMES: tuple[BlockName, ...] = get_args(BlockName)
"""In the order that Stan requires. With `_` for the space, they are the fields of Program."""


@dataclass(frozen=True, eq=False)
class SourceString:
    """A JSON string of the job that holds model code: the key or the value of a compact model's entry."""

    pointer: str
    text: str

    def make_problem(self, detail: str) -> Problem:
        """Return a problem about the whole string, with no line or column."""
        return Problem(detail, self.pointer, source_line=self.text)


@dataclass(frozen=True)
class Location:
    """A 1-based position in the text of a Stan program, or in `source`."""

    line: int
    column: int
    source: SourceString | None = None
    """The string in which the user wrote the node. None in a Stan program."""
    expanded_from: SourceString | None = None
    """The entry whose expansion contains the node. An inlined derived value is written in another one."""


@dataclass(eq=False)
class Node:
    """The base class of AST nodes."""

    location: Location


@dataclass(eq=False)
class Expression(Node):
    """The base class of expressions. `type` is VOID until the type checker sets it."""

    type: Type = field(default=VOID, kw_only=True)


@dataclass(eq=False)
class Number(Expression):
    """A non-negative int or real literal, by the type of `value`."""

    value: int | float


@dataclass(eq=False)
class Name(Expression):
    """A reference to a variable."""

    name: str
    alias: str | None = None
    """For a generated variable, what error messages call it, since the user never wrote `name`."""

    @property
    def display_name(self) -> str:
        return self.alias or self.name


@dataclass(eq=False)
class Label(Expression):
    """A quoted level of a column. It occurs only in a compact model, whose expansion makes it an index."""

    text: str


@dataclass(eq=False)
class Call(Expression):
    """A function call, or an operator under its name in `OPERATORS` or `PREFIX_OPERATORS`, or "transpose"."""

    name: str
    arguments: list[Expression]
    definition: Function | None = field(default=None, metadata={"child": False})
    """The overload that the type checker resolved, if the function is user-defined."""
    symbol: str | None = None
    """The operator as written. An operator never resolves to a user-defined function of the same name."""
    function_argument_name: str | None = None
    """The first argument of a higher-order function. The type checker moves it out of `arguments`."""
    function_argument: Function | None = field(default=None, metadata={"child": False})
    """The overload of `function_argument_name` that the type checker resolved."""


@dataclass(eq=False)
class Conditional(Expression):
    """`condition ? if_true : if_false`."""

    condition: Expression
    if_true: Expression
    if_false: Expression


@dataclass(eq=False)
class Slice(Node):
    """`start:stop`. Both bounds are inclusive, and either may be omitted."""

    start: Expression | None
    stop: Expression | None


@dataclass(eq=False)
class Indexed(Expression):
    """One pair of brackets. An expression among `indices` is an int or a one-dimensional int array."""

    container: Expression
    indices: list[Expression | Slice]


@dataclass(eq=False)
class ContainerLiteral(Expression):
    """`{a, b}` if `is_array`, else `[a, b]`: a row vector of scalars, or a matrix of row vectors."""

    items: list[Expression]
    is_array: bool


@dataclass(eq=False)
class Statement(Node):
    """The base class of statements."""


@dataclass(eq=False)
class Declaration(Statement):
    """The declaration of one variable, with its sizes, constraints and optional initial value."""

    name: str
    type: Type
    sizes: list[Expression]
    """One per dimension, array sizes first. A square matrix type such as `cov_matrix[K]` repeats its size."""
    structure: str | None = None
    """The constrained type's keyword, such as "simplex"."""
    lower: Expression | None = None
    upper: Expression | None = None
    offset: Expression | None = None
    multiplier: Expression | None = None
    value: Expression | None = None
    alias: str | None = None
    """For a generated variable, what error messages call it, since the user never wrote `name`."""

    @property
    def display_name(self) -> str:
        return self.alias or self.name


@dataclass(eq=False)
class Assignment(Statement):
    """An assignment to a variable or an indexed part of one. `x += y` is desugared to `x = add(x, y)`."""

    destination: Name | Indexed
    value: Expression
    to_jacobian: bool = False
    """Set by the type checker for `jacobian += value`, unless a variable is named `jacobian`."""


@dataclass(eq=False)
class TargetIncrement(Statement):
    """`target += value`."""

    value: Expression


@dataclass(eq=False)
class Tilde(Statement):
    """`y ~ normal(a, b) T[lower, upper]`. Type checking makes `density` `normal_lpdf(y | a, b)`."""

    density: Call
    lower: Expression | None = None
    upper: Expression | None = None
    tail_definition: Function | None = field(default=None, metadata={"child": False})
    """The user-defined `_lcdf` if the density is truncated above, or `_lccdf` if only below."""


@dataclass(eq=False)
class Block(Statement):
    """Statements in braces, which have their own scope."""

    statements: list[Statement]


@dataclass(eq=False)
class If(Statement):
    """An `if` statement. `if_false` is its `else` branch."""

    condition: Expression
    if_true: Statement
    if_false: Statement | None


@dataclass(eq=False)
class For(Statement):
    """`for (name in start:stop) body`. Both bounds are inclusive."""

    name: str
    start: Expression
    stop: Expression
    body: Statement


@dataclass(eq=False)
class ForEach(Statement):
    """`for (name in container) body`."""

    name: str
    container: Expression
    body: Statement


@dataclass(eq=False)
class While(Statement):
    """`while (condition) body`."""

    condition: Expression
    body: Statement


@dataclass(eq=False)
class Break(Statement):
    """`break`."""


@dataclass(eq=False)
class Continue(Statement):
    """`continue`."""


@dataclass(eq=False)
class Return(Statement):
    """`return`, with no `value` in a void function."""

    value: Expression | None


@dataclass(eq=False)
class CallStatement(Statement):
    """A call of a void function."""

    call: Call


@dataclass(eq=False)
class MessageStatement(Statement):
    """A `print`, `reject` or `fatal_error` statement, according to `keyword`."""

    keyword: str
    parts: list[str | Expression]


@dataclass(eq=False)
class Function(Node):
    """The definition of one overload of a user-defined function."""

    name: str
    return_type: Type
    parameters: list[tuple[str, Type]]
    body: Block
    data_parameters: frozenset[str] = frozenset()
    """The parameters that carry the `data` qualifier."""


@dataclass(eq=False)
class Program:
    """The root of the AST: the contents of each program block."""

    source: str
    """The text that the program was parsed from. Empty if it was built from nodes."""
    functions: list[Function] = field(default_factory=list)
    data: list[Declaration] = field(default_factory=list)
    transformed_data: list[Statement] = field(default_factory=list)
    parameters: list[Declaration] = field(default_factory=list)
    transformed_parameters: list[Statement] = field(default_factory=list)
    model: list[Statement] = field(default_factory=list)
    generated_quantities: list[Statement] = field(default_factory=list)


OPERATORS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "%": "modulus",
    "%/%": "int_divide",
    "\\": "mdivide_left",
    ".*": "elt_multiply",
    "./": "elt_divide",
    "^": "scalar_pow",
    ".^": "elt_pow",
    "<": "logical_lt",
    "<=": "logical_lte",
    ">": "logical_gt",
    ">=": "logical_gte",
    "==": "logical_eq",
    "!=": "logical_neq",
    "&&": "logical_and",
    "||": "logical_or",
}
PREFIX_OPERATORS = {"-": "minus", "+": "plus", "!": "logical_negation"}
ORDER_OPERATORS = ("<", "<=", ">", ">=")


def walk_preorder(root: Node | Program) -> Iterator[Node]:
    """Yield `root` and its descendants in source order, each node before its children."""
    pending: list[object] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending.extend(reversed(item))
        elif isinstance(item, Node | Program):
            if isinstance(item, Node):
                yield item
            children = [getattr(item, f.name) for f in fields(item) if f.metadata.get("child", True)]
            pending.extend(reversed(children))


def get_children(node: Node) -> list[Node]:
    """Return the direct children of `node`, in source order."""
    children: list[Node] = []
    for value in vars(node).values():
        if isinstance(value, Node) and not isinstance(value, Function):  # A callee is not a child.
            children.append(value)
        elif isinstance(value, list):
            children += [item for item in value if isinstance(item, Node)]
    return children


def walk_postorder(root: Node) -> list[Node]:
    """Return `root` and its descendants, each node after its children, so that a pass needs no recursion."""
    order, pending = [], [root]
    while pending:
        order.append(pending.pop())
        pending += get_children(order[-1])
    return order[::-1]


def get_base_variable(destination: Expression) -> Name | None:
    """Return the variable that `destination` is or indexes, such as `x` in `x[i][j]`, or None if there is
    none.
    """
    while isinstance(destination, Indexed):
        destination = destination.container
    return destination if isinstance(destination, Name) else None


def make_problem(source: str, location: Location, detail: str) -> Problem:
    """Return a problem at `location`, in the entry that it names or else in `source`, the program's text.

    An error in the expansion of an entry is reported for the entry as a whole.
    """
    if location.expanded_from:
        return location.expanded_from.make_problem(detail)
    line, column = location.line, location.column
    if location.source:
        return Problem(
            detail, location.source.pointer, line, column, location.source.text.split("\n")[line - 1]
        )
    return Problem(detail, MODEL_POINTER, line, column, source.split("\n")[line - 1].rstrip())
