"""Every operation rejects an unsupported database without modifying it."""

import hashlib

import pytest

from shapedex.db import connection as connection_module
from shapedex.db.backup.dump import write_backup
from shapedex.db.backup.restore import restore_backup
from shapedex.errors import UnavailableError


@pytest.fixture
def assert_rejected(backup, tmp_path, dump_database):
    def check_operations(database, message_pattern, read_state=dump_database):
        state_before = read_state(database)
        for action in (
            database.connect,
            database.upgrade,
            lambda: write_backup(database, tmp_path / "rejected"),
            lambda: restore_backup(database, backup, replace=True),
        ):
            with pytest.raises(UnavailableError, match=message_pattern):
                action()
        assert read_state(database) == state_before
        assert not list(tmp_path.glob("*rejected*"))

    return check_operations


def hash_server_files(database):
    paths = [path for path in database.embedded.directory.rglob("*") if path.is_file()]
    return {path: (path.stat().st_mtime_ns, hashlib.sha256(path.read_bytes()).digest()) for path in paths}


def test_database_from_newer_release_is_rejected(
    indexed_database, create_embedded_database, install_future_release, monkeypatch, assert_rejected
):
    # The embedded database is included because it is otherwise migrated automatically.
    databases = indexed_database, create_embedded_database()
    install_future_release()
    for database in databases:
        database.upgrade()
    monkeypatch.undo()
    for database in databases:
        assert_rejected(database, "revision 9000, from a newer Shapedex.*Upgrade Shapedex")


def test_data_directory_of_another_major_version_is_rejected(create_embedded_database, assert_rejected):
    database = create_embedded_database()
    database.connect().close()
    version_path = database.embedded.data_directory / "PG_VERSION"
    version_path.write_text("17\n")
    with pytest.raises(UnavailableError, match="PostgreSQL 17"):
        database.connect()
    assert database.embedded.stop()
    assert_rejected(database, "PostgreSQL 17.*db backup.*rename.*db restore", hash_server_files)
    version_path.write_text("19\n")
    assert_rejected(database, "PostgreSQL 19.*Upgrade Shapedex", hash_server_files)


def test_server_below_minimum_version_is_rejected(create_database, monkeypatch, assert_rejected):
    database = create_database()
    with database.open() as connection:
        major_version = connection.info.server_version // 10_000
    monkeypatch.setattr(connection_module, "_MIN_POSTGRES_MAJOR", major_version + 1)
    assert_rejected(
        database,
        f"runs PostgreSQL {major_version}, and Shapedex needs {major_version + 1} or newer. Upgrade the server",
    )
    monkeypatch.setattr(connection_module, "_MIN_POSTGRES_MAJOR", major_version)
    assert database.upgrade()


def test_non_utf8_database_is_rejected(create_superuser_database, assert_rejected):
    class Template0:
        name = "template0"

    assert_rejected(
        create_superuser_database(Template0, "ENCODING 'SQL_ASCII' LOCALE_PROVIDER libc"), "SQL_ASCII.*UTF-8"
    )
