"""Verify duplicate candidates. Each member is compared with its group's representative, so similarity never chains."""

import time
from collections.abc import Sequence
from typing import Any, ClassVar

from shapedex.catalog import listing
from shapedex.duplicates import groups
from shapedex.duplicates.relations import Match
from shapedex.errors import NotFoundError
from shapedex.ingest.retries import compute_retry_time, is_outage
from shapedex.ingest.stage import JobContext, PipelineRun, QueuedStage


class DuplicateStage(QueuedStage[int]):
    """Assign each unexamined shape to the first exact match that precedes it, or else to the closest near match."""

    task_name = "match_duplicates"
    title = "Verifying duplicates"
    items_per_job = 10
    representatives_only: ClassVar[bool] = False

    def find_pending(self, run: PipelineRun) -> Sequence[int]:
        shape_ids = groups.list_unexamined_shapes(run.connection) if run.is_geometric else []
        return sorted(shape_ids + groups.reset_successors(run.connection, shape_ids)) if shape_ids else []

    def run_job(self, job: JobContext, items: list[Any]) -> None:
        for shape_id in items:
            groups.save_match(job.connection, shape_id, *self._find_best_match(job, shape_id))

    def _find_best_match(self, job: JobContext, shape_id: int) -> tuple[int, Match | None]:
        """Return the representative's id and the match. A shape without duplicates represents itself."""
        from shapedex.ingest.tasks import compare_stored_meshes

        representative_id, best_match, mesh = shape_id, None, b""
        start_time = time.monotonic()
        for candidate_id in groups.list_candidates(job.connection, shape_id, self.representatives_only):
            try:
                mesh = mesh or listing.get_mesh_bytes(job.connection, shape_id)
                candidate_mesh = listing.get_mesh_bytes(job.connection, candidate_id)
                match = job.process_pool.call(compare_stored_meshes, candidate_mesh, mesh)
            except NotFoundError:
                continue
            except Exception as error:
                if is_outage(error):
                    raise
                retry_at = compute_retry_time(job.connection, start_time)
                job.connection.execute("UPDATE duplicate SET retry_at = %s WHERE shape_id = %s", [retry_at, shape_id])
                continue
            if match.match_type == "exact":
                return candidate_id, match
            if match.match_type == "near" and (best_match is None or match.mean_deviation < best_match.mean_deviation):
                representative_id, best_match = candidate_id, match
        return representative_id, best_match


class DuplicateChainStage(DuplicateStage):
    """Reassign shapes whose match is itself a duplicate. Representatives do not change, so no new chain forms."""

    task_name = "match_chained_duplicates"
    representatives_only = True

    def find_pending(self, run: PipelineRun) -> Sequence[int]:
        return groups.list_chained_shapes(run.connection) if run.is_geometric else []
