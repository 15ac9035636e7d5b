"""Train classes, and keep their scores current.

Training does not take the writer lock, so a class can be added and searched during a long ingest.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from shapedex.arrays import Arrays
from shapedex.classes import class_rows, training_rows
from shapedex.classes.class_embedding import embed_class
from shapedex.classes.class_rows import StoredClass
from shapedex.classes.learning.densities import build_density_scorer, fit_density
from shapedex.constants import FUSED_METHOD
from shapedex.db.connection import Connection
from shapedex.descriptors.registry import DescriptorConfig, compute_descriptors
from shapedex.descriptors.task_runner import TaskRunner, run_in_process
from shapedex.geometry.mesh import Mesh
from shapedex.index import descriptor_rows, versions
from shapedex.index.validation import validate_method
from shapedex.index.vector_space import VectorSpace
from shapedex.index.versions import IndexVersion
from shapedex.progress import Progress
from shapedex.settings import Settings, count_available_cores

# For each method, the prefilter passes this many shapes to the densities.
CANDIDATE_COUNT = 1000
# The number of samples whose vectors represent a class in the prefilter.
_QUERY_SAMPLE_COUNT = 32
# The weight of the densities in the fused score. The rest is the score of a search with the samples as examples.
_DENSITY_WEIGHT = 0.25

type Scores = dict[int, float]


@dataclass(frozen=True)
class Trainer:
    connection: Connection
    settings: Settings
    progress: Progress = field(default_factory=Progress)
    # Runs the computations on the meshes of a class of examples.
    run_example_task: TaskRunner = run_in_process

    def train_in_active_version(self, name: str, method: str = FUSED_METHOD) -> None:
        validate_method(self.connection, method)
        # Repeat if another version is activated during training.
        trained_version_id = None
        while (version := versions.get_active_version(self.connection)) and version.id != trained_version_id:
            self.train_in_version(version, name, method)
            trained_version_id = version.id

    def train_in_version(self, version: IndexVersion, name: str, method: str = FUSED_METHOD) -> None:
        """Compute whatever a search for the class `name` by `method` lacks. The fused method includes all others."""
        connection, spaces = self.connection, version.select_geometric_spaces(method)
        with connection.transaction():
            class_rows.lock_name(connection, name)
            stored_class = class_rows.find_stored_class(connection, name)
            # The lock prevents a concurrent deletion of the version.
            query = "SELECT FROM index_version WHERE id = %s FOR KEY SHARE"
            if not (stored_class and stored_class.sample_count and connection.execute(query, [version.id]).rowcount):
                return
            if embedding_space := version.select_embedding_space(method):
                embed_class(connection, stored_class, embedding_space, self.settings, self.run_example_task)
            if spaces and method not in training_rows.list_current_methods(connection, stored_class.id, version):
                self._fit_densities(stored_class, [space.config for space in spaces])
                for space in spaces:
                    self._write_sample_vectors(stored_class.id, space)
                self._score_candidates(stored_class, version, method)

    def _fit_densities(self, stored_class: StoredClass, configs: Sequence[DescriptorConfig]) -> None:
        fitted_ids = training_rows.list_fitted_config_ids(self.connection, stored_class.id)
        if not (missing_configs := [config for config in configs if config.id not in fitted_ids]):
            return

        run_task = self.run_example_task if stored_class.source == "examples" else run_in_process

        def compute_values(data: bytes) -> list[Arrays]:
            return run_task(compute_descriptors, Mesh.from_bytes(data), missing_configs, self.settings)

        self.progress.begin_stage(f"Training {stored_class.name}", stored_class.sample_count)
        values_by_sample = []
        # The kernels and OpenCV release the GIL, and threads have no start-up cost.
        with ThreadPoolExecutor(count_available_cores()) as executor:
            for values in executor.map(compute_values, class_rows.list_sample_meshes(self.connection, stored_class.id)):
                values_by_sample.append(values)
                self.progress.advance()
        for config, sample_values in zip(missing_configs, zip(*values_by_sample, strict=True), strict=True):
            density = fit_density(config.descriptor, sample_values)
            training_rows.save_density(self.connection, stored_class.id, config, sample_values, density)

    def _write_sample_vectors(self, class_id: int, space: VectorSpace) -> None:
        if not training_rows.has_sample_vectors(self.connection, class_id, space):
            values = training_rows.list_sample_values(self.connection, class_id, space.config, _QUERY_SAMPLE_COUNT)
            training_rows.save_sample_vectors(self.connection, class_id, space.encode_values(dict(enumerate(values))))

    def _score_candidates(self, stored_class: StoredClass, version: IndexVersion, method: str) -> None:
        connection, class_id = self.connection, stored_class.id
        configs = {space.config.descriptor.name: space.config for space in version.select_geometric_spaces(method)}
        candidates_by_method = {
            name: training_rows.refresh_candidates(connection, class_id, version, name, CANDIDATE_COUNT)
            for name in {method, *configs}
        }
        self.progress.begin_stage(f"Scoring {stored_class.name}")
        fused_ranking_id, fused_ids = candidates_by_method.get(FUSED_METHOD, (0, []))
        density_scores: dict[DescriptorConfig, Scores] = {}
        for name, config in configs.items():
            ranking_id, shape_ids = candidates_by_method[name]
            density_scores[config] = self._compute_density_scores(class_id, config, sorted({*shape_ids, *fused_ids}))
            scores = density_scores[config] or training_rows.compute_vector_scores(
                connection, class_id, version, name, shape_ids
            )
            new_scores = {shape_id: scores[shape_id] for shape_id in shape_ids if shape_id in scores}
            training_rows.save_scores(connection, ranking_id, new_scores)
        if fused_ids:
            vector_scores = training_rows.compute_vector_scores(connection, class_id, version, FUSED_METHOD, fused_ids)
            training_rows.save_scores(connection, fused_ranking_id, _fuse_scores(vector_scores, density_scores))

    def _compute_density_scores(self, class_id: int, config: DescriptorConfig, shape_ids: Sequence[int]) -> Scores:
        """The result is empty if the descriptor has no density."""
        if not (shape_ids and (density := training_rows.get_density(self.connection, class_id, config))):
            return {}
        score_value = build_density_scorer(config.descriptor, density)
        values = descriptor_rows.iterate_values(self.connection, config, shape_ids)
        return {shape_id: score_value(value) for shape_id, value in values}


def _fuse_scores(vector_scores: Scores, density_scores: dict[DescriptorConfig, Scores]) -> Scores:
    fused_scores = dict(vector_scores)
    for shape_id, vector_score in vector_scores.items():
        terms = [
            (config.descriptor.weight, scores[shape_id])
            for config, scores in density_scores.items()
            if shape_id in scores
        ]
        if terms:
            mean_score = sum(weight * score for weight, score in terms) / sum(weight for weight, _ in terms)
            fused_scores[shape_id] = _DENSITY_WEIGHT * mean_score + (1 - _DENSITY_WEIGHT) * vector_score
    return fused_scores
