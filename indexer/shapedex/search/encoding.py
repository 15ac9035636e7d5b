"""Encode meshes, images and text in the vector spaces of the active index version."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from shapedex.arrays import Arrays
from shapedex.cad.measurements import Measurements
from shapedex.catalog import listing
from shapedex.constants import EMBEDDING_METHOD, FUSED_METHOD
from shapedex.db.connection import Connection, open_snapshot
from shapedex.descriptors.multi_view import MultiViewDescriptor
from shapedex.descriptors.registry import compute_descriptors
from shapedex.descriptors.task_runner import TaskRunner, run_in_process
from shapedex.embedding.model import ImageTextModel
from shapedex.embedding.registry import embed_text_query, is_text_encoder_loaded, load_model
from shapedex.errors import InvalidRequestError, ModelUnavailableError, ParseError
from shapedex.geometry.mesh import Mesh
from shapedex.index import descriptor_rows, versions
from shapedex.index.validation import validate_method
from shapedex.index.vector_space import ShapeVector, VectorSpace, register_vector_types
from shapedex.io.archives.file_names import strip_compression_suffix
from shapedex.io.formats import FORMATS, UNSUPPORTED_FORMATS, get_format_name
from shapedex.io.images import QueryImage, convert_image
from shapedex.io.inputs import Upload
from shapedex.runtime.loading import IsolatedRunner, load_image, prepare_query, process_mesh
from shapedex.runtime.process_pool import ProcessPool
from shapedex.search.context import SearchContext
from shapedex.units import get_millimetres_per_unit


class QueryMesh(NamedTuple):
    surface: Mesh
    # Runs every computation on `surface`.
    run_task: TaskRunner
    # In millimetres, without holes.
    size: Measurements


type Example = QueryMesh | QueryImage


def load_example(value: Any, process_pool: ProcessPool, unit: str | None = None) -> Example:
    """Load a file, an upload or an object as a proxy surface or an image. `unit` is that of a mesh's coordinates."""
    if isinstance(value, Upload | str | os.PathLike):
        file = value if isinstance(value, Upload) else Path(value)
        if get_format_name(strip_compression_suffix(file.name)) not in (*FORMATS, *UNSUPPORTED_FORMATS):
            return load_image(file, process_pool)
    elif isinstance(value, Image) or _is_image_array(value):
        try:
            return convert_image(value)
        except ParseError as error:
            raise ParseError(f"Cannot use the image: {error}") from error
    run_task: TaskRunner = IsolatedRunner(process_pool, value.name) if isinstance(value, Upload) else run_in_process
    surface, size = process_mesh(prepare_query, value, process_pool)
    return QueryMesh(surface, run_task, size.scale(get_millimetres_per_unit(unit)))


def _is_image_array(value: object) -> bool:
    """`(n, 3)` is a point cloud. No useful image is so narrow."""
    min_side = 8
    return isinstance(value, np.ndarray) and value.ndim in (2, 3) and min(value.shape[:2]) >= min_side


class QueryEncoder(ABC):
    """Encodes one query. It holds no connection while it computes."""

    def __init__(self, context: SearchContext) -> None:
        self._context = context

    @contextmanager
    def open_snapshot(self) -> Iterator[tuple[Connection, list[ShapeVector]]]:
        """Yield a connection in a snapshot, and the query's vectors in the spaces that are active in that snapshot.

        There are no vectors if the library is empty. If the spaces change during encoding, it is repeated.
        """
        encoded_space_ids, vectors = None, list[ShapeVector]()
        while True:
            with self._context.acquire_connection() as connection, open_snapshot(connection):
                query = "SELECT id FROM vector_space WHERE index_version_id = get_active_version_id()"
                space_ids = {row.id for row in connection.execute(query)}
                if space_ids == encoded_space_ids:
                    self._check_spaces(connection)
                    register_vector_types(connection)
                    yield connection, vectors
                    return
                self._read_spaces(connection)
            encoded_space_ids, vectors = space_ids, self._compute_vectors()

    @abstractmethod
    def _read_spaces(self, connection: Connection) -> None:
        """Read everything that `_compute_vectors` needs from the database."""

    @abstractmethod
    def _compute_vectors(self) -> list[ShapeVector]:
        """Raises `ModelUnavailableError`, which is a more useful explanation than those of `_check_spaces`."""

    @abstractmethod
    def _check_spaces(self, connection: Connection) -> None:
        """Raise if the active version lacks a space that the query needs."""


