import io
import json

import httpx
import pytest
from PIL import Image

from shapedex import inspect_model
from shapedex.db.embedded import EmbeddedServer
from shapedex.io.formats.parsing import parse_mesh

ROD_SCRIPT = """const shapeName = () => "rod";
const shapeDomain = () => [[3, 4, "length"]];
const shape = ([length]) => [cylinder(0.25, length), move(box(1.4, 0.5, 0.04), 0, -1.2, 0)];
"""


def test_class_commands(indexed_database, cli, client, tmp_path, models_directory):
    script_path, sheet_path, output_directory = tmp_path / "rod.js", tmp_path / "sheet.png", tmp_path / "output"
    script_path.write_bytes(ROD_SCRIPT.replace("\n", "\r\n").encode("utf-16"))
    output = cli.run_json(
        "class", "sample", script_path, "--count", 3, "--sheet", sheet_path, "--out", output_directory
    )
    expected_length = output["samples"][1]["parameters"]["length"]
    assert max(inspect_model(output_directory / "2.ply").extents) == pytest.approx(expected_length, abs=1e-3)
    assert Image.open(sheet_path).format == "PNG"
    assert "exists" in cli.run_failing("class", "sample", script_path, "--out", output_directory)

    assert "auto" in cli.run_json("class", "add", script_path, "--samples", 6)["trained"]
    assert "add --replace" in cli.run_failing("class", "add", script_path, "--samples", 1)
    output = cli.run_json("find", "RODS", "--limit", 6)
    assert output["understood_as"] == {"kind": "class", "name": "rod"}
    assert all("/rocket/" in hit["paths"][0] for hit in output["results"])
    assert client.get("/api/search?q=rod&limit=6").json() == output
    with indexed_database.open() as connection:
        rows = connection.execute("SELECT * FROM shapedex.matching('rod', 6)").fetchall()
    assert rows == [(hit["id"], hit["score"]) for hit in output["results"]]

    assert cli.run_json("class", "add", models_directory / "ring", "--samples", 2, "--method", "cells")["samples"] == 2
    assert cli.run_json("class", "list") == client.get("/api/classes").json()
    assert cli.run("class", "show", "rod").stdout == ROD_SCRIPT
    cli.run_json("class", "remove", "rod")
    assert "no class called 'rod'" in cli.run_failing("find", "rod")


def test_class_routes(client, models_directory):
    body = {"script": ROD_SCRIPT, "name": "tall rod", "samples": 4}
    assert client.post("/api/classes?method=cells", json=body).json()["trained"] == ["cells"]
    assert "already" in client.post("/api/classes", json=body).json()["detail"]
    assert "line 3" in client.post("/api/classes", json={"script": ROD_SCRIPT.replace("box", "bx")}).json()["detail"]
    url = "/api/classes/tall rod"
    assert client.post("/api/classes?method=unknown", json={**body, "samples": 2, "replace": True}).status_code == 422
    assert client.get(url).json()["samples"] == 4
    assert "auto" in client.post(f"{url}/train").json()["trained"]
    expected_length = client.get(f"{url}/samples?count=3&seed=5").json()["samples"][2]["parameters"]["length"]
    mesh = parse_mesh(client.get(f"{url}/samples/3/mesh?seed=5").content, "ply")
    assert mesh.extents.max() == pytest.approx(expected_length, abs=1e-3)
    for image_route in ("sheet?count=2", "samples/1/thumbnail"):
        assert Image.open(io.BytesIO(client.get(f"{url}/{image_route}").content)).format == "PNG"
    assert client.delete(url).status_code == 204
    assert client.get(url).status_code == 404

    upload = {"file": ("ring.stl", (models_directory / "ring/0.stl").read_bytes())}
    assert client.post("/api/classes/hoop/examples", files=upload).status_code == 201
    assert client.get("/api/search?q=hoop").json()["results"][0]["paths"] == [str(models_directory / "ring/0.stl")]
    assert client.get("/api/classes/hoop/samples/2/mesh").status_code == 404


def test_demo_serves_a_separate_library_and_stops_its_database(indexed_database, library, create_cli, tmp_path):
    cli = create_cli(SHAPEDEX_HOME=str(tmp_path), SHAPEDEX_DATABASE_URL=indexed_database.url)
    with cli.start("demo", "--port", 0, "--json", use_fork_server=True) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            hits = httpx.get(f"{url}/api/search?q=mugs&limit=10", trust_env=False, timeout=60).json()["results"]
            error = httpx.get(f"{url}/api/search?q=dragon", trust_env=False, timeout=60).json()
        finally:
            server.terminate()
            server.wait()
            was_database_running = EmbeddedServer(tmp_path / "demo").stop()
    assert ["/mug/" in hit["paths"][0] for hit in hits] == [True] * 10
    assert "SHAPEDEX_LEARNED" in error["detail"]
    assert not was_database_running
    assert library.status().shapes == 24
