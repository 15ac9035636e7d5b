"""The writer lock. Only its holder removes shapes, or changes descriptor configurations and index versions.

Each acquisition has a fencing token, which its jobs carry. A job whose token is no longer held has been abandoned.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from shapedex.db.connection import Connection
from shapedex.progress import Progress

_WRITER_LOCK_KEY = 0x5348_4150
_FENCE_LOCK_KEY = 0x5348_4150_0003
_POLL_INTERVAL_SECONDS = 0.05


@contextmanager
def acquire_writer_lock(connection: Connection, progress: Progress) -> Iterator[int]:
    """Wait for the lock, and yield the fencing token."""
    # A blocking wait would hold a snapshot open, which stalls the holder's index maintenance.
    if not _try_writer_lock(connection):
        progress.begin_stage("Waiting for another ingest")
        while not _try_writer_lock(connection):
            progress.advance(0)
            time.sleep(_POLL_INTERVAL_SECONDS)
    token = secrets.randbits(63)
    try:
        # Wait for the transactions that checked the previous holder's token before it was released.
        connection.execute("SELECT pg_advisory_xact_lock(%s), pg_advisory_lock(%s)", [_FENCE_LOCK_KEY, token])
        yield token
    finally:
        if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            connection.execute("SELECT pg_advisory_unlock(%s) AND pg_advisory_unlock(%s)", [token, _WRITER_LOCK_KEY])


def is_token_held(connection: Connection, token: int) -> bool:
    """Check from a connection other than the holder's. If True, no other run writes until the transaction ends."""
    connection.execute("SELECT pg_advisory_xact_lock_shared(%s)", [_FENCE_LOCK_KEY])
    [(is_released,)] = connection.execute("SELECT pg_try_advisory_xact_lock_shared(%s)", [token])
    return not is_released


def _try_writer_lock(connection: Connection) -> bool:
    [(is_acquired,)] = connection.execute("SELECT pg_try_advisory_lock(%s)", [_WRITER_LOCK_KEY])
    return bool(is_acquired)
