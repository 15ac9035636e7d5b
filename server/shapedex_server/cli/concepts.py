"""The `concept` commands."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex.constants import CLASSIFIER_KINDS, DEFAULT_CLASSIFIER, DEFAULT_PROPOSALS, MAX_SAMPLES
from shapedex_server.cli.arguments import JsonOption
from shapedex_server.cli.classes import serialize_samples
from shapedex_server.cli.context import open_library, open_progress_bar, translate_file_errors
from shapedex_server.cli.output import format_table, print_result

if TYPE_CHECKING:
    from shapedex import ConceptInfo

app = typer.Typer(help='Teach "adjective noun" concepts by picking examples.', no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help='An adjective and a class, such as "tall mug".')]


@app.command("propose")
def propose_samples(
    name: NameArgument,
    count: Annotated[int, typer.Option(help=f"Up to {MAX_SAMPLES}.")] = DEFAULT_PROPOSALS,
    sheet_path: Annotated[
        Path | None, typer.Option("--sheet", help="The contact sheet, as PNG.  [default: a temporary file]")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show numbered samples to pick from. Once there are picks, the samples lie near them."""
    from shapedex import render_sample_sheet

    # Proposals are stored, so an unwritable path must fail before they are generated.
    if sheet_path:
        _check_writable(sheet_path)
    with open_library() as library:
        proposal_round = library.concepts.propose(name, count)
    proposals = proposal_round.proposals
    # The default is not the working directory, because that may be a directory of the user's models.
    with (
        translate_file_errors(),
        sheet_path.open("wb") if sheet_path else tempfile.NamedTemporaryFile("wb", suffix=".png", delete=False) as file,
    ):
        file.write(render_sample_sheet(proposals))
    data = {"name": proposal_round.name, "sheet": str(file.name), "proposals": serialize_samples(proposals)}
    lines = [
        f"Proposals {proposals[0].number} to {proposals[-1].number} are in {file.name}",
        f"Pick about five that match: shapedex concept learn {shlex.quote(proposal_round.name)} NUMBER...",
    ]
    print_result(as_json, data, lines)


@app.command("learn")
def learn_concept(
    name: NameArgument,
    picks: Annotated[list[int] | None, typer.Argument(help="The numbers of the matching proposals.")] = None,
    classifier: Annotated[
        str | None,
        typer.Option(
            "--filter", help=f"The classifier: {' or '.join(CLASSIFIER_KINDS)}. A new concept has {DEFAULT_CLASSIFIER}."
        ),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard the earlier picks.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Learn a concept from picks, or add picks to it."""
    with open_library() as library, open_progress_bar() as progress:
        concept = library.concepts.learn(name, picks or (), classifier=classifier, replace=replace, progress=progress)
    print_result(as_json, concept, _format_concepts([concept]))


@app.command("list")
def list_concepts(as_json: JsonOption = False) -> None:
    """List the bundled and user-defined concepts."""
    with open_library() as library:
        concepts = library.concepts.list()
    print_result(as_json, {"concepts": concepts}, _format_concepts(concepts))


@app.command("remove")
def remove_concept(name: NameArgument, as_json: JsonOption = False) -> None:
    """Remove a concept. A bundled concept is reset to its original examples."""
    with open_library() as library:
        concept = library.concepts.remove(name)
    print_result(as_json, {"removed": concept.name}, [f"{'Reset' if concept.bundled else 'Removed'} {concept.name}."])


def _check_writable(path: Path) -> None:
    """Raise `InvalidRequestError` unless `path` can be opened for writing. An existing file is not truncated."""
    is_new = not os.path.lexists(path)
    with translate_file_errors():
        path.open("ab").close()
        if is_new:
            path.unlink()


def _format_concepts(concepts: Sequence[ConceptInfo]) -> list[str]:
    rows = [
        (concept.name, concept.filter or "needs picks", len(concept.picks) or "", "yes" if concept.bundled else "")
        for concept in concepts
    ]
    return format_table(("name", "filter", "picks", "bundled"), rows)
