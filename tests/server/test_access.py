import asyncio
import json
import os
import socket
import subprocess

import httpx
import pytest
from fastapi.testclient import TestClient

from shapedex_server.api import queues
from shapedex_server.api.access import Authenticator
from shapedex_server.api.access_middleware import AccessMiddleware
from shapedex_server.api.app import create_app
from shapedex_server.api.queue_middleware import QueueMiddleware
from shapedex_server.api.tokens import TokenStore

OTHER_UID = 54321
TOKEN_STORE = TokenStore({"admin": "for-admins", "read": "for-readers"})
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second uid")


@pytest.fixture
def remote_client(library):
    app = create_app(library, Authenticator(TOKEN_STORE, trusts_owner=False))
    with TestClient(app, base_url="http://nas.example") as client:
        yield client


def test_cross_site_requests_are_rejected(client):
    assert client.get("/api/status", headers={"host": "other.example"}).status_code == 401
    for headers in ({"origin": "http://other.example"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
        response = client.post("/api/search?id=1", headers=headers)
        assert (response.status_code, response.json()["code"]) == (403, "cross_site_request")
    assert client.get("/api/shapes/1/thumbnail", headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert client.get("/", headers={"sec-fetch-site": "cross-site"}).status_code == 200
    assert client.post("/api/search?id=1", headers={"origin": "http://127.0.0.1"}).status_code == 200


def test_every_route_requires_a_token_and_writes_require_the_admin_role(remote_client):
    for path, operations in remote_client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            assert ("security" in operation) == (path not in ("/healthz", "/api/session"))
            if "security" not in operation:
                continue
            url = path.format(shape_id=1, other_id=2, name="mug", number=1, pair_id=1)
            response = remote_client.request(method, url, headers={"authorization": "Bearer for-admin"})
            assert (response.status_code, response.json()["code"]) == (401, "token_required"), path
            runs_scripts = any(segment in path for segment in ("samples", "sheet", "proposals"))
            requires_admin = runs_scripts or (method != "get" and path != "/api/search")
            response = remote_client.request(method, url, headers={"authorization": "bearer for-readers"})
            assert (response.status_code == 403) == requires_admin, (method, path)
            assert not requires_admin or response.json()["code"] == "admin_required"
    response = remote_client.get("/api/classes/mug/samples?count=1", headers={"authorization": "Bearer for-admins"})
    assert response.is_success


@pytest.fixture(scope="module")
def loopback_server(create_database, migrated_template, create_cli, serving, tmp_path_factory):
    """The URL of a server with default settings, and its generated tokens."""
    database = create_database(migrated_template)
    cli = create_cli(SHAPEDEX_DATABASE_URL=database.url, SHAPEDEX_HOME=str(tmp_path_factory.mktemp("home")))
    with serving(cli) as url:
        yield url, cli.run_json("tokens")


def run_curl(url, *options, uid=None):
    """Return the status code and the JSON body."""
    command = ["curl", "--disable", "--silent", "--noproxy", "*", "--write-out", "\n%{http_code}", *options, url]
    body, _, status = subprocess.check_output(command, user=uid, cwd="/", text=True, timeout=60).rpartition("\n")
    return int(status), json.loads(body)


def test_the_servers_os_user_needs_no_token(loopback_server):
    url, _ = loopback_server
    assert run_curl(f"{url}/api/status")[0] == 200
    assert run_curl(f"{url}/api/session") == (200, {"role": "admin", "needs_token": False})


@requires_root
def test_another_os_user_needs_a_token(loopback_server):
    url, tokens = loopback_server
    for path in ("/api/status", "/metrics"):
        status, body = run_curl(url + path, uid=OTHER_UID)
        assert (status, "`shapedex tokens`" in body["detail"]) == (401, True)
    assert run_curl(f"{url}/api/session", uid=OTHER_UID) == (200, {"role": None, "needs_token": True})
    for role, token in tokens.items():
        session = 200, {"role": role, "needs_token": True}
        assert run_curl(f"{url}/api/session", "--oauth2-bearer", token, uid=OTHER_UID) == session
        # An empty --cookie makes curl keep the first response's cookie for the second request.
        shared_options = "--noproxy", "*", "--cookie", "", f"{url}/api/session"
        sign_in_options = "--json", json.dumps({"token": token}), "--output", os.devnull
        command = ["curl", "--disable", "--silent", *sign_in_options, *shared_options, "--next", *shared_options]
        assert json.loads(subprocess.check_output(command, user=OTHER_UID, cwd="/")) == session[1]


@requires_root
def test_another_os_user_cannot_claim_the_owners_connection(loopback_server):
    url, _ = loopback_server
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as owner_connection:
        header = "X-Forwarded-For: {}:{}".format(*owner_connection.getsockname())
        assert run_curl(f"{url}/api/status", "--header", header, uid=OTHER_UID)[0] == 401


@pytest.mark.parametrize(
    "option",
    [
        "-HForwarded: for=192.0.2.1",
        "-HX-Forwarded-For: 127.0.0.1",
        "-HX-Forwarded-Proto: https",
        "-HVia: 1.1 proxy",
        "-HX-Real-IP: 192.0.2.1",
        "-HHost: shapes.example",
        "--http1.0",
    ],
)
def test_a_proxied_request_needs_a_token_even_from_the_servers_os_user(loopback_server, option):
    url, tokens = loopback_server
    assert run_curl(f"{url}/api/status", option)[0] == 401
    assert run_curl(f"{url}/api/status", option, "--oauth2-bearer", tokens["read"])[0] == 200


def test_a_configured_token_is_required_of_the_servers_os_user(cli, serving, tmp_path):
    cli.environment |= {"SHAPEDEX_HOME": str(tmp_path), "SHAPEDEX_READ_TOKEN": "for-readers"}
    with serving(cli) as url:
        assert run_curl(f"{url}/api/status")[0] == 401
        assert run_curl(f"{url}/api/session", "--oauth2-bearer", cli.run_json("tokens")["admin"])[1]["role"] == "admin"


def test_a_request_without_a_peer_uid_is_rejected(library):
    with TestClient(create_app(library), base_url="http://127.0.0.1", client=("127.0.0.1", 1)) as client:
        assert client.get("/api/status").status_code == 401
        assert client.get("/api/status", headers={"authorization": "Bearer "}).status_code == 401


@pytest.mark.parametrize("content", ["", "[]", '{"admin": "", "read": ""}', '{"admin": 1, "read": 2}'])
def test_an_invalid_token_file_supplies_no_tokens(tmp_path, content):
    (path := tmp_path / "tokens.json").write_text(content)
    assert TokenStore(path=path).read_tokens() == {}


@requires_root
def test_another_users_token_file_supplies_no_tokens(tmp_path):
    store = TokenStore(path=tmp_path / "tokens.json")
    assert store.ensure_tokens() == store.read_tokens() != {}
    os.chown(store.path, OTHER_UID, -1)
    assert store.read_tokens() == {}


def test_non_loopback_server_generates_private_tokens_and_does_not_log_them(cli, tmp_path):
    cli.environment["SHAPEDEX_HOME"] = str(tmp_path)
    with cli.start("serve", "--host", "0.0.0.0", "--port", 0, "--json", use_fork_server=True) as server:
        try:
            ready_line = server.stdout.readline()
            url = json.loads(ready_line)["url"].replace("0.0.0.0", "127.0.0.1")
            tokens = cli.run_json("tokens")
            with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
                assert client.get("/api/status").status_code == 401
                assert client.get("/api/status", headers={"authorization": f"Bearer {tokens['read']}"}).is_success
        finally:
            server.terminate()
        output = ready_line + server.stdout.read() + server.stderr.read()
    assert not any(token in output for token in tokens.values())
    assert (tmp_path / "tokens.json").stat().st_mode & 0o777 == 0o600


def test_requests_beyond_the_queue_capacity_get_429(monkeypatch):
    async def respond_slowly(scope, receive, send):
        await asyncio.sleep(0.05)
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body"})

    async def send_requests():
        app = AccessMiddleware(QueueMiddleware(respond_slowly, queues.RequestQueues()), Authenticator(TOKEN_STORE))
        transport, headers = httpx.ASGITransport(app), {"authorization": "Bearer for-readers"}
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as client:
            concurrent_responses = await asyncio.gather(*(client.get("/api/status") for _ in range(7)))
            return [*concurrent_responses, await client.get("/api/status")]

    monkeypatch.setattr(queues, "MAX_ACTIVE_READS", 2)
    monkeypatch.setattr(queues, "MAX_WAITING_READS", 3)
    responses = asyncio.run(send_requests())
    assert [response.status_code for response in responses] == [200] * 5 + [429] * 2 + [200]
    assert (responses[5].headers["retry-after"], responses[5].json()["code"]) == ("1", "server_busy")
