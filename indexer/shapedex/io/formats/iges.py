"""IGES in the fixed-length text form, tessellated by OpenCASCADE, in millimetres."""

import re
from collections import defaultdict
from typing import NamedTuple

from shapedex.errors import ParseError
from shapedex.geometry.scene import Part
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import Inventory, Reference
from shapedex.io.formats.opencascade import CAD_SURFACES, EXTERNAL_PARTS_MESSAGE, check_corruption, tessellate_model
from shapedex.io.formats.text import decode_text

# A record has 72 columns of data, its section's letter and a sequence number.
_RECORD = re.compile(rb"([^\r\n]{72}([A-Z])[ \d]{7})[ \t\r\n]*?(?:[\r\n]+|(?=[^\r\n]{80})|[\0\x1a]|\Z)")
_UTF8_BOM = b"\xef\xbb\xbf"
_PARAMETER_COLUMN_COUNT = 64
_EXTERNAL_REFERENCE_TYPE = 416
_SUBFIGURE_INSTANCE_TYPE = 408
# Bounded surface, trimmed surface and B-rep face.
_FACE_TYPES = {143, 144, 510}
# Spline, ruled, revolved, extruded, B-spline and offset surfaces. One that has no parent entity is a face.
_SURFACE_TYPES = {114, 118, 120, 122, 128, 140}
# The index of the first member among the parameters of a subfigure definition and of a group.
_FIRST_MEMBER_INDEX_BY_TYPE = {308: 4, 402: 2}
# The others are plane, solid, shell and subfigure instance.
_SHAPE_TYPES = {*_FACE_TYPES, *_SURFACE_TYPES, *_FIRST_MEMBER_INDEX_BY_TYPE, 108, 186, 514, _SUBFIGURE_INSTANCE_TYPE}
_SOLID_INSTANCE_TYPE = 430
# The entities whose parameters this module reads.
_PARSED_TYPES = {_EXTERNAL_REFERENCE_TYPE, *_FIRST_MEMBER_INDEX_BY_TYPE}
# The length of a Hollerith string, which follows the entity type.
_FIRST_STRING = re.compile(rb"\s*\d+\s*\D\s*(\d{1,4})H")

type _Sections = dict[bytes, list[bytes]]


class _Entity(NamedTuple):
    type_number: int
    is_independent: bool
    is_blanked: bool
    # Its records in the parameter section.
    parameter_range: slice


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    sections = _split_sections(data)
    _check_records(data, sections)
    entities = _list_entities(sections)
    face_count = sum(
        entity.type_number in _FACE_TYPES or (entity.type_number in _SURFACE_TYPES and entity.is_independent)
        for entity in entities
    )
    if {_EXTERNAL_REFERENCE_TYPE, _SUBFIGURE_INSTANCE_TYPE} <= {entity.type_number for entity in entities}:
        raise ParseError(EXTERNAL_PARTS_MESSAGE)
    # `face_count` includes blanked faces, so only the complete model reveals unreadable ones.
    part = tessellate_model(_join_records(sections), "iges", face_count, context.inventory)
    return _omit_blanked_shapes(part, sections, entities, context.inventory)


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.add_extra(CAD_SURFACES)
    sections = _split_sections(data)
    for entity in _list_entities(sections):
        if entity.type_number == _EXTERNAL_REFERENCE_TYPE:
            parameters = _read_parameters(sections, entity)
            if match := _FIRST_STRING.match(parameters):
                inventory.references.append(Reference((decode_text(parameters[match.end() :][: int(match[1])]),)))


def _split_sections(data: bytes) -> _Sections:
    """The records of each section, by its letter. Records may have any line ending, or none."""
    sections: _Sections = defaultdict(list)
    for record, letter in _RECORD.findall(data.removeprefix(_UTF8_BOM)):
        sections[letter].append(record)
    if data[72:73] in (b"B", b"C") and b"D" not in sections and sections:
        raise ParseError("binary and compressed IGES are not supported; export it as text IGES or STEP")
    if b"G" not in sections:
        raise ParseError("it does not begin with an IGES header")
    if b"T" not in sections:
        raise ParseError("it is truncated: its terminate section is missing")
    return sections


def _join_records(sections: _Sections) -> bytes:
    return b"".join(record + b"\n" for section in sections.values() for record in section)


