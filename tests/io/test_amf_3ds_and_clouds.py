"""AMF, 3DS, PCD and LAS, and mirrored instances in the formats that Assimp imports."""

import io
import struct
from contextlib import suppress

import laspy
import lzf
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from shapedex.errors import ParseError
from shapedex.io.formats.inventory import Inventory
from shapedex.io.formats.parsing import check_limits, inspect_file, parse_mesh
from support import build_zip

# Of volume 6.
BOX = trimesh.creation.box(bounds=[[0, 0, 0], [1, 2, 3]])
POINTS = np.random.default_rng(0).integers(0, 8000, (20, 3)) / 8
MAP_OFFSET = np.array([500_000, 5_400_000, 300])


def parse_with_warnings(data, file_format):
    inventory = Inventory()
    return parse_mesh(data, file_format, inventory=inventory), set(inventory.warnings)


def compute_volume(mesh):
    return np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6


def sort_points(points):
    return points[np.lexsort(points.round(4).T[::-1])]


def build_amf(body="", unit="millimeter", second_volume_type=None):
    """The second volume is the box, moved by half of its width."""
    vertices = "".join(
        "<vertex><coordinates><x>{}</x><y>{}</y><z>{}</z></coordinates></vertex>".format(*vertex)
        for vertex in np.vstack([BOX.vertices, BOX.vertices + np.array([0.5, 0, 0])])
    )
    first, second = (
        "".join("<triangle><v1>{}</v1><v2>{}</v2><v3>{}</v3></triangle>".format(*face) for face in BOX.faces + offset)
        for offset in (0, 8)
    )
    volumes = f"<volume>{first}</volume>"
    if second_volume_type:
        volumes += f'<volume><metadata type="slic3r.volume_type">{second_volume_type}</metadata>{second}</volume>'
    mesh = f"<mesh><vertices>{vertices}</vertices>{volumes}</mesh>"
    return f'<?xml version="1.0"?><amf unit="{unit}">{body}<object id="1">{mesh}</object></amf>'.encode()


def build_constellation(constellation_id, object_id, count=1, **values):
    elements = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())
    instance = f'<instance objectid="{object_id}">{elements}</instance>'
    return f'<constellation id="{constellation_id}">{instance * count}</constellation>'


def build_chunk(chunk_id, *parts):
    body = b"".join(parts)
    return struct.pack("<HI", chunk_id, 6 + len(body)) + body


def build_3ds(node_scales=(), faces=BOX.faces, matrix_x=1, hidden_names=()):
    """Two boxes 10 apart. Each of `node_scales` adds a keyframe node for the first one."""
    face_list = struct.pack("<H", len(faces)) + np.pad(faces, ((0, 0), (0, 1))).astype("<u2").tobytes()
    objects = [
        build_chunk(
            0x4000,
            name,
            build_chunk(0x4010) if name in hidden_names else b"",
            build_chunk(
                0x4100,
                build_chunk(0x4110, struct.pack("<H", 8), (BOX.vertices + np.array([0, y, 0])).astype("<f4").tobytes()),
                build_chunk(0x4160, struct.pack("<12f", matrix_x, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0)),
                build_chunk(0x4120, face_list),
            ),
        )
        for name, y in ((b"a\0", 0), (b"b\0", 10))
    ]
    material = build_chunk(0xAFFF, build_chunk(0xA000, b"m\0"), build_chunk(0xA200, build_chunk(0xA300, b"WOOD.JPG\0")))
    nodes = [
        build_chunk(
            0xB002,
            build_chunk(0xB010, b"a\0", struct.pack("<HHh", 0, 0, -1)),
            build_chunk(0xB022, struct.pack("<10xIIH3f", 1, 0, 0, scale, 1, 1)),
        )
        for scale in node_scales
    ]
    editor = build_chunk(0x3D3D, build_chunk(0x0100, struct.pack("<f", 0.5)), material, *objects)
    return build_chunk(0x4D4D, editor, build_chunk(0xB000, *nodes))


