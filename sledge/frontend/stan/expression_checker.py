"""Type inference and checking for expressions."""

from collections.abc import Sequence

from .ast import Call, Conditional, ContainerLiteral, Expression, Indexed, Name, Number, Slice, walk_postorder
from .declarations import make_checked_type
from .errors import CompileError
from .overloads import UNNORMALIZED_SUFFIXES, OverloadResolver, normalize_density_name
from .scope import SymbolTable
from .types import INT, INT_ARRAY, MATRIX, REAL, ROW_VECTOR, VOID, BaseType, Type

_INDEXED_MATRIX_TYPES: dict[tuple[bool, ...], BaseType] = {
    (True, True): "matrix",
    (True, False): "vector",
    (False, True): "row_vector",
    (False, False): "real",
}
"""The type of an indexed matrix, by whether the row and the column dimension remain."""


class ExpressionChecker:
    """Sets the `type` of expressions, resolving their names in `scope` and their calls with `resolver`."""

    def __init__(self, scope: SymbolTable, resolver: OverloadResolver) -> None:
        self._scope = scope
        self._resolver = resolver

    def check_expression(self, root: Expression, *, allow_void: bool = False) -> Type:
        """Set the type of every node in `root`, and return that of `root`, which may be void if
        `allow_void`.
        """
        # Check the calls first, so that an unsupported solver is reported instead of the function passed to
        # it.
        for call in [node for node in walk_postorder(root) if isinstance(node, Call)]:
            self._check_call_context(call)
        for expression in [node for node in walk_postorder(root) if isinstance(node, Expression)]:
            expression.type = self._infer_type(expression)
            if expression.type == VOID and not (allow_void and expression is root):
                raise CompileError(
                    expression.location,
                    "this function returns nothing, so its call cannot be used as a value",
                )
        return root.type

    def check_int(self, expression: Expression, description: str) -> None:
        """Type-check `expression` and require an int. `description` names it in the error message."""
        self.check_expression(expression)
        _require_int(expression, description)

    def check_condition(self, condition: Expression) -> None:
        """Type-check the condition of an `if` or `while`, which must be an int."""
        self.check_expression(condition)
        _require_condition(condition)

    def _check_call_context(self, call: Call) -> None:
        """Check that the function of `call` exists, and that its suffix is allowed in this block or
        function.
        """
        scope, name = self._scope, call.name
        call.name = normalize_density_name(name)
        if name != "target":
            self._resolver.require_defined(call)
            self._resolver.extract_function_argument(call)
        if name.endswith("_rng"):
            is_rng_block = scope.block in ("transformed data", "generated quantities")
            is_allowed = is_rng_block or scope.is_in_function("_rng")
            contexts = "transformed data, generated quantities and functions whose names end in '_rng'"
        elif name.endswith("_lp") or name == "target":
            is_allowed = scope.block in ("transformed parameters", "model") or scope.is_in_function("_lp")
            contexts = "transformed parameters, the model block and functions whose names end in '_lp'"
        elif name.endswith(UNNORMALIZED_SUFFIXES):
            is_allowed = scope.block == "model" or scope.is_in_function("_lpdf", "_lpmf", "_lp")
            contexts = "the model block and functions whose names end in '_lpdf', '_lpmf' or '_lp'"
        else:
            return
        if not is_allowed:
            raise CompileError(call.location, f"'{name}' can be called only in {contexts}")

    def _infer_type(self, expression: Expression) -> Type:
        """Return the type of `expression`, whose children are already typed."""
        match expression:
            case Number(value=value):
                return INT if isinstance(value, int) else REAL
            case Name(name=name):
                if name not in self._scope and self._resolver.is_user_defined(name):
                    raise CompileError(
                        expression.location, f"'{name}' is a function; call it as '{name}(...)'"
                    )
                return self._scope.resolve_name(expression).type
            case Call():
                return self._infer_call_type(expression)
            case Conditional():
                _require_condition(expression.condition)
                return _infer_common_type(
                    [expression.if_true, expression.if_false], "the two branches of '?:'"
                )
            case Indexed():
                return infer_indexed_type(expression)
            case ContainerLiteral():
                return _infer_literal_type(expression)
        raise AssertionError(expression)

    def _infer_call_type(self, call: Call) -> Type:
        """Resolve the overload of `call`, check its `data` arguments and return its result type."""
        if call.name == "target":
            return REAL
        result = self._resolver.resolve_call(call)
        if function := call.definition:
            for (name, _), argument in zip(function.parameters, call.arguments, strict=True):
                if name in function.data_parameters and not self._scope.is_data(argument):
                    detail = f"argument '{name}' of '{call.name}' must be data, but may depend on parameters"
                    raise CompileError(argument.location, detail)
        return make_checked_type(call.location, result.base, result.array_rank)


def _require_int(expression: Expression, description: str, hint: str = "") -> None:
    if expression.type != INT:
        raise CompileError(expression.location, f"{description} must be an int, not {expression.type}{hint}")


def _require_condition(condition: Expression) -> None:
    _require_int(condition, "a condition", "; compare it, as in 'x != 0'" if condition.type == REAL else "")


def _infer_common_type(expressions: Sequence[Expression], description: str) -> Type:
    """Return the type to which all `expressions` can be promoted. `description` names them in the error."""
    common_type = expressions[0].type
    for expression in expressions[1:]:
        if expression.type.accepts(common_type):
            common_type = expression.type
        elif not common_type.accepts(expression.type):
            raise CompileError(
                expression.location,
                f"{description} must have one type, not {common_type} and {expression.type}",
            )
    return common_type


def _infer_literal_type(literal: ContainerLiteral) -> Type:
    """Return the type of a container literal: an array for `{...}`, and a row vector or matrix for
    `[...]`.
    """
    item_type = _infer_common_type(literal.items, "the items of a literal") if literal.items else REAL
    if literal.is_array:
        return make_checked_type(literal.location, item_type.base, item_type.array_rank + 1)
    if REAL.accepts(item_type):
        return ROW_VECTOR
    if item_type == ROW_VECTOR:
        return MATRIX
    raise CompileError(
        literal.location,
        f"'[...]' holds numbers or row vectors, not {item_type}; an array is written '{{...}}'",
    )


def infer_indexed_type(indexed: Indexed) -> Type:
    """Return the type of `indexed`, whose container and indices are already typed."""
    container, count = indexed.container.type, len(indexed.indices)
    if count > container.rank:
        limit = f"at most {container.rank}" if container.rank else "none"
        raise CompileError(
            indexed.location, f"too many indices: {container} takes {limit}, and has {count} here"
        )
    is_kept = [_is_multi_index(index) for index in indexed.indices] + [True] * (container.rank - count)
    array_rank, element_dimensions = (
        sum(is_kept[: container.array_rank]),
        tuple(is_kept[container.array_rank :]),
    )
    if container.base == "matrix":
        return Type(_INDEXED_MATRIX_TYPES[element_dimensions], array_rank)
    return Type(container.base if all(element_dimensions) else "real", array_rank)


def _is_multi_index(index: Expression | Slice) -> bool:
    """Check the type of `index`, and return whether it keeps its dimension: a slice or an int array does."""
    if isinstance(index, Slice):
        for bound in filter(None, (index.start, index.stop)):
            _require_int(bound, "each bound of a slice")
        return True
    if index.type not in (INT, INT_ARRAY):
        raise CompileError(index.location, f"an index must be an int or an array of ints, not {index.type}")
    return index.type == INT_ARRAY
