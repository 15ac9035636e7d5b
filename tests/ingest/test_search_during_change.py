"""Every shape has a file at every moment of an ingest, so no interface can return one without."""

import pytest

from models import build_model, save_mesh
from shapedex import Progress
from shapedex.ingest.stages import reading

STATE_QUERY = """
    SELECT (SELECT count(*) FROM shape WHERE NOT EXISTS (SELECT FROM file WHERE shape_id = shape.id)) AS orphan_count,
           ARRAY(SELECT cardinality(get_paths(shape_id)) FROM similar_to(1, 23)) AS path_counts,
           (SELECT count(*) FROM similar_to(1, 100)) = (SELECT count(*) - 1 FROM fused_vector
               WHERE index_version_id = get_active_version_id()) AS is_complete"""


def assert_consistent(connection):
    [state] = connection.execute(STATE_QUERY)
    assert state.orphan_count == 0
    assert len(state.path_counts) == 23
    assert all(state.path_counts)
    assert state.is_complete


class ConsistencyChecker(Progress):
    """Checks after each job of the reading stage, and at the start of every stage."""

    def __init__(self, connection):
        self._connection, self._stage_name = connection, ""

    def begin_stage(self, name, total=None):
        self._stage_name = name
        assert_consistent(self._connection)

    def advance(self, steps=1):
        if steps and self._stage_name == "Reading files":
            assert_consistent(self._connection)


class ReadInterrupter(Progress):
    def advance(self, steps=1):
        if steps:
            raise KeyboardInterrupt


def save_rockets(directory, seeds):
    for index, seed in enumerate(seeds):
        save_mesh(build_model("rocket", seed), directory / f"{index}.stl")


def test_shapes_that_move_between_passes_always_have_a_file(indexer, tmp_path, monkeypatch):
    save_rockets(tmp_path, [200, 201, 202])
    indexer(tmp_path)
    shape_ids = [shape_id for _, shape_id in indexer.get_ids(tmp_path).values()]
    monkeypatch.setattr(reading, "MIN_FILES_PER_PASS", 1)
    monkeypatch.setattr(reading, "_LIBRARY_FRACTION_PER_PASS", 0)
    # One pass retires a shape, and a later one restores it.
    save_rockets(tmp_path, [201, 202, 200])
    assert indexer(tmp_path, progress=ConsistencyChecker(indexer.connection)) == {"changed": 3}
    assert [shape_id for _, shape_id in indexer.get_ids(tmp_path).values()] == [*shape_ids[1:], shape_ids[0]]
    hit_ids = {row.shape_id for row in indexer.connection.execute("SELECT * FROM similar_to(1, 100)")}
    assert hit_ids >= set(shape_ids)
    assert not indexer.connection.execute("TABLE unindexed_shape").rowcount


def test_interrupted_change_leaves_no_shape_without_a_file(indexer, tmp_path):
    save_rockets(tmp_path, [210])
    indexer(tmp_path)
    save_rockets(tmp_path, [211])
    with pytest.raises(KeyboardInterrupt):
        indexer(tmp_path, progress=ReadInterrupter())
    assert_consistent(indexer.connection)
    # A new file has the staged geometry too.
    save_mesh(build_model("rocket", 211), tmp_path / "copy.stl")
    assert indexer(tmp_path) == {"added": 1, "unchanged": 1}
    assert len({shape_id for _, shape_id in indexer.get_ids(tmp_path).values()}) == 1
    assert not indexer.connection.execute("SELECT FROM staged_shape UNION ALL SELECT FROM unindexed_shape").rowcount
