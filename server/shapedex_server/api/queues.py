"""Limit the number of concurrent requests, and reject those that would wait too long."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from shapedex.constants import MAX_CONCURRENT_UPLOADS, MAX_CONNECTIONS
from shapedex_server.api.bodies import BodyStore
from shapedex_server.api.errors import HttpError

MAX_ACTIVE_READS, MAX_WAITING_READS = MAX_CONNECTIONS, 256
MAX_ACTIVE_WRITES, MAX_WAITING_WRITES = MAX_CONCURRENT_UPLOADS, 16
# Each active request of any queue occupies one of Starlette's 40 threads.
MAX_ACTIVE_SLOW, MAX_WAITING_SLOW = 16, 256
MAX_BUFFERED_BODIES, MAX_BUFFERED_BYTES = 256, 1024**3
_WAIT_TIMEOUT_SECONDS = 30


class RequestQueue:
    """Not thread-safe: use it only from the event loop."""

    def __init__(self, max_active: int, max_waiting: int) -> None:
        self._semaphore = asyncio.Semaphore(max_active)
        self._capacity = max_active + max_waiting
        self.active_count = self.waiting_count = self.rejected_count = 0

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        """Raise a 429 error if the queue is full or the wait times out."""
        if self.active_count + self.waiting_count == self._capacity or not await self._acquire_semaphore():
            self.rejected_count += 1
            raise HttpError(429, "server_busy", "The server is busy. Retry in a second.", {"Retry-After": "1"})
        self.active_count += 1
        try:
            yield
        finally:
            self.active_count -= 1
            self._semaphore.release()

    async def _acquire_semaphore(self) -> bool:
        self.waiting_count += 1
        try:
            async with asyncio.timeout(_WAIT_TIMEOUT_SECONDS):
                return await self._semaphore.acquire()
        except TimeoutError:
            return False
        finally:
            self.waiting_count -= 1


class RequestQueues:
    """Each kind of work has a separate queue, so that it cannot block the others."""

    def __init__(self) -> None:
        self.reads = RequestQueue(MAX_ACTIVE_READS, MAX_WAITING_READS)
        self.writes = RequestQueue(MAX_ACTIVE_WRITES, MAX_WAITING_WRITES)
        # GET requests that wait for the model, for a class to train, or for a subprocess.
        self.slow = RequestQueue(MAX_ACTIVE_SLOW, MAX_WAITING_SLOW)
        self.bodies = BodyStore(MAX_BUFFERED_BODIES, MAX_BUFFERED_BYTES)
