"""Fit the projections that are missing or stale, and choose the index version into which the pass writes."""

from collections.abc import Mapping, Sequence
from copy import replace

import numpy as np

from shapedex.db.connection import Connection
from shapedex.descriptors.projection import Projection, fit_projection
from shapedex.descriptors.registry import DescriptorConfig
from shapedex.index import descriptor_rows, versions
from shapedex.index.versions import IndexVersion
from shapedex.ingest.stage import PipelineRun, Stage
from shapedex.ingest.stages.class_scores import ClassScoreStage
from shapedex.ingest.stages.configuration import list_target_configs
from shapedex.ingest.stages.vectors import VectorStage

PROJECTION_SAMPLE_SIZE = 5000
# Below each library size, the churn that triggers a refit, as a fraction of that size.
# A small library is refitted often, since that is fast and each shape has more influence.
_MAX_CHURN_BY_SIZE = {1000: 0.2, PROJECTION_SAMPLE_SIZE: 1, float("inf"): 3}
# While more embeddings are to come, a refit waits until their number has grown by this factor.
_BACKFILL_GROWTH_FACTOR = 2


class ProjectionStage(Stage[DescriptorConfig]):
    def find_pending(self, run: PipelineRun) -> list[DescriptorConfig]:
        return _list_stale_geometric_configs(run) if run.is_geometric else _list_stale_embedding_configs(run)

    def process_batch(self, run: PipelineRun, items: Sequence[DescriptorConfig]) -> None:
        run.context.progress.begin_stage("Fitting projections")
        if run.is_geometric:
            versions.delete_unused_versions(run.connection, run.target_configs)
        projections = {config: projection for config in items if (projection := _fit_to_sample(run.connection, config))}
        if not run.is_geometric:
            _replace_embedding_space(run, projections)
        elif projections:
            run.version = versions.create_version(run.connection, projections)
            run.is_version_new, run.unindexed_spaces = True, list(run.version.spaces)


def _list_stale_geometric_configs(run: PipelineRun) -> list[DescriptorConfig]:
    """Return every configuration of the next version, or none if the active version is still adequate."""
    version = run.version
    if run.is_refit_deferred or (version and not run.force_refit and not _is_version_stale(run, version)):
        return []
    embedding_space = version and version.select_embedding_space()
    return [*run.configs, embedding_space.config] if embedding_space else run.target_configs


def _is_version_stale(run: PipelineRun, version: IndexVersion) -> bool:
    if [space.config.id for space in version.select_geometric_spaces()] != [config.id for config in run.configs]:
        return True
    return versions.count_churn(run.connection, version) > _get_max_churn(version.library_size)


def _list_stale_embedding_configs(run: PipelineRun) -> list[DescriptorConfig]:
    # The lock was released while the values were computed, so another run can have changed everything.
    run.version = None
    target_ids = {config.id for config in list_target_configs(run.connection)}
    if not run.configs or (config := run.configs[0]).id not in target_ids:
        run.needs_pass = False
        return []
    version = versions.get_active_version(run.connection)
    space = version.select_embedding_space() if version else None
    is_config_new = space is not None and space.config.id != config.id
    # The embeddings of the previous configuration serve searches until the new ones are complete.
    if version is None or (is_config_new and run.needs_pass):
        return []
    run.version = version
    fit_count = space.fit_shape_count if space and not is_config_new else 0
    if fit_count >= PROJECTION_SAMPLE_SIZE:
        return []
    max_growth = max(_get_max_churn(fit_count), _BACKFILL_GROWTH_FACTOR * fit_count * run.needs_pass)
    return [config] if descriptor_rows.count_values(run.connection, config) - fit_count > max_growth else []


def _replace_embedding_space(run: PipelineRun, projections: Mapping[DescriptorConfig, Projection]) -> None:
    """Replace the space within the active version, so that the cost does not depend on the geometric index.

    Searches must never see it incomplete, so the stages that fill it run in the same transaction.
    """
    assert run.version
    for config, projection in projections.items():
        with run.connection.transaction():
            space = versions.replace_vector_space(run.connection, run.version.id, config, projection)
            run.version = replace(run.version, spaces=[*run.version.select_geometric_spaces(), space])
            run.unindexed_spaces = [space]
            VectorStage().execute(run)
            ClassScoreStage().execute(run)


def _get_max_churn(library_size: int) -> float:
    return library_size * next(fraction for size, fraction in _MAX_CHURN_BY_SIZE.items() if library_size < size)


def _fit_to_sample(connection: Connection, config: DescriptorConfig) -> Projection | None:
    """Return None if no shape has a value under `config`."""
    descriptor = config.descriptor
    features, nuisances, confidences = [], [], []
    shape_ids = descriptor_rows.sample_shapes(connection, PROJECTION_SAMPLE_SIZE, config)
    for _, value in descriptor_rows.iterate_values(connection, config, shape_ids):
        features.append(descriptor.get_features(value))
        nuisances.append(descriptor.get_nuisance_vector(value))
        confidences.append(descriptor.get_confidence(value))
    if not features:
        return None
    projection = fit_projection(
        np.array(features),
        descriptor.get_parities(len(features[0])),
        descriptor.dimensions,
        descriptor.whitening,
        None if nuisances[0] is None else np.array(nuisances),
    )
    prior = descriptor.get_confidence_prior(sum(confidences) / len(confidences))
    return replace(projection, confidence_prior=np.array([prior], np.float32))
