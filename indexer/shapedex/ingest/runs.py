"""The operations that bring a library up to date: ingest, reindex, and moving a root."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from shapedex.catalog import files, roots, status
from shapedex.catalog.paths import to_disk_path, to_stored_path
from shapedex.constants import EMBEDDING_METHOD
from shapedex.db.connection import Connection, Database
from shapedex.descriptors.base import ParameterValue
from shapedex.descriptors.registry import build_descriptors
from shapedex.embedding.registry import list_model_names
from shapedex.errors import InvalidRequestError
from shapedex.index import descriptor_rows
from shapedex.ingest.context import IndexingContext, run_with_reconnect
from shapedex.ingest.pipeline import backfill_embeddings, create_worker, update_index
from shapedex.ingest.plan import Plan
from shapedex.ingest.relocation import check_destination
from shapedex.ingest.report import IngestReport, build_report
from shapedex.ingest.retries import schedule_retries
from shapedex.ingest.roots import (
    get_host,
    list_outermost_roots,
    register_paths,
    resolve_stored_path,
    update_reachability,
)
from shapedex.ingest.scan import resolve_existing_path
from shapedex.ingest.stage import ScanState
from shapedex.progress import Progress


def ingest(
    database: Database,
    paths: Sequence[Path],
    progress: Progress | None = None,
    workers: int | None = None,
    excludes: Sequence[str] = (),
    include_embeddings: bool = True,
) -> IngestReport:
    """Index the directories and files in `paths`, or every root if it is empty. Directories become roots."""

    def index_paths(context: IndexingContext) -> IngestReport:
        root_paths = [] if paths else [root.directory for root in list_outermost_roots(context.connection)]
        if not paths and not root_paths:
            raise InvalidRequestError("The library has no roots on this machine. Name a directory to index.")
        if real_paths and not any(map(Path.exists, real_paths)):
            with context.acquire_writer_lock():
                update_reachability(context.connection)
            resolve_existing_path(real_paths[0])
        return index_files(context, real_paths, root_paths)

    def index_embeddings(context: IndexingContext) -> None:
        backfill_embeddings(context)
        report.add_diagnostics(context)

    with create_worker(database, workers) as worker:
        real_paths = register_paths(database, paths, excludes)
        report = run_with_reconnect(database, worker, progress, index_paths)
        if include_embeddings:
            run_with_reconnect(database, worker, progress, index_embeddings)
    return report


def index_files(
    context: IndexingContext,
    paths: Sequence[Path],
    changed_paths: Sequence[Path] = (),
    amend_plan: Callable[[Plan], None] | None = None,
    due_retries_only: bool = False,
) -> IngestReport:
    """Make `paths`, and those of `changed_paths` that are in a root, searchable by geometry.

    Failures that may be transient are retried; with `due_retries_only`, only those whose retry time has passed.
    """
    scan = ScanState(paths, changed_paths, amend_plan)
    with context.acquire_writer_lock():
        schedule_retries(context.connection, due_retries_only)
        update_index(context, scan)
        status.set_indexing_error(context.connection, [*map(to_stored_path, [*paths, *changed_paths])], None)
    return build_report(context, scan)


def move_root(
    database: Database, source: Path, destination: Path, progress: Progress | None = None, workers: int | None = None
) -> IngestReport:
    """Rewrite the paths of the files and roots under `source` to be under `destination`, and scan that."""
    destination = resolve_existing_path(destination)

    def rewrite_paths(context: IndexingContext) -> None:
        with context.acquire_writer_lock():
            stored_source = resolve_stored_path(context.connection, source)
            check_destination(context.connection, stored_source, destination)
            roots.move_root(context.connection, stored_source, destination, get_host(database))

    with create_worker(database, workers) as worker:
        run_with_reconnect(database, worker, progress, rewrite_paths)
    return ingest(database, [destination], progress, workers)


def reindex(
    database: Database,
    parameters: Mapping[str, ParameterValue],
    refit: bool = False,
    progress: Progress | None = None,
    workers: int | None = None,
) -> IngestReport:
    """Store the descriptor `parameters`, read failed files again, and compute whatever is missing, stale or failed.

    The report lists every failure that remains in the library.
    """

    def rebuild_index(context: IndexingContext) -> IngestReport:
        with context.acquire_writer_lock():
            _validate_parameters(descriptor_rows.get_parameters(context.connection), parameters)
            descriptor_rows.save_parameters(context.connection, parameters)
            schedule_retries(context.connection, due_only=False)
            update_index(context, _prepare_failed_file_scan(context.connection), force_refit=refit)
        backfill_embeddings(context)
        report = IngestReport(failures=status.list_failures(context.connection))
        report.add_diagnostics(context)
        return report

    with create_worker(database, workers) as worker:
        return run_with_reconnect(database, worker, progress, rebuild_index)


def _prepare_failed_file_scan(connection: Connection) -> ScanState | None:
    """Invalidate the failed files, and return a scan of those that this machine can access, or None."""
    paths = sorted(filter(Path.is_file, map(to_disk_path, files.invalidate_failures(connection))))
    all_roots = roots.list_roots(connection)
    rootless_paths = [path for path in paths if not any(root.contains(path) for root in all_roots)]
    return ScanState(rootless_paths, paths) if paths else None


def _validate_parameters(stored: Mapping[str, ParameterValue], updates: Mapping[str, ParameterValue]) -> None:
    """Parameters constrain each other, so `updates` are validated together with the `stored` ones."""
    build_descriptors({**stored, **updates})
    model_name = updates.get(f"{EMBEDDING_METHOD}.model")
    if model_name is not None and model_name not in (model_names := list_model_names()):
        raise InvalidRequestError(f"There is no model {model_name!r}. Choose from {', '.join(model_names)}.")
