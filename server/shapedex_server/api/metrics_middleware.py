"""Count, time and log every request."""

import time
from collections.abc import Sequence
from http import HTTPMethod, HTTPStatus
from ipaddress import ip_address

from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shapedex_server.api.metrics import Metrics
from shapedex_server.service.logs import log

# Unknown paths and methods share one label, so that clients cannot create unlimited time series.
_UNKNOWN_LABEL = "other"
_STANDARD_METHODS = frozenset(HTTPMethod)


class MetricsMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Sequence[BaseRoute]) -> None:
        self._app, self._metrics = app, metrics
        self._routes = [route for route in routes if isinstance(route, Route)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # The response to an unhandled exception is sent by an outer middleware.
        status_code = HTTPStatus.INTERNAL_SERVER_ERROR.value
        start_time = time.perf_counter()

        async def send_and_record_status(message: Message) -> None:
            nonlocal status_code
            if message["type"] == "http.response.start":
                status_code = message["status"]
            await send(message)

        try:
            return await self._app(scope, receive, send_and_record_status)
        finally:
            self._record_request(scope, status_code, time.perf_counter() - start_time)

    def _record_request(self, scope: Scope, status_code: int, duration_seconds: float) -> None:
        route = self._get_route_template(scope)
        method = scope["method"] if scope["method"] in _STANDARD_METHODS else _UNKNOWN_LABEL
        self._metrics.record_request(route, method, status_code, duration_seconds)
        # No client-supplied text is logged, since any of it may contain a secret.
        log(
            "request",
            f"{method} {route} {status_code}",
            method=method,
            route=route,
            status=status_code,
            duration_ms=round(duration_seconds * 1000, 2),
            client=_get_client_address(scope),
        )

    def _get_route_template(self, scope: Scope) -> str:
        if isinstance(route := scope.get("route"), Route):
            return route.path
        if scope["path"].startswith("/static/"):
            return "/static"
        # A request that middleware rejected never reached the router.
        return next((route.path for route in self._routes if route.path_regex.match(scope["path"])), _UNKNOWN_LABEL)


def _get_client_address(scope: Scope) -> str | None:
    """Return a valid IP address or None. uvicorn copies a loopback client's X-Forwarded-For without validation."""
    try:
        return str(ip_address(scope["client"][0].partition("%")[0])) if scope.get("client") else None
    except ValueError:
        return None
