"""The dimensions of a mesh."""

import numpy as np
import pytest
import trimesh
from manifold3d import CrossSection, Manifold
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from cad.machine_parts import convert_solid, create_box, create_cylinder
from shapedex.cad.box_search import complete_frames, measure_sides
from shapedex.cad.measure import measure_mesh
from shapedex.geometry.conversion import to_mesh

SEEDS = range(4)


def measure_dimensions(mesh):
    return measure_mesh(mesh, with_holes=False).dimensions


def create_bracket(thickness, outer_radius):
    corner = CrossSection.square((100, 100)).translate((outer_radius, outer_radius)).offset(outer_radius, quality=32)
    inside = CrossSection.square((100, 100)).translate((thickness, thickness))
    return ((corner ^ CrossSection.square((40, 40))) - inside).extrude(20)


SOLIDS = {
    "cube": (create_box(10, 10, 10), [10, 10, 10]),
    "shim": (create_box(100, 60, 0.05), [100, 60, 0.05]),
    "wire": (create_cylinder(1, 0, 1000, 24), [1000, 1, 1]),
    "bracket": (create_bracket(4, 0), [40, 40, 20]),
    "bracket whose diagonal box is smaller": (create_bracket(2, 5), [40, 40, 20]),
    "Z-bracket": (
        sum(
            (create_box(30, 20, 2).translate(offset) for offset in [(-14, 0, 0), (14, 0, 28)]),
            create_box(2, 20, 30),
        ),
        [58, 30, 20],
    ),
    "thin cross": (create_box(40, 6, 1) + create_box(6, 40, 1), [40, 40, 1]),
    "crank": (
        create_box(60, 10, 4)
        + create_cylinder(8, 0, 30, 24).translate((25, 0, 0))
        + create_cylinder(8, -26, 4, 24).translate((-25, 0, 0)),
        [60, 56, 10],
    ),
    "collar with a protruding set screw": (
        create_cylinder(40, 0, 10, 64) + create_cylinder(6, 0, 23, 24).rotate((0, 90, 0)).translate((0, 0, 5)),
        [40, 40, 10],
    ),
    "chamfered square": (create_box(10, 10, 4) ^ create_box(12, 12, 4).rotate((0, 0, 45)), [10, 10, 4]),
    "wedge": (CrossSection([[(0, 0), (40, 0), (0, 30)]]).extrude(10), [40, 30, 10]),
    "hexagon": (create_cylinder(10, 0, 4, 6), [10, 5 * 3**0.5, 4]),
    "octagon": (create_cylinder(10, 0, 4, 8), [10, 10, 4]),
    "coarse cylinder": (create_cylinder(10, 0, 4, 12), [10, 10, 4]),
    "odd cylinder": (create_cylinder(10, 0, 10, 11), [10, 10, 10]),
    "shaft with a flat": (
        create_cylinder(10, 0, 30, 64) ^ create_box(20, 20, 30).translate((5.3, 0, 0)),
        [30, 10, 9.7],
    ),
    "short screw": (create_cylinder(3, 0, 1.6, 32) + create_cylinder(1.6, 0, 4.6, 32), [4.6, 3, 3]),
    "cone": (create_cylinder(10, 0, 20, 48, 0), [20, 10, 10]),
    "sphere": (Manifold.sphere(5, 64), [10, 10, 10]),
}


@pytest.mark.parametrize("name", SOLIDS)
def test_dimensions_are_nominal_in_any_pose(name):
    solid, expected = SOLIDS[name]
    for seed in (None, *SEEDS):
        assert measure_dimensions(convert_solid(solid, seed)) == pytest.approx(expected, rel=0.004)


def test_a_much_tighter_box_is_preferred_to_the_aligned_one():
    stairs = sum((create_box(4, 4, 5).translate((2 * step, 2 * step, 0)) for step in range(1, 20)), create_box(4, 4, 5))
    assert measure_dimensions(convert_solid(stairs, 0)) == pytest.approx([42 * 2**0.5, 4 * 2**0.5, 5], rel=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_flat_sheet_has_its_smallest_rectangle(seed):
    corners = Rotation.random(rng=seed).apply([[0, 0, 0], [4, 0, 0], [0, 3, 0]])
    assert measure_dimensions(to_mesh((corners, [[0, 1, 2]]))) == pytest.approx([4, 3, 0], abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_point_cloud_has_a_nearly_minimal_box_in_any_pose(seed):
    points = np.random.default_rng(seed).normal(size=(300, 3)) * [3, 2, 1]
    dimensions = measure_dimensions(to_mesh(points))
    assert np.prod(dimensions) < 1.02 * np.prod(trimesh.bounds.oriented_bounds(points)[1])
    assert measure_dimensions(to_mesh(Rotation.random(rng=seed).apply(points))) == pytest.approx(dimensions, rel=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_rotating_calipers_equal_a_search_of_the_hull_edges(seed):
    points = np.random.default_rng(seed).normal(size=(100, 3))
    edge_normals = ConvexHull(points[:, :2]).equations[:, :2]
    areas = [np.ptp(points[:, :2] @ [[x, -y], [y, x]], axis=0).prod() for x, y in edge_normals]
    sides = measure_sides(points, complete_frames(points, np.array([[0.0, 0, 1]])))[0]
    assert sides[0] * sides[1] == pytest.approx(min(areas))
