"""Run a function until SIGINT or SIGTERM, with a bounded shutdown time."""

import multiprocessing
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from shapedex import UnavailableError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Consequences of a shutdown: cancellation, a closed worker, or a database that received the same signal.
_SHUTDOWN_ERRORS = (SystemExit, UnavailableError)


def run_until_signal(
    target: Callable[[threading.Event], None],
    timeout_seconds: float,
    on_signal: Callable[[str], None] | None = None,
) -> None:
    """Run `target` in a thread. A signal sets its event, after which it has `timeout_seconds` to return.

    `on_signal` receives the signal's name. An exception from `target` is raised here. The thread may outlive this
    call, so the caller must finish with `exit_immediately`.
    """
    stop_event, errors = threading.Event(), list[BaseException]()
    # Receives a signal's name, or None when `target` returns. Unlike `Event.set`, `put` is safe in a signal handler.
    wakeups: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def run_target() -> None:
        # Threads and subprocesses inherit the mask, so a signal to the process group kills no subprocess that an
        # in-flight request needs.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            target(stop_event)
        except BaseException as error:  # noqa: BLE001 (raised again in the main thread)
            errors.append(error)
        wakeups.put(None)

    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, lambda signal_number, _: wakeups.put(signal.Signals(signal_number).name))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    thread = threading.Thread(target=run_target, daemon=True)
    thread.start()
    signal_name = wakeups.get()
    if signal_name and on_signal:
        on_signal(signal_name)
    stop_event.set()
    thread.join(timeout_seconds)
    for child in multiprocessing.active_children():
        child.kill()
    if errors and not (signal_name and isinstance(errors[0], _SHUTDOWN_ERRORS)):
        raise errors[0]


def call_when_set(event: threading.Event, callback: Callable[[], object]) -> None:
    """Call `callback` from a daemon thread once `event` is set."""
    threading.Thread(target=lambda: event.wait() and callback(), daemon=True).start()


def exit_immediately(status: int = 0) -> NoReturn:
    """Exit without joining threads. The database rolls back their open transactions."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
