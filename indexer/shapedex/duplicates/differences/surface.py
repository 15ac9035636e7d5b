"""A posed mesh, and the test of whether its points lie on another within the error of their tessellations."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shapedex.arrays import Array
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.duplicates.comparison.tessellation import SAG_SAFETY_FACTOR
from shapedex.duplicates.comparison.transform import SimilarityTransform
from shapedex.duplicates.differences.axes import find_dominant_axes
from shapedex.duplicates.differences.solid import Solid
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.proximity import TriangleBVH

IDENTITY = SimilarityTransform(np.eye(3), np.zeros(3))

# Fractions of `Part.reference_length` and of `NormalizedMesh.size`.
_MIN_TOLERANCE, _MAX_SAG = 1e-4, 5e-3
# The features of a large part are no coarser than those of a small one, so tolerances stop growing at this size.
_MAX_REFERENCE_MILLIMETRES, _MIN_REFERENCE_FRACTION = 150, 0.1
_COPLANAR_COSINE, _PARALLEL_COSINE = 1 - 1e-6, 1 - 1e-5
# A facet is a true plane if its area exceeds that of every smoothly adjacent facet by this factor.
_PLANE_AREA_RATIO = 6
# Parallel facets whose sags differ by less than this fraction have the same tessellation, so their errors cancel
# except for this fraction.
_SAME_SAG_FRACTION = 0.2
# An offset is oblique to a triangle if its absolute cosine with the normal is less than this.
_MAX_OBLIQUE_COSINE = 0.9
# The triangles of a dense mesh are too small to repay a second BVH, or exact queries from afar.
_MIN_DENSE_FACE_COUNT, _DENSE_RELATIVE_ERROR = 100_000, 0.04
_SAMPLE_COUNT = 4000
# Below 1, small faces such as the walls of holes weigh more than their area.
_SAMPLE_WEIGHT_EXPONENT = 0.85
# The increments of the R2 low-discrepancy sequence.
_R2_STEPS = np.array([0.7548776662466927, 0.5698402909980532])


class WeightedSamples(NamedTuple):
    points: Array
    triangles: Array
    # `(n,)`: the area that each point represents.
    areas: Array

    @property
    def weights(self) -> Array:
        weights = self.areas**_SAMPLE_WEIGHT_EXPONENT
        return np.asarray(weights * self.areas.sum() / weights.sum())


class Part:
    """The data of a mesh that does not depend on its pose. All lengths are in the units of `shape`."""

    def __init__(self, shape: NormalizedMesh, millimetres_per_unit: float) -> None:
        self.shape, self.solid = shape, Solid(shape)
        max_length = max(_MAX_REFERENCE_MILLIMETRES / millimetres_per_unit, _MIN_REFERENCE_FRACTION * shape.size)
        self.reference_length = min(shape.size, max_length)
        # `(m,)`: the chordal error of each triangle's facet, and the maximum at any of its vertices.
        self.sags = _estimate_facet_sags(shape)
        vertex_sags = np.zeros(len(shape.mesh.vertices))
        np.maximum.at(vertex_sags, shape.mesh.faces.ravel(), np.repeat(self.sags, 3))
        self.neighbourhood_sags = vertex_sags[shape.mesh.faces].max(axis=1)
        self.tolerance = _MIN_TOLERANCE * self.reference_length + shape.rounding_error
        self.samples = _sample_patches(shape)
        self.is_dense = len(shape.areas) >= _MIN_DENSE_FACE_COUNT
        self.axes = find_dominant_axes(shape.normals, shape.areas)

    @cached_property
    def oriented_bvh(self) -> tuple[TriangleBVH, SimilarityTransform]:
        """A BVH, and the transform from its frame. On the part's axes, the boxes of long triangles overlap far less."""
        mesh = self.shape.mesh
        if np.allclose(self.axes, np.eye(3), atol=0.01) or self.is_dense:
            return self.shape.bvh, IDENTITY
        return TriangleBVH(Mesh(mesh.vertices @ self.axes.T, mesh.faces)), SimilarityTransform(self.axes.T, np.zeros(3))


@dataclass(frozen=True, eq=False)
class Surface:
    """`part`, mapped by `pose` to the frame in which it is compared. Arguments and results are in that frame."""

    part: Part
    pose: SimilarityTransform = IDENTITY
    # `(m,)`: from `measure_radial_offsets`.
    radial_offsets: Array | None = None

    @property
    def tolerance(self) -> float:
        return self.part.tolerance * self.pose.scale

    def get_normals(self, triangles: Array) -> Array:
        return np.asarray(self.part.solid.normals[triangles] @ self.pose.rotation.T)

    def find_nearest(self, points: Array, is_exact: bool = False) -> tuple[Array, Array]:
        bvh, frame = self.part.oriented_bvh
        pose = self.pose @ frame
        relative_error = _DENSE_RELATIVE_ERROR if self.part.is_dense and not is_exact else 0.0
        nearest_points, triangles = bvh.find_nearest(pose.invert()(points), relative_error)
        return pose(nearest_points), triangles

    def contains(self, points: Array) -> Array:
        return self.part.solid.contains(self.pose.invert()(points))


class Deviations(NamedTuple):
    """For n points of one surface, their relation to the nearest points of another."""

    # `(n, 3)`: from the nearest point to the point.
    offsets: Array
    distances: Array
    target_triangles: Array
    # The distance in front of the target triangle's plane.
    heights: Array
    # The cosine between the two triangles' outward normals.
    cosines: Array
    # The distance that rounding and tessellation explain.
    tolerances: Array
    # Whether the offset is oblique to the point's own triangle, as it is beside a cut.
    is_oblique: Array
    # Whether the distance and height are those between two cylinders, instead of between their facets.
    is_radial: Array

    @property
    def is_changed(self) -> Array:
        return self.distances > self.tolerances


