"""Distance and ray queries against a triangle mesh, through a bounding volume hierarchy (BVH)."""

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh

_MAX_LEAF_TRIANGLES = 4
_STACK_CAPACITY = 64
# A triangle this close contains the point, so no other can be nearer.
_ZERO_SQUARED_DISTANCE = 1e-18
# Added to denominators, which are zero for a zero-length edge.
_EPSILON = 1e-300
# Below this squared sine of its angle, a triangle is treated as its three edges.
_MIN_SQUARED_SINE = 1e-14


class TriangleBVH:
    def __init__(self, mesh: Mesh) -> None:
        self._tree = mesh.vertices, mesh.faces, *_build_tree(mesh.vertices, mesh.faces)

    def find_nearest(self, points: Array, relative_error: float = 0.0) -> tuple[Array, Array]:
        """Return the `(n, 3)` nearest surface points to `(n, 3)` `points`, and their `(n,)` triangle indices.

        A distance may exceed the minimum by the fraction `relative_error`. Far from a dense mesh, that is much faster.
        """
        return _find_nearest_points(*self._tree, np.ascontiguousarray(points), (1.0 + relative_error) ** -2)

    def find_first_beyond(self, points: Array, max_distance: float) -> int:
        """Return the index of the first of `points` that is farther than `max_distance` from the surface, or -1."""
        return _find_first_beyond(*self._tree, np.ascontiguousarray(points), max_distance**2)

    def find_first_unmatched(
        self, points: Array, margins: Array, normals: Array, bounds: Array, directions: Array, min_cosine: float
    ) -> int:
        """The index of the first point that no triangle matches, or -1.

        Triangle `t` matches point `i` if `|directions[i] · normals[t]| >= min_cosine` and their distance is at most
        `margins[i] + bounds[t, side]`, where `side` is 1 in front of the triangle and 0 behind it.
        """
        return _find_first_unmatched(*self._tree, points, margins, normals, bounds, directions, min_cosine)

    def count_crossings(self, origins: Array, directions: Array) -> Array:
        """Return `(n, 2)` counts of the triangles that each ray crosses from behind, and from the front.

        `origins` and `directions` are `(n, 3)`.
        """
        return _count_crossings(*self._tree, np.ascontiguousarray(origins), np.ascontiguousarray(directions))


