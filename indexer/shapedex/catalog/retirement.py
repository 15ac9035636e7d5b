"""Soft deletion of unreferenced shapes. A *retired* shape leaves the index, but keeps its id and descriptor values."""

from collections.abc import Sequence

from shapedex.constants import RETENTION_DAYS
from shapedex.db.connection import Connection


def release_shapes(connection: Connection, shape_ids: Sequence[int], retain: bool) -> None:
    """Delete those of `shape_ids` that no file references, and mark the k-NN lists that contain them as stale.

    With `retain`, the shapes are retired, and can be restored for `RETENTION_DAYS`.
    """
    [(orphan_ids,)] = connection.execute(
        """SELECT ARRAY(SELECT DISTINCT candidate.id FROM unnest(%s::bigint[]) AS candidate (id)
                        WHERE NOT EXISTS (SELECT FROM file WHERE shape_id = candidate.id))""",
        [list(shape_ids)],
    )
    if not orphan_ids:
        return
    if retain:
        connection.execute(
            """WITH retired AS (
                   INSERT INTO retired_shape (id, digest, thumbnail, upright)
                   SELECT id, digest, thumbnail, upright FROM shape JOIN geometry ON shape_id = id
                   WHERE id = ANY(%(ids)s::bigint[]))
               INSERT INTO retired_descriptor SELECT * FROM descriptor WHERE shape_id = ANY(%(ids)s::bigint[])""",
            {"ids": orphan_ids},
        )
    connection.execute(
        """WITH deleted AS (DELETE FROM shape WHERE id = ANY(%s::bigint[]) RETURNING id),
           revised AS (UPDATE index_version SET revision = revision + 1)
           UPDATE knn_list SET is_stale = true
           WHERE method = 'auto' AND shape_id = ANY(ARRAY(
               SELECT shape_id FROM knn_list WHERE neighbour_ids && ARRAY(SELECT id FROM deleted)
               EXCEPT SELECT id FROM deleted))""",
        [orphan_ids],
    )


def purge_expired_rows(connection: Connection) -> None:
    """Delete the missing files and retired shapes that are older than `RETENTION_DAYS`."""
    for table, timestamp_column in (("file", "missing_since"), ("retired_shape", "retired_at")):
        connection.execute(
            f"DELETE FROM {table} WHERE {timestamp_column} < now() - make_interval(days => %s)", [RETENTION_DAYS]
        )
