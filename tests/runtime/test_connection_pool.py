"""Reuse and replacement of pooled connections."""

from contextlib import closing

import psycopg
import pytest

from shapedex import Library, UnavailableError
from shapedex.runtime import connection_pool
from shapedex.runtime.connection_pool import ConnectionPool


@pytest.fixture
def pool(database_server):
    with closing(ConnectionPool(database_server.open, max_size=1)) as pool:
        yield pool


def get_backend_pid(pool):
    with pool.acquire_connection() as connection:
        return connection.execute("SELECT pg_backend_pid()").fetchone()[0]


def test_connection_is_reused_even_after_a_failed_statement(pool):
    backend_pid = get_backend_pid(pool)
    with pytest.raises(psycopg.errors.DivisionByZero), pool.acquire_connection() as connection:
        connection.execute("SELECT 1 / 0")
    assert get_backend_pid(pool) == backend_pid


def test_connection_closed_by_the_server_is_replaced(pool, database_server):
    backend_pid = get_backend_pid(pool)
    with database_server.open() as connection:
        # With a timeout, the function waits for the backend to exit.
        assert connection.execute("SELECT pg_terminate_backend(%s, 60000)", [backend_pid]).fetchone() == (True,)
    assert get_backend_pid(pool) != backend_pid


def test_connection_released_inside_a_transaction_is_discarded(pool):
    with pool.acquire_connection() as connection:
        connection.execute("BEGIN")
    assert connection.closed
    with pool.acquire_connection() as replacement:
        assert replacement.info.transaction_status == psycopg.pq.TransactionStatus.IDLE


def test_exhausted_pool_times_out(pool, monkeypatch):
    monkeypatch.setattr(connection_pool, "_ACQUIRE_TIMEOUT_SECONDS", 0.01)
    with pool.acquire_connection(), pytest.raises(UnavailableError, match="connections were busy"):
        get_backend_pid(pool)
    assert get_backend_pid(pool)


def test_connection_in_use_is_closed_on_release_after_the_pool_closes(pool):
    with pool.acquire_connection() as connection:
        pool.close()
        connection.execute("SELECT 1")
    assert connection.closed


def test_connection_failure_reports_its_cause_and_frees_its_slot(tmp_path, monkeypatch):
    monkeypatch.setattr("shapedex.managers.resources.MAX_CONNECTIONS", 1)
    with Library.open(database_url=f"postgresql:///library?host={tmp_path}") as library:
        for _ in range(2):
            with pytest.raises(UnavailableError, match="Cannot connect") as error_info:
                library.status()
            assert isinstance(error_info.value.__cause__, psycopg.OperationalError)
            assert str(tmp_path) in str(error_info.value)
