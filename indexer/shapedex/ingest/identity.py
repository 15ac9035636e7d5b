"""Move detection, which keeps file ids stable: a new file takes the id of a removed file with the same digest."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from shapedex.catalog import files, mounts
from shapedex.catalog.files import FileRow
from shapedex.catalog.paths import is_at_or_under
from shapedex.catalog.presence import Presence, check_presence
from shapedex.db.connection import Connection

# `(old_row, new_row)`
type Move = tuple[FileRow, FileRow]

# Among files with equal digests, this many trailing path components must agree in the first matching pass.
_MAX_SUFFIX_COMPONENTS = 3


def resolve_moves(connection: Connection, scanned_paths: Collection[str], shape_ids: Collection[int]) -> list[Move]:
    """Pair new files with removed files, apply the moves, and return them.

    The source of a move can be outside `scanned_paths`, so the files there that reference one of `shape_ids`, or the
    shape of a new file, are verified too. That also prevents a deleted file from making a scanned file redundant.
    """
    new_rows = files.list_new_files(connection)
    _verify_unscanned_files(connection, scanned_paths, {*shape_ids, *_get_shape_ids(new_rows)})
    if not new_rows:
        return []
    removed_rows = _list_removed_files(connection, new_rows)
    removed_ids = {row.id for row in removed_rows}
    moves = _match_moves(removed_rows, [row for row in new_rows if row.digest and row.id not in removed_ids])
    files.apply_moves(connection, moves)
    return moves


def _get_shape_ids(rows: Collection[FileRow]) -> set[int]:
    return {row.shape_id for row in rows if row.shape_id}


def _verify_unscanned_files(connection: Connection, scanned_paths: Collection[str], shape_ids: Collection[int]) -> None:
    """Update `is_verified` on the files of `shape_ids` that are outside `scanned_paths`."""
    rows = files.list_files_outside(connection, shape_ids, scanned_paths) if shape_ids else []
    presence_by_path = check_presence(connection, rows)
    unchanged_rows = [row for row in rows if presence_by_path[row.path] is Presence.UNCHANGED]
    stale_rows = [row for row in rows if presence_by_path[row.path] in (Presence.CHANGED, Presence.ABSENT)]
    files.set_verified(connection, unchanged_rows, is_verified=True)
    files.set_verified(connection, stale_rows, is_verified=False)


def _list_removed_files(connection: Connection, new_rows: Collection[FileRow]) -> list[FileRow]:
    """Return the absent and missing files that may have moved to `new_rows`, in order of preference."""
    # An absent file that is not marked as missing is outside the scanned paths, or in an unreachable directory.
    unverified_rows = files.list_unverified_files(connection, _get_shape_ids(new_rows))
    presence_by_path = check_presence(connection, unverified_rows)
    # A file on an unmounted disk has not moved, unless its stat signature reappears at another mount point.
    unmounted_paths = mounts.list_unmounted_paths(connection)
    new_signatures = {row.stat_signature for row in new_rows if not row.archive}
    absent_rows = [
        row
        for row in unverified_rows
        if presence_by_path[row.path] is Presence.ABSENT
        and (
            row.stat_signature in new_signatures or not any(is_at_or_under(row.path, path) for path in unmounted_paths)
        )
    ]
    return absent_rows + files.list_missing_files(connection, {row.digest for row in new_rows if row.digest})


def _match_moves(removed_rows: Sequence[FileRow], new_rows: Sequence[FileRow]) -> list[Move]:
    """Pair rows with equal digests. Prefer a longer common path suffix, and then the order of `removed_rows`."""
    moves: list[Move] = []
    for component_count in range(_MAX_SUFFIX_COMPONENTS, -1, -1):
        paired_ids = {row.id for move in moves for row in move}
        candidates_by_key = defaultdict(list)
        for row in reversed(removed_rows):
            if row.id not in paired_ids:
                candidates_by_key[_get_match_key(row, component_count)].append(row)
        for row in new_rows:
            if row.id not in paired_ids and (candidates := candidates_by_key.get(_get_match_key(row, component_count))):
                moves.append((candidates.pop(), row))
    return moves


def _get_match_key(row: FileRow, component_count: int) -> tuple[object, ...]:
    """Return the digest and the last `component_count` path components of `row`."""
    return row.digest, *row.path.split("/")[::-1][:component_count]
