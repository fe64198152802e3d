"""The durable record of every job. docs/recovery.md describes the blob keys."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel

from sledge.results.parts import PartReader
from sledge.results.report import EncodedReport
from sledge.spec.encoding import encode_spec
from sledge.spec.kind_results import PRINTED_BLOB_NAME, PrintedOutput
from sledge.spec.kinds import SPEC_ADAPTER, AnySpec
from sledge.spec.status import Job
from sledge.storage.blob_store import BlobStore
from sledge.storage.dataset_store import DatasetStore


@dataclass(frozen=True)
class Attempt:
    """The output of one execution of a job.

    Each attempt writes only keys that start with `job_prefix/attempt-N.`, so concurrent attempts cannot mix
    their results.
    """

    blob_store: BlobStore
    job_prefix: str
    number: int

    @property
    def name_prefix(self) -> str:
        return f"attempt-{self.number}."

    def mark_started(self) -> bool:
        """Claim this attempt by creating its `started` marker.

        Return False if another process already has.
        """
        # The first durable write in the directory also makes this marker durable.
        return self.blob_store.create(self._get_key("started"), durable=False)

    def mark_interrupted(self) -> None:
        """Record that a shutdown ended this attempt, so that it does not count as a crash."""
        self.blob_store.create(self._get_key("interrupted"))

    def write_part(self, part_number: int, *chunks: bytes | memoryview) -> None:
        """Store `chunks` as the part `part_number` of the draws."""
        self.blob_store.create(self._get_key(f"part-{part_number}"), *chunks)

    def get_part_readers(self) -> list[PartReader]:
        """Return a byte-range reader for each stored part of the draws, in order."""
        names = set(self.blob_store.list_keys(self.job_prefix))
        readers: list[PartReader] = []
        # A listing taken during writes may skip a part. Parts after such a gap are unusable.
        while self.name_prefix + (part_name := f"part-{len(readers)}") in names:
            readers.append(partial(self.blob_store.read, self._get_key(part_name)))
        return readers

    def write_document(self, name: str, body: bytes) -> None:
        self.blob_store.create(self._get_key(name), body)

    def read_document(self, name: str) -> bytes:
        return self.blob_store.read(self._get_key(name))

    def read_printed(self) -> PrintedOutput:
        """Return the output of the program's `print` statements, which is empty if none was stored."""
        try:
            return PrintedOutput.model_validate_json(self.read_document(PRINTED_BLOB_NAME))
        except FileNotFoundError:
            return PrintedOutput(lines=[])

    def write_report(self, report: EncodedReport) -> None:
        """Store the summary and the diagnostics as two JSON lines."""
        self.blob_store.create(self._get_key("report.jsonl"), report.summary, b"\n", report.diagnostics)

    def read_report(self) -> EncodedReport:
        return EncodedReport(*self.blob_store.read(self._get_key("report.jsonl")).split(b"\n"))

    def _get_key(self, name: str) -> str:
        return f"{self.job_prefix}/{self.name_prefix}{name}"


@dataclass(frozen=True)
class AttemptHistory:
    """The number of attempts, and of crashed attempts, of a job that is not running."""

    attempt_count: int
    crash_count: int


class IdempotencyRecord(BaseModel):
    """The body hash of the first request with an idempotency key, and the job that the request created."""

    fingerprint: str
    job: Job


