"""Parsing of the mesh and point-cloud formats, and of public sample files."""

import json
import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from models import build_model, convert_mesh
from shapedex.errors import ParseError
from shapedex.io.formats import ply
from shapedex.io.formats.parsing import parse_mesh
from shapedex.io.inputs import Upload
from shapedex.runtime.loading import load_mesh

BOX = trimesh.creation.box([1, 2, 4])
BOX_TEXTS = {
    "stl": BOX.export(file_type="stl_ascii"),
    "obj": BOX.export(file_type="obj"),
    "off": BOX.export(file_type="off"),
    "ply": BOX.export(file_type="ply", encoding="ascii").decode(),
}
BOX_BINARIES = {file_format: BOX.export(file_type=file_format) for file_format in ("stl", "ply", "glb")}
BOX_FILES = [*((file_format, text.encode()) for file_format, text in BOX_TEXTS.items()), *BOX_BINARIES.items()]
# An L-shaped polygon of area 3. A fan from its first vertex would cover the concavity.
L_SHAPE = [(2, 0, 0), (2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 0)]


def is_parsed_as_box(data, file_format):
    return parse_mesh(data, file_format).digest() == convert_mesh(BOX).digest()


@pytest.mark.parametrize(("file_format", "data"), BOX_FILES, ids=lambda value: value[:3])
def test_all_formats_yield_the_same_digest(file_format, data):
    assert is_parsed_as_box(data, file_format)


@pytest.mark.parametrize("file_format", BOX_TEXTS)
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.upper().encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(" ", " \t ").encode(),
        lambda text: text.replace("\n", " \n\n  ").encode(),
        lambda text: text.replace("\n", " # pièce v 1 2 3\n").encode("cp1252"),
        lambda text: text.rstrip().encode(),
    ],
)
def test_text_encoding_case_and_whitespace_are_ignored(file_format, encode):
    assert is_parsed_as_box(encode(BOX_TEXTS[file_format]), file_format)


def test_nonconforming_binary_stl_is_accepted():
    data = BOX_BINARIES["stl"]
    assert is_parsed_as_box(b"solid facet normal".ljust(80) + data[80:], "stl")
    assert is_parsed_as_box(data + b"\0" * 7, "stl")
    assert is_parsed_as_box(data[:80] + bytes(4) + data[84:], "stl")


def test_stl_solid_name_may_contain_keywords():
    body = BOX_TEXTS["stl"].split("\n", 1)[1].rsplit("endsolid", 1)[0]
    assert is_parsed_as_box(f"solid vertex 1 2 3\n{body}endsolid vertex 1 2 3\n".encode(), "stl")


def build_binary_ply(vertices, polygons, byte_order):
    endianness = {"<": "little", ">": "big"}[byte_order]
    header = (
        f"ply\nformat binary_{endianness}_endian 1.0\nelement vertex {len(vertices)}\n"
        "property float x\nproperty float y\nproperty float z\nproperty uchar red\nproperty uchar red\n"
        f"element face {len(polygons)}\n"
        "property list ushort int32 vertex_index\nproperty float quality\nend_header\n"
    )
    rows = [struct.pack(f"{byte_order}3fBB", *vertex, 10, 10) for vertex in vertices]
    rows += [struct.pack(f"{byte_order}H{len(polygon)}if", len(polygon), *polygon, 0.5) for polygon in polygons]
    return header.encode() + b"".join(rows)


@pytest.mark.parametrize(
    ("file_format", "data"),
    [
        (
            "obj",
            "".join(f"v {x} {y} {z}\n" for x, y, z in L_SHAPE) + "f 1/1 2//2 3/1/1 \\\n 4 5 6\nv 0 0 1\nf -1 -2 1\n",
        ),
        (
            "off",
            "COFF7 2 0\n"
            + "".join(f"{x} {y} {z} 1 0 0\n" for x, y, z in L_SHAPE)
            + "0 0 1\n6 0 1 2 3 4 5 .5 .5 .5\n3 6 5 0",
        ),
        ("ply", build_binary_ply([*L_SHAPE, (0, 0, 1)], [(6, 5, 0), range(6)], "<")),
        ("ply", build_binary_ply([*L_SHAPE, (0, 0, 1)], [(6, 5, 0), range(6)], ">")),
    ],
    ids=["obj", "off", "ply-little", "ply-big"],
)
def test_concave_polygons_mixed_with_triangles_are_triangulated(file_format, data):
    assert parse_mesh(data if file_format == "ply" else data.encode(), file_format).area == pytest.approx(3 + 1)


def test_ply_triangle_strips_are_triangulated():
    header = "ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
    header += "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
    body = "0 0 0\n1 0 0\n0 1 0\n1 1 0\n5 0 1 2 3 -1\n"
    assert parse_mesh((header + body).encode(), "ply").area == 1


def test_ply_serialization_round_trips():
    mesh = convert_mesh(build_model("rocket", 1))
    assert parse_mesh(ply.serialize_mesh(mesh), "ply").digest() == mesh.digest()
    assert trimesh.load_mesh(trimesh.util.wrap_as_stream(ply.serialize_mesh(mesh)), "ply").area == pytest.approx(
        mesh.area
    )


def test_glb_node_transforms_are_applied():
    scene = trimesh.Scene()
    scene.add_geometry(BOX, geom_name="box")
    scene.graph.update("second", geometry="box", matrix=trimesh.transformations.scale_and_translate(2, [10, 0, 0]))
    mesh = parse_mesh(scene.export(file_type="glb"), "glb")
    assert mesh.area == pytest.approx(5 * BOX.area)
    assert mesh.extents.tolist() == [11.5, 4, 8]


