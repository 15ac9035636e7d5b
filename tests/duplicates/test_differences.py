import io
from copy import replace

import numpy as np
import pytest
import trimesh
from manifold3d import CrossSection, JoinType
from PIL import Image

from duplicates.part_pairs import convert_to_mesh, create_base, create_box, create_cylinder, rotate_mesh
from duplicates.revisions import apply_edit, create_text, list_expected_differences
from shapedex import InvalidRequestError, Mesh
from shapedex.constants import COMPARISON_MESH_MARKER
from shapedex.duplicates.differences.colours import KIND_COLOURS
from shapedex.duplicates.pair_comparison import render_comparison
from shapedex.geometry.proximity import TriangleBVH


def compare_meshes(first, second, **options):
    return render_comparison(first, second, **options).comparison


def create_drill(diameter, x, y, segment_count=24):
    return create_cylinder(diameter / 2, 50, segment_count).translate((x, y, 0))


# It has no symmetry, so every edit has one right position.
PLATE = create_box(200, 100, 4) + create_box(10, 20, 30).translate((60, -30, 15))


def move_randomly(solid, seed=0):
    return rotate_mesh(convert_to_mesh(solid), np.random.default_rng(seed))


def assert_differences(comparison, *expected):
    """`expected` has the kind, position and size of each difference, in order."""
    assert [(item.kind, item.position, item.size) for item in comparison.differences] == [
        (kind, pytest.approx(position, abs=0.05), pytest.approx(size, abs=0.05)) for kind, position, size in expected
    ]


def test_crossing_counts_give_the_winding_number():
    box, rng = convert_to_mesh(create_box(2, 2, 2)), np.random.default_rng(0)
    points = rng.uniform(-2, 2, (300, 3))
    counts = TriangleBVH(box).count_crossings(points, rng.normal(size=points.shape))
    assert (counts[:, 0] - counts[:, 1]).tolist() == (np.abs(points).max(axis=1) < 1).tolist()


def test_each_feature_is_one_difference_and_the_largest_is_first():
    first = PLATE - create_drill(5, -50, 20) - create_drill(6, -50, -20)
    second = PLATE - create_drill(5.5, -50, 20, 40) - create_drill(5, -20, -20) - create_drill(1, 80, 30)
    second += create_text(1, 0.5).translate((0, 20, 2)) + create_box(40, 100, 4).translate((-110, 0, 0))
    moved = move_randomly(second)
    comparison = compare_meshes(convert_to_mesh(first), moved)
    assert_differences(
        comparison,
        ("added", (-115, 0, 0), (30, 100, 4)),
        ("added", (-50, -20, 0), (6, 6, 4)),
        ("removed", (-20, -20, 0), (5, 5, 4)),
        ("added", (0, 20, 2.25), (22, 7, 0.5)),
        ("removed", (-50, 20, 0), (5.5, 5.5, 4)),
        ("removed", (80, 30, 0), (1, 1, 4)),
    )
    assert (comparison.differences[0].volume, comparison.differences[0].depth) == pytest.approx((12000, 30), rel=0.01)
    restored = trimesh.transform_points(moved.vertices, comparison.transform)
    assert restored == pytest.approx(convert_to_mesh(second).vertices, abs=0.01)


@pytest.mark.parametrize(("seed", "edit"), list(enumerate(["chamfer", "cut"])))
def test_seeded_edit_equals_the_boolean_difference(seed, edit):
    part = create_base("bracket", seed, 16)
    first, second = apply_edit(part, convert_to_mesh(part), edit, seed)
    [expected] = list_expected_differences(first, second, edit)
    comparison = compare_meshes(convert_to_mesh(first), move_randomly(second, seed))
    assert_differences(comparison, (expected.kind, *expected.measure_box(comparison.differences[0].axes)))
    assert comparison.differences[0].volume == pytest.approx(expected.volume, rel=0.03)


def test_thicker_wall_in_metres_keeps_the_frame_of_the_files():
    thicker = convert_to_mesh((PLATE + create_box(200, 100, 1).translate((0, 0, -1.8))).scale((0.001,) * 3))
    comparison = compare_meshes(convert_to_mesh(PLATE), thicker, units=(None, "m"))
    assert_differences(comparison, ("added", (0, 0, -2.15), (200, 100, 0.3)))
    assert np.array(comparison.transform) == pytest.approx(np.eye(4))


def test_thicker_shaft_is_concentric():
    comparison = compare_meshes(
        convert_to_mesh(create_cylinder(5, 50, 32)), move_randomly(create_cylinder(5.3, 50, 48))
    )
    assert_differences(comparison, ("added", (0, 0, 0), (10.6, 10.6, 50)))
    assert "unrelated" not in comparison.explanation


def create_tube(outer_diameter, bore, segment_count):
    return create_cylinder(outer_diameter / 2, 20, segment_count) - create_drill(bore, 0, 0, segment_count)


@pytest.mark.parametrize(
    ("diameters", "kind", "size", "depth"),
    [((70, 50.3), "removed", 50.3, 0.15), ((69.9, 50), "removed", 70, 0.05)],
)
def test_diameter_that_changes_by_less_than_the_sag(diameters, kind, size, depth):
    comparison = compare_meshes(convert_to_mesh(create_tube(70, 50, 32)), move_randomly(create_tube(*diameters, 48)))
    assert comparison.relation == "different"
    assert_differences(comparison, (kind, (0, 0, 0), (size, size, 20)))
    [difference] = comparison.differences
    assert (difference.depth, difference.volume) == pytest.approx((depth, np.pi * size * depth * 20), rel=0.02)


