"""FBX 7, binary or text, imported by Assimp, in metres."""

import re
from collections.abc import Iterator

from shapedex.errors import ParseError
from shapedex.geometry.scene import Part
from shapedex.io.formats.assimp import import_scene
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import ANIMATIONS, MATERIALS, SCENE_SETTINGS, TEXTURES, Inventory, Reference
from shapedex.io.formats.text import decode_text

_BINARY_MAGIC = b"Kaydara"
# A binary node is its name's length, its name and its properties. A string property is `S`, a length and the bytes.
_BINARY_PATH = re.compile(
    rb"(?s)(?:\x08File[Nn]ame|\x10RelativeFile[Nn]ame|XRefUrlS(?:\0\0\0\0|\x01\0\0\0.|\x02\0\0\0..))S(..\0\0)"
)
_TEXT_PATH = re.compile(rb'(?:\b(?:Relative)?File[Nn]ame:|"XRefUrl",\s*"[^"]*",)\s*"([^"\r\n]*)"')
_EXTRA_BY_MARKER = {b"KeyTime": ANIMATIONS, b"LayerElementMaterial": MATERIALS, b"RelativeFilename": TEXTURES}


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    if not data.startswith(_BINARY_MAGIC):
        # Assimp does not detect a text file that is truncated between sections.
        if data.count(b"{") > data.count(b"}"):
            raise ParseError("it is truncated: a section is not closed")
        # The binding accepts only UTF-8 names. Objects are linked by id, so their names do not matter.
        data = data.decode(errors="replace").encode()
    return import_scene(data, "fbx")


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.add_extra(SCENE_SETTINGS)
    inventory.extras |= {extra for marker, extra in _EXTRA_BY_MARKER.items() if marker in data}
    for path in dict.fromkeys(_find_paths(data)):
        # Each animation take names a `.tak` file, although its curves are embedded.
        if path and not path.endswith(b".tak"):
            inventory.references.append(Reference((decode_text(path),)))


def _find_paths(data: bytes) -> Iterator[bytes]:
    if data.startswith(_BINARY_MAGIC):
        for match in _BINARY_PATH.finditer(data):
            yield data[match.end() : match.end() + int.from_bytes(match[1], "little")]
    else:
        yield from _TEXT_PATH.findall(data)