def measure_deviations(
    source: Surface,
    target: Surface,
    points: Array,
    triangles: Array,
    noise: float = 0.0,
    nearest: tuple[Array, Array] | None = None,
) -> Deviations:
    """Measure the `(n, 3)` `points`, which lie on the `(n,)` `triangles` of `source`, against `target`.

    `noise` is an additional tolerance, except between parallel planes. `nearest` is `target.find_nearest(points)`, if
    it is known.
    """
    nearest_points, target_triangles = nearest or target.find_nearest(points)
    offsets = points - nearest_points
    distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    normals, target_normals = source.get_normals(triangles), target.get_normals(target_triangles)
    cosines = np.einsum("ij,ij->i", normals, target_normals)
    is_oblique = np.abs(np.einsum("ij,ij->i", offsets, normals)) < _MAX_OBLIQUE_COSINE * distances
    sides = (source, triangles), (target, target_triangles)
    source_sags, target_sags = (surface.pose.scale * surface.part.sags[indices] for surface, indices in sides)
    heights = np.einsum("ij,ij->i", offsets, target_normals)
    # A curved rim displaces the outline of a plane, but not the plane itself.
    is_exact = (source_sags == 0) & ~is_oblique, (target_sags == 0) & (np.abs(heights) > _PARALLEL_COSINE * distances)
    neighbourhood_sags = [
        surface.pose.scale * surface.part.neighbourhood_sags[indices] * ~mask
        for (surface, indices), mask in zip(sides, is_exact, strict=True)
    ]
    cancelled_sags = _SAME_SAG_FRACTION * np.maximum(source_sags, target_sags)
    is_cancelled = (
        (np.abs(cosines) > _PARALLEL_COSINE) & ~is_oblique & (np.abs(source_sags - target_sags) <= cancelled_sags)
    )
    errors = SAG_SAFETY_FACTOR * np.where(is_cancelled, cancelled_sags, np.maximum(*neighbourhood_sags))
    errors = np.maximum(errors, noise * ~(is_cancelled & (cancelled_sags == 0)))
    is_radial = np.zeros(len(points), bool)
    if source.radial_offsets is not None and target.radial_offsets is not None:
        radial_offsets = source.radial_offsets[triangles]
        is_radial = (radial_offsets * target.radial_offsets[target_triangles] < 0) & ~is_oblique
        heights[is_radial], distances[is_radial] = radial_offsets[is_radial], np.abs(radial_offsets[is_radial])
    tolerances = errors * ~is_radial + source.tolerance + target.tolerance
    return Deviations(offsets, distances, target_triangles, heights, cosines, tolerances, is_oblique, is_radial)


def measure_samples(source: Surface, target: Surface, count: int | None = None, noise: float = 0.0) -> Deviations:
    """Measure the first `count` samples of `source`, by default all, against `target`."""
    samples = source.part.samples
    return measure_deviations(source, target, source.pose(samples.points[:count]), samples.triangles[:count], noise)


def _estimate_facet_sags(shape: NormalizedMesh) -> Array:
    """A facet is a set of adjacent coplanar triangles. A plane beside a fillet or a shallow chamfer has no sag."""
    half_edges = np.flatnonzero(~shape.facets.is_sharp)
    triangles, neighbours = half_edges // 3, shape.edges.twins[half_edges] // 3
    is_coplanar = np.zeros(len(shape.edges.twins), bool)
    cosines = sum(column[triangles] * column[neighbours] for column in shape.normals.T)
    is_coplanar[half_edges] = np.abs(cosines) > _COPLANAR_COSINE
    labels = shape.edges.label_patches(is_coplanar)
    areas = np.bincount(labels, shape.areas)
    sags, neighbour_areas = np.zeros((2, len(areas)))
    np.maximum.at(sags, labels, shape.facets.sags.max(axis=1))
    is_between = labels[triangles] != labels[neighbours]
    np.maximum.at(neighbour_areas, labels[triangles[is_between]], areas[labels[neighbours[is_between]]])
    is_plane = (areas > _PLANE_AREA_RATIO * neighbour_areas) & (np.bincount(labels) > 1)
    return np.asarray(np.where(is_plane, 0, np.minimum(sags, _MAX_SAG * shape.size))[labels])


def _sample_patches(shape: NormalizedMesh) -> WeightedSamples:
    """Sample small smooth patches more densely, since they alone fix the pose of a nearly symmetric part.

    The samples are shuffled, so any prefix has the same distribution.
    """
    patch_areas = np.bincount(shape.patch_labels, shape.areas)
    patch_shares = sum(patch_areas**power / (patch_areas**power).sum() for power in (1, 0.5, 0.15))
    densities = (patch_shares / np.maximum(patch_areas, np.finfo(float).tiny))[shape.patch_labels]
    order = np.argsort(shape.patch_labels, kind="stable")
    cumulative_shares = np.cumsum((densities * shape.areas)[order])
    indices = np.random.default_rng(0).permutation(_SAMPLE_COUNT) + 0.5
    share = cumulative_shares[-1] / _SAMPLE_COUNT
    triangles = order[np.searchsorted(cumulative_shares, indices * share)]
    u, v = (indices[:, None] * _R2_STEPS % 1).T
    barycentric_weights = np.column_stack([1 - np.sqrt(u), np.sqrt(u) * v, np.sqrt(u) * (1 - v)])
    points = np.einsum("nc,ncd->nd", barycentric_weights, shape.mesh.vertices[shape.mesh.faces[triangles]])
    return WeightedSamples(points, triangles, share / densities[triangles])
