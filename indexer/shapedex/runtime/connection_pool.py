"""Reuse database connections, and replace those that the server has closed.

psycopg_pool connects in background threads, so its callers see a timeout instead of the cause of a failure.
"""

import select
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from shapedex.errors import UnavailableError

type Connection = psycopg.Connection[Any]

_ACQUIRE_TIMEOUT_SECONDS = 20


class ConnectionPool:
    def __init__(self, connect: Callable[[], Connection], max_size: int) -> None:
        self._connect, self._max_size = connect, max_size
        self._semaphore = threading.Semaphore(max_size)
        self._lock = threading.Lock()
        self._idle_connections: list[Connection] = []
        self._is_closed = False

    @contextmanager
    def acquire_connection(self) -> Iterator[Connection]:
        if not self._semaphore.acquire(timeout=_ACQUIRE_TIMEOUT_SECONDS):
            raise UnavailableError(
                f"All {self._max_size} database connections were busy for {_ACQUIRE_TIMEOUT_SECONDS} seconds."
            )
        try:
            connection = self._take_idle_connection() or self._connect()
            try:
                yield connection
            finally:
                self._release_connection(connection)
        finally:
            self._semaphore.release()

    def close_idle_connections(self) -> None:
        while connection := self._take_idle_connection():
            connection.close()

    def close(self) -> None:
        """Connections that are in use are closed when they are released."""
        with self._lock:
            self._is_closed = True
        self.close_idle_connections()

    def _take_idle_connection(self) -> Connection | None:
        with self._lock:
            while self._idle_connections:
                connection = self._idle_connections.pop()
                # A server that closes a connection makes its socket readable, so no round trip is needed.
                poll = select.poll()
                poll.register(connection.fileno(), select.POLLIN)
                if not poll.poll(0):
                    return connection
                connection.close()
        return None

    def _release_connection(self, connection: Connection) -> None:
        with self._lock:
            if not self._is_closed and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self._idle_connections.append(connection)
            else:
                connection.close()
