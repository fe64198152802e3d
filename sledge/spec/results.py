"""Query parameters and response bodies of the result routes."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from sledge.spec.limits import MAX_LAG, MAX_TOTAL_DRAWS, MAX_TRACE_POINTS
from sledge.spec.result_limits import MAX_BINS

SamplesFormat = Literal["json", "rows", "csv", "parquet", "netcdf"]
DrawIndex = Annotated[int, Field(ge=0, le=MAX_TOTAL_DRAWS)]
DrawValue = int | float | bool | Literal["NaN", "Inf", "-Inf"]


class _ChainQuery(BaseModel):
    """Base class of queries that select chains."""

    model_config = ConfigDict(extra="forbid")

    chain: list[int] = Field(
        default_factory=list, description="0-based chain indices. All chains if omitted."
    )


class SelectionQuery(_ChainQuery):
    """Query parameters that select chains and variables."""

    var: list[str] = Field(
        default_factory=list,
        description=(
            "Variables, elements or statistics: `theta`, `theta[2]`, `a[Aitkin]` or `lp`. All variables if "
            "omitted."
        ),
    )


class SamplesQuery(SelectionQuery):
    """Query parameters of the samples route."""

    start: DrawIndex = Field(default=0, description="The 0-based index of the first draw.")
    stop: DrawIndex | None = Field(default=None, description="The exclusive end index of the draws.")
    thin: int = Field(
        default=1, gt=0, le=MAX_TOTAL_DRAWS, description="The thinning interval: return every n-th draw."
    )
    warmup: bool = Field(
        default=False, description="Return the saved warm-up draws instead of the sampling draws."
    )
    format: SamplesFormat = Field(default="json", description="`netcdf` uses ArviZ's layout.")


class RowsQuery(_ChainQuery):
    """Query parameters shared by the routes that return rows."""

    format: Literal["json", "rows", "csv"] = Field(
        default="json", description="`rows` is an alias of `json`."
    )


class SummaryQuery(RowsQuery, SelectionQuery):
    """Query parameters of the summary route."""

    prob: float = Field(
        default=0.9, gt=0, lt=1, description="The probability mass of each credible interval."
    )


class TraceQuery(RowsQuery, SelectionQuery):
    """Query parameters of the trace route."""

    max_points: int = Field(
        default=1000, ge=2, le=MAX_TRACE_POINTS, description="The maximum number of points per chain."
    )


class AutocorrelationQuery(RowsQuery, SelectionQuery):
    """Query parameters of the autocorrelation route."""

    max_lag: int = Field(
        default=50, ge=0, le=MAX_LAG, description="The maximum lag. It is capped at the chain length minus 1."
    )


class HistogramQuery(RowsQuery, SelectionQuery):
    """Query parameters of the histogram route."""

    bins: int = Field(
        default=40,
        ge=1,
        le=MAX_BINS,
        description="The maximum number of bins. Fewer are returned if the range has fewer possible values.",
    )
    lower: FiniteFloat | None = Field(
        default=None, description="The start of the range. The minimum draw if omitted."
    )
    upper: FiniteFloat | None = Field(
        default=None, description="The end of the range. The maximum draw if omitted."
    )

    @field_validator("upper")
    @classmethod
    def _validate_upper(cls, upper: float | None, info: ValidationInfo) -> float | None:
        lower = info.data.get("lower")
        if lower is not None and upper is not None and upper < lower:
            raise PydanticCustomError("range", "Input should not be less than `lower`")
        return upper


class PairsQuery(RowsQuery):
    """Query parameters of the pairs (scatter plot) route."""

    x: str = Field(description="The scalar on the x axis, such as `mu` or `theta[2]`.", examples=["mu"])
    y: str = Field(description="The scalar on the y axis.", examples=["tau"])
    max_points: int = Field(
        default=5000,
        ge=1,
        le=MAX_TRACE_POINTS,
        description="The maximum number of points per chain. Divergent draws have priority.",
    )


class SampleRow(BaseModel):
    """One draw: `chain`, `draw`, and a field for each element and sampler statistic."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, DrawValue]


