"""Estimate each triangle's sag: its chordal error relative to the smooth surface that it approximates."""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.topology import EdgeTable

# Triangles with a smaller dihedral angle approximate the same curved surface. An octagon's 45° is a sharp edge.
_MAX_SMOOTH_RADIANS = float(np.radians(40))


@dataclass(frozen=True, eq=False)
class Facets:
    """Measurements of a mesh with n vertices and m triangles."""

    # `(m, 2)`: the chordal error behind and in front of each triangle. A planar face has none.
    sags: Array
    # `(m,)`: the maximum sag of any triangle that shares a vertex with each triangle.
    neighbourhood_sags: Array
    # `(n,)`: the maximum sag of any triangle at each vertex.
    vertex_sags: Array
    # `(m,)`: each triangle's minimum altitude.
    widths: Array
    # `(3m,)`: whether each half-edge is a crease or a boundary.
    is_sharp: Array


def measure_facets(mesh: Mesh, edges: EdgeTable, normals: Array) -> Facets:
    """Measure the triangles of `mesh`, from its `edges` and `(m, 3)` unit `normals`."""
    altitudes, inward_directions = _measure_altitudes(mesh.vertices, mesh.faces)
    sags, is_sharp = _measure_sags(altitudes, inward_directions, edges.twins, normals)
    vertex_sags = np.zeros(len(mesh.vertices))
    np.maximum.at(vertex_sags, mesh.faces.ravel(), np.repeat(sags.max(axis=1), 3))
    return Facets(
        sags, vertex_sags[mesh.faces].max(axis=1), vertex_sags, altitudes.reshape(-1, 3).min(axis=1), is_sharp
    )


@kernel
def _measure_altitudes(vertices: Array, faces: Array) -> tuple[Array, Array]:
    """For each half-edge, the length and unit direction of the perpendicular to the opposite vertex."""
    altitudes, inward_directions = np.empty(3 * len(faces)), np.empty((3 * len(faces), 3))
    for half_edge in range(3 * len(faces)):
        face = half_edge // 3
        a, b, c = faces[face, half_edge % 3], faces[face, (half_edge + 1) % 3], faces[face, (half_edge + 2) % 3]
        dot_product, squared_length, squared_altitude = 0.0, 1e-300, 1e-300
        for axis in range(3):
            dot_product += (vertices[c, axis] - vertices[a, axis]) * (vertices[b, axis] - vertices[a, axis])
            squared_length += (vertices[b, axis] - vertices[a, axis]) ** 2
        for axis in range(3):
            parallel_component = (vertices[b, axis] - vertices[a, axis]) * dot_product / squared_length
            inward_directions[half_edge, axis] = vertices[c, axis] - vertices[a, axis] - parallel_component
            squared_altitude += inward_directions[half_edge, axis] ** 2
        altitudes[half_edge] = np.sqrt(squared_altitude)
        for axis in range(3):
            inward_directions[half_edge, axis] /= altitudes[half_edge]
    return altitudes, inward_directions


@kernel
def _measure_sags(altitudes: Array, inward_directions: Array, twins: Array, normals: Array) -> tuple[Array, Array]:
    """Return the `(m, 2)` sags and the `(3m,)` sharp half-edges.

    A chord of width w with dihedral angles θ has a sag of wθ/8. Summing over three edges covers double curvature.
    """
    sags, is_sharp = np.zeros((len(normals), 2)), np.ones(len(twins), np.bool_)
    for half_edge in range(len(twins)):
        twin, face, cosine, signed_sine = twins[half_edge], half_edge // 3, 0.0, 0.0
        if twin < 0:
            continue
        for axis in range(3):
            cosine -= inward_directions[half_edge, axis] * inward_directions[twin, axis]
            signed_sine += normals[face, axis] * inward_directions[twin, axis]
        angle = np.arctan2(abs(signed_sine), cosine)
        if angle < _MAX_SMOOTH_RADIANS:
            is_sharp[half_edge] = False
            # A wide planar face that is tangent to a fillet has no greater sag than the fillet.
            sags[face, int(signed_sine < 0)] += min(altitudes[half_edge], 2 * altitudes[twin]) * angle / 8
    return sags, is_sharp
