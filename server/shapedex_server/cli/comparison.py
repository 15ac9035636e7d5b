"""The command that compares two shapes."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex import ComparisonFormat, InvalidRequestError, create_atomically, format_quantity
from shapedex.constants import COMPARISON_MESH_MARKER
from shapedex_server.cli.arguments import JsonOption, parse_id_or_path
from shapedex_server.cli.context import open_library
from shapedex_server.cli.output import format_table, print_result
from shapedex_server.service.logs import print_diagnostic

if TYPE_CHECKING:
    from shapedex import Comparison, Difference, Library

_TABLE_COLUMNS = ("", "kind", "position (mm)", "size (mm)", "depth (mm)", "volume (mm3)")
_HEADER_BYTE_COUNT = 1 << 16


def compare_shapes(
    first: Annotated[str, typer.Argument(metavar="FILE|ID")],
    second: Annotated[str, typer.Argument(metavar="FILE|ID")],
    picture_path: Annotated[
        Path | None, typer.Option("--picture", metavar="FILE.png", help="Write a picture of the differences.")
    ] = None,
    mesh_path: Annotated[
        Path | None, typer.Option("--mesh", metavar="FILE.ply|glb", help="Write a mesh with the differences coloured.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Align two shapes, and list where the second adds or removes material. Files need no database."""
    operands = parse_id_or_path(first), parse_id_or_path(second)
    output_paths = {
        **_validate_output("--picture", picture_path, ("png",)),
        **_validate_output("--mesh", mesh_path, ("ply", "glb")),
    }
    with open_library() as library:
        for path in output_paths.values():
            _refuse_input_path(library, path, operands)
        _refuse_model_path(mesh_path)
        result = library.render_comparison(*operands, output_paths)
    for file_format, path in output_paths.items():
        _write_output(path, result.files[file_format])
    if all(isinstance(operand, Path) and operand.is_file() for operand in operands) and Path(first).samefile(second):
        print_diagnostic("These are two names of one file.")
    print_result(as_json, result.comparison, _format_comparison(result.comparison))


def _validate_output(
    option: str, path: Path | None, formats: tuple[ComparisonFormat, ...]
) -> dict[ComparisonFormat, Path]:
    """Return `path` by the format that its extension selects."""
    if path is None:
        return {}
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidRequestError(f"{option} ({path}) must be a file in an existing directory.")
    if not (paths := {name: path for name in formats if path.suffix.lower() == f".{name}"}):
        raise InvalidRequestError(f"{option} ({path}) must end in .{' or .'.join(formats)}.")
    return paths


def _refuse_input_path(library: Library, output_path: Path, operands: tuple[int | Path, ...]) -> None:
    if not output_path.exists():
        return
    for operand in operands:
        paths = map(Path, library.shapes.get(operand).paths) if isinstance(operand, int) else [operand]
        # The library expands a leading tilde, and Path.expanduser raises on a name such as ~draft.stl.
        for path in (Path(os.path.expanduser(path)) for path in paths):  # noqa: PTH111
            if path.exists() and path.samefile(output_path):
                raise InvalidRequestError(f"{output_path} is one of the compared models. Choose another output file.")


def _refuse_model_path(mesh_path: Path | None) -> None:
    """An existing mesh is overwritten only if it is empty or an earlier comparison wrote it."""
    if mesh_path is None or not mesh_path.is_file():
        return
    with mesh_path.open("rb") as file:
        header = file.read(_HEADER_BYTE_COUNT)
    if header and COMPARISON_MESH_MARKER.encode() not in header:
        raise InvalidRequestError(f"--mesh ({mesh_path}) is an existing model. Choose another output file.")


def _write_output(path: Path, content: bytes) -> None:
    try:
        with create_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except OSError as error:
        raise InvalidRequestError(f"Cannot write {path}: {error.strerror}.") from error


def _format_comparison(comparison: Comparison) -> list[str]:
    lines = [
        f"{comparison.relation}: {comparison.explanation}",
        f"scale      {comparison.scale:.6g}" + (f" ({comparison.note})" if comparison.note else ""),
        f"mirrored   {'yes' if comparison.mirrored else 'no'}",
        f"deviation  at most {comparison.deviation:.4%} of the diameter, {comparison.mean_deviation:.4%} on average",
        f"triangles  {comparison.triangles[0]:,} and {comparison.triangles[1]:,}",
    ]
    # The differences exclude the scale and reflection, so the table would otherwise be empty for such a copy.
    kinds = [f"scaled by {comparison.scale:.6g}"] * (comparison.scale != 1) + ["mirrored"] * comparison.mirrored
    rows = [("", kind, "whole part", "", "", "") for kind in kinds]
    rows += [_format_difference(number, difference) for number, difference in enumerate(comparison.differences, 1)]
    if rows:
        lines += ["", *format_table(_TABLE_COLUMNS, rows)]
    if omitted_count := comparison.difference_count - len(comparison.differences):
        lines.append(f"{omitted_count:,} smaller differences are not listed.")
    return lines


def _format_difference(number: int, difference: Difference) -> tuple[str, str, str, str, str, str]:
    # Further decimals of a position are the error of the alignment.
    decimals = max(2, 2 - math.floor(math.log10(max(difference.size) or 1)))
    is_tilted = any(axis[index] != 1 for index, axis in enumerate(difference.axes))
    return (
        str(number),
        difference.kind,
        ", ".join(format_quantity(round(coordinate, decimals) + 0.0) for coordinate in difference.position),
        " x ".join(map(format_quantity, difference.size)) + " (tilted)" * is_tilted,
        format_quantity(difference.depth),
        "" if difference.volume is None else format_quantity(difference.volume),
    )
