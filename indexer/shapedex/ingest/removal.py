"""Remove files and roots from a library. The disk is never modified."""

from pathlib import Path

from shapedex.catalog import files, mounts, roots, symlinks
from shapedex.catalog.files import ARCHIVE_FORMAT
from shapedex.catalog.paths import to_stored_path
from shapedex.db.connection import Connection, Database
from shapedex.errors import NotFoundError
from shapedex.ingest.context import IndexingContext, run_with_reconnect
from shapedex.ingest.pipeline import create_worker, update_index
from shapedex.ingest.roots import resolve_stored_path
from shapedex.progress import Note, Progress


def forget(database: Database, path: Path, progress: Progress | None = None) -> int:
    """Remove a file or directory, and the roots in it, from the library. Return the number of files.

    If the call is interrupted, repeating it completes the work.
    """

    def remove_path(context: IndexingContext) -> int:
        connection = context.connection
        with context.acquire_writer_lock():
            stored_path = resolve_stored_path(connection, path)
            file_count = _delete_under(connection, stored_path)
            update_index(context)
            connection.execute("DELETE FROM pending_forget WHERE path = %s", [to_stored_path(stored_path)])
        for root in roots.list_roots(connection):
            if root.contains(stored_path) and stored_path.exists():
                message = f"The next scan of the root {root.path} indexes it again, unless excluded."
                context.report_notice("path_in_root", message)
                break
        return file_count

    with create_worker(database) as worker:
        return run_with_reconnect(database, worker, progress, remove_path)


def _delete_under(connection: Connection, path: Path) -> int:
    """Return the number of files, including those of an interrupted call."""
    with connection.transaction():
        rows, all_roots = files.list_files_under(connection, path).values(), roots.list_roots(connection)
        inner_roots = [root for root in all_roots if root.directory.is_relative_to(path)]
        missing_rows = files.list_missing_files_under(connection, path)
        [(file_count, was_pending)] = connection.execute(
            """INSERT INTO pending_forget VALUES (%(path)s, %(count)s)
               ON CONFLICT (path) DO UPDATE SET file_count = pending_forget.file_count + excluded.file_count
               RETURNING file_count, EXISTS (SELECT FROM pending_forget AS earlier WHERE earlier.path = %(path)s)""",
            {"path": to_stored_path(path), "count": sum(row.format != ARCHIVE_FORMAT for row in rows)},
        )
        if not (rows or inner_roots or missing_rows or was_pending):
            raise NotFoundError(f"The library has no files under {path}.")
        files.delete_files(connection, [*rows, *missing_rows])
        symlinks.replace_symlinks(connection, path, {})
        mounts.delete_mounts_under(connection, path)
        # While an outer root still scans the directory, the excludes of the inner roots must still apply.
        if not any(root.contains(path) for root in all_roots if root not in inner_roots):
            for root in inner_roots:
                roots.delete_root(connection, root)
    return int(file_count)


def remove_root(database: Database, path: Path, progress: Progress | None = None) -> int:
    """Remove a root with its files, or only its settings if it is within another root. Return the number of files."""
    with database.connect() as connection:
        directory = resolve_stored_path(connection, path)
        enclosing_roots = [root for root in roots.list_roots(connection) if root.contains(directory)]
        query = "SELECT FROM pending_forget WHERE path = %s"
        was_interrupted = connection.execute(query, [to_stored_path(directory)]).rowcount
        if enclosing_roots and enclosing_roots[-1].directory == directory:
            if len(enclosing_roots) > 1:
                roots.delete_root(connection, enclosing_roots[-1])
                (progress or Progress()).report_notice(
                    Note(
                        "nested_root_removed",
                        f"Its files stay in the root {enclosing_roots[-2].path}, under that root's excludes.",
                    )
                )
                return 0
        elif not was_interrupted:
            raise NotFoundError(f"{path} is not a root. `shapedex root list` shows the roots.")
    return forget(database, directory, progress)
