"""Inspect the surface around a bore: the floor at an end, the roof over a gap, and a post inside."""

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.bores import Bore
from shapedex.cad.surface import Surface
from shapedex.cad.vectors import add_scaled, dot, get_row, to_index
from shapedex.cad.walls import PARALLEL_SLOPE
from shapedex.geometry.jit import kernel

# How far from the axis the surface is followed, in radii. The first includes a relief groove, and the second the apex
# of a teardrop whose roof is at 60°.
_END_REACH, _ROOF_REACH = 1.5, 2.1
# The fraction of the cross-section that a cap covers, and of the full angle that a wall and its roof cover.
_MIN_CAP_FRACTION, _MIN_ROOF_FRACTION = 0.7, 0.97
# A post that reaches this fraction of a bore's depth makes it an annular groove.
_POST_HEIGHT_FRACTION = 0.7
# Seen from the axis, a post leaves no larger gap between its corners. A flat or a key does.
_MAX_POST_GAP = np.radians(125)


class Surroundings:
    """Holds the scratch arrays of the flood fills on one surface, so that each costs only what it visits."""

    def __init__(self, surface: Surface) -> None:
        self._surface = surface
        self._is_visited, self._queue = np.zeros(len(surface.faces), bool), np.empty(len(surface.faces), np.int64)

    def is_end_closed(self, bore: Bore, direction: int) -> bool:
        """Whether a floor, a drill point or the shoulder of a smaller hole would stop a pin of the bore's diameter.

        `direction` is 1 for the upper end, and -1 for the lower.
        """
        if self.has_floor(bore, direction):
            return True
        surface, neighbours = self._surface, bore.outline_neighbours[_select_rim(bore, direction)]
        # The bore may widen into a relief groove before its floor.
        beyond, has_escaped = self._flood(bore, neighbours, _END_REACH, stops_early=True)
        if has_escaped:
            return False
        # Around a thin cup, the fill also reaches the outside of the floor at the other end.
        heights = bore.to_local(surface.vertices[surface.faces[beyond, 0]])[:, 2]
        beyond = beyond[direction * (heights - sum(bore.height_range) / 2) > 0]
        cap_area = -direction * surface.areas[beyond] @ (surface.normals[beyond] @ bore.axis)
        return bool(cap_area > _MIN_CAP_FRACTION * np.pi * bore.radius**2)

    def has_floor(self, bore: Bore, direction: int) -> bool:
        """Whether the surface beyond the rim at `direction` faces back into the bore. Around a mouth, it faces away."""
        is_rim = _select_rim(bore, direction)
        is_floor = self._surface.normals[bore.outline_neighbours[is_rim]] @ (direction * bore.axis) < -PARALLEL_SLOPE
        return bool(direction * (bore.outline_sweeps[is_rim] @ is_floor) > bore.coverage / 2)

    def has_roof(self, bore: Bore) -> bool:
        """Whether faces that are parallel to the axis close the gap in the wall, as in a teardrop or a D-shape."""
        roof = self._flood(bore, bore.outline_neighbours, _ROOF_REACH, is_wall_only=True)[0]
        roofed = Bore(self._surface, np.union1d(bore.face_indices, roof), bore.centre, bore.axis, bore.radius)
        return roofed.coverage > _MIN_ROOF_FRACTION * 2 * np.pi

    def has_post(self, bore: Bore, mouth_direction: int) -> bool:
        """Whether material that is attached to the bore surrounds its axis, towards the end at `mouth_direction`."""
        nearby = self._flood(bore, bore.outline_neighbours, _END_REACH)[0]
        x, y, z = bore.to_local(self._surface.vertices[self._surface.faces[nearby].T]).transpose(2, 0, 1)
        floor, mouth = bore.height_range[::mouth_direction]
        height = floor + _POST_HEIGHT_FRACTION * (mouth - floor)
        is_inside = np.hypot(x, y).max(axis=0) < 0.98 * bore.radius * bore.apothems.max()
        is_post = is_inside & (z.min(axis=0) < height) & (z.max(axis=0) > height)
        if not is_post.any():
            return False
        angles = np.sort(np.arctan2(y[:, is_post], x[:, is_post]), axis=None)
        return bool(np.diff(angles, append=angles[0] + 2 * np.pi).max() < _MAX_POST_GAP)

    def _flood(
        self, bore: Bore, seeds: Array, reach: float, *, stops_early: bool = False, is_wall_only: bool = False
    ) -> tuple[Array, bool]:
        """Return the faces within `reach` radii of the axis that are connected to `seeds` other than through `bore`.

        Also returns whether a boundary or a face beyond that was met, at which the fill ends if `stops_early`.
        If `is_wall_only`, the fill keeps to faces that are parallel to the axis and face it.
        """
        vertices, faces, twins, _, normals, *_ = self._surface
        self._is_visited[bore.face_indices] = True
        size, has_escaped = _flood_faces(
            *(vertices, faces, twins, normals),
            np.array([bore.centre, bore.axis]),
            reach * bore.radius,
            seeds.astype(np.int64),
            stops_early,
            is_wall_only,
            self._is_visited,
            self._queue,
        )
        face_indices = self._queue[:size].copy()
        self._is_visited[bore.face_indices] = self._is_visited[face_indices] = False
        return face_indices, has_escaped


def _select_rim(bore: Bore, direction: int) -> Array:
    """Return the mask of the outline's half-edges that are on the rim at `direction`, and have a face beyond them."""
    return np.asarray((direction * bore.outline_sweeps > 0) & (bore.outline_neighbours >= 0))


@kernel
def _flood_faces(
    vertices: Array,
    faces: Array,
    twins: Array,
    normals: Array,
    line: Array,
    max_distance: float,
    seeds: Array,
    stops_early: bool,
    is_wall_only: bool,
    is_visited: Array,
    queue: Array,
) -> tuple[int, bool]:
    """Breadth-first search. `line` holds a point on the axis, and its direction."""
    centre, axis = (line[0, 0], line[0, 1], line[0, 2]), (line[1, 0], line[1, 1], line[1, 2])
    size, position, has_escaped = 0, -len(seeds), False
    while position < 3 * size and not (has_escaped and stops_early):
        face = seeds[position] if position < 0 else twins[3 * queue[position // 3] + position % 3] // 3
        position += 1
        if face >= 0 and is_visited[face]:
            continue
        is_accepted, normal = face >= 0, get_row(normals, face)
        for corner in range(3):
            offset = add_scaled(get_row(vertices, to_index(faces[face, corner])), -1.0, centre)
            offset = add_scaled(offset, -dot(offset, axis), axis)
            is_accepted &= dot(offset, offset) < max_distance * max_distance
            if is_wall_only:
                is_accepted &= dot(offset, normal) < 0 and abs(dot(normal, axis)) < PARALLEL_SLOPE
        if is_accepted:
            is_visited[face], queue[size] = True, face
            size += 1
        else:
            has_escaped = True
    return size, has_escaped
