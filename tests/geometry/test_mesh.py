import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from models import FAMILIES, build_model, convert_mesh, transform_randomly
from shapedex.geometry.mesh import Mesh, canonicalize_mesh
from shapedex.geometry.pose import compute_surface_moments, normalize_pose

seeds = st.integers(0, 2**32 - 1)


@given(st.sampled_from(FAMILIES), seeds)
def test_digest_ignores_face_order_and_unreferenced_vertices(family, seed):
    source = build_model(family, 0)
    rng = np.random.default_rng(seed)
    soup = np.roll(rng.permutation(source.triangles), seed % 3, axis=1).reshape(-1, 3)
    vertices = np.vstack([soup, [[np.nan, 0, 0], [50, 50, 50]]])
    faces = np.vstack([np.arange(len(soup)).reshape(-1, 3), [[0, 0, len(soup) + 1]]])
    assert canonicalize_mesh(vertices, faces).digest() == convert_mesh(source).digest()


@pytest.mark.parametrize("offset", [0, 5e6])
def test_serialization_is_lossless_at_any_offset(offset):
    source = build_model("rocket", 0)
    mesh = convert_mesh(source.copy().apply_translation([offset] * 3))
    assert Mesh.from_bytes(mesh.to_bytes()).digest() == mesh.digest()
    assert mesh.area == pytest.approx(source.area, rel=1e-5)


def test_surface_moments_match_monte_carlo_estimate():
    source = build_model("rocket", 0)
    samples = trimesh.sample.sample_surface(source, 400_000, seed=0)[0]
    centroid, covariance = compute_surface_moments(convert_mesh(source))
    np.testing.assert_allclose(centroid, samples.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(covariance, np.cov(samples.T), atol=0.01)


def test_surface_moments_are_invariant_to_subdivision():
    source = build_model("table", 0)
    subdivided = source.subdivide(face_index=range(7))
    for coarse, fine in zip(
        compute_surface_moments(convert_mesh(source)), compute_surface_moments(convert_mesh(subdivided)), strict=True
    ):
        np.testing.assert_allclose(coarse, fine, atol=1e-6)


@given(seeds)
def test_normalize_pose_is_invariant_to_similarity_transforms(seed):
    vertices = np.array([[0, 0, 0], [4, 0, 0], [1, 2, 0], [0.5, 0.4, 1]])
    source = trimesh.Trimesh(vertices, [[0, 1, 2], [0, 1, 3], [1, 2, 3], [0, 2, 3]], process=False)
    aligned = [
        normalize_pose(Mesh(np.array(mesh.vertices), np.array(mesh.faces, np.int32)))
        for mesh in (source, transform_randomly(source, seed))
    ]
    np.testing.assert_allclose(aligned[0].vertices, aligned[1].vertices, atol=1e-8)
    assert np.linalg.norm(aligned[0].vertices, axis=1).max() == pytest.approx(1)
