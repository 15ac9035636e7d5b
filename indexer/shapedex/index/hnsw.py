"""Build the HNSW indexes: one for each vector space, and one for the fused vectors of each index version."""

from contextlib import suppress

import psycopg
from psycopg import sql

from shapedex.db.connection import Connection
from shapedex.db.maintenance import reserve_index_build_memory
from shapedex.descriptors.projection import ANN_DIMENSIONS
from shapedex.index.vector_space import VectorSpace

_DEFAULT_EF_CONSTRUCTION = 64
# For the indexes that default searches read. With 64, a search sometimes returns the wrong cluster.
# This value takes 40% longer to build.
_HIGH_RECALL_EF_CONSTRUCTION = 128


def build_vector_index(connection: Connection, space: VectorSpace) -> None:
    expression = f"(coalesce(ann_vector, rerank_vector)::halfvec({ANN_DIMENSIONS}))"
    ef_construction = _DEFAULT_EF_CONSTRUCTION if space.config.descriptor.is_geometric else _HIGH_RECALL_EF_CONSTRUCTION
    _build_partial_index(connection, "shape_vector", expression, "vector_space_id", space.id, ef_construction)


def build_fused_index(connection: Connection, version_id: int) -> None:
    arguments = "ann_vector", "index_version_id", version_id, _HIGH_RECALL_EF_CONSTRUCTION
    _build_partial_index(connection, "fused_vector", *arguments)


def _build_partial_index(
    connection: Connection, table: str, expression: str, key_column: str, key: int, ef_construction: int
) -> None:
    with connection.transaction():
        reserve_index_build_memory(connection)
        connection.execute(
            f"""CREATE INDEX {table}_hnsw_{key} ON {table} USING hnsw ({expression} halfvec_ip_ops)
                WITH (ef_construction = {ef_construction}) WHERE {key_column} = {key}"""
        )


def drop_unused_indexes(connection: Connection) -> None:
    rows = connection.execute(
        """SELECT indexname FROM pg_indexes
           WHERE schemaname = 'shapedex' AND indexname ~ '^(shape|fused)_vector_hnsw_[0-9]+$'
           EXCEPT SELECT 'shape_vector_hnsw_' || id FROM vector_space
           EXCEPT SELECT 'fused_vector_hnsw_' || id FROM index_version"""
    ).fetchall()
    # DROP INDEX waits for every open transaction on the table. On a timeout, the next run tries again.
    connection.execute("SET lock_timeout = '1s'")
    with suppress(psycopg.errors.LockNotAvailable):
        for (name,) in rows:
            connection.execute(sql.SQL("DROP INDEX CONCURRENTLY {}").format(sql.Identifier(name)))
    connection.execute("RESET lock_timeout")
