"""The job queue, on procrastinate. Jobs are derived from rows, so the queue holds no data."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, cast

import psycopg

QUEUE_SCHEMA = "shapedex_jobs"
# For jobs whose run holds the writer lock, and for other jobs.
WRITER_QUEUE, BACKGROUND_QUEUE = "writer", "background"
_MODEL_QUEUE_PREFIX = "model:"


def get_model_queue(model_name: str) -> str:
    """Return the queue of the jobs that need this image-text model, which not every worker may have."""
    # procrastinate derives a notification channel from the name, and PostgreSQL limits that to 63 bytes.
    return f"{_MODEL_QUEUE_PREFIX}{zlib.crc32(model_name.encode()):08x}"


def _get_priority(queue_name: str) -> int:
    """Shapes become searchable by geometry before their embeddings are computed."""
    return 0 if queue_name.startswith(_MODEL_QUEUE_PREFIX) else 1 if queue_name == BACKGROUND_QUEUE else 2


class JobQueue:
    """The client side of the queue, on the caller's autocommit connection."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        import procrastinate

        self._app = procrastinate.App(connector=procrastinate.SyncPsycopgConnector())
        self._app.open(cast(Any, SimpleNamespace(connection=lambda: nullcontext(connection))))

    def enqueue_jobs(self, task_name: str, queue_name: str, arguments: Sequence[dict[str, Any]]) -> list[int]:
        """Return the id of each job."""
        priority = _get_priority(queue_name)
        with _unwrap_errors():
            return self._app.configure_task(task_name, queue=queue_name, priority=priority).batch_defer(*arguments)

    def get_statuses(self, job_ids: Sequence[int]) -> dict[int, str]:
        """Return "todo", "doing" or "failed" by job id. A job that has succeeded is absent."""
        with _unwrap_errors():
            return {job.id: job.status for job in self._app.job_manager.list_jobs(id=job_ids) if job.id and job.status}

    def delete_queued_jobs(self, is_obsolete: Callable[[dict[str, Any]], bool]) -> None:
        """Delete the jobs that have not started and whose arguments satisfy `is_obsolete`."""
        with _unwrap_errors():
            for job in self._app.job_manager.list_jobs(status="todo"):
                if job.id and is_obsolete(job.task_kwargs):
                    self._app.job_manager.cancel_job_by_id(job.id, delete_job=True)


@contextmanager
def _unwrap_errors() -> Iterator[None]:
    """Callers decide whether to reconnect from psycopg's error, which procrastinate wraps."""
    from procrastinate.exceptions import ConnectorException

    try:
        yield
    except ConnectorException as error:
        raise error.__cause__ or error from None
