"""Registration. Each transform maps points of the `moving` mesh onto the `fixed` mesh."""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh, subsample_rows
from shapedex.duplicates.comparison.transform import SimilarityTransform

_MAX_ANCHOR_TRANSFORM_COUNT = 2000
_MIN_FIT_VERTEX_COUNT, _MAX_FIT_VERTEX_COUNT = 4, 1000

# Two principal axes are ambiguous if their standard deviations differ by less than this fraction of the greater one.
_AMBIGUOUS_AXIS_FRACTION = 0.06
# Added to the greater standard deviation, so that the two minor axes of a thin rod are ambiguous too.
_AMBIGUOUS_AXIS_OFFSET = 0.05
_SWEEP_STEP_DEGREES = 15
_RANDOM_ROTATION_COUNT = 40
_ROTATION_SCORE_POINT_COUNT = 32
# An initial rotation is discarded if its mean distance exceeds twice the minimum plus this margin.
_ROTATION_ERROR_MARGIN = 0.002
_SYMMETRY_PRECHECK_POINT_COUNT = 16

_ICP_POINT_COUNT = 200
_MAX_ICP_ITERATIONS = 12
_MAX_REFINEMENT_ITERATIONS = 6
_CONVERGED_MEAN_DISTANCE = 1e-7
# ICP stops when an iteration multiplies the mean distance by more than the stall ratio, which is lower while the mean
# distance exceeds `_FAR_MEAN_DISTANCE`.
_FAR_MEAN_DISTANCE = 0.02
_FAR_STALL_RATIO, _NEAR_STALL_RATIO = 0.75, 0.97
# Constrains the degrees of freedom that a symmetry leaves undetermined.
_DAMPING = 1e-4
_MAX_LOG_SCALE_STEP = 0.1


def generate_anchor_transforms(
    moving: NormalizedMesh, fixed: NormalizedMesh, tolerance: float, is_mirrored: bool
) -> Iterator[SimilarityTransform]:
    """Yield transforms that map two anchor vertices of `moving` onto two vertices of `fixed`, within `tolerance`.

    An exact duplicate has the same vertices, so one of the transforms is exact for any symmetry of the shape. They
    include a reflection if `is_mirrored`.
    """
    sources, targets = moving.mesh.vertices, fixed.mesh.vertices
    order = np.argsort(fixed.radii)
    starts, ends = (np.searchsorted(fixed.radii[order], moving.radii + sign * tolerance) for sign in (-1, 1))
    # A rare radius gives few correspondences, and a large radius determines the rotation precisely.
    rarity = np.where(ends > starts, 1 / np.maximum(ends - starts, 1), 0)
    first_anchor = int((rarity * moving.radii**3).argmax())
    axis_distances = np.linalg.norm(np.cross(sources, normalize_vectors(sources[first_anchor])), axis=1)
    second_anchor = int((rarity * axis_distances**3).argmax())
    if not rarity[first_anchor] * rarity[second_anchor] * axis_distances[second_anchor]:
        return
    source_frame = _build_frame(sources[first_anchor], sources[second_anchor])
    separation = np.linalg.norm(sources[first_anchor] - sources[second_anchor])
    first_targets = targets[order[starts[first_anchor] : ends[first_anchor]]]
    second_targets = targets[order[starts[second_anchor] : ends[second_anchor]]]
    target_pairs = (
        (first_target, second_target)
        for first_target in first_targets[:_MAX_ANCHOR_TRANSFORM_COUNT]
        for second_target in second_targets[
            np.abs(np.linalg.norm(second_targets - first_target, axis=1) - separation) < 2 * tolerance
        ]
    )
    axis_signs = [1, 1, -1 if is_mirrored else 1]
    for target_pair in itertools.islice(target_pairs, _MAX_ANCHOR_TRANSFORM_COUNT):
        yield SimilarityTransform((_build_frame(*target_pair).T * axis_signs) @ source_frame, np.zeros(3))


def _build_frame(first_vector: Array, second_vector: Array) -> Array:
    """Return the rows of a right-handed orthonormal basis, by Gram-Schmidt orthogonalization."""
    x = normalize_vectors(first_vector)
    y = normalize_vectors(second_vector - x * (x @ second_vector))
    return np.array([x, y, x[[1, 2, 0]] * y[[2, 0, 1]] - x[[2, 0, 1]] * y[[1, 2, 0]]])


