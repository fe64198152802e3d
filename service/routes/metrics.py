"""Prometheus metrics: the shared job metrics from Redis, and this process's request metrics."""

import time
from collections.abc import Iterator
from http import HTTPMethod, HTTPStatus
from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from redis import RedisError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sledge.scheduling.job_manager import JobManager
from sledge.scheduling.metrics import PHASES, JobMetrics
from sledge.spec.result_limits import REQUEST_SECONDS_BUCKETS
from sledge.spec.status import FinalStatus

from ..context import ContextDependency

router = APIRouter(tags=["health"])

_REQUESTS = Counter("sledge_http_requests", "HTTP requests served.", ["method", "route", "status"])
_REQUEST_SECONDS = Histogram(
    "sledge_http_request_seconds",
    "Time to the first byte.",
    ["method", "route"],
    buckets=REQUEST_SECONDS_BUCKETS,
)
_EXAMPLE = 'sledge_queue_depth 3.0\nsledge_jobs{status="running"} 2.0\nsledge_workers 2.0\n'


class RequestMetricsMiddleware:
    """ASGI middleware that records the status and the time to first byte of each HTTP request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()
        has_responded = False

        async def send_and_record(message: Message) -> None:
            nonlocal has_responded
            if message["type"] == "http.response.start":
                has_responded = True
                _record_request(scope, message["status"], start_time)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record)
        except Exception:
            # Starlette sends the 500 response from outside all application middleware.
            if scope["type"] == "http" and not has_responded:
                _record_request(scope, HTTPStatus.INTERNAL_SERVER_ERROR.value, start_time)
            raise


def _record_request(scope: Scope, status: int, start_time: float) -> None:
    """Count the request `scope` by method, route and `status`, and record its latency from `start_time`."""
    # Label values come from fixed sets, so that clients cannot create unbounded time series.
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    route = getattr(scope.get("route"), "path", "other")
    _REQUESTS.labels(method, route, status).inc()
    _REQUEST_SECONDS.labels(method, route).observe(time.perf_counter() - start_time)


class _JobMetricsCollector(Collector):
    """Reads the job and worker metrics from Redis on each scrape.

    If Redis fails, reports only `sledge_redis_up`.
    """

    def __init__(self, job_manager: JobManager) -> None:
        self._job_manager = job_manager

    def collect(self) -> list[Metric]:
        try:
            metrics = list(self._collect_from_redis())
        except RedisError:
            metrics = []
        return [GaugeMetricFamily("sledge_redis_up", "Whether Redis is available.", bool(metrics)), *metrics]

    def _collect_from_redis(self) -> Iterator[Metric]:
        counts, job_metrics = (
            self._job_manager.index.count_jobs_by_status(),
            JobMetrics.from_redis(self._job_manager.redis),
        )
        yield GaugeMetricFamily("sledge_queue_depth", "Jobs waiting for a worker.", counts["queued"])
        yield GaugeMetricFamily(
            "sledge_workers", "Workers with a recent heartbeat.", self._job_manager.count_workers()
        )

        stored_jobs = GaugeMetricFamily("sledge_jobs", "Jobs in the store.", labels=["status"])
        for status, count in counts.items():
            stored_jobs.add_metric([status], count)
        finished_jobs = CounterMetricFamily("sledge_jobs_ended", "Finished jobs.", labels=["status"])
        for status in get_args(FinalStatus):
            finished_jobs.add_metric([status], job_metrics.get_counter(status))
        durations = HistogramMetricFamily(
            "sledge_job_seconds", "Durations of finished jobs.", labels=["phase"]
        )
        for phase in PHASES:
            buckets = [
                (str(float(bound)).replace("inf", "+Inf"), count)
                for bound, count in job_metrics.get_duration_buckets(phase)
            ]
            durations.add_metric([phase], buckets, job_metrics.get_duration_sum(phase))
        yield from (stored_jobs, finished_jobs, durations)
        yield CounterMetricFamily(
            "sledge_jobs_unconverged",
            "Jobs that succeeded and did not converge.",
            job_metrics.get_counter("unconverged"),
        )


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses={
        200: {"description": "Prometheus's text format.", "content": {"text/plain": {"example": _EXAMPLE}}}
    },
)
def get_metrics(context: ContextDependency) -> Response:
    """Return Prometheus metrics: queue depth, jobs by status, job durations, workers and HTTP requests."""
    text = generate_latest(_JobMetricsCollector(context.job_manager)) + generate_latest(REGISTRY)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
