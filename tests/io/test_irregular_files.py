"""STL, OBJ, OFF, PLY and XYZ files as exporters and spreadsheets save them: repairs, warnings and refusals."""

import gzip
import io
import random
import re
import struct
import tarfile
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image

from shapedex.errors import ParseError
from shapedex.geometry.conversion import to_mesh
from shapedex.geometry.mesh import MAX_COORDINATE
from shapedex.io.formats.inventory import Inventory
from shapedex.io.formats.parsing import parse_mesh

SOLID = trimesh.creation.icosahedron().apply_scale([1.5, 2.25, 4.125])
TRIANGLES = SOLID.triangles.round(3)
SOLID = trimesh.Trimesh(SOLID.vertices.round(3), SOLID.faces, process=False)
TEXTS = {
    "stl": SOLID.export(file_type="stl_ascii"),
    "obj": SOLID.export(file_type="obj"),
    "off": SOLID.export(file_type="off"),
    "ply": SOLID.export(file_type="ply", encoding="ascii").decode(),
}
POINTS = (np.random.default_rng(0).random((30, 3)) * [30, 20, 10]).round(2)


def assert_parsed(data, file_format, expected, warning_codes=()):
    inventory = Inventory()
    mesh = parse_mesh(data.encode() if isinstance(data, str) else data, file_format, inventory=inventory)
    assert mesh.digest() == to_mesh(expected).digest()
    assert set(inventory.warnings) == set(warning_codes)


def build_stl(triangles=TRIANGLES, count=None, build_attribute=lambda index: bytes(2)):
    records = [
        struct.pack("<12f", 0, 0, 1, *triangle.ravel()) + build_attribute(index)
        for index, triangle in enumerate(triangles)
    ]
    return bytes(80) + struct.pack("<I", len(records) if count is None else count) + b"".join(records)


def build_counted_attribute(index):
    return struct.pack("<H", index % 5) + b"\x07" * (index % 5)


def build_cloud_ply(rows, names="x y z", further_header="", further_body=b""):
    properties = "".join(f"property float {name}\n" for name in names.split())
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(rows)}\n{properties}{further_header}"
    return f"{header}end_header\n".encode() + np.asarray(rows, "<f4").tobytes() + further_body


def format_rows(template, header=""):
    return header + "".join(template.format(x=x, y=y, z=z, i=i + 1) + "\n" for i, (x, y, z) in enumerate(POINTS))


@pytest.mark.parametrize(
    ("data", "warning_codes"),
    [
        *((build_stl(count=count), ["wrong_facet_count"]) for count in (0, 1, 10, 19)),
        (build_stl(count=7) + bytes(128), ["wrong_facet_count"]),
        (build_stl(count=7, build_attribute=lambda _: b"\x1f\x80"), ["wrong_facet_count"]),
        (build_stl(build_attribute=build_counted_attribute), ["facet_size"]),
        (build_stl(build_attribute=lambda _: b"\x32\0" + bytes(50)), ["facet_size"]),
        (build_stl(build_attribute=lambda _: b"\4\0" + bytes(4)) + b"\n", ["facet_size"]),
        (build_stl(count=0, build_attribute=build_counted_attribute), ["facet_size", "wrong_facet_count"]),
        (build_stl(build_attribute=lambda _: bytes(4)), ["facet_size"]),
        (build_stl(build_attribute=lambda _: b""), ["facet_size"]),
        (build_stl(build_attribute=lambda index: bytes([index == 3, 0])) + b"\n", []),
        (build_stl() + bytes(500), []),
        (build_stl() + b"EXPORTED 20240101 BY A CAD PROGRAM " * 5, ["unread_data"]),
        (build_stl() * 2, ["unread_data"]),
        (TEXTS["stl"].replace("end", "end "), []),
    ],
    ids=lambda value: "",
)
def test_irregular_stl_yields_every_facet(data, warning_codes):
    assert_parsed(data, "stl", SOLID, warning_codes)


@pytest.mark.parametrize("file_format", TEXTS)
def test_decimal_commas_are_read(file_format):
    assert_parsed(TEXTS[file_format].replace(".", ","), file_format, SOLID, ["decimal_commas"])