def fit_vertices(
    transform: SimilarityTransform,
    moving: NormalizedMesh,
    fixed: NormalizedMesh,
    estimate_scale: bool,
    inlier_fraction: float = 1.0,
) -> SimilarityTransform:
    """Fit the least-squares transform (Umeyama 1991) to the nearest-vertex pairs under `transform`.

    Only the closest `inlier_fraction` of the pairs is used. The result has the handedness of `transform`, and also its
    scale unless `estimate_scale`.
    """
    sources = subsample_rows(moving.mesh.vertices, _MAX_FIT_VERTEX_COUNT)
    distances, indices = fixed.find_nearest_vertices(transform(sources))
    inliers = np.argsort(distances)[: max(round(inlier_fraction * len(sources)), _MIN_FIT_VERTEX_COUNT)]
    sources, targets = sources[inliers], fixed.mesh.vertices[indices[inliers]]
    source_mean, target_mean = sources.mean(axis=0), targets.mean(axis=0)
    u, singular_values, vt = np.linalg.svd((targets - target_mean).T @ (sources - source_mean))
    signs = np.array([1, 1, np.sign(np.linalg.det(u @ vt @ transform.rotation))])
    rotation, scale = (u * signs) @ vt, transform.scale
    if estimate_scale:
        scale = float(singular_values @ signs / ((sources - source_mean) ** 2).sum())
    return SimilarityTransform(rotation, target_mean - scale * rotation @ source_mean, scale)


def list_axis_rotations(moving: NormalizedMesh, fixed: NormalizedMesh, tolerance: float) -> list[Array]:
    """List the best `(3, 3)` orthogonal matrices that align the principal axes, proper rotations first.

    Of those that differ by a symmetry of `fixed`, within `tolerance`, only the first is listed.
    """
    min_gaps = _AMBIGUOUS_AXIS_FRACTION * (fixed.axis_stds[1:] + _AMBIGUOUS_AXIS_OFFSET)
    is_ambiguous = tuple(np.diff(fixed.axis_stds) < min_gaps)
    rotations = fixed.axes @ _list_axis_symmetries(*is_ambiguous) @ moving.axes.T
    points = (moving.samples.points[:_ROTATION_SCORE_POINT_COUNT] @ rotations.transpose(0, 2, 1)).reshape(-1, 3)
    errors = np.linalg.norm(fixed.bvh.find_nearest(points)[0] - points, axis=1).reshape(len(rotations), -1).mean(axis=1)
    max_error = 2 * errors.min() + _ROTATION_ERROR_MARGIN
    candidates = [rotations[index] for index in np.argsort(errors) if errors[index] < max_error]
    count_per_handedness = 4 + 2 * sum(is_ambiguous)
    distinct_rotations: list[Array] = []
    for determinant_sign in (1, -1):
        same_handed = [rotation for rotation in candidates if determinant_sign * np.linalg.det(rotation) > 0]
        for rotation in same_handed[:count_per_handedness]:
            if not any(_is_symmetry(fixed, rotation @ previous.T, tolerance) for previous in distinct_rotations):
                distinct_rotations.append(rotation)
    return distinct_rotations


def _is_symmetry(shape: NormalizedMesh, rotation: Array, tolerance: float) -> bool:
    """Whether `rotation` maps the surface of `shape` onto itself, within `tolerance`."""
    point_sets = subsample_rows(shape.centroids, _SYMMETRY_PRECHECK_POINT_COUNT), shape.centroids, shape.mesh.vertices
    return all(shape.bvh.find_first_beyond(points @ rotation.T, tolerance) < 0 for points in point_sets)


@cache
def _list_axis_symmetries(is_minor_pair_ambiguous: bool, is_major_pair_ambiguous: bool) -> Array:
    """Return `(n, 3, 3)` matrices: every sign flip of the axes, times a sweep of the ambiguous ones."""
    flips = np.array([np.diag(signs) for signs in itertools.product((1.0, -1.0), repeat=3)])
    if is_minor_pair_ambiguous and is_major_pair_ambiguous:
        rotations = np.linalg.qr(np.random.default_rng(0).normal(size=(_RANDOM_ROTATION_COUNT, 3, 3)))[0]
    elif is_minor_pair_ambiguous or is_major_pair_ambiguous:
        axis = np.eye(3)[2 if is_minor_pair_ambiguous else 0]
        angles = np.radians(np.arange(0, 180, _SWEEP_STEP_DEGREES))
        rotations = np.array([_build_rotation(axis * angle) for angle in angles])
    else:
        rotations = np.eye(3)[None]
    return np.asarray(rotations[:, None] @ flips).reshape(-1, 3, 3)


