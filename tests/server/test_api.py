import io

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from PIL import Image

from models import build_model, save_mesh
from shapedex import FILTER_FIELDS, FilterField
from shapedex.io.formats.parsing import parse_mesh
from shapedex_server.api import parameters, queue_middleware
from shapedex_server.api.app import create_app

FILTERED_OPERATIONS = [
    ("/api/search", "get"),
    ("/api/search", "post"),
    ("/api/shapes", "get"),
    ("/api/shapes/{shape_id}/similar", "get"),
]


@pytest.fixture(scope="module")
def indexed_database(create_database, indexed_template):
    """No test here modifies it, so they share one."""
    return create_database(indexed_template)


@pytest.fixture(scope="module")
def client(indexed_database, create_client):
    with create_client(indexed_database) as client:
        yield client


def get_ranking(body):
    return [(hit["id"], hit["score"]) for hit in body["results"]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "cells", "diffusion": False},
        {"folder": "ring", "format": "stl"},
        {"min_size": 2.3, "max_size": 3.5},
    ],
)
def test_sql_cli_and_http_return_the_same_ranking(indexed_database, client, cli, get_shape_id, options):
    ring_id, table_id = get_shape_id("ring/0.stl"), get_shape_id("table/1.obj")
    sql_arguments = "".join(f", {name} => %({name})s" for name in options)
    flags = [f"--{name.replace('_', '-')}={value}" if value else f"--no-{name}" for name, value in options.items()]
    query = {**options, "limit": 7}
    with indexed_database.open() as connection:
        statement = f"SELECT * FROM shapedex.similar_to({ring_id}, 7{sql_arguments})"
        single_ranking = connection.execute(statement, options).fetchall()
        statement = f"SELECT * FROM shapedex.similar_to_all(ARRAY[{ring_id}, {table_id}], 7{sql_arguments})"
        joint_ranking = connection.execute(statement, options).fetchall()
    assert single_ranking
    assert single_ranking != joint_ranking
    assert get_ranking(client.get(f"/api/shapes/{ring_id}/similar", params=query).json()) == single_ranking
    assert get_ranking(cli.run_json("search", ring_id, "--limit", 7, *flags)) == single_ranking
    assert get_ranking(client.post("/api/search", params={**query, "id": [ring_id, table_id]}).json()) == joint_ranking
    assert get_ranking(cli.run_json("search", table_id, ring_id, "--limit", 7, *flags)) == joint_ranking


def test_upload_search_matches_the_cli(client, cli, models_directory):
    paths = [models_directory / "ring/0.stl", models_directory / "rocket/1.obj"]
    body = client.post("/api/search", files=[("file", (path.name, path.read_bytes())) for path in paths]).json()
    assert body == cli.run_json("search", *paths)
    assert {hit["paths"][0] for hit in body["results"][:2]} == set(map(str, paths))


def test_query_that_looks_like_a_path_is_searched_as_text(client, models_directory, tmp_path):
    save_mesh(build_model("ring", 0), unindexed_path := tmp_path / "unindexed.stl")
    for text in ("/etc/passwd", str(unindexed_path)):
        response = client.get("/api/search", params={"q": text})
        assert (response.status_code, response.json()["code"]) == (404, "text_not_understood")
    text = str(models_directory / "ring/0.stl")
    assert client.get("/api/search", params={"q": text}).json()["understood_as"] == {"kind": "text", "name": text}


def test_upload_name_is_not_opened_as_a_path(client, models_directory):
    response = client.post("/api/search", files={"file": (str(models_directory / "ring/0.stl"), b"")})
    assert (response.status_code, response.json()["code"]) == (422, "parse_error")


def test_each_note_has_a_code(client):
    body = client.get("/api/search?q=ring").json()
    assert body["note_codes"] == ["names_only"]
    assert [type(note) for note in body["notes"]] == [str]


def test_filtered_operations_declare_every_filter_field(client):
    paths = client.get("/openapi.json").json()["paths"]
    definitions = client.get("/api/filters").json()["filters"]
    assert [definition["name"] for definition in definitions] == [field.name for field in FILTER_FIELDS]
    for path, method in FILTERED_OPERATIONS:
        schemas = {parameter["name"]: parameter["schema"] for parameter in paths[path][method]["parameters"]}
        for definition in definitions:
            assert schemas[definition["name"]]["anyOf"][0]["type"] == definition["type"]
            assert schemas[definition["name"]]["description"].startswith(definition["description"])


def test_new_filter_field_becomes_a_query_parameter(monkeypatch):
    monkeypatch.setattr(
        parameters, "FILTER_FIELDS", [FilterField("ribs", int, "Ribs", "The rib count.", [], "3", False)]
    )
    monkeypatch.setattr(parameters, "Filter", dict)
    app = FastAPI()
    app.get("/", response_model=None)(parameters._create_filter_dependency())
    with TestClient(app) as client:
        assert client.get("/?ribs=3").json() == {"ribs": 3}
        assert client.get("/?ribs=many").status_code == 422


