"""Read shapes and their geometry."""

from dataclasses import dataclass

from psycopg.rows import class_row

from shapedex.cad.measurements import Hole
from shapedex.catalog import measurement_rows
from shapedex.catalog.filters import Filter
from shapedex.catalog.shape_record import ShapeRecord
from shapedex.db.connection import Connection
from shapedex.errors import NotFoundError, UnavailableError
from shapedex.units import get_millimetres_per_unit


@dataclass(frozen=True)
class Shape(ShapeRecord):
    id: int
    paths: list[str]
    triangles: int
    points: int
    # Lengths are in millimetres, taking the coordinates to be in the unit of the first path.
    area: float
    # The sides of the axis-aligned box, and those of the tightest box, longest first. None until it is measured.
    extents: list[float]
    dimensions: list[float] | None


@dataclass(frozen=True)
class ShapeDetails(Shape):
    # "mm" if its format or root states a unit. None if millimetres are only assumed.
    unit: str | None
    # The rotation that makes it upright along y.
    upright: list[list[float]]
    # None unless it is closed and measured.
    volume: float | None
    # None until it is measured.
    holes: list[Hole] | None


class ShapeNotFoundError(NotFoundError):
    def __init__(self, shape_id: int) -> None:
        super().__init__(f"There is no shape with id {shape_id}.")


def list_shapes(connection: Connection, after: int, limit: int | None, shape_filter: Filter) -> list[Shape]:
    """Return up to `limit` shapes whose id is greater than `after`, in order of id."""
    query = """SELECT id, paths, triangles, points, area * scale ^ 2 AS area, extents, dimensions
               FROM (SELECT DISTINCT shape_id AS id FROM filter_shapes(%(filter)s::jsonb)
                     WHERE shape_id > %(after)s::bigint ORDER BY 1 LIMIT %(limit)s) AS page
               JOIN shape USING (id), summarize_shape(id, %(filter)s::jsonb, NULL, false) ORDER BY id"""
    parameters = {"filter": shape_filter.to_json(), "after": after, "limit": limit}
    if parameters["filter"]:
        connection.execute("SELECT validate_filter(%(filter)s::jsonb)", parameters)
    # Only a custom plan for this filter can scan the ids in order.
    cursor = connection.cursor(row_factory=class_row(Shape))
    return cursor.execute(query, parameters, prepare=False).fetchall()


def get_shape(connection: Connection, shape_id: int) -> ShapeDetails:
    row = connection.execute("SELECT upright FROM geometry WHERE shape_id = %s", [shape_id]).fetchone()
    shapes = list_shapes(connection, shape_id - 1, 1, Filter()) if row else []
    if row is None or not shapes or shapes[0].id != shape_id:
        raise ShapeNotFoundError(shape_id)
    unit, stored = get_coordinate_unit(connection, shape_id), measurement_rows.get_measurements(connection, shape_id)
    measurements = stored and stored.scale(get_millimetres_per_unit(unit))
    return ShapeDetails(
        **vars(shapes[0]),
        unit=unit and "mm",
        upright=row.upright,
        volume=measurements.volume if measurements else None,
        holes=measurements.holes if measurements else None,
    )


def get_coordinate_unit(connection: Connection, shape_id: int) -> str | None:
    """Return the unit of the stored mesh that the format or root of the shape's first file states, if any."""
    query = "SELECT known_unit FROM scaled_file WHERE shape_id = %s ORDER BY NOT is_verified, path LIMIT 1"
    row = connection.execute(query, [shape_id]).fetchone()
    return row.known_unit if row else None


def get_mesh_bytes(connection: Connection, shape_id: int) -> bytes:
    return _fetch_geometry(connection, "mesh", shape_id)


def get_surface_bytes(connection: Connection, shape_id: int) -> bytes:
    """Return the proxy surface, from which descriptors and thumbnails are computed."""
    return _fetch_geometry(connection, "coalesce(surface, mesh)", shape_id)


def get_thumbnail(connection: Connection, shape_id: int) -> bytes:
    return _fetch_geometry(connection, "thumbnail", shape_id)


def _fetch_geometry(connection: Connection, expression: str, shape_id: int) -> bytes:
    row = connection.execute(
        f"SELECT {expression} FROM geometry WHERE shape_id = %s", [shape_id], binary=True
    ).fetchone()
    if row is None:
        raise ShapeNotFoundError(shape_id)
    return bytes(row[0])


def count_shapes(connection: Connection) -> int:
    [(count,)] = connection.execute("SELECT get_row_count('shape')")
    return int(count)


def require_empty_library(connection: Connection) -> None:
    """Call this when there is no index. An empty result is then correct only if there are no shapes either."""
    if connection.execute("SELECT FROM shape LIMIT 1").rowcount:
        raise UnavailableError(
            "The index is not built yet. Wait for the running ingest, or run `shapedex reindex`.", code="not_indexed"
        )
