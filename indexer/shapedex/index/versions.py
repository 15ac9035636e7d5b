"""Index versions. Each has one vector space for each descriptor.

A new version is built beside the active one and replaces it in one transaction, so no query mixes the two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from pgvector import HalfVector

from shapedex.constants import FUSED_METHOD
from shapedex.db.connection import Connection
from shapedex.descriptors.projection import Projection
from shapedex.descriptors.registry import DescriptorConfig
from shapedex.index import hnsw
from shapedex.index.descriptor_rows import build_config
from shapedex.index.vector_space import VectorSpace, register_vector_types


@dataclass(frozen=True, eq=False)
class IndexVersion:
    id: int
    # The shape count and the greatest shape id when the geometric projections were fitted.
    library_size: int
    last_shape_id: int
    spaces: list[VectorSpace]

    def select_geometric_spaces(self, method: str = FUSED_METHOD) -> list[VectorSpace]:
        return [space for space in self._select_spaces(method) if space.config.descriptor.is_geometric]

    def select_embedding_space(self, method: str = FUSED_METHOD) -> VectorSpace | None:
        """Return the space of the multi-view embeddings, if there is one and `method` uses it."""
        return next((space for space in self._select_spaces(method) if not space.config.descriptor.is_geometric), None)

    def _select_spaces(self, method: str) -> list[VectorSpace]:
        return [space for space in self.spaces if method in (FUSED_METHOD, space.config.descriptor.name)]


def get_active_version(connection: Connection, method: str = FUSED_METHOD) -> IndexVersion | None:
    """Load only the spaces that `method` uses. Return None if it has none, or if this release cannot compute one."""
    return get_version(connection, None, method)


def get_version(connection: Connection, version_id: int | None, method: str = FUSED_METHOD) -> IndexVersion | None:
    rows = connection.execute(
        """SELECT index_version_id, index_version.library_size, last_shape_id, space.id AS space_id, projection,
                  fit_shape_count, config.id, config.descriptor, version, parameters, model
           FROM index_version JOIN vector_space AS space ON index_version_id = index_version.id
           JOIN descriptor_config AS config ON config.id = descriptor_config_id
           WHERE coalesce(index_version.id = %s, is_active) AND %s IN (%s, config.descriptor) ORDER BY space.id""",
        [version_id, method, FUSED_METHOD],
        binary=True,
    ).fetchall()
    spaces = [
        VectorSpace(row.space_id, config, Projection(**safetensors.numpy.load(row.projection)), row.fit_shape_count)
        for row in rows
        if (config := build_config(row))
    ]
    if not rows or len(spaces) < len(rows):
        return None
    return IndexVersion(rows[0].index_version_id, rows[0].library_size, rows[0].last_shape_id, spaces)


def create_version(connection: Connection, projections: Mapping[DescriptorConfig, Projection]) -> IndexVersion:
    with connection.transaction():
        [row] = connection.execute(
            """INSERT INTO index_version (library_size, last_shape_id)
               SELECT get_row_count('shape'), max(id) FROM shape RETURNING id, library_size, last_shape_id"""
        )
        spaces = [replace_vector_space(connection, row.id, *item) for item in projections.items()]
    return IndexVersion(row.id, row.library_size, row.last_shape_id, spaces)


def replace_vector_space(
    connection: Connection, version_id: int, config: DescriptorConfig, projection: Projection
) -> VectorSpace:
    """The new space has no vectors, so in the active version they must be written in the same transaction."""
    descriptor = config.descriptor
    register_vector_types(connection)
    query = "DELETE FROM vector_space WHERE index_version_id = %s AND descriptor = %s"
    connection.execute(query, [version_id, descriptor.name])
    reflections = list(map(HalfVector, projection.get_reflections()))
    # It is not compressed: every upload and text query reads it, and it would barely shrink.
    data = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in vars(projection).items()})
    [row] = connection.execute(
        """INSERT INTO vector_space (index_version_id, descriptor_config_id, descriptor, is_geometric, weight,
                                     reflections, projection, fit_shape_count)
           SELECT %s, %s, %s, %s, %s, %b, %s, count(*) FROM descriptor WHERE descriptor_config_id = %s
           RETURNING id, fit_shape_count""",
        [
            version_id,
            config.id,
            descriptor.name,
            descriptor.is_geometric,
            descriptor.weight,
            reflections,
            data,
            config.id,
        ],
    )
    return VectorSpace(row.id, config, projection, row.fit_shape_count)


def count_churn(connection: Connection, version: IndexVersion) -> int:
    """Count the shapes that were added or removed since `version` was fitted."""
    query = "SELECT get_row_count('shape'), count(*) FROM shape WHERE id > %s"
    [(shape_count, added_count)] = connection.execute(query, [version.last_shape_id])
    removed_count = version.library_size - (shape_count - added_count)
    return int(added_count + removed_count)


def activate_version(connection: Connection, version: IndexVersion | None) -> None:
    """With None, no version is active afterwards."""
    with connection.transaction():
        connection.execute("UPDATE index_version SET is_active = false WHERE is_active")
        connection.execute("UPDATE index_version SET is_active = true WHERE id = %s", [version and version.id])


def delete_unused_versions(connection: Connection, target_configs: Sequence[DescriptorConfig]) -> None:
    """Delete inactive versions with their indexes, and configurations that are neither active nor a target."""
    connection.execute("DELETE FROM index_version WHERE NOT is_active")
    connection.execute(
        """DELETE FROM descriptor_config
           WHERE id <> ALL(%s::int[]) AND id NOT IN (SELECT descriptor_config_id FROM vector_space)""",
        [[config.id for config in target_configs]],
    )
    hnsw.drop_unused_indexes(connection)
