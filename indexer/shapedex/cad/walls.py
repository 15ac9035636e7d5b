"""Find walls: the connected, concave, cylindrical regions of a surface.

Each concave edge is a seed. The cross-section through it gives a first cylinder, and growing the region and refitting
the cylinder then alternate. Only creases are fitted, since a Boolean operation or a subdivision leaves other vertices
on the chords. Tolerances are relative to the radius.
"""

import math
from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.cylinders import UNKNOWN_COUNT, Cylinder, compute_radial_offset, fit_cylinder
from shapedex.cad.surface import Surface
from shapedex.cad.vectors import add_scaled, cross, dot, get_row, normalize
from shapedex.geometry.jit import kernel

# A crease bends by more than rounding explains, and by at most the 60° of a hexagon.
_MIN_BEND, MAX_BEND = math.radians(0.25), math.radians(63)
# An irregular tessellation of a concave surface has some convex edges.
_MAX_CONVEX_BEND = math.radians(15)
# A narrower triangle has an unreliable normal. The first is relative to the mesh, and the second to the radius.
_SLIVER_WIDTH, _RELATIVE_SLIVER_WIDTH = 2e-5, 0.004
_SECTION_RADIANS = math.radians(100)
_MAX_SECTION_STEP_COUNT = 2000
# The sine of the angle to the axis of a face that is parallel to it, and of any face of a wall.
PARALLEL_SLOPE, _MAX_SLOPE = 0.03, 0.5
# A hexagon's sides are at 0.866 of the radius.
_MIN_APOTHEM = 0.85
_RADIAL_TOLERANCE = 0.012
# The vertices of a face that is not parallel to the axis must be within this range of tolerances, by the residual.
_MIN_SKEW_TOLERANCE, _MAX_SKEW_TOLERANCE = 0.002, 0.04
_MAX_RESIDUAL = 0.008
_MIN_SWEEP = math.radians(40)
_MAX_REFIT_COUNT = 8
# A face is in at most this many rejected regions, which keeps the time linear.
_MAX_ATTEMPT_COUNT = 6


@dataclass(frozen=True, eq=False)
class Walls:
    """k walls of a surface with m triangles."""

    # `(m,)`: the wall of each triangle, or -1.
    labels: Array
    # `(k, 3)`: the centroid of each wall's creases, projected on its axis.
    centres: Array
    axes: Array
    radii: Array
    areas: Array
    # The angle that each wall covers around its axis. A window in the wall adds to it.
    sweeps: Array


