"""Project descriptor values to vectors, and build the HNSW indexes of new vector spaces."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import psycopg

from shapedex.index import backlog, hnsw, versions
from shapedex.index.descriptor_rows import ReleaseMismatchError
from shapedex.index.shape_vectors import write_vectors
from shapedex.ingest.stage import JobContext, PipelineRun, QueuedStage

# Planner statistics are refreshed after writing vectors for more than this fraction of the library.
_ANALYZE_FRACTION = 0.1


class VectorStage(QueuedStage[int]):
    task_name = "write_vectors"
    title = "Writing vectors"
    items_per_job = 100

    def find_pending(self, run: PipelineRun) -> list[int]:
        backlog.advance_watermarks(run.connection)
        if run.version is None:
            return []
        id_lists = (backlog.list_missing_vectors(run.connection, space) for space in run.version.spaces)
        return sorted(set[int]().union(*id_lists))

    def process_batch(self, run: PipelineRun, items: Sequence[int]) -> None:
        assert run.version
        # Workers cannot see an uncommitted space, and a single job is not worth enqueuing.
        is_committed = run.connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        if is_committed and len(items) > self.items_per_job:
            super().process_batch(run, items)
        else:
            run.context.progress.begin_stage(self.title, len(items))
            for batch in batched(items, self.items_per_job, strict=False):
                write_vectors(run.connection, run.version, batch)
                run.context.progress.advance(len(batch))
        backlog.advance_watermarks(run.connection)
        run.needs_analyze |= len(items) > _ANALYZE_FRACTION * run.version.library_size

    def get_job_arguments(self, run: PipelineRun, items: Sequence[int]) -> dict[str, Any]:
        return {"version_id": run.version and run.version.id}

    def run_job(self, job: JobContext, items: list[Any], version_id: int) -> None:
        if (version := versions.get_version(job.connection, version_id)) is None:
            raise ReleaseMismatchError
        write_vectors(job.connection, version, items)

    def finish(self, run: PipelineRun) -> None:
        # An index is built much faster in bulk than by insertion.
        while run.unindexed_spaces:
            hnsw.build_vector_index(run.connection, run.unindexed_spaces.pop(0))
        if run.version and run.is_version_new:
            hnsw.build_fused_index(run.connection, run.version.id)
        if run.needs_analyze:
            run.connection.execute(
                """ANALYZE shape, file, measurement, hole, descriptor, vector_space, shape_vector, fused_vector,
                           knn_list, duplicate"""
            )
            run.needs_analyze = False
        backlog.compact_row_counts(run.connection)
