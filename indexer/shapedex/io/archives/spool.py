"""Temporary files that all processes of one user share, so that a solid archive is not decompressed by each.

A spool file is derived data, and may be deleted at any time: its next user builds it again.
"""

import errno
import fcntl
import hashlib
import os
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

# Consecutive jobs read the members of an archive, so a spool file that is idle for this long is no longer needed.
MAX_IDLE_SECONDS = 60
_SWEEP_INTERVAL_SECONDS = 10
# It is written last, so that the file of a killed process is built again.
_COMPLETE_MARKER = b"\1"


def build_spool_key(location: str, *identity: object) -> str:
    """A file name for the archive that `identity` denotes within the file at `location`."""
    return f"{_hash_value(location)}-{_hash_value(identity)}"


@contextmanager
def open_spool(key: str, write_contents: Callable[[IO[bytes]], object]) -> Iterator[IO[bytes]]:
    """Yield the spool file `key`, positioned at its contents. Only its first user calls `write_contents`."""
    descriptor = os.open(_create_directory() / key, os.O_RDWR | os.O_CREAT, 0o600)
    with os.fdopen(descriptor, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if os.pread(descriptor, len(_COMPLETE_MARKER), 0) != _COMPLETE_MARKER:
            _sweep_once(int(time.monotonic() / _SWEEP_INTERVAL_SECONDS))
            _build_spool(descriptor, write_contents)
        os.utime(descriptor)
        fcntl.flock(file, fcntl.LOCK_UN)
        file.seek(len(_COMPLETE_MARKER))
        yield file


def delete_spools(locations: Collection[str] = ()) -> None:
    """Delete the spool files of the archives at `locations`, and all that are idle."""
    prefixes = set(map(_hash_value, locations))
    with suppress(OSError):
        for path in _verify_directory().iterdir():
            with suppress(OSError):
                if path.name.partition("-")[0] in prefixes:
                    path.unlink()
                elif time.time() - path.stat().st_mtime > MAX_IDLE_SECONDS:
                    with path.open("rb") as file:
                        # A file is locked while it is being built.
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()


def _build_spool(descriptor: int, write_contents: Callable[[IO[bytes]], object]) -> None:
    os.ftruncate(descriptor, 0)
    try:
        with os.fdopen(descriptor, "r+b", closefd=False) as file:
            file.seek(len(_COMPLETE_MARKER))
            write_contents(file)
    except BaseException:
        os.ftruncate(descriptor, 0)
        raise
    os.pwrite(descriptor, _COMPLETE_MARKER, 0)


@lru_cache(1)
def _sweep_once(interval_index: int) -> None:
    delete_spools()


def _get_directory() -> Path:
    return Path(tempfile.gettempdir(), f"shapedex-archives-{os.getuid()}")


def _create_directory() -> Path:
    _get_directory().mkdir(0o700, exist_ok=True)
    return _verify_directory()


def _verify_directory() -> Path:
    """The name is predictable, so another user could have created the directory."""
    status = (directory := _get_directory()).lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(errno.EACCES, f"{directory} is not a private directory; delete it or set TMPDIR")
    return directory


def _hash_value(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
