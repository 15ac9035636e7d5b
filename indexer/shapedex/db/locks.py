"""Session-level advisory locks that serialize upgrades, backups and restores."""

import time
from typing import Any

import psycopg

from shapedex.errors import UnavailableError

_SCHEMA_LOCK_KEY = 0x5348_4150_0001
_LIBRARY_LOCK_KEY = 0x5348_4150_0002
# A backend releases its locks shortly after its client disconnects.
_EXCLUSIVE_LOCK_TIMEOUT_SECONDS = 2
_POLL_INTERVAL_SECONDS = 0.05


def acquire_schema_lock(connection: psycopg.Connection[Any], shared: bool = False) -> None:
    """Wait for a running upgrade to finish, and block further upgrades until `connection` closes."""
    connection.execute(f"SELECT pg_advisory_lock{'_shared' if shared else ''}(%s)", [_SCHEMA_LOCK_KEY])


def acquire_shared_library_lock(connection: psycopg.Connection[Any]) -> None:
    """Block restores until `connection` closes. Raise `UnavailableError` if a restore is running."""
    if not connection.execute("SELECT WHERE pg_try_advisory_lock_shared(%s)", [_LIBRARY_LOCK_KEY]).rowcount:
        raise UnavailableError(
            "A backup is being restored into this database. Retry after the restore has finished.",
            code="restore_in_progress",
        )


def acquire_exclusive_library_lock(connection: psycopg.Connection[Any]) -> None:
    """Exclude every other Shapedex connection. Raise `UnavailableError` if one is open.

    A process that stayed connected during a restore would keep using the ids and type OIDs of the replaced library.
    """
    deadline = time.monotonic() + _EXCLUSIVE_LOCK_TIMEOUT_SECONDS
    # Poll, because a queued exclusive request would make a running server's new connections fail.
    while not connection.execute("SELECT WHERE pg_try_advisory_lock(%s)", [_LIBRARY_LOCK_KEY]).rowcount:
        if time.monotonic() > deadline:
            raise UnavailableError(
                "Another Shapedex process is using this database. Stop its servers, workers and ingests first.",
                code="library_in_use",
            )
        time.sleep(_POLL_INTERVAL_SECONDS)
