"""Failures that may be transient affect one file, and are retried."""

import errno
import threading
from contextlib import contextmanager, nullcontext

import pytest

from models import build_model, save_mesh
from shapedex import Progress
from shapedex.catalog import shapes
from shapedex.catalog.status import get_status
from shapedex.index import descriptor_rows
from shapedex.ingest import runs, tasks, watch
from shapedex.ingest.context import run_with_reconnect
from shapedex.runtime.process_pool import TaskFailedError
from support import build_zip, wait_until

TIMEOUT_MESSAGE = "it took more than 600 seconds, the limit"


@contextmanager
def fail_task(indexer, failing_function):
    """Yield the list of the arguments of each failed call."""
    process_pool, failed_calls = indexer.worker.process_pool, []
    call = process_pool.call

    def call_or_fail(function, *arguments):
        if function is failing_function:
            failed_calls.append(arguments)
            raise TaskFailedError(TIMEOUT_MESSAGE)
        return call(function, *arguments)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(process_pool, "call", call_or_fail)
        yield failed_calls


def rescan(indexer, directory):
    """Run the scan of a watcher."""
    return run_with_reconnect(
        indexer.database,
        indexer.worker,
        None,
        lambda context: runs.index_files(context, [], [directory], due_retries_only=True),
    )


def test_operating_system_error_is_a_task_failure(process_pool):
    with pytest.raises(TaskFailedError, match=r"operating system .*: No space left$"):
        process_pool.call(exec, f"raise OSError({errno.ENOSPC}, 'No space left')")


def test_watcher_reads_a_failed_file_again_only_when_it_is_due(indexer, tmp_path):
    model_path = save_mesh(build_model("rocket", 220), tmp_path / "a.stl")
    (tmp_path / "b.zip").write_bytes(build_zip({"b.stl": model_path.read_bytes()}))
    with fail_task(indexer, tasks.parse_file) as failed_calls:
        assert indexer(tmp_path) == {"failed": 2}
        assert indexer.failures == dict.fromkeys(["a.stl", "b.zip/b.stl"], TIMEOUT_MESSAGE)
        failed_calls.clear()
        assert rescan(indexer, tmp_path).failed == 2
        assert failed_calls == []
    indexer.connection.execute("UPDATE file SET retry_at = now() WHERE path = %s", [str(model_path)])
    assert rescan(indexer, tmp_path).failed == 1
    assert indexer(tmp_path) == {"changed": 1, "unchanged": 1}
    assert get_status(indexer.connection).failed == 0


def test_failed_descriptors_and_comparisons_are_retried_by_the_next_ingest(indexer, tmp_path):
    mesh = build_model("rocket", 221)
    save_mesh(mesh, tmp_path / "a.stl")
    with fail_task(indexer, tasks.compute_values) as failed_calls:
        indexer(tmp_path)
        assert list(indexer.failures) == ["a.stl"]
        failed_calls.clear()
        assert rescan(indexer, tmp_path).failed == 1
        assert failed_calls == []
    save_mesh(mesh.apply_translation([5, 0, 0]), tmp_path / "b.stl")
    match_query = "SELECT FROM duplicate JOIN file USING (shape_id) WHERE path ^@ %s AND relation = 'same'"
    with fail_task(indexer, tasks.compare_stored_meshes):
        assert indexer(tmp_path) == {"added": 1, "unchanged": 1}
    assert indexer.connection.execute(match_query, [str(tmp_path)]).rowcount == 0
    indexer(tmp_path)
    assert indexer.connection.execute(match_query, [str(tmp_path)]).rowcount == 1


def test_unexpected_exception_fails_one_file_and_reindex_retries_it(indexer, tmp_path, monkeypatch):
    save_mesh(build_model("rocket", 222), tmp_path / "a.stl")
    (tmp_path / "empty.stl").touch()
    with monkeypatch.context() as patch:
        patch.setattr(shapes, "save_shape", lambda connection, *_, **__: connection.execute("SELECT 1 / 0"))
        assert indexer(tmp_path) == {"failed": 2}
    assert indexer.failures["a.stl"].startswith("unexpected DivisionByZero")
    # Reindex also retries a failure that was recorded as permanent.
    indexer.connection.execute("UPDATE file SET retry_at = NULL")
    monkeypatch.setattr(runs, "create_worker", lambda *_: nullcontext(indexer.worker))
    assert [failure.path for failure in runs.reindex(indexer.database, {}).failures] == [str(tmp_path / "empty.stl")]
    assert indexer.list_paths(tmp_path) == ["a.stl"]


def test_watcher_survives_and_reports_unexpected_exceptions(indexer, tmp_path, monkeypatch, caplog):
    def raise_error(*_, **__):
        raise RuntimeError("defect")

    connection, stop_event = indexer.connection, threading.Event()
    indexer(tmp_path)
    monkeypatch.setattr(watch, "create_worker", lambda *_: nullcontext(indexer.worker))
    monkeypatch.setattr(indexer.worker, "stop_on_event", lambda _: None)
    monkeypatch.setattr(watch, "warm_up_worker", lambda _: None)
    monkeypatch.setattr(watch, "_MAX_RETRY_DELAY_SECONDS", 0.05)
    monkeypatch.setattr(watch, "index_files", raise_error)
    monkeypatch.setattr(watch, "backfill_embeddings", raise_error)
    reasons = []
    monkeypatch.setattr(descriptor_rows, "set_unavailable_reason", lambda *arguments: reasons.append(arguments[-1]))
    watcher = watch.Watcher(indexer.database, [tmp_path / "a.stl"], Progress(), lambda _: None, stop_event)
    save_mesh(build_model("rocket", 223), tmp_path / "a.stl")
    thread = threading.Thread(target=watcher.run, args=[1, 600])
    thread.start()
    try:
        wait_until(
            lambda: {str(tmp_path), str(tmp_path / "a.stl")} <= {row.path for row in get_status(connection).failures}
        )
        assert all("RuntimeError('defect')" in failure.error for failure in get_status(connection).failures)
        monkeypatch.setattr(watch, "index_files", runs.index_files)
        wait_until(lambda: sum("defect" in str(reason) for reason in reasons) >= 2)
        wait_until(lambda: get_status(connection).failed == 0)
    finally:
        stop_event.set()
        thread.join()
    assert {record.exc_info[0] for record in caplog.records if record.name == watch.__name__} == {RuntimeError}
