"""COLLADA, imported by Assimp, in metres."""

import html
import re

from shapedex.errors import ParseError
from shapedex.geometry.scene import Part
from shapedex.io.formats.assimp import import_scene
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import ANIMATIONS, MATERIALS, SCENE_SETTINGS, SKELETONS, TEXTURES, Inventory
from shapedex.io.formats.text import decode_text

_ZIP_END_RECORD_SIGNATURE = b"PK\x05\x06"
# A comment of up to 64 KiB may follow the record.
_ZIP_END_RECORD_SEARCH_BYTES = 70_000
_ROOT_TAG_SEARCH_BYTES = 65_536
_EXTRA_BY_TAG = {"animation": ANIMATIONS, "material": MATERIALS, "image": TEXTURES, "skin": SKELETONS}
_IMAGE = re.compile(r"(?s)<image\b[^<>]*+(?<!/)>(.*?)(?:</image\s*>|\Z)")
# Version 1.5 wraps the URI in `ref`.
_IMAGE_URI = re.compile(r"<(?:init_from|ref)\b[^<>]*+>\s*+(?:<!\[CDATA\[(.*?)\]\]>|([^<]+))")
_URI_ATTRIBUTE = re.compile(r"""\s(url|source|target)\s*=\s*(?:"([^"#<]++)(#?)|'([^'#<]++)(#?))""")


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    # Assimp would also open a zip archive with this suffix, bypassing the archive limits.
    is_zip = _ZIP_END_RECORD_SIGNATURE in data[-_ZIP_END_RECORD_SEARCH_BYTES:]
    if is_zip or "<collada" not in decode_text(data[:_ROOT_TAG_SEARCH_BYTES]).lower():
        raise ParseError("it is not COLLADA")
    return import_scene(data, "dae")


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    """Uses regular expressions, because an XML parser would reject malformed files that Assimp accepts."""
    text = decode_text(data)
    inventory.add_extra(SCENE_SETTINGS)
    inventory.extras |= {_EXTRA_BY_TAG[tag] for tag in re.findall(rf"<({'|'.join(_EXTRA_BY_TAG)})[\s>]", text)}
    for image in _IMAGE.findall(text):
        for literal, escaped in _IMAGE_URI.findall(image):
            inventory.add_uri(literal or html.unescape(escaped.strip()))
    for match in _URI_ATTRIBUTE.finditer(text):
        # Without a fragment, `source` and `target` are identifiers within the document.
        if match[1] == "url" or match[3] or match[5]:
            inventory.add_uri(html.unescape(match[2] or match[4]))
