"""`Library`, the entry point of the Python API. The command line and the HTTP server are built on it.

Methods import what they need when they run, so that a search by id never loads a numerical library.
"""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from copy import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Self

from shapedex.catalog.filters import Filter, normalize_directory
from shapedex.constants import DEFAULT_LIMIT, DEFAULT_RESCAN_SECONDS, EMBEDDING_METHOD, FUSED_METHOD
from shapedex.errors import InvalidRequestError
from shapedex.io.inputs import MeshInput
from shapedex.managers.arguments import check_non_negative, to_filter, to_list, to_path, to_paths, to_progress
from shapedex.managers.classes import ClassManager, open_trainer
from shapedex.managers.concepts import ConceptManager
from shapedex.managers.database import DatabaseManager
from shapedex.managers.distinct_pairs import DistinctPairManager
from shapedex.managers.operands import compare_operands, find_unit, load_examples
from shapedex.managers.resources import Resources
from shapedex.managers.roots import RootManager
from shapedex.managers.shapes import ShapeManager
from shapedex.progress import Progress
from shapedex.search.query import (
    QueryInput,
    QueryItem,
    SearchOptions,
    ShapeReference,
    parse_query,
    to_shape_id,
    to_shape_ids,
)
from shapedex.search.results import SearchResult
from shapedex.settings import PathArgument, Settings

if TYPE_CHECKING:
    from shapedex.arrays import Array
    from shapedex.catalog.activity import Activity
    from shapedex.catalog.status import Status
    from shapedex.duplicates.pair_comparison import Comparison
    from shapedex.duplicates.report import DuplicateReport
    from shapedex.evaluation.retrieval import Evaluation
    from shapedex.ingest.report import IngestReport
    from shapedex.runtime.loading import FileInfo
    from shapedex.search.context import SearchContext
    from shapedex.search.embeddings import Embeddings
    from shapedex.search.explanation import ScoreExplanation

type ShapeReferences = ShapeReference | Iterable[ShapeReference]


