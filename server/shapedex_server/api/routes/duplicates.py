"""Routes that report duplicates, compare shapes, and mark pairs of files as not duplicates."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel

from shapedex import Relation
from shapedex_server.api import models
from shapedex_server.api.parameters import MAX_BIGINT, LibraryDependency, ShapeId, to_pure_path
from shapedex_server.api.queue_middleware import require_slow_queue
from shapedex_server.api.responses import DownloadResponse, PngResponse

router = APIRouter(prefix="/api", tags=["duplicates"])


class AddDistinctPairRequest(BaseModel):
    file_ids: tuple[int, int]


@router.get("/duplicates")
def list_duplicates(
    library: LibraryDependency,
    relations: Annotated[list[Relation], Query(alias="relation", default_factory=list)],
    prefer: Annotated[list[str], Query(default_factory=list, description="Keep the files in these directories.")],
    folder: Annotated[str | None, Query(description="Only groups that have a file in this directory.")] = None,
    limit: Annotated[int | None, Query(ge=1, le=MAX_BIGINT, description="The number of groups. Default: all.")] = None,
    offset: Annotated[int, Query(ge=0, le=MAX_BIGINT)] = 0,
) -> models.DuplicateReport:
    """Groups of files that contain the same shape, in descending order of wasted bytes."""
    report = library.duplicates(
        relations=relations, folder=to_pure_path(folder), prefer=map(PurePosixPath, prefer), limit=limit, offset=offset
    )
    return models.DuplicateReport.model_validate(report)


@router.get("/not-duplicates")
def list_distinct_pairs(library: LibraryDependency) -> models.DistinctPairList:
    return models.DistinctPairList.model_validate({"pairs": library.distinct_pairs.list()})


@router.post("/not-duplicates")
def add_distinct_pair(library: LibraryDependency, body: AddDistinctPairRequest) -> models.DistinctPair:
    """Mark two files as not duplicates, so that neither the report nor `fold` groups them."""
    return models.DistinctPair.model_validate(library.distinct_pairs.add_by_file_ids(*body.file_ids))


@router.delete("/not-duplicates/{pair_id}", status_code=204, response_class=Response)
def remove_distinct_pair(library: LibraryDependency, pair_id: int) -> None:
    library.distinct_pairs.remove(pair_id)


@router.get("/shapes/{shape_id}/compare/{other_id}", dependencies=[Depends(require_slow_queue)])
def compare_shapes(library: LibraryDependency, shape_id: ShapeId, other_id: ShapeId) -> models.Comparison:
    """Align two shapes, classify how `other_id` relates to `shape_id`, and list where it adds or removes material."""
    return models.Comparison.model_validate(library.compare(shape_id, other_id, isolated=True))


@router.get(
    "/shapes/{shape_id}/compare/{other_id}/picture",
    dependencies=[Depends(require_slow_queue)],
    response_class=PngResponse,
)
def get_comparison_picture(library: LibraryDependency, shape_id: ShapeId, other_id: ShapeId) -> Response:
    """A picture of the material that `other_id` adds to `shape_id` in blue, and removes in orange."""
    return PngResponse(library.render_comparison(shape_id, other_id, ["png"], isolated=True).files["png"])


@router.get(
    "/shapes/{shape_id}/compare/{other_id}/mesh",
    dependencies=[Depends(require_slow_queue)],
    response_class=DownloadResponse,
)
def get_comparison_mesh(
    library: LibraryDependency,
    shape_id: ShapeId,
    other_id: ShapeId,
    file_format: Annotated[Literal["ply", "glb"], Query(alias="format")] = "ply",
) -> Response:
    """The picture's coloured mesh, in the frame of `shape_id`. A PLY is in millimetres, and a GLB in metres."""
    content = library.render_comparison(shape_id, other_id, [file_format], isolated=True).files[file_format]
    return DownloadResponse(content, f"differences-{shape_id}-{other_id}.{file_format}")
