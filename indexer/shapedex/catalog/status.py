"""Summarize the contents of the library and the state of indexing."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from shapedex.catalog.activity import Activity, list_activities
from shapedex.catalog.roots import Root, probe_roots
from shapedex.db.connection import Connection

MAX_LISTED_FILES = 1000


@dataclass(frozen=True)
class Failure:
    path: str
    error: str


@dataclass(frozen=True)
class FileWarning:
    """Something that was repaired in, or omitted from, an indexed file."""

    path: str
    code: str
    message: str


@dataclass(frozen=True)
class EmbeddingStatus:
    # The numbers of shapes with and without a multi-view embedding.
    shapes: int
    missing: int
    # Why the last run could not compute embeddings. The missing ones then do not count as pending.
    unavailable: str | None


@dataclass(frozen=True)
class Status:
    shapes: int
    files: int
    # Shapes that are stored but not fully searchable yet.
    pending: int
    # Whether an ingest is running. Files that it has not read yet are not counted.
    indexing: bool
    activities: list[Activity]
    learned: EmbeddingStatus
    failed: int
    # This list and the other lists of files have the first `MAX_LISTED_FILES` entries, by path.
    failures: list[Failure]
    # The parameters of each descriptor of the active index version.
    descriptors: dict[str, dict[str, int | float | str]]
    # Files that have disappeared, and keep their ids until they expire.
    missing: int
    roots: list[Root]
    # Model files in formats that have no reader.
    unsupported: int
    unsupported_files: list[Failure]
    # The number of files that have warnings.
    warned: int
    warnings: list[FileWarning]


def get_status(connection: Connection) -> Status:
    [counts] = connection.execute("TABLE library_counts")
    activities = list_activities(connection)
    descriptors = connection.execute(
        """SELECT config.descriptor, parameters
           FROM vector_space JOIN descriptor_config AS config ON config.id = descriptor_config_id
           WHERE index_version_id = get_active_version_id() ORDER BY 1"""
    )
    embedding_count = counts.shape_count - counts.missing_embedding_count
    return Status(
        shapes=counts.shape_count,
        files=counts.file_count,
        pending=counts.pending_count,
        indexing=bool(activities),
        activities=activities,
        learned=EmbeddingStatus(embedding_count, counts.missing_embedding_count, counts.unavailable_reason),
        failed=counts.failed_count,
        failures=[Failure(*row) for row in _list_files(connection, "path, error", "failed", counts.failed_count)],
        descriptors=dict(descriptors.fetchall()),
        missing=counts.missing_file_count,
        roots=probe_roots(connection),
        unsupported=counts.unsupported_count,
        unsupported_files=[
            Failure(*row) for row in _list_files(connection, "path, error", "unsupported", counts.unsupported_count)
        ],
        warned=counts.warned_count,
        warnings=[
            FileWarning(*row) for row in _list_files(connection, "path, code, message", "warnings", counts.warned_count)
        ],
    )


def list_failures(connection: Connection) -> list[Failure]:
    """Return every failure, by path."""
    return [Failure(*row) for row in connection.execute("SELECT path, error FROM failed ORDER BY 1, 2")]


def set_indexing_error(connection: Connection, paths: Collection[str], error: str | None) -> None:
    """Set the error with which the roots at or under the stored `paths` are listed as failed. None clears it."""
    connection.execute(
        """UPDATE root SET indexing_error = %(error)s
           WHERE path || '/' ^@ ANY(%(prefixes)s) AND indexing_error IS DISTINCT FROM %(error)s""",
        {"prefixes": [path.rstrip("/") + "/" for path in paths], "error": error},
    )


def _list_files(connection: Connection, columns: str, view: str, file_count: int) -> list[Any]:
    query = f"SELECT {columns} FROM {view} ORDER BY 1, 2 LIMIT {MAX_LISTED_FILES}"
    return connection.execute(query).fetchall() if file_count else []


def has_missing_embeddings(connection: Connection) -> bool:
    """Embeddings are computed in order of shape id, so only the newest shape is checked."""
    query = "SELECT FROM shape_without_embedding WHERE shape_id = (SELECT max(id) FROM shape)"
    return bool(connection.execute(query).rowcount)
