"""Find the differences between two aligned surfaces."""

from copy import replace
from typing import NamedTuple

import numpy as np

from shapedex.arrays import Array
from shapedex.duplicates.differences.cells import subdivide_surfaces
from shapedex.duplicates.differences.diameters import measure_radial_offsets
from shapedex.duplicates.differences.features import Feature, measure_features
from shapedex.duplicates.differences.regions import find_regions
from shapedex.duplicates.differences.surface import Surface, measure_samples

# The tolerance for noise, as a multiple of the median absolute deviation of the signed distances.
_NOISE_FACTOR = 6
# A wider spread is a change of shape. A fraction of `NormalizedMesh.size`.
_MAX_NOISE = 0.005
_MIN_PATCH_SAMPLE_COUNT = 20


class Detection(NamedTuple):
    # In descending order of volume.
    features: list[Feature]
    # The number of smaller differences that were not measured.
    omitted_count: int
    # The fraction of the two surfaces' area that bounds no change.
    unchanged_fraction: float
    # `(n, 3, 3)`: the triangles of the first surface, and the changed ones of the second.
    corners: Array
    # `(n,)`: for each triangle, 0 if it is unchanged, 1 for added material and 2 for removed material.
    kinds: Array


def detect_differences(first: Surface, second: Surface) -> Detection:
    _orient_sheets(first, second)
    first_offsets, second_offsets = measure_radial_offsets(first, second)
    first, second = replace(first, radial_offsets=first_offsets), replace(second, radial_offsets=second_offsets)
    noise = _estimate_noise(first, second)
    first_cells, second_cells, resolution = subdivide_surfaces(first, second, noise)
    boundary, labels = find_regions((first, second), (first_cells, second_cells), resolution, noise)
    features, omitted_count = measure_features((first, second), boundary, labels)
    area = sum(surface.part.shape.areas.sum() * surface.pose.scale**2 for surface in (first, second))

    is_second, boundary_kinds = boundary.sides == 1, np.where(boundary.is_added, 1, 2)
    kinds = np.zeros(len(first_cells.sizes), np.int8)
    kinds[boundary.indices[~is_second]] = boundary_kinds[~is_second]
    # Triangles without a change are restored whole.
    is_split = np.bincount(first_cells.triangles, kinds) > 0
    is_kept, mesh = is_split[first_cells.triangles], first.part.shape.mesh
    second_corners = boundary.corners[is_second][:, :: -1 if second.pose.is_mirrored else 1]
    return Detection(
        features,
        omitted_count,
        max(0.0, float(1 - boundary.areas.sum() / area)),
        np.concatenate(
            [first.pose(mesh.vertices)[mesh.faces[~is_split]], first_cells.corners[is_kept], second_corners]
        ),
        np.concatenate([np.zeros((~is_split).sum(), np.int8), kinds[is_kept], boundary_kinds[is_second]]),
    )


def _orient_sheets(first: Surface, second: Surface) -> None:
    """A sheet has no inside of its own, so give it the other surface's."""
    sheet = second if second.part.solid.is_sheet else first
    if sheet.part.solid.is_sheet:
        deviations = measure_samples(second, first)
        if (deviations.cosines * second.part.samples.areas)[~deviations.is_changed].sum() < 0:
            sheet.part.solid.flip_sheet()


def _estimate_noise(first: Surface, second: Surface) -> float:
    """Return the distance that decimation or scanning explains. It is 0 if half of either surface is exact."""
    spreads = []
    for source, target in ((first, second), (second, first)):
        heights, areas = measure_samples(source, target).heights, source.part.samples.areas
        # The offset of a whole patch is a changed dimension, not noise.
        labels = np.unique(source.part.shape.patch_labels[source.part.samples.triangles], return_inverse=True)[1]
        counts = np.bincount(labels)
        medians = heights[np.lexsort((heights, labels))][counts.cumsum() - (counts + 1) // 2]
        residuals = heights - np.where(counts >= _MIN_PATCH_SAMPLE_COUNT, medians, 0)[labels]
        spreads.append(np.quantile(np.abs(residuals), 0.5, weights=areas, method="inverted_cdf"))
    noise = _NOISE_FACTOR * float(min(spreads))
    return noise if noise < _MAX_NOISE * first.part.shape.size else 0.0