@kernel
def _build_tree(vertices: Array, faces: Array) -> tuple[Array, Array]:
    """Return the face order and the `(nodes, 6)` bounding boxes of a complete binary tree with median splits.

    The root is node 1, and node `n` has children `2n` and `2n + 1`.
    """
    leaf_count = 1
    while leaf_count * _MAX_LEAF_TRIANGLES < len(faces):
        leaf_count *= 2
    centroids = np.empty((len(faces), 3), np.float32)
    for face in range(len(faces)):
        for axis in range(3):
            centroids[face, axis] = (
                vertices[faces[face, 0], axis] + vertices[faces[face, 1], axis] + vertices[faces[face, 2], axis]
            )
    order, leaves_per_node = np.arange(len(faces)), leaf_count
    while leaves_per_node > 1:
        for leaf in range(0, leaf_count, leaves_per_node):
            start, end = leaf * len(faces) // leaf_count, (leaf + leaves_per_node) * len(faces) // leaf_count
            _partition_at_median(centroids, order, start, (leaf + leaves_per_node // 2) * len(faces) // leaf_count, end)
        leaves_per_node //= 2
    boxes = np.full((2 * leaf_count, 6), np.inf)
    boxes[:, 3:] = -np.inf
    for node in range(2 * leaf_count - 1, 1, -1):
        if node >= leaf_count:
            for position in range(
                (node - leaf_count) * len(faces) // leaf_count, (node - leaf_count + 1) * len(faces) // leaf_count
            ):
                for corner in range(3):
                    for axis in range(3):
                        boxes[node, axis] = min(boxes[node, axis], vertices[faces[order[position], corner], axis])
                        boxes[node, 3 + axis] = max(
                            boxes[node, 3 + axis], vertices[faces[order[position], corner], axis]
                        )
        for axis in range(3):
            boxes[node // 2, axis] = min(boxes[node // 2, axis], boxes[node, axis])
            boxes[node // 2, 3 + axis] = max(boxes[node // 2, 3 + axis], boxes[node, 3 + axis])
    return order, boxes


@kernel
def _partition_at_median(centroids: Array, order: Array, start: int, middle: int, end: int) -> None:
    """Partition `order[start:end]` at `middle` by quickselect, along the axis of largest centroid extent."""
    axis, max_extent = 0, -1.0
    for candidate in range(3):
        low, high = np.inf, -np.inf
        for position in range(start, end):
            low, high = (
                min(low, centroids[order[position], candidate]),
                max(high, centroids[order[position], candidate]),
            )
        if high - low > max_extent:
            axis, max_extent = candidate, high - low
    end -= 1
    while start < end:
        pivot, left, right = centroids[order[middle], axis], start, end
        while left <= right:
            while centroids[order[left], axis] < pivot:
                left += 1
            while centroids[order[right], axis] > pivot:
                right -= 1
            if left <= right:
                order[left], order[right] = order[right], order[left]
                left, right = left + 1, right - 1
        start, end = (left if right < middle else start), (right if middle < left else end)


@kernel
def _compute_offset_to_triangle(
    vertices: Array, faces: Array, face: int, x: float, y: float, z: float
) -> tuple[float, float, float]:
    """Return the vector from `(x, y, z)` to the nearest point of triangle `face`."""
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    px, py, pz = x - vertices[a, 0], y - vertices[a, 1], z - vertices[a, 2]
    ux, uy, uz = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
    vx, vy, vz = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], vertices[c, 2] - vertices[a, 2]
    uu = ux * ux + uy * uy + uz * uz + _EPSILON
    uv = ux * vx + uy * vy + uz * vz
    vv = vx * vx + vy * vy + vz * vz + _EPSILON
    pu, pv = px * ux + py * uy + pz * uz, px * vx + py * vy + pz * vz
    s, t, determinant = vv * pu - uv * pv, uu * pv - uv * pu, uu * vv - uv * uv
    if s >= 0 and t >= 0 and s + t <= determinant and determinant > _MIN_SQUARED_SINE * uu * vv:
        s, t = s / determinant, t / determinant
    else:
        # The projection is outside the triangle, so the nearest point is on an edge.
        bc_fraction = min(max((pv - pu - uv + uu) / (uu - 2 * uv + vv + _EPSILON), 0.0), 1.0)
        min_cost = np.inf
        for i, j in (
            (min(max(pu / uu, 0.0), 1.0), 0.0),
            (0.0, min(max(pv / vv, 0.0), 1.0)),
            (1 - bc_fraction, bc_fraction),
        ):
            cost = i * i * uu + j * j * vv + 2 * (i * j * uv - i * pu - j * pv)
            if cost < min_cost:
                min_cost, s, t = cost, i, j
    return s * ux + t * vx - px, s * uy + t * vy - py, s * uz + t * vz - pz


@kernel
def _compute_squared_box_distance(boxes: Array, node: int, point: Array) -> float:
    squared = 0.0
    for axis in range(3):
        squared += max(boxes[node, axis] - point[axis], point[axis] - boxes[node, 3 + axis], 0.0) ** 2
    return squared


@kernel
def _find_nearest_triangle(
    vertices: Array,
    faces: Array,
    order: Array,
    boxes: Array,
    point: Array,
    max_squared: float,
    early_exit_squared: float,
    pruning_factor: float,
    stack: Array,
) -> int:
    """Return the nearest triangle within squared distance `max_squared`, or -1.

    The first triangle within squared distance `early_exit_squared` is returned immediately. A box is skipped if
    its squared distance exceeds `pruning_factor` times the least so far.
    """
    leaf_count, nearest_face, stack_size = len(boxes) // 2, -1, 1
    stack[0] = 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        if node > 1 and _compute_squared_box_distance(boxes, node, point) > pruning_factor * max_squared:
            continue
        if node < leaf_count:
            nearer_child = 2 * node + (
                _compute_squared_box_distance(boxes, 2 * node + 1, point)
                < _compute_squared_box_distance(boxes, 2 * node, point)
            )
            stack[stack_size], stack[stack_size + 1] = nearer_child ^ 1, nearer_child
            stack_size += 2
            continue
        for position in range(
            (node - leaf_count) * len(faces) // leaf_count, (node - leaf_count + 1) * len(faces) // leaf_count
        ):
            dx, dy, dz = _compute_offset_to_triangle(vertices, faces, order[position], point[0], point[1], point[2])
            if dx * dx + dy * dy + dz * dz <= max_squared:
                max_squared, nearest_face = dx * dx + dy * dy + dz * dz, int(order[position])
                if max_squared <= early_exit_squared:
                    return nearest_face
    return nearest_face


@kernel
def _find_nearest_points(
    vertices: Array, faces: Array, order: Array, boxes: Array, points: Array, pruning_factor: float
) -> tuple[Array, Array]:
    nearest, triangles, stack = points.copy(), np.empty(len(points), np.int64), np.empty(_STACK_CAPACITY, np.int64)
    for index in range(len(points)):
        triangles[index] = max(
            _find_nearest_triangle(
                vertices, faces, order, boxes, points[index], np.inf, _ZERO_SQUARED_DISTANCE, pruning_factor, stack
            ),
            0,
        )
        dx, dy, dz = _compute_offset_to_triangle(
            vertices, faces, triangles[index], points[index, 0], points[index, 1], points[index, 2]
        )
        nearest[index, 0], nearest[index, 1], nearest[index, 2] = (
            points[index, 0] + dx,
            points[index, 1] + dy,
            points[index, 2] + dz,
        )
    return nearest, triangles


@kernel
def _find_first_beyond(
    vertices: Array, faces: Array, order: Array, boxes: Array, points: Array, max_squared: float
) -> int:
    stack = np.empty(_STACK_CAPACITY, np.int64)
    for index in range(len(points)):
        if (
            _find_nearest_triangle(vertices, faces, order, boxes, points[index], max_squared, max_squared, 1.0, stack)
            < 0
        ):
            return index
    return -1


@kernel
def _find_first_unmatched(
    vertices: Array,
    faces: Array,
    order: Array,
    boxes: Array,
    points: Array,
    margins: Array,
    normals: Array,
    bounds: Array,
    directions: Array,
    min_cosine: float,
) -> int:
    leaf_count, stack, max_bound = len(boxes) // 2, np.empty(_STACK_CAPACITY, np.int64), bounds.max()
    for index in range(len(points)):
        point, direction, is_matched = points[index], directions[index], False
        stack[0], stack_size = 1, 1
        while stack_size and not is_matched:
            stack_size -= 1
            node = stack[stack_size]
            if node > 1 and _compute_squared_box_distance(boxes, node, point) > (margins[index] + max_bound) ** 2:
                continue
            if node < leaf_count:
                nearer_child = 2 * node + (
                    _compute_squared_box_distance(boxes, 2 * node + 1, point)
                    < _compute_squared_box_distance(boxes, 2 * node, point)
                )
                stack[stack_size], stack[stack_size + 1] = nearer_child ^ 1, nearer_child
                stack_size += 2
                continue
            leaf = node - leaf_count
            for position in range(leaf * len(faces) // leaf_count, (leaf + 1) * len(faces) // leaf_count):
                face = order[position]
                nx, ny, nz = normals[face, 0], normals[face, 1], normals[face, 2]
                if abs(nx * direction[0] + ny * direction[1] + nz * direction[2]) >= min_cosine:
                    dx, dy, dz = _compute_offset_to_triangle(vertices, faces, face, point[0], point[1], point[2])
                    bound = margins[index] + bounds[face, int(dx * nx + dy * ny + dz * nz < 0)]
                    is_matched |= dx * dx + dy * dy + dz * dz <= bound * bound
        if not is_matched:
            return index
    return -1


@kernel
def _count_crossings(
    vertices: Array, faces: Array, order: Array, boxes: Array, origins: Array, directions: Array
) -> Array:
    leaf_count, stack = len(boxes) // 2, np.empty(_STACK_CAPACITY, np.int64)
    counts = np.zeros((len(origins), 2), np.int64)
    for ray in range(len(origins)):
        stack[0], stack_size = 1, 1
        while stack_size:
            stack_size -= 1
            node, near, far = stack[stack_size], 0.0, np.inf
            for axis in range(3 if node > 1 else 0):
                low = (boxes[node, axis] - origins[ray, axis]) / (directions[ray, axis] + _EPSILON)
                high = (boxes[node, 3 + axis] - origins[ray, axis]) / (directions[ray, axis] + _EPSILON)
                near, far = max(near, min(low, high)), min(far, max(low, high))
            if near > far:
                continue
            if node < leaf_count:
                stack[stack_size], stack[stack_size + 1] = 2 * node, 2 * node + 1
                stack_size += 2
                continue
            leaf = node - leaf_count
            for position in range(leaf * len(faces) // leaf_count, (leaf + 1) * len(faces) // leaf_count):
                # The Möller-Trumbore intersection test.
                a, b, c = faces[order[position], 0], faces[order[position], 1], faces[order[position], 2]
                determinant, s, t, distance = 0.0, 0.0, 0.0, 0.0
                for axis in range(3):
                    i, j = (axis + 1) % 3, (axis + 2) % 3
                    p = directions[ray, i] * (vertices[c, j] - vertices[a, j])
                    p -= directions[ray, j] * (vertices[c, i] - vertices[a, i])
                    q = (origins[ray, i] - vertices[a, i]) * (vertices[b, j] - vertices[a, j])
                    q -= (origins[ray, j] - vertices[a, j]) * (vertices[b, i] - vertices[a, i])
                    determinant += p * (vertices[b, axis] - vertices[a, axis])
                    s += p * (origins[ray, axis] - vertices[a, axis])
                    t += q * directions[ray, axis]
                    distance += q * (vertices[c, axis] - vertices[a, axis])
                s, t = s / determinant, t / determinant
                if s >= 0 and t >= 0 and s + t <= 1 and distance / determinant > 0:
                    counts[ray, int(determinant > 0)] += 1
    return counts
