"""Binding of dataset columns, and of inline lists of labels, to the data declarations of a Stan program."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from sledge.errors import InvalidJobError, Problem
from sledge.frontend.stan import ast
from sledge.frontend.stan.types import Library
from sledge.tables.column_data import Labels
from sledge.tables.joining import match_columns_ignoring_case
from sledge.tables.table import Column

from .evaluator import DATA_POINTER
from .input_data import InputData, locate_in_column
from .level_order import find_order_uses
from .levels import LevelOrders, SharedLevels, format_order_error, is_exchangeable
from .output_variables import get_output_declarations

_LevelSet = str | tuple[str, ...]
"""Identifies levels that columns share: by their size variable, or by a tuple if there is none."""


class ColumnBinding:
    """The program's `data` with columns converted to arrays, and the `labels` of its output variables.

    Sizes that the user omitted are inferred: the row count, and the level count of each column that is used
    as an index. Raise InvalidJobError if the program depends on an order of labels that was not given.
    """

    def __init__(
        self, program: ast.Program, data: Mapping[str, object], levels: LevelOrders | None, library: Library
    ) -> None:
        container_names = {declaration.name for declaration in program.data if declaration.sizes}
        self.data = {**data, **match_columns_ignoring_case(data, container_names)}
        self.labels: dict[str, Labels] = {}
        self._program = program
        self._input_data = InputData(self.data, levels)
        self._columns = {
            declaration.name: value
            for declaration in program.data
            if isinstance(value := self.data.get(declaration.name), Column)
        }
        self._levels: dict[str, SharedLevels] = {}
        """The levels of each column that is bound as level numbers."""
        declarations = list(filter(self._is_column, program.data))
        row_sizes = {
            _get_identifier(declaration.sizes[0])
            for declaration in declarations
            if declaration.sizes and declaration.name in self._columns
        }
        for size in filter(None, row_sizes):
            self.data.setdefault(size, next(iter(self._columns.values())).rows.count)
        groups = _group_index_columns(program, declarations, row_sizes)
        labels_by_size = {key: self._encode_group(key, sorted(names)) for key, names in groups.items()}
        for declaration in declarations:
            self._bind_column(declaration)
        self._require_orders(library)
        for _, declaration in get_output_declarations(program):
            labels = tuple(labels_by_size.get(_get_identifier(size) or "") for size in declaration.sizes)
            if any(labels):
                self.labels[declaration.name] = labels

    def map_error_location(self, problem: Problem) -> Problem:
        """Relocate `problem` from a data element to the dataset cell that it came from, if any."""
        name = problem.pointer.removeprefix(f"{DATA_POINTER}/").partition("/")[0]
        return locate_in_column(problem, self._columns[name]) if name in self._columns else problem

    def _is_column(self, declaration: ast.Declaration) -> bool:
        name = declaration.name
        is_list = name in self.data and declaration.type.rank == 1
        return name in self._columns or (is_list and self._input_data.is_categorical(name))

    def _bind_column(self, declaration: ast.Declaration) -> None:
        """Store the column of `declaration` as numbers, or as 1-based levels if it is text and an int."""
        name = declaration.name
        if (
            name not in self._levels
            and declaration.type.base == "int"
            and self._input_data.is_categorical(name)
        ):
            self._levels[name] = self._input_data.share_levels([name], ())
        is_encoded = name in self._levels
        self.data[name] = self._levels[name].codes[name] if is_encoded else self._input_data.get_numbers(name)

    def _encode_group(self, size: _LevelSet, names: list[str]) -> tuple[str, ...] | None:
        """Give the columns `names` one level encoding, and default the variable `size` to the level count.

        Return the level labels; None if the columns are numeric or `size` has a different value.
        """
        input_data = self._input_data
        if isinstance(size, tuple):
            has_labels = all(map(input_data.is_categorical, names))
        else:
            has_labels = any(input_data.get_column_data(name).texts is not None for name in names)
        if not has_labels:
            if isinstance(size, str):
                self.data.setdefault(size, max(input_data.get_numbers(name).max(initial=0) for name in names))
            return None
        for name in names:
            if not input_data.is_categorical(name):
                input_data.get_numbers(name)  # Rejects a mistyped number, which would become a label.
        levels = self._levels.get(names[0]) or input_data.share_levels(
            names, _find_fitted_names(self._program)
        )
        self._levels |= dict.fromkeys(names, levels)
        is_counted = isinstance(size, str) and self.data.setdefault(size, len(levels.labels)) == len(
            levels.labels
        )
        return levels.labels if is_counted else None

    def _require_orders(self, library: Library) -> None:
        """Raise InvalidJobError if the program depends on the order of a column that has none."""
        if not (unordered_names := [name for name, levels in self._levels.items() if not levels.has_order]):
            return
        listed_names = list(filter(self._is_listed, (item.name for item in self._program.data if item.sizes)))
        for name, use in find_order_uses(self._program, library, unordered_names, listed_names).items():
            detail = format_order_error(name, self._levels[name].labels, use.usage)
            raise InvalidJobError(ast.make_problem(self._program.source, use.location, detail))

    def _is_listed(self, name: str) -> bool:
        """Return whether `name` is inline data whose elements differ, so that their positions matter."""
        if name in self._columns or name not in self.data:
            return False
        with suppress(InvalidJobError):  # An invalid value is reported later, against its declaration.
            return name in self._levels or not is_exchangeable(self._input_data.get_numbers(name))
        return False


def _find_fitted_names(program: ast.Program) -> set[str]:
    """Return the variables on which the log density may depend. Only their labels are levels."""
    names: set[str] = set()
    blocks = (program.model, program.transformed_parameters, program.parameters, program.transformed_data)
    for block in blocks:
        is_density = block is program.model or block is program.parameters
        for statement in reversed(block):
            nodes = list(ast.walk_preorder(statement))
            if is_density or any(_is_density_update(node, names) for node in nodes):
                names |= {node.name for node in nodes if isinstance(node, ast.Name)}
    return names


def _is_density_update(node: ast.Node, fitted_names: Collection[str]) -> bool:
    """Return whether `node` assigns one of `fitted_names`, or may add to the log density."""
    match node:
        case ast.Declaration(name=name):
            return name in fitted_names
        case ast.Assignment(to_jacobian=False, destination=destination):
            variable = ast.get_base_variable(destination)
            return variable is None or variable.name in fitted_names
        case ast.Call(name=name):
            return name.endswith(("_lp", "_jacobian"))
    return isinstance(node, ast.Assignment)


def _group_index_columns(
    program: ast.Program, columns: list[ast.Declaration], row_sizes: Collection[str | None]
) -> dict[_LevelSet, set[str]]:
    """Map each set of levels to the columns that share its encoding. `row_sizes` count rows, not levels."""
    groups: dict[_LevelSet, set[str]] = {}
    for column, size in _find_level_sets(program, columns, row_sizes):
        # A column has one level encoding, so sizes that share a column share all their columns.
        new_columns = {column, *groups.get(size, ())}
        linked_sizes = [key for key, group in groups.items() if group & new_columns]
        merged_group = new_columns.union(*(groups[key] for key in linked_sizes))
        groups |= dict.fromkeys([*linked_sizes, size], merged_group)
    return groups


def _find_level_sets(
    program: ast.Program, columns: list[ast.Declaration], row_sizes: Collection[str | None]
) -> Iterator[tuple[str, _LevelSet]]:
    """Yield (column, level set) for each int column `g` that indexes a dimension or is compared with another.

    The set is `J` in `int<upper=J> g`, or in `vector[J] a` when the program contains `a[g]`.
    """
    int_columns = {declaration.name: declaration for declaration in columns if declaration.type.base == "int"}
    if not int_columns:
        return
    nodes = list(ast.walk_preorder(program))
    sizes = {node.name: node.sizes for node in nodes if isinstance(node, ast.Declaration)}

    def get_column(node: ast.Node) -> str | None:
        variable = ast.get_base_variable(node) if isinstance(node, ast.Expression) else None
        return variable.name if variable and variable.name in int_columns else None

    index_columns = set()
    for node in nodes:
        match node:
            case ast.Indexed(container=ast.Name(name=container), indices=indices):
                for dimension, (size, index) in enumerate(
                    zip(sizes.get(container, ()), indices, strict=False)
                ):
                    if column := get_column(index):
                        index_columns.add(column)
                        name = _get_identifier(size)
                        yield column, name if name and name not in row_sizes else (container, str(dimension))
            case ast.Call(symbol="==" | "!=" | "<" | "<=" | ">" | ">=", arguments=arguments):
                if len(compared := tuple(filter(None, map(get_column, arguments)))) == 2:
                    yield from ((column, compared) for column in compared)
    for column, declaration in int_columns.items():
        # Do not infer the upper bound of a count, such as a binomial's number of trials.
        is_from_one = isinstance(declaration.lower, ast.Number) and declaration.lower.value == 1
        name = _get_identifier(declaration.upper)
        if (column in index_columns or is_from_one) and name and name not in row_sizes:
            yield column, name


def _get_identifier(node: ast.Node | None) -> str | None:
    """Return the variable name if `node` is a bare identifier, otherwise None."""
    return node.name if isinstance(node, ast.Name) else None
