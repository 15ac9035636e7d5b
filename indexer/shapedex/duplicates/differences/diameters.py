"""Find bores and shafts whose diameter changed by less than the chordal error of their facets."""

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.cylinders import FREE_AXIS, UNKNOWN_COUNT, Cylinder, fit_cylinder
from shapedex.duplicates.differences.surface import Part, Surface, measure_samples

# Two patches correspond if this fraction of the first's samples is nearest to the second.
_MIN_MATCHED_FRACTION = 0.3
# The radius of a shorter arc is ill-conditioned. A half cylinder's mean normal has a length of 2 / π.
_MAX_MEAN_NORMAL_LENGTH = 0.7
_MIN_VERTEX_COUNT = 10
# A change of radius must exceed each fit's residual by this factor.
_MIN_RESIDUAL_RATIO = 4
# A change of more than this fraction of the radius is evident from the facets.
_MAX_RELATIVE_OFFSET = 0.06
_MIN_AXIS_COSINE = 0.9999
# The maximum absolute cosine between a cylinder's axis and the normal of its facet.
_MAX_AXIAL_COSINE = 0.03


def measure_radial_offsets(first: Surface, second: Surface) -> tuple[Array, Array]:
    """For each triangle of each surface, return the height of its true cylinder above the other's, or else 0.

    Vertices lie on the true cylinder, so a fit to them does not depend on the tessellation.
    """
    first_labels, second_labels = _label_curved_patches(first.part), _label_curved_patches(second.part)
    first_offsets, second_offsets = np.zeros(len(first_labels)), np.zeros(len(second_labels))
    deviations, triangles = measure_samples(first, second), first.part.samples.triangles
    is_candidate = (first.part.sags[triangles] > 0) & (deviations.cosines > 0)
    is_candidate &= deviations.distances > (first.tolerance + second.tolerance) / 2
    pairs = np.column_stack([first_labels[triangles], second_labels[deviations.target_triangles]])
    pairs, counts = np.unique(pairs[is_candidate], axis=0, return_counts=True)
    is_matched = counts > _MIN_MATCHED_FRACTION * np.bincount(first_labels[triangles])[pairs[:, 0]]
    for first_label, second_label in pairs[is_matched]:
        patches = (
            _drop_fillets(first, first_labels == first_label),
            _drop_fillets(second, second_labels == second_label),
        )
        if offset := _measure_radial_offset(first, second, *patches):
            first_offsets[patches[0]], second_offsets[patches[1]] = offset, -offset
    return first_offsets, second_offsets


def _label_curved_patches(part: Part) -> Array:
    """Label smooth patches, divided at their planes. Fillets can join all faces of a tube into one smooth patch."""
    is_curved, edges = np.repeat(part.sags > 0, 3), part.shape.edges
    return edges.label_patches(~part.shape.facets.is_sharp & is_curved & is_curved[edges.twins])


def _drop_fillets(surface: Surface, is_in_patch: Array) -> Array:
    """Return the indices of the patch's triangles that are parallel to its axis, which is an eigenvector."""
    triangles = np.flatnonzero(is_in_patch)
    normals, areas = surface.get_normals(triangles), surface.part.shape.areas[triangles]
    is_parallel = np.abs(normals @ np.linalg.eigh((normals.T * areas) @ normals)[1]) < _MAX_AXIAL_COSINE
    return np.asarray(triangles[is_parallel[:, (areas @ is_parallel).argmax()]])


def _measure_radial_offset(first: Surface, second: Surface, first_patch: Array, second_patch: Array) -> float:
    """Return 0 unless the patches are coaxial cylinders of slightly different radii."""
    if not ((first_fit := _fit_patch(first, first_patch)) and (second_fit := _fit_patch(second, second_patch))):
        return 0.0
    offset = first_fit.radius - second_fit.radius
    error = max(
        first.tolerance + second.tolerance,
        _MIN_RESIDUAL_RATIO * max(fit.residual * fit.radius for fit in (first_fit, second_fit)),
        np.linalg.norm(np.cross(np.subtract(first_fit.centre, second_fit.centre), first_fit.axis)),
    )
    is_parallel = abs(np.dot(first_fit.axis, second_fit.axis)) > _MIN_AXIS_COSINE
    if not (is_parallel and error < abs(offset) < _MAX_RELATIVE_OFFSET * first_fit.radius):
        return 0.0
    radial_vectors = first.pose(first.part.shape.centroids[first_patch]) - first_fit.centre
    is_shaft = (radial_vectors * first.get_normals(first_patch)).sum() > 0
    return offset if is_shaft else -offset


def _fit_patch(surface: Surface, triangles: Array) -> Cylinder | None:
    shape, normals = surface.part.shape, surface.get_normals(triangles)
    points = surface.pose(shape.mesh.vertices[np.unique(shape.mesh.faces[triangles])])
    weights = shape.areas[triangles] / shape.areas[triangles].sum()
    if len(points) < _MIN_VERTEX_COUNT or np.linalg.norm(weights @ normals) > _MAX_MEAN_NORMAL_LENGTH:
        return None
    axis = np.linalg.eigh((normals.T * weights) @ normals)[1][:, 0]
    samples = np.column_stack([points, np.ones(len(points))])
    return fit_cylinder(samples, len(points), tuple(axis), FREE_AXIS, np.empty((UNKNOWN_COUNT, UNKNOWN_COUNT + 1)))
