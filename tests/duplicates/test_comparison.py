import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from trimesh import creation

from duplicates.meshes import MIRROR_X, create_chiral_mesh, create_smooth_mesh, decimate_mesh, transform_mesh
from models import build_model, convert_mesh, transform_randomly
from shapedex.arrays import normalize_vectors
from shapedex.duplicates.comparison.classification import classify_relation
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.geometry.proximity import TriangleBVH


def create_screw(length, sections=48):
    head = creation.cylinder(6.5, 8, sections=6).apply_translation([0, 0, -4])
    return head + creation.cylinder(4, length, sections=sections).apply_translation([0, 0, length / 2])


def classify_pair(first, second):
    return classify_relation(NormalizedMesh(convert_mesh(first)), NormalizedMesh(convert_mesh(second)), exhaustive=True)


def test_bvh_distances_equal_trimesh():
    mesh, points = convert_mesh(build_model("rocket", 0)), np.random.default_rng(0).normal(size=(200, 3))
    expected = trimesh.proximity.closest_point_naive(trimesh.Trimesh(mesh.vertices, mesh.faces), points)[1]
    bvh = TriangleBVH(mesh)
    assert np.linalg.norm(bvh.find_nearest(points)[0] - points, axis=1) == pytest.approx(expected, abs=1e-6)
    assert bvh.find_first_beyond(points, 1.5) == np.flatnonzero(expected > 1.5)[0]


@given(st.integers(0, 10**6))
def test_fingerprint_is_invariant_to_pose_scale_and_subdivision(seed):
    mesh = build_model("table", seed)
    transformed = transform_randomly(mesh.subdivide().apply_scale(MIRROR_X), seed)
    assert NormalizedMesh(convert_mesh(transformed)).compute_fingerprint() == pytest.approx(
        NormalizedMesh(convert_mesh(mesh)).compute_fingerprint(), abs=1e-4
    )


@given(
    st.sampled_from(
        [creation.box(), creation.icosphere(2), creation.torus(2, 1), create_screw(30, 50), create_chiral_mesh()]
    ),
    st.integers(0, 10**6),
)
def test_exact_duplicates_match_for_any_symmetry(mesh, seed):
    assert classify_pair(mesh, transform_mesh(mesh, seed)).relation == "same"
    scaled = classify_pair(mesh, transform_mesh(mesh, seed, 25.4))
    assert (scaled.relation, scaled.scale) == ("scaled", pytest.approx(25.4, rel=1e-5))
    assert scaled.deviation < 1e-5


def test_reflection_is_mirrored_only_if_the_shape_is_chiral():
    assert classify_pair(create_chiral_mesh(), transform_mesh(create_chiral_mesh(), 0, MIRROR_X)).relation == "mirrored"
    assert classify_pair(create_screw(30), transform_mesh(create_screw(30), 0, MIRROR_X)).relation == "same"


def test_retessellated_mesh_is_same():
    assert classify_pair(create_chiral_mesh(), transform_mesh(create_chiral_mesh().subdivide(), 1)).relation == "same"
    assert classify_pair(create_screw(30, 36), transform_mesh(create_screw(30, 64), 1)).relation == "same"


def test_decimated_and_repaired_meshes_are_near():
    original = create_smooth_mesh()
    decimated, damaged = decimate_mesh(original, 0.9), trimesh.Trimesh(original.vertices, original.faces[8:])
    for variant in (decimated, transform_mesh(decimated, 2), transform_mesh(decimated, 3, 25.4), damaged):
        match = classify_pair(original, variant)
        assert (match.relation, 0 < match.deviation < 0.05) == ("near", True)


def create_plate(boss_height):
    return creation.box([100, 60, 10]) + creation.box([2, 2, boss_height]).apply_translation([20, 10, 5])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (create_screw(240), create_screw(245)),
        (create_screw(100, 64), create_screw(110, 32)),
        (create_screw(200, 64), create_screw(201, 32).apply_scale(0.5)),
        (creation.annulus(238, 250, 1000, sections=4), creation.annulus(237.5, 250, 1000, sections=4)),
        (creation.annulus(2.5, 50, 10), creation.annulus(2.6, 50, 10)),
        (create_plate(0.4), create_plate(0.8)),
        (build_model("table", 0), build_model("table", 1)),
        (create_chiral_mesh(), trimesh.Trimesh(create_chiral_mesh().vertices, create_chiral_mesh().faces[:24])),
    ],
    ids=[
        "length",
        "length and tessellation",
        "nearly proportional",
        "wall thickness",
        "hole radius",
        "boss height",
        "proportions",
        "missing component",
    ],
)
def test_changed_dimension_or_feature_is_different(first, second):
    assert classify_pair(first, transform_mesh(second, 4)).relation == "different"
    assert classify_pair(second, first).relation == "different"


@pytest.mark.parametrize("min_cosine", [0.0, 0.8])
def test_find_first_unmatched_equals_brute_force(min_cosine):
    shape, rng = NormalizedMesh(convert_mesh(creation.icosphere(1))), np.random.default_rng(0)
    corners, bounds = shape.mesh.vertices[shape.mesh.faces], rng.uniform(0, 0.4, (len(shape.areas), 2))
    outcomes = set()
    for point, direction in zip(rng.normal(0, 0.7, (60, 3)), normalize_vectors(rng.normal(size=(60, 3))), strict=True):
        offsets = point - trimesh.triangles.closest_point(corners, np.tile(point, (len(corners), 1)))
        limits = 0.05 + np.where((offsets * shape.normals).sum(axis=1) > 0, bounds[:, 1], bounds[:, 0])
        expected = (
            (np.linalg.norm(offsets, axis=1) <= limits) & (np.abs(shape.normals @ direction) >= min_cosine)
        ).any()
        arguments = point[None], np.array([0.05]), shape.normals, bounds, direction[None], min_cosine
        assert (shape.bvh.find_first_unmatched(*arguments) < 0) == expected
        outcomes.add(bool(expected))
    assert outcomes == {False, True}


def test_cylinder_sag_equals_its_sagitta():
    shape = NormalizedMesh(convert_mesh(creation.cylinder(10, 30, sections=32)))
    is_wall = np.abs(shape.normals[:, 2]) < 0.5
    sags = shape.rms_radius * shape.facets.sags
    assert sags[is_wall, 1] == pytest.approx(10 * (1 - np.cos(np.pi / 32)), rel=0.02)
    assert max(sags[is_wall, 0].max(), sags[~is_wall].max()) < 1e-5
