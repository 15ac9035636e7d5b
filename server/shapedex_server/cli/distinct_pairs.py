"""The `not-duplicate` commands, for pairs of files that the user marks as distinct."""

from typing import TYPE_CHECKING, Annotated

import typer

from shapedex_server.cli.arguments import JsonOption, parse_id_or_path
from shapedex_server.cli.context import open_library
from shapedex_server.cli.output import format_table, print_result

if TYPE_CHECKING:
    from shapedex import DistinctPair

app = typer.Typer(help="Mark pairs of files that `duplicates` and --fold must not group.", no_args_is_help=True)

FileArgument = Annotated[str, typer.Argument(metavar="FILE|ID", help="An indexed file, or the id of a shape.")]


@app.command("add")
def add_pair(first: FileArgument, second: FileArgument, as_json: JsonOption = False) -> None:
    """Mark two files as not duplicates."""
    with open_library() as library:
        _print_pairs([library.distinct_pairs.add(parse_id_or_path(first), parse_id_or_path(second))], as_json)


@app.command("list")
def list_pairs(as_json: JsonOption = False) -> None:
    """List the marked pairs."""
    with open_library() as library:
        _print_pairs(library.distinct_pairs.list(), as_json)


@app.command("remove")
def remove_pair(
    pair_id: Annotated[int, typer.Argument(metavar="PAIR", help="Its id, as `list` shows it.")],
    as_json: JsonOption = False,
) -> None:
    """Remove the mark from a pair."""
    with open_library() as library:
        library.distinct_pairs.remove(pair_id)
        _print_pairs(library.distinct_pairs.list(), as_json)


def _print_pairs(pairs: list[DistinctPair], as_json: bool) -> None:
    rows = [(pair.id, *pair.paths) for pair in pairs]
    lines = format_table(("pair", "file", "other file"), rows) if rows else ["No pair is marked."]
    print_result(as_json, {"pairs": pairs}, lines)
