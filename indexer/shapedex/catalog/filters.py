"""The filter type. Command-line options, HTTP parameters and the page's form are generated from its fields.

To add a filter, add a field here and its predicate to schema/internal/filters.sql.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from pathlib import Path, PurePath
from typing import Any

from shapedex.catalog.paths import to_stored_path
from shapedex.constants import DEFAULT_TOLERANCE
from shapedex.errors import InvalidRequestError
from shapedex.io.formats import FORMATS, get_format_name
from shapedex.units import (
    parse_dimensions,
    parse_length,
    parse_positive_length,
    parse_tolerance,
    parse_volume,
)

_FILE_FIELD_NAMES = ("folder", "format")


@dataclass(frozen=True)
class FilterField:
    """One field of `Filter`, as an interface presents it."""

    name: str
    # str or int. A length is a str, since it can have a unit.
    value_type: type
    label: str
    description: str
    # Empty if any value is allowed.
    choices: list[str]
    # A typical value.
    example: str
    # Whether a form can hide it until it is asked for.
    is_advanced: bool


def normalize_directory(directory: object, parameter_name: str) -> str:
    """Return `directory` as the SQL functions take it: a stored path, or a name that matches at any depth.

    A `Path`, or a string that starts with /, ~, ./ or ../, is resolved on this machine. A `PurePath` never is.
    """
    if not isinstance(directory, str | os.PathLike) or "\0" in (text := os.fsdecode(directory)):
        raise InvalidRequestError(f"{parameter_name} must be a path or name with no NUL, not {directory!r:.100}.")
    if isinstance(directory, PurePath) and not isinstance(directory, Path):
        return to_stored_path(text)
    text = os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises on a name such as ~draft)
    is_name = isinstance(directory, str) and not text.startswith("/") and text.partition("/")[0] not in (".", "..")
    return to_stored_path(text if is_name else os.path.realpath(text))


def _parse_format(value: object, name: str) -> str:
    if (format_name := get_format_name(f".{value}")) not in FORMATS:
        raise InvalidRequestError(f"There is no {name} {value!r}. Choose from {', '.join(FORMATS)}.")
    return format_name


def _parse_count(value: object, name: str) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 0:
        raise InvalidRequestError(f"{name} must be an integer that is at least 0, not {value!r:.100}.")
    return int(value)


def _declare_field(
    parse: Callable[[object, str], object],
    label: str,
    example: str,
    description: str,
    choices: Sequence[str] = (),
    is_advanced: bool = False,
) -> Any:
    """`parse` takes a value and the field's name, and returns the value as the SQL functions take it."""
    value_type = int if parse is _parse_count else str
    presentation = value_type, label, description, list(choices), example, is_advanced
    return field(default=None, metadata={"parse": parse, "presentation": presentation})


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Selects the shapes that have a file which meets every condition. A field that is None is no condition.

    A length is a number of millimetres, or a string with a unit such as "1.5in".
    """

    folder: str | os.PathLike[str] | None = _declare_field(
        normalize_directory,
        "Folder",
        "brackets",
        "Only files under this absolute directory, or under any directory of this name.",
    )
    format: str | None = _declare_field(
        _parse_format, "Format", "stl", "Only files of this format, such as stl.", list(FORMATS)
    )
    min_size: float | str | None = _declare_field(
        parse_length, "Min size", "38mm", "Only shapes whose longest side is at least this, such as 38mm or 1.5in."
    )
    max_size: float | str | None = _declare_field(
        parse_length, "Max size", "1.5in", "Only shapes whose longest side is at most this."
    )
    dimensions: Sequence[float | str] | str | None = _declare_field(
        parse_dimensions,
        "Dimensions",
        "40x40x20",
        "Only shapes whose tightest box has these sides, in any order, such as 40x40x20 or 2x1in.",
    )
    tolerance: float | str | None = _declare_field(
        parse_tolerance,
        "Tolerance",
        DEFAULT_TOLERANCE,
        f"Of the dimensions, such as 10% or 0.5mm. The default is {DEFAULT_TOLERANCE}.",
        is_advanced=True,
    )
    min_volume: float | str | None = _declare_field(
        parse_volume,
        "Min volume",
        "1200mm3",
        "Only closed shapes with at least this volume, such as 1200mm3 or 1.2cm3.",
        is_advanced=True,
    )
    max_volume: float | str | None = _declare_field(
        parse_volume, "Max volume", "5cm3", "Only closed shapes with at most this volume.", is_advanced=True
    )
    holes: int | None = _declare_field(
        _parse_count, "Holes", "4", "Only shapes with exactly this many holes, of the hole diameter if that is given."
    )
    min_holes: int | None = _declare_field(
        _parse_count, "Min holes", "2", "Only shapes with at least this many holes.", is_advanced=True
    )
    max_holes: int | None = _declare_field(
        _parse_count, "Max holes", "8", "Only shapes with at most this many holes.", is_advanced=True
    )
    hole_diameter: float | str | None = _declare_field(
        parse_positive_length, "Hole diameter", "5mm", "Only shapes with holes of this diameter."
    )
    hole_tolerance: float | str | None = _declare_field(
        parse_tolerance,
        "Hole tolerance",
        DEFAULT_TOLERANCE,
        f"Of the hole diameter. The default is {DEFAULT_TOLERANCE}.",
        is_advanced=True,
    )

    def __post_init__(self) -> None:
        for declared in fields(self):
            if (value := getattr(self, declared.name)) is not None:
                object.__setattr__(self, declared.name, declared.metadata["parse"](value, declared.name))

    @property
    def conditions(self) -> dict[str, Any]:
        """The fields that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def uses_measurements(self) -> bool:
        return any(name not in _FILE_FIELD_NAMES for name in self.conditions)

    def to_json(self) -> str | None:
        """Return the `filter` argument of the SQL functions: None if there is no condition."""
        return json.dumps(self.conditions) if self.conditions else None


FILTER_FIELDS = [FilterField(declared.name, *declared.metadata["presentation"]) for declared in fields(Filter)]
