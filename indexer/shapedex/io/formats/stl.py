"""STL, binary or text."""

import re

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.errors import ParseError
from shapedex.geometry.mesh import Mesh, check_element_count, compute_triangle_normals
from shapedex.geometry.scene import Part
from shapedex.io.formats import stl_binary
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import COLOURS, NAMED_PARTS, UNRECOGNISED_DATA, Inventory
from shapedex.io.formats.media_types import check_foreign_content
from shapedex.io.formats.stl_binary import COMMENT_BYTES, COUNT_BYTES, FACET_DTYPE
from shapedex.io.formats.text import decode_text, parse_coordinates, strip_comments

_TEXT_DETECTION_BYTES = 4096
# The text grammar once `solid` and the name after it are removed, which leaves `end` of `endsolid`.
_TEXT_GRAMMAR = re.compile(
    r"(?:\s*+facet(?:\s++normal(?:\s++\S++){3})?\s++outer\s++loop(?:\s++vertex\s++\S++\s++\S++\s++\S++){3}"
    r"\s++endloop\s++endfacet)*+\s*+end[\s\0\x1a]*+"
)


def check_header(header: bytes, size: int) -> None:
    """Check the declared facet count against the limit, if it matches the file `size` and is thus not text."""
    if stl_binary.matches_declared_size(header, size):
        check_element_count(stl_binary.get_declared_count(header), "triangles")


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    # A binary header may also begin with "solid", so the count decides. Text read as a count implies a file
    # beyond the size limit, unless it is UTF-32.
    if stl_binary.matches_declared_size(data, len(data)) or not _is_text(data):
        vertices = stl_binary.parse_vertices(data, context.inventory)
    else:
        text = decode_text(data).lower()
        if "\0" in text[:_TEXT_DETECTION_BYTES]:
            # An uncompressed archive contains the text of its members.
            check_foreign_content(data, "stl")
        vertices = _parse_text(text, context.inventory)
    return vertices, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)


def serialize_mesh(mesh: Mesh) -> bytes:
    """Serialise `mesh` as binary STL."""
    facets = np.zeros(len(mesh.faces), FACET_DTYPE)
    facets["normal"] = normalize_vectors(compute_triangle_normals(mesh.vertices, mesh.faces))
    facets["vertices"] = mesh.vertices[mesh.faces]
    return b"Shapedex".ljust(COMMENT_BYTES) + len(facets).to_bytes(COUNT_BYTES, "little") + facets.tobytes()


def _is_text(data: bytes) -> bool:
    prefix = decode_text(data[:_TEXT_DETECTION_BYTES]).lower()
    # The comment of a binary file may contain keywords.
    start = COMMENT_BYTES if "\0" in prefix[: stl_binary.HEADER_BYTES] else 0
    return re.search(r"facet\s+normal|outer\s+loop|end\s*solid", prefix[start:]) is not None


def _parse_text(text: str, inventory: Inventory) -> Array:
    """Three vertices for each facet in the lowercase `text`."""
    text = re.sub(r"end[ \t_]++(?=facet(?!\s+normal)|loop)", "end", text)
    is_terminated = re.search(r"end[\s_]*solid", text[text.rfind("endfacet") + 1 :])
    # Names and comments may contain keywords.
    text, keyword_count = re.subn(r"solid(?:(?!facet\s+normal).)*", "", strip_comments(text, inventory))
    is_conforming = keyword_count <= 2 and _TEXT_GRAMMAR.fullmatch(text)
    if keyword_count > 2:
        inventory.add_extra(NAMED_PARTS)
    elif not is_conforming:
        inventory.add_extra(COLOURS if "color" in text else UNRECOGNISED_DATA)
    vertex_lines = re.findall(r"vertex\s+(\S+[ \t]+\S+[ \t]+\S+)", text)
    if not is_terminated:
        raise ParseError("it is truncated: `endsolid` is missing")
    # The totals also agree if one facet has a vertex too many and another has one too few.
    has_long_facet = not is_conforming and re.search(r"vertex(?:(?:[^ev]++|e(?!ndfacet)|v(?!ertex))*+vertex){3}", text)
    if len(vertex_lines) != 3 * text.count("endfacet") or has_long_facet:
        raise ParseError("a facet lacks `endfacet`, or does not have three vertices of three coordinates")
    return parse_coordinates(vertex_lines, inventory)
