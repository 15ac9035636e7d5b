"""Start-up and shutdown of a command that runs until it receives a signal."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from shapedex_server.service.logs import log, log_start, log_stop
from shapedex_server.settings import should_stop_database

if TYPE_CHECKING:
    from shapedex import Library

# Docker's default stop timeout is 10 seconds. The remainder is for stopping the embedded database.
_SHUTDOWN_TIMEOUT_SECONDS = 6.5
# A server that is still starting misses the first stop request.
_MAX_STOP_ATTEMPTS = 3


def run_service(
    command: str, library: Library, target: Callable[[threading.Event], None], *, always_stop_database: bool = False
) -> NoReturn:
    """Run `target` until SIGINT or SIGTERM sets its event, then close `library` and exit the process.

    The embedded database is stopped too if `always_stop_database` or SHAPEDEX_STOP_DATABASE is set.
    """
    from shapedex_server.service.signals import exit_immediately, run_until_signal

    stops_database = (should_stop_database() or always_stop_database) and library.database.is_embedded

    def run_target(stop_event: threading.Event) -> None:
        # The signal handlers are installed by now, so a signal that follows this event causes a clean shutdown.
        log_start(command)
        target(stop_event)

    def log_signal(signal_name: str) -> None:
        log("stopping", f"{command} is stopping", command=command, signal=signal_name)

    try:
        run_until_signal(run_target, _SHUTDOWN_TIMEOUT_SECONDS, log_signal)
    finally:
        # Threads may still be running, and cannot restart the embedded database through a closed library.
        library.close()
        if stops_database:
            _stop_embedded_database(library)
        log_stop(command)
    exit_immediately()


def _stop_embedded_database(library: Library) -> None:
    for _ in range(_MAX_STOP_ATTEMPTS):
        if not library.database.stop(only_if_owned=True):
            return
        log("notice", "The embedded database has stopped.")
