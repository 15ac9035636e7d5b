"""The volume of the solid that the shells of a mesh bound.

The divergence theorem gives the exact volume of each shell. Rays then tell which shells are cavities, and estimate the
overlap between bodies, which that sum counts more than once.
"""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.box import Box
from shapedex.cad.rays import cast_rays
from shapedex.cad.shells import Shells

# Rays across the mesh. The finer grid is cast only if the coarse one finds an overlap, or misses too much.
_COARSE_RESOLUTION, _FINE_RESOLUTION = 48, 320
_MIN_COARSE_CROSSING_COUNT = 200
# The fraction of the volume that may be in doubt.
_MAX_RELATIVE_ERROR = 0.005
_MAX_LEAKING_FRACTION = 0.02
# A shell is a double-sided sheet if its volume is below this multiple of its area to the power of 1.5.
_MIN_RELATIVE_VOLUME = 1e-7
_MAX_SHEET_AREA_FRACTION = 0.05
# Rays are oblique to the box, so that none grazes the faces that are parallel to it.
_OBLIQUE_FRAME = np.linalg.qr(np.array([[0.9, 0.2, 0.41], [-0.33, 0.8, 0.29], [0.17, -0.37, 0.7]]))[0]


@dataclass(frozen=True, eq=False)
class Solid:
    # None if the surface is open, or does not say unambiguously what is inside.
    volume: float | None
    # Whether each shell is the wall of an internal void.
    is_cavity: Array


def measure_solid(shells: Shells, box: Box) -> Solid:
    """Return the volume of the union of the bodies, less their cavities."""
    is_sheet = shells.volumes <= _MIN_RELATIVE_VOLUME * shells.areas**1.5
    has_sheets = shells.areas[is_sheet].sum() > _MAX_SHEET_AREA_FRACTION * shells.areas.sum()
    if has_sheets or not np.isfinite(shells.crack_area) or not box.sides.all():
        return Solid(None, np.zeros(len(is_sheet), bool))
    solid, is_settled = _sample_solid(shells, box, _COARSE_RESOLUTION)
    if not is_settled:
        solid = _sample_solid(shells, box, _FINE_RESOLUTION)[0]
    # A crack omits a cone from the sum. Most of these cancel, which the tolerance of twice the error allows for.
    crack_volume = shells.crack_area * box.sides.max() / 6
    if solid.volume is None or crack_volume > 2 * _MAX_RELATIVE_ERROR * solid.volume:
        return Solid(None, solid.is_cavity)
    return solid


def _sample_solid(shells: Shells, box: Box, resolution: int) -> tuple[Solid, bool]:
    """Return the solid as `resolution`² rays see it, and whether more rays are unnecessary."""
    transform = (box.axes.T / box.sides) @ _OBLIQUE_FRAME * (resolution / 3**0.5)
    determinant = np.linalg.det(transform)
    vertices = shells.mesh.vertices @ transform
    crossings = cast_rays(vertices - [column.min() - 0.318 for column in vertices.T], shells.mesh.faces)
    labels = shells.labels[crossings.faces]
    # 1 where a ray enters a shell, and -1 where it leaves.
    steps = crossings.directions * shells.signs[crossings.faces] * np.sign(determinant)

    # A ray that leaves less often than it enters has passed through a crack, or a patch that is wound wrongly.
    ray_indices = np.cumsum(np.diff(crossings.rays, prepend=-1) != 0) - 1
    is_valid = (np.bincount(ray_indices, steps) == 0)[ray_indices]
    is_leaking = (~is_valid).sum() > _MAX_LEAKING_FRACTION * len(is_valid)
    labels, steps, depths = labels[is_valid], steps[is_valid], crossings.depths[is_valid]

    is_cavity, is_ambiguous = _find_cavities(shells, labels, steps)
    winding_numbers = np.cumsum(np.where(is_cavity[labels], -steps, steps))[:-1]
    segment_volumes = np.diff(depths) / abs(determinant)
    overlap = np.maximum(winding_numbers - 1, 0) @ segment_volumes
    inverted = np.maximum(-winding_numbers, 0) @ segment_volumes
    volume = float(np.where(is_cavity, -shells.volumes, shells.volumes).sum() - overlap)
    is_certain = not is_leaking and 2 * inverted + shells.volumes[is_ambiguous].sum() < _MAX_RELATIVE_ERROR * volume
    is_settled = len(steps) >= _MIN_COARSE_CROSSING_COUNT and overlap < 0.1 * _MAX_RELATIVE_ERROR * volume
    return Solid(volume if is_certain else None, is_cavity), bool(is_leaking or is_settled)


def _find_cavities(shells: Shells, labels: Array, steps: Array) -> tuple[Array, Array]:
    """Return masks of the shells that are cavities, and of those that could be a cavity or an embedded body.

    `labels` and `steps` give the shell of each crossing, and whether it enters (1) or leaves (-1) that shell.
    """
    shell_count, is_entering = len(shells.volumes), steps > 0
    # The number of other shells around each crossing, and the sum of their windings in the file.
    nesting_depths = np.cumsum(steps) - is_entering
    windings = shells.windings[labels]
    outer_windings = np.cumsum(steps * windings) - is_entering * windings
    min_depths = np.full(shell_count, np.inf)
    np.minimum.at(min_depths, labels, nesting_depths)
    is_missed = np.isinf(min_depths)
    is_enclosed = np.where(is_missed, 0, min_depths) % 2 == 1
    is_wound_as_parent = np.bincount(labels, windings * outer_windings, shell_count) > 0
    # A shell too small for the rays is classified by its winding alone.
    is_reversed = shells.windings * shells.windings[shells.volumes.argmax()] < 0
    is_cavity = np.where(is_missed, is_reversed, is_enclosed & ~is_wound_as_parent)
    return is_cavity, is_enclosed & is_wound_as_parent
