"""The holes of a mesh."""

import numpy as np
import pytest
import trimesh
from manifold3d import CrossSection, Manifold
from scipy.spatial import Delaunay

from cad.machine_parts import FEATURES, Part, convert_solid, create_box, create_cylinder, create_feature, list_errors
from shapedex.cad.measure import measure_mesh
from shapedex.geometry.conversion import to_mesh

PLATE = create_box(40, 30, 8)


def list_holes(mesh):
    """Return the rounded (diameter, depth, through) of each hole of a mesh, or of a solid in an oblique pose."""
    holes = measure_mesh(convert_solid(mesh, 0) if isinstance(mesh, Manifold) else mesh).holes
    return sorted(((round(hole.diameter, 1), round(hole.depth, 1), hole.through) for hole in holes), reverse=True)


@pytest.mark.parametrize("name", FEATURES)
def test_feature_at_any_resolution(name):
    for segments in (8, 12, 32, 200):
        cutter, holes = create_feature(name, 5, 8, segments)
        part = Part(PLATE - cutter, [40, 30, 8], holes)
        assert list_errors(part, measure_mesh(convert_solid(part.solid, segments))) == {}, segments


def test_position_is_the_midpoint_and_a_blind_axis_points_to_the_mouth():
    for low, high, height, direction in ((2, 9, 5, 1), (-1, 6, 3, -1)):
        (hole,) = measure_mesh(convert_solid(PLATE - create_cylinder(5, low, high, 24).translate((7, -3, 0)))).holes
        assert hole.position == pytest.approx([7, -3, height], abs=1e-4)
        assert hole.axis == pytest.approx([0, 0, direction], abs=1e-4)


@pytest.mark.parametrize(
    ("sides", "diameter", "floor", "is_hole"),
    [(5, 3, -1, False), (6, 3, -1, True), (6, 3, 1, False), (6, 6, -1, False), (7, 6, -1, True), (7, 6, 4, True)],
)
def test_polygons(sides, diameter, floor, is_hole):
    holes = list_holes(PLATE - create_cylinder(diameter, floor, 9, sides))
    assert [hole[0] for hole in holes] == [diameter] * is_hole


def test_a_thin_web_divides_two_coaxial_holes():
    seats = PLATE - create_cylinder(22, -1, 3.5, 32) - create_cylinder(22, 4.5, 9, 32)
    assert list_holes(seats) == [(22, 3.5, False)] * 2
    assert list_holes(seats - create_cylinder(18, -1, 9, 32)) == [(22, 3.5, False)] * 2 + [(18, 1, True)]


def test_notches_fillets_and_bosses_are_not_holes():
    drill = create_cylinder(8, -1, 9, 32)
    notched = PLATE - drill.translate((20, 0, 0)) - drill.translate((-17.5, 0, 0)).translate((-1, 0, 0))
    assert list_holes(notched + create_cylinder(6, 0, 20, 32)) == []
    corner_relief = PLATE - create_box(20, 20, 8).translate((10, 10, 0)) - drill
    assert list_holes(corner_relief) == []


@pytest.mark.parametrize("segments", [12, 15, 18, 32, 100])
@pytest.mark.parametrize("radius", [3, 10, 60])
def test_a_torus_has_no_hole(radius, segments):
    for phase in (0, 180 / segments):
        assert list_holes(CrossSection.circle(1, segments).rotate(phase).translate((radius, 0)).revolve(48)) == []


@pytest.mark.parametrize("segments", [8, 16, 64])
def test_a_washer_with_rounded_edges_has_a_hole(segments):
    profile = CrossSection.square((4, 1)).translate((10.4, 0)).offset(0.4, quality=segments)
    assert [hole[::2] for hole in list_holes(profile.revolve(48))] == [(20, True)]


def test_a_thin_cup_has_a_blind_hole():
    assert list_holes(create_cylinder(20, 0, 50, 24) - create_cylinder(19, 1, 51, 24)) == [(19, 49, False)]


