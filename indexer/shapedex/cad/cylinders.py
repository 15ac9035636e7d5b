"""Fit a cylinder to weighted points."""

import math
from typing import NamedTuple

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.vectors import Vector, add_scaled, build_basis, dot, get_row, normalize
from shapedex.geometry.jit import kernel

# The unknowns of the fit: the centre (2), the tilt of the axis (2) and a constant.
UNKNOWN_COUNT = 5
# Keeps the axis unchanged if the points lie in one cross-section, which does not determine it.
_TILT_REGULARIZATION = 1e-9


class Cylinder(NamedTuple):
    # A point on the axis.
    centre: Vector
    axis: Vector
    radius: float
    # The root-mean-square distance of the fitted points, relative to the radius.
    residual: float


@kernel
def compute_radial_offset(cylinder: Cylinder, point: Vector) -> Vector:
    """Return the shortest vector from the axis of `cylinder` to `point`."""
    offset = add_scaled(point, -1.0, cylinder.centre)
    return add_scaled(offset, -dot(offset, cylinder.axis), cylinder.axis)


@kernel
def fit_cylinder(samples: Array, count: int, axis: Vector, system: Array) -> Cylinder:
    """Fit the first `count` rows (x, y, z, weight) of `samples`, starting from `axis`. The radius is NaN on failure.

    This is Kåsa's circle fit with a centre that moves along the axis: x² + y² = (a + cz)x + (b + dz)y + e is linear
    in a to e. `system` is scratch space of shape `(UNKNOWN_COUNT, UNKNOWN_COUNT + 1)`.
    """
    weighted_sum, total_weight, spread = (0.0, 0.0, 0.0), 0.0, 0.0
    for index in range(count):
        weighted_sum = add_scaled(weighted_sum, samples[index, 3], get_row(samples, index))
        total_weight += samples[index, 3]
    mean = add_scaled((0.0, 0.0, 0.0), 1 / total_weight, weighted_sum)
    u, v = build_basis(axis)
    for row in range(UNKNOWN_COUNT):
        for column in range(UNKNOWN_COUNT + 1):
            system[row, column] = 0
    for index in range(count):
        offset = add_scaled(get_row(samples, index), -1.0, mean)
        x, y, z = dot(offset, u), dot(offset, v), dot(offset, axis)
        terms = x, y, x * z, y * z, 1.0, x * x + y * y
        spread += samples[index, 3] * terms[5] * terms[5]
        for row in range(UNKNOWN_COUNT):
            for column in range(UNKNOWN_COUNT + 1):
                system[row, column] += samples[index, 3] * terms[row] * terms[column]
    system[2, 2] += _TILT_REGULARIZATION * spread
    system[3, 3] += _TILT_REGULARIZATION * spread
    # Gauss-Jordan elimination, which needs no pivoting for normal equations.
    for pivot in range(UNKNOWN_COUNT):
        for row in range(UNKNOWN_COUNT):
            if row != pivot:
                factor = system[row, pivot] / system[pivot, pivot]
                for column in range(UNKNOWN_COUNT + 1):
                    system[row, column] -= factor * system[pivot, column]
    a, b = system[0, 5] / system[0, 0], system[1, 5] / system[1, 1]
    c, d = system[2, 5] / system[2, 2], system[3, 5] / system[3, 3]
    centre = add_scaled(add_scaled(mean, a / 2, u), b / 2, v)
    fitted = Cylinder(centre, normalize(add_scaled(add_scaled(axis, c / 2, u), d / 2, v)), 0.0, 0.0)

    radius = mean_square = 0.0
    for index in range(count):
        offset = compute_radial_offset(fitted, get_row(samples, index))
        radius += samples[index, 3] * math.sqrt(dot(offset, offset)) / total_weight
        mean_square += samples[index, 3] * dot(offset, offset) / total_weight
    residual = math.sqrt(abs(mean_square - radius * radius)) / radius
    return Cylinder(centre, fitted.axis, radius if radius > 0 else np.nan, residual)
