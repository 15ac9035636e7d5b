"""The oriented bounding box that gives a part its dimensions.

The box of least volume alone is unstable: an L-bracket has a diagonal box of almost the same volume as its upright one.
The chosen frame therefore minimises log(volume) - weight * alignment, where alignment measures how much of the surface
is parallel to the frame's axes. A Z-bracket, a cross or a crank has a much smaller diagonal box, so further terms
reward a frame that almost all of the surface follows.
"""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.cad.box_search import SIDE_PADDING, complete_frames, find_extreme_points, measure_sides, refine_frames
from shapedex.cad.vectors import build_basis

# An extrusion gains about 0.45 of alignment in its own frame, and so keeps it unless another box is 13% smaller.
_ALIGNMENT_WEIGHT = 0.3
# A wholly rectilinear or prismatic part keeps its own frame unless another box is less than half as large.
_REGULARITY_WEIGHT = 0.7
# The reward rises over these fractions of the area. A small feature, such as a collar's set screw, does not change it.
_PRISMATIC_RANGE = (0.5, 0.8)
# The sine of the angle at which a face stops counting as parallel to an axis.
_ALIGNMENT_TOLERANCE = 0.015
_NORMAL_CELLS_PER_UNIT = 100
_MAX_NORMAL_COUNT = 384
# The number of dominant normals that are combined into frames.
_DOMINANT_NORMAL_COUNT = 8
_REFINED_FRAME_COUNT = 5
_COARSE_STEP_RADIANS, _FINE_STEP_RADIANS = 0.15, (0.03, 0.004)
# An outline is a tessellated circle if it has at least 8 sides, and its corners are this close to the circle.
_MAX_ROUND_SIDE_RADIANS = np.radians(46)
_ROUNDNESS_TOLERANCE = 0.003
# The offset keeps these directions from being normal to a side, along which any point of the side is extreme.
_OUTLINE_ANGLES = (np.arange(31) + 0.382) * np.pi / 31
# A side this small, relative to the radius of the points, is rounding error.
_MIN_RELATIVE_SIDE = 1e-12


@dataclass(frozen=True, eq=False)
class Box:
    # `(3, 3)`: the unit direction of each side.
    axes: Array
    # `(3,)`, in no particular order.
    sides: Array


def _spread_directions(count: int) -> Array:
    """Return a Fibonacci lattice of `(count, 3)` unit vectors on a hemisphere."""
    heights, angles = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])


_SUPPORT_DIRECTIONS, _SEED_AXES = _spread_directions(96), _spread_directions(40)


def find_box(vertices: Array, area_normals: Array) -> Box:
    """Return the box of centred `(n, 3)` `vertices`. `area_normals` are the `(m, 3)` normals, scaled by area."""
    principal_axes, deviations = _find_principal_axes(vertices)
    scale = float(np.linalg.norm(deviations))
    # The search is not exhaustive. It runs in the principal frame, so that it takes the same steps in every pose.
    points = vertices @ (principal_axes.T / scale)
    normals, weights = _cluster_normals(area_normals @ principal_axes.T)
    # Directions are spread evenly after whitening, so that they also sample the outline of a plate or a rod.
    support = find_extreme_points(points, _SUPPORT_DIRECTIONS / (deviations / scale + SIDE_PADDING)).ravel()
    support_points = points[np.unique(support)]

    def compute_costs(frames: Array, sample: Array) -> Array:
        return np.asarray(_compute_log_volumes(sample, frames) - _score_alignment(frames, normals, weights))

    feature_frames = _propose_feature_frames(support_points, normals, weights)
    feature_costs = compute_costs(feature_frames, points)
    feature_frame = feature_frames[[feature_costs.argmin()]]
    seeds = np.concatenate([feature_frame, complete_frames(support_points, _SEED_AXES)])
    seeds = seeds[np.argsort(_compute_log_volumes(support_points, seeds), kind="stable")[:_REFINED_FRAME_COUNT]]
    frames = refine_frames(support_points, seeds, _COARSE_STEP_RADIANS)
    frames = np.concatenate([feature_frame, frames[np.argsort(_compute_log_volumes(points, frames))[:2]]])
    for step in _FINE_STEP_RADIANS:
        # Add the points that touch the current boxes, which the sample may have missed.
        support = np.append(support, find_extreme_points(points, frames.reshape(-1, 3)))
        frames = refine_frames(points[np.unique(support)], frames, step)
    frames = np.concatenate([feature_frame, frames])
    frame = frames[compute_costs(frames, points).argmin()]

    sides = _widen_round_outlines(points, frame, measure_sides(points, frame)[0])
    return Box(frame @ principal_axes, np.where(sides > _MIN_RELATIVE_SIDE, sides * scale, 0))


def _compute_log_volumes(points: Array, frames: Array) -> Array:
    return np.asarray(np.log(measure_sides(points, frames) + SIDE_PADDING).sum(axis=1))


