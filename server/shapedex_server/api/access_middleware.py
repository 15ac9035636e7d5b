"""Check each request's origin and role before its body is read."""

import asyncio

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shapedex_server.api.access import Authenticator
from shapedex_server.api.errors import HttpError

READ_METHODS = ("GET", "HEAD")
METRICS_PATH, SEARCH_PATH, _SESSION_PATH = "/metrics", "/api/search", "/api/session"
# Release 0.2.0 stored the raw token in this cookie, which browsers would keep sending to every port of the host.
_LEGACY_TOKEN_COOKIE = "shapedex_token"
_TOKEN_REQUIRED_MESSAGE = (
    "This request needs a valid token. Run `shapedex tokens` as the server's OS user, "
    "then send one as `Authorization: Bearer TOKEN`, or sign in on the page."
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessMiddleware:
    """Stores the client's role in `request.state.role`, and adds the security headers to each response."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app, self._authenticator = app, authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, has_response_started = Request(scope), False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_response_started
            if message["type"] == "http.response.start":
                has_response_started = True
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                if _LEGACY_TOKEN_COOKIE in request.cookies:
                    headers.append("Set-Cookie", f"{_LEGACY_TOKEN_COOKIE}=; Max-Age=0; Path=/api")
            await send(message)

        try:
            _check_origin(request)
            self._authorize_request(request)
            await self._app(scope, receive, send_with_headers)
        except HttpError as error:
            await error.to_response()(scope, receive, send_with_headers)
        except asyncio.CancelledError:
            # uvicorn cancels the requests that exceed its shutdown timeout, and would log each as an exception.
            if not has_response_started:
                response = HttpError(503, "server_stopping", "The server is stopping.").to_response()
                await response(scope, receive, send_with_headers)
        return None

    def _authorize_request(self, request: Request) -> None:
        path = request.scope["path"]
        request.state.role = self._authenticator.get_role(request)
        if not requires_authentication(path):
            return
        if request.state.role is None:
            raise HttpError(401, "token_required", _TOKEN_REQUIRED_MESSAGE, {"WWW-Authenticate": "Bearer"})
        if request.method not in READ_METHODS and path != SEARCH_PATH:
            require_admin(request)


def requires_authentication(path: str) -> bool:
    return _is_api_path(path) and path != _SESSION_PATH


def require_admin(request: Request) -> None:
    if request.state.role != "admin":
        raise HttpError(403, "admin_required", "Running scripts and modifying the library need the admin token.")


def _is_api_path(path: str) -> bool:
    return path == METRICS_PATH or path.startswith("/api/")


def _check_origin(request: Request) -> None:
    """Reject cross-site requests, which would act with the browser's cookie or OS user."""
    host = request.headers.get("host", "")
    is_cross_origin = request.headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}")
    is_from_other_site = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    # A link on another site may open the page, but may not call the API.
    if is_cross_origin or (is_from_other_site and _is_api_path(request.scope["path"])):
        raise HttpError(403, "cross_site_request", "Cross-site requests are not allowed.")
