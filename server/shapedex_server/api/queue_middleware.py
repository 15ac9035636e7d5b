"""Queue each API request. It holds a slot only while the server works, and never while the client sends or reads."""

from contextlib import AsyncExitStack

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shapedex_server.api.access_middleware import METRICS_PATH, READ_METHODS, SEARCH_PATH, requires_authentication
from shapedex_server.api.bodies import BodyStore
from shapedex_server.api.queues import RequestQueue, RequestQueues

MAX_UPLOAD_BYTES = 256 * 1024**2
MAX_JSON_BYTES = 2 * 1024**2
_MAX_ANONYMOUS_BODIES = 64
# A multipart body without parts is one delimiter line, whose boundary has at most 70 characters (RFC 2046).
_MAX_EMPTY_FORM_BYTES = 78


class SlowRequestError(Exception):
    """Raised by a GET route before it has any effect, to be run again from the slow queue."""


def require_slow_queue(request: Request) -> None:
    if not request.state.is_slow:
        raise SlowRequestError


class QueueMiddleware:
    """Sets `request.state.is_slow`. `AccessMiddleware` must enclose it, to send the `HttpError`s that it raises."""

    def __init__(self, app: ASGIApp, queues: RequestQueues) -> None:
        self._app, self._queues = app, queues
        # A client without a token must not be able to evict the bodies of the others.
        self._anonymous_bodies = BodyStore(_MAX_ANONYMOUS_BODIES, 4 * MAX_JSON_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif scope["method"] not in READ_METHODS:
            await self._dispatch_with_body(Request(scope, receive), send)
        # Metrics matter most when the queues are full.
        elif scope["path"] == METRICS_PATH or not requires_authentication(scope["path"]):
            await self._app(scope, receive, send)
        else:
            try:
                await self._run_in_queue(self._queues.reads, scope, receive, send)
            except SlowRequestError:
                await self._run_in_queue(self._queues.slow, scope, receive, send)

    async def _dispatch_with_body(self, request: Request, send: Send) -> None:
        scope = request.scope
        if not requires_authentication(scope["path"]):
            async with self._anonymous_bodies.buffer_body(request, MAX_JSON_BYTES) as body:
                return await self._app(scope, await body.replay(request.receive), send)
        is_upload = request.headers.get("content-type", "").startswith("multipart/form-data")
        async with self._queues.bodies.buffer_body(request, MAX_UPLOAD_BYTES if is_upload else MAX_JSON_BYTES) as body:
            is_search_by_id = scope["path"] == SEARCH_PATH and body.byte_count <= _MAX_EMPTY_FORM_BYTES
            queue = self._queues.reads if is_search_by_id else self._queues.writes
            return await self._run_in_queue(queue, scope, await body.replay(request.receive), send)

    async def _run_in_queue(self, queue: RequestQueue, scope: Scope, receive: Receive, send: Send) -> None:
        Request(scope).state.is_slow = queue is self._queues.slow
        async with AsyncExitStack() as slot:
            await slot.enter_async_context(queue.acquire_slot())

            async def release_slot_and_send(message: Message) -> None:
                # No route streams, so its work is done. `send` blocks while the client does not read.
                await slot.aclose()
                await send(message)

            await self._app(scope, receive, release_slot_and_send)
