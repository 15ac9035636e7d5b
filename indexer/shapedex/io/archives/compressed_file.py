"""A single compressed file, such as `part.stl.gz`, as an archive with one member."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from functools import cached_property
from typing import IO, Any

from shapedex.io.archives.base import (
    CHUNK_BYTES,
    CORRUPT_MESSAGE,
    BaseArchive,
    Entry,
    check_member_size,
    translate_corruption,
)
from shapedex.io.archives.file_names import strip_compression_suffix


class _GzipReader(gzip.GzipFile):
    """Ignores a line ending after the last gzip member. Other trailing data can be a corrupt member, so it raises."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(-2, io.SEEK_END)
        tail = file.read()
        file.seek(0)
        # gzip reports the bytes that it finds instead of a signature only in its message.
        self._ignored_errors = {f"Not a gzipped file ({data!r})" for data in (tail, tail[1:]) if data.isspace()}
        super().__init__(fileobj=file, mode="rb")

    def read(self, size: int | None = -1) -> bytes:
        # `GzipFile.read` would discard the data that precedes the error.
        remaining_bytes, chunks = sys.maxsize if size is None or size < 0 else size, []
        try:
            while remaining_bytes and (chunk := self.read1(min(remaining_bytes, CHUNK_BYTES))):
                chunks.append(chunk)
                remaining_bytes -= len(chunk)
        except gzip.BadGzipFile as error:
            if str(error) not in self._ignored_errors:
                raise
        return b"".join(chunks)


_OPENERS_BY_SIGNATURE: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": _GzipReader,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    # The skippable frame with which pzstd begins.
    b"\x50\x2a\x4d\x18": zstd.open,
}


def open_decompressed(file: IO[bytes]) -> IO[bytes]:
    """The decompressed contents of `file`, or `file` itself: a browser can decompress a download but keep its name."""
    file.seek(0)
    header = file.read(max(map(len, _OPENERS_BY_SIGNATURE)))
    file.seek(0)
    opener = next((opener for signature, opener in _OPENERS_BY_SIGNATURE.items() if header.startswith(signature)), None)
    return opener(file) if opener else file


class CompressedFile(BaseArchive):
    """The member is named after the file, because the name in a gzip header is optional and often obsolete."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        super().__init__(size)
        self._file = file
        self._member_name = strip_compression_suffix(name)

    @cached_property
    def entries(self) -> list[Entry]:
        byte_count = checksum = 0
        for chunk in self._iterate_chunks():
            byte_count, checksum = byte_count + len(chunk), zlib.crc32(chunk, checksum)
        return [Entry(self._member_name, byte_count, self.size, checksum)]

    @cached_property
    def index_by_name(self) -> dict[str, int]:
        return {self._member_name: 0}

    def get_rejection_reason(self, index: int) -> None:
        """The size is not declared, so the limits are checked during decompression."""

    def may_hide_resource(self, name: str) -> bool:
        """The model's resources would be beside the compressed file."""
        return True

    def _decompress_member(self, index: int) -> bytes:
        buffer = io.BytesIO()
        buffer.writelines(self._iterate_chunks())
        return buffer.getvalue()

    def _iterate_chunks(self) -> Iterator[bytes]:
        byte_count = 0
        with translate_corruption(CORRUPT_MESSAGE):
            stream = open_decompressed(self._file)
            while chunk := stream.read(CHUNK_BYTES):
                byte_count += len(chunk)
                check_member_size(byte_count, self.size)
                yield chunk
