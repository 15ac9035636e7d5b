"""Zip archives, whose members are compressed independently."""

import copy
import io
import os
import shutil
import zipfile
import zlib
from functools import cached_property
from typing import IO, Any

from shapedex.errors import ParseError
from shapedex.io.archives.base import (
    CHUNK_BYTES,
    CORRUPT_MEMBER_MESSAGE,
    ENCRYPTED_MESSAGE,
    MAX_MEMBER_LIST_BYTES,
    MULTI_VOLUME_MESSAGE,
    BaseArchive,
    Entry,
    translate_corruption,
)
from shapedex.io.formats import check_byte_count

_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_DEFLATE64_METHOD = 9
# inflate64 cannot limit its output, which can be 30,000 times its input.
_DEFLATE64_CHUNK_BYTES = 4096
_END_RECORD_SIGNATURE = b"PK\5\6"
# The end record, and the longest comment that can follow it.
_END_RECORD_SEARCH_BYTES = 22 + 0xFFFF
_UNSUPPORTED_MESSAGE = "it uses an unsupported zip compression method or feature; recompress it with Deflate"


class ZipArchive(BaseArchive):
    """The zip archive in `file`, which has `size` bytes."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        super().__init__(size)
        _check_single_volume(file, size)
        try:
            with translate_corruption("it is truncated, corrupt or not a zip archive", zipfile.BadZipFile):
                self._zip_file = zipfile.ZipFile(_SizeLimitedReader(file))
        except NotImplementedError as error:
            raise ParseError(_UNSUPPORTED_MESSAGE) from error

    @cached_property
    def entries(self) -> list[Entry]:
        return [
            Entry(
                _get_name(info),
                info.file_size,
                min(info.compress_size, self.size),
                info.CRC,
                ENCRYPTED_MESSAGE if info.flag_bits & _ENCRYPTED_FLAG else None,
            )
            for info in self._zip_file.infolist()
        ]

    def _decompress_member(self, index: int) -> bytes:
        info, buffer = self._zip_file.infolist()[index], io.BytesIO()
        try:
            with translate_corruption(CORRUPT_MEMBER_MESSAGE, zipfile.BadZipFile):
                if info.compress_type == _DEFLATE64_METHOD:
                    self._inflate_deflate64(info, buffer)
                else:
                    # A single `read()` would inflate far more than the declared size before truncating the result.
                    with self._zip_file.open(info) as member:
                        shutil.copyfileobj(member, buffer, CHUNK_BYTES)
        except NotImplementedError as error:
            raise ParseError(_UNSUPPORTED_MESSAGE) from error
        return buffer.getvalue()

    def _inflate_deflate64(self, info: zipfile.ZipInfo, buffer: io.BytesIO) -> None:
        import inflate64

        # zipfile returns the compressed bytes of a member that is described as stored and has no checksum.
        raw_info = copy.copy(info)
        raw_info.compress_type, raw_info.file_size = zipfile.ZIP_STORED, info.compress_size
        del raw_info.CRC
        inflater = inflate64.Inflater()
        with self._zip_file.open(raw_info) as member:
            while buffer.tell() <= info.file_size and (chunk := member.read(_DEFLATE64_CHUNK_BYTES)):
                buffer.write(inflater.inflate(chunk))
        if buffer.tell() != info.file_size or zlib.crc32(buffer.getbuffer()) != info.CRC:
            raise ParseError(CORRUPT_MEMBER_MESSAGE)


def _get_name(info: zipfile.ZipInfo) -> str | bytes:
    # zipfile takes the name from a valid Unicode Path field, and decodes any other unmarked name as CP437.
    if info.flag_bits & _UTF8_FLAG or info.filename.encode() in info.extra:
        return info.filename
    return info.orig_filename.partition("\0")[0].encode("cp437")


def _check_single_volume(file: IO[bytes], size: int) -> None:
    """zipfile ignores the disk number in the end record, and would report each member as corrupt."""
    file.seek(-min(size, _END_RECORD_SEARCH_BYTES), os.SEEK_END)
    _, signature, record = file.read().rpartition(_END_RECORD_SIGNATURE)
    has_end_record = signature and int.from_bytes(record[16:18], "little") == len(record) - 18
    # 0xFFFF refers to the Zip64 end record, which zipfile checks.
    if has_end_record and record[:2] not in (b"\0\0", b"\xff\xff"):
        raise ParseError(MULTI_VOLUME_MESSAGE)


class _SizeLimitedReader:
    """Limits the central directory, which zipfile loads in one `read` and expands to an object per entry."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        check_byte_count(size, "the size of its zip central directory", MAX_MEMBER_LIST_BYTES)
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
