"""Upright orientation: estimate the natural axes of a shape, and score their six directions as the up vector."""

import numpy as np

from shapedex.arrays import Array
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh, sample_surface
from shapedex.geometry.pose import compute_surface_moments
from shapedex.geometry.render import render_depth_maps
from shapedex.settings import import_isolated

# Rotations that map +x, −x, +y, −y, +z and −z to +y. The one for +z maps the CAD front direction, −y, to +z.
_UPRIGHT_ROTATIONS = np.array(
    [
        [[0, -1, 0], [1, 0, 0], [0, 0, 1]],
        [[0, 1, 0], [-1, 0, 0], [0, 0, 1]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    ],
    float,
)
# Prior for each of those directions, by the up axis of the format. Many files use the other convention.
_PRIOR_LOG_ODDS = {"y": np.array([0, 0, 3.0, 0, 1.2, 0]), "z": np.array([0, 0, 2.0, 0, 2.5, 0])}
# The coordinate axes are kept if their alignment cost exceeds the minimum by less than this.
_AXES_COST_TOLERANCE = 0.15
_NORMAL_SAMPLE_COUNT = 1000
_DEPTH_MAP_PIXELS = 48
# Normals count as parallel above the first absolute cosine, and as perpendicular below the second.
_PARALLEL_COSINE, _PERPENDICULAR_COSINE = 0.998, 0.1
# Depths, with the bounding box at 1, above which a pixel is near the ground plane and on it.
_CONTACT_DEPTH, _FLAT_BASE_DEPTH = 0.94, 0.995
_AXIS_CAMERAS = np.array([np.roll(np.eye(3), 2 - axis, axis=0) for axis in range(3)])


def get_default_upright(mesh: Mesh) -> Array:
    """Return the `(3, 3)` rotation that maps `mesh.up_axis` to +y."""
    return np.asarray(_UPRIGHT_ROTATIONS[2 * "xyz".index(mesh.up_axis)])


def rank_upright_candidates(mesh: Mesh) -> tuple[Array, Array]:
    """Return `(6, 3, 3)` candidate rotations of `mesh` to +y up, and their `(6,)` log odds, in descending order."""
    axes = find_natural_axes(mesh)
    log_odds = _PRIOR_LOG_ODDS[mesh.up_axis] if axes is None else np.zeros(6)
    axes = np.eye(3) if axes is None else axes
    log_odds = log_odds + _compute_upright_log_odds(Mesh(mesh.vertices @ axes.T, mesh.faces))
    order = np.argsort(-log_odds, kind="stable")
    return (_UPRIGHT_ROTATIONS @ axes)[order], log_odds[order]


def find_natural_axes(mesh: Mesh) -> Array | None:
    """Return the `(3, 3)` rotation whose rows best align with the normals and principal axes of `mesh`.

    Returns None if the coordinate axes are within `_AXES_COST_TOLERANCE` of that optimum.
    """
    centroid, covariance = compute_surface_moments(mesh)
    covariance /= np.trace(covariance)
    normals = sample_surface(mesh, _NORMAL_SAMPLE_COUNT)[1]
    normal_columns = np.ascontiguousarray(normals.T)
    candidates = []
    # Two initial frames: principal axes are degenerate for a cube, and an organic shape has no dominant normals.
    for axes in (np.linalg.eigh(covariance)[1].T, _find_dominant_normal_frame(normals[::4])):
        for degrees in [np.arange(-45, 45, 3)] * 2 + [np.linspace(-2, 2, 9)] * 2:
            frames = _build_axis_rotations(degrees) @ axes
            costs = _compute_alignment_costs(frames, normal_columns, covariance)
            axes = frames[costs.argmin()]
        candidates.append((costs.min(), axes))
    cost, axes = min(candidates, key=lambda pair: pair[0])
    if _compute_alignment_costs(np.eye(3)[None], normal_columns, covariance)[0] < cost + _AXES_COST_TOLERANCE:
        return None
    axes = axes[np.argsort(-np.diag(axes @ covariance @ axes.T))]
    # Orient each axis from the centroid to the farther extreme, so that the result is independent of the input pose.
    coordinates = mesh.vertices @ axes.T
    axes *= np.where(coordinates.max(axis=0) + coordinates.min(axis=0) < 2 * axes @ centroid, -1, 1)[:, None]
    return np.array([axes[0], axes[1], np.cross(axes[0], axes[1])])


def _find_dominant_normal_frame(normals: Array) -> Array:
    """Return an orthonormal frame from the most frequent normal and the most frequent one perpendicular to it."""
    cosines = np.abs(normals @ normals.T)
    support = (cosines > _PARALLEL_COSINE).sum(axis=1)
    first = support.argmax()
    second = (support * (cosines[first] < _PERPENDICULAR_COSINE)).argmax()
    return np.asarray(np.linalg.qr(normals[[first, second]].T, "complete")[0].T)


def _build_axis_rotations(degrees: Array) -> Array:
    """Return `(3n, 3, 3)` rotations by `(n,)` `degrees` about each coordinate axis."""
    about_z = np.tile(np.eye(3), (len(degrees), 1, 1))
    cosines, sines = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    about_z[:, :2, :2] = np.array([[cosines, -sines], [sines, cosines]]).transpose(2, 0, 1)
    return np.concatenate([np.roll(about_z, shift, axis=(1, 2)) for shift in range(3)])


@kernel
def _compute_alignment_costs(frames: Array, normals: Array, covariance: Array) -> Array:
    """Return a cost for each of `(k, 3, 3)` `frames`: low if it aligns with `(3, n)` `normals` and `covariance`."""
    costs = np.zeros(len(frames))
    for frame in range(len(frames)):
        for axis in frames[frame]:
            alignment = variance = 0.0
            for n in range(normals.shape[1]):
                squared_cosine = (axis[0] * normals[0, n] + axis[1] * normals[1, n] + axis[2] * normals[2, n]) ** 2
                alignment += 0.8 * squared_cosine * squared_cosine + 10 * max(squared_cosine - 0.98, 0)
            for i in range(3):
                for j in range(3):
                    variance += axis[i] * covariance[i, j] * axis[j]
            costs[frame] += 0.5 * np.log(np.sqrt(max(variance, 0)) + 0.025) - 4 * alignment / normals.shape[1]
    return costs


def _compute_upright_log_odds(mesh: Mesh) -> Array:
    """Return the `(6,)` log odds that +x, −x, +y, −y, +z and −z is up, from a linear model on depth maps.

    It favours a wide or flat support below the centroid, and asymmetry between top and bottom.
    """
    cv2 = import_isolated("cv2")  # Slow to import, and not needed to search stored shapes.

    def compute_hull(mask: Array) -> Array:
        return np.asarray(cv2.convexHull(np.argwhere(mask).astype(np.int32)) if mask.any() else [[[0, 0]]], np.int32)

    low, extents = mesh.vertices.min(axis=0), np.maximum(mesh.extents, 1e-3 * mesh.extents.max())
    unit_cube_mesh = Mesh((mesh.vertices - low - mesh.extents / 2) * (1.998 / extents), mesh.faces)
    centroid = (compute_surface_moments(mesh)[0] - low) / extents * _DEPTH_MAP_PIXELS - 0.5
    log_odds = []
    for camera, front, back in zip(
        _AXIS_CAMERAS, *render_depth_maps(unit_cube_mesh, _AXIS_CAMERAS, _DEPTH_MAP_PIXELS), strict=True
    ):
        silhouette = np.isfinite(front)
        pixel_count, hull_area = max(silhouette.sum(), 1), cv2.contourArea(compute_hull(silhouette)) + 1
        depth_sums = front[silhouette] + back[silhouette]
        axis_score = 2.3 * np.sqrt(np.abs(depth_sums).sum() / pixel_count) + 3.2 * silhouette.mean()
        for sign, underside in ((1, -back), (-1, front)):
            is_contact = underside > _CONTACT_DEPTH
            support_polygon = compute_hull(is_contact)
            support_score = np.sqrt(max(cv2.contourArea(support_polygon) - is_contact.sum(), 0) / hull_area)
            flatness_score = np.sqrt((underside > _FLAT_BASE_DEPTH).sum() / pixel_count)
            stability_score = np.tanh(
                cv2.pointPolygonTest(support_polygon, (camera[1] @ centroid, camera[0] @ centroid), True) / 3
            )
            log_odds.append(
                axis_score
                + 1.6 * (support_score + flatness_score)
                + 0.3 * (stability_score + sign * depth_sums.sum() / pixel_count)
            )
    return np.array(log_odds)
