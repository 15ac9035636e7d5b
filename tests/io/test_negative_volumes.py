"""Slicers' negative volumes are subtracted from the solid volumes of their object."""

import io
import json
import zipfile

import numpy as np
import pytest
import trimesh

from shapedex.errors import ParseError
from shapedex.geometry import mesh as mesh_module
from shapedex.io.formats.inventory import Inventory
from shapedex.io.formats.parsing import parse_mesh

PRUSA_TYPES = {
    "normal_part": "ModelPart",
    "negative_part": "NegativeVolume",
    "modifier_part": "ParameterModifier",
    "support_blocker": "SupportBlocker",
    "support_enforcer": "SupportEnforcer",
    "future_part": "FutureVolume",
}
ITEM = '<item objectid="100"/>'


def build_box(lower, upper):
    return trimesh.creation.box(bounds=[lower, upper])


def build_mesh(vertices, faces):
    return trimesh.Trimesh(vertices, faces, process=False)


PLATE = build_box([0, 0, 0], [60, 40, 5])
WINDOW = build_box([15, 10, -2], [45, 30, 7])
PLATE_VOLUME, WINDOW_VOLUME = 60 * 40 * 5, 30 * 20 * 5


def format_object(object_id, mesh, object_type="model"):
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in mesh.vertices)
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in mesh.faces)
    return (
        f'<object id="{object_id}" type="{object_type}">'
        f"<mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh></object>"
    )


def format_transform(matrix):
    return " ".join(map(str, matrix[:3].T.ravel()))


def read_package(resources, build, members, inventory=None):
    model = f'<model xmlns:p="p"><resources>{resources}</resources><build>{build}</build></model>'
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, contents in {"3D/3dmodel.model": model, **members}.items():
            archive.writestr(name, contents)
    return parse_mesh(buffer.getvalue(), "3mf", inventory=inventory)


def read_prusa(volumes, build=ITEM, resources="", inventory=None):
    config, first_index = "", 0
    for subtype, mesh in volumes:
        config += f'<volume firstid="{first_index}" lastid="{first_index + len(mesh.faces) - 1}">'
        config += f'<metadata type="volume" key="volume_type" value="{PRUSA_TYPES[subtype]}"/></volume>'
        first_index += len(mesh.faces)
    resources += format_object(100, trimesh.util.concatenate([mesh for _, mesh in volumes]))
    config = f'<config><object id="100">{config}</object></config>'
    return read_package(resources, build, {"Metadata/Slic3r_PE_model.config": config}, inventory)


def read_bambu(volumes, build=ITEM, resources="", inventory=None):
    """Each volume is a subtype, a mesh and optionally a transform. Volumes with one mesh share an object."""
    objects, components, config = {}, "", ""
    for subtype, mesh, *transforms in volumes:
        object_type = "other" if subtype == "negative_part" else "model"
        object_id, *_ = objects.setdefault(id(mesh), (len(objects) + 1, mesh, object_type))
        transform = format_transform(transforms[0] if transforms else np.eye(4))
        components += f'<component p:path="/3D/parts.model" objectid="{object_id}" transform="{transform}"/>'
        config += f'<part id="{object_id}" subtype="{subtype}"/>'
    members = {
        "3D/parts.model": f"<model>{''.join(format_object(*fields) for fields in objects.values())}</model>",
        "Metadata/model_settings.config": f'<config><object id="100">{config}</object></config>',
    }
    return read_package(
        f'{resources}<object id="100"><components>{components}</components></object>', build, members, inventory
    )


def read_prusa_3(volumes, build=ITEM, resources="", inventory=None):
    """Each volume is an object whose single component is its mesh."""
    components, configs = "", []
    for volume_id, (subtype, mesh) in enumerate(volumes, 1):
        resources += format_object(volume_id + 50, mesh)
        resources += (
            f'<object id="{volume_id}"><components><component objectid="{volume_id + 50}"/></components></object>'
        )
        components += f'<component objectid="{volume_id}"/>'
        configs.append({"id": volume_id, "type": PRUSA_TYPES[subtype]})
    members = {"Metadata/PrusaSlicer3_project.json": json.dumps({"objects": [{"id": 100, "volumes": configs}]})}
    return read_package(
        f'{resources}<object id="100"><components>{components}</components></object>', build, members, inventory
    )


def compute_volume(mesh):
    return np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6


@pytest.fixture(params=[read_prusa, read_prusa_3, read_bambu])
def read_project(request):
    return request.param


