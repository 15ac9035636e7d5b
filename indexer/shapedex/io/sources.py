"""Locate and open a model's bytes: a file, or a member of a possibly nested archive."""

import errno
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from shapedex.errors import ParseError
from shapedex.io.archives.base import MULTI_VOLUME_MESSAGE, BaseArchive
from shapedex.io.archives.compressed_file import CompressedFile
from shapedex.io.archives.detection import load_archive
from shapedex.io.archives.file_names import (
    is_archive_file,
    is_compressed_model,
    is_first_volume,
    strip_compression_suffix,
)
from shapedex.io.archives.spool import build_spool_key
from shapedex.io.formats import check_byte_count, get_format_name

# A nested archive is held in memory.
MAX_NESTED_ARCHIVE_BYTES = 1024**3
# One entry for each level of nesting.
ARCHIVE_CACHE_SIZE = 3
OUTSIDE_ROOT_MESSAGE = "its path resolves outside the directory"


class FileAccessError(ParseError):
    """The file cannot be read now, which implies nothing about its contents."""


class FileChangedError(FileAccessError):
    """The file's stat signature differs from the one that the scan recorded."""

    def __init__(self, message: str = "it changed while it was being read") -> None:
        super().__init__(message)


def get_stat_signature(status: os.stat_result) -> str:
    """A string that changes whenever the contents may have. It includes ctime, because programs can set mtime."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def matches_stat_signature(stored_signature: str, status: os.stat_result) -> bool:
    """Whether `status` matches `stored_signature`, ignoring an archive's trailing checksum of exclude patterns."""
    return f"{stored_signature} ".startswith(f"{get_stat_signature(status)} ")


@dataclass(frozen=True, slots=True)
class Source:
    # No file outside this directory is opened.
    boundary: str
    # The absolute path of the file, or of the outermost archive.
    location: str
    # The expected signature of the file at `location`. None disables the check.
    stat_signature: str | None
    # The member's index in each enclosing archive, outermost first.
    members: tuple[int, ...] = ()

    @property
    def container(self) -> Source:
        """The innermost archive that contains this member."""
        return Source(self.boundary, self.location, self.stat_signature, self.members[:-1])

    @contextmanager
    def open(self) -> Iterator[tuple[io.BytesIO | io.BufferedReader, int]]:
        """Yield a binary file object and its size in bytes. A file's stat signature is checked again on exit."""
        if self.members:
            data = _read_member(self)
            yield io.BytesIO(data), len(data)
            return
        with translate_os_errors(), _open_regular_file(self) as file:
            yield file, os.fstat(file.fileno()).st_size
            _check_stat_signature(self, file)


def build_file_source(path: str | Path) -> Source:
    """A source for the single file at `path`, with the file's directory as its root."""
    resolved_path = Path(path).resolve()
    return Source(str(resolved_path.parent), str(resolved_path), None)


def build_model_source(path: str | Path) -> tuple[Source, str]:
    """The source and format name of the model file at `path`, which may be compressed, as `part.stl.gz` is."""
    name = Path(path).name
    _reject_archive(name)
    source, format_name = build_file_source(path), get_format_name(strip_compression_suffix(name))
    if not is_compressed_model(name):
        return source, get_format_name(name)
    with translate_os_errors():
        # The signature keeps `open_archive` from returning an earlier version of the file.
        return replace(source, stat_signature=get_stat_signature(Path(path).stat()), members=(0,)), format_name


def decompress_model(name: str, data: bytes) -> tuple[bytes, str]:
    """The contents and format name of the model file `name`, whose `data` may be compressed."""
    _reject_archive(name)
    if (model_name := strip_compression_suffix(name)) != name:
        data = CompressedFile(io.BytesIO(data), len(data), name).read_member(0)
    return data, get_format_name(model_name)


def _reject_archive(name: str) -> None:
    if is_first_volume(name):
        raise ParseError(MULTI_VOLUME_MESSAGE)
    if is_archive_file(name) and not is_compressed_model(name):
        raise ParseError("it is an archive, not a single model; extract the model, or index the archive with `ingest`")


@lru_cache(ARCHIVE_CACHE_SIZE)
def open_archive(source: Source) -> BaseArchive:
    """Cached, because the members of an archive are read consecutively. It can run native code."""
    with translate_os_errors():
        if source.members:
            return _open_nested_archive(source)
        file = _open_regular_file(source)
        status = os.fstat(file.fileno())
        name = os.fsencode(Path(source.location).name).decode(errors="backslashreplace")
        spool_key = build_spool_key(source.location, status.st_ino, get_stat_signature(status))
        try:
            return load_archive(file, status.st_size, name, spool_key)
        except BaseException:
            file.close()
            raise


def _open_nested_archive(source: Source) -> BaseArchive:
    # Every enclosing archive is marked as recently used, so that the cache evicts none of them.
    for depth in range(len(source.members)):
        container = open_archive(replace(source, members=source.members[:depth]))
    index = source.members[-1]
    check_byte_count(container.entries[index].byte_count, "its size as a nested archive", MAX_NESTED_ARCHIVE_BYTES)
    data, name = container.read_member(index), container.name_by_index[index].rpartition("/")[2]
    spool_key = build_spool_key(source.location, source.stat_signature, source.members, zlib.crc32(data))
    return load_archive(io.BytesIO(data), len(data), name, spool_key)


def _read_member(source: Source) -> bytes:
    with translate_os_errors():
        return open_archive(source.container).read_member(source.members[-1])


def _open_regular_file(source: Source) -> io.BufferedReader:
    path = Path(source.location).resolve()
    if not path.is_relative_to(source.boundary):
        raise ParseError(OUTSIDE_ROOT_MESSAGE)
    # Opening a FIFO would block, and opening a device can have side effects.
    if not stat.S_ISREG(path.stat().st_mode):
        raise ParseError("it is not a regular file")
    file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
    try:
        _check_stat_signature(source, file)
    except FileChangedError:
        file.close()
        raise
    return file


def _check_stat_signature(source: Source, file: io.BufferedReader) -> None:
    if source.stat_signature not in (None, get_stat_signature(os.fstat(file.fileno()))):
        raise FileChangedError


@contextmanager
def translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise FileAccessError("the temporary directory is full; free some space or set TMPDIR") from error
        raise FileAccessError(error.strerror or str(error)) from error
