"""Decide whether a coarse mesh is a decimation of a fine mesh, rather than an edit of it.

A decimator collapses the cheapest edges first, so its error is distributed over the surface and has no outliers. An
edit is an outlier: it adds or removes corners that correspond to no vertex of the other mesh.

Distance thresholds are fractions of `Overlay.size`. A `forward` overlay maps the coarse mesh onto the fine mesh.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapedex.arrays import Array
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh, subsample_rows
from shapedex.duplicates.comparison.overlay import Overlay
from shapedex.duplicates.comparison.quadrics import build_quadrics, compute_min_errors
from shapedex.duplicates.comparison.tessellation import SAG_SAFETY_FACTOR
from shapedex.duplicates.relations import MAX_LOSSY_DECIMATION_RATIO, MIN_REMESH_RATIO

# A coarse mesh is derived from a fine mesh if this fraction of its vertices coincide with fine vertices.
MIN_RETAINED_FRACTION = 0.2
# Vertices coincide within this multiple of the tolerance.
_RETAINED_TOLERANCE_FACTOR = 3
_RETAINED_SAMPLE_COUNT = 500
# More coarse vertices than this around one fine vertex are added detail.
_MAX_COARSE_VERTICES_PER_FINE_VERTEX = 4

# Less than the radius of the smallest hole that must be detected.
_MAX_UNEXPLAINED_DISTANCE = 2e-3
_MAX_SMOOTH_DISTANCE, _MAX_SMOOTH_MEAN_DISTANCE = 0.05, 2.5e-3
# Quantiles of the tilt error, and of the quadric error.
_PEAK_TILT_QUANTILE, _TYPICAL_TILT_QUANTILE = 0.97, 0.75
_TYPICAL_ERROR_QUANTILE = 0.9
# Limits as multiples of the tilt error: for the distance beyond the sag, and for any distance or quadric error.
_MAX_EXCESS_TO_TILT_RATIO, _MAX_ERROR_TO_TILT_RATIO = 5, 20
# The maximum quadric error, as a multiple of the typical error.
_MAX_ERROR_RATIO = 4
# A decimator displaced the vertices if their error is this multiple of the fine mesh's, or this fraction of them is
# off the surface.
_MIN_DISPLACED_ERROR_RATIO, _MIN_DISPLACED_FRACTION = 0.25, 0.1
# A mesh with a greater fraction of sharp edges is not a curved surface.
_MAX_SHARP_FRACTION = 0.25
# A triangle at more than 60° to the nearest target triangle is a wall.
_MAX_WALL_COSINE = 0.5
# A patch with fewer triangles is an artefact of decimation rather than a face.
_MIN_PATCH_TRIANGLE_COUNT = 8

_MIN_SOUP_COMPONENT_COUNT = 4
# Decimating a polygon soup erodes boundaries and deletes thin shells, but adds little surface.
_MAX_ADDED_DISTANCE, _MAX_ADDED_MEAN_DISTANCE = 0.1, 0.01
_MAX_REMOVED_DISTANCE, _MAX_REMOVED_MEAN_DISTANCE = 0.5, 0.06
# Replaces `_MAX_ERROR_RATIO` for the fine vertices of a soup.
_MAX_REMOVED_ERROR_RATIO = 10
# The maximum distance indicates a feature if it is this multiple of the maximum outside this radius.
_OUTLIER_DISTANCE_RATIO, _OUTLIER_REGION_RADIUS = 3, 0.15
# A vertex is a corner if the smallest eigenvalue of its quadric exceeds this.
_MIN_CORNER_EIGENVALUE = 0.03
_MIN_REMOVED_CORNER_DISTANCE = 1.5 * _MAX_UNEXPLAINED_DISTANCE
# More removed corners than this around one coarse vertex are a removed feature.
_MAX_REMOVED_CORNER_COUNT = 5

_NEIGHBOUR_COUNT = 24
_BATCH_VERTEX_COUNT = 50_000


def is_decimation(forward: Overlay, backward: Overlay) -> bool:
    """Whether `forward.source` is a decimation of `forward.target`. `backward` is the reverse overlay."""
    coarse, fine = forward.source, forward.target
    if not is_much_coarser(coarse, fine):
        return False
    metrics = _DecimationMetrics(forward, backward)
    # If the coarse triangles lie exactly on the fine mesh, no decimator ran, so any difference is an edit.
    is_coplanar = metrics.measure_tilt_error(_PEAK_TILT_QUANTILE) < forward.tolerance / forward.size / 2
    if is_coplanar or metrics.has_added_detail():
        return False
    if _is_polygon_soup(fine) and _is_soup_decimation(metrics):
        return True
    return _is_smooth_decimation(metrics) or _is_uniform_decimation(metrics)


def is_much_coarser(coarse: NormalizedMesh, fine: NormalizedMesh) -> bool:
    """Whether `fine` has more than `MIN_REMESH_RATIO` times as many triangles as `coarse`."""
    return len(fine.mesh.faces) > MIN_REMESH_RATIO * len(coarse.mesh.faces)


def has_retained_vertices(overlay: Overlay) -> bool:
    """Whether at least `MIN_RETAINED_FRACTION` of the source's vertices coincide with a vertex of the target."""
    points = overlay.transform(subsample_rows(overlay.source.mesh.vertices, _RETAINED_SAMPLE_COUNT))
    max_distance = _RETAINED_TOLERANCE_FACTOR * overlay.tolerance
    distances, _ = overlay.target.find_nearest_vertices(points, max_distance=max_distance)
    return bool(np.isfinite(distances).mean() >= MIN_RETAINED_FRACTION)


