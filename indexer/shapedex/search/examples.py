"""Search by example: indexed shapes, meshes and images. With only ids, no numerical library is loaded."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shapedex.cad.measurements import Measurements
from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError
from shapedex.search.execution import (
    OPTIONS_SQL,
    VECTORS_SQL,
    execute_ranking,
    note_missing_measurements,
    require_indexed,
)
from shapedex.search.query import Query, SearchOptions
from shapedex.search.results import SearchResult

if TYPE_CHECKING:
    from shapedex.index.vector_space import ShapeVector

_SIZES_SQL = "(get_shape_sizes(%(shape_ids)s::bigint[]) || %(sizes)s::shape_size[])"
_RANKING_SQL = f"""rank_shapes(
    get_shape_vectors(%(shape_ids)s::bigint[]) || {VECTORS_SQL}, get_shape_vectors(%(unlike_ids)s::bigint[]),
    {OPTIONS_SQL}, %(exhaustive)s, {_SIZES_SQL}, %(same_size)s)"""


def search_by_example(
    connection: Connection,
    query: Query,
    options: SearchOptions,
    vectors: Sequence[ShapeVector] = (),
    sizes: Sequence[Measurements] = (),
) -> SearchResult:
    """`vectors` and `sizes` are those of `query.inputs`. The shapes that `query` names by id are excluded."""
    if options.same_size and not (query.shape_ids or sizes):
        raise InvalidRequestError("same_size needs a mesh or a shape id as an example. An image has no size.")
    size_literals = [f"({','.join(map(str, size.dimensions))},{size.volume or ''})" for size in sizes]
    parameters = {
        "shape_ids": query.shape_ids,
        "unlike_ids": query.unlike_ids,
        "vectors": vectors or None,
        "sizes": size_literals,
    }
    hits = execute_ranking(connection, _RANKING_SQL, parameters, options, f"(SELECT {_SIZES_SQL}[1])")
    # Hits for a single id prove that it is indexed, which saves a round trip in the most common case.
    referenced_ids = [*query.shape_ids, *query.unlike_ids]
    if referenced_ids and not (hits and len(referenced_ids) == 1 and not vectors):
        require_indexed(connection, referenced_ids, options.method)
    return SearchResult(hits, notes=note_missing_measurements(connection, options))
