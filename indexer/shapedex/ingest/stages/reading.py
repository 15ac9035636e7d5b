"""Have the workers read the planned files, and commit the scan after the last of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from shapedex.catalog import files, listing
from shapedex.catalog.files import FileRow
from shapedex.catalog.retirement import purge_expired_rows
from shapedex.db.connection import Connection
from shapedex.errors import ParseError
from shapedex.ingest.dispatch import Job
from shapedex.ingest.file_job import serialize_file, store_file
from shapedex.ingest.identity import Move, resolve_moves
from shapedex.ingest.plan import Plan, get_archive_path, is_row_current
from shapedex.ingest.scan import ScannedFile
from shapedex.ingest.stage import JobContext, PipelineRun, QueuedStage
from shapedex.io.archives.spool import delete_spools
from shapedex.io.formats import READER_VERSION, UNSUPPORTED_FORMATS, describe_unsupported_format, get_format_name
from shapedex.io.formats.parsing import HEADER_BYTES, check_limits
from shapedex.io.sources import FileAccessError

# A large directory becomes searchable in passes of this many files, or of a fraction of the library if that is more.
MIN_FILES_PER_PASS = 2000
_LIBRARY_FRACTION_PER_PASS = 0.25
# Small files share a job, since a job costs more than reading one.
_MAX_JOB_BYTES = 500_000
_MIN_JOB_COUNT = 8
# The limits of a file of at least this size are checked before a job is enqueued.
_LARGE_FILE_BYTES = 64 * 1024**2


class ReadingStage(QueuedStage[str]):
    task_name = "read_files"
    title = "Reading files"
    items_per_job = 16

    def find_pending(self, run: PipelineRun) -> list[str]:
        if not (run.scan and run.scan.unread_paths):
            return []
        count = max(MIN_FILES_PER_PASS, int(listing.count_shapes(run.connection) * _LIBRARY_FRACTION_PER_PASS))
        return run.scan.unread_paths[:count]

    def process_batch(self, run: PipelineRun, items: Sequence[str]) -> None:
        assert run.scan and run.scan.plan
        context, plan = run.context, run.scan.plan
        context.progress.begin_stage(self.title, len(items))
        rows = self._read_files(run, plan, items)
        for path in items:
            row = rows.get(path)
            if row is None or row.stat_signature != plan.files_to_read[path].stat_signature:
                context.report_failure(path, "it changed while it was being read")
                plan.archive_rows = [
                    archive for archive in plan.archive_rows if not path.startswith(f"{archive.path}/")
                ]
            elif row.error and not row.is_unsupported:
                context.report_failure(path, row.error)
        run.scan.saved_rows += [rows[path] for path in items if path not in context.failures_by_path]
        del run.scan.unread_paths[: len(items)]

    def finish(self, run: PipelineRun) -> None:
        scan = run.scan
        if scan and scan.unread_paths:
            files.apply_changes(run.connection)
            run.needs_pass = True
        elif scan and scan.plan and scan.moves is None:
            scan.moves = _commit_scan(run.connection, scan.plan, scan.saved_rows)
            delete_spools(scan.plan.archive_locations.values())

    def run_job(self, job: JobContext, items: list[Any], is_local: bool) -> None:
        for serialized_file in items:
            store_file(job, serialized_file, is_local)

    def _read_files(self, run: PipelineRun, plan: Plan, paths: Sequence[str]) -> dict[str, FileRow]:
        """Any worker can try first. This machine then reads the files that the others could not access."""
        unread_paths = [path for path in paths if not _reject_without_parsing(run, path, plan.files_to_read[path])]
        rows = files.get_latest_rows(run.connection, list(set(paths) - set(unread_paths)))
        for is_local in (False, True):
            if unread_paths:
                queue_name = run.context.worker.private_queue if is_local else None
                self.dispatch_jobs(run, self._group_files(plan, unread_paths, is_local), queue_name)
                rows |= files.get_latest_rows(run.connection, unread_paths)
                unread_paths = [
                    path for path in unread_paths if not is_row_current(rows.get(path), plan.files_to_read[path])
                ]
        return rows

    def _group_files(self, plan: Plan, paths: Sequence[str], is_local: bool) -> Iterator[Job]:
        max_file_count = min(self.items_per_job, len(paths) / _MIN_JOB_COUNT)
        batch, byte_count = [], 0
        for path in paths:
            batch.append(serialize_file(path, plan.files_to_read[path]))
            byte_count += plan.files_to_read[path].byte_count
            if byte_count > _MAX_JOB_BYTES or len(batch) >= max_file_count or path == paths[-1]:
                yield Job({"items": batch, "is_local": is_local}, 0 if is_local else len(batch))
                batch, byte_count = [], 0


def _reject_without_parsing(run: PipelineRun, path: str, scanned: ScannedFile) -> bool:
    """Record an error and return True if the format is unsupported, or the size or header exceeds a limit."""
    format_name = get_format_name(path)
    if cause := describe_unsupported_format(format_name) or _find_exceeded_limit(scanned, format_name):
        row = FileRow(path, format_name, scanned.byte_count, scanned.stat_signature, READER_VERSION, error=cause)
        row.archive, row.is_unsupported = get_archive_path(scanned.source), format_name in UNSUPPORTED_FORMATS
        files.save_file(run.connection, row)
        run.context.progress.advance()
    return bool(cause)


def _find_exceeded_limit(scanned: ScannedFile, format_name: str) -> str | None:
    source = scanned.source
    if source.members or scanned.byte_count < _LARGE_FILE_BYTES:
        return scanned.rejection_reason
    try:
        with source.open() as (file, size):
            check_limits(file.read(HEADER_BYTES), size, format_name)
    except FileAccessError:
        return None
    except ParseError as error:
        return str(error)
    return None


def _commit_scan(connection: Connection, plan: Plan, saved_rows: Sequence[FileRow]) -> list[Move]:
    """Apply changes, removals and moves in one transaction. Return the moves."""
    with connection.transaction():
        for row in plan.archive_rows:
            files.save_file(connection, row)
        files.apply_changes(connection)
        files.mark_missing(connection, plan.missing_rows)
        shape_ids = {row.shape_id for row in [*plan.unchanged_rows, *saved_rows] if row.shape_id}
        moves = resolve_moves(connection, plan.scanned_paths, shape_ids)
    purge_expired_rows(connection)
    return moves
