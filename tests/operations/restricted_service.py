"""A service with API keys, and with limits low enough for tests to reach."""

import json

from tests.serving import ServiceProcess

API_KEYS = {"red": "first-key-of-red", "blue": "key-of-blue", "green": "key-of-green"}
SECOND_API_KEY = "second-key-of-red"
ALLOWED_ORIGIN = "https://plots.example"
MAX_JOBS_PER_OWNER = 3
MAX_QUEUED_JOBS = 4


def make_bearer_header(key):
    return {"Authorization": f"Bearer {key}"}


class RestrictedService(ServiceProcess):
    """Its HTTP client authenticates as the owner `red`, unless a request overrides the header."""

    def __init__(self, directory):
        settings = {
            "API_KEYS": ",".join(
                f"{owner}={key}" for owner, key in (*API_KEYS.items(), ("red", SECOND_API_KEY))
            ),
            "CORS_ORIGINS": ALLOWED_ORIGIN,
            "WEBHOOK_NETWORKS": "127.0.0.1",
            "MAX_JOBS_PER_OWNER": MAX_JOBS_PER_OWNER,
            "MAX_QUEUED_JOBS": MAX_QUEUED_JOBS,
            "MAX_JOB_MEMORY": "500MiB",
            "MAX_BODY_SIZE": "1MiB",
            "LOG_FORMAT": "json",
        }
        environment = {f"SLEDGE_{name}": str(value) for name, value in settings.items()}
        super().__init__(directory, "--workers", 1, environment=environment)
        self.http.headers.update(make_bearer_header(API_KEYS["red"]))

    def read_log_records(self, job):
        """Return the JSON log records whose `job_id` is that of `job`."""
        records = (json.loads(line) for line in self.log.splitlines() if line.startswith("{"))
        return [record for record in records if record.get("job_id") == job["id"]]
