"""Validation of a job's settings against the declarations of its model, before compilation.

The API process runs these checks, so they cannot be in the modules of `kinds`, which load LLVM.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import inf, prod

import numpy as np

from sledge.compiler.ir.expressions import as_expr
from sledge.compiler.lowering.constraints import get_unconstrained_shape
from sledge.errors import InvalidJobError, Problem
from sledge.frontend.data.abstract_value import Array, Shape, get_static_shape
from sledge.frontend.data.arrays import InvalidElementError, to_array
from sledge.frontend.data.evaluator import ConstantEvaluator
from sledge.frontend.data.output_variables import get_output_declarations
from sledge.frontend.data.validation import locate_element_errors
from sledge.frontend.stan import ast
from sledge.spec.compatibility import ParameterTraits, get_continuous_dimension, get_length_error
from sledge.spec.error_messages import format_suggestion
from sledge.spec.job import ModelJobSpec, SampleSpec
from sledge.spec.kinds import MAX_TRAJECTORY_VALUES, EvaluateSpec, OptimizeSpec, TrajectorySpec
from sledge.spec.samplers import check_sampler_compatibility

Shapes = Mapping[str, Shape]


def validate_settings(spec: ModelJobSpec, evaluator: ConstantEvaluator) -> None:
    """Raise InvalidJobError if the settings of `spec` are incompatible with the model's parameters.

    A check that needs a size computed by statements is skipped here, and runs after compilation.
    """
    program = evaluator.program
    with evaluator.open_scope(with_transformed_data=True):
        shapes = {
            declaration.name: evaluator.declare(declaration).shape for declaration in program.parameters
        }
        parameters = [
            _describe_parameter(declaration, shapes, evaluator) for declaration in program.parameters
        ]
    match spec:
        case SampleSpec():
            check_sampler_compatibility(spec.sampler, parameters)
        case EvaluateSpec():
            for _ in read_points(spec, program, shapes):
                pass
        case TrajectorySpec():
            _check_all_continuous(spec.kind, parameters)
            validate_trajectory_settings(spec, get_continuous_dimension(parameters))
        case OptimizeSpec():
            _check_all_continuous(spec.kind, parameters)
            if spec.objective == "likelihood" and spec.model.stan is not None:
                detail = (
                    "`objective` 'likelihood' requires a compact model, which separates the likelihood from "
                    "the priors. In a Stan program, remove the priors instead."
                )
                raise InvalidJobError(Problem(detail, "/objective"))


def validate_trajectory_settings(spec: TrajectorySpec, dimension: int | None) -> None:
    """Check `position`, `momentum` and `steps` against the model's `dimension`, which is None if unknown."""
    for name, values in (("position", spec.position), ("momentum", spec.momentum)):
        if detail := get_length_error(name, values, dimension):
            raise InvalidJobError(Problem(detail, f"/{name}"))
    if spec.steps > (max_steps := MAX_TRAJECTORY_VALUES // (2 * (dimension or 0) + 4)):
        detail = (
            f"`steps` is {spec.steps:,}, but a trajectory holds at most {MAX_TRAJECTORY_VALUES:,} numbers, "
            f"which is {max_steps:,} steps for this model"
        )
        raise InvalidJobError(Problem(detail, "/steps"))


def check_kept_names(spec: SampleSpec, output_names: Sequence[str]) -> None:
    """Raise InvalidJobError if a name in `spec.keep` is not one of `output_names`."""
    valid_names = set(output_names)
    for index, name in enumerate(spec.keep or ()):
        if name not in valid_names:
            detail = (
                f"'{name}' is not a parameter, transformed parameter or generated quantity. "
                f"{format_suggestion(name, output_names)}"
            )
            raise InvalidJobError(Problem(detail, f"/keep/{index}"))


def read_points(spec: EvaluateSpec, program: ast.Program, shapes: Shapes) -> Iterator[dict[str, Array]]:
    """Yield each of `spec.points` as arrays of the parameters' `shapes`, or raise InvalidJobError.

    Constraints are not checked, and transformed parameters and generated quantities are ignored.
    """
    output_names = {declaration.name for _, declaration in get_output_declarations(program)}
    for index, point in enumerate(spec.points):
        pointer, arrays = f"/points/{index}", {}
        for name in point:
            if name not in output_names:
                with locate_element_errors(pointer, name):
                    raise InvalidElementError((), f"is not a parameter. {format_suggestion(name, shapes)}")
        for declaration in program.parameters:
            name = declaration.name
            with locate_element_errors(pointer, name):
                if name not in point:
                    raise InvalidElementError((), "is missing from the point")
                arrays[name] = to_array(point[name], shapes[name], is_int=declaration.type.base == "int")
        yield arrays


def _check_all_continuous(kind: str, parameters: Sequence[ParameterTraits]) -> None:
    """Raise InvalidJobError if any of `parameters` is an int, because the job `kind` requires gradients."""
    for parameter in parameters:
        if parameter.is_int:
            detail = f"Kind '{kind}' requires gradients, and the int parameter '{parameter.name}' has none"
            raise InvalidJobError(Problem(detail, "/kind"))


def _describe_parameter(
    declaration: ast.Declaration, shapes: Shapes, evaluator: ConstantEvaluator
) -> ParameterTraits:
    """Return the properties of a parameter that determine which sampler settings are valid."""
    size = _count_unconstrained_coordinates(declaration, shapes[declaration.name])
    if declaration.type.base == "int":
        level_count = _count_levels(declaration, evaluator)
        return ParameterTraits(declaration.name, size, is_int=True, level_count=level_count)
    return ParameterTraits(
        declaration.name, size, reflection_error=_get_reflection_error(declaration, shapes)
    )


def _count_unconstrained_coordinates(declaration: ast.Declaration, shape: Shape) -> int | None:
    """Return the parameter's length in a position vector; None if a size in `shape` is unknown."""
    if (static_shape := get_static_shape(shape)) is None:
        return None
    unconstrained_shape = get_unconstrained_shape(declaration, tuple(map(as_expr, static_shape)))
    return prod(length.constant_int for length in unconstrained_shape)


def _count_levels(declaration: ast.Declaration, evaluator: ConstantEvaluator) -> float | None:
    """Return the largest support size of an int parameter's elements: inf if unbounded, None if unknown."""
    if not (declaration.lower and declaration.upper):
        return inf
    lower, upper = (evaluator.evaluate(bound).numbers for bound in (declaration.lower, declaration.upper))
    return None if lower is None or upper is None else float(np.max(upper[0] - lower[0], initial=0)) + 1


def _get_reflection_error(declaration: ast.Declaration, parameter_names: Collection[str]) -> str | None:
    """Return why reflective HMC does not support the constraint of `declaration`, or None if it does."""
    if declaration.structure:
        return f"is a {declaration.structure}"
    for bound in filter(None, (declaration.lower, declaration.upper)):
        for node in ast.walk_preorder(bound):
            if isinstance(node, ast.Name) and node.name in parameter_names:
                return f"has a bound that depends on the parameter '{node.name}'"
    return None
