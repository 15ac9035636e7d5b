"""Commands that update the index or report its status."""

import json
import logging
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex import InvalidRequestError
from shapedex.constants import RETENTION_DAYS
from shapedex_server.cli.arguments import ExcludesOption, JsonOption, WorkersOption
from shapedex_server.cli.context import open_library, open_progress_bar
from shapedex_server.cli.output import format_file_counts, get_file_counts, print_result
from shapedex_server.service.lifecycle import run_service
from shapedex_server.service.logs import log, log_start, log_stop, print_diagnostic

if TYPE_CHECKING:
    from shapedex import Status


def ingest_paths(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Directories or files of models.  [default: every root]")
    ] = None,
    excludes: ExcludesOption = None,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring the index up to date with directories of models."""
    log_start("ingest")
    try:
        with open_library() as library, open_progress_bar() as progress:
            report = library.ingest(paths or None, excludes=excludes or (), workers=workers, progress=progress)
        log("report", f"Indexed: {format_file_counts(report)}", **get_file_counts(report))
    finally:
        log_stop("ingest")
    details = {name: getattr(report, name) for name in ("failures", "unsupported_files", "warnings")}
    lines = [format_file_counts(report)]
    if report.unsupported or report.warnings:
        lines.append("`shapedex status` lists the unsupported files, and the warnings of repaired ones.")
    print_result(as_json, {**get_file_counts(report), **details}, lines)


def reindex_library(
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Store a descriptor parameter, such as words.image_size=256."),
    ] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Fit the codebook and projections again.")] = False,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute whatever is missing or stale from the stored meshes, and retry failed files."""
    parameters = dict(map(_parse_assignment, assignments or []))
    with open_library() as library, open_progress_bar() as progress:
        report = library.reindex(parameters, refit=refit, workers=workers, progress=progress)
    line = "The index is up to date."
    if report.failed:
        line = f"{report.failed:,} files could not be indexed. `shapedex status` lists them."
    print_result(as_json, {"failed": report.failed, "failures": report.failures}, [line])


def _parse_assignment(assignment: str) -> tuple[str, float | str]:
    """A value that is not a JSON number stays a string. The library checks it against the parameter's type."""
    name, _, text = assignment.partition("=")
    if not text:
        raise InvalidRequestError(f"--set takes NAME=VALUE, not {assignment!r}.")
    try:
        value = json.loads(text)
    except ValueError:
        return name, text
    return name, value if type(value) in (int, float) else text


def forget_path(
    path: Annotated[Path, typer.Argument(help="A directory or file.")], as_json: JsonOption = False
) -> None:
    """Remove a directory or file from the index. The disk is not modified."""
    with open_library() as library, open_progress_bar() as progress:
        file_count = library.forget(path, progress=progress)
    print_result(as_json, {"removed": file_count}, [f"{file_count:,} removed"])


def run_worker(
    workers: Annotated[int | None, typer.Option(min=1, help="Processes.  [default: one for each core]")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the jobs of ingests and servers that share this database, until stopped."""
    library = open_library()

    def report_ready(process_count: int) -> None:
        print_result(as_json, {"workers": process_count}, [f"Taking jobs with {process_count} processes."])
        log("ready", "Taking jobs", workers=process_count)

    def report_error(error: BaseException) -> None:
        print_diagnostic(f"A job will be retried: {error}", "error", level=logging.ERROR, error=error)

    def run_jobs(stop_event: threading.Event) -> None:
        from shapedex_server.cli.progress import ProgressBar

        with ProgressBar(stop_event) as progress:
            # A visible bar would share a terminal line with the output of `report_ready`.
            progress.report_idle()
            library.run_worker(
                stop_event, workers=workers, on_ready=report_ready, on_error=report_error, progress=progress
            )

    run_service("worker", library, run_jobs)


def show_status(as_json: JsonOption = False) -> None:
    """Show counts, the backlog, and failed files with their errors."""
    with open_library() as library:
        status = library.status()
    print_result(as_json, status, _format_status(status))


def _format_status(status: Status) -> list[str]:
    lines = [
        f"{status.shapes:,} shapes in {status.files:,} files, {status.pending:,} pending, {status.failed:,} failed"
    ]
    lines += [f"Unreachable root {root.path}: {root.unavailable_reason}" for root in status.roots if not root.reachable]
    if status.missing:
        lines.append(f"{status.missing:,} files are missing. Each keeps its id for {RETENTION_DAYS} days.")
    if (embeddings := status.learned).missing:
        cause = f": {embeddings.unavailable}" if embeddings.unavailable else ""
        lines.append(f"{embeddings.shapes:,} shapes have an embedding, and {embeddings.missing:,} do not{cause}.")
    for activity in status.activities:
        step_counts = f", {activity.done:,} of {activity.total:,}" if activity.total else ""
        lines.append(f"In progress: {activity.stage}{step_counts}")
    for name, parameters in status.descriptors.items():
        lines.append(f"{name}: " + " ".join(f"{key}={value}" for key, value in parameters.items()))
    if status.unsupported or status.warned:
        lines.append(f"{status.unsupported:,} files are in unsupported formats, and {status.warned:,} have warnings.")
    lines += [f"Failed {failure.path}: {failure.error}" for failure in status.failures]
    lines += [f"Unsupported {file.path}: {file.error}" for file in status.unsupported_files]
    return lines + [f"Warning {warning.path}: {warning.message}" for warning in status.warnings]
