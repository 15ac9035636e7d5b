"""Write a backup: the rows of every table from one snapshot, at the library's current schema revision."""

import copy
import importlib.metadata
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZipFile

from psycopg import sql

from shapedex.db import locks, migration, roles
from shapedex.db.backup import archive, rows, system_catalog, user_objects
from shapedex.db.backup.manifest import FORMAT_VERSION, BackupSummary, Manifest, Table
from shapedex.db.connection import Connection, Database, open_snapshot
from shapedex.errors import NotFoundError
from shapedex.progress import Progress

_NO_LIBRARY_MESSAGE = "There is no library to back up. Check SHAPEDEX_HOME and SHAPEDEX_DATABASE_URL."


def write_backup(
    database: Database,
    path: Path,
    replace: bool = False,
    include_user_objects: bool | None = None,
    progress: Progress | None = None,
) -> BackupSummary:
    """Write the library in `database` to `path`, without blocking ingests or searches.

    `replace` allows overwriting an existing file. `include_user_objects` adds the objects outside Shapedex's schemas.
    It defaults to True for the embedded server, and to False for an external one, which other programs may share.
    """
    if include_user_objects is None:
        include_user_objects = database.embedded is not None
    if database.embedded and not database.embedded.data_directory.exists():
        raise NotFoundError(_NO_LIBRARY_MESSAGE)
    with archive.create_archive(path, replace) as zip_file, database.open() as connection:
        rows.configure_session(connection)
        locks.acquire_shared_library_lock(connection)
        locks.acquire_schema_lock(connection, shared=True)
        with open_snapshot(connection):
            manifest = _build_manifest(database, connection, include_user_objects)
            if manifest.own:
                for member in (archive.PRE_DATA_MEMBER, archive.POST_DATA_MEMBER):
                    zip_file.writestr(member, user_objects.dump_ddl(database, connection, section=Path(member).stem))
            total_bytes = system_catalog.sum_table_bytes(connection, manifest.tables)
            byte_progress = archive.ByteProgress(progress or Progress(), "Backing up", total_bytes)
            written_tables = [
                _write_table(connection, zip_file, table_index, table, byte_progress)
                for table_index, table in enumerate(manifest.tables)
            ]
        manifest = copy.replace(manifest, tables=written_tables)
        archive.write_manifest(zip_file, manifest)
    return BackupSummary.from_manifest(path, manifest)


def _build_manifest(database: Database, connection: Connection, include_user_objects: bool) -> Manifest:
    """Lock the tables to back up, and return a manifest without their row counts."""
    # Raises for a newer release's library. pgvector's version is not checked, so a library can leave an old server.
    migration.is_current(connection)
    if (revision := migration.get_revision(connection)) is None:
        raise NotFoundError(_NO_LIBRARY_MESSAGE)
    migration.set_search_path(connection)
    source_tables = system_catalog.list_tables(connection, include_user_objects)
    # TRUNCATE and table rewrites are not MVCC-safe, so the snapshot alone would not preserve the rows.
    identifiers = sql.SQL(", ").join(table.identifier for table in source_tables)
    connection.execute(sql.SQL("LOCK {} IN ACCESS SHARE MODE").format(identifiers))
    labels = user_objects.list_objects(connection)
    omissions = _list_unsupported_objects(connection, is_embedded=database.embedded is not None)
    if labels and not include_user_objects:
        omissions.append(f"user objects outside the schema shapedex ({len(labels):,}), which were not requested")
    sequences = system_catalog.list_sequences(connection, include_user_objects)
    return Manifest(
        shapedex_backup=FORMAT_VERSION,
        release=importlib.metadata.version("shapedex"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        revision=revision,
        pgvector_schema=system_catalog.get_pgvector_schema(connection),
        tables=source_tables,
        counters=[system_catalog.read_sequence_state(connection, sequence) for sequence in sequences],
        indexes=system_catalog.list_indexes(connection),
        own=labels if include_user_objects else [],
        left_out=omissions,
    )


def _list_unsupported_objects(connection: Connection, is_embedded: bool) -> list[str]:
    """Describe the user objects that no backup can contain.

    On an external server, the only server-level objects listed are the readers. Its administrator backs up the rest.
    """
    server_objects = connection.execute(
        """SELECT format('the role %%I and its privileges', rolname) FROM pg_roles
           WHERE rolname = ANY(%(readers)s) OR %(embedded)s AND rolname !~ '^pg_' AND rolname <> current_user
           UNION ALL SELECT format('the database %%I', datname) FROM pg_database
           WHERE %(embedded)s AND NOT datistemplate AND datname <> current_database()
           UNION ALL SELECT format('the publication %%I', pubname) FROM pg_publication WHERE %(embedded)s
           UNION ALL SELECT format('the subscription %%I', subname) FROM pg_subscription WHERE %(embedded)s
           UNION ALL SELECT 'large objects' WHERE %(embedded)s AND EXISTS (SELECT FROM pg_largeobject_metadata)""",
        {"readers": roles.list_readers(connection), "embedded": is_embedded},
    ).fetchall()
    triggers, routines = system_catalog.list_user_triggers(connection), system_catalog.list_user_routines(connection)
    return [
        *(description for (description,) in server_objects),
        *(f"the trigger {name} on shapedex.{table}" for name, table in triggers),
        *(f"shapedex.{name}, which belongs in another schema" for name in routines),
    ]


def _write_table(
    connection: Connection, zip_file: ZipFile, table_index: int, table: Table, byte_progress: archive.ByteProgress
) -> Table:
    """Write the rows of `table` to its archive member. Return `table` with its row count."""
    with zip_file.open(archive.get_table_member(table_index), "w", force_zip64=True) as stream:
        row_count = rows.export_rows(connection, table, lambda block: byte_progress.add_bytes(stream.write(block)))
    return copy.replace(table, rows=row_count)
