"""PNG thumbnails of meshes."""

import io

import numpy as np
from PIL import Image

from shapedex.arrays import Array
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.render import build_camera, render_shaded_image
from shapedex.geometry.upright import get_default_upright

THUMBNAIL_SIZE = 256
_SUPERSAMPLING_FACTOR = 2
_CAMERA = build_camera(np.array([0.62, 0.45, 0.8]), np.array([0, 1, 0]))
_SURFACE_RGB = np.array([196, 213, 246])
# A palette image is small and fast to encode: 64 shades at each of 4 alpha levels. Index 0 is transparent.
_SHADE_COUNT = 64
_ALPHA_LEVELS = (255, 191, 128, 64)
_PALETTE = bytes(
    round(channel)
    for alpha in _ALPHA_LEVELS
    for shade in range(_SHADE_COUNT)
    for channel in (*(shade / (_SHADE_COUNT - 1) * _SURFACE_RGB), alpha * (shade > 0))
)


def render_thumbnail(mesh: Mesh, upright: Array | None = None) -> bytes:
    """Return a PNG three-quarter view of `mesh` on a transparent background.

    `upright` is the `(3, 3)` rotation to +y up. It defaults to the rotation for `mesh.up_axis`.
    """
    camera = _CAMERA @ (get_default_upright(mesh) if upright is None else upright)
    brightness = render_shaded_image(mesh, camera, _SUPERSAMPLING_FACTOR * THUMBNAIL_SIZE)
    image, buffer = Image.fromarray(_compute_palette_indices(brightness)), io.BytesIO()
    image.putpalette(_PALETTE, "RGBA")
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _compute_palette_indices(brightness: Array) -> Array:
    """Downsample `brightness` and quantise its shade and coverage to indices into `_PALETTE`."""
    premultiplied, coverage = (
        np.asarray(Image.fromarray(channel).reduce(_SUPERSAMPLING_FACTOR))
        for channel in (brightness, np.sign(brightness))
    )
    level_count = len(_ALPHA_LEVELS)
    # The factor maps a brightness of 1 to the last shade without overflowing into the next alpha level.
    shades = (premultiplied / np.maximum(coverage, 1 / level_count) * 62.9).astype(np.uint8) + 1
    alpha_indices = (level_count - level_count * coverage).astype(np.uint8)
    return np.where(coverage > 0, shades + _SHADE_COUNT * alpha_indices, 0).astype(np.uint8)
