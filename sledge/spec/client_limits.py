"""Defaults of the Python client, and the formats and overrides that `sledge run` accepts."""

from sledge.spec.datasets import ReadOptions
from sledge.spec.results import SamplesFormat

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_RETRIES = 5
INITIAL_BACKOFF_SECONDS = 0.25
"""The delay before the first retry. It doubles on each retry, unless the response has a `Retry-After`."""
MAX_BACKOFF_SECONDS = 30
CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 300
"""The maximum wait for the next bytes of a response."""
PROGRESS_INTERVAL_SECONDS = 0.25
LONG_POLL_SECONDS = 30
"""The duration of one long poll when no progress bar is shown."""

FORMATS_BY_SUFFIX: dict[str, SamplesFormat] = {
    ".csv": "csv",
    ".json": "json",
    ".parquet": "parquet",
    ".nc": "netcdf",
}
OVERRIDABLE_JOB_FIELDS = ("chains", "draws", "warmup", "seed")
TABLE_OPTIONS = [name for name in ReadOptions.model_fields if name != "name"]