@dataclass(frozen=True, eq=False)
class _DecimationMetrics:
    """Errors of a coarse mesh relative to a fine mesh, as fractions of `Overlay.size`."""

    forward: Overlay
    backward: Overlay

    def measure_tilt_error(self, quantile: float) -> float:
        """Return the area-weighted `quantile` of the distance that the tilt of the coarse triangles explains.

        It is robust to edits: their area is small, and an offset face is not tilted.
        """
        overlay, samples = self.forward, self.forward.samples
        widths = overlay.source.facets.widths[samples.source_triangles] * overlay.transform.scale
        tilt_distances = np.sqrt(1 - overlay.measure_cosines(samples) ** 2) * widths / 2
        return float(np.quantile(np.minimum(samples.distances, tilt_distances), quantile)) / overlay.size

    def has_added_detail(self) -> bool:
        coarse_vertices = self.forward.transform(self.forward.source.mesh.vertices)
        _, fine_indices = self.forward.target.find_nearest_vertices(coarse_vertices)
        return bool(np.bincount(fine_indices).max() > _MAX_COARSE_VERTICES_PER_FINE_VERTEX)

    def is_derived(self) -> bool:
        """Whether the triangle ratio is moderate and the coarse mesh retains vertices of the fine mesh."""
        triangle_ratio = len(self.forward.target.mesh.faces) / len(self.forward.source.mesh.faces)
        return triangle_ratio <= MAX_LOSSY_DECIMATION_RATIO and has_retained_vertices(self.forward)

    @cached_property
    def quadrics(self) -> Array:
        fine = self.forward.target
        return build_quadrics(fine.mesh.vertices, fine.mesh.faces, fine.normals)

    @cached_property
    def fine_errors(self) -> Array:
        """For each fine vertex, the minimum quadric error of collapsing it into a nearby coarse vertex."""
        return self._measure_quadric_errors(self.backward)

    @cached_property
    def coarse_errors(self) -> Array:
        """For each coarse vertex, the minimum quadric error of collapsing a nearby fine vertex into it."""
        return self._measure_quadric_errors(self.forward)

    def has_uniform_errors(self) -> bool:
        """Whether no quadric error is an outlier."""
        fine = self.forward.target
        # Weighted by area, so that a finely tessellated edit does not determine the typical error.
        typical_error = np.quantile(self.fine_errors[fine.mesh.faces[fine.samples.triangles]], _TYPICAL_ERROR_QUANTILE)
        tilt_error = self.measure_tilt_error(_PEAK_TILT_QUANTILE)
        max_error = min(_MAX_ERROR_RATIO * typical_error, _MAX_ERROR_TO_TILT_RATIO * tilt_error)
        return bool(max(self.fine_errors.max(), self.coarse_errors.max()) <= max_error)

    def has_displaced_vertices(self) -> bool:
        """Whether coarse vertices lie off the surface, as after most decimators and unlike a retessellation."""
        overlay, projection = self.forward, self.forward.vertices
        if has_retained_vertices(overlay):
            typical_error = np.quantile(self.fine_errors, _TYPICAL_ERROR_QUANTILE)
            return bool(np.quantile(self.coarse_errors, 0.75) >= _MIN_DISPLACED_ERROR_RATIO * typical_error)
        sags = overlay.target.facets.sags[projection.target_triangles].max(axis=1)
        is_displaced = projection.distances > SAG_SAFETY_FACTOR * sags + overlay.tolerance
        return bool(is_displaced.mean() >= _MIN_DISPLACED_FRACTION)

    def _measure_quadric_errors(self, overlay: Overlay) -> Array:
        projection, target = overlay.vertices, overlay.target
        fine_vertices, coarse_vertices = self.forward.target.mesh.vertices, self.forward.vertices.points
        neighbour_count = min(_NEIGHBOUR_COUNT, len(target.mesh.vertices))
        batch_errors = []
        for start in range(0, len(projection.points), _BATCH_VERTEX_COUNT):
            rows = np.arange(start, min(start + _BATCH_VERTEX_COUNT, len(projection.points)))
            _, neighbour_ids = target.find_nearest_vertices(projection.points[rows], neighbour_count)
            target_ids = np.hstack([neighbour_ids, target.mesh.faces[projection.target_triangles[rows]]])
            source_ids = np.repeat(rows[:, None], target_ids.shape[1], axis=1)
            fine_ids, coarse_ids = (target_ids, source_ids) if overlay is self.forward else (source_ids, target_ids)
            batch_errors.append(compute_min_errors(self.quadrics, fine_vertices, coarse_vertices, fine_ids, coarse_ids))
        return np.asarray(np.concatenate(batch_errors) / self.forward.size)


