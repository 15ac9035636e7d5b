"""Rows for concepts. A concept is a class whose samples are those of its noun that a classifier accepts."""

from collections.abc import Sequence
from dataclasses import dataclass

from psycopg.rows import class_row

from shapedex.classes import class_rows
from shapedex.db.connection import Connection


@dataclass(frozen=True)
class StoredConcept:
    id: int
    name: str
    noun: str
    # The noun's script at the time of the first proposal, since the picks are parameter vectors of that script.
    script: str
    # None until it has been learned.
    classifier: str | None
    proposal_count: int
    picks: list[int]


_SELECT_CONCEPTS = """
    SELECT id, name, noun, script, classifier, (SELECT count(*) FROM proposal WHERE class_id = id) AS proposal_count,
           ARRAY(SELECT number FROM proposal WHERE class_id = id AND picked ORDER BY number) AS picks
    FROM concept JOIN class ON id = class_id"""


def list_stored_concepts(connection: Connection) -> list[StoredConcept]:
    return connection.cursor(row_factory=class_row(StoredConcept)).execute(_SELECT_CONCEPTS).fetchall()


def find_stored_concept(connection: Connection, name: str) -> StoredConcept | None:
    cursor = connection.cursor(row_factory=class_row(StoredConcept))
    return cursor.execute(f"{_SELECT_CONCEPTS} WHERE normalized_name = normalize_name(%s)", [name]).fetchone()


def create_concept(connection: Connection, name: str, noun: str, script: str) -> StoredConcept:
    with connection.transaction():
        class_id = class_rows.save_class(connection, name, "concept", script, [])
        connection.execute("INSERT INTO concept (class_id, noun) VALUES (%s, %s)", [class_id, noun])
    return StoredConcept(class_id, name, noun, script, classifier=None, proposal_count=0, picks=[])


def add_proposals(connection: Connection, concept: StoredConcept, points: Sequence[list[float]]) -> list[int]:
    """Return their numbers, which continue from the previous round so that earlier contact sheets stay valid."""
    rows = [(concept.id, number, point) for number, point in enumerate(points, concept.proposal_count + 1)]
    connection.cursor().executemany("INSERT INTO proposal VALUES (%s, %s, %s)", rows)
    return [number for _, number, _ in rows]


def list_proposal_points(connection: Connection, concept: StoredConcept, numbers: Sequence[int]) -> list[list[float]]:
    """Return the parameter vector of each of `numbers`, in that order."""
    query = """SELECT parameters FROM unnest(%s::int[]) WITH ORDINALITY AS input (number, index)
               JOIN proposal USING (number) WHERE class_id = %s ORDER BY index"""
    return [row.parameters for row in connection.execute(query, [list(numbers), concept.id], binary=True)]


def save_classifier(
    connection: Connection, concept: StoredConcept, picks: Sequence[int], kind: str, model: bytes
) -> None:
    connection.execute("UPDATE proposal SET picked = number = ANY(%s) WHERE class_id = %s", [list(picks), concept.id])
    connection.execute("UPDATE concept SET classifier = %s, model = %s WHERE class_id = %s", [kind, model, concept.id])