def find_walls(surface: Surface, is_searched: Array) -> Walls:
    """Return the walls among the triangles in the `(m,)` mask `is_searched`."""
    face_count = len(surface.faces)
    is_usable = is_searched & (surface.widths > _SLIVER_WIDTH)
    seeds = np.flatnonzero((surface.bends > _MIN_BEND) & (surface.bends < MAX_BEND))
    seeds = seeds[is_usable[seeds // 3] & is_usable[surface.twins[seeds] // 3]]
    # The longest creases are the likeliest to be parallel to an axis.
    seeds = seeds[np.argsort(-surface.lengths[seeds])]
    labels, records = np.full(face_count, -1), np.empty((len(seeds), 9))
    # The kernels allocate nothing, which halves their compile time.
    wall_count = _grow_walls(
        surface,
        seeds,
        labels,
        records,
        np.zeros(3 * face_count, bool),
        np.zeros(face_count, np.int8),
        np.zeros(face_count, np.int64),
        np.empty(face_count, np.int64),
        np.empty((6 * face_count + 2 * _MAX_SECTION_STEP_COUNT, 4)),
        np.empty((UNKNOWN_COUNT, UNKNOWN_COUNT + 1)),
    )
    records = records[:wall_count].copy()
    return Walls(labels, records[:, :3], records[:, 3:6], records[:, 6], records[:, 7], records[:, 8])


@kernel
def _grow_walls(
    surface: Surface,
    seeds: Array,
    labels: Array,
    records: Array,
    is_traced: Array,
    attempt_counts: Array,
    stamps: Array,
    region: Array,
    samples: Array,
    system: Array,
) -> int:
    """Fill `labels` and `records`, and return the number of walls. The other arrays are scratch space."""
    wall_count, stamp = np.int64(0), np.int64(0)
    for seed in seeds:
        face = seed // 3
        if is_traced[seed] or labels[face] >= 0 or attempt_counts[face] >= _MAX_ATTEMPT_COUNT // 2:
            continue
        sample_count, axis, is_prism = _trace_section(surface, seed, is_traced, samples)
        if sample_count < 3:
            continue
        cylinder = fit_cylinder(samples, sample_count, axis, system)
        if not is_prism:
            # The section crosses chords, so it does not predict the vertices well.
            cylinder = Cylinder(cylinder.centre, axis, cylinder.radius, _MAX_SKEW_TOLERANCE)
        size, area, sweep, is_wall = np.int64(0), 0.0, 0.0, False
        for _ in range(_MAX_REFIT_COUNT):
            previous_size, previous_residual = size, cylinder.residual
            stamp += 2
            size = _grow_region(surface, cylinder, face, attempt_counts, stamps, stamp, region)
            sample_count, area, sweep = _sample_creases(surface, cylinder, stamps, stamp, region, size, samples)
            is_wall = False
            if sample_count < 6:
                break
            cylinder = fit_cylinder(samples, sample_count, cylinder.axis, system)
            is_wall = cylinder.residual < _MAX_RESIDUAL and sweep > _MIN_SWEEP
            if size == previous_size and cylinder.residual > 0.5 * previous_residual - 1e-6:
                break
        for position in range(size):
            member = region[position]
            attempt_counts[member] += 1
            if is_wall and (labels[member] < 0 or records[labels[member], 7] < area):
                labels[member] = wall_count
        if is_wall:
            for column in range(3):
                records[wall_count, column] = cylinder.centre[column]
                records[wall_count, 3 + column] = cylinder.axis[column]
            records[wall_count, 6], records[wall_count, 7], records[wall_count, 8] = cylinder.radius, area, sweep
            wall_count += 1
    return int(wall_count)


@kernel
def _trace_section(
    surface: Surface, seed: int, is_traced: Array, samples: Array
) -> tuple[int, tuple[float, float, float], bool]:
    """Follow the section that is normal to the half-edge `seed` both ways, while it is concave.

    Writes its corners to `samples`. Returns their number, the axis about which the normals turn, and whether all the
    faces are parallel to `seed`.
    """
    vertices, faces, twins, signs, normals, _, widths, _, _ = surface
    start = get_row(vertices, np.int64(faces[seed // 3, seed % 3]))
    span = add_scaled(get_row(vertices, np.int64(faces[seed // 3, (seed + 1) % 3])), -1.0, start)
    # Not the midpoint, where a subdivided surface has vertices.
    origin, direction = add_scaled(start, 0.47, span), normalize(span)
    count, total_turn, axis, is_prism = np.int64(0), 0.0, (0.0, 0.0, 0.0), True
    for side in range(2):
        # The half-edge through which the section enters its next face.
        entry = np.int64(twins[seed]) if side == 0 else np.int64(seed)
        normal, point = get_row(normals, seed // 3), origin
        turn_sign = signs[seed // 3] * (1 - 2 * side)
        for _ in range(_MAX_SECTION_STEP_COUNT):
            face = entry // 3
            if widths[face] > _SLIVER_WIDTH:
                next_normal = get_row(normals, face)
                slope, rotation = abs(dot(next_normal, direction)), cross(next_normal, normal)
                turn = math.atan2(turn_sign * dot(rotation, direction), dot(normal, next_normal))
                if slope > _MAX_SLOPE or not -_MAX_CONVEX_BEND < turn < MAX_BEND:
                    break
                is_prism &= slope < PARALLEL_SLOPE
                axis, total_turn = add_scaled(axis, turn_sign, rotation), total_turn + turn
                normal = next_normal
                if turn > _MIN_BEND:
                    samples[count, 0], samples[count, 1], samples[count, 2] = point
                    samples[count, 3] = turn
                    count += 1
                    is_traced[entry] = is_traced[twins[entry] if twins[entry] >= 0 else entry] = True
                    if total_turn > _SECTION_RADIANS * (side + 1) / 2 and count >= 2 + side:
                        break
            exit_edge = np.int64(-1)
            for corner in range(3):
                start = get_row(vertices, np.int64(faces[face, corner]))
                span = add_scaled(get_row(vertices, np.int64(faces[face, (corner + 1) % 3])), -1.0, start)
                fraction = dot(add_scaled(origin, -1.0, start), direction) / dot(span, direction)
                if 3 * face + corner != entry and 0 <= fraction <= 1:
                    exit_edge, point = 3 * face + corner, add_scaled(start, fraction, span)
            if exit_edge < 0 or twins[exit_edge] < 0:
                break
            entry = np.int64(twins[exit_edge])
    return int(count if total_turn > _MIN_SWEEP / 2 else 0), normalize(axis), is_prism


@kernel
def _grow_region(
    surface: Surface, cylinder: Cylinder, seed: int, attempt_counts: Array, stamps: Array, stamp: int, region: Array
) -> int:
    """Write to `region` the faces on `cylinder` that are connected to the face `seed`, and return their number.

    Sets their `stamps` to `stamp`, or to `stamp + 1` for a sliver that is included whatever its normal.
    """
    vertices, faces, twins, _, normals, _, widths, _, _ = surface
    skew_tolerance = min(max(4 * cylinder.residual, _MIN_SKEW_TOLERANCE), _MAX_SKEW_TOLERANCE)
    size, position = np.int64(0), np.int64(-1)
    while position < 3 * size:
        face = seed if position < 0 else twins[3 * region[position // 3] + position % 3] // 3
        position += 1
        if face < 0 or stamps[face] >= stamp or attempt_counts[face] >= _MAX_ATTEMPT_COUNT:
            continue
        normal, low, high, apothem = get_row(normals, face), np.inf, 0.0, 0.0
        for corner in range(3):
            offset = compute_radial_offset(cylinder, get_row(vertices, np.int64(faces[face, corner])))
            distance = math.sqrt(dot(offset, offset)) / cylinder.radius
            low, high = min(low, distance), max(high, distance)
            apothem -= dot(offset, normal) / (3 * cylinder.radius)
        if not (low > _MIN_APOTHEM and high < 1 + max(_RADIAL_TOLERANCE, skew_tolerance)):
            continue
        slope = abs(dot(normal, cylinder.axis))
        is_inscribed = low > 1 - skew_tolerance and high < 1 + skew_tolerance
        if apothem > _MIN_APOTHEM and (slope < PARALLEL_SLOPE or (slope < _MAX_SLOPE and is_inscribed)):
            stamps[face] = stamp
        elif widths[face] < max(_SLIVER_WIDTH, _RELATIVE_SLIVER_WIDTH * cylinder.radius):
            stamps[face] = stamp + 1
        else:
            continue
        region[size] = face
        size += 1
    return int(size)


@kernel
def _sample_creases(
    surface: Surface, cylinder: Cylinder, stamps: Array, stamp: int, region: Array, size: int, samples: Array
) -> tuple[int, float, float]:
    """Write the ends of the creases within `region` to `samples`. Return their number, and its area and sweep."""
    vertices, faces, twins, _, _, areas, _, lengths, bends = surface
    count, area, sweep = np.int64(0), 0.0, 0.0
    for position in range(size):
        face = region[position]
        area += areas[face]
        for corner in range(3):
            half_edge = 3 * face + corner
            neighbour = twins[half_edge] // 3
            start = get_row(vertices, np.int64(faces[face, corner]))
            end = get_row(vertices, np.int64(faces[face, (corner + 1) % 3]))
            if neighbour < 0 or stamps[neighbour] < stamp:
                first, second = compute_radial_offset(cylinder, start), compute_radial_offset(cylinder, end)
                # A wall has two rims.
                sweep += abs(math.atan2(dot(cross(first, second), cylinder.axis), dot(first, second))) / 2
            elif face < neighbour and stamps[face] == stamps[neighbour] == stamp and bends[half_edge] > _MIN_BEND:
                samples[count, 0], samples[count, 1], samples[count, 2] = start
                samples[count + 1, 0], samples[count + 1, 1], samples[count + 1, 2] = end
                samples[count, 3] = samples[count + 1, 3] = lengths[half_edge] * bends[half_edge]
                count += 2
    return int(count), area, sweep
