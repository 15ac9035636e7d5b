"""Typed access to a JSON document from a model file. Each error names the offending property."""

import json
import reprlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError

# The largest integer that JSON implementations agree on.
_MAX_INTEGER = 2**53


class JsonObject:
    """The object `properties` at `path` in a document that errors call `subject`, such as "its JSON".

    A null property counts as absent. A getter raises `ParseError` for a value of another type, and for an absent
    property without a `default`. Absent objects and arrays are empty.
    """

    def __init__(self, properties: object, subject: str, path: str = "") -> None:
        if not isinstance(properties, dict):
            raise ParseError(f"{subject} is invalid: {path or 'the root'} is {reprlib.repr(properties)}, not an object")
        self.properties: dict[str, Any] = properties
        self.path, self._subject = path, subject

    @classmethod
    def parse(cls, data: bytes, subject: str) -> Self:
        try:
            return cls(json.loads(data), subject)
        except json.JSONDecodeError as error:
            raise ParseError(
                f"{subject} is truncated or has a syntax error at line {error.lineno:,}, column {error.colno:,}"
            ) from error
        except UnicodeDecodeError as error:
            raise ParseError(f"{subject} is not Unicode text: byte {error.start:,} is invalid") from error
        except RecursionError as error:
            raise ParseError(f"{subject} is nested too deeply") from error
        except ValueError as error:
            raise ParseError(f"{subject} has an integer with too many digits") from error

    def __contains__(self, name: str) -> bool:
        return self.properties.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.properties if name in self)

    def build_error(self, name: str, expectation: str) -> ParseError:
        """The error for a property `name` whose value is not `expectation`, a noun phrase."""
        actual = f"{reprlib.repr(self.properties[name])}, not {expectation}" if name in self else "missing"
        return ParseError(f"{self._subject} is invalid: {self._get_path(name)} is {actual}")

    def get_object(self, name: str) -> JsonObject:
        return JsonObject(self._get_value(name, {}), self._subject, self._get_path(name))

    def get_string(self, name: str, default: str | None = None) -> str:
        if not isinstance(value := self._get_value(name, default), str):
            raise self.build_error(name, "a string")
        return value

    def get_boolean(self, name: str, default: bool) -> bool:
        if (value := self._get_value(name, default)) not in (False, True):
            raise self.build_error(name, "true or false")
        return bool(value)

    def get_integer(self, name: str, default: int | None = None) -> int:
        if not _is_index(value := self._get_value(name, default)):
            raise self.build_error(name, "a non-negative integer")
        return int(value)

    def get_array(self, name: str) -> list[Any]:
        if not isinstance(values := self._get_value(name, []), list):
            raise self.build_error(name, "an array")
        return values

    def get_integers(self, name: str) -> list[int]:
        if not all(map(_is_index, values := self.get_array(name))):
            raise self.build_error(name, "an array of non-negative integers")
        return list(map(int, values))

    def get_numbers(self, name: str, length: int | None = None) -> Array:
        """A float64 vector, which must have `length` elements unless that is None."""
        values = self.get_array(name)
        is_numeric = all(type(value) in (int, float) and abs(value) < 1e300 for value in values)
        if not is_numeric or length not in (None, len(values)):
            raise self.build_error(name, f"an array of {f'{length} ' if length else ''}finite numbers")
        return np.array(values, float)

    def get_element(self, name: str, index: int) -> JsonObject:
        """The object at the non-negative `index` in the array `name`."""
        values, path = self.get_array(name), f"{self._get_path(name)}[{index}]"
        if index >= len(values):
            raise ParseError(f"{self._subject} is invalid: it references {path}, which does not exist")
        return JsonObject(values[index], self._subject, path)

    def get_elements(self, name: str) -> list[JsonObject]:
        return [self.get_element(name, index) for index in range(len(self.get_array(name)))]

    def _get_value(self, name: str, default: object) -> Any:
        value = self.properties.get(name)
        return default if value is None else value

    def _get_path(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name


def _is_index(value: Any) -> bool:
    """JSON has one number type, so 1.0 is an integer."""
    return type(value) in (int, float) and 0 <= value <= _MAX_INTEGER and value % 1 == 0
