"""Conversion between file system paths and *stored paths*, their form in the database."""

import os
import re
from pathlib import Path

# A PostgreSQL B-tree index entry holds about 2,700 bytes.
MAX_PATH_BYTES = 2000

# SQL predicate: the column `path` is a directory or its descendant. `get_range_parameters` supplies the parameters.
# '0' is the character after '/', so the descendants form one index range.
AT_OR_UNDER = "(path = %(directory)s OR path >= %(prefix)s || '/' AND path < %(prefix)s || '0')"


def to_stored_path(path: str | Path) -> str:
    """Return `path` as valid UTF-8, with each undecodable byte escaped as `\\xNN`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def to_disk_path(path: str) -> Path:
    """Invert `to_stored_path`. A `path` that exists with a literal `\\xNN` in its name is not unescaped."""
    if "\\x" not in path or os.path.lexists(path):
        return Path(path)
    unescaped = re.sub(rb"\\x([89a-f][0-9a-f])", lambda match: bytes.fromhex(match[1].decode()), path.encode())
    return Path(os.fsdecode(unescaped))


def is_path_too_long(stored_path: str) -> bool:
    return len(stored_path.encode()) > MAX_PATH_BYTES


def truncate_path(stored_path: str) -> str:
    """Return the longest prefix of `stored_path` that fits in `MAX_PATH_BYTES`."""
    return stored_path.encode()[:MAX_PATH_BYTES].decode(errors="ignore")


def get_range_parameters(directory: str | Path) -> dict[str, str]:
    """Return the query parameters of `AT_OR_UNDER` for `directory`."""
    stored_path = to_stored_path(directory)
    return {"directory": stored_path, "prefix": stored_path.rstrip("/")}


def is_at_or_under(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")
