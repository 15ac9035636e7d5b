import json
import os
import signal

import httpx
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from models import build_model, save_mesh
from support import wait_until

SPECIAL_CHARACTER_NAME = 'two\nlines "%s" \x1b[2J.stl'


def test_serve_logs_requests_indexing_and_exceptions_without_secrets(cli, connection, service, tmp_path):
    save_mesh(build_model("ring", 50), tmp_path / "ring.stl")
    (tmp_path / SPECIAL_CHARACTER_NAME).touch()
    cli.environment |= {"SHAPEDEX_TOKEN": "secret-token"}
    # The embedded server accepts any password.
    url = cli.environment["SHAPEDEX_DATABASE_URL"]
    password = conninfo_to_dict(url).get("password", "secret-password")
    cli.environment["SHAPEDEX_DATABASE_URL"] = make_conninfo(url, password=password)
    server = service(cli, "serve", tmp_path, "--port", 0, "--workers", 1)
    [report] = wait_until(lambda: server.read_events("report"))
    with httpx.Client(base_url=server.read_result()["url"], trust_env=False, timeout=60) as client:
        client.get("/api/shapes/1?token=secret-query", headers={"authorization": "Bearer secret-guess"})
        client.get("/secret-path", headers={"x-forwarded-for": "secret-header"})
        client.post("/api/session", json={"token": "secret-token"})
        client.get("/api/shapes/1")
        connection.execute("ALTER TABLE geometry RENAME thumbnail TO renamed")
        client.get("/api/shapes/1/thumbnail")
    server.terminate()
    assert server.wait(30) == 0

    assert "secret-" not in server.log_path.read_text()
    assert password not in server.log_path.read_text()
    requests = server.read_events("request")
    assert [(request["method"], request["route"], request["status"]) for request in requests] == [
        ("GET", "/api/shapes/{shape_id}", 401),
        ("GET", "other", 404),
        ("POST", "/api/session", 200),
        ("GET", "/api/shapes/{shape_id}", 200),
        ("GET", "/api/shapes/{shape_id}/thumbnail", 500),
    ]
    assert all(request["duration_ms"] > 0 for request in requests)
    assert (report["added"], report["failed"]) == (1, 1)
    assert report["pid"] != server.pid
    [skipped] = server.read_events("skipped")
    assert (skipped["path"], skipped["cause"]) == (str(tmp_path / SPECIAL_CHARACTER_NAME), "it is empty")
    [error] = server.read_events("error")
    assert error["logger"] == "uvicorn.error"
    assert "UndefinedColumn" in error["traceback"]
    assert len(server.read_events("start", "ready", "stopping", "stop")) == 4


def test_ingest_logs_its_stages_and_prints_its_result_to_stdout(cli, tmp_path):
    cli.environment["SHAPEDEX_LOG"] = "json"
    process = cli.run("ingest", save_mesh(build_model("ring", 51), tmp_path / "ring.stl"))
    records = list(map(json.loads, process.stderr.splitlines()))
    assert [record["event"] for record in records if record["event"] != "stage"] == ["start", "report", "stop"]
    assert ("Computing descriptors", 1) in [(record.get("stage"), record.get("total")) for record in records]
    assert process.stdout.startswith("1 added")


def test_fatal_errors_are_logged(cli, connection, tmp_path):
    cli.environment["SHAPEDEX_LOG"] = "json"
    record = json.loads(cli.run_failing("serve", tmp_path / "absent").splitlines()[-1])
    assert record["level"] == "error"
    assert "absent" in record["message"]
    connection.execute("ALTER TABLE file RENAME TO renamed")
    process = cli.run("ingest", tmp_path)
    assert process.returncode == 1
    assert "UndefinedTable" in list(map(json.loads, process.stderr.splitlines()))[-1]["traceback"]


def test_an_indexer_error_and_restart_are_logged(cli, connection, service, tmp_path):
    connection.execute("ALTER TABLE file RENAME TO renamed")
    server = service(cli, "serve", tmp_path, "--port", 0, "--workers", 1)
    failure, *_ = wait_until(lambda: server.read_events("error"))
    assert "UndefinedTable" in failure["traceback"]
    os.kill(failure["pid"], signal.SIGKILL)
    [restart] = wait_until(lambda: [record for record in server.read_events("error") if "status" in record])
    assert restart["status"] == -signal.SIGKILL


def test_an_unknown_log_format_is_rejected(create_cli):
    assert "text or json" in create_cli(SHAPEDEX_LOG="xml").run_failing("status")