@pytest.mark.parametrize(
    ("triangle", "code"),
    [
        *(([[0, 0, 0], [1, 0, 0], [value, 1, 0]], "invalid_coordinates") for value in (np.nan, -np.inf, 3e38)),
        *((np.eye(3) + distance, "distant_geometry") for distance in (2e3, 1e6, 1e12)),
        ([[0, 0, 0], [1, 0, 0], [0, 1e9, 0]], "distant_geometry"),
    ],
)
def test_invalid_or_distant_triangle_is_omitted(triangle, code):
    triangles = np.concatenate([[triangle], TRIANGLES])
    assert_parsed(build_stl(triangles), "stl", SOLID, [code])
    with pytest.warns(UserWarning, match="1 of 21 triangles omitted"):
        mesh = to_mesh((triangles.reshape(-1, 3), np.arange(63).reshape(-1, 3)))
    assert (mesh.digest(), mesh.dropped) == (to_mesh(SOLID).digest(), 1)


@pytest.mark.parametrize(
    "triangles", [[np.eye(3) * 1e4], trimesh.creation.box().triangles + 2e3], ids=["floor", "part"]
)
def test_distant_real_geometry_is_kept(triangles):
    assert len(parse_mesh(build_stl(np.concatenate([TRIANGLES, triangles])), "stl").faces) == 20 + len(triangles)


@pytest.mark.parametrize("value", ["nan", "-nan(ind)", "1.#QNAN0", "-1.#IND00e+000"])
def test_face_with_nan_in_text_is_omitted(value):
    assert_parsed(TEXTS["obj"] + f"\nv 1 1 {value}\nf 1 2 -1\n", "obj", SOLID, ["invalid_coordinates"])


@pytest.mark.parametrize(
    ("text", "warning_codes"),
    [
        (format_rows("{z},{y},{x}", "Z,Y,X\n"), []),
        (format_rows("{i},{x},{y},{z}", ",x,y,z\n"), []),
        (format_rows("0 1 {x} {y} {z}", "//nx ny X Y Z\n"), []),
        (format_rows("{y} {x} {z}", "# Y (mm) X (mm) Z (mm)\n"), []),
        (format_rows("{i}\tp {i}a\t{z}\t{x}\t{y}", "Point ID\tName\tPosition Z\tPos_X [m]\ty_mm\n"), []),
        (format_rows("P{i},{y},{x},{z},old oak tree", "Point,Northing,Easting,Elevation,Note\n"), []),
        (format_rows('"{x}","{y}","{z}"', '"x","y","z"\n'), []),
        (format_rows('"{x}" "{y}" "{z}"'), []),
        (format_rows('"{x}","{y}","{z}"').replace(".", ","), []),
        (format_rows("{x};{y};{z};", "sep=;\n3D scan;;;\n;;;\n30;;;\nx;y;z;\n").replace(".", ","), []),
        (format_rows("{x} {y} {z}", "Scan of a part\n2024-01-02 10:30\nUnits: mm\n----\n"), []),
        (format_rows("{x} {y} {z} 1 2 3", "# exported as x y z with their colours\n"), ["column_names"]),
        (format_rows("7 {z} {y} {x}", "Point ID  Z coord  Y coord  X coord\n"), []),
        (format_rows("{x},{y},{z} 255 0 0"), []),
        (format_rows("{x} {y} {z},"), []),
        (format_rows("{x} {y} {z}", f"x{'m' * 99}! {'coord' * 99}!\n"), []),
        (format_rows("{x},{y},{z}", "x,y,z\n") * 2 + "\x1a", []),
        (format_rows("P{i} {x} {y} {z}"), []),
        (format_rows("{i} {x} {y} {z}"), ["point_numbers"]),
        (format_rows("{i:.18e} {x} {y} {z}"), ["point_numbers"]),
        (format_rows("0.5,{x},{y},{z}", "time,X1,Y1,Z1\n"), []),
        (format_rows("0.5;{x};{y};{z}", "Zeit;Rechtswert;Hochwert;Höhe\n"), []),
        (format_rows("7 {x} {y} {z}", "intensity px py pz\n"), []),
        (format_rows("{x} {y} {z} 7", "# a b c d\n"), ["column_names"]),
        (format_rows("{x},{y},{z}", "0,1,2\n"), ["omitted_lines"]),
        (format_rows("{i},{x},{y},{z}", ",0,1,2\n"), ["omitted_lines", "point_numbers"]),
        (format_rows("{x} {y} {z}", "2024\n"), ["ambiguous_count"]),
        (format_rows("{x} {y} {z}") + "\0" * 99, ["zero_filled"]),
        (format_rows("{x} {y} {z}") + "End of scan\n", ["omitted_lines"]),
        (format_rows("{x},{y},{z}", "1,2x,3\n"), ["omitted_lines"]),
        (format_rows("{x},{y},{z}\n1,,3\nNA,NA,NA"), ["invalid_coordinates"]),
        (format_rows("{x} {y} {z}", "nan nan nan\n" * 1500), ["invalid_coordinates"]),
        (format_rows("{x} {y} {z}") + "1e9 0 0\n", ["distant_geometry"]),
    ],
    ids=lambda value: "",
)
def test_xyz_layouts_yield_the_same_points(text, warning_codes):
    assert_parsed(text, "xyz", POINTS, warning_codes)


