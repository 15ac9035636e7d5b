"""Queries on the table `duplicate`.

`representative_id` is NULL until a shape is examined. The representative of a group refers to itself.
"""

from collections.abc import Sequence

from shapedex.db.connection import Connection
from shapedex.duplicates.relations import (
    MAX_FINGERPRINT_DISTANCE,
    MAX_LOSSY_DECIMATION_RATIO,
    MIN_REMESH_RATIO,
    Match,
)

# The number of candidates that `list_candidates` takes from each ordering.
_EXACT_CANDIDATE_COUNT = 4
_NEAR_CANDIDATE_COUNT = 2
# Arguments of the SQL function `list_duplicate_candidates`.
_CANDIDATE_THRESHOLDS = {
    "max_distance": MAX_FINGERPRINT_DISTANCE,
    "min_remesh_ratio": MIN_REMESH_RATIO,
    "max_lossy_ratio": MAX_LOSSY_DECIMATION_RATIO,
}


def list_unexamined_shapes(connection: Connection) -> list[int]:
    """List the shapes that have a k-NN list and no representative."""
    query = """SELECT shape_id FROM duplicate JOIN knn_list USING (shape_id)
               WHERE representative_id IS NULL AND index_version_id = get_active_version_id() AND method = 'auto'
               ORDER BY 1"""
    return [row.shape_id for row in connection.execute(query)]


def reset_successors(connection: Connection, new_shape_ids: Sequence[int]) -> list[int]:
    """Clear the representative of each candidate that one of `new_shape_ids` precedes, and return their ids.

    Shapes that already have an exact match are unchanged.
    """
    rows = connection.execute(
        """UPDATE duplicate SET representative_id = NULL
           WHERE representative_id IS NOT NULL AND (relation IS NULL OR relation = 'near') AND shape_id = ANY(ARRAY(
               SELECT shape_id FROM unnest(%(shape_ids)s::bigint[]) AS id,
                   list_duplicate_candidates(id, %(max_distance)s::real, %(min_remesh_ratio)s, %(max_lossy_ratio)s)
               WHERE NOT has_precedence AND (SELECT max(representative_id) FROM duplicate) IS NOT NULL))
           RETURNING shape_id""",
        {"shape_ids": list(new_shape_ids), **_CANDIDATE_THRESHOLDS},
    )
    return [row.shape_id for row in rows]


def list_chained_shapes(connection: Connection) -> list[int]:
    """List the shapes whose representative is itself a duplicate of another shape."""
    query = """SELECT shape_id FROM duplicate
               WHERE shape_id <> representative_id AND representative_id <> (
                   SELECT representative_id FROM duplicate AS parent WHERE shape_id = duplicate.representative_id)
               ORDER BY 1"""
    return [row.shape_id for row in connection.execute(query)]


def list_candidates(connection: Connection, shape_id: int, representatives_only: bool) -> list[int]:
    """List the shapes to compare with `shape_id`, in order. With `representatives_only`, list only representatives.

    Possible exact matches come first, by precedence, so all duplicates of a part are compared with the same shape.
    """
    rows = connection.execute(
        """SELECT shape_id, may_be_exact, knn_rank, distance
           FROM list_duplicate_candidates(%(id)s, %(max_distance)s::real, %(min_remesh_ratio)s, %(max_lossy_ratio)s)
           LEFT JOIN duplicate USING (shape_id)
           WHERE has_precedence AND coalesce(representative_id = shape_id, NOT %(representatives_only)s)
           ORDER BY CASE WHEN may_be_exact THEN 0 ELSE round(distance::numeric, 4) END, triangles DESC, shape_id""",
        {"id": shape_id, "representatives_only": representatives_only, **_CANDIDATE_THRESHOLDS},
    ).fetchall()
    exact_rows = [row for row in rows if row.may_be_exact]
    near_rows = [row for row in rows if not row.may_be_exact]
    # Variants of a part, such as engraved tags, can take all the top ranks by precedence.
    exact_by_distance = sorted(exact_rows[_EXACT_CANDIDATE_COUNT:], key=lambda row: row.distance)
    # A lossy decimation has a distant fingerprint, but a low k-NN rank.
    near_by_rank = sorted(
        (row for row in near_rows[_NEAR_CANDIDATE_COUNT:] if row.knn_rank), key=lambda row: row.knn_rank
    )
    candidates = (
        exact_rows[:_EXACT_CANDIDATE_COUNT]
        + exact_by_distance[:_EXACT_CANDIDATE_COUNT]
        + near_rows[:_NEAR_CANDIDATE_COUNT]
        + near_by_rank[:_NEAR_CANDIDATE_COUNT]
    )
    return [row.shape_id for row in candidates]


def save_match(connection: Connection, shape_id: int, representative_id: int, match: Match | None) -> None:
    """Store the `match` of `shape_id` with `representative_id`. It is None for a shape that represents itself."""
    values = [match.relation, match.scale, match.deviation, match.mirrored] if match else [None, None, None, False]
    connection.execute(
        """UPDATE duplicate SET (representative_id, relation, scale, deviation, mirrored)
               = ((SELECT id FROM shape WHERE id = %s FOR KEY SHARE), %s, %s, %s, %s)
           WHERE shape_id = %s""",
        [representative_id, *values, shape_id],
    )


def get_groups(connection: Connection, shape_ids: Sequence[int]) -> dict[int, tuple[int, bool]]:
    """Map each of `shape_ids` to `(representative_id, is_mirrored)`. An ungrouped shape represents itself."""
    query = "SELECT shape_id, representative_id, mirrored FROM verified_duplicate WHERE shape_id = ANY(%s::bigint[])"
    rows = connection.execute(query, [list(shape_ids)])
    groups = {row.shape_id: (row.representative_id, row.mirrored) for row in rows}
    return {shape_id: groups.get(shape_id, (shape_id, False)) for shape_id in shape_ids}
