"""The database connections and subprocesses that one `Library` owns."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from shapedex.constants import MAX_CONCURRENT_TRAININGS, MAX_CONCURRENT_UPLOADS, MAX_CONNECTIONS
from shapedex.errors import LibraryClosedError
from shapedex.forking import reset_after_fork
from shapedex.runtime.process_pool import ProcessPool
from shapedex.settings import Settings

if TYPE_CHECKING:
    from shapedex.db.connection import Connection, Database
    from shapedex.runtime.connection_pool import ConnectionPool


class Resources:
    """Everything is created on first use, so an operation on files alone does not even import the database driver."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._is_closed = False
        self._reset_state()
        reset_after_fork(self, Resources._reset_state)

    def _reset_state(self) -> None:
        self.process_pool = ProcessPool(MAX_CONCURRENT_UPLOADS, is_background=False)
        self._opened: tuple[Database, ConnectionPool] | None = None
        self._lock = threading.Lock()
        self._training_semaphore = threading.Semaphore(MAX_CONCURRENT_TRAININGS)
        self._training_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    @property
    def database(self) -> Database:
        return self._open_database()[0]

    @contextmanager
    def use_database(self) -> Iterator[Database]:
        """For operations that open their own connections."""
        from shapedex.db.connection import translate_database_errors

        with translate_database_errors():
            yield self.database

    @contextmanager
    def acquire_connection(self) -> Iterator[Connection]:
        with self.use_database(), self._open_database()[1].acquire_connection() as connection:
            yield connection

    @contextmanager
    def open_training_connection(self, class_name: str) -> Iterator[Connection]:
        """Training can wait minutes for the model or for a lock, so its connection is not from the pool.

        Threads that train the same `class_name` wait without a connection, and so do not delay other classes.
        """
        with self._lock:
            class_lock = self._training_locks.setdefault(class_name, threading.Lock())
        with class_lock, self._training_semaphore, self.use_database() as database, database.connect() as connection:
            yield connection

    def close_idle_connections(self) -> None:
        self._open_database()[1].close_idle_connections()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self.process_pool.close()
        if self._opened:
            database, connection_pool = self._opened
            database.close()
            connection_pool.close()

    def _open_database(self) -> tuple[Database, ConnectionPool]:
        from shapedex.db.connection import Database
        from shapedex.runtime.connection_pool import ConnectionPool

        with self._lock:
            if self._is_closed:
                raise LibraryClosedError
            if self._opened is None:
                database = Database(self.settings)
                self._opened = database, ConnectionPool(database.connect, MAX_CONNECTIONS)
            return self._opened


class Manager:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
