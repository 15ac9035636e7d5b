"""Retry failures that may be transient. Only a reader's refusal is evidence against a file's contents."""

import time
from datetime import datetime
from typing import cast

import psycopg

from shapedex.catalog import files, measurement_rows
from shapedex.db.connection import Connection
from shapedex.errors import ShapedexError, UnavailableError
from shapedex.index import backlog

# A watcher waits this many times the duration of the failed attempt, which bounds the CPU share of a hopeless item.
_RETRY_DELAY_FACTOR = 100
_MIN_RETRY_DELAY_SECONDS = 60
_MAX_MESSAGE_LENGTH = 300


def compute_retry_time(connection: Connection, start_time: float) -> datetime:
    """Return the server time at which to retry an attempt that began at the `time.monotonic` value `start_time`."""
    delay_seconds = max(_MIN_RETRY_DELAY_SECONDS, _RETRY_DELAY_FACTOR * (time.monotonic() - start_time))
    [(retry_at,)] = connection.execute("SELECT now() + make_interval(secs => %s)", [delay_seconds], binary=True)
    return cast(datetime, retry_at)


def schedule_retries(connection: Connection, due_only: bool) -> None:
    """Return failed files, descriptors, measurements and comparisons to the backlog.

    The caller must hold the writer lock.
    """
    files.invalidate_transient_failures(connection, due_only)
    backlog.clear_failures(connection, due_only)
    measurement_rows.clear_failures(connection, due_only)
    connection.execute(
        """UPDATE duplicate SET representative_id = NULL, retry_at = NULL
           WHERE retry_at IS NOT NULL AND (retry_at <= now() OR NOT %s)""",
        [due_only],
    )


def is_outage(error: Exception) -> bool:
    """Return whether `error` concerns the database or the worker, and not the file or shape being processed."""
    is_operational = isinstance(error, UnavailableError | psycopg.OperationalError)
    return is_operational and not isinstance(error, psycopg.errors.ProgramLimitExceeded)


def describe_error(error: Exception) -> str:
    """Return a message for `error` that PostgreSQL can store."""
    is_expected = isinstance(error, ShapedexError)
    return sanitize_text(str(error) if is_expected else f"unexpected {error!r}"[:_MAX_MESSAGE_LENGTH])


def sanitize_text(text: str) -> str:
    """A message can quote a file's contents, and PostgreSQL stores neither NUL nor surrogates."""
    return text.replace("\0", "").encode(errors="replace").decode()
