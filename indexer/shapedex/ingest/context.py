"""The resources of one indexing run, and its recovery from a lost connection."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg

from shapedex.catalog import files
from shapedex.catalog.activity import PublishedProgress
from shapedex.catalog.status import Failure
from shapedex.db.connection import Connection, Database
from shapedex.errors import UnavailableError
from shapedex.ingest.writer_lock import acquire_writer_lock
from shapedex.progress import Note, Progress
from shapedex.runtime.worker import Worker

_MAX_RECONNECTS = 100
_RESTART_TIMEOUT_SECONDS = 60
_RECONNECT_DELAY_SECONDS = 0.2


@dataclass
class IndexingContext:
    database: Database
    connection: Connection
    worker: Worker
    progress: Progress
    failures_by_path: dict[str, Failure] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    # None unless this run holds the writer lock.
    fencing_token: int | None = None

    def report_failure(self, path: str, cause: str) -> None:
        if path not in self.failures_by_path:
            self.failures_by_path[path] = Failure(path, cause)
            self.progress.report_failure(path, cause)

    def report_notice(self, code: str, message: str) -> None:
        self.notes.append(Note(code, message))
        self.progress.report_notice(self.notes[-1])

    @contextmanager
    def acquire_writer_lock(self) -> Iterator[None]:
        """Reentrant."""
        if self.fencing_token is not None:
            yield
            return
        try:
            with acquire_writer_lock(self.connection, self.progress) as self.fencing_token:
                # An interrupted run can have left changes unapplied.
                files.apply_changes(self.connection)
                yield
        finally:
            self.fencing_token = None


def run_with_reconnect[Result](
    database: Database, worker: Worker, progress: Progress | None, operation: Callable[[IndexingContext], Result]
) -> Result:
    """Call `operation` again after a lost connection or a deadlock. It must be idempotent."""
    failures_by_path, notes = dict[str, Failure](), list[Note]()
    # The first attempt on an external server fails immediately, since its URL may be mistyped.
    connect_timeout = _RESTART_TIMEOUT_SECONDS if database.embedded else 0
    for _ in range(_MAX_RECONNECTS):
        with _connect_with_retry(database, connect_timeout) as connection:
            try:
                published = PublishedProgress(connection, progress or Progress())
                result = operation(IndexingContext(database, connection, worker, published, failures_by_path, notes))
                # One synchronous commit that writes a row flushes all earlier, asynchronous commits.
                connection.execute("SET synchronous_commit = on")
                connection.execute("UPDATE index_version SET is_active = is_active")
                return result
            except psycopg.OperationalError as error:
                is_transient = connection.broken or isinstance(error, psycopg.errors.DeadlockDetected)
                if isinstance(error, psycopg.errors.DiskFull) or not is_transient:
                    raise
                connect_timeout = _RESTART_TIMEOUT_SECONDS
    raise UnavailableError(f"The database dropped {_MAX_RECONNECTS} connections. The next run resumes from here.")


def _connect_with_retry(database: Database, timeout_seconds: float) -> Connection:
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return database.connect(durable=False)
        except (psycopg.OperationalError, UnavailableError) as error:
            if time.monotonic() > deadline or not isinstance(error.__cause__ or error, psycopg.OperationalError):
                raise
            time.sleep(_RECONNECT_DELAY_SECONDS)
