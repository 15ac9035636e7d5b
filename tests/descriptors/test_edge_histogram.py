import numpy as np
import pytest
import trimesh
from trimesh import creation

from models import build_flanged_sleeve, build_freeform_solid, convert_mesh, transform_randomly
from shapedex.descriptors.edge_histogram import EdgeHistogramDescriptor, classify_patches
from shapedex.descriptors.patches import segment_mesh
from shapedex.geometry.mesh import Mesh, canonicalize_mesh
from shapedex.geometry.pose import normalize_pose
from shapedex.geometry.surface import build_proxy_surface

DESCRIPTOR = EdgeHistogramDescriptor()
PLANE, CYLINDER, CONE, DOUBLY_CURVED, BORE = 0, 1, 3, 4, 5


def segment_solid(solid):
    return segment_mesh(normalize_pose(convert_mesh(solid)), np.radians(DESCRIPTOR.crease_angle))


def compute_features(solid):
    return DESCRIPTOR.get_features(DESCRIPTOR.compute(normalize_pose(convert_mesh(solid)), {}))


def compute_confidence(mesh):
    return DESCRIPTOR.get_confidence(DESCRIPTOR.compute(normalize_pose(mesh), {}))


@pytest.mark.parametrize(
    ("solid", "expected"),
    [
        (creation.box((1, 2, 3)), [PLANE] * 6),
        (creation.annulus(1, 2, 0.5), [PLANE, PLANE, CYLINDER, BORE]),
        (creation.cone(1, 1), [PLANE, CONE]),
        (creation.torus(3, 1), [DOUBLY_CURVED]),
    ],
)
def test_patches_of_primitives_are_regular_and_have_the_expected_types(solid, expected):
    patches = segment_solid(transform_randomly(solid, 0)).patches
    surface_types = classify_patches(patches)
    assert sorted(surface_types.argmax(axis=1)) == expected
    np.testing.assert_allclose(surface_types.sum(axis=1), 1)
    np.testing.assert_allclose(patches.slippage_residuals, 0, atol=0.04)


@pytest.mark.parametrize("sign", [1, -1])
def test_crease_angles_match_trimesh_whatever_the_winding(sign):
    solid = build_flanged_sleeve(2)
    creases = segment_mesh(Mesh(sign * solid.vertices, solid.faces.astype(np.int32)), 0.6).creases
    lengths = np.linalg.norm(np.subtract(*solid.vertices[solid.face_adjacency_edges.T]), axis=1)
    angles = np.where(solid.face_adjacency_convex, 1, -1) * solid.face_adjacency_angles
    assert creases.lengths @ creases.angles == pytest.approx((lengths * angles)[np.abs(angles) >= 0.6].sum())
    np.testing.assert_allclose(np.sort(np.degrees(creases.angles)), [-90, 90, 90, 90, 90, 90])
    np.testing.assert_allclose(creases.direction_spreads, 1)


def test_features_are_invariant_to_pose_and_tessellation():
    expected = compute_features(build_flanged_sleeve(2))
    for solid in (build_flanged_sleeve(2, sections=10), build_flanged_sleeve(2).subdivide()):
        assert compute_features(transform_randomly(solid, 1)) @ expected > 0.995


def test_features_depend_on_edges_more_than_on_aspect_ratio():
    short, long = (compute_features(build_flanged_sleeve(length)) for length in (0.8, 10))
    assert short @ long > 0.98
    assert short @ compute_features(creation.annulus(1, 2, 0.8)) < 0.92


def test_only_regular_closed_solids_have_confidence():
    solid = build_flanged_sleeve(2)
    point_cloud = canonicalize_mesh(trimesh.sample.sample_surface(solid, 500, seed=0)[0], np.empty((0, 3), int))
    triangle = canonicalize_mesh(np.eye(3), np.array([[0, 1, 2]]))
    assembly = trimesh.util.concatenate([creation.box().apply_translation((2 * index, 0, 0)) for index in range(80)])
    assert compute_confidence(convert_mesh(solid)) == 1
    for mesh in (
        convert_mesh(build_freeform_solid()),
        build_proxy_surface(point_cloud),
        triangle,
        convert_mesh(assembly),
    ):
        assert compute_confidence(mesh) == 0.01
