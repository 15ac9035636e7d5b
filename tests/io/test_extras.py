"""A file has no extras only if it contains nothing but triangles."""

import numpy as np
import pytest
import trimesh

from shapedex.io.formats import FORMATS
from shapedex.io.formats.inventory import Inventory
from shapedex.io.formats.parsing import inspect_file, parse_mesh

BOX = trimesh.creation.box([1, 2, 4])
BINARY_STL = BOX.export(file_type="stl")
TEXT_STL = BOX.export(file_type="stl_ascii")
BINARY_PLY = BOX.export(file_type="ply")
VERTICES = "0 0 0\n1 0 0\n1 1 0\n0 1 1\n"
OBJ_VERTICES = "".join(f"v {line}\n" for line in VERTICES.splitlines())
OBJ = OBJ_VERTICES + "f 1 2 3\nf 1 3 4\n"
OFF = f"OFF\n4 2 0\n{VERTICES}3 0 1 2\n3 0 2 3\n"


def build_ply(header="", vertex_property="", face_property="", trailing_values=""):
    vertices = VERTICES.replace("\n", " 7\n") if vertex_property else VERTICES
    faces = "3 0 1 2\n3 0 2 3\n".replace("\n", " 7\n" if face_property else "\n")
    return (
        "ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
        f"{vertex_property}\nelement face 2\nproperty list uchar int vertex_index\n{face_property}\n{header}\n"
        f"end_header\n{vertices}{faces}{trailing_values}"
    )


def get_extras(data, file_format):
    """Also asserts that parsing and inspection agree."""
    data = data.encode() if isinstance(data, str) else data
    inventory = Inventory()
    parse_mesh(data, file_format, inventory=inventory)
    assert inventory == inspect_file(data, file_format)
    return inventory.extras


@pytest.mark.parametrize(
    ("file_format", "data"),
    [
        *((file_format, BOX.export(file_type=file_format)) for file_format in ("stl", "obj", "off", "ply")),
        ("stl", TEXT_STL),
        ("stl", BINARY_STL[:84] + b"".join(BINARY_STL[start : start + 48] + b"  " for start in range(84, 684, 50))),
        ("stl", TEXT_STL.replace("solid", "solid solid color vertex").upper().encode("utf-16")),
        ("stl", b"solid exported by a CAD program".ljust(80) + BINARY_STL[80:]),
        ("obj", f"# Blender\no Cube\ng default\n{OBJ_VERTICES}g cube\ns off\ns 0\nf 1 2 3\nf -4 -2 -1\ng\n"),
        ("off", "# exporter\n" + OFF),
        ("ply", build_ply("comment VCGLIB generated\nobj_info a\nelement edge 0\nproperty int vertex1")),
        ("ply", BINARY_PLY + b"\n"),
    ],
    ids=lambda value: value if len(value) == 3 else "",
)
def test_plain_exports_have_no_extras(file_format, data):
    assert get_extras(data, file_format) == set()


@pytest.mark.parametrize(
    ("file_format", "data", "expected"),
    [
        ("stl", BINARY_STL[:-2] + b"\x1f\x80", "colours"),
        ("stl", b"COLOR=\xff\0\0\xff".ljust(80) + BINARY_STL[80:], "colours"),
        ("stl", b"MATERIAL=".ljust(80) + BINARY_STL[80:], "materials"),
        ("stl", BINARY_STL + b"notes", "trailing data"),
        ("stl", TEXT_STL + "\n" + TEXT_STL, "named parts"),
        ("stl", TEXT_STL.replace("endloop", "endloop\ncolor 1 0 0", 1), "colours"),
        ("stl", TEXT_STL + "\nprint at 0.2 mm\n", "unrecognised data"),
        ("obj", OBJ + "vt 0 0\n", "texture coordinates"),
        ("obj", OBJ + "VN 0 0 1\n", "normals"),
        ("obj", OBJ.replace("v 0 1 1", "v 0 1 1 1 0 0"), "colours"),
        ("obj", OBJ.replace("v 0 1 1", "v 0 1 1 2"), "vertex weights"),
        ("obj", OBJ + "#MRGB ff102030\n", "colours"),
        ("obj", OBJ + "# 1 2 3\n" * 1000, "long comments"),
        ("obj", "usemtl red\n" + OBJ, "materials"),
        ("obj", "mtllib a.mtl\n" + OBJ, "materials"),
        ("obj", OBJ.replace("f 1 3", "g lid\nf 1 3"), "named parts"),
        ("obj", "s 1\n" + OBJ, "smoothing groups"),
        ("obj", OBJ_VERTICES + "f 1 2 3 4\n", "polygons"),
        ("obj", OBJ + "l 1 4\n", "lines"),
        ("obj", OBJ + "f 2 4\n", "lines"),
        ("obj", OBJ + "v 5 5 5\n", "unreferenced vertices"),
        ("obj", OBJ + "mm_gid 3\n", "unrecognised data"),
        ("obj", OBJ_VERTICES, "points"),
        ("off", OFF.replace("3 0 2 3", "3 0 2 3 255 0 0"), "colours"),
        ("off", OFF.replace("0 1 1\n", "0 1 1 255 0 0\n"), "colours"),
        ("off", "N" + OFF.replace(VERTICES, VERTICES.replace("\n", " 0 0 1\n")), "normals"),
        ("off", OFF + "notes\n", "trailing data"),
        ("ply", build_ply(vertex_property="property uchar red"), "colours"),
        ("ply", build_ply(vertex_property="property float quality"), "vertex attributes"),
        ("ply", build_ply(face_property="property int label"), "face attributes"),
        ("ply", build_ply("comment TextureFile a.png"), "textures"),
        ("ply", build_ply("element note 1\nproperty int a", trailing_values="1"), "custom elements"),
        ("ply", build_ply("units mm"), "unrecognised data"),
        ("ply", BINARY_PLY + b"notes", "trailing data"),
        ("xyz", VERTICES, "points"),
        ("glb", BOX.export(file_type="glb"), "scene settings"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_each_extra_is_reported(file_format, data, expected):
    assert get_extras(data, file_format) == {expected}


@pytest.mark.parametrize("file_format", FORMATS)
def test_invalid_data_always_has_extras(file_format):
    assert inspect_file(np.random.default_rng(0).bytes(300), file_format).extras
