import io
from dataclasses import replace

import numpy as np
import trimesh
from PIL import Image

from models import convert_mesh
from shapedex.geometry.render import render_range_images
from shapedex.geometry.thumbnail import THUMBNAIL_SIZE, render_thumbnail


def test_sphere_range_images_match_analytic_depth():
    images = render_range_images(convert_mesh(trimesh.creation.icosphere(5)), 64)
    pixel_centres = (np.arange(64) + 0.5) / 32 - 1
    radius = np.hypot(*np.meshgrid(pixel_centres, pixel_centres))
    assert images.shape == (42, 64, 64)
    is_inside = radius < 0.95
    assert np.abs(images[:, is_inside] - (159 + 96 * np.sqrt(1 - radius[is_inside] ** 2))).max() < 1.5
    assert not images[:, radius > 1].any()


def test_view_directions_are_uniformly_distributed():
    sphere = trimesh.creation.icosphere(2, 0.1).apply_translation([0.3, 0.5, 0.6])
    max_grey_levels = render_range_images(convert_mesh(sphere), 128).max(axis=(1, 2))
    depths = (max_grey_levels - 159.0) / 96 - 0.1
    # Over uniform directions, a point's depth has mean 0 and a third of its squared length as variance.
    assert abs(depths.mean()) < 0.02
    assert abs(depths.var() - 0.7 / 3) < 0.01


def test_thumbnail_orientation_follows_up_axis():
    tall_box = convert_mesh(trimesh.creation.box([1, 1, 8]))
    aspect_ratios = {}
    for up_axis in "yz":
        image = Image.open(io.BytesIO(render_thumbnail(replace(tall_box, up_axis=up_axis))))
        assert image.size == (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
        left, top, right, bottom = image.convert("RGBA").getchannel("A").getbbox()
        aspect_ratios[up_axis] = (bottom - top) / (right - left)
    assert aspect_ratios["y"] < 1 < 3 < aspect_ratios["z"]
