"""Upgrades from earlier revisions. tests/compatibility covers the output of upgraded releases."""

import runpy
from pathlib import Path

import pytest

from compatibility.dumps import dump_schema, load_release_dump
from shapedex.catalog.status import get_status
from shapedex.db import migration, roles
from shapedex.db.backup import system_catalog
from shapedex.errors import UnavailableError
from shapedex.index.hnsw import drop_unused_indexes
from shapedex.index.shape_vectors import write_fused_vectors
from shapedex.index.versions import get_active_version
from shapedex.ingest.runs import reindex

REVISION_0004 = runpy.run_path(Path(__file__).parents[2] / "migrations/versions/0004_vocabulary.py")
# Revision 0001 stored every ANN vector, and represented pending work by absent rows.
ROWS_AT_REVISION_0001 = {
    "signature": """SELECT shape_id, vector_space_id, coalesce(ann_vector, rerank_vector), rerank_vector, nodes, paths
                    FROM shape_vector""",
    "file_change": "SELECT FROM file_change",
    "descriptor_failure": "SELECT FROM descriptor_failure",
    "neighbours": "SELECT * FROM knn_list WHERE shape_id <> 3",
    "copy": "SELECT shape_id, representative_id, relation, scale, deviation FROM duplicate WHERE shape_id <> 7",
}
STATE_QUERIES = [
    "TABLE fused_vector ORDER BY 1",
    "TABLE shape_vector ORDER BY 1, 2",
    "SELECT id, get_vector_count(id), is_geometric FROM vector_space ORDER BY 1",
    "SELECT id, parameters, is_geometric FROM descriptor_config ORDER BY 1",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'shapedex' ORDER BY 1",
    "SELECT hit.* FROM generate_series(1, 24) AS id, similar_to(id, 5, diffusion => false) AS hit",
]


def build_source_query(table):
    """Return a query on the current schema for the rows of `table`, which is of revision 0001."""
    column_names = REVISION_0004["COLUMN_NAMES"].get(table.name, {})
    columns = ", ".join(column_names.get(column, column) for column in table.columns)
    table_name = REVISION_0004["TABLE_NAMES"].get(table.name, table.name)
    return ROWS_AT_REVISION_0001.get(table.name, f"SELECT {columns} FROM {table_name}")


def test_revision_0001_is_searchable_after_upgrade_and_resumes_its_backlog(create_database, connection):
    # A library of that revision has no edge histograms.
    connection.execute(
        """DELETE FROM vector_space WHERE descriptor = 'edges';
           DELETE FROM descriptor_config WHERE descriptor = 'edges';
           DELETE FROM fused_vector"""
    )
    drop_unused_indexes(connection)
    write_fused_vectors(connection, get_active_version(connection).id, list(range(1, 25)))
    database = create_database()
    with database.open() as target, migration.open_migration(target) as migrate:
        migrate("0001")
        foreign_keys = system_catalog.list_foreign_key_statements(target)
        for drop_statement, _ in foreign_keys:
            target.execute(drop_statement)
        for table in system_catalog.list_tables(target):
            with (
                connection.cursor().copy(f"COPY ({build_source_query(table)}) TO STDOUT") as source,
                target.cursor().copy(f"COPY {table.name} ({', '.join(table.columns)}) FROM STDIN") as destination,
            ):
                destination.write(b"".join(source))
        for _, add_statement in foreign_keys:
            target.execute(add_statement)
        target.execute("CREATE INDEX signature_hnsw_1 ON signature USING hnsw (key halfvec_ip_ops)")
        target.execute("UPDATE recipe SET parameters = parameters - 'model'")

    assert database.upgrade()
    with database.connect() as upgraded:
        for query in STATE_QUERIES:
            assert upgraded.execute(query).fetchall() == connection.execute(query).fetchall()
        status = get_status(upgraded)
        assert (status.shapes, status.files, status.pending) == (24, 24, 2)
        # COPY does not advance the sequences, and the reindex adds the edge histogram.
        for table_name in ("descriptor_config", "index_version", "vector_space"):
            upgraded.execute(f"SELECT setval(pg_get_serial_sequence('{table_name}', 'id'), max(id)) FROM {table_name}")
        assert reindex(database, {}).failures == []
        assert get_status(upgraded).pending == 0


