"""The `class` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex import InvalidRequestError
from shapedex.constants import DEFAULT_PREVIEW_SAMPLES, DEFAULT_SAMPLES, FUSED_METHOD, MAX_SAMPLES
from shapedex_server.cli.arguments import JsonOption, MethodOption, SeedOption
from shapedex_server.cli.context import open_library, open_progress_bar, translate_file_errors
from shapedex_server.cli.output import format_table, print_result

if TYPE_CHECKING:
    from shapedex import ClassInfo, Generator, Sample

app = typer.Typer(help="Manage classes: generators and their densities.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The name of a class.")]


@app.command("add")
def add_class(
    source: Annotated[Path, typer.Argument(help="A generator script, or a directory of example meshes.")],
    name: Annotated[str | None, typer.Option(help="Default: shapeName(), or the directory's name.")] = None,
    sample_count: Annotated[
        int, typer.Option("--samples", help=f"The number of shapes to train on, up to {MAX_SAMPLES}.")
    ] = DEFAULT_SAMPLES,
    seed: SeedOption = 0,
    replace: Annotated[bool, typer.Option("--replace", help="Replace your class of this name.")] = False,
    method: MethodOption = FUSED_METHOD,
    as_json: JsonOption = False,
) -> None:
    """Add a class and train it."""
    with open_library() as library, open_progress_bar() as progress:
        if source.is_dir():
            details = library.classes.add_examples(
                name or source.resolve().name,
                source,
                samples=sample_count,
                seed=seed,
                replace=replace,
                method=method,
                progress=progress,
            )
        else:
            details = library.classes.add_generator(
                _load_generator(source),
                name=name,
                samples=sample_count,
                seed=seed,
                replace=replace,
                method=method,
                progress=progress,
            )
    print_result(as_json, details, _format_classes([details]))


@app.command("train")
def train_classes(
    names: Annotated[list[str] | None, typer.Argument(help="Default: every class.")] = None,
    method: MethodOption = FUSED_METHOD,
    as_json: JsonOption = False,
) -> None:
    """Train classes now, instead of on first use."""
    with open_library() as library, open_progress_bar() as progress:
        names = names or [info.name for info in library.classes.list()]
        classes = [library.classes.train(name, method=method, progress=progress) for name in names]
    print_result(as_json, {"classes": classes}, _format_classes(classes))


@app.command("list")
def list_classes(as_json: JsonOption = False) -> None:
    """List the bundled and user-defined classes."""
    with open_library() as library:
        classes = library.classes.list()
    print_result(as_json, {"classes": classes}, _format_classes(classes))


@app.command("show")
def show_class(name: NameArgument, as_json: JsonOption = False) -> None:
    """Print a class's script."""
    with open_library() as library:
        details = library.classes.get(name)
    lines = details.script.expandtabs(2).splitlines() if details.script else _format_classes([details])
    print_result(as_json, details, lines)


@app.command("sample")
def sample_class(
    source: Annotated[str, typer.Argument(metavar="NAME|SCRIPT", help="A class, or a .js file to preview.")],
    count: Annotated[int, typer.Option(min=1, help=f"Up to {MAX_SAMPLES}.")] = DEFAULT_PREVIEW_SAMPLES,
    seed: SeedOption = 0,
    sheet_path: Annotated[Path | None, typer.Option("--sheet", help="Write a numbered contact sheet, as PNG.")] = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="Write the meshes into this new directory, as PLY.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Sample shapes from a class, and show their parameters."""
    from shapedex import generate_samples, render_sample_sheet

    if source.lower().endswith(".js"):
        samples = generate_samples(_load_generator(Path(source)), count, seed)
    else:
        with open_library() as library:
            samples = library.classes.sample(source, count, seed=seed)
    with translate_file_errors():
        if output_directory:
            _write_meshes(samples, output_directory)
        if sheet_path:
            sheet_path.write_bytes(render_sample_sheet(samples))
    rows = [(sample.number, *(f"{value:.4g}" for value in sample.parameters.values())) for sample in samples]
    lines = format_table(("number", *samples[0].parameters), rows)
    print_result(as_json, {"samples": serialize_samples(samples)}, lines)


@app.command("remove")
def remove_class(name: NameArgument, as_json: JsonOption = False) -> None:
    """Remove a class. A bundled class loses only its training."""
    with open_library() as library:
        details = library.classes.remove(name)
    subject = f"the training of {details.name}" if details.source == "bundled" else details.name
    print_result(as_json, {"removed": details.name}, [f"Removed {subject}."])


def serialize_samples(samples: Sequence[Sample]) -> list[dict[str, object]]:
    """Return the JSON form of `samples`, which omits their meshes."""
    return [{"number": sample.number, "parameters": sample.parameters} for sample in samples]


def _load_generator(path: Path) -> Generator:
    from charset_normalizer import from_bytes

    from shapedex import Generator

    with translate_file_errors():
        script = from_bytes(path.read_bytes()).best()
    if script is None:
        raise InvalidRequestError(f"{path} is not a script: it is not text.")
    return Generator.load(str(script), str(path))


def _write_meshes(samples: Sequence[Sample], output_directory: Path) -> None:
    """Raise `FileExistsError` instead of overwriting a file."""
    from shapedex import export_mesh

    output_directory.mkdir(parents=True, exist_ok=True)
    for sample in samples:
        with (output_directory / f"{sample.number}.ply").open("xb") as file:
            file.write(export_mesh(sample.mesh, "ply"))


def _format_classes(classes: Sequence[ClassInfo]) -> list[str]:
    rows = [(info.name, info.source, info.samples or "", ", ".join(info.trained) or "on first use") for info in classes]
    return format_table(("name", "source", "samples", "trained"), rows)
