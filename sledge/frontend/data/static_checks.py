"""Static checks of the data against the statements that use them, without running the program.

Only statements that are certain to execute are checked, vectorized over the iterations of their loops.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sledge.errors import ElementIndex, format_number
from sledge.frontend.stan import ast
from sledge.frontend.stan.ast import Call, Expression, Statement
from sledge.frontend.stan.overloads import DENSITY_SUFFIXES
from sledge.frontend.stan.types import Domain, Library

from .abstract_value import AbstractValue, Array, find_first_true, make_known
from .evaluator import ConstantEvaluator
from .functions import expand_to_rank

_ARRAYS_PER_LOOP = 4
"""The temporary arrays, each with one element for every iteration, that expanding a loop allocates."""


def run_static_checks(evaluator: ConstantEvaluator, library: Library) -> None:
    """Raise InvalidJobError if the evaluator's data are certain to make its program fail.

    The errors found are out-of-range indices, invalid sizes, and arguments outside a distribution's domain.
    """
    program, checker = evaluator.program, _StaticChecker(evaluator, library)
    with evaluator.open_scope():
        for statement in (
            *program.transformed_data,
            *program.parameters,
            *program.transformed_parameters,
            *program.model,
            *program.generated_quantities,
        ):
            checker.visit(statement, _IterationSpace(1, {}))


@dataclass(frozen=True)
class _IterationSpace:
    """The execution count of a statement, and the variables that differ between its executions."""

    count: int
    varying: dict[str, AbstractValue]


class _StaticChecker:
    """An AST visitor that evaluates each reachable expression and checks the arguments of distributions."""

    def __init__(self, evaluator: ConstantEvaluator, library: Library) -> None:
        self._evaluator = evaluator
        self._library = library

    def visit(self, statement: Statement, iterations: _IterationSpace) -> None:
        """Check `statement` and its nested statements in all of `iterations`."""
        match statement:
            case ast.Declaration():
                value = self._evaluator.declare(statement, iterations.varying)
                if value.numbers is not None and len(value.numbers) > 1:
                    iterations.varying[statement.name] = value
                else:
                    iterations.varying.pop(statement.name, None)
            case ast.Block():
                for inner in statement.statements:
                    self.visit(inner, iterations)
            case ast.If():
                self._visit_if(statement, iterations)
            case ast.For():
                self._visit_for(statement, iterations)
            case ast.Tilde(density=term) | ast.TargetIncrement(value=term):
                self._check_target_term(term, iterations)
            case _:
                for child in ast.get_children(statement):
                    if isinstance(child, Expression):
                        self._evaluate_expression(child, iterations)

    def _evaluate_expression(self, expression: Expression, iterations: _IterationSpace) -> AbstractValue:
        return self._evaluator.evaluate(expression, iterations.varying)

    def _select_iterations(
        self, iterations: _IterationSpace, iteration_indices: Array
    ) -> _IterationSpace | None:
        """Gather the `iterations` at `iteration_indices`, which may repeat.

        Return None if empty or over budget.
        """
        elements_per_iteration = sum(
            value.numbers[0].size for value in iterations.varying.values() if value.numbers is not None
        )
        if not len(iteration_indices) or not self._evaluator.budget.try_consume(
            len(iteration_indices) * elements_per_iteration
        ):
            return None
        varying = {
            name: value.select_iterations(iteration_indices) for name, value in iterations.varying.items()
        }
        return _IterationSpace(len(iteration_indices), varying)

    def _visit_if(self, statement: ast.If, iterations: _IterationSpace) -> None:
        """Check each branch in the iterations that take it. An unknown condition skips both branches."""
        condition = self._evaluate_expression(statement.condition, iterations).numbers
        if condition is None or not self._evaluator.budget.try_consume(iterations.count):
            return
        is_true = np.broadcast_to(condition != 0, iterations.count)
        for branch, taken in ((statement.if_true, is_true), (statement.if_false, ~is_true)):
            if branch and (inner := self._select_iterations(iterations, np.flatnonzero(taken))):
                self.visit(branch, inner)

    def _visit_for(self, loop: ast.For, iterations: _IterationSpace) -> None:
        """Check the body in every iteration of `loop`, unless its bounds are unknown or it can exit early."""
        start = self._evaluate_expression(loop.start, iterations).numbers
        stop = self._evaluate_expression(loop.stop, iterations).numbers
        budget = self._evaluator.budget
        if start is None or stop is None or _can_exit_early(loop) or not budget.try_consume(iterations.count):
            return
        trip_counts = np.broadcast_to(np.maximum(stop - start + 1, 0), iterations.count)
        if not budget.try_consume(_ARRAYS_PER_LOOP * int(trip_counts.sum())):
            return
        outer_indices = np.repeat(np.arange(iterations.count), trip_counts)
        if inner := self._select_iterations(iterations, outer_indices):
            shift = start - (np.cumsum(trip_counts) - trip_counts)
            inner.varying[loop.name] = make_known(np.arange(inner.count) + shift[outer_indices])
            self.visit(loop.body, inner)

    def _check_target_term(self, term: Expression, iterations: _IterationSpace) -> None:
        """Evaluate `term`, which is added to `target`.

        If it calls a built-in density, check the arguments too.
        """
        # Only a top-level density is checked: in a subexpression, such as a mixture, it may validly be zero.
        if not isinstance(term, Call) or term.definition or not term.name.endswith(DENSITY_SUFFIXES):
            self._evaluate_expression(term, iterations)
            return
        arguments = [self._evaluate_expression(argument, iterations) for argument in term.arguments]
        domains = self._library[term.name].domains
        if len(domains) != len(arguments) or any(len(argument.shape) > 1 for argument in arguments):
            return
        self._check_lengths(term, arguments)
        if not any(argument.shape == (0,) for argument in arguments):
            for argument_index, domain in enumerate(domains):
                self._check_domain(term, argument_index, domain, arguments)

    def _check_lengths(self, density: Call, arguments: Sequence[AbstractValue]) -> None:
        """Raise InvalidJobError if the vectorized `arguments` of `density` have different lengths."""
        lengths = [
            (argument_index, argument.shape[0])
            for argument_index, argument in enumerate(arguments)
            if argument.shape not in ((), (None,))
        ]
        for argument_index, length in lengths[1:]:
            first_index, first_length = lengths[0]
            if length != first_length:
                detail = (
                    t"sizes do not match in '{_get_distribution_name(density)}': "
                    t"{_format_argument(density, first_index)} has length {first_length}, but "
                    t"{_format_argument(density, argument_index)} has length {length}"
                )
                self._evaluator.raise_error(density.arguments[argument_index].location, detail)

    def _check_domain(
        self, density: Call, argument_index: int, domain: Domain, arguments: Sequence[AbstractValue]
    ) -> None:
        """Raise InvalidJobError if the argument at `argument_index` is outside `domain`."""
        value = arguments[argument_index]
        numbers = value.numbers
        # Only data and ints are checked, because a computed real may round differently in compiled code.
        is_exact = value.origin or density.arguments[argument_index].type.base == "int"
        if numbers is None or not is_exact or not self._evaluator.budget.try_consume(numbers.size):
            return
        above = numbers > domain.lower if domain.open_lower else numbers >= domain.lower
        below = numbers < domain.upper if domain.open_upper else numbers <= domain.upper
        if not (above & below).all():
            self._raise_domain_error(
                density, argument_index, value, find_first_true(~(above & below)), domain.description
            )

        if (
            domain.upper_bound_argument is None
            or (limits := arguments[domain.upper_bound_argument].numbers) is None
        ):
            return
        counts, limits = np.broadcast_arrays(expand_to_rank(numbers, 1), expand_to_rank(limits, 1))
        if self._evaluator.budget.try_consume(counts.size) and (counts > limits).any():
            limit_index = find_first_true(counts > limits)
            value_index = tuple(index % size for index, size in zip(limit_index, numbers.shape, strict=False))
            limit_name = _format_argument(density, domain.upper_bound_argument)
            limit = f"at most {limit_name}, which is {format_number(limits[limit_index])}"
            self._raise_domain_error(density, argument_index, value, value_index, limit)

    def _raise_domain_error(
        self, density: Call, argument_index: int, value: AbstractValue, index: ElementIndex, requirement: str
    ) -> None:
        """Raise InvalidJobError stating that the element at `index` of `value` must be `requirement`."""
        assert value.numbers is not None
        origin = value.origin(index) if value.origin else None
        role = f"argument {argument_index} of" if argument_index else "an observation of"
        detail = (
            t"{origin or 'this value'} is {format_number(value.numbers[index])}, "
            t"but {role} '{_get_distribution_name(density)}' must be {requirement}"
        )
        self._evaluator.raise_error(density.arguments[argument_index].location, detail, origin)


def _can_exit_early(statement: ast.Node) -> bool:
    """Return whether `statement` contains `break`, `continue`, `reject` or `fatal_error`."""
    if isinstance(statement, ast.MessageStatement):
        return statement.keyword != "print"
    inner = [child for child in ast.get_children(statement) if isinstance(child, Statement)]
    return isinstance(statement, ast.Break | ast.Continue) or any(map(_can_exit_early, inner))


def _get_distribution_name(density: Call) -> str:
    return density.name.rpartition("_")[0]


def _format_argument(density: Call, argument_index: int) -> str:
    """Name an argument of `density` for an error message: by its variable, or else by `argument_index`."""
    argument = density.arguments[argument_index]
    if isinstance(argument, ast.Name):
        return f"'{argument.display_name}'"
    return f"argument {argument_index}" if argument_index else "the observation"
