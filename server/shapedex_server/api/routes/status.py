"""Routes that report the state of the library and the server."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from shapedex_server.api import models
from shapedex_server.api.metrics import Metrics
from shapedex_server.api.parameters import LibraryDependency

router = APIRouter()


@router.get("/api/roots", tags=["library"])
def list_roots(library: LibraryDependency) -> models.RootList:
    """The directories that the library indexes."""
    return models.RootList.model_validate({"roots": library.roots.list()})


@router.get("/api/activity", tags=["library"])
def list_activities(library: LibraryDependency) -> models.ActivityList:
    """The current stage of each running ingest. Its cost does not depend on the library's size."""
    return models.ActivityList.model_validate({"activities": library.list_activities()})


@router.get("/api/status", tags=["library"])
def get_status(library: LibraryDependency) -> models.Status:
    return models.Status.model_validate(library.status())


@router.get("/healthz", tags=["operation"])
def check_health(library: LibraryDependency) -> dict[str, str]:
    """Succeeds if the database is reachable."""
    library.database.check_connection()
    return {"status": "ok"}


@router.get("/metrics", tags=["operation"], response_class=PlainTextResponse)
async def get_metrics(request: Request) -> PlainTextResponse:
    """Metrics in Prometheus's text format. Responds even if the server is busy or the database is unavailable."""
    metrics: Metrics = request.app.state.metrics
    return PlainTextResponse(await metrics.render_text(), media_type="text/plain; version=0.0.4")
