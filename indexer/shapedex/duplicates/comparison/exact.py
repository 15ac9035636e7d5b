"""Find a transform under which two meshes coincide, to within rounding error."""

import numpy as np

from shapedex.duplicates.comparison.alignment import fit_vertices, generate_anchor_transforms
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh, subsample_rows
from shapedex.duplicates.comparison.overlay import Overlay
from shapedex.duplicates.comparison.transform import SimilarityTransform

# The maximum difference between standard deviations along the principal axes, as a multiple of the tolerance.
_AXIS_STD_TOLERANCE_FACTOR = 10
# Two anchor vertices determine a transform only to within this multiple of the tolerance.
_ANCHOR_TOLERANCE_FACTOR = 4
# Both meshes are normalized, so a correct transform has a scale near 1.
_MAX_SCALE_ERROR = 0.01
_INITIAL_PRECHECK_POINT_COUNT, _MAX_PRECHECK_POINT_COUNT = 16, 200
# Bounds the run time for a highly symmetric shape, where every symmetry almost matches.
_MAX_VERIFICATION_COUNT = 24


def find_exact_overlay(
    moving: NormalizedMesh, fixed: NormalizedMesh, tolerance: float, is_mirrored: bool
) -> Overlay | None:
    """Find an overlay of `moving` on `fixed` with every vertex and centroid within `tolerance` of the other mesh.

    Its transform includes a reflection if `is_mirrored`.
    """
    if np.abs(moving.axis_stds - fixed.axis_stds).max() > _AXIS_STD_TOLERANCE_FACTOR * tolerance:
        return None
    shapes = moving, fixed
    all_points = [np.vstack([shape.mesh.vertices, shape.centroids]) for shape in shapes]
    # Each point that fails a full check is added, since it probably rejects later transforms too.
    precheck_points = [subsample_rows(shape.mesh.vertices, _INITIAL_PRECHECK_POINT_COUNT) for shape in shapes]

    def has_outlier(transform: SimilarityTransform, max_distance: float, is_precheck: bool) -> bool:
        for side in (0, 1):
            points = (precheck_points if is_precheck else all_points)[side]
            transformed_points = (transform.invert() if side else transform)(points)
            index = shapes[1 - side].bvh.find_first_beyond(transformed_points, max_distance)
            if index >= 0:
                if not is_precheck:
                    retained_points = precheck_points[side][:_MAX_PRECHECK_POINT_COUNT]
                    precheck_points[side] = np.vstack([points[index], retained_points])
                return True
        return False

    verification_count = 0
    for anchor_transform in generate_anchor_transforms(moving, fixed, 2 * tolerance, is_mirrored):
        if has_outlier(anchor_transform, _ANCHOR_TOLERANCE_FACTOR * tolerance, is_precheck=True):
            continue
        for transform in (anchor_transform, fit_vertices(anchor_transform, moving, fixed, estimate_scale=True)):
            if abs(transform.scale - 1) < _MAX_SCALE_ERROR and not has_outlier(transform, tolerance, is_precheck=False):
                overlay = Overlay(moving, fixed, transform, tolerance, fixed.size)
                if _has_equal_openings(overlay):
                    return overlay
        verification_count += 1
        if verification_count == _MAX_VERIFICATION_COUNT:
            break
    return None


def _has_equal_openings(forward: Overlay) -> bool:
    """Whether neither mesh covers a hole in the other. In a thin sheet, the hole's vertices lie on both meshes."""
    overlays = forward, forward.reverse()
    if any(overlay.samples.distances.max() > overlay.aligned_tolerance for overlay in overlays):
        return False
    # A hole adds vertices, so meshes with the same vertices need no probes.
    return all(overlay.measure_vertex_distances().max() <= overlay.aligned_tolerance for overlay in overlays) or all(
        (overlay.probes.distances <= overlay.aligned_tolerance).all() for overlay in overlays
    )
