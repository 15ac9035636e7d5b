"""Measure regions of changed material, and merge those that form one feature, such as the letters of a label."""

from copy import replace
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from shapedex.arrays import Array
from shapedex.duplicates.comparison.normalized_mesh import subsample_rows
from shapedex.duplicates.differences.axes import find_dominant_axes, order_axes, sample_by_area
from shapedex.duplicates.differences.regions import Boundary, label_components
from shapedex.duplicates.differences.surface import Surface
from shapedex.duplicates.differences.volumes import measure_volume

# Only the largest regions are measured, and the largest features reported.
_MAX_REGION_COUNT, _MAX_FEATURE_COUNT = 400, 100
# A box on less conventional axes is used only if its volume is less than this fraction.
_MAX_VOLUME_FRACTION = 0.8
_MAX_ALIGNED_VOLUME_RATIO = 1.02
# A region is a change of diameter if this fraction of its area is on the two cylinders.
_MIN_RADIAL_FRACTION = 0.7
_MIN_POLYGON_WIDTH = 0.95
# Glyphs have equal depths and similar lengths, are closer than a fraction of their width, and fill little of their box.
_MAX_DEPTH_RATIO, _MAX_LENGTH_RATIO, _MAX_GLYPH_GAP, _MAX_GLYPH_FILL = 1.3, 6, 0.9, 0.74
_MAX_RELIEF_RATIO = 2.5
# The minimum length of the mean normal of a relief's footprint.
_MIN_FOOTPRINT_FLATNESS = 0.5
_GAP_POINT_COUNT = 500
# Barycentric weights of a grid on a triangle.
_DEPTH_WEIGHTS = np.array([(i, j, 3 - i - j) for i in range(4) for j in range(4 - i)]) / 3
_DEPTH_CELL_COUNT, _DEPTH_ITERATION_COUNT = 6, 7


@dataclass(frozen=True, eq=False)
class Feature:
    """A measured region, in the frame of the aligned surfaces."""

    kind: Literal["added", "removed"]
    # Indices into the `Boundary`.
    cells: Array
    # `(n, 3)`: points that span the region.
    points: Array
    # `(k, 3)` points that are uniform by area, and their normals out of the changed material.
    samples: tuple[Array, Array]
    # The box around the region. The rows of `axes` are the directions of `size`.
    centre: Array
    size: Array
    axes: Array
    depth: float
    # An estimate unless `is_volume_measured`.
    volume: float
    is_volume_measured: bool
    # Whether it lies between two cylinders of slightly different diameters.
    is_radial: bool
    # Whether it is raised from, or sunk into, one face. A through hole is not.
    is_relief: bool


def measure_features(surfaces: tuple[Surface, Surface], boundary: Boundary, labels: Array) -> tuple[list[Feature], int]:
    """Return the largest features in descending order of volume, and the number of smaller regions."""
    if not len(labels):
        return [], 0
    regions = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    largest = np.argsort(-np.bincount(labels, boundary.areas * boundary.distances))[:_MAX_REGION_COUNT]
    pieces = [_measure_region(surfaces, boundary, regions[index]) for index in largest]
    groups = label_components(_link_glyphs(pieces), len(pieces))
    features = []
    for group in range(groups.max() + 1):
        members = [pieces[index] for index in np.flatnonzero(groups == group)]
        cells = np.concatenate([member.cells for member in members])
        features.append(members[0] if len(members) == 1 else _measure_region(surfaces, boundary, cells))
    omitted_count = len(regions) - len(pieces) + len(features[_MAX_FEATURE_COUNT:])
    features = sorted(features, key=lambda feature: -feature.volume)[:_MAX_FEATURE_COUNT]
    for index, feature in enumerate(features):
        box = feature.centre, feature.axes, feature.size
        if not feature.is_volume_measured and (volume := measure_volume(surfaces, boundary, feature.cells, *box)):
            features[index] = replace(feature, volume=volume, is_volume_measured=True)
    return sorted(features, key=lambda feature: -feature.volume), omitted_count