def test_subtraction_is_deterministic_and_equal_across_slicers():
    volumes = [("normal_part", PLATE), ("negative_part", WINDOW)]
    meshes = [read(volumes) for read in (read_prusa, read_prusa_3, read_bambu, read_prusa)]
    assert len({mesh.digest() for mesh in meshes}) == 1
    assert compute_volume(meshes[0]) == pytest.approx(PLATE_VOLUME - WINDOW_VOLUME)
    assert meshes[0].area == pytest.approx(2 * (2400 - 600) + 5 * (200 + 100))


@pytest.mark.parametrize("seed", range(10))
def test_random_boxes_match_a_voxel_count(read_project, seed):
    """Integer coordinates make coplanar faces common."""
    generator = np.random.default_rng(seed)
    voxels = np.zeros((12, 12, 12), bool)
    voxels[1:9, 1:9, 1:9] = True
    volumes = [("normal_part", build_box([1, 1, 1], [9, 9, 9]))]
    for lower in generator.integers(0, 8, (4, 3)):
        upper = lower + generator.integers(1, 5, 3)
        voxels[tuple(map(slice, lower, upper, strict=True))] = False
        volumes.append(("negative_part", build_box(lower, upper)))
    mesh = read_project([volumes[index] for index in generator.permutation(len(volumes))])
    assert compute_volume(mesh) == pytest.approx(voxels.sum())
    assert mesh.area == pytest.approx(sum(np.diff(voxels, axis=axis).sum() for axis in range(3)))


@pytest.mark.parametrize("subtype", ["modifier_part", "support_blocker", "support_enforcer"])
def test_modifiers_neither_add_nor_subtract(read_project, subtype):
    expected = read_project([("normal_part", PLATE)])
    assert read_project([("normal_part", PLATE), (subtype, WINDOW)]).digest() == expected.digest()


@pytest.mark.parametrize("is_closed", [True, False])
@pytest.mark.parametrize("bounds", [([70, 0, 0], [80, 5, 5]), ([-1, -1, -1], [1, 1, 1]), ([-9, -9, 2], [9, 9, 5])])
def test_negative_without_overlap_changes_no_triangle(read_project, bounds, is_closed):
    """The negative is distant, in the ring's hole, or in contact with its top face."""
    ring = trimesh.creation.annulus(10, 12, 4).subdivide()
    solid = ("normal_part", ring if is_closed else build_mesh(ring.vertices, ring.faces[1:]))
    assert read_project([solid, ("negative_part", build_box(*bounds))]).digest() == read_project([solid]).digest()


def test_negative_applies_to_every_instance_of_its_object_only(read_project):
    instance = '<object id="101"><components><component objectid="100"/></components></object>'
    build = ITEM + '<item objectid="101" transform="-1 0 0 0 1 0 0 0 1 -10 0 0"/><item objectid="102"/>'
    insert = build_box([20, 15, 0], [22, 17, 2])
    volumes = [("normal_part", PLATE), ("negative_part", WINDOW)]
    mesh = read_project(volumes, build, instance + format_object(102, insert))
    assert mesh.area == pytest.approx(2 * read_project(volumes).area + insert.area)
    assert compute_volume(mesh) == pytest.approx(2 * (PLATE_VOLUME - WINDOW_VOLUME) + insert.volume)


@pytest.mark.parametrize(("solid_sign", "negative_sign"), [(1, 1), (1, -1), (-1, 1), (-1, -1)])
@pytest.mark.parametrize("is_negative_first", [False, True])
def test_cloned_part_with_mirroring_transforms(solid_sign, negative_sign, is_negative_first):
    cube = build_box([-5, -5, -5], [5, 5, 5])
    transform = trimesh.transformations.translation_matrix([5, 0, 0]) @ np.diag([0.4 * negative_sign, 0.5, 2, 1])
    volumes = [("normal_part", cube, np.diag([solid_sign, 1, 1, 1])), ("negative_part", cube, transform)]
    mesh = read_bambu(volumes[::-1] if is_negative_first else volumes)
    assert compute_volume(mesh) == pytest.approx(1000 - 2 * 5 * 10)


