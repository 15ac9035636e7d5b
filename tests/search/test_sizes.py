"""Units, measurements, their filters and real size in the ranking, through every interface."""

import io
from itertools import permutations

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from manifold3d import Manifold
from psycopg.types.json import Jsonb
from scipy.spatial.transform import Rotation

from models import save_mesh
from shapedex import Filter, InvalidRequestError, UnavailableError, Upload
from shapedex.ingest import tasks
from support import open_library


def build_bracket(scale=1, diameters=(5, 5, 5, 5)):
    """A 40 x 40 x 20 mm angle, with a hole for each of `diameters` in one leg."""
    solid = Manifold.cube([40, 20, 4]) + Manifold.cube([4, 20, 40])
    for diameter, position in zip(diameters, [(14, 5), (14, 15), (32, 5), (32, 15), (23, 10)], strict=False):
        solid -= Manifold.cylinder(6, diameter / 2, quality=24).translate([*position, -1])
    mesh = solid.scale([scale] * 3).to_mesh64()
    return trimesh.Trimesh(mesh.vert_properties, mesh.tri_verts)


def rotate_mesh(mesh, seed):
    return trimesh.Trimesh(Rotation.random(rng=seed).apply(np.array(mesh.vertices)), mesh.faces)


@pytest.fixture(scope="module")
def parts_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parts")
    open_bracket = build_bracket(3)
    open_bracket.update_faces(open_bracket.face_normals[:, 0] > -0.999)
    meshes = {
        "double.stl": build_bracket(2),
        "half.stl": build_bracket(0.5),
        "tilted.stl": rotate_mesh(build_bracket(), 1),
        "five.stl": build_bracket(diameters=(5, 5, 5, 5, 3)),
        "plain.glb": build_bracket(0.001, ()),
        "open.stl": open_bracket,
        "cloud.ply": trimesh.PointCloud(build_bracket(7).vertices),
        "inches/small holes.stl": build_bracket(1 / 25.4, (3, 3)),
        # These two have the same coordinates, and therefore share a shape.
        "block.stl": trimesh.creation.box([20, 12, 7]),
        "a building.glb": trimesh.creation.box([20, 12, 7]),
    }
    for name, mesh in meshes.items():
        save_mesh(mesh, directory / name)
    return directory


@pytest.fixture(scope="module")
def parts_template(create_database, indexed_template, parts_directory):
    database = create_database(indexed_template)
    with open_library(database) as library:
        library.roots.add(parts_directory / "inches", unit="in")
        assert library.ingest(parts_directory).added == 10
    return database


@pytest.fixture(scope="module")
def parts_database(create_database, parts_template):
    """Tests do not modify it."""
    return create_database(parts_template)


@pytest.fixture(scope="module")
def parts(parts_database):
    with open_library(parts_database) as library:
        yield library


def list_names(shapes):
    return [shape.paths[0].rpartition("/")[2].partition(".")[0] for shape in shapes]


def get_shape(library, name):
    [shape] = [shape for shape in library.shapes.list() if list_names([shape]) == [name]]
    return library.shapes.get(shape)


@pytest.mark.parametrize(
    ("name", "unit", "diameters"), [("tilted", None, [5] * 4), ("plain", "mm", []), ("small holes", "mm", [3, 3])]
)
def test_lengths_are_in_millimetres_whatever_the_pose_format_or_root(parts, name, unit, diameters):
    shape, expected = get_shape(parts, name), build_bracket(diameters=diameters)
    for actual in (shape, parts.inspect(shape.paths[0])):
        assert actual.unit == unit
        assert actual.dimensions == pytest.approx([40, 40, 20], rel=1e-4)
        assert (actual.volume, actual.area) == pytest.approx((expected.volume, expected.area), rel=1e-4)
        assert [(hole.diameter, hole.depth) for hole in actual.holes] == [
            pytest.approx((diameter, 4), rel=1e-3) for diameter in diameters
        ]
    assert parts.shapes.get_mesh(shape).extents == pytest.approx(shape.extents)
    assert parts.compare(build_bracket(diameters=diameters), shape.paths[0]).relation == "same"


