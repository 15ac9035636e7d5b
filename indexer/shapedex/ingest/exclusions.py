"""Match paths against the roots' gitignore-style exclude patterns."""

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import pathspec

from shapedex.errors import InvalidRequestError


class Exclusions:
    """Case-insensitive exclude patterns. Each is relative to its root, whichever directory is scanned.

    A `location` is an absolute path. That of a directory ends in a slash.
    """

    def __init__(self, patterns_by_root: Mapping[str, Sequence[str]]) -> None:
        self._patterns_by_prefix = {
            root.rstrip("/") + "/": patterns for root, patterns in patterns_by_root.items() if patterns
        }
        self._specs_by_prefix = {
            prefix: _compile_patterns(patterns) for prefix, patterns in self._patterns_by_prefix.items()
        }

    def is_excluded(self, location: str) -> bool:
        """Return whether the patterns of a root above `location` match it."""
        return any(
            location.startswith(prefix) and location != prefix and spec.match_file(location[len(prefix) :].lower())
            for prefix, spec in self._specs_by_prefix.items()
        )

    def is_within_excluded(self, location: str) -> bool:
        """Return whether `location` or an ancestor is excluded. No negation applies under an excluded directory."""
        if not self._specs_by_prefix:
            return False
        ancestors = (location[: slash.end()] for slash in re.finditer("/", location))
        return any(map(self.is_excluded, [location, *ancestors]))

    def compute_checksum(self, location: str) -> int:
        """Return the CRC-32 of the patterns that apply within the directory `location`, or 0 if there are none."""
        applicable_patterns = [
            (prefix, patterns) for prefix, patterns in self._patterns_by_prefix.items() if location.startswith(prefix)
        ]
        return zlib.crc32(repr(applicable_patterns).encode()) if applicable_patterns else 0


NO_EXCLUSIONS = Exclusions({})


def check_patterns(patterns: Sequence[str]) -> None:
    """Raise `InvalidRequestError` if any of `patterns` is malformed."""
    if patterns:
        _compile_patterns(patterns)


def _compile_patterns(patterns: Sequence[str]) -> pathspec.GitIgnoreSpec:
    """Compile `patterns` to match lower-case paths."""
    try:
        return pathspec.GitIgnoreSpec.from_lines(map(str.lower, patterns))
    except (ValueError, re.PatternError) as error:
        message = f"A pattern in excludes ({', '.join(map(repr, patterns))}) is not valid: {error}."
        raise InvalidRequestError(f"{message} Nothing was changed.") from error


def normalize_pattern(pattern: str, root: Path) -> str:
    """Rewrite a `pattern` that gitignore syntax would never match under `root`.

    A leading `#` is escaped. A path into `root` that is absolute, or relative to the working or home directory, becomes
    a pattern anchored at `root`. Any other pattern is returned unchanged.
    """
    negation, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if body.startswith("#"):
        return f"{negation}\\{body}"
    if "/" not in body.rstrip("/") or body.startswith("*"):
        return pattern
    candidate_paths = [Path(body).expanduser() if body.startswith("~/") else Path(body)]
    if body.startswith("./"):
        candidate_paths.append(root / body)
    elif root.is_file():
        candidate_paths.append(root.parent / body.lstrip("/"))
    elif os.path.lexists(root / body.lstrip("/").partition("/")[0]) and not body.startswith("../"):
        # Its first component exists in `root`, so it is already relative to `root`.
        return pattern
    root_depth = len(root.parts)
    for path in candidate_paths:
        components = Path(os.path.realpath(path)).parts
        if [*map(str.lower, components[:root_depth])] == [*map(str.lower, root.parts)]:
            relative_path = "/".join(components[root_depth:])
            trailing_slash = "/" if body.endswith("/") else ""
            return f"{negation}/{relative_path}{trailing_slash}" if relative_path else pattern
    return pattern
