"""Format results, and print them to stdout as text or JSON."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from shapedex import format_dimensions
from shapedex_server.service.logs import escape_control_characters

if TYPE_CHECKING:
    from shapedex import IngestReport, SearchHit


def print_result(as_json: bool, data: object, lines: Iterable[str]) -> None:
    """Print `data` as JSON if `as_json` is set, and otherwise `lines`."""
    if as_json:
        print(json.dumps(data, default=_to_json_value), flush=True)
    else:
        print("".join(f"{escape_control_characters(line)}\n" for line in lines), end="", flush=True)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[escape_control_characters(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells]


def format_hits(hits: Sequence[SearchHit]) -> list[str]:
    """Return a table with one row for each file."""
    rows = []
    for hit in hits:
        first_file, *other_files = _list_files(hit)
        rows.append((str(hit.id), f"{hit.score:.3f}", *first_file))
        rows += [("", "", *file) for file in other_files]
        for duplicate in hit.copies:
            rows += [("", "mirrored" if duplicate.mirrored else "copy", *file) for file in _list_files(duplicate)]
    return format_table(("id", "score", "dimensions", "path"), rows) if rows else []


def _list_files(hit: SearchHit) -> list[tuple[str, str]]:
    """Return the dimensions and the path of each file."""
    return [
        (format_dimensions(side * factor for side in hit.dimensions) if hit.dimensions else "", path)
        for factor, path in zip(hit.relative_sizes, hit.paths, strict=True)
    ]


def get_file_counts(report: IngestReport) -> dict[str, Any]:
    return {name: count for name, count in vars(report).items() if isinstance(count, int)}


def format_file_counts(report: IngestReport) -> str:
    counts = get_file_counts(report).items()
    return ", ".join(f"{count:,} {name}" for name, count in counts if count or name != "unsupported")


def _to_json_value(value: Any) -> object:
    if dataclasses.is_dataclass(value):
        return vars(value)
    return value.hex() if isinstance(value, bytes) else str(value)
