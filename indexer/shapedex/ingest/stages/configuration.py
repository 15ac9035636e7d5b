"""Choose the configuration of each descriptor, and fit the codebooks that are missing or stale."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from shapedex.arrays import Array, Arrays
from shapedex.catalog import listing
from shapedex.db.connection import Connection
from shapedex.descriptors.base import Descriptor, TrainedDescriptor
from shapedex.descriptors.registry import DescriptorConfig, build_descriptors
from shapedex.embedding.registry import MODEL_DISABLED_REASON
from shapedex.errors import UnavailableError
from shapedex.index import backlog, descriptor_rows, versions
from shapedex.ingest.context import IndexingContext
from shapedex.ingest.stage import PipelineRun, Stage
from shapedex.runtime.process_pool import TaskFailedError

_CODEBOOK_SAMPLE_SIZE = 80
# A new codebook invalidates every value. It is refitted whenever the library doubles, up to this size.
_STABLE_LIBRARY_SIZE = 500
# Up to this many new shapes are added to the active version first, so that they do not wait for a refit.
_MAX_FAST_PATH_SHAPES = 20


class ConfigurationStage(Stage[Descriptor]):
    def find_pending(self, run: PipelineRun) -> list[Descriptor]:
        """Return the descriptors that need a new configuration."""
        connection, shape_count = run.connection, listing.count_shapes(run.connection)
        run.version = versions.get_active_version(connection) if shape_count else None
        run.is_refit_deferred = not run.is_refit_deferred and _can_defer_refit(run)
        if run.is_refit_deferred or not shape_count:
            return []
        return [
            descriptor for descriptor in _list_descriptors(connection) if _needs_config(run, descriptor, shape_count)
        ]

    def process_batch(self, run: PipelineRun, items: Sequence[Descriptor]) -> None:
        for descriptor in items:
            model = _fit_model(run.context, descriptor) if isinstance(descriptor, TrainedDescriptor) else {}
            descriptor_rows.save_config(run.connection, descriptor, model, listing.count_shapes(run.connection))

    def finish(self, run: PipelineRun) -> None:
        run.target_configs = list_target_configs(run.connection)
        if run.is_refit_deferred and run.version:
            run.configs, run.needs_pass = [space.config for space in run.version.select_geometric_spaces()], True
        else:
            run.configs = [
                config for config in run.target_configs if config.descriptor.is_geometric == run.is_geometric
            ]
        for config in run.target_configs:
            if not config.descriptor.is_geometric and not run.context.database.settings.learned:
                descriptor_rows.set_unavailable_reason(run.connection, config, MODEL_DISABLED_REASON)


def list_target_configs(connection: Connection) -> list[DescriptorConfig]:
    """Return the newest configuration that matches each descriptor's parameters. An empty library has none."""
    descriptors = _list_descriptors(connection) if listing.count_shapes(connection) else []
    matches = (descriptor_rows.find_latest_config(connection, descriptor) for descriptor in descriptors)
    return [match[0] for match in matches if match]


def _list_descriptors(connection: Connection) -> list[Descriptor]:
    return build_descriptors(descriptor_rows.get_parameters(connection))


def _can_defer_refit(run: PipelineRun) -> bool:
    if not (run.is_geometric and run.version):
        return False
    return 0 < backlog.count_new_shapes(run.connection, run.version) <= _MAX_FAST_PATH_SHAPES < run.version.library_size


def _needs_config(run: PipelineRun, descriptor: Descriptor, shape_count: int) -> bool:
    if descriptor.is_geometric and not run.is_geometric:
        return False
    if (match := descriptor_rows.find_latest_config(run.connection, descriptor)) is None:
        return True
    fit_shape_count = match[1]
    is_stale = fit_shape_count < _STABLE_LIBRARY_SIZE and shape_count >= 2 * fit_shape_count
    return isinstance(descriptor, TrainedDescriptor) and (run.force_refit or is_stale)


def _fit_model(context: IndexingContext, descriptor: TrainedDescriptor) -> Arrays:
    """The sample is small, so this machine processes it without jobs."""
    from shapedex.ingest import tasks

    process_pool = context.worker.process_pool
    shape_ids = descriptor_rows.sample_shapes(context.connection, _CODEBOOK_SAMPLE_SIZE)
    context.progress.begin_stage(f"Fitting {descriptor.name}", len(shape_ids))

    def extract_features(shape_id: int) -> Array:
        surface = listing.get_surface_bytes(context.connection, shape_id)
        return process_pool.call(tasks.extract_local_features, surface, descriptor)

    feature_arrays, last_error = [], None
    executor = ThreadPoolExecutor(process_pool.size)
    try:
        for future in [executor.submit(extract_features, shape_id) for shape_id in shape_ids]:
            try:
                feature_arrays.append(future.result())
            except TaskFailedError as error:
                last_error = error
            context.progress.advance()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
    if not feature_arrays:
        raise UnavailableError(f"The descriptor {descriptor.name!r} failed on every sampled shape: {last_error}")
    return process_pool.call(descriptor.fit, np.concatenate(feature_arrays))
