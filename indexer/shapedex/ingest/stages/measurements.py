"""Measure the dimensions, volume and holes of the stored meshes."""

import time
from collections.abc import Sequence
from typing import Any

from shapedex.catalog import listing, measurement_rows
from shapedex.errors import NotFoundError
from shapedex.ingest.retries import compute_retry_time, describe_error, is_outage
from shapedex.ingest.stage import JobContext, PipelineRun, QueuedStage


class MeasurementStage(QueuedStage[int]):
    task_name = "measure_shapes"
    title = "Measuring shapes"
    items_per_job = 10

    def find_pending(self, run: PipelineRun) -> Sequence[int]:
        return measurement_rows.list_unmeasured_shapes(run.connection) if run.is_geometric else []

    def finish(self, run: PipelineRun) -> None:
        if run.is_geometric:
            for path, cause in measurement_rows.list_failures(run.connection).items():
                run.context.report_failure(path, cause)

    def run_job(self, job: JobContext, items: list[Any]) -> None:
        from shapedex.ingest.tasks import measure_stored_mesh

        for shape_id in items:
            start_time = time.monotonic()
            try:
                mesh = listing.get_mesh_bytes(job.connection, shape_id)
                measurements = job.process_pool.call(measure_stored_mesh, mesh)
                measurement_rows.save_measurements(job.connection, shape_id, measurements)
            except NotFoundError:
                continue
            except Exception as error:
                if is_outage(error):
                    raise
                retry_at = compute_retry_time(job.connection, start_time)
                cause = f"it cannot be measured: {describe_error(error)}"
                measurement_rows.save_failure(job.connection, shape_id, cause, retry_at)
