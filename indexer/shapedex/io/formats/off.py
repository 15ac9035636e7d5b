"""Geomview's OFF, with the prefixes for colours, normals and texture coordinates."""

import re
from contextlib import suppress

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.polygons import triangulate_polygons
from shapedex.geometry.scene import Part
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import COLOURS, NORMALS, TEXTURE_COORDINATES, TRAILING_DATA
from shapedex.io.formats.text import decode_text, parse_coordinates, parse_numbers, strip_comments
from shapedex.io.formats.zero_fill import strip_trailing_nuls

# The keyword and edge count are optional, and some exporters put no line break after the keyword.
_HEADER = re.compile(r"\s*+(?:((?:st)?c?n?)off)?\s*+(\d{1,18})\s+(\d{1,18})(?:[ \t]+\d+)?[ \t]*(?:\n|$)")
_EXTRA_BY_PREFIX = {"st": TEXTURE_COORDINATES, "c": COLOURS, "n": NORMALS}


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    inventory = context.inventory
    text = strip_comments(strip_trailing_nuls(decode_text(data)).lower(), inventory)
    header = _HEADER.match(text)
    if header is None:
        if re.match(r"\s*+\w*off\s+binary", text):
            raise ParseError("binary OFF is not supported; export it as text")
        raise ParseError("it does not begin with a text OFF header and its vertex and face counts")
    vertex_count, face_count = int(header[2]), int(header[3])
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    if len(lines) < vertex_count + face_count:
        raise ParseError(
            f"it is truncated: {vertex_count:,} vertices and {face_count:,} faces declared, {len(lines):,} lines found"
        )
    vertex_lines, face_lines = lines[:vertex_count], lines[vertex_count : vertex_count + face_count]
    vertices = parse_coordinates(vertex_lines, inventory)
    corners, sizes = _parse_polygons(face_lines)
    triangles = triangulate_polygons(vertices, corners, sizes)

    inventory.record_faces(vertex_count, corners, sizes)
    declared_extras = {extra for prefix, extra in _EXTRA_BY_PREFIX.items() if prefix in (header[1] or "")}
    inventory.extras |= declared_extras
    inventory.add_extra(COLOURS, not declared_extras and _count_values(vertex_lines) > 3 * vertex_count)
    inventory.add_extra(COLOURS, _count_values(face_lines) > face_count + len(corners))
    inventory.add_extra(TRAILING_DATA, len(lines) > vertex_count + face_count)
    if unread_count := sum(line.lstrip()[0].isdigit() for line in lines[vertex_count + face_count :]):
        inventory.add_warning(
            "unread_data", f"lines of numbers after its declared faces were not read: {unread_count:,}"
        )
    return vertices, triangles


def _count_values(lines: list[str]) -> int:
    return sum(map(len, map(str.split, lines)))


def _parse_polygons(lines: list[str]) -> tuple[Array, Array]:
    """The concatenated vertex indices of the faces in `lines`, and the number of them in each face."""
    sizes = parse_numbers(" ".join([line.split(None, 1)[0] for line in lines]), np.int64)
    if len(lines) and (sizes == 3).all():
        with suppress(ValueError):
            return np.loadtxt(lines, np.int64, usecols=(1, 2, 3)).ravel(), sizes
    # A colour may follow a face's vertex indices.
    corners = [token for line, size in zip(lines, sizes.tolist(), strict=False) for token in line.split()[1 : size + 1]]
    if len(corners) != sum(sizes.tolist()) or (sizes < 0).any():
        raise ParseError("a face has fewer vertex indices than it declares")
    return parse_numbers(" ".join(corners), np.int64), sizes
