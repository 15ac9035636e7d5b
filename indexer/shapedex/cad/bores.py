"""Join the walls that lie on one cylinder into bores, and measure the rims of each bore."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.surface import Surface
from shapedex.cad.vectors import build_basis
from shapedex.cad.walls import Walls
from shapedex.geometry.topology import label_components

# The differences between two walls of one bore, relative to its radius.
_RADIUS_TOLERANCE, _OFFSET_TOLERANCE = 0.01, 0.04
# A bore continues across a groove that is narrow relative to both its radius and the shorter of the two walls.
_MAX_GAP_PER_RADIUS, _MAX_GAP_PER_LENGTH = 0.3, 0.6
_MIN_AXIS_COSINE = np.cos(np.radians(2))
_SWEEP_DIRECTION = np.array([0.48, 0.6, 0.64])
_BIN_COUNT = 180


class Bore:
    """Triangles on a cylinder, in the cylinder's coordinates: an angle around the axis, and a height along it.

    The *outline* is the half-edges at which the bore ends.
    """

    def __init__(self, surface: Surface, face_indices: Array, centre: Array, axis: Array, radius: float) -> None:
        self.surface, self.face_indices = surface, face_indices
        self.centre, self.axis, self.radius = centre, axis, radius
        self._frame = np.array([*build_basis((axis[0], axis[1], axis[2])), axis])
        # `(k, 3, 3)`: the corners of each triangle.
        self.corners = self.to_local(surface.vertices[surface.faces[face_indices]])
        self.normals = surface.normals[face_indices] @ self._frame.T
        self.areas = surface.areas[face_indices]

        half_edges = 3 * face_indices[:, None] + np.arange(3)
        neighbours = surface.twins[half_edges] // 3
        positions = np.minimum(np.searchsorted(face_indices, neighbours), len(face_indices) - 1)
        is_outline = face_indices[positions] != neighbours
        self.inner_half_edges, self.outline = half_edges[~is_outline], half_edges[is_outline]
        self.outline_neighbours = neighbours[is_outline]
        self._starts, self._ends = self.corners[is_outline], self.corners[:, [1, 2, 0]][is_outline]
        self._start_angles = np.arctan2(self._starts[:, 1], self._starts[:, 0])
        self._sweeps = (np.arctan2(self._ends[:, 1], self._ends[:, 0]) - self._start_angles + np.pi) % (
            2 * np.pi
        ) - np.pi
        # The angle that each half-edge of the outline covers. It is positive on an upper rim, and negative on a lower.
        self.outline_sweeps = self._sweeps * surface.signs[self.outline // 3]

        lowest, highest = self._sample_rims()
        self._covered_bins = np.flatnonzero(lowest < highest)
        # The angle around the axis at which there is a wall.
        self.coverage = 2 * np.pi * (len(self._covered_bins) / _BIN_COUNT)
        # The mean heights of the lower and the upper rim.
        bins, count = self._covered_bins, max(len(self._covered_bins), 1)
        self.height_range = float(lowest[bins].sum()) / count, float(highest[bins].sum()) / count

    def to_local(self, points: Array) -> Array:
        """Return `(..., 3)` `points` in a frame whose z-axis is the bore's."""
        return np.asarray(((points.reshape(-1, 3) - self.centre) @ self._frame.T).reshape(points.shape))

    def _sample_rims(self) -> tuple[Array, Array]:
        """Return the lowest and the highest height of the outline at evenly spaced angles."""
        bins_per_radian = _BIN_COUNT / (2 * np.pi)
        first, last = self._start_angles * bins_per_radian, (self._start_angles + self._sweeps) * bins_per_radian
        # The offset keeps the bins away from the vertices of an axis-aligned mesh.
        first_bins, end_bins = np.ceil(np.minimum(first, last) - 0.37), np.ceil(np.maximum(first, last) - 0.37)
        counts = (end_bins - first_bins).astype(int)
        edges = np.repeat(np.arange(len(counts)), counts)
        bins = (first_bins - np.cumsum(counts) + counts).astype(int)[edges] + np.arange(len(edges))
        fractions = (bins + 0.37 - first[edges]) / (last - first)[edges]
        heights = self._starts[edges, 2] + fractions * (self._ends[edges, 2] - self._starts[edges, 2])
        lowest, highest = np.full(_BIN_COUNT, np.inf), np.full(_BIN_COUNT, -np.inf)
        np.minimum.at(lowest, bins % _BIN_COUNT, heights)
        np.maximum.at(highest, bins % _BIN_COUNT, heights)
        return lowest, highest

    @cached_property
    def apothems(self) -> Array:
        """The `(k,)` distances from the axis to the plane of each triangle, as fractions of the radius."""
        return np.asarray(-np.einsum("ijk,ik->i", self.corners[..., :2], self.normals[:, :2]) / (3 * self.radius))

    @property
    def max_gap(self) -> float:
        """The largest angle around the axis without a wall."""
        steps = np.diff(self._covered_bins, append=self._covered_bins[0] + _BIN_COUNT)
        return float(2 * np.pi * (steps.max() - 1) / _BIN_COUNT)

    def split_at_gaps(self) -> list[Bore]:
        """Return the parts of the bore between the heights at which it has no wall, from the lowest up."""
        lows, highs = self.corners[..., 2].min(axis=1), self.corners[..., 2].max(axis=1)
        order = np.argsort(lows)
        is_gap = lows[order][1:] > np.maximum.accumulate(highs[order])[:-1]
        if not is_gap.any():
            return [self]
        parts = np.split(self.face_indices[order], np.flatnonzero(is_gap) + 1)
        return [Bore(self.surface, np.sort(part), self.centre, self.axis, self.radius) for part in parts]


