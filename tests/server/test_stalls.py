"""Slow clients and slow preparations delay no other request. Each test runs a real server, in a thread."""

import errno
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse

import httpx
import pytest
import uvicorn
from starlette.datastructures import UploadFile

from shapedex import ModelUnavailableError
from shapedex.classes import class_editing, class_rows
from shapedex.constants import MAX_CONNECTIONS
from shapedex.embedding import registry
from shapedex_server.api import bodies, queues
from shapedex_server.api.app import create_app
from shapedex_server.api.peers import PeerUidProtocol
from shapedex_server.service.http_server import format_url, open_listener
from support import open_library, wait_until

PART_HEADER = b'--x\r\nContent-Disposition: form-data; name="file"; filename="part.stl"\r\n\r\n'


class Server:
    def __init__(self, stack, library):
        self._stack, self.library = stack, library
        listener = stack.enter_context(open_listener("127.0.0.1", 0))
        self._address, app = listener.getsockname(), create_app(library)
        self.queues = app.state.metrics._queues
        server = uvicorn.Server(uvicorn.Config(app, http=PeerUidProtocol, log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        self.client = stack.enter_context(httpx.Client(base_url=format_url(listener), trust_env=False, timeout=25))

    def send_bytes(self, data):
        connection = self._stack.enter_context(socket.create_connection(self._address, timeout=25))
        connection.sendall(data)
        return connection

    def start_upload(self, data, content_length=10**7):
        """Send `data` as the start of a body, and return the socket."""
        headers = (
            f"Host: 127.0.0.1\r\nContent-Type: multipart/form-data; boundary=x\r\nContent-Length: {content_length}"
        )
        return self.send_bytes(f"POST /api/search HTTP/1.1\r\n{headers}\r\n\r\n".encode() + data)

    def check_reads(self):
        assert self.client.get("/api/shapes/1/similar").json()["results"]
        assert self.client.post("/api/search?id=1").json()["results"]
        assert self.client.get("/api/status").json()["shapes"] == 24


@pytest.fixture
def start_server(indexed_database):
    with ExitStack() as stack:
        yield lambda **settings: Server(stack, stack.enter_context(open_library(indexed_database, **settings)))


def read_status_code(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status


def test_stalled_uploads_block_no_search(start_server, models_directory):
    server, path = start_server(), models_directory / "ring/0.stl"
    body = PART_HEADER + path.read_bytes() + b"\r\n--x--\r\n"
    connections = [server.start_upload(body[:index], len(body)) for index in range(100)]
    wait_until(lambda: server.queues.bodies.incomplete_count == 100)
    server.check_reads()
    # The padding makes the body exceed what is buffered in memory, and in one read.
    text_path = models_directory / "ring/1.obj"
    files = {"file": (text_path.name, b"# padding\n" * 300_000 + text_path.read_bytes())}
    assert server.client.post("/api/search", files=files).json()["results"][0]["paths"] == [str(text_path)]
    connections[-1].sendall(body[99:])
    assert read_status_code(connections[-1]) == 200
    for connection in connections:
        connection.close()
    wait_until(lambda: (server.queues.bodies.incomplete_count, server.queues.bodies.total_bytes) == (0, 0))


@pytest.mark.parametrize(("limit_name", "limit"), [("MAX_BUFFERED_BODIES", 3), ("MAX_BUFFERED_BYTES", 3000)])
def test_a_full_buffer_evicts_the_oldest_incomplete_body(start_server, monkeypatch, limit_name, limit):
    monkeypatch.setattr(queues, limit_name, limit)
    server, connections = start_server(), []
    for _ in range(3):
        connections.append(server.start_upload(bytes(1000)))
        wait_until(lambda: server.queues.bodies.total_bytes == 1000 * len(connections))
    assert server.client.post("/api/search?id=1", content=b"x", headers={"Content-Type": "text/plain"}).is_success
    assert read_status_code(connections[0]) == 429
    wait_until(lambda: (server.queues.bodies.incomplete_count, server.queues.bodies.total_bytes) == (2, 2000))


@pytest.mark.parametrize("timeout_name", ["IDLE_TIMEOUT_SECONDS", "TOTAL_TIMEOUT_SECONDS"])
def test_an_incomplete_body_times_out(start_server, monkeypatch, timeout_name):
    monkeypatch.setattr(bodies, timeout_name, 0.05)
    assert read_status_code(start_server().start_upload(PART_HEADER)) == 408


def test_a_full_temporary_directory_is_named(client, monkeypatch):
    async def raise_error(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(UploadFile, "write", raise_error)
    response = client.post("/api/search", files={"file": ("part.stl", b"solid")})
    assert (response.status_code, "temporary directory: No space" in response.json()["detail"]) == (503, True)


def test_a_client_that_does_not_read_holds_no_slot(start_server, monkeypatch):
    monkeypatch.setattr(queues, "MAX_ACTIVE_READS", 1)
    server, shape_ids = start_server(), []

    def get_large_thumbnail(shape_id):
        shape_ids.append(shape_id)
        return bytes(32 * 1024**2)

    monkeypatch.setattr(server.library.shapes, "get_thumbnail", get_large_thumbnail)
    # The first response fills the socket's buffers, so sending the second blocks.
    server.send_bytes(b"GET /api/shapes/1/thumbnail HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" * 2)
    wait_until(lambda: len(shape_ids) == 2)
    server.check_reads()


def test_searches_for_a_class_in_training_block_no_reads(start_server, connection, monkeypatch):
    monkeypatch.setattr(class_editing, "DEFAULT_SAMPLES", 2)
    server, request_count = start_server(), MAX_CONNECTIONS + 2
    with ThreadPoolExecutor(request_count) as executor:
        with connection.transaction():
            class_rows.lock_name(connection, "washer")
            futures = [executor.submit(server.client.get, "/api/search?q=washer") for _ in range(request_count)]
            wait_until(lambda: server.queues.slow.active_count == request_count)
            server.check_reads()
            assert server.client.get("/api/search?q=ring").json()["note_codes"] == ["names_only"]
        assert {future.result().json()["understood_as"]["kind"] for future in futures} == {"class"}


def test_text_searches_during_the_model_download_block_no_reads(start_server, monkeypatch, tmp_path):
    download_ended, waiting_threads = threading.Event(), []

    def fail_download(*_):
        waiting_threads.append(threading.current_thread())
        download_ended.wait(60)
        raise ModelUnavailableError("the download failed")

    monkeypatch.setattr(registry, "load_siglip", fail_download)
    server, request_count = start_server(learned=True, cache_directory=tmp_path), MAX_CONNECTIONS + 2
    with ThreadPoolExecutor(request_count) as executor:
        futures = [executor.submit(server.client.get, "/api/search?q=ring") for _ in range(request_count)]
        try:
            wait_until(lambda: len(waiting_threads) == request_count)
            server.check_reads()
        finally:
            download_ended.set()
        assert all("the download failed" in future.result().json()["notes"][0] for future in futures)
