"""Load the embedded server's search index into the operating system's page cache.

An index search reads pages in random order, which on a cold disk is ten times slower than reading them sequentially.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

from shapedex.db.connection import Connection, Database

# The tables and indexes that searches read, up to twice `shared_buffers`. Those of the default search come first.
_RELATION_PATHS_QUERY = """
    SELECT path FROM (
        SELECT pg_relation_filepath(relation.oid) AS path, sum(pg_relation_size(relation.oid)) OVER (
            ORDER BY relation.relname IN (SELECT 'shape_vector_hnsw_' || id FROM vector_space WHERE is_geometric),
                     pg_relation_size(relation.oid), relation.oid) AS cumulative_bytes
        FROM pg_class AS relation LEFT JOIN pg_index ON indexrelid = relation.oid
        WHERE coalesce(indrelid, relation.oid)
              = ANY('{shape, file, measurement, duplicate, shape_vector, fused_vector, knn_list}'::regclass[])
    ) AS candidate
    WHERE cumulative_bytes <= 2 * pg_size_bytes(current_setting('shared_buffers')) ORDER BY cumulative_bytes"""
_BLOCK_BYTES = 16 * 1024**2


def prewarm_index(database: Database, connection: Connection) -> threading.Thread | None:
    """Start a daemon thread that reads the index files, and return it. Return None for an external server."""
    if database.embedded is None:
        return None
    relation_paths = [database.embedded.data_directory / row.path for row in connection.execute(_RELATION_PATHS_QUERY)]
    thread = threading.Thread(target=_read_relations, args=[relation_paths], daemon=True)
    thread.start()
    return thread


def _read_relations(relation_paths: list[Path]) -> None:
    for relation_path in relation_paths:
        # A relation is stored in 1 GB segments, and may be dropped concurrently.
        for segment_path in [relation_path, *relation_path.parent.glob(f"{relation_path.name}.*")]:
            with suppress(OSError), segment_path.open("rb") as segment, Path(os.devnull).open("wb") as null_device:
                while os.sendfile(null_device.fileno(), segment.fileno(), None, _BLOCK_BYTES):
                    pass
