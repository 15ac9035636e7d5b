"""Split a mesh into shells, and orient each of them outwards whatever its winding in the file."""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.seams import match_edges
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.topology import EdgeTable, label_components

# The fraction of a shell's area that must share a winding for that winding to be deliberate.
_MIN_CONSISTENT_FRACTION = 0.95


@dataclass(frozen=True, eq=False)
class Shells:
    """The connected surfaces of a mesh with m triangles. Half-edges are numbered as in `EdgeTable`."""

    mesh: Mesh
    # `(3m,)`: the half-edge opposite each half-edge, across a crack too, or -1.
    twins: Array
    # `(m,)`: the shell of each triangle.
    labels: Array
    # `(m,)`: -1 for a triangle that must be reversed to face out of its shell, otherwise 1.
    signs: Array
    # For each shell: the volume that it encloses, its area, and its winding in the file, which is 1 for outwards, -1
    # for inwards and 0 for mixed.
    volumes: Array
    areas: Array
    windings: Array
    # The total area of the cracks. Infinite if the surface has a boundary that is not a crack.
    crack_area: float


def find_shells(mesh: Mesh, area_normals: Array, size: float) -> Shells:
    """Return the shells of `mesh`, which has the `(m, 3)` `area_normals` and the diagonal `size`."""
    twins = EdgeTable(mesh).twins
    starts, ends = mesh.faces.ravel(), np.roll(mesh.faces, -1, axis=1).ravel()
    half_edges = np.flatnonzero(twins > np.arange(len(twins), dtype=np.int32))
    is_reversed = starts[half_edges] == starts[twins[half_edges]]

    unpaired = np.flatnonzero(twins < 0)
    low, high = np.minimum(starts[unpaired], ends[unpaired]), np.maximum(starts[unpaired], ends[unpaired])
    keys = low.astype(np.int64) * len(mesh.vertices) + high
    _, edge_indices, face_counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_boundary = face_counts[edge_indices] == 1
    crack_area = 0.0
    if (face_counts % 2).any():
        first, last = mesh.vertices[starts[unpaired]], mesh.vertices[ends[unpaired]]
        # The faces of a non-manifold edge must not match each other.
        owners = np.where(is_boundary, unpaired // 3, -1 - edge_indices)
        matches, gaps = match_edges(first, last, owners, size)
        spans, is_odd = last - first, face_counts[edge_indices] % 2 == 1
        crack_area = float(gaps[is_odd] @ np.linalg.norm(spans[is_odd], axis=1)) / 2
        seams = np.flatnonzero(is_boundary & (matches >= 0) & is_boundary[matches])
        twins[unpaired[seams]] = unpaired[matches[seams]]
        half_edges = np.append(half_edges, unpaired[seams])
        is_reversed = np.append(is_reversed, np.einsum("ij,ij->i", spans[seams], spans[matches[seams]]) > 0)

    areas = np.sqrt(np.einsum("ij,ij->i", area_normals, area_normals))
    labels, signs = _orient_patches(half_edges // 3, twins[half_edges] // 3, is_reversed, areas)
    if not is_boundary.all():
        labels = _join_open_patches(labels, unpaired[~is_boundary] // 3, edge_indices[~is_boundary])

    shell_areas = np.bincount(labels, areas) + 1e-300
    corners = mesh.vertices[mesh.faces[:, 0]]
    # Each shell is measured from its own centre, which matters if it is open.
    centres = np.column_stack([np.bincount(labels, areas * column) for column in corners.T]) / shell_areas[:, None]
    volumes = np.bincount(labels, signs * np.einsum("ij,ij->i", corners - centres[labels], area_normals)) / 3
    signs[volumes[labels] < 0] *= -1
    balances = np.bincount(labels, signs * areas) / shell_areas
    windings = np.where(np.abs(balances) >= 2 * _MIN_CONSISTENT_FRACTION - 1, np.sign(balances), 0)
    return Shells(mesh, twins, labels, signs, np.abs(volumes), shell_areas, windings, crack_area)


def _orient_patches(first: Array, second: Array, is_reversed: Array, areas: Array) -> tuple[Array, Array]:
    """Label the components of the adjacent faces `first` and `second`, and return the signs that make each consistent.

    A component follows the winding of most of its area. One that is not orientable is unchanged.
    """
    labels = label_components(first, second, len(areas))
    if not is_reversed.any():
        return labels, np.ones(len(areas))
    # In the orientation double cover, nodes 2f and 2f + 1 are the two windings of face f.
    sources, targets = 2 * first, 2 * second + is_reversed
    sheets = label_components(np.append(sources, sources ^ 1), np.append(targets, targets ^ 1), 2 * len(areas))
    signs = np.where(sheets[0::2] <= sheets[1::2], 1.0, -1.0)
    return labels, np.where(np.bincount(labels, signs * areas)[labels] < 0, -signs, signs)


def _join_open_patches(labels: Array, face_indices: Array, edge_indices: Array) -> Array:
    """Merge the patches that end at a common non-manifold edge, as those of two bodies that share a face do."""
    patch_count = int(labels.max()) + 1
    keys, counts = np.unique(edge_indices * patch_count + labels[face_indices], return_counts=True)
    edges, patches = np.divmod(keys[counts % 2 == 1], patch_count)
    is_same_edge = edges[1:] == edges[:-1]
    return np.asarray(label_components(patches[1:][is_same_edge], patches[:-1][is_same_edge], patch_count)[labels])
