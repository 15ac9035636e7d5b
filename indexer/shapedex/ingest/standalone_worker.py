"""Run a worker for the ingests and servers that share a database."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from shapedex.db.connection import Database, translate_database_errors
from shapedex.embedding.registry import load_model
from shapedex.errors import LibraryClosedError, ModelUnavailableError, UnavailableError
from shapedex.index import descriptor_rows
from shapedex.ingest import tasks
from shapedex.ingest.pipeline import create_worker
from shapedex.progress import Note, Progress
from shapedex.runtime.worker import Worker
from shapedex.settings import Settings

_ERROR_POLL_SECONDS = 1
# How often to check whether a reindex has changed the image-text model.
_MODEL_POLL_SECONDS = 10


def run_worker(
    database: Database,
    stop_event: threading.Event,
    process_count: int | None,
    progress: Progress,
    on_ready: Callable[[int], None],
    on_error: Callable[[BaseException], None],
) -> None:
    """Return when `stop_event` is set. `on_ready` receives the process count, and `on_error` each job's error."""
    with create_worker(database, process_count) as worker, suppress(LibraryClosedError):
        worker.stop_on_event(stop_event)
        model_name = _fetch_model_name(database)
        warm_up_worker(worker)
        on_ready(worker.process_pool.size)
        _accept_model(worker, model_name, database.settings, progress)
        next_check_time = time.monotonic() + _MODEL_POLL_SECONDS
        while not stop_event.wait(_ERROR_POLL_SECONDS):
            if last_error := worker.last_error:
                worker.last_error = None
                on_error(last_error)
            if time.monotonic() >= next_check_time:
                next_check_time = time.monotonic() + _MODEL_POLL_SECONDS
                # The queue worker reports an unavailable database.
                with suppress(UnavailableError), translate_database_errors():
                    if (current_name := _fetch_model_name(database)) != model_name:
                        model_name = current_name
                        _accept_model(worker, model_name, database.settings, progress)


def _fetch_model_name(database: Database) -> str:
    with database.connect() as connection:
        return descriptor_rows.get_model_name(connection)


def _accept_model(worker: Worker, model_name: str, settings: Settings, progress: Progress) -> None:
    try:
        if settings.learned:
            load_model(model_name, settings, progress)
            worker.accept_model_jobs(model_name)
    except ModelUnavailableError as error:
        progress.report_notice(Note(error.code, f"This worker runs only geometric jobs. {error}"))
    progress.report_idle()


def warm_up_worker(worker: Worker) -> None:
    """Start `worker` and all its processes, so that the first job does not wait for them."""
    worker.start()
    process_pool = worker.process_pool
    with ThreadPoolExecutor(process_pool.size) as executor:
        list(executor.map(process_pool.call, [tasks.load_kernels] * process_pool.size))
