"""Collect the Prometheus metrics of the HTTP server and the library."""

import asyncio
from collections.abc import Iterator
from importlib.metadata import version

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shapedex import Library, Settings, ShapedexError, Status
from shapedex_server.api.queues import RequestQueues

# Well below Prometheus's default scrape timeout of 10 seconds.
STATUS_TIMEOUT_SECONDS = 3
_DURATION_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics(Collector):
    def __init__(self, settings: Settings, queues: RequestQueues) -> None:
        # A separate library has a separate connection pool, which requests cannot exhaust.
        self._library = Library(settings)
        self._queues = queues
        self._status_task: asyncio.Task[Status | None] | None = None
        self._status: Status | None = None
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self._registry = prometheus_client.CollectorRegistry()
        self._request_counter = prometheus_client.Counter(
            "shapedex_http_requests", "Completed requests.", ["route", "method", "status"], registry=registry
        )
        self._duration_histogram = prometheus_client.Histogram(
            "shapedex_http_request_duration_seconds",
            "Request latency, including time in the queue.",
            ["route", "method"],
            buckets=_DURATION_BUCKETS_SECONDS,
            registry=registry,
        )
        prometheus_client.Info("shapedex", "The version.", registry=registry).info({"version": version("shapedex")})
        prometheus_client.ProcessCollector(registry=registry)
        prometheus_client.PlatformCollector(registry=registry)
        registry.register(self)

    def close(self) -> None:
        self._library.close()

    def record_request(self, route: str, method: str, status_code: int, duration_seconds: float) -> None:
        self._request_counter.labels(route, method, status_code).inc()
        self._duration_histogram.labels(route, method).observe(duration_seconds)

    async def render_text(self) -> bytes:
        """Return the text exposition format. The library's gauges are omitted if its status fails or times out."""
        # Concurrent scrapes share one task, so an unresponsive database blocks at most one thread.
        if self._status_task is None or self._status_task.done():
            self._status_task = asyncio.create_task(asyncio.to_thread(self._fetch_status))
        completed_tasks, _ = await asyncio.wait([self._status_task], timeout=STATUS_TIMEOUT_SECONDS)
        self._status = completed_tasks.pop().result() if completed_tasks else None
        return prometheus_client.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from _collect_queue_metrics(self._queues)
        yield GaugeMetricFamily("shapedex_database_up", "Whether the database responded.", self._status is not None)
        if self._status:
            yield from _collect_library_metrics(self._status)

    def _fetch_status(self) -> Status | None:
        try:
            return self._library.status()
        except ShapedexError:
            return None


def _collect_queue_metrics(queues: RequestQueues) -> Iterator[Metric]:
    active = GaugeMetricFamily("shapedex_http_requests_active", "API requests in progress.", labels=["queue"])
    waiting = GaugeMetricFamily("shapedex_http_requests_waiting", "API requests in the queue.", labels=["queue"])
    rejected = CounterMetricFamily("shapedex_http_requests_refused", "Requests rejected with 429.", labels=["queue"])
    for label, queue in (("reads", queues.reads), ("writes", queues.writes), ("slow", queues.slow)):
        active.add_metric([label], queue.active_count)
        waiting.add_metric([label], queue.waiting_count)
        rejected.add_metric([label], queue.rejected_count)
    yield from (active, waiting, rejected)
    bodies = queues.bodies
    yield GaugeMetricFamily("shapedex_http_bodies_incomplete", "Bodies being received.", bodies.incomplete_count)
    yield GaugeMetricFamily("shapedex_http_bodies_bytes", "The size of all buffered bodies.", bodies.total_bytes)


def _collect_library_metrics(status: Status) -> Iterator[Metric]:
    for name, description, value in (
        ("shapes", "Distinct shapes.", status.shapes),
        ("files", "Files that contain a shape.", status.files),
        ("pending_shapes", "Shapes that are not fully searchable yet.", status.pending),
        ("failed_files", "Files that could not be indexed.", status.failed),
        ("shapes_with_views", "Shapes that have a multi-view embedding.", status.learned.shapes),
        ("indexing", "Whether an ingest is running.", status.indexing),
    ):
        yield GaugeMetricFamily(f"shapedex_library_{name}", description, value)