@pytest.mark.parametrize(
    ("file_format", "data", "warning_codes"),
    [
        ("obj", format_rows("vn 0 0 1\nv {x} {y} {z} 1 0 0", "# Faces: 0\n"), []),
        ("obj", format_rows("v {x} {y} {z}\np {i}", "mtllib a.mtl\n"), []),
        ("obj", format_rows("v {x} {y} {z}", "mtllib a.mtl\n"), ["no_faces"]),
        ("obj", format_rows("v {x} {y} {z}").rstrip(), ["no_faces"]),
        ("ply", build_cloud_ply(POINTS, "x y z", "element sensor 1\nproperty list uchar uchar id\n", b"\1\7"), []),
        ("ply", build_cloud_ply([*POINTS, *np.full((90, 3), np.nan)]), ["invalid_coordinates"]),
        (
            "ply",
            build_cloud_ply([*((*point, 0.5, -4) for point in POINTS), (90, 0, 0, -6, -4)], "x y z opacity scale_0"),
            ["transparent_splats"],
        ),
        ("ply", build_cloud_ply([(*point, 20 * (point[0] > 9)) for point in POINTS], "x y z opacity"), []),
    ],
    ids=lambda value: "",
)
def test_point_clouds_are_read(file_format, data, warning_codes):
    assert_parsed(data, file_format, POINTS, warning_codes)


@pytest.mark.parametrize("surplus", [" 200 30 30", " 0", " 0.5 0.5 0.5 1"])
def test_surplus_numbers_on_ply_face_lines_are_omitted(surplus):
    assert_parsed(re.sub(r"(?m)^3 .*", rf"\g<0>{surplus}", TEXTS["ply"]), "ply", SOLID, ["undeclared_values"])


def test_faces_after_the_declared_count_are_reported():
    expected = SOLID.vertices, SOLID.faces[:19]
    assert_parsed(TEXTS["off"].replace("12 20", "12 19"), "off", expected, ["unread_data"])
    assert_parsed(SOLID.export(file_type="ply").replace(b"face 20", b"face 19"), "ply", expected, ["unread_data"])