def test_an_elbow_has_no_hole():
    profile = CrossSection.circle(5, 32) - CrossSection.circle(4, 32)
    assert list_holes(profile.translate((15, 0)).revolve(48, 90)) == []


def test_crossing_holes():
    block, drill = create_box(30, 30, 30), create_cylinder(10, -1, 31, 32)
    crossing = drill.translate((0, 0, -15)).rotate((0, 90, 0))
    assert list_holes(block - drill - crossing.translate((0, 0, 15))) == [(10, 30, True)] * 2
    # The larger bore parts the smaller hole into two walls.
    holes = list_holes(block - drill - crossing.scale((1, 0.4, 0.4)).translate((0, 0, 15)))
    assert holes == [(10, 30, True), (4, 10.2, True), (4, 10.2, True)]


def test_slits_and_grooves_do_not_divide_a_bore():
    tube = create_cylinder(20, 0, 20, 48) - create_cylinder(10, -1, 21, 48)
    assert list_holes(tube - create_cylinder(11, 5, 6, 48)) == [(10, 20, True)]
    slits = create_box(2.6, 30, 20).translate((0, 15, 0))
    collet = tube - slits - slits.rotate((0, 0, 120)) - slits.rotate((0, 0, 240)) + create_cylinder(20, -5, 0, 48)
    assert list_holes(collet) == [(10, 20, False)]


def test_a_blind_hole_with_a_flat():
    cutter = create_cylinder(5, 2, 9, 32) ^ create_box(10, 10, 10).translate((3, 0, 0))
    assert list_holes((PLATE - cutter).refine(3)) == [(5, 6, False)]


def test_the_gaps_of_a_grille_are_not_holes():
    rings = [create_cylinder(d + 2, 0, 2, 48) - create_cylinder(d, -1, 3, 48) for d in (10, 20, 30)]
    spokes = (create_box(31, 1, 2) + create_box(1, 31, 2)) - create_cylinder(11, -1, 3, 48)
    assert list_holes(rings[0] + rings[1] + rings[2] + spokes) == [(10, 2, True)]


def test_small_holes_in_a_large_sheet():
    drills = [create_cylinder(1, -1, 2, 32).translate((x, y, 0)) for x in range(-900, 901, 200) for y in (-400, 400)]
    assert list_holes(create_box(2000, 1000, 1) - sum(drills, Manifold())) == [(1, 1, True)] * 20


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise", [0, 0.005])
def test_an_unstructured_wall(seed, noise):
    """Its vertices are scattered on the cylinder, as a remesher or a scanner leaves them."""
    rng, count = np.random.default_rng(seed), 32
    grid = np.array(list(np.ndindex(count, 12)), float)
    grid += rng.uniform(-0.4, 0.4, grid.shape) * ((grid[:, 1:] > 0) & (grid[:, 1:] < 11))
    # Three periods are triangulated, and the middle one is kept.
    periods = np.concatenate([grid + np.array([shift, 0]) for shift in (-count, 0, count)])
    faces = Delaunay(periods).simplices
    centres = periods[faces, 0].mean(axis=1)
    faces = faces[(centres > 0.123) & (centres < count + 0.123)] % len(grid)
    angles, radii = grid[:, 0] * 2 * np.pi / count, 5 + rng.normal(0, noise, len(grid))
    wall = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), grid[:, 1]])
    outside = trimesh.creation.revolve([[5, 0], [9, 0], [9, 11], [5, 11]], sections=count)
    tube = trimesh.Trimesh(wall, faces[:, ::-1], process=False) + outside
    assert list_holes(to_mesh(tube)) == [(10, 11, True)]


def test_an_open_mesh_keeps_its_holes():
    mesh = convert_solid(PLATE - create_cylinder(5, -1, 9, 24))
    is_kept = mesh.vertices[mesh.faces, 0].min(axis=1) < 20
    assert list_holes(to_mesh((mesh.vertices, mesh.faces[is_kept]))) == [(5, 8, True)]
