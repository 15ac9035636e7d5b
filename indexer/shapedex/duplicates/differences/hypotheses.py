"""Candidate poses from local correspondences, which stay valid however much of the part has changed elsewhere."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from shapedex.arrays import Array, normalize_vectors
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh, subsample_rows
from shapedex.duplicates.differences.surface import Part

# An edge between triangles that are closer to coplanar is an accident of triangulation.
_MIN_BEND_RADIANS = 0.02
_MAX_FIXED_EDGE_COUNT, _MAX_MOVING_EDGE_COUNT = 300_000, 3000
# For each kind of feature, the number that are matched, and the number of matches of each.
_QUERY_COUNT, _MATCH_COUNT = 90, 4
# Features at this distance are equally good matches.
_FEATURE_RESOLUTION = 1e-3
_FIXED_POINT_COUNT, _MOVING_PAIR_COUNT = 160, 200
_MIN_PAIR_DISTANCE = 0.3
# An edge's frame is determined up to the signs of its first two axes, and a point pair's up to a reflection.
_EDGE_SIGNS = np.array([[1, 1, 1], [-1, -1, 1], [1, -1, 1], [-1, 1, 1]])
_PAIR_SIGNS = _EDGE_SIGNS[[0, 2]]
# Poses are duplicates if their matrices and translations round to the same multiples of this.
_POSE_RESOLUTION = 4e-3
_EPSILON = 1e-12


class Poses(NamedTuple):
    # `(n, 3, 3)` orthogonal matrices and `(n, 3)` translations, which apply after the scale.
    rotations: Array
    translations: Array


class _Frames(NamedTuple):
    origins: Array
    # `(n, 3, 3)`: rows are the axes.
    axes: Array


class _Edges(NamedTuple):
    frames: _Frames
    lengths: Array
    is_sharp: Array
    # `(n, 2)`: the length and dihedral angle, which match if the edge is unchanged.
    local_features: Array
    # `(n, 5)`: the angle and the extents of the adjacent patches, which match in any tessellation.
    patch_features: Array


def propose_poses(moving: Part, fixed: Part, scale: float) -> Poses:
    """Return distinct poses, mirrored ones included, that map a feature of `moving`, times `scale`, onto `fixed`."""
    moving_edges = _describe_edges(moving.shape, scale, _MAX_MOVING_EDGE_COUNT)
    fixed_edges = _describe_edges(fixed.shape, 1, _MAX_FIXED_EDGE_COUNT)
    proposals = [_match_point_pairs(moving, fixed, scale)]
    sources, targets = np.arange(len(moving_edges.lengths)), np.arange(len(fixed_edges.lengths))
    for moving_features, fixed_features, moving_indices, fixed_indices in (
        (moving_edges.local_features, fixed_edges.local_features, sources, targets),
        (
            moving_edges.patch_features,
            fixed_edges.patch_features,
            sources[moving_edges.is_sharp],
            targets[fixed_edges.is_sharp],
        ),
    ):
        if len(moving_indices) and len(fixed_indices):
            rows, columns = _match_features(
                moving_features[moving_indices], fixed_features[fixed_indices], moving_edges.lengths[moving_indices]
            )
            frames = (
                _select(moving_edges.frames, moving_indices[rows]),
                _select(fixed_edges.frames, fixed_indices[columns]),
            )
            proposals.append(_superpose_frames(*frames, _EDGE_SIGNS))
    rotations, translations = (np.concatenate(arrays) for arrays in zip(*reversed(proposals), strict=True))
    keys = np.round(np.column_stack([rotations.reshape(-1, 9), translations]) / _POSE_RESOLUTION).astype(np.int64)
    distinct = np.sort(np.unique(keys, axis=0, return_index=True)[1])
    return Poses(rotations[distinct], translations[distinct])


def _select(frames: _Frames, indices: Array) -> _Frames:
    return _Frames(frames.origins[indices], frames.axes[indices])


def _build_frames(origins: Array, x_directions: Array, z_directions: Array) -> _Frames:
    x = normalize_vectors(x_directions)
    y = normalize_vectors(np.cross(z_directions, x))
    return _Frames(origins, np.stack([x, y, np.cross(x, y)], axis=1))


def _superpose_frames(moving: _Frames, fixed: _Frames, axis_signs: Array) -> Poses:
    rotations = np.einsum("nki,sk,nkj->nsij", fixed.axes, axis_signs, moving.axes)
    translations = fixed.origins[:, None] - np.einsum("nsij,nj->nsi", rotations, moving.origins)
    is_valid = np.abs(np.linalg.det(rotations)) > 0.5
    return Poses(rotations[is_valid], translations[is_valid])


def _describe_edges(shape: NormalizedMesh, scale: float, max_count: int) -> _Edges:
    """Describe up to `max_count` bent or boundary edges, independently of the windings."""
    faces, twins = shape.mesh.faces, shape.edges.twins
    half_edges = np.flatnonzero(twins < np.arange(len(twins)))
    opposites = np.where(twins[half_edges] < 0, half_edges, twins[half_edges])
    cosines = sum(column[half_edges // 3] * column[opposites // 3] for column in shape.normals.T)
    is_sharp = shape.facets.is_sharp[half_edges]
    is_bent = ~is_sharp & (np.abs(cosines) < np.cos(_MIN_BEND_RADIANS))
    selected = np.concatenate([subsample_rows(np.flatnonzero(mask), max_count // 2) for mask in (is_sharp, is_bent)])
    sides = np.stack([half_edges[selected], opposites[selected]])
    triangles, corners = np.divmod(sides, 3)
    starts, ends = (scale * shape.mesh.vertices[faces[triangles[0], (corners[0] + step) % 3]] for step in (0, 1))
    midpoints, lengths = (starts + ends) / 2, np.linalg.norm(ends - starts, axis=1)
    directions = normalize_vectors(ends - starts)
    to_apexes = scale * shape.mesh.vertices[faces[triangles, (corners + 2) % 3]] - midpoints
    wings = normalize_vectors(to_apexes - directions * (to_apexes * directions).sum(axis=2, keepdims=True))
    angles = np.arccos(np.clip((wings[0] * wings[1]).sum(axis=1), -1, 1))

    labels = shape.patch_labels
    patch_areas = np.bincount(labels, shape.areas) + _EPSILON
    patch_centres = np.column_stack([np.bincount(labels, shape.areas * column) for column in shape.centroids.T])
    patch_centres *= scale / patch_areas[:, None]
    patch_sizes = np.sort(np.log(scale**2 * patch_areas[labels[triangles]]) / 2, axis=0)
    centre_distances = np.sort(np.linalg.norm(patch_centres[labels[triangles]] - midpoints, axis=2), axis=0)
    return _Edges(
        _build_frames(midpoints, directions, wings.sum(axis=0)),
        lengths,
        is_sharp[selected],
        np.column_stack([np.log(lengths + _EPSILON), angles]),
        np.column_stack([angles, *patch_sizes, *centre_distances]),
    )


def _match_features(moving_features: Array, fixed_features: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the indices of matching rows. Unambiguous matches and long edges are preferred."""
    rng, match_count = np.random.default_rng(0), min(_MATCH_COUNT, len(fixed_features))
    # Jitter spreads the matches of a repeated feature over its instances.
    moving_features, fixed_features = (
        features + _FEATURE_RESOLUTION / 100 * rng.normal(size=features.shape)
        for features in (moving_features, fixed_features)
    )
    distances, indices = map(np.asarray, KDTree(fixed_features).query(moving_features, range(1, 2 * match_count + 2)))
    distances = np.minimum(distances, 1) + _FEATURE_RESOLUTION
    priorities = (lengths * distances[:, -1] / distances[:, 0], lengths / distances[:, 0], lengths)
    # Weighted sampling without replacement (Efraimidis and Spirakis 2006).
    keys = rng.exponential(size=len(lengths))
    rows = np.unique([np.argsort(keys / (priority + _EPSILON))[: _QUERY_COUNT // 3] for priority in priorities])
    return np.repeat(rows, match_count), indices[rows, :match_count].ravel()


def _match_point_pairs(moving: Part, fixed: Part, scale: float) -> Poses:
    """Match pairs of oriented points (Drost et al. 2010), for smooth shapes that share no edge."""

    def describe_pairs(part: Part, factor: float, starts: Array, ends: Array) -> tuple[Array, Array]:
        points, normals = factor * part.shape.samples.points, part.solid.normals[part.shape.samples.triangles]
        vectors = points[ends] - points[starts]
        lengths, directions = np.linalg.norm(vectors, axis=1), normalize_vectors(vectors)
        vector_pairs = (normals[starts], directions), (normals[ends], directions), (normals[starts], normals[ends])
        features = np.column_stack([2 * lengths, *(np.einsum("ij,ij->i", *pair) for pair in vector_pairs)])
        return np.stack([(points[starts] + points[ends]) / 2, directions, normals[starts]]), features

    fixed_pairs = np.nonzero(~np.eye(_FIXED_POINT_COUNT, dtype=bool))
    fixed_vectors, fixed_features = describe_pairs(fixed, 1, *fixed_pairs)
    moving_vectors, moving_features = describe_pairs(moving, scale, *np.arange(2 * _MOVING_PAIR_COUNT).reshape(2, -1))
    rows = np.flatnonzero(moving_features[:, 0] > 2 * _MIN_PAIR_DISTANCE * scale)
    tree = KDTree(fixed_features, balanced_tree=False, compact_nodes=False)
    columns = np.asarray(tree.query(moving_features[rows], 2)[1]).ravel()
    moving_frames = _build_frames(*moving_vectors[:, np.repeat(rows, 2)])
    return _superpose_frames(moving_frames, _build_frames(*fixed_vectors[:, columns]), _PAIR_SIGNS)
