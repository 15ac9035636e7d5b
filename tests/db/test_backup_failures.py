"""What a killed backup leaves behind, and what a restore reports when it loses its server."""

import subprocess
import sys

import pytest

from shapedex import Progress, UnavailableError
from shapedex.atomic import create_atomically
from shapedex.db.backup.dump import write_backup
from support import open_library

KILLED_PROGRAM = """
import os, pathlib, sys
from shapedex.atomic import create_atomically
with create_atomically(pathlib.Path(sys.argv[1])) as path:
    path.write_text("incomplete")
    os._exit(9)
"""


def test_backup_removes_only_abandoned_temporaries(indexed_template, tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_PROGRAM, tmp_path / "monday"], check=False)
    assert list(tmp_path.glob(".monday.*.partial/monday"))
    (tmp_path / ".tuesday.unrelated.partial").mkdir()
    with create_atomically(tmp_path / "concurrent") as temporary_path:
        temporary_path.write_text("complete")
        write_backup(indexed_template, tmp_path / "tuesday")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".tuesday.unrelated.partial", "concurrent", "tuesday"]


def test_restore_reports_a_lost_server_without_logging(indexed_template, empty_database, tmp_path, caplog):
    class Terminator(Progress):
        def begin_stage(self, name, total=None):
            if name == "Creating tables":
                with empty_database.open() as connection:
                    connection.execute(
                        """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                           WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()"""
                    )

    write_backup(indexed_template, tmp_path / "backup")
    with open_library(empty_database) as library, pytest.raises(UnavailableError, match="connection"):
        library.database.restore(tmp_path / "backup", progress=Terminator())
    assert caplog.text == ""
