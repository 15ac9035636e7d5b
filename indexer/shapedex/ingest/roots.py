"""Register roots, select scan targets, and record which roots are reachable."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

from shapedex.catalog import files, roots
from shapedex.catalog.paths import to_stored_path
from shapedex.catalog.roots import Root
from shapedex.db.connection import Connection, Database
from shapedex.errors import InvalidRequestError
from shapedex.ingest.exclusions import Exclusions, check_patterns, normalize_pattern
from shapedex.ingest.scan import ScanTarget, SourceDirectory, resolve_existing_path
from shapedex.io.archives.file_names import is_archive_file
from shapedex.units import check_unit


def get_host(database: Database) -> str | None:
    """Return the `Root.host` for roots that this process registers.

    It is None on the embedded server, which has a single host whose name changes with each container.
    """
    return None if database.embedded else socket.gethostname()


def add_root(
    database: Database, path: Path, excludes: Sequence[str] = (), unit: str | None = None, clear_excludes: bool = False
) -> Path:
    """Add or update the root at `path`, without scanning it, and return its canonical path.

    `excludes` are appended to the stored patterns, or replace them with `clear_excludes`. `unit` applies to files in
    unitless formats; None keeps the stored unit.
    """
    check_unit(unit)
    check_patterns(excludes)
    with database.connect() as connection:
        [directory] = _resolve_paths(connection, [path])
        if directory.exists() and not directory.is_dir() and not is_archive_file(directory.name):
            raise InvalidRequestError(f"The root path ({path}) must be a directory or an archive.")
        patterns = [normalize_pattern(pattern, directory) for pattern in excludes]
        roots.save_root(connection, directory, get_host(database), patterns, unit, clear_excludes)
    return directory


def register_paths(database: Database, paths: Sequence[Path], excludes: Sequence[str]) -> list[Path]:
    """Save the directories among `paths` as roots with `excludes`, and return the canonical form of all `paths`.

    An archive, or a directory within a root, becomes a root only if there are `excludes` to store. If `paths` is empty,
    `excludes` are added to every outermost local root.
    """
    check_patterns(excludes)
    with database.connect() as connection, connection.transaction():
        resolved_paths = _resolve_paths(connection, paths)
        candidate_paths = resolved_paths or [root.directory for root in list_outermost_roots(connection) if excludes]
        for path in sorted(candidate_paths):
            if _is_root_required(connection, path, has_excludes=bool(excludes)):
                patterns = [normalize_pattern(pattern, path) for pattern in excludes]
                roots.save_root(connection, path, get_host(database), patterns)
    return resolved_paths


def _is_root_required(connection: Connection, path: Path, has_excludes: bool) -> bool:
    if path.is_file():
        return has_excludes and is_archive_file(path.name)
    containing_roots = [root for root in roots.list_roots(connection) if root.is_local and root.contains(path)]
    return has_excludes or (path.exists() and (not containing_roots or containing_roots[-1].directory == path))


def _resolve_paths(connection: Connection, paths: Sequence[Path]) -> list[Path]:
    """Return the canonical `paths`. Each must exist unless it is a root, whose disk may be unmounted."""
    root_paths = {root.path for root in roots.list_roots(connection)}
    canonical_paths = {path: Path(os.path.realpath(path)) for path in paths}
    return [
        canonical_path if to_stored_path(canonical_path) in root_paths else resolve_existing_path(path)
        for path, canonical_path in canonical_paths.items()
    ]


def resolve_stored_path(connection: Connection, path: Path) -> Path:
    """Return the absolute path under which `path` is indexed.

    The unresolved path takes precedence, because a symlink may have replaced an indexed directory.
    """
    absolute_path = Path(os.path.abspath(path))  # noqa: PTH100 (it must not follow symlinks)
    is_indexed = roots.is_root(connection, absolute_path) or files.has_files_under(connection, absolute_path)
    return absolute_path if is_indexed else path.resolve()


def list_outermost_roots(connection: Connection) -> list[Root]:
    """Return the local roots that no other local root contains."""
    local_roots = [root for root in roots.list_roots(connection) if root.is_local]
    return [
        root
        for root in local_roots
        if not any(other_root != root and other_root.contains(root.path) for other_root in local_roots)
    ]


def build_scan_targets(
    connection: Connection, paths: Sequence[Path], changed_paths: Sequence[Path]
) -> list[ScanTarget]:
    """Return a target for each of `paths`, and for each of `changed_paths` that is in a local root."""
    exclusions = Exclusions({str(root.directory): root.excludes for root in roots.list_roots(connection)})
    directories = [
        SourceDirectory(root.directory, exclusions, boundary=root.directory)
        for root in list_outermost_roots(connection)
    ]
    targets = [
        (directory, path) for directory in directories for path in changed_paths if path.is_relative_to(directory.path)
    ]
    for path in paths:
        boundary = next((directory.path for directory in directories if path.is_relative_to(directory.path)), None)
        targets.append((SourceDirectory(path, exclusions, boundary), path))
    return targets


def update_reachability(connection: Connection) -> None:
    """Update `unavailable_reason` on every local root.

    Unscanned roots are included, so that the duplicate report never advises keeping a file in an unreachable root.
    """
    for root in roots.list_roots(connection):
        if root.is_local and (reason := _find_unavailable_reason(connection, root)) != root.unavailable_reason:
            roots.set_unavailable_reason(connection, root, reason)


def _find_unavailable_reason(connection: Connection, root: Root) -> str | None:
    try:
        if not root.directory.is_file():
            os.scandir(root.directory).close()
    except FileNotFoundError:
        return roots.NOT_FOUND_REASON
    except OSError as error:
        return str(error.strerror)
    if root.directory.is_symlink():
        return f"it has been replaced by a symbolic link to {to_stored_path(root.directory.resolve())}"
    if not SourceDirectory(root.directory).has_models() and files.has_files_under(connection, root.directory):
        return roots.UNMOUNTED_REASON
    return None
