"""Choose the reader for an archive."""

from collections.abc import Callable
from functools import partial
from typing import IO

from shapedex.errors import ParseError
from shapedex.io.archives.base import CORRUPT_MESSAGE, MULTI_VOLUME_MESSAGE, BaseArchive
from shapedex.io.archives.compressed_file import CompressedFile
from shapedex.io.archives.file_names import is_first_volume, is_tar_file, strip_compression_suffix
from shapedex.io.archives.native import stream_native_members
from shapedex.io.archives.rar import RAR4_SIGNATURE, RAR5_SIGNATURE, stream_rar_members
from shapedex.io.archives.solid import MemberStream, SolidArchive
from shapedex.io.archives.tar import stream_tar_members
from shapedex.io.archives.zip import ZipArchive
from shapedex.io.formats import get_format_name

_ZIP_SIGNATURE = b"PK\3\4"
_STREAMERS_BY_SIGNATURE: dict[bytes, Callable[[IO[bytes]], MemberStream]] = {
    b"7z\xbc\xaf\x27\x1c": partial(stream_native_members, format_name="7zip"),
    RAR4_SIGNATURE: partial(stream_rar_members, format_name="rar"),
    RAR5_SIGNATURE: partial(stream_rar_members, format_name="rar5"),
}


def load_archive(file: IO[bytes], size: int, name: str, spool_key: str) -> BaseArchive:
    """Open `file`, whose base name is `name`. Its signature takes precedence, since archives are often misnamed."""
    if is_first_volume(name):
        raise ParseError(MULTI_VOLUME_MESSAGE)
    if strip_compression_suffix(name) != name and not is_tar_file(name):
        return CompressedFile(file, size, name)
    header = file.read(max(map(len, _STREAMERS_BY_SIGNATURE)))
    for signature, stream_members in _STREAMERS_BY_SIGNATURE.items():
        if header.startswith(signature):
            return SolidArchive(partial(stream_members, file), size, spool_key)
    if header.startswith(_ZIP_SIGNATURE) or get_format_name(name) == "zip":
        return ZipArchive(file, size)
    if is_tar_file(name):
        return SolidArchive(partial(stream_tar_members, file), size, spool_key)
    raise ParseError(CORRUPT_MESSAGE)
