"""Pose normalisation by continuous PCA. Moments are surface integrals, so they are invariant to remeshing."""

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh, compute_triangle_areas


def compute_surface_moments(mesh: Mesh) -> tuple[Array, Array]:
    """Return the `(3,)` centroid and `(3, 3)` covariance of the uniform distribution on the surface of `mesh`."""
    origin = mesh.vertices[0]
    areas = compute_triangle_areas(mesh.vertices, mesh.faces)
    mean, second_moment = _integrate_raw_moments(mesh.vertices - origin, mesh.faces, areas / areas.sum())
    return origin + mean, second_moment - np.outer(mean, mean)


def normalize_pose(mesh: Mesh) -> Mesh:
    """Centre `mesh`, rotate its principal axes onto x, y, z by decreasing variance, and scale it to the unit sphere.

    Each axis is oriented so that the third moment along it is non-negative. That sign is unstable for nearly
    symmetric shapes, so descriptors that depend on it are still compared under all reflections.
    """
    centroid, covariance = compute_surface_moments(mesh)
    vertices = (mesh.vertices - centroid) @ np.linalg.eigh(covariance)[1][:, ::-1]
    vertices /= np.sqrt(np.einsum("ij,ij->i", vertices, vertices).max())
    skewness = _integrate_third_moments(vertices, mesh.faces, compute_triangle_areas(vertices, mesh.faces))
    return Mesh(np.ascontiguousarray(vertices * np.where(skewness < 0, -1.0, 1.0)), mesh.faces)


@kernel
def _integrate_raw_moments(vertices: Array, faces: Array, weights: Array) -> tuple[Array, Array]:
    mean, second_moment = np.zeros(3), np.zeros((3, 3))
    for face in range(len(faces)):
        a, b, c = vertices[faces[face, 0]], vertices[faces[face, 1]], vertices[faces[face, 2]]
        for i in range(3):
            mean[i] += weights[face] * (a[i] + b[i] + c[i]) / 3
            for j in range(3):
                sums = (a[i] + b[i] + c[i]) * (a[j] + b[j] + c[j])
                second_moment[i, j] += weights[face] * (sums + a[i] * a[j] + b[i] * b[j] + c[i] * c[j]) / 12
    return mean, second_moment


@kernel
def _integrate_third_moments(vertices: Array, faces: Array, areas: Array) -> Array:
    moments = np.zeros(3)
    for face in range(len(faces)):
        for i in range(3):
            a, b, c = vertices[faces[face, 0], i], vertices[faces[face, 1], i], vertices[faces[face, 2], i]
            moments[i] += areas[face] * ((a + b + c) * (a * a + b * b + c * c) + a * b * c) / 10
    return moments
