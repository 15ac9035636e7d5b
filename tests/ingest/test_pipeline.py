"""The order of stages and passes, and changes that happen while an embedding run does not hold the writer lock."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from library.conftest import plugin_directory as plugin_directory
from models import build_model, save_mesh
from shapedex import Progress
from shapedex.index import descriptor_rows
from shapedex.ingest import pipeline
from shapedex.ingest.stage import QueuedStage
from shapedex.ingest.stages import descriptors
from shapedex.ingest.stages.descriptors import DescriptorStage
from support import StageRecorder, open_library, wait_until


class TriangleCountStage(QueuedStage[int]):
    task_name = "count_triangles"
    title = "Counting triangles"
    items_per_job = 10

    def find_pending(self, run):
        query = "SELECT id FROM shape EXCEPT SELECT shape_id FROM public.triangle_count"
        return [row.id for row in run.connection.execute(query)]

    def run_job(self, job, items):
        statement = """INSERT INTO public.triangle_count SELECT id, triangles FROM shape WHERE id = ANY(%s)
                       ON CONFLICT DO NOTHING"""
        job.connection.execute(statement, [items])


def test_added_stage_runs_in_its_position(library, connection, rockets_directory, monkeypatch):
    connection.execute("CREATE TABLE public.triangle_count (shape_id bigint PRIMARY KEY, triangles bigint)")
    stages = list(pipeline.STAGES)
    stages.insert([type(stage) for stage in stages].index(DescriptorStage), TriangleCountStage())
    monkeypatch.setattr(pipeline, "STAGES", tuple(stages))
    recorder = StageRecorder()
    library.ingest(rockets_directory / "0.stl", workers=1, progress=recorder)
    assert recorder.stage_names[1:4] == ["Measuring shapes", "Counting triangles", "Computing descriptors"]
    assert recorder.stage_names.count("Counting triangles") == 1
    assert connection.execute("TABLE public.triangle_count").rowcount == 25


def test_few_new_shapes_are_searchable_before_the_refit(library, connection, rockets_directory):
    # The fifth new shape takes the churn above the threshold for a refit.
    save_mesh(build_model("ring", 100), rockets_directory / "4.stl")
    version_query = "SELECT library_size FROM index_version"
    hit_counts = []

    class RefitRecorder(Progress):
        def begin_stage(self, name, total=None):
            if name == "Fitting projections":
                assert connection.execute(version_query).fetchall() == [(24,)]
                hit_counts.append(len(library.search(1, limit=100)))

    library.ingest(rockets_directory, workers=1, progress=RefitRecorder())
    assert hit_counts == [28]
    assert connection.execute(version_query).fetchall() == [(29,)]


def test_transient_failure_is_not_retried_in_the_pass_after_a_deferred_refit(library, connection, rockets_directory):
    def save_transient_failure(stage_name):
        if stage_name == "Computing descriptors":
            connection.execute("INSERT INTO descriptor_failure SELECT 1, min(id), 'killed' FROM descriptor_config")

    report = library.ingest(rockets_directory / "0.stl", workers=1, progress=StageRecorder(save_transient_failure))
    assert report.failed == library.status().failed == 1


@pytest.fixture
def embedding_library(indexed_database, connection, plugin_directory, monkeypatch):
    """Its 24 embeddings are pending, and take three passes with a model that has no weights."""
    monkeypatch.setattr(descriptors, "MIN_EMBEDDINGS_PER_PASS", 6)
    descriptor_rows.save_parameters(connection, {"learned.model": "tiny"})
    with open_library(indexed_database, learned=True) as library:
        yield library


def test_embeddings_become_searchable_after_each_pass(embedding_library):
    embedding_counts = []

    def record_embedding_count(stage_name):
        if stage_name == "Computing embeddings":
            embedding_counts.append(embedding_library.status().learned.shapes)

    embedding_library.reindex(workers=1, progress=StageRecorder(record_embedding_count))
    status = embedding_library.status()
    assert (embedding_counts, status.learned.shapes, status.pending) == ([0, 6, 12], 24, 0)


def test_embedding_run_ends_if_the_library_is_emptied(embedding_library, connection, models_directory):
    def forget_all_files(stage_name):
        if stage_name == "Computing embeddings":
            assert embedding_library.forget(models_directory) == 24

    assert embedding_library.reindex(workers=1, progress=StageRecorder(forget_all_files)).failures == []
    assert connection.execute("SELECT FROM index_version UNION ALL SELECT FROM descriptor_config").rowcount == 0


@pytest.mark.parametrize("unlocked_stage", ["Computing embeddings", "Updating neighbour lists"])
def test_parameter_change_during_an_embedding_run_activates_no_incomplete_space(
    embedding_library, connection, unlocked_stage
):
    def change_parameter(stage_name):
        if stage_name == unlocked_stage:
            descriptor_rows.save_parameters(connection, {"learned.views": 1})

    def get_embedding_state():
        status = embedding_library.status()
        return status.descriptors.get("learned", {}).get("views"), status.learned.shapes

    embedding_library.reindex(workers=1, progress=StageRecorder(change_parameter))
    view_count, embedding_count = get_embedding_state()
    assert view_count != 1 or embedding_count == 24
    embedding_library.reindex(workers=1)
    assert get_embedding_state() == (1, 24)


def test_stopped_watcher_ends_its_embedding_run(embedding_library):
    def list_stage_names():
        return [activity.stage for activity in embedding_library.list_activities()]

    stop_event = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        # Without a worker, the run waits for its first jobs indefinitely.
        future = executor.submit(embedding_library.watch, stop_event, workers=0)
        try:
            wait_until(lambda: future.done() or "Computing embeddings" in list_stage_names())
        finally:
            stop_event.set()
    future.result()
    wait_until(lambda: not list_stage_names())
