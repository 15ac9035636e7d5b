import time

import pytest
from fastapi.testclient import TestClient

from shapedex_server.api import session_store
from shapedex_server.api.access import Authenticator
from shapedex_server.api.app import create_app
from shapedex_server.api.tokens import TokenStore
from support import open_library

COOKIE_NAME = "shapedex_session_8350"


@pytest.fixture
def token_store(tmp_path):
    return TokenStore(path=tmp_path / "tokens.json")


@pytest.fixture
def tokens(token_store):
    return token_store.ensure_tokens()


@pytest.fixture(scope="module")
def library(create_database, migrated_template):
    """No test here modifies it."""
    with open_library(create_database(migrated_template)) as library:
        yield library


@pytest.fixture
def browser(library, token_store):
    with TestClient(create_app(library, Authenticator(token_store)), base_url="http://nas.example:8350") as client:
        yield client


def create_session(browser, token):
    """Sign in without a previous cookie, and return the session id."""
    browser.cookies.clear()
    return browser.post("/api/session", json={"token": token}).cookies[COOKIE_NAME]


def get_role(browser, session_id):
    return browser.get("/api/session", headers={"cookie": f"{COOKIE_NAME}={session_id}"}).json()["role"]


def test_the_cookie_holds_a_session_id_that_is_not_a_token(browser, tokens):
    response = browser.post("/api/session", json={"token": "incorrect"})
    assert (response.status_code, response.json()["code"]) == (401, "invalid_token")
    response = browser.post("/api/session", json={"token": tokens["admin"]})
    header, session_id = response.headers["set-cookie"], response.cookies[COOKIE_NAME]
    assert [text in header for text in ("HttpOnly", "SameSite=strict", tokens["admin"])] == [True, True, False]
    assert browser.get("/api/status").status_code == 200
    assert browser.get("/api/status", headers={"authorization": f"Bearer {session_id}"}).status_code == 401
    assert browser.post("/api/session", json={"token": session_id}).status_code == 401
    assert get_role(browser, tokens["admin"]) is None


def test_signing_out_revokes_only_that_session(browser, tokens):
    other_id, session_id = create_session(browser, tokens["admin"]), create_session(browser, tokens["admin"])
    browser.delete("/api/session")
    assert not browser.cookies
    assert (get_role(browser, session_id), get_role(browser, other_id)) == (None, "admin")


def test_signing_in_again_revokes_the_previous_session(browser, tokens):
    session_id = create_session(browser, tokens["read"])
    browser.post("/api/session", json={"token": tokens["admin"]})
    assert (get_role(browser, session_id), browser.get("/api/session").json()["role"]) == (None, "admin")


def test_renewal_revokes_tokens_and_sessions_on_a_running_server(browser, tokens, create_cli, tmp_path):
    session_id = create_session(browser, tokens["admin"])
    assert get_role(browser, session_id) == "admin"
    renewed = create_cli(SHAPEDEX_HOME=str(tmp_path)).run_json("tokens", "--renew")
    assert get_role(browser, session_id) is None
    for token, expected in ((tokens["admin"], 401), (renewed["admin"], 200)):
        assert browser.get("/api/status", headers={"authorization": f"Bearer {token}"}).status_code == expected


def test_a_session_expires_on_the_server(browser, tokens, monkeypatch):
    session_id, start_time = create_session(browser, tokens["read"]), time.time()
    for age, expected in (
        (session_store.SESSION_LIFETIME_SECONDS - 60, "read"),
        (session_store.SESSION_LIFETIME_SECONDS + 1, None),
    ):
        monkeypatch.setattr(time, "time", lambda age=age: start_time + age)
        assert get_role(browser, session_id) == expected


def test_the_oldest_session_of_the_same_role_is_evicted(browser, tokens, monkeypatch):
    monkeypatch.setattr(session_store, "MAX_SESSIONS", 2)
    session_ids = [create_session(browser, tokens[role]) for role in ("admin", "read", "read", "read")]
    assert [get_role(browser, session_id) for session_id in session_ids] == ["admin", None, "read", "read"]


def test_two_servers_on_one_host_keep_separate_cookies(browser, tokens, library, token_store):
    with TestClient(create_app(library, Authenticator(token_store)), base_url="http://nas.example:8351") as second:
        second.cookies = browser.cookies.jar
        browser.post("/api/session", json={"token": tokens["admin"]})
        second.post("/api/session", json={"token": tokens["read"]})
        assert len(browser.cookies) == 2
        assert [client.get("/api/session").json()["role"] for client in (browser, second)] == ["admin", "read"]


def test_the_raw_token_cookie_is_rejected_and_cleared(browser, tokens):
    browser.cookies.set("shapedex_token", tokens["admin"], "nas.example", "/api")
    assert browser.get("/api/status").status_code == 401
    assert not browser.cookies
