"""Decide whether two meshes are tessellations of the same surface.

A triangle's *sag* is its chordal error. Distance thresholds are fractions of `Overlay.size`.
"""

import numpy as np

from shapedex.arrays import Array
from shapedex.duplicates.comparison.overlay import Overlay

# The estimate of a sag is exact only for regular facets.
SAG_SAFETY_FACTOR = 1.5
_MAX_SAG = 5e-3
# A CAD kernel's irregular facets may deviate, on either side, by this multiple of the neighbourhood's sag, up to a
# limit that is smaller than any feature.
_IRREGULAR_SAG_FACTOR, _MAX_IRREGULAR_SAG = 2.5, 2.5e-3
# The allowance for a small or shallow curve that became one facet, which has no measurable sag.
_FLATTENED_SAG = 4e-4
# A triangle is curved if its sag exceeds this multiple of the tolerance.
_CURVED_TOLERANCE_FACTOR = 0.1
# Less than the 45° of a chamfer, and more than half the maximum dihedral angle of a smooth surface.
_MIN_NORMAL_COSINE = float(np.cos(np.radians(35)))
_PARALLEL_COSINE = 1 - 1e-6
_MAX_DISPLACED_FRACTION = 0.03
# A patch counts as displaced, or as unchanged, if more than this fraction of it is.
_PATCH_MAJORITY_FRACTION = 0.75


def is_retessellation(forward: Overlay, backward: Overlay) -> bool:
    """Whether every difference between the meshes is chordal error. `backward` is the reverse of `forward`."""
    checks = (
        _has_samples_within_sag,
        _has_vertices_on_surface,
        _has_coincident_planes,
        _has_triangles_within_sag,
        _has_intact_shared_patches,
    )
    overlays = forward, backward
    return (
        all(check(overlay) for check in checks for overlay in overlays)
        and all(has_matching_normals(overlay, overlay.aligned_tolerance) for overlay in overlays)
        and all(overlay.is_within(_MAX_SAG * overlay.size) for overlay in overlays)
    )


def has_matching_normals(overlay: Overlay, margin: float) -> bool:
    """Whether each source triangle has a roughly parallel target triangle within their sags plus `margin`.

    The wall of a hole or an engraving has none, however shallow it is.
    """
    source, target = overlay.source, overlay.target
    # The normal of a narrower triangle is dominated by rounding error.
    triangles = np.flatnonzero(source.facets.widths * overlay.transform.scale > margin)
    points, directions = overlay.transform(source.centroids[triangles]), overlay.source_normals[triangles]
    source_sags = source.facets.neighbourhood_sags[triangles] * overlay.transform.scale
    margins = _compute_neighbourhood_bounds(overlay, source_sags) + margin
    bounds = np.repeat(_compute_neighbourhood_bounds(overlay, target.facets.neighbourhood_sags)[:, None], 2, axis=1)
    return target.bvh.find_first_unmatched(points, margins, target.normals, bounds, directions, _MIN_NORMAL_COSINE) < 0


def _compute_regular_bounds(overlay: Overlay, sags: Array) -> Array:
    return np.asarray(np.minimum(SAG_SAFETY_FACTOR * sags, _MAX_SAG * overlay.size))


def _compute_irregular_bounds(overlay: Overlay, sags: Array) -> Array:
    return np.asarray(np.minimum(_IRREGULAR_SAG_FACTOR * sags, _MAX_IRREGULAR_SAG * overlay.size))


def _compute_neighbourhood_bounds(overlay: Overlay, sags: Array) -> Array:
    return np.asarray(np.maximum(_compute_regular_bounds(overlay, sags), _compute_irregular_bounds(overlay, sags)))


def _is_curved(overlay: Overlay, sags: Array) -> Array:
    return sags > _CURVED_TOLERANCE_FACTOR * overlay.tolerance


