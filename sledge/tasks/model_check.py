"""The implementation of `POST /v1/models/check`: validate a model and list its variables."""

from sledge.compiler.stdlib import LIBRARY
from sledge.errors import InvalidJobError, Problem
from sledge.frontend.data.abstract_value import get_static_shape
from sledge.frontend.data.output_variables import get_output_variables
from sledge.frontend.data.static_checks import run_static_checks
from sledge.frontend.data.validation import create_evaluator
from sledge.frontend.stan.printer import get_program_text
from sledge.spec.job import ModelJobSpec
from sledge.spec.model import CheckedModel, ModelVariable
from sledge.tasks.model_loading import load_model, map_error_locations
from sledge.tasks.preparation import parse_spec


def parse_model_job_spec(document: object) -> ModelJobSpec:
    """Parse `document` as the spec of any job kind with a model, so that a job can be checked as is."""
    spec = parse_spec(document)
    if not isinstance(spec, ModelJobSpec):
        raise InvalidJobError(Problem(f"A job of kind '{spec.kind}' has no model to check.", "/kind"))
    return spec


def check_model(spec: ModelJobSpec) -> CheckedModel:
    """Validate the model of `spec`, against its data if any, and return its Stan text and its variables."""
    model = load_model(spec.model, spec.data or None, spec.levels)
    with map_error_locations(model.map_error_location):
        evaluator = create_evaluator(model.program, model.data if spec.data else None)
        run_static_checks(evaluator, LIBRARY)
        outputs = get_output_variables(evaluator)
    rows = [
        (variable.name, "data", variable.type, get_static_shape(evaluator.variables[variable.name].shape))
        for variable in model.program.data
    ]
    rows += [(variable.name, variable.block, variable.type, variable.shape) for variable in outputs]
    variables = [
        ModelVariable.model_validate(
            {
                "name": name,
                "block": block,
                "type": str(type),
                "shape": shape,
                "labels": model.labels.get(name),
            }
        )
        for name, block, type, shape in rows
    ]
    return CheckedModel(stan=get_program_text(model.program), variables=variables)
