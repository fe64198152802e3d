"""The dataset resource (an uploaded table), its parsing options and its limits."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sledge.spec.limits import MAX_TEXT_LENGTH

DATASETS_PATH = "/v1/datasets"
DATASET_ID_PATTERN = r"^[0-9a-f]{26}$"

MAX_COLUMNS = 5_000
MAX_CELLS = 100_000_000
MAX_UNCOMPRESSED_BYTES = 2**30
"""The uncompressed size of a Parquet file's pages, whose compression ratio can reach 1,000."""
MAX_LABEL_LENGTH = 1_000
"""The maximum length of a level that labels an element in the results."""
SAMPLED_CHARACTERS = 2**18
SAMPLED_ROWS = 200
"""The delimiter, the header and the decimal separator are detected from a prefix of this size."""
MAX_LISTED_LEVELS = 100
MAX_INSPECTED_LEVELS = 10_000
"""On upload, a column with more levels is neither sorted nor checked for near-duplicate labels."""

DecimalSeparator = Literal["point", "comma"]
Delimiter = Literal["tab", "semicolon", "pipe", "comma", "space"]
SpellingPolicy = Literal["merge", "keep"]
DateOrder = Literal["dmy", "mdy", "ymd", "none"]
RowPolicy = Literal["drop", "keep"]


class ReadOptions(BaseModel):
    """Options for parsing a table file. They override automatic detection."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(
        default=None, max_length=MAX_TEXT_LENGTH, description="a display name for the dataset"
    )
    delimiter: Delimiter | None = Field(
        default=None, description="the field delimiter: comma, semicolon, tab, pipe or space"
    )
    decimal: DecimalSeparator | None = Field(
        default=None, description="the decimal separator: point or comma"
    )
    header_row: int | None = Field(
        default=None,
        ge=1,
        le=SAMPLED_ROWS,
        description="the 1-based number of the row that holds the column names",
    )
    encoding: str | None = Field(
        default=None, description="the character encoding of a text file, such as utf-16 or windows-1252"
    )
    spellings: SpellingPolicy | None = Field(
        default=None,
        description="for near-duplicate labels such as Cass and CASS: merge into one level, or keep both",
    )
    date_order: DateOrder | None = Field(
        default=None,
        description="the field order of dates such as 01/02/03: dmy, mdy or ymd; none reads dates as text",
    )
    totals: RowPolicy | None = Field(
        default=None,
        description="for rows that are the sum or mean of other rows: drop them, or keep as data",
    )
    comments: RowPolicy | None = Field(
        default=None, description="for rows that start with #: drop them, or keep as data"
    )

    def to_digest(self) -> str:
        """Serialize the options for an idempotency check. Stored datasets hold this text, so it is stable."""
        unset_fields = {name for name in ("date_order", "totals", "comments") if getattr(self, name) is None}
        options = self.model_copy(update={"encoding": self.encoding or "utf-8"})
        return options.model_dump_json(exclude=unset_fields)


class ColumnMetadata(BaseModel):
    """The name, type and levels of one column of a dataset."""

    name: str = Field(description="The column's name in models: the header converted to an identifier.")
    header: str
    type: Literal["integer", "real", "text", "date"]
    empty_cells: int
    level_count: int | None = Field(description="The number of distinct labels, if the column has labels.")
    levels: list[str] | None = Field(
        description=(
            f"The first {MAX_LISTED_LEVELS} levels in order; null if there are more than "
            f"{MAX_INSPECTED_LEVELS:,}."
        )
    )


class Dataset(BaseModel):
    """The metadata of an uploaded table."""

    id: str
    name: str | None
    created_at: datetime
    rows: int
    columns: list[ColumnMetadata]
    notes: list[str] = Field(description="Notes on skipped rows, renamed columns and ambiguous values.")


class DatasetList(BaseModel):
    """The caller's datasets, newest first."""

    datasets: list[Dataset]
