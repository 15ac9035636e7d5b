"""A connected voxel graph of the outer surface of a mesh, for geodesic distances.

The edges of the mesh are unsuitable: many files are triangle soups, and generated shapes are overlapping parts.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.voxels import voxelize_surface

# The resolution is derived from the surface area, which is invariant to articulation.
_TARGET_AREA_VOXELS = 2000
_MIN_RESOLUTION, _MAX_RESOLUTION = 32, 80
# Half of the 26-neighbourhood, so that each edge is generated once.
_NEIGHBOUR_OFFSETS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])


@dataclass(frozen=True, eq=False)
class Shell:
    """`(n, 3)` voxel centres `points`, `(m, 2)` `edges` between adjacent voxels, and their `(m,)` `lengths`."""

    points: Array
    edges: Array
    lengths: Array

    def compute_landmark_distances(self, landmark_count: int) -> Array:
        """Return `(landmark_count, n)` geodesic distances from landmarks chosen by farthest-point sampling."""
        graph = _build_adjacency_matrix(self.edges, self.lengths, len(self.points))
        graph = (graph + graph.T).tocsr()
        distances = []
        min_distances = np.square(self.points - self.points.mean(axis=0)).sum(axis=1)
        for _ in range(landmark_count):
            distances.append(csgraph.dijkstra(graph, indices=[int(min_distances.argmax())])[0])
            min_distances = np.minimum(min_distances, distances[-1]) if len(distances) > 1 else distances[0]
        return np.array(distances)

    def label_level_components(self, levels: Array) -> Array:
        """Return `(n,)` labels of the connected components on which the `(n,)` integer `levels` are constant."""
        return _label_components(self.edges[levels[self.edges[:, 0]] == levels[self.edges[:, 1]]], len(self.points))


def build_outer_shell(aligned: Mesh) -> Shell:
    """Return the graph of exterior surface voxels of the pose-normalised mesh `aligned`.

    Disconnected components are joined at their closest points.
    """
    resolution = int(np.clip(2 * np.sqrt(_TARGET_AREA_VOXELS / aligned.area), _MIN_RESOLUTION, _MAX_RESOLUTION))
    grid = voxelize_surface(aligned, resolution)
    grid = np.pad(grid[ndimage.find_objects(grid)[0]], 1)
    regions = ndimage.label(grid == 0)[0]
    is_exterior = regions == regions[0, 0, 0]
    voxels = np.argwhere(ndimage.binary_dilation(is_exterior) & ~is_exterior)

    point_indices = np.full(grid.shape, -1, np.int32)
    point_indices[*voxels.T] = np.arange(len(voxels))
    strides = np.array(point_indices.strides) // point_indices.itemsize
    neighbours = point_indices.ravel()[(voxels @ strides)[:, None] + _NEIGHBOUR_OFFSETS @ strides]
    sources, offset_indices = np.nonzero(neighbours >= 0)
    edges = np.column_stack([sources, neighbours[sources, offset_indices]])

    points = voxels.astype(np.float64)
    edges = np.concatenate([edges, _find_bridge_edges(points, _label_components(edges, len(points)))])
    return Shell(points, edges, np.sqrt(np.square(points[edges[:, 0]] - points[edges[:, 1]]) @ np.ones(3)))


def _build_adjacency_matrix(edges: Array, lengths: Array, point_count: int) -> sparse.csr_array[np.float64]:
    return sparse.csr_array((lengths, (edges[:, 0], edges[:, 1])), (point_count, point_count))


def _label_components(edges: Array, point_count: int) -> Array:
    return np.asarray(
        csgraph.connected_components(_build_adjacency_matrix(edges, np.ones(len(edges)), point_count), directed=False)[
            1
        ]
    )


@kernel
def _find_bridge_edges(points: Array, labels: Array) -> Array:
    """Return the `(k - 1, 2)` edges of a minimum spanning tree over `k` labelled components (Prim's algorithm)."""
    bridges = np.empty((labels.max(), 2), np.int64)
    min_squared, nearest_sources = np.full(len(points), np.inf), np.zeros(len(points), np.int64)
    remaining = np.arange(len(points))
    label = np.bincount(labels).argmax()
    for bridge in range(len(bridges)):
        added, remaining = remaining[labels[remaining] == label], remaining[labels[remaining] != label]
        for target in remaining:
            for source in added:
                squared = 0.0
                for axis in range(3):
                    squared += (points[target, axis] - points[source, axis]) ** 2
                if squared < min_squared[target]:
                    min_squared[target], nearest_sources[target] = squared, source
        nearest_target = remaining[min_squared[remaining].argmin()]
        bridges[bridge, 0], bridges[bridge, 1] = nearest_sources[nearest_target], nearest_target
        label = labels[nearest_target]
    return bridges
