"""Create a file or directory so that it appears complete or not at all."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_TEMPORARY_SUFFIX = ".partial"
# A file in each temporary directory, which its creator keeps locked.
_LOCK_NAME = ".shapedex-lock"
# At four bytes a character, this keeps the temporary directory's name within the usual limit of 255 bytes.
_MAX_PREFIX_CHARACTERS = 40


@contextmanager
def create_atomically(path: Path) -> Iterator[Path]:
    """Yield a path at which to create a file or directory. On success it is synced to disk and renamed to `path`.

    The yielded path is in a private temporary directory beside `path`. That directory is removed on success and on
    any exception, but remains if the process is killed; see `remove_abandoned_temporaries`.
    """
    with (
        tempfile.TemporaryDirectory(_TEMPORARY_SUFFIX, _get_temporary_prefix(path), path.parent) as directory,
        _lock_directory(Path(directory)),
    ):
        temporary_path = Path(directory, path.name)
        yield temporary_path
        for entry in (*temporary_path.rglob("*"), temporary_path):
            if entry.is_dir():
                _sync_directory(entry)
            else:
                _sync_path(entry)
        temporary_path.replace(path)
    _sync_directory(path.parent)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    # The file gets its name only once it is locked, so an unlocked one proves that its creator has exited.
    unlocked_path = directory / f"{_LOCK_NAME}.new"
    with unlocked_path.open("xb") as lock_file:
        # On a file system without locks, the directory is never considered abandoned.
        with suppress(OSError):
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            unlocked_path.rename(directory / _LOCK_NAME)
        yield


def remove_abandoned_temporaries(directory: Path) -> None:
    """Remove what killed callers of `create_atomically` left in `directory`, for any name. Running ones are kept."""
    for entry in directory.glob(f".*{_TEMPORARY_SUFFIX}"):
        with suppress(OSError), (entry / _LOCK_NAME).open("r+b") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock_file.close()
            shutil.rmtree(entry)


def remove_stale_temporaries(path: Path) -> None:
    """Remove the temporary directories that killed processes left while creating `path`.

    The caller must hold a lock that excludes every other creator of `path`.
    """
    pattern = re.compile(rf"{re.escape(_get_temporary_prefix(path))}\w+{re.escape(_TEMPORARY_SUFFIX)}")
    for entry in path.parent.iterdir():
        if pattern.fullmatch(entry.name):
            shutil.rmtree(entry, ignore_errors=True)


def _get_temporary_prefix(path: Path) -> str:
    return f".{path.name[:_MAX_PREFIX_CHARACTERS]}."


def _sync_directory(path: Path) -> None:
    # Some file systems cannot sync a directory, and a write-only directory cannot be opened.
    with suppress(OSError):
        _sync_path(path)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
