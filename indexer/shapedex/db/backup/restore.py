"""Restore a backup in one transaction: create the tables of its schema revision, load them, and upgrade."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import ZipFile

import psycopg
from psycopg import sql

from shapedex.db import locks, migration, roles
from shapedex.db.backup import additions, archive, clearing, rows, system_catalog, user_objects
from shapedex.db.backup.additions import Additions, SchemaLayout
from shapedex.db.backup.manifest import BackupSummary, Index, Manifest, Relation, Table
from shapedex.db.connection import Connection, Database
from shapedex.db.maintenance import reserve_index_build_memory
from shapedex.errors import InvalidRequestError, UnavailableError
from shapedex.progress import Progress

# A user's index may call a function that is created later, or name a table or column that the upgrade renames.
_UNDEFINED_REFERENCE_ERRORS = (
    psycopg.errors.InvalidSchemaName,
    psycopg.errors.UndefinedColumn,
    psycopg.errors.UndefinedFunction,
    psycopg.errors.UndefinedTable,
)


def restore_backup(
    database: Database,
    path: Path,
    replace: bool = False,
    include_user_objects: bool | None = None,
    progress: Progress | None = None,
) -> BackupSummary:
    """Restore the backup at `path` into `database`. On failure, the database is unchanged.

    `replace` allows overwriting a non-empty library, and user objects that the backup also contains.
    `include_user_objects=True` restores the backup's user objects, which executes SQL from the file, and False omits
    them. If it is None, a backup that contains user objects is rejected.
    """
    progress = progress or Progress()
    with archive.open_archive(path, progress) as (zip_file, manifest):
        # Checked first, because connecting creates the embedded database.
        _require_explicit_choice(include_user_objects, manifest.own)
        with database.open() as connection:
            rows.configure_session(connection)
            locks.acquire_exclusive_library_lock(connection)
            locks.acquire_schema_lock(connection)
            # Raises for a newer release's library, even with `replace`.
            migration.is_current(connection)
            with (
                _translate_sql_errors("Cannot restore the library", code="restore_failed"),
                migration.open_migration(connection) as migrate,
            ):
                backup_layout = additions.read_schema_layout(connection, migrate, manifest.revision)
                backup_additions = additions.find_backup_additions(manifest, backup_layout)
                addition_labels = sorted(backup_additions.data | backup_additions.definitions)
                _require_explicit_choice(include_user_objects, addition_labels)
                if not include_user_objects:
                    manifest = copy.replace(
                        manifest,
                        own=[],
                        indexes=list(filter(backup_layout.defines_index, manifest.indexes)),
                        left_out=[*manifest.left_out, *manifest.own, *addition_labels],
                    )
                    backup_additions = Additions()

                progress.begin_stage("Creating tables")
                readers = roles.list_readers(connection)
                target_layout = additions.read_schema_layout(connection, migrate, migration.get_revision(connection))
                target_additions = additions.find_database_additions(connection, target_layout)
                replaced, dropped = clearing.clear_database(
                    connection, manifest.own, target_additions, backup_additions, replace
                )
                loader = _Loader(connection, zip_file, manifest, backup_layout, bool(include_user_objects), progress)
                loader.load_backup(migrate, readers)
    summary = BackupSummary.from_manifest(path, manifest)
    return copy.replace(summary, left_out=[*manifest.left_out, *loader.omissions], replaced=replaced, dropped=dropped)


def _require_explicit_choice(include_user_objects: bool | None, labels: list[str]) -> None:
    if labels and include_user_objects is None:
        raise InvalidRequestError(
            f"This backup contains user objects, which Shapedex does not define: {clearing.format_labels(labels)}. "
            "Restoring them executes SQL from the file with the privileges of the database role, which on the embedded "
            "server is a superuser. Specify whether to include user objects.",
            code="user_objects_choice_required",
        )


@dataclass
class _Loader:
    """Loads a verified backup into a cleared database, inside the caller's transaction."""

    connection: Connection
    zip_file: ZipFile
    manifest: Manifest
    backup_layout: SchemaLayout
    include_user_objects: bool
    progress: Progress
    # Descriptions of the objects that could not be restored.
    omissions: list[str] = field(default_factory=list)

    def load_backup(self, migrate: Callable[[str], None], readers: list[str]) -> None:
        """Load and upgrade the library, grant read access to `readers`, and load the user objects."""
        connection, manifest = self.connection, self.manifest
        if manifest.own:
            # A dry run reports a missing privilege or type before the load, which can take hours.
            with connection.transaction(force_rollback=True):
                migrate("head")
                migration.install_routines(connection)
                self._execute_user_ddl(archive.PRE_DATA_MEMBER)

        migrate(manifest.revision)
        deferred_indexes = self._load_library()
        self.progress.begin_stage("Upgrading")
        migrate("head")
        # The triggers are installed after the load, or they would count the loaded rows twice.
        migration.install_routines(connection)
        for role in readers:
            roles.grant_read_privileges(connection, role)
        self._analyze_tables(system_catalog.list_tables(connection))

        if manifest.own:
            self._execute_user_ddl(archive.PRE_DATA_MEMBER)
            with _translate_user_object_errors():
                self._load_data(in_user_schemas=True)
            self._execute_user_ddl(archive.POST_DATA_MEMBER)
            self._analyze_tables([table for table in manifest.tables if table.is_in_user_schema])
        self.omissions += [f"the index {index.name}" for index in self._build_indexes(deferred_indexes)]

    def _load_library(self) -> list[Index]:
        """Load the schema shapedex at the backup's revision. Return the indexes that cannot be built yet."""
        connection = self.connection
        # Foreign keys and indexes are recreated in bulk after the load, so the tables can be loaded in any order.
        foreign_key_statements = system_catalog.list_foreign_key_statements(connection)
        migration_indexes = system_catalog.list_indexes(connection)
        for drop_statement, _ in foreign_key_statements:
            connection.execute(drop_statement)
        for index in migration_indexes:
            connection.execute(sql.SQL("DROP INDEX {}").format(sql.Identifier("shapedex", index.name)))
        if self.include_user_objects:
            self._add_user_columns()
        # A migration may have seeded rows.
        for table in system_catalog.list_tables(connection):
            connection.execute(sql.SQL("TRUNCATE {}").format(table.identifier))
        self._load_data(in_user_schemas=False)
        # For the same name, the migration's definition overrides the manifest's.
        indexes_by_name = {index.name: index for index in [*self.manifest.indexes, *migration_indexes]}
        deferred_indexes = self._build_indexes(list(indexes_by_name.values()))
        self.progress.begin_stage("Validating foreign keys", len(foreign_key_statements))
        for _, add_statement in foreign_key_statements:
            connection.execute(add_statement)
            self.progress.advance()
        self._analyze_tables(system_catalog.list_tables(connection))
        return deferred_indexes

    def _add_user_columns(self) -> None:
        """Create the tables and columns that the user added to the schema shapedex, without constraints or defaults."""
        connection = self.connection
        columns_by_table = {table.name: table.columns for table in system_catalog.list_tables(connection)}
        for table in self.manifest.tables:
            if table.is_in_user_schema:
                continue
            if table.name not in columns_by_table:
                connection.execute(sql.SQL("CREATE TABLE {} ()").format(table.identifier))
            user_columns = [name for name in table.columns if name not in columns_by_table.get(table.name, ())]
            for name in user_columns:
                # The server resolves the type name, so the manifest's text is never executed.
                [(type_name,)] = connection.execute("SELECT to_regtype(%s)::text", [table.columns[name]])
                self._add_column(table, name, type_name or "text")
            if user_columns:
                self.omissions.append(
                    f"any constraints and defaults of shapedex.{table.name} ({', '.join(user_columns)})"
                )

    def _add_column(self, table: Table, name: str, type_name: str) -> None:
        statement = sql.SQL("ALTER TABLE {} ADD {} {}")
        self.connection.execute(statement.format(table.identifier, sql.Identifier(name), sql.SQL(type_name)))

    @contextmanager
    def _discard_excluded_columns(self, table: Table) -> Iterator[Table]:
        """Yield the COPY target for `table`. COPY cannot skip a field, so excluded fields go to temporary columns."""
        if self.include_user_objects:
            yield table
            return
        defined_columns = self.backup_layout.columns_by_table[table.name]
        names = [name if name in defined_columns else f"discarded_{index}" for index, name in enumerate(table.columns)]
        temporary_names = [name for name in names if name not in defined_columns]
        for name in temporary_names:
            # Each of these types accepts any field in its COPY format.
            self._add_column(table, name, "bytea" if table.binary else "text")
        yield copy.replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
        for name in temporary_names:
            self.connection.execute(sql.SQL("ALTER TABLE {} DROP {}").format(table.identifier, sql.Identifier(name)))

    def _load_data(self, in_user_schemas: bool) -> None:
        """Load the rows and sequence values of the user's schemas, or else of the schema shapedex."""
        tables_by_member = {
            archive.get_table_member(table_index): table
            for table_index, table in enumerate(self.manifest.tables)
            if table.is_in_user_schema == in_user_schemas
            and (self.include_user_objects or table.name in self.backup_layout.columns_by_table)
        }
        total_bytes = sum(self.zip_file.getinfo(member).file_size for member in tables_by_member)
        stage_name = "Loading user tables" if in_user_schemas else "Loading the library"
        byte_progress = archive.ByteProgress(self.progress, stage_name, total_bytes)

        def read_blocks(member: str) -> Iterator[bytes]:
            for block in archive.read_blocks(self.zip_file, member):
                yield block
                byte_progress.add_bytes(len(block))

        for member, table in tables_by_member.items():
            with self._discard_excluded_columns(table) as target_table:
                row_count = rows.import_rows(self.connection, target_table, read_blocks(member))
            if row_count != table.rows:
                raise InvalidRequestError(
                    f"The backup is corrupt: table {table.name} has {row_count} rows, expected {table.rows}.",
                    code="backup_corrupt",
                )
        self._restore_sequences(in_user_schemas)

    def _restore_sequences(self, in_user_schemas: bool) -> None:
        existing_sequences = system_catalog.list_sequences(self.connection, in_user_schemas)
        for state in self.manifest.counters:
            if state.is_in_user_schema == in_user_schemas and Relation(state.schema, state.name) in existing_sequences:
                parameters = [state.identifier.as_string(self.connection), state.last_value, state.is_called]
                self.connection.execute("SELECT setval(%s, %s, %s)", parameters)

    def _build_indexes(self, indexes: list[Index]) -> list[Index]:
        """Build `indexes`. Return those that refer to an undefined object."""
        self.progress.begin_stage("Building indexes", len(indexes))
        reserve_index_build_memory(self.connection)
        failed_indexes = []
        for index in indexes:
            statement = sql.SQL("CREATE {} INDEX IF NOT EXISTS {} ON {} USING {}").format(
                sql.SQL("UNIQUE" if index.unique else ""),
                sql.Identifier(index.name),
                sql.Identifier("shapedex", index.table),
                sql.SQL(index.definition),
            )
            try:
                with self.connection.transaction():
                    # `binary` forces the extended protocol, which accepts one statement, so a definition cannot COMMIT.
                    self.connection.execute(statement, binary=True)
            except _UNDEFINED_REFERENCE_ERRORS:
                failed_indexes.append(index)
            self.progress.advance()
        return failed_indexes

    def _execute_user_ddl(self, member: str) -> None:
        self.progress.begin_stage("Creating user objects")
        ddl = b"".join(archive.read_blocks(self.zip_file, member)).decode()
        with _translate_user_object_errors():
            ddl = user_objects.requalify_pgvector_names(self.connection, ddl, self.manifest.pgvector_schema)
            self.connection.execute(ddl.encode())
        # pg_dump's output clears the search path.
        migration.set_search_path(self.connection)

    def _analyze_tables(self, loaded_tables: list[Table]) -> None:
        self.progress.begin_stage("Analyzing tables")
        for table in loaded_tables:
            self.connection.execute(sql.SQL("ANALYZE {}").format(table.identifier))


@contextmanager
def _translate_sql_errors(message_prefix: str, code: str) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        # Without a SQLSTATE the connection may have been lost during COMMIT, so the outcome is unknown.
        if error.sqlstate is None and isinstance(error, psycopg.OperationalError):
            raise UnavailableError(
                "The connection to the database was lost. The restore is one transaction, so the library is either "
                "unchanged or completely restored. Check the server, and restore again."
            ) from error
        if error.sqlstate is None:
            raise
        cause = str(error.diag.message_primary).rstrip(".")
        raise InvalidRequestError(f"{message_prefix}: {cause}. Nothing was changed.", code=code) from error


def _translate_user_object_errors() -> AbstractContextManager[None]:
    return _translate_sql_errors("Cannot restore the user objects", code="user_objects_restore_failed")
