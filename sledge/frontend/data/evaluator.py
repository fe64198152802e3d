"""The constant evaluator: abstract interpretation of expressions on the data alone. It executes no statement.

It only reports errors early. The checks in the compiled code are authoritative.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from string.templatelib import Template
from typing import NoReturn

import numpy as np

from sledge.errors import DataElement, InvalidJobError, Problem, format_number, render_template
from sledge.frontend.stan import ast
from sledge.frontend.stan.ast import Call, Declaration, Expression, Indexed, Location, Node, Program
from sledge.frontend.stan.types import MAX_INT, MIN_INT
from sledge.spec.settings import get_program_limits

from .abstract_value import (
    AbstractValue,
    Array,
    EvaluationBudget,
    Shape,
    count_padded_elements,
    format_shape,
    make_known,
    make_unknown,
)
from .functions import evaluate_call
from .indexing import (
    AbstractSlice,
    OutOfRangeIndex,
    find_out_of_range_index,
    get_indexed_shape,
    select_elements,
)

DATA_POINTER = "/data"

_DIVISIONS = ("divide", "int_divide", "elt_divide", "modulus")

Environment = Mapping[str, AbstractValue]


class ConstantEvaluator:
    """Evaluates the expressions of `program` as far as its data determine them, within an element budget.

    Once the data are bound, each analysis runs in `open_scope`, so that one evaluator serves all of them.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.data: dict[str, Array] = {}
        """The arrays of the data variables that are bound."""
        self.checked_names: set[str] = set()
        """The data variables whose sizes and bounds need no check by compiled code."""
        self.budget = EvaluationBudget()
        self.variables: dict[str, AbstractValue] = {}
        """The value of each variable.

        Stan has no shadowing, so the latest declaration is the one in scope.
        """
        self._transformed_data_state: tuple[Environment, EvaluationBudget] | None = None
        self._reassigned_names = {
            name.name
            for node in _collect_statements(program)
            if isinstance(node, ast.Assignment) and (name := ast.get_base_variable(node.destination))
        }

    @contextmanager
    def open_scope(self, *, with_transformed_data: bool = False) -> Iterator[None]:
        """Run one analysis with a separate budget, and discard the variables that it declares.

        If `with_transformed_data`, the top-level declarations of transformed data are in scope. They are
        evaluated once, and their cost counts against the budget of each such scope.
        """
        outer_variables, outer_budget = self.variables, self.budget
        self.variables, self.budget = dict(outer_variables), EvaluationBudget()
        try:
            if with_transformed_data:
                self._declare_transformed_data()
            yield
        finally:
            self.variables, self.budget = outer_variables, outer_budget

    def _declare_transformed_data(self) -> None:
        """Declare the top-level variables of transformed data, or restore the cached result of doing so."""
        if self._transformed_data_state is None:
            for statement in self.program.transformed_data:
                if isinstance(statement, Declaration):
                    self.declare(statement)
            self._transformed_data_state = self.variables, self.budget
        variables, budget = self._transformed_data_state
        self.variables, self.budget = dict(variables), copy(budget)

    def bind_data(self, name: str, array: Array) -> None:
        """Bind the data variable `name` to `array`, with each element's origin for error locations."""
        self.data[name] = array
        self.variables[name] = AbstractValue(
            array.shape, array[np.newaxis], lambda index: DataElement(name, index[1:])
        )

    def declare(self, declaration: Declaration, varying: Environment | None = None) -> AbstractValue:
        """Bind the declared variable to its shape, and to its value if it is an int never reassigned."""
        value = AbstractValue(self.evaluate_shape(declaration, varying))
        if declaration.value:
            initial = self.evaluate(declaration.value, varying)
            is_constant = declaration.type.base == "int" and declaration.name not in self._reassigned_names
            if is_constant and initial.shape == value.shape:
                value = initial
        self.variables[declaration.name] = value
        return value

    def evaluate_shape(self, declaration: Declaration, varying: Environment | None = None) -> Shape:
        """Evaluate the sizes of `declaration`.

        Raise InvalidJobError if they are negative, too large or inconsistent.
        """
        sizes = [self.evaluate(size, varying) for size in declaration.sizes]
        shape = tuple(size.constant_int for size in sizes)
        name, location = declaration.display_name, declaration.location
        for size, value in zip(shape, sizes, strict=True):
            if size is not None and size < 0:
                self.raise_error(
                    location,
                    t"a size of '{name}' is {size}, but cannot be negative",
                    _get_first_origin(value),
                )
        if count_padded_elements(shape) > (max_size := get_program_limits().max_variable_size):
            detail = t"'{name}' is declared with {format_shape(shape)}; the limit is {max_size:,} elements"
            self.raise_error(
                location, detail, _get_first_origin(max(sizes, key=lambda size: size.constant_int or 0))
            )
        if declaration.structure == "cholesky_factor_cov":
            rows, columns = shape[-2:]
            if rows is not None and columns is not None and rows < columns:
                self.raise_error(
                    location, t"'{name}' is a Cholesky factor, so it needs at least as many rows as columns"
                )
        return shape

    def evaluate(self, root: Expression, varying: Environment | None = None) -> AbstractValue:
        """Evaluate the expression `root`. Raise InvalidJobError if it is certain to fail at run time.

        `varying` binds the variables that differ between iterations of the enclosing loops.
        """
        results: dict[Node, AbstractValue] = {}
        with np.errstate(all="ignore"):
            for node in ast.walk_postorder(root):
                if isinstance(node, ast.Name):
                    results[node] = self._evaluate_name(node, varying or {})
                elif isinstance(node, Expression):
                    results[node] = self._evaluate_node(node, results)
        if error := results[root].error:
            raise InvalidJobError(error)
        return results[root]

    def raise_error(
        self, location: Location, detail: Template, origin: DataElement | None = None
    ) -> NoReturn:
        """Raise InvalidJobError at `location` in the model.

        Its JSON pointer is to the data element `origin`, if any.
        """
        raise InvalidJobError(self._make_problem(location, detail, origin))

    def _make_problem(
        self, location: Location, detail: Template, origin: DataElement | None = None
    ) -> Problem:
        """Return a problem at `location` whose JSON pointer is to the data element `origin`, if any."""
        problem = replace(
            ast.make_problem(self.program.source, location, render_template(detail)), template=detail
        )
        # Data that a compact model generates have an alias, and no JSON pointer in the job.
        if origin and any(data.name == origin.name and data.alias is None for data in self.program.data):
            return replace(problem, pointer=origin.to_pointer(DATA_POINTER))
        return problem

    def _evaluate_name(self, name: ast.Name, varying: Environment) -> AbstractValue:
        """Look up the variable `name`. Its elements become unknown if they exceed the budget."""
        value = varying.get(name.name) or self.variables.get(name.name) or make_unknown(name.type.rank)
        is_within_budget = value.numbers is None or self.budget.try_consume(len(value.numbers))
        return value if is_within_budget else AbstractValue(value.shape)

    def _evaluate_node(self, node: Expression, results: dict[Node, AbstractValue]) -> AbstractValue:
        """Evaluate `node` from the `results` of its operands, propagating their deferred errors."""
        if isinstance(node, ast.Number):
            return make_known(np.array([node.value]))
        operands = [results[operand] for operand in _get_operands(node)]
        if isinstance(node, ast.Conditional):
            return self._evaluate_conditional(node, *operands)
        if isinstance(node, Call) and (outcome := _evaluate_short_circuit(node, operands)):
            return outcome
        if error := next((operand.error for operand in operands if operand.error), None):
            return replace(make_unknown(node.type.rank), error=error)
        if isinstance(node, Indexed):
            return self._evaluate_indexing(node, results)
        value = (
            evaluate_call(node, operands, self.budget)
            if isinstance(node, Call)
            else self._evaluate_container_literal(node, operands)
        )
        return self._convert_to_int(node, value) if node.type.base == "int" else value

    def _evaluate_conditional(
        self, node: Expression, condition: AbstractValue, if_true: AbstractValue, if_false: AbstractValue
    ) -> AbstractValue:
        """Evaluate `condition ? if_true : if_false`.

        A branch's error propagates only if it is always taken.
        """
        condition_values, rank = condition.numbers, node.type.rank
        if condition_values is None:
            return replace(make_unknown(rank), error=condition.error)
        if condition_values.all() or not condition_values.any():
            return if_true if condition_values[0] else if_false
        if (
            rank
            or if_true.numbers is None
            or if_false.numbers is None
            or not self.budget.try_consume(len(condition_values))
        ):
            return make_unknown(rank)
        return make_known(np.where(condition_values, if_true.numbers, if_false.numbers))

    def _evaluate_container_literal(self, node: Expression, items: Sequence[AbstractValue]) -> AbstractValue:
        """Stack `items` into the array, row vector or matrix literal `node`."""
        if len({item.shape for item in items}) != 1:
            return AbstractValue((len(items), *make_unknown(node.type.rank - 1).shape))
        shape = (len(items), *items[0].shape)
        numbers = [item.numbers for item in items if item.numbers is not None]
        if len(numbers) < len(items) or not self.budget.try_consume(
            max(map(len, numbers)) * count_padded_elements(shape)
        ):
            return AbstractValue(shape)
        return make_known(np.stack(np.broadcast_arrays(*numbers), axis=1))

    def _convert_to_int(self, node: Expression, value: AbstractValue) -> AbstractValue:
        """Truncate `value` to int64. Overflow and division by zero become a deferred error at `node`."""
        if value.numbers is None or value.numbers.dtype == np.int64:
            return value
        is_in_range = (value.numbers >= MIN_INT) & (value.numbers <= MAX_INT)
        if is_in_range.all():
            return make_known(value.numbers.astype(np.int64))
        invalid_value = value.numbers[~is_in_range][0]
        if isinstance(node, Call) and node.name in _DIVISIONS and not np.isfinite(invalid_value):
            detail = t"an int is divided by zero"
        else:
            detail = t"the result, {format_number(invalid_value)}, does not fit in an int"
        return AbstractValue(value.shape, error=self._make_problem(node.location, detail))

    def _evaluate_indexing(self, node: Indexed, results: dict[Node, AbstractValue]) -> AbstractValue:
        """Evaluate the indexing expression `node`. An out-of-range index becomes a deferred error."""
        container = results[node.container]
        indices = [
            AbstractSlice(*(results[bound] if bound else None for bound in (index.start, index.stop)))
            if isinstance(index, ast.Slice)
            else results[index]
            for index in node.indices
        ]
        shape = get_indexed_shape(container.shape, indices)
        # An empty selection reads no element, so the other indices are not checked.
        if 0 not in shape and (
            out_of_range := find_out_of_range_index(container.shape, indices, self.budget)
        ):
            detail = _format_index_error(node, container.shape, out_of_range)
            return AbstractValue(shape, error=self._make_problem(node.location, detail, out_of_range.origin))
        return select_elements(container, indices, self.budget)


