"""`Library.roots`: manage the directories that the library indexes."""

import builtins
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from shapedex.managers.arguments import to_list, to_path, to_paths
from shapedex.managers.resources import Manager
from shapedex.progress import Progress
from shapedex.settings import PathArgument

if TYPE_CHECKING:
    from shapedex.catalog.roots import Root
    from shapedex.ingest.report import IngestReport


class RootManager(Manager):
    def list(self) -> builtins.list[Root]:
        from shapedex.catalog.roots import probe_roots

        with self._resources.acquire_connection() as connection:
            return probe_roots(connection)

    def add(
        self,
        directory: PathArgument,
        *,
        excludes: str | Iterable[str] = (),
        unit: str | None = None,
        clear_excludes: bool = False,
    ) -> Path:
        """Add a root or change its settings, which the next scan applies. Return its real path."""
        from shapedex.ingest.roots import add_root

        with self._resources.use_database() as database:
            return add_root(database, to_path(directory), to_list(excludes), unit, clear_excludes)

    def register(
        self, paths: PathArgument | Iterable[PathArgument], *, excludes: str | Iterable[str] = ()
    ) -> builtins.list[Path]:
        """Record the roots and excludes that `Library.ingest` would, without scanning. Return the real paths."""
        from shapedex.ingest.roots import register_paths

        with self._resources.use_database() as database:
            return register_paths(database, to_paths(paths), to_list(excludes))

    def move(
        self,
        source: PathArgument,
        destination: PathArgument,
        *,
        workers: int | None = None,
        progress: Progress | None = None,
    ) -> IngestReport:
        """Record that a root has moved, and scan it at `destination`. Its files keep their ids."""
        from shapedex.ingest.runs import move_root

        with self._resources.use_database() as database:
            return move_root(database, to_path(source), to_path(destination), progress, workers)

    def remove(self, directory: PathArgument, *, progress: Progress | None = None) -> int:
        """Remove a root, and return the number of files that left the index. The disk is not modified."""
        from shapedex.ingest.removal import remove_root

        with self._resources.use_database() as database:
            return remove_root(database, to_path(directory), progress)
