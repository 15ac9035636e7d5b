"""`Library.distinct_pairs`: mark pairs of files as not duplicates."""

import builtins
from typing import TYPE_CHECKING, Any

from shapedex.managers.arguments import to_path
from shapedex.managers.resources import Manager
from shapedex.search.query import ShapeReference, is_shape_reference, to_shape_id
from shapedex.settings import PathArgument

if TYPE_CHECKING:
    from shapedex.duplicates.distinct_pairs import DistinctPair


class DistinctPairManager(Manager):
    def list(self) -> builtins.list[DistinctPair]:
        from shapedex.duplicates import distinct_pairs

        with self._resources.acquire_connection() as connection:
            return distinct_pairs.list_pairs(connection)

    def add(self, first: PathArgument | ShapeReference, second: PathArgument | ShapeReference) -> DistinctPair:
        """Mark two indexed files. A shape stands for its first file."""
        return self.add_by_file_ids(self._get_file_id(first), self._get_file_id(second))

    def add_by_file_ids(self, first_file_id: int, second_file_id: int) -> DistinctPair:
        from shapedex.duplicates import distinct_pairs

        with self._resources.acquire_connection() as connection:
            return distinct_pairs.add_pair(connection, first_file_id, second_file_id)

    def remove(self, pair_id: int) -> None:
        from shapedex.duplicates import distinct_pairs

        with self._resources.acquire_connection() as connection:
            distinct_pairs.delete_pair(connection, pair_id)

    def _get_file_id(self, value: Any) -> int:
        from shapedex.catalog import files, listing

        with self._resources.acquire_connection() as connection:
            path = listing.get_shape(connection, to_shape_id(value)).paths[0] if is_shape_reference(value) else value
            return files.get_indexed_file(connection, to_path(path)).id
