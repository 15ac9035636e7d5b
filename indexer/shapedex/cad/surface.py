"""The oriented surface in which holes are found."""

import math
from typing import NamedTuple

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.shells import Shells
from shapedex.cad.vectors import add_scaled, cross, dot, get_row, normalize
from shapedex.geometry.jit import kernel


class Surface(NamedTuple):
    """A mesh with m triangles and a radius of about 1. It is a tuple so that kernels can take it."""

    vertices: Array
    faces: Array
    # As in `Shells`.
    twins: Array
    signs: Array
    # `(m, 3)` outward unit normals, `(m,)` areas, and `(m,)` least altitudes.
    normals: Array
    areas: Array
    widths: Array
    # `(3m,)`: the length of each half-edge, and the angle between the normals at it. The angle is positive if the edge
    # is concave, and -π on a boundary.
    lengths: Array
    bends: Array


def build_surface(shells: Shells, area_normals: Array) -> Surface:
    areas = np.sqrt(np.einsum("ij,ij->i", area_normals, area_normals))
    normals = area_normals * (shells.signs / (areas + 1e-300))[:, None]
    widths, lengths, bends = np.empty(len(areas)), np.empty(len(shells.twins)), np.full(len(shells.twins), -np.pi)
    mesh = shells.mesh
    surface = Surface(mesh.vertices, mesh.faces, shells.twins, shells.signs, normals, areas, widths, lengths, bends)
    _measure_edges(surface)
    return surface


@kernel
def _measure_edges(surface: Surface) -> None:
    vertices, faces, twins, signs, normals, areas, widths, lengths, bends = surface
    for face in range(len(faces)):
        max_length = 1e-300
        for corner in range(3):
            half_edge = 3 * face + corner
            start, end = np.int64(faces[face, corner]), np.int64(faces[face, (corner + 1) % 3])
            span = add_scaled(get_row(vertices, end), -1.0, get_row(vertices, start))
            lengths[half_edge] = math.sqrt(dot(span, span))
            max_length = max(max_length, lengths[half_edge])
            if twins[half_edge] >= 0:
                normal, other = get_row(normals, face), get_row(normals, twins[half_edge] // 3)
                sine = signs[face] * dot(cross(other, normal), normalize(span))
                bends[half_edge] = math.atan2(sine, dot(normal, other))
        widths[face] = 2 * areas[face] / max_length
