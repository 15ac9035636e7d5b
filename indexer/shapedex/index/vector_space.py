"""A vector space maps one descriptor's values to the vectors that SQL compares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pgvector import HalfVector
from pgvector.psycopg import register_vector
from psycopg.types.composite import CompositeInfo, register_composite

from shapedex.arrays import Array, Arrays
from shapedex.db.connection import Connection
from shapedex.descriptors.projection import Projection
from shapedex.descriptors.registry import DescriptorConfig


class ShapeVector(NamedTuple):
    """A row of the table `shape_vector`. A query that is not an indexed shape has a negative `shape_id`."""

    shape_id: int
    vector_space_id: int
    ann_vector: HalfVector | None
    rerank_vector: HalfVector
    nodes: list[HalfVector] | None = None
    paths: list[list[float]] | None = None


@dataclass(frozen=True, eq=False)
class VectorSpace:
    id: int
    config: DescriptorConfig
    projection: Projection
    # The number of shapes that had values when the projection was fitted.
    fit_shape_count: int

    def encode_values(self, values_by_shape_id: Mapping[int, Arrays]) -> list[ShapeVector]:
        descriptor, values = self.config.descriptor, values_by_shape_id.values()
        projected = self.projection.project(np.array([descriptor.get_features(value) for value in values]))
        projected *= self.projection.confidence_prior * [[descriptor.get_confidence(value)] for value in values]
        rows = self.build_rows(dict(zip(values_by_shape_id, projected, strict=True)))
        return [
            row._replace(nodes=list(map(HalfVector, bag[0])), paths=bag[1].tolist()) if bag else row
            for row, bag in zip(rows, map(descriptor.get_path_bag, values), strict=True)
        ]

    def build_rows(self, projected_by_shape_id: Mapping[int, Array]) -> list[ShapeVector]:
        """Wrap vectors that are already in this space."""
        ann_vectors: list[HalfVector | None] = [None] * len(projected_by_shape_id)
        if self.projection.needs_ann_vectors:
            projected = np.array(list(projected_by_shape_id.values()))
            ann_vectors = list(map(HalfVector, self.projection.to_ann_vectors(projected)))
        return [
            ShapeVector(shape_id, self.id, ann_vector, HalfVector(vector))
            for (shape_id, vector), ann_vector in zip(projected_by_shape_id.items(), ann_vectors, strict=True)
        ]


def register_vector_types(connection: Connection) -> None:
    """Enable binary `HalfVector` and `ShapeVector` parameters. Repeated calls cost nothing."""
    if connection.adapters.types.get("shape_vector") is None:
        register_vector(connection)
        info = CompositeInfo.fetch(connection, "shape_vector")
        assert info is not None
        register_composite(info, connection, ShapeVector)
