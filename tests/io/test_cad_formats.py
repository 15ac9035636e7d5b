"""STEP and IGES: compression, units, unreadable faces, links to other files and the duplicate report."""

import gzip
import json
import os
import re

import numpy as np
import pytest

from shapedex.duplicates.report import find_duplicates
from shapedex.errors import ParseError
from shapedex.io.formats import FORMAT_BY_ALIAS, FORMATS, UNSUPPORTED_FORMATS, get_format_name
from shapedex.io.formats.inventory import Inventory
from shapedex.io.formats.parsing import inspect_file, parse_mesh
from support import build_zip

# A tetrahedron of volume 4, wound outwards.
VERTICES = np.array([[0, 0, 0], [2, 0, 0], [0, 3, 0], [0, 0, 4]], float)
FACES = [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]
DOCUMENTED_DEFINITION = "PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS('a (b)','it''s',#4,#5,\n(#90))"


def build_step(extra_entities="", definition="PRODUCT_DEFINITION('','',#4,#5)", representation=9):
    def format_vector(vector):
        return "(" + ",".join(f"{value:.6f}" for value in vector) + ")"

    entities = [f"#{20 + index}=CARTESIAN_POINT('',{format_vector(point)});" for index, point in enumerate(VERTICES)]
    for index, (a, b, c) in enumerate(FACES):
        n, edge = 100 + 10 * index, VERTICES[b] - VERTICES[a]
        entities.append(
            f"#{n}=FACE_SURFACE('',(#{n + 1}),#{n + 3},.T.);#{n + 1}=FACE_OUTER_BOUND('',#{n + 2},.T.);"
            f"#{n + 2}=POLY_LOOP('',(#{20 + a},#{20 + b},#{20 + c}));#{n + 3}=PLANE('',#{n + 4});"
            f"#{n + 4}=AXIS2_PLACEMENT_3D('',#{20 + a},#{n + 5},#{n + 6});"
            f"#{n + 5}=DIRECTION('',{format_vector(np.cross(edge, VERTICES[c] - VERTICES[a]))});"
            f"#{n + 6}=DIRECTION('',{format_vector(edge)});"
        )
    return f"""ISO-10303-21;HEADER;FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;DATA;
#1=APPLICATION_CONTEXT('');#2=PRODUCT_CONTEXT('',#1,'');#3=PRODUCT('a','part #77','',(#2));
#4=PRODUCT_DEFINITION_FORMATION('','',#3);#5=PRODUCT_DEFINITION_CONTEXT('',#1,'');#6={definition};
#7=PRODUCT_DEFINITION_SHAPE('','',#6);#8=SHAPE_DEFINITION_REPRESENTATION(#7,#{representation});
#9=FACETED_BREP_SHAPE_REPRESENTATION('',(#10),#30);#10=FACETED_BREP('',#11);
#11=CLOSED_SHELL('',(#100,#110,#120,#130));/* #12=CLOSED_SHELL('',(#500)); */
#30=(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT((#33))REPRESENTATION_CONTEXT('',''));
#33=(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.));
{"".join(entities)}{extra_entities}
ENDSEC;END-ISO-10303-21;
""".encode()


def build_iges(entities, unit="2,2HMM", line_ending="\n"):
    """Each of `entities` is a parameter list, a status and the directory index of a transform."""

    def split_text(text, width):
        return [text[start : start + width] for start in range(0, len(text), width)]

    header = f"1H,,1H;,1Ha,1Ha,1Ha,1Ha,32,38,6,308,15,1Ha,1.,{unit},1,0.1,13H200101.000000,1E-6,100.,1Ha,1Ha,11,0;"
    sections = {"S": [""], "G": split_text(header, 72), "D": [], "P": []}
    for parameters, status, transform in entities:
        type_number, lines = parameters.partition(",")[0], re.findall(r".{1,63}[,;]", parameters + ";")
        first_fields = [type_number, len(sections["P"]) + 1, 0, 0, 0, 0, transform, 0, status]
        form = int(type_number == "416" or parameters.startswith("124,-"))
        sections["P"] += [f"{line:64}{len(sections['D']) + 1:8}" for line in lines]
        for fields in (first_fields, [type_number, 0, 0, len(lines), form]):
            sections["D"].append("".join(f"{field:>8}" for field in fields))
    sections["T"] = ["".join(f"{letter}{len(lines):7}" for letter, lines in sections.items())]
    return "".join(
        f"{line:72}{letter}{index + 1:7}{line_ending}"
        for letter, lines in sections.items()
        for index, line in enumerate(lines)
    ).encode()


