"""Select the cells that bound added or removed material, and group them into connected regions."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from shapedex.arrays import Array
from shapedex.duplicates.differences.cells import Cells
from shapedex.duplicates.differences.solid import SURFACE_OFFSET
from shapedex.duplicates.differences.surface import Surface, measure_deviations
from shapedex.geometry.mesh import find_unique_rows

# A region is reported only if some distance exceeds the tolerance by this factor.
_MIN_SIGNIFICANCE = 1.5
# Fractions of `Part.reference_length`.
_MAX_FLATTENED_WIDTH, _FLATTENED_SAG = 0.03, 8e-4
# An oblique offset of more than this fraction of the surfaces' tolerance continues an adjacent change.
_MIN_FRINGE_FRACTION = 0.1
# The maximum gap within a region, as a fraction of the diameter.
_MAX_LINK_FRACTION = 0.003

# A region encloses no material if one mesh has less than the first fraction of its area, and the error of its
# moments exceeds the second fraction of its volume.
_MIN_SIDE_FRACTION, _MAX_CLOSURE_ERROR = 0.01, 0.3


class Boundary(NamedTuple):
    """The n cells of either surface that bound changed material."""

    # `(n,)`: 0 for a cell of the first surface and 1 for the second, and its index among that surface's cells.
    sides: Array
    indices: Array
    is_added: Array
    corners: Array
    # `(n, 3)`: whether each corner is off the other surface.
    is_corner_changed: Array
    # `(n, 3)`: the unit normals, which point out of the changed material.
    normals: Array
    areas: Array
    sizes: Array
    # The remaining fields are those of each centroid's `Deviations`.
    offsets: Array
    distances: Array
    tolerances: Array
    is_oblique: Array
    is_radial: Array

    @property
    def centroids(self) -> Array:
        return np.asarray(self.corners.mean(axis=1))

    def select(self, indices: Array) -> Self:
        return type(self)(*(array[indices] for array in self))


def find_regions(
    surfaces: tuple[Surface, Surface], cells: tuple[Cells, Cells], resolution: float, noise: float
) -> tuple[Boundary, Array]:
    """Return the boundary of all significant changes, and the `(n,)` label of each cell's region."""
    boundaries = [_find_boundary(surfaces[side], surfaces[1 - side], cells[side], side, noise) for side in range(2)]
    boundary = Boundary(*map(np.concatenate, zip(*boundaries, strict=True)))
    if not len(boundary.sides):
        return boundary, boundary.sides
    max_gap = min(resolution, _MAX_LINK_FRACTION * surfaces[0].part.shape.diameter)
    labels = label_components(_link_cells(boundary, max_gap), len(boundary.sides))
    size = surfaces[0].part.reference_length
    # A coarse tessellation can flatten a tiny curve to one facet, which has no measurable sag.
    is_tiny = np.bincount(labels, boundary.areas)[labels] < (_MAX_FLATTENED_WIDTH * size) ** 2
    is_curved = ~np.isclose(boundary.tolerances, surfaces[0].tolerance + surfaces[1].tolerance)
    min_distances = _MIN_SIGNIFICANCE * (boundary.tolerances + (is_tiny & is_curved) * _FLATTENED_SAG * size)
    is_significant = np.bincount(labels, boundary.distances > min_distances)[labels] > 0
    is_significant &= ~_is_missing_surface(surfaces, boundary, labels)
    return boundary.select(is_significant), np.unique(labels[is_significant], return_inverse=True)[1]


def label_components(links: Array, node_count: int) -> Array:
    """Return `(node_count,)` labels of the graph with the `(2, n)` `links`."""
    graph = coo_array((np.ones(links.shape[1], bool), (links[0], links[1])), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1]


