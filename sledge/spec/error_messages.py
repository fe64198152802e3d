"""Conversion of pydantic validation errors to `Problem`s with a JSON pointer and a spelling suggestion."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from sledge.errors import Problem

_MODEL_TYPE_MESSAGE = (
    'Input should be an object, as in {"stan": "parameters { ... } ..."} or {"priors": {"p": "beta(1, 1)"}}'
)


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a "Did you mean" sentence for the closest match to `name`, or list some `valid_names`."""
    names = list(valid_names)
    if closest := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean '{closest[0]}'?"
    return (
        f"Valid names: {', '.join(names[:20])}{', ...' if names[20:] else ''}."
        if names
        else "There are no valid names."
    )


def convert_validation_error(error: Mapping[str, Any], root_model: type[BaseModel]) -> Problem:
    """Convert one item of a `root_model` validation's `ValidationError.errors()` to a `Problem`."""
    path, innermost_model = _resolve_location(error["loc"], root_model)
    detail = error["msg"]
    match error["type"]:
        case "extra_forbidden":
            detail = (
                f"Unknown field '{path[-1]}'. {format_suggestion(path[-1], innermost_model.model_fields)}"
            )
        case "missing":
            detail = f"The field '{path[-1]}' is required"
        case "union_tag_invalid":
            context = error["ctx"]
            tags = [tag.strip("' ") for tag in context["expected_tags"].split(",")]
            path.append(context["discriminator"].strip("'"))
            detail = f"Unknown {path[-1]} '{context['tag']}'. {format_suggestion(context['tag'], tags)}"
        case "model_type" if path == ["model"]:
            detail = _MODEL_TYPE_MESSAGE
        case "model_type" | "model_attributes_type" | "dict_type":
            detail = "Input should be an object"
    return Problem(detail, "".join("/" + segment.replace("~", "~0").replace("/", "~1") for segment in path))


def _resolve_location(
    location: Sequence[str | int], root_model: type[BaseModel]
) -> tuple[list[str], type[BaseModel]]:
    """Map a pydantic error `location` to a path in the user's JSON and the innermost model on it."""
    path: list[str] = []
    innermost_model = root_model
    candidate_models = [root_model]
    for segment in location:
        if segment == "[key]":
            continue
        if len(candidate_models) > 1 and isinstance(segment, str):
            # Pydantic inserts the tag of the union member as an extra path segment.
            candidate_models = [
                next(
                    (member for member in candidate_models if segment in _get_union_tags(member)),
                    candidate_models[0],
                )
            ]
            continue
        path.append(str(segment))
        if candidate_models and isinstance(segment, str):
            [innermost_model] = candidate_models
            field = innermost_model.model_fields.get(segment)
            candidate_models = _find_model_classes(field.annotation) if field else []
    return path, innermost_model


def _find_model_classes(annotation: object) -> list[type[BaseModel]]:
    """Return the pydantic model classes in a type `annotation`, searching inside lists and unions."""
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _find_model_classes(argument)]


def _get_union_tags(model: type[BaseModel]) -> list[object]:
    """Return the names of `model` in an error location: its class name and discriminator values."""
    annotations = (field.annotation for field in model.model_fields.values())
    choices = (get_args(annotation) for annotation in annotations if get_origin(annotation) is Literal)
    return [model.__name__, *(values[0] for values in choices if len(values) == 1)]
