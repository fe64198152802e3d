"""Logging to standard error, one line for each event, as text or JSON."""

import logging
from collections.abc import MutableMapping
from typing import Any

from pythonjsonlogger.json import JsonFormatter


def configure_logging(log_format: str) -> None:
    """Replace the root logger's handlers with one for `log_format` ("text" or "json"), at INFO level for
    Sledge.
    """
    handler = logging.StreamHandler()
    if log_format == "json":
        field_names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(
            JsonFormatter([*field_names, "message"], rename_fields=field_names, timestamp="time")
        )
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], force=True)
    for package in ("sledge", "sledge_service", "sledge_worker"):
        logging.getLogger(package).setLevel(logging.INFO)


class JobLogAdapter(logging.LoggerAdapter[logging.Logger]):
    """Prefixes each message with "Job <job_id>", and adds the structured field `job_id`."""

    def __init__(self, logger: logging.Logger, job_id: str) -> None:
        super().__init__(logger)
        self._job_id = job_id

    def process(self, msg: object, kwargs: MutableMapping[str, Any]) -> tuple[str, MutableMapping[str, Any]]:
        kwargs["extra"] = {"job_id": self._job_id, **kwargs.get("extra", {})}
        return f"Job {self._job_id} {msg}", kwargs
