"""Removal of the few invalid or distant triangles and points that would make a whole model unusable."""

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.mesh import MAX_COORDINATE, check_element_count, check_indices, compute_triangle_areas

# An outlier is this many times farther from the model's centre than every remaining triangle, or point.
_TRIANGLE_DISTANCE_RATIO = 100
_POINT_DISTANCE_RATIO = 1000
# Fewer than the 12 triangles of a box, so that a distant part is not mistaken for outliers.
_MAX_OUTLIER_COUNT = 10
_MAX_OUTLIER_FRACTION = 0.25
# Surface area divided by the squared extent, above which distant triangles are real geometry, such as a floor.
_MAX_RELATIVE_AREA = 1e-4
_SAMPLE_SIZE = 256


def repair_geometry(vertices: Array, faces: Array) -> tuple[Array, Array, dict[str, str]]:
    """Return `vertices` and `faces` without invalid and distant elements, and a warning for each code that applies.

    The elements are triangles, or points if `faces` is empty. Mostly invalid input is returned unchanged, for
    `canonicalize_mesh` to reject.
    """
    warnings: dict[str, str] = {}
    if not len(vertices):
        return vertices, faces, warnings
    element_name = "triangles" if len(faces) else "points"
    element_count = len(faces) or len(vertices)
    check_element_count(element_count, element_name)
    check_indices(faces, len(vertices))

    def omit_elements(is_omitted: Array, code: str, reason: str) -> tuple[Array, Array]:
        if is_omitted.any():
            warnings[code] = f"{is_omitted.sum():,} of {element_count:,} {element_name} omitted: {reason}"
        return (vertices, faces[~is_omitted]) if len(faces) else (vertices[~is_omitted], faces)

    if not np.maximum(vertices.max(), -vertices.min()) <= MAX_COORDINATE:
        is_invalid_vertex = ~(np.abs(vertices) <= MAX_COORDINATE).all(axis=1)
        is_invalid = is_invalid_vertex[faces].any(axis=1) if len(faces) else is_invalid_vertex
        # Depth cameras write NaN or infinity for missing pixels, which may be the majority.
        missing_count = 0 if len(faces) else (~np.isfinite(vertices).all(axis=1)).sum()
        valid_count = element_count - is_invalid.sum()
        if valid_count <= is_invalid.sum() - missing_count or (missing_count and valid_count < 3):
            return vertices, faces, warnings
        reason = f"a coordinate is NaN, infinite or beyond ±{MAX_COORDINATE:g}"
        vertices, faces = omit_elements(is_invalid, "invalid_coordinates", reason)
    if (is_outlier := _find_outliers(vertices, faces)) is not None:
        vertices, faces = omit_elements(is_outlier, "distant_geometry", "far from the rest of the model")
    return vertices, faces, warnings


def _find_outliers(vertices: Array, faces: Array) -> Array | None:
    """Return a mask of the distant triangles, or points if `faces` is empty, or None if there are none."""
    element_count = len(faces) or len(vertices)
    max_count = min(_MAX_OUTLIER_COUNT, int(_MAX_OUTLIER_FRACTION * element_count))
    distance_ratio = _TRIANGLE_DISTANCE_RATIO if len(faces) else _POINT_DISTANCE_RATIO
    step = max(1, element_count // _SAMPLE_SIZE)
    sample = (vertices[faces[::step]] if len(faces) else vertices[::step, None]).astype(np.float64)
    centre = np.median(sample, axis=(0, 1))
    # A sample bounds the radius of the remaining elements from below, which settles most models cheaply.
    min_radius = np.sort(np.abs(sample - centre).max(axis=(1, 2)))[-max_count - 1]
    offsets = [(column.max() - value, value - column.min()) for column, value in zip(vertices.T, centre, strict=True)]
    if not max_count or np.max(offsets) <= distance_ratio * min_radius:
        return None

    distances = np.abs(vertices - centre).max(axis=1)
    if len(faces):
        distances = distances[faces].max(axis=1)
    largest = np.sort(np.partition(distances, -max_count - 1)[-max_count - 1 :])
    gap_indices = np.flatnonzero((largest[1:] > distance_ratio * largest[:-1]) & (largest[:-1] > 0))
    if not len(gap_indices):
        return None
    is_outlier: Array = distances > largest[gap_indices[0]]
    if len(faces):
        areas = compute_triangle_areas(np.ascontiguousarray(vertices, np.float64), faces.astype(np.int32))
        if areas.sum() > _MAX_RELATIVE_AREA * largest[-1] ** 2:
            return None
    return is_outlier