@pytest.mark.parametrize(
    "corrupt_mesh",
    [
        lambda mesh: build_mesh(mesh.vertices, mesh.faces[:, ::-1]),
        lambda mesh: build_mesh(mesh.triangles.reshape(-1, 3), np.arange(36).reshape(-1, 3)),
        lambda mesh: build_mesh(
            mesh.triangles.reshape(-1, 3) + np.random.default_rng(0).uniform(0, 1e-6, (36, 3)),
            np.arange(36).reshape(-1, 3),
        ),
    ],
    ids=["inverted", "unwelded", "cracked"],
)
def test_repairable_meshes_are_subtracted(read_project, corrupt_mesh):
    mesh = read_project([("normal_part", corrupt_mesh(PLATE)), ("negative_part", corrupt_mesh(WINDOW))])
    assert compute_volume(mesh) == pytest.approx(PLATE_VOLUME - WINDOW_VOLUME, rel=1e-5)


def test_overlapping_shells_of_one_negative_are_subtracted_once(read_project):
    negative = trimesh.util.concatenate([WINDOW, build_box([20, 15, -1], [50, 25, 6])])
    mesh = read_project([("normal_part", PLATE), ("negative_part", negative)])
    assert compute_volume(mesh) == pytest.approx(PLATE_VOLUME - WINDOW_VOLUME - 5 * 10 * 5)


def test_cavity_of_a_solid_is_preserved(read_project):
    cavity = build_box([1, 1, 1], [3, 3, 3])
    hollow_plate = trimesh.util.concatenate([PLATE, build_mesh(cavity.vertices, cavity.faces[:, ::-1])])
    mesh = read_project([("normal_part", hollow_plate), ("negative_part", WINDOW)])
    assert compute_volume(mesh) == pytest.approx(PLATE_VOLUME - WINDOW_VOLUME - 8)


@pytest.mark.parametrize("negative", [WINDOW, build_box([20, 15, 1], [22, 17, 3])], ids=["through", "enclosed"])
def test_open_solid_keeps_the_surface_of_its_negative(read_project, negative):
    solid = build_mesh(PLATE.vertices, PLATE.faces[1:])
    mesh = read_project([("normal_part", solid), ("negative_part", negative)])
    assert mesh.area == pytest.approx(solid.area + negative.area)


def test_open_negative_keeps_its_surface(read_project):
    negative = build_mesh(WINDOW.vertices, WINDOW.faces[1:])
    mesh = read_project([("normal_part", PLATE), ("negative_part", negative)])
    assert mesh.area == pytest.approx(PLATE.area + negative.area)


def test_fully_removed_object_is_rejected(read_project):
    with pytest.raises(ParseError, match="no triangles"):
        read_project([("normal_part", PLATE), ("negative_part", build_box([-1, -1, -1], [99, 99, 99]))])


def test_malformed_config_without_special_volumes_is_ignored():
    mesh = read_package(format_object(100, PLATE), ITEM, {"Metadata/model_settings.config": "<config a=&>"})
    assert mesh.area == pytest.approx(PLATE.area)


def test_cyclic_object_with_a_config_is_rejected():
    config = '<config><object id="100"><part id="1" subtype="negative_part"/></object></config>'
    with pytest.raises(ParseError, match="contains itself"):
        read_package(
            '<object id="100"><component objectid="100"/></object>', ITEM, {"Metadata/model_settings.config": config}
        )


@pytest.mark.parametrize(
    ("volume", "expected_codes"),
    [
        (("negative_part", WINDOW), set()),
        (("negative_part", build_box([70, 0, 0], [80, 5, 5])), {"unused_negative_volumes"}),
        (("negative_part", build_mesh(WINDOW.vertices, WINDOW.faces[1:])), {"unsubtracted_negative_volumes"}),
        (("support_enforcer", WINDOW), {"modifier_volumes"}),
        (("future_part", WINDOW), {"unknown_volume_types"}),
    ],
)
def test_omitted_or_repaired_volume_is_reported(read_project, volume, expected_codes):
    read_project([("normal_part", PLATE), volume], inventory=(inventory := Inventory()))
    assert set(inventory.warnings) == expected_codes


def test_mirrored_part_beside_a_modifier_stays_outward():
    mesh = read_bambu([("normal_part", PLATE, np.diag([-1, 1, 1, 1])), ("modifier_part", PLATE)])
    assert compute_volume(mesh) == pytest.approx(PLATE_VOLUME)


def test_vertices_that_volumes_share_count_once_towards_the_limit(monkeypatch):
    monkeypatch.setattr(mesh_module, "MAX_TRIANGLES", 300)
    volumes = [("normal_part", build_box([2 * index, 0, 0], [2 * index + 1, 1, 1])) for index in range(20)]
    assert compute_volume(read_prusa([*volumes, ("modifier_part", WINDOW)])) == pytest.approx(20)
