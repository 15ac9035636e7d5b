"""Locate a file that a model references, on disk or in the model's archive, case-insensitively."""

import errno
import os
import posixpath
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from shapedex.errors import ParseError
from shapedex.io.archives.compressed_file import CompressedFile
from shapedex.io.formats import check_byte_count
from shapedex.io.sources import ARCHIVE_CACHE_SIZE, OUTSIDE_ROOT_MESSAGE, Source, get_stat_signature, open_archive

# The coarsest timestamp resolution of a common file system (FAT).
_TIMESTAMP_RESOLUTION_SECONDS = 2
_MAX_CASE_VARIANTS = 16
_DIRECTORY_CACHE_SIZE = 64
_ABSENT_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


@dataclass(frozen=True)
class Resource:
    # Absolute. An archive counts as a directory.
    path: str
    source: Source


def get_model_path(source: Source) -> str:
    """The absolute path of `source`, in which an archive counts as a directory."""
    if not source.members:
        return source.location
    return f"{get_model_path(source.container)}/{open_archive(source.container).name_by_index[source.members[-1]]}"


def find_resources(source: Source, name: str) -> list[Resource]:
    """The file at `name`, relative to the directory of `source`, or else those that differ in letter case only."""
    path = _resolve_path(source, name)
    container = source
    while container.members:
        container = container.container
        prefix = get_model_path(container) + "/"
        if path.startswith(prefix):
            return _find_members(container, prefix, path.removeprefix(prefix))
    return [Resource(match, Source(source.boundary, match, None)) for match in _find_files(source.boundary, path)]


def read_resource(source: Source, name: str) -> bytes:
    """The bytes at the relative path `name`, which must be within the root or archive of `source`."""
    try:
        if name.startswith("/") or "://" in name or "\0" in name:
            raise ParseError(OUTSIDE_ROOT_MESSAGE)
        matches = [resource.source for resource in find_resources(source, name)]
        if source.members and not (matches and matches[0].members):
            if isinstance(open_archive(source.container), CompressedFile):
                raise ParseError(
                    "a compressed model cannot reference other files; decompress it, or pack all files in one archive"
                )
            raise ParseError("the archive has no such member")
        # Opening an absent file raises the error that explains why.
        target = matches[0] if matches else Source(source.boundary, _resolve_path(source, name), None)
        with target.open() as (file, size):
            check_byte_count(size)
            return file.read()
    except ParseError as error:
        raise type(error)(f"it needs {name[:200]!r}: {error}") from error


def get_resource_signature(source: Source, name: str) -> str:
    """A stat signature of the resource `name`, or "" if it is absent. In an archive, that of the archive."""
    if source.members:
        return str(source.stat_signature)
    return ", ".join(_get_path_signature(resource.path) for resource in find_resources(source, name))


def _resolve_path(source: Source, name: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(get_model_path(source)), name))


def _get_path_signature(path: str) -> str:
    try:
        return get_stat_signature(Path(path).stat())
    except OSError as error:
        return f"errno {error.errno}"


def _find_members(container: Source, prefix: str, name: str) -> list[Resource]:
    indices = open_archive(container).index_by_name
    matches = [name] if name in indices else _index_archive(container).get(_casefold_name(name), [])
    return [
        Resource(prefix + match, replace(container, members=(*container.members, indices[match]))) for match in matches
    ]


def _find_files(root: str, path: str) -> list[str]:
    if _may_exist(path):
        return [path]
    if not Path(path).is_relative_to(root):
        return []
    matches = [root]
    for component in Path(path).relative_to(root).parts:
        matches = list(_find_entries(root, matches, component))[:_MAX_CASE_VARIANTS]
    return matches


def _may_exist(path: str) -> bool:
    """True also for a dangling link, and for a path in a directory without search permission."""
    try:
        os.lstat(path)
    except OSError as error:
        return error.errno not in _ABSENT_ERRNOS
    except ValueError:
        return False
    return True


def _find_entries(root: str, directories: list[str], name: str) -> Iterator[str]:
    for directory in directories:
        try:
            if not Path(directory).resolve().is_relative_to(root):
                raise PermissionError(directory)
            status = Path(directory).stat()
            # A second change within the timestamp resolution would not invalidate the cache.
            is_recent = time.time() - status.st_ctime < _TIMESTAMP_RESOLUTION_SECONDS
            index_directory = _index_directory.__wrapped__ if is_recent else _index_directory
            entries = index_directory(directory, get_stat_signature(status)).get(_casefold_name(name), [])
        except OSError:
            entries = [name] if _may_exist(posixpath.join(directory, name)) else []
        yield from (posixpath.join(directory, entry) for entry in entries)


@lru_cache(_DIRECTORY_CACHE_SIZE)
def _index_directory(directory: str, stat_signature: str) -> dict[str, list[str]]:
    """Cached by `stat_signature`, or every absent texture would list its directory on every scan."""
    return _index_names(entry.name for entry in Path(directory).iterdir())


@lru_cache(ARCHIVE_CACHE_SIZE)
def _index_archive(container: Source) -> dict[str, list[str]]:
    return _index_names(open_archive(container).index_by_name)


def _index_names(names: Iterable[str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name in sorted(names):
        index[_casefold_name(name)].append(name)
    return index


def _casefold_name(name: str) -> str:
    """Equal for names that Windows or macOS treats as equal. Non-UTF-8 bytes count as Latin-1, as in model files."""
    name = re.sub("[\udc80-\udcff]", lambda escape: chr(ord(escape[0]) - 0xDC00), name)
    return unicodedata.normalize("NFD", name).casefold()
