"""`Library.classes`: manage classes, each defined by a generator script or by example meshes."""

import builtins
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from shapedex.constants import DEFAULT_PREVIEW_SAMPLES, DEFAULT_SAMPLES, FUSED_METHOD
from shapedex.errors import InvalidRequestError, ParseError
from shapedex.io.inputs import MeshInput, Upload
from shapedex.managers.arguments import check_non_negative, to_path
from shapedex.managers.resources import Manager, Resources
from shapedex.managers.shapes import ShapeManager
from shapedex.progress import Progress
from shapedex.search.query import ShapeReference, is_shape_reference, iterate_items
from shapedex.settings import PathArgument

if TYPE_CHECKING:
    from shapedex.classes.class_lookup import ClassDetails, ClassInfo
    from shapedex.classes.generators.host import Generator
    from shapedex.classes.samples import Sample
    from shapedex.classes.training import Trainer
    from shapedex.geometry.mesh import Mesh


class ClassManager(Manager):
    def list(self) -> builtins.list[ClassInfo]:
        """Return the bundled classes and the user's."""
        from shapedex.classes.class_lookup import list_classes

        with self._resources.acquire_connection() as connection:
            return list_classes(connection)

    def get(self, name: str) -> ClassDetails:
        from shapedex.classes.class_lookup import get_class

        with self._resources.acquire_connection() as connection:
            return get_class(connection, name)

    def add_generator(
        self,
        generator: Generator,
        *,
        name: str | None = None,
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
        replace: bool = False,
        method: str = FUSED_METHOD,
        progress: Progress | None = None,
    ) -> ClassDetails:
        """Add a class of `samples` generated meshes, and train it. `name` defaults to the script's `shapeName()`."""
        from shapedex.classes.class_editing import add_script, train_class

        check_non_negative(seed=seed)
        # In one transaction, a class that is being replaced stays searchable until its successor is trained.
        name = name or generator.name
        with open_trainer(self._resources, name, progress) as trainer, trainer.connection.transaction():
            return train_class(trainer, add_script(trainer.connection, generator, name, samples, seed, replace), method)

    def add_examples(
        self,
        name: str,
        examples: PathArgument | Iterable[MeshInput | ShapeReference],
        *,
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
        replace: bool = False,
        method: str = FUSED_METHOD,
        progress: Progress | None = None,
    ) -> ClassDetails:
        """Add a class from a list of meshes, or from `samples` random models of a directory, and train it."""
        from shapedex.classes.class_editing import add_examples, train_class
        from shapedex.classes.generators.host import check_sample_count
        from shapedex.geometry.surface import build_proxy_surface
        from shapedex.runtime.loading import process_mesh

        check_non_negative(seed=seed)
        is_isolated = False
        if isinstance(examples, str | os.PathLike):
            check_sample_count(samples)
            meshes = self._sample_directory(to_path(examples), samples, seed, progress or Progress())
        else:
            check_sample_count(len(inputs := list(iterate_items(examples))))
            shapes, process_pool = ShapeManager(self._resources), self._resources.process_pool
            meshes = [
                shapes.get_mesh(value, reduced=True)
                if is_shape_reference(value)
                else process_mesh(build_proxy_surface, value, process_pool)
                for value in inputs
            ]
            is_isolated = any(isinstance(value, Upload) for value in inputs)
        with open_trainer(self._resources, name, progress, is_isolated) as trainer, trainer.connection.transaction():
            return train_class(trainer, add_examples(trainer.connection, name, meshes, replace), method)

    def train(self, name: str, *, method: str = FUSED_METHOD, progress: Progress | None = None) -> ClassDetails:
        """Train a class now, instead of on its first search."""
        from shapedex.classes.class_editing import train_class

        with open_trainer(self._resources, name, progress) as trainer:
            return train_class(trainer, name, method)

    def sample(
        self, name: str, count: int = DEFAULT_PREVIEW_SAMPLES, *, seed: int = 0, offset: int = 0
    ) -> builtins.list[Sample]:
        """Return the first `count` samples of a class, less the first `offset`."""
        from shapedex.classes.samples import list_class_samples

        check_non_negative(seed=seed, offset=offset)
        with self._resources.acquire_connection() as connection:
            return list_class_samples(connection, name, count, seed, offset)

    def remove(self, name: str) -> ClassDetails:
        """A bundled class loses only its training."""
        from shapedex.classes.class_editing import remove_class

        with self._resources.acquire_connection() as connection:
            return remove_class(connection, name)

    def _sample_directory(self, directory: Path, count: int, seed: int, progress: Progress) -> builtins.list[Mesh]:
        """Unreadable files are reported and skipped."""
        import numpy as np

        from shapedex.geometry.surface import build_proxy_surface
        from shapedex.ingest.scan import SourceDirectory, resolve_existing_path
        from shapedex.io.formats import FORMATS, get_format_name
        from shapedex.runtime.loading import process_source

        scan = SourceDirectory(resolve_existing_path(directory)).scan()
        for path, cause in scan.errors_by_path.items():
            progress.report_failure(path, cause)
        paths, meshes = sorted(path for path in scan.files if get_format_name(path) in FORMATS), []
        for path in np.random.default_rng(seed).permutation(paths).tolist():
            try:
                meshes.append(
                    self._resources.process_pool.call(
                        process_source, build_proxy_surface, scan.files[path].source, get_format_name(path)
                    )
                )
            except ParseError as error:
                progress.report_failure(path, str(error))
            if len(meshes) == count:
                break
        if not meshes:
            raise InvalidRequestError(f"{directory} contains no readable models.")
        return meshes


@contextmanager
def open_trainer(
    resources: Resources, name: str, progress: Progress | None, is_isolated: bool = True
) -> Iterator[Trainer]:
    """With `is_isolated`, example meshes are processed in the process pool, since they may have been uploaded."""
    from shapedex.classes.training import Trainer
    from shapedex.descriptors.task_runner import TaskRunner, run_in_process
    from shapedex.runtime.loading import IsolatedRunner

    run_task: TaskRunner = (
        IsolatedRunner(resources.process_pool, f"an example of {name!r}") if is_isolated else run_in_process
    )
    with resources.open_training_connection(name) as connection:
        yield Trainer(connection, resources.settings, progress or Progress(), run_task)
