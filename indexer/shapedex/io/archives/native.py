"""Stream the members of a 7z or RAR archive with libarchive. It is native code, so it must run in a subprocess."""

import ctypes
import errno
import importlib
import locale
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import IO, Any

from shapedex.errors import ParseError
from shapedex.io.archives.base import (
    CORRUPT_MEMBER_MESSAGE,
    CORRUPT_MESSAGE,
    ENCRYPTED_MESSAGE,
)
from shapedex.io.archives.solid import MemberStream, StreamedMember

_BLOCK_BYTES = 64 * 1024
_MISSING_LIBRARY_MESSAGE = "7z and RAR archives need libarchive; install the package libarchive13 or libarchive"
_UNSUPPORTED_MESSAGE = "it uses an unsupported compression method; repack it as zip, or as 7z with LZMA2"
# libarchive's error numbers do not distinguish these causes. The first match applies.
_MESSAGES_BY_KEYWORD = {
    "encrypt": ENCRYPTED_MESSAGE,
    "solid archive support": "it is a solid RAR 4 archive, which is not supported; repack it as RAR 5 or 7z",
    "codec": _UNSUPPORTED_MESSAGE,
    "unsupported compression": _UNSUPPORTED_MESSAGE,
}


def stream_native_members(file: IO[bytes], format_name: str) -> MemberStream:
    """`format_name` is libarchive's name for the format."""
    libarchive = _import_libarchive()
    # libarchive converts names to the locale's encoding, and drops those that it cannot represent.
    with suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    reader, buffer = _CallbackReader(file), ctypes.create_string_buffer(_BLOCK_BYTES)

    def iterate_chunks(archive: Any) -> Iterator[bytes]:
        # `get_blocks` yields the buffer even for a negative result, which is how a 7z checksum mismatch is reported.
        with reader.translate_errors(CORRUPT_MEMBER_MESSAGE):
            while byte_count := libarchive.ffi.read_data(archive._pointer, buffer, _BLOCK_BYTES):
                if byte_count < 0:
                    raise ParseError(CORRUPT_MEMBER_MESSAGE)
                yield ctypes.string_at(buffer, byte_count)

    with (
        reader.translate_errors(CORRUPT_MESSAGE),
        libarchive.stream_reader(reader, format_name, "none", _BLOCK_BYTES) as archive,
    ):
        for entry in archive:
            if not entry.pathname:
                raise ParseError("it has a member without a readable name")
            if entry.issym:
                yield StreamedMember(entry.pathname, 0, symlink_target=entry.linkpath or "")
            elif entry.islnk:
                yield StreamedMember(entry.pathname, 0, hard_link_target=entry.linkpath)
            elif not entry.isdir:
                yield StreamedMember(entry.pathname, entry.size or 0, iterate_chunks(archive))


def _import_libarchive() -> ModuleType:
    try:
        return importlib.import_module("libarchive")
    except (OSError, AttributeError) as error:
        # An `OSError` is no evidence against the archive, which is therefore tried again.
        raise OSError(errno.ELIBACC, _MISSING_LIBRARY_MESSAGE) from error


class _CallbackReader:
    """Reads `file` for libarchive. An exception cannot propagate through a C callback, so it is raised later."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._read_error: OSError | None = None
        self.tell, self.seekable = file.tell, file.seekable
        file.seek(0)

    def readinto(self, buffer: ctypes.Array[ctypes.c_char]) -> int:
        try:
            data = self._file.read(len(buffer))
        except OSError as error:
            self._read_error = error
            return -1
        ctypes.memmove(buffer, data, len(data))
        return len(data)

    def seek(self, offset: int, whence: int) -> None:
        try:
            self._file.seek(offset, whence)
        except OSError, ValueError, OverflowError:
            # The offset is corrupt, so the next read must fail.
            self._file.seek(0, os.SEEK_END)

    @contextmanager
    def translate_errors(self, default_message: str) -> Iterator[None]:
        try:
            yield
        except _import_libarchive().ArchiveError as error:
            text = str(error.msg).lower()
            messages = (message for keyword, message in _MESSAGES_BY_KEYWORD.items() if keyword in text)
            raise self._read_error or ParseError(next(messages, default_message)) from error
        if self._read_error:
            raise self._read_error