def test_pagination_returns_every_shape_once(client):
    shape_ids, cursor = [], 0
    while cursor is not None:
        page = client.get("/api/shapes", params={"limit": 8, "after": cursor}).json()
        assert len(page["results"]) == 8
        shape_ids += [shape["id"] for shape in page["results"]]
        cursor = page["next"]
    assert shape_ids == list(range(1, 25))


def test_shape_details_thumbnail_and_mesh(client, get_shape_id, models_directory):
    url, path = f"/api/shapes/{get_shape_id('table/0.stl')}", models_directory / "table/0.stl"
    shape = client.get(url).json()
    assert (shape["paths"], shape["triangles"]) == ([str(path)], 60)
    assert Image.open(io.BytesIO(client.get(f"{url}/thumbnail").content)).format == "PNG"
    assert (
        parse_mesh(client.get(f"{url}/mesh").content, "ply").digest() == parse_mesh(path.read_bytes(), "stl").digest()
    )


def test_status_matches_the_cli_and_health_check_succeeds(client, cli):
    assert client.get("/api/status").json() == cli.run_json("status")
    assert client.get("/healthz").json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("url", "status_code", "error_code", "message"),
    [
        ("/api/shapes/99", 404, "not_found", "no shape with id 99"),
        ("/api/shapes/99/similar", 404, "not_found", "no shape with id 99"),
        ("/api/shapes/99/mesh", 404, "not_found", "no shape with id 99"),
        ("/api/unknown", 404, "not_found", "Not Found"),
        ("/api/generators/preview", 405, "method_not_allowed", "Method Not Allowed"),
        (f"/api/shapes/{10**30}", 422, "invalid_request", "shape_id"),
        ("/api/shapes/1/mesh?format=doc", 422, "invalid_request", "'ply' or 'stl'"),
        ("/api/shapes/1/similar?limit=0", 422, "invalid_request", "limit"),
        ("/api/shapes/1/similar?method=magic", 422, "invalid_request", "Choose from auto, cells"),
        ("/api/shapes/1/similar?format=doc", 422, "invalid_request", "Choose from stl"),
        ("/api/shapes/1/similar?folder=%00", 422, "invalid_request", "NUL"),
        ("/api/shapes/1/similar?min_size=2&max_size=1", 422, "invalid_request", "must not exceed max_size"),
        ("/api/shapes?min_size=nan", 422, "invalid_request", "min_size must be a length"),
        ("/api/shapes/1/similar?hole=4", 422, "unknown_parameter", "no query parameter 'hole'. Choose from"),
        ("/api/status?verbose=1", 422, "unknown_parameter", "takes none"),
        ("/api/shapes?holes=4&holes=5", 422, "repeated_parameter", "holes takes only one value"),
        ("/api/shapes?folder=~%00", 422, "invalid_request", "NUL"),
        ("/api/duplicates?prefer=~%00", 422, "invalid_request", "NUL"),
        ("/api/duplicates?relation=similar", 422, "invalid_request", "relation"),
    ],
)
def test_error_body_has_detail_and_code(client, url, status_code, error_code, message):
    response = client.get(url)
    assert (response.status_code, response.json()["code"]) == (status_code, error_code)
    assert message in response.json()["detail"]


def test_unhandled_exception_is_a_500_that_hides_its_message(library, monkeypatch):
    def raise_error():
        raise RuntimeError("secret")

    monkeypatch.setattr(library.database, "check_connection", raise_error)
    with TestClient(create_app(library), raise_server_exceptions=False) as client:
        response = client.get("/healthz")
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert "secret" not in response.text


def test_missing_invalid_and_oversized_uploads_are_rejected(client, monkeypatch):
    assert "from 1 to 100 examples" in client.post("/api/search").json()["detail"]
    files = {"file": ("part.stl", bytes(2000))}
    assert "Cannot read part.stl" in client.post("/api/search", files=files).json()["detail"]
    response = client.post("/api/search", content=b"x", headers={"content-type": "multipart/form-data"})
    assert (response.status_code, response.json()["code"]) == (400, "malformed_body")

    monkeypatch.setattr(queue_middleware, "MAX_UPLOAD_BYTES", 1000)
    monkeypatch.setattr(queue_middleware, "MAX_JSON_BYTES", 1000)
    chunks, headers = iter([b"x=" + b"1" * 2000]), {"content-type": "application/x-www-form-urlencoded"}
    for response in (
        client.post("/api/search", files=files),
        client.post("/api/search", content=chunks, headers=headers),
    ):
        assert (response.status_code, response.json()["code"]) == (413, "body_too_large")


def test_a_filter_in_the_form_is_refused_instead_of_ignored(client):
    response = client.post("/api/search?id=1", files={"holes": (None, "4")})
    assert (response.status_code, response.json()["code"]) == (422, "unknown_parameter")