def _is_bounded(overlay: Overlay, max_distance: float, max_mean_distance: float) -> bool:
    mean_distance = overlay.samples.distances.mean()
    return bool(mean_distance <= max_mean_distance * overlay.size) and overlay.is_within(max_distance * overlay.size)


def _is_polygon_soup(shape: NormalizedMesh) -> bool:
    """Whether `shape` is open and has several components, which is typical of scenery but not of machined parts."""
    # If no triangles are connected, a decimator can only delete them.
    edges = shape.edges
    return not edges.is_closed and _MIN_SOUP_COMPONENT_COUNT <= edges.count_components() < len(shape.mesh.faces)


def _is_smooth_decimation(metrics: _DecimationMetrics) -> bool:
    """Whether every point is within the local sag, plus a distance that is smaller than any feature."""
    overlays = metrics.forward, metrics.backward
    tilt_error = metrics.measure_tilt_error(_PEAK_TILT_QUANTILE)
    max_excess = min(_MAX_UNEXPLAINED_DISTANCE, _MAX_EXCESS_TO_TILT_RATIO * tilt_error)
    return (
        _is_within_sag(metrics.backward, max_excess, include_source_sag=False)
        and _is_within_sag(metrics.forward, max_excess, include_source_sag=True)
        and all(_is_bounded(overlay, _MAX_SMOOTH_DISTANCE, _MAX_SMOOTH_MEAN_DISTANCE) for overlay in overlays)
        and all(_measure_wall_height(overlay) <= max_excess for overlay in overlays)
        and not _has_offset_patch(metrics.forward)
        and metrics.has_uniform_errors()
        and (metrics.has_displaced_vertices() or _is_vertex_subset(metrics.forward))
    )


def _is_vertex_subset(overlay: Overlay) -> bool:
    """Whether a decimator only removed vertices, and changed the surface by less than any feature would."""
    is_subset = overlay.measure_vertex_distances().max() <= _RETAINED_TOLERANCE_FACTOR * overlay.tolerance
    return bool(is_subset) and overlay.is_within(_MAX_UNEXPLAINED_DISTANCE * overlay.size)


def _is_uniform_decimation(metrics: _DecimationMetrics) -> bool:
    """Whether the fine mesh is curved and the error, which may exceed the sag, has a similar magnitude everywhere."""
    overlays = metrics.backward, metrics.forward
    tilt_error = metrics.measure_tilt_error(_TYPICAL_TILT_QUANTILE)
    max_distance = min(_MAX_ERROR_TO_TILT_RATIO * tilt_error, _MAX_SMOOTH_DISTANCE)
    return (
        float(metrics.forward.target.facets.is_sharp.mean()) <= _MAX_SHARP_FRACTION
        and metrics.is_derived()
        and all(_is_bounded(overlay, max_distance, _MAX_SMOOTH_MEAN_DISTANCE) for overlay in overlays)
        and all(_measure_wall_height(overlay) <= _MAX_UNEXPLAINED_DISTANCE for overlay in overlays)
        and not _has_offset_patch(metrics.forward)
        and metrics.has_uniform_errors()
        and metrics.has_displaced_vertices()
    )


