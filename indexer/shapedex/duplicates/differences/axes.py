"""The axes along which a machined part or feature was designed."""

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.duplicates.comparison.normalized_mesh import subsample_rows

_AXIS_CANDIDATE_COUNT, _SAMPLE_COUNT = 24, 1000
_PARALLEL_COSINE, _PERPENDICULAR_COSINE = 0.9995, 0.02


def find_dominant_axes(normals: Array, areas: Array) -> Array:
    """Return the rotation whose rows are the commonest normal, and the commonest one that is perpendicular to it."""
    normals = normals[sample_by_area(areas)]

    def find_mode(directions: Array) -> Array:
        candidates = subsample_rows(directions, _AXIS_CANDIDATE_COUNT)
        return np.asarray(candidates[(np.abs(candidates @ directions.T) > _PARALLEL_COSINE).sum(axis=1).argmax()])

    first = find_mode(normals)
    perpendicular = normals[np.abs(normals @ first) < _PERPENDICULAR_COSINE]
    second = find_mode(perpendicular) if len(perpendicular) else np.eye(3)[np.abs(first).argmin()]
    third = normalize_vectors(np.cross(first, second))
    return order_axes(np.array([first, np.cross(third, first), third]))


def sample_by_area(areas: Array) -> Array:
    """Return indices into `areas`, each with a frequency in proportion to its value."""
    return np.asarray(np.searchsorted(np.cumsum(areas), (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT * areas.sum()))


def order_axes(axes: Array) -> Array:
    """Permute and negate the rows of `axes` so that they are closest to x, y and z."""
    permutations = np.array([np.roll(order, shift) for order in ([0, 1, 2], [0, 2, 1]) for shift in range(3)])
    axes = axes[permutations[np.abs(axes[permutations, np.arange(3)]).sum(axis=1).argmax()]]
    return np.asarray(axes * np.where(np.diag(axes) < 0, -1, 1)[:, None])