def test_views_have_a_row_for_each_file_in_millimetres(parts_database):
    with parts_database.connect() as connection:
        query = """SELECT size, length, height, hole_count FROM library JOIN measurements USING (file_id, path)
                   WHERE path ~ 'block|building|small' ORDER BY path"""
        rows = connection.execute(query).fetchall()
        assert np.array(rows) == pytest.approx(np.array([[2e4, 2e4, 7e3, 0], [20, 20, 7, 0], [40, 40, 20, 2]]))
        query = "SELECT diameter, depth, through::integer, position[1] FROM holes WHERE path ~ 'small'"
        assert np.array(connection.execute(query).fetchall()) == pytest.approx(np.array([[3, 4, 1, 14]] * 2), 1e-3)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"dimensions": "20x40x40"}, {"tilted", "five", "plain", "small holes"}),
        ({"dimensions": "1.6 x 1.6 x 0.8 in", "holes": 0}, {"plain"}),
        ({"dimensions": [42, 40, 20]}, set()),
        ({"dimensions": [42, 40, 20], "tolerance": "5%", "min_holes": 4}, {"tilted", "five"}),
        ({"dimensions": [22, 20, 10], "tolerance": "2mm"}, {"half"}),
        ({"dimensions": "20x7"}, {"block"}),
        ({"dimensions": "12x7"}, {"block"}),
        ({"dimensions": "12m"}, {"a building"}),
        ({"min_size": "4cm", "max_size": 40}, {"tilted", "five", "plain", "small holes"}),
        ({"min_size": "1m"}, {"a building"}),
        ({"min_volume": "6cm3", "max_volume": "1l"}, {"plain", "small holes", "double"}),
        ({"holes": 0, "max_size": "1m"}, {"plain", "block"}),
        ({"holes": 4}, {"tilted", "half", "double", "open"}),
        ({"holes": 4, "hole_diameter": 5}, {"tilted", "five"}),
        ({"hole_diameter": "0.3cm"}, {"five", "small holes"}),
        ({"hole_diameter": 3, "max_holes": 1}, {"five"}),
        ({"hole_diameter": 3, "holes": 0, "dimensions": "40x40x20"}, {"tilted", "plain"}),
        ({"hole_diameter": 9, "tolerance": "15%"}, {"double"}),
        ({"hole_diameter": 9, "hole_tolerance": 0.5}, set()),
    ],
)
def test_filters_select_the_same_shapes_in_searches_and_listings(parts, parts_directory, conditions, expected):
    shape_filter = Filter(folder=parts_directory, **conditions)
    assert set(list_names(parts.shapes.list(filter=shape_filter))) == expected
    hits = parts.search(1, filter=shape_filter)
    assert set(list_names(hits)) == expected
    assert all(len(hit.paths) == 1 for hit in hits)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [(0.55, ["half", "tilted", "double"]), (1.2, ["tilted", "double", "half"]), (5, ["double", "tilted", "half"])],
)
def test_equal_shapes_are_ordered_by_closeness_of_size(parts, scale, expected):
    assert list_names(parts.search(build_bracket(scale), limit=3)) == expected


def test_same_size_prefers_a_similar_shape_of_that_size_to_an_equal_one_of_another(parts, parts_directory):
    query = rotate_mesh(build_bracket(), 2)
    upload = Upload("query.glb", query.copy().apply_scale(0.001).export(file_type="glb"))
    loaded = trimesh.load_mesh(io.BytesIO(upload.data), "glb")
    for value in (query, upload, loaded):
        names = list_names(parts.search(value, same_size=True, limit=4))
        assert (names[0], set(names[1:])) == ("tilted", {"five", "plain", "small holes"})
    [hit] = parts.search(parts_directory / "inches/small holes.stl", same_size=True, limit=1)
    assert (list_names([hit]), hit.score) == (["small holes"], pytest.approx(1, abs=0.01))


