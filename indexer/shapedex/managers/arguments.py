"""Validate and normalize the arguments of public methods."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from shapedex.catalog.filters import Filter
from shapedex.errors import InvalidRequestError
from shapedex.progress import Progress
from shapedex.settings import PathArgument


def to_path(path: PathArgument) -> Path:
    # `Path("")` is the working directory, which an unset variable must not select.
    if not isinstance(path, str | os.PathLike) or path == "":
        raise InvalidRequestError(f"Expected a path, not {path!r:.100}.")
    if "\0" in os.fspath(path):
        raise InvalidRequestError(f"A path cannot contain a NUL character: {path!r:.100}")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on a name such as ~draft)


def to_paths(paths: PathArgument | Iterable[PathArgument]) -> list[Path]:
    return list(map(to_path, to_list(paths)))


def check_non_negative(**values_by_name: int | None) -> None:
    for name, value in values_by_name.items():
        if value is not None and not (isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0):
            raise InvalidRequestError(f"{name} must be a non-negative integer, not {value!r}.")


def to_list(values: Any) -> list[Any]:
    """Accept None, one value or several."""
    if values is None:
        return []
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def to_filter(value: object) -> Filter:
    if not isinstance(value, Filter | None):
        raise InvalidRequestError(f"filter must be a shapedex.Filter, not {value!r:.100}.")
    return value or Filter()


def to_progress(value: object) -> Progress:
    if not isinstance(value, Progress | None):
        raise InvalidRequestError(f"progress must be an instance of shapedex.Progress, not {value!r:.100}.")
    return value or Progress()
