"""Arithmetic on 3-tuples, which compiled kernels keep in registers instead of allocating."""

import math

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel

type Vector = tuple[float, float, float]


@kernel
def get_row(array: Array, index: int) -> Vector:
    return array[index, 0], array[index, 1], array[index, 2]


@kernel
def add_scaled(first: Vector, factor: float, second: Vector) -> Vector:
    """Return `first + factor * second`."""
    return first[0] + factor * second[0], first[1] + factor * second[1], first[2] + factor * second[2]


@kernel
def dot(first: Vector, second: Vector) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@kernel
def cross(first: Vector, second: Vector) -> Vector:
    return (
        first[1] * second[2] - first[2] * second[1],
        first[2] * second[0] - first[0] * second[2],
        first[0] * second[1] - first[1] * second[0],
    )


@kernel
def normalize(vector: Vector) -> Vector:
    """Scale `vector` to unit length. The zero vector stays zero."""
    length = math.sqrt(dot(vector, vector)) + 1e-300
    return vector[0] / length, vector[1] / length, vector[2] / length


@kernel
def build_basis(axis: Vector) -> tuple[Vector, Vector]:
    """Return unit vectors u and v such that (u, v, `axis`) is a right-handed orthonormal frame."""
    u = normalize(cross(axis, (1.0, 0.0, 0.0) if abs(axis[0]) < 0.7 else (0.0, 1.0, 0.0)))
    return u, cross(axis, u)
