"""Single jobs, and the fencing token that invalidates those of an interrupted run."""

import pytest

from models import build_model, save_mesh
from shapedex import Progress
from shapedex.catalog import files
from shapedex.index import backlog, descriptor_rows
from shapedex.ingest.file_job import serialize_file
from shapedex.ingest.pipeline import create_worker
from shapedex.ingest.scan import SourceDirectory
from shapedex.ingest.stage import JobContext
from shapedex.ingest.stages.descriptors import DescriptorStage
from shapedex.ingest.stages.knn_lists import KnnListStage
from shapedex.ingest.stages.reading import ReadingStage
from shapedex.ingest.writer_lock import acquire_writer_lock
from shapedex.runtime.job_queue import WRITER_QUEUE, JobQueue
from support import wait_until


@pytest.fixture
def create_job_context(indexed_database, connection, process_pool):
    return lambda fencing_token: JobContext(connection, process_pool, indexed_database.settings, fencing_token, {})


@pytest.fixture
def expired_token(indexed_database):
    """The token of a run that lost its connection while it held the writer lock."""
    with indexed_database.connect() as connection, acquire_writer_lock(connection, Progress()) as token:
        connection.close()
    return token


@pytest.fixture
def held_token(indexed_database, expired_token):
    """The token of the next run."""
    with indexed_database.connect() as connection, acquire_writer_lock(connection, Progress()) as token:
        yield token


@pytest.fixture
def serialized_files(tmp_path):
    """The items of a job that reads `tmp_path / "a.stl"`."""
    scan_result = SourceDirectory(save_mesh(build_model("ring", 40), tmp_path / "a.stl")).scan()
    return [serialize_file(path, scanned) for path, scanned in scan_result.files.items()]


def test_inaccessible_file_fails_only_on_the_scanning_machine(
    create_job_context, held_token, serialized_files, connection, tmp_path
):
    (path := tmp_path / "a.stl").unlink()
    ReadingStage().run_job(create_job_context(held_token), serialized_files, is_local=False)
    assert files.list_files_under(connection, tmp_path) == {}
    ReadingStage().run_job(create_job_context(held_token), serialized_files, is_local=True)
    assert files.list_files_under(connection, tmp_path)[str(path)].error == "No such file or directory"


def test_running_job_writes_nothing_after_its_token_expires(
    create_job_context, expired_token, held_token, serialized_files, connection
):
    for token, expected_counts in ((expired_token, (24, 24)), (held_token, (25, 25))):
        ReadingStage().run_job(create_job_context(token), serialized_files, is_local=True)
        assert connection.execute("SELECT shape_count, file_count FROM library_counts").fetchone() == expected_counts


def test_worker_skips_only_jobs_with_an_expired_token(indexed_database, connection, expired_token, held_token):
    connection.execute("UPDATE knn_list SET is_stale = true WHERE shape_id <= 3 AND method = 'auto'")
    [(version_id,)] = connection.execute("SELECT get_active_version_id()")
    arguments = [
        {"items": [shape_id], "version_id": version_id, "updates_neighbours": False, "fencing_token": token}
        for shape_id, token in enumerate([expired_token, held_token, None], start=1)
    ]
    job_queue = JobQueue(connection)
    job_ids = job_queue.enqueue_jobs(KnnListStage.task_name, WRITER_QUEUE, arguments)
    with create_worker(indexed_database, 1) as worker:
        worker.start()
        wait_until(lambda: not job_queue.get_statuses(job_ids))
    assert connection.execute("SELECT shape_id FROM knn_list WHERE is_stale").fetchall() == [(1,)]


def test_next_run_deletes_queued_jobs_with_an_expired_token(library, connection, expired_token):
    job_queue = JobQueue(connection)
    # No worker reads this queue. The job without a token could belong to a concurrent embedding run.
    arguments = [{"fencing_token": expired_token}, {"fencing_token": None}]
    job_ids = job_queue.enqueue_jobs(ReadingStage.task_name, "private-interrupted", arguments)
    connection.execute("UPDATE knn_list SET is_stale = true WHERE shape_id = 1")
    library.reindex(workers=1)
    assert job_queue.get_statuses(job_ids) == {job_ids[1]: "todo"}


def test_shape_with_failed_descriptor_is_not_pending_until_reindex(library, connection, create_job_context):
    [(config_id,)] = connection.execute("SELECT id FROM descriptor_config WHERE descriptor = 'cells'")
    [(mesh_bytes,)] = connection.execute("SELECT mesh FROM geometry WHERE shape_id = 1")
    connection.execute("UPDATE geometry SET mesh = '' WHERE shape_id = 1")
    for table in ("descriptor", "shape_vector"):
        connection.execute(f"DELETE FROM {table} WHERE shape_id = 1")
    DescriptorStage().run_job(create_job_context(None), [(1, [config_id])])
    status = library.status()
    assert (status.pending, status.failed) == (0, 1)
    assert backlog.list_missing_values(connection, [descriptor_rows.get_config(connection, config_id)]) == {}
    connection.execute("UPDATE geometry SET mesh = %s WHERE shape_id = 1", [mesh_bytes])
    assert library.reindex(workers=1).failed == 0
    assert library.status().failed == 0
