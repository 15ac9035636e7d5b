"""A centred mesh of unit RMS radius, with lazily computed data for comparison."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from shapedex.arrays import Array, normalize_vectors
from shapedex.duplicates.comparison.facets import Facets, measure_facets
from shapedex.duplicates.comparison.rounding import detect_decimal_step
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh, compute_triangle_areas, compute_triangle_normals
from shapedex.geometry.pose import compute_surface_moments
from shapedex.geometry.proximity import TriangleBVH
from shapedex.geometry.topology import EdgeTable

_SAMPLE_COUNT = 1500
# Keeps the logarithm of a flat shape's standard deviation finite and insensitive to noise.
_FINGERPRINT_STD_OFFSET = 0.01
# The displacement by single-precision arithmetic, relative to a vertex's distance from the file's origin.
_FLOAT32_DISPLACEMENT = 2e-7
# A coarser decimal grid is assumed to be nominal dimensions, not rounding. It is a fraction of the diameter, which is
# clamped to a multiple of `NormalizedMesh.size`.
_MAX_DECIMAL_STEP, _MAX_DIAMETER_TO_SIZE_RATIO = 2e-4, 2.5
_DECIMAL_STEP_VERTEX_COUNT = 2000
# Far from the origin, single-precision error could otherwise mask a feature. A fraction of `NormalizedMesh.size`.
_MAX_ROUNDING_ERROR = 4.5e-4
# Degenerate triangles are dropped only if the other triangles have this fraction of the area.
_MIN_NONDEGENERATE_AREA_FRACTION = 0.999
# A six-point triangle quadrature of degree 4. Each `(a, weight)` gives the three points with barycentric coordinates
# that are permutations of (a, a, 1 - 2a).
_QUADRATURE_RULE = ((0.445948490915965, 0.223381589678011), (0.091576213509771, 0.109951743655322))


class SurfaceSamples(NamedTuple):
    # `(n, 3)`
    points: Array
    # `(n,)`: the index of each point's triangle.
    triangles: Array


class NormalizedMesh:
    """`centre` and `rms_radius` are in file coordinates. All other lengths are multiples of `rms_radius`."""

    def __init__(self, mesh: Mesh) -> None:
        self.centre, covariance = compute_surface_moments(mesh)
        self.rms_radius = float(np.sqrt(np.trace(covariance)))
        self.mesh = Mesh((mesh.vertices - self.centre) / self.rms_radius, mesh.faces)
        # The principal axes are columns, in ascending order of standard deviation.
        variances, self.axes = np.linalg.eigh(covariance / self.rms_radius**2)
        self.axis_stds = np.sqrt(np.maximum(variances, 0))
        self.radii = np.sqrt(np.einsum("ij,ij->i", self.mesh.vertices, self.mesh.vertices))
        self.areas = compute_triangle_areas(self.mesh.vertices, mesh.faces)
        self.diameter = 2 * float(self.radii.max())
        # The reference length for tolerances. For a long thin part it is less than the diameter.
        self.size = min(self.diameter, float(np.sqrt(self.areas.sum())))
        self._file_vertices = mesh.vertices
        origin_distance = float(np.linalg.norm(self.centre)) / self.rms_radius
        self._float32_error = _FLOAT32_DISPLACEMENT * (origin_distance + self.diameter)

    def compute_fingerprint(self) -> list[float]:
        """Return five surface integrals that are invariant to rotation, reflection, scale and subdivision.

        They derive from the area, the two smaller standard deviations, the fourth moment and the skewness.
        """
        third_moment, fourth_moment = _compute_higher_moments(
            self.mesh.vertices, self.mesh.faces, self.areas / self.areas.sum()
        )
        minor_stds = self.axis_stds[:2] + _FINGERPRINT_STD_OFFSET
        log_terms = np.log([self.areas.sum(), *minor_stds, fourth_moment]) * [0.5, 1, 1, 0.5]
        return [*log_terms.tolist(), 0.5 * third_moment / fourth_moment**0.75]

    def drop_degenerate_triangles(self) -> NormalizedMesh:
        """Return the mesh without triangles whose width is rounding error, unless its surface is closed.

        Loading drops triangles of zero area, but after a rotation their rounded vertices are no longer collinear.
        """
        corners = self.mesh.vertices[self.mesh.faces]
        perimeters = sum(np.linalg.norm(corners[:, index] - corners[:, index - 1], axis=1) for index in range(3))
        is_valid = 4 * self.areas > self._float32_error * perimeters
        if (
            is_valid.all()
            or self.areas[is_valid].sum() < _MIN_NONDEGENERATE_AREA_FRACTION * self.areas.sum()
            or self.edges.is_closed
        ):
            return self
        vertex_ids, faces = np.unique(self.mesh.faces[is_valid], return_inverse=True)
        return NormalizedMesh(Mesh(self._file_vertices[vertex_ids], faces.reshape(-1, 3).astype(np.int32)))

    def find_nearest_vertices(self, points: Array, count: int = 1, max_distance: float = np.inf) -> tuple[Array, Array]:
        """Return the distances and indices of the `count` nearest vertices to each of the `(n, 3)` `points`.

        A distance above `max_distance` is returned as infinity.
        """
        distances, indices = self._vertex_tree.query(points, count, distance_upper_bound=max_distance)
        return np.asarray(distances), np.asarray(indices)

    @cached_property
    def bvh(self) -> TriangleBVH:
        return TriangleBVH(self.mesh)

    @cached_property
    def normals(self) -> Array:
        return normalize_vectors(compute_triangle_normals(self.mesh.vertices, self.mesh.faces))

    @cached_property
    def samples(self) -> SurfaceSamples:
        """Points that are uniform by area. They are shuffled, so any prefix is uniform too."""
        rng, cumulative_areas = np.random.default_rng(0), np.cumsum(self.areas)
        quantiles = (rng.permutation(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT
        triangles = np.searchsorted(cumulative_areas, quantiles * cumulative_areas[-1])
        barycentric_weights = rng.dirichlet(np.ones(3), _SAMPLE_COUNT)
        points = np.einsum("nc,ncd->nd", barycentric_weights, self.mesh.vertices[self.mesh.faces[triangles]])
        return SurfaceSamples(points, triangles)

    @cached_property
    def centroids(self) -> Array:
        vertices, faces = self.mesh.vertices, self.mesh.faces
        return np.asarray((vertices[faces[:, 0]] + vertices[faces[:, 1]] + vertices[faces[:, 2]]) / 3)

    @cached_property
    def _vertex_tree(self) -> KDTree:
        return KDTree(self.mesh.vertices, balanced_tree=False, compact_nodes=False)

    @cached_property
    def edges(self) -> EdgeTable:
        return EdgeTable(self.mesh)

    @cached_property
    def facets(self) -> Facets:
        return measure_facets(self.mesh, self.edges, self.normals)

    @cached_property
    def patch_labels(self) -> Array:
        """For each triangle, the label of its smooth patch. Patches are bounded by sharp edges."""
        return self.edges.label_patches(~self.facets.is_sharp)

    @cached_property
    def rounding_error(self) -> float:
        """The maximum displacement of a vertex by single precision, or by the decimal precision of a text format."""
        max_step = _MAX_DECIMAL_STEP * min(self.diameter, _MAX_DIAMETER_TO_SIZE_RATIO * self.size)
        vertices = subsample_rows(self._file_vertices, _DECIMAL_STEP_VERTEX_COUNT)
        step = detect_decimal_step(vertices, max_step * self.rms_radius)
        # Rounding moves a point by at most half the diagonal of a grid cell.
        error = max(self._float32_error, np.sqrt(0.75) * step / self.rms_radius)
        return float(min(error, _MAX_ROUNDING_ERROR * self.size))


def subsample_rows(array: Array, max_count: int) -> Array:
    """Return a view of at most `max_count` evenly spaced rows of `array`."""
    return array[:: len(array) // max_count + 1]


@kernel
def _compute_higher_moments(vertices: Array, faces: Array, face_weights: Array) -> tuple[float, float]:
    """Return ‖E[x‖x‖²]‖ and E[‖x‖⁴] over the surface. `face_weights` are the `(m,)` fractions of the area."""
    third_moment, fourth_moment, point = np.zeros(3), 0.0, np.empty(3)
    for face in range(len(faces)):
        for coordinate, weight in _QUADRATURE_RULE:
            for corner in range(3):
                for axis in range(3):
                    corner_sum = vertices[faces[face, 0], axis] + vertices[faces[face, 1], axis]
                    corner_sum += vertices[faces[face, 2], axis]
                    point[axis] = coordinate * corner_sum + (1 - 3 * coordinate) * vertices[faces[face, corner], axis]
                squared_norm = point[0] ** 2 + point[1] ** 2 + point[2] ** 2
                fourth_moment += face_weights[face] * weight * squared_norm**2
                for axis in range(3):
                    third_moment[axis] += face_weights[face] * weight * squared_norm * point[axis]
    return np.sqrt(third_moment[0] ** 2 + third_moment[1] ** 2 + third_moment[2] ** 2), fourth_moment
