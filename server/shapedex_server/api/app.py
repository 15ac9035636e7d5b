"""Assemble the application from its routes, middleware and error handlers."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import Depends, FastAPI

from shapedex import Library, ShapedexError
from shapedex_server.api.access import Authenticator
from shapedex_server.api.access_middleware import AccessMiddleware, requires_authentication
from shapedex_server.api.errors import ERROR_RESPONSES, add_error_handlers
from shapedex_server.api.metrics import Metrics
from shapedex_server.api.metrics_middleware import MetricsMiddleware
from shapedex_server.api.queue_middleware import QueueMiddleware
from shapedex_server.api.queues import RequestQueues
from shapedex_server.api.routes import classes, concepts, duplicates, generators, search, session, shapes, status
from shapedex_server.api.strictness import reject_ignored_parameters
from shapedex_server.web.pages import add_pages

_ROUTERS = [module.router for module in (search, shapes, status, classes, generators, concepts, duplicates, session)]


def create_app(library: Library, authenticator: Authenticator | None = None, warm: bool = False) -> FastAPI:
    """Return the ASGI application.

    Args:
        library: The library to serve. The caller closes it.
        authenticator: The default has no tokens, and accepts only the OS user that `PeerUidProtocol` identifies.
        warm: Load the numerical code in the background at start-up, instead of on the first upload.
    """
    authenticator = authenticator or Authenticator()
    queues = RequestQueues()
    metrics = Metrics(library.settings, queues)

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        if warm:
            threading.Thread(target=_warm_up, args=[library], daemon=True).start()
        try:
            yield
        finally:
            metrics.close()

    app = FastAPI(
        title="Shapedex",
        version=version("shapedex"),
        lifespan=manage_lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=ERROR_RESPONSES,
    )
    app.state.library, app.state.authenticator, app.state.metrics = library, authenticator, metrics
    for router in _ROUTERS:
        app.include_router(router, dependencies=[Depends(reject_ignored_parameters)])
    add_pages(app)
    add_error_handlers(app)
    app.add_middleware(QueueMiddleware, queues=queues)
    app.add_middleware(AccessMiddleware, authenticator=authenticator)
    routes = [route for router in (*_ROUTERS, app.router) for route in router.routes]
    app.add_middleware(MetricsMiddleware, metrics=metrics, routes=routes)
    _declare_security(app, is_token_optional=authenticator.trusts_owner)
    return app


def _declare_security(app: FastAPI, is_token_optional: bool) -> None:
    """Add the bearer scheme to the cached OpenAPI document. FastAPI cannot infer it from middleware."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path in filter(requires_authentication, document["paths"]):
        for operation in document["paths"][path].values():
            # In OpenAPI, an empty requirement makes the token optional.
            operation["security"] = [{"token": []}, {}] if is_token_optional else [{"token": []}]


def _warm_up(library: Library) -> None:
    # The library can be closed before this completes.
    with suppress(ShapedexError):
        library.warm_up(uploads_only=True)
