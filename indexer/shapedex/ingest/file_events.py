"""Receive file system events, and detect files that are still being written."""

import fcntl
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path

import watchfiles

from shapedex.io.archives.file_names import RESOURCE_FORMATS as RESOURCE_FORMATS
from shapedex.io.archives.file_names import is_model_file
from shapedex.io.formats import get_format_name
from shapedex.progress import Note, Progress

# A file is read once it has been unmodified for this long.
DEBOUNCE_SECONDS = 0.8
# Some network file systems report every file as open for writing, so only recently modified files are checked.
_MAX_OPEN_FILE_AGE_SECONDS = 120
_TRANSIENT_RETRY_SECONDS, _PERSISTENT_RETRY_SECONDS = 2, 600


def listen_for_changes(
    watched_path: Path, on_change: Callable[[Path], None], stop_event: threading.Event, progress: Progress
) -> None:
    """Return when `stop_event` is set. Events are lost while a watch is down, so `watched_path` is then reported."""
    has_warned = False
    while not stop_event.is_set():
        try:
            _watch_until_replaced(watched_path, on_change, stop_event)
        except (OSError, RuntimeError) as error:
            if not has_warned:
                message = f"Watching {watched_path} was interrupted, so it is rescanned: {error}"
                progress.report_notice(Note("watch_interrupted", message))
                on_change(watched_path)
            has_warned = True
            is_transient = "decode" in str(error) or not watched_path.exists()
            if stop_event.wait(_TRANSIENT_RETRY_SECONDS if is_transient else _PERSISTENT_RETRY_SECONDS):
                return
        if watched_path.exists():
            on_change(watched_path)


def _watch_until_replaced(watched_path: Path, on_change: Callable[[Path], None], stop_event: threading.Event) -> None:
    """A watch is bound to an inode, so it ends when the directory is replaced or its disk is remounted."""
    initial_status = watched_path.stat()
    for changes in watchfiles.watch(
        watched_path,
        watch_filter=None,
        debounce=200,
        step=20,
        stop_event=stop_event,
        rust_timeout=2000,
        yield_on_timeout=True,
        ignore_permission_denied=True,
        raise_interrupt=False,
    ):
        for change, path in changes:
            if _is_relevant(change, Path(path)):
                on_change(Path(path))
        if not os.path.samestat(watched_path.stat(), initial_status):
            return


def _is_relevant(change: watchfiles.Change, path: Path) -> bool:
    if path.is_dir():
        # A directory is modified whenever one of its entries is.
        return change != watchfiles.Change.modified
    # A referenced file with any other extension is detected by the next rescan.
    is_input = is_model_file(path.name) or get_format_name(path.name) in RESOURCE_FORMATS
    return is_input or change == watchfiles.Change.deleted


def is_being_written(path: Path) -> bool:
    try:
        age_seconds = abs(time.time() - path.stat().st_mtime)
        if age_seconds < DEBOUNCE_SECONDS / 2:
            return True
        if age_seconds <= _MAX_OPEN_FILE_AGE_SECONDS and path.is_file():
            with path.open("rb") as file:
                # Linux grants a read lease only if no process has the file open for writing. A writer that opens it
                # during the lease raises a signal, so one that is ignored by default is chosen.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