def test_a_shape_in_two_units_leads_with_the_file_of_the_query_size(parts, parts_directory):
    [hit] = parts.search(parts_directory / "block.stl", limit=1)
    assert (list_names([hit]), hit.dimensions, hit.relative_sizes) == (["block"], [20, 12, 7], [1, 1000])
    [hit] = parts.search(parts_directory / "a building.glb", limit=1, same_size=True)
    assert (hit.paths, hit.dimensions) == ([str(parts_directory / "a building.glb")], [20_000, 12_000, 7000])


def test_same_size_is_refused_without_a_sized_example(parts):
    with pytest.raises(InvalidRequestError, match="only to a search by example"):
        parts.search("bracket", same_size=True)


def test_measurements_in_text_become_filters(parts):
    result = parts.search("The five, about 42 x 40 x 20 mm with four 5 mm holes")
    assert list_names(result) == ["five"]
    assert (result.understood_as.name, result.understood_as.filter) == (
        "five",
        {"dimensions": [42, 40, 20], "tolerance": "10%", "holes": 4, "hole_diameter": 5},
    )
    result = parts.search("40x40x20 mm, no holes")
    assert (list_names(result), result.understood_as.kind) == (["plain"], "filter")
    assert list_names(parts.search("40x40x20 mm, no holes", filter=Filter(holes=2))) == ["small holes"]
    assert not parts.search("five 400x40x20 mm").hits


def test_numbers_in_a_file_name_do_not_hide_that_file(create_database, parts_template):
    with open_library(database := create_database(parts_template)) as library, database.connect() as connection:
        connection.execute(
            """UPDATE file SET (path, path_terms) = (name, build_path_terms(name))
               FROM (VALUES ('/3 hole punch.stl')) AS renamed (name) WHERE path LIKE '%/half.stl'"""
        )
        result = library.search("3 hole punch")
    assert (list_names(result), result.understood_as.filter) == (["3 hole punch"], {})


def test_interfaces_return_the_same_ranking(parts, parts_database, create_client, create_cli):
    shape_id, options = get_shape(parts, "tilted").id, {"min_holes": 2, "hole_diameter": "0.2in", "tolerance": "50%"}
    hits = parts.search(shape_id, filter=Filter(**options), same_size=True)
    assert list_names(hits) == ["five", "small holes"]
    expected = [(hit.id, hit.score, hit.dimensions) for hit in hits]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    cli = create_cli(SHAPEDEX_DATABASE_URL=parts_database.url)
    with create_client(parts_database) as client:
        bodies = [
            client.get(f"/api/shapes/{shape_id}/similar", params=options | {"same_size": True}).json(),
            cli.run_json("search", shape_id, "--same-size", *flags),
        ]
        understood_as = client.get("/api/search", params={"q": "five with 5 holes"}).json()["understood_as"]
    for body in bodies:
        assert [(hit["id"], hit["score"], hit["dimensions"]) for hit in body["results"]] == expected
    assert understood_as == {"kind": "text", "name": "five", "filter": {"holes": 5}}
    process = cli.run("find", "40x40x20mm with 5 holes")
    assert "Understood as --dimensions 40x40x20 --holes 5." in process.stderr
    assert "40 x 40 x 20 mm" in process.stdout
    with parts_database.open() as connection:
        query = "SELECT * FROM shapedex.search_by_shapes(ARRAY[%s], filter => %s, same_size => true)"
        rows = connection.execute(query, [shape_id, Jsonb(options | {"hole_diameter": 5.08})]).fetchall()
    assert rows == [row[:2] for row in expected]


def test_a_change_of_unit_takes_effect_without_a_scan(create_database, parts_template, parts_directory):
    with open_library(create_database(parts_template)) as library:
        library.roots.add(parts_directory, unit="cm")
        assert list_names(library.shapes.list(filter=Filter(hole_diameter=25))) == ["half"]
        assert get_shape(library, "plain").dimensions == pytest.approx([40, 40, 20])


