"""Subprocesses with limits on time and memory. A task that raises, crashes or times out affects no other task.

`multiprocessing` is not used to start them, since it would import the caller's `__main__` module again.
"""

import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from shapedex.errors import LibraryClosedError, ParseError
from shapedex.settings import build_child_environment

TASK_TIMEOUT_SECONDS = 600
TASK_MEMORY_BYTES = 8 * 1024**3
# A process that is killed externally is no evidence against its task, which is retried.
_MAX_ATTEMPTS = 8
_EXTERNAL_EXIT_CODES = (None, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT)
_BACKGROUND_NICENESS = 10
# There is one process for each core, so their libraries need no threads.
_CHILD_VARIABLES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
_CHILD_PROGRAM = """import sys
sys.path[:] = sys.argv[3:]
from shapedex.runtime.task_server import serve_tasks
serve_tasks(int(sys.argv[1]), int(sys.argv[2]))"""


class TaskFailedError(ParseError):
    """The task raised, crashed or exceeded a limit, possibly for a transient reason. The message names no file."""


class TaskKilledError(TaskFailedError):
    """The task's process was killed on every attempt."""


class ProcessPool:
    """Runs up to `size` calls concurrently. Each process starts with its first task, and is reused."""

    def __init__(self, size: int, is_background: bool = True) -> None:
        self.size = size
        self._children = [_ChildProcess(_BACKGROUND_NICENESS * is_background) for _ in range(size)]
        self._idle_children: queue.LifoQueue[_ChildProcess] = queue.LifoQueue()
        for child in self._children:
            self._idle_children.put(child)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for child in self._children:
            child.close()

    def call[Result](
        self, function: Callable[..., Result], *arguments: Any, timeout_seconds: float = TASK_TIMEOUT_SECONDS
    ) -> Result:
        """Return `function(*arguments)`. A `ShapedexError` propagates, and any other becomes a `TaskFailedError`."""
        child = self._idle_children.get()
        try:
            for _ in range(_MAX_ATTEMPTS):
                if response := child.run_task(function, arguments, timeout_seconds):
                    result: Result
                    result, error = response
                    if error:
                        raise error
                    return result
            raise TaskKilledError(f"its process was killed {_MAX_ATTEMPTS} times; the machine may be out of memory")
        finally:
            self._idle_children.put(child)


class _ChildProcess:
    def __init__(self, niceness: int) -> None:
        self._niceness, self._is_closed = niceness, False
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._kill_process()

    def run_task(self, function: Callable[..., Any], arguments: tuple[Any, ...], timeout_seconds: float) -> Any:
        """Return `(result, error)`, or None if the process was killed externally."""
        self._ensure_process()
        try:
            self._pipe.send((function, arguments))
            if self._pipe.poll(timeout_seconds):
                return self._pipe.recv()
        except EOFError, OSError:
            if (exit_code := self._kill_process(grace_seconds=1)) in _EXTERNAL_EXIT_CODES:
                return None
            return None, TaskFailedError(f"its subprocess crashed (exit code {exit_code})")
        except BaseException:
            # After a KeyboardInterrupt, the next task would receive this task's response.
            self._kill_process()
            raise
        self._kill_process()
        return None, TaskFailedError(f"it took more than {timeout_seconds:g} seconds, the limit")

    def _ensure_process(self) -> None:
        # Most commands start no process, and this import takes 7 ms.
        from multiprocessing.connection import Pipe

        with self._lock:
            if self._is_closed:
                raise LibraryClosedError
            if self._process:
                return
            self._pipe, child_pipe = Pipe()
            with child_pipe:
                arguments = map(str, (child_pipe.fileno(), self._niceness, *sys.path))
                # Native readers print, and stdout may be carrying JSON. The child exits when its stdin closes.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _CHILD_PROGRAM, *arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[child_pipe.fileno()],
                    env=build_child_environment(_CHILD_VARIABLES),
                )

    def _kill_process(self, grace_seconds: float = 0) -> int | None:
        """Return the exit code, or None if there was no process."""
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return None
        with process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace_seconds)
            process.kill()
        return process.returncode
