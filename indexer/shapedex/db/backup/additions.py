"""Find user objects inside Shapedex's schemas, by comparison with what the migrations create."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from shapedex.db import migration
from shapedex.db.backup import system_catalog
from shapedex.db.backup.manifest import Index, Manifest
from shapedex.db.connection import Connection

# The indexes of `shapedex.index.hnsw` by table, as pg_get_indexdef() prints them. They are created at run time, so no
# migration lists them. Only integers vary.
_HNSW_OPTIONS = r"( WITH \(ef_construction='[0-9]+'\))?"
_HNSW_DEFINITIONS = {
    # Revisions 0001 to 0003.
    "signature": re.compile(
        rf"hnsw \((key|\(\(COALESCE\(key, exact\)\)::halfvec\(128\)\)) halfvec_ip_ops\){_HNSW_OPTIONS}"
        r" WHERE \(embedding_id = (?P<id>[0-9]+)\)"
    ),
    "blend": re.compile(rf"hnsw \(key halfvec_ip_ops\){_HNSW_OPTIONS} WHERE \(edition_id = (?P<id>[0-9]+)\)"),
    # Revision 0004 and later.
    "shape_vector": re.compile(
        rf"hnsw \(\(\(COALESCE\(ann_vector, rerank_vector\)\)::halfvec\(128\)\) halfvec_ip_ops\){_HNSW_OPTIONS}"
        r" WHERE \(vector_space_id = (?P<id>[0-9]+)\)"
    ),
    "fused_vector": re.compile(
        rf"hnsw \(ann_vector halfvec_ip_ops\){_HNSW_OPTIONS} WHERE \(index_version_id = (?P<id>[0-9]+)\)"
    ),
}


@dataclass(frozen=True)
class SchemaLayout:
    """The tables and indexes that the migrations create, up to one revision."""

    columns_by_table: dict[str, set[str]] = field(default_factory=dict)
    index_names: set[str] = field(default_factory=set)

    def defines_index(self, index: Index) -> bool:
        """Return True if `index` is created by a migration, or is one of Shapedex's HNSW indexes.

        An index that matches by name is built from the migration's definition, never from `index.definition`.
        """
        if index.name in self.index_names:
            return True
        pattern = _HNSW_DEFINITIONS.get(index.table)
        match = pattern.fullmatch(index.definition) if pattern else None
        return match is not None and index.name == f"{index.table}_hnsw_{match['id']}" and not index.unique

    def list_added_data(self, columns_by_table: Mapping[str, Iterable[str]]) -> set[str]:
        """Return the labels of the tables and columns in the schema shapedex that the migrations do not create."""
        labels = set()
        for table, columns in columns_by_table.items():
            if (defined_columns := self.columns_by_table.get(table)) is None:
                labels.add(f"table shapedex.{table}")
            else:
                labels |= {f"column shapedex.{table}.{column}" for column in columns if column not in defined_columns}
        return labels

    def list_added_indexes(self, indexes: Iterable[Index]) -> set[str]:
        return {f"index shapedex.{index.name}" for index in indexes if not self.defines_index(index)}


@dataclass(frozen=True)
class Additions:
    """Labels of the user objects in Shapedex's schemas."""

    # Tables and columns.
    data: set[str] = field(default_factory=set)
    # Indexes, views, functions and triggers, which store no data.
    definitions: set[str] = field(default_factory=set)


def read_schema_layout(connection: Connection, migrate: Callable[[str], None], revision: str | None) -> SchemaLayout:
    """Migrate an empty schema to `revision`, read its layout, and roll back. Existing tables are not locked."""
    if revision is None or not migration.is_known_revision(revision):
        return SchemaLayout()
    with connection.transaction(force_rollback=True):
        if system_catalog.has_library_schema(connection):
            connection.execute("ALTER SCHEMA shapedex RENAME TO shapedex_before_restore")
        migrate(revision)
        return SchemaLayout(
            _read_columns(connection), {index.name for index in system_catalog.list_indexes(connection)}
        )


def find_backup_additions(manifest: Manifest, layout: SchemaLayout) -> Additions:
    tables = [table for table in manifest.tables if not table.is_in_user_schema]
    data = layout.list_added_data({table.name: table.columns for table in tables})
    return Additions(data, layout.list_added_indexes(manifest.indexes))


def find_database_additions(connection: Connection, layout: SchemaLayout) -> Additions:
    if not system_catalog.has_library_schema(connection):
        return Additions()
    queue_tables = connection.execute(
        """SELECT format('table %%s.%%s', %(schema)s::text, relname) FROM pg_class
           WHERE relnamespace = to_regnamespace(%(schema)s) AND relkind IN ('r', 'p')
           AND NOT relname ^@ 'procrastinate_'""",
        {"schema": migration.QUEUE_SCHEMA},
    )
    data = layout.list_added_data(_read_columns(connection)) | {label for (label,) in queue_tables}
    definitions = layout.list_added_indexes(system_catalog.list_indexes(connection))
    definitions |= {
        f"trigger {name} on shapedex.{table}" for name, table in system_catalog.list_user_triggers(connection)
    }
    definitions |= {f"view or function shapedex.{name}" for name in system_catalog.list_user_routines(connection)}
    return Additions(data, definitions)


def _read_columns(connection: Connection) -> dict[str, set[str]]:
    rows = connection.execute(
        """SELECT relname, ARRAY(
               SELECT attname::text FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped)
           FROM pg_class WHERE relnamespace = 'shapedex'::regnamespace AND relkind IN ('r', 'p', 'm', 'f')"""
    )
    return {table: set(columns) for table, columns in rows}
