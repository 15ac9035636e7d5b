"""The tables `measurement` and `hole`. Their lengths are in the unit of the mesh's coordinates."""

import json
from dataclasses import asdict
from datetime import datetime

from psycopg.rows import class_row

from shapedex.cad.measurements import MEASUREMENT_VERSION, Hole, Measurements
from shapedex.db.connection import Connection


def list_unmeasured_shapes(connection: Connection) -> list[int]:
    """These include the shapes that an earlier `MEASUREMENT_VERSION` measured."""
    query = f"SELECT shape_id FROM measurement WHERE version < {MEASUREMENT_VERSION} ORDER BY shape_id + 0"
    return [row.shape_id for row in connection.execute(query)]


def has_unmeasured_shapes(connection: Connection) -> bool:
    [(has_any,)] = connection.execute("SELECT coalesce(min(version) = 0, false) FROM measurement")
    return bool(has_any)


def save_measurements(connection: Connection, shape_id: int, measurements: Measurements) -> None:
    """Does nothing if the shape has been deleted."""
    parameters = {
        **dict(zip(("length", "width", "height"), measurements.dimensions, strict=True)),
        "id": shape_id,
        "volume": measurements.volume,
        "diameters": sorted(hole.diameter for hole in measurements.holes),
        "holes": json.dumps([asdict(hole) for hole in measurements.holes]),
    }
    with connection.transaction():
        is_stored = connection.execute(
            f"""UPDATE measurement
                SET length = %(length)s, width = %(width)s, height = %(height)s, volume = %(volume)s,
                    hole_count = cardinality(diameters),
                    hole_diameters = (SELECT diameters FROM shape WHERE id = shape_id AND triangles > 0),
                    hole_buckets = (SELECT array_agg(DISTINCT get_hole_bucket(value)) FROM unnest(diameters) AS value),
                    version = {MEASUREMENT_VERSION}, error = NULL, retry_at = NULL
                FROM (VALUES (%(diameters)s::float8[])) AS new (diameters) WHERE shape_id = %(id)s""",
            parameters,
        ).rowcount
        connection.execute("DELETE FROM hole WHERE shape_id = %s", [shape_id])
        if is_stored and measurements.holes:
            connection.execute(
                """INSERT INTO hole SELECT %(id)s, ordinality, diameter, depth, through, position, axis
                   FROM json_populate_recordset(NULL::hole, %(holes)s) WITH ORDINALITY""",
                parameters,
            )


def save_failure(connection: Connection, shape_id: int, error: str, retry_at: datetime) -> None:
    connection.execute(
        "UPDATE measurement SET (version, error, retry_at) = (%s, %s, %s) WHERE shape_id = %s",
        [MEASUREMENT_VERSION, error, retry_at, shape_id],
    )


def list_failures(connection: Connection) -> dict[str, str]:
    """Return the errors by path."""
    query = """SELECT path, measurement.error FROM measurement JOIN file USING (shape_id)
               WHERE measurement.error IS NOT NULL"""
    return dict(connection.execute(query).fetchall())


def clear_failures(connection: Connection, due_only: bool) -> None:
    """Return shapes whose measurement failed to the backlog; with `due_only`, only if `retry_at` has passed."""
    connection.execute(
        """UPDATE measurement SET (version, error, retry_at) = (0, NULL, NULL)
           WHERE error IS NOT NULL AND (retry_at <= now() OR NOT %s)""",
        [due_only],
    )


def get_measurements(connection: Connection, shape_id: int) -> Measurements | None:
    """Return None unless the shape is measured."""
    row = connection.execute(
        """SELECT ARRAY[length, width, height] AS dimensions, volume FROM measurement
           WHERE shape_id = %s AND hole_count IS NOT NULL""",
        [shape_id],
    ).fetchone()
    query = "SELECT diameter, depth, through, position, axis FROM hole WHERE shape_id = %s ORDER BY number"
    holes = connection.cursor(row_factory=class_row(Hole)).execute(query, [shape_id]).fetchall()
    return Measurements(row.dimensions, row.volume, holes) if row else None
