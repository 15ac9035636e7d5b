"""Summarize what an ingest changed."""

from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING

from shapedex.catalog.files import ARCHIVE_FORMAT
from shapedex.catalog.paths import is_at_or_under
from shapedex.catalog.status import Failure, FileWarning
from shapedex.progress import Note

if TYPE_CHECKING:
    from shapedex.ingest.context import IndexingContext
    from shapedex.ingest.stage import ScanState


@dataclass
class IngestReport:
    """The counts are of files."""

    added: int = 0
    changed: int = 0
    moved: int = 0
    removed: int = 0
    unchanged: int = 0
    failed: int = 0
    unsupported: int = 0
    failures: list[Failure] = field(default_factory=list)
    # Model files in formats that have no reader. They do not count as failed.
    unsupported_files: list[Failure] = field(default_factory=list)
    # Of the files that this run has read.
    warnings: list[FileWarning] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def add_diagnostics(self, context: IndexingContext) -> None:
        reported_paths = {failure.path for failure in self.failures}
        self.failures += [failure for path, failure in context.failures_by_path.items() if path not in reported_paths]
        self.failed = len(self.failures)
        self.notes += context.notes


def build_report(context: IndexingContext, scan: ScanState) -> IngestReport:
    assert scan.plan and scan.moves is not None
    plan, report = scan.plan, IngestReport()
    moved_paths, moved_ids = {new.path for _, new in scan.moves}, {old.id for old, _ in scan.moves}
    for row in (row for row in [*plan.unchanged_rows, *scan.saved_rows] if row.shape_id):
        previous = plan.stored_rows.get(row.path)
        if row.path in moved_paths:
            report.moved += 1
        elif previous is None:
            report.added += 1
        elif (previous.digest, previous.shape_id) != (row.digest, row.shape_id):
            report.changed += 1
        elif any(is_at_or_under(row.path, directory) for directory in plan.relocated_paths):
            report.moved += 1
        else:
            report.unchanged += 1
    report.removed = sum(
        row.path in plan.stored_rows and row.format != ARCHIVE_FORMAT and row.id not in moved_ids
        for row in plan.missing_rows + plan.excluded_rows
    )
    unsupported_rows = (row for row in [*plan.unchanged_rows, *scan.saved_rows] if row.is_unsupported)
    report.unsupported_files = sorted((Failure(row.path, str(row.error)) for row in unsupported_rows), key=astuple)
    report.unsupported = len(report.unsupported_files)
    warnings = (FileWarning(row.path, *item) for row in scan.saved_rows for item in (row.warnings or {}).items())
    report.warnings = sorted(warnings, key=astuple)
    report.add_diagnostics(context)
    return report
