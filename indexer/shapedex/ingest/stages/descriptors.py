"""Compute the missing descriptor values from the stored meshes."""

import time
from collections.abc import Sequence
from typing import Any

from shapedex.catalog import listing, shapes
from shapedex.descriptors.registry import DescriptorConfig
from shapedex.errors import ModelUnavailableError, NotFoundError
from shapedex.index import backlog, descriptor_rows
from shapedex.ingest.retries import compute_retry_time, describe_error, is_outage
from shapedex.ingest.stage import JobContext, PipelineRun, QueuedStage
from shapedex.runtime.job_queue import get_model_queue

# A shape id, and the ids of the configurations under which it has no value.
type MissingValues = tuple[int, list[int]]

# Embeddings become searchable in passes whose size doubles between these bounds.
MIN_EMBEDDINGS_PER_PASS = 50
_MAX_EMBEDDINGS_PER_PASS = 2000
# A short final pass would not trigger a refit of the projection, so the preceding pass may grow by this factor.
_FINAL_PASS_FACTOR = 1.5


class DescriptorStage(QueuedStage[MissingValues]):
    task_name = "compute_descriptors"
    title = "Computing descriptors"
    items_per_job = 1
    needs_writer_lock = False

    def find_pending(self, run: PipelineRun) -> list[MissingValues]:
        if run.is_geometric:
            return list(backlog.list_missing_values(run.connection, run.configs).items())
        if not run.configs or not _prepare_model(run, run.configs[0]):
            run.configs = []
            return []
        if run.embedding_config_id != run.configs[0].id:
            # Another run can change the configuration between passes.
            # Shapes that are added later wait for the next run.
            run.embedding_config_id, run.embedding_count = run.configs[0].id, 0
            run.embedding_total = backlog.count_missing_values(run.connection, run.configs[0])
        limit = _get_pass_size(run.embedding_count, run.embedding_total)
        return list(backlog.list_missing_values(run.connection, run.configs, limit).items())

    def process_batch(self, run: PipelineRun, items: Sequence[MissingValues]) -> None:
        if run.is_geometric:
            super().process_batch(run, items)
            return
        run.context.progress.begin_stage("Computing embeddings", run.embedding_total)
        run.context.progress.advance(run.embedding_count)
        self.dispatch_jobs(run, self.build_jobs(items), get_model_queue(run.configs[0].image_text_model_name))
        run.embedding_count += len(items)
        run.needs_pass = run.embedding_count < run.embedding_total

    def finish(self, run: PipelineRun) -> None:
        for path, cause in descriptor_rows.list_failures(run.connection, run.configs).items():
            run.context.report_failure(path, cause)

    def run_job(self, job: JobContext, items: list[Any]) -> None:
        for shape_id, config_ids in items:
            if missing_ids := descriptor_rows.list_missing_config_ids(job.connection, shape_id, config_ids):
                _store_values(job, shape_id, [_get_cached_config(job, config_id) for config_id in missing_ids])


def _prepare_model(run: PipelineRun, config: DescriptorConfig) -> bool:
    """Load the image-text model if any shape needs it. Record the reason and return False if it is unavailable."""
    context, settings = run.context, run.context.database.settings
    if not settings.learned:
        return False
    try:
        if backlog.list_missing_values(run.connection, [config], 1):
            config.load_image_text_model(settings, context.progress)
            context.worker.accept_model_jobs(config.image_text_model_name)
    except ModelUnavailableError as error:
        if descriptor_rows.set_unavailable_reason(run.connection, config, error.cause):
            shape_count = backlog.count_missing_values(run.connection, config)
            context.report_notice(error.code, f"{shape_count:,} shapes are indexed by geometry alone. {error}")
        return False
    descriptor_rows.set_unavailable_reason(run.connection, config, None)
    return True


def _get_pass_size(completed_count: int, total_count: int) -> int:
    size = min(max(MIN_EMBEDDINGS_PER_PASS, completed_count), _MAX_EMBEDDINGS_PER_PASS)
    remaining_count = total_count - completed_count
    return size if remaining_count >= _FINAL_PASS_FACTOR * size else remaining_count


def _get_cached_config(job: JobContext, config_id: int) -> DescriptorConfig:
    if config_id not in job.config_cache:
        job.config_cache[config_id] = descriptor_rows.get_config(job.connection, config_id)
    return job.config_cache[config_id]


def _store_values(job: JobContext, shape_id: int, configs: list[DescriptorConfig]) -> None:
    from shapedex.ingest import tasks

    start_time = time.monotonic()
    try:
        surface = listing.get_surface_bytes(job.connection, shape_id)
        values, correction = job.process_pool.call(tasks.compute_values, surface, configs, job.settings)
        if correction:
            shapes.save_upright(job.connection, shape_id, correction.rotation, correction.thumbnail)
        descriptor_rows.save_values(job.connection, shape_id, dict(zip(configs, values, strict=True)))
    except NotFoundError:
        return
    except Exception as error:
        if is_outage(error):
            raise
        retry_at = compute_retry_time(job.connection, start_time)
        descriptor_rows.save_failure(job.connection, shape_id, configs, describe_error(error), retry_at)
