"""Wavefront OBJ: vertices and polygon faces. Materials, curves and lines are only inventoried."""

import re

import numpy as np

from shapedex.errors import ParseError
from shapedex.geometry.polygons import triangulate_polygons
from shapedex.geometry.scene import Part
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import (
    COLOURS,
    LINES,
    MATERIALS,
    MAX_COMMENT_LENGTH,
    NAMED_PARTS,
    NORMALS,
    POINTS,
    TEXTURE_COORDINATES,
    UNRECOGNISED_DATA,
    Inventory,
    Reference,
    ResourceKind,
)
from shapedex.io.formats.text import decode_text, parse_coordinates, parse_numbers, strip_comments
from shapedex.io.formats.zero_fill import strip_trailing_nuls

# Statements that usually accompany faces, or an unterminated last line.
_TRUNCATION_MARKER = re.compile(r"\n[ \t]*+(?:vt|usemtl|mtllib)[ \t]|\S[ \t]*+\Z")
# A comment such as `# Faces: 12` or `# 8 vertices, 12 faces`.
_FACE_COUNT_COMMENT = re.compile(
    r"(?m)^#(?:[ \t]*+(?:faces|triangles|polygons)[ \t]*+[:=][ \t]*+[1-9]"
    r"|(?:.{0,80},)?[ \t]*+[1-9]\d*+ (?:faces|triangles|polygons)\b)"
)
_EXTRA_BY_KEYWORD = {
    "vt": TEXTURE_COORDINATES,
    "vn": NORMALS,
    "l": LINES,
    "p": POINTS,
    **dict.fromkeys(["usemtl", "mtllib", "usemap", "maplib"], MATERIALS),
    **dict.fromkeys(
        ["vp", "cstype", "deg", "curv", "curv2", "surf", "parm", "trim", "hole", "end"], "free-form curves"
    ),
}
_FILE_STATEMENT = re.compile(r"\n[ \t]*+((?i:mtllib|maplib|call|shadow_obj|trace_obj))[ \t]+(\S(?:.*\\[ \t]*\n)*.*)")


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    inventory = context.inventory
    # With a leading newline, every pattern can start with a literal, which is faster than `^`.
    text = "\n" + strip_trailing_nuls(decode_text(data), inventory)
    _add_references(text, inventory)
    text = text.lower()
    # ZBrush stores vertex colours in comments.
    inventory.add_extra(COLOURS, "#mrgb" in text)
    declares_faces = _FACE_COUNT_COMMENT.search(text, 0, MAX_COMMENT_LENGTH) is not None
    text = re.sub(r"\\[ \t]*\n(?=[ \t]*[-+.\d])", " ", strip_comments(text, inventory))
    vertices = parse_coordinates(re.findall(r"\n[ \t]*v(?!\S)(.*)", text), inventory)
    face_lines = re.findall(r"\n[ \t]*f(?!\S)(.*)", text)
    sizes = np.fromiter((len(line.split()) for line in face_lines), np.int64, len(face_lines))
    if face_lines and sizes[-1] < 3 and not text.endswith("\n"):
        raise ParseError("it is truncated: its last face is incomplete")
    if len(vertices) and not face_lines:
        _check_point_cloud(text, declares_faces, inventory)
    corners = parse_numbers(re.sub(r"/\S*", "", " ".join(face_lines)), np.int64)
    if len(corners) != sizes.sum():
        raise ParseError("a face has a corner without a vertex index")
    if (corners < 0).any():
        # A negative index counts back from the last vertex before its face.
        is_vertex = np.array(re.findall(r"\n[ \t]*([vf])(?!\S)", text)) == "v"
        preceding_counts = np.repeat(np.cumsum(is_vertex)[~is_vertex], sizes)
        corners = np.where(corners < 0, corners + preceding_counts + 1, corners)
    corners -= 1
    triangles = triangulate_polygons(vertices, corners, sizes)
    inventory.record_faces(len(vertices), corners, sizes)
    _add_extras(text, inventory)
    return vertices, triangles


def _check_point_cloud(text: str, declares_faces: bool, inventory: Inventory) -> None:
    """Raise `ParseError` if `text`, which has vertices but no faces, is evidently not a point cloud."""
    if re.search(r"\n[ \t]*+p[ \t]", text):
        return
    if re.search(r"\n[ \t]*+(?:l|curv|surf)[ \t]", text):
        raise ParseError("it has no faces, only lines, curves or free-form surfaces; export it as a polygon mesh")
    if declares_faces:
        raise ParseError("it is truncated: its header comment declares faces, but it has none")
    if _TRUNCATION_MARKER.search(text):
        inventory.add_warning("no_faces", "it has no faces and was read as a point cloud, but may be a truncated mesh")


def _add_references(text: str, inventory: Inventory) -> None:
    for keyword, arguments in _FILE_STATEMENT.findall(text):
        kind = ResourceKind.MATERIAL_LIBRARY if keyword.lower() == "mtllib" else ResourceKind.OTHER
        arguments = re.sub(r"\\[ \t]*\n", " ", arguments).strip()
        uncommented = re.split(r"\s#", arguments)[0]
        inventory.references.append(Reference((arguments, uncommented), kind))
        # The specification separates names by spaces, but exporters also write one name that contains spaces.
        names = re.findall(r'(?i)"[^"]+"|[^\s"][^"]{0,255}?\.mtl(?!\S)|\S+', uncommented)
        if len(names) > 1:
            inventory.references += [Reference((name,), kind) for name in names]


def _add_extras(text: str, inventory: Inventory) -> None:
    keywords = set(re.findall(r"\n[ \t]*+(?![vf][ \t])(?![\0\x1a]++\s*+\Z)(\S+)", text))
    inventory.extras |= {_EXTRA_BY_KEYWORD.get(keyword, UNRECOGNISED_DATA) for keyword in keywords - {"o", "g", "s"}}
    if trailing_values := re.search(r"\n[ \t]*+v[ \t]++\S++[ \t]++\S++[ \t]++\S++[ \t]++(\S.*)", text):
        inventory.add_extra(COLOURS if len(trailing_values[1].split()) > 1 else "vertex weights")
    if "s" in keywords:
        inventory.add_extra("smoothing groups", re.search(r"\n[ \t]*+s[ \t]++(?!(?:off|0)(?!\S))\S", text))
    if keywords & {"o", "g"}:
        # An object or group name divides the model only if faces both precede and follow it.
        face_pattern, name_pattern = re.compile(r"\n[ \t]*+f[ \t]"), re.compile(r"\n[ \t]*+[og](?!\S)")
        first_face = face_pattern.search(text)
        later_name = first_face and name_pattern.search(text, first_face.end())
        inventory.add_extra(NAMED_PARTS, later_name and face_pattern.search(text, later_name.end()))
