"""The base classes of job specs, and the spec of a sampling job."""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from sledge.spec import limits
from sledge.spec.datasets import DATASET_ID_PATTERN, MAX_LABEL_LENGTH
from sledge.spec.field_types import make_union_validator
from sledge.spec.model import ModelSpec, make_optional_field
from sledge.spec.samplers import NutsSettings, SamplerSettings
from sledge.spec.webhook import Webhook

LABEL_KEY_PATTERN = r"[A-Za-z0-9_./-]+"

VariableValues = dict[str, Any]
ShortText = Annotated[str, Field(max_length=limits.MAX_TEXT_LENGTH)]
LabelKey = Annotated[ShortText, Field(pattern=f"^{LABEL_KEY_PATTERN}$")]
LevelLabels = Annotated[
    list[Annotated[str, Field(max_length=MAX_LABEL_LENGTH, strict=False, coerce_numbers_to_str=True)]],
    Field(min_length=1, fail_fast=True),
]

_INIT_VALIDATOR = make_union_validator(
    "init", "an object of starting values, or a list with one such object per chain"
)


class StrictModel(BaseModel):
    """Base class of immutable request models that reject unknown fields and do not coerce types."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, ser_json_inf_nan="strings")


class StoppingRule(StrictModel):
    """After `draws`, continue sampling until bulk and tail ESS reach `ess` and R-hat is below 1.01."""

    ess: float = Field(
        gt=0, allow_inf_nan=False, description="The target effective sample size, over all chains."
    )
    max_draws: int = Field(default=100_000, ge=1, description="The maximum number of stored draws per chain.")


class BaseJobSpec(StrictModel):
    """The fields that every job kind accepts."""

    seed: int | None = Field(
        default=None, ge=0, le=limits.MAX_SEED, description="The random seed. Generated if omitted."
    )
    name: ShortText | None = None
    labels: dict[LabelKey, ShortText] = Field(default_factory=dict, max_length=limits.MAX_LABELS)
    timeout_seconds: float = Field(
        default=24 * 3600,
        gt=0,
        le=limits.MAX_TIMEOUT_SECONDS,
        description="The time limit, measured from the start of an attempt.",
    )
    webhook: Webhook | None = Field(default=None, description="The endpoint to notify when the job finishes.")

    def with_seed(self) -> Self:
        """Return this spec if `seed` is set, or else a copy with a random seed."""
        if self.seed is not None:
            return self
        return self.model_copy(update={"seed": secrets.randbits(limits.RANDOM_SEED_BITS)})


class ModelJobSpec(BaseJobSpec):
    """The fields of the job kinds that take a model and data."""

    model: ModelSpec
    data: VariableValues = Field(default_factory=dict, description="Inline data in Stan's JSON data format.")
    dataset: ShortText | None = make_optional_field(
        "The `id` of an uploaded table, whose columns are added to `data`."
    )
    dataset_copy: Annotated[str, Field(pattern=DATASET_ID_PATTERN)] | None = make_optional_field(
        "Set by the service: the ID of the job whose copy of the columns is used if the dataset has "
        "been deleted."
    )
    levels: dict[str, LevelLabels] | None = make_optional_field(
        'The labels of columns, in order: {"rating": ["low", "medium", "high"]}.'
    )


class SpecWithInit(ModelJobSpec):
    """The fields of the job kinds that also accept initial values."""

    init: Annotated[VariableValues | list[VariableValues], _INIT_VALIDATOR] | None = Field(
        default=None,
        description="Initial values on the constrained scale: one object, or a list with one per chain.",
    )


class SampleSpec(SpecWithInit):
    """A sampling job: a model, its data and the sampler settings."""

    kind: Literal["sample"] = "sample"
    sampler: SamplerSettings = Field(default_factory=NutsSettings)
    chains: int = Field(default=4, ge=1, le=limits.MAX_CHAINS)
    draws: int = Field(default=1000, ge=1, description="The number of stored draws per chain.")
    thin: int = Field(
        default=1, ge=1, le=limits.MAX_THIN, description="The thinning interval: store every n-th iteration."
    )
    warmup: int | None = Field(
        default=None,
        ge=0,
        le=limits.MAX_WARMUP,
        description="The number of warm-up iterations. Chosen by the sampler if omitted.",
    )
    save_warmup: bool = False
    keep: list[str] | None = Field(
        default=None,
        max_length=limits.MAX_KEPT_NAMES,
        description="The variables to store. All variables if omitted.",
    )
    temperature: float = Field(
        default=1.0,
        ge=1e-6,
        le=1e6,
        description="Sample the density raised to the power 1/T, on the constrained scale.",
    )
    until: StoppingRule | None = None

    @property
    def max_draws(self) -> int:
        """The largest number of draws per chain that the job can store, including extensions by `until`."""
        return max(self.draws, self.until.max_draws) if self.until else self.draws

    def should_keep(self, variable_name: str) -> bool:
        """Return whether `keep` selects `variable_name` for storage."""
        return self.keep is None or variable_name in self.keep
