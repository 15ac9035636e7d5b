"""Report groups of verified duplicates, and which files can be deleted without data loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from shapedex.catalog import files
from shapedex.catalog.filters import Filter
from shapedex.catalog.presence import Presence, check_presence
from shapedex.catalog.shape_record import ShapeRecord
from shapedex.db.connection import Connection
from shapedex.duplicates.relations import RELATIONS, describe_unit_ratio
from shapedex.errors import InvalidRequestError

_STALE_DESCRIPTIONS = {Presence.ABSENT: "has disappeared", Presence.CHANGED: "has changed"}


@dataclass(frozen=True)
class DuplicateMember(ShapeRecord):
    # The shape id.
    id: int
    path: str
    bytes: int
    # The `Relation` to the group's first member, or "first".
    relation: str
    scale: float
    # The maximum distance between the aligned surfaces, as a fraction of the diameter.
    deviation: float
    note: str | None
    wasted_bytes: int
    action: Literal["keep", "redundant", "review"]
    reason: str
    mirrored: bool
    file_id: int
    # For a redundant member, the kept file that contains all of its data.
    kept_path: str | None


@dataclass(frozen=True)
class DuplicateGroup:
    id: int
    wasted_bytes: int
    members: list[DuplicateMember]


@dataclass(frozen=True)
class DuplicateReport:
    # Sorted by descending `wasted_bytes`.
    groups: list[DuplicateGroup]
    # Totals over all pages.
    group_count: int
    wasted_bytes: int
    # The number of shapes that no ingest has compared with their candidates yet.
    unexamined: int


def find_duplicates(
    connection: Connection,
    relations: Sequence[str] | None = None,
    directory: str | None = None,
    limit: int | None = None,
    offset: int = 0,
    preferred: Sequence[str] = (),
) -> DuplicateReport:
    """Build one page of the duplicate report.

    Args:
        relations: Include only members with one of these relations. None or empty selects all.
        directory: Include only groups with a file in this directory.
        limit: The maximum number of groups, or None for all.
        offset: The number of groups to skip.
        preferred: Directories whose files are kept rather than their duplicates elsewhere, highest priority first.
    """
    if invalid_relations := set(relations or []) - set(RELATIONS):
        raise InvalidRequestError(
            f"There is no relation {min(invalid_relations)!r}. Choose from {', '.join(RELATIONS)}."
        )
    for directory in preferred:
        _check_preferred_directory(connection, directory)
    rows = connection.execute(
        "SELECT * FROM get_duplicate_page(%s::text[], %s::text[], %s::text, %s::bigint, %s::bigint)",
        [list(relations) if relations else None, list(preferred), directory, limit, offset],
    ).fetchall()
    member_rows = [row for row in rows if row.path]
    # Users delete files on this advice, so check for changes on disk since the last scan.
    paths = {path for row in member_rows for path in (row.path, row.kept_path) if path}
    presence_by_path = check_presence(connection, files.get_files(connection, paths).values())
    groups = []
    for group_id, group_rows in groupby(member_rows, lambda row: row.group_id):
        members = [_build_member(row, presence_by_path) for row in group_rows]
        groups.append(DuplicateGroup(group_id, sum(member.wasted_bytes for member in members), members))
    stale_bytes = sum(row.wasted_bytes for row in member_rows) - sum(group.wasted_bytes for group in groups)
    [(unexamined_count,)] = connection.execute("SELECT count(*) FROM duplicate WHERE representative_id IS NULL")
    return DuplicateReport(groups, rows[0].group_count, rows[0].total_wasted_bytes - stale_bytes, unexamined_count)


def _check_preferred_directory(connection: Connection, directory: str) -> None:
    """Reject a `directory` with no files: a typo would silently mark the intended directory's files as redundant."""
    query = "SELECT FROM filter_shapes(%s::jsonb) LIMIT 1"
    if not connection.execute(query, [Filter(folder=directory).to_json()], prepare=False).rowcount:
        raise InvalidRequestError(f"The library has no files in the preferred directory {directory!r}.")


def _build_member(row: Any, presence_by_path: dict[str, Presence]) -> DuplicateMember:
    """Convert `row`. The action becomes `review` if `path` or `kept_path` has changed since the last scan."""
    action, reason, kept_path, wasted_bytes = row.action, row.reason, row.kept_path, row.wasted_bytes
    for subject, path in ((row.kept_path, row.kept_path), ("It", row.path)):
        if path and (change := _STALE_DESCRIPTIONS.get(presence_by_path.get(path, Presence.ABSENT))):
            action, reason, kept_path, wasted_bytes = "review", f"{subject} {change} since the last scan.", None, 0
    return DuplicateMember(
        id=row.shape_id,
        path=row.path,
        bytes=row.bytes,
        relation=row.relation,
        scale=row.scale,
        deviation=row.deviation,
        note=describe_unit_ratio(row.scale),
        wasted_bytes=wasted_bytes,
        action=action,
        reason=reason,
        mirrored=row.mirrored,
        file_id=row.file_id,
        kept_path=kept_path,
    )
