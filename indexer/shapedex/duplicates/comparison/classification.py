"""Classify the relation between two meshes. Users delete files on the result, so an uncertain pair is `different`.

`moving` is the mesh with fewer triangles. A `forward` overlay maps it onto `fixed`, and `backward` is the reverse.
"""

from collections.abc import Iterator
from copy import replace

import numpy as np

from shapedex.duplicates.comparison.alignment import fit_vertices, list_axis_rotations, refine_transform, run_icp
from shapedex.duplicates.comparison.decimation import (
    MIN_RETAINED_FRACTION,
    has_retained_vertices,
    is_decimation,
    is_much_coarser,
)
from shapedex.duplicates.comparison.degradation import is_quantisation, is_repair
from shapedex.duplicates.comparison.exact import find_exact_overlay
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.duplicates.comparison.overlay import Overlay
from shapedex.duplicates.comparison.tessellation import is_retessellation
from shapedex.duplicates.comparison.transform import SimilarityTransform
from shapedex.duplicates.relations import MAX_FINGERPRINT_DISTANCE, UNIT_MISMATCH_NOTES, Match, MatchType
from shapedex.geometry.topology import has_topology_mismatch

# The distance below which points coincide, excluding rounding error, as a fraction of `NormalizedMesh.size`.
_BASE_TOLERANCE = 3e-5
# The maximum mean distance between duplicates after ICP, as a fraction of `NormalizedMesh.size`.
_MAX_MEAN_DISTANCE = 5e-3
# The mean distance that incomplete convergence of ICP may add, as a multiple of the tolerance.
_ICP_TOLERANCE_FACTOR = 10
# Below this absolute log ratio of sizes, the meshes are aligned at a fixed scale.
_MAX_LOG_SIZE_RATIO = 0.04
# The maximum distance between the centroids of meshes in one coordinate frame, in RMS radii.
_MAX_PREALIGNED_OFFSET = 0.05
# An alignment is significantly worse than another if its mean distance is greater by this factor.
_SIGNIFICANT_ERROR_RATIO = 1.5
_VERTEX_FIT_ITERATIONS = 3
_UNMEASURED_MISMATCH = Match("different", scale=1.0, mirrored=False, deviation=np.inf, mean_deviation=np.inf)


def classify_relation(first: NormalizedMesh, second: NormalizedMesh, exhaustive: bool = False) -> Match:
    """Return the relation of `second` to `first`.

    With `exhaustive`, no pair is rejected early, and a `different` pair is measured at its best alignment. Otherwise
    its deviation is infinite.
    """
    first, second = first.drop_degenerate_triangles(), second.drop_degenerate_triangles()
    is_swapped = len(second.mesh.faces) > len(first.mesh.faces)
    moving, fixed = (first, second) if is_swapped else (second, first)
    tolerance = _BASE_TOLERANCE * fixed.size + fixed.rounding_error + moving.rounding_error
    for is_mirrored in (False, True):
        if overlay := find_exact_overlay(moving, fixed, tolerance, is_mirrored):
            return _build_match("exact", overlay, overlay.reverse(), is_swapped, is_mirrored)
    is_topology_different = has_topology_mismatch(moving.edges, fixed.edges)
    if is_topology_different and not exhaustive:
        return _UNMEASURED_MISMATCH
    best_overlay, min_error = None, np.inf
    for forward in _generate_overlays(moving, fixed, tolerance, exhaustive):
        backward, is_mirrored = forward.reverse(), forward.transform.is_mirrored
        if not is_topology_different and (match_type := _classify_overlay(forward, backward)) != "different":
            is_chiral = is_mirrored and not find_exact_overlay(fixed, fixed, tolerance, is_mirrored=True)
            return _build_match(match_type, forward, backward, is_swapped, is_chiral)
        # A reflection is reported only if it fits significantly better.
        error = (forward.samples.distances.mean() + tolerance) * (_SIGNIFICANT_ERROR_RATIO if is_mirrored else 1)
        if error < min_error:
            best_overlay, min_error = forward, error
    if not exhaustive or best_overlay is None:
        return _UNMEASURED_MISMATCH
    is_mirrored = best_overlay.transform.is_mirrored
    return _build_match("different", best_overlay, best_overlay.reverse(), is_swapped, is_mirrored)


def _classify_overlay(forward: Overlay, backward: Overlay) -> MatchType:
    # Two sizes of a part are nearly proportional, so a near match at an arbitrary scale is not evidence of derivation.
    is_unit_scale = np.isclose(forward.transform.scale, _compute_unit_scale(forward.source, forward.target), rtol=1e-9)
    if is_unit_scale and is_quantisation(forward, backward):
        return "near"
    if is_retessellation(forward, backward):
        return "exact"
    if is_unit_scale and (
        is_repair(forward, backward) or is_repair(backward, forward) or is_decimation(forward, backward)
    ):
        return "near"
    return "different"


def _compute_unit_scale(moving: NormalizedMesh, fixed: NormalizedMesh) -> float:
    """Return the transform's scale if the meshes have equal physical size, under the most plausible pair of units."""
    factors = [factor for ratio in (1, *UNIT_MISMATCH_NOTES) for factor in (ratio, 1 / ratio)]
    scales = (moving.rms_radius / fixed.rms_radius * factor for factor in factors)
    return min(scales, key=lambda scale: abs(np.log(scale)))