def _find_boundary(source: Surface, target: Surface, cells: Cells, side: int, noise: float) -> Boundary:
    indices = np.flatnonzero(cells.states.any(axis=1) | _is_beside_change(cells))
    cells = cells.select(indices)
    centroids, normals = cells.centroids, source.get_normals(cells.triangles)
    deviations = measure_deviations(source, target, centroids, cells.triangles, noise)
    is_boundary = deviations.is_changed.copy()
    # Beside a cut, the distance falls below the tolerance before the change ends.
    is_fringe = deviations.is_oblique & (deviations.distances > _MIN_FRINGE_FRACTION * target.tolerance)
    if is_boundary.any() and (fringe := np.flatnonzero(is_fringe & ~is_boundary)).size:
        gaps = KDTree(centroids[is_boundary]).query(centroids[fringe])[0]
        is_boundary[fringe] = gaps < 2 * (deviations.tolerances + cells.sizes)[fringe]
    if not target.part.solid.is_sheet:
        is_boundary &= ~_is_at_opening(target, centroids - deviations.offsets, deviations.target_triangles)
    rows = np.flatnonzero(is_boundary)
    if not source.part.solid.is_sheet:
        # Overlapping shells have faces with material on both sides.
        step = SURFACE_OFFSET * source.pose.scale * normals[rows]
        is_interior = source.contains(centroids[rows] + step)
        is_interior[is_interior] = source.contains((centroids[rows] - step)[is_interior])
        rows = rows[~is_interior]
    is_inside = np.where(deviations.is_radial[rows], deviations.heights[rows] < 0, target.contains(centroids[rows]))
    corners = cells.corners[rows]
    return Boundary(
        sides=np.full(len(rows), side),
        indices=indices[rows],
        is_added=is_inside != bool(side),
        corners=corners,
        is_corner_changed=cells.states[rows, :3] != 0,
        normals=np.where(is_inside[:, None], -normals[rows], normals[rows]),
        areas=np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2,
        sizes=cells.sizes[rows],
        offsets=deviations.offsets[rows],
        distances=deviations.distances[rows],
        tolerances=deviations.tolerances[rows],
        is_oblique=deviations.is_oblique[rows],
        is_radial=deviations.is_radial[rows],
    )


def _is_missing_surface(surfaces: tuple[Surface, Surface], boundary: Boundary, labels: Array) -> Array:
    """Return whether each cell's region is a face of one solid that the other, open mesh lacks."""
    if all(surface.part.solid.is_sheet for surface in surfaces):
        return np.zeros(len(labels), bool)
    areas = np.bincount(labels, boundary.areas)
    is_missing = np.zeros(len(areas), bool)
    for side, surface in enumerate(surfaces):
        if not surface.part.shape.edges.is_closed:
            is_missing |= np.bincount(labels, boundary.areas * (boundary.sides == side)) < _MIN_SIDE_FRACTION * areas
    # By the divergence theorem, the moments of a closed surface are its volume times the identity matrix.
    moments = np.zeros((len(areas), 3, 3))
    np.add.at(moments, labels, np.einsum("n,ni,nj->nij", boundary.areas, boundary.normals, boundary.centroids))
    volumes = np.trace(moments, axis1=1, axis2=2) / 3
    errors = np.linalg.norm(moments - volumes[:, None, None] * np.eye(3), axis=(1, 2))
    return np.asarray((is_missing & (errors >= _MAX_CLOSURE_ERROR * volumes))[labels])


def _is_beside_change(cells: Cells) -> Array:
    """Return whether each cell's triangle has a changed cell."""
    return np.asarray(np.bincount(cells.triangles, cells.states.any(axis=1))[cells.triangles] > 0)


def _is_at_opening(surface: Surface, points: Array, triangles: Array) -> Array:
    """Return whether each point of `triangles` is on an open edge. A missing face of a solid is not a change."""
    shape = surface.part.shape
    is_at_opening = np.zeros(len(points), bool)
    if shape.edges.is_closed:
        return is_at_opening
    rows, corners = np.nonzero(surface.part.solid.is_open_edge.reshape(-1, 3)[triangles])
    starts, ends = (shape.mesh.vertices[shape.mesh.faces[triangles[rows], (corners + step) % 3]] for step in (0, 1))
    normals, points = shape.normals[triangles[rows]], surface.pose.invert()(points[rows])
    outward = np.cross(ends - starts, normals) / np.linalg.norm(ends - starts, axis=1, keepdims=True)
    is_at_opening[rows[np.abs(((points - starts) * outward).sum(axis=1)) < SURFACE_OFFSET]] = True
    return is_at_opening


def _link_cells(boundary: Boundary, max_gap: float) -> Array:
    """Return `(2, n)` pairs of cells of one kind that touch, or that face each other across the changed material."""
    links, centroids = [], boundary.centroids
    owners = np.repeat(np.arange(len(centroids)), 3)
    for shift in (0, 1 / 3, 2 / 3):
        voxels = np.floor(boundary.corners.reshape(-1, 3) / max_gap + shift)
        groups = find_unique_rows(np.column_stack([voxels, boundary.is_added[owners]]).astype(np.float32))[1]
        representatives = np.empty(groups.max() + 1, np.int64)
        representatives[groups] = owners
        links.append([owners, representatives[groups]])
    for is_added in (False, True):
        for side in range(2):
            sources, targets = (
                np.flatnonzero((boundary.is_added == is_added) & (boundary.sides == index))
                for index in (side, 1 - side)
            )
            if len(sources) and len(targets):
                gaps, nearest = KDTree(centroids[targets]).query(centroids[sources] - boundary.offsets[sources])
                is_linked = gaps < boundary.sizes[targets[nearest]] / 2 + max_gap
                links.append([sources[is_linked], targets[nearest][is_linked]])
    return np.concatenate(links, axis=1)
