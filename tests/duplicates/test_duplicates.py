import csv
import io
import os
import shutil
from pathlib import Path

import pytest

from duplicates.meshes import MIRROR_X, create_chiral_mesh, create_smooth_mesh, decimate_mesh, transform_mesh
from models import save_mesh
from shapedex.constants import MILLIMETRES_PER_UNIT
from shapedex.duplicates import groups
from shapedex.duplicates.relations import RELATIONS, SCALE_TOLERANCE
from shapedex.duplicates.report import find_duplicates
from shapedex.errors import InvalidRequestError
from shapedex.ingest.runs import ingest


def list_group_relations(connection):
    return sorted(
        [(Path(member.path).name, member.relation) for member in group.members]
        for group in find_duplicates(connection).groups
    )


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("duplicates")


@pytest.fixture(scope="module")
def template(create_database, indexed_template, input_directory):
    """The finest meshes are ingested last, so the existing groups must be rebuilt."""
    database = create_database(indexed_template)
    save_mesh(transform_mesh(create_chiral_mesh(), 1), input_directory / "rotated.obj")
    save_mesh(transform_mesh(create_chiral_mesh(), 2, 25.4), input_directory / "inches.stl")
    save_mesh(transform_mesh(create_chiral_mesh(), 3, MIRROR_X), input_directory / "left.ply")
    save_mesh(decimate_mesh(create_smooth_mesh(), 0.9), input_directory / "coarse.stl")
    save_mesh(decimate_mesh(create_smooth_mesh(), 0.8), input_directory / "=1+1;=2.stl")
    ingest(database, [input_directory])
    shutil.copy(save_mesh(create_chiral_mesh().subdivide(), input_directory / "a.stl"), input_directory / "a (1).stl")
    os.link(save_mesh(create_smooth_mesh(), input_directory / "b.stl"), input_directory / "hard link.stl")
    (input_directory / "soft link.stl").symlink_to("b.stl")
    ingest(database, [input_directory])
    return database


@pytest.fixture
def indexed_database(create_database, template):
    return create_database(template)


def test_each_member_has_its_relation_to_the_first(connection):
    chiral_group, smooth_group = list_group_relations(connection)
    assert chiral_group[:2] == [("a.stl", "first"), ("a (1).stl", "identical")]
    assert sorted(chiral_group[2:]) == [("inches.stl", "scaled"), ("left.ply", "mirrored"), ("rotated.obj", "same")]
    assert (smooth_group[0], sorted(smooth_group[1:])) == (
        ("b.stl", "first"),
        [("=1+1;=2.stl", "near"), ("coarse.stl", "near")],
    )
    assert groups.list_chained_shapes(connection) == groups.list_unexamined_shapes(connection) == []


def test_group_is_removed_when_its_duplicates_are_forgotten(library, connection, input_directory):
    for name in ("a.stl", "a (1).stl", "inches.stl", "left.ply"):
        library.forget(input_directory / name)
    assert [group[0] for group in list_group_relations(connection)] == [("b.stl", "first")]


def test_first_candidate_of_each_exact_duplicate_is_its_representative(connection):
    members = connection.execute(
        "SELECT shape_id, representative_id FROM verified_duplicate WHERE relation <> 'near'"
    ).fetchall()
    assert len(members) == 3
    for shape_id, representative_id in members:
        assert groups.list_candidates(connection, shape_id, False)[0] == representative_id


def test_sql_constants_equal_python_constants(connection):
    rows = connection.execute(
        "SELECT unit, get_millimetres_per_unit(unit) FROM unnest(%s::text[]) AS unit", [list(MILLIMETRES_PER_UNIT)]
    )
    assert dict(rows.fetchall()) == MILLIMETRES_PER_UNIT
    assert connection.execute("SELECT get_scale_tolerance()").fetchone()[0] == SCALE_TOLERANCE
    assert {row.relation for row in connection.execute("SELECT relation FROM duplicates")} == {"first", *RELATIONS}


def test_report_filters_and_paginates_groups(connection):
    report = find_duplicates(connection)
    assert [group.wasted_bytes > 0 for group in report.groups] == [True, False]
    assert find_duplicates(connection, RELATIONS) == find_duplicates(connection, []) == report
    for offset in range(3):
        page = find_duplicates(connection, limit=1, offset=offset)
        assert page.groups == report.groups[offset : offset + 1]
        assert (page.group_count, page.wasted_bytes) == (2, report.wasted_bytes)
    with pytest.raises(InvalidRequestError, match="no relation 'similar'"):
        find_duplicates(connection, ["similar"])


def test_cli_http_and_sql_reports_are_equal(cli, client, connection, input_directory):
    report = cli.run_json("duplicates")
    assert report == client.get("/api/duplicates").json()
    members = [member for group in report["groups"] for member in group["members"]]
    sql_rows = connection.execute("SELECT path, relation, action, reason FROM shapedex.duplicates").fetchall()
    assert sorted(sql_rows) == sorted(
        (member["path"], member["relation"], member["action"], member["reason"]) for member in members
    )
    assert report["wasted_bytes"] == (input_directory / "a (1).stl").stat().st_size
    assert "inches against millimetres" in cli.run("duplicates", "--relation", "scaled").stdout
    text = cli.run("duplicates", "--csv").stdout
    assert len(list(csv.DictReader(io.StringIO(text)))) == len(members)
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


def test_compare_reports_relation_scale_and_unit_note(cli, client, get_shape_id, input_directory):
    comparison = cli.run_json("compare", input_directory / "rotated.obj", input_directory / "inches.stl")
    assert (comparison["relation"], round(comparison["scale"], 3), comparison["note"]) == (
        "scaled",
        25.4,
        "inches against millimetres",
    )
    ring_ids = get_shape_id("ring/0.stl"), get_shape_id("ring/2.stl")
    url = "/api/shapes/{}/compare/{}".format(*ring_ids)
    comparison = client.get(url).json()
    assert comparison["relation"] == "different"
    assert comparison["differences"][0].keys() == {"kind", "position", "size", "axes", "depth", "volume"}
    url = "/api/shapes/{0}/compare/{0}".format(*ring_ids)
    assert client.get(f"{url}/picture").content.startswith(b"\x89PNG")
    assert client.get(f"{url}/mesh", params={"format": "glb"}).content.startswith(b"glTF")
    assert client.get(f"{url}/mesh", params={"format": "stl"}).status_code == 422


def test_fold_returns_one_result_per_group_up_to_the_limit(client, input_directory):
    upload = {"file": ("a.stl", (input_directory / "a.stl").read_bytes())}
    unfolded, folded = (
        client.post(f"/api/search?limit=4&fold={fold}", files=upload).json()["results"] for fold in (0, 1)
    )
    assert len(folded) == 4
    assert [folded[0]["id"]] + [hit["id"] for hit in folded[0]["copies"]] == [hit["id"] for hit in unfolded]
