"""STEP, plain or compressed, tessellated by OpenCASCADE, in millimetres."""

import re

import numpy as np

from shapedex.errors import ParseError
from shapedex.geometry.mesh import find_unique_rows
from shapedex.geometry.scene import Part
from shapedex.io.formats import FORMATS, UNSUPPORTED_FORMATS, get_format_name
from shapedex.io.formats.compressed import decompress_model
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import Inventory, Reference
from shapedex.io.formats.opencascade import CAD_SURFACES, EXTERNAL_PARTS_MESSAGE, check_corruption, tessellate_model
from shapedex.io.formats.step_transforms import rewrite_operators
from shapedex.io.formats.text import decode_text

_HEADER_SEARCH_BYTES = 4096
_TRAILER = b"END-ISO-10303-21"
_TRAILER_SEARCH_BYTES = 65_536
_STRING_OR_COMMENT = re.compile(rb"(?s)'[^']*+'?|/\*.*?(?:\*/|\Z)")
# Entities are matched by their long and short names. These patterns apply to the result of `_strip_literals`.
_SHELL = re.compile(rb"=(CLOSED_SHELL|CLSSHL|OPEN_SHELL|OPNSHL)\([$]?,\(([#\d,]*+)")
_ENTITY_ID = re.compile(rb"#(\d++)(=?)")
_OPEN_SURFACE = re.compile(rb"OPEN_SHELL|OPNSHL|_SURFACE_MODEL|GEOMETRIC_SET|TESSELLATED")
_ASSEMBLY_ENTITY = re.compile(rb"NEXT_ASSEMBLY_USAGE_OCCURRENCE|NAUO")
_FILE_LINK_ENTITY = re.compile(rb"_WITH_ASSOCIATED_DOCUMENTS|PDWAD|DOCUMENT_FILE|DCMFL")
# A product definition with a list of documents. The group holds the attributes of a plain product definition.
_DOCUMENTED_DEFINITION = re.compile(
    rb"(?is)(?:PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS|PDWAD)\s*+\(((?:'[^']*+'|[^'();])*+)\([^()]*+\)\s*+\)"
)
# The entities through which OpenCASCADE would open other files.
_DOCUMENT_REFERENCE_ENTITY = re.compile(
    rb"(?i)APPLIED_DOCUMENT_REFERENCE|\bAPDCRF\b|PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS|\bPDWAD\b"
)
_DRAWING_FORMATS = ("dwg", "dxf")
# The entities whose first or second attribute is the name of an external file.
_FILE_ENTITY = re.compile(
    rb"(?i)=\s*+(?:DOCUMENT(?:_FILE)?|DCMFL|DCMNT|APPLIED_EXTERNAL_IDENTIFICATION_ASSIGNMENT|AEIA|EXTERNAL_SOURCE)\s*+\("
    rb"(?:\s*+IDENTIFIER\s*+\()?\s*+'((?:[^']|'')*+)'(?:\s*+,\s*+'((?:[^']|'')*+)')?"
)
_STRING_ESCAPE = re.compile(r"\\X2\\((?:[0-9A-F]{4})+)\\X0\\|\\X\\([0-9A-F]{2})|\\S\\([ -~])|(\\\\|'')")


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    data = decompress_model(data, "step", context.inventory)
    header_offset = data[:_HEADER_SEARCH_BYTES].upper().find(b"ISO-10303-21")
    if header_offset < 0:
        raise ParseError("it does not begin with a STEP header")
    _, trailer, padding = data[-_TRAILER_SEARCH_BYTES:].upper().rpartition(_TRAILER)
    if not trailer:
        raise ParseError("it is truncated: `END-ISO-10303-21` is missing")
    data = data[header_offset:]
    entities = _strip_literals(data)
    check_corruption(data[: len(data) - len(padding)], entities.partition(_TRAILER)[0])
    face_count = len({face for _, faces in _SHELL.findall(entities) for face in faces.split(b",") if face})
    _check_external_parts(data, entities, face_count, context.inventory)
    has_only_solids = face_count and not _OPEN_SURFACE.search(entities)
    if missing_count := _count_missing_entities(entities):
        context.inventory.add_warning("missing_entities", f"entities that it refers to ({missing_count:,}) are missing")
    data = rewrite_operators(_remove_document_links(data), entities)
    del entities
    part = tessellate_model(data, "step", face_count, context.inventory)
    # The face count reveals neither a lost hole nor a loss that is offset by faces that OpenCASCADE splits.
    if has_only_solids and "unreadable_faces" not in context.inventory.warnings and _has_boundary_edges(part):
        context.inventory.add_warning("open_solid", "a solid has gaps, so a face or one of its edges was not read")
    return part


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.add_extra(CAD_SURFACES)
    inventory.references += [Reference((name,)) for name in _list_file_names(decompress_model(data, "step", inventory))]


