import os
import shutil
import subprocess

import pytest

from shapedex.db import migration
from shapedex.db.backup.dump import write_backup
from shapedex.db.embedded import get_program_path

FUTURE_MIGRATION = '''
from alembic import op

revision = "9000"
down_revision = "{head}"


def upgrade():
    op.execute("""
        CREATE TABLE future_shape_count (shapes bigint NOT NULL);
        INSERT INTO future_shape_count SELECT count(*) FROM shape;
        ALTER TABLE setting ADD future_note text NOT NULL DEFAULT 'default';
        CREATE TABLE future_parent (id integer PRIMARY KEY, child_id integer, embedding halfvec(3));
        CREATE TABLE future_child (id integer PRIMARY KEY, parent_id integer REFERENCES future_parent);
        ALTER TABLE future_parent ADD FOREIGN KEY (child_id) REFERENCES future_child;
    """)
'''
FUTURE_ROUTINES = """
CREATE OR REPLACE FUNCTION get_future_count() RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT shapes FROM future_shape_count);
CREATE OR REPLACE FUNCTION increment_future_count() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE future_shape_count SET shapes = shapes + 1;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER increment_future_count AFTER INSERT ON shape
FOR EACH ROW EXECUTE FUNCTION increment_future_count();
"""


@pytest.fixture
def install_future_release(monkeypatch, tmp_path):
    """Simulates a release with a seeded row, a new column, cyclic foreign keys and a row-counting trigger."""

    def install_release():
        migrations_directory = shutil.copytree(migration._get_migrations_directory(), tmp_path / "future")
        revisions, routines = migration._list_revisions(), migration._read_routines()
        (migrations_directory / "versions/9000_future.py").write_text(FUTURE_MIGRATION.format(head=revisions[-1]))
        monkeypatch.setattr(migration, "_get_migrations_directory", lambda: migrations_directory)
        monkeypatch.setattr(migration, "_list_revisions", lambda: [*revisions, "9000"])
        monkeypatch.setattr(migration, "_read_routines", lambda: routines + FUTURE_ROUTINES)

    return install_release


@pytest.fixture(scope="session")
def find_program():
    """Returns a program's path. If it is missing, the test skips, or fails if `variable` names the program."""

    def find_executable(name, variable):
        path = shutil.which(os.environ.get(variable) or name, path=f"{os.environ['PATH']}:/usr/sbin")
        if path is None:
            (pytest.fail if os.environ.get(variable) else pytest.skip)(f"{name} is not installed")
        return path

    return find_executable


@pytest.fixture(scope="session")
def backup(indexed_template, tmp_path_factory):
    path = tmp_path_factory.mktemp("backup") / "library.backup"
    write_backup(indexed_template, path)
    return path


@pytest.fixture(scope="session")
def dump_database():
    """Returns pg_dump's output for a database: every definition, privilege, row and sequence value."""
    return lambda database: subprocess.check_output([get_program_path("pg_dump"), "--restrict-key=x", database.url])


@pytest.fixture(scope="session")
def run_sql():
    """Executes SQL on a plain connection, and returns the rows of the last statement."""

    def execute_sql(database, statements):
        with database.open() as connection:
            cursor = connection.execute(statements)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else None

    return execute_sql
