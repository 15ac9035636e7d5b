"""The volume of a mesh: right, or None."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from cad.machine_parts import create_box, create_cylinder, get_arrays
from shapedex.cad.measure import measure_mesh
from shapedex.cad.rays import cast_rays
from shapedex.geometry.conversion import to_mesh


def create_cube(side, offset=(0, 0, 0), is_inverted=False):
    cube = trimesh.creation.box([side] * 3).apply_translation(offset)
    return cube.vertices, cube.faces[:, ::-1] if is_inverted else cube.faces


def measure_parts(*parts):
    """Measure the concatenation of the (vertices, faces) `parts` in an oblique pose."""
    mesh = trimesh.util.concatenate([trimesh.Trimesh(*part, process=False) for part in parts])
    return measure_mesh(to_mesh((Rotation.random(rng=1).apply(np.array(mesh.vertices)), mesh.faces)))


CASES = {
    "inside out": ([create_cube(10, is_inverted=True)], 1000),
    "cavity": ([create_cube(10), create_cube(5, is_inverted=True)], 875),
    "inside out with a cavity": ([create_cube(10, is_inverted=True), create_cube(5)], 875),
    "body in a cavity": ([create_cube(10), create_cube(8, is_inverted=True), create_cube(5)], 613),
    "tiny cavity": ([create_cube(10), create_cube(0.01, is_inverted=True)], 1000),
    "two bodies, one mirrored": ([create_cube(10), create_cube(5, (20, 0, 0), is_inverted=True)], 1125),
    "distant bodies": ([create_cube(1), create_cube(1, (300, 200, 100))], 2),
    "shared edge": ([create_cube(10), create_cube(10, (10, 10, 0))], 2000),
    "shared face": ([create_cube(10), create_cube(10, (10, 0, 0))], 2000),
    "touching faces": ([create_cube(10), create_cube(4, (7, 1, 1))], 1064),
    "overlap": ([create_cube(10), create_cube(10, (5, 5, 5))], 1875),
    "flush overlap": ([create_cube(10), create_cube(10, (3, 0, 0))], 1300),
    "threefold overlap": ([create_cube(10, (x, 0, 0)) for x in (0, 1, 2)], 1200),
}


@pytest.mark.parametrize("name", CASES)
def test_volume_of_several_shells(name):
    parts, expected = CASES[name]
    assert measure_parts(*parts).volume == pytest.approx(expected, rel=1e-3)


def test_a_cavity_with_mixed_winding():
    parts = [create_cube(10), create_cube(5)]
    mixed = [(vertices, np.where(np.arange(12)[:, None] % 2, faces, faces[:, ::-1])) for vertices, faces in parts]
    assert measure_parts(*mixed).volume == pytest.approx(875)


def test_an_enclosed_shell_that_faces_outwards_is_ambiguous():
    assert measure_parts(create_cube(10), create_cube(5)).volume is None


def test_open_and_double_sided_surfaces_have_no_volume():
    vertices, faces = create_cube(10)
    assert measure_parts((vertices, faces[1:])).volume is None
    assert measure_parts((vertices, faces), (vertices, faces[:, ::-1])).volume is None
    assert measure_parts((vertices, faces[:1]), (vertices, faces[:1, ::-1])).volume is None
    sphere = trimesh.creation.icosphere(4)
    assert measure_parts((sphere.vertices, sphere.faces[1:])).volume is None


@pytest.mark.parametrize("defect", ["T-junctions", "unwelded", "unwelded with mixed winding"])
def test_cracks_change_neither_the_volume_nor_the_holes(defect):
    solid, rng = create_box(30, 20, 5) - create_cylinder(6, -1, 6, 24), np.random.default_rng(0)
    vertices, faces = get_arrays(solid)
    triangles = vertices[faces]
    if defect == "T-junctions":
        is_split = rng.random(len(faces)) < 0.3
        a, b, c = triangles[is_split].transpose(1, 0, 2)
        point = 0.7 * a + 0.3 * b
        triangles = np.concatenate([triangles[~is_split], np.stack([a, point, c], 1), np.stack([point, b, c], 1)])
    else:
        triangles += rng.uniform(-1e-4, 1e-4, triangles.shape)
    if defect == "unwelded with mixed winding":
        triangles[::3] = triangles[::3, ::-1]
    measurements = measure_parts((triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3)))
    assert measurements.volume == pytest.approx(solid.volume(), rel=1e-3)
    assert [(hole.diameter, hole.through) for hole in measurements.holes] == [(pytest.approx(6, rel=1e-3), True)]


def test_a_seam_between_two_tessellations_of_a_circle_is_closed():
    (side_vertices, side_faces), (cap_vertices, cap_faces) = (
        get_arrays(create_cylinder(10, 0, 20, n)) for n in (48, 37)
    )
    side = side_vertices, side_faces[np.ptp(side_vertices[side_faces, 2], axis=1) > 0]
    caps = cap_vertices, cap_faces[np.ptp(cap_vertices[cap_faces, 2], axis=1) == 0]
    assert measure_parts(side, caps).volume == pytest.approx(500 * np.pi, rel=0.005)


def test_ray_crossings_equal_a_barycentric_test():
    triangles = np.random.default_rng(0).uniform(0, 12, (20, 3, 3))
    expected = []
    for y, x, face in np.ndindex(12, 12, len(triangles)):
        weights = np.linalg.solve(np.vstack([triangles[face, :, :2].T, np.ones(3)]), [x, y, 1])
        if (weights > 0).all():
            expected.append((y, x, weights @ triangles[face, :, 2], face))
    crossings = cast_rays(triangles.reshape(-1, 3), np.arange(60, dtype=np.int32).reshape(-1, 3))
    assert np.column_stack([crossings.depths, crossings.faces]) == pytest.approx(np.array(sorted(expected))[:, 2:])
    assert (crossings.directions == -np.sign(trimesh.triangles.cross(triangles)[crossings.faces, 2])).all()
