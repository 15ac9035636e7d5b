"""Stream the members of a RAR archive, with the checks that libarchive omits."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import IO, Any

from shapedex.errors import ParseError
from shapedex.io.archives.base import (
    CORRUPT_MEMBER_MESSAGE,
    CORRUPT_MESSAGE,
    ENCRYPTED_MESSAGE,
    MULTI_VOLUME_MESSAGE,
    translate_corruption,
)
from shapedex.io.archives.native import stream_native_members
from shapedex.io.archives.solid import MemberStream

RAR4_SIGNATURE, RAR5_SIGNATURE = b"Rar!\x1a\x07\0", b"Rar!\x1a\x07\x01\0"
# Earlier versions of RAR write no end header.
_MIN_VERSION_WITH_END_HEADER = 29


def stream_rar_members(file: IO[bytes], format_name: str) -> MemberStream:
    """libarchive verifies neither the checksum of a stored member nor the end of the archive, and misses encryption."""
    with translate_corruption(CORRUPT_MESSAGE):
        headers = _read_member_headers(file)
        with closing(stream_native_members(file, format_name)) as members:
            for member, header in zip(members, headers, strict=True):
                yield replace(member, chunks=_verify_chunks(member.chunks, header))


def _read_member_headers(file: IO[bytes]) -> list[Any]:
    import rarfile

    # rarfile would run an external program to decompress a comment.
    rarfile.RAR_MAX_COMMENT = -1
    headers: list[Any] = []
    file.seek(0)
    with translate_corruption(CORRUPT_MESSAGE, rarfile.Error):
        archive = rarfile.RarFile(file, info_callback=headers.append, errors="strict", part_only=True)
    if any(header.type == rarfile.RAR_BLOCK_MAIN and header.flags & rarfile.RAR_MAIN_VOLUME for header in headers):
        raise ParseError(MULTI_VOLUME_MESSAGE)
    member_headers = [header for header in headers if header.type == rarfile.RAR_BLOCK_FILE and not header.is_dir()]
    # Skipping a member of a solid archive would decompress its encrypted data.
    if archive.needs_password() and (not member_headers or archive.is_solid()):
        raise ParseError(ENCRYPTED_MESSAGE)
    version = max((header.extract_version for header in member_headers), default=_MIN_VERSION_WITH_END_HEADER)
    if version >= _MIN_VERSION_WITH_END_HEADER and not (headers and headers[-1].type == rarfile.RAR_BLOCK_ENDARC):
        raise ParseError(CORRUPT_MESSAGE)
    return member_headers


def _verify_chunks(chunks: Iterable[bytes], header: Any) -> Iterator[bytes]:
    if header.needs_password():
        raise ParseError(ENCRYPTED_MESSAGE)
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
        yield chunk
    if header.CRC not in (None, checksum):
        raise ParseError(CORRUPT_MEMBER_MESSAGE)
