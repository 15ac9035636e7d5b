import numpy as np
import pytest
import trimesh

from duplicates.part_pairs import (
    FEATURES,
    convert_to_mesh,
    create_base,
    create_box,
    create_cylinder,
    create_pair,
    decimate_mesh,
    generate_pairs,
    remove_faces,
    rotate_mesh,
)
from shapedex.duplicates.comparison.classification import classify_relation
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.geometry.mesh import Mesh, canonicalize_mesh


def classify_pair(first, second):
    return classify_relation(
        *(NormalizedMesh(canonicalize_mesh(mesh.vertices, mesh.faces)) for mesh in (first, second)), exhaustive=True
    )


def rotate_randomly(mesh):
    return rotate_mesh(mesh, np.random.default_rng(0))


def mirror_mesh(mesh):
    return Mesh(mesh.vertices * [-1, 1, 1], mesh.faces)


@pytest.mark.parametrize("feature", FEATURES)
def test_parts_that_differ_by_one_feature_are_different(feature):
    pairs = list(generate_pairs(5, FEATURES.index(feature), features=(feature,)))
    relations = {
        pair.label: classify_relation(NormalizedMesh(pair.first), NormalizedMesh(pair.second)).relation
        for pair in pairs
    }
    assert relations == {pair.label: "different" for pair in pairs}


@pytest.mark.parametrize("base", ["bracket", "case", "sheet", "shaft", "torus"])
@pytest.mark.parametrize("variation", ["rotated", "second coarser", "open", "soup"])
def test_control_pair_is_same_under_each_variation(base, variation):
    pair = create_pair(base, None, variation, 3, 0.005)
    assert classify_relation(NormalizedMesh(pair.first), NormalizedMesh(pair.second)).relation == "same"


@pytest.mark.parametrize("thickness", [2, 0.05, 0.001])
def test_hole_is_detected_at_any_sheet_thickness(thickness):
    sheet = create_box(200, 100, thickness)
    meshes = convert_to_mesh(sheet), convert_to_mesh(sheet - create_cylinder(0.55, 9, 24).translate((31, 7, 0)))
    assert classify_pair(*meshes).relation == "different"
    assert classify_pair(*(remove_faces(mesh, 0.5) for mesh in meshes)).relation == "different"


@pytest.mark.parametrize("segment_count", [32, 96])
def test_an_engraving_shallower_than_the_facets_sag_is_detected(segment_count):
    groove = create_box(6, 20, 2).translate((0, 20, 5)) - create_cylinder(19.95, 99, 96)
    engraved = convert_to_mesh(create_cylinder(20, 60, 96) - groove)
    assert classify_pair(engraved, convert_to_mesh(create_cylinder(20, 60, segment_count))).relation == "different"


def test_a_slightly_wider_bore_with_another_tessellation_is_different():
    def create_sleeve(bore_diameter, segment_count):
        return convert_to_mesh(
            create_cylinder(14, 30, segment_count) - create_cylinder(bore_diameter / 2, 99, segment_count)
        )

    assert classify_pair(create_sleeve(22, 64), create_sleeve(22.2, 96)).relation == "different"
    assert classify_pair(create_sleeve(22, 64), create_sleeve(22, 96)).relation == "same"


def test_a_near_duplicate_is_mirrored_only_if_the_shape_is_chiral():
    chiral = convert_to_mesh(create_base("blob", 0, 48))
    for variant, is_mirrored in ((chiral, False), (mirror_mesh(chiral), True)):
        match = classify_pair(chiral, rotate_randomly(decimate_mesh(variant, 0.8)))
        assert (match.relation, match.mirrored) == ("near", is_mirrored)
    symmetric = convert_to_mesh(create_base("sphere", 0, 128))
    match = classify_pair(symmetric, rotate_randomly(mirror_mesh(decimate_mesh(symmetric, 0.8))))
    assert (match.relation, match.mirrored) == ("near", False)


def test_coordinates_rounded_by_a_text_format_are_the_same():
    bracket = convert_to_mesh(create_base("bracket", 0, 32))
    rotated = rotate_randomly(bracket)
    assert classify_pair(bracket, Mesh(rotated.vertices.round(2), rotated.faces)).relation == "same"


def test_quantised_coordinates_are_near():
    blob = convert_to_mesh(create_base("blob", 0, 24))
    step = blob.extents.max() / 2**11
    assert classify_pair(blob, Mesh((blob.vertices / step).round() * step, blob.faces)).relation == "near"


def test_a_decimated_polygon_soup_is_near_unless_it_lacks_a_boss():
    def concatenate_meshes(meshes):
        combined = trimesh.util.concatenate([trimesh.Trimesh(mesh.vertices, mesh.faces) for mesh in meshes])
        return Mesh(np.array(combined.vertices), np.array(combined.faces))

    shells = [convert_to_mesh(create_base("blob", seed, 16).translate((70 * seed, 0, 0))) for seed in range(4)]
    soup = remove_faces(concatenate_meshes(shells), -0.8)
    boss = convert_to_mesh(create_cylinder(2, 4, 16).translate(soup.vertices[soup.vertices[:, 2].argmax()]))
    assert classify_pair(soup, decimate_mesh(soup)).relation == "near"
    assert classify_pair(concatenate_meshes([soup, boss]), decimate_mesh(soup)).relation == "different"


def test_a_collinear_triangle_perturbed_by_rotation_is_ignored():
    bracket = convert_to_mesh(create_base("bracket", 0, 32))
    vertices = np.vstack([bracket.vertices, [[0, 0, 10], [0, 0, 17], [0, 0, 30]]])
    mesh = Mesh(vertices, np.vstack([bracket.faces, len(bracket.vertices) + np.arange(3)]))
    assert classify_pair(mesh, rotate_randomly(mesh)).relation == "same"
