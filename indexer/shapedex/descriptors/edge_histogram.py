"""A histogram of a machine part's sharp edges and the surfaces that meet at them, nearly invariant to aspect ratio."""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array, Arrays, normalize_vectors
from shapedex.constants import EDGE_METHOD
from shapedex.descriptors.base import GeometricDescriptor, declare_parameter
from shapedex.descriptors.patches import Creases, Patches, Segmentation, segment_mesh
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.pose import compute_surface_moments

_ANGLE_BIN_CENTRES = np.radians([-135, -90, -45, 45, 90, 135])
# The columns of `classify_patches` for whole cylinders, convex and concave.
_CYLINDER_TYPES = [1, 5]
# In bounding radii. A crease of this length counts half, and a much longer one counts once whatever its length.
_HALF_WEIGHT_LENGTH = 0.05
# Power normalisation, so that the presence of a kind of crease matters more than its count.
_COUNT_EXPONENT = 0.4

# Each range maps a measurement linearly to a membership from 0 to 1.
# Standard deviations of a patch's normals: above rounding noise, and above the noise of a tessellated cylinder.
_CURVED_RANGE = (0.02, 0.1)
_CONICAL_RANGE = (0.03, 0.15)
# The ratio of the two greatest standard deviations, which is 0.44 for half a cylinder and 1 for a whole one.
_CLOSED_RANGE = (0.45, 0.8)
_CONVEX_RANGE = (-0.5, 0.5)
_IRREGULAR_RANGE = (0.04, 0.08)
_CONFIDENT_RANGE = (0.85, 1.0)
# Of a library's mean confidence, which is about 0.05 if it has no machine parts.
_PREVALENT_RANGE = (0.1, 0.2)
# These keep the direction of a half-precision vector that is scaled by both.
_MIN_CONFIDENCE = 0.01
_MIN_CONFIDENCE_PRIOR = 0.02


@dataclass(frozen=True)
class EdgeHistogramDescriptor(GeometricDescriptor):
    """Count creases by angle, by straightness, and by the types of the patches on both sides.

    A value stores the `(types, types, bins)` `counts`, each surface type's `area_fractions`, the shape's principal
    `radii`, and the `confidence`.
    """

    name = EDGE_METHOD
    version = 1
    weight = 2.0
    dimensions = 96
    whitening = 0.1

    # In degrees. The default treats a 10-sided prism as a cylinder, and retains a 45° chamfer.
    crease_angle: float = declare_parameter(38.0, 5.0, 80.0)

    def compute(self, aligned: Mesh, model: Arrays) -> Arrays:
        segmentation = segment_mesh(aligned, np.radians(self.crease_angle))
        surface_types = classify_patches(segmentation.patches)
        area_fractions = segmentation.patches.area_fractions @ surface_types
        value = {
            "counts": count_creases(segmentation.creases, surface_types),
            "area_fractions": area_fractions,
            "radii": normalize_vectors(np.sqrt(np.abs(np.diag(compute_surface_moments(aligned)[1])))),
            "confidence": np.array(estimate_confidence(segmentation, area_fractions[_CYLINDER_TYPES].sum())),
        }
        return {name: array.astype(np.float16) for name, array in value.items()}

    def get_features(self, value: Arrays) -> Array:
        """The counts by a single surface type let parts match that share a surface but not its neighbours.

        The areas and radii order shapes that have the same creases, or none.
        """
        counts = value["counts"].astype(np.float32)
        blocks = (counts[np.triu_indices(len(counts))], counts.sum(axis=0) / 2, value["area_fractions"], value["radii"])
        features: Array = np.concatenate([block.ravel() for block in blocks])
        return normalize_vectors(features**_COUNT_EXPONENT)

    def get_confidence(self, value: Arrays) -> float:
        return max(float(value["confidence"]), _MIN_CONFIDENCE)

    def get_confidence_prior(self, mean_confidence: float) -> float:
        """Where machine parts are rare, most confident shapes are other objects, such as tables and bottles."""
        return float(np.interp(mean_confidence, _PREVALENT_RANGE, (_MIN_CONFIDENCE_PRIOR, 1)))


def classify_patches(patches: Patches) -> Array:
    """Return `(p, 9)` memberships with row sums of 1.

    The columns are plane; convex cylinder, partial cylinder, cone and doubly curved; and the same four, concave.
    The normals of a cylinder lie in a plane through the origin, and those of a cone in any other plane.
    """
    means = patches.mean_normals
    deviations, magnitudes = (
        np.sqrt(np.abs(np.linalg.eigvalsh(moments)))
        for moments in (patches.normal_moments - means[:, :, None] * means[:, None], patches.normal_moments)
    )
    curved = _to_membership(deviations[:, 2], _CURVED_RANGE)
    doubly_curved = _to_membership(deviations[:, 0], _CURVED_RANGE)
    conical = (1 - doubly_curved) * _to_membership(magnitudes[:, 0], _CONICAL_RANGE)
    cylindrical = 1 - doubly_curved - conical
    closed = _to_membership(deviations[:, 1] / np.maximum(deviations[:, 2], _CURVED_RANGE[0]), _CLOSED_RANGE)
    convex = _to_membership(patches.convexities, _CONVEX_RANGE)
    curved_types = curved * np.array([cylindrical * closed, cylindrical * (1 - closed), conical, doubly_curved])
    return np.vstack([1 - curved, curved_types * convex, curved_types * (1 - convex)]).T


def count_creases(creases: Creases, surface_types: Array) -> Array:
    """Return `(t, t, 12)` soft counts, symmetric in the `(p, t)` `surface_types`, by 6 angles × straight or round."""
    angle_bins = np.array(
        [np.interp(creases.angles, _ANGLE_BIN_CENTRES, row) for row in np.eye(len(_ANGLE_BIN_CENTRES))]
    )
    weights = creases.lengths / (creases.lengths + _HALF_WEIGHT_LENGTH) * angle_bins
    bins = np.vstack([weights * (1 - creases.direction_spreads), weights * creases.direction_spreads]).T
    first_types, second_types = surface_types[creases.patch_indices.T]
    counts = np.tensordot(first_types[:, :, None] * second_types[:, None], bins, axes=(0, 0))
    return np.asarray(counts + counts.transpose(1, 0, 2))


def estimate_confidence(segmentation: Segmentation, cylinder_fraction: float) -> float:
    """Return 1 for a closed solid with regular surfaces, and 0 for a freeform shape or a triangle soup.

    Whole cylinders are rare in other shapes, so their `cylinder_fraction` of the area compensates for imperfections.
    """
    patches = segmentation.patches
    regular_fraction = patches.area_fractions @ (1 - _to_membership(patches.slippage_residuals, _IRREGULAR_RANGE))
    evidence = regular_fraction * segmentation.manifold_fraction * segmentation.connected_fraction
    return float(_to_membership(evidence + cylinder_fraction, _CONFIDENT_RANGE))


def _to_membership(values: Array, value_range: tuple[float, float]) -> Array:
    return np.asarray(np.interp(values, value_range, (0, 1)))
