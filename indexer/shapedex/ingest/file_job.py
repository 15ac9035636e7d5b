"""The worker's side of reading a file: parse it in a subprocess, and store its rows."""

import os
import time
from copy import replace
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from shapedex.catalog import files, shapes
from shapedex.catalog.files import FileRow
from shapedex.errors import ParseError
from shapedex.index.shape_vectors import index_restored_shapes
from shapedex.ingest.plan import get_archive_path
from shapedex.ingest.retries import compute_retry_time, describe_error, is_outage, sanitize_text
from shapedex.ingest.scan import ScannedFile
from shapedex.ingest.stage import JobContext
from shapedex.ingest.writer_lock import is_token_held
from shapedex.io.formats import FORMATS, READER_VERSION, get_format_name
from shapedex.io.sources import FileAccessError, FileChangedError, Source
from shapedex.runtime.process_pool import TaskFailedError

# After a longer attempt, the scanning machine does not repeat it in the same run.
_MAX_REPEATED_ATTEMPT_SECONDS = 60


def serialize_file(path: str, scanned: ScannedFile) -> list[Any]:
    """Paths on disk are percent-encoded, since JSON cannot represent every file name."""
    source = scanned.source
    disk_paths = [quote(os.fsencode(disk_path)) for disk_path in (source.boundary, source.location)]
    return [
        path,
        scanned.byte_count,
        scanned.stat_signature,
        scanned.inode,
        disk_paths,
        source.stat_signature,
        source.members,
    ]


def store_file(job: JobContext, serialized_file: list[Any], is_local: bool) -> None:
    """Unless `is_local`, a file that cannot be accessed, or fails quickly, is left for the machine that scanned it."""
    path, byte_count, stat_signature, inode, disk_paths, source_signature, members = serialized_file
    root, location = (os.fsdecode(unquote_to_bytes(disk_path)) for disk_path in disk_paths)
    source = Source(root, location, source_signature, tuple(members))
    row = FileRow(path, get_format_name(path), byte_count, stat_signature, READER_VERSION)
    row.archive, row.inode = get_archive_path(source), inode
    stored_digests = files.list_digests_by_size(job.connection, byte_count, row.format, READER_VERSION)
    start_time = time.monotonic()
    try:
        if not _try_store_file(job, row, source, stored_digests):
            _try_store_file(job, row, source, set())
    except FileChangedError:
        return
    except FileAccessError as error:
        if is_local:
            _save_failure(job, replace(row, error=describe_error(error), reader_version=None))
    except Exception as error:
        if is_outage(error):
            raise
        if is_local or time.monotonic() - start_time > _MAX_REPEATED_ATTEMPT_SECONDS:
            retry_at = compute_retry_time(job.connection, start_time)
            _save_failure(job, replace(row, error=describe_error(error), retry_at=retry_at))


def _save_failure(job: JobContext, row: FileRow) -> None:
    with job.connection.transaction():
        if _may_write(job):
            files.save_file(job.connection, row)


def _may_write(job: JobContext) -> bool:
    return job.fencing_token is not None and is_token_held(job.connection, job.fencing_token)


def _try_store_file(job: JobContext, row: FileRow, source: Source, stored_digests: set[bytes]) -> bool:
    """Return False if parsing was skipped for one of `stored_digests`, whose file has since been deleted."""
    from shapedex.ingest.tasks import ParseResult, parse_file

    connection = job.connection
    try:
        result = job.process_pool.call(parse_file, source, row.format, stored_digests)
    except FileAccessError, TaskFailedError:
        raise
    except ParseError as error:
        result = ParseResult(error=str(error))
    with connection.transaction():
        if not _may_write(job):
            return True
        shape_id = None
        if result.shape:
            is_change = bool(files.get_files(connection, [row.path]))
            shape_id, is_restored = shapes.save_shape(connection, result.shape, is_staged=is_change)
            if is_restored:
                index_restored_shapes(connection, [shape_id])
        elif result.digest and not result.error:
            shape_id = files.find_shape_by_digest(connection, row.byte_count, result.digest, READER_VERSION)
            if shape_id is None:
                return False
        completed_row = replace(
            row,
            digest=result.digest,
            shape_id=shape_id,
            error=result.error and sanitize_text(result.error),
            external_resources=result.external_resources,
            unit=FORMATS[row.format].unit if shape_id else None,
            extras=list(result.extras),
            resource_digest=result.resource_digest,
            warnings=result.warnings and {code: sanitize_text(text) for code, text in result.warnings.items()},
        )
        files.save_file(connection, completed_row)
    return True
