"""Translates operators and function calls. Any operation on scalars applies to columns element-wise."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.overloads import DENSITY_SUFFIXES, OverloadResolver
from sledge.frontend.stan.types import (
    INT,
    MATRIX,
    REAL,
    ROW_VECTOR,
    VECTOR,
    HigherOrderSignature,
    Library,
    Type,
)

from .axis_rules import COVARIANCE_FUNCTIONS, check_argument_axes, check_paired_axes, infer_result_axes
from .data_block import DataBlockBuilder
from .nodes import GENERATED, get_int_literal, make_call, make_infix, make_number, make_prefix, make_transpose
from .terms import Term, unify_axes
from .vectorization import Vectorizer, list_row_types, unify_row_axes

PROBABILITY_SUFFIXES = (*DENSITY_SUFFIXES, "_cdf", "_lcdf", "_lccdf")
_REAL_VARIANTS = {"min": "fmin", "max": "fmax"}
_INT_PRESERVING = (
    *("add", "subtract", "multiply", "minus", "plus", "sum", "abs"),
    *(*_REAL_VARIANTS, *_REAL_VARIANTS.values()),
)
_ROW_ARRAY_FUNCTIONS = (*COVARIANCE_FUNCTIONS, "head", "tail", "segment", "reverse", "append_array")
"""The functions that take a matrix as an array of its rows."""
_CONDITION_PREFIXES = ("logical_", "is_nan", "is_inf", "int_step")
_OPERATOR_SYMBOLS = {
    **{(ast.OPERATORS[symbol], 2): symbol for symbol in ("+", "-", "*", "/", ".*", "./")},
    ("transpose", 1): "'",
}
"""The operator that a function stands for, by the function's name and argument count."""
_MAX_ARGUMENTS = 6
"""Bounds the search over argument conversions, which is exponential in the argument count."""


