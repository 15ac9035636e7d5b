import numpy as np
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from shapedex.geometry.mesh import Mesh
from shapedex.geometry.voxels import MAX_CUT, compute_squared_distances, voxelize_surface

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(1, MAX_CUT), st.integers(1, 60))
def test_distance_transform_matches_scipy(seed, cut, voxel_count):
    grid = np.zeros((40,) * 3, np.uint8)
    grid[*np.random.default_rng(seed).integers(0, 40, (3, voxel_count))] = 1
    expected = np.minimum(ndimage.distance_transform_edt(grid == 0) ** 2, cut**2).round()
    squared_distances, is_near = compute_squared_distances(grid, cut)
    np.testing.assert_array_equal(np.where(is_near[..., None], squared_distances, cut**2), expected)


@given(seeds)
def test_voxels_cover_surface_within_half_diagonal(seed):
    triangle = trimesh.Trimesh(np.random.default_rng(seed).uniform(-1, 1, (3, 3)), [[0, 1, 2]])
    grid = voxelize_surface(Mesh(np.array(triangle.vertices), np.array(triangle.faces, np.int32)), 32)

    centres = (np.argwhere(grid) + 0.5) / 16 - 1
    nearest = trimesh.triangles.closest_point(np.repeat(triangle.triangles, len(centres), axis=0), centres)
    assert np.linalg.norm(nearest - centres, axis=1).max() * 16 <= 3**0.5 / 2 + 1e-6
    samples = ((trimesh.sample.sample_surface(triangle, 2000, seed=0)[0] + 1) * 16).astype(int)
    assert grid[*samples.T].mean() > 0.85
    assert ndimage.maximum_filter(grid, 3)[*samples.T].all()


def test_voxelization_clips_to_grid():
    vertices = np.array([[-9, -9, 0.01], [9, -9, 0.01], [0, 9, 0.01]])
    grid = voxelize_surface(Mesh(vertices, np.array([[0, 1, 2]], np.int32)), 16)
    assert grid[:, :, 8].all()
    assert grid.sum() == 16 * 16
