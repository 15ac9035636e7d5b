import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from shapedex import Settings
from shapedex.constants import MAX_CONNECTIONS
from shapedex.db.connection import Database
from shapedex_server.api import metrics, queues
from shapedex_server.api.access import Authenticator
from shapedex_server.api.app import create_app
from shapedex_server.api.tokens import TokenStore
from support import wait_until


def scrape_metrics(client, **options):
    """Return each sample's value, keyed by its name and its label values in alphabetical order of label."""
    response = client.get("/metrics", **options).raise_for_status()
    return {
        " ".join([sample.name, *(value for _, value in sorted(sample.labels.items()))]): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def get_request_counts(samples):
    prefix = "shapedex_http_requests_total "
    return {name.removeprefix(prefix): count for name, count in samples.items() if name.startswith(prefix)}


def test_request_labels_have_bounded_cardinality(client):
    for path in ("/api/shapes/1", "/api/shapes/2", "/api/shapes/99", "/shapes/3", "/a", "/b", "/static/index.html"):
        client.get(path)
    client.request("BREW", "/api/status")
    samples = scrape_metrics(client)
    assert get_request_counts(samples) == {
        "GET /api/shapes/{shape_id} 200": 2,
        "GET /api/shapes/{shape_id} 404": 1,
        "GET /shapes/{shape_id} 200": 1,
        "GET other 404": 2,
        "GET /static 200": 1,
        "other /api/status 405": 1,
    }
    assert samples["shapedex_http_request_duration_seconds_count GET /api/shapes/{shape_id}"] == 3
    assert samples["shapedex_http_request_duration_seconds_sum GET /api/shapes/{shape_id}"] > 0
    assert samples["process_resident_memory_bytes"] > 0


def test_library_gauges_match_the_status(client, connection):
    connection.execute("DELETE FROM file WHERE shape_id = 1")
    samples, status = scrape_metrics(client), client.get("/api/status").json()
    names = ("shapes", "files", "pending_shapes", "failed_files", "shapes_with_views", "indexing")
    assert [samples[f"shapedex_library_{name}"] for name in names] == [status["shapes"], 23, status["pending"], 0, 0, 0]
    assert samples["shapedex_database_up"] == 1


def test_metrics_require_a_token_when_the_api_does(library):
    authenticator = Authenticator(TokenStore({"admin": "for-admins", "read": "for-readers"}), trusts_owner=False)
    with TestClient(create_app(library, authenticator)) as client:
        assert (client.get("/metrics").status_code, client.get("/api/shapes/7/similar").status_code) == (401, 401)
        samples = scrape_metrics(client, headers={"authorization": "Bearer for-readers"})
    assert get_request_counts(samples) == {"GET /metrics 401": 1, "GET /api/shapes/{shape_id}/similar 401": 1}


def test_metrics_respond_while_the_queue_is_full(indexed_database, connection, monkeypatch, create_client):
    monkeypatch.setattr(queues, "MAX_ACTIVE_READS", 1)
    monkeypatch.setattr(queues, "MAX_WAITING_READS", 1)
    with create_client(indexed_database) as client, ThreadPoolExecutor() as executor:
        with connection.transaction():
            connection.execute("LOCK class")
            futures = [executor.submit(client.get, "/api/classes") for _ in range(2)]
            wait_until(lambda: scrape_metrics(client)["shapedex_http_requests_waiting reads"] == 1)
            assert client.get("/api/classes").status_code == 429
            assert scrape_metrics(client)["shapedex_http_requests_active reads"] == 1
        assert all(future.result().is_success for future in futures)
        samples = scrape_metrics(client)
    names = ("active", "waiting", "refused_total")
    assert [samples[f"shapedex_http_requests_{name} reads"] for name in names] == [0, 0, 1]


def test_metrics_respond_while_the_connection_pool_is_exhausted(client):
    with ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS):
            stack.enter_context(client.app.state.library._resources.acquire_connection())
        assert scrape_metrics(client)["shapedex_library_shapes"] == 24


def test_metrics_respond_while_the_database_refuses_connections(database_server, indexed_database, client):
    for is_up in (False, True):
        with database_server.open() as connection:
            connection.execute(f"ALTER DATABASE {indexed_database.name} ALLOW_CONNECTIONS {is_up}")
        samples = scrape_metrics(client)
        assert (samples["shapedex_database_up"], "shapedex_library_shapes" in samples) == (is_up, is_up)
        assert client.get("/healthz").status_code == (200 if is_up else 503)


def test_metrics_respond_while_the_database_is_unresponsive(tmp_path, monkeypatch, create_client):
    monkeypatch.setattr(metrics, "STATUS_TIMEOUT_SECONDS", 0.1)
    listener = socket.create_server(("127.0.0.1", 0))
    database = Database(Settings(tmp_path, f"postgresql://127.0.0.1:{listener.getsockname()[1]}/none"))
    # The listener closes first, which ends the pending connection attempt.
    with create_client(database) as client, listener:
        assert scrape_metrics(client)["shapedex_database_up"] == 0
        assert not client.app.state.metrics._status_task.done()
