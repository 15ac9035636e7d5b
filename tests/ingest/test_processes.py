"""The watcher and standalone workers, as separate processes."""

import json

import psutil

from models import build_model, save_mesh
from shapedex.catalog.status import get_status
from shapedex.ingest.stages.descriptors import DescriptorStage
from support import wait_until


def test_serve_indexes_changes_in_its_directory(cli, connection, tmp_path):
    def get_shape_ids_by_name():
        query = "SELECT path, shape_id FROM library WHERE path ^@ %s AND shape_id NOT IN (SELECT * FROM pending)"
        return {row.path.rpartition("/")[2]: row.shape_id for row in connection.execute(query, [str(tmp_path)])}

    save_mesh(build_model("ring", 30), tmp_path / "first.stl")
    with cli.start("serve", tmp_path, "--port", 0, "--exclude", "*.obj") as server:
        try:
            wait_until(get_shape_ids_by_name)
            data = build_model("ring", 31).export(file_type="stl")
            with (tmp_path / "partial.stl").open("wb", buffering=0) as partial_file:
                partial_file.write(data[:1000])
                save_mesh(build_model("ring", 32), tmp_path / "excluded.obj")
                save_mesh(build_model("ring", 33), tmp_path / "new directory/complete.stl")
                shape_id = wait_until(lambda: get_shape_ids_by_name().get("complete.stl"))
                assert get_status(connection).failed == 0
                partial_file.write(data[1000:])
            (tmp_path / "new directory/complete.stl").rename(tmp_path / "moved.stl")
            (tmp_path / "first.stl").unlink()
            wait_until(lambda: sorted(get_shape_ids_by_name()) == ["moved.stl", "partial.stl"])
            assert get_shape_ids_by_name()["moved.stl"] == shape_id
            children = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()
    assert psutil.wait_procs(children, 10)[1] == []


def test_second_worker_completes_the_jobs_of_a_killed_worker(cli, connection, tmp_path):
    for seed in range(30):
        save_mesh(build_model("rocket", 200 + seed), tmp_path / f"{seed}.stl")
    running_job_query = "SELECT FROM procrastinate_jobs WHERE status = 'doing' AND task_name = %s"
    with cli.start("ingest", tmp_path, "--workers", 0, "--json", use_fork_server=True) as ingest:
        try:
            with cli.start("worker", "--workers", 1) as first_worker:
                try:
                    wait_until(lambda: connection.execute(running_job_query, [DescriptorStage.task_name]).rowcount)
                finally:
                    first_worker.kill()
            with cli.start("worker", use_fork_server=True) as second_worker:
                output = ingest.stdout.read()
                second_worker.terminate()
        finally:
            ingest.kill()
    report, status = json.loads(output), get_status(connection)
    assert (second_worker.returncode, report["added"], report["failed"]) == (0, 30, 0)
    assert (status.shapes, status.pending) == (54, 0)
    assert connection.execute("SELECT FROM procrastinate_jobs").rowcount == 0
