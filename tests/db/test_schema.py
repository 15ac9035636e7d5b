import re
from pathlib import Path

import pytest

from compatibility.dumps import dump_schema
from shapedex.catalog.status import get_status
from shapedex.db import migration
from shapedex.db.connection import Database
from shapedex.errors import UnavailableError
from shapedex.ingest.runs import ingest
from shapedex.settings import Settings

SCHEMA_DIRECTORY = Path(__file__).parents[2] / "schema"
SQL_GUIDE = (Path(__file__).parents[2] / "docs/sql.md").read_text()


def test_migrations_produce_the_tables_in_the_schema_directory(create_database, empty_database):
    file_names = {str(path.relative_to(SCHEMA_DIRECTORY)) for path in SCHEMA_DIRECTORY.rglob("*.sql")}
    assert file_names == {"tables.sql", *migration._ROUTINE_FILES}
    reference = create_database()
    with reference.open() as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector; CREATE SCHEMA shapedex")
        migration.set_search_path(connection)
        connection.execute((SCHEMA_DIRECTORY / "tables.sql").read_bytes())
        migration.install_routines(connection)
    actual = dump_schema(empty_database)
    assert any("CREATE TABLE shapedex.shape" in entry for entry in actual)
    assert actual == dump_schema(reference)


def test_public_objects_are_exactly_the_documented_ones(migrated_template):
    source = "".join(path.read_text() for path in (SCHEMA_DIRECTORY / "public").glob("*.sql"))
    public_names = re.findall(r"^CREATE (?:OR REPLACE )?\w+ (\w+)", source, re.MULTILINE)
    function_table, view_table = SQL_GUIDE.partition("## Functions")[2].split("## Views")
    documented = dict(re.findall(r"^\| `(\w+)\((.*?)\)`", function_table, re.MULTILINE))
    documented |= dict(re.findall(r"^\| `(\w+)` \|.*\| `(.*)` \|$", view_table, re.MULTILINE))
    with migrated_template.connect() as connection:
        installed = connection.execute(
            """SELECT proname, array_to_string(proargnames[:pronargs], ', ') FROM pg_proc
               WHERE pronamespace = 'shapedex'::regnamespace
               UNION ALL
               SELECT relname, string_agg(attname, ' ' ORDER BY attnum)
               FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
               WHERE relnamespace = 'shapedex'::regnamespace AND relkind = 'v' GROUP BY relname"""
        )
        assert {name: names for name, names in installed if name in public_names} == documented
    assert sorted(public_names) == sorted(documented)


def test_library_counts_equal_the_row_counts_of_the_views(connection):
    connection.execute(
        """UPDATE knn_list SET is_stale = true WHERE shape_id IN (1, 2);
           INSERT INTO descriptor_failure SELECT 2, min(id), 'error' FROM descriptor_config"""
    )
    # Without an unavailable_reason, each shape that lacks the learned embedding is pending.
    for unavailable_reason, pending_count in [("disabled", 1), (None, 23)]:
        update = "UPDATE descriptor_config SET unavailable_reason = %s WHERE NOT is_geometric"
        connection.execute(update, [unavailable_reason])
        [counts] = connection.execute("TABLE library_counts")
        assert counts._asdict() == {
            "shape_count": 24,
            "file_count": 24,
            "failed_count": 1,
            "missing_file_count": 0,
            "pending_count": pending_count,
            "missing_embedding_count": 24,
            "unsupported_count": 0,
            "warned_count": 0,
            "unavailable_reason": unavailable_reason,
        }
        assert connection.execute("TABLE pending").rowcount == get_status(connection).pending == pending_count


def test_embeddings_are_unit_vectors_of_the_documented_dimensions(connection):
    rows = connection.execute(
        """SELECT method, vector_dims(embedding), count(*) AS shape_count, count(DISTINCT space_id) AS space_count,
                  max(abs(l2_norm(embedding) - 1)) AS norm_error
           FROM embeddings GROUP BY 1, 2"""
    ).fetchall()
    assert len(rows) == 4
    for method, dimensions, shape_count, space_count, norm_error in rows:
        assert f"| `{method}` | {dimensions} |" in SQL_GUIDE
        assert (shape_count, space_count) == (24, 1)
        assert norm_error < 1e-3
    connection.execute("UPDATE index_version SET is_active = false")
    assert connection.execute("TABLE embeddings").rowcount == 0


def test_outdated_schema_is_reported_and_upgrade_keeps_user_views(indexed_database):
    with indexed_database.connect() as connection:
        connection.execute("CREATE VIEW public.nearest AS SELECT hit.* FROM library, similar_to(shape_id, 1) AS hit")
        connection.execute("COMMENT ON SCHEMA shapedex IS 'Shapedex 0001 older'")
    with pytest.raises(UnavailableError, match="shapedex db upgrade"):
        indexed_database.connect()
    assert indexed_database.upgrade()
    assert not indexed_database.upgrade()
    with indexed_database.connect() as connection:
        assert connection.execute("SELECT count(*) FROM public.nearest").fetchone()[0] == 24


def test_unprivileged_role_with_pgvector_in_another_schema(create_superuser_database, models_directory):
    as_superuser = create_superuser_database()
    with as_superuser.open() as connection:
        connection.execute(f"CREATE ROLE plain LOGIN; GRANT CREATE ON DATABASE {as_superuser.name} TO plain")
        database = Database(Settings(Path("unused"), as_superuser.url.replace("postgres@", "plain@")))
        for action in (database.connect, database.upgrade):
            with pytest.raises(UnavailableError, match="CREATE EXTENSION vector"):
                action()
        connection.execute("CREATE SCHEMA extras; GRANT USAGE ON SCHEMA extras TO plain")
        connection.execute("CREATE EXTENSION vector SCHEMA extras")
    database.upgrade()
    assert ingest(database, [models_directory / "ring"]).added == 6
    with database.open() as connection:
        assert connection.execute("SELECT * FROM shapedex.similar_to(1, 10, folder => 'ring')").rowcount == 5


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@/db?host=/nowhere", "mysql:hunter2", "postgresql://me:hunter2%@[/"]
)
def test_invalid_url_error_omits_the_password(url):
    with pytest.raises(UnavailableError, match="SHAPEDEX_DATABASE_URL") as raised:
        Database(Settings(Path("unused"), url)).connect()
    assert "hunter2" not in str(raised.value)
