"""Job preparation: from a JSON document to a `PreparedJob`, and the validation that needs no compilation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from sledge.compiler.stdlib import LIBRARY
from sledge.errors import InvalidJobError, Problem
from sledge.frontend.data.abstract_value import Array
from sledge.frontend.data.evaluator import ConstantEvaluator
from sledge.frontend.data.output_variables import get_output_variables
from sledge.frontend.data.static_checks import run_static_checks
from sledge.frontend.data.validation import create_evaluator, read_init
from sledge.frontend.stan.ast import Program
from sledge.spec.error_messages import convert_validation_error, format_suggestion
from sledge.spec.job import BaseJobSpec, ModelJobSpec, SampleSpec, SpecWithInit
from sledge.spec.kinds import SPEC_CLASSES, AnySpec
from sledge.spec.limits import MAX_LISTED_PROBLEMS
from sledge.tables.column_data import Labels
from sledge.tasks.model_loading import EMPTY_MODEL, SourceMap, load_model, map_error_locations
from sledge.tasks.settings_validation import check_kept_names, validate_settings
from sledge.tasks.storage_limits import check_storage_limits


@dataclass(frozen=True)
class PreparedJob[SpecT: BaseJobSpec]:
    """A job's spec with its typed AST and validated arrays: the input of every later step.

    A kind without a model has an empty program.
    """

    spec: SpecT
    evaluator: ConstantEvaluator
    """The job's only constant evaluator, with the data bound."""
    inits: Sequence[Mapping[str, Array]]
    """The initial values of each chain; empty if the spec has no `init`."""
    labels: Mapping[str, Labels]
    map_error_location: SourceMap

    @property
    def program(self) -> Program:
        return self.evaluator.program

    @property
    def data(self) -> Mapping[str, Array]:
        return self.evaluator.data

    def get_init_pointer(self, chain: int) -> str:
        """Return the JSON pointer to the initial values of `chain` in the spec."""
        has_list = isinstance(self.spec, SpecWithInit) and isinstance(self.spec.init, list)
        return f"/init/{chain}" if has_list else "/init"


def parse_spec(document: object) -> AnySpec:
    """Validate the decoded JSON `document` against the spec class of its `kind`, by default `sample`."""
    kind = str(document.get("kind", "sample")) if isinstance(document, dict) else "sample"
    if kind not in SPEC_CLASSES:
        detail = f"Unknown kind '{kind[:50]}'. {format_suggestion(kind[:50], SPEC_CLASSES)}"
        raise InvalidJobError(Problem(detail, "/kind"))
    spec_class = SPEC_CLASSES[kind]
    try:
        return spec_class.model_validate(document)
    except ValidationError as validation_error:
        # A misspelled field is also reported as missing. Report the misspelling first.
        errors = validation_error.errors(include_input=False)
        errors.sort(key=lambda error: error["type"] == "missing")
        problems = (convert_validation_error(error, spec_class) for error in errors[:MAX_LISTED_PROBLEMS])
        raise InvalidJobError(*problems) from None


def prepare_job[SpecT: BaseJobSpec](spec: SpecT, *, priors: bool = True) -> PreparedJob[SpecT]:
    """Type-check the model of `spec`, and convert its data and initial values to validated arrays.

    If `priors` is False, a compact model's density is only its likelihood.
    """
    model = EMPTY_MODEL
    if isinstance(spec, ModelJobSpec):
        model = load_model(spec.model, spec.data, spec.levels, priors=priors)
    with map_error_locations(model.map_error_location):
        evaluator = create_evaluator(model.program, model.data)
        inits = _read_inits(spec, evaluator) if isinstance(spec, SpecWithInit) else []
    return PreparedJob(spec, evaluator, inits, model.labels, model.map_error_location)


def validate_job(spec: AnySpec, max_stored_bytes: int) -> PreparedJob[AnySpec]:
    """Prepare `spec`, run every check that executes no model statement, and return the prepared job.

    Raise InvalidJobError for the first failed check. `max_stored_bytes` limits the size of the draws.
    """
    job = prepare_job(spec)
    if not isinstance(spec, ModelJobSpec):
        return job
    with map_error_locations(job.map_error_location):
        run_static_checks(job.evaluator, LIBRARY)
        variables = get_output_variables(job.evaluator)
        validate_settings(spec, job.evaluator)
    if isinstance(spec, SampleSpec):
        check_kept_names(spec, [variable.name for variable in variables])
        check_storage_limits(spec, variables, max_stored_bytes)
    return job


def _read_inits(spec: SpecWithInit, evaluator: ConstantEvaluator) -> list[Mapping[str, Array]]:
    """Return the validated initial values of each chain. A single `init` object applies to all chains."""
    chain_count = spec.chains if isinstance(spec, SampleSpec) else 1
    if spec.init is None:
        return []
    if isinstance(spec.init, dict):
        return [read_init(evaluator, spec.init, "/init")] * chain_count
    if len(spec.init) != chain_count:
        detail = f"`init` has length {len(spec.init)}, but there are {chain_count} chains"
        raise InvalidJobError(Problem(detail, "/init"))
    return [read_init(evaluator, init, f"/init/{chain}") for chain, init in enumerate(spec.init)]