def _build_rotation(rotation_vector: Array) -> Array:
    """Convert an axis-angle vector to a matrix, by Rodrigues' formula."""
    (x, y, z), angle = normalize_vectors(rotation_vector), np.linalg.norm(rotation_vector)
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.asarray(np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew)


def run_icp(
    transform: SimilarityTransform, moving: NormalizedMesh, fixed: NormalizedMesh, estimate_scale: bool
) -> tuple[SimilarityTransform, float]:
    """Run point-to-plane ICP with Cauchy weights from `transform`. Return the result and its mean distance."""
    mean_distance = np.inf
    for iteration in range(_MAX_ICP_ITERATIONS + 1):
        points = transform(moving.samples.points[:_ICP_POINT_COUNT])
        nearest_points, triangles = fixed.bvh.find_nearest(points)
        distances = np.linalg.norm(nearest_points - points, axis=1)
        previous_distance, mean_distance = mean_distance, float(distances.mean())
        stall_ratio = _FAR_STALL_RATIO if mean_distance > _FAR_MEAN_DISTANCE else _NEAR_STALL_RATIO
        is_stalled = mean_distance > stall_ratio * previous_distance
        if iteration == _MAX_ICP_ITERATIONS or is_stalled or mean_distance < _CONVERGED_MEAN_DISTANCE:
            break
        weights = 1 / (1 + (distances / (2 * mean_distance)) ** 2)
        transform = solve_icp_step(transform, points, nearest_points, fixed.normals[triangles], weights, estimate_scale)
    return transform, mean_distance


def refine_transform(
    transform: SimilarityTransform,
    moving: NormalizedMesh,
    fixed: NormalizedMesh,
    estimate_scale: bool,
    tolerance: float,
) -> SimilarityTransform:
    """Run ICP weighted by inverse chordal error, so that curved faces do not misalign planar ones.

    It stops when an iteration moves no point by `tolerance`.
    """
    # Centroids represent small faces, such as the holes that alone determine a flange's angle.
    sampled_faces = subsample_rows(np.arange(len(moving.centroids)), _ICP_POINT_COUNT)
    sources = np.vstack([moving.samples.points[:_ICP_POINT_COUNT], moving.centroids[sampled_faces]])
    source_triangles = np.concatenate([moving.samples.triangles[:_ICP_POINT_COUNT], sampled_faces])
    source_sags = moving.facets.sags[source_triangles].max(axis=1)
    for _ in range(_MAX_REFINEMENT_ITERATIONS):
        points = transform(sources)
        nearest_points, triangles = fixed.bvh.find_nearest(points)
        distances = np.linalg.norm(nearest_points - points, axis=1)
        expected_errors = tolerance + source_sags + fixed.facets.sags[triangles].max(axis=1)
        weights = 1 / (expected_errors**2 + distances**2)
        weights /= weights.mean()
        transform = solve_icp_step(transform, points, nearest_points, fixed.normals[triangles], weights, estimate_scale)
        if np.abs(transform(sources) - points).max() < tolerance:
            break
    return transform


def solve_icp_step(
    transform: SimilarityTransform,
    points: Array,
    nearest_points: Array,
    normals: Array,
    weights: Array,
    estimate_scale: bool,
) -> SimilarityTransform:
    """Apply one damped Gauss-Newton step. The unknowns are a rotation vector, a translation and a log scale."""
    jacobian = np.column_stack([np.cross(points, normals), normals, estimate_scale * (points * normals).sum(axis=1)])
    weighted_transpose, residuals = jacobian.T * weights, ((nearest_points - points) * normals).sum(axis=1)
    update = np.linalg.solve(weighted_transpose @ jacobian + _DAMPING * np.eye(7), weighted_transpose @ residuals)
    rotation = _build_rotation(update[:3])
    scale = float(np.exp(np.clip(update[6], -_MAX_LOG_SCALE_STEP, _MAX_LOG_SCALE_STEP)))
    return SimilarityTransform(
        rotation @ transform.rotation, scale * rotation @ transform.translation + update[3:6], scale * transform.scale
    )