def _evaluate_short_circuit(call: Call, operands: Sequence[AbstractValue]) -> AbstractValue | None:
    """Return the result of `&&` or `||` if it may short-circuit; None to evaluate `call` normally."""
    if call.symbol not in ("&&", "||"):
        return None
    left, right = operands
    if left.numbers is None:
        return AbstractValue((), error=left.error)
    is_decisive = (left.numbers != 0) == (call.symbol == "||")
    if is_decisive.all():
        return make_known((left.numbers != 0).astype(np.int64))
    return make_unknown(0) if right.error and is_decisive.any() else None


def _get_operands(node: Node) -> list[Node]:
    """Return the children of `node`, with each slice replaced by its bounds."""
    return [
        operand
        for child in ast.get_children(node)
        for operand in (ast.get_children(child) if isinstance(child, ast.Slice) else [child])
    ]


def _collect_statements(program: Program) -> list[Node]:
    """Return all statements of `program`, nested ones included, except those in user-defined functions."""
    statements: list[Node] = [
        *program.transformed_data,
        *program.transformed_parameters,
        *program.model,
        *program.generated_quantities,
    ]
    for statement in statements:
        statements += [child for child in ast.get_children(statement) if isinstance(child, ast.Statement)]
    return statements


def _get_first_origin(scalar: AbstractValue) -> DataElement | None:
    """Return the data element that `scalar` copies in the first iteration, if any."""
    return scalar.origin((0,)) if scalar.origin else None


def _format_index_error(node: Indexed, shape: Shape, index: OutOfRangeIndex) -> Template:
    """Return the message for the out-of-range `index` of `node`, whose container has `shape`."""
    container = f"'{node.container.display_name}'" if isinstance(node.container, ast.Name) else "a value"
    if len(shape) > 1:
        container = f"dimension {index.dimension + 1} of {container}"
    subject = t"index {index.origin} = {index.value}" if index.origin else t"index {index.value}"
    size = shape[index.dimension]
    size_note = "" if size is None else f", which has size {size}"
    hint = "; indices start at 1" if index.value < 1 else ""
    return subject + t" is out of range for {container}{size_note}{hint}"
