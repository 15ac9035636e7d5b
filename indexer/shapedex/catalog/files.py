"""The `file` and `file_change` tables. A shape stays in the index while a file row references it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from psycopg.rows import args_row
from psycopg.types.json import Json, Jsonb

from shapedex.catalog.paths import AT_OR_UNDER, get_range_parameters, to_stored_path
from shapedex.catalog.retirement import release_shapes
from shapedex.catalog.shapes import publish_staged_shapes
from shapedex.db.connection import Connection
from shapedex.errors import NotFoundError

# The `format` of the row of any archive.
ARCHIVE_FORMAT = "zip"
# The columns that `file` and `file_change` share, in the order of the fields of `FileRow`.
_COLUMNS = (
    "path, format, bytes, stat_signature, reader_version, digest, shape_id, error, archive, external_resources, inode, "
    "unit, extras, resource_digest, warnings, is_unsupported, retry_at"
)
_SELECT_FILES = f"SELECT {_COLUMNS}, id, is_verified FROM file"
# A temporary path prefix for `move_directory`. It is relative, so it cannot collide with a stored path.
_STAGING_DIRECTORY = Path("staging")
_MAX_DIGESTS_PER_SIZE = 100


@dataclass(slots=True)
class FileRow:
    """A row of `file`. schema/tables.sql describes the columns."""

    path: str
    format: str
    byte_count: int
    stat_signature: str
    # None forces the next ingest to read the file again.
    reader_version: int | None
    digest: bytes | None = None
    shape_id: int | None = None
    error: str | None = None
    archive: str | None = None
    external_resources: dict[str, str] | None = None
    inode: str | None = None
    unit: str | None = None
    extras: list[str] | None = None
    resource_digest: bytes | None = None
    warnings: dict[str, str] | None = None
    is_unsupported: bool = False
    retry_at: datetime | None = None
    # 0 for a row that is not stored yet.
    id: int = 0
    is_verified: bool = True


def _fetch_rows(
    connection: Connection, query: str, parameters: Mapping[str, object] | Sequence[object] = ()
) -> dict[str, FileRow]:
    """Run `query` and return its rows by path. Of several rows with the same path, the last is kept."""
    cursor = connection.cursor(row_factory=args_row(FileRow), binary=True)
    # Not prepared, because a generic plan cannot estimate the length of an array parameter.
    return {row.path: row for row in cursor.execute(query, parameters, prepare=False).fetchall()}


def list_files_under(connection: Connection, directory: Path, limit: int | None = None) -> dict[str, FileRow]:
    """Return up to `limit` rows at or under `directory`, by path. Missing files are omitted."""
    query = f"{_SELECT_FILES} WHERE {AT_OR_UNDER} AND missing_since IS NULL LIMIT %(limit)s"
    return _fetch_rows(connection, query, get_range_parameters(directory) | {"limit": limit})


def has_files_under(connection: Connection, directory: Path) -> bool:
    return bool(list_files_under(connection, directory, limit=1))


def list_dependent_paths(connection: Connection, names: Collection[str]) -> list[str]:
    """Return the files outside archives that reference a resource whose lower-case base name is in `names`."""
    query = r"""SELECT DISTINCT path FROM file, json_object_keys(external_resources) AS name
                WHERE external_resources IS NOT NULL AND archive IS NULL
                    AND lower(substring(name FROM '[^/\\]*$')) = ANY(%s)"""
    return [row.path for row in connection.execute(query, [list(names)])]


def get_files(connection: Connection, paths: Collection[str]) -> dict[str, FileRow]:
    """Return the rows of the stored `paths`, by path. Missing files are omitted."""
    return _fetch_rows(connection, f"{_SELECT_FILES} WHERE path = ANY(%s) AND missing_since IS NULL", [list(paths)])


def get_indexed_file(connection: Connection, path: Path) -> FileRow:
    """Return the row for `path`, which can be relative, a symlink or an archive member.

    Raise `NotFoundError` if there is no such row, or it has no shape.
    """
    # A symlink has a row only if its target has none, so try both paths.
    candidate_paths = [to_stored_path(path.parent.resolve() / path.name), to_stored_path(path.resolve())]
    rows = get_files(connection, candidate_paths)
    for candidate_path in candidate_paths:
        if (row := rows.get(candidate_path)) and row.shape_id:
            return row
    raise NotFoundError(f"The library has no shape at {path}.")


def list_new_files(connection: Connection) -> list[FileRow]:
    """Return the files that were added since the last `apply_moves`."""
    return list(_fetch_rows(connection, f"{_SELECT_FILES} WHERE is_new AND missing_since IS NULL").values())


def list_unverified_files(connection: Connection, shape_ids: Collection[int]) -> list[FileRow]:
    query = f"{_SELECT_FILES} WHERE shape_id = ANY(%s::bigint[]) AND NOT is_verified ORDER BY path"
    return list(_fetch_rows(connection, query, [list(shape_ids)]).values())


def list_missing_files_under(connection: Connection, directory: Path) -> list[FileRow]:
    query = f"{_SELECT_FILES} WHERE {AT_OR_UNDER} AND missing_since IS NOT NULL"
    return list(_fetch_rows(connection, query, get_range_parameters(directory)).values())


def list_missing_files(connection: Connection, digests: Collection[bytes]) -> list[FileRow]:
    """Return the missing files with any of `digests`, most recently removed first."""
    query = f"{_SELECT_FILES} WHERE missing_since IS NOT NULL AND digest = ANY(%s) ORDER BY missing_since DESC, path"
    return list(_fetch_rows(connection, query, [list(digests)]).values())


def list_files_outside(connection: Connection, shape_ids: Collection[int], paths: Collection[str]) -> list[FileRow]:
    """Return the files that reference any of `shape_ids`, except those at or under any of `paths`."""
    query = f"{_SELECT_FILES} WHERE shape_id = ANY(%s::bigint[]) AND NOT path || '/' ^@ ANY(%s)"
    prefixes = [path.rstrip("/") + "/" for path in paths]
    return list(_fetch_rows(connection, query, [list(shape_ids), prefixes]).values())


def get_latest_rows(connection: Connection, paths: Sequence[str]) -> dict[str, FileRow]:
    """Return the newest row for each of `paths`, including changes that are not applied yet."""
    query = f"SELECT {_COLUMNS} FROM file_change WHERE path = ANY(%s) ORDER BY number"
    return get_files(connection, paths) | _fetch_rows(connection, query, [list(paths)])


def list_digests_by_size(connection: Connection, size: int, file_format: str, reader_version: int) -> set[bytes]:
    """Return digests of files of `size` bytes that `reader_version` has parsed as `file_format`.

    A file with any of these digests has no warnings, and need not be parsed. At most `_MAX_DIGESTS_PER_SIZE` are
    returned.
    """
    # A loose index scan: one index probe for each distinct digest, however many files share it.
    rows = connection.execute(
        f"""WITH RECURSIVE step AS (
               SELECT ''::bytea AS digest
               UNION ALL
               SELECT (SELECT digest FROM file
                       WHERE bytes = %s AND digest > step.digest AND format = %s AND reader_version = %s
                           AND shape_id IS NOT NULL AND warnings IS NULL
                       ORDER BY digest LIMIT 1)
               FROM step WHERE digest IS NOT NULL)
           SELECT digest FROM step WHERE digest > '' LIMIT {_MAX_DIGESTS_PER_SIZE}""",
        [size, file_format, reader_version],
    )
    return {row.digest for row in rows}


def find_shape_by_digest(connection: Connection, size: int, digest: bytes, reader_version: int) -> int | None:
    """Return the id of the shape that `reader_version` parsed from a file with this `size` and `digest`, or None."""
    [(shape_id,)] = connection.execute(
        """SELECT (SELECT shape_id FROM file
                   WHERE bytes = %s AND digest = %s AND reader_version = %s AND shape_id IS NOT NULL LIMIT 1)""",
        [size, digest, reader_version],
    )
    return int(shape_id) if shape_id else None


def save_file(connection: Connection, row: FileRow) -> None:
    """Insert `row`, or restore the missing file at its path. Any other update is queued for `apply_changes`."""
    values = [
        row.path,
        row.format,
        row.byte_count,
        row.stat_signature,
        row.reader_version,
        row.digest,
        row.shape_id,
        row.error,
        row.archive,
        row.external_resources and Json(row.external_resources),
        row.inode,
        row.unit,
        row.extras,
        row.resource_digest,
        Jsonb(row.warnings) if row.warnings else None,
        row.is_unsupported,
        row.retry_at,
    ]
    placeholders = ", ".join(["%s"] * len(values))
    cursor = connection.execute(
        f"""INSERT INTO file ({_COLUMNS}, path_terms, is_new) VALUES ({placeholders}, build_path_terms(%s), true)
            ON CONFLICT (path) DO UPDATE SET ({_COLUMNS}) = ({_qualify_columns("excluded")}),
                is_verified = true, missing_since = NULL, is_new = file.digest IS DISTINCT FROM excluded.digest
            WHERE file.missing_since IS NOT NULL""",
        [*values, row.path],
    )
    if not cursor.rowcount:
        connection.execute(f"INSERT INTO file_change ({_COLUMNS}) VALUES ({placeholders})", values)


def _qualify_columns(table: str) -> str:
    return ", ".join(f"{table}.{column}" for column in _COLUMNS.split(", "))


def apply_changes(connection: Connection) -> None:
    """Apply the newest queued change to each file, and retire the shapes that become unreferenced.

    The caller must hold the writer lock.
    """
    if not connection.execute("SELECT FROM file_change LIMIT 1").rowcount:
        return
    with connection.transaction():
        publish_staged_shapes(connection)
        # A change with no `reader_version` records an access error, which must not discard the file's shape.
        affected_rows = connection.execute(
            f"""WITH change AS (DELETE FROM file_change RETURNING *),
                newest AS (SELECT DISTINCT ON (path) * FROM change ORDER BY path, number DESC),
                applied AS (
                    UPDATE file SET ({_COLUMNS}) = ({_qualify_columns("newest")}), is_verified = true FROM newest
                    WHERE file.path = newest.path AND (newest.reader_version IS NOT NULL OR file.shape_id IS NULL))
                SELECT shape_id FROM file WHERE path IN (SELECT path FROM newest) UNION SELECT shape_id FROM change"""
        )
        release_shapes(connection, [row.shape_id for row in affected_rows if row.shape_id], retain=True)


def invalidate_transient_failures(connection: Connection, due_only: bool) -> None:
    """Force the next scan to read the files that have a `retry_at`; with `due_only`, only if it has passed."""
    query = """UPDATE file SET reader_version = NULL, retry_at = NULL
               WHERE retry_at IS NOT NULL AND (retry_at <= now() OR NOT %s)"""
    connection.execute(query, [due_only])


def invalidate_failures(connection: Connection) -> set[str]:
    """Force the next scan to read every failed file. Return their paths, or those of their outermost archives."""
    rows = connection.execute(
        """UPDATE file SET reader_version = NULL WHERE error IS NOT NULL AND NOT is_unsupported
           RETURNING coalesce(archive, path) AS path"""
    )
    return {row.path for row in rows}


def set_verified(connection: Connection, rows: Collection[FileRow], is_verified: bool) -> None:
    """Record whether `rows` matched the file system when they were last checked."""
    if file_ids := [row.id for row in rows if row.is_verified != is_verified]:
        connection.execute("UPDATE file SET is_verified = %s WHERE id = ANY(%s::bigint[])", [is_verified, file_ids])


def update_inodes(connection: Connection, inodes_by_id: Mapping[int, str]) -> None:
    if inodes_by_id:
        connection.execute(
            """UPDATE file SET inode = scanned.inode FROM unnest(%s::bigint[], %s::text[]) AS scanned (id, inode)
               WHERE file.id = scanned.id""",
            [list(inodes_by_id), list(inodes_by_id.values())],
        )


def mark_missing(connection: Connection, rows: Collection[FileRow]) -> None:
    """Soft-delete `rows`. They keep their ids and digests, so that a file that reappears can be restored."""
    with connection.transaction():
        connection.execute(
            """UPDATE file SET (shape_id, error, external_resources, reader_version) = (NULL, NULL, NULL, NULL),
                   retry_at = NULL, missing_since = now(), is_new = false
               WHERE id = ANY(%s::bigint[])""",
            [[row.id for row in rows]],
        )
        release_shapes(connection, [row.shape_id for row in rows if row.shape_id], retain=True)


def apply_moves(connection: Connection, moves: Sequence[tuple[FileRow, FileRow]]) -> None:
    """For each `(old_row, new_row)`, merge `new_row` into `old_row`, which keeps its id. Clear every `is_new`."""
    with connection.transaction():
        connection.execute(
            f"""WITH new_file AS (
                    DELETE FROM file USING unnest(%s::bigint[], %s::bigint[]) AS move (old_id, new_id)
                    WHERE id = new_id RETURNING file.*, old_id)
                UPDATE file SET ({_COLUMNS}, path_terms) = ({_qualify_columns("new_file")}, new_file.path_terms),
                    is_verified = new_file.is_verified, missing_since = NULL
                FROM new_file WHERE file.id = old_id""",
            [[old_row.id for old_row, _ in moves], [new_row.id for _, new_row in moves]],
        )
        connection.execute("UPDATE file SET is_new = false WHERE is_new")
        _invalidate_archives(connection, [old_row for old_row, _ in moves if old_row.shape_id])
        release_shapes(connection, [old_row.shape_id for old_row, _ in moves if old_row.shape_id], retain=True)


def delete_files(connection: Connection, rows: Collection[FileRow]) -> None:
    """Permanently delete `rows`, and the shapes that only they reference."""
    with connection.transaction():
        _invalidate_archives(connection, rows)
        connection.execute("DELETE FROM file WHERE id = ANY(%s::bigint[])", [[row.id for row in rows]])
        release_shapes(connection, [row.shape_id for row in rows if row.shape_id], retain=False)


def _invalidate_archives(connection: Connection, removed_rows: Collection[FileRow]) -> None:
    """Force the next scan to list the archives that contained `removed_rows`, even if they are unchanged."""
    archive_paths = list({row.archive for row in removed_rows if row.archive})
    connection.execute("UPDATE file SET reader_version = NULL WHERE path = ANY(%s)", [archive_paths])


def mark_unverified_under(connection: Connection, directory: Path) -> None:
    query = f"UPDATE file SET is_verified = false WHERE {AT_OR_UNDER} AND is_verified"
    connection.execute(query, get_range_parameters(directory))


def move_directory(connection: Connection, source: Path, destination: Path) -> None:
    """Replace the prefix `source` with `destination` in each file path. Existing rows at the new paths are deleted."""
    parameters = get_range_parameters(source) | {"destination": get_range_parameters(destination)["prefix"]}
    new_path, new_archive = (
        f"%(destination)s || substr({column}, length(%(prefix)s) + 1)" for column in ("path", "archive")
    )
    with connection.transaction():
        if source.is_relative_to(destination) or destination.is_relative_to(source):
            # Uniqueness is checked row by row, so the old and new paths of an update must not overlap.
            move_directory(connection, source, _STAGING_DIRECTORY)
            move_directory(connection, _STAGING_DIRECTORY, destination)
            return
        replaced_rows = connection.execute(
            f"DELETE FROM file WHERE path IN (SELECT {new_path} FROM file WHERE {AT_OR_UNDER}) RETURNING shape_id",
            parameters,
        ).fetchall()
        connection.execute(
            f"""UPDATE file SET (path, archive, path_terms) = ({new_path}, {new_archive}, build_path_terms({new_path}))
                WHERE {AT_OR_UNDER}""",
            parameters,
        )
        release_shapes(connection, [row.shape_id for row in replaced_rows if row.shape_id], retain=True)
