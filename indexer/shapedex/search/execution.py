"""Run a ranking function, and convert its rows to hits."""

from collections.abc import Mapping, Sequence

from shapedex.catalog.measurement_rows import has_unmeasured_shapes
from shapedex.constants import MAX_LIMIT
from shapedex.db.connection import Connection
from shapedex.duplicates import groups
from shapedex.errors import UnavailableError
from shapedex.progress import Note
from shapedex.search.query import SearchOptions
from shapedex.search.results import FoldedHit, SearchHit

# The parameters that every ranking function takes in this order.
OPTIONS_SQL = "%(limit)s::integer, %(method)s, %(diffusion)s, %(filter)s::jsonb"
# The encoded query. None stands for an empty list, which has no binary representation without an element type.
VECTORS_SQL = "coalesce(%(vectors)b::shape_vector[], '{}')"
# If folding leaves too few hits, the ranking is repeated with a limit that is larger by this factor.
_FOLD_GROWTH_FACTOR = 3


def execute_ranking(
    connection: Connection,
    function_call: str,
    parameters: Mapping[str, object],
    options: SearchOptions,
    target_size_sql: str = "NULL",
) -> list[SearchHit]:
    """`function_call` returns `(shape_id, score)`. Its placeholders are `parameters` and the fields of `options`.

    If a shape's files have different units, the one whose size is nearest to `target_size_sql` comes first.
    """
    query = f"""SELECT shape_id, score, paths, extents, dimensions, relative_sizes
                FROM {function_call} WITH ORDINALITY,
                     summarize_shape(shape_id, %(filter)s::jsonb, {target_size_sql}, %(same_size)s)
                ORDER BY ordinality"""
    parameters, row_limit = {**vars(options), "filter": options.filter.to_json(), **parameters}, int(options.limit)
    while True:
        hits = [SearchHit(*row) for row in connection.execute(query, {**parameters, "limit": row_limit})]
        if not options.fold:
            return hits
        folded_hits = _fold_duplicates(connection, hits)
        if len(folded_hits) >= options.limit or len(hits) < row_limit or row_limit >= MAX_LIMIT:
            return folded_hits[: options.limit]
        row_limit = min(_FOLD_GROWTH_FACTOR * row_limit, MAX_LIMIT)


def _fold_duplicates(connection: Connection, hits: list[SearchHit]) -> list[SearchHit]:
    """Keep the best hit of each group of duplicates, and attach the others to it."""
    group_by_shape_id = groups.get_groups(connection, [hit.id for hit in hits])
    best_by_group_id: dict[int, SearchHit] = {}
    for hit in hits:
        group_id, is_mirrored = group_by_shape_id[hit.id]
        if (best_hit := best_by_group_id.setdefault(group_id, hit)) is not hit:
            best_hit.copies.append(FoldedHit(**vars(hit), mirrored=is_mirrored != group_by_shape_id[best_hit.id][1]))
    return list(best_by_group_id.values())


def note_missing_measurements(connection: Connection, options: SearchOptions) -> list[Note]:
    if (options.same_size or options.filter.uses_measurements) and has_unmeasured_shapes(connection):
        message = "Some shapes are not measured yet. Wait for the running ingest, or run `shapedex reindex`."
        return [Note("measurements_incomplete", message)]
    return []


def require_indexed(connection: Connection, shape_ids: Sequence[int], method: str) -> None:
    row = connection.execute(
        """SELECT id FROM unnest(%s::bigint[]) AS id
           WHERE cardinality(select_method_vectors(get_shape_vectors(ARRAY[id]), %s)) = 0""",
        [list(shape_ids), method],
    ).fetchone()
    if row:
        raise UnavailableError(
            f"Shape {row.id} is not indexed yet. Wait for the running ingest, or run `shapedex reindex`.",
            code="not_indexed",
        )
