"""Quadric errors (Garland and Heckbert 1997), which bound what a decimator may change.

The quadric error of a point at a vertex is the square root of its summed squared distances to the planes of the
vertex's triangles.
"""

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel


@kernel
def build_quadrics(vertices: Array, faces: Array, normals: Array) -> Array:
    """Return `(n, 3, 3)` quadrics: for each of the `vertices`, the sum of `normal ⊗ normal` over its `faces`."""
    quadrics = np.zeros((len(vertices), 3, 3))
    for face in range(len(faces)):
        for corner in range(3):
            for row in range(3):
                for column in range(3):
                    quadrics[faces[face, corner], row, column] += normals[face, row] * normals[face, column]
    return quadrics


@kernel
def compute_min_errors(quadrics: Array, vertices: Array, points: Array, vertex_ids: Array, point_ids: Array) -> Array:
    """Return the `(r,)` minimum quadric errors over each row of k (vertex, point) pairs.

    `vertex_ids` and `point_ids` are `(r, k)`. They index `vertices` with their `quadrics`, and `points`.
    """
    min_squared_errors = np.full(len(vertex_ids), np.inf)
    for pair_row in range(len(vertex_ids)):
        for pair in range(vertex_ids.shape[1]):
            vertex, point, squared_error = vertex_ids[pair_row, pair], point_ids[pair_row, pair], 0.0
            for row in range(3):
                for column in range(3):
                    offsets = (
                        points[point, row] - vertices[vertex, row],
                        points[point, column] - vertices[vertex, column],
                    )
                    squared_error += quadrics[vertex, row, column] * offsets[0] * offsets[1]
            min_squared_errors[pair_row] = min(min_squared_errors[pair_row], max(squared_error, 0.0))
    return np.sqrt(min_squared_errors)
