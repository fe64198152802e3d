"""Decides whether a scalar that `log_density` adds to a column counts once, or once for each row."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.overloads import DENSITY_SUFFIXES

from .entries import ModelEntry
from .operations import PROBABILITY_SUFFIXES
from .translation import ExpressionTranslator

_SUMMING_FUNCTIONS = ("sum", "dot_product", "dot_self")
_LOG_CDF_SUFFIXES = ("_lcdf", "_lccdf")
_LOG_COMPLEMENT_FUNCTIONS = ("log_diff_exp", "log1m_exp")
_PRODUCT_SYMBOLS = ("*", ".*")
_QUOTIENT_SYMBOLS = ("/", "./")

Summand = tuple[ast.Expression, int]
"""An operand of a sum, and its sign."""


def list_summands(root: ast.Expression) -> list[Summand]:
    """Split `root` at its outermost `+` and `-` operators."""
    summands, pending = [], [(root, 1)]
    while pending:
        node, sign = pending.pop()
        match node:
            case ast.Call(symbol="+" | "-", arguments=[left, right]):
                pending += [(right, -sign if node.symbol == "-" else sign), (left, sign)]
            case _:
                summands.append((node, sign))
    return summands


class SummandAnalysis:
    """Classifies translated expressions. The name of a derived value stands for its expression."""

    def __init__(self, translator: ExpressionTranslator, definitions: Mapping[str, ModelEntry]) -> None:
        self._translator = translator
        self._derived_values = {
            name: entry.value for name, entry in definitions.items() if entry.section == "derived"
        }

    def check_and_separate(self, root: ast.Expression) -> bool:
        """Return whether the summands of `root` are added separately, so that its scalars count once.

        Raise CompileError for a scalar that could be meant either once or for each row.
        """
        summands = list_summands(root)
        columns = [node for node, _ in summands if self._is_column(node)]
        scalars = [(node, sign) for node, sign in summands if not self._is_column(node)]
        if not self._has_density_column(columns):
            for node, _ in scalars if columns else ():
                if self._is_prior(self._resolve_name(node)):
                    raise _make_ambiguity_error(node)
            return False
        for node in self._walk_nodes(columns, self._get_unchecked_operands):
            if (scalar := self._find_repeated_scalar(node)) and self._has_density_column([node]):
                raise _make_ambiguity_error(scalar)
        others = [node for node, sign in scalars if not self._is_normalizer(node, sign)]
        has_normalizer = len(others) < len(scalars)
        for node in others:
            is_constant = self._translator.translate_expression(node).is_data
            if has_normalizer or not (is_constant or self._is_total(node)):
                raise _make_ambiguity_error(node)
        return not has_normalizer

    def _find_repeated_scalar(self, node: ast.Expression) -> ast.Expression | None:
        """Return a scalar, other than a normalizer, that `node` adds to or selects for each row."""
        for operand in self._get_scaled_operands(node):
            if self._is_column(operand):
                continue
            if isinstance(node, ast.Call):
                is_subtracted = node.symbol == "-" and operand is node.arguments[-1]
                return None if self._is_normalizer(operand, -1 if is_subtracted else 1) else operand
            return None if _is_zero_or_infinite(operand) else operand
        return None

    def _get_unchecked_operands(self, node: ast.Expression) -> Sequence[ast.Expression]:
        """Return the scaled operands of `node`, unless its own check covers them, to keep the walk linear."""
        return [] if self._find_repeated_scalar(node) else self._get_scaled_operands(node)

    def _get_scaled_operands(self, node: ast.Expression) -> Sequence[ast.Expression]:
        """Return the operands that the column `node` only adds, or scales or selects by a scalar."""
        if not self._is_column(node):
            return []
        match node:
            case ast.Name(name=name) if name in self._derived_values:
                return [self._derived_values[name]]
            case ast.Call(symbol="+" | "-"):
                return node.arguments
            case ast.Call(symbol=symbol) if symbol in (*_PRODUCT_SYMBOLS, *_QUOTIENT_SYMBOLS):
                columns = list(filter(self._is_column, node.arguments))
                return columns if len(columns) == 1 else []
            case ast.Conditional() if not self._is_column(node.condition):
                return [node.if_true, node.if_false]
        return []

    def _is_normalizer(self, node: ast.Expression, sign: int) -> bool:
        """Return whether `node` is a subtracted log probability of an interval, which truncates each row."""
        node = self._resolve_name(node)
        if sign > 0 or not isinstance(node, ast.Call):
            return False
        if node.name in ("log", "log1m"):
            return any(call.name.endswith(("_cdf", "Phi")) for call in self._list_calls(node.arguments))
        return node.name.endswith(_LOG_CDF_SUFFIXES) or node.name in _LOG_COMPLEMENT_FUNCTIONS

    def _is_total(self, root: ast.Expression) -> bool:
        """Return whether the scalar `root` is a prior or a sum, or a multiple of one or of a probability."""
        root = self._resolve_name(root)
        if len(summands := list_summands(root)) > 1:
            return all(self._is_total_term(self._resolve_name(node)) for node, _ in summands)
        return self._is_total_term(root)

    def _is_total_term(self, root: ast.Expression) -> bool:
        is_multiple = isinstance(root, ast.Call) and root.symbol in _PRODUCT_SYMBOLS
        return any(
            isinstance(node, ast.Call)
            and (
                node.name in _SUMMING_FUNCTIONS
                or self._is_prior(node)
                or (is_multiple and node.name.endswith((*DENSITY_SUFFIXES, *_LOG_CDF_SUFFIXES)))
            )
            for node in self._walk_nodes([root], self._get_factors)
        )

    def _get_factors(self, node: ast.Expression) -> Sequence[ast.Expression]:
        match node:
            case ast.Name(name=name) if name in self._derived_values:
                return [self._derived_values[name]]
            case ast.Call(symbol=symbol, arguments=arguments) if symbol in _PRODUCT_SYMBOLS:
                return arguments
            case ast.Call(symbol=symbol, arguments=[left, _]) if symbol in _QUOTIENT_SYMBOLS:
                return [left]
            case ast.Call(symbol="-", arguments=[operand]):
                return [operand]
        return []

    def _is_prior(self, node: ast.Expression) -> bool:
        """Return whether the scalar `node` is the density of a parameter, or of a whole vector."""
        if not (isinstance(node, ast.Call) and node.name.endswith(DENSITY_SUFFIXES)):
            return False
        variate = self._translator.translate_expression(node.arguments[0])
        return bool(variate.axes) or not variate.is_data

    def _is_column(self, node: ast.Expression) -> bool:
        return bool(self._translator.translate_expression(node).axes)

    def _has_density_column(self, roots: Sequence[ast.Expression]) -> bool:
        return any(
            call.name.endswith(PROBABILITY_SUFFIXES) and self._is_column(call)
            for call in self._list_calls(roots)
        )

    def _resolve_name(self, node: ast.Expression) -> ast.Expression:
        while isinstance(node, ast.Name) and node.name in self._derived_values:
            node = self._derived_values[node.name]
        return node

    def _list_calls(self, roots: Sequence[ast.Expression]) -> Iterator[ast.Call]:
        def get_operands(node: ast.Expression) -> Sequence[ast.Expression]:
            if isinstance(node, ast.Indexed):
                return [node.container]  # An index may be a label with the name of a derived value.
            if (value := self._resolve_name(node)) is not node:
                return [value]
            return [child for child in ast.get_children(node) if isinstance(child, ast.Expression)]

        return (node for node in self._walk_nodes(roots, get_operands) if isinstance(node, ast.Call))

    @staticmethod
    def _walk_nodes(
        roots: Sequence[ast.Expression], get_operands: Callable[[ast.Expression], Sequence[ast.Expression]]
    ) -> Iterator[ast.Expression]:
        """Yield each node that `get_operands` reaches from `roots` once, however often it is referenced."""
        visited, pending = set[ast.Expression](), list(roots)
        while pending:
            if (node := pending.pop()) not in visited:
                visited.add(node)
                yield node
                pending += get_operands(node)


def _is_zero_or_infinite(node: ast.Expression) -> bool:
    """Return whether `node` is 0 or `negative_infinity()`, which are the same however often they count."""
    match node:
        case ast.Number(value=0) | ast.Call(name="negative_infinity"):
            return True
    return False


def _make_ambiguity_error(scalar: ast.Expression) -> CompileError:
    detail = (
        "this single number is combined with a column, so it would count once for each row; write "
        "'sum(column) + number' to count it once, or 'sum(column + number)' to count it for each row"
    )
    return CompileError(scalar.location, detail)
