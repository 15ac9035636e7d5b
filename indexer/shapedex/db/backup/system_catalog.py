"""Queries of PostgreSQL's system catalog, which keep backups independent of any schema revision."""

from psycopg import sql

from shapedex.db.backup.manifest import Index, Relation, SequenceState, Table
from shapedex.db.connection import Connection
from shapedex.db.migration import QUEUE_SCHEMA, is_current, is_routine

USER_SCHEMA_PREDICATE = f"nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'shapedex', '{QUEUE_SCHEMA}')"
_RELATIONS_QUERY = f"""
    SELECT pg_class.oid, nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind = %(relkind)s
    AND (nspname = 'shapedex' AND relname <> 'alembic_version' OR %(include_user_schemas)s AND {USER_SCHEMA_PREDICATE})
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = pg_class.tableoid AND objid = pg_class.oid AND deptype = 'e')
    ORDER BY nspname <> 'shapedex', nspname, relname"""


def has_library_schema(connection: Connection) -> bool:
    return bool(connection.execute("SELECT FROM pg_namespace WHERE nspname = 'shapedex'").rowcount)


def get_pgvector_schema(connection: Connection) -> str:
    """Return the name of the schema that contains pgvector, quoted if necessary."""
    [(name,)] = connection.execute("SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'")
    return str(name)


def list_tables(connection: Connection, include_user_schemas: bool = False) -> list[Table]:
    """Return the tables in the schema shapedex, then those in the user's schemas if `include_user_schemas`.

    Only a table in the schema shapedex whose columns all have base types uses the binary format. The others use the
    text format, which every type supports.
    """
    rows = connection.execute(
        f"""SELECT nspname, relname, coalesce(columns, '{{}}'), nspname = 'shapedex' AND has_only_base_types IS TRUE
            FROM ({_RELATIONS_QUERY}) AS relation, LATERAL (
                SELECT json_object_agg(attname, atttypid::regtype::text ORDER BY attnum) AS columns,
                       bool_and(coalesce(element.typtype, type.typtype) = 'b') AS has_only_base_types
                FROM pg_attribute JOIN pg_type AS type ON type.oid = atttypid
                LEFT JOIN pg_type AS element ON element.oid = type.typelem
                WHERE attrelid = relation.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
            ) AS attributes""",
        {"relkind": "r", "include_user_schemas": include_user_schemas},
    )
    return [Table(*row) for row in rows]


def list_sequences(connection: Connection, include_user_schemas: bool = False) -> list[Relation]:
    rows = connection.execute(_RELATIONS_QUERY, {"relkind": "S", "include_user_schemas": include_user_schemas})
    return [Relation(schema, name) for _, schema, name in rows]


def read_sequence_state(connection: Connection, sequence: Relation) -> SequenceState:
    [row] = connection.execute(sql.SQL("SELECT last_value, is_called FROM {}").format(sequence.identifier))
    return SequenceState(sequence.schema, sequence.name, *row)


def list_indexes(connection: Connection) -> list[Index]:
    """Return the valid indexes in the schema shapedex that do not back a constraint.

    In their definitions, names that are on the search path, such as pgvector's, are unqualified.
    """
    rows = connection.execute(
        """SELECT index.relname, heap.relname, indisunique, substr(pg_get_indexdef(indexrelid), 1 + length(format(
                      'CREATE %sINDEX %I ON shapedex.%I USING ',
                      CASE WHEN indisunique THEN 'UNIQUE ' END, index.relname, heap.relname)))
           FROM pg_index JOIN pg_class AS index ON index.oid = indexrelid JOIN pg_class AS heap ON heap.oid = indrelid
           WHERE heap.relnamespace = 'shapedex'::regnamespace AND heap.relkind = 'r'
           AND indisvalid AND NOT index.relispartition
           AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f')
           ORDER BY 1"""
    )
    # An index that was dropped after the snapshot was taken has a null definition.
    return [Index(name, table, is_unique, definition) for name, table, is_unique, definition in rows if definition]


def list_foreign_key_statements(connection: Connection) -> list[tuple[str, str]]:
    """Return the DROP CONSTRAINT and ADD CONSTRAINT statements of each foreign key in the schema shapedex."""
    return connection.execute(
        """SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
                  format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
           FROM pg_constraint WHERE connamespace = 'shapedex'::regnamespace AND contype = 'f' AND conparentid = 0
           ORDER BY oid"""
    ).fetchall()


def list_user_triggers(connection: Connection) -> list[tuple[str, str]]:
    """Return the name and table of each user-defined trigger on the library's tables."""
    return connection.execute(
        """SELECT quote_ident(tgname), quote_ident(relname)
           FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid JOIN pg_proc ON pg_proc.oid = tgfoid
           WHERE relnamespace = 'shapedex'::regnamespace AND pronamespace <> relnamespace AND NOT tgisinternal
           ORDER BY 2, 1"""
    ).fetchall()


def list_user_routines(connection: Connection) -> list[str]:
    """Return the names of the user-defined views and functions in the schema shapedex."""
    # An older release's views and functions are indistinguishable from user-defined ones.
    if not is_current(connection):
        return []
    rows = connection.execute(
        """SELECT relname FROM pg_class WHERE relnamespace = 'shapedex'::regnamespace AND relkind IN ('v', 'm')
           UNION SELECT proname FROM pg_proc WHERE pronamespace = 'shapedex'::regnamespace ORDER BY 1"""
    )
    return [name for (name,) in rows if not is_routine(name)]


def sum_table_bytes(connection: Connection, relations: list[Table]) -> int:
    """Return the total size on disk of `relations`, excluding their indexes."""
    names = [relation.identifier.as_string(connection) for relation in relations]
    query = "SELECT sum(pg_table_size(name)) FROM unnest(%s::regclass[]) AS name"
    [(total_bytes,)] = connection.execute(query, [names])
    return int(total_bytes or 0)
