"""Align a second mesh with a first, and describe their differences in millimetres."""

import math
from copy import replace
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shapedex.arrays import Array
from shapedex.duplicates.comparison.classification import compute_unit_scale
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.duplicates.comparison.transform import SimilarityTransform
from shapedex.duplicates.differences.detection import detect_differences
from shapedex.duplicates.differences.features import Feature
from shapedex.duplicates.differences.registration import evaluate_pose, register_parts, run_robust_icp
from shapedex.duplicates.differences.surface import Part, Surface
from shapedex.duplicates.relations import Match
from shapedex.geometry.mesh import Mesh

# Another scale is tried if the mismatch at the real scale exceeds the first value, and used if it is below the second.
_MIN_UNRELATED_MISMATCH, _MAX_RESCALED_MISMATCH = 0.7, 0.2
_SCALE_ICP_DISTANCE = 0.06
# Duplicates keep the files' frame if it adds less than this mismatch.
_SAME_FRAME_MISMATCH = 1e-5
# Lengths have more decimals in a part whose RMS radius is below a millimetre.
_MIN_LENGTH_DECIMALS, _AXIS_DECIMALS, _VOLUME_DIGITS = 4, 6, 4


@dataclass(frozen=True)
class Difference:
    """Material that only one of two meshes has. Lengths are in millimetres, in the frame of the first mesh."""

    # "added" if only the second mesh has the material.
    kind: Literal["added", "removed"]
    # The centre and the edge lengths of the box around it.
    position: list[float]
    size: list[float]
    # The direction of each edge of the box: x, y and z, unless the part or the feature is tilted.
    axes: list[list[float]]
    # The greatest distance between the two surfaces.
    depth: float
    # In cubic millimetres. None if the surfaces do not enclose the material.
    volume: float | None


@dataclass(frozen=True, eq=False)
class Revision:
    """How a second mesh differs from a first, in the millimetre coordinates of the first."""

    # From the millimetre coordinates of the second mesh.
    transform: SimilarityTransform
    differences: list[Difference]
    # Including those that are too small to be listed.
    difference_count: int
    unchanged_fraction: float
    # The first mesh and the changed surface of the second, and `Detection.kinds` for its faces.
    mesh: Mesh
    face_kinds: Array
    # `Feature.samples` for each difference.
    patches: list[tuple[Array, Array]]
    # Whether a bore or shaft has another diameter.
    has_changed_diameter: bool = False


def build_unchanged_revision(mesh: Mesh, unit_length: float, transform: SimilarityTransform) -> Revision:
    """`unit_length` is the length of a unit of `mesh` in millimetres."""
    mesh = replace(mesh, vertices=mesh.vertices * unit_length)
    return Revision(transform, [], 0, 1.0, mesh, np.zeros(len(mesh.faces), np.int8), [])


def analyze_revision(
    first: NormalizedMesh,
    second: NormalizedMesh,
    unit_lengths: tuple[float, float],
    match: Match,
    transform: SimilarityTransform,
) -> Revision:
    """`unit_lengths` has each file's unit in millimetres. `match` and `transform` are from `align_and_classify`."""
    first_frame, second_frame = (
        SimilarityTransform(np.eye(3), shape.centre * length, shape.rms_radius * length)
        for shape, length in zip((first, second), unit_lengths, strict=True)
    )
    fixed, moving = Part(first, first_frame.scale), Part(second, second_frame.scale)
    same_frame = first_frame.invert() @ second_frame
    if match.match_type == "different":
        pose = _align_revisions(moving, fixed, same_frame, transform)
    else:
        pose = _align_duplicates(moving, fixed, same_frame, match, transform)
    # The classification tolerates more than the search for differences does, so duplicates are searched too.
    if match.deviation * first.diameter <= fixed.tolerance:
        mesh = Mesh(first_frame(first.mesh.vertices), first.mesh.faces)
        return build_unchanged_revision(mesh, 1, first_frame @ pose @ second_frame.invert())
    detection = detect_differences(Surface(fixed), Surface(moving, pose))
    features = detection.features
    vertices = first_frame(detection.corners.reshape(-1, 3))
    return Revision(
        first_frame @ pose @ second_frame.invert(),
        [_describe_feature(feature, first_frame) for feature in features],
        len(features) + detection.omitted_count,
        detection.unchanged_fraction,
        Mesh(vertices, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)),
        detection.kinds,
        [(first_frame(feature.samples[0]), feature.samples[1]) for feature in features],
        any(feature.is_radial for feature in features),
    )


def _align_duplicates(
    moving: Part, fixed: Part, same_frame: SimilarityTransform, match: Match, transform: SimilarityTransform
) -> SimilarityTransform:
    """For a symmetric shape, `transform` can include a needless rotation or reflection."""
    if match.scale == 1:
        transform = replace(transform, scale=same_frame.scale)
        if not match.mirrored:
            mismatch, same_frame_mismatch = (evaluate_pose(moving, fixed, pose)[1] for pose in (transform, same_frame))
            if same_frame_mismatch <= mismatch + _SAME_FRAME_MISMATCH:
                return same_frame
    if transform.is_mirrored and not match.mirrored:
        return register_parts(moving, fixed, transform.scale).transform
    return transform


def _align_revisions(
    moving: Part, fixed: Part, same_frame: SimilarityTransform, transform: SimilarityTransform
) -> SimilarityTransform:
    """Align at the real scale, unless the meshes share little surface at that scale and nearly all at another."""
    fit = register_parts(moving, fixed, same_frame.scale, same_frame, [replace(transform, scale=same_frame.scale)])
    if fit.mismatch < _MIN_UNRELATED_MISMATCH:
        return fit.transform
    unit_scale = compute_unit_scale(moving.shape, fixed.shape)
    if not np.isclose(unit_scale, same_frame.scale):
        rescaled_fit = register_parts(moving, fixed, unit_scale)
        if rescaled_fit.mismatch < _MAX_RESCALED_MISMATCH:
            return rescaled_fit.transform
    transform = run_robust_icp(moving, fixed, transform, _SCALE_ICP_DISTANCE, estimate_scale=True)
    if evaluate_pose(moving, fixed, transform).mismatch < _MAX_RESCALED_MISMATCH:
        return register_parts(moving, fixed, transform.scale, None, [transform]).transform
    return fit.transform


def _describe_feature(feature: Feature, frame: SimilarityTransform) -> Difference:
    decimals = _MIN_LENGTH_DECIMALS + max(0, -math.floor(math.log10(frame.scale)))
    # Adding zero converts -0.0 to 0.0.
    return Difference(
        kind=feature.kind,
        position=(frame(feature.centre).round(decimals) + 0.0).tolist(),
        size=(frame.scale * feature.size).round(decimals).tolist(),
        axes=(feature.axes.round(_AXIS_DECIMALS) + 0.0).tolist(),
        depth=round(frame.scale * feature.depth, decimals),
        volume=float(f"{frame.scale**3 * feature.volume:.{_VOLUME_DIGITS}g}") if feature.is_volume_measured else None,
    )
