"""Rows for classes and their samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from psycopg.rows import class_row

from shapedex.db.connection import Connection

type ClassSource = Literal["bundled", "script", "examples", "concept"]


@dataclass(frozen=True)
class StoredClass:
    id: int
    name: str
    source: ClassSource
    script: str | None
    sample_count: int
    # The methods for which it has scores in the active index version.
    methods: list[str]


_SELECT_CLASSES = """
    SELECT id, name, source, script, (SELECT count(*) FROM sample WHERE class_id = class.id) AS sample_count,
           ARRAY(SELECT method FROM ranking
                 WHERE class_id = class.id AND index_version_id = get_active_version_id()) AS methods
    FROM class"""


def list_stored_classes(connection: Connection) -> list[StoredClass]:
    return connection.cursor(row_factory=class_row(StoredClass)).execute(f"{_SELECT_CLASSES} ORDER BY name").fetchall()


def find_stored_class(connection: Connection, name: str) -> StoredClass | None:
    cursor = connection.cursor(row_factory=class_row(StoredClass))
    return cursor.execute(f"{_SELECT_CLASSES} WHERE normalized_name = normalize_name(%s)", [name]).fetchone()


def find_equivalent_name(connection: Connection, name: str, candidates: Sequence[str]) -> str | None:
    """Return the candidate that equals `name` except for letter case, punctuation and plurals."""
    query = "SELECT candidate FROM unnest(%s::text[]) AS candidate WHERE normalize_name(candidate) = normalize_name(%s)"
    row = connection.execute(query, [list(candidates), name]).fetchone()
    return str(row.candidate) if row else None


def lock_name(connection: Connection, name: str) -> None:
    """Block other transactions from changing or training the class `name` until this one ends."""
    connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('shapedex ' || normalize_name(%s), 0))", [name])


def save_class(
    connection: Connection, name: str, source: ClassSource, script: str | None, meshes: Sequence[bytes]
) -> int:
    """Replace any class called `name`, and return the new id."""
    with connection.transaction():
        delete_class(connection, name)
        [(class_id,)] = connection.execute(
            """INSERT INTO class (name, normalized_name, source, script) VALUES (%s, normalize_name(%s), %s, %s)
               RETURNING id""",
            [name, name, source, script],
        )
        replace_samples(connection, class_id, meshes)
    return int(class_id)


def replace_samples(connection: Connection, class_id: int, meshes: Sequence[bytes]) -> None:
    """Also delete everything that was trained from the previous samples."""
    for table in ("sample", "density", "sample_vector", "ranking"):
        connection.execute(f"DELETE FROM {table} WHERE class_id = %s", [class_id])
    rows = [(class_id, index, mesh) for index, mesh in enumerate(meshes)]
    connection.cursor().executemany("INSERT INTO sample VALUES (%s, %s, %s)", rows)


def delete_class(connection: Connection, name: str) -> None:
    with connection.transaction():
        lock_name(connection, name)
        connection.execute("DELETE FROM class WHERE normalized_name = normalize_name(%s)", [name])


def list_sample_meshes(connection: Connection, class_id: int, limit: int | None = None) -> list[bytes]:
    query = "SELECT mesh FROM sample WHERE class_id = %s ORDER BY number LIMIT %s"
    return [row.mesh for row in connection.execute(query, [class_id, limit], binary=True)]
