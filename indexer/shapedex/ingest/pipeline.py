"""The indexing pipeline. Each stage computes what is missing or stale, so every run resumes where the last stopped.

A geometric run holds the writer lock throughout. An embedding run, which is slower, follows it and holds the lock
only for the stages that need it.
"""

from contextlib import nullcontext
from copy import replace
from functools import partial
from itertools import groupby
from typing import Any

from shapedex.db.connection import Connection, Database
from shapedex.descriptors.registry import DescriptorConfig
from shapedex.ingest.context import IndexingContext
from shapedex.ingest.stage import JobContext, PipelineRun, QueuedStage, ScanState, Stage
from shapedex.ingest.stages.activation import ActivationStage
from shapedex.ingest.stages.class_scores import ClassScoreStage
from shapedex.ingest.stages.configuration import ConfigurationStage
from shapedex.ingest.stages.descriptors import DescriptorStage
from shapedex.ingest.stages.duplicates import DuplicateChainStage, DuplicateStage
from shapedex.ingest.stages.knn_lists import KnnListStage
from shapedex.ingest.stages.measurements import MeasurementStage
from shapedex.ingest.stages.projection import ProjectionStage
from shapedex.ingest.stages.reading import ReadingStage
from shapedex.ingest.stages.restoration import RestorationStage
from shapedex.ingest.stages.scanning import ScanningStage
from shapedex.ingest.stages.vectors import VectorStage
from shapedex.ingest.writer_lock import is_token_held
from shapedex.runtime.process_pool import ProcessPool
from shapedex.runtime.worker import Worker

STAGES: tuple[Stage[Any], ...] = (
    ScanningStage(),
    ReadingStage(),
    RestorationStage(),
    MeasurementStage(),
    ConfigurationStage(),
    DescriptorStage(),
    ProjectionStage(),
    VectorStage(),
    ClassScoreStage(),
    KnnListStage(),
    ActivationStage(),
    DuplicateStage(),
    DuplicateChainStage(),
)


def update_index(context: IndexingContext, scan: ScanState | None = None, force_refit: bool = False) -> None:
    """Make every shape searchable by geometry, after reading the files that `scan` finds."""
    with context.acquire_writer_lock():
        _run_passes(PipelineRun(context, scan=scan, force_refit=force_refit))


def backfill_embeddings(context: IndexingContext) -> None:
    """Compute and index the missing multi-view embeddings. If the model is unavailable, the next run tries again."""
    _run_passes(PipelineRun(context, is_geometric=False))


def _run_passes(run: PipelineRun) -> None:
    while run.needs_pass:
        run.needs_pass = False
        for needs_lock, stages in groupby(STAGES, lambda stage: stage.needs_writer_lock):
            with run.context.acquire_writer_lock() if needs_lock else nullcontext():
                for stage in stages:
                    stage.execute(run)


def create_worker(database: Database, process_count: int | None = None) -> Worker:
    """Return a worker for the jobs of every stage. `process_count` defaults to the number of cores."""
    # Each of its processes has one core.
    settings, config_cache = replace(database.settings, thread_count=1), dict[int, DescriptorConfig]()

    def handle_job(
        stage: QueuedStage[Any], connection: Connection, pool: ProcessPool, fencing_token: int | None, **arguments: Any
    ) -> None:
        if fencing_token is None or is_token_held(connection, fencing_token):
            stage.run_job(JobContext(connection, pool, settings, fencing_token, config_cache), **arguments)

    handlers = {stage.task_name: partial(handle_job, stage) for stage in STAGES if isinstance(stage, QueuedStage)}
    return Worker(database.url, partial(database.connect, durable=False), handlers, process_count)