def build_patch(z=0, status="00000000"):
    """A bilinear B-spline surface of 2 by 3 whose normal is +Z."""
    points = ",".join(f"{x}.,{y}.,{z}." for y in (0, 3) for x in (0, 2))
    return f"128,1,1,1,1,0,0,1,0,0,0.,0.,1.,1.,0.,0.,1.,1.,1.,1.,1.,1.,{points},0.,1.,0.,1.", status, 0


def parse_with_warnings(data, file_format):
    inventory = Inventory()
    return parse_mesh(data, file_format, inventory=inventory), inventory.warnings


def compute_volume(mesh):
    return np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6


@pytest.mark.parametrize(
    "compress",
    [
        bytes,
        gzip.compress,
        lambda data: build_zip({"part": data}),
        lambda data: build_zip({"a.STP": data, "__MACOSX/._a.STP": b"x", "notes.txt": b"x"}),
    ],
)
def test_step_is_read_with_any_compression(compress):
    mesh, warnings = parse_with_warnings(compress(build_step()), get_format_name("a.stpZ"))
    assert (compute_volume(mesh), mesh.up_axis, warnings) == (pytest.approx(4), "z", {})


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (b"#103=PLANE", b"#103=UNKNOWN_SURFACE", "unreadable_faces"),
        (b"#110=FACE_SURFACE", b"#119=FACE_SURFACE", "unreadable_faces"),
        (b"#100,#110,", b"#100,", "open_solid"),
        (b"#106=", b"#109=", "missing_entities"),
    ],
)
def test_step_damage_is_reported(old, new, code):
    assert code in parse_with_warnings(build_step().replace(old, new), "step")[1]


@pytest.mark.parametrize("name", ["drawing.pdf", "drawing.dwg", "source.SLDPRT", "DRW-100"])
@pytest.mark.parametrize("entity", ["DOCUMENT('{0}','{0}','',#91)", "DOCUMENT_FILE('{0}','',$,#91,'','')"])
def test_step_part_that_cites_a_document_is_read(name, entity):
    data = build_step(f"#90={entity.format(name)};#91=DOCUMENT_TYPE('');", DOCUMENTED_DEFINITION)
    mesh, warnings = parse_with_warnings(data, "step")
    assert (compute_volume(mesh), warnings) == (pytest.approx(4), {})


def build_step_instance(axes, origin, scale):
    vectors = "".join(
        f"#{45 + index}={'DIRECTION' if index < 3 else 'CARTESIAN_POINT'}('',({x:.12f},{y:.12f},{z:.12f}));"
        for index, (x, y, z) in enumerate([*axes, origin])
    )
    entities = f"""#40=SHAPE_REPRESENTATION('',(#41),#30);#41=MAPPED_ITEM('',#42,#44);#42=REPRESENTATION_MAP(#43,#9);
#43=AXIS2_PLACEMENT_3D('',#20,$,$);#44 = CARTESIAN_TRANSFORMATION_OPERATOR_3D('','','',#45,#46,#48,{scale},#47);"""
    return build_step(entities + vectors, representation=40)


