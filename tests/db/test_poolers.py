"""Pooler detection, tested against a real PgBouncer."""

import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from shapedex.db.backup.dump import write_backup
from shapedex.db.backup.restore import restore_backup
from shapedex.db.connection import Database
from shapedex.db.embedded import _build_privilege_drop_prefix
from shapedex.errors import UnavailableError
from shapedex.ingest.runs import ingest
from shapedex.settings import Settings

SESSION_STATE_QUERY = """
    SELECT pg_backend_pid(),
           ARRAY(SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'),
           (SELECT count(*) FROM pg_prepared_statements),
           (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""


@pytest.fixture
def start_pgbouncer(empty_database, find_program, tmp_path):
    """Starts a pooler for `empty_database`, and returns a `Database` that connects through it."""
    program, processes = find_program("pgbouncer", "SHAPEDEX_TEST_PGBOUNCER"), []
    with empty_database.open() as connection:
        info = connection.info
        target = f"host={info.host} port={info.port} dbname={info.dbname} user={info.user}"
        target += f" password={info.password}" if info.password else ""

    def start_pooler(pool_mode, pool_size, round_robin=False):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        (config_path := tmp_path / "pgbouncer.ini").write_text(
            f"[databases]\npooled = {target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
            f"unix_socket_dir =\nauth_type = any\npool_mode = {pool_mode}\ndefault_pool_size = {pool_size}\n"
            f"server_round_robin = {int(round_robin)}\n"
        )
        # PgBouncer refuses to run as root, like PostgreSQL, and must reach the same private directory.
        processes.append(subprocess.Popen([*_build_privilege_drop_prefix(), program, "--quiet", config_path]))
        url, deadline = f"postgresql://client@127.0.0.1:{port}/pooled", time.monotonic() + 30
        while psycopg.pq.PGconn.ping(url.encode()) != psycopg.pq.Ping.OK:
            assert processes[-1].poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return Database(Settings(tmp_path, url))

    yield start_pooler
    for process in processes:
        process.kill()
        process.wait()


def open_backends(url, backend_count):
    """Leave `backend_count` idle server connections in a transaction-mode pool."""
    with ExitStack() as stack:
        for _ in range(backend_count):
            stack.enter_context(psycopg.connect(url)).execute("SELECT 1")


@pytest.mark.parametrize("pool_mode", ["transaction", "statement"])
def test_idle_pool_of_size_one_is_rejected_without_side_effects(
    start_pgbouncer, empty_database, backup, dump_database, create_cli, models_directory, tmp_path, pool_mode
):
    pooled, dump_before = start_pgbouncer(pool_mode, 1), dump_database(empty_database)
    with psycopg.connect(pooled.url, autocommit=True) as other_client:
        session_state = other_client.execute(SESSION_STATE_QUERY).fetchone()
        for action in (
            pooled.connect,
            pooled.upgrade,
            lambda: write_backup(pooled, tmp_path / "file"),
            lambda: restore_backup(pooled, backup, replace=True),
        ):
            with pytest.raises(UnavailableError, match="transaction or statement mode"):
                action()
        assert "pool_mode = session" in create_cli(SHAPEDEX_DATABASE_URL=pooled.url).run_failing(
            "ingest", models_directory
        )
        assert other_client.execute(SESSION_STATE_QUERY).fetchone() == session_state
    assert dump_database(empty_database) == dump_before


@pytest.mark.parametrize("round_robin", [False, True])
@pytest.mark.parametrize("pool_size", [2, 3, 5])
def test_larger_idle_pool_is_always_rejected(start_pgbouncer, pool_size, round_robin):
    pooled = start_pgbouncer("transaction", pool_size, round_robin)
    open_backends(pooled.url, pool_size)
    for _ in range(20):
        with pytest.raises(UnavailableError, match="transaction or statement mode"):
            pooled.open()


@pytest.mark.parametrize("pool_size", [1, 3])
def test_busy_pool_is_always_rejected(start_pgbouncer, pool_size):
    pooled, stop_event = start_pgbouncer("transaction", pool_size), threading.Event()

    def run_queries():
        with psycopg.connect(pooled.url, autocommit=True, prepare_threshold=None) as connection:
            while not stop_event.is_set():
                connection.execute("SELECT pg_sleep(0.02)")

    with ThreadPoolExecutor() as executor:
        futures = [executor.submit(run_queries) for _ in range(3)]
        try:
            for _ in range(10):
                with pytest.raises(UnavailableError, match="transaction or statement mode"):
                    pooled.open()
        finally:
            stop_event.set()
    assert [future.exception() for future in futures] == [None] * 3


def test_session_pool_of_size_one_is_accepted(start_pgbouncer):
    with start_pgbouncer("session", 1).connect() as connection:
        assert connection.execute("SELECT count(*) FROM shape").fetchone() == (0,)


def test_ingest_works_in_session_mode(start_pgbouncer, models_directory):
    assert ingest(start_pgbouncer("session", 20), [models_directory / "ring"], workers=1).added == 6
