"""The interface of a pipeline stage, and the state that the stages share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar

from shapedex.catalog.files import FileRow
from shapedex.db.connection import Connection
from shapedex.descriptors.registry import DescriptorConfig
from shapedex.index.vector_space import VectorSpace
from shapedex.index.versions import IndexVersion
from shapedex.ingest.context import IndexingContext
from shapedex.ingest.dispatch import Job, run_jobs
from shapedex.ingest.identity import Move
from shapedex.ingest.plan import Plan
from shapedex.runtime.job_queue import BACKGROUND_QUEUE, WRITER_QUEUE
from shapedex.runtime.process_pool import ProcessPool
from shapedex.settings import Settings


@dataclass
class ScanState:
    """What to scan, and the outcome. Paths are real paths."""

    paths: Sequence[Path]
    # These are scanned only if they are in a root.
    changed_paths: Sequence[Path] = ()
    amend_plan: Callable[[Plan], None] | None = None
    plan: Plan | None = None
    unread_paths: list[str] = field(default_factory=list)
    saved_rows: list[FileRow] = field(default_factory=list)
    # None until the scan is committed.
    moves: list[Move] | None = None


@dataclass
class PipelineRun:
    """One run computes either the geometric descriptors or the multi-view embeddings, in one or more passes."""

    context: IndexingContext
    is_geometric: bool = True
    scan: ScanState | None = None
    # Fit codebooks and projections even if they are not stale.
    force_refit: bool = False

    # A stage sets this if it leaves work for another pass.
    needs_pass: bool = True
    # The configuration that each descriptor should have, and those that this pass computes.
    target_configs: list[DescriptorConfig] = field(default_factory=list)
    configs: list[DescriptorConfig] = field(default_factory=list)
    # If True, this pass extends the active version, and leaves any refit to the next.
    is_refit_deferred: bool = False
    # The version into which this pass writes. None if there is nothing to index.
    version: IndexVersion | None = None
    is_version_new: bool = False
    # Spaces whose HNSW index is built once their vectors are written.
    unindexed_spaces: list[VectorSpace] = field(default_factory=list)
    needs_analyze: bool = False
    # How many embeddings of this configuration were missing at the start, and how many have been computed since.
    embedding_config_id: int | None = None
    embedding_total: int = 0
    embedding_count: int = 0

    @property
    def connection(self) -> Connection:
        return self.context.connection


@dataclass(frozen=True)
class JobContext:
    connection: Connection
    process_pool: ProcessPool
    settings: Settings
    # None if the run that enqueued the job does not hold the writer lock.
    fencing_token: int | None
    # Lasts as long as the worker.
    config_cache: dict[int, DescriptorConfig]


class Stage[Item](ABC):
    """One step of indexing. Every method must be idempotent, since an interrupted run starts over."""

    # If False, the stage does not block other runs, unless its run holds the lock anyway.
    needs_writer_lock: ClassVar[bool] = True

    def execute(self, run: PipelineRun) -> None:
        if items := self.find_pending(run):
            self.process_batch(run, items)
        self.finish(run)

    @abstractmethod
    def find_pending(self, run: PipelineRun) -> Sequence[Item]:
        """Return the items that this pass must process."""

    @abstractmethod
    def process_batch(self, run: PipelineRun, items: Sequence[Item]) -> None: ...

    def finish(self, run: PipelineRun) -> None:  # noqa: B027 (optional)
        """Called once in each pass, even if nothing was pending."""


class QueuedStage[Item](Stage[Item]):
    """A stage whose items the workers process. Items and job arguments must be serializable as JSON."""

    task_name: ClassVar[str]
    title: ClassVar[str]
    items_per_job: ClassVar[int]

    def process_batch(self, run: PipelineRun, items: Sequence[Item]) -> None:
        run.context.progress.begin_stage(self.title, len(items))
        self.dispatch_jobs(run, self.build_jobs(items, **self.get_job_arguments(run, items)))

    def get_job_arguments(self, run: PipelineRun, items: Sequence[Item]) -> dict[str, Any]:
        """Return the keyword arguments of `run_job`."""
        return {}

    def build_jobs(self, items: Sequence[Item], **arguments: Any) -> Iterable[Job]:
        return (
            Job({"items": batch, **arguments}, len(batch)) for batch in batched(items, self.items_per_job, strict=False)
        )

    def dispatch_jobs(self, run: PipelineRun, jobs: Iterable[Job], queue_name: str | None = None) -> None:
        default_queue = BACKGROUND_QUEUE if run.context.fencing_token is None else WRITER_QUEUE
        run_jobs(run.context, self.task_name, queue_name or default_queue, jobs)

    @abstractmethod
    def run_job(self, job: JobContext, items: list[Any], *args: Any, **kwargs: Any) -> None:
        """Process `items` in a worker, which can be on another machine."""
