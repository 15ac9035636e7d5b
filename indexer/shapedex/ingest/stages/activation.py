"""Activate a completed index version, and delete those that are obsolete."""

from collections.abc import Sequence

from shapedex.catalog import listing
from shapedex.index import versions
from shapedex.index.versions import IndexVersion
from shapedex.ingest.stage import PipelineRun, Stage
from shapedex.ingest.stages.class_scores import ClassScoreStage
from shapedex.ingest.stages.configuration import list_target_configs


class ActivationStage(Stage[IndexVersion]):
    def find_pending(self, run: PipelineRun) -> list[IndexVersion]:
        return [run.version] if run.version and run.is_version_new else []

    def process_batch(self, run: PipelineRun, items: Sequence[IndexVersion]) -> None:
        [version] = items
        versions.activate_version(run.connection, version)
        run.is_version_new = False
        # A class that was added during the build has been trained only in the previous version.
        ClassScoreStage().execute(run)

    def finish(self, run: PipelineRun) -> None:
        if not listing.count_shapes(run.connection):
            # This also deletes the codebooks, so that the next shapes get ones that are fitted to them.
            versions.activate_version(run.connection, None)
        versions.delete_unused_versions(run.connection, list_target_configs(run.connection))
