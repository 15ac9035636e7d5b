"""Backward compatibility with the libraries and the output of each release, which make_fixture.py records."""

import json
import lzma
from pathlib import Path

import pytest

from compatibility.dumps import FIXTURE_DIRECTORY, dump_schema, load_release_dump
from compatibility.make_fixture import write_models
from support import open_library

RELEASES = ["0.1.0", "0.2.0"]
# A later release may rank differently, but these commands only print stored data.
STORED_OUTPUTS = ["status", "class list", "concept list"]


def load_snapshot(release):
    return json.loads((FIXTURE_DIRECTORY / release / "snapshot.json").read_text())


def assert_extends(actual, expected, location="", compare_values=True):
    """`actual` has every field of `expected`, with the same value or, unless `compare_values`, the same type."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), location
        for key, value in expected.items():
            assert_extends(actual[key], value, f"{location}.{key}", compare_values)
    elif isinstance(expected, list):
        assert len(actual) == len(expected) or not compare_values, location
        for actual_item, expected_item in zip(actual, expected, strict=False):
            assert_extends(actual_item, expected_item, f"{location}[]", compare_values)
    elif compare_values:
        assert actual == pytest.approx(expected), location
    else:
        assert None in (actual, expected) or type(actual) is type(expected), location


@pytest.fixture(scope="module", params=["0.1.0/library.sql.xz", "0.2.0/library.sql.xz", "0.2.0/library.backup.xz"])
def upgraded(request, create_superuser_database, create_cli, tmp_path_factory):
    """A released library opened by this release: its database, a CLI for it, and the release's snapshot."""
    database, release = create_superuser_database(), Path(request.param).parent.name
    cli = create_cli(SHAPEDEX_DATABASE_URL=database.url)
    if "backup" in request.param:
        backup = tmp_path_factory.mktemp("release") / "library.backup"
        backup.write_bytes(lzma.decompress((FIXTURE_DIRECTORY / request.param).read_bytes()))
        cli.run_json("db", "restore", backup, "--own")
    else:
        load_release_dump(database, release)
        assert cli.run_json("db", "upgrade") == {"upgraded": True}
    return database, cli, load_snapshot(release)


@pytest.fixture(scope="module")
def fresh_schema_dump(create_superuser_database):
    database = create_superuser_database()
    database.upgrade()
    return dump_schema(database)


def test_upgraded_schema_equals_a_fresh_one(upgraded, fresh_schema_dump):
    database, _, _ = upgraded
    assert dump_schema(database) == fresh_schema_dump


def test_files_shapes_classes_and_user_views_are_preserved(upgraded):
    _, cli, snapshot = upgraded
    assert_extends(cli.run_json("sql", "SELECT * FROM shapedex.library ORDER BY path")["rows"], snapshot["library"])
    assert cli.run_json("sql", "SELECT count(*) FROM public.large_files")["rows"] == [{"count": 4}]
    for line in STORED_OUTPUTS:
        assert_extends(cli.run_json(*line.split()), snapshot["commands"][line], line)


def test_commands_keep_their_fields_and_ids(upgraded):
    _, cli, snapshot = upgraded
    for line in snapshot["commands"].keys() - STORED_OUTPUTS:
        actual, expected = cli.run_json(*line.split()), snapshot["commands"][line]
        assert_extends(actual, expected, line, compare_values=False)
        if "results" in expected:
            assert actual["results"][0]["id"] == expected["results"][0]["id"], line
        assert list_group_members(actual) == list_group_members(expected)


def list_group_members(report):
    return {
        group["id"]: [(member["id"], member["path"], member["relation"]) for member in group["members"]]
        for group in report.get("groups", [])
    }


def test_the_first_ingest_after_an_upgrade_keeps_the_ids(upgraded, create_superuser_database, create_cli, tmp_path):
    """The fixture's directory does not exist here, so this is also a library whose files have moved."""
    database, _, snapshot = upgraded
    cli = create_cli(SHAPEDEX_DATABASE_URL=create_superuser_database(database).url)
    write_models(tmp_path)
    assert cli.run_json("ingest", tmp_path)["moved"] == len(snapshot["library"])
    expected = [
        {"shape_id": row["shape_id"], "path": row["path"].replace("/models", str(tmp_path))}
        for row in snapshot["library"]
    ]
    assert cli.run_json("sql", "SELECT shape_id, path FROM shapedex.library ORDER BY path")["rows"] == expected
    assert cli.run_json("duplicates")["wasted_bytes"] == snapshot["commands"]["duplicates"]["wasted_bytes"]


def test_reindex_after_an_upgrade_reuses_the_descriptor_configs_and_adds_new_ones(upgraded, create_superuser_database):
    """A stored configuration that did not match, such as the multi-view one, would have every value recomputed."""
    template, _, snapshot = upgraded
    database = create_superuser_database(template)
    with open_library(database) as library, database.connect() as connection:
        query = "SELECT id, descriptor, parameters FROM descriptor_config ORDER BY id"
        expected = connection.execute(query).fetchall()
        assert "learned" in [row.descriptor for row in expected]
        library.reindex()
        *reused, added = connection.execute(query).fetchall()
        assert (reused, added.descriptor) == (expected, "edges")
        assert library.search(snapshot["library"][0]["shape_id"], method="edges")
        embedding_status = library.status().learned
    assert (embedding_status.shapes, embedding_status.missing) == (snapshot["commands"]["status"]["shapes"], 0)


def test_routes_keep_their_fields(upgraded, create_client):
    database, _, snapshot = upgraded
    with create_client(database) as client:
        for route, expected in snapshot["routes"].items():
            assert_extends(client.get(route).json(), expected, route, compare_values="shapes?" in route)


def list_operation_fields(description):
    """Return each operation's parameters and nested body fields as dotted names, and the required subset."""
    fields, required = set(), set()

    def visit(node, name, references=()):
        fields.add(name)
        if reference := node.get("$ref"):
            if reference not in references:
                visit(
                    description["components"]["schemas"][reference.rpartition("/")[2]], name, (*references, reference)
                )
            return
        if " request" in name:
            required.update(f"{name}.{key}" for key in node.get("required", []))
        for key, child in node.get("properties", {}).items():
            visit(child, f"{name}.{key}", references)
        for child in [*node.get("anyOf", []), *filter(None, [node.get("items")])]:
            visit(child, name, references)

    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            for parameter in operation.get("parameters", []):
                fields.add(name := f"{method} {path}?{parameter['name']}")
                required.update([name] if parameter["required"] else [])
            for label, body in {"request": operation.get("requestBody", {}), **operation["responses"]}.items():
                for media_type, content in body.get("content", {}).items():
                    visit(content.get("schema", {}), f"{method} {path} {label} {media_type}")
    return fields, required


@pytest.mark.parametrize("release", RELEASES)
def test_openapi_keeps_every_field_and_requires_no_new_field(release, client):
    released_fields, released_required = list_operation_fields(load_snapshot(release)["openapi"])
    fields, required = list_operation_fields(client.get("/openapi.json").json())
    assert "get /api/duplicates 200 application/json.groups.members.wasted_bytes" in released_fields
    assert released_fields - fields == set()
    released_operations = {tuple(name.partition("?")[0].split()[:2]) for name in released_fields}
    newly_required = required - released_required
    assert [name for name in newly_required if tuple(name.partition("?")[0].split()[:2]) in released_operations] == []
