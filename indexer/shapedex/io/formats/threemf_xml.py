"""Streaming XML parsing for the parts of a 3MF package."""

from collections.abc import Callable
from xml.parsers import expat

from shapedex.errors import ParseError

type Attributes = dict[str, str]
type TextHandler = Callable[[str], None]


def parse_xml(data: bytes, path: str, handle_element: Callable[[str, Attributes], TextHandler | None]) -> None:
    """Call `handle_element` with each start tag, including its prefix, and its attributes. `data` is the member `path`.

    If the call returns a function, that receives the element's text. Handling all text would slow down meshes.
    """

    declared_encoding = ""

    def reject_doctype(*_: object) -> None:
        raise ParseError(f"its member {path!r} has a document type declaration, which 3MF forbids")

    def start_element(tag: str, attributes: Attributes) -> None:
        if handle_text := handle_element(tag, attributes):
            capture_text(handle_text)

    def capture_text(handle_text: TextHandler) -> None:
        def end_element(_: str) -> None:
            parser.CharacterDataHandler = parser.EndElementHandler = None
            handle_text("".join(chunks).strip())

        chunks: list[str] = []
        parser.CharacterDataHandler, parser.EndElementHandler = chunks.append, end_element

    def record_encoding(_version: str, encoding: str | None, _standalone: int) -> None:
        nonlocal declared_encoding
        declared_encoding = encoding or ""

    parser = expat.ParserCreate()
    parser.StartElementHandler = start_element
    parser.StartDoctypeDeclHandler = reject_doctype
    parser.XmlDeclHandler = record_encoding
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise ParseError(
            f"its member {path!r} is truncated or has an XML syntax error "
            f"at line {error.lineno:,}, column {error.offset + 1:,}"
        ) from error
    except (LookupError, ValueError) as error:
        if parser.ErrorCode != expat.errors.codes[expat.errors.XML_ERROR_UNKNOWN_ENCODING]:
            raise
        raise ParseError(f"its member {path!r} has the unsupported encoding {declared_encoding[:40]!r}") from error


def get_attribute(tag: str, attributes: Attributes, name: str) -> str:
    if name not in attributes:
        raise ParseError(f"one of its `{tag}` elements has no `{name}` attribute")
    return attributes[name]


def parse_index(tag: str, attributes: Attributes, name: str) -> int:
    """The attribute `name` as an index, which 3MF limits to 31 bits."""
    text = get_attribute(tag, attributes, name).strip()
    if not (text.isdecimal() and len(text) <= len(str(2**31)) and int(text) < 2**31):
        raise ParseError(f"one of its `{tag}` elements has {name}={text[:40]!r}, which is not an index")
    return int(text)
