"""Index the retired shapes that a changed file has restored."""

from collections.abc import Sequence
from itertools import batched

from shapedex.index import backlog
from shapedex.index.shape_vectors import index_restored_shapes
from shapedex.ingest.stage import PipelineRun, Stage
from shapedex.ingest.stages.vectors import VectorStage


class RestorationStage(Stage[int]):
    """The later stages look only above the watermarks, so they would miss these shapes."""

    def find_pending(self, run: PipelineRun) -> list[int]:
        return backlog.list_restored_shapes(run.connection) if run.is_geometric else []

    def process_batch(self, run: PipelineRun, items: Sequence[int]) -> None:
        for batch in batched(items, VectorStage.items_per_job, strict=False):
            index_restored_shapes(run.connection, batch)
            # This lets the caller cancel.
            run.context.progress.advance(0)
