"""Find the pose in which the most surface of two revisions coincides. A least-squares fit would split each change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapedex.arrays import Array
from shapedex.duplicates.comparison.alignment import list_axis_rotations, solve_icp_step
from shapedex.duplicates.comparison.transform import SimilarityTransform
from shapedex.duplicates.differences.hypotheses import Poses, propose_poses
from shapedex.duplicates.differences.surface import Part, Surface, measure_samples

# Each round scores the remaining poses on this many points, and keeps this many by each of three costs.
_SELECTION_ROUNDS = ((16, 60), (80, 10), (400, 3))
# The distances, in RMS radii, at which the coarse cost and the fine costs reach half their maximum.
_COARSE_DISTANCE, _FINE_DISTANCE = 0.06, 0.002
_COARSE_POSE_COUNT = 2
_MISSED_DISTANCE, _MISSED_POINT_COUNT, _RESCORED_POSE_COUNT, _FIRST_COST_WEIGHT = 0.004, 24, 250, 2
_ICP_POINT_COUNT = 300
# A pose is measured on all samples only if its mismatch on this many is near the minimum.
_SCREENING_POINT_COUNT, _SCREENING_RATIO, _SCREENING_MARGIN = 400, 1.3, 0.03
_ANNEALING_FACTOR = 0.5
_FINAL_ITERATION_COUNT = 3
# Two triangles correspond only if the absolute cosine of their normals exceeds this.
_MIN_NORMAL_COSINE = 0.8
# The files' own frame is kept unless its mismatch exceeds the minimum by this factor.
_SAME_FRAME_RATIO = 1.25
# A reflection must divide the mismatch by this factor, and leave at most this mismatch.
_MIRROR_RATIO, _MAX_MIRRORED_MISMATCH = 2.0, 0.35
# Mismatches below this fraction of the area are equal.
_NEGLIGIBLE_MISMATCH = 1e-5
# Among equal fits, this cost per unit of matrix distance selects the smallest rotation.
_ROTATION_COST = 0.01
# Points within this multiple of the tolerance are partly matched, so noisy meshes still have a best pose.
_SOFT_TOLERANCE_FACTOR, _SOFT_WEIGHT = 10, 0.2

# A curved patch is offset if most of it is near a parallel surface, and less than a fraction of that touches it.
_OFFSET_COSINE, _MAX_OFFSET_DISTANCE, _MAX_TANGENT_FRACTION = 0.95, 0.2, 0.6
_OFFSET_WEIGHT = 1e-5


class Fit(NamedTuple):
    transform: SimilarityTransform
    # The weighted fraction of both surfaces that does not coincide.
    mismatch: float


def evaluate_pose(moving: Part, fixed: Part, transform: SimilarityTransform, point_count: int | None = None) -> Fit:
    surfaces = Surface(moving, transform), Surface(fixed)
    costs, weights = [], []
    for source, target in (surfaces, surfaces[::-1]):
        deviations = measure_samples(source, target, point_count)
        excess = np.maximum(deviations.distances / deviations.tolerances - 1, 0)
        is_mismatched = deviations.is_changed
        costs.append((1 - _SOFT_WEIGHT) * is_mismatched + _SOFT_WEIGHT * excess / (excess + _SOFT_TOLERANCE_FACTOR))
        weights.append(source.part.samples.weights[:point_count] * source.pose.scale**2)
    return Fit(transform, float(np.average(np.concatenate(costs), weights=np.concatenate(weights))))


def register_parts(
    moving: Part,
    fixed: Part,
    scale: float,
    same_frame: SimilarityTransform | None = None,
    initial_transforms: Sequence[SimilarityTransform] = (),
) -> Fit:
    """Return the best transform of `moving` onto `fixed` that has the given `scale`.

    `same_frame` is the identity in the files' coordinates, which is preferred. `initial_transforms` are also tried.
    """
    preferred_fit = same_frame and evaluate_pose(moving, fixed, same_frame)
    if preferred_fit and preferred_fit.mismatch <= _NEGLIGIBLE_MISMATCH:
        return preferred_fit
    # Most of the smaller surface has a counterpart, so its samples discriminate best.
    if moving.shape.areas.sum() * scale**2 <= fixed.shape.areas.sum():
        transforms = _search_poses(moving, fixed, scale)
    else:
        transforms = [transform.invert() for transform in _search_poses(fixed, moving, 1 / scale)]
    for transform in [*initial_transforms, *([same_frame] if same_frame else [])]:
        transforms.append(run_robust_icp(moving, fixed, transform, _COARSE_DISTANCE))
    fits = [
        evaluate_pose(moving, fixed, pose, _SCREENING_POINT_COUNT) for pose in _drop_repeated_transforms(transforms)
    ]
    max_mismatch = (
        _SCREENING_RATIO * min(fit.mismatch for fit in fits if not fit.transform.is_mirrored) + _SCREENING_MARGIN
    )
    fits = [
        evaluate_pose(moving, fixed, transform)
        for transform, mismatch in fits
        if mismatch * (_MIRROR_RATIO if transform.is_mirrored else 1) <= max_mismatch
    ]

    def compute_cost(fit: Fit) -> float:
        factor = 1 + _ROTATION_COST * float(np.linalg.norm(fit.transform.rotation - np.eye(3)))
        if fit is preferred_fit:
            # Between unrelated shapes, every mismatch is within the ratio of every other.
            factor = 1 / (1 + (_SAME_FRAME_RATIO - 1) * (1 - fit.mismatch))
        elif fit.transform.is_mirrored:
            factor *= _MIRROR_RATIO if fit.mismatch < _MAX_MIRRORED_MISMATCH else 1 / _NEGLIGIBLE_MISMATCH
        return factor * (fit.mismatch + _NEGLIGIBLE_MISMATCH)

    best_fit = _centre_offset_patches(moving, fixed, min(fits, key=compute_cost))
    return min(preferred_fit or best_fit, best_fit, key=compute_cost)


def _centre_offset_patches(moving: Part, fixed: Part, fit: Fit) -> Fit:
    """Make curved patches of different radii concentric. Most surface coincides when they are tangent instead."""
    deviations = measure_samples(Surface(moving, fit.transform), Surface(fixed))
    labels = moving.shape.patch_labels[moving.samples.triangles]
    is_parallel = (deviations.cosines > _OFFSET_COSINE) & (deviations.distances < _MAX_OFFSET_DISTANCE)
    curved, parallel, touching = (
        (np.bincount(labels, mask) / np.maximum(np.bincount(labels), 1))[labels]
        for mask in (moving.sags[moving.samples.triangles] > 0, is_parallel, is_parallel & ~deviations.is_changed)
    )
    is_offset = is_parallel & (curved > 0.5) & (touching < _MAX_TANGENT_FRACTION * parallel) & (parallel > 0.5)
    if not (is_offset & ~deviations.is_changed).any():
        return fit
    transform = run_robust_icp(moving, fixed, fit.transform, _FINE_DISTANCE, is_offset=is_offset)
    return evaluate_pose(moving, fixed, transform)


def _search_poses(moving: Part, fixed: Part, scale: float) -> list[SimilarityTransform]:
    poses = propose_poses(moving, fixed, scale)
    axis_rotations = np.array(list_axis_rotations(moving.shape, fixed.shape, fixed.tolerance))
    rotations = np.concatenate([poses.rotations, axis_rotations])
    translations = np.concatenate([poses.translations, np.zeros((len(axis_rotations), 3))])
    transforms = []
    is_mirrored = np.linalg.det(rotations) < 0
    for mask in (~is_mirrored, is_mirrored):
        for transform, distance in _select_poses(moving, fixed, scale, Poses(rotations[mask], translations[mask])):
            transforms.append(run_robust_icp(moving, fixed, transform, distance))
    return transforms


def _select_poses(moving: Part, fixed: Part, scale: float, poses: Poses) -> list[tuple[SimilarityTransform, float]]:
    """Return the best `poses` by successive halving, each with the distance from which to refine it."""
    if not len(poses.rotations):
        return []

    def measure_distances(pose_indices: Array, points: Array) -> Array:
        points = (
            scale * points @ poses.rotations[pose_indices].transpose(0, 2, 1) + poses.translations[pose_indices, None]
        )
        nearest_points = Surface(fixed).find_nearest(points.reshape(-1, 3))[0]
        return np.asarray(np.linalg.norm(nearest_points.reshape(points.shape) - points, axis=2))

    points, remaining, first_costs = moving.samples.points, np.arange(len(poses.rotations)), None
    for point_count, pose_count in _SELECTION_ROUNDS:
        distances = measure_distances(remaining, points[:point_count])
        coarse_costs, fine_costs = (distances / (distances + half) for half in (_COARSE_DISTANCE, _FINE_DISTANCE))
        costs = fine_costs @ moving.samples.weights[:point_count], fine_costs.mean(axis=1), coarse_costs.mean(axis=1)
        first_costs = costs[1] if first_costs is None else first_costs
        *fine_indices, coarse_indices = (remaining[np.argsort(cost, kind="stable")[:pose_count]] for cost in costs)
        remaining = np.unique([*fine_indices, coarse_indices])
    assert first_costs is not None

    # The poses of a nearly symmetric part tie on few points, so they are ranked again on those that the best misses.
    points = points[measure_distances(fine_indices[0][:1], points)[0] > _MISSED_DISTANCE][:_MISSED_POINT_COUNT]
    if len(points):
        remaining = np.argsort(first_costs, kind="stable")[:_RESCORED_POSE_COUNT]
        distances = measure_distances(remaining, points)
        missed_costs = (distances / (distances + _FINE_DISTANCE)).mean(axis=1) + _FIRST_COST_WEIGHT * first_costs[
            remaining
        ]
        fine_indices.append(remaining[np.argsort(missed_costs, kind="stable")[:pose_count]])
    return [
        (SimilarityTransform(poses.rotations[index], poses.translations[index], scale), distance)
        for indices, distance in (
            (np.unique(np.concatenate(fine_indices)), _FINE_DISTANCE),
            (coarse_indices[:_COARSE_POSE_COUNT], _COARSE_DISTANCE),
        )
        for index in indices
    ]


def _drop_repeated_transforms(transforms: list[SimilarityTransform]) -> list[SimilarityTransform]:
    keys: Array = np.round([[*transform.rotation.flat, *transform.translation] for transform in transforms], 4) + 0.0
    return [transforms[index] for index in np.sort(np.unique(keys, axis=0, return_index=True)[1])]


def run_robust_icp(
    moving: Part,
    fixed: Part,
    transform: SimilarityTransform,
    initial_distance: float,
    estimate_scale: bool = False,
    is_offset: Array | None = None,
) -> SimilarityTransform:
    """Run point-to-plane ICP with Tukey weights, whose cutoff shrinks from `initial_distance` to the tolerance.

    The samples in the mask `is_offset` are fitted by least squares, but only in directions that no other determines.
    """
    point_count = _ICP_POINT_COUNT if is_offset is None else len(is_offset)
    step_count = int(max(np.log(fixed.tolerance / initial_distance) / np.log(_ANNEALING_FACTOR), 0))
    margins = [*(initial_distance * _ANNEALING_FACTOR ** np.arange(step_count)), *[0.0] * _FINAL_ITERATION_COUNT]
    target = Surface(fixed)
    for margin in margins:
        deviations = measure_samples(Surface(moving, transform), target, point_count)
        cutoffs = 2 * (deviations.tolerances + margin)
        # The division makes planes, which have no chordal error, outweigh curved faces.
        weights = (np.maximum(1 - (deviations.distances / cutoffs) ** 2, 0) / cutoffs) ** 2
        weights *= np.abs(deviations.cosines) > _MIN_NORMAL_COSINE
        if is_offset is not None:
            weights[is_offset] = _OFFSET_WEIGHT / (moving.tolerance * transform.scale + fixed.tolerance) ** 2
        if not weights.any():
            break
        points, normals = transform(moving.samples.points[:point_count]), fixed.solid.normals
        transform = solve_icp_step(
            transform,
            points,
            points - deviations.offsets,
            normals[deviations.target_triangles],
            weights / weights.mean(),
            estimate_scale,
        )
    return transform
