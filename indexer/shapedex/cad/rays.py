"""Intersect a mesh with a grid of parallel rays."""

import math
from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel


@dataclass(frozen=True, eq=False)
class Crossings:
    """The points at which rays cross triangles, sorted by ray and then by depth."""

    rays: Array
    depths: Array
    faces: Array
    # 1 where the ray enters the front of the triangle, and -1 where it enters the back.
    directions: Array


def cast_rays(vertices: Array, faces: Array, grid_size: int = 2**15) -> Crossings:
    """Cast a ray along +z through each integer x and y in `[0, grid_size)`. The order needs depths in `[0, 2¹⁵)`."""
    capacity = 1 << 14
    while True:
        records, depths = np.empty((capacity, 3), np.int32), np.empty(capacity)
        count = _rasterize_triangles(vertices, faces, grid_size, records, depths)
        if count <= capacity:
            break
        capacity = count
    order = np.argsort(records[:count, 0] + depths[:count] / 2**15)
    rays, face_indices, directions = records[order].T
    return Crossings(rays, depths[order], face_indices, directions)


@kernel
def _rasterize_triangles(vertices: Array, faces: Array, grid_size: int, records: Array, depths: Array) -> int:
    """Write the crossings that fit, and return the number of all. A ray through a shared edge crosses one triangle."""
    count = 0
    for face in range(len(faces)):
        a, b, c = vertices[faces[face, 0], 1], vertices[faces[face, 1], 1], vertices[faces[face, 2], 1]
        for row in range(max(math.ceil(min(a, min(b, c))), 0), min(math.ceil(max(a, max(b, c))), grid_size)):
            rising_x = rising_z = falling_x = falling_z = 0.0
            for corner in range(3):
                start, end = faces[face, corner], faces[face, (corner + 1) % 3]
                is_rising = vertices[start, 1] <= row
                if is_rising == (vertices[end, 1] <= row):
                    continue
                # Interpolating upwards gives both triangles of an edge the same rounding.
                low, high = (start, end) if is_rising else (end, start)
                fraction = (row - vertices[low, 1]) / (vertices[high, 1] - vertices[low, 1])
                x = vertices[low, 0] + fraction * (vertices[high, 0] - vertices[low, 0])
                z = vertices[low, 2] + fraction * (vertices[high, 2] - vertices[low, 2])
                if is_rising:
                    rising_x, rising_z = x, z
                else:
                    falling_x, falling_z = x, z
            first_column = max(math.ceil(min(rising_x, falling_x)), 0)
            for column in range(first_column, min(math.ceil(max(rising_x, falling_x)), grid_size)):
                if count < len(depths):
                    records[count, 0], records[count, 1] = row * 32768 + column, face
                    records[count, 2] = 1 if rising_x < falling_x else -1
                    depths[count] = rising_z + (column - rising_x) / (falling_x - rising_x) * (falling_z - rising_z)
                count += 1
    return count
