"""Limits and timeouts of the result routes and event streams, and the histogram buckets of the metrics."""

from math import inf

MAX_BINS = 1000
DRAWS_CACHE_SIZE = 32
"""The number of finished jobs whose draw layout and segment offsets an API process caches."""

# Downloads.
ROW_GROUP_VALUES = 2**21
"""The number of values per Parquet row group. Groups grow if `MAX_PARQUET_CHUNKS` would be exceeded."""
MAX_PARQUET_CHUNKS = 20_000
"""Columns times row groups. The writer retains about 1 KB per column chunk until it writes the footer."""
LARGE_DOWNLOAD_VALUES = 2**21
MAX_CONCURRENT_LARGE_DOWNLOADS = 4
"""Bounds memory and temporary file usage. Further large downloads wait for a slot."""
STREAM_SEND_TIMEOUT_SECONDS = 120
"""A streamed response is aborted when its client reads nothing for this long."""


JOB_SECONDS_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3600, 4 * 3600, 24 * 3600, inf)
REQUEST_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, inf)