@pytest.mark.parametrize(
    ("file_format", "data", "message"),
    [
        ("stl", build_stl(count=0)[:-20], "truncated within triangle 20"),
        ("stl", build_stl(build_attribute=build_counted_attribute)[:-30], "20 triangles declared, 19 found"),
        ("stl", build_stl([*TRIANGLES, *TRIANGLES * np.nan]), "NaN"),
        ("stl", build_stl([*TRIANGLES, *TRIANGLES + 1e6]), "too far apart"),
        ("stl", b"Access to this file is denied. " * 9, "neither text facets nor binary"),
        ("stl", random.Random(0).randbytes(900), "neither text facets nor binary"),
        ("xyz", format_rows("{i},{x},{y}", "id,x,y\n").encode(), "no z column"),
        ("xyz", format_rows("0.5 {x} {y} {z}", "GPS time x y z\n").encode(), "names 5 columns"),
        *(("xyz", text.encode(), f"it is {name.upper()}, not XYZ") for name, text in TEXTS.items()),
        ("xyz", format_rows("0.5,{x},{y},{z}", "t,a,b,c\n").encode(), "'t,a,b,c' does not identify"),
        ("xyz", format_rows("{x},{y},7,{z}", "x,y,intensity,zz\n").encode(), "no z column; name the"),
        ("xyz", format_rows("{x} {y} {z}", "2048\n").encode(), "2,048 points declared"),
        ("stl", bytes(900), "only zero bytes"),
        ("obj", b"v 1,250 0 0\nv 0 980 0\nv 0 0 5\nf 1 2 3\n", "comma in '1,250' is ambiguous"),
        ("obj", b"v 1 0 0\nv 0 one 0\nv 0 0 5\nf 1 2 3\n", "vertex 2 is not three numbers: '0 one 0'"),
        ("obj", b"v 1 0 0\nv 0 1 0\nv 0 0 5\nf 1 2 c\n", "'c' is not an integer"),
        ("obj", b"v 1 0 0\nv 0 1 0\nv 0 0 5\nl 1 2 3\n", "only lines"),
        ("off", b"OFF BINARY\n\0\0\0\3", "binary OFF"),
        ("ply", build_cloud_ply(POINTS, "packed_position packed_scale packed_color"), "compressed Gaussian splat"),
        ("ply", build_cloud_ply(POINTS, "x y z", "element edge 20\nproperty uchar a\n", bytes(20)), "`edge`"),
        ("ply", build_cloud_ply(POINTS).replace(b"vertex 30", b"vertex 40000000"), "the limit"),
        ("xyz", format_rows("{x},{y},{z}").replace(".", ",").encode(), "both columns and decimals"),
        ("xyz", format_rows("{z} {y} {x} 1", "z y x\n").encode(), "names 3 columns, but its rows have 4"),
        ("xyz", format_rows("{x} {y} {z}").encode() + b"1.5 2", "may be truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_the_cause(file_format, data, message):
    with pytest.raises(ParseError, match=message):
        parse_mesh(data, file_format)


@pytest.mark.parametrize("file_format", ["stl", "obj", "off", "ply", "xyz", "glb", "3mf"])
def test_refusal_names_the_real_file_type(file_format):
    image, archive = io.BytesIO(), io.BytesIO()
    Image.new("RGB", (64, 64)).save(image, "png")
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr("a.stl", TEXTS["stl"])
    data_by_description = {
        "an HTML page": b"\n\n<!DOCTYPE html>\n<html><body>" + b"<p>Sign in</p>\n" * 20,
        "a PNG image": image.getvalue(),
        "a gzip file": gzip.compress(build_stl(), mtime=0),
        **({} if file_format == "glb" else {"a JSON document": b'{"message": "Not Found"}'}),
        **({} if file_format == "3mf" else {"a zip archive": archive.getvalue()}),
    }
    for description, data in data_by_description.items():
        with pytest.raises(ParseError, match=f"it is {description}, not {file_format.upper()}"):
            parse_mesh(data, file_format)


def test_xyz_commas_that_may_separate_thousands_are_reported():
    text = "".join(f"{x:.3f}\t{y:.3f}\t{z:.3f}\n" for x, y, z in POINTS + 1).replace(".", ",")
    assert_parsed(text, "xyz", (POINTS + 1).round(3), ["decimal_commas"])


@pytest.mark.parametrize("prefix", ["7", "7 {i}"])
def test_xyz_leading_integer_columns_are_reported(prefix):
    inventory = Inventory()
    parse_mesh(format_rows(prefix + " {x} {y} {z}").encode(), "xyz", inventory=inventory)
    assert set(inventory.warnings) == {"ambiguous_columns"}


def test_zero_filled_tail_is_refused_or_reported():
    sphere, rng = trimesh.creation.icosphere(2), random.Random(0)
    files = [(name, sphere.export(file_type=name)) for name in ("stl", "ply", "obj", "off")]
    files += [("ply", build_cloud_ply(sphere.vertices)), ("xyz", format_rows("{x} {y} {z}"))]
    for file_format, contents in files:
        data = contents.encode() if isinstance(contents, str) else contents
        for size in rng.sample(range(len(data) // 4, len(data) * 9 // 10), 12):
            inventory = Inventory()
            try:
                parse_mesh(data[:size].ljust(len(data), b"\0"), file_format, inventory=inventory)
                message = inventory.warnings["zero_filled"]
            except ParseError as error:
                message = str(error)
            assert "truncated" in message, (file_format, size)


def test_stl_with_a_few_zero_facets_is_read():
    zero_facets = np.zeros((3, 3, 3))
    assert_parsed(build_stl([*zero_facets, *TRIANGLES]), "stl", SOLID)
    assert_parsed(build_stl([*TRIANGLES, *zero_facets]), "stl", SOLID, ["zero_filled"])


@pytest.mark.parametrize(
    "data", [build_stl(np.tile(TRIANGLES, (9, 1, 1))), TEXTS["stl"].encode()], ids=["binary", "text"]
)
@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_tar_archive_is_not_repaired_as_stl(data, tar_format):
    archive, member = io.BytesIO(), tarfile.TarInfo("a.stl")
    member.size = len(data)
    with tarfile.open(fileobj=archive, mode="w", format=tar_format) as writer:
        writer.addfile(member, io.BytesIO(data))
    with pytest.raises(ParseError, match="it is a tar archive, not STL"):
        parse_mesh(archive.getvalue(), "stl")


FUZZ_SEEDS = {
    "stl": [TEXTS["stl"].encode(), build_stl(), build_stl(build_attribute=build_counted_attribute)],
    "obj": [TEXTS["obj"].encode(), b"mtllib a\nv 2 0 0\nv 1 .5 0\nv 0 2 0\nv 0 0 0\nf 1/1 2//1 \\\n -2 -1\n"],
    "off": [TEXTS["off"].encode(), b"COFF\n4 1 0\n2 0 0 1\n1 .5 0 1\n0 2 0 1\n0 0 0 1\n4 0 1 2 3 9 9 9\n"],
    "ply": [
        TEXTS["ply"].encode(),
        TEXTS["ply"].replace("element face", "element tristrips").encode(),
        SOLID.export(file_type="ply"),
        build_cloud_ply(np.hstack([POINTS, POINTS]), "x y z opacity scale_0 rot_0"),
    ],
    "xyz": [
        format_rows("{i} {x} {y} {z}", "30\n").encode(),
        format_rows('"{z}",{y},{x}', "Title\nz,y,x\n").encode(),
        format_rows("{x};{y};{z}").replace(".", ",").encode(),
    ],
}
FUZZ_TOKENS = [
    *b'nan -inf 1e999 -1 0 4294967295 99999999999999999999999 1,5 " # , ; / \\ list double x \0 \xff\xfe'.split(),
    *(b"", b"\n", b"\t", b"\r", b"\x0c", b"\x1c", b"\xc2\xa0", "²٣".encode(), b"\xff\xff\xff\x7f"),
]


def mutate_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        pieces = re.split(rng.choice([rb"(\s)", rb"(\n)", rb"(?s)(.)"]), data)
        index = rng.randrange(len(pieces))
        match rng.randrange(5):
            case 0:
                del pieces[index + 1 :]
            case 1:
                pieces[index] = rng.choice(pieces)
            case 2:
                pieces[index] = rng.randbytes(rng.randint(1, 4))
            case _:
                pieces[index] = rng.choice(FUZZ_TOKENS)
        data = b"".join(pieces)
    return data


def check_result_or_named_refusal(data, file_format):
    try:
        mesh = parse_mesh(data, file_format)
    except ParseError as error:
        message = str(error)
    else:
        assert np.abs(mesh.vertices).max() <= MAX_COORDINATE
        assert len(mesh.vertices) <= len(data)
        assert not len(mesh.faces) or mesh.area > 0
        return
    # This is the message for an exception that the reader did not anticipate.
    assert "its data is malformed" not in message, data
    assert len(message) < 1000
    assert message.isprintable()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("file_format", FUZZ_SEEDS)
def test_mutated_files_yield_a_mesh_or_named_refusal(file_format):
    rng = random.Random(0)
    for _ in range(120):
        check_result_or_named_refusal(mutate_bytes(rng.choice(FUZZ_SEEDS[file_format]), rng), file_format)
