"""Keep the roots indexed as their files change."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psycopg

from shapedex.catalog import files, status
from shapedex.catalog.files import FileRow
from shapedex.catalog.paths import to_disk_path, to_stored_path
from shapedex.catalog.roots import list_roots
from shapedex.db.connection import Connection, Database, translate_database_errors
from shapedex.errors import LibraryClosedError, ShapedexError
from shapedex.index import descriptor_rows
from shapedex.ingest.context import IndexingContext, run_with_reconnect
from shapedex.ingest.file_events import DEBOUNCE_SECONDS, RESOURCE_FORMATS, is_being_written, listen_for_changes
from shapedex.ingest.pipeline import backfill_embeddings, create_worker
from shapedex.ingest.plan import Plan, postpone_busy_files
from shapedex.ingest.report import IngestReport
from shapedex.ingest.retries import describe_error
from shapedex.ingest.roots import list_outermost_roots
from shapedex.ingest.runs import index_files
from shapedex.ingest.stages.configuration import list_target_configs
from shapedex.ingest.standalone_worker import warm_up_worker
from shapedex.io.formats import get_format_name
from shapedex.progress import Note, Progress
from shapedex.runtime.process_pool import TaskFailedError
from shapedex.runtime.worker import Worker

_ROOT_POLL_SECONDS = 3
# The delay doubles with each consecutive failure of a run.
_MIN_RETRY_DELAY_SECONDS, _MAX_RETRY_DELAY_SECONDS = 10, 600
_POLL_INTERVAL_SECONDS = 0.1
# Above this number of changed paths, a full scan is faster.
_MAX_CHANGED_PATHS = 500

_logger = logging.getLogger(__name__)


class Watcher:
    """Watches every local root, including roots that are added later, and the single files in `file_paths`."""

    def __init__(
        self,
        database: Database,
        file_paths: Sequence[Path],
        progress: Progress,
        on_report: Callable[[IngestReport], None],
        stop_event: threading.Event,
    ) -> None:
        self._database, self._file_paths, self._progress, self._on_report = database, file_paths, progress, on_report
        self._events: queue.SimpleQueue[Path] = queue.SimpleQueue()
        self._backfill_event, self._stop_event = threading.Event(), stop_event
        self._due_time_by_path: dict[Path, float] = {}
        self._postponed_paths: list[Path] = []
        self._stop_event_by_watched_path: dict[Path, threading.Event] = {}
        self._excludes_by_root: dict[str, list[str]] | None = None
        self._retry_delay = 0.0

    def run(self, process_count: int | None, rescan_seconds: float) -> None:
        """Return when `stop_event` is set. Changes that raise no event, as on network disks, wait for a rescan."""
        with create_worker(self._database, process_count) as worker, ExitStack() as cleanup:
            cleanup.enter_context(suppress(LibraryClosedError))
            cleanup.callback(self._set_watched_paths, [])
            worker.stop_on_event(self._stop_event)
            self._refresh_roots()
            threading.Thread(target=self._run_backfill_loop, args=[worker], daemon=True).start()
            if self._stop_event_by_watched_path:
                # This only saves time. A run reports the error if it persists.
                with suppress(TaskFailedError, OSError):
                    warm_up_worker(worker)
            next_rescan_time = next_retry_time = next_refresh_time = 0.0
            while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
                now = time.monotonic()
                if now >= next_refresh_time:
                    next_refresh_time = now + _ROOT_POLL_SECONDS
                    next_rescan_time = now if self._refresh_roots() else next_rescan_time
                due_paths, is_rescan = self._pop_due_paths(now), now >= next_rescan_time
                if due_paths or is_rescan or (self._postponed_paths and now >= next_retry_time):
                    paths = [*due_paths, *self._postponed_paths]
                    if is_rescan or len(paths) > _MAX_CHANGED_PATHS:
                        paths = list(self._stop_event_by_watched_path)
                    retry_delay = self._index_paths(worker, paths)
                    next_retry_time = time.monotonic() + retry_delay
                    next_rescan_time = time.monotonic() + rescan_seconds if is_rescan else next_rescan_time

    def _refresh_roots(self) -> bool:
        """Watch the current roots. Return True if they or their excludes have changed."""
        try:
            with translate_database_errors(), self._database.connect() as connection:
                roots, outermost_roots = list_roots(connection), list_outermost_roots(connection)
        except Exception:  # noqa: BLE001 (the next run also lists the roots, and reports the error)
            return False
        previous_excludes = self._excludes_by_root
        for root in roots:
            if previous_excludes is None and not root.is_local:
                message = f"The root {root.path} belongs to {root.host}. Name it to watch it from here."
                self._progress.report_notice(Note("remote_root", message))
        self._excludes_by_root = {root.path: root.excludes for root in roots if root.is_local}
        self._set_watched_paths([*(root.directory for root in outermost_roots), *self._file_paths])
        return self._excludes_by_root != previous_excludes

    def _set_watched_paths(self, paths: Sequence[Path]) -> None:
        stop_events = self._stop_event_by_watched_path
        for path in stop_events.keys() - paths:
            stop_events.pop(path).set()
        for path in paths - stop_events.keys():
            stop_events[path] = threading.Event()
            arguments = path, self._events.put, stop_events[path], self._progress
            threading.Thread(target=listen_for_changes, args=arguments, daemon=True).start()

    def _drain_events(self) -> None:
        while not self._events.empty():
            self._due_time_by_path[self._events.get()] = time.monotonic() + DEBOUNCE_SECONDS

    def _pop_due_paths(self, now: float) -> list[Path]:
        self._drain_events()
        due_paths = [path for path, due_time in self._due_time_by_path.items() if due_time <= now]
        for path in due_paths:
            del self._due_time_by_path[path]
        return due_paths

    def _index_paths(self, worker: Worker, paths: list[Path]) -> float:
        """Return the delay in seconds after which postponed paths are retried."""
        try:
            with translate_database_errors():
                report = run_with_reconnect(self._database, worker, self._progress, partial(self._index_changes, paths))
        except LibraryClosedError:
            raise
        except Exception as error:  # noqa: BLE001 (reported and retried)
            # Only a complete scan of a root clears its error.
            self._postponed_paths = [
                watched_path
                for watched_path in self._stop_event_by_watched_path
                if any(path.is_relative_to(watched_path) for path in paths)
            ]
            self._report_error("Indexing", error, self._save_indexing_error)
            self._retry_delay = _increase_delay(self._retry_delay)
            return self._retry_delay
        self._retry_delay = 0
        self._backfill_event.set()
        self._on_report(report)
        return DEBOUNCE_SECONDS

    def _index_changes(self, paths: list[Path], context: IndexingContext) -> IngestReport:
        changed_paths = {*paths, *_list_dependent_paths(context.connection, paths)}
        file_paths = [path for path in self._file_paths if path in changed_paths]
        return index_files(context, file_paths, list(changed_paths), self._postpone_busy_files, due_retries_only=True)

    def _report_error(self, subject: str, error: Exception, save_cause: Callable[[Connection, str], None]) -> None:
        """Report `error` to the caller, and store it for `status` unless the database fails too."""
        cause = describe_error(error)
        if not isinstance(error, ShapedexError):
            _logger.error("%s failed unexpectedly.", subject, exc_info=error)
        with suppress(ShapedexError, psycopg.Error), self._database.connect() as connection:
            save_cause(connection, cause)
        self._progress.report_notice(Note("indexing_retry", f"{subject} will be retried: {cause}"))

    def _save_indexing_error(self, connection: Connection, cause: str) -> None:
        message = f"the last indexing run failed, and will be retried: {cause}"
        status.set_indexing_error(connection, [*map(to_stored_path, self._postponed_paths)], message)
        for path in map(to_stored_path, set(self._postponed_paths).intersection(self._file_paths)):
            if not files.get_files(connection, [path]):
                files.save_file(connection, FileRow(path, get_format_name(path), 0, "", None, error=message))

    def _postpone_busy_files(self, plan: Plan) -> None:
        self._drain_events()
        postpone_busy_files(plan, lambda path: Path(path) in self._due_time_by_path or is_being_written(Path(path)))
        self._postponed_paths = plan.postponed_paths

    def _run_backfill_loop(self, worker: Worker) -> None:
        retry_delay = 0.0
        while not self._stop_event.wait(retry_delay):
            if self._backfill_event.wait(_POLL_INTERVAL_SECONDS):
                self._backfill_event.clear()
                try:
                    with translate_database_errors():
                        run_with_reconnect(self._database, worker, self._progress, backfill_embeddings)
                    self._progress.report_idle()
                    retry_delay = 0
                except LibraryClosedError:
                    return
                except Exception as error:  # noqa: BLE001 (reported and retried)
                    self._report_error("Embeddings", error, _save_embedding_error)
                    retry_delay = _increase_delay(retry_delay)
                    self._backfill_event.set()


def _increase_delay(delay_seconds: float) -> float:
    return min(max(2 * delay_seconds, _MIN_RETRY_DELAY_SECONDS), _MAX_RETRY_DELAY_SECONDS)


def _save_embedding_error(connection: Connection, cause: str) -> None:
    for config in list_target_configs(connection):
        if not config.descriptor.is_geometric:
            descriptor_rows.set_unavailable_reason(connection, config, f"the last run failed: {cause.rstrip('.')}")


def _list_dependent_paths(connection: Connection, paths: Sequence[Path]) -> list[Path]:
    """Return the files that reference a resource with the name of one of `paths`."""
    names = [to_stored_path(path.name).lower() for path in paths if get_format_name(path.name) in RESOURCE_FORMATS]
    return [to_disk_path(path) for path in files.list_dependent_paths(connection, names)] if names else []
