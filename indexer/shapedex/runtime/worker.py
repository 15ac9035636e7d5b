"""A worker runs jobs from the queue. Each ingest has one, and any machine can add another."""

import asyncio
import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

import psycopg

from shapedex.errors import InvalidRequestError, LibraryClosedError
from shapedex.runtime.connection_pool import Connection, ConnectionPool
from shapedex.runtime.job_queue import BACKGROUND_QUEUE, QUEUE_SCHEMA, WRITER_QUEUE, get_model_queue
from shapedex.runtime.process_pool import ProcessPool
from shapedex.settings import count_available_cores

if TYPE_CHECKING:
    from procrastinate.manager import JobManager

# Called with a connection, the process pool, and the job's arguments as keywords.
type JobHandler = Callable[..., None]

# Each restart of the database costs every running job one attempt.
_MAX_RETRIES = 10
_MAX_STALLED_ATTEMPTS = 30
_HEARTBEAT_INTERVAL_SECONDS = 1
_HEARTBEAT_TIMEOUT_SECONDS = 8
_FAILED_JOB_RETENTION_HOURS = 1
_RECONNECT_DELAY_SECONDS = 0.5
_STOP_POLL_SECONDS = 0.05
_STOP_TIMEOUT_SECONDS = 2

# The ingest that waits for a job reports its failure. Unless the application configures logging, these libraries
# would also print every retry.
for _logger_name in ("procrastinate", "psycopg.pool"):
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())


class Worker:
    """Starts on demand. With a `process_count` of 0, it runs only the jobs that no other machine can."""

    def __init__(
        self,
        database_url: str,
        connect: Callable[[], Connection],
        handlers: Mapping[str, JobHandler],
        process_count: int | None = None,
    ) -> None:
        if process_count is not None and process_count < 0:
            raise InvalidRequestError(f"workers must be at least 0, not {process_count}.")
        self.takes_shared_jobs = process_count != 0
        self.process_pool = ProcessPool(count_available_cores() if process_count is None else max(process_count, 1))
        # No other worker reads this queue. Its name must be short enough for a notification channel.
        self.private_queue = f"private-{secrets.token_hex(8)}"
        self.last_error: BaseException | None = None
        self._database_url, self._handlers = database_url, handlers
        self._connections = ConnectionPool(connect, self.process_pool.size + 1)
        self._queue_names = [self.private_queue, *((WRITER_QUEUE, BACKGROUND_QUEUE) if self.takes_shared_jobs else ())]
        self._stop_event, self._start_lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run_with_restarts, daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._thread.ident:
            self._thread.join(_STOP_TIMEOUT_SECONDS)
        self._connections.close()

    def start(self) -> None:
        with self._start_lock:
            if not self._thread.ident:
                self._thread.start()

    def stop(self) -> None:
        """Running jobs are interrupted, and return to the queue."""
        self._stop_event.set()
        self.process_pool.close()

    def stop_on_event(self, event: threading.Event) -> None:
        def wait_and_stop() -> None:
            event.wait()
            self.stop()

        threading.Thread(target=wait_and_stop, daemon=True).start()

    @property
    def is_stopped(self) -> bool:
        return self._stop_event.is_set()

    def accept_model_jobs(self, model_name: str) -> None:
        """Call this once the image-text model `model_name` has loaded on this machine."""
        if self.takes_shared_jobs and (queue_name := get_model_queue(model_name)) not in self._queue_names:
            self._queue_names.append(queue_name)

    def _run_with_restarts(self) -> None:
        while not self._stop_event.is_set():
            try:
                asyncio.run(self._run_queue_worker())
            except Exception as error:  # noqa: BLE001 (without this thread, every run would wait for ever)
                self.last_error = error
                self._stop_event.wait(_RECONNECT_DELAY_SECONDS)

    async def _run_queue_worker(self) -> None:
        """Return when the worker is stopped, or its queues change."""
        import procrastinate
        from procrastinate.worker import Worker as QueueWorker

        # This restarts the embedded database if necessary, and checks the schema.
        with self._connections.acquire_connection():
            pass
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(self.process_pool.size + 1))
        pool_options: dict[str, Any] = {"min_size": 1, "max_size": 2, "timeout": 3, "configure": _configure_connection}
        app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=self._database_url, **pool_options))
        queue_names = list(self._queue_names)
        queue_worker: Any = QueueWorker(
            app,
            queue_names,
            concurrency=self.process_pool.size,
            delete_jobs="successful",
            fetch_job_polling_interval=1,
            update_heartbeat_interval=_HEARTBEAT_INTERVAL_SECONDS,
            install_signal_handlers=False,
        )
        for name, handler in self._handlers.items():
            app.task(name=name, retry=_MAX_RETRIES)(self._build_task(handler, queue_worker.stop))
        async with app.open_async():
            await app.job_manager.delete_old_jobs(
                _FAILED_JOB_RETENTION_HOURS, include_failed=True, include_cancelled=True
            )
            worker_task, next_recovery_time = asyncio.create_task(queue_worker.run()), 0.0
            while not worker_task.done():
                await asyncio.wait([worker_task], timeout=_STOP_POLL_SECONDS)
                if self._stop_event.is_set() or queue_names != self._queue_names:
                    queue_worker.stop()
                elif time.monotonic() >= next_recovery_time:
                    await _requeue_stalled_jobs(app.job_manager)
                    next_recovery_time = time.monotonic() + _HEARTBEAT_INTERVAL_SECONDS
            worker_task.result()

    def _build_task(self, handler: JobHandler, stop_fetching: Callable[[], None]) -> Callable[..., None]:
        def run_task(**arguments: Any) -> None:
            try:
                with self._connections.acquire_connection() as connection:
                    handler(connection, self.process_pool, **arguments)
            except LibraryClosedError:
                # Otherwise this worker would fetch the job again until its retries are exhausted.
                self._stop_event.set()
                stop_fetching()
                raise
            except Exception as error:
                self.last_error = error
                raise

        return run_task


async def _configure_connection(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute(f"SET search_path = {QUEUE_SCHEMA}; SET synchronous_commit = off")
    await connection.commit()


async def _requeue_stalled_jobs(job_manager: JobManager) -> None:
    """Retry the jobs whose worker has stopped sending heartbeats, up to `_MAX_STALLED_ATTEMPTS` times."""
    from procrastinate.exceptions import ConnectorException
    from procrastinate.jobs import Status

    # Another worker may requeue a job first, or the database may be restarting. The next call tries again.
    with suppress(ConnectorException):
        for job in await job_manager.get_stalled_jobs(seconds_since_heartbeat=_HEARTBEAT_TIMEOUT_SECONDS):
            if job.attempts < _MAX_STALLED_ATTEMPTS:
                # A past time, in case this machine's clock is ahead of the server's.
                await job_manager.retry_job(job, retry_at=datetime.fromtimestamp(0, UTC))
            else:
                await job_manager.finish_job(job, Status.FAILED, delete_job=False)
