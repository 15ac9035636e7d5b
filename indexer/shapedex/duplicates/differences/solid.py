"""The material that a mesh bounds, whatever its winding and whether or not it is closed."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from shapedex.arrays import Array, normalize_vectors
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.proximity import TriangleBVH

# A ray starts this far from its triangle, in RMS radii, so that it misses that triangle and any coincident one.
SURFACE_OFFSET = 2e-5
# The vertices of an icosahedron, in an orientation in which no ray is parallel to a typical face.
_RAY_DIRECTIONS = (
    normalize_vectors(
        np.array([np.roll([0, a, b], shift) for a in (1, -1) for b in (1.618, -1.618) for shift in range(3)])
    )
    @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
)
# The winding number is 1 inside a solid, and tends to 0.5 behind a sheet.
_MIN_SOLID_WINDING, _MIN_SHEET_WINDING = 0.5, 0.2
# A mesh is a sheet if the median winding number just behind its surface is less than this.
_MIN_ENCLOSED_WINDING = 0.65
_SHEET_SAMPLE_COUNT = 100
_MAX_SEAM_WIDTH = 1e-4
# The windings of triangles are arbitrary if more than this fraction of the half-edges has no twin.
_MAX_UNPAIRED_FRACTION = 0.5


class Solid:
    """All coordinates are those of `shape`."""

    def __init__(self, shape: NormalizedMesh) -> None:
        self._shape = shape
        is_flipped = _find_flipped_triangles(shape)
        self._bvh = shape.bvh
        if is_flipped.any():
            faces = np.where(is_flipped[:, None], shape.mesh.faces[:, ::-1], shape.mesh.faces)
            self._bvh = TriangleBVH(Mesh(shape.mesh.vertices, faces))
        normals = np.where(is_flipped[:, None], -shape.normals, shape.normals)
        self._sign = 1 if np.einsum("ij,ij,i->", normals, shape.centroids, shape.areas) >= 0 else -1
        # `(m, 3)`: the outward unit normals.
        self.normals = self._sign * normals
        points, triangles = (array[:_SHEET_SAMPLE_COUNT] for array in shape.samples)
        windings = self._estimate_winding_numbers(points - SURFACE_OFFSET * self.normals[triangles])
        # Whether the mesh is an open surface that encloses no material.
        self.is_sheet = not shape.edges.is_closed and bool(np.median(windings) < _MIN_ENCLOSED_WINDING)

    @cached_property
    def is_open_edge(self) -> Array:
        """The `(3m,)` mask of half-edges at which the surface ends. Those of a triangle soup have a nearby twin."""
        mesh, is_open = self._shape.mesh, self._shape.edges.twins < 0
        triangles, corners = np.divmod(np.flatnonzero(is_open), 3)
        midpoints = mesh.vertices[mesh.faces[triangles, (corners + np.array([[0], [1]])) % 3]].mean(axis=0)
        is_open[is_open] = np.asarray(KDTree(midpoints).query(midpoints, 2)[0])[:, 1] > _MAX_SEAM_WIDTH
        return is_open

    def flip_sheet(self) -> None:
        """Put the material on the other side of the surface."""
        self._sign, self.normals = -self._sign, -self.normals

    def contains(self, points: Array) -> Array:
        """Return whether each of the `(n, 3)` `points` is in the material."""
        windings = self._estimate_winding_numbers(points)
        # One of several shells can be inside out.
        return windings > _MIN_SHEET_WINDING if self.is_sheet else np.abs(windings) > _MIN_SOLID_WINDING

    def _estimate_winding_numbers(self, points: Array) -> Array:
        """The generalised winding number is the mean signed crossing count of all rays. They agree if it is closed."""
        directions = _RAY_DIRECTIONS[:1] if self._shape.edges.is_closed else _RAY_DIRECTIONS
        counts = sum(self._bvh.count_crossings(points, np.broadcast_to(ray, points.shape).copy()) for ray in directions)
        return np.asarray(counts @ np.array([self._sign, -self._sign]) / len(directions))


def _find_flipped_triangles(shape: NormalizedMesh) -> Array:
    """Return the `(m,)` mask of triangles to reverse so that windings agree. A consistent mesh has none."""
    starts, twins = shape.mesh.faces.ravel(), shape.edges.twins
    is_consistent = (twins >= 0) & (starts != starts[twins])
    if is_consistent[twins >= 0].all() and (twins < 0).mean() <= _MAX_UNPAIRED_FRACTION:
        return np.zeros(len(shape.areas), bool)
    # A ray from the outer side of a triangle crosses the surface an even number of times.
    front_parities, back_parities = (
        shape.bvh.count_crossings(shape.centroids + SURFACE_OFFSET * normals, normals).sum(axis=1) % 2
        for normals in (shape.normals, -shape.normals)
    )
    labels = shape.edges.label_patches(is_consistent)
    return np.asarray((np.bincount(labels, shape.areas * (front_parities - back_parities)) > 0)[labels])