def _measure_region(surfaces: tuple[Surface, Surface], boundary: Boundary, cells: Array) -> Feature:
    region = boundary.select(cells)
    centroids = region.centroids
    # An unchanged corner can lie beyond the region, whereas the nearest point of an oblique offset is on its outline.
    is_at_outline = region.is_oblique & (region.distances < region.sizes) & ~region.is_corner_changed.all(axis=1)
    outline = (centroids - region.offsets)[is_at_outline]
    points = np.concatenate([centroids, region.corners[region.is_corner_changed], outline])
    axes = _select_box_axes(points, region, surfaces[0].part.axes, surfaces[0].tolerance)
    low, high = (points @ axes.T).min(axis=0), (points @ axes.T).max(axis=0)
    centre, size = (low + high) / 2 @ axes, high - low

    # By the divergence theorem, the flux along each axis is the volume, if no part of the boundary is missing.
    area_vectors = region.areas[:, None] * region.normals @ axes.T
    volume = float(np.median((area_vectors * ((centroids - centre) @ axes.T)).sum(axis=0)))
    max_volume = min(float(region.areas.sum() * region.distances.max()), float(np.prod(size)))
    volume = volume if 0 < volume < max_volume else max_volume
    if is_radial := bool(region.areas @ region.is_radial > _MIN_RADIAL_FRACTION * region.areas.sum()):
        depth = float(region.distances[region.is_radial].max())
        volume = float(np.bincount(region.sides, region.areas * region.distances * region.is_radial).max())
        # A polygon is narrower than its circle, except across its corners.
        is_across = np.arange(3) != np.abs(area_vectors[region.is_radial]).sum(axis=0).argmin()
        diameter = 2 * np.linalg.norm((points - centre) @ axes[is_across].T, axis=1).max()
        size[is_across & (size > _MIN_POLYGON_WIDTH * diameter)] = diameter
    else:
        depth = max(_measure_depth(region.select(region.sides == side), surfaces[1 - side]) for side in range(2))
    sampled = sample_by_area(region.areas)
    return Feature(
        kind="added" if region.is_added[0] else "removed",
        cells=cells,
        points=points,
        samples=(centroids[sampled], region.normals[sampled]),
        centre=centre,
        size=size,
        axes=axes,
        depth=depth,
        volume=volume,
        is_volume_measured=is_radial,
        is_radial=is_radial,
        is_relief=any(
            np.linalg.norm(area_vectors[mask].sum(axis=0)) > _MIN_FOOTPRINT_FLATNESS * region.areas[mask].sum()
            for mask in (region.sides == 0, region.sides == 1)
        ),
    )


def _measure_depth(region: Boundary, target: Surface) -> float:
    """Return the greatest distance from `target`, by refining a grid in the cells most likely to contain it."""
    if not len(region.sides):
        return 0.0
    estimates = region.distances, region.distances + region.sizes / 4
    corners = region.corners[np.unique([np.argsort(-estimate)[:_DEPTH_CELL_COUNT] for estimate in estimates])]
    depth = 0.0
    for _ in range(_DEPTH_ITERATION_COUNT):
        points = _DEPTH_WEIGHTS @ corners
        nearest_points = target.find_nearest(points.reshape(-1, 3), is_exact=True)[0].reshape(points.shape)
        distances = np.linalg.norm(nearest_points - points, axis=2)
        farthest_points = points[np.arange(len(points)), distances.argmax(axis=1), None]
        corners, depth = (corners + farthest_points) / 2, max(depth, float(distances.max()))
    return depth


def _select_box_axes(points: Array, region: Boundary, part_axes: Array, tolerance: float) -> Array:
    """Prefer the coordinate axes, then the part's axes, then the region's own."""

    def compute_volume(axes: Array) -> float:
        return float(np.prod(np.ptp(axes @ points.T, axis=1) + tolerance))

    is_aligned = compute_volume(np.eye(3)) <= _MAX_ALIGNED_VOLUME_RATIO * compute_volume(part_axes)
    axes = np.eye(3) if is_aligned else part_axes
    # The normals of a cylinder or prism are perpendicular to its axis, which is therefore an eigenvector.
    eigenvectors = np.linalg.eigh((region.normals.T * region.areas) @ region.normals)[1].T
    own_axes = min(find_dominant_axes(region.normals, region.areas), order_axes(eigenvectors), key=compute_volume)
    return own_axes if compute_volume(own_axes) < _MAX_VOLUME_FRACTION * compute_volume(axes) else axes


def _are_similar(values: Array, max_ratio: float) -> Array:
    return np.asarray(np.maximum.outer(values, values) < max_ratio * np.minimum.outer(values, values))


def _link_glyphs(pieces: list[Feature]) -> Array:
    """Return the `(2, n)` pairs of `pieces` that are adjacent glyphs of one text."""
    heights, widths, lengths = np.sort([piece.size for piece in pieces], axis=1).T
    centres, kinds = np.array([piece.centre for piece in pieces]), np.array([piece.kind for piece in pieces])
    depths, volumes = np.array([(piece.depth, piece.volume) for piece in pieces]).T
    is_glyph = (volumes < _MAX_GLYPH_FILL * heights * widths * lengths) & (2 * heights <= lengths)
    max_gaps = _MAX_GLYPH_GAP * np.maximum.outer(widths * is_glyph, widths * is_glyph)
    is_relief = np.array([piece.is_relief for piece in pieces])
    is_candidate = (kinds[:, None] == kinds) & (max_gaps > 0) & np.outer(is_relief, is_relief)
    is_candidate &= np.linalg.norm(centres[:, None] - centres, axis=2) < np.add.outer(lengths, lengths) + max_gaps
    is_candidate &= _are_similar(lengths, _MAX_LENGTH_RATIO)
    # On a curved face, the depths of glyphs vary. A simple glyph, such as "I", can fill its box.
    is_candidate &= _are_similar(depths, _MAX_DEPTH_RATIO) | (
        np.outer(is_glyph, is_glyph) & _are_similar(heights, _MAX_RELIEF_RATIO)
    )
    points = [subsample_rows(piece.points, _GAP_POINT_COUNT) for piece in pieces]
    trees = [KDTree(piece_points) for piece_points in points]
    pairs = [
        (row, column)
        for row, column in np.argwhere(np.triu(is_candidate, 1))
        if trees[row].count_neighbors(trees[column], max_gaps[row, column])
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T
