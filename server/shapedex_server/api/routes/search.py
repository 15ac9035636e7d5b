"""Routes that search, and that describe the filters and explain scores."""

from typing import Annotated, TypedDict

from fastapi import APIRouter, Depends, File, Query, Request, UploadFile

from shapedex import FILTER_FIELDS, Filter, SearchResult, UnavailableError
from shapedex.constants import DEFAULT_LIMIT, FUSED_METHOD, MAX_LIMIT, MAX_TEXT_LENGTH, WOULD_BLOCK_CODE
from shapedex_server.api import models
from shapedex_server.api.parameters import FilterDependency, LibraryDependency, Method, ShapeId, read_uploads
from shapedex_server.api.queue_middleware import SlowRequestError

router = APIRouter(prefix="/api", tags=["search"])

_MAX_EXPLAINED_SHAPES = 1000
_JSON_TYPE_NAMES = {str: "string", int: "integer"}


class SearchOptions(TypedDict):
    """Keyword arguments of `Library.search`."""

    like: list[int]
    unlike: list[int]
    limit: int
    filter: Filter
    method: str
    diffusion: bool
    fold: bool
    same_size: bool


async def _parse_options(
    shape_filter: FilterDependency,
    like: Annotated[list[int], Query(default_factory=list, description="Ids of positive examples. Not returned.")],
    unlike: Annotated[list[int], Query(default_factory=list, description="Ids of negative examples. Not returned.")],
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT,
    method: Method = FUSED_METHOD,
    diffusion: Annotated[bool, Query(description="Re-rank along the neighbour graph.")] = True,
    fold: Annotated[bool, Query(description="Return one hit for each group of duplicates.")] = False,
    same_size: Annotated[bool, Query(description="Rank by shape and real size together. Not for text.")] = False,
) -> SearchOptions:
    return SearchOptions(
        like=like,
        unlike=unlike,
        limit=limit,
        filter=shape_filter,
        method=method,
        diffusion=diffusion,
        fold=fold,
        same_size=same_size,
    )


OptionsDependency = Annotated[SearchOptions, Depends(_parse_options)]


def _to_body(result: SearchResult) -> dict[str, object]:
    return {
        "results": result.hits,
        "understood_as": result.understood_as,
        "notes": [note.message for note in result.notes],
        "note_codes": [note.code for note in result.notes],
    }


@router.get("/search")
def search_by_text(
    request: Request,
    library: LibraryDependency,
    text: Annotated[str, Query(alias="q", max_length=MAX_TEXT_LENGTH, description="A class, a concept or free text.")],
    options: OptionsDependency,
) -> models.TextSearchResult:
    """The best matches for free text, or for a class or concept, which is trained on first use."""
    try:
        # As the positional `query`, a string that looks like a file name would be opened on the server.
        result = library.search(text=text, blocking=request.state.is_slow, **options)
    except UnavailableError as error:
        if error.code == WOULD_BLOCK_CODE:
            raise SlowRequestError from error
        raise
    return models.TextSearchResult.model_validate(_to_body(result))


@router.post("/search")
def search_by_examples(
    library: LibraryDependency,
    files: Annotated[list[UploadFile], File(alias="file", default_factory=list, description="Meshes and images.")],
    shape_ids: Annotated[list[int], Query(alias="id", default_factory=list, description="Ids of indexed shapes.")],
    options: OptionsDependency,
) -> models.SearchResult:
    """The shapes most similar to the uploads and the indexed shapes, best first."""
    result = library.search([*shape_ids, *read_uploads(files)], **options)
    return models.SearchResult.model_validate(_to_body(result))


@router.get("/shapes/{shape_id}/similar")
def search_by_id(library: LibraryDependency, shape_id: ShapeId, options: OptionsDependency) -> models.SearchResult:
    """The shapes most similar to an indexed shape, which is not returned."""
    return models.SearchResult.model_validate(_to_body(library.search(shape_id, **options)))


@router.get("/shapes/{shape_id}/likeness")
def explain_scores(
    library: LibraryDependency,
    shape_id: ShapeId,
    other_ids: Annotated[list[int], Query(alias="to", max_length=_MAX_EXPLAINED_SHAPES)],
) -> models.ScoreExplanationList:
    """Each descriptor's score, and its share of the similarity between this shape and each of `to`."""
    return models.ScoreExplanationList.model_validate({"likenesses": library.explain(shape_id, other_ids)})


@router.get("/filters")
async def list_filters() -> models.FilterList:
    """The filters that searches and `/api/shapes` accept as query parameters."""
    definitions = [vars(field) | {"type": _JSON_TYPE_NAMES[field.value_type]} for field in FILTER_FIELDS]
    return models.FilterList.model_validate({"filters": definitions})
