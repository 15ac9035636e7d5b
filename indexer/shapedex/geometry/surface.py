"""Proxy surfaces: the triangle meshes of bounded size from which descriptors and thumbnails are computed."""

from dataclasses import replace

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.mesh import Mesh, canonicalize_mesh, find_unique_rows

MAX_SURFACE_TRIANGLES = 300_000
_MAX_SURFELS = 12_000
# Cells along the longest extent, in the first pass of decimation and of point subsampling.
_DECIMATION_RESOLUTION = 512
_SUBSAMPLING_RESOLUTION = 256
_CELL_GROWTH_FACTOR = 1.25
# Surfel radius divided by the distance to the farthest of the nearest neighbours.
_SURFEL_RADIUS_RATIO = 0.65
_NEIGHBOUR_COUNT = 10
_HEXAGON_VERTICES = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(6) * np.pi / 3])
_HEXAGON_FACES = np.array([[0, 1, 2], [2, 3, 4], [4, 5, 0], [0, 2, 4]])


def build_proxy_surface(mesh: Mesh) -> Mesh:
    """Return surfels for a point cloud, a decimation above `MAX_SURFACE_TRIANGLES`, and otherwise `mesh` itself."""
    if not len(mesh.faces):
        return replace(_build_surfels(mesh.vertices), up_axis=mesh.up_axis)
    surface, resolution = mesh, _DECIMATION_RESOLUTION
    while len(surface.faces) > MAX_SURFACE_TRIANGLES:
        try:
            surface = _decimate_by_clustering(surface, mesh.extents.max() / resolution)
        except ParseError:
            # Every triangle collapsed, so keep the previous result.
            break
        resolution = int(resolution * np.clip(np.sqrt(MAX_SURFACE_TRIANGLES / len(surface.faces)), 0.5, 0.9))
    return mesh if surface is mesh else replace(surface, up_axis=mesh.up_axis)


def _cluster_points(points: Array, cell_width: float) -> tuple[Array, Array]:
    """Return the centroid of `points` in each occupied grid cell, and the cell index of each point."""
    cell_indices = find_unique_rows(np.floor((points - points.min(axis=0)) / cell_width).astype(np.float32))[1]
    sums = np.column_stack([np.bincount(cell_indices, column) for column in points.T])
    return sums / np.bincount(cell_indices)[:, None], cell_indices


def _decimate_by_clustering(mesh: Mesh, cell_width: float) -> Mesh:
    centroids, cell_indices = _cluster_points(mesh.vertices, cell_width)
    faces = cell_indices[mesh.faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    if not len(faces):
        raise ParseError("every triangle is smaller than a grid cell")
    return canonicalize_mesh(centroids, faces)


def _build_surfels(points: Array) -> Mesh:
    """Return a hexagon at each point, in the tangent plane of its neighbours and large enough to overlap theirs."""
    from scipy.spatial import KDTree

    cell_width = np.ptp(points, axis=0).max() / _SUBSAMPLING_RESOLUTION
    while len(points) > _MAX_SURFELS:
        # Grid subsampling also equalises the density, which in a scan falls with distance.
        points, cell_width = _cluster_points(points, cell_width)[0], cell_width * _CELL_GROWTH_FACTOR
    distances, indices = KDTree(points).query(points, min(_NEIGHBOUR_COUNT, len(points)))
    distances, neighbours = np.asarray(distances), np.asarray(indices, np.intp)
    offsets = points[neighbours] - points[neighbours].mean(axis=1, keepdims=True)
    tangents = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)[1][:, :, 1:]
    # The cap prevents huge surfels at outliers.
    radii = _SURFEL_RADIUS_RATIO * np.minimum(distances[:, -1], 2 * np.median(distances[:, -1]))
    corners = points[:, None] + radii[:, None, None] * (_HEXAGON_VERTICES @ tangents.transpose(0, 2, 1))
    faces = _HEXAGON_FACES + len(_HEXAGON_VERTICES) * np.arange(len(points))[:, None, None]
    return Mesh(corners.reshape(-1, 3), faces.reshape(-1, 3).astype(np.int32))