def join_walls(surface: Surface, walls: Walls, shell_labels: Array, min_sweep: float) -> Iterator[Bore]:
    """Yield the bores whose walls sweep at least `min_sweep` radians in total. `shell_labels` is `(m,)`."""
    face_indices = np.flatnonzero(walls.labels >= 0)
    if not len(face_indices):
        return
    labels, wall_count = walls.labels[face_indices], len(walls.radii)
    offsets = surface.vertices[surface.faces[face_indices]] - walls.centres[labels, None]
    heights = np.einsum("ijk,ik->ji", offsets, walls.axes[labels])
    lows, highs, shells = np.zeros(wall_count), np.zeros(wall_count), np.full(wall_count, -1)
    np.minimum.at(lows, labels, heights.min(axis=0))
    np.maximum.at(highs, labels, heights.max(axis=0))
    shells[labels] = shell_labels[face_indices]

    midpoints = walls.centres + walls.axes * (lows + highs)[:, None] / 2
    groups = label_components(*_pair_walls(walls, midpoints, (highs - lows) / 2, shells), wall_count)
    # A wall whose faces a larger wall has taken is empty.
    sweeps = np.bincount(groups, walls.sweeps * (shells >= 0))
    order = np.argsort(groups[labels], kind="stable")
    bounds = np.searchsorted(groups[labels][order], np.arange(len(sweeps) + 1))
    for group in np.flatnonzero(sweeps >= min_sweep):
        members = order[bounds[group] : bounds[group + 1]]
        largest = labels[members][walls.areas[labels[members]].argmax()]
        yield Bore(surface, face_indices[members], midpoints[largest], walls.axes[largest], float(walls.radii[largest]))


def _pair_walls(walls: Walls, midpoints: Array, half_lengths: Array, shells: Array) -> tuple[Array, Array]:
    """Return the pairs of walls of one shell that lie on one cylinder, with at most a groove between them."""
    # Sweep and prune: only walls whose axes overlap along one direction are compared.
    max_gaps = np.minimum(_MAX_GAP_PER_RADIUS * walls.radii, _MAX_GAP_PER_LENGTH * 2 * half_lengths)
    reaches = (half_lengths + max_gaps) * np.abs(walls.axes @ _SWEEP_DIRECTION) + _OFFSET_TOLERANCE * walls.radii
    lows, highs = midpoints @ _SWEEP_DIRECTION - reaches, midpoints @ _SWEEP_DIRECTION + reaches
    order = np.argsort(lows)
    ends = np.searchsorted(lows[order], highs[order])
    pairs = [np.empty((2, 0), np.int64)]
    # Batches bound the memory.
    for batch in np.array_split(np.arange(len(order)), len(order) // 128 + 1):
        counts = np.maximum(ends[batch] - batch - 1, 0)
        first = np.repeat(batch, counts)
        second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
        first, second = order[first], order[second]
        radii, axes, offsets = walls.radii[first], walls.axes[first], midpoints[second] - midpoints[first]
        heights = np.abs(np.einsum("ij,ij->i", offsets, axes))
        is_pair = (
            (shells[first] == shells[second])
            & (np.abs(walls.radii[second] - radii) < _RADIUS_TOLERANCE * radii)
            & (np.abs(np.einsum("ij,ij->i", axes, walls.axes[second])) > _MIN_AXIS_COSINE)
            & (np.einsum("ij,ij->i", offsets, offsets) - heights**2 < np.square(_OFFSET_TOLERANCE * radii))
            & (heights < half_lengths[first] + half_lengths[second] + np.minimum(max_gaps[first], max_gaps[second]))
        )
        pairs.append(np.array([first[is_pair], second[is_pair]]))
    first, second = np.concatenate(pairs, axis=1)
    return first, second
