"""The `symlink` table: symbolic links to models. The duplicate report never marks a target as redundant."""

from collections.abc import Mapping
from pathlib import Path

from shapedex.catalog.paths import AT_OR_UNDER, get_range_parameters
from shapedex.db.connection import Connection


def replace_symlinks(connection: Connection, directory: Path, targets_by_path: Mapping[str, str]) -> None:
    """Replace the symlink rows at or under `directory` with `targets_by_path`, whose items are stored paths."""
    connection.execute(
        f"""WITH scanned AS (SELECT * FROM unnest(%(paths)s::text[], %(targets)s::text[]) AS link (path, target)),
            deleted AS (DELETE FROM symlink WHERE {AT_OR_UNDER} AND path NOT IN (SELECT path FROM scanned))
            INSERT INTO symlink SELECT * FROM scanned
            ON CONFLICT (path) DO UPDATE SET target = excluded.target WHERE symlink.target <> excluded.target""",
        get_range_parameters(directory) | {"paths": list(targets_by_path), "targets": list(targets_by_path.values())},
    )
