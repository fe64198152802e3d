"""Recognizes the syntactic idioms that decide whether a Stan program depends on the order of levels."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from sledge.frontend.stan import ast
from sledge.frontend.stan.printer import format_expression
from sledge.frontend.stan.types import INT


class FlatIndex(NamedTuple):
    """The parts of `(major - 1) * stride + minor`, an index into a flattened table."""

    major: ast.Expression
    stride: str
    major_terms: tuple[ast.Expression, ast.Expression]
    """The nodes `major - 1` and `(major - 1) * stride`."""


class _Write(NamedTuple):
    """An assignment or an initial value. `indices` is empty if it writes the whole variable."""

    indices: list[ast.Expression | ast.Slice]
    value: ast.Expression


class OrderPatterns:
    """The idioms of one program. Variables are identified by name, regardless of their scope."""

    def __init__(self, program: ast.Program) -> None:
        nodes = list(ast.walk_preorder(program))
        sizes = [size for node in nodes if isinstance(node, ast.Declaration) for size in node.sizes]
        self.size_names = {size.name for size in sizes if isinstance(size, ast.Name)}
        self._writes = defaultdict[str, list[_Write]](list)
        self._read_counts = Counter[str]()
        self._literal_read_counts = Counter[str]()
        """The reads whose only index is a literal, as in `order[1]`."""
        self._symmetrized_names: set[str] = set()
        self.guard_conditions: set[ast.Node] = set()
        """The nodes in the condition of an `if` whose body rejects."""
        self._has_varying_values = cache(self._detect_varying_values)
        self._is_symmetric = cache(self._detect_symmetric_writes)
        for node in nodes:
            self._record_node(node)
        values = [write.value for writes in self._writes.values() for write in writes]
        self._strides = {factor for node in (*sizes, *values) for factor in _get_size_factors(node)}
        self.flat_indices = {node: index for node in nodes for index in self._match_flat_index(node)}
        self.major_operands = {
            term: index.major for index in self.flat_indices.values() for term in index.major_terms
        }
        self.reported_values = {
            write.value
            for node in program.generated_quantities
            if isinstance(node, ast.Declaration)
            and self._read_counts[node.name] <= self._literal_read_counts[node.name]
            for write in self._writes[node.name]
        }
        """The values of the generated quantities that are read by a literal index at most."""

    def is_fixed_index(self, index: ast.Node) -> bool:
        """Return whether `index` is computed from literals and sizes alone, as `J - 1` is."""
        match index:
            case ast.Call(name="size" | "num_elements" | "rows" | "cols"):
                return True
            case ast.Call(symbol=str(), arguments=arguments):
                return all(isinstance(node, ast.Number | ast.Name) for node in arguments) and all(
                    map(self.is_fixed_index, arguments)
                )
            case ast.Name(name=name):
                return name in self.size_names
        return isinstance(index, ast.Number)

    def is_reference_write(self, name: str, dimension: int, assignment: ast.Assignment) -> bool:
        """Return whether `assignment`, to a fixed index of `dimension` of `name`, defines a reference level.

        The other levels must have values of their own. The first level may then hold any value, and
        another one only zero or the remainder of a sum constraint.
        """
        if not self._has_varying_values(name, dimension):
            return False
        index, value = get_indices(assignment.destination)[dimension], assignment.value
        values = [write.value for write in self._writes[value.name]] if isinstance(value, ast.Name) else []
        return is_literal(index, 1) or all(map(_is_reference_value, values or [value]))

    def is_triangular_write(self, name: str, assignment: ast.Assignment) -> bool:
        """Return whether `assignment`, in a loop over one triangle of `name`, leaves it asymmetric.

        A matrix of pairwise contrasts that the program never reads does not count.
        """
        is_relevant = self._read_counts[name] > 0 or is_uniform(assignment.value)
        return is_relevant and name not in self._symmetrized_names and not self._is_symmetric(name)

    def _detect_varying_values(self, name: str, dimension: int) -> bool:
        """Return whether a write to `name`, not at a fixed index of `dimension`, has a non-uniform value."""
        return any(
            not is_uniform(value)
            for indices, value in self._writes[name]
            if len(indices) <= dimension or not self.is_fixed_index(indices[dimension])
        )

    def _detect_symmetric_writes(self, name: str) -> bool:
        """Return whether the program writes `name[i, j]` and `name[j, i]` with values that may be equal."""
        first_indices: dict[tuple[str, ...], list[str]] = {}
        for write in self._writes[name]:
            indices, source = _format_indices(write.indices), ast.get_base_variable(write.value)
            if (
                source
                and source.name == name
                and _is_transposition(indices, _format_indices(get_indices(write.value)))
            ):
                return True
            key = (format_expression(write.value) if is_uniform(write.value) else "", *sorted(indices))
            if first_indices.setdefault(key, indices) != indices:
                return True
        return False

    def _record_node(self, node: ast.Node) -> None:
        match node:
            case ast.Name(name=name):
                self._read_counts[name] += 1
            case ast.Indexed(container=ast.Name(name=name), indices=[ast.Number()]):
                self._literal_read_counts[name] += 1
            case ast.Declaration(name=name, value=ast.Expression() as value):
                self._writes[name].append(_Write([], value))
            case ast.Assignment(destination=destination) if variable := ast.get_base_variable(destination):
                self._writes[variable.name].append(_Write(get_indices(destination), node.value))
                self._read_counts[variable.name] -= 1
            case ast.Call(name="symmetrize_from_lower_tri", arguments=[ast.Name(name=name)]):
                self._symmetrized_names.add(name)
            case ast.If(condition=condition, if_true=body):
                match get_last_statement(body):
                    case ast.MessageStatement(keyword="reject" | "fatal_error"):
                        self.guard_conditions.update(ast.walk_preorder(condition))

    def _match_flat_index(self, node: ast.Node) -> Iterator[FlatIndex]:
        """Yield the parts of `node` if it is a flat index whose stride is a factor of a size."""
        if node_operands := _get_int_operands(node, "+"):
            for product, minor in (node_operands, node_operands[::-1]):
                factors = _get_int_operands(product, "*")
                if not (factors and isinstance(minor, ast.Name | ast.Indexed | ast.Number)):
                    continue
                for difference, stride in (factors, factors[::-1]):
                    terms = _get_int_operands(difference, "-")
                    if terms and is_literal(terms[1], 1) and format_expression(stride) in self._strides:
                        yield FlatIndex(terms[0], format_expression(stride), (difference, product))


def is_literal(node: ast.Node, value: int) -> bool:
    return isinstance(node, ast.Number) and node.value == value


def is_uniform(node: ast.Expression) -> bool:
    """Return whether `node` is a signed literal, or a container that repeats one scalar."""
    match node:
        case ast.Call(symbol="-" | "+", arguments=[ast.Number()]):
            return True
        case ast.Call(name=name, arguments=[first, *_], definition=None):
            return name.startswith(("rep_", "zeros_", "ones_")) and first.type.rank == 0
    return isinstance(node, ast.Number)


def is_positional_concatenation(call: ast.Call) -> bool:
    """Return whether the `append_` function `call` singles out an element that is not a reference level."""
    match call.arguments:
        case [_, ast.Number(value=value)] if value != 0:
            return True
    return call.type.rank == 1 and any(
        isinstance(part, ast.Call)
        and part.type.rank == 1
        and is_uniform(part)
        and not is_literal(part.arguments[-1], 1)
        for part in call.arguments
    )


def get_indices(node: ast.Expression) -> list[ast.Expression | ast.Slice]:
    """Return the indices of all brackets of `node`: `i` and `j` for both `x[i, j]` and `x[i][j]`."""
    indices: list[ast.Expression | ast.Slice] = []
    while isinstance(node, ast.Indexed):
        indices, node = [*node.indices, *indices], node.container
    return indices


def get_last_statement(body: ast.Statement) -> ast.Statement:
    return body.statements[-1] if isinstance(body, ast.Block) and body.statements else body


def find_carried_variable(loop: ast.For) -> ast.Name | None:
    """Return a read, in `loop`, of a real that an earlier iteration assigned, other than to update itself."""
    nodes = list(ast.walk_preorder(loop.body))
    carried_names = {
        node.destination.name
        for node in nodes
        if isinstance(node, ast.Assignment)
        and isinstance(node.destination, ast.Name)
        and node.destination.type.base != "int"
    }
    carried_names -= {node.name for node in nodes if isinstance(node, ast.Declaration)}
    for node in nodes if carried_names else ():
        if isinstance(node, ast.Assignment | ast.Declaration | ast.Tilde | ast.TargetIncrement):
            reads = [
                child
                for child in ast.walk_preorder(node)
                if isinstance(child, ast.Name) and child.name in carried_names
            ]
            if isinstance(node, ast.Assignment) and reads and reads[0] is node.destination:
                destination, *reads = reads
                if all(read.name != destination.name for read in reads):
                    carried_names.remove(destination.name)
                reads = [read for read in reads if read.name != destination.name]
            if reads:
                return reads[0]
    return None


def _is_reference_value(value: ast.Expression) -> bool:
    """Return whether `value` is zero, or completes a sum constraint, as `-sum(raw)` does."""
    match value:
        case ast.Call(name=name, arguments=[first, *_]) if name.startswith(("rep_", "zeros_")):
            return name.startswith("zeros_") or is_literal(first, 0)
        case ast.Call(symbol="-", arguments=[*_, subtrahend]):
            return any(
                isinstance(node, ast.Call) and node.name == "sum" for node in ast.walk_preorder(subtrahend)
            )
    return is_literal(value, 0)


def _get_int_operands(node: ast.Node, symbol: str) -> list[ast.Expression]:
    """Return the operands of `node` if it is the binary int operator `symbol`, and otherwise []."""
    if isinstance(node, ast.Call) and node.symbol == symbol and node.type == INT and len(node.arguments) == 2:
        return node.arguments
    return []


def _get_size_factors(node: ast.Expression) -> list[str]:
    """Return the factors of `node` if it is an int product of names and literals, and otherwise []."""
    leaves = [child for child in ast.walk_preorder(node) if not _get_int_operands(child, "*")]
    factors = [format_expression(leaf) for leaf in leaves if isinstance(leaf, ast.Name | ast.Number)]
    return factors if len(factors) == len(leaves) > 1 else []


def _format_indices(indices: list[ast.Expression | ast.Slice]) -> list[str]:
    return [format_expression(index) if isinstance(index, ast.Expression) else ":" for index in indices]


def _is_transposition(first: list[str], second: list[str]) -> bool:
    return first != second and sorted(first) == sorted(second)
