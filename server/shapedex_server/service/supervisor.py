"""Run a server's indexer in a separate process, so that it never blocks a search, and restart it if it exits."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shapedex_server.service.logs import configure_logging, print_diagnostic

_NICENESS = 5
_POLL_INTERVAL_SECONDS = 0.1
_RESTART_DELAY_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 3
_KILL_TIMEOUT_SECONDS = _SHUTDOWN_TIMEOUT_SECONDS + 1

type IndexerTarget = Callable[[threading.Event], None]


@contextmanager
def supervise_indexer(target: IndexerTarget, stop_event: threading.Event) -> Iterator[None]:
    """Keep `target` running in a subprocess. It must be picklable, and return when the event that it receives is set.

    The subprocess is terminated as soon as `stop_event` is set, concurrently with the last requests.
    """
    thread = threading.Thread(target=_run_with_restarts, args=(target, stop_event))
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _run_with_restarts(target: IndexerTarget, stop_event: threading.Event) -> None:
    import multiprocessing

    while not stop_event.is_set():
        process = multiprocessing.get_context("spawn").Process(target=_run_indexer, args=[target])
        process.start()
        while process.is_alive() and not stop_event.wait(_POLL_INTERVAL_SECONDS):
            pass
        process.terminate()
        process.join(_KILL_TIMEOUT_SECONDS)
        process.kill()
        process.join()
        if not stop_event.wait(_RESTART_DELAY_SECONDS):
            message = f"The indexer exited unexpectedly with status {process.exitcode}, and is restarting."
            print_diagnostic(message, "error", level=logging.ERROR, status=process.exitcode)


def _run_indexer(target: IndexerTarget) -> None:
    """The entry point of the subprocess."""
    from shapedex_server.service.signals import exit_immediately, run_until_signal

    os.nice(_NICENESS)
    configure_logging()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        run_until_signal(target, _SHUTDOWN_TIMEOUT_SECONDS)
    except Exception as error:  # noqa: BLE001 (multiprocessing would print it as text, whatever the log format)
        sys.excepthook(type(error), error, error.__traceback__)
        exit_immediately(1)
    exit_immediately()


def _exit_with_parent() -> None:
    """Block until the parent has exited, even by SIGKILL, and then kill this process."""
    import multiprocessing

    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)
