"""The command that reads and measures a file."""

from collections import Counter
from typing import Annotated

import typer

from shapedex import format_dimensions, format_quantity
from shapedex_server.cli.arguments import JsonOption
from shapedex_server.cli.context import open_library
from shapedex_server.cli.output import print_result


def inspect_file(file: Annotated[str, typer.Argument(help="A model file.")], as_json: JsonOption = False) -> None:
    """Show what is read from a file, and measure it. Needs no database."""
    with open_library() as library:
        info = library.inspect(file)
    rows = [(name, f"{getattr(info, name):,}") for name in ("triangles", "dropped", "points")]
    rows += [
        ("area", f"{format_quantity(info.area)} mm2"),
        ("extents", format_dimensions(info.extents)),
        ("dimensions", format_dimensions(info.dimensions)),
        ("volume", "unknown: not a closed surface" if info.volume is None else f"{format_quantity(info.volume)} mm3"),
        ("holes", str(len(info.holes))),
    ]
    hole_counts = Counter(
        f"{format_quantity(hole.diameter)} mm diameter, {format_quantity(hole.depth)} mm deep, "
        + ("through" if hole.through else "blind")
        for hole in info.holes
    )
    rows += [("", f"{count} x {description}") for description, count in hole_counts.items()]
    if info.unit is None:
        rows.append(("unit", "not stated; millimetres are assumed"))
    rows += [("warning", warning.message) for warning in info.warnings]
    print_result(as_json, info, [f"{name:<10} {value}" for name, value in rows])
