"""Read the XML of an AMF file into objects and constellations, without building an element tree."""

import re
from array import array
from dataclasses import dataclass, field
from xml.parsers import expat

from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count
from shapedex.geometry.scene import MAX_DEPTH

# The text of an element's children, by tag. A `metadata` child is keyed by its `type`.
type Properties = dict[str, str]

# The groups are the leading whitespace and the encoding.
_DECLARATION = re.compile(rb"""(?:\xef\xbb\xbf)?(\s*+)<\?xml\s(?:[^>]*?encoding\s*+=\s*+["']([\w.-]++))?[^>]*+>""")


def _normalize_declaration(data: bytes) -> bytes | str:
    """Expat rejects whitespace before the declaration, aliases such as `utf8`, and most multi-byte encodings."""
    match = _DECLARATION.match(data)
    if not match:
        return data
    encoding = (match[2] or b"utf-8").decode().lower()
    if encoding == "utf-8" and not match[1]:
        return data
    # The declaration matched as ASCII, so a declared UTF-16 is wrong. Keeping the whitespace preserves line numbers.
    return (match[1] + data[match.end() :]).decode("utf-8" if encoding == "utf-16" else encoding, errors="replace")


@dataclass
class Volume:
    # Three vertex indices for each triangle.
    corners: array[int]
    properties: Properties


@dataclass
class Object:
    # Three for each vertex.
    coordinates: array[float] = field(default_factory=lambda: array("d"))
    volumes: list[Volume] = field(default_factory=list)


class Document:
    def __init__(self, data: bytes) -> None:
        self.unit = "millimeter"
        self.objects: dict[str, Object] = {}
        # The instances of each constellation.
        self.constellations: dict[str, list[Properties]] = {}
        self.tags: set[str] = set()
        self.has_decimal_commas = False
        # The tag and properties of each open element. Attributes are properties whose keys begin with `@`.
        self._stack: list[tuple[str, Properties]] = []
        self._text: list[str] = []
        self._object, self._corners = Object(), array("q")
        self._instances: list[Properties] = []
        self._vertex_count = self._triangle_count = 0
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start_element, self._end_element
        parser.CharacterDataHandler = self._text.append
        parser.EntityDeclHandler = self._reject_entity
        try:
            parser.Parse(_normalize_declaration(data), True)
        except expat.ExpatError as error:
            raise ParseError(
                f"it is not valid AMF: its XML is malformed or truncated at line {error.lineno:,}"
            ) from error
        except (ValueError, LookupError) as error:
            raise ParseError("it is not valid AMF: its XML declares an unsupported encoding") from error

    def _reject_entity(self, *_: object) -> None:
        raise ParseError("its XML declares an entity, which is not supported")

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2].lower()
        if not self._stack:
            if tag != "amf":
                raise ParseError("it is not AMF: its root element is not `amf`")
            self.unit = attributes.get("unit") or attributes.get("units") or self.unit
        elif len(self._stack) > MAX_DEPTH:
            raise ParseError(f"its XML elements are nested more than {MAX_DEPTH} deep, the limit")
        self._stack.append((tag, {f"@{name}": value for name, value in attributes.items()} if attributes else {}))
        self._text.clear()

    def _end_element(self, _: str) -> None:
        tag, properties = self._stack.pop()
        self.tags.add(tag)
        if not self._stack:
            return
        parent_tag, parent_properties = self._stack[-1]
        try:
            match parent_tag, tag:
                case "vertex", "coordinates":
                    self._add_vertex(properties)
                case "volume", "triangle":
                    self._add_triangle(properties)
                case "mesh", "volume":
                    self._object.volumes.append(Volume(self._corners, properties))
                    self._corners = array("q")
                case "constellation", "instance":
                    self._instances.append(properties)
                case "amf", "object":
                    self._add_object(properties.get("@id", ""))
                case "amf", "constellation":
                    self.constellations.setdefault(properties.get("@id", ""), []).extend(self._instances)
                    self._instances = []
                case "coordinates" | "instance", _:
                    text = "".join(self._text)
                    self.has_decimal_commas |= "," in text
                    parent_properties[tag] = text.replace(",", ".")
                case _, "metadata":
                    parent_properties[properties.get("@type", "")] = "".join(self._text).strip()
                case _:
                    parent_properties[tag] = "".join(self._text)
        except (KeyError, ValueError, OverflowError) as error:
            raise ParseError(f"it is not valid AMF: a `{tag}` element does not hold three valid numbers") from error
        self._text.clear()

    def _add_vertex(self, properties: Properties) -> None:
        self._object.coordinates.extend([float(properties[axis]) for axis in "xyz"])
        self._vertex_count += 1
        check_element_count(self._vertex_count // 3, "triangles")

    def _add_triangle(self, properties: Properties) -> None:
        self._corners.extend((int(properties["v1"]), int(properties["v2"]), int(properties["v3"])))
        self._triangle_count += 1
        check_element_count(self._triangle_count, "triangles")

    def _add_object(self, object_id: str) -> None:
        if object_id in self.objects and object_id:
            raise ParseError(f"it is not valid AMF: several objects have the id {object_id[:50]!r}")
        # No attribute value contains a null character.
        self.objects[object_id or f"\0{len(self.objects)}"] = self._object
        self._object = Object()