class TextEncoder(QueryEncoder):
    """Gives one vector, or raises `EmbeddingsUnavailableError`."""

    def __init__(self, context: SearchContext, text: str) -> None:
        super().__init__(context)
        self._text = text

    def _read_spaces(self, connection: Connection) -> None:
        version = versions.get_active_version(connection, EMBEDDING_METHOD)
        self._space = version.select_embedding_space() if version else None
        self._model_name = _get_model_name(connection, self._space)

    def _compute_vectors(self) -> list[ShapeVector]:
        settings, progress = self._context.settings, self._context.progress
        if settings.learned and not is_text_encoder_loaded(self._model_name, settings):
            self._context.require_blocking("load the image-text model")
        if self._space is None:
            load_model(self._model_name, settings, progress)
            return []
        direction = embed_text_query(self._model_name, self._text, settings, progress)
        return self._space.build_rows({-1: self._space.projection.project_direction(direction)})

    def _check_spaces(self, connection: Connection) -> None:
        if self._space is None:
            validate_method(connection, EMBEDDING_METHOD)
            listing.require_empty_library(connection)


class ExampleEncoder(QueryEncoder):
    """Gives the vectors that `method` uses. The examples get the shape ids -1, -2 and so on."""

    def __init__(self, context: SearchContext, examples: Sequence[Example], method: str) -> None:
        super().__init__(context)
        self._examples, self._method = examples, method
        self._has_image = any(isinstance(example, QueryImage) for example in examples)
        # By shape id and descriptor configuration id. After most refits, these only have to be projected again.
        self._values: dict[tuple[int, int], Arrays] = {}

    def _read_spaces(self, connection: Connection) -> None:
        validate_method(connection, self._method)
        version = versions.get_active_version(connection)
        if version is None:
            listing.require_empty_library(connection)
        elif self._has_image and self._method not in (FUSED_METHOD, EMBEDDING_METHOD):
            raise InvalidRequestError(
                f"An image needs the method {EMBEDDING_METHOD!r} or {FUSED_METHOD!r}, not {self._method!r}."
            )
        self._geometric_spaces = version.select_geometric_spaces(self._method) if version else []
        self._embedding_space = version.select_embedding_space(self._method) if version else None
        self._lacks_embeddings = bool(version and self._has_image and not self._embedding_space)
        if self._embedding_space or self._lacks_embeddings:
            self._model_name = _get_model_name(connection, self._embedding_space)

    def _compute_vectors(self) -> list[ShapeVector]:
        model = self._load_model() if self._embedding_space or self._lacks_embeddings else None
        if self._lacks_embeddings:
            return []
        vectors = []
        # The model releases the GIL, so it runs concurrently with the geometric descriptors.
        with ThreadPoolExecutor(1) as executor:
            for index, example in enumerate(self._examples, 1):
                future = executor.submit(self._encode_views, example, -index, model)
                if isinstance(example, QueryMesh):
                    vectors += self._encode_geometry(example, -index)
                vectors += future.result()
        return vectors

    def _check_spaces(self, connection: Connection) -> None:
        if self._lacks_embeddings:
            validate_method(connection, EMBEDDING_METHOD)

    def _load_model(self) -> ImageTextModel | None:
        """Return None if the model is unavailable and geometry suffices."""
        try:
            return load_model(self._model_name, self._context.settings)
        except ModelUnavailableError:
            if self._has_image or not self._geometric_spaces:
                raise
            return None

    def _encode_geometry(self, mesh: QueryMesh, shape_id: int) -> list[ShapeVector]:
        spaces = self._geometric_spaces
        if configs := [space.config for space in spaces if (shape_id, space.config.id) not in self._values]:
            values = mesh.run_task(compute_descriptors, mesh.surface, configs, self._context.settings)
            self._values.update(zip([(shape_id, config.id) for config in configs], values, strict=True))
        return [space.encode_values({shape_id: self._values[shape_id, space.config.id]})[0] for space in spaces]

    def _encode_views(self, example: Example, shape_id: int, model: ImageTextModel | None) -> list[ShapeVector]:
        if model is None or (space := self._embedding_space) is None:
            return []
        if (key := (shape_id, space.config.id)) not in self._values:
            if isinstance(example, QueryImage):
                self._values[key] = {"mean": model.embed_images(example.to_rgb(model.image_size)[None])[0]}
            else:
                assert isinstance(space.config.descriptor, MultiViewDescriptor)
                self._values[key] = space.config.descriptor.embed_mesh(example.surface, model, example.run_task)
        return space.encode_values({shape_id: self._values[key]})


def _get_model_name(connection: Connection, space: VectorSpace | None) -> str:
    return space.config.image_text_model_name if space else descriptor_rows.get_model_name(connection)
