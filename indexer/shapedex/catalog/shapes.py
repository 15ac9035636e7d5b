"""Write rows for shapes and their geometry."""

from dataclasses import dataclass

from shapedex.db.connection import Connection

_SHAPE_COLUMNS = "id, digest, triangles, points, area, extent_x, extent_y, extent_z, fingerprint"
_GEOMETRY_COLUMNS = "mesh, surface, thumbnail, upright"
# A row with the columns of `staged_shape`.
_NEW_SHAPE = """
    SELECT coalesce(%(id)s::bigint, nextval('shape_id_seq')), %(digest)s, %(triangles)s, %(points)s, %(area)s,
           %(x)s, %(y)s, %(z)s, %(fingerprint)s::real[], %(mesh)s, %(surface)s::bytea, %(thumbnail)s,
           %(upright)s::real[]"""
_STAGE_SHAPE = f"INSERT INTO staged_shape {_NEW_SHAPE} RETURNING id"
_INSERT_SHAPES = f"""
    WITH source ({_SHAPE_COLUMNS}, {_GEOMETRY_COLUMNS}) AS MATERIALIZED ({{source}}),
    inserted AS (INSERT INTO shape ({_SHAPE_COLUMNS}) OVERRIDING SYSTEM VALUE SELECT {_SHAPE_COLUMNS} FROM source),
    unexamined AS (INSERT INTO duplicate (shape_id) SELECT id FROM source),
    unmeasured AS (
        INSERT INTO measurement (shape_id, length, width, height) SELECT id, sides[1], sides[2], sides[3]
        FROM source, LATERAL (
            SELECT ARRAY(SELECT unnest(ARRAY[extent_x, extent_y, extent_z]) ORDER BY 1 DESC)) AS box (sides))
    INSERT INTO geometry (shape_id, {_GEOMETRY_COLUMNS}) SELECT id, {_GEOMETRY_COLUMNS} FROM source
    RETURNING shape_id"""


@dataclass(frozen=True)
class NewShape:
    digest: bytes
    triangles: int
    points: int
    area: float
    extents: list[float]
    fingerprint: list[float] | None
    upright: list[list[float]]
    mesh: bytes
    surface: bytes | None
    thumbnail: bytes


def save_shape(connection: Connection, shape: NewShape, is_staged: bool = False) -> tuple[int, bool]:
    """Store `shape` unless its geometry is stored already. Call this in the transaction that saves its file.

    With `is_staged`, only its id is reserved until `publish_staged_shapes`, since no file row references it yet.
    Return its id, and whether it was a retired shape that has now been restored.
    """
    # Two workers can read the same geometry concurrently.
    connection.execute("SELECT pg_advisory_xact_lock(%s)", [int.from_bytes(shape.digest[:8], signed=True)])
    [(stored_id, staged_id, retired_id)] = connection.execute(
        """SELECT (SELECT id FROM shape WHERE digest = %(digest)s) AS stored_id,
                  (SELECT id FROM staged_shape WHERE digest = %(digest)s) AS staged_id,
                  (SELECT id FROM retired_shape WHERE digest = %(digest)s) AS retired_id""",
        {"digest": shape.digest},
    )
    if stored_id or (staged_id and is_staged):
        return stored_id or staged_id, False
    [(shape_id,)] = connection.execute(
        _STAGE_SHAPE if is_staged else _INSERT_SHAPES.format(source=_NEW_SHAPE),
        {**vars(shape), **dict(zip("xyz", shape.extents, strict=True)), "id": staged_id or retired_id},
    )
    is_restored = retired_id is not None and not is_staged
    if is_restored:
        _restore_retired_rows(connection, [retired_id])
    return shape_id, is_restored


def publish_staged_shapes(connection: Connection) -> None:
    """Move every staged shape to `shape`. Call this in the transaction that makes the files reference them."""
    # A new file with the same geometry can have inserted one already.
    source = "SELECT * FROM staged_shape WHERE NOT EXISTS (SELECT FROM shape WHERE digest = staged_shape.digest)"
    shape_ids = [row.shape_id for row in connection.execute(_INSERT_SHAPES.format(source=source))]
    connection.execute("DELETE FROM staged_shape")
    _restore_retired_rows(connection, shape_ids)


def _restore_retired_rows(connection: Connection, shape_ids: list[int]) -> None:
    connection.execute(
        """WITH retired AS (DELETE FROM retired_shape WHERE id = ANY(%(ids)s::bigint[]) RETURNING *),
           restored AS (INSERT INTO descriptor SELECT * FROM retired_descriptor WHERE shape_id = ANY(%(ids)s::bigint[]))
           UPDATE geometry SET (thumbnail, upright) = (retired.thumbnail, retired.upright)
           FROM retired WHERE shape_id = retired.id""",
        {"ids": shape_ids},
    )


def save_upright(connection: Connection, shape_id: int, upright: list[list[float]], thumbnail: bytes) -> None:
    query = "UPDATE geometry SET upright = %s, thumbnail = %s WHERE shape_id = %s"
    connection.execute(query, [upright, thumbnail, shape_id])
