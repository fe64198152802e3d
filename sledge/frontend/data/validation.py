"""Validation of data and initial values, in Stan's JSON format, against their declarations."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from sledge.errors import DataElement, InvalidJobError, Problem, format_number
from sledge.frontend.stan.ast import Call, Declaration, Program, walk_preorder
from sledge.frontend.stan.errors import format_name_suggestion

from .abstract_value import AbstractValue, Array, find_first_true
from .arrays import InvalidElementError, to_array
from .constraints import check_bound, check_structure, get_bound_expressions
from .evaluator import DATA_POINTER, ConstantEvaluator
from .functions import is_evaluated_exactly
from .output_variables import get_output_declarations


def create_evaluator(program: Program, data: Mapping[str, object] | None) -> ConstantEvaluator:
    """Validate `data` against the declarations of `program`, and return an evaluator with the arrays bound.

    Undeclared keys are ignored, as in Stan. A size that the evaluator cannot compute, such as a call of a
    user-defined function, is taken from the value. Compiled code checks each variable that has such a size or
    bound: those not in `checked_names`. If `data` is None, every data variable is declared with unknown
    elements.
    """
    evaluator = ConstantEvaluator(program)
    for declaration in program.data:
        if data is None:
            evaluator.declare(declaration)
            continue
        name, shape = declaration.name, evaluator.evaluate_shape(declaration)
        with locate_element_errors(DATA_POINTER, name):
            if name not in data and 0 not in shape:
                unused_keys = data.keys() - {variable.name for variable in program.data}
                suggestion = format_name_suggestion(name, unused_keys)
                raise InvalidElementError((), f"is missing from the data{suggestion}")
            array = to_array(data.get(name, []), shape, is_int=declaration.type.base == "int")
            has_known_bounds = _check_constraints(evaluator, declaration, array, has_open_bounds=False)
        evaluator.bind_data(name, array)
        if None in shape and not array.size:
            evaluator.variables[name] = AbstractValue(shape)  # An empty list does not give the sizes.
        if None not in shape and has_known_bounds and _has_exact_expressions(declaration):
            evaluator.checked_names.add(name)
    return evaluator


def read_data(program: Program, data: Mapping[str, object]) -> dict[str, Array]:
    """Validate `data`, and return each data variable of `program` as an int64 or float64 array."""
    return create_evaluator(program, data).data


def read_init(evaluator: ConstantEvaluator, init: Mapping[str, object], pointer: str) -> dict[str, Array]:
    """Validate the initial values `init` of some or all parameters, and return them as constrained arrays.

    `pointer` is the JSON pointer to `init` in the job, for error locations.
    """
    _check_init_names(evaluator.program, init, pointer)
    arrays: dict[str, Array] = {}
    with evaluator.open_scope(with_transformed_data=True):
        for declaration in evaluator.program.parameters:
            name, shape = declaration.name, evaluator.declare(declaration).shape
            if name not in init:
                continue
            is_int = declaration.type.base == "int"
            with locate_element_errors(pointer, name):
                array = arrays[name] = to_array(init[name], shape, is_int=is_int)
                if not np.isfinite(array).all():
                    index = find_first_true(~np.isfinite(array))
                    raise InvalidElementError(index, f"is {format_number(array[index])}, but must be finite")
                # The bound of a continuous parameter maps to infinity on the unconstrained scale.
                _check_constraints(evaluator, declaration, array, has_open_bounds=not is_int)
            if array.size:
                evaluator.variables[name] = AbstractValue(array.shape, array[np.newaxis])
    return arrays


@contextmanager
def locate_element_errors(pointer: str, name: str) -> Iterator[None]:
    """Convert InvalidElementError to InvalidJobError, located in the variable `name` under `pointer`."""
    try:
        yield
    except InvalidElementError as error:
        element = DataElement(name, error.index)
        problem = Problem.from_template(t"{element} {error.reason}", element.to_pointer(pointer))
        raise InvalidJobError(problem) from None


def _check_init_names(program: Program, init: Mapping[str, object], pointer: str) -> None:
    """Raise InvalidJobError if a key of `init` is not a parameter.

    A complete draw is accepted unchanged: if every parameter is present, the other outputs are ignored.
    """
    parameters = {declaration.name for declaration in program.parameters}
    outputs = {declaration.name for _, declaration in get_output_declarations(program)}
    is_complete_draw = parameters <= init.keys()
    for name in init:
        with locate_element_errors(pointer, name):
            if name not in outputs:
                raise InvalidElementError((), f"is not a parameter{format_name_suggestion(name, parameters)}")
            if name not in parameters and not is_complete_draw:
                raise InvalidElementError((), "is computed from the parameters; initialize those instead")


def _has_exact_expressions(declaration: Declaration) -> bool:
    """Return whether compiled code is certain to agree with the evaluator on the sizes and bounds."""
    return all(is_evaluated_exactly(node) for node in walk_preorder(declaration) if isinstance(node, Call))


def _check_constraints(
    evaluator: ConstantEvaluator, declaration: Declaration, numbers: Array, *, has_open_bounds: bool
) -> bool:
    """Raise InvalidElementError if `numbers` violate the constant bounds or the type of `declaration`.

    Return whether all its bounds are constant.
    """
    has_known_bounds = True
    for side, expression in get_bound_expressions(declaration) if numbers.size else ():
        if (bound := evaluator.evaluate(expression).numbers) is None:
            has_known_bounds = False
        else:
            check_bound(numbers, side, np.asarray(bound[0]), is_open=has_open_bounds)
    if declaration.structure:
        check_structure(numbers, declaration.structure)
    return has_known_bounds
