"""Rows for the results of training a class: densities, sample vectors, and the scores of shapes."""

from collections.abc import Mapping, Sequence

from shapedex.arrays import Arrays, deserialize_arrays, serialize_arrays
from shapedex.db.connection import Connection
from shapedex.descriptors.registry import DescriptorConfig
from shapedex.index.vector_space import ShapeVector, VectorSpace, register_vector_types
from shapedex.index.versions import IndexVersion


def list_fitted_config_ids(connection: Connection, class_id: int) -> set[int]:
    rows = connection.execute("SELECT descriptor_config_id FROM density WHERE class_id = %s", [class_id])
    return {row.descriptor_config_id for row in rows}


def save_density(
    connection: Connection, class_id: int, config: DescriptorConfig, sample_values: Sequence[Arrays], density: Arrays
) -> None:
    connection.execute(
        "INSERT INTO density VALUES (%s, %s, %b, %s)",
        [class_id, config.id, list(map(serialize_arrays, sample_values)), serialize_arrays(density)],
    )


def get_density(connection: Connection, class_id: int, config: DescriptorConfig) -> Arrays:
    query = "SELECT model FROM density WHERE class_id = %s AND descriptor_config_id = %s"
    [(data,)] = connection.execute(query, [class_id, config.id], binary=True)
    return deserialize_arrays(data)


def list_sample_values(connection: Connection, class_id: int, config: DescriptorConfig, limit: int) -> list[Arrays]:
    query = "SELECT sample_values[:%s] FROM density WHERE class_id = %s AND descriptor_config_id = %s"
    [(values,)] = connection.execute(query, [limit, class_id, config.id], binary=True)
    return list(map(deserialize_arrays, values))


def save_sample_vectors(connection: Connection, class_id: int, vectors: list[ShapeVector]) -> None:
    """The `shape_id` of each vector is the index of its sample."""
    register_vector_types(connection)
    connection.execute(
        "INSERT INTO sample_vector SELECT %s, vector_space_id, shape_id, ann_vector, rerank_vector FROM unnest(%b)",
        [class_id, vectors],
    )


def has_sample_vectors(connection: Connection, class_id: int, space: VectorSpace) -> bool:
    query = "SELECT FROM sample_vector WHERE class_id = %s AND vector_space_id = %s LIMIT 1"
    return bool(connection.execute(query, [class_id, space.id]).rowcount)


def list_current_methods(connection: Connection, class_id: int, version: IndexVersion) -> set[str]:
    """Return the methods whose scores reflect the current revision of `version`."""
    rows = connection.execute(
        """SELECT method FROM ranking JOIN index_version AS version ON version.id = index_version_id
           WHERE class_id = %s AND version.id = %s AND version.revision = ranking.revision""",
        [class_id, version.id],
    )
    return {row.method for row in rows}


def refresh_candidates(
    connection: Connection, class_id: int, version: IndexVersion, method: str, count: int
) -> tuple[int, list[int]]:
    """Find `count` candidates, and delete the scores of all other shapes.

    Return the id of the ranking, and the candidates that have no score yet.
    """
    [(ranking_id,)] = connection.execute(
        """INSERT INTO ranking (class_id, index_version_id, method, revision)
           SELECT %s, id, %s, revision FROM index_version WHERE id = %s
           ON CONFLICT (class_id, index_version_id, method) DO UPDATE SET revision = excluded.revision RETURNING id""",
        [class_id, method, version.id],
    )
    rows = connection.execute(
        """WITH candidate AS (
               SELECT unnest(find_candidates(
                   get_class_vectors(%(class)s, %(version)s, %(method)s), %(count)s, NULL)) AS id
           ), deleted AS (
               DELETE FROM class_score WHERE ranking_id = %(ranking)s AND shape_id NOT IN (SELECT id FROM candidate))
           SELECT id FROM candidate EXCEPT SELECT shape_id FROM class_score WHERE ranking_id = %(ranking)s""",
        {"class": class_id, "version": version.id, "method": method, "count": count, "ranking": ranking_id},
    )
    return ranking_id, [row.id for row in rows]


def compute_vector_scores(
    connection: Connection, class_id: int, version: IndexVersion, method: str, shape_ids: Sequence[int]
) -> dict[int, float]:
    """Return the exact score of each shape in a search whose examples are the samples of the class."""
    query = "SELECT * FROM unnest(compute_exact_scores(get_class_vectors(%s, %s, %s), %s::bigint[]))"
    return dict(connection.execute(query, [class_id, version.id, method, list(shape_ids)]).fetchall())


def save_scores(connection: Connection, ranking_id: int, scores: Mapping[int, float]) -> None:
    """Shapes that were deleted concurrently are skipped."""
    connection.execute(
        """INSERT INTO class_score SELECT id, %s, score
           FROM unnest(%s::bigint[], %s::float8[]) AS input (id, score) JOIN shape USING (id) FOR KEY SHARE OF shape""",
        [ranking_id, list(scores), list(scores.values())],
    )