def test_bore_with_fillets():
    first, second = (
        CrossSection.square((33 - radius, 16)).translate((radius, -8)).offset(2, JoinType.Round, 2, 12).revolve(count)
        for radius, count in ((27, 32), (27.1, 48))
    )
    [difference] = compare_meshes(convert_to_mesh(first), move_randomly(second)).differences
    assert (difference.kind, difference.depth) == ("removed", pytest.approx(0.1, abs=0.01))


def test_small_edit_of_a_large_part():
    first, second = (create_box(2000, 1000, 18) - create_drill(8, x, 400, 32) for x in (900, 900.3))
    comparison = compare_meshes(convert_to_mesh(first), convert_to_mesh(second))
    assert sorted((item.kind, item.depth) for item in comparison.differences) == [
        (kind, pytest.approx(0.3, abs=0.02)) for kind in ("added", "removed")
    ]


def test_volume_of_a_shallow_groove():
    first = create_cylinder(10, 100, 32)
    second = first - (create_cylinder(15, 1.3, 32) - create_cylinder(9.5, 2, 32)).translate((0, 0, 40))
    [difference] = compare_meshes(convert_to_mesh(first), convert_to_mesh(second)).differences
    assert difference.volume == pytest.approx((first - second).volume(), rel=0.02)


def test_longer_screw_is_not_scaled():
    first, second = (
        create_cylinder(8, 10, 24) + create_cylinder(5, length, 24).translate((0, 0, -length / 2))
        for length in (25, 30)
    )
    comparison = compare_meshes(convert_to_mesh(first), move_randomly(second))
    assert_differences(comparison, ("added", (0, 0, -27.5), (10, 10, 5)))
    assert comparison.scale == 1


def test_open_inside_out_and_mirrored_revision():
    second = convert_to_mesh((PLATE - create_drill(5, 10, 10)).mirror((1, 0, 0)))
    second = Mesh(second.vertices, np.delete(second.faces, second.vertices[second.faces][:, :, 2].min(axis=1) > 29, 0))
    comparison = compare_meshes(convert_to_mesh(PLATE), replace(second, faces=second.faces[:, ::-1].copy()))
    assert_differences(comparison, ("removed", (10, 10, 0), (5, 5, 4)))
    assert comparison.mirrored
    assert "after the second is mirrored" in comparison.explanation


@pytest.mark.parametrize(
    ("factors", "relation"), [((1, 1, 1), "same"), ((2, 2, 2), "scaled"), ((-1, 1, 1), "mirrored")]
)
def test_duplicate_has_a_transform_and_no_differences(factors, relation):
    first, second = (PLATE - create_drill(20, 0, 0, count) for count in (48, 32))
    moved = move_randomly(second.scale(factors))
    comparison = compare_meshes(convert_to_mesh(first), moved)
    assert (comparison.relation, comparison.differences, comparison.unchanged_fraction) == (relation, [], 1)
    assert ("2 times as large" in comparison.explanation) == (relation == "scaled")
    restored = trimesh.transform_points(moved.vertices, comparison.transform)
    assert restored == pytest.approx(convert_to_mesh(second).vertices, abs=0.02)


def test_unrelated_shapes_are_explained():
    comparison = compare_meshes(convert_to_mesh(PLATE), convert_to_mesh(create_base("sphere", 0, 12)))
    assert "may be unrelated" in comparison.explanation
    assert {difference.kind for difference in comparison.differences} == {"added", "removed"}


def test_point_clouds_are_compared_only_if_equal():
    cloud = Mesh(np.random.default_rng(0).normal(size=(50, 3)), np.empty((0, 3), np.int32))
    assert compare_meshes(cloud, cloud).transform == np.eye(4).tolist()
    with pytest.raises(InvalidRequestError, match="point cloud"):
        compare_meshes(cloud, convert_to_mesh(PLATE))


def test_picture_and_meshes_colour_only_the_changed_material():
    second = PLATE - create_drill(10, -50, 20) + create_box(8, 8, 8).translate((0, 0, -4))
    files = render_comparison(convert_to_mesh(PLATE), convert_to_mesh(second), formats=["png", "ply", "glb"]).files
    expected_bounds = {"removed": [[-55, 15, -2], [-45, 25, 2]], "added": [[-4, -4, -8], [4, 4, -2]]}
    ply = trimesh.load_mesh(io.BytesIO(files["ply"]), "ply", process=False)
    glb = trimesh.load_scene(io.BytesIO(files["glb"]), "glb")
    assert all(COMPARISON_MESH_MARKER.encode() in files[name][:4096] for name in ("ply", "glb"))
    for kind, bounds in expected_bounds.items():
        vertices = ply.vertices[(ply.visual.vertex_colors[:, :3] == KIND_COLOURS[kind]).all(axis=1)]
        assert np.array([vertices.min(axis=0), vertices.max(axis=0)]) == pytest.approx(np.array(bounds), abs=0.2)
        assert 1000 * glb.geometry[kind].bounds == pytest.approx(np.array(bounds), abs=0.2)
    # The first two panels, without the legend. The markers alone cover fewer pixels.
    red, _, blue = np.asarray(Image.open(io.BytesIO(files["png"])), int)[:480, :960].T
    assert (red - blue > 100).sum() > 800
    assert (blue - red > 100).sum() > 800
