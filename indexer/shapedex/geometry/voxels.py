"""Surface voxelisation and the truncated Euclidean distance transform."""

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh

# The sum of two squared distances up to the cut must fit in a uint8.
MAX_CUT = 11
_SAMPLES_PER_VOXEL = 1.5


def voxelize_surface(mesh: Mesh, resolution: int) -> Array:
    """Return an `(R, R, R) uint8` grid over [-1, 1]³, for `resolution` R: 1 on the surface of `mesh`, clipped."""
    grid = np.zeros((resolution,) * 3, np.uint8)
    _mark_triangles((mesh.vertices + 1) * (resolution / 2 * (1 - 1e-9)), mesh.faces, grid)
    return grid


@kernel
def _mark_triangles(points: Array, faces: Array, grid: Array) -> None:
    """Sample each triangle on lines parallel to its longest edge, so the cost of a sliver is linear in its length."""
    resolution = len(grid)
    squared_lengths = np.empty(3)
    for face in range(len(faces)):
        longest = 0
        for edge in range(3):
            p, q = points[faces[face, edge]], points[faces[face, (edge + 1) % 3]]
            squared_lengths[edge] = (p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2 + (p[2] - q[2]) ** 2
            if squared_lengths[edge] > squared_lengths[longest]:
                longest = edge
        a = points[faces[face, longest]]
        b = points[faces[face, (longest + 1) % 3]]
        c = points[faces[face, (longest + 2) % 3]]
        base_squared, side_squared = squared_lengths[longest] + 1e-30, squared_lengths[(longest + 2) % 3]
        projection_squared = (base_squared + side_squared - squared_lengths[(longest + 1) % 3]) ** 2 / (
            4 * base_squared
        )
        line_count = int(np.sqrt(max(side_squared - projection_squared, 0.0)) * _SAMPLES_PER_VOXEL) + 1
        for line in range(line_count + 1):
            t = line / line_count
            step_count = int(np.sqrt(base_squared) * (1 - t) * _SAMPLES_PER_VOXEL) + 1
            x0, y0, z0 = a[0] + t * (c[0] - a[0]), a[1] + t * (c[1] - a[1]), a[2] + t * (c[2] - a[2])
            stride = (1 - t) / step_count
            dx, dy, dz = (b[0] - a[0]) * stride, (b[1] - a[1]) * stride, (b[2] - a[2]) * stride
            for step in range(step_count + 1):
                x, y, z = x0 + step * dx, y0 + step * dy, z0 + step * dz
                if min(x, y, z) > -1e-6 and max(x, y, z) < resolution:
                    grid[int(x), int(y), int(z)] = 1


def compute_squared_distances(grid: Array, cut: int) -> tuple[Array, Array]:
    """Overwrite the `(R, R, R)` `grid` with its exact squared Euclidean distance transform, capped at `cut`².

    Returns `grid` and an `(R, R) bool` mask of the rows `grid[x, y]` that the transform wrote. For speed, the
    other rows are not written; all their distances equal the cap.
    """
    if not 1 <= cut <= MAX_CUT:
        raise ValueError(f"cut must be from 1 to {MAX_CUT}, not {cut}")
    is_near = _transform_along_z(grid, cut)
    rows = grid.reshape(-1, len(grid))
    _transform_across_rows(rows, is_near, cut, len(grid), 1)
    _transform_across_rows(rows, is_near, cut, 1, len(grid))
    return grid, is_near.reshape(grid.shape[:2])


@kernel
def _transform_along_z(grid: Array, cut: int) -> Array:
    resolution = len(grid)
    is_near = np.zeros(resolution * resolution, np.bool_)
    padded = np.full(resolution + 2 * cut, cut * cut, np.uint8)
    unpadded = padded[cut : cut + resolution]
    for x in range(resolution):
        for y in range(resolution):
            row = grid[x, y]
            is_occupied = np.uint8(0)
            for z in range(resolution):
                is_occupied |= row[z]
            if is_occupied:
                is_near[x * resolution + y] = True
                for z in range(resolution):
                    unpadded[z] = np.uint8(0) if row[z] else np.uint8(cut * cut)
                    row[z] = cut * cut
                for shift in range(1 - cut, cut):
                    _relax_row(row, padded[cut + shift : cut + shift + resolution], np.uint8(shift * shift))
    return is_near


@kernel
def _transform_across_rows(rows: Array, is_near: Array, cut: int, plane_stride: int, row_stride: int) -> None:
    """One min-plus pass across rows: `row[i] = min(row[j] + (i - j)²)` within each plane."""
    resolution = rows.shape[1]
    plane = np.empty((resolution, resolution), np.uint8)
    is_written = np.empty(resolution, np.bool_)
    for plane_start in range(0, resolution * plane_stride, plane_stride):
        is_written[:] = False
        for j in range(resolution):
            if is_near[plane_start + j * row_stride]:
                source = rows[plane_start + j * row_stride]
                for i in range(max(0, j + 1 - cut), min(resolution, j + cut)):
                    if not is_written[i]:
                        is_written[i] = True
                        plane[i] = cut * cut
                    _relax_row(plane[i], source, np.uint8((i - j) ** 2))
        for i in range(resolution):
            if is_written[i]:
                is_near[plane_start + i * row_stride] = True
                target = rows[plane_start + i * row_stride]
                for z in range(resolution):
                    target[z] = plane[i, z]


@kernel
def _relax_row(target: Array, source: Array, cost: np.uint8) -> None:
    for z in range(len(target)):
        target[z] = min(target[z], np.uint8(source[z] + cost))
