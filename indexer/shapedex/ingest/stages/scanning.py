"""Compare the disk with the catalog, and plan which files to read."""

from collections.abc import Sequence
from pathlib import Path

from shapedex.catalog import files
from shapedex.catalog.paths import to_stored_path
from shapedex.db.prewarm import prewarm_index
from shapedex.ingest.context import IndexingContext
from shapedex.ingest.plan import Plan, build_plan
from shapedex.ingest.relocation import inherit_excludes, relocate_root
from shapedex.ingest.roots import build_scan_targets, get_host, update_reachability
from shapedex.ingest.stage import PipelineRun, ScanState, Stage

# Fewer insertions than this do not repay reading the index sequentially.
_MIN_PREWARM_FILE_COUNT = 100


class ScanningStage(Stage[ScanState]):
    def find_pending(self, run: PipelineRun) -> list[ScanState]:
        return [run.scan] if run.scan and run.scan.plan is None else []

    def process_batch(self, run: PipelineRun, items: Sequence[ScanState]) -> None:
        [scan] = items
        run.context.progress.begin_stage("Scanning")
        scan.plan = _plan_with_relocations(run.context, scan)
        if scan.amend_plan:
            scan.amend_plan(scan.plan)
        _record_scan(run.context, scan.plan)
        scan.unread_paths = list(scan.plan.files_to_read)
        if len(scan.unread_paths) >= _MIN_PREWARM_FILE_COUNT:
            prewarm_index(run.context.database, run.connection)


def _plan_with_relocations(context: IndexingContext, scan: ScanState) -> Plan:
    """Detect a moved root before any file is read, since its excludes apply at its new path."""
    connection, host = context.connection, get_host(context.database)
    relocated_paths: list[Path] = []
    while True:
        targets = build_scan_targets(connection, scan.paths, [*scan.changed_paths, *relocated_paths])
        plan = build_plan(connection, targets, context.worker.process_pool)
        new_paths = [path for path in [*plan.files_to_read, *plan.archive_locations] if path not in plan.stored_rows]
        if destination := relocate_root(connection, new_paths, host):
            message = f"A root has moved to {to_stored_path(destination)}. It keeps its ids and excludes."
            context.report_notice("root_moved", message)
            relocated_paths.append(destination)
        elif destination := inherit_excludes(connection, new_paths, host):
            message = f"{to_stored_path(destination)} has the files of another root, and inherits its excludes."
            context.report_notice("excludes_inherited", message)
        else:
            plan.relocated_paths = [to_stored_path(path) for path in relocated_paths]
            return plan


def _record_scan(context: IndexingContext, plan: Plan) -> None:
    """Store the scan's findings before any file is read, so that an interruption leaves no stale duplicate advice."""
    connection = context.connection
    with connection.transaction():
        files.delete_files(connection, plan.excluded_rows)
        update_reachability(connection)
        unchanged_ids = {row.id for row in plan.unchanged_rows}
        files.set_verified(connection, [row for row in plan.stored_rows.values() if row.id not in unchanged_ids], False)
        files.set_verified(connection, plan.unchanged_rows, True)
        files.update_inodes(connection, plan.inodes_by_id)
    stored_errors = {
        row.path: row.error for row in plan.unchanged_rows + plan.archive_rows if row.error and not row.is_unsupported
    }
    for path, cause in sorted((plan.errors_by_path | stored_errors).items()):
        context.report_failure(path, cause)
