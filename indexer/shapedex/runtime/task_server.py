"""The main loop of a `ProcessPool` subprocess."""

import os
import resource
import signal
import threading
from multiprocessing.connection import Connection
from typing import NoReturn

from shapedex.errors import ShapedexError
from shapedex.runtime.process_pool import TASK_MEMORY_BYTES, TaskFailedError

_MAX_MESSAGE_LENGTH = 300


def serve_tasks(pipe_descriptor: int, niceness: int) -> NoReturn:
    """Answer each `(function, arguments)` on the pipe with `(result, error)`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _lower_limit(resource.RLIMIT_DATA, TASK_MEMORY_BYTES)
    _lower_limit(resource.RLIMIT_CORE, 0)
    os.nice(niceness)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pipe = Connection(pipe_descriptor)
    while True:
        try:
            function, arguments = pipe.recv()
            pipe.send((function(*arguments), None))
        except ShapedexError as error:
            pipe.send((None, error))
        except MemoryError:
            cause = f"it needs more than {TASK_MEMORY_BYTES // 1024**3} GiB of memory, the limit"
            pipe.send((None, TaskFailedError(cause)))
        except OSError as error:
            cause = f"the operating system reported an error while it was processed: {error.strerror or error}"
            pipe.send((None, TaskFailedError(cause[:_MAX_MESSAGE_LENGTH])))
        except Exception as error:  # noqa: BLE001 (reported with the file, so that other files continue)
            pipe.send((None, TaskFailedError(f"unexpected {error!r}"[:_MAX_MESSAGE_LENGTH])))
        # Release the memory while idle.
        arguments = ()


def _lower_limit(resource_id: int, limit: int) -> None:
    current_limit = resource.getrlimit(resource_id)[0]
    new_limit = limit if current_limit == resource.RLIM_INFINITY else min(limit, current_limit)
    resource.setrlimit(resource_id, (new_limit, new_limit))


def _exit_with_parent() -> None:
    """The parent never writes to stdin, so the read returns when the parent has exited, even by SIGKILL."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGKILL)