class OperationTranslator:
    """Maps an operation on terms to a Stan overload, or to a loop where Stan has no vectorized one."""

    def __init__(self, library: Library, data_block: DataBlockBuilder) -> None:
        self.library = library
        self.resolver = OverloadResolver([], library)
        self.vectorizer = Vectorizer(data_block)
        self.inference = data_block.inference

    def is_element_wise(self, call: ast.Call) -> bool:
        """Return whether `call` is an operator, or maps scalars to a scalar without being a reduction."""
        if call.symbol:
            return True
        self.resolver.require_defined(call)
        signature, count = self.library[call.name], len(call.arguments)
        on_scalars = signature.infer_result_type([INT] * count)
        on_vectors = signature.infer_result_type([VECTOR] * count)
        is_reduction = on_vectors in (INT, REAL) and not call.name.endswith(PROBABILITY_SUFFIXES)
        return on_scalars in (INT, REAL) and not is_reduction

    def translate_call(self, call: ast.Call, terms: Sequence[Term]) -> Term:
        """Apply the operator or function of `call` to `terms`, its translated arguments."""
        is_matrix_division = call.name == "mdivide_left" or (
            call.name == "divide" and not call.symbol and any(term.type == MATRIX for term in terms[1:])
        )
        if not is_matrix_division:
            call = replace(call, symbol=call.symbol or _OPERATOR_SYMBOLS.get((call.name, len(terms))))
        if call.symbol == "'":
            result = self._build_transpose(terms[0].to_vector())
        elif call.symbol == "*" and _is_matrix_product(*terms):
            result = self._build_matrix_product(call.location, *(term.to_vector() for term in terms))
        elif call.symbol == "*" and _is_empty_matrix_product(*terms):
            result = terms[0].to_vector()
        elif call.name.endswith(PROBABILITY_SUFFIXES):
            result = self._build_probability_call(call, terms)
        elif self.is_element_wise(call) and not is_matrix_division:
            build = partial(self._build_operator if call.symbol else self._build_function_call, call)
            result = self.vectorizer.apply_element_wise(call.location, terms, build)
        else:
            result = self._build_container_call(call, terms)
        if result is None:
            raise self.make_mismatch_error(call, call.name, terms)
        return result

    def translate_conditional(self, location: ast.Location, terms: Sequence[Term]) -> Term:
        """Apply `?:` element-wise to `terms`: the condition and the two branches."""
        result = self.vectorizer.apply_element_wise(location, terms, _build_conditional)
        if result is None:
            raise CompileError(location, "'?:' applies to numbers and columns, not to a matrix")
        return result

    def translate_mixture(self, call: ast.Call, weights: Sequence[Term], components: Sequence[Term]) -> Term:
        """Apply `log_sum_exp([a, b])` or `log_mix(weights, [a, b])` to each row of the `components`."""
        if any(len(term.axes) > 1 for term in components):
            raise CompileError(call.location, f"the components of '{call.name}' must be numbers or columns")
        row_types = [*(term.type for term in weights), *[REAL] * len(components)]
        loop, rows = self.vectorizer.split_rows(call.location, [*weights, *components], row_types)
        assert loop
        items = rows[len(weights) :]
        literal = ast.ContainerLiteral(GENERATED, [item.expression for item in items], is_array=False)
        arguments = [*rows[: len(weights)], Term.from_operands(items, literal, ROW_VECTOR)]
        if not (row := self._build_function_call(call, arguments)):
            raise self.make_mismatch_error(call, call.name, arguments)
        return self.vectorizer.collect_rows(call.location, loop, row)

    def find_row_types(self, location: ast.Location, name: str, terms: Sequence[Term]) -> list[Type] | None:
        """Return the types with which the function `name` takes one row of `terms`, or None if it cannot.

        Each is the lowest rank that an overload accepts, so a vector of cutpoints is whole in every row.
        Raise CompileError if the rows, or the elements within a row, are misaligned.
        """
        if len(terms) > _MAX_ARGUMENTS:
            return None
        candidates = list(map(_map_argument_types, terms))
        for argument_types in product(*candidates):
            if self.library[name].infer_result_type(argument_types):
                row_types = [types[type] for types, type in zip(candidates, argument_types, strict=True)]
                unify_row_axes(location, terms, row_types)
                rows = [
                    replace(term, axes=term.axes[term.type.rank - type.rank :])
                    for term, type in zip(terms, row_types, strict=True)
                ]
                check_paired_axes(location, rows, self.inference)
                return row_types
        return None

    def match_overload(self, name: str, terms: Sequence[Term]) -> tuple[Sequence[Term], Type] | None:
        """Return `terms` converted to fit an overload of `name`, and its result type, or None if none fits.

        Data are inferred to be ints only if no overload accepts them as reals.
        """
        if len(terms) > _MAX_ARGUMENTS:
            return None
        for converted in product(*map(_list_conversions, terms)):
            if result_type := self.library[name].infer_result_type([term.type for term in converted]):
                for before, after in zip(terms, converted, strict=True):
                    if after.is_int and not before.is_int:
                        self.inference.int_names |= before.int_dependencies or set()
                return converted, result_type
        return None

    def require_int(self, location: ast.Location, term: Term, description: str) -> Term:
        """Return `term` as an int, inferring that its data are ints. `description` names it in the error."""
        if not term.is_int and term.int_dependencies is None:
            raise CompileError(location, f"{description} must be an integer")
        self.inference.int_names |= term.int_dependencies or set()
        return term.to_int()

    def make_mismatch_error(self, call: ast.Call, name: str, terms: Sequence[Term]) -> CompileError:
        """Return the error for a `call` whose `terms` fit no overload of the library function `name`."""
        types = ", ".join(term.describe_type() for term in terms)
        if call.symbol:
            return CompileError(call.location, f"'{call.symbol}' does not apply to ({types})")
        detail = f"'{call.name}' cannot take ({types}); it takes {self.library[name].usage}"
        return CompileError(call.location, detail)

    def _build_operator(self, call: ast.Call, terms: Sequence[Term]) -> Term | None:
        """Apply the operator of `call`, choosing its element-wise form (`.*`) where the operands need it."""
        assert call.symbol
        symbol = call.symbol.removeprefix(".")
        if any(term.axes for term in terms):
            # Vector arithmetic would turn ints into reals, so int columns take the loop.
            if call.name in _INT_PRESERVING and all(term.is_int for term in terms):
                return None
            terms = [term.to_vector() for term in terms]
        if len(terms) == 1:
            return self._apply_overload(call.name, terms, partial(make_prefix, symbol))
        left, right = (bool(term.axes) for term in terms)
        if {"*": left and right, "/": right, "^": left or right}.get(symbol):
            symbol = f".{symbol}"
        if symbol == "/" and all(term.is_int for term in terms):
            terms = [_convert_to_real(terms[0]), terms[1]]
        return self._apply_overload(ast.OPERATORS[symbol], terms, partial(make_infix, symbol))

    def _build_function_call(self, call: ast.Call, terms: Sequence[Term]) -> Term | None:
        is_real_pair = len(terms) == 2 and not all(term.is_int for term in terms)
        name = _REAL_VARIANTS.get(call.name, call.name) if is_real_pair else call.name
        result = self._apply_overload(name, terms, partial(make_call, name))
        if result and call.name.endswith("_rng"):
            result = replace(result, is_data=False, is_random=True)
        return result and (result if result.is_int else result.to_vector())

    def _apply_overload(
        self, name: str, terms: Sequence[Term], make_node: Callable[..., ast.Expression]
    ) -> Term | None:
        """Convert `terms` to fit an overload of `name`, and pass their expressions to `make_node`."""
        if not (match := self.match_overload(name, terms)):
            return None
        operands, result_type = match
        expression = make_node(*(operand.expression for operand in operands))
        is_condition = name.startswith(_CONDITION_PREFIXES) or (
            name == "multiply" and all(term.is_condition for term in terms)
        )
        result = replace(Term.from_operands(operands, expression, result_type), is_condition=is_condition)
        if name in _INT_PRESERVING and all(
            term.is_int or term.int_dependencies is not None for term in terms
        ):
            dependencies = frozenset[str]().union(*(term.int_dependencies or () for term in terms))
            return replace(result, int_dependencies=dependencies)
        return result

    def _build_probability_call(self, call: ast.Call, terms: Sequence[Term]) -> Term | None:
        """Evaluate a density or a cdf for each row, where Stan would reduce over the rows."""
        if self.is_element_wise(call) and any(len(term.axes) > 1 for term in terms):
            return None
        result = self._build_row_call(call, terms)
        if result and result.axes and not call.name.endswith("_cdf"):
            total = self._build_function_call(call, terms)
            return replace(result, total=total and replace(total, has_reduction=True))
        return result

    def _build_row_call(self, call: ast.Call, terms: Sequence[Term]) -> Term | None:
        """Call a function with a scalar result on each row of `terms`, or once if they are a single row."""
        if (row_types := self.find_row_types(call.location, call.name, terms)) is None:
            return None
        loop, rows = self.vectorizer.split_rows(call.location, terms, row_types)
        row = self._build_function_call(call, rows)
        if row is None or row.axes:
            return None
        if loop is None:
            return replace(row, has_reduction=any(term.axes or term.has_reduction for term in terms))
        # Never precomputed, because a density may reject the data of a row in which `?:` does not select it.
        return self.vectorizer.collect_rows(call.location, loop, replace(row, is_data=False))

    def _build_container_call(self, call: ast.Call, terms: Sequence[Term]) -> Term | None:
        """Call a function that takes containers as a whole, such as `sum` or `softmax`."""
        if isinstance(self.library[call.name], HigherOrderSignature):
            detail = f"'{call.name}' takes a function, which only a Stan program can define"
            raise CompileError(call.location, detail)
        match call.name, terms:
            case "sum", [Term(total=Term() as total)]:
                return total
            case "log_sum_exp", [Term(axes=[_, _])]:
                detail = (
                    "'log_sum_exp' of a matrix is ambiguous; write 'log_sum_exp([a, b])' for each row of the "
                    "columns a and b, or 'log_sum_exp(to_vector(M))' for all elements"
                )
                raise CompileError(call.location, detail)
        check_argument_axes(call, terms, self.inference)
        if call.name in _ROW_ARRAY_FUNCTIONS:
            convert = partial(self.vectorizer.convert_to_row_array, call.location)
            terms = [convert(term) if term.type == MATRIX else term for term in terms]
        if not (result := self._build_function_call(call, terms)):
            return self._build_row_call(call, terms) if call.name.endswith("_rng") else None
        if result.type == Type("row_vector", 1):
            result = replace(result, expression=make_call("to_matrix", result.expression), type=MATRIX)
        axes = infer_result_axes(call.name, terms, result.type.rank)
        return replace(
            result, axes=axes, has_reduction=any(term.axes or term.has_reduction for term in terms)
        )

    def _build_transpose(self, term: Term) -> Term | None:
        result = self._apply_overload("transpose", [term], make_transpose)
        return result and replace(result, axes=term.axes[::-1])

    def _build_matrix_product(self, location: ast.Location, left: Term, right: Term) -> Term | None:
        result = self._apply_overload("multiply", [left, right], partial(make_infix, "*"))
        result = result and replace(result, has_reduction=True)
        if result is None or left.type == VECTOR:
            return result and replace(result, axes=left.axes + right.axes, int_dependencies=None)
        unify_axes(location, left.axes[-1], right.axes[0])
        return replace(result, axes=left.axes[:-1] + right.axes[1:], int_dependencies=None)


