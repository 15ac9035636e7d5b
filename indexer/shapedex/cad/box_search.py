"""Numerical search for the frame of a small bounding box. A frame is a `(3, 3)` array whose rows are its axes."""

import math

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.cad.vectors import add_scaled, build_basis, cross, dot, get_row, normalize
from shapedex.geometry.jit import kernel

# Added to each side of a box whose points have a radius of about 1. A flat box then has a volume that is proportional
# to its area, and of two boxes of equal volume, the one with the smaller surface is preferred.
SIDE_PADDING = 1e-3
_STEP_GROWTH, _STEP_DECAY = 1.5, 0.93
_ROTATION_AXES = normalize_vectors(np.random.default_rng(0).normal(size=(96, 3)))


def find_extreme_points(points: Array, directions: Array) -> Array:
    """Return the `(k, 2)` indices of the lowest and highest of `(n, 3)` `points` along `(k, 3)` `directions`."""
    indices = np.zeros((len(directions), 2), np.int64)
    _find_extreme_points(points, np.ascontiguousarray(directions), indices)
    return indices


def measure_sides(points: Array, frames: Array) -> Array:
    """Return the `(k, 3)` extents of `points` along the axes of `(k, 3, 3)` `frames`."""
    axes = frames.reshape(-1, 3)
    lowest, highest = points[find_extreme_points(points, axes).T]
    return np.asarray(np.einsum("ij,ij->i", highest - lowest, axes).reshape(-1, 3))


def complete_frames(points: Array, axes: Array) -> Array:
    """Return, for each of `(k, 3)` unit `axes`, the frame of the smallest box of `points` that has this axis."""
    frames = np.repeat(axes[:, None], 3, axis=1)
    _rotate_calipers(points, frames, np.empty((2, len(points))), np.empty(len(points) + 1, np.int64))
    return frames


def refine_frames(points: Array, frames: Array, step_radians: float) -> Array:
    """Return `frames` rotated towards local minima of the volume, by random search with an adaptive step."""
    refined = frames.copy()
    _descend(points, refined, _ROTATION_AXES, step_radians)
    return refined


@kernel
def _find_extreme_points(points: Array, directions: Array, indices: Array) -> None:
    for row in range(len(directions)):
        direction, low, high = get_row(directions, row), np.inf, -np.inf
        for index in range(len(points)):
            height = dot(get_row(points, index), direction)
            if height < low:
                low, indices[row, 0] = height, index
            if height > high:
                high, indices[row, 1] = height, index


@kernel
def _rotate_calipers(points: Array, frames: Array, projected: Array, hull: Array) -> None:
    """Set the first two axes of each frame. The smallest rectangle has a side on an edge of the 2D convex hull."""
    for frame in range(len(frames)):
        axis = frames[frame, 2, 0], frames[frame, 2, 1], frames[frame, 2, 2]
        u, v = build_basis(axis)
        x, y = projected[0], projected[1]
        hull[0] = 0
        for index in range(len(points)):
            x[index], y[index] = dot(get_row(points, index), u), dot(get_row(points, index), v)
            if x[index] + 0.618 * y[index] < x[hull[0]] + 0.618 * y[hull[0]]:
                hull[0] = index
        # Gift wrapping. Of collinear points it takes the farthest, and it stops when it is back at its start.
        hull_size = 0
        while hull_size < len(points):
            current, best_x, best_y = hull[hull_size], 0.0, 0.0
            hull_size += 1
            hull[hull_size] = current
            for index in range(len(points)):
                dx, dy = x[index] - x[current], y[index] - y[current]
                turn = best_x * dy - best_y * dx
                if turn < -1e-12 or (turn <= 1e-12 and dx * dx + dy * dy > best_x * best_x + best_y * best_y):
                    hull[hull_size], best_x, best_y = index, dx, dy
            if abs(x[hull[hull_size]] - x[hull[0]]) + abs(y[hull[hull_size]] - y[hull[0]]) < 1e-6:
                break
        min_area, best_u = np.inf, u
        for edge in range(hull_size):
            angle = math.atan2(y[hull[edge + 1]] - y[hull[edge]], x[hull[edge + 1]] - x[hull[edge]])
            cosine, sine = math.cos(angle), math.sin(angle)
            low_s, high_s, low_t, high_t = np.inf, -np.inf, np.inf, -np.inf
            for corner in range(hull_size + 1):
                s = cosine * x[hull[corner]] + sine * y[hull[corner]]
                t = cosine * y[hull[corner]] - sine * x[hull[corner]]
                low_s, high_s, low_t, high_t = min(low_s, s), max(high_s, s), min(low_t, t), max(high_t, t)
            area = (high_s - low_s + SIDE_PADDING) * (high_t - low_t + SIDE_PADDING)
            if area < min_area:
                min_area, best_u = area, add_scaled(add_scaled((0.0, 0.0, 0.0), cosine, u), sine, v)
        best_v = cross(axis, best_u)
        for column in range(3):
            frames[frame, 0, column], frames[frame, 1, column] = best_u[column], best_v[column]


@kernel
def _descend(points: Array, frames: Array, rotation_axes: Array, initial_step: float) -> None:
    for frame in range(len(frames)):
        best_u = frames[frame, 0, 0], frames[frame, 0, 1], frames[frame, 0, 2]
        best_v = frames[frame, 1, 0], frames[frame, 1, 1], frames[frame, 1, 2]
        min_volume, step = np.inf, initial_step
        for trial in range(len(rotation_axes)):
            # The first trial measures the initial frame.
            rotation_axis, angle = get_row(rotation_axes, trial), step if trial else 0.0
            u = normalize(add_scaled(best_u, angle, cross(rotation_axis, best_u)))
            w = normalize(cross(u, add_scaled(best_v, angle, cross(rotation_axis, best_v))))
            v = cross(w, u)
            low_u, high_u, low_v, high_v, low_w, high_w = np.inf, -np.inf, np.inf, -np.inf, np.inf, -np.inf
            for index in range(len(points)):
                point = get_row(points, index)
                x, y, z = dot(point, u), dot(point, v), dot(point, w)
                low_u, low_v, low_w = min(low_u, x), min(low_v, y), min(low_w, z)
                high_u, high_v, high_w = max(high_u, x), max(high_v, y), max(high_w, z)
            volume = (high_u - low_u + SIDE_PADDING) * (high_v - low_v + SIDE_PADDING) * (high_w - low_w + SIDE_PADDING)
            if volume < min_volume:
                min_volume, best_u, best_v, step = volume, u, v, min(initial_step, step * _STEP_GROWTH)
            else:
                step *= _STEP_DECAY
        best_w = cross(best_u, best_v)
        for column in range(3):
            frames[frame, 0, column], frames[frame, 1, column] = best_u[column], best_v[column]
            frames[frame, 2, column] = best_w[column]
