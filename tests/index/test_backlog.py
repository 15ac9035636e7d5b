"""Row counters and watermarks must agree with a full scan of the tables."""

import pytest

from models import build_model, save_mesh
from shapedex.catalog.status import get_status
from shapedex.index import backlog, versions

ENABLE_EMBEDDINGS_SQL = "UPDATE descriptor_config SET unavailable_reason = NULL;"
MARK_KNN_LISTS_STALE_SQL = "UPDATE knn_list SET is_stale = true WHERE shape_id < 4;"
INSERT_SHAPE_SQL = """INSERT INTO shape (digest, triangles, points, area, extent_x, extent_y, extent_z)
                      VALUES ('new', 1, 3, 1, 1, 1, 1);"""


def build_failure_sql(shape_id, descriptor_name):
    return f"""INSERT INTO descriptor_failure SELECT {shape_id}, id, 'error', now() + '1 day'
               FROM descriptor_config WHERE descriptor = '{descriptor_name}';"""


@pytest.mark.parametrize(
    ("statements", "pending_count"),
    [
        pytest.param(["SELECT"], 0, id="complete"),
        pytest.param([MARK_KNN_LISTS_STALE_SQL], 3, id="stale lists"),
        pytest.param(
            [MARK_KNN_LISTS_STALE_SQL, "UPDATE duplicate SET representative_id = NULL WHERE shape_id IN (3, 9)"],
            4,
            id="unexamined shapes",
        ),
        pytest.param([MARK_KNN_LISTS_STALE_SQL, build_failure_sql(2, "cells")], 2, id="failed descriptor"),
        pytest.param([INSERT_SHAPE_SQL], 1, id="new shape"),
        pytest.param([ENABLE_EMBEDDINGS_SQL, MARK_KNN_LISTS_STALE_SQL], 24, id="missing embeddings"),
        pytest.param(
            [ENABLE_EMBEDDINGS_SQL, MARK_KNN_LISTS_STALE_SQL, *(build_failure_sql(i, "learned") for i in (2, 9))],
            22,
            id="failed embeddings",
        ),
        pytest.param(["DELETE FROM index_version"], 24, id="no index version"),
    ],
)
def test_pending_count_equals_the_row_count_of_the_view(connection, statements, pending_count):
    for statement in statements:
        connection.execute(statement)
    assert get_status(connection).pending == pending_count
    assert connection.execute("SELECT count(*) FROM pending").fetchone()[0] == pending_count


def test_row_counters_track_insertions_and_deletions(library, connection, models_directory, tmp_path):
    save_mesh(build_model("ring", 100), tmp_path / "new.stl")
    (tmp_path / "invalid.stl").write_text("no")
    library.ingest(tmp_path, workers=1)
    library.forget(models_directory / "rocket/0.stl")
    library.forget(models_directory / "rocket/1.obj")
    status = library.status()
    assert (status.shapes, status.files, status.failed, status.pending) == (23, 23, 1, 0)
    count_query = """SELECT 'shape', count(*) FROM shape UNION SELECT 'file', count(*) FROM file
                     UNION SELECT 'vector_space ' || vector_space_id, count(*) FROM shape_vector GROUP BY 1"""
    assert sorted(connection.execute("SELECT * FROM row_count_delta")) == sorted(connection.execute(count_query))


def test_backlog_queries_read_no_rows_below_the_watermarks(connection):
    spaces = versions.get_active_version(connection).spaces
    read_count_query = """SELECT sum(seq_tup_read + idx_tup_fetch + seq_scan + idx_scan) FROM pg_stat_xact_user_tables
                          WHERE relname IN ('descriptor', 'shape_vector')"""
    with connection.transaction():
        initial_read_count = connection.execute(read_count_query).fetchone()[0]
        assert backlog.list_missing_values(connection, [space.config for space in spaces]) == {}
        assert [backlog.list_missing_vectors(connection, space) for space in spaces] == [[]] * len(spaces)
        assert get_status(connection).pending == 0
        assert connection.execute(read_count_query).fetchone()[0] == initial_read_count


def test_ingest_retries_a_transient_failure_below_the_watermark(library, connection, models_directory):
    search_query = "SELECT * FROM similar_to(5, 23, diffusion => false)"
    expected_scores = dict(connection.execute(search_query).fetchall())
    connection.execute("CREATE TEMPORARY TABLE expected AS TABLE fused_vector")
    connection.execute(build_failure_sql(5, "words"))
    connection.execute(
        """DELETE FROM descriptor USING descriptor_config
           WHERE shape_id = 5 AND id = descriptor_config_id AND descriptor = 'words';
           DELETE FROM shape_vector USING vector_space
           WHERE shape_id = 5 AND id = vector_space_id AND descriptor = 'words';
           UPDATE fused_vector SET ann_vector = ann_vector - ann_vector WHERE shape_id = 5"""
    )
    assert library.ingest(models_directory, workers=1).failed == 0
    assert dict(connection.execute(search_query).fetchall()) == pytest.approx(expected_scores, abs=1e-3)
    [(max_distance,)] = connection.execute(
        "SELECT max(fused_vector.ann_vector <-> expected.ann_vector) FROM fused_vector JOIN expected USING (shape_id)"
    )
    assert max_distance < 0.01