def _generate_overlays(
    moving: NormalizedMesh, fixed: NormalizedMesh, tolerance: float, exhaustive: bool
) -> Iterator[Overlay]:
    """Yield candidate alignments, unmirrored first. A nearly symmetric part has several, of which one may match."""

    def build_overlay(transform: SimilarityTransform) -> Overlay:
        return Overlay(moving, fixed, transform, tolerance, fixed.size)

    # The identity in file coordinates, which most decimated, repaired and retessellated meshes preserve.
    identity = SimilarityTransform(
        np.eye(3), (moving.centre - fixed.centre) / fixed.rms_radius, moving.rms_radius / fixed.rms_radius
    )
    unit_scale = _compute_unit_scale(moving, fixed)
    estimate_scale = abs(np.log(unit_scale)) >= _MAX_LOG_SIZE_RATIO
    is_prealigned = (
        not estimate_scale
        and unit_scale == identity.scale
        and np.linalg.norm(identity.translation) < _MAX_PREALIGNED_OFFSET
    )
    if is_prealigned or has_retained_vertices(build_overlay(identity)):
        yield build_overlay(identity)
    fingerprint_distance = np.abs(np.subtract(moving.compute_fingerprint(), fixed.compute_fingerprint())).max()
    if not exhaustive and fingerprint_distance > MAX_FINGERPRINT_DISTANCE:
        return
    initial_scale = 1.0 if estimate_scale else unit_scale
    initial_transforms = [identity] if is_prealigned else []
    for rotation in list_axis_rotations(moving, fixed, tolerance):
        initial_transforms.append(SimilarityTransform(rotation, np.zeros(3), initial_scale))
    icp_results = [run_icp(transform, moving, fixed, estimate_scale) for transform in initial_transforms]
    min_distance = min(mean_distance for _, mean_distance in icp_results)
    is_match_impossible = min_distance > _compute_max_mean_distance(moving, fixed, tolerance)
    for transform, mean_distance in icp_results:
        if is_match_impossible:
            if exhaustive and mean_distance <= _SIGNIFICANT_ERROR_RATIO * min_distance:
                yield build_overlay(transform)
        elif mean_distance <= 2 * min_distance + _ICP_TOLERANCE_FACTOR * tolerance:
            yield _refine_overlay(build_overlay(transform), estimate_scale)


def _compute_max_mean_distance(moving: NormalizedMesh, fixed: NormalizedMesh, tolerance: float) -> float:
    """Return the mean distance after ICP above which the meshes cannot be duplicates."""
    if is_much_coarser(moving, fixed):
        return _MAX_MEAN_DISTANCE * fixed.size
    mean_sags = [np.average(shape.facets.sags.max(axis=1), weights=shape.areas) for shape in (moving, fixed)]
    return float(min(sum(mean_sags) + _ICP_TOLERANCE_FACTOR * tolerance, _MAX_MEAN_DISTANCE * fixed.size))


def _refine_overlay(overlay: Overlay, estimate_scale: bool) -> Overlay:
    """Align the vertices that a decimation retained, if there are enough, and otherwise the planar faces."""
    moving, fixed = overlay.source, overlay.target
    transform = refine_transform(overlay.transform, moving, fixed, estimate_scale, overlay.tolerance)
    surface_fit = replace(overlay, transform=transform)
    if not is_much_coarser(moving, fixed):
        return surface_fit
    for _ in range(_VERTEX_FIT_ITERATIONS):
        transform = fit_vertices(transform, moving, fixed, estimate_scale=False, inlier_fraction=MIN_RETAINED_FRACTION)
    vertex_fit = replace(overlay, transform=transform)
    is_vertex_fit_better = (
        has_retained_vertices(vertex_fit)
        and not has_retained_vertices(surface_fit)
        and vertex_fit.samples.distances.mean() < _SIGNIFICANT_ERROR_RATIO * surface_fit.samples.distances.mean()
    )
    return vertex_fit if is_vertex_fit_better else surface_fit


def _build_match(
    match_type: MatchType, forward: Overlay, backward: Overlay, is_swapped: bool, is_mirrored: bool
) -> Match:
    """Measure the scale and deviations. `is_swapped` is whether `forward.source` is the first mesh."""
    moving, fixed = forward.source, forward.target
    scale = moving.rms_radius / fixed.rms_radius / forward.transform.scale
    if abs(scale - 1) * fixed.diameter / 2 <= forward.tolerance:
        scale = 1.0
    max_distances, mean_distances = [], []
    for overlay in (forward, backward):
        # Samples suffice if the deviation is only rounding error.
        is_rounding_error = match_type == "exact" and overlay.samples.distances.max() <= overlay.tolerance
        projections = [overlay.samples] if is_rounding_error else overlay.iterate_projections()
        inverse_diameter = fixed.size / fixed.diameter / overlay.size
        max_distances.append(inverse_diameter * max(projection.distances.max(initial=0) for projection in projections))
        mean_distances.append(inverse_diameter * overlay.samples.distances.mean())
    scale = 1 / scale if is_swapped else scale
    return Match(match_type, float(scale), is_mirrored, float(max(max_distances)), float(max(mean_distances)))