@pytest.fixture(scope="module")
def released_template(create_superuser_database):
    database = create_superuser_database()
    load_release_dump(database, "0.2.0")
    return database


@pytest.fixture
def released(create_superuser_database, released_template):
    """A library as 0.2.0 left it."""
    return create_superuser_database(released_template)


def test_revision_0004_rewrites_no_table_or_index(released):
    query = "SELECT oid, relfilenode FROM pg_class WHERE relnamespace = 'shapedex'::regnamespace AND relfilenode <> 0"
    with released.open() as connection, migration.open_migration(connection) as migrate:
        migrate("0003")
        expected = set(connection.execute(query))
        migrate("0004")
        assert set(connection.execute(query)) == expected


def test_upgrade_keeps_user_objects_and_grants(released, create_role, run_sql):
    role, reader_database = create_role(released)
    with released.open() as connection:
        roles.grant_reader(connection, role)
    run_sql(
        released,
        f"""CREATE VIEW public.backlog AS TABLE shapedex.pending;
            CREATE VIEW public.nearest AS SELECT * FROM shapedex.similar_to(1, 3, format => 'stl');
            CREATE VIEW public.dishes AS SELECT * FROM shapedex.matching('dish', 2);
            GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role};
            -- The name of an internal function with other parameters, and one that 0.2.0 lacks in another schema.
            CREATE FUNCTION shapedex.link(text) RETURNS integer RETURN 1;
            CREATE FUNCTION public.is_copy_name(text) RETURNS integer RETURN 2""",
    )
    assert released.upgrade()
    views = ["public.nearest", "public.dishes", "public.large_files", "shapedex.library_counts"]
    assert [len(run_sql(reader_database, f"TABLE {view}")) for view in views] == [3, 2, 4, 1]
    assert run_sql(reader_database, "TABLE public.backlog") == run_sql(released, "TABLE shapedex.pending")
    assert run_sql(reader_database, "SELECT shapedex.link(''), public.is_copy_name('')") == [(1, 2)]
    assert run_sql(reader_database, "SELECT count(DISTINCT method) FROM shapedex.embeddings") == [(4,)]


def test_upgrade_keeps_user_constraints_and_tolerates_name_collisions(released, run_sql):
    run_sql(
        released,
        """CREATE TABLE shapedex.part (number text CONSTRAINT part_number PRIMARY KEY);
           CREATE INDEX file_path_terms ON shapedex.part (number);
           CREATE INDEX duplicate_pkey ON shapedex.part (number);
           ALTER TABLE shapedex.copy ADD CHECK (scale > 0), ADD CONSTRAINT duplicate_relation_check CHECK (true)""",
    )
    assert released.upgrade()
    names = run_sql(
        released,
        """SELECT conname FROM pg_constraint
           WHERE conrelid IN ('shapedex.part'::regclass, 'shapedex.duplicate'::regclass) AND contype IN ('c', 'p')""",
    )
    user_names = {"part_number", "copy_scale_check", "duplicate_relation_check"}
    assert {name for (name,) in names} == user_names | {"copy_pkey", "copy_relation_check"}


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("CREATE TABLE public.saved_search (filter shapedex.filters)", "column filter of table saved_search depends"),
        ("CREATE VIEW public.first_paths AS SELECT shapedex.paths_of(1)", "view first_paths depends on .*paths_of"),
        ("CREATE TABLE shapedex.duplicate ()", '"duplicate" already exists'),
    ],
)
def test_upgrade_names_a_conflicting_user_object_and_changes_nothing(released, run_sql, statement, message):
    run_sql(released, statement)
    expected = dump_schema(released)
    with pytest.raises(UnavailableError, match=message):
        released.upgrade()
    assert dump_schema(released) == expected
