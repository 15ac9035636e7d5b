import os
import signal
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from models import build_model, save_mesh
from shapedex.db.embedded import EmbeddedServer
from shapedex.ingest.pipeline import create_worker
from shapedex.ingest.stages.descriptors import DescriptorStage
from shapedex.runtime.job_queue import BACKGROUND_QUEUE, JobQueue
from support import wait_until

# The number of body bytes that an incomplete upload has sent.
SENT_BYTE_COUNT = 100


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def is_computing_descriptors(connection):
    query = "SELECT FROM procrastinate_jobs WHERE status = 'doing' AND task_name = %s"
    return connection.execute(query, [DescriptorStage.task_name]).rowcount > 0


def start_incomplete_upload(url, data):
    """Return a socket whose request the server is handling, and the unsent remainder of the request's body."""
    request = httpx.Request("POST", f"{url}/api/search", files={"file": ("a.stl", data)})
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    client_socket = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    client_socket.sendall(f"POST /api/search HTTP/1.1\r\n{headers}\r\n".encode() + request.read()[:SENT_BYTE_COUNT])
    expected_metric = "shapedex_http_bodies_incomplete 1.0"
    wait_until(lambda: expected_metric in httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text)
    return client_socket, request.read()[SENT_BYTE_COUNT:]


@pytest.fixture(scope="module")
def rockets_directory(tmp_path_factory):
    """Twelve models that are not in `indexed_database`."""
    directory = tmp_path_factory.mktemp("rockets")
    for seed in range(12):
        save_mesh(build_model("rocket", 300 + seed), directory / f"{seed}.stl")
    return directory


@pytest.fixture
def home_server(tmp_path):
    """The embedded server of a command whose SHAPEDEX_HOME is `tmp_path / "home"`."""
    server = EmbeddedServer(tmp_path / "home")
    yield server
    server.stop()


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_a_group_signal_during_indexing_stops_serve_without_data_loss(
    cli, library, connection, service, rockets_directory, stop_signal
):
    server = service(cli, "serve", rockets_directory, "--port", 0, "--workers", 1)
    wait_until(lambda: is_computing_descriptors(connection))
    children = server.children(recursive=True)
    os.killpg(server.pid, stop_signal)
    assert server.wait(30) == 0
    wait_until(lambda: all(map(has_exited, children)))
    assert [record for record in server.read_events() if record["level"] != "info"] == []
    assert server.read_events()[-1]["event"] == "stop"
    assert server.read_events("stopping")[0]["signal"] == stop_signal.name
    assert library.status().pending > 0
    assert library.ingest(rockets_directory).failed == 0
    assert (library.status().shapes, library.status().pending) == (36, 0)


def test_an_in_flight_request_completes(cli, service, models_directory):
    server = service(cli, "serve", "--port", 0)
    url, data = server.read_result()["url"], (models_directory / "ring/0.stl").read_bytes()
    assert httpx.post(f"{url}/api/search", files={"file": ("a.stl", data)}, timeout=120, trust_env=False).is_success
    client_socket, remainder = start_incomplete_upload(url, data)
    with client_socket:
        os.killpg(server.pid, signal.SIGTERM)
        wait_until(lambda: all(connection.status != "LISTEN" for connection in server.net_connections()))
        client_socket.sendall(remainder)
        response = client_socket.makefile().read()
    assert response.startswith("HTTP/1.1 200")
    assert "ring/0.stl" in response
    assert server.wait(30) == 0


def test_a_stalled_request_does_not_block_shutdown(cli, service):
    server = service(cli, "serve", "--port", 0)
    client_socket, _ = start_incomplete_upload(server.read_result()["url"], bytes(1000))
    with client_socket:
        server.terminate()
        assert client_socket.makefile().read().startswith("HTTP/1.1 503")
    assert server.wait(30) == 0
    assert not any("traceback" in record for record in server.read_events())


@pytest.mark.parametrize("arguments", [["serve", "--port", 0], ["worker"]])
def test_a_signal_during_startup_causes_a_clean_shutdown(cli, service, arguments):
    process = service(cli, *arguments)
    wait_until(lambda: process.read_events("start"))
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 0
    event_names = [record["event"] for record in process.read_events() if record["event"] != "ready"]
    assert event_names == ["start", "stopping", "stop"]


def test_a_stopped_worker_requeues_its_job(cli, library, connection, service, rockets_directory):
    ingest = service(cli, "ingest", rockets_directory, "--workers", 0)
    worker = service(cli, "worker", "--workers", 1)
    wait_until(lambda: is_computing_descriptors(connection))
    os.killpg(worker.pid, signal.SIGTERM)
    assert worker.wait(30) == 0
    assert connection.execute("SELECT FROM procrastinate_jobs WHERE status <> 'todo' OR attempts > 1").rowcount == 0
    service(cli, "worker", "--workers", 1)
    assert ingest.read_result()["added"] == 12
    assert library.status().pending == 0


def test_a_worker_with_a_closed_process_pool_does_not_exhaust_retries(indexed_database, connection):
    [(config_id,)] = connection.execute("SELECT id FROM descriptor_config WHERE descriptor = 'cells'")
    connection.execute("DELETE FROM descriptor WHERE shape_id = 1")
    arguments = {"items": [[1, [config_id]]], "fencing_token": None}
    JobQueue(connection).enqueue_jobs(DescriptorStage.task_name, BACKGROUND_QUEUE, [arguments])
    with create_worker(indexed_database, 1) as worker:
        worker.process_pool.close()
        worker.start()
        wait_until(lambda: connection.execute("SELECT FROM procrastinate_jobs WHERE attempts > 0").rowcount)
        wait_until(lambda: not connection.execute("SELECT FROM procrastinate_workers").rowcount)
    assert connection.execute("SELECT status::text, attempts FROM procrastinate_jobs").fetchall() == [("todo", 1)]


@pytest.mark.parametrize("terminate_children", [False, True])
def test_the_main_process_of_a_systemd_unit_stops_the_embedded_database(
    create_cli, home_server, service, tmp_path, rockets_directory, terminate_children
):
    cli = create_cli(SHAPEDEX_HOME=str(tmp_path / "home"))
    shell_arguments = ["-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh", cli.path]
    cli.path = "/bin/sh"
    server = service(cli, *shell_arguments, "serve", rockets_directory, "--port", 0, "--workers", 1)
    wait_until(lambda: any(record["stage"] == "Reading files" for record in server.read_events("stage")))
    children = server.children(recursive=True)
    for process in [server, *children] if terminate_children else [server]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    assert server.wait(30) == 0
    assert not home_server.stop()
    assert home_server.log_path.read_text().strip().endswith(("database system is shut down", "server stopped"))
    wait_until(lambda: all(map(has_exited, children)))


def test_the_embedded_database_keeps_running_by_default(create_cli, serving, home_server, tmp_path):
    with serving(create_cli(SHAPEDEX_HOME=str(tmp_path / "home"))):
        pass
    assert home_server.stop()
