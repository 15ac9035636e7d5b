"""Decide which bores are holes."""

from itertools import pairwise

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.bores import Bore, join_walls
from shapedex.cad.measurements import Hole
from shapedex.cad.shells import Shells
from shapedex.cad.surface import build_surface
from shapedex.cad.surroundings import Surroundings
from shapedex.cad.walls import PARALLEL_SLOPE, find_walls

# The wall of a hole covers more than the 270° of a notch at a corner. Less suffices if its gaps are only slits, or if a
# roof closes the gap, but still more than the end of a slot.
_MIN_OPEN_COVERAGE, _MIN_COVERAGE = np.radians(280), np.radians(232)
_MAX_SLIT_RADIANS = np.radians(40)
# Between the angles that the sides of a heptagon and of a hexagon subtend.
_MAX_SIDE_RADIANS = np.radians(55)
# A hexagon that is this many diameters deep, and open at both ends, is neither a nut trap nor a socket.
_MIN_HEXAGON_ASPECT_RATIO = 2
_COARSE_SIDE_RADIANS = np.radians(20)
_MAX_SMOOTH_BEND, _MIN_SMOOTH_FRACTION = np.radians(40), 0.75
# A wall between two smooth rims is this much deeper than their curvature alone explains.
_MIN_STRAIGHT_RATIO = 1.5


def find_holes(shells: Shells, area_normals: Array, is_body: Array) -> list[Hole]:
    """Return the holes of the shells in the mask `is_body`, by descending diameter."""
    surface = build_surface(shells, area_normals)
    walls, surroundings = find_walls(surface, is_body[shells.labels]), Surroundings(surface)
    bores = join_walls(surface, walls, shells.labels, _MIN_COVERAGE)
    parts = (part for bore in bores for part in _split_at_webs(bore, surroundings))
    holes = [hole for part in parts if (hole := _measure_hole(part, surroundings))]
    return sorted(holes, key=lambda hole: -hole.diameter)


def _split_at_webs(bore: Bore, surroundings: Surroundings) -> list[Bore]:
    """A groove does not divide a bore, but a web or a lip does, such as that between two bearing seats."""
    parts = bore.split_at_gaps()
    groups = [[parts[0].face_indices]]
    for lower, upper in pairwise(parts):
        if surroundings.has_floor(lower, 1) and surroundings.has_floor(upper, -1):
            groups.append([])
        groups[-1].append(upper.face_indices)
    if len(groups) == 1:
        return [bore]
    return [Bore(bore.surface, np.sort(np.concatenate(group)), bore.centre, bore.axis, bore.radius) for group in groups]


def _measure_hole(bore: Bore, surroundings: Surroundings) -> Hole | None:
    """Return None if `bore` is not a hole."""
    if bore.coverage < _MIN_COVERAGE:
        return None
    (low, high), side_angle = bore.height_range, _measure_side_angle(bore)
    diameter, depth, is_hexagon = 2 * bore.radius, high - low, side_angle > _MAX_SIDE_RADIANS
    if is_hexagon and depth < _MIN_HEXAGON_ASPECT_RATIO * diameter:
        return None
    if _is_tapered(bore) or _is_smooth_band(bore) or _has_rounded_corners(bore, side_angle):
        return None
    if bore.coverage < _MIN_OPEN_COVERAGE and bore.max_gap > _MAX_SLIT_RADIANS and not surroundings.has_roof(bore):
        return None

    is_lower_closed, is_upper_closed = (surroundings.is_end_closed(bore, direction) for direction in (-1, 1))
    is_through = not (is_lower_closed or is_upper_closed)
    # A bore that is closed at both ends is a groove inside another hole.
    if (is_lower_closed and is_upper_closed) or (is_hexagon and not is_through):
        return None
    # The axis of a blind hole points to its mouth, and that of a through hole has a positive largest component.
    points_up = bore.axis[np.abs(bore.axis).argmax()] > 0 if is_through else is_lower_closed
    direction = 1 if points_up else -1
    # A post stands on a floor, or hangs from spokes that interrupt the wall.
    if (not is_through or bore.coverage < 2 * np.pi) and surroundings.has_post(bore, direction):
        return None
    position = bore.centre + bore.axis * (low + high) / 2
    return Hole(diameter, depth, is_through, position.tolist(), (direction * bore.axis + 0.0).tolist())


def _is_tapered(bore: Bore) -> bool:
    """Whether the lower or the upper half slopes on average, as a band of a cone, a sphere or a torus does."""
    if np.abs(bore.normals[:, 2]).max() < PARALLEL_SLOPE:
        return False
    is_upper = bore.corners[..., 2].sum(axis=1) > 1.5 * sum(bore.height_range)
    slopes = bore.areas * bore.normals[:, 2]
    # The halves of a cone slope the same way, and those of a waist or a bulge opposite ways.
    taper, bulge = slopes.sum(), slopes @ np.where(is_upper, 1, -1)
    return bool(max(abs(taper), abs(bulge)) > PARALLEL_SLOPE * bore.areas.sum())


def _is_smooth_band(bore: Bore) -> bool:
    """Whether the bore is only a band of a doubly curved surface, such as the inside of an O-ring or an elbow."""
    surface, weights = bore.surface, np.abs(bore.outline_sweeps)
    bends = np.abs(surface.bends[bore.outline])
    is_smooth = bends < _MAX_SMOOTH_BEND
    convex, concave = np.bincount(surface.bends[bore.outline] > 0, weights * is_smooth, 2) / weights.sum()
    # The last row of a bent pipe has one smooth rim, which is half convex and half concave.
    if convex + concave < _MIN_SMOOTH_FRACTION and min(convex, concave) < _MIN_SMOOTH_FRACTION / 4:
        return False
    neighbours, weights = bore.outline_neighbours[is_smooth], weights[is_smooth] / weights[is_smooth].sum()
    row_height = weights @ np.ptp(surface.vertices[surface.faces[neighbours]] @ bore.axis, axis=1)
    slope = weights @ np.abs(surface.normals[neighbours] @ bore.axis)
    # A profile that curves as much as it does at the rims takes this many rows of facets to turn from one to the other.
    row_count = max(2 * slope / (weights @ bends[is_smooth] + 1e-9) - 1, 1)
    low, high = bore.height_range
    return bool(high - low < _MIN_STRAIGHT_RATIO * row_count * row_height)


def _measure_side_angle(bore: Bore) -> float:
    """Return the angle that the sides of the bore's polygon subtend: their median, weighted by area."""
    order = np.argsort(bore.apothems)
    cumulative_areas = np.cumsum(bore.areas[order])
    apothem = bore.apothems[order[np.searchsorted(cumulative_areas, cumulative_areas[-1] / 2)]]
    return float(2 * np.arccos(np.clip(apothem, 0, 1)))


def _has_rounded_corners(bore: Bore, side_angle: float) -> bool:
    """Whether long sides meet in fillets. A tessellated circle bends by the angle of one side at each crease."""
    if side_angle < _COARSE_SIDE_RADIANS:
        return False
    inner = bore.inner_half_edges
    bends = np.clip(bore.surface.bends[inner], 0, _MAX_SIDE_RADIANS)
    weights = bends * bore.surface.lengths[inner]
    return bool(weights @ bends < 0.55 * side_angle * weights.sum())