class JobStore:
    """Reads and writes job specs, states and markers. It is the source of truth; Redis is rebuilt from it."""

    def __init__(self, blob_store: BlobStore) -> None:
        self.blob_store = blob_store
        self.datasets = DatasetStore(blob_store)

    def create_job(self, job: Job, spec: AnySpec) -> bool:
        """Store `spec` and the initial state of `job`. Return False if the job is already active."""
        spec = self.datasets.copy_columns_to_job(spec, job.id, job.owner)
        self.blob_store.create(f"jobs/{job.id}/spec.json", encode_spec(spec))
        return self.blob_store.create(f"open/{job.id}", _encode_job(job))

    def get_idempotency_record(self, key_hash: str) -> IdempotencyRecord | None:
        try:
            return IdempotencyRecord.model_validate_json(self.blob_store.read(f"receipts/{key_hash}"))
        except FileNotFoundError:
            return None

    def create_idempotency_record(self, key_hash: str, record: IdempotencyRecord) -> None:
        """Store `record` under `key_hash` unless one exists, with a back reference from its job."""
        self.blob_store.create(f"jobs/{record.job.id}/receipt", key_hash.encode())
        self.blob_store.create(f"receipts/{key_hash}", record.model_dump_json().encode())
        if self.get_idempotency_record(key_hash) != record:
            self.blob_store.delete_prefix(f"jobs/{record.job.id}")

    def delete_idempotency_record(self, key_hash: str, job_id: str) -> None:
        """Delete the record under `key_hash` if it refers to `job_id`."""
        if (record := self.get_idempotency_record(key_hash)) and record.job.id == job_id:
            self.blob_store.delete(f"receipts/{key_hash}")

    def read_spec_json(self, job_id: str) -> bytes:
        return self.blob_store.read(f"jobs/{job_id}/spec.json")

    def load_spec(self, job_id: str) -> AnySpec:
        """Parse the stored spec of `job_id`, and attach the job's copy of the dataset columns."""
        return self.datasets.attach_copied_columns(SPEC_ADAPTER.validate_json(self.read_spec_json(job_id)))

    def list_active_job_ids(self) -> list[str]:
        """Return the ids of the jobs whose final state has not been published."""
        return self.blob_store.list_keys("open")

    def list_finished_job_ids(self) -> list[str]:
        return self.blob_store.list_keys("ended")

    def get_job(self, job_id: str) -> Job | None:
        """Return the final state of `job_id`, or else its initial state.

        Return None if it is unknown or deleted.
        """
        final_state_key = f"ended/{job_id}"
        # The third read finds a job that finished between the first two.
        job = (
            self._read_job(final_state_key)
            or self._read_job(f"open/{job_id}")
            or self._read_job(final_state_key)
        )
        return None if self.is_deleted(job_id) else job

    def write_final_state(self, job: Job) -> Job | None:
        """Write `job` as the final state unless one exists. Return the stored state, or None if deleted."""
        if self.blob_store.create(f"ended/{job.id}", _encode_job(job)) and not self.is_deleted(job.id):
            return job
        return self.get_job(job.id)

    def remove_active_marker(self, job_id: str) -> None:
        """Remove `job_id` from the active jobs that the reconciler scans."""
        self.blob_store.delete(f"open/{job_id}")

    def mark_cancelled(self, job_id: str) -> None:
        self.blob_store.create(f"jobs/{job_id}/cancelled")

    def is_cancelled(self, job_id: str) -> bool:
        return self.blob_store.exists(f"jobs/{job_id}/cancelled")

    def mark_deleted(self, job_id: str) -> None:
        """Write the permanent tombstone of `job_id`, which stops a late worker from recreating the job."""
        self.blob_store.create(f"deleted/{job_id}")

    def is_deleted(self, job_id: str) -> bool:
        return self.blob_store.exists(f"deleted/{job_id}")

    def purge_job(self, job_id: str) -> None:
        """Delete the idempotency record, spec, results and final state of `job_id`."""
        with suppress(FileNotFoundError):
            self.delete_idempotency_record(self.blob_store.read(f"jobs/{job_id}/receipt").decode(), job_id)
        # Delete the final state last, so that the reconciler can find and complete an interrupted purge.
        self.blob_store.delete_prefix(f"jobs/{job_id}")
        self.blob_store.delete(f"ended/{job_id}")

    def get_attempt(self, job_id: str, number: int) -> Attempt:
        return Attempt(self.blob_store, f"jobs/{job_id}", number)

    def read_attempt_history(self, job_id: str) -> AttemptHistory:
        """Count the attempts of `job_id` from their markers.

        One without an `interrupted` marker counts as a crash.
        """
        markers = [name.rpartition(".")[2] for name in self.blob_store.list_keys(f"jobs/{job_id}")]
        attempt_count = markers.count("started")
        return AttemptHistory(attempt_count, crash_count=attempt_count - markers.count("interrupted"))

    def mark_interrupted(self, job_id: str) -> None:
        """Record that a shutdown, not a crash, ended the latest attempt of `job_id`."""
        if attempt_count := self.read_attempt_history(job_id).attempt_count:
            self.get_attempt(job_id, attempt_count).mark_interrupted()

    def delete_other_attempts(self, job: Job) -> None:
        """Delete the blobs of every attempt of `job` except the one that produced its final state."""
        final_attempt = self.get_attempt(job.id, job.attempts)
        for name in self.blob_store.list_keys(final_attempt.job_prefix):
            if name.startswith("attempt-") and not name.startswith(final_attempt.name_prefix):
                self.blob_store.delete(f"{final_attempt.job_prefix}/{name}")

    def _read_job(self, key: str) -> Job | None:
        try:
            return Job.model_validate_json(self.blob_store.read(key))
        except FileNotFoundError:
            return None


def _encode_job(job: Job) -> bytes:
    return job.model_dump_json(exclude={"links"}).encode()
