"""Small generated models."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from shapedex.geometry.mesh import canonicalize_mesh

FAMILIES = ("table", "ring", "rocket", "dumbbell")


def build_model(family, seed):
    """Return a member of `family`, whose proportions depend on `seed`."""
    a, b, c = np.random.default_rng(seed).uniform(0.85, 1.15, 3)
    creation = trimesh.creation
    if family == "table":
        positions = [(x * a, -b / 2, z * c) for x in (-0.9, 0.9) for z in (-0.5, 0.5)]
        legs = [creation.box([0.1, b, 0.1]).apply_translation(position) for position in positions]
        parts = [creation.box([2 * a, 0.1, 1.2 * c]), *legs]
    elif family == "ring":
        parts = [creation.torus(1, 0.15 * a, 24, 8).apply_scale([b, 0.7 * c, 1])]
    elif family == "rocket":
        nose = creation.cone(0.25 * a, 0.8 * c, sections=12).apply_translation([0, 0, 1.5 * b])
        fin = creation.box([1.4 * c, 0.04, 0.5]).apply_translation([0.1, 0, -1.2 * b])
        parts = [creation.cylinder(0.25 * a, 3 * b, sections=12), nose, fin]
    else:
        ends = [creation.icosphere(1, r).apply_translation([0, 0, z * b]) for r, z in ((0.6 * a, 1), (0.5 * c, -1))]
        parts = [creation.cylinder(0.1, 2 * b, sections=8), *ends]
    return trimesh.util.concatenate(parts)


def build_flanged_sleeve(length, sections=48):
    profile = [(1, 0), (2, 0), (2, 0.3), (1.4, 0.3), (1.4, length), (1, length), (1, 0)]
    return trimesh.creation.revolve(np.array(profile), sections=sections)


def build_freeform_solid():
    sphere = trimesh.creation.icosphere(3)
    x, y, z = sphere.vertices.T
    return trimesh.Trimesh(sphere.vertices * (1 + 0.2 * np.sin(4 * x + 2 * y) * np.cos(3 * z))[:, None], sphere.faces)


def save_mesh(mesh, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)
    return path


def convert_mesh(mesh):
    return canonicalize_mesh(np.array(mesh.vertices), np.array(mesh.faces))


def transform_randomly(mesh, seed):
    """Return a randomly rotated, translated and scaled copy."""
    rng = np.random.default_rng(seed)
    vertices = Rotation.random(rng=rng).apply(np.array(mesh.vertices)) + rng.normal(size=3)
    return trimesh.Trimesh(vertices * 10 ** rng.uniform(-2, 2), mesh.faces, process=False)