def _strip_literals(data: bytes) -> bytes:
    """Return `data` in upper case, without strings, comments and whitespace."""
    return _STRING_OR_COMMENT.sub(b"", data).translate(None, b" \t\r\n").upper()


def _count_missing_entities(entities: bytes) -> int:
    """OpenCASCADE patches the geometry around a missing entity, which can change the shape."""
    defined_ids: set[bytes] = set()
    referenced_ids: set[bytes] = set()
    for match in _ENTITY_ID.finditer(entities):
        (defined_ids if match[2] else referenced_ids).add(match[1])
    return len(referenced_ids - defined_ids)


def _check_external_parts(data: bytes, entities: bytes, face_count: int, inventory: Inventory) -> None:
    """Reject or report an assembly that links to other models. A link to a drawing or another document is harmless."""
    if not _FILE_LINK_ENTITY.search(entities):
        return
    formats = {get_format_name(name) for name in _list_file_names(data)}.difference(_DRAWING_FORMATS)
    has_model_links = not formats.isdisjoint(FORMATS | UNSUPPORTED_FORMATS)
    is_assembly = _ASSEMBLY_ENTITY.search(entities)
    if "step" in formats or (not face_count and (has_model_links or is_assembly)):
        raise ParseError(EXTERNAL_PARTS_MESSAGE)
    # A single part may cite the native file that it was exported from.
    if has_model_links and is_assembly:
        inventory.add_warning("external_parts", "models in other files were omitted")


def _remove_document_links(data: bytes) -> bytes:
    data = _DOCUMENTED_DEFINITION.sub(lambda match: b"PRODUCT_DEFINITION(%b)" % match[1].rstrip().rstrip(b","), data)
    return _DOCUMENT_REFERENCE_ENTITY.sub(b"UNREAD_REFERENCE", data)


def _has_boundary_edges(part: Part) -> bool:
    """Whether an edge belongs to an odd number of triangles once equal vertices are welded."""
    vertices, faces = part
    starts = find_unique_rows(vertices + 0.0)[1].astype(np.int64)[faces]
    ends = np.roll(starts, 1, axis=1)
    edge_keys = np.minimum(starts, ends) * len(vertices) + np.maximum(starts, ends)
    return bool((np.unique(edge_keys[starts != ends], return_counts=True)[1] % 2).any())


def _list_file_names(data: bytes) -> list[str]:
    names = (_decode_string(literal) for literals in _FILE_ENTITY.findall(data) for literal in literals if literal)
    return [name for name in names if re.search(r"\.\w+$", name)]


def _decode_string(literal: bytes) -> str:
    """Apply the escapes of ISO 10303-21, in which line breaks within a string are insignificant."""

    def decode_escape(match: re.Match[str]) -> str:
        if match[1]:
            return bytes.fromhex(match[1]).decode("utf-16-be", errors="replace")
        if match[2]:
            return chr(int(match[2], 16))
        return chr(ord(match[3]) + 128) if match[3] else match[4][0]

    return _STRING_ESCAPE.sub(decode_escape, decode_text(literal).replace("\n", ""))
