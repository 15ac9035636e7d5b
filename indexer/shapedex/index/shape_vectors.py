"""Write the vectors of indexed shapes."""

from collections.abc import Sequence

from shapedex.constants import FUSED_METHOD
from shapedex.db.connection import Connection
from shapedex.index import backlog, descriptor_rows
from shapedex.index.vector_space import register_vector_types
from shapedex.index.versions import IndexVersion, get_active_version


def write_vectors(connection: Connection, version: IndexVersion, shape_ids: Sequence[int]) -> None:
    """Write each missing vector whose descriptor value exists, and invalidate what was derived without it."""
    rows, geometric_ids = [], set[int]()
    for space in version.spaces:
        [(missing_ids,)] = connection.execute(
            """SELECT ARRAY(SELECT id FROM unnest(%s::bigint[]) AS id WHERE NOT EXISTS (
                   SELECT FROM shape_vector WHERE shape_id = id AND vector_space_id = %s))""",
            [list(shape_ids), space.id],
        )
        if values := dict(descriptor_rows.iterate_values(connection, space.config, missing_ids)):
            rows += space.encode_values(values)
            geometric_ids.update(values if space.config.descriptor.is_geometric else ())
    if not rows:
        return
    register_vector_types(connection)
    with connection.transaction():
        # A search reads all rows of a shape, so they are stored adjacently.
        query = "INSERT INTO shape_vector SELECT * FROM unnest(%b) ORDER BY shape_id ON CONFLICT DO NOTHING"
        connection.execute(query, [rows])
        if geometric_ids:
            write_fused_vectors(connection, version.id, sorted(geometric_ids))
            _invalidate_class_scores(connection, version.id, list(geometric_ids))
        connection.execute(
            """INSERT INTO knn_list SELECT unnest(%s::bigint[]), %s, %s, '{}', '{}', true
               ON CONFLICT (shape_id, index_version_id, method)
               DO UPDATE SET is_stale = true WHERE NOT knn_list.is_stale""",
            [sorted({row.shape_id for row in rows}), version.id, FUSED_METHOD],
        )


def write_fused_vectors(connection: Connection, version_id: int, shape_ids: list[int]) -> None:
    connection.execute(
        """INSERT INTO fused_vector SELECT shape_id, %(version_id)s, ann_vector FROM fuse_vectors(ARRAY(
               SELECT (shape_id, vector_space_id, ann_vector, rerank_vector, NULL, NULL)::shape_vector
               FROM shape_vector WHERE shape_id = ANY(%(shape_ids)s::bigint[])), %(version_id)s)
           ON CONFLICT (shape_id, index_version_id) DO UPDATE SET ann_vector = excluded.ann_vector""",
        {"version_id": version_id, "shape_ids": shape_ids},
    )


def index_restored_shapes(connection: Connection, shape_ids: Sequence[int]) -> None:
    """Write the vectors of retired shapes that were restored. Their ids can be below the watermarks."""
    if version := get_active_version(connection):
        write_vectors(connection, version, shape_ids)
    backlog.lower_watermarks(connection, shape_ids)


def _invalidate_class_scores(connection: Connection, version_id: int, shape_ids: list[int]) -> None:
    connection.execute(
        """WITH revised AS (UPDATE index_version SET revision = revision + 1 WHERE id = %(version_id)s)
           DELETE FROM class_score USING ranking
           WHERE shape_id = ANY(%(shape_ids)s::bigint[]) AND ranking_id = ranking.id
               AND index_version_id = %(version_id)s""",
        {"version_id": version_id, "shape_ids": shape_ids},
    )
