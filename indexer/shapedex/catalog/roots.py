"""The `root` table: the directories that the library indexes, each with its exclude patterns and unit."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from psycopg.rows import class_row

from shapedex.catalog import files, mounts, symlinks
from shapedex.catalog.paths import AT_OR_UNDER, get_range_parameters, is_at_or_under, to_disk_path, to_stored_path
from shapedex.db.connection import Connection

# Values of `Root.unavailable_reason`.
NOT_FOUND_REASON = "it does not exist"
UNMOUNTED_REASON = "it contains no models, so its disk is probably not mounted"


@dataclass(frozen=True)
class Root:
    """A root. `path` is its stored path, and `directory` its file system path."""

    path: str
    reachable: bool
    excludes: list[str]
    # The length unit of its files in unitless formats.
    unit: str
    unavailable_reason: str | None
    # The name of the host that scans it. None matches every host.
    host: str | None

    @property
    def directory(self) -> Path:
        return to_disk_path(self.path)

    @property
    def is_local(self) -> bool:
        return self.host in (None, socket.gethostname())

    def contains(self, path: str | Path) -> bool:
        return is_at_or_under(to_stored_path(path), self.path)


def list_roots(connection: Connection) -> list[Root]:
    """Return all roots, with their reachability at the last scan. A root precedes the roots nested in it."""
    query = "SELECT roots.*, host FROM roots JOIN root USING (path) ORDER BY path"
    return connection.cursor(row_factory=class_row(Root)).execute(query).fetchall()


def is_root(connection: Connection, directory: Path) -> bool:
    return any(root.directory == directory for root in list_roots(connection))


def get_root_unit(connection: Connection, path: Path) -> str | None:
    """Return the unit of the innermost root that contains the real `path` and has one."""
    [(unit,)] = connection.execute("SELECT get_root_unit(%s)", [to_stored_path(path)])
    return str(unit) if unit else None


def probe_roots(connection: Connection) -> list[Root]:
    """Return `list_roots`, with each local root that no longer exists marked as unreachable."""
    return [
        replace(root, reachable=False, unavailable_reason=NOT_FOUND_REASON)
        if root.reachable and root.is_local and not root.directory.exists()
        else root
        for root in list_roots(connection)
    ]


def save_root(
    connection: Connection,
    directory: Path,
    host: str | None,
    excludes: Sequence[str] = (),
    unit: str | None = None,
    clear_excludes: bool = False,
) -> None:
    """Insert or update the root at `directory`, and assign it to `host`.

    `excludes` are appended to the stored patterns, or replace them with `clear_excludes`. A `unit` of None keeps the
    stored unit.
    """
    path = to_stored_path(directory)
    with connection.transaction():
        connection.execute("INSERT INTO root (path) VALUES (%s) ON CONFLICT DO NOTHING", [path])
        [(stored_excludes,)] = connection.execute("SELECT excludes FROM root WHERE path = %s FOR UPDATE", [path])
        connection.execute(
            "UPDATE root SET (excludes, unit, host) = (%s, coalesce(%s, unit), %s) WHERE path = %s",
            [_merge_excludes([] if clear_excludes else stored_excludes, excludes), unit, host, path],
        )
        # Drop nested roots without settings, or deleting their directories would be reported as unreachable roots.
        connection.execute(
            f"DELETE FROM root WHERE {AT_OR_UNDER} AND path <> %(directory)s AND excludes = '{{}}' AND unit IS NULL",
            get_range_parameters(directory),
        )


def _merge_excludes(old_patterns: Sequence[str], new_patterns: Sequence[str]) -> list[str]:
    """Concatenate the lists. A pattern in both moves to the end, because the last match takes precedence."""
    return [*(pattern for pattern in old_patterns if pattern not in new_patterns), *new_patterns]


def set_unavailable_reason(connection: Connection, root: Root, reason: str | None) -> None:
    """Store why `root` is unreachable, and mark its files as unverified. A `reason` of None marks it as reachable."""
    with connection.transaction():
        connection.execute("UPDATE root SET unavailable_reason = %s WHERE path = %s", [reason, root.path])
        if reason:
            files.mark_unverified_under(connection, root.directory)


def copy_settings(connection: Connection, source: Path, destination: Path, host: str | None) -> None:
    """Copy the excludes and unit of the root `source` to `destination`.

    If `destination` is already a root, its settings take precedence. Otherwise it becomes a root of `host`.
    """
    with connection.transaction():
        query = "SELECT excludes, unit FROM root WHERE path = %s"
        [source_row] = connection.execute(query, [to_stored_path(source)])
        destination_row = connection.execute(query, [to_stored_path(destination)]).fetchone() or source_row
        connection.execute(
            """INSERT INTO root (path, excludes, unit, host) VALUES (%s, %s, %s, %s)
               ON CONFLICT (path) DO UPDATE SET (excludes, unit) = (excluded.excludes, excluded.unit)""",
            [
                to_stored_path(destination),
                _merge_excludes(source_row.excludes, destination_row.excludes),
                destination_row.unit or source_row.unit,
                host,
            ],
        )


def move_root(connection: Connection, source: Path, destination: Path, host: str | None) -> None:
    """Move the file and root rows at or under `source` to `destination`. The next scan adds mounts and symlinks."""
    with connection.transaction():
        files.move_directory(connection, source, destination)
        mounts.delete_mounts_under(connection, source)
        symlinks.replace_symlinks(connection, source, {})
        moved_roots = [root for root in list_roots(connection) if root.directory.is_relative_to(source)]
        new_directories = [destination / root.directory.relative_to(source) for root in moved_roots]
        for root, new_directory in zip(moved_roots, new_directories, strict=True):
            copy_settings(connection, root.directory, new_directory, host)
        for root in moved_roots:
            if root.directory not in new_directories:
                delete_root(connection, root)


def delete_root(connection: Connection, root: Root) -> None:
    connection.execute("DELETE FROM root WHERE path = %s", [root.path])
