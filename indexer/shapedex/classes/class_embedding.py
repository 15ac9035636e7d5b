"""Embed a class in the multi-view space, as a weighted mean of its name and views of its samples."""

import numpy as np

from shapedex.arrays import Array, Arrays, normalize_vectors
from shapedex.classes import class_rows, concept_rows, training_rows
from shapedex.classes.class_rows import StoredClass
from shapedex.classes.generators.bundle import AMBIGUOUS_NAMES
from shapedex.db.connection import Connection
from shapedex.descriptors.multi_view import MultiViewDescriptor, View, embed_views
from shapedex.descriptors.projection import Projection
from shapedex.descriptors.task_runner import TaskRunner
from shapedex.embedding.model import ImageTextModel
from shapedex.errors import ModelUnavailableError
from shapedex.geometry.mesh import Mesh
from shapedex.index.vector_space import VectorSpace
from shapedex.settings import Settings

_GENERATED_SAMPLE_COUNT, _EXAMPLE_SAMPLE_COUNT = 4, 8
_SAMPLE_WEIGHT = 0.25
# The name has its full weight from this cosine with the samples. A name such as "part 7" carries no information.
_FULL_WEIGHT_COSINE = 0.3


def embed_class(
    connection: Connection,
    stored_class: StoredClass,
    space: VectorSpace,
    settings: Settings,
    run_example_task: TaskRunner,
) -> None:
    """Store the class's single vector in `space`. If the model is unavailable, searches use geometry alone."""
    # The lock prevents a concurrent replacement of the space.
    space_exists = connection.execute("SELECT FROM vector_space WHERE id = %s FOR KEY SHARE", [space.id]).rowcount
    if not space_exists or training_rows.has_sample_vectors(connection, stored_class.id, space):
        return
    if space.config.id not in training_rows.list_fitted_config_ids(connection, stored_class.id):
        try:
            model = space.config.load_image_text_model(settings)
        except ModelUnavailableError:
            return
        embeddings = {"name": _embed_name(connection, stored_class, model)}
        if sample_embeddings := _embed_samples(connection, stored_class, model, run_example_task):
            embeddings["views"] = normalize_vectors(np.mean(sample_embeddings, axis=0))
        sample_values = [{"mean": embedding} for embedding in sample_embeddings]
        training_rows.save_density(connection, stored_class.id, space.config, sample_values, embeddings)
    vector = _combine_embeddings(training_rows.get_density(connection, stored_class.id, space.config), space.projection)
    training_rows.save_sample_vectors(connection, stored_class.id, space.build_rows({0: vector}))


def _combine_embeddings(embeddings: Arrays, projection: Projection) -> Array:
    name_vector = projection.project_direction(embeddings["name"])
    if "views" not in embeddings:
        return name_vector
    sample_vector = projection.project(embeddings["views"])
    name_relevance = np.clip(sample_vector @ name_vector / _FULL_WEIGHT_COSINE, 0, 1) ** 2
    return normalize_vectors(_SAMPLE_WEIGHT * sample_vector + (1 - _SAMPLE_WEIGHT) * name_relevance * name_vector)


def _embed_name(connection: Connection, stored_class: StoredClass, model: ImageTextModel) -> Array:
    # Only the noun of a concept is embedded: to the model, a "high chair" is a chair for infants.
    concept = concept_rows.find_stored_concept(connection, stored_class.name)
    return model.embed_query(concept.noun if concept else stored_class.name)


def _embed_samples(
    connection: Connection, stored_class: StoredClass, model: ImageTextModel, run_example_task: TaskRunner
) -> list[Array]:
    if stored_class.source == "bundled" and stored_class.name not in AMBIGUOUS_NAMES:
        # A generator's samples cover less of a common class than its name does.
        return []
    count = _GENERATED_SAMPLE_COUNT if stored_class.script else _EXAMPLE_SAMPLE_COUNT
    meshes = map(Mesh.from_bytes, class_rows.list_sample_meshes(connection, stored_class.id, count))
    if stored_class.script:
        # Generated meshes are upright along y.
        return list(embed_views([View(mesh, np.eye(3), index) for index, mesh in enumerate(meshes)], model))
    return [
        MultiViewDescriptor().embed_mesh(mesh, model, run_example_task)["mean"].astype(np.float32) for mesh in meshes
    ]
