"""Fixed limits, timeouts and intervals of the service. The configurable ones are in `settings`."""

# Job spec fields.
MAX_CHAINS = 256
MAX_TOTAL_DRAWS = 25_000_000
"""Stored draws over all chains. Rank normalization holds all the draws of one scalar in memory."""
MAX_THIN = 1_000_000_000
MAX_WARMUP = 1_000_000_000
MAX_SEED = 2**53 - 1
"""The largest integer that every JSON parser represents exactly."""
RANDOM_SEED_BITS = 31
MAX_TIMEOUT_SECONDS = 30 * 24 * 3600
MAX_TEXT_LENGTH = 200
"""The maximum length of a name, a label key or a label value."""
MAX_LABELS = 32
MAX_KEPT_NAMES = 10_000

# Estimation of a job's storage size.
ASSUMED_WARMUP = 1000
"""The warm-up length assumed when `save_warmup` is set and the sampler chooses the length."""
ASSUMED_STATISTIC_COUNT = 8
SCRATCH_PER_STORED_BYTE = 8
"""Parameters excluded by `keep` go to a temporary file of up to this multiple of the storage limit."""

# Requests.
MAX_WAIT_SECONDS = 600
CANCEL_WAIT_SECONDS = 2
MAX_PAGE_SIZE = 1000
MAX_TRACE_POINTS = 100_000
MAX_LAG = 100_000
MAX_LISTED_PROBLEMS = 20
MAX_CONCURRENT_HEAVY_REQUESTS = 4
"""The concurrency limit for requests that validate a job and, separately, for those that compute a result."""
GIL_SWITCH_INTERVAL_SECONDS = 0.0005
"""The API's `sys.setswitchinterval`. It is short because a status poll acquires the GIL about 12 times."""
MAX_IDEMPOTENCY_KEY_LENGTH = 255
QUEUE_FULL_RETRY_AFTER_SECONDS = 5
"""The `Retry-After` value when a job is rejected because the queue is at capacity."""
OWNER_CACHE_SIZE = 10_000
"""The size of an API process's LRU cache from job ID to owner."""

# Webhooks.
WEBHOOK_RETRY_DELAYS_SECONDS = (2, 10, 60, 300, 1800, 2 * 3600, 5 * 3600, 16 * 3600)
"""The backoff delay after each failed attempt: about one day in total."""
WEBHOOK_TIMEOUT_SECONDS = 15
WEBHOOK_CONNECT_TIMEOUT_SECONDS = 5
"""Applies to each IP address of the host."""
WEBHOOK_CLAIM_TIMEOUT_SECONDS = 2 * WEBHOOK_TIMEOUT_SECONDS
"""The delay until a claimed webhook becomes due again, in case its dispatcher crashed."""
WEBHOOK_POLL_INTERVAL_SECONDS = 0.25
MAX_CONCURRENT_WEBHOOKS = 64

# Blob store.
MAX_RECORD_BYTES = 2**16
"""Blobs up to this size may use the reserved free space, so jobs can finish and be deleted on a full disk."""
S3_MAX_CONNECTIONS = 64
S3_MAX_ATTEMPTS = 5
S3_TIMEOUT_SECONDS = 20

# Memory.
PART_BYTES = 16 * 2**20
BATCH_VALUES = 2**20
"""The number of values generated, summarized or read per batch."""
ENCODING_BATCH_VALUES = 2**15
"""The number of values converted to text per call. It is small because the conversion holds the GIL."""
RESPONSE_CHUNK_BYTES = 2**18
JOB_STACK_BYTES = 128 * 2**20

# Recovery.
MAX_CRASHES = 3
LEASE_SECONDS = 6
LEASE_RENEWAL_INTERVAL_SECONDS = 1.0
RECONCILE_INTERVAL_SECONDS = 1.0
RECONCILE_BATCH_SIZE = 200
"""Jobs that the reconciler indexes, enqueues or expires per pass. A pass must be shorter than a lease."""
MONITOR_INTERVAL_SECONDS = 0.1
"""The interval at which a running job polls for cancellation and reports its progress."""
STOP_GRACE_SECONDS = 0.8
"""The grace period for a job to store its last draws after a stop request."""
MIN_FLUSH_INTERVAL_SECONDS = 1.0
FLUSH_INTERVAL_FRACTION = 0.1
"""Draws are buffered for at most this fraction of the elapsed run time, so a long job writes few parts."""
FALLBACK_POLL_INTERVAL_SECONDS = 2.0
"""The interval at which a waiting request polls the job, in case a pub/sub notification was lost."""
TOMBSTONE_TTL_SECONDS = 24 * 3600
"""How long the index rejects late updates to a deleted job. The job store rejects them permanently."""

# Processes.
REDIS_TIMEOUT_SECONDS = 15
REDIS_RETRIES = 3
REDIS_MAX_CONNECTIONS = 256
WORKER_HEARTBEAT_INTERVAL_SECONDS = 5
WORKER_HEARTBEAT_TIMEOUT_SECONDS = 12
"""A worker that sends no heartbeat for this long is excluded from the worker count."""
PRELOAD_IDLE_SECONDS = 0.4
"""A job process that is idle for this long runs a small preload job to prime its caches."""
MAX_PROCESS_GROWTH_BYTES = 64 * 2**20
"""A job process whose peak memory has grown by more than this is not reused."""
MIN_RESTART_INTERVAL_SECONDS = 1.0
SHUTDOWN_TIMEOUT_SECONDS = 5
