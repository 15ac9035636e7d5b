"""Export vectors as arrays: those of indexed shapes, and those of new queries in the same space."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.catalog.filters import Filter
from shapedex.catalog.listing import require_empty_library
from shapedex.constants import EDGE_METHOD
from shapedex.db.connection import Connection, open_snapshot
from shapedex.descriptors.registry import DESCRIPTORS
from shapedex.errors import InvalidRequestError, UnavailableError
from shapedex.index.vector_space import register_vector_types
from shapedex.search.context import SearchContext
from shapedex.search.encoding import Example, ExampleEncoder, TextEncoder
from shapedex.search.execution import require_indexed


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Row `i` of `vectors` belongs to the shape `ids[i]`."""

    # (n,) int64
    ids: Array
    # (n, d) float32, of unit length to half precision.
    vectors: Array
    method: str
    # Vectors are comparable only if this is equal. It changes with each refit, and is None in an empty library.
    space_id: int | None


def get_embeddings(
    connection: Connection, method: str, shape_ids: Sequence[int] | None, shape_filter: Filter
) -> Embeddings:
    """Return the vectors of the shapes that pass `shape_filter`, in the order of `shape_ids` or else of id."""
    _check_method(method)
    register_vector_types(connection)
    with open_snapshot(connection):
        connection.execute("SELECT validate_request(1, %s, %s::jsonb)", [method, shape_filter.to_json()])
        query = "SELECT id FROM vector_space WHERE descriptor = %s AND index_version_id = get_active_version_id()"
        space = connection.execute(query, [method]).fetchone()
        if space is None:
            require_empty_library(connection)
        if shape_ids is not None:
            require_indexed(connection, shape_ids, method)
        ids = _select_ids(connection, space and space.id, shape_ids, shape_filter)
        vectors = np.empty((len(ids), DESCRIPTORS[method].dimensions), np.float32)
        # A server-side cursor bounds the memory beyond the array itself.
        with connection.cursor("embeddings", binary=True) as cursor:
            cursor.itersize = 10_000
            cursor.execute(
                """SELECT index - 1 AS index, rerank_vector
                   FROM unnest(%b::bigint[]) WITH ORDINALITY AS input (shape_id, index)
                   JOIN shape_vector USING (shape_id) WHERE vector_space_id = %s""",
                [ids or None, space and space.id],
            )
            for index, vector in cursor:
                vectors[index] = vector.to_numpy()
    return Embeddings(np.array(ids, np.int64), _remove_confidence(vectors, method), method, space and space.id)


def _select_ids(
    connection: Connection, space_id: int | None, shape_ids: Sequence[int] | None, shape_filter: Filter
) -> list[int]:
    if shape_ids is not None and shape_filter == Filter():
        return list(shape_ids)
    [(matching_ids,)] = connection.execute(
        """SELECT ARRAY(SELECT shape_id FROM shape_vector WHERE vector_space_id = %s
                        AND shape_id IN (SELECT shape_id FROM filter_shapes(%s::jsonb)) ORDER BY 1)""",
        [space_id, shape_filter.to_json()],
        prepare=False,
        binary=True,
    )
    return list(matching_ids if shape_ids is None else filter(set(matching_ids).__contains__, shape_ids))


def embed_query(context: SearchContext, query: str | Example, method: str) -> Array:
    """Return the `(d,)` float32 vector of text, a mesh or an image in the space of `method`."""
    _check_method(method)
    if isinstance(query, str) and DESCRIPTORS[method].is_geometric:
        raise InvalidRequestError(f"Text cannot be embedded with the geometric method {method!r}.")
    encoder = TextEncoder(context, query) if isinstance(query, str) else ExampleEncoder(context, [query], method)
    with encoder.open_snapshot() as (_, vectors):
        if not vectors:
            raise UnavailableError("The library is empty, so it has no vector space yet.", code="not_indexed")
        return _remove_confidence(np.asarray(vectors[0].rerank_vector.to_numpy(), np.float32), method)


def _remove_confidence(rerank_vectors: Array, method: str) -> Array:
    return normalize_vectors(rerank_vectors) if method == EDGE_METHOD else rerank_vectors


def _check_method(method: str) -> None:
    if method not in DESCRIPTORS:
        raise InvalidRequestError(f"method must be one of {', '.join(DESCRIPTORS)}, not {method!r}.")