def _is_within_sag(overlay: Overlay, points: Array, source_sags: Array) -> bool:
    """Whether each of the `(n, 3)` `points` is within the `(n,)` `source_sags` plus the sag of a target triangle."""
    source_sags, facets = source_sags * overlay.transform.scale, overlay.target.facets
    margins = _compute_regular_bounds(overlay, source_sags) + overlay.aligned_tolerance
    margins += _is_curved(overlay, source_sags) * _FLATTENED_SAG * overlay.size
    irregular_bounds = _compute_irregular_bounds(overlay, facets.neighbourhood_sags)
    bounds = np.maximum(_compute_regular_bounds(overlay, facets.sags), irregular_bounds[:, None])
    return overlay.target.bvh.find_first_unmatched(points, margins, overlay.target.normals, bounds, points, 0.0) < 0


def _has_samples_within_sag(overlay: Overlay) -> bool:
    points, triangles = overlay.source.samples
    return _is_within_sag(overlay, overlay.transform(points), overlay.source.facets.neighbourhood_sags[triangles])


def _has_triangles_within_sag(overlay: Overlay) -> bool:
    sags = overlay.source.facets.neighbourhood_sags
    return all(
        _is_within_sag(overlay, projection.points, sags[projection.source_triangles])
        for projection in (overlay.centroids, overlay.probes)
    )


def _has_vertices_on_surface(overlay: Overlay) -> bool:
    """Whether the source's vertices lie on the true surface, so only the target's sag separates them from the target.

    A mesh Boolean cuts through facets, so vertices on sharp edges may add the source's sag, but not a whole patch.
    """
    source, faces = overlay.source, overlay.source.mesh.faces
    is_on_crease = np.zeros(len(source.mesh.vertices), bool)
    is_on_crease[faces.ravel()[source.facets.is_sharp]] = True
    max_sag = (_MAX_IRREGULAR_SAG - _FLATTENED_SAG) * overlay.size / overlay.transform.scale / SAG_SAFETY_FACTOR
    sags = np.minimum(source.facets.vertex_sags, np.where(is_on_crease, max_sag, overlay.tolerance))
    if not _is_within_sag(overlay, overlay.transform(source.mesh.vertices), sags):
        return False
    target_sags = overlay.target.facets.neighbourhood_sags[overlay.vertices.target_triangles]
    max_distances = _compute_regular_bounds(overlay, target_sags) + overlay.aligned_tolerance
    is_displaced = overlay.vertices.distances > max_distances
    # A decimator displaces vertices across the entire surface.
    if (is_displaced & ~is_on_crease).mean() > _MAX_DISPLACED_FRACTION:
        return False
    labels, is_curved = source.patch_labels, _is_curved(overlay, source.facets.sags.max(axis=1))
    displaced_fractions = np.bincount(labels, is_displaced[faces].mean(axis=1)) / np.bincount(labels)
    return bool((displaced_fractions[labels[is_curved]] <= _PATCH_MAJORITY_FRACTION).all())


def _has_intact_shared_patches(overlay: Overlay) -> bool:
    """Whether no mostly unchanged curved patch has a displaced vertex. Retessellation changes an entire patch."""
    source, tolerance = overlay.source, overlay.aligned_tolerance
    distances = overlay.vertices.distances[source.mesh.faces].max(axis=1)
    is_shared = overlay.target.find_nearest_vertices(overlay.vertices.points, max_distance=tolerance)[0] <= tolerance
    is_unchanged = is_shared[source.mesh.faces].all(axis=1) & (overlay.centroids.distances <= tolerance)
    is_curved = _is_curved(overlay, source.facets.sags.max(axis=1))
    is_mostly_unchanged = np.bincount(source.patch_labels, is_curved * (is_unchanged - _PATCH_MAJORITY_FRACTION)) > 0
    return not (is_mostly_unchanged[source.patch_labels] & (distances > 2 * tolerance)).any()


def _has_coincident_planes(overlay: Overlay) -> bool:
    """Whether no parallel planar faces are offset. They have no chordal error, so an offset is a changed dimension."""
    projection = overlay.centroids
    is_planar = (overlay.source.facets.sags.max(axis=1) < overlay.tolerance) & (
        overlay.target.facets.sags[projection.target_triangles].max(axis=1) < overlay.tolerance
    )
    is_offset = np.abs(overlay.measure_plane_distances(projection)) > 2 * overlay.aligned_tolerance
    return not (is_planar & is_offset & (overlay.measure_cosines(projection) > _PARALLEL_COSINE)).any()