def build_edited_glb(edit):
    data = BOX_BINARIES["glb"]
    length = int.from_bytes(data[12:16], "little")
    document = json.loads(data[20 : 20 + length])
    edit(document)
    json_chunk = json.dumps(document).encode()
    json_chunk += b" " * (-len(json_chunk) % 4)
    chunks = json_chunk + data[20 + length :]
    return struct.pack("<4sIII4s", b"glTF", 2, 20 + len(chunks), len(json_chunk), b"JSON") + chunks


TRIANGLE_OBJ_TEMPLATE = "v 0 0 0\nv 1 0 0\nv {}\nf 1 2 {}\n"


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.stl", b"", "empty"),
        ("a.txt", b"words", "does not end in"),
        ("a.stl", BOX_BINARIES["stl"][:-30], "truncated"),
        ("a.stl", BOX_TEXTS["stl"].rsplit("endsolid", 1)[0].encode(), "truncated"),
        ("a.stl", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.ply", BOX_BINARIES["ply"][:-5], "truncated"),
        ("a.ply", BOX_BINARIES["ply"].replace(b"face 12", b"face 9999999"), "truncated"),
        ("a.ply", BOX_BINARIES["ply"].replace(b"face 12", b"face 999999999999"), "the limit"),
        ("a.ply", BOX_TEXTS["ply"].replace("face 12", "face 11").encode(), "more numbers"),
        ("a.ply", BOX_BINARIES["ply"].replace(b"float x", b"real x"), "unknown property type 'real'"),
        ("a.ply", BOX_BINARIES["ply"].replace(b"float x", b"object x"), "unknown property type 'object'"),
        ("a.off", b" " * 500_000 + b"x", "OFF header"),
        ("a.off", BOX_TEXTS["off"][:-20].encode(), "truncated"),
        ("a.glb", BOX_BINARIES["glb"][:-5], "truncated"),
        ("a.glb", build_edited_glb(lambda document: document["buffers"][0].update(uri="other.bin")), "another file"),
        ("a.obj", TRIANGLE_OBJ_TEMPLATE.format("nan 1 0", 3).encode(), "NaN"),
        ("a.obj", TRIANGLE_OBJ_TEMPLATE.format("1e200 1 0", 3).encode(), "limit"),
        ("a.obj", TRIANGLE_OBJ_TEMPLATE.format("2 0 0", 3).encode(), "zero area"),
        ("a.obj", TRIANGLE_OBJ_TEMPLATE.format("0 1 0", 4).encode(), "refers to a vertex"),
        ("a.obj", TRIANGLE_OBJ_TEMPLATE.format("0 1 0", 0).encode(), "refers to a vertex"),
        ("a.obj", TRIANGLE_OBJ_TEMPLATE.format("0,5 1.5 0", 3).encode(), "decimal points"),
        ("a.obj", b"v 0 0 0\nv 1 1 1\n", "on one line"),
        ("a.obj", b"# Faces: 1\nv 0 0 0\nv 1 1 1\nv 1 0 0\n", "truncated"),
        ("a.xyz", b"2\nwater\nO 0 0 0\nH 1 0 0\n", "atoms"),
        ("a.xyz", b"4\n0 0 0\n1 0 0\n0 1 0\n", "truncated"),
        ("a.xyz", b"nan 0 0\n1 0 0\n0 1 0\n", "NaN"),
        ("a.obj", b"<html>Not found</html>", "HTML page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_error_names_the_file_and_cause(name, data, message, process_pool):
    with pytest.raises(ParseError, match=f"{name}: .*{message}"):
        load_mesh(Upload(name, data), process_pool)


@pytest.mark.parametrize(("file_format", "data"), BOX_FILES, ids=lambda value: value[:3])
@given(position=st.floats(0, 1), patch=st.binary(max_size=4), is_truncated=st.booleans())
def test_corrupt_data_yields_a_valid_mesh_or_parse_error(file_format, data, position, patch, is_truncated):
    offset = int(position * len(data))
    try:
        mesh = parse_mesh(data[:offset] + patch + (b"" if is_truncated else data[offset + len(patch) :]), file_format)
    except ParseError:
        return
    assert np.isfinite(mesh.vertices).all()
    # An OBJ file that is truncated between two vertices is indistinguishable from a point cloud.
    assert mesh.area > 0 or (file_format == "obj" and is_truncated)


@pytest.mark.parametrize(
    "text",
    [
        "0 0 0\n1.5 0 0\n0 2 0\n0 0 3\n",
        "4\r\n0 0 0 255 0 0\r\n1.5\t0\t0 1 1 1\r\n\r\n0 2 0 1 1 1\r\n0 0 3 1 1 1",
        "X,Y,Z\n0,0,0\n1.5,0,0\n0,2,0\n0,0,3\n",
        "//X Y Z\n0.0, 0, 0\n1.5, 0, 0\n0, 2, 0\n0, 0, 3 # top\n",
        "0, 0, 0\n1.5, 0, 0\n0, 2, 0\n0, 0, 3\n",
        "0;0;0\n1,5;0;0\n0;2;0\n0;0;3\n",
        "0,0 0,0 0,0\n1,5 0 0\n0 2 0\n0 0 3\n",
    ],
)
def test_xyz_headers_and_delimiters_are_detected(text):
    cloud = parse_mesh(text.encode(), "xyz")
    assert (len(cloud.faces), len(cloud.vertices), cloud.extents.tolist()) == (0, 4, [1.5, 2, 3])