class Samples(BaseModel):
    """Draws as nested arrays, indexed by chain, then draw, then the variable's own indices."""

    chains: list[int] = Field(description="The chain index of each entry along the arrays' first axis.")
    variables: dict[str, list[list[Any]]]
    sample_stats: dict[str, list[list[Any]]]


class SummaryRow(BaseModel):
    """The posterior summary of one scalar. An undefined statistic is null."""

    variable: str
    mean: float | None
    sd: float | None
    mcse_mean: float | None
    lower: float | None
    median: float | None
    upper: float | None
    hdi_lower: float | None
    hdi_upper: float | None
    ess_bulk: float | None
    ess_tail: float | None
    r_hat: float | None


class TraceRow(BaseModel):
    """One point of a trace plot."""

    variable: str
    chain: int
    draw: int
    value: DrawValue


class AutocorrelationRow(BaseModel):
    """The autocorrelation of one scalar in one chain at one lag."""

    variable: str
    chain: int
    lag: int
    value: float | None


class HistogramRow(BaseModel):
    """One histogram bin of one scalar."""

    variable: str
    left: float
    right: float = Field(description="Only the last bin includes its right edge.")
    count: int
    density: float | None = Field(
        description="The fraction of all finite draws in the bin, divided by its width."
    )


class PairRow(BaseModel):
    """One point of a scatter plot of two scalars."""

    chain: int
    draw: int
    x: DrawValue
    y: DrawValue
    diverging: bool


class DiagnosticWarning(BaseModel):
    """A sampling or convergence problem, with the affected variables and chains and a suggested fix."""

    code: str
    message: str
    threshold: float | None
    variables: list[str]
    chains: list[int]


class ChainDiagnostics(BaseModel):
    """The sampler statistics of one chain after warm-up."""

    chain: int
    draws: int
    acceptance_rate: float | None
    divergences: int
    step_size: float | None
    bfmi: float | None = Field(description="The E-BFMI over single transitions, for a Hamiltonian method.")
    restarts: int | None = Field(
        default=None,
        description="The number of times that warm-up found the chain stuck and gave it a new random "
        "position; null in partial results.",
    )
    component_acceptance: dict[str, float | None] | None = Field(
        description="The acceptance rate of each element that has its own Metropolis update."
    )
    block_acceptance: list[float | None] | None = Field(
        description="With `gibbs`, the acceptance rate of each block."
    )
    temperatures: list[float] | None = Field(
        description="With `tempering`, the temperatures in increasing order."
    )
    swap_rates: list[float | None] | None = Field(
        description="The swap acceptance rate of each pair of adjacent temperatures."
    )


class VariableDiagnostics(BaseModel):
    """The convergence diagnostics of one scalar."""

    variable: str
    r_hat: float | None
    ess_bulk: float | None
    ess_tail: float | None
    autocorrelation_time: float | None
    geweke_z: list[float | None] = Field(description="Geweke's z-score for each entry of `chains`.")


class Diagnostics(BaseModel):
    """A job's convergence status, with its warnings and its per-chain and per-variable diagnostics."""

    converged: bool | None = Field(
        description="Null for partial results that do not include every parameter."
    )
    acceptance_rate: float | None
    metric: str | None = Field(description="The metric that warm-up selected; null in partial results.")
    warmup_iterations: int | None = Field(
        description="The warm-up length per chain; null in partial results."
    )
    transitions_per_draw: int | None = Field(
        default=None,
        description="The number of transitions between two stored draws: `thin` times the number in each "
        "iteration, which warm-up raises above 1 if `nuts` mixes slowly.",
    )
    warnings: list[DiagnosticWarning]
    chains: list[ChainDiagnostics]
    variables: list[VariableDiagnostics]
