"""Parameters and dependencies that several routers share.

The dependencies are coroutines, which FastAPI runs without a thread switch.
"""

from collections.abc import Awaitable, Callable, Iterable
from inspect import Parameter, Signature
from pathlib import PurePosixPath
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request, UploadFile

from shapedex import FILTER_FIELDS, Filter, FilterField, Library, Upload
from shapedex.constants import EMBEDDING_METHOD, FUSED_METHOD, MAX_SAMPLES
from shapedex_server.api.access_middleware import require_admin

# The maximum of PostgreSQL's bigint.
MAX_BIGINT = 2**63 - 1
# For GET routes that run a generator script. `AccessMiddleware` covers the other methods.
ADMIN_ONLY = [Depends(require_admin)]


def read_uploads(files: Iterable[UploadFile]) -> list[Upload]:
    """An `Upload` is parsed in a subprocess, and its name is never opened as a path."""
    return [Upload(file.filename or "", file.file.read()) for file in files]


async def _get_library(request: Request) -> Library:
    library: Library = request.app.state.library
    return library


def to_pure_path(directory: str | None) -> PurePosixPath | None:
    """The library never resolves a pure path, so a client's text cannot make the server access its file system."""
    return PurePosixPath(directory) if directory else None


def _create_filter_dependency() -> Callable[..., Awaitable[Filter]]:
    """Return a dependency that has one optional query parameter for each field of `Filter`."""

    async def build_filter(**values: Any) -> Filter:
        if directory := values.get("folder"):
            values["folder"] = to_pure_path(directory)
        return Filter(**values)

    build_filter.__signature__ = Signature(list(map(_declare_query_parameter, FILTER_FIELDS)))  # type: ignore[attr-defined]
    return build_filter


def _declare_query_parameter(field: FilterField) -> Parameter:
    # The choices are not an enum, since `Filter` also accepts other spellings of them.
    description = f"{field.description} One of {', '.join(field.choices)}." if field.choices else field.description
    query = Query(None, description=description, examples=[field.value_type(field.example)])
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=query, annotation=field.value_type | None)


LibraryDependency = Annotated[Library, Depends(_get_library)]
FilterDependency = Annotated[Filter, Depends(_create_filter_dependency())]
ShapeId = Annotated[int, Path(ge=0, le=MAX_BIGINT)]
SampleCount = Annotated[int, Query(ge=1, le=MAX_SAMPLES)]
Method = Annotated[
    str,
    Query(
        description=f"The name of a descriptor, or `{FUSED_METHOD}` to fuse them all.",
        examples=[FUSED_METHOD, EMBEDDING_METHOD],
    ),
]