def build_pcd(encoding, point_count=20):
    records = np.zeros(len(POINTS), [("a", "u1", 3), ("z", "<f8"), ("x", "<f4"), ("b", "u1"), ("y", "<f4")])
    records["x"], records["y"], records["z"] = POINTS.T
    columns = b"".join(records[name].tobytes() for name in records.dtype.names)
    compressed = lzf.compress(columns, 2 * len(columns))
    body = {
        "ascii": "".join(f"0 0 0\t{z}  {x} 0 {y} \r\n" for x, y, z in POINTS).encode(),
        "binary": records.tobytes(),
        "binary_compressed": struct.pack("<II", len(compressed), len(columns)) + compressed,
    }[encoding]
    fields = "FIELDS _ z x _ y\nSIZE 1 8 4 1 4\nTYPE U F F U F\nCOUNT 3 1 1 1 1"
    return f"# .PCD\nVERSION .6\n{fields}\nWIDTH {point_count}\nHEIGHT 1\nDATA {encoding}\n".encode() + body


def build_las(point_format=3, is_compressed=False, withheld_count=0):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.full(3, 1e-6), MAP_OFFSET.astype(float)
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = (POINTS / 125 + MAP_OFFSET).T
    cloud.withheld = np.arange(len(POINTS)) < withheld_count
    cloud.write(buffer := io.BytesIO(), do_compress=is_compressed, laz_backend=laspy.LazBackend.Lazrs)
    return buffer.getvalue()


def set_integer(data, offset, value):
    return data[:offset] + struct.pack("<I", value) + data[offset + 4 :]


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(("unit", "scale"), [("inch", 25.4), ("feet", 304.8), ("meter", 1000), ("micron", 0.001)])
def test_amf_is_converted_to_millimetres(unit, scale, is_zipped):
    data = build_amf(unit=unit)
    mesh, warnings = parse_with_warnings(build_zip({"a.amf": data}) if is_zipped else data, "amf")
    assert (mesh.extents, mesh.up_axis, warnings) == (pytest.approx(scale * BOX.extents), "z", set())


@pytest.mark.parametrize("seed", range(5))
def test_nested_amf_constellations_rotate_about_x_first(seed):
    angles = np.random.default_rng(seed).uniform(-180, 180, 3)
    inner = build_constellation(2, 1, rx=angles[0], ry=angles[1], rz=angles[2], deltax=5)
    mesh = parse_mesh(build_amf(build_constellation(3, 2, deltaz=7) + inner), "amf")
    expected = Rotation.from_euler("xyz", angles, degrees=True).apply(np.array(BOX.vertices)) + np.array([5, 0, 7])
    assert mesh.vertices == pytest.approx(sort_points(expected), abs=1e-5)


def test_slicer_amf_instance_has_radians_scales_and_mirrors():
    mesh = parse_mesh(build_amf(build_constellation(1, 1, rz=np.pi / 2, scalex=5, mirrorx=-1)), "amf")
    assert mesh.vertices.min(axis=0) == pytest.approx([-2, -5, 0])
    assert compute_volume(mesh) == pytest.approx(30)


@pytest.mark.parametrize(
    ("volume_type", "volume", "expected"),
    [("ModelPart", 12, set()), ("NegativeVolume", 3, set()), ("SupportBlocker", 6, {"modifier_volumes"})],
)
def test_amf_volume_types_are_applied(volume_type, volume, expected):
    mesh, warnings = parse_with_warnings(build_amf(second_volume_type=volume_type), "amf")
    assert (compute_volume(mesh), warnings) == (pytest.approx(volume), expected)


@pytest.mark.parametrize(("node_scales", "matrix_x"), [((), 1), ((), -1), ((1,), 1), ((-1,), 1), ((1,), -1)])
def test_3ds_keeps_every_mesh_its_axes_and_its_orientation(node_scales, matrix_x):
    mesh = parse_mesh(build_3ds(node_scales, matrix_x=matrix_x), "3ds")
    assert (mesh.extents[1:], mesh.up_axis, compute_volume(mesh)) == (pytest.approx([12, 3]), "z", pytest.approx(12))


def test_3ds_names_in_a_code_page_are_accepted():
    data = build_3ds([3])
    legacy_data = data.replace(b"a\0", b"\xe4\0").replace(b"b\0", b"\xf6\0").replace(b"m\0", b"\xfc\0")
    assert parse_mesh(legacy_data, "3ds").digest() == parse_mesh(data, "3ds").digest()


def test_3ds_references_its_textures():
    assert [reference.spellings for reference in inspect_file(build_3ds(), "3ds").references] == [("WOOD.JPG",)]


