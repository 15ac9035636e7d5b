"""Triangulate polygon faces: as a fan where that is valid, and otherwise by ear clipping."""

import mapbox_earcut
import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import check_element_count, check_indices


def concatenate_ranges(starts: Array, sizes: Array) -> Array:
    """The concatenation of `range(starts[i], starts[i] + sizes[i])` over all `i`."""
    return np.asarray(np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum()))


def triangulate_polygons(vertices: Array, corners: Array, sizes: Array) -> Array:
    """`(m, 3)` indices into the `(n, 3)` `vertices`. Polygons with fewer than three corners are dropped.

    `corners` concatenates the polygons' vertex indices, of which polygon `i` has `sizes[i]`.
    """
    check_indices(corners, len(vertices))
    check_element_count(len(corners) - 2 * len(sizes), "triangles")
    if len(sizes) and sizes.max() < 3:
        raise ParseError("none of its faces has three vertices")
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    corners, sizes = corners.astype(np.int64), sizes.astype(np.int64)
    starts = np.cumsum(sizes) - sizes
    projection_axes = _find_projection_axes(np.ascontiguousarray(vertices, np.float64), corners, starts, sizes)

    is_fan = (projection_axes < 0) & (sizes >= 3)
    apex_offsets = np.repeat(starts[is_fan], sizes[is_fan] - 2)
    edge_offsets = concatenate_ranges(starts[is_fan] + 1, sizes[is_fan] - 2)
    triangles = [corners[np.column_stack([apex_offsets, edge_offsets, edge_offsets + 1])]]
    for polygon in np.flatnonzero(projection_axes >= 0):
        ring = corners[starts[polygon] : starts[polygon] + sizes[polygon]]
        points = np.delete(vertices[ring], projection_axes[polygon], axis=1).astype(np.float64, order="C")
        ring_indices = mapbox_earcut.triangulate_float64(points, np.array([len(ring)], np.uint32))
        triangles.append(ring[ring_indices].reshape(-1, 3))
    return np.concatenate(triangles)


@kernel
def _find_projection_axes(vertices: Array, corners: Array, starts: Array, sizes: Array) -> Array:
    """The dominant axis of each polygon's normal if a triangle of its fan opposes that normal, and otherwise -1."""
    axes = np.full(len(sizes), -1)
    fan_normals = np.empty((sizes.max(), 3))
    normal = np.empty(3)
    for polygon in range(len(sizes)):
        a = corners[starts[polygon]] if sizes[polygon] else 0
        normal[:] = 0
        for triangle in range(sizes[polygon] - 2):
            b, c = corners[starts[polygon] + triangle + 1], corners[starts[polygon] + triangle + 2]
            # (b − a) × (c − a), by component, to avoid allocating temporary arrays.
            for axis in range(3):
                i, j = (axis + 1) % 3, (axis + 2) % 3
                ab_i, ab_j = vertices[b, i] - vertices[a, i], vertices[b, j] - vertices[a, j]
                ac_i, ac_j = vertices[c, i] - vertices[a, i], vertices[c, j] - vertices[a, j]
                fan_normals[triangle, axis] = ab_i * ac_j - ab_j * ac_i
                normal[axis] += fan_normals[triangle, axis]
        for triangle in range(sizes[polygon] - 2):
            x, y, z = fan_normals[triangle, 0], fan_normals[triangle, 1], fan_normals[triangle, 2]
            # A polygon with a non-finite vertex remains a fan, because ear clipping is undefined for it.
            if -np.inf < x * normal[0] + y * normal[1] + z * normal[2] < 0:
                axes[polygon] = np.abs(normal).argmax()
    return axes
