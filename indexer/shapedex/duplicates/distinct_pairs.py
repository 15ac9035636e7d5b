"""Pairs of files that the user has marked as not duplicates."""

from dataclasses import dataclass

from psycopg.rows import class_row

from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError, NotFoundError


@dataclass(frozen=True)
class DistinctPair:
    id: int
    file_ids: list[int]
    paths: list[str]


def list_pairs(connection: Connection) -> list[DistinctPair]:
    """List all pairs with their current paths. A purged file has the path that was stored with the pair."""
    query = """SELECT id, file_ids, ARRAY(
                   SELECT coalesce((SELECT path FROM file WHERE file.id = marked.id), marked.path)
                   FROM unnest(file_ids, paths) AS marked (id, path)) AS paths
               FROM distinct_pair ORDER BY id"""
    return connection.cursor(row_factory=class_row(DistinctPair)).execute(query).fetchall()


def add_pair(connection: Connection, first_file_id: int, second_file_id: int) -> DistinctPair:
    """Mark the indexed files `first_file_id` and `second_file_id` as not duplicates. Idempotent."""
    if first_file_id == second_file_id:
        raise InvalidRequestError(f"A pair needs two different files, but both have file_id {first_file_id}.")
    file_ids = sorted([first_file_id, second_file_id])
    rows = connection.execute(
        """SELECT file.id, shape.digest, path FROM file JOIN shape ON shape.id = shape_id
           WHERE file.id = ANY(%s::bigint[]) ORDER BY 1""",
        # An id outside the range of bigint matches no file.
        [[file_id for file_id in file_ids if abs(file_id) < 2**63]],
    ).fetchall()
    if missing_ids := set(file_ids) - {row.id for row in rows}:
        raise NotFoundError(f"There is no indexed file with file_id {min(missing_ids)}.")
    paths = [row.path for row in rows]
    [(pair_id,)] = connection.execute(
        """INSERT INTO distinct_pair (file_ids, shape_digests, paths) VALUES (%s, %s, %s)
           ON CONFLICT (file_ids) DO UPDATE SET paths = excluded.paths RETURNING id""",
        [file_ids, [row.digest for row in rows], paths],
    )
    return DistinctPair(pair_id, file_ids, paths)


def delete_pair(connection: Connection, pair_id: int) -> None:
    if not connection.execute("DELETE FROM distinct_pair WHERE id = %s::numeric", [pair_id]).rowcount:
        raise NotFoundError(f"There is no marked pair with id {pair_id}.")
