"""Detect that a root has been renamed, remounted or copied."""

import hashlib
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from shapedex.catalog import files, mounts, roots
from shapedex.catalog.files import FileRow
from shapedex.catalog.paths import is_at_or_under, to_disk_path
from shapedex.catalog.roots import Root
from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError, NotFoundError
from shapedex.ingest.scan import SourceDirectory
from shapedex.io.sources import matches_stat_signature

# The number of a root's files whose relative paths vote for candidate destinations.
_PATH_SAMPLE_SIZE = 1000
_MAX_CANDIDATE_DESTINATIONS = 3
# The maximum number of files whose contents are compared, for each candidate.
_CONTENT_SAMPLE_SIZE = 20


def relocate_root(connection: Connection, new_paths: Collection[str], host: str | None) -> Path | None:
    """Move a local root that contains no models to the directory that contains over half of its files.

    Candidates are the ancestors of `new_paths`, the scanned paths that have no row. At most one root moves. Return its
    destination, or None.
    """
    all_roots = roots.list_roots(connection) if new_paths else []
    for root in all_roots:
        if not root.is_local or SourceDirectory(root.directory).has_models():
            continue
        source_exists = root.directory.is_dir() and not root.directory.is_symlink()
        # A backup must not replace an unmounted disk. It has equal contents, but different stat signatures.
        is_unmounted = any(is_at_or_under(root.path, path) for path in mounts.list_unmounted_paths(connection))
        for destination in _list_candidate_destinations(connection, root, new_paths):
            is_destination_root = any(other_root.directory == destination for other_root in all_roots)
            # If the source remains, only a root with no rows yet can be its destination. Otherwise the files moved.
            if source_exists and (not is_destination_root or files.has_files_under(connection, destination)):
                continue
            if _has_same_files(connection, root, destination, accept_copies=not is_unmounted):
                with connection.transaction():
                    roots.move_root(connection, root.directory, destination, host)
                    if source_exists:
                        roots.copy_settings(connection, destination, root.directory, host)
                return destination
    return None


def inherit_excludes(connection: Connection, new_paths: Collection[str], host: str | None) -> Path | None:
    """Copy a root's excludes and unit to an unindexed directory that contains over half of the root's files.

    Candidates are the ancestors of `new_paths`. At most one directory is updated. Return it, or None.
    """
    all_roots = roots.list_roots(connection) if new_paths else []
    excludes_by_directory = {root.directory: set(root.excludes) for root in all_roots}
    for root in all_roots:
        if not root.excludes:
            continue
        for destination in _list_candidate_destinations(connection, root, new_paths):
            if (
                not excludes_by_directory.get(destination, set()).issuperset(root.excludes)
                and not files.has_files_under(connection, destination)
                and _has_same_files(connection, root, destination, accept_copies=True)
            ):
                roots.copy_settings(connection, root.directory, destination, host)
                return destination
    return None


def check_destination(connection: Connection, source: Path, destination: Path) -> None:
    """Validate an explicit move. A `destination` that contains none of the files of `source` is probably a typo."""
    rows = files.list_files_under(connection, source).values()
    if not rows and not roots.is_root(connection, source):
        raise NotFoundError(f"The library has no root or files at {source}.")
    if source == destination or not destination.is_dir():
        raise InvalidRequestError(
            f"The destination ({destination}) must be a directory other than the source ({source})."
        )
    if rows and not any(os.path.lexists(_rebase_path(row.path, source, destination)) for row in rows):
        raise InvalidRequestError(
            f"None of the files of the source ({source}) is under the destination ({destination}). Nothing was changed."
        )


def _rebase_path(stored_path: str, source: Path, destination: Path) -> Path:
    return destination / to_disk_path(stored_path).relative_to(source)


def _list_candidate_destinations(connection: Connection, root: Root, new_paths: Collection[str]) -> list[Path]:
    """Rank directories by votes. Each of `new_paths` that ends in a relative path of `root` votes for its prefix."""
    suffixes_by_name = defaultdict(set)
    for path in files.list_files_under(connection, root.directory, limit=_PATH_SAMPLE_SIZE):
        suffixes_by_name[path.rpartition("/")[2]].add(path.removeprefix(root.path))
    vote_counts: Counter[str] = Counter()
    for path in new_paths:
        if suffixes := suffixes_by_name.get(path.rpartition("/")[2]):
            slash_indices = (index for index, character in enumerate(path) if index and character == "/")
            vote_counts.update(path[:index] for index in slash_indices if path[index:] in suffixes)
    ranking = vote_counts.most_common(_MAX_CANDIDATE_DESTINATIONS)
    return [to_disk_path(directory) for directory, _ in ranking if directory != root.path]


def _has_same_files(connection: Connection, root: Root, destination: Path, accept_copies: bool) -> bool:
    """Estimate whether over half of the files of `root` are under `destination`.

    Every file is compared by size. A sample of the matches is confirmed by stat signature or, with `accept_copies`, by
    digest.
    """
    rows = [row for row in files.list_files_under(connection, root.directory).values() if not row.archive]
    size_matches = []
    for row in rows:
        location = _rebase_path(row.path, root.directory, destination)
        with suppress(OSError):
            stat_result = location.stat()
            if stat_result.st_size == row.byte_count and stat.S_ISREG(stat_result.st_mode):
                size_matches.append((row, location, stat_result))
    sample = size_matches[:: len(size_matches) // _CONTENT_SAMPLE_SIZE + 1]
    confirmed_count = sum(
        matches_stat_signature(row.stat_signature, stat_result) or (accept_copies and _has_same_digest(row, location))
        for row, location, stat_result in sample
    )
    # (size matches / rows) × (confirmed / sampled) > 1/2, without dividing by zero.
    return 2 * len(size_matches) * confirmed_count > len(rows) * len(sample)


def _has_same_digest(row: FileRow, location: Path) -> bool:
    # An archive has no digest, and that of a glTF file includes its external buffers, so equal sizes suffice for both.
    if row.digest is None or (row.external_resources and row.format in ("gltf", "glb")):
        return True
    with suppress(OSError), location.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest() == row.digest
    return False
