"""Detect a mesh that is a quantised version of another, or that lacks a few of its triangles."""

import numpy as np

from shapedex.duplicates.comparison.overlay import Overlay
from shapedex.duplicates.comparison.tessellation import has_matching_normals

# The maximum vertex displacement by quantisation, as a fraction of `Overlay.size`.
_MAX_QUANTISATION_ERROR = 5e-4
# The maximum vertex displacement, as a multiple of the lower quartile.
_MAX_DISPLACEMENT_RATIO = 3
# The maximum distance of a surface sample, as a multiple of the upper quartile.
_MAX_SAMPLE_DISTANCE_RATIO = 10
# Displacements are irregular if they occupy enough bins of a histogram.
_DISPLACEMENT_BIN_COUNT, _MIN_OCCUPIED_BIN_COUNT = 100, 20
_EXACTLY_PARALLEL_COSINE = 1 - 1e-10
_MAX_REPAIRED_AREA_FRACTION = 0.05
# Bounds the angle between a triangle that fills a gap and the surrounding surface.
_MIN_REPAIR_COSINE = float(np.cos(np.radians(20)))


def is_quantisation(forward: Overlay, backward: Overlay) -> bool:
    """Whether the meshes have the same vertices, all slightly displaced. An edit displaces only some."""
    return _has_uniform_displacement(forward) and _has_uniform_displacement(backward)


def _has_uniform_displacement(overlay: Overlay) -> bool:
    samples, max_distance = overlay.samples, _MAX_QUANTISATION_ERROR * overlay.size
    if samples.distances.max() > max_distance:
        return False
    displacements = overlay.measure_vertex_distances()
    max_distance = min(max_distance, _MAX_DISPLACEMENT_RATIO * float(np.quantile(displacements, 0.25)))
    if max_distance <= 3 * overlay.tolerance:
        return False
    # An exactly parallel offset is a change of wall thickness, unless the displacements are also irregular.
    is_parallel = overlay.measure_cosines(samples) > _EXACTLY_PARALLEL_COSINE
    is_offset = is_parallel & (samples.distances > overlay.aligned_tolerance)
    occupied_bin_count = len(np.unique(np.round(displacements / max_distance * _DISPLACEMENT_BIN_COUNT)))
    max_sample_distance = _MAX_SAMPLE_DISTANCE_RATIO * np.quantile(samples.distances, 0.75) + overlay.tolerance
    return (
        displacements.max() <= max_distance
        and (occupied_bin_count >= _MIN_OCCUPIED_BIN_COUNT or not is_offset.any())
        and samples.distances.max() <= max_sample_distance
        and overlay.is_within(max_distance)
        and has_matching_normals(overlay, 4 * max_distance)
    )


def is_repair(forward: Overlay, backward: Overlay) -> bool:
    """Whether `forward.target` is `forward.source` with every gap filled. `backward` is the reverse overlay.

    A designed hole does not qualify: cutting one adds vertices, and filling one in a sheet leaves the sheet open.
    """
    damaged, repaired = forward.source, forward.target
    if damaged.edges.is_closed or not repaired.edges.is_closed:
        return False
    if (backward.samples.distances > backward.aligned_tolerance).mean() > _MAX_REPAIRED_AREA_FRACTION:
        return False
    if forward.measure_vertex_distances().max() > forward.aligned_tolerance:
        return False
    is_new_vertex = (backward.vertices.distances > backward.aligned_tolerance)[repaired.mesh.faces]
    # A new vertex that does not continue the surface around its gap belongs to a feature.
    is_tilted = backward.measure_cosines(backward.centroids) < _MIN_REPAIR_COSINE
    is_feature = is_new_vertex.all(axis=1) | (is_new_vertex.any(axis=1) & is_tilted)
    return not is_feature.any() and forward.is_within(forward.aligned_tolerance)