def _score_alignment(frames: Array, normals: Array, weights: Array) -> Array:
    """Return the `(k,)` rewards of `frames` for following faces with these `normals` and fractions of the area."""
    cosines = (frames.reshape(-1, 3) @ normals.T).reshape(len(frames), 3, len(normals))
    is_parallel = np.maximum(1 - np.square(cosines / _ALIGNMENT_TOLERANCE), 0)
    # A face is parallel to at most two axes, and is then normal to the third.
    alignments = (is_parallel @ weights).sum(axis=1) / 2
    normal_fractions = np.sort((is_parallel * np.roll(is_parallel, 1, axis=1)) @ weights, axis=1)
    # Without the largest faces, the outline of a plate counts whatever its thickness.
    rectilinearities = normal_fractions[:, :2].sum(axis=1) / (1.001 - normal_fractions[:, 2])
    # This is 1 if every face is parallel to some axis, as those of a crank are.
    prismatic_fractions = is_parallel.max(axis=1, initial=0) @ weights
    regularities = rectilinearities**2 + np.interp(prismatic_fractions, _PRISMATIC_RANGE, (0, 1))
    return np.asarray(_ALIGNMENT_WEIGHT * alignments + _REGULARITY_WEIGHT * regularities)


def _find_principal_axes(vertices: Array) -> tuple[Array, Array]:
    """Return the principal axes as rows, each towards positive skew, and the standard deviation along each."""
    variances, columns = np.linalg.eigh(vertices.T @ vertices / len(vertices))
    coordinates = columns.T @ vertices.T
    signs = np.where(np.einsum("ij,ij,ij->i", coordinates, coordinates, coordinates) < 0, -1, 1)
    return (columns * signs).T, np.sqrt(np.maximum(variances, 0))


def _cluster_normals(area_normals: Array) -> tuple[Array, Array]:
    """Return the commonest unit normals up to sign, and the fraction of the area that has each, largest first."""
    if not len(area_normals):
        return area_normals, np.empty(0)
    # An oblique hemisphere, so that its rim does not split the faces that are normal to a principal axis.
    columns = area_normals.T * np.where(area_normals @ [0.53, 0.31, 0.79] < 0, -1, 1)
    areas = np.sqrt(np.einsum("ij,ij->j", columns, columns)) + 1e-300
    cells = np.rint(columns * (_NORMAL_CELLS_PER_UNIT / areas))
    labels = np.unique(np.array([1, 2**10, 2**20]) @ cells, return_inverse=True)[1]
    weights = np.bincount(labels, areas)
    largest = np.argsort(-weights, kind="stable")[:_MAX_NORMAL_COUNT]
    sums = np.column_stack([np.bincount(labels, column)[largest] for column in columns])
    return normalize_vectors(sums / weights[largest, None]), weights[largest] / weights.sum()


def _propose_feature_frames(points: Array, normals: Array, weights: Array) -> Array:
    """Return frames that follow the dominant faces, an axis of extrusion or revolution, or a principal axis."""
    dominant = normals[:_DOMINANT_NORMAL_COUNT]
    dominant = dominant[np.linalg.norm(dominant, axis=1) > 0.5]
    moment_axes = np.linalg.eigh((normals.T * weights) @ normals)[1].T
    first, second = np.triu_indices(len(dominant), 1)
    creases = np.cross(dominant[first], dominant[second])
    is_crease = np.linalg.norm(creases, axis=1) > 0.05
    faces, creases = dominant[first[is_crease]], normalize_vectors(creases[is_crease])
    face_frames = np.stack([faces, creases, np.cross(faces, creases)], axis=1)
    axes = np.concatenate([dominant, creases[:3], moment_axes, np.eye(3)])
    return np.concatenate([face_frames, [moment_axes], complete_frames(points, axes)])


def _widen_round_outlines(points: Array, frame: Array, sides: Array) -> Array:
    """Return `sides` with the diameter of each circular outline, which then does not depend on its tessellation."""
    widened = sides.copy()
    for axis in range(3):
        across = [(axis + 1) % 3, (axis + 2) % 3]
        if sides[across].min() > 0.9 * sides[across].max():
            diameter = _measure_outline_diameter(points, frame[axis])
            widened[across] = np.maximum(widened[across], diameter)
    return widened


def _measure_outline_diameter(points: Array, axis: Array) -> float:
    """Return the diameter of the outline of `points` seen along `axis`, or 0 if it is not a tessellated circle."""
    basis = np.array(build_basis((axis[0], axis[1], axis[2])))
    directions = np.column_stack([np.cos(_OUTLINE_ANGLES), np.sin(_OUTLINE_ANGLES)]) @ basis
    corners = points[find_extreme_points(points, directions).T.ravel()] @ basis.T
    corners -= corners.mean(axis=0)
    design = np.column_stack([2 * corners, np.ones(len(corners))])
    corners -= np.linalg.lstsq(design, np.square(corners).sum(axis=1))[0][:2]
    radii, angles = np.hypot(*corners.T), np.sort(np.arctan2(*corners.T))
    radius = float(radii.mean())
    gaps = np.sort(np.diff(angles, append=angles[0] + 2 * np.pi))
    # One side that is much longer than the others is a flat, as on a D-shaft.
    is_regular = gaps[-1] < min(_MAX_ROUND_SIDE_RADIANS, 2.1 * gaps[-5])
    return 2 * radius if is_regular and np.abs(radii - radius).max() < _ROUNDNESS_TOLERANCE * radius else 0.0