def _is_soup_decimation(metrics: _DecimationMetrics) -> bool:
    """Whether no error is an outlier. Absolute limits are loose, since boundary erosion can exceed a feature's size."""
    forward, backward = metrics.forward, metrics.backward
    if not (
        metrics.is_derived()
        and _is_bounded(forward, _MAX_ADDED_DISTANCE, _MAX_ADDED_MEAN_DISTANCE)
        and _is_bounded(backward, _MAX_REMOVED_DISTANCE, _MAX_REMOVED_MEAN_DISTANCE)
    ):
        return False
    typical_error = np.quantile(metrics.fine_errors, _TYPICAL_ERROR_QUANTILE)
    return (
        bool(metrics.coarse_errors.max() < _MAX_ERROR_RATIO * typical_error)
        and bool(metrics.fine_errors.max() < _MAX_REMOVED_ERROR_RATIO * typical_error)
        and not _has_outlier_region(forward, backward)
        and not _has_removed_feature(metrics)
    )


def _has_outlier_region(forward: Overlay, backward: Overlay) -> bool:
    """Whether the maximum distance between the meshes far exceeds the maximum outside its region."""
    max_distance = max_outside_distance = 0.0
    for overlay in (forward, backward):
        projections = overlay.vertices, overlay.centroids
        points = np.vstack([projection.points for projection in projections]) / overlay.size
        distances = np.concatenate([projection.distances for projection in projections]) / overlay.size
        is_outside = np.linalg.norm(points - points[distances.argmax()], axis=1) > _OUTLIER_REGION_RADIUS
        max_distance = max(max_distance, float(distances.max()))
        max_outside_distance = max(max_outside_distance, float(distances[is_outside].max(initial=0)))
    return max_distance >= _OUTLIER_DISTANCE_RATIO * max_outside_distance


def _has_removed_feature(metrics: _DecimationMetrics) -> bool:
    """Whether many interior corners of the fine mesh are missing around one coarse vertex."""
    overlay = metrics.backward
    is_removed = overlay.vertices.distances > _MIN_REMOVED_CORNER_DISTANCE * overlay.size
    is_removed[overlay.source.edges.unpaired_edges] = False
    is_corner = np.linalg.eigvalsh(metrics.quadrics[is_removed])[:, 0] > _MIN_CORNER_EIGENVALUE
    _, coarse_ids = overlay.target.find_nearest_vertices(overlay.vertices.points[is_removed][is_corner])
    return bool(np.bincount(coarse_ids).max(initial=0) > _MAX_REMOVED_CORNER_COUNT)


def _is_within_sag(overlay: Overlay, max_excess: float, include_source_sag: bool) -> bool:
    source_sags = include_source_sag * overlay.transform.scale * overlay.source.facets.neighbourhood_sags
    for projection in overlay.iterate_projections():
        target_sags = overlay.target.facets.neighbourhood_sags[projection.target_triangles]
        sags = np.maximum(source_sags[projection.source_triangles], target_sags)
        if (projection.distances > sags + max_excess * overlay.size).any():
            return False
    return True


def _measure_wall_height(overlay: Overlay) -> float:
    """Return the maximum distance of a source triangle that is steep relative to its nearest target triangle."""
    is_wall = overlay.measure_cosines(overlay.centroids) < _MAX_WALL_COSINE
    return float(overlay.centroids.distances[is_wall].max(initial=0)) / overlay.size


def _has_offset_patch(overlay: Overlay) -> bool:
    """Whether an entire smooth patch is displaced by more than its sag, as a resized or moved hole is."""
    source, labels = overlay.source, overlay.source.patch_labels
    distances = np.minimum(overlay.vertices.distances[source.mesh.faces].mean(axis=1), overlay.centroids.distances)
    sags = overlay.transform.scale * source.facets.sags.max(axis=1)
    excesses = np.bincount(labels, source.areas * (distances - sags - 2 * overlay.aligned_tolerance))
    return bool(((excesses > 0) & (np.bincount(labels) >= _MIN_PATCH_TRIANGLE_COUNT)).any())
