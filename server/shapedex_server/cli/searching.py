"""Commands that search the library, or evaluate its retrieval."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex import Filter, format_quantity
from shapedex.constants import DEFAULT_LIMIT, FUSED_METHOD
from shapedex_server.cli.arguments import (
    DiffusionOption,
    FoldOption,
    JsonOption,
    LikeOption,
    LimitOption,
    MethodOption,
    SameSizeOption,
    UnlikeOption,
    add_filter_options,
    parse_id_or_path,
)
from shapedex_server.cli.context import open_library, open_progress_bar
from shapedex_server.cli.output import format_hits, format_table, print_result
from shapedex_server.service.logs import print_diagnostic

if TYPE_CHECKING:
    from shapedex import QueryInterpretation, SearchResult


@add_filter_options
def search_by_example(
    examples: Annotated[
        list[str], typer.Argument(metavar="FILE|ID...", help="Meshes, images, or ids of indexed shapes.")
    ],
    *,
    like: LikeOption = None,
    unlike: UnlikeOption = None,
    limit: LimitOption = DEFAULT_LIMIT,
    method: MethodOption = FUSED_METHOD,
    diffusion: DiffusionOption = True,
    shape_filter: Filter,
    fold: FoldOption = False,
    same_size: SameSizeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find shapes that are similar to one or more examples."""
    with open_library() as library:
        result = library.search(
            [parse_id_or_path(example) for example in examples],
            like=like or (),
            unlike=unlike or (),
            limit=limit,
            filter=shape_filter,
            method=method,
            diffusion=diffusion,
            fold=fold,
            same_size=same_size,
        )
    _print_search_result(result, shape_filter, as_json)


@add_filter_options
def search_by_text(
    words: Annotated[list[str], typer.Argument(help='A class, a concept such as "high chair", or free text.')],
    *,
    like: LikeOption = None,
    unlike: UnlikeOption = None,
    limit: LimitOption = DEFAULT_LIMIT,
    method: MethodOption = FUSED_METHOD,
    diffusion: DiffusionOption = True,
    shape_filter: Filter,
    fold: FoldOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find shapes by text."""
    with open_library() as library, open_progress_bar() as progress:
        result = library.search(
            text=" ".join(words),
            like=like or (),
            unlike=unlike or (),
            limit=limit,
            filter=shape_filter,
            method=method,
            diffusion=diffusion,
            fold=fold,
            progress=progress,
        )
    _print_search_result(result, shape_filter, as_json)


def _print_search_result(result: SearchResult, shape_filter: Filter, as_json: bool) -> None:
    notes = [note.message for note in result.notes]
    data: dict[str, object] = {
        "results": result.hits,
        "notes": notes,
        "note_codes": [note.code for note in result.notes],
    }
    diagnostics = [*notes]
    if interpretation := result.understood_as:
        data["understood_as"] = {name: value for name, value in vars(interpretation).items() if value != {}}
        diagnostics.insert(0, _describe_interpretation(interpretation))
    if not result.hits:
        is_filtered = shape_filter.conditions or (interpretation and interpretation.filter)
        diagnostics.append(
            "No shape matches the filters."
            if is_filtered
            else "No results. `shapedex status` shows what the library contains."
        )
    if not as_json:
        for message in diagnostics:
            print_diagnostic(message)
    print_result(as_json, data, format_hits(result.hits))


def _describe_interpretation(interpretation: QueryInterpretation) -> str:
    """Show the filter as the options that give it."""
    options = " ".join(
        f"--{name.replace('_', '-')} {_format_option_value(value)}" for name, value in interpretation.filter.items()
    )
    if interpretation.kind == "filter":
        return f"Understood as {options or 'filters'}."
    kind = "free text" if interpretation.kind == "text" else f"the {interpretation.kind}"
    return f"Understood as {kind} {interpretation.name!r}{options and f', with {options}'}."


def _format_option_value(value: str | float | list[float]) -> str:
    if isinstance(value, list):
        return "x".join(map(format_quantity, value))
    return value if isinstance(value, str) else format_quantity(value)


def evaluate_retrieval(
    labels: Annotated[
        str,
        typer.Option(help="A .cla file, a directory of class directories, or `folders` for each file's directory."),
    ],
    method: MethodOption = FUSED_METHOD,
    diffusion: DiffusionOption = True,
    prefilter: Annotated[bool, typer.Option(help="Without it, every shape is scored exactly.")] = True,
    plot_path: Annotated[
        Path | None, typer.Option("--plot", help="Plot precision against recall: PNG, SVG or PDF.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure retrieval quality on a labelled library."""
    with open_library() as library, open_progress_bar() as progress:
        result = library.evaluate(labels, method=method, diffusion=diffusion, prefilter=prefilter, progress=progress)
    data = {**result.measures, "queries": result.queries, "classes": result.classes, "precision": result.precision}
    lines = format_table(
        ("queries", "classes", "NN", "first tier", "second tier", "E", "DCG", "mAP"),
        [(result.queries, result.classes, *(f"{value:.3f}" for value in result.measures.values()))],
    )
    print_result(as_json, data, lines)
    if plot_path:
        from shapedex import plot_precision_recall

        plot_precision_recall({method: result.precision}, plot_path)
