"""Name the real type of a file that the reader for its extension has rejected, or would have to repair."""

import re
from functools import cache

from pure_magic_rs import MagicDb

from shapedex.errors import ParseError

_DETECTION_BYTES = 4 * 1024**2
_SIGNATURE_SEARCH_BYTES = 4096
# Model formats for which the magic database has no media type.
_SIGNATURE_BY_FORMAT = {
    "ply": rb"\Aply\s+(?:format|comment)",
    "off": rb"\AC?N?OFF\s+\d",
    "fbx": rb"\A(?:Kaydara FBX Binary|; FBX \d)",
    "stl": rb"\Asolid.*+\s+facet\s+normal",
    "obj": rb"(?m)(?:^v(?: +[-+.\deE]++){3,7} *\r?\n){3}",
}
_load_magic_database = cache(MagicDb)
# By media type: a description, and the formats whose valid files may have that type.
_DESCRIPTION_BY_MEDIA_TYPE = {
    "text/html": ("an HTML page", ""),
    "application/xhtml+xml": ("an HTML page", ""),
    "text/xml": ("an XML document", "dae amf"),
    "application/json": ("a JSON document", "gltf glb"),
    "application/pdf": ("a PDF document", ""),
    "application/zip": ("a zip archive", "3mf amf step"),
    "application/gzip": ("a gzip file", "amf step"),
    "application/x-7z-compressed": ("a 7z archive", ""),
    "application/vnd.rar": ("a RAR archive", ""),
    "application/x-rar": ("a RAR archive", ""),
    "application/x-tar": ("a tar archive", ""),
    "application/x-bzip2": ("a bzip2 file", ""),
    "application/x-xz": ("an xz file", ""),
    "application/zstd": ("a Zstandard file", ""),
    "application/x-blender": ("a Blender file", ""),
    "application/x-coff": ("a compiler's object file", ""),
    "application/x-object": ("a compiler's object file", ""),
    "model/3mf": ("a 3MF model", "3mf"),
    "model/gltf-binary": ("a GLB model", "gltf glb"),
    "model/step": ("a STEP model", "step"),
    # Only types with a long signature, because binary geometry matches short ones by chance.
    **{f"image/{name.lower()}": (f"a {name} image", "") for name in ("PNG", "JPEG", "GIF", "WebP", "TIFF", "BMP")},
    "image/svg+xml": ("an SVG image", ""),
    "image/avif": ("an AVIF image", ""),
    "image/heic": ("a HEIC image", ""),
}


def check_foreign_content(data: bytes, file_format: str) -> None:
    """Raise `ParseError` if `data` is evidently not a file of `file_format`."""
    if message := describe_foreign_content(data, file_format):
        raise ParseError(message)


def describe_foreign_content(data: bytes, file_format: str) -> str | None:
    """Return an error message if `data` is evidently not a file of `file_format`, and otherwise None."""
    prefix = data[:_DETECTION_BYTES]
    if data.count(0) == len(data):
        return "it contains only zero bytes, as an interrupted download or copy does"
    for name, signature in _SIGNATURE_BY_FORMAT.items():
        if re.search(signature, prefix[:_SIGNATURE_SEARCH_BYTES]):
            message = f"it is {name.upper()}, not {file_format.upper()}; rename it to .{name}"
            return None if name == file_format else message
    media_type = _load_magic_database().best_magic_buffer(prefix).mime_type
    # Any text with a `<title>` tag, which COLLADA also has, is detected as HTML.
    if media_type == "text/html" and b"html" not in prefix[:_SIGNATURE_SEARCH_BYTES].lower():
        return None
    description, own_formats = _DESCRIPTION_BY_MEDIA_TYPE.get(media_type, ("", ""))
    if not description or file_format in own_formats.split():
        return None
    advice = "download the model itself" if "html" in media_type else "its extension is wrong"
    return f"it is {description}, not {file_format.upper()}; {advice}"