class Library:
    """An index of 3D models. It is thread-safe, and connects to its database on first use."""

    def __init__(self, settings: Settings) -> None:
        """Use exactly `settings`, whatever the environment says."""
        self.settings = settings
        self._resources = Resources(settings)
        self.shapes = ShapeManager(self._resources)
        self.roots = RootManager(self._resources)
        self.classes = ClassManager(self._resources)
        self.concepts = ConceptManager(self._resources)
        self.distinct_pairs = DistinctPairManager(self._resources)
        self.database = DatabaseManager(self._resources)

    @classmethod
    def open(
        cls,
        home: PathArgument | None = None,
        *,
        database_url: str | None = None,
        learned: bool | None = None,
        model_directory: PathArgument | None = None,
    ) -> Self:
        """Open the embedded database in `home`, or the server at `database_url`.

        An argument that is None takes its value from the environment, as in the command line. An explicit `home`
        overrides SHAPEDEX_DATABASE_URL.
        """
        settings = Settings.from_environment()
        if home is not None:
            settings = replace(settings, home=to_path(home), database_url=None)
        if database_url is not None:
            if not database_url:
                raise InvalidRequestError("database_url is empty. Pass None to use the default database.")
            settings = replace(settings, database_url=database_url)
        if learned is not None:
            settings = replace(settings, learned=learned)
        if model_directory is not None:
            settings = replace(settings, model_directory=to_path(model_directory))
        return cls(settings)

    def close(self) -> None:
        """Release the connections and subprocesses. The embedded server keeps running for other processes."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            "Library(database_url=...)" if self.settings.database_url else f"Library(home={str(self.settings.home)!r})"
        )

    def ingest(
        self,
        paths: PathArgument | Iterable[PathArgument] | None = None,
        *,
        excludes: str | Iterable[str] = (),
        workers: int | None = None,
        embeddings: bool = True,
        progress: Progress | None = None,
    ) -> IngestReport:
        """Index directories, archives or files, and return when they are searchable. None rescans every root.

        A directory becomes a root, which stores the gitignore-style `excludes`. `workers` is the number of
        processes, by default one for each core. With `embeddings=False`, multi-view embeddings are left pending.
        """
        from shapedex.ingest import runs
        from shapedex.ingest.report import IngestReport

        check_non_negative(workers=workers)
        path_list = [] if paths is None else to_paths(paths)
        if paths is not None and not path_list:
            return IngestReport()
        with self._resources.use_database() as database:
            return runs.ingest(database, path_list, to_progress(progress), workers, to_list(excludes), embeddings)

    def reindex(
        self,
        parameters: Mapping[str, int | float | str] | None = None,
        *,
        refit: bool = False,
        workers: int | None = None,
        progress: Progress | None = None,
    ) -> IngestReport:
        """Store descriptor `parameters`, and compute whatever is missing, stale or failed from the stored meshes.

        Failed files are read again. `refit` also fits the codebook and the projections again.
        """
        from shapedex.ingest import runs

        check_non_negative(workers=workers)
        with self._resources.use_database() as database:
            return runs.reindex(database, parameters or {}, refit, to_progress(progress), workers)

    def forget(self, path: PathArgument, *, progress: Progress | None = None) -> int:
        """Remove a file or directory from the index, and return the number of files. The disk is not modified."""
        from shapedex.ingest import removal

        with self._resources.use_database() as database:
            return removal.forget(database, to_path(path), to_progress(progress))

    def watch(
        self,
        stop_event: threading.Event,
        *,
        files: Iterable[PathArgument] = (),
        rescan_seconds: float = DEFAULT_RESCAN_SECONDS,
        workers: int | None = None,
        on_report: Callable[[IngestReport], None] = lambda _: None,
        progress: Progress | None = None,
    ) -> None:
        """Keep every root, and the single `files`, indexed until `stop_event` is set."""
        from shapedex.ingest.watch import Watcher

        file_paths = [path.resolve() for path in to_paths(files)]
        with self._resources.use_database() as database:
            Watcher(database, file_paths, to_progress(progress), on_report, stop_event).run(workers, rescan_seconds)

    def run_worker(
        self,
        stop_event: threading.Event,
        *,
        workers: int | None = None,
        on_ready: Callable[[int], None] = lambda _: None,
        on_error: Callable[[BaseException], None] = lambda _: None,
        progress: Progress | None = None,
    ) -> None:
        """Run the jobs of other processes' ingests until `stop_event` is set.

        `on_ready` receives the number of processes, and `on_error` the error of each job that will be retried.
        """
        from shapedex.ingest.standalone_worker import run_worker

        with self._resources.use_database() as database:
            run_worker(database, stop_event, workers, to_progress(progress), on_ready, on_error)

    def search(
        self,
        query: QueryInput | None = None,
        *,
        text: str | None = None,
        like: ShapeReferences = (),
        unlike: ShapeReferences = (),
        limit: int = DEFAULT_LIMIT,
        filter: Filter | None = None,
        method: str = FUSED_METHOD,
        diffusion: bool = True,
        fold: bool = False,
        same_size: bool = False,
        blocking: bool = True,
        progress: Progress | None = None,
    ) -> SearchResult:
        """Return the `limit` shapes that best match `query` and pass `filter`.

        `query` is a path, a shape id or hit, text, a trimesh object, arrays or an image, or a list of examples.
        A string that looks like a file name is a path, so pass untrusted input as `text`. `like` and `unlike` are
        indexed shapes that steer the ranking; like any id in `query`, they are excluded from the hits. `fold`
        returns one hit for each group of duplicates. `same_size` ranks by shape and real size together. With
        `blocking=False`, a text search that would first train a class or load the model raises an
        `UnavailableError` with the code "would_block".
        """
        from shapedex.search.examples import search_by_example
        from shapedex.search.text import search_by_text

        parsed = parse_query(query, text, like, unlike)
        options = SearchOptions(
            limit=limit,
            method=method,
            diffusion=bool(diffusion),
            filter=to_filter(filter),
            fold=fold,
            same_size=bool(same_size),
        )
        context = self._create_search_context(progress, blocking)
        if parsed.text is not None:
            result = search_by_text(context, parsed, options)
        elif examples := load_examples(self._resources, parsed.inputs):
            from shapedex.search.encoding import ExampleEncoder, QueryMesh

            sizes = [example.size for example in examples if isinstance(example, QueryMesh)]
            with ExampleEncoder(context, examples, method).open_snapshot() as (connection, vectors):
                result = search_by_example(connection, parsed, options, vectors, sizes)
        else:
            # A single statement needs no transaction to see one consistent state.
            with self._resources.acquire_connection() as connection:
                result = search_by_example(connection, parsed, options)
        result.set_thumbnail_loader(partial(_load_thumbnails, self.settings))
        return result

    def explain(self, shape: ShapeReference, others: ShapeReferences) -> list[ScoreExplanation]:
        """Return each descriptor's contribution to the similarity of `shape` and each of `others`."""
        from shapedex.search.explanation import explain_scores

        with self._resources.acquire_connection() as connection:
            return explain_scores(connection, to_shape_id(shape), to_shape_ids(others, "others"))

    def embeddings(
        self, shapes: ShapeReferences | None = None, *, method: str = EMBEDDING_METHOD, filter: Filter | None = None
    ) -> Embeddings:
        """Return the stored vectors of `shapes`, or of every shape that has one, under the descriptor `method`."""
        from shapedex.search.embeddings import get_embeddings

        shape_ids = None if shapes is None else to_shape_ids(shapes, "shapes")
        with self._resources.acquire_connection() as connection:
            return get_embeddings(connection, method, shape_ids, to_filter(filter))

    def embed(self, query: QueryItem, *, method: str = EMBEDDING_METHOD, progress: Progress | None = None) -> Array:
        """Return the `(d,)` vector of one `query`, of any kind that `search` takes, in the space of `embeddings`."""
        from shapedex.search.embeddings import embed_query

        parsed = parse_query(query)
        if (count := len(parsed.shape_ids) + len(parsed.inputs) + bool(parsed.text)) != 1:
            raise InvalidRequestError(f"query must be one item, not {count}.")
        if parsed.shape_ids:
            vector: Array = self.embeddings(parsed.shape_ids, method=method).vectors[0]
            return vector
        item = parsed.text or load_examples(self._resources, parsed.inputs)[0]
        return embed_query(self._create_search_context(progress), item, method)

    def duplicates(
        self,
        *,
        relations: str | Iterable[str] = (),
        folder: PathArgument | None = None,
        prefer: PathArgument | Iterable[PathArgument] = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> DuplicateReport:
        """Return groups of files that contain the same shape, most wasteful first. Nothing is deleted.

        `relations` selects members, and `folder` the groups that have a file in it. Files in the `prefer`
        directories are kept before their duplicates elsewhere.
        """
        from shapedex.duplicates.report import find_duplicates

        check_non_negative(limit=limit, offset=offset)
        directory = None if folder is None else normalize_directory(folder, "folder")
        preferred = [normalize_directory(path, "prefer") for path in to_list(prefer)]
        with self._resources.acquire_connection() as connection:
            return find_duplicates(connection, to_list(relations), directory, limit, offset, preferred)

    def compare(
        self, first: MeshInput | ShapeReference, second: MeshInput | ShapeReference, *, isolated: bool = False
    ) -> Comparison:
        """Align two meshes, files or indexed shapes, and classify how `second` relates to `first`.

        `isolated` runs the comparison in a subprocess, under limits of time and memory.
        """
        return compare_operands(self._resources, first, second, isolated)

    def inspect(self, path: PathArgument) -> FileInfo:
        """Read and measure a model file without indexing it. A unitless file in a root has the root's unit."""
        from shapedex.runtime.loading import inspect_model

        return inspect_model(path, find_unit(self._resources, path))

    def status(self) -> Status:
        from shapedex.catalog.status import get_status

        with self._resources.acquire_connection() as connection:
            return get_status(connection)

    def list_activities(self) -> list[Activity]:
        """Return the current stage of each running ingest. This is faster than `status`."""
        from shapedex.catalog.activity import list_activities

        with self._resources.acquire_connection() as connection:
            return list_activities(connection)

    def evaluate(
        self,
        labels: PathArgument,
        *,
        method: str = FUSED_METHOD,
        diffusion: bool = True,
        prefilter: bool = True,
        progress: Progress | None = None,
    ) -> Evaluation:
        """Measure retrieval. `labels` is a .cla file, a directory of class directories, or "folders"."""
        from shapedex.evaluation.retrieval import evaluate_retrieval

        # A Path would turn "./folders" into the keyword.
        labels = os.path.expanduser(labels)  # noqa: PTH111
        options = SearchOptions(method=method, diffusion=bool(diffusion), exhaustive=not prefilter)
        with self._resources.acquire_connection() as connection:
            return evaluate_retrieval(connection, labels, options, to_progress(progress))

    def warm_up(self, *, uploads_only: bool = False) -> None:
        """Load the numerical code, so that the first mesh query is as fast as later ones.

        `uploads_only` loads the kernels only in the subprocesses, which is where an `Upload` is processed.
        """
        from concurrent.futures import ThreadPoolExecutor

        from shapedex.ingest.tasks import load_kernels

        import_module("shapedex.search.encoding")
        process_pool = self._resources.process_pool
        # The first process compiles any uncached kernels for the others.
        process_pool.call(load_kernels)
        if self.settings.learned:
            # An upload's views are rendered in a second process. Only concurrent calls reach every process.
            with ThreadPoolExecutor(process_pool.size) as executor:
                list(executor.map(process_pool.call, [load_kernels] * process_pool.size))
        if not uploads_only:
            load_kernels()

    def _create_search_context(self, progress: Progress | None, is_blocking: bool = True) -> SearchContext:
        from shapedex.search.context import SearchContext

        open_class_trainer = partial(open_trainer, self._resources, progress=progress)
        return SearchContext(
            self.settings, to_progress(progress), self._resources.acquire_connection, open_class_trainer, is_blocking
        )


def _load_thumbnails(settings: Settings, shape_ids: list[int]) -> dict[int, bytes]:
    """A result is often displayed after its library has been closed, so this opens another."""
    with Library(settings) as library, library._resources.acquire_connection() as connection:
        query = "SELECT shape_id, thumbnail FROM geometry WHERE shape_id = ANY(%s::bigint[])"
        return dict(connection.execute(query, [shape_ids], binary=True).fetchall())
