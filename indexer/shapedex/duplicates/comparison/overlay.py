"""Distances from one aligned mesh to another, at every vertex, every triangle and every sharp edge."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.duplicates.comparison.transform import SimilarityTransform

# Distances of probes beyond a sharp edge, as fractions of `Overlay.size`. Small offsets fit inside narrow openings,
# and large offsets exceed the sag of a curved surface.
_PROBE_OFFSETS = (5e-4, 2.5e-3, 0.01)


@dataclass(frozen=True, eq=False)
class Projection:
    """Points of the source and their nearest points on the target, in the target's coordinates."""

    points: Array
    source_triangles: Array
    nearest_points: Array
    target_triangles: Array

    @cached_property
    def distances(self) -> Array:
        return np.asarray(np.linalg.norm(self.nearest_points - self.points, axis=1))


@dataclass(frozen=True, eq=False)
class Overlay:
    """`source` aligned with `target` by `transform`. Lengths are in the target's units."""

    source: NormalizedMesh
    target: NormalizedMesh
    transform: SimilarityTransform
    # The distance below which two points coincide.
    tolerance: float
    # The reference length for relative thresholds. It is the same physical length in the reverse overlay.
    size: float

    def reverse(self) -> Overlay:
        scale = self.transform.scale
        return Overlay(self.target, self.source, self.transform.invert(), self.tolerance / scale, self.size / scale)

    @property
    def aligned_tolerance(self) -> float:
        """`tolerance`, plus an equal allowance for alignment error."""
        return 2 * self.tolerance

    @cached_property
    def source_normals(self) -> Array:
        return np.asarray(self.source.normals @ self.transform.rotation.T)

    @cached_property
    def samples(self) -> Projection:
        """Source points that are uniform by area."""
        return self._project_points(*self.source.samples)

    @cached_property
    def vertices(self) -> Projection:
        mesh = self.source.mesh
        triangles = np.zeros(len(mesh.vertices), np.int64)
        triangles[mesh.faces] = np.arange(len(mesh.faces))[:, None]
        return self._project_points(mesh.vertices, triangles)

    @cached_property
    def centroids(self) -> Projection:
        return self._project_points(self.source.centroids, np.arange(len(self.source.centroids)))

    @cached_property
    def probes(self) -> Projection:
        """The source's points just beyond each sharp edge of the target.

        A large source triangle can span a hole in the target while its vertices and centroid all lie on the target.
        Such a hole is bounded by sharp edges, so a probe falls inside it.
        """
        vertices, faces = self.target.mesh.vertices, self.target.mesh.faces
        triangles, corners = np.divmod(np.flatnonzero(self.target.facets.is_sharp), 3)
        starts, ends = vertices[faces[triangles, corners]], vertices[faces[triangles, (corners + 1) % 3]]
        outward_directions = normalize_vectors(np.cross(ends - starts, self.target.normals[triangles]))
        points = np.vstack([(starts + ends) / 2 + offset * self.size * outward_directions for offset in _PROBE_OFFSETS])
        return self._project_points(*self.source.bvh.find_nearest(self.transform.invert()(points)))

    def iterate_projections(self) -> Iterator[Projection]:
        """Yield projections lazily, cheapest first, so that a failed check skips the rest."""
        yield self.samples
        yield self.vertices
        yield self.centroids
        yield self.probes

    def is_within(self, max_distance: float) -> bool:
        return all((projection.distances <= max_distance).all() for projection in self.iterate_projections())

    def measure_vertex_distances(self) -> Array:
        """Return the distance from each source vertex to the nearest target vertex."""
        return self.target.find_nearest_vertices(self.transform(self.source.mesh.vertices))[0]

    def measure_cosines(self, projection: Projection) -> Array:
        """Return the unsigned cosine between the normals of each source triangle and its nearest target triangle."""
        normals = self.source_normals[projection.source_triangles], self.target.normals[projection.target_triangles]
        return np.asarray(np.minimum(np.abs(np.einsum("ij,ij->i", *normals)), 1))

    def measure_plane_distances(self, projection: Projection) -> Array:
        """Return the signed distance of each point from the plane of its nearest target triangle."""
        normals = self.target.normals[projection.target_triangles]
        return np.asarray(np.einsum("ij,ij->i", projection.points - projection.nearest_points, normals))

    def _project_points(self, source_points: Array, source_triangles: Array) -> Projection:
        points = self.transform(source_points)
        return Projection(points, source_triangles, *self.target.bvh.find_nearest(points))
