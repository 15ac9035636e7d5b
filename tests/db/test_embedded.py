import os
import platform
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from shapedex.db.prewarm import prewarm_index
from shapedex.errors import UnavailableError
from shapedex.runtime.connection_pool import ConnectionPool


def get_setting(connection, name):
    return connection.execute("SELECT current_setting(%s)", [name]).fetchone()[0]


def get_postmaster(database):
    return psutil.Process(int((database.embedded.data_directory / "postmaster.pid").read_text().split()[0]))


@pytest.mark.parametrize("home_name", ["my models", 'it\'s "quoted", $x 100% ü', "/".join(["long" * 20] * 6)])
def test_server_is_private_and_durable_for_any_home_path(create_embedded_database, tmp_path, home_name):
    tmp_path.chmod(0o700)
    database = create_embedded_database(home_name)
    with database.connect() as connection:
        assert (get_setting(connection, "fsync"), get_setting(connection, "listen_addresses")) == ("on", "")
        assert connection.execute("SELECT count(*) FROM library").fetchone()[0] == 0
    for directory in (
        tmp_path,
        database.embedded.directory,
        database.embedded.socket_directory,
        database.embedded.data_directory,
    ):
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert get_postmaster(database).uids().effective != 0


def test_concurrent_starts_share_one_server(create_embedded_database, create_cli, tmp_path):
    create_embedded_database()
    cli = create_cli(SHAPEDEX_HOME=str(tmp_path / "home"))
    with ThreadPoolExecutor(4) as executor:
        start_times = list(executor.map(lambda _: cli.run_json("sql", "SELECT pg_postmaster_start_time()"), range(4)))
    assert all(start_time == start_times[0] for start_time in start_times)
    assert cli.run_json("db", "stop") == {"stopped": True}
    assert cli.run_json("db", "stop") == {"stopped": False}


@pytest.mark.parametrize("kill_children", [False, True])
def test_server_recovers_after_sigkill(create_embedded_database, kill_children):
    database = create_embedded_database()
    with closing(ConnectionPool(database.connect, 1)) as pool:
        with pool.acquire_connection() as connection:
            connection.execute("CREATE TABLE public.committed AS SELECT 42 AS value")
        server = get_postmaster(database)
        for process in [server, *server.children()] if kill_children else [server]:
            # A child exits by itself once the server has died.
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()
        # Simulate pid reuse after a reboot.
        pid_file = database.embedded.data_directory / "postmaster.pid"
        pid_file.write_text(pid_file.read_text().replace(str(server.pid), str(os.getpid()), 1))
        database.connect().close()
        with pool.acquire_connection() as connection:
            assert connection.execute("SELECT value FROM public.committed").fetchone()[0] == 42


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_initdb_leaves_no_temporary_directory(
    create_embedded_database, create_cli, tmp_path, signal_number
):
    database = create_embedded_database()
    server = database.embedded
    with create_cli(SHAPEDEX_HOME=str(tmp_path / "home")).start("sql", "SELECT 1") as process:
        while not list(server.directory.glob("*.partial/data/PG_VERSION")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal_number)
    assert not server.data_directory.exists()
    if signal_number == signal.SIGKILL:
        # A killed process cannot clean up, so the next start does.
        database.open().close()
    assert not list(server.directory.glob("*.partial"))


def test_unusable_home_directory_is_reported(create_embedded_database, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UnavailableError, match="SHAPEDEX_HOME"):
        create_embedded_database("file/home").connect()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the check applies only to x86-64")
def test_cpu_without_avx2_is_rejected_before_any_write(create_embedded_database, create_cli, find_program, tmp_path):
    qemu, cli = find_program("qemu-x86_64", "SHAPEDEX_TEST_QEMU"), create_cli(SHAPEDEX_HOME=str(tmp_path / "home"))
    # This would force NumPy's kernels for the host's CPU on the emulated one.
    cli.environment.pop("OPENBLAS_CORETYPE", None)
    database = create_embedded_database()

    def run_on_cpu(cpu_model):
        arguments = [qemu, "-cpu", cpu_model, sys.executable, cli.path, "sql", "SELECT 1"]
        return subprocess.run(arguments, env=cli.environment, capture_output=True, text=True)

    result = run_on_cpu("Nehalem")
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert result.stderr.startswith("This CPU lacks AVX2")
    assert "SHAPEDEX_DATABASE_URL" in result.stderr

    database.connect().close()
    database.embedded.stop()
    assert "This CPU lacks AVX2, which" in run_on_cpu("Haswell,-avx2").stderr


def test_prewarm_reads_search_relations_but_not_geometry(create_embedded_database):
    database = create_embedded_database()
    with database.connect() as connection:
        connection.execute(
            """INSERT INTO shape (digest, triangles, points, area, extent_x, extent_y, extent_z)
               SELECT int4send(n), 1, 3, 1, 1, 1, 1 FROM generate_series(1, 10000) AS n;
               INSERT INTO geometry SELECT id, repeat('x', 1000)::bytea, NULL, '', '{}' FROM shape"""
        )
        [(expected_bytes,)] = connection.execute("SELECT pg_total_relation_size('shape')")
        bytes_read_before = psutil.Process().io_counters().read_chars
        prewarm_index(database, connection).join()
        assert psutil.Process().io_counters().read_chars - bytes_read_before == pytest.approx(expected_bytes, rel=0.3)
