"""Find what is left to compute.

Each descriptor configuration and vector space has a watermark, the shape id up to which it is complete. The cost of
a lookup is therefore proportional to the number of new shapes, and not to the size of the library.
"""

from collections.abc import Sequence

from shapedex.constants import FUSED_METHOD
from shapedex.db.connection import Connection
from shapedex.descriptors.registry import DescriptorConfig
from shapedex.index.vector_space import VectorSpace
from shapedex.index.versions import IndexVersion

# The shapes above the watermark of `parent` that have neither a row nor a failure. The planner cannot estimate how
# few there are, so OFFSET 0 prevents a scan of the whole table.
_MISSING_ROWS = """
    FROM shape WHERE id > parent.watermark_shape_id
    AND NOT EXISTS (SELECT FROM {child_table} WHERE shape_id = shape.id AND {parent_table}_id = parent.id OFFSET 0)
    AND NOT EXISTS (SELECT FROM descriptor_failure WHERE shape_id = shape.id AND descriptor_config_id = {config_id})"""
_MISSING_VALUES = _MISSING_ROWS.format(
    child_table="descriptor", parent_table="descriptor_config", config_id="parent.id"
)
_MISSING_VECTORS = _MISSING_ROWS.format(
    child_table="shape_vector", parent_table="vector_space", config_id="parent.descriptor_config_id"
)


def list_missing_values(
    connection: Connection, configs: Sequence[DescriptorConfig], limit: int | None = None
) -> dict[int, list[int]]:
    """Return the ids of the configurations to compute, by shape id. `limit` applies to each configuration."""
    rows = connection.execute(
        f"""SELECT shape_id, array_agg(id ORDER BY id)
            FROM descriptor_config AS parent,
                 unnest(ARRAY(SELECT id {_MISSING_VALUES} ORDER BY id LIMIT %s)) AS shape_id
            WHERE id = ANY(%s::int[]) GROUP BY 1 ORDER BY 1""",
        [limit, [config.id for config in configs]],
    )
    return dict(rows.fetchall())


def count_missing_values(connection: Connection, config: DescriptorConfig) -> int:
    query = f"SELECT (SELECT count(*) {_MISSING_VALUES}) FROM descriptor_config AS parent WHERE id = %s"
    return sum(count for (count,) in connection.execute(query, [config.id]))


def list_missing_vectors(connection: Connection, space: VectorSpace) -> list[int]:
    """Only shapes up to the watermark of the space's configuration are considered."""
    [(shape_ids,)] = connection.execute(
        f"""SELECT ARRAY(SELECT id {_MISSING_VECTORS} AND id <= config.watermark_shape_id ORDER BY id)
            FROM vector_space AS parent JOIN descriptor_config AS config ON config.id = descriptor_config_id
            WHERE parent.id = %s""",
        [space.id],
    )
    return list(shape_ids)


def list_stale_knn_lists(connection: Connection, version: IndexVersion) -> list[int]:
    # The method is a literal, since the partial index on stale lists requires one.
    query = f"""SELECT shape_id FROM knn_list
                WHERE index_version_id = %s AND method = '{FUSED_METHOD}' AND is_stale ORDER BY 1"""
    return [row.shape_id for row in connection.execute(query, [version.id])]


def count_new_shapes(connection: Connection, version: IndexVersion) -> int:
    """Count the shapes above every watermark of `version`."""
    query = """SELECT count(*) FROM shape
               WHERE id > (SELECT max(watermark_shape_id) FROM vector_space WHERE index_version_id = %s)"""
    [(count,)] = connection.execute(query, [version.id])
    return int(count)


def advance_watermarks(connection: Connection) -> None:
    """The caller must hold the writer lock, or an uncommitted shape with a lower id could be skipped."""
    for table, missing_rows in (("descriptor_config", _MISSING_VALUES), ("vector_space", _MISSING_VECTORS)):
        connection.execute(
            f"""UPDATE {table} AS parent SET watermark_shape_id = coalesce(
                    (SELECT id - 1 {missing_rows} ORDER BY id LIMIT 1), (SELECT max(id) FROM shape))
                WHERE watermark_shape_id < (SELECT max(id) FROM shape)"""
        )


def lower_watermarks(connection: Connection, shape_ids: Sequence[int]) -> None:
    """Move each watermark below the first of `shape_ids` that lacks the corresponding row."""
    for parent_table, child_table in (("descriptor_config", "descriptor"), ("vector_space", "shape_vector")):
        connection.execute(
            f"""UPDATE {parent_table} AS target SET watermark_shape_id = least(watermark_shape_id, bound.shape_id)
                FROM (SELECT parent.id, min(candidate.id) - 1 AS shape_id
                      FROM {parent_table} AS parent, unnest(%s::bigint[]) AS candidate (id)
                      WHERE candidate.id <= watermark_shape_id AND NOT EXISTS (
                          SELECT FROM {child_table}
                          WHERE shape_id = candidate.id AND {parent_table}_id = parent.id OFFSET 0)
                      GROUP BY 1) AS bound
                WHERE target.id = bound.id""",
            [list(shape_ids)],
        )


def list_restored_shapes(connection: Connection) -> list[int]:
    """Return the unexamined shapes at or below a watermark. They include the restored ones, which keep their ids."""
    rows = connection.execute(
        """SELECT shape_id FROM duplicate
           WHERE representative_id IS NULL AND shape_id <= (SELECT max(watermark_shape_id) FROM descriptor_config)
           ORDER BY 1"""
    )
    return [row.shape_id for row in rows]


def compact_row_counts(connection: Connection) -> None:
    """Replace the deltas of each counter with their sum."""
    connection.execute(
        """WITH deleted AS (
               DELETE FROM row_count_delta WHERE (SELECT count(*) > count(DISTINCT name) FROM row_count_delta)
               RETURNING *)
           INSERT INTO row_count_delta SELECT name, sum(delta) FROM deleted GROUP BY name HAVING sum(delta) <> 0"""
    )


def clear_failures(connection: Connection, due_only: bool) -> None:
    """Return shapes whose descriptors failed to the backlog; with `due_only`, only if `retry_at` has passed."""
    connection.execute(
        """WITH deleted AS (DELETE FROM descriptor_failure WHERE retry_at <= now() OR NOT %s RETURNING *),
           bound AS (SELECT descriptor_config_id AS config_id, min(shape_id) - 1 AS shape_id FROM deleted GROUP BY 1),
           updated AS (UPDATE descriptor_config SET watermark_shape_id = least(watermark_shape_id, shape_id)
                       FROM bound WHERE id = config_id)
           UPDATE vector_space SET watermark_shape_id = least(watermark_shape_id, shape_id)
           FROM bound WHERE descriptor_config_id = config_id""",
        [due_only],
    )
