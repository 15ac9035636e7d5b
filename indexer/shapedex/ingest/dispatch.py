"""Enqueue jobs, and wait for the workers to complete them."""

import math
import time
from collections.abc import Iterable
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from shapedex.errors import LibraryClosedError, UnavailableError
from shapedex.ingest.context import IndexingContext
from shapedex.ingest.writer_lock import is_token_held
from shapedex.runtime.job_queue import JobQueue

# This bounds the queue, whatever the size of the library.
_MAX_QUEUED_JOBS = 1000
# Jobs run in order of id, so a poll reads only the oldest. The window grows with the workers' throughput.
_MIN_POLL_WINDOW = 32
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 0.25
# The poll interval grows by this fraction of the elapsed time.
_POLL_BACKOFF = 0.02
_NO_WORKER_TIMEOUT_SECONDS = 10


class Job(NamedTuple):
    arguments: dict[str, Any]
    # The progress steps that its completion represents.
    step_count: int


def run_jobs(context: IndexingContext, task_name: str, queue_name: str, jobs: Iterable[Job]) -> None:
    """Return when all `jobs` have succeeded. Raises `UnavailableError` if one exhausts its retries."""
    job_queue = JobQueue(context.connection)
    _delete_abandoned_jobs(context, job_queue)
    context.worker.start()
    unqueued_jobs, steps_by_job_id, window_size = iter(jobs), dict[int, int](), _MIN_POLL_WINDOW
    start_time = last_activity_time = time.monotonic()
    while True:
        if len(steps_by_job_id) <= _MAX_QUEUED_JOBS // 2 and (batch := [*islice(unqueued_jobs, _MAX_QUEUED_JOBS // 2)]):
            arguments = [job.arguments | {"fencing_token": context.fencing_token} for job in batch]
            job_ids = job_queue.enqueue_jobs(task_name, queue_name, arguments)
            steps_by_job_id |= dict(zip(job_ids, (job.step_count for job in batch), strict=True))
        if not steps_by_job_id:
            return
        time.sleep(min(_MIN_POLL_SECONDS + _POLL_BACKOFF * (time.monotonic() - start_time), _MAX_POLL_SECONDS))
        if context.worker.is_stopped:
            raise LibraryClosedError("Indexing was stopped.")
        polled_ids = list(islice(steps_by_job_id, window_size))
        statuses = job_queue.get_statuses(polled_ids)
        if "failed" in statuses.values():
            error = context.worker.last_error or "a job exhausted its retries on another machine"
            cause = str(error).partition("\n")[0].rstrip(".")
            raise UnavailableError(f"Indexing stopped: {cause}. Completed work is kept, and the next run resumes.")
        context.progress.advance(sum(steps_by_job_id.pop(job_id) for job_id in polled_ids if job_id not in statuses))
        window_size = max(_MIN_POLL_WINDOW, 2 * sum(statuses.get(job_id) != "todo" for job_id in polled_ids))
        if context.worker.takes_shared_jobs or "doing" in statuses.values():
            last_activity_time = time.monotonic()
        elif time.monotonic() - last_activity_time > _NO_WORKER_TIMEOUT_SECONDS:
            context.report_notice(
                "no_worker", "No worker is taking jobs, and this run has none. Start `shapedex worker`."
            )
            last_activity_time = math.inf


def _delete_abandoned_jobs(context: IndexingContext, job_queue: JobQueue) -> None:
    """No worker would ever fetch those in the private queue of an interrupted run."""

    @cache
    def is_expired(token: int | None) -> bool:
        return token is not None and token != context.fencing_token and not is_token_held(context.connection, token)

    job_queue.delete_queued_jobs(lambda arguments: is_expired(arguments["fencing_token"]))
