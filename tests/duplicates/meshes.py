"""trimesh meshes and transformations that the duplicate tests share."""

import fast_simplification
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

MIRROR_X = (-1, 1, 1)


def create_chiral_mesh():
    """Three perpendicular boxes, which no rotation maps onto their mirror image."""
    boxes = [([3, 0.4, 0.4], [0, 0, 0]), ([0.4, 2, 0.4], [1.4, 1, 0]), ([0.4, 0.4, 1], [1.4, 1.9, 0.5])]
    return trimesh.util.concatenate(
        [trimesh.creation.box(extents).apply_translation(centre) for extents, centre in boxes]
    )


def create_smooth_mesh():
    """A deformed sphere with no symmetry."""
    sphere = trimesh.creation.icosphere(4)
    vertices = sphere.vertices * (1 + 0.2 * np.sin(3 * sphere.vertices[:, [1, 2, 0]] + 1)) * [1, 1.3, 1.7]
    return trimesh.Trimesh(vertices, sphere.faces)


def transform_mesh(mesh, seed, scale=1):
    """Rotate `mesh` randomly, translate it, multiply it by `scale` (a scalar or one factor per axis), and round it."""
    vertices = Rotation.random(rng=seed).apply(np.array(mesh.vertices)) + np.array([3, 2, 1])
    return trimesh.Trimesh((vertices * scale).round(6), mesh.faces, process=False)


def decimate_mesh(mesh, reduction):
    """Remove the fraction `reduction` of the triangles by edge collapse."""
    return trimesh.Trimesh(*fast_simplification.simplify(np.array(mesh.vertices), np.array(mesh.faces), reduction))
