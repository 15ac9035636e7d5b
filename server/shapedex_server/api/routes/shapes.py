"""Routes that list indexed shapes and return their geometry."""

from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Query, Response

from shapedex import ExportFormat
from shapedex.constants import DEFAULT_PAGE_SIZE
from shapedex_server.api import models
from shapedex_server.api.parameters import MAX_BIGINT, FilterDependency, LibraryDependency, ShapeId
from shapedex_server.api.responses import DEFAULT_MESH_FORMAT, MeshResponse, PngResponse

router = APIRouter(prefix="/api/shapes", tags=["library"])

_MAX_PAGE_SIZE = 1000
_THUMBNAIL_HEADERS = {"Cache-Control": "private, max-age=60"}


@router.get("")
def list_shapes(
    library: LibraryDependency,
    shape_filter: FilterDependency,
    limit: Annotated[int, Query(ge=1, le=_MAX_PAGE_SIZE)] = DEFAULT_PAGE_SIZE,
    after: Annotated[int, Query(ge=0, le=MAX_BIGINT, description="The `next` of the previous page.")] = 0,
) -> models.ShapePage:
    """One page of shapes, in order of id."""
    # The extra shape shows whether there is a next page.
    shapes = library.shapes.list(filter=shape_filter, after=after, limit=limit + 1)
    next_cursor = shapes[limit - 1].id if len(shapes) > limit else None
    return models.ShapePage.model_validate({"results": shapes[:limit], "next": next_cursor})


@router.get("/{shape_id}")
def get_shape(library: LibraryDependency, shape_id: ShapeId) -> models.ShapeDetails:
    return models.ShapeDetails.model_validate(library.shapes.get(shape_id))


@router.get("/{shape_id}/thumbnail", response_class=PngResponse)
def get_thumbnail(library: LibraryDependency, shape_id: ShapeId) -> Response:
    return PngResponse(library.shapes.get_thumbnail(shape_id), headers=_THUMBNAIL_HEADERS)


@router.get("/{shape_id}/mesh", response_class=MeshResponse)
def get_mesh(
    library: LibraryDependency,
    shape_id: ShapeId,
    file_format: Annotated[ExportFormat, Query(alias="format")] = DEFAULT_MESH_FORMAT,
    reduced: Annotated[bool, Query(description="For display: simplify a huge mesh, and turn points to discs.")] = False,
) -> Response:
    """The stored geometry as a binary file, in the pose of its source file, in millimetres."""
    stem = PurePosixPath(library.shapes.get(shape_id).paths[0]).stem
    return MeshResponse(library.shapes.get_mesh(shape_id, reduced=reduced), stem, file_format)