@pytest.mark.parametrize("seed", range(6))
def test_mirrored_step_instance_is_reflected_and_faces_outwards(seed):
    rng = np.random.default_rng(seed)
    axes, origin = np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.uniform(-9, 9, 3)
    axes[1] *= (-1) ** seed
    mesh, warnings = parse_with_warnings(build_step_instance(axes, origin, "$" if seed < 2 else "1."), "step")
    assert (compute_volume(mesh), warnings) == (pytest.approx(4, rel=1e-4), {})
    assert np.sort(mesh.vertices, axis=0) == pytest.approx(np.sort(VERTICES @ axes + origin, axis=0), abs=1e-4)


def test_scaled_step_instance_has_its_size():
    mesh, warnings = parse_with_warnings(build_step_instance(np.eye(3), [1, 1, 1], "2."), "step")
    assert mesh.vertices.max(axis=0) == pytest.approx([5, 7, 9])
    assert warnings or compute_volume(mesh) == pytest.approx(32)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", "", "  \n"])
@pytest.mark.parametrize(("unit", "scale"), [("2,2HMM", 1), ("1,2HIN", 25.4), ("6,1HM", 1000)])
def test_iges_is_converted_to_millimetres(unit, scale, line_ending):
    mesh, warnings = parse_with_warnings(build_iges([build_patch(), build_patch(4)], unit, line_ending), "iges")
    assert (mesh.extents, mesh.up_axis, warnings) == (pytest.approx(scale * np.array([2, 3, 4])), "z", {})


def test_unreadable_iges_face_is_reported():
    data = build_iges([build_patch(), ("144,99,0,0,0", "00000000", 0)])
    assert parse_with_warnings(data, "iges")[1] == {"unreadable_faces": "1 of 2 faces could not be read"}


def test_mirrored_iges_instance_keeps_its_orientation():
    definition = [build_patch(1, "00010000"), ("308,0,1Ha,1,1", "00010200", 0)]
    mirror = "124,-1.,0.,0.,0.,0.,1.,0.,0.,0.,0.,1.,0.", "00000000", 0
    instance = "408,3,0.,0.,0.,1.", "00000000", 5
    mesh, warnings = parse_with_warnings(build_iges([*definition, mirror, instance]), "iges")
    assert (mesh.vertices[:, 0].min(), compute_volume(mesh), warnings) == (-2, pytest.approx(2), {})


IGES_ASSEMBLY = build_iges(
    [("416,7Hlid.igs", "00010000", 0), ("308,0,1Ha,1,1", "00010200", 0), ("408,3,0.,0.,0.,1.", "00000000", 0)]
)


