"""Compare file rows with the file system, without scanning their directories."""

from collections.abc import Collection, Sequence
from enum import Enum, auto

from shapedex.catalog import files
from shapedex.catalog.files import FileRow
from shapedex.catalog.paths import to_disk_path
from shapedex.catalog.roots import Root, list_roots
from shapedex.db.connection import Connection
from shapedex.io.resource_paths import get_resource_signature
from shapedex.io.sources import Source, get_stat_signature, matches_stat_signature


class Presence(Enum):
    UNCHANGED = auto()
    CHANGED = auto()
    ABSENT = auto()
    # The file's root belongs to another host, `stat` failed, or its archive has no row yet.
    UNKNOWN = auto()


def check_presence(connection: Connection, rows: Collection[FileRow]) -> dict[str, Presence]:
    """Return the presence of each of `rows`, by path. An archive member has the presence of its archive."""
    roots = list_roots(connection)
    archive_rows = files.get_files(connection, {row.archive for row in rows if row.archive})
    containers_by_path = {row.path: archive_rows.get(row.archive or "", row) for row in rows}
    distinct_containers = {container.path: container for container in containers_by_path.values()}
    presence_by_container = {path: _check_file(container, roots) for path, container in distinct_containers.items()}
    return {path: presence_by_container[container.path] for path, container in containers_by_path.items()}


def has_unchanged_resources(row: FileRow, source: Source) -> bool:
    """Return whether each external resource of the file at `source` has the stat signature that `row` records."""
    return all(
        get_resource_signature(source, name) == stat_signature
        for name, stat_signature in (row.external_resources or {}).items()
    )


def _check_file(row: FileRow, roots: Sequence[Root]) -> Presence:
    containing_roots = [root for root in roots if root.contains(row.path)]
    if containing_roots and not any(root.is_local for root in containing_roots):
        return Presence.UNKNOWN
    if row.archive:
        # The archive has no row until the ingest that listed it finishes.
        return Presence.UNKNOWN
    location = to_disk_path(row.path)
    try:
        # The parent of a stored path is canonical, so a symlink in it means that the directory has moved.
        if location.parent.resolve() != location.parent:
            return Presence.ABSENT
        stat_result = location.stat()
        if location.is_symlink() and not (row.inode or "").endswith(f" {stat_result.st_ino}"):
            return Presence.CHANGED
    except FileNotFoundError, NotADirectoryError:
        return Presence.ABSENT
    except OSError:
        return Presence.UNKNOWN
    if not matches_stat_signature(row.stat_signature, stat_result):
        return Presence.CHANGED
    boundary = containing_roots[0].directory if containing_roots else location.parent
    source = Source(str(boundary), str(location), get_stat_signature(stat_result))
    return Presence.UNCHANGED if has_unchanged_resources(row, source) else Presence.CHANGED
