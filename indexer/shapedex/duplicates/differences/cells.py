"""Subdivide two aligned surfaces into triangular cells, until each is either changed or unchanged."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from shapedex.arrays import Array
from shapedex.duplicates.comparison.normalized_mesh import subsample_rows
from shapedex.duplicates.differences.surface import Deviations, Surface, measure_deviations, measure_samples

# The number of cells that subdivision may add to the two surfaces together.
_MAX_SPLIT_COUNT = 14_000
# Changed cells are split down to this fraction of the diameter even if they are uniform, since they can span a hole.
_MAX_CELL_FRACTION = 1 / 16
# A smaller triangle is unchanged if its corners are. A fraction of `NormalizedMesh.size`.
_MIN_SPANNING_FRACTION = 0.004
_SIZE_FACTOR = 0.75
_MAX_SEED_COUNT = 4000
# A point is behind the other surface if its depth exceeds this fraction of its distance.
_MIN_DEPTH_FRACTION = 0.3
# The distances of probes beyond a sharp edge, as multiples of the edge's length.
_PROBE_OFFSETS = (0.25, 2)
_MAX_PROBED_EDGE_COUNT = 10_000
_MAX_CUT_COUNT, _BISECTION_COUNT = 30_000, 4


class Cells(NamedTuple):
    """Triangles that tile a surface."""

    # `(n, 3, 3)`
    corners: Array
    # `(n,)`: the triangle of the mesh that contains each cell.
    triangles: Array
    # `(n, 4)`: for each corner and the centroid, 0 if it is unchanged, -1 behind the other surface, and otherwise 1.
    states: Array
    # `(n,)`: the length of the longest edge.
    sizes: Array

    @property
    def centroids(self) -> Array:
        return np.asarray((self.corners[:, 0] + self.corners[:, 1] + self.corners[:, 2]) / 3)

    def select(self, indices: Array) -> Self:
        return type(self)(*(array[indices] for array in self))


def subdivide_surfaces(first: Surface, second: Surface, noise: float) -> tuple[Cells, Cells, float]:
    """Return the cells of `first` and of `second`, and the size to which the outlines of changes are resolved.

    A change that lies within one large triangle is found from the other surface, where it has triangles of its own.
    """
    sides = (first, second), (second, first)
    active = [_create_cells(source, target, noise) for source, target in sides]
    finished: list[list[Cells]] = [[], []]
    seeds = np.concatenate(
        [_find_seeds(*side, cells, noise) for side, cells in zip(sides, active, strict=True)]
        + [_probe_edges(source, target, noise) for source, target in sides]
    )
    diameter = max(surface.part.shape.diameter * surface.pose.scale for surface in (first, second))
    size, split_count = diameter, 0
    tree = KDTree(seeds)
    while size > first.tolerance + second.tolerance and any(len(cells.sizes) for cells in active):
        masks = []
        for side, cells in enumerate(active):
            is_large = cells.sizes > size
            is_unresolved = ~is_large | (cells.states != cells.states[:, :1]).any(axis=1)
            is_unresolved |= cells.states.any(axis=1) & (cells.sizes > _MAX_CELL_FRACTION * diameter)
            unchanged = np.flatnonzero(~is_unresolved & (cells.states[:, 0] == 0))
            is_unresolved[unchanged] = _contains_seed(cells.select(unchanged), tree)
            if not is_unresolved.all():
                finished[side].append(cells.select(~is_unresolved))
                active[side] = cells.select(is_unresolved)
            masks.append(is_large[is_unresolved])
        count = sum(int(mask.sum()) for mask in masks)
        if (split_count := split_count + count) > _MAX_SPLIT_COUNT:
            break
        if not count:
            size *= _SIZE_FACTOR
        for side, mask in enumerate(masks):
            if mask.any():
                halves = _split_cells(*sides[side], active[side].select(mask), noise)
                active[side] = _concatenate_cells([active[side].select(~mask), halves])
    first_cells, second_cells = (
        _concatenate_cells([*finished[side], _cut_at_outlines(*sides[side], active[side], noise)]) for side in range(2)
    )
    return first_cells, second_cells, size / _SIZE_FACTOR


def _concatenate_cells(groups: list[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*groups, strict=True)))


def _get_states(deviations: Deviations) -> Array:
    is_behind = deviations.heights < -_MIN_DEPTH_FRACTION * deviations.distances
    return np.asarray(deviations.is_changed * np.where(is_behind, -1, 1), np.int8)


def _measure_edges(corners: Array) -> Array:
    """Return `(n, 3)` lengths. Edge `i` runs from corner `i` to the next."""
    vectors = corners[:, [1, 2, 0]] - corners
    return np.asarray(np.sqrt(np.einsum("nij,nij->ni", vectors, vectors)))


def _create_cells(source: Surface, target: Surface, noise: float) -> Cells:
    shape = source.part.shape
    vertices, triangles = source.pose(shape.mesh.vertices), np.arange(len(shape.areas))
    nearest_points, nearest_triangles = target.find_nearest(vertices)
    is_displaced = np.linalg.norm(nearest_points - vertices, axis=1) > source.tolerance + target.tolerance
    states = np.zeros((len(triangles), 4), np.int8)
    for corner, indices in enumerate(shape.mesh.faces.T):
        rows = np.flatnonzero(is_displaced[indices])
        nearest = nearest_points[indices[rows]], nearest_triangles[indices[rows]]
        deviations = measure_deviations(source, target, vertices[indices[rows]], rows, noise, nearest)
        states[rows, corner] = _get_states(deviations)
    corners = vertices[shape.mesh.faces]
    sizes = _measure_edges(corners).max(axis=1)
    rows = np.flatnonzero(states.any(axis=1) | (sizes > _MIN_SPANNING_FRACTION * shape.size * source.pose.scale))
    states[rows, 3] = _get_states(measure_deviations(source, target, source.pose(shape.centroids[rows]), rows, noise))
    return Cells(corners, triangles, states, sizes)


def _find_seeds(source: Surface, target: Surface, cells: Cells, noise: float) -> Array:
    """Return changed points of `source`, and their nearest points on `target`."""
    changed = cells.select(subsample_rows(np.flatnonzero(cells.states[:, 3]), _MAX_SEED_COUNT))
    is_changed = measure_samples(source, target, noise=noise).is_changed
    points = np.concatenate([changed.centroids, source.pose(source.part.samples.points[is_changed])])
    return np.concatenate([points, target.find_nearest(points)[0]])


def _probe_edges(source: Surface, target: Surface, noise: float) -> Array:
    """Return changed points of `source` beyond the sharp edges of `target`. A hole in a sheet has no wall to find."""
    shape = target.part.shape
    triangles, corners = np.divmod(subsample_rows(np.flatnonzero(shape.facets.is_sharp), _MAX_PROBED_EDGE_COUNT), 3)
    starts, ends = (shape.mesh.vertices[shape.mesh.faces[triangles, (corners + step) % 3]] for step in (0, 1))
    outward = np.cross(ends - starts, shape.normals[triangles])
    probes = np.concatenate([(starts + ends) / 2 + offset * outward for offset in _PROBE_OFFSETS])
    points, source_triangles = source.find_nearest(target.pose(probes))
    return np.asarray(points[measure_deviations(source, target, points, source_triangles, noise).is_changed])


def _contains_seed(cells: Cells, tree: KDTree) -> Array:
    """Return whether a seed is within the bounding sphere of each cell."""
    if not len(cells.sizes) or not tree.n:
        return np.zeros(len(cells.sizes), bool)
    centroids = cells.centroids
    radii = np.linalg.norm(cells.corners - centroids[:, None], axis=2).max(axis=1)
    return np.asarray(tree.query(centroids, distance_upper_bound=radii.max())[0] <= radii)


def _split_cells(source: Surface, target: Surface, cells: Cells, noise: float) -> Cells:
    """Bisect the longest edge of each cell."""
    rows = np.arange(len(cells.sizes))[:, None]
    order = (_measure_edges(cells.corners).argmax(axis=1)[:, None] + np.arange(3)) % 3
    corners, states = cells.corners[rows, order], cells.states[rows, order]
    midpoints = (corners[:, 0] + corners[:, 1]) / 2
    midpoint_states = _get_states(measure_deviations(source, target, midpoints, cells.triangles, noise))
    corners, states = np.stack([corners, corners]), np.stack([states, states])
    for half in range(2):
        corners[half, :, half], states[half, :, half] = midpoints, midpoint_states
    return _build_cells(source, target, corners, np.tile(cells.triangles, 2), states, noise)


def _cut_at_outlines(source: Surface, target: Surface, cells: Cells, noise: float) -> Cells:
    """Cut off each corner whose state differs from that of the other two, so that outlines are not jagged."""
    states = cells.states[:, :3]
    is_lone = (states != states[:, [1, 2, 0]]) & (states[:, [1, 2, 0]] == states[:, [2, 0, 1]])
    is_cut = is_lone.any(axis=1)
    is_cut[np.argsort(-cells.sizes * is_cut)[_MAX_CUT_COUNT:]] = False
    rows = np.flatnonzero(is_cut)
    order = (is_lone[rows].argmax(axis=1) + np.arange(3)[:, None]) % 3
    corners, states, triangles = cells.corners[rows, order], states[rows, order], cells.triangles[rows]
    # Each edge from the lone corner is bisected to where the state changes.
    points = (corners[0] + corners[1:]) / 2
    for step in range(_BISECTION_COUNT):
        deviations = measure_deviations(source, target, points.reshape(-1, 3), np.tile(triangles, 2), noise)
        signs = np.where(_get_states(deviations).reshape(2, -1) == states[0], 1, -1)
        points += signs[..., None] * (corners[1:] - corners[0]) / 2 ** (step + 2)
    pieces = np.array([[0, 3, 4], [3, 1, 2], [3, 2, 4]])
    corners = np.concatenate([corners, points])[pieces].transpose(0, 2, 1, 3)
    states = np.concatenate([states, np.zeros_like(states[1:])])[pieces].transpose(0, 2, 1)
    cut_cells = _build_cells(source, target, corners, np.tile(triangles, 3), states, noise)
    return _concatenate_cells([cells.select(~is_cut), cut_cells])


def _build_cells(
    source: Surface, target: Surface, corners: Array, triangles: Array, states: Array, noise: float
) -> Cells:
    """`states` are those of the `corners`. The centroids are measured."""
    corners = corners.reshape(-1, 3, 3)
    centroid_states = _get_states(measure_deviations(source, target, corners.mean(axis=1), triangles, noise))
    states = np.column_stack([states.reshape(-1, 3), centroid_states])
    return Cells(corners, triangles, states, _measure_edges(corners).max(axis=1))