@pytest.mark.parametrize(
    ("file_format", "data", "message"),
    [
        ("step", build_zip({"a.stp": build_step(), "b.stp": build_step()}), "archive of 2 STEP files"),
        ("step", gzip.compress(build_step(), mtime=0)[:-40], "truncated"),
        ("step", build_step().replace(b"=PLANE", b"=OTHER"), "none of its 4 faces"),
        ("step", build_step("#90=DOCUMENT('','lid.stp','',#1);", DOCUMENTED_DEFINITION), "other files"),
        ("iges", build_iges([build_patch()])[:-100], "truncated"),
        ("iges", build_iges([("110,0.,0.,0.,1.,1.,1.", "00000000", 0)]), "no surfaces"),
        ("iges", IGES_ASSEMBLY, "other files"),
        ("iges", build_step(), "STEP model, not IGES"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_cause(file_format, data, message):
    with pytest.raises(ParseError, match=message):
        parse_mesh(data, file_format)


def test_references_are_listed():
    compressed = gzip.compress(build_step("#90=DOCUMENT_FILE('a.pdf','',$,#1,'','');"))
    assert [reference.spellings for reference in inspect_file(compressed, "step").references] == [("a.pdf",)]
    assert [reference.spellings for reference in inspect_file(IGES_ASSEMBLY, "iges").references] == [("lid.igs",)]


def test_exact_surfaces_and_meshes_never_replace_each_other(indexer, tmp_path):
    iges = build_iges([build_patch(), build_patch(4)])
    for name, data in {"a.stpz": gzip.compress(build_step()), "b.igs": iges}.items():
        (tmp_path / name).write_bytes(data)
        mesh = parse_mesh(data, get_format_name(name)).to_trimesh()
        (tmp_path / name).with_suffix(".stl").write_bytes(mesh.export(file_type="stl"))
    for name, data in {"b copy.iges": iges, "lid.igs": iges, "assembly.igs": IGES_ASSEMBLY}.items():
        (tmp_path / name).write_bytes(data)
    indexer(tmp_path)
    groups = find_duplicates(indexer.connection, directory=str(tmp_path)).groups
    actions = {os.path.relpath(member.path, tmp_path): member.action for group in groups for member in group.members}
    assert actions.keys() == {"a.stpz", "a.stl", "b.igs", "b.stl", "b copy.iges", "lid.igs"}
    assert [name for name, action in actions.items() if action == "redundant"] == ["b copy.iges"]


def test_sql_and_python_have_the_same_aliases(indexer):
    connection = indexer.connection
    definition = connection.execute("SELECT pg_get_functiondef('normalize_format'::regproc)").fetchone()[0]
    assert json.loads(re.search(r"\{.*\}", definition)[0]) == FORMAT_BY_ALIAS
    for name in (*FORMATS, *FORMAT_BY_ALIAS, "xstp"):
        row = connection.execute("SELECT normalize_format(%s)", [f".{name.upper()}"]).fetchone()
        assert row[0] == get_format_name(f"a.{name}")
    assert set(FORMAT_BY_ALIAS.values()) <= FORMATS.keys()
    assert UNSUPPORTED_FORMATS.keys().isdisjoint([*FORMATS, *FORMAT_BY_ALIAS])


@pytest.mark.parametrize(
    ("entities", "height", "expected"),
    [
        ([build_patch(50, "01000000")], 4, {"hidden_objects"}),
        (
            [build_patch(50, "00010000"), ("308,0,1Ha,1,5", "00010200", 0), ("408,7,0.,0.,0.,1.", "01000000", 0)],
            4,
            {"hidden_objects"},
        ),
        ([build_patch(50, "00010000"), ("144,5,0,0,0", "01000000", 0)], 4, {"hidden_objects"}),
        ([build_patch(50, "01010000"), ("144,5,0,0,0", "00000000", 0)], 50, set()),
        (
            [build_patch(50, "01020000"), ("308,0,1Ha,1,5", "00010200", 0), ("408,7,0.,0.,0.,1.", "00000000", 0)],
            50,
            {"hidden_members"},
        ),
    ],
)
def test_blanked_iges_shapes_are_omitted_or_reported(entities, height, expected):
    mesh, warnings = parse_with_warnings(build_iges([build_patch(), build_patch(4), *entities]), "iges")
    assert (mesh.extents[2], set(warnings)) == (pytest.approx(height), expected)


def test_iges_with_only_blanked_surfaces_is_refused():
    with pytest.raises(ParseError, match="hidden"):
        parse_mesh(build_iges([build_patch(1, "01000000")]), "iges")


@pytest.mark.parametrize("file_format", ["step", "iges"])
@pytest.mark.parametrize("fill_byte", [b"\0", b"\xff"])
def test_overwritten_block_is_refused(file_format, fill_byte):
    data = build_step() if file_format == "step" else build_iges([build_patch(z) for z in range(9)])
    assert parse_mesh(data + bytes(512), file_format).digest() == parse_mesh(data, file_format).digest()
    for offset in np.random.default_rng(0).integers(500, len(data) - 800, 20):
        with pytest.raises(ParseError, match="it is corrupt"):
            parse_mesh(data[:offset] + fill_byte * 512 + data[offset + 512 :], file_format)
