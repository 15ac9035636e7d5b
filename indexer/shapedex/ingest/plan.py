"""Compare a scan with the stored file rows, to decide which files to read, keep or remove."""

import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from shapedex.catalog import files, mounts, symlinks
from shapedex.catalog.files import ARCHIVE_FORMAT, FileRow
from shapedex.catalog.paths import to_disk_path, to_stored_path, truncate_path
from shapedex.catalog.presence import has_unchanged_resources
from shapedex.catalog.roots import UNMOUNTED_REASON
from shapedex.db.connection import Connection
from shapedex.errors import ParseError
from shapedex.ingest.exclusions import Exclusions
from shapedex.ingest.retries import compute_retry_time
from shapedex.ingest.scan import ScannedFile, ScanTarget, SourceDirectory
from shapedex.io.archives.file_names import is_archive_file
from shapedex.io.formats import READER_VERSION
from shapedex.io.sources import FileAccessError, Source
from shapedex.runtime.process_pool import ProcessPool, TaskFailedError, TaskKilledError

_UNMOUNTED_ERROR = f"{UNMOUNTED_REASON}; its files stay indexed until `shapedex forget` removes them"

# Each scanned file and the directory whose scan listed it, by stored path.
type _ScannedFiles = dict[str, tuple[SourceDirectory, ScannedFile]]


@dataclass
class Plan:
    """The changes that a scan calls for. Every string key and `*_paths` element is a stored path."""

    scanned_paths: list[str] = field(default_factory=list)
    # The destinations of the root moves that were detected.
    relocated_paths: list[str] = field(default_factory=list)
    # The stored rows under `scanned_paths`, except those of missing files.
    stored_rows: dict[str, FileRow] = field(default_factory=dict)
    # New and modified files, in reading order.
    files_to_read: dict[str, ScannedFile] = field(default_factory=dict)
    unchanged_rows: list[FileRow] = field(default_factory=list)
    # Rows to mark as missing.
    missing_rows: list[FileRow] = field(default_factory=list)
    # Rows to delete, because an exclude pattern matches them.
    excluded_rows: list[FileRow] = field(default_factory=list)
    # The new inodes of unchanged files, such as the members of a rewritten archive.
    inodes_by_id: dict[int, str] = field(default_factory=dict)
    # Rows for the archives that were listed. They are saved last: an archive's row implies that its members have rows.
    archive_rows: list[FileRow] = field(default_factory=list)
    # The file system path of each archive that was opened.
    archive_locations: dict[str, str] = field(default_factory=dict)
    # The error message for each path that could not be scanned. The rows under such a path are kept.
    errors_by_path: dict[str, str] = field(default_factory=dict)
    # Files that are left for a later run, because they are being written.
    postponed_paths: list[Path] = field(default_factory=list)


def build_plan(connection: Connection, targets: Sequence[ScanTarget], process_pool: ProcessPool) -> Plan:
    """Scan `targets` and classify each file. Also record the mount points and symlinks that the scan encounters.

    All `targets` must have the same exclusions. They may overlap; each file is listed once. Archives are listed in
    `process_pool`, so that a crash or a timeout affects only one of them.
    """
    plan = Plan(scanned_paths=[to_stored_path(subpath) for _, subpath in targets])
    if targets:
        scanned_files = _scan_targets(connection, plan, targets)
        _check_mounts(connection, plan, {directory for directory, _ in targets})
        _plan_scanned_files(connection, plan, scanned_files, process_pool)
        _sort_reads(plan)
        _plan_removals(plan, targets[0][0].exclusions)
    return plan


def is_row_current(row: FileRow | None, scanned_file: ScannedFile) -> bool:
    """Return whether `row` matches the scanned file, its external resources and `READER_VERSION`."""
    if row is None or row.stat_signature != scanned_file.stat_signature or row.reader_version != READER_VERSION:
        return False
    return has_unchanged_resources(row, scanned_file.source)


