import subprocess
import sys

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from models import build_model
from shapedex.errors import InvalidRequestError, ParseError
from shapedex.geometry.conversion import to_mesh
from shapedex.geometry.mesh import MAX_TRIANGLES
from shapedex.io.formats.parsing import parse_mesh

VERTICES = np.array([[0, 0, 0], [4, 0, 0], [0, 3, 0], [0, 0, 2]])
FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])


def parse_as_obj(vertices, faces):
    lines = [f"v {x} {y} {z}\n" for x, y, z in vertices.tolist()]
    lines += [f"f {' '.join(map(str, face))}\n" for face in (faces + 1).tolist()]
    return parse_mesh("".join(lines).encode(), "obj")


@given(st.integers(0, 2**32 - 1), st.sampled_from([3, 4]), st.sampled_from([0, 5e6]), st.sampled_from("CF"))
def test_arrays_match_obj_file_and_are_not_modified(seed, corner_count, offset, memory_order):
    rng = np.random.default_rng(seed)
    vertices = np.array(rng.normal(size=(12, 3)) + offset, order=memory_order)
    # Random indices include concave, self-intersecting and degenerate faces.
    faces = np.array(rng.integers(12, size=(30, corner_count)), order=memory_order)
    vertices.flags.writeable = faces.flags.writeable = False
    mesh, expected = to_mesh((vertices, faces)), parse_as_obj(vertices, faces)
    assert (mesh.digest(), mesh.dropped) == (expected.digest(), expected.dropped)
    assert to_mesh([vertices.tolist(), faces.tolist()]).digest() == expected.digest()
    assert to_mesh(mesh.to_trimesh()).digest() == expected.digest()


@pytest.mark.parametrize("vertex_dtype", [np.uint8, np.int64, np.float16, np.float32, ">f8"])
@pytest.mark.parametrize("face_dtype", [np.int8, np.uint64, ">i4"])
def test_digest_is_independent_of_dtype(vertex_dtype, face_dtype):
    mesh = to_mesh((VERTICES.astype(vertex_dtype), FACES.astype(face_dtype)))
    assert mesh.digest() == parse_as_obj(VERTICES, FACES).digest()


@pytest.mark.parametrize("file_format", ["stl", "ply", "glb"])
def test_trimesh_matches_exported_file(file_format):
    source = build_model("table", 0)
    original_hash = hash(source)
    mesh = to_mesh(source)
    assert hash(source) == original_hash
    assert mesh.digest() == parse_mesh(source.export(file_type=file_format), file_format).digest()


def test_scene_instances_match_exported_file():
    scene = trimesh.Scene()
    parent_transform = trimesh.transformations.scale_and_translate([1, 2, -1], [10, 0, 0])
    scene.add_geometry(trimesh.Trimesh(VERTICES, FACES), "parent", "part", transform=parent_transform)
    scene.graph.update("child", "parent", translation=[0, 8, 0], geometry="part")
    scene.add_geometry(trimesh.load_path([[0, 0, 0], [50, 50, 50]]))
    mesh = to_mesh(scene)
    assert len(mesh.faces) == 2 * len(FACES)
    assert mesh.extents.tolist() == [4, 22, 2]
    assert mesh.digest() == parse_mesh(scene.export(file_type="glb"), "glb").digest()
    np.testing.assert_array_equal(scene.geometry["part"].vertices, VERTICES)


def test_point_clouds_match_xyz_file():
    expected = parse_mesh("".join(f"{x} {y} {z}\n" for x, y, z in VERTICES).encode(), "xyz")
    cloud = expected.to_trimesh()
    assert isinstance(cloud, trimesh.PointCloud)
    for value in (VERTICES, VERTICES.tolist(), (VERTICES, []), cloud, trimesh.Scene(cloud)):
        assert to_mesh(value).digest() == expected.digest()


def test_to_trimesh_copies_arrays_in_order():
    mesh = to_mesh((VERTICES, FACES))
    converted = mesh.to_trimesh()
    np.testing.assert_array_equal(converted.vertices, mesh.vertices)
    np.testing.assert_array_equal(converted.faces, mesh.faces)
    assert not np.shares_memory(converted.vertices, mesh.vertices)


def test_up_axis_is_validated_and_stored():
    assert (to_mesh(VERTICES).up_axis, to_mesh(VERTICES, up_axis="z").up_axis) == ("y", "z")
    with pytest.raises(InvalidRequestError, match="up_axis must be 'y' or 'z', not 'x'"):
        to_mesh(VERTICES, up_axis="x")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "value must be .* not NoneType"),
        ("part.stl", "value must be .* not str"),
        (np.zeros((5, 2)), r"points must have shape \(n, 3\), not \(5, 2\)"),
        ((VERTICES.ravel(), FACES), r"vertices must have shape \(n, 3\), not \(12,\)"),
        ((VERTICES * 1j, FACES), r"vertices with shape \(4, 3\) must have a real dtype, not complex128"),
        ((VERTICES, FACES[:, :2]), r"faces must have shape \(m, 3\) or \(m, 4\), not \(4, 2\)"),
        ((VERTICES, None), r"faces must have shape .* not \(\)"),
        ((VERTICES, [[0, 1, 2], [0, 1]]), "faces must be a rectangular array"),
        ((VERTICES, FACES * 1.0), r"faces with shape \(4, 3\) must have an integer dtype, not float64"),
        ((VERTICES, FACES + 1), r"faces with shape \(4, 3\): a face refers to a vertex"),
        ((VERTICES, [[0, 1, 2, -1]]), r"faces with shape \(1, 4\): a face refers to a vertex"),
        ((VERTICES * np.nan, FACES), r"vertices with shape \(4, 3\).*NaN"),
        ((VERTICES + np.inf, [[0, 1, 2, 3]]), r"vertices with shape \(4, 3\).*infinite"),
        (VERTICES * 1e20, r"points with shape \(4, 3\).*the limit is"),
        ((VERTICES, [[0, 1, 1]]), "zero area"),
        ((VERTICES, [[0, 0, 0, 0]]), "zero area"),
        ([], r"points with shape \(0, 3\).*no geometry"),
        (trimesh.Trimesh(), "no geometry"),
        (trimesh.Scene(), "no geometry"),
        (np.broadcast_to(0, (MAX_TRIANGLES + 1, 3)), "30,000,001 points; the limit is"),
        ((VERTICES, np.broadcast_to(0, (MAX_TRIANGLES // 2 + 1, 4))), "30,000,002 triangles; the limit is"),
    ],
)
def test_invalid_input_raises_parse_error(value, message):
    with pytest.raises(ParseError, match=message):
        to_mesh(value)


def test_array_input_does_not_import_trimesh():
    script = (
        "import sys; from shapedex.geometry.conversion import to_mesh;"
        f"to_mesh({VERTICES.tolist()}); assert 'trimesh' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
