"""Unwrap a model that its format allows to be stored as a zip or gzip file."""

import io

from shapedex.errors import ParseError
from shapedex.io.archives.compressed_file import CompressedFile
from shapedex.io.archives.zip import ZipArchive
from shapedex.io.formats import get_format_name
from shapedex.io.formats.inventory import Inventory

_ZIP_SIGNATURE, _GZIP_SIGNATURE = b"PK\x03\x04", b"\x1f\x8b"


def decompress_model(data: bytes, format_name: str, inventory: Inventory) -> bytes:
    """Return the only model of `format_name` in the archive `data`, or `data` itself if it is not compressed."""
    if data.startswith(_GZIP_SIGNATURE):
        return CompressedFile(io.BytesIO(data), len(data), format_name).read_member(0)
    if not data.startswith(_ZIP_SIGNATURE):
        return data
    archive = ZipArchive(io.BytesIO(data), len(data))
    # macOS stores a member's metadata under the same name with the prefix `._`.
    names = [name for name in archive.index_by_name if not name.rpartition("/")[2].startswith("._")]
    if len(names) != 1:
        inventory.add_extra("other archive members")
        names = [name for name in names if get_format_name(name) == format_name]
    if len(names) != 1:
        raise ParseError(
            f"it is an archive of {len(names):,} {format_name.upper()} files, not of one; extract it to index them"
        )
    return archive.read_member(archive.index_by_name[names[0]])
