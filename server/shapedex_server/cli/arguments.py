"""Options that several commands share, and the conversion of arguments to the library's types."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from shapedex import FILTER_FIELDS, Filter, FilterField
from shapedex.constants import FUSED_METHOD, MAX_LIMIT

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=0, help="Worker processes; 0 leaves the jobs to `shapedex worker`.  [default: one for each core]"),
]
ExcludesOption = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="PATTERN", help="Store this gitignore-style exclude pattern. May repeat."),
]
SeedOption = Annotated[int, typer.Option(min=0, help="The same seed gives the same shapes.")]
LimitOption = Annotated[int, typer.Option("--limit", "-n", help=f"The number of results, up to {MAX_LIMIT:,}.")]
MethodOption = Annotated[
    str, typer.Option(help=f"{FUSED_METHOD} fuses every descriptor; or the name of one, as `status` lists them.")
]
LikeOption = Annotated[list[int] | None, typer.Option(metavar="ID", help="More like this shape. May repeat.")]
UnlikeOption = Annotated[list[int] | None, typer.Option(metavar="ID", help="Less like this shape. May repeat.")]
FoldOption = Annotated[bool, typer.Option("--fold", help="One result for each group of duplicates.")]
SameSizeOption = Annotated[bool, typer.Option("--same-size", help="Rank by shape and real size together.")]
DiffusionOption = Annotated[bool, typer.Option(help="Re-rank along the neighbour graph.")]


def add_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the keyword-only parameter `shape_filter` of `command` with one option for each field of `Filter`."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        conditions = {field.name: arguments.pop(field.name) for field in FILTER_FIELDS}
        conditions["folder"] = conditions["folder"] and resolve_directory(conditions["folder"])
        command(**arguments, shape_filter=Filter(**conditions))

    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += map(_build_parameter, FILTER_FIELDS) if parameter.name == "shape_filter" else [parameter]
    # typer derives a command's options from its signature.
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


def _build_parameter(field: FilterField) -> inspect.Parameter:
    option = typer.Option(f"--{field.name.replace('_', '-')}", metavar=field.example, help=field.description)
    annotation = Annotated[field.value_type | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def resolve_directory(argument: str) -> str:
    """Return the real path of an existing directory, as the library stores it. Any other `argument` is unchanged."""
    return str(Path(argument).resolve()) if argument and Path(argument).is_dir() else argument


def parse_id_or_path(argument: str) -> int | Path:
    """An `argument` that consists of digits is a shape id."""
    return int(argument) if argument.isdecimal() else Path(argument)
