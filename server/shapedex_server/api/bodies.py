"""Receive a request's whole body before it is queued, so that a slow client holds no slot."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from tempfile import SpooledTemporaryFile

from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive

from shapedex_server.api.errors import HttpError

IDLE_TIMEOUT_SECONDS, TOTAL_TIMEOUT_SECONDS = 30, 600
# A larger body is stored in a temporary file.
_MAX_MEMORY_BYTES = 256 * 1024
_READ_CHUNK_BYTES = 1024**2


class BufferedBody:
    def __init__(self) -> None:
        # `UploadFile` does its disk I/O in a thread.
        self.file = UploadFile(SpooledTemporaryFile(_MAX_MEMORY_BYTES))  # type: ignore[arg-type]  # noqa: SIM115
        self.byte_count = 0

    async def replay(self, receive: Receive) -> Receive:
        """Return an ASGI `receive` that gives the body from its start, and then defers to `receive`."""
        await self.file.seek(0)
        has_more = True

        async def receive_buffered() -> Message:
            nonlocal has_more
            if not has_more:
                return await receive()
            chunk = await self.file.read(_READ_CHUNK_BYTES)
            has_more = len(chunk) == _READ_CHUNK_BYTES
            return {"type": "http.request", "body": chunk, "more_body": has_more}

        return receive_buffered


class BodyStore:
    """Bounds the number and the total size of buffered bodies. Not thread-safe: use it only from the event loop.

    At a limit, the oldest incomplete body is evicted. Rejecting the newest would let stalled clients block all others.
    """

    def __init__(self, max_count: int, max_total_bytes: int) -> None:
        self._max_count, self._max_total_bytes = max_count, max_total_bytes
        self._bodies: set[BufferedBody] = set()
        # The incomplete bodies, oldest first.
        self._timeouts: dict[BufferedBody, asyncio.Timeout] = {}
        self.total_bytes = 0

    @property
    def incomplete_count(self) -> int:
        return len(self._timeouts)

    @asynccontextmanager
    async def buffer_body(self, request: Request, max_bytes: int) -> AsyncIterator[BufferedBody]:
        """Raises `HttpError` if the body exceeds `max_bytes`, times out or is evicted."""
        _check_body_size(int(request.headers.get("content-length", 0)), max_bytes)
        self._bodies.add(body := BufferedBody())
        try:
            await self._receive_body(request, body, max_bytes)
            yield body
        finally:
            self._remove_body(body)
            # Closing repeats a write that has failed.
            with suppress(OSError):
                await body.file.close()

    async def _receive_body(self, request: Request, body: BufferedBody, max_bytes: int) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + TOTAL_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS) as timeout:
                self._timeouts[body] = timeout
                self._evict_bodies()
                async for chunk in request.stream():
                    _check_body_size(body.byte_count + len(chunk), max_bytes)
                    if body not in self._bodies or timeout.expired():
                        raise TimeoutError
                    timeout.reschedule(min(loop.time() + IDLE_TIMEOUT_SECONDS, deadline))
                    body.byte_count += len(chunk)
                    self.total_bytes += len(chunk)
                    self._evict_bodies()
                    await body.file.write(chunk)
        except TimeoutError:
            raise _build_timeout_error() if body in self._bodies else _build_eviction_error() from None
        except ClientDisconnect:
            raise HttpError(400, "malformed_body", "The client disconnected before the end of the body.") from None
        except OSError as error:
            detail = f"The request body cannot be written to the server's temporary directory: {error.strerror}."
            raise HttpError(503, "unavailable", detail) from error
        finally:
            self._timeouts.pop(body, None)
        if body not in self._bodies:
            raise _build_eviction_error()

    def _evict_bodies(self) -> None:
        while self._timeouts and (len(self._bodies) > self._max_count or self.total_bytes > self._max_total_bytes):
            body = next(iter(self._timeouts))
            self._remove_body(body)
            if not (timeout := self._timeouts.pop(body)).expired():
                timeout.reschedule(0)

    def _remove_body(self, body: BufferedBody) -> None:
        if body in self._bodies:
            self._bodies.remove(body)
            self.total_bytes -= body.byte_count


def _check_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HttpError(413, "body_too_large", f"The request body exceeds the limit of {max_bytes:,} bytes.")


def _build_timeout_error() -> HttpError:
    detail = (
        f"The request body must arrive within {TOTAL_TIMEOUT_SECONDS} seconds, "
        f"with no pause longer than {IDLE_TIMEOUT_SECONDS} seconds."
    )
    return HttpError(408, "request_timeout", detail, {"Connection": "close"})


def _build_eviction_error() -> HttpError:
    detail = "The server's buffer for request bodies is full, and this was the oldest incomplete one. Retry it."
    return HttpError(429, "server_busy", detail, {"Connection": "close", "Retry-After": "1"})
