"""List the model files and archives under a path. Scanning is read-only and needs no database."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from shapedex.catalog.paths import MAX_PATH_BYTES, is_path_too_long, to_stored_path
from shapedex.errors import InvalidRequestError, ParseError
from shapedex.ingest.exclusions import NO_EXCLUSIONS, Exclusions
from shapedex.io.archives.base import get_ratio_error
from shapedex.io.archives.file_names import is_archive_file, is_model_file
from shapedex.io.formats import UNSUPPORTED_FORMATS, get_format_name
from shapedex.io.sources import (
    FileAccessError,
    FileChangedError,
    Source,
    get_stat_signature,
    open_archive,
    translate_os_errors,
)

MAX_ARCHIVE_DEPTH = 3
MAX_ARCHIVE_MODELS = 200_000

# In the inode of a member that a symlink in its archive points to. `list_duplicates` searches for it.
_SYMLINK_TARGET_MARKER = "@"
_PATH_TOO_LONG_ERROR = f"its path is longer than {MAX_PATH_BYTES:,} bytes"
# Lower-case names of directories that file systems, NAS devices and synchronization programs maintain.
_SYSTEM_DIRECTORY_NAMES = frozenset(
    # Metadata, thumbnails and caches.
    {"@eadir", "__macosx", ".appledouble", ".@__thumb", ".@__qini", ".@upload_cache", ".streams", ".wdmc"}
    | {".git", ".hg", ".svn", "lost+found", "system volume information", ".temporaryitems"}
    # Recycle bins.
    | {"#recycle", "@recycle", ".recycle", "$recycle.bin", ".trash", ".trashes", "network trash folder"}
    # Snapshots.
    | {"#snapshot", "@recently-snapshot", "@sharesnap", "@snapshots", "~snapshot", ".snapshot", ".snapshots"}
    | {".snap", ".zfs", ".ckpt", "backups.backupdb", ".mobilebackups", ".timemachine", ".documentrevisions-v100"}
    # Earlier versions of synchronized files.
    | {".stversions", ".stfolder", ".sync", ".syncarchive", ".qsync", ".dropbox.cache", "files_trashbin"}
    | {"files_versions", "@synologydrive", ".synologyworkingdirectory"}
)
# Per-user recycle bins, and Samba's shadow copies.
_SYSTEM_DIRECTORY_PREFIXES = (".Trash-", "@GMT-")

# A directory, and the path at or under it to scan.
type ScanTarget = tuple[SourceDirectory, Path]


@dataclass(frozen=True, slots=True)
class ScannedFile:
    """A file or archive member, as of the scan."""

    source: Source
    byte_count: int
    # Changes whenever the contents may have changed.
    stat_signature: str
    # "<st_dev> <st_ino>", with a suffix for an archive member. Equal for hard links to the same file.
    inode: str
    # Why an archive member cannot be read, if the archive's listing shows that.
    rejection_reason: str | None = None


@dataclass
class ScanResult:
    """Every path in a result is a stored path."""

    files: dict[str, ScannedFile] = field(default_factory=dict)
    # The error message for each path that could not be scanned.
    errors_by_path: dict[str, str] = field(default_factory=dict)
    # The nested archives among `errors_by_path` whose errors imply nothing about their contents.
    inaccessible_paths: set[str] = field(default_factory=set)
    mount_points: set[str] = field(default_factory=set)
    # The target of each symlink that resolves to a model file.
    symlink_targets: dict[str, str] = field(default_factory=dict)


class _ArchiveLimitError(ParseError):
    """A limit on the total contents of the outermost archive is exceeded, so all of that archive is rejected."""


@dataclass
class _ArchiveTotals:
    """The models and archives at all nesting levels of an archive of `archive_byte_count` bytes."""

    archive_byte_count: int
    member_count: int = 0
    byte_count: int = 0

    def add_members(self, byte_counts: Sequence[int]) -> None:
        """The limits of each member do not imply these, because members can share compressed bytes."""
        self.member_count += len(byte_counts)
        self.byte_count += sum(byte_counts)
        if self.member_count > MAX_ARCHIVE_MODELS:
            raise _ArchiveLimitError(f"it contains more than {MAX_ARCHIVE_MODELS:,} models and archives, the limit")
        if error := get_ratio_error(self.byte_count, self.archive_byte_count):
            raise _ArchiveLimitError(error)


class SourceDirectory:
    """A directory or single file to scan, without the paths that `exclusions` match.

    `path` must be canonical, but need not exist. Symlinks and external resources must resolve within `boundary`, which
    defaults to `path` for a directory and to its parent otherwise.
    """

    def __init__(self, path: Path, exclusions: Exclusions = NO_EXCLUSIONS, boundary: Path | None = None) -> None:
        self.path = path
        self.exclusions = exclusions
        self.boundary = str(boundary or (path if path.is_dir() else path.parent))

    def scan(self, subpath: Path | None = None) -> ScanResult:
        """List the models and archives at or under `subpath`, which defaults to `self.path` and need not exist."""
        result = ScanResult()
        for location, stat_result in self._walk_files(str(subpath or self.path), result):
            path = to_stored_path(location)
            if is_path_too_long(path):
                result.errors_by_path[path] = _PATH_TOO_LONG_ERROR
                continue
            stat_signature = get_stat_signature(stat_result)
            source = Source(self.boundary, location, stat_signature)
            inode = f"{stat_result.st_dev} {stat_result.st_ino}"
            result.files[path] = ScannedFile(source, stat_result.st_size, stat_signature, inode)
        return result

    def scan_archive(self, path: str, archive_file: ScannedFile) -> ScanResult:
        """List the models in the archive at the stored `path`, including those in nested archives.

        Raise `ParseError` if the archive is unreadable or exceeds a limit. It can run native code, so call it in a
        subprocess.
        """
        result = ScanResult()
        try:
            with translate_os_errors():
                self._scan_members(
                    path, archive_file.source.location, archive_file, result, _ArchiveTotals(archive_file.byte_count)
                )
        finally:
            open_archive.cache_clear()
        return result

    def has_models(self) -> bool:
        """Return whether the directory contains a model or archive. The walk stops at the first."""
        return any(self._walk_files(str(self.path), ScanResult()))

    def _walk_files(self, start_location: str, result: ScanResult) -> Iterator[tuple[str, os.stat_result]]:
        """Yield the location and stat result of each file. Add errors, mount points and symlinks to `result`."""
        if start_location != str(self.path):
            parent = Path(start_location).parent
            if Path(os.path.realpath(parent)) != parent or self._is_ignored(start_location):
                return
        elif self.exclusions.is_within_excluded(start_location + "/" if self.path.is_dir() else start_location):
            error_message = "a root's excludes match it; `shapedex root list` shows them"
            result.errors_by_path[to_stored_path(start_location)] = error_message
            return
        stack = [start_location]
        while stack:
            location = stack.pop()
            try:
                stat_result = os.lstat(location)
                if stat.S_ISDIR(stat_result.st_mode):
                    if stat_result.st_dev != Path(location).parent.stat().st_dev:
                        result.mount_points.add(to_stored_path(location))
                    with os.scandir(location) as entries:
                        stack += [entry.path for entry in entries if self._is_included(entry)]
                elif stat.S_ISLNK(stat_result.st_mode):
                    yield from self._follow_symlink(location, result)
                elif is_model_file(location) or location == str(self.path):
                    yield location, stat_result
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError as error:
                result.errors_by_path[to_stored_path(location)] = str(error.strerror)

    def _is_included(self, entry: os.DirEntry[str]) -> bool:
        if entry.is_dir(follow_symlinks=False):
            return not _is_system_directory(entry.name) and not self.exclusions.is_excluded(entry.path + "/")
        return (is_model_file(entry.name) or entry.is_symlink()) and not self.exclusions.is_excluded(entry.path)

    def _follow_symlink(self, location: str, result: ScanResult) -> Iterator[tuple[str, os.stat_result]]:
        """Yield the symlink at `location` if its target is within the boundary and is not listed under its own path."""
        path, target = to_stored_path(location), Path(os.path.realpath(location))
        if is_model_file(target.name) and not is_path_too_long(path):
            result.symlink_targets[path] = to_stored_path(target)
        if not target.is_relative_to(self.boundary):
            if is_model_file(location) or target.is_dir():
                result.errors_by_path[path] = (
                    "it is a symbolic link to a path outside the directory; ingest its target too"
                )
        elif is_model_file(location) and target.is_file():
            is_unlisted = not is_model_file(target.name) and not self.exclusions.is_within_excluded(str(target))
            # Excludes do not apply in a system directory: git-annex stores files under .git, which users often exclude.
            if is_unlisted or self._is_in_system_directory(str(target)):
                yield location, target.stat()

    def _is_in_system_directory(self, location: str) -> bool:
        # Only components below the base count, so that a system directory can be scanned explicitly.
        base = str(self.path) if location.startswith(f"{self.path}/") else self.boundary
        return any(map(_is_system_directory, location[len(base) :].split("/")))

    def _is_ignored(self, location: str) -> bool:
        return self._is_in_system_directory(location) or self.exclusions.is_within_excluded(location)

    def _scan_members(
        self, path: str, location: str, archive_file: ScannedFile, result: ScanResult, totals: _ArchiveTotals
    ) -> None:
        """Add the members of `archive_file` to `result` and `totals`, recursively."""
        source = archive_file.source
        archive = open_archive(source)
        indices_by_name = {
            name: entry_index
            for name, entry_index in archive.index_by_name.items()
            if is_model_file(name)
            and archive.entries[entry_index].symlink_target is None
            and not self._is_ignored(f"{location}/{name}")
        }
        # A member that is unsupported or rejected is never decompressed, so it does not count towards the totals.
        totals.add_members(
            [
                archive.entries[entry_index].byte_count
                for name, entry_index in indices_by_name.items()
                if get_format_name(name) not in UNSUPPORTED_FORMATS and not archive.get_rejection_reason(entry_index)
            ]
        )

        # Inode numbers are reused, so a member's identity includes the stat signature of the outermost archive.
        inode_prefix = archive_file.inode if source.members else f"{archive_file.inode} {source.stat_signature}"
        symlink_target_indices = archive.find_symlink_targets()
        for name, entry_index in indices_by_name.items():
            data_index = archive.get_data_index(entry_index)
            marker = _SYMLINK_TARGET_MARKER if data_index in symlink_target_indices else ""
            entry, member_path = archive.entries[entry_index], f"{path}/{name}"
            member = ScannedFile(
                replace(source, members=(*source.members, entry_index)),
                entry.byte_count,
                stat_signature=f"{entry.byte_count} {entry.checksum}",
                inode=f"{inode_prefix}/{data_index}{marker}",
                rejection_reason=archive.get_rejection_reason(entry_index),
            )
            if is_path_too_long(member_path):
                result.errors_by_path[member_path] = _PATH_TOO_LONG_ERROR
            elif not is_archive_file(name):
                result.files[member_path] = member
            elif len(member.source.members) >= MAX_ARCHIVE_DEPTH:
                result.errors_by_path[member_path] = (
                    f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep, the limit"
                )
            else:
                try:
                    self._scan_members(member_path, f"{location}/{name}", member, result, totals)
                except _ArchiveLimitError, FileChangedError:
                    raise
                except ParseError as error:
                    result.errors_by_path[member_path] = str(error)
                    if isinstance(error, FileAccessError):
                        result.inaccessible_paths.add(member_path)


def resolve_existing_path(path: Path) -> Path:
    """Return the canonical form of `path`. Raise `InvalidRequestError` if it cannot be resolved."""
    try:
        return path.resolve(strict=True)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidRequestError(f"Cannot index {path}: {cause}. Nothing was changed.") from error


def _is_system_directory(name: str) -> bool:
    return name.lower() in _SYSTEM_DIRECTORY_NAMES or name.startswith(_SYSTEM_DIRECTORY_PREFIXES)
