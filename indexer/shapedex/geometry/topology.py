"""The edges of a mesh, and the topological invariants that follow from them."""

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh


class EdgeTable:
    """Half-edge `3 * face + corner` runs from that corner of the face to the next."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        starts, ends = mesh.faces.ravel(), np.roll(mesh.faces, -1, axis=1).ravel()
        keys = np.minimum(starts, ends).astype(np.int64) * len(mesh.vertices) + np.maximum(starts, ends)
        order = np.argsort(keys)
        offsets = np.flatnonzero(np.diff(keys[order], prepend=-1))
        face_counts = np.diff(offsets, append=len(keys))
        paired = offsets[face_counts == 2]
        # The opposite of each half-edge, or -1 on a boundary or non-manifold edge.
        self.twins = np.full(len(keys), -1, np.int32)
        self.twins[order[paired]], self.twins[order[paired + 1]] = order[paired + 1], order[paired]
        unpaired = order[offsets[face_counts != 2]]
        # The `(n, 2)` vertices of each boundary or non-manifold edge.
        self.unpaired_edges = np.column_stack([starts[unpaired], ends[unpaired]])
        self.is_closed = bool((face_counts % 2 == 0).all())
        self.is_closed_manifold = not len(unpaired)
        self.euler_characteristic = len(mesh.vertices) - len(offsets) + len(mesh.faces)

    def label_patches(self, is_connecting: Array) -> Array:
        """Return `(m,)` labels of the triangles, connected across half-edges in the `(3m,)` mask `is_connecting`."""
        half_edges = np.flatnonzero(is_connecting & (self.twins >= 0))
        return label_components(half_edges // 3, self.twins[half_edges] // 3, len(self._mesh.faces))

    def count_components(self) -> int:
        return int(self.label_patches(self.twins >= 0).max()) + 1


def has_topology_mismatch(first: EdgeTable, second: EdgeTable) -> bool:
    """Whether both meshes are closed manifolds, and they differ in genus or in their number of shells."""
    return (first.is_closed_manifold and second.is_closed_manifold) and (
        first.euler_characteristic != second.euler_characteristic
        or first.count_components() != second.count_components()
    )


def label_components(sources: Array, targets: Array, node_count: int) -> Array:
    """Return `(node_count,)` labels of the components of an undirected graph, numbered by their lowest node."""
    labels = np.arange(node_count, dtype=np.int32)
    _merge_components(sources.astype(np.int32), targets.astype(np.int32), labels)
    return labels


@kernel
def _merge_components(sources: Array, targets: Array, parents: Array) -> None:
    """Union-find with path halving, which spares a query the import of SciPy. `parents` becomes the labels."""
    for edge in range(len(sources)):
        first, second = sources[edge], targets[edge]
        while parents[first] != first:
            parents[first] = parents[parents[first]]
            first = parents[first]
        while parents[second] != second:
            parents[second] = parents[parents[second]]
            second = parents[second]
        if first < second:
            parents[second] = first
        else:
            parents[first] = second
    label_count = 0
    for node in range(len(parents)):
        # A parent precedes its children, so it already holds its label.
        if parents[node] == node:
            parents[node] = label_count
            label_count += 1
        else:
            parents[node] = parents[parents[node]]