def test_unmeasured_shapes_are_reported_and_failures_are_retried(create_database, parts_template, monkeypatch):
    with open_library(database := create_database(parts_template)) as library, database.connect() as connection:
        shape = get_shape(library, "double")
        connection.execute("UPDATE measurement SET (version, hole_count) = (0, NULL) WHERE shape_id = %s", [shape.id])
        result = library.search(1, filter=Filter(dimensions="80x80x40"))
        assert (result.hits, [note.code for note in result.notes]) == ([], ["measurements_incomplete"])
        assert library.shapes.get(shape).dimensions is None
        with pytest.raises(UnavailableError, match="needs a measured example"):
            library.search(shape, same_size=True)

        with monkeypatch.context() as patch:
            # This function raises for a mesh's bytes, and a subprocess can import it.
            patch.setattr(tasks, "measure_stored_mesh", float)
            [failure] = library.reindex().failures
        assert (failure.path, "cannot be measured" in failure.error) == (shape.paths[0], True)
        assert (library.status().pending, library.status().failed) == (0, 1)
        assert not library.reindex().failures
        assert library.shapes.get(shape) == shape


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("min_size", "38", 38),
        ("min_size", " 38 MM ", 38),
        ("min_size", "1.5in", 38.1),
        ("min_size", '1-1/2"', 38.1),
        ("min_size", "1½ inches", 38.1),
        ("min_size", "3,8cm", 38),
        ("min_size", "1,234.5", 1234.5),
        ("min_size", "1e3", 1000),
        ("min_size", "50µm", 0.05),
        ("min_size", np.float32(2), 2),
        ("min_volume", "1.2 cm³", 1200),
        ("min_volume", "1in3", 16387.064),
        ("dimensions", "2×4 × 3 cm", (40, 30, 20)),
        ("dimensions", "1in x 30", (30, 25.4)),
        ("dimensions", np.array([1, 2]), (2, 1)),
        ("tolerance", "±2,5 %", "2.5%"),
        ("tolerance", "100%", "100%"),
        ("tolerance", "0.5", 0.5),
    ],
)
def test_quantities_are_parsed_as_people_write_them(name, value, expected):
    assert Filter(**{name: value}).conditions == {name: expected}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("min_size", "38 furlongs", "min_size must be a length such as"),
        ("min_size", "1,000", r"ambiguous\. Write 1000 or 1\.000"),
        ("min_size", "1/0", "must be a length"),
        ("min_size", True, "must be a length"),
        ("min_volume", "5mm", "must be a volume"),
        ("dimensions", "1x2x3x4", "from 1 to 3 lengths"),
        ("dimensions", "40x", "from 1 to 3 lengths"),
        ("dimensions", "40x0", "must be positive"),
        ("tolerance", "-1%", "must not be negative"),
        ("holes", 1.5, "must be an integer"),
    ],
)
def test_invalid_quantities_name_the_parameter(name, value, message):
    with pytest.raises(InvalidRequestError, match=message):
        Filter(**{name: value})


@given(
    sides=st.lists(st.sampled_from([7, 10, 12, 20, 21, 40, 80, 20_000]), min_size=1, max_size=3),
    tolerance=st.sampled_from([0, 1, 10, 30]),
)
def test_dimension_filter_equals_a_search_over_all_assignments_of_sides(parts, parts_database, sides, tolerance):
    with parts_database.connect() as connection:
        rows = connection.execute("SELECT shape_id, length, width, height FROM measurements").fetchall()
    expected = {
        shape_id
        for shape_id, *box in rows
        for chosen in permutations(box, len(sides))
        if np.allclose(chosen, sides, rtol=1e-4, atol=tolerance)
    }
    assert {shape.id for shape in parts.shapes.list(filter=Filter(dimensions=sides, tolerance=tolerance))} == expected