def get_archive_path(source: Source) -> str | None:
    """Return the stored path of the outermost archive, or None if `source` is not an archive member."""
    return to_stored_path(source.location) if source.members else None


def postpone_busy_files(plan: Plan, is_busy: Callable[[str], bool]) -> None:
    """Move the files and archives whose location satisfies `is_busy` to `plan.postponed_paths`."""
    locations = {file.source.location for file in plan.files_to_read.values()} | set(plan.archive_locations.values())
    busy_locations = set(filter(is_busy, locations))
    busy_archives = {path for path, location in plan.archive_locations.items() if location in busy_locations}
    plan.files_to_read = {
        path: file for path, file in plan.files_to_read.items() if file.source.location not in busy_locations
    }
    plan.missing_rows = [row for row in plan.missing_rows if row.archive not in busy_archives]
    plan.archive_rows = [row for row in plan.archive_rows if (row.archive or row.path) not in busy_archives]
    plan.errors_by_path = {path: error for path, error in plan.errors_by_path.items() if path not in busy_archives}
    plan.postponed_paths += map(Path, busy_locations)


def _scan_targets(connection: Connection, plan: Plan, targets: Sequence[ScanTarget]) -> _ScannedFiles:
    """Scan `targets`, and add their stored rows and scan errors to `plan`."""
    scanned_files: _ScannedFiles = {}
    # The outermost boundary is scanned last, so it determines which resources a file may reference.
    for directory, subpath in sorted(targets, key=lambda target: -len(target[0].boundary)):
        result = directory.scan(subpath)
        plan.stored_rows |= files.list_files_under(connection, subpath)
        scanned_files |= {path: (directory, file) for path, file in result.files.items()}
        # Replace the errors of inner scans: a symlink that crosses an inner boundary may stay within this one.
        prefix = to_stored_path(subpath) + "/"
        plan.errors_by_path = {
            path: error for path, error in plan.errors_by_path.items() if not path.startswith(prefix)
        }
        plan.errors_by_path |= result.errors_by_path
        mounts.save_mounts(connection, result.mount_points)
        symlinks.replace_symlinks(connection, subpath, result.symlink_targets)
        missing_rows = files.list_missing_files_under(connection, subpath)
        plan.excluded_rows += [row for row in missing_rows if _is_excluded(row, directory.exclusions)]
    return scanned_files


def _check_mounts(connection: Connection, plan: Plan, directories: Collection[SourceDirectory]) -> None:
    """Add an error to `plan` for each of `directories`, or mount point in one, that has file rows but no models."""
    for directory in directories:
        for path in {directory.path, *mounts.list_mounts_under(connection, directory.path)}:
            # No exclusions apply, because an excluded model also proves that the disk is mounted.
            if not SourceDirectory(path).has_models():
                if files.has_files_under(connection, path):
                    plan.errors_by_path[to_stored_path(path)] = _UNMOUNTED_ERROR
            elif path == directory.path:
                mounts.save_enclosing_mounts(connection, path)


def _plan_scanned_files(
    connection: Connection, plan: Plan, scanned_files: _ScannedFiles, process_pool: ProcessPool
) -> None:
    members_by_archive = defaultdict(list)
    for row in plan.stored_rows.values():
        if row.archive:
            members_by_archive[row.archive].append(row)
    for path, (directory, file) in scanned_files.items():
        if is_archive_file(path):
            _plan_archive(connection, plan, directory, path, file, members_by_archive[path], process_pool)
        else:
            _plan_file(plan, path, file)


def _plan_file(plan: Plan, path: str, file: ScannedFile) -> None:
    if is_row_current(plan.stored_rows.get(path), file):
        plan.unchanged_rows.append(row := plan.stored_rows[path])
        # Ignore the leading device number, which can change with each mount.
        if (row.inode or "").partition(" ")[2] != file.inode.partition(" ")[2]:
            plan.inodes_by_id[row.id] = file.inode
    else:
        plan.files_to_read[path] = file


