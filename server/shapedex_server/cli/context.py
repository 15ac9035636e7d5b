"""Context managers that commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from shapedex import InvalidRequestError
from shapedex_server.service.logs import silence_worker_loggers

if TYPE_CHECKING:
    from shapedex import Library
    from shapedex_server.cli.progress import ProgressBar


def open_library() -> Library:
    """Return the library that the environment selects. It connects to its database on first use."""
    from shapedex import Library

    silence_worker_loggers()
    return Library.open()


def open_progress_bar() -> ProgressBar:
    """Importing rich is slow, so it is deferred until a command needs a progress bar."""
    from shapedex_server.cli.progress import ProgressBar

    return ProgressBar()


@contextmanager
def translate_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidRequestError(f"{error.filename}: {error.strerror}") from error
