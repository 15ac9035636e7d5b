"""Measure the volume of changed material by integrating its thickness along parallel rays."""

import numpy as np
from scipy.spatial import KDTree

from shapedex.arrays import Array, normalize_vectors
from shapedex.cad.rays import cast_rays
from shapedex.duplicates.differences.regions import Boundary
from shapedex.duplicates.differences.surface import Surface
from shapedex.geometry.render import build_camera

_GRID_SIZE = 80
# In the frame where the box is a cube, these rays are oblique to all of its faces and to a bore along any axis.
_DIRECTIONS = normalize_vectors(np.array([(x * 0.53, y * 0.61, 0.59) for x in (1, -1) for y in (1, -1)]))
_UP_DIRECTION = np.array([0.31, 0.12, 0.94])
# A ray through an opening of a mesh is unusable. This fraction of the rays may be.
_MAX_UNUSABLE_FRACTION = 0.01
# The box is enlarged by this factor, since it omits edges that taper below the tolerance.
_BOX_MARGIN = 1.2
_MIN_HIT_COUNT = 50


def measure_volume(
    surfaces: tuple[Surface, Surface], boundary: Boundary, cells: Array, centre: Array, axes: Array, size: Array
) -> float | None:
    """Return the volume that `cells` of `boundary` enclose, or None if the meshes are too open to define it.

    `centre`, `axes` and `size` are the box around the cells.
    """
    if any(surface.part.solid.is_sheet for surface in surfaces):
        return None
    is_added, tolerance = boundary.is_added[cells[0]], np.median(boundary.tolerances[cells])
    # The rows of `frame` span the enlarged box, whose diagonal is the width of the grid.
    box_axes = axes * (_BOX_MARGIN * size + 2 * tolerance)[:, None]
    for direction in _DIRECTIONS:
        frame = build_camera(direction, _UP_DIRECTION) @ box_axes * np.sqrt(3) / _GRID_SIZE
        origin = centre - _GRID_SIZE / 2 * frame.sum(axis=0)
        points, windings, is_usable = _trace_rays(surfaces, origin, frame)
        if len(np.unique(points[~is_usable, :2], axis=0)) <= _MAX_UNUSABLE_FRACTION * _GRID_SIZE**2:
            break
    else:
        return None
    starts = np.flatnonzero(is_usable & ((windings != 0) == (not is_added, is_added)).all(axis=1))
    lengths = points[starts + 1, 2] - points[starts, 2]
    ends = origin + points[[starts, starts + 1]] @ frame

    # A segment in the box can also belong to another difference, or be a gap between two tessellations.
    is_member = (np.abs((ends.mean(axis=0) - centre) @ np.linalg.inv(box_axes)) < 0.5).all(axis=1)
    radius = np.linalg.norm(box_axes) / 2
    candidates = np.flatnonzero(
        (boundary.is_added == is_added) & (np.linalg.norm(boundary.corners[:, 0] - centre, axis=1) < 2 * radius)
    )
    gaps, nearest = map(np.asarray, KDTree(boundary.corners[candidates].mean(axis=1)).query(ends))
    nearest = candidates[nearest]
    is_member &= (np.isin(nearest, cells) & (gaps < boundary.sizes[nearest] + 2 * tolerance)).any(axis=0)
    if is_member.sum() < _MIN_HIT_COUNT:
        return None
    return float(lengths[is_member].sum() * abs(np.linalg.det(frame)))


def _trace_rays(surfaces: tuple[Surface, Surface], origin: Array, frame: Array) -> tuple[Array, Array, Array]:
    """Cast rays along the last row of `frame`, and return their n crossings in order.

    The results are the `(n, 3)` coordinates in `frame`, the `(n, 2)` winding numbers in both surfaces after each
    crossing, and whether its ray leaves both surfaces as often as it enters them.
    """
    records = []
    for side, surface in enumerate(surfaces):
        mesh = surface.part.shape.mesh
        crossings = cast_rays((surface.pose(mesh.vertices) - origin) @ np.linalg.inv(frame), mesh.faces, _GRID_SIZE)
        steps = np.outer(np.where(surface.get_normals(crossings.faces) @ frame[2] < 0, 1, -1), np.eye(2)[side])
        records.append(np.column_stack([crossings.rays, crossings.depths, steps]))
    table = np.concatenate(records)
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    _, first_rows, rays = np.unique(table[:, 0], return_index=True, return_inverse=True)
    steps = table[:, 2:]
    windings = steps.cumsum(axis=0)
    windings -= (windings - steps)[first_rows][rays]
    is_usable = np.all([np.bincount(rays, column) == 0 for column in steps.T], axis=0)[rays]
    rows, columns = np.divmod(table[:, 0], 2**15)
    return np.column_stack([columns, rows, table[:, 1]]), windings, is_usable