def _plan_archive(
    connection: Connection,
    plan: Plan,
    directory: SourceDirectory,
    path: str,
    archive: ScannedFile,
    member_rows: Sequence[FileRow],
    process_pool: ProcessPool,
) -> None:
    """Classify the members of `archive`, without opening it if it and `member_rows` are current."""
    # The exclude patterns determine the member list, so they are part of the archive's stat signature.
    patterns_checksum = directory.exclusions.compute_checksum(archive.source.location + "/")
    stat_signature = f"{archive.stat_signature} {patterns_checksum}"
    is_archive_current = is_row_current(plan.stored_rows.get(path), replace(archive, stat_signature=stat_signature))
    if is_archive_current and all(row.reader_version == READER_VERSION for row in member_rows):
        plan.unchanged_rows += [plan.stored_rows[path], *member_rows]
        return
    plan.archive_locations[path] = archive.source.location
    archive_row = FileRow(path, ARCHIVE_FORMAT, archive.byte_count, stat_signature, READER_VERSION, inode=archive.inode)
    start_time = time.monotonic()
    try:
        result = process_pool.call(directory.scan_archive, path, archive)
    except (FileAccessError, TaskKilledError) as error:
        # The members keep their rows. No stat signature matches this row, so they are not considered verified.
        plan.errors_by_path[path] = str(error)
        archive_row = replace(archive_row, stat_signature="", reader_version=None, error=str(error))
    except TaskFailedError as error:
        # A crash or timeout can be transient, so the members keep their rows until the retry.
        plan.errors_by_path[path] = archive_row.error = str(error)
        archive_row.retry_at = compute_retry_time(connection, start_time)
    except ParseError as error:
        archive_row.error = str(error)
    else:
        for member_path, member in result.files.items():
            _plan_member(plan, member_path, member)
        for member_path, message in result.errors_by_path.items():
            reader_version = None if member_path in result.inaccessible_paths else READER_VERSION
            plan.archive_rows.append(
                FileRow(truncate_path(member_path), ARCHIVE_FORMAT, 0, "", reader_version, error=message, archive=path)
            )
    plan.archive_rows.append(archive_row)


def _plan_member(plan: Plan, path: str, member: ScannedFile) -> None:
    row = plan.stored_rows.get(path)
    if member.rejection_reason or (row and row.error and not row.is_unsupported):
        # Repairing or decrypting an archive changes neither the declared size nor the checksum of a member.
        member = replace(member, stat_signature=f"{member.stat_signature} {member.source.stat_signature}")
    _plan_file(plan, path, member)


def _sort_reads(plan: Plan) -> None:
    """Order `plan.files_to_read`: new files first, and then by a hash of the location.

    The hash makes the first batch an unbiased sample for fitting descriptor models, and keeps the members of an archive
    adjacent.
    """

    def get_sort_key(path: str) -> tuple[bool, int]:
        return path in plan.stored_rows, zlib.crc32(to_stored_path(plan.files_to_read[path].source.location).encode())

    plan.files_to_read = {path: plan.files_to_read[path] for path in sorted(plan.files_to_read, key=get_sort_key)}


def _plan_removals(plan: Plan, exclusions: Exclusions) -> None:
    """Classify the stored rows that the scan did not list. A row at or under a path with a scan error is kept."""
    present_paths = {
        *plan.files_to_read,
        *(row.path for row in plan.unchanged_rows),
        *(row.path for row in plan.archive_rows),
    }
    for path, row in plan.stored_rows.items():
        if path in present_paths:
            continue
        if _is_excluded(row, exclusions):
            plan.excluded_rows.append(row)
        elif not any(prefix in plan.errors_by_path for prefix in _iterate_prefixes(path)):
            plan.missing_rows.append(row)


def _is_excluded(row: FileRow, exclusions: Exclusions) -> bool:
    return exclusions.is_within_excluded(str(to_disk_path(row.path)))


def _iterate_prefixes(path: str) -> Iterator[str]:
    """Yield `path` and then each of its ancestors."""
    while path:
        yield path
        path = path.rpartition("/")[0]
