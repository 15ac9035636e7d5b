"""Segment a mesh into smooth patches and the creases between them, which approximate a CAD model's faces and edges."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh, compute_triangle_normals

# Bounds the cost on noisy meshes and triangle soups. The largest patches are kept.
_MAX_PATCHES = 400
# Smaller patches are slivers, whose normals are rounding noise.
_MIN_AREA_FRACTION = 1e-6
_EPSILON = 1e-30


@dataclass(frozen=True, eq=False)
class Patches:
    """`p` connected sets of triangles that no crease divides. Means are weighted by area."""

    # (p,)
    area_fractions: Array
    # (p, 3) and (p, 3, 3): the means of n and of n nᵀ, for the unit normal n.
    mean_normals: Array
    normal_moments: Array
    # (p,): from -1 if the patch is concave everywhere to 1 if it is convex everywhere.
    convexities: Array
    # (p,): see `_compute_slippage_residuals`.
    slippage_residuals: Array


@dataclass(frozen=True, eq=False)
class Creases:
    """`c` sets of edges: all the convex ones, or all the concave ones, between two patches."""

    # (c, 2)
    patch_indices: Array
    # (c,)
    lengths: Array
    # (c,): the mean angle between the normals on both sides, in radians. It is negative if concave.
    angles: Array
    # (c,): 0 if the edges are parallel, and 1 for a circle.
    direction_spreads: Array


@dataclass(frozen=True, eq=False)
class Segmentation:
    patches: Patches
    creases: Creases
    # The fraction of the total edge length at which exactly two triangles meet, with consistent windings.
    manifold_fraction: float
    # The area fraction of the largest set of triangles that such edges connect.
    connected_fraction: float


def segment_mesh(aligned: Mesh, crease_angle: float) -> Segmentation:
    """Split the pose-normalized mesh `aligned` at the edges where normals differ by at least `crease_angle` radians."""
    vertices, faces = aligned.vertices, aligned.faces
    normals = compute_triangle_normals(vertices, faces)
    centroids = (vertices[faces[:, 0]] + vertices[faces[:, 1]] + vertices[faces[:, 2]]) / 3
    areas = np.sqrt(np.einsum("ij,ij->i", normals, normals))
    # Pose normalization can mirror the mesh. The signed volume shows whether the normals point outwards.
    orientation = np.copysign(1, np.einsum("ij,ij->", centroids, normals))
    normals /= np.maximum(areas, _EPSILON)[:, None]

    starts, ends = faces.ravel().astype(np.int64), faces[:, [1, 2, 0]].ravel().astype(np.int64)
    keys = np.minimum(starts, ends) * len(vertices) + np.maximum(starts, ends)
    face_pairs, edges, manifold_fraction = _measure_edges(vertices, normals, starts, ends, keys, np.argsort(keys))
    directions, lengths, angles = edges[:, :3], edges[:, 3], edges[:, 4] * orientation
    is_smooth = np.abs(angles) < crease_angle

    labels = _label_components(face_pairs[is_smooth], len(faces))
    area_fractions = np.bincount(labels, areas) / areas.sum()
    body_labels = _label_components(labels[face_pairs[~is_smooth]], len(area_fractions))
    connected_fraction = float(np.bincount(body_labels, area_fractions).max())

    kept_labels = np.argsort(-area_fractions, kind="stable")[:_MAX_PATCHES]
    kept_labels = kept_labels[area_fractions[kept_labels] >= _MIN_AREA_FRACTION]
    index_by_label = np.full(len(area_fractions), -1, np.int64)
    index_by_label[kept_labels] = np.arange(len(kept_labels))
    patch_indices = index_by_label[labels]
    patch_pairs = patch_indices[face_pairs]
    is_kept = (patch_pairs[:, 0] >= 0) & (patch_pairs[:, 1] >= 0)

    is_interior, is_crease = is_kept & is_smooth, is_kept & ~is_smooth
    curvatures = (angles * lengths)[is_interior]
    signed, unsigned = (
        np.bincount(patch_pairs[is_interior, 0], values, len(kept_labels))
        for values in (curvatures, np.abs(curvatures))
    )
    rows = np.column_stack([normals, np.cross(centroids, normals), centroids, np.ones(len(faces))])
    moments = _average_outer_products(rows, areas, patch_indices, len(kept_labels))
    patches = Patches(
        area_fractions[kept_labels],
        moments[:, :3, 9],
        moments[:, :3, :3],
        signed / (unsigned + _EPSILON),
        _compute_slippage_residuals(moments),
    )
    creases = _group_creases(patch_pairs[is_crease], directions[is_crease], lengths[is_crease], angles[is_crease])
    return Segmentation(patches, creases, manifold_fraction, connected_fraction)


def _label_components(pairs: Array, node_count: int) -> Array:
    graph = sparse.coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), (node_count, node_count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def _group_creases(patch_pairs: Array, directions: Array, lengths: Array, angles: Array) -> Creases:
    keys = (np.sort(patch_pairs, axis=1) @ [_MAX_PATCHES, 1]) * 2 + (angles > 0)
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    total_lengths = np.bincount(groups, lengths)
    direction_moments = _average_outer_products(directions, lengths, groups, len(first_indices))
    return Creases(
        patch_pairs[first_indices],
        total_lengths,
        np.bincount(groups, lengths * angles) / (total_lengths + _EPSILON),
        np.clip(2 * (1 - np.square(direction_moments).sum(axis=(1, 2))), 0, 1),
    )


def _compute_slippage_residuals(moments: Array) -> Array:
    """Return the least root-mean-square normal velocity of each patch under a rigid motion of unit speed.

    It is 0 for a surface that slides along itself: a plane, an extrusion, a surface of revolution or a thread.
    `moments` are the `(p, 10, 10)` second moments of (n, x × n, x, 1) for the points x with normals n.
    """
    centres = moments[:, 6:9, 9]
    variances = np.trace(moments[:, 6:9, 6:9], axis1=1, axis2=2) - np.square(centres).sum(axis=1)
    # Maps (n, x × n) to (n, (x − centre) × n / radius).
    transforms = np.tile(np.eye(6), (len(moments), 1, 1))
    transforms[:, 3:, :3] = np.cross(centres[:, None], np.eye(3))
    transforms[:, 3:] /= np.sqrt(np.maximum(variances, _MIN_AREA_FRACTION))[:, None, None]
    return np.asarray(np.sqrt(np.abs(np.linalg.eigvalsh(transforms @ moments[:, :6, :6] @ transforms.mT)[:, 0])))


@kernel
def _measure_edges(
    vertices: Array, normals: Array, starts: Array, ends: Array, keys: Array, order: Array
) -> tuple[Array, Array, float]:
    """Pair the half-edges from `starts` to `ends`, which `order` sorts by their undirected `keys`.

    Returns the `(e, 2)` triangles of the manifold edges; `(e, 5)` rows of unit direction, length and signed angle
    between the `normals`; and those edges' fraction of the total length.
    """
    face_pairs, edges = np.empty((len(order) // 2, 2), np.int64), np.empty((len(order) // 2, 5))
    edge_count, run_start, manifold_length, total_length = 0, 0, 0.0, _EPSILON
    for run_end in range(1, len(order) + 1):
        first, last = order[run_start], order[run_end - 1]
        if run_end < len(order) and keys[order[run_end]] == keys[first]:
            continue
        run_length, run_start = run_end - run_start, run_end
        a, b, squared_length, sine, cosine = first // 3, last // 3, 0.0, 0.0, 0.0
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            offset = vertices[ends[first], axis] - vertices[starts[first], axis]
            squared_length += offset * offset
            sine += offset * (normals[a, i] * normals[b, j] - normals[a, j] * normals[b, i])
            cosine += normals[a, axis] * normals[b, axis]
        length = np.sqrt(squared_length) + _EPSILON
        total_length += run_length * length
        if run_length == 2 and starts[first] == ends[last]:
            for axis in range(3):
                edges[edge_count, axis] = (vertices[ends[first], axis] - vertices[starts[first], axis]) / length
            edges[edge_count, 3], edges[edge_count, 4] = length, np.arctan2(sine / length, cosine)
            face_pairs[edge_count, 0], face_pairs[edge_count, 1] = a, b
            edge_count, manifold_length = edge_count + 1, manifold_length + 2 * length
    return face_pairs[:edge_count], edges[:edge_count], manifold_length / total_length


def _average_outer_products(rows: Array, weights: Array, groups: Array, group_count: int) -> Array:
    """Return the weighted mean of r rᵀ over the `(n, d)` `rows` r of each group. The group -1 is ignored."""
    sums, total_weights = np.zeros((group_count, rows.shape[1], rows.shape[1])), np.full(group_count, _EPSILON)
    _sum_outer_products(np.ascontiguousarray(rows), np.ascontiguousarray(weights), groups, sums, total_weights)
    return np.asarray(sums / total_weights[:, None, None])


@kernel
def _sum_outer_products(rows: Array, weights: Array, groups: Array, sums: Array, total_weights: Array) -> None:
    for row in range(len(rows)):
        group = groups[row]
        if group >= 0:
            total_weights[group] += weights[row]
            for i in range(rows.shape[1]):
                factor = weights[row] * rows[row, i]
                for j in range(rows.shape[1]):
                    sums[group, i, j] += factor * rows[row, j]