def _check_records(data: bytes, sections: _Sections) -> None:
    # A record with an `H` may hold a Hollerith string.
    syntax = b"".join(record for record in sections.get(b"P", []) if b"H" not in record)
    check_corruption(data[: data.rfind(sections[b"T"][-1])], syntax)
    for letter in (b"D", b"P"):
        if (records := sections.get(letter)) and int(records[-1][73:].replace(b" ", b"") or 0) > len(records):
            raise ParseError("it is corrupt: records are missing from its directory or parameter section")


def _read_parameters(sections: _Sections, entity: _Entity) -> bytes:
    return b"".join(record[:_PARAMETER_COLUMN_COUNT] for record in sections.get(b"P", [])[entity.parameter_range])


def _omit_blanked_shapes(part: Part, sections: _Sections, entities: list[_Entity], inventory: Inventory) -> Part:
    """Return `part`, the mesh of all `entities`, without the blanked ones that have no parent."""
    blanked = {
        2 * index + 1: entity
        for index, entity in enumerate(entities)
        if entity.is_blanked and entity.type_number in _SHAPE_TYPES
    }
    if not blanked:
        return part
    members = {
        field.strip()
        for entity in entities
        if (first_index := _FIRST_MEMBER_INDEX_BY_TYPE.get(entity.type_number)) and not entity.is_blanked
        for field in re.split(rb"[,;]", _read_parameters(sections, entity))[first_index:]
    }
    if member_count := sum(b"%d" % pointer in members for pointer in blanked):
        inventory.add_warning(
            "hidden_members", f"hidden members of groups or subfigures ({member_count:,}) were read as visible"
        )
    # Exporters also blank the base surfaces of visible faces, but those are not independent.
    pointers = [pointer for pointer, entity in blanked.items() if entity.is_independent]
    if not pointers:
        return part
    try:
        visible_part = tessellate_model(_join_records(_add_parents(sections, pointers)), "iges", 0, inventory)
    except ParseError as error:
        raise ParseError("all of its readable surfaces are hidden (blanked)") from error
    if len(visible_part[1]) < len(part[1]):
        inventory.add_warning("hidden_objects", "hidden (blanked) surfaces or solids were omitted")
    return visible_part


def _add_parents(sections: _Sections, pointers: list[int]) -> _Sections:
    """Add a solid instance of the entity at each of `pointers`.

    OpenCASCADE converts only entities without a parent, and ignores solid instances. Deleting an entity instead would
    expose its untrimmed surfaces.
    """
    directory, parameters = list(sections[b"D"]), list(sections[b"P"])
    for pointer in pointers:
        entry_number, parameter_number = len(directory) + 1, len(parameters) + 1
        parameters.append(
            b"%-64b%8dP%7d" % (b"%d,%d;" % (_SOLID_INSTANCE_TYPE, pointer), entry_number, parameter_number)
        )
        directory.append(b"%8d%8d%56bD%7d" % (_SOLID_INSTANCE_TYPE, parameter_number, b"00000000", entry_number))
        directory.append(b"%8d%24d%40bD%7d" % (_SOLID_INSTANCE_TYPE, 1, b"", entry_number + 1))
    return sections | {b"D": directory, b"P": parameters}


def _list_entities(sections: _Sections) -> list[_Entity]:
    """A directory entry is two records of 8-column fields, in which a blank field is 0."""
    entities, records, parsed_record_count = [], sections[b"D"], 0
    try:
        for first, second in zip(records[::2], records[1::2], strict=True):
            type_number, start, subordinate_switch, record_count = (
                int(field.strip() or 0) for field in (first[:8], first[8:16], first[66:68], second[24:32])
            )
            parameter_range = slice(max(start - 1, 0), max(start - 1, 0) + max(record_count, 0))
            # Overlapping ranges would take quadratic time to read.
            if type_number in _PARSED_TYPES:
                parsed_record_count += max(record_count, 0)
            entities.append(_Entity(type_number, subordinate_switch == 0, first[65:66] == b"1", parameter_range))
    except ValueError as error:
        raise ParseError("it is not valid IGES: its directory section is malformed") from error
    if parsed_record_count > len(sections.get(b"P", [])):
        raise ParseError("it is corrupt: its directory declares more parameter records than it has")
    return entities
