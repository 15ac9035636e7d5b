"""Complete ingest and reindex runs, through the Python API."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models import build_model, save_mesh
from shapedex import InvalidRequestError, UnavailableError
from shapedex.descriptors.registry import DESCRIPTORS
from shapedex.ingest.stages import reading
from shapedex.ingest.stages.vectors import VectorStage
from support import StageRecorder, get_nonzero_counts


def fetch_rows(library, query):
    with library.database.connect() as connection:
        return connection.execute(query).fetchall()


def test_unchanged_directory_runs_no_stage(library, models_directory):
    stages = StageRecorder()
    report = library.ingest([models_directory, models_directory / "ring"], progress=stages)
    assert get_nonzero_counts(report) == {"unchanged": 24}
    assert stages.stage_names == []


def test_moved_and_duplicated_files_compute_no_descriptors(indexer, rockets_directory):
    indexer(rockets_directory)
    shape_query = "SELECT id FROM shape ORDER BY id"
    expected_ids = indexer.connection.execute(shape_query).fetchall()
    (rockets_directory / "0.stl").rename(rockets_directory / "moved.STL")
    shutil.copy(rockets_directory / "1.stl", rockets_directory / "duplicate.stl")
    save_mesh(build_model("rocket", 102), rockets_directory / "exported.ply")
    os.utime(rockets_directory / "3.stl", (0, 0))
    stages = StageRecorder()
    assert indexer(rockets_directory, progress=stages) == {"added": 2, "moved": 1, "unchanged": 3}
    assert stages.stage_names == ["Reading files"]
    assert indexer.connection.execute(shape_query).fetchall() == expected_ids


def test_files_that_swap_contents_swap_shapes(indexer, rockets_directory):
    def list_shape_ids():
        return [shape_id for _, shape_id in indexer.get_ids(rockets_directory).values()]

    indexer(rockets_directory)
    first_id, second_id, *other_ids = list_shape_ids()
    first_data, second_data = (rockets_directory / "0.stl").read_bytes(), (rockets_directory / "1.stl").read_bytes()
    (rockets_directory / "0.stl").write_bytes(second_data)
    (rockets_directory / "1.stl").write_bytes(first_data)
    stages = StageRecorder()
    assert indexer(rockets_directory, progress=stages) == {"changed": 2, "unchanged": 2}
    assert stages.stage_names == ["Reading files"]
    assert list_shape_ids() == [second_id, first_id, *other_ids]


def test_invalid_files_are_reported_and_others_are_indexed(indexer, rockets_directory, tmp_path):
    (rockets_directory / "partial.stl").write_bytes((rockets_directory / "0.stl").read_bytes()[:500])
    (rockets_directory / "notes.txt").write_text("not a model")
    (rockets_directory / "._0.stl").write_text("resource fork")
    os.mkfifo(rockets_directory / "pipe.obj")
    (rockets_directory / "loop").symlink_to(rockets_directory)
    (rockets_directory / "outside.stl").symlink_to(save_mesh(build_model("ring", 9), tmp_path / "private.stl"))
    shutil.copy(rockets_directory / "0.stl", os.fsdecode(bytes(rockets_directory) + b"/caf\xe9\n.stl"))
    assert indexer(rockets_directory) == {"added": 5, "failed": 3}
    assert "truncated" in indexer.failures["partial.stl"]
    assert "regular file" in indexer.failures["pipe.obj"]
    assert "outside the directory" in indexer.failures["outside.stl"]
    assert indexer.connection.execute("SELECT failed_count FROM library_counts").fetchone() == (2,)

    save_mesh(build_model("ring", 10), rockets_directory / "partial.stl")
    assert indexer(rockets_directory) == {"changed": 1, "unchanged": 5, "failed": 2}


def test_ingest_does_not_modify_the_directory(indexer, rockets_directory):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in [rockets_directory, *rockets_directory.rglob("*")]}

    expected_times = get_modification_times()
    indexer(rockets_directory)
    assert get_modification_times() == expected_times


def test_incrementally_updated_knn_lists_equal_recomputed_lists(library, connection, rockets_directory):
    library.ingest(rockets_directory, workers=1)
    save_mesh(build_model("ring", 100), rockets_directory / "0.stl")
    (rockets_directory / "1.stl").unlink()
    report = library.ingest(rockets_directory, workers=1)
    assert get_nonzero_counts(report) == {"changed": 1, "removed": 1, "unchanged": 2}
    status = library.status()
    assert (status.shapes, status.pending) == (27, 0)
    list_query = "SELECT shape_id, method, neighbour_ids FROM knn_list ORDER BY 1, 2"
    incremental_lists = connection.execute(list_query).fetchall()
    connection.execute("UPDATE knn_list SET neighbour_ids = '{}', scores = '{}', is_stale = true")
    library.reindex()
    assert incremental_lists == connection.execute(list_query).fetchall()
    assert len(incremental_lists) == 27 * len({"auto", *status.descriptors} - {"edges"})


def test_vectors_written_by_jobs_equal_those_written_inline(library, connection, monkeypatch):
    score_query = "SELECT hit.* FROM generate_series(1, 24) AS id, similar_to(id, 3, diffusion => false) AS hit"
    expected_scores = connection.execute(score_query).fetchall()
    connection.execute("DELETE FROM index_version")
    monkeypatch.setattr(VectorStage, "items_per_job", 5)
    library.reindex()
    np.testing.assert_allclose(connection.execute(score_query).fetchall(), expected_scores, atol=1e-3)
    assert library.status().pending == 0


def test_unmounted_root_keeps_its_shapes_until_forgotten(empty_library, rockets_directory):
    empty_library.ingest(rockets_directory, workers=1)
    shutil.rmtree(rockets_directory)
    with pytest.raises(InvalidRequestError, match="No such file"):
        empty_library.ingest(rockets_directory)
    rockets_directory.mkdir()
    assert "not mounted" in empty_library.ingest(rockets_directory).failures[0].error
    assert empty_library.status().shapes == 4
    assert empty_library.forget(rockets_directory) == 4
    assert (
        fetch_rows(empty_library, "SELECT FROM shapedex.shape UNION ALL SELECT FROM shapedex.descriptor_config") == []
    )


def test_library_is_searchable_with_zero_one_and_ten_shapes(empty_library, tmp_path):
    query = build_model("table", 50)
    for shape_count in (0, 1, 10):
        for seed in range(shape_count):
            save_mesh(build_model("ring" if seed else "table", seed), tmp_path / f"{seed}.stl")
        empty_library.ingest(tmp_path, workers=1)
        hits = empty_library.search(query)
        assert len(hits) == shape_count
        if hits:
            assert hits[0].paths == [str(tmp_path / "0.stl")]
            assert len(empty_library.search(hits[0])) == shape_count - 1
        assert empty_library.status().pending == 0
    codebook_query = "SELECT library_size FROM shapedex.descriptor_config WHERE descriptor = 'words'"
    assert fetch_rows(empty_library, codebook_query) == [(10,)]


def test_parameter_change_recomputes_one_descriptor_without_affecting_concurrent_searches(library, connection):
    original_hits = library.search(1).hits
    config_query = "SELECT id FROM descriptor_config WHERE descriptor = 'cells'"
    original_config_ids = connection.execute(config_query).fetchall()

    def assert_hits_unchanged(_):
        assert library.search(1).hits == original_hits

    stages = StageRecorder(assert_hits_unchanged)
    library.reindex({"words.image_size": 48}, progress=stages)
    assert "Updating neighbour lists" in stages.stage_names
    assert library.search(1).hits != original_hits
    descriptors = library.status().descriptors
    assert descriptors["words"]["image_size"] == 48
    assert connection.execute(config_query).fetchall() == original_config_ids
    assert connection.execute("SELECT FROM descriptor").rowcount == 24 * len(descriptors)
    index_query = "SELECT FROM pg_indexes WHERE indexname ^@ 'shape_vector_hnsw'"
    assert connection.execute(index_query).rowcount == len(descriptors)


def test_parameters_are_validated_together_with_the_stored_ones(empty_library):
    empty_library.reindex({"cells.resolution": 100, "cells.cells": 10})
    # This value divides the default resolution.
    with pytest.raises(InvalidRequestError, match=r"must be a multiple of cells\.cells \(8\)"):
        empty_library.reindex({"cells.cells": 8})
    # This value is not a multiple of the default cell count.
    empty_library.reindex({"cells.resolution": 110})
    assert dict(fetch_rows(empty_library, "TABLE shapedex.setting")) == {"cells.resolution": 110, "cells.cells": 10}


@pytest.mark.parametrize("interrupted_stage", ["Computing descriptors", "Updating neighbour lists"])
def test_interrupted_ingest_is_completed_by_the_next(empty_library, rockets_directory, interrupted_stage):
    def interrupt_stage(name):
        if name == interrupted_stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        empty_library.ingest(rockets_directory, workers=1, progress=StageRecorder(interrupt_stage))
    assert empty_library.status().pending == 4
    with pytest.raises(UnavailableError, match="not indexed yet"):
        empty_library.search(1)
    assert get_nonzero_counts(empty_library.ingest(rockets_directory, workers=1)) == {"unchanged": 4}
    assert empty_library.status().pending == 0


def test_large_directory_becomes_searchable_after_each_pass(empty_library, rockets_directory, monkeypatch):
    monkeypatch.setattr(reading, "MIN_FILES_PER_PASS", 2)
    searchable_counts = []

    def record_searchable_count(stage_name):
        if stage_name == "Reading files":
            status = empty_library.status()
            searchable_counts.append(status.shapes - status.pending)

    assert (
        empty_library.ingest(rockets_directory, workers=1, progress=StageRecorder(record_searchable_count)).added == 4
    )
    assert searchable_counts == [0, 2]


def test_concurrent_ingests_add_each_file_once(empty_library, rockets_directory):
    with ThreadPoolExecutor(2) as executor:
        reports = list(executor.map(lambda _: empty_library.ingest(rockets_directory, workers=1), range(2)))
    assert sorted(report.added for report in reports) == [0, 4]


def test_reindex_computes_a_new_descriptor_from_stored_meshes(empty_library, rockets_directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delitem(DESCRIPTORS, "reeb")
        empty_library.ingest(rockets_directory, workers=1)
    assert "reeb" not in empty_library.status().descriptors
    shutil.rmtree(rockets_directory)
    empty_library.reindex(workers=1)
    assert len(empty_library.search(1, method="reeb")) == 3
