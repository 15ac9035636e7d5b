"""Rows for descriptor configurations, and for the values that are computed with them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from psycopg.types.json import Jsonb

from shapedex.arrays import Arrays, deserialize_arrays, serialize_arrays
from shapedex.db.connection import Connection
from shapedex.descriptors.base import Descriptor, ParameterValue
from shapedex.descriptors.multi_view import MultiViewDescriptor
from shapedex.descriptors.registry import DESCRIPTORS, DescriptorConfig, build_descriptors
from shapedex.errors import UnavailableError


class ReleaseMismatchError(UnavailableError):
    """A job needs a descriptor version that this release does not have."""

    def __init__(self) -> None:
        super().__init__("this worker runs a different release than the ingest", code="release_mismatch")


def get_parameters(connection: Connection) -> dict[str, ParameterValue]:
    """Return the descriptor parameters that the user has set."""
    return dict(connection.execute("SELECT name, value FROM setting").fetchall())


def save_parameters(connection: Connection, parameters: Mapping[str, ParameterValue]) -> None:
    with connection.transaction():
        connection.cursor().executemany(
            "INSERT INTO setting VALUES (%s, %s) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            [(name, Jsonb(value)) for name, value in parameters.items()],
        )


def build_config(row: Any) -> DescriptorConfig | None:
    """Convert a row of `descriptor_config`. Return None if this release has another version of its descriptor."""
    descriptor_type = DESCRIPTORS.get(row.descriptor)
    if descriptor_type is None or descriptor_type.version != row.version:
        return None
    return DescriptorConfig(row.id, descriptor_type(**row.parameters), deserialize_arrays(row.model))


def get_config(connection: Connection, config_id: int) -> DescriptorConfig:
    [row] = connection.execute("SELECT * FROM descriptor_config WHERE id = %s", [config_id], binary=True)
    if (config := build_config(row)) is None:
        raise ReleaseMismatchError
    return config


def find_latest_config(connection: Connection, descriptor: Descriptor) -> tuple[DescriptorConfig, int] | None:
    """Return the newest configuration with the parameters of `descriptor`, and the shape count at its creation."""
    row = connection.execute(
        """SELECT id, model, library_size FROM descriptor_config
           WHERE descriptor = %s AND version = %s AND parameters = %s ORDER BY id DESC LIMIT 1""",
        [descriptor.name, descriptor.version, Jsonb(descriptor.parameters)],
        binary=True,
    ).fetchone()
    return (DescriptorConfig(row.id, descriptor, deserialize_arrays(row.model)), row.library_size) if row else None


def save_config(connection: Connection, descriptor: Descriptor, model: Arrays, library_size: int) -> DescriptorConfig:
    parameters, data = Jsonb(descriptor.parameters), serialize_arrays(model)
    [(config_id,)] = connection.execute(
        """INSERT INTO descriptor_config (descriptor, version, is_geometric, parameters, model, library_size)
           VALUES (%s, %s, %s, %s, %s, %s) RETURNING id""",
        [descriptor.name, descriptor.version, descriptor.is_geometric, parameters, data, library_size],
    )
    return DescriptorConfig(config_id, descriptor, model)


def set_unavailable_reason(connection: Connection, config: DescriptorConfig, reason: str | None) -> bool:
    """Set `unavailable_reason` on `config`. Return True if the stored value changed."""
    query = """UPDATE descriptor_config SET unavailable_reason = %(reason)s
               WHERE id = %(id)s AND unavailable_reason IS DISTINCT FROM %(reason)s"""
    return bool(connection.execute(query, {"reason": reason, "id": config.id}).rowcount)


def sample_shapes(connection: Connection, count: int, config: DescriptorConfig | None = None) -> list[int]:
    """Return a pseudo-random sample that is independent of insertion order. With `config`, only shapes with a value."""
    condition = "WHERE id IN (SELECT shape_id FROM descriptor WHERE descriptor_config_id = %(id)s)" if config else ""
    query = f"SELECT id FROM shape {condition} ORDER BY digest LIMIT %(count)s"
    return [row.id for row in connection.execute(query, {"count": count, "id": config and config.id})]


def count_values(connection: Connection, config: DescriptorConfig) -> int:
    [(count,)] = connection.execute("SELECT count(*) FROM descriptor WHERE descriptor_config_id = %s", [config.id])
    return int(count)


def list_missing_config_ids(connection: Connection, shape_id: int, config_ids: Sequence[int]) -> list[int]:
    """Return those of `config_ids` that still exist, and under which the shape has no value."""
    query = """SELECT id FROM descriptor_config WHERE id = ANY(%s::int[])
               AND NOT EXISTS (SELECT FROM descriptor WHERE shape_id = %s AND descriptor_config_id = id)"""
    return [row.id for row in connection.execute(query, [list(config_ids), shape_id])]


def save_values(connection: Connection, shape_id: int, values_by_config: Mapping[DescriptorConfig, bytes]) -> None:
    """A shape or configuration that was deleted concurrently is skipped."""
    connection.execute(
        """INSERT INTO descriptor SELECT shape.id, descriptor_config.id, value
           FROM shape, unnest(%s::int[], %b::bytea[]) AS input (id, value) JOIN descriptor_config USING (id)
           WHERE shape.id = %s FOR KEY SHARE OF shape, descriptor_config ON CONFLICT DO NOTHING""",
        [[config.id for config in values_by_config], list(values_by_config.values()), shape_id],
    )


def save_failure(
    connection: Connection, shape_id: int, configs: Sequence[DescriptorConfig], cause: str, retry_at: datetime
) -> None:
    connection.execute(
        """INSERT INTO descriptor_failure SELECT shape.id, config.id, %s, %s FROM shape, descriptor_config AS config
           WHERE shape.id = %s AND config.id = ANY(%s::int[]) FOR KEY SHARE ON CONFLICT DO NOTHING""",
        [f"computing its descriptors failed: {cause}", retry_at, shape_id, [config.id for config in configs]],
    )


def list_failures(connection: Connection, configs: Sequence[DescriptorConfig]) -> dict[str, str]:
    """Return the error message by file path."""
    query = """SELECT path, failure.error FROM descriptor_failure AS failure JOIN file USING (shape_id)
               WHERE descriptor_config_id = ANY(%s::int[])"""
    return dict(connection.execute(query, [[config.id for config in configs]]).fetchall())


def iterate_values(
    connection: Connection, config: DescriptorConfig, shape_ids: Sequence[int]
) -> Iterator[tuple[int, Arrays]]:
    """Yield `(shape_id, value)` in the order of `shape_ids`, skipping shapes that have no value."""
    rows = connection.execute(
        """SELECT shape_id, value FROM unnest(%s::bigint[]) WITH ORDINALITY AS input (shape_id, index)
           JOIN descriptor USING (shape_id) WHERE descriptor_config_id = %s ORDER BY index""",
        [list(shape_ids), config.id],
        binary=True,
    )
    return ((row.shape_id, deserialize_arrays(row.value)) for row in rows)


def get_model_name(connection: Connection) -> str:
    """Return the name of the image-text model with which new embeddings are computed."""
    descriptors = build_descriptors(get_parameters(connection))
    return next(descriptor.model for descriptor in descriptors if isinstance(descriptor, MultiViewDescriptor))
