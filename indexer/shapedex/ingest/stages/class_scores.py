"""Keep the densities and scores of classes and concepts current."""

from collections.abc import Sequence

from shapedex.classes import class_rows
from shapedex.classes.training import Trainer
from shapedex.ingest.stage import PipelineRun, Stage


class ClassScoreStage(Stage[str]):
    def find_pending(self, run: PipelineRun) -> list[str]:
        """Return every class name. The trainer checks each under that class's lock."""
        return [stored.name for stored in class_rows.list_stored_classes(run.connection)] if run.version else []

    def process_batch(self, run: PipelineRun, items: Sequence[str]) -> None:
        assert run.version
        trainer = Trainer(run.connection, run.context.database.settings, run.context.progress)
        for name in items:
            trainer.train_in_version(run.version, name)
