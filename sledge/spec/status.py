"""The job resource, and the query and response of the job list."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field

from sledge.spec.job import LABEL_KEY_PATTERN
from sledge.spec.limits import MAX_PAGE_SIZE
from sledge.spec.problems import ProblemDetails
from sledge.spec.settings import DEFAULT_OWNER

JOBS_PATH = "/v1/jobs"
JOB_ID_PATTERN = r"^[0-9a-f]{26}$"
_LINKED_ROUTES = (
    "spec",
    "samples",
    "summary",
    "trace",
    "autocorrelation",
    "histogram",
    "pairs",
    "diagnostics",
    "result",
    "printed",
    "events",
    "cancel",
    "token",
)

FinalStatus = Literal["succeeded", "failed", "cancelled"]
Status = Literal["queued", "running", FinalStatus]
Phase = Literal["queued", "compile", "warmup", "sampling", "diagnostics", "computing", "done"]


class Progress(BaseModel):
    """A job's current phase and its progress within that phase."""

    phase: Phase = "queued"
    fraction: float = Field(default=0.0, description="The completed fraction of this phase.")


class Timings(BaseModel):
    """The duration of each phase in seconds; null until it is known."""

    queued: float | None = None
    compile: float | None = None
    warmup: float | None = Field(
        default=None, description="Includes precomputation on the data and chain initialization."
    )
    sampling: float | None = None
    diagnostics: float | None = None


class Job(BaseModel):
    """The status and metadata of a submitted job."""

    model_config = ConfigDict(frozen=True)

    id: str
    owner: str = Field(default=DEFAULT_OWNER, description="The owner of the API key that submitted the job.")
    kind: str = "sample"
    name: str | None
    labels: dict[str, str]
    status: Status = "queued"
    progress: Progress = Field(default_factory=Progress)
    seed: int
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    attempts: int = Field(default=0, description="The number of times that a worker has started the job.")
    timings: Timings = Field(default_factory=Timings)
    gradient_evaluations: int | None = None
    converged: bool | None = Field(default=None, description="Null unless the job succeeded.")
    error: ProblemDetails | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def links(self) -> dict[str, str]:
        path = f"{JOBS_PATH}/{self.id}"
        return {"self": path, **{route: f"{path}/{route}" for route in _LINKED_ROUTES}}

    @property
    def is_finished(self) -> bool:
        return self.finished_at is not None

    def with_fields(self, **fields: Any) -> Self:
        """Return a copy with `fields` replaced, without validating them."""
        return self.model_copy(update=fields)

    def with_final_status(self, status: FinalStatus, error: ProblemDetails | None = None) -> Self:
        """Return a copy with the final `status`, `error`, and the current time as `finished_at`."""
        progress = Progress(phase="done", fraction=1.0) if status == "succeeded" else self.progress
        return self.with_fields(status=status, error=error, progress=progress, finished_at=datetime.now(UTC))


class ReadToken(BaseModel):
    """A token that grants read-only access to one job."""

    token: str = Field(
        description="Passed as `?token=`, it authorizes GET requests for this job and its results."
    )


class JobQuery(BaseModel):
    """Filters and pagination parameters of the job list."""

    model_config = ConfigDict(extra="forbid")

    status: Status | None = None
    label: list[Annotated[str, Field(pattern=f"^{LABEL_KEY_PATTERN}(=.*)?$")]] = Field(
        default_factory=list,
        description="`key=value`, or `key` to match any value. A job must match every filter.",
    )
    limit: int = Field(default=50, ge=1, le=MAX_PAGE_SIZE)
    cursor: str | None = Field(
        default=None, pattern=JOB_ID_PATTERN, description="The `next` value of the previous page."
    )


class JobPage(BaseModel):
    """One page of the job list."""

    jobs: list[Job]
    next: str | None = Field(description="The `cursor` of the next page; null on the last page.")