def _list_conversions(term: Term) -> list[Term]:
    """Return the forms in which `term` can be passed as an argument, in order of preference."""
    if term.is_int:
        return [term, term.to_vector()]
    as_reals = [term, term.to_array()] if term.type in (VECTOR, ROW_VECTOR) else [term]
    return as_reals if term.int_dependencies is None else [*as_reals, term.to_int()]


def _map_argument_types(term: Term) -> dict[Type, Type]:
    """Map each type in which a row or all of `term` can be passed to a distribution to its original type."""
    argument_types: dict[Type, Type] = {}
    for row_type in list_row_types(term):
        for converted in _list_conversions(replace(term, type=row_type, element=None)):
            argument_types.setdefault(converted.type, row_type)
    return argument_types


def _convert_to_real(term: Term) -> Term:
    """Promote an int scalar to a real, so that `/` is not integer division."""
    if (value := get_int_literal(term.expression)) is not None:
        return replace(term, expression=ast.Number(term.expression.location, float(value)), type=REAL)
    expression = make_infix("*", make_number(1.0), term.expression)
    return replace(term, expression=expression, type=REAL, int_dependencies=None)


def _is_matrix_product(left: Term, right: Term) -> bool:
    return bool(left.axes and right.axes and {left.type, right.type} & {MATRIX, ROW_VECTOR})


def _is_empty_matrix_product(left: Term, right: Term) -> bool:
    """Return whether `left` is a matrix with no rows, which JSON writes as `[]`, like an empty list."""
    return [axis.length for axis in left.axes] == [0] and len(right.axes) == 1 and right.axes[0].length != 0


def _build_conditional(terms: Sequence[Term]) -> Term | None:
    """Apply `?:` to scalars."""
    if any(term.axes for term in terms):
        return None
    condition, if_true, if_false = terms
    expression = ast.Conditional(GENERATED, condition.to_condition(), if_true.expression, if_false.expression)
    return Term.from_operands(terms, expression, INT if if_true.is_int and if_false.is_int else REAL)
