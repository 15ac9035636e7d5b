"""Session settings for maintenance operations."""

from shapedex.db.connection import Connection

_BASE_MEMORY_KILOBYTES = 16 * 1024
# One ANN vector and its HNSW neighbour lists, while the graph is being built.
_BUILD_BYTES_PER_SHAPE = 1400


def reserve_index_build_memory(connection: Connection) -> None:
    """Set `maintenance_work_mem` for an HNSW build over all shapes, until the transaction ends.

    A graph that exceeds the setting is built many times more slowly, and a parallel build allocates the whole setting.
    The value is therefore the estimated graph size, capped at the larger of `shared_buffers` and the current value.
    """
    connection.execute(
        """SELECT set_config('maintenance_work_mem', least(
               %s + (SELECT count(*) FROM shapedex.shape) * %s / 1024,
               greatest(pg_size_bytes(current_setting('maintenance_work_mem')),
                        pg_size_bytes(current_setting('shared_buffers'))) / 1024)::text, true)""",
        [_BASE_MEMORY_KILOBYTES, _BUILD_BYTES_PER_SHAPE],
    )
