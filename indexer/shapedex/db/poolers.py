"""Detect a pooler that shares server sessions between clients, such as PgBouncer in transaction or statement mode.

The check only reads backend pids. A setting or lock used as a marker could be left in another client's session.
"""

import select
from collections.abc import Callable
from contextlib import closing
from typing import Any

import psycopg
from psycopg.pq.abc import PGconn

_PID_QUERY = b"SELECT pg_backend_pid()"
# In a busy pool, other clients' transactions could hide the sharing from a single round.
_ROUND_COUNT = 8
_PROBE_TIMEOUT_SECONDS = 0.03


def is_session_shared(connection: psycopg.Connection[Any], connect: Callable[[], psycopg.Connection[Any]]) -> bool:
    """Return True if the autocommit `connection` has no dedicated backend. `connect` opens a second client.

    A pool that reuses its newest idle backend, or has only one, gives it to the second client. A pool that rotates
    its backends gives `connection` another. In session mode, neither can happen.
    """
    backend_pid = _query_backend_pid(connection)
    # A pooler puts a synthetic pid in the cancellation key, so equal pids mean a direct connection.
    if backend_pid == connection.info.backend_pid:
        return False
    with closing(connect()) as second_client:
        probe = second_client.pgconn
        for _ in range(_ROUND_COUNT):
            # In session mode, a full pool leaves this query waiting, so it is sent asynchronously.
            if probe.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                probe.send_query(_PID_QUERY)
            if _poll_backend_pid(probe) == backend_pid:
                return True
            if any(_query_backend_pid(connection) != backend_pid for _ in range(2)):
                return True
    return False


def _query_backend_pid(connection: psycopg.Connection[Any]) -> int:
    # A prepared statement would stay in the shared session.
    [(pid,)] = connection.execute(_PID_QUERY, prepare=False)
    return int(pid)


def _poll_backend_pid(probe: PGconn) -> int | None:
    """Return the result of the pending query, or None if it has not arrived within the timeout."""
    poll, pid = select.poll(), None
    poll.register(probe.socket, select.POLLIN)
    while poll.poll(_PROBE_TIMEOUT_SECONDS * 1000):
        probe.consume_input()
        while not probe.is_busy():
            if (result := probe.get_result()) is None:
                return pid
            if result.ntuples:
                pid = int(result.get_value(0, 0) or 0)
    return pid