def test_mirrored_dae_and_fbx_instances_face_outwards():
    mirrored_scene = '<visual_scene id="s"><node><scale>-1 1 1</scale><instance_geometry url="#g"/></node>'
    dae = f"""<COLLADA version="1.4.1"><library_geometries><geometry id="g"><mesh><source id="p">
<float_array id="a" count="24">{" ".join(map(str, BOX.vertices.ravel()))}</float_array><technique_common>
<accessor source="#a" count="8" stride="3"><param name="X"/><param name="Y"/><param name="Z"/></accessor>
</technique_common></source><vertices id="v"><input semantic="POSITION" source="#p"/></vertices><triangles count="12">
<input semantic="VERTEX" source="#v" offset="0"/><p>{" ".join(map(str, BOX.faces.ravel()))}</p></triangles></mesh>
</geometry></library_geometries><library_visual_scenes>{mirrored_scene}</visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#s"/></scene></COLLADA>"""
    fbx = f"""FBXHeaderExtension: {{\nFBXVersion: 7400\n}}\nObjects: {{\nGeometry: 1, "Geometry::", "Mesh" {{
Vertices: *24 {{\na: {",".join(map(str, BOX.vertices.ravel()))}\n}}
PolygonVertexIndex: *36 {{\na: {",".join(f"{a},{b},{~c}" for a, b, c in BOX.faces)}\n}}\n}}
Model: 2, "Model::a", "Mesh" {{\nVersion: 232\nProperties70: {{\nP: "Lcl Scaling", "Lcl Scaling", "", "A",-1,1,1\n}}
}}\n}}\nConnections: {{\nC: "OO",2,0\nC: "OO",1,2\n}}\n"""
    for file_format, text in {"dae": dae, "fbx": fbx}.items():
        mesh = parse_mesh(text.replace("Model::a", "Model::ä").encode("latin-1"), file_format)
        assert mesh.vertices[:, 0].min() < 0
        assert compute_volume(mesh) == pytest.approx(mesh.extents.prod())
    with pytest.raises(ParseError, match="before FBX 2011"):
        parse_mesh(fbx.replace("7400", "6100").encode(), "fbx")


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_fields_are_found_by_name(encoding):
    mesh, warnings = parse_with_warnings(build_pcd(encoding), "pcd")
    assert (mesh.vertices.tolist(), warnings) == (sort_points(POINTS).tolist(), set())


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("point_format", [0, 3, 7])
def test_las_keeps_its_precision_at_a_large_offset(point_format, is_compressed):
    mesh, warnings = parse_with_warnings(build_las(point_format, is_compressed), "las")
    assert (mesh.vertices - MAP_OFFSET, warnings) == (pytest.approx(sort_points(POINTS) / 125, abs=1e-8), set())


