"""`Library.shapes`: read the indexed shapes."""

import builtins
from copy import replace
from typing import TYPE_CHECKING

from shapedex.catalog.filters import Filter
from shapedex.managers.arguments import check_non_negative, to_filter
from shapedex.managers.resources import Manager
from shapedex.search.query import ShapeReference, to_shape_id
from shapedex.units import get_millimetres_per_unit

if TYPE_CHECKING:
    from shapedex.catalog.listing import Shape, ShapeDetails
    from shapedex.geometry.mesh import Mesh


class ShapeManager(Manager):
    def list(self, *, filter: Filter | None = None, after: int = 0, limit: int | None = None) -> builtins.list[Shape]:
        """Return up to `limit` shapes whose id is greater than `after`, in order of id."""
        from shapedex.catalog import listing

        check_non_negative(after=after, limit=limit)
        with self._resources.acquire_connection() as connection:
            return listing.list_shapes(connection, after, limit, to_filter(filter))

    def get(self, shape: ShapeReference) -> ShapeDetails:
        from shapedex.catalog import listing

        with self._resources.acquire_connection() as connection:
            return listing.get_shape(connection, to_shape_id(shape))

    def get_thumbnail(self, shape: ShapeReference) -> bytes:
        """Return a PNG image."""
        from shapedex.catalog import listing

        with self._resources.acquire_connection() as connection:
            return listing.get_thumbnail(connection, to_shape_id(shape))

    def get_mesh(self, shape: ShapeReference, *, reduced: bool = False) -> Mesh:
        """Return the geometry in its file's pose, in millimetres.

        `reduced` simplifies a huge mesh, and turns points into discs.
        """
        from shapedex.catalog import listing
        from shapedex.geometry.mesh import Mesh

        get_bytes = listing.get_surface_bytes if reduced else listing.get_mesh_bytes
        with self._resources.acquire_connection() as connection:
            mesh = Mesh.from_bytes(get_bytes(connection, shape_id := to_shape_id(shape)))
            scale = get_millimetres_per_unit(listing.get_coordinate_unit(connection, shape_id))
        return replace(mesh, vertices=mesh.vertices * scale)
