"""The `mount` table: observed mount points, which distinguish an unmounted disk from deleted files."""

import os
from collections.abc import Collection
from pathlib import Path

from shapedex.catalog.paths import AT_OR_UNDER, get_range_parameters, to_disk_path, to_stored_path
from shapedex.db.connection import Connection


def save_mounts(connection: Connection, paths: Collection[str]) -> None:
    if paths:
        connection.execute("INSERT INTO mount SELECT unnest(%s::text[]) ON CONFLICT DO NOTHING", [list(paths)])


def save_enclosing_mounts(connection: Connection, directory: Path) -> None:
    """Record which ancestors of `directory` are mount points, and delete the rows of the other ancestors.

    `directory` must be reachable, or the row of an unmounted disk would be deleted.
    """
    ancestors = {to_stored_path(ancestor) for ancestor in directory.parents}
    mount_points = {to_stored_path(ancestor) for ancestor in directory.parents[:-1] if os.path.ismount(ancestor)}
    save_mounts(connection, mount_points)
    connection.execute("DELETE FROM mount WHERE path = ANY(%s)", [list(ancestors - mount_points)])


def list_mounts_under(connection: Connection, directory: Path) -> list[Path]:
    rows = connection.execute(f"SELECT path FROM mount WHERE {AT_OR_UNDER}", get_range_parameters(directory))
    return [to_disk_path(row.path) for row in rows]


def list_unmounted_paths(connection: Connection) -> list[str]:
    """Return the stored paths of the recorded mount points at which nothing is mounted."""
    return [to_stored_path(path) for path in list_mounts_under(connection, Path("/")) if not os.path.ismount(path)]


def delete_mounts_under(connection: Connection, directory: Path) -> None:
    connection.execute(f"DELETE FROM mount WHERE {AT_OR_UNDER}", get_range_parameters(directory))
