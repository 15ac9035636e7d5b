import psycopg
import pytest

from shapedex.db import roles
from shapedex.db.backup.restore import restore_backup
from shapedex.errors import InvalidRequestError

SEARCH_QUERY = "SELECT * FROM shapedex.similar_to(1, 5, format => 'stl', unlike => ARRAY[20])"


def grant_reader(database, role):
    with database.connect() as connection:
        roles.grant_reader(connection, role)


def test_reader_has_full_read_access_and_no_write_access(
    indexed_database, cli, create_cli, create_role, run_sql, tmp_path
):
    role, reader_database = create_role(indexed_database, ' "quoted"; 100%s')
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        run_sql(reader_database, SEARCH_QUERY)
    assert cli.run_json("db", "grant", role) == {"readers": [role], "url": None}
    cli.run_json("class", "train", "table", "--method", "cells")
    views = [f"SELECT * FROM shapedex.{name} ORDER BY 1" for name in ("library", "pending", "failed", "duplicates")]
    searches = [
        "SELECT * FROM shapedex.similar_to_all('{1,2}')",
        "SELECT * FROM shapedex.matching('table', 5, 'cells')",
    ]
    for query in (SEARCH_QUERY, *searches, *views):
        assert run_sql(reader_database, query) == run_sql(indexed_database, query)

    tables = run_sql(
        indexed_database, "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname ^@ 'shapedex'"
    )
    for statement in (
        *(f"DELETE FROM {table}" for (table,) in tables),
        "INSERT INTO shapedex.setting VALUES ('a', '1')",
        "SELECT shapedex.update_knn_list(1, shapedex.get_active_version_id(), true)",
        "SELECT nextval('shapedex.shape_id_seq')",
        "CREATE TABLE shapedex.user_table ()",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            run_sql(reader_database, statement)
    reader_cli = create_cli(SHAPEDEX_DATABASE_URL=reader_database.url)
    assert reader_cli.run_json("db", "backup", tmp_path / "file")["shapes"] == 24
    assert "permission denied" in reader_cli.run_failing("forget", "/")
    assert "Only the library's owner" in reader_cli.run_failing("db", "revoke", role)

    assert cli.run_json("db", "revoke", role) == {"readers": []}
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        run_sql(reader_database, SEARCH_QUERY)


def test_reader_privileges_survive_upgrade_and_restore(
    indexed_database, create_role, install_future_release, backup, run_sql
):
    role, reader_database = create_role(indexed_database)
    grant_reader(indexed_database, role)
    install_future_release()
    assert indexed_database.upgrade()
    assert run_sql(reader_database, "SELECT shapedex.get_future_count()") == [(24,)]
    restore_backup(indexed_database, backup, replace=True)
    assert run_sql(reader_database, "SELECT shapedex.get_future_count()") == [(24,)]
    assert len(run_sql(reader_database, SEARCH_QUERY)) == 5


def test_invalid_reader_roles_are_rejected(indexed_database, cli, run_sql, dump_database):
    dump_before = dump_database(indexed_database)
    [(owner,)] = run_sql(indexed_database, "SELECT current_user")
    assert "already has write privileges" in cli.run_failing("db", "grant", owner)
    assert 'CREATE ROLE "public" LOGIN' in cli.run_failing("db", "grant", "public")
    assert "is not a reader" in cli.run_failing("db", "revoke", owner)
    assert dump_database(indexed_database) == dump_before


def test_error_lists_grants_that_require_an_administrator(create_superuser_database, create_role, run_sql):
    database = create_superuser_database()
    (owner, owner_database), (role, reader_database) = create_role(database), create_role(database)
    run_sql(
        database,
        f"""REVOKE CONNECT ON DATABASE {database.name} FROM PUBLIC; GRANT ALL ON DATABASE {database.name} TO {owner};
            CREATE SCHEMA extras; GRANT USAGE ON SCHEMA extras TO {owner}; CREATE EXTENSION vector SCHEMA extras;
            ALTER DEFAULT PRIVILEGES FOR ROLE {owner} REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC""",
    )
    owner_database.upgrade()
    with pytest.raises(InvalidRequestError, match="administrator") as error_info:
        grant_reader(owner_database, role)
    with owner_database.connect() as connection:
        assert roles.list_readers(connection) == []
    run_sql(database, str(error_info.value).split("`")[1])
    grant_reader(owner_database, role)
    assert run_sql(reader_database, "SELECT * FROM shapedex.similar_to(NULL)") == []
