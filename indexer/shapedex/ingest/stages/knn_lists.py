"""Update the stale lists of the k-nearest-neighbour graph."""

from collections.abc import Sequence
from typing import Any

from shapedex.catalog import listing
from shapedex.index import backlog
from shapedex.ingest.stage import JobContext, PipelineRun, QueuedStage


class KnnListStage(QueuedStage[int]):
    task_name = "update_knn_lists"
    title = "Updating neighbour lists"
    items_per_job = 20
    needs_writer_lock = False

    def find_pending(self, run: PipelineRun) -> list[int]:
        return backlog.list_stale_knn_lists(run.connection, run.version) if run.version else []

    def get_job_arguments(self, run: PipelineRun, items: Sequence[int]) -> dict[str, Any]:
        # If every list is recomputed, no shape needs to be inserted into its neighbours' lists.
        is_partial = len(items) < listing.count_shapes(run.connection)
        return {"version_id": run.version and run.version.id, "updates_neighbours": is_partial}

    def run_job(self, job: JobContext, items: list[Any], version_id: int, updates_neighbours: bool) -> None:
        for shape_id in items:
            job.connection.execute("SELECT update_knn_list(%s, %s, %s)", [shape_id, version_id, updates_neighbours])