@pytest.mark.parametrize(
    ("file_format", "data", "point_count", "code"),
    [
        ("las", build_las(withheld_count=3), 17, "withheld_points"),
        ("las", set_integer(build_las(), 107, 0), 20, "wrong_point_count"),
        ("las", set_integer(build_las(), 107, 10), 10, "unread_data"),
        ("pcd", build_pcd("ascii", 10), 20, "wrong_point_count"),
        ("pcd", build_pcd("binary", 10), 10, "unread_data"),
        ("pcd", build_pcd("ascii").replace(b".", b","), 20, "decimal_commas"),
        ("amf", build_amf().replace(b".0<", b",0<"), 8, "decimal_commas"),
        ("amf", build_amf().replace(b"</vertices>", b"<edge/></vertices>"), 8, "curved_triangles"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_repairs_and_omissions_are_reported(file_format, data, point_count, code):
    mesh, warnings = parse_with_warnings(data, file_format)
    assert (len(mesh.vertices), warnings) == (point_count, {code})


@pytest.mark.parametrize(
    ("file_format", "data", "message"),
    [
        ("amf", build_amf()[:-20], "truncated"),
        ("amf", build_amf(unit="cubit"), "cubit"),
        ("amf", build_amf(build_constellation(2, 9)), "missing object '9'"),
        ("amf", build_amf(build_constellation(2, 3) + build_constellation(3, 2)), "contains itself"),
        ("amf", build_amf("".join(build_constellation(n + 1, n, 10) for n in range(1, 9))), "the limit is"),
        ("amf", b'<!DOCTYPE a [<!ENTITY b "c">]><amf/>', "entity"),
        ("3ds", build_3ds()[:-20], "truncated"),
        ("3ds", build_3ds(faces=BOX.faces + 1), "not among its 8"),
        ("pcd", build_pcd("ascii", 21), "21 points declared, 20 found"),
        ("pcd", build_pcd("binary")[:-1], "20 points declared, 19 found"),
        ("pcd", build_pcd("binary_compressed")[:-1], "truncated"),
        ("pcd", build_pcd("binary_compressed", 20_000_000), "does not match"),
        ("pcd", build_pcd("binary").replace(b"COUNT 3", b"COUNT 999999999"), "the limit is"),
        ("las", build_las()[:-1], "20 points declared, 19 found"),
        ("las", build_las(is_compressed=True)[:-60], "truncated"),
        ("las", set_integer(build_las(), 100, 2**31), "variable-length records"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_cause(file_format, data, message):
    with pytest.raises(ParseError, match=message):
        parse_mesh(data, file_format)


def test_point_counts_are_checked_from_the_header():
    for file_format, data in {"pcd": build_pcd("binary", 10**9), "las": set_integer(build_las(), 107, 10**9)}.items():
        with pytest.raises(ParseError, match="1,000,000,000 points"):
            check_limits(data, len(data), file_format)


FUZZ_INPUTS = {
    "amf": ("amf", build_amf(build_constellation(2, 1, rz=30), second_volume_type="NegativeVolume")),
    "3ds": ("3ds", build_3ds([1])),
    "las": ("las", build_las(7)),
    **{encoding: ("pcd", build_pcd(encoding)) for encoding in ("ascii", "binary", "binary_compressed")},
}


def mutate_bytes(data, rng):
    mutated = bytearray(data)
    for index in rng.integers(len(data), size=rng.integers(1, 4)):
        mutated[index] = rng.choice([rng.integers(256), rng.choice(list(b"0123456789-e \xff"))])
    return bytes(mutated[: rng.integers(len(data))] if rng.random() < 0.1 else mutated)


@pytest.mark.parametrize("name", FUZZ_INPUTS)
def test_mutated_data_is_parsed_or_rejected(name):
    (file_format, data), rng = FUZZ_INPUTS[name], np.random.default_rng(0)
    for _ in range(60):
        inventory = Inventory()
        with suppress(ParseError):
            parse_mesh(mutate_bytes(data, rng), file_format, inventory=inventory)
        assert inventory.extras


@pytest.mark.parametrize("node_scales", [(), (1,), (1, 1)])
def test_3ds_objects_with_the_same_name_are_read_once(node_scales):
    mesh, warnings = parse_with_warnings(build_3ds(node_scales).replace(b"b\0", b"a\0"), "3ds")
    assert mesh.digest() == parse_mesh(build_3ds(), "3ds").digest()
    assert warnings == ({"duplicate_names"} if node_scales else set())


@pytest.mark.parametrize("node_scales", [(), (1,)])
def test_hidden_3ds_object_is_omitted(node_scales):
    mesh, warnings = parse_with_warnings(build_3ds(node_scales, hidden_names=[b"a\0"]), "3ds")
    assert (mesh.extents, warnings) == (pytest.approx(BOX.extents), {"hidden_objects"})
    with pytest.raises(ParseError, match="all of its objects are hidden"):
        parse_mesh(build_3ds(node_scales, hidden_names=[b"a\0", b"b\0"]), "3ds")


@pytest.mark.parametrize("prefix", ["", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf8", "UTF-8", "Shift_JIS"])
def test_amf_declaration_variants_are_accepted(prefix, encoding):
    text = build_amf('<metadata type="name">部品</metadata>').decode().replace("?>", f' encoding="{encoding}"?>')
    assert parse_mesh((prefix + text).encode(encoding), "amf").digest() == parse_mesh(build_amf(), "amf").digest()


@pytest.mark.parametrize(
    ("node_scales", "width", "expected"), [((1,), 1, "hidden_objects"), ((1, -2), 3, "hidden_members")]
)
def test_hidden_3ds_node_is_omitted_or_reported(node_scales, width, expected):
    visible_header, hidden_header = (b"a\0" + struct.pack("<HHh", flags, 0, -1) for flags in (0, 0x0800))
    mesh, warnings = parse_with_warnings(build_3ds(node_scales).replace(visible_header, hidden_header, 1), "3ds")
    assert (mesh.extents[0], warnings) == (pytest.approx(width), {expected})
