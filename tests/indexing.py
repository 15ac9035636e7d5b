"""Indexing runs that share one worker, since starting a worker dominates a small run."""

import os

import pytest

from shapedex.catalog import files
from shapedex.ingest.context import run_with_reconnect
from shapedex.ingest.pipeline import create_worker
from shapedex.ingest.roots import register_paths
from shapedex.ingest.runs import index_files
from support import get_nonzero_counts


class Indexer:
    def __init__(self, database, worker):
        self.database, self.connection, self.worker = database, database.connect(), worker

    def __call__(self, *directories, excludes=(), progress=None):
        """Index `directories`, and return the nonzero counts of the report."""
        paths = register_paths(self.database, directories, excludes)
        report = run_with_reconnect(self.database, self.worker, progress, lambda context: index_files(context, paths))
        self.failures = {os.path.relpath(failure.path, directories[0]): failure.error for failure in report.failures}
        return get_nonzero_counts(report)

    def get_ids(self, directory):
        """Return `(file_id, shape_id)` by relative path."""
        rows = self.connection.execute("SELECT * FROM library WHERE path ^@ %s ORDER BY path", [f"{directory}/"])
        return {os.path.relpath(row.path, directory): (row.file_id, row.shape_id) for row in rows}

    def list_paths(self, directory):
        return list(self.get_ids(directory))


@pytest.fixture(scope="module")
def shared_indexer(create_database, indexed_template):
    database = create_database(indexed_template)
    with create_worker(database, 2) as worker:
        yield Indexer(database, worker)


@pytest.fixture
def indexer(shared_indexer, tmp_path):
    yield shared_indexer
    # One test's files would count as moved or duplicated in the next.
    connection = shared_indexer.connection
    files.delete_files(connection, files.list_files_under(connection, tmp_path).values())
    files.delete_files(connection, files.list_missing_files_under(connection, tmp_path))
    connection.execute("DELETE FROM root WHERE path ^@ %s", [str(tmp_path)])
    connection.execute("DELETE FROM retired_shape; DELETE FROM distinct_pair")
