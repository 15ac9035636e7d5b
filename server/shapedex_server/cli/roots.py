"""The `root` commands, for the directories that the library indexes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex.constants import MILLIMETRES_PER_UNIT
from shapedex_server.cli.arguments import ExcludesOption, JsonOption, WorkersOption
from shapedex_server.cli.context import open_library, open_progress_bar
from shapedex_server.cli.output import format_table, print_result
from shapedex_server.service.logs import print_diagnostic

if TYPE_CHECKING:
    from shapedex import Root

app = typer.Typer(help="Manage the directories that the library indexes.", no_args_is_help=True)

DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR")]


@app.command("list")
def list_roots(as_json: JsonOption = False) -> None:
    """List the roots, with their excludes and units."""
    with open_library() as library:
        _print_roots(library.roots.list(), as_json)


@app.command("add")
def add_root(
    directory: DirectoryArgument,
    excludes: ExcludesOption = None,
    clear_excludes: Annotated[bool, typer.Option("--clear-excludes", help="Delete the stored excludes first.")] = False,
    unit: Annotated[
        str | None, typer.Option(help=f"The unit of files in unitless formats: {', '.join(MILLIMETRES_PER_UNIT)}.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Add a root, or change its settings. The next scan applies them."""
    with open_library() as library:
        library.roots.add(directory, excludes=excludes or (), unit=unit, clear_excludes=clear_excludes)
        print_diagnostic("The next scan applies this. Run `shapedex ingest`, unless a server is running.")
        _print_roots(library.roots.list(), as_json)


@app.command("move")
def move_root(
    source: Annotated[Path, typer.Argument(metavar="OLD")],
    destination: Annotated[Path, typer.Argument(metavar="NEW")],
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record that a root has moved, and scan it at its new path. Its files keep their ids."""
    with open_library() as library:
        with open_progress_bar() as progress:
            library.roots.move(source, destination, workers=workers, progress=progress)
        _print_roots(library.roots.list(), as_json)


@app.command("remove")
def remove_root(directory: DirectoryArgument, as_json: JsonOption = False) -> None:
    """Remove a root and its files from the index. The disk is not modified."""
    with open_library() as library:
        with open_progress_bar() as progress:
            file_count = library.roots.remove(directory, progress=progress)
        print_diagnostic(f"{file_count:,} files removed")
        _print_roots(library.roots.list(), as_json)


def _print_roots(roots: list[Root], as_json: bool) -> None:
    rows = [
        (root.path, root.unit, " ".join(root.excludes), "yes" if root.reachable else f"no: {root.unavailable_reason}")
        for root in roots
    ]
    lines = format_table(("path", "unit", "excludes", "reachable"), rows) if rows else ["The library has no roots."]
    print_result(as_json, {"roots": roots}, lines)
