"""Generate any number of clustered rerank vectors from those of a small real library.

A displacement is the difference between a real shape and one of its nearest neighbours. It applies to all descriptors
together, which preserves the correlation between their scores. A cluster's centre is a real source shape plus a random
combination of displacements. Its members vary along those displacements, and along a few individual ones. Cluster
sizes follow a power law.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.cluster.hierarchy import leaves_list, linkage

from shapedex.arrays import normalize_vectors

NEIGHBOUR_COUNT = 10
_CLUSTER_DISPLACEMENT_COUNT = 12
_INDIVIDUAL_DISPLACEMENT_COUNT = 4
# Root-mean-square offsets, relative to the length of a displacement: from the source to the cluster's centre, from the
# centre to a member, and along the member's individual displacements.
_CENTRE_SCALE = 0.8
_MEMBER_SCALE = 0.5
_INDIVIDUAL_SCALE = 0.3
# A shape's cluster is the bin of a Pareto sample.
_PARETO_SHAPE = 0.4
_BINS_PER_UNIT = 100


@dataclass
class DescriptorVectors:
    """One descriptor's `(n, d)` rerank vectors, its `(r, d)` reflections and its weight in the fused score."""

    vectors: np.ndarray
    reflections: np.ndarray
    weight: float


def generate_vectors(
    real_vectors: dict[str, DescriptorVectors], count: int, seed: int = 0
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the `(count,)` indices of the source shapes, and `(count, d)` float16 vectors for each descriptor."""
    rng, displacements = np.random.default_rng(seed), _compute_displacements(real_vectors)
    displacement_count = len(next(iter(displacements.values())))
    _, clusters = np.unique(np.floor(_BINS_PER_UNIT * (rng.pareto(_PARETO_SHAPE, count) + 1)), return_inverse=True)
    cluster_count = clusters.max() + 1
    cluster_sources = rng.integers(displacement_count // NEIGHBOUR_COUNT, size=cluster_count)
    # Half of a cluster's displacements are those of its source, and half are of random shapes.
    cluster_columns = rng.integers(displacement_count, size=(cluster_count, _CLUSTER_DISPLACEMENT_COUNT))
    cluster_columns[:, ::2] = cluster_sources[:, None] * NEIGHBOUR_COUNT + cluster_columns[:, ::2] % NEIGHBOUR_COUNT

    def sample_coefficients(row_count: int, column_count: int, scale: float) -> np.ndarray:
        return rng.normal(0, scale / column_count**0.5, (row_count, column_count)).astype(np.float32)

    centres = sample_coefficients(cluster_count, _CLUSTER_DISPLACEMENT_COUNT, _CENTRE_SCALE)
    members = centres[clusters] + sample_coefficients(count, _CLUSTER_DISPLACEMENT_COUNT, _MEMBER_SCALE)
    coefficients = np.hstack([members, sample_coefficients(count, _INDIVIDUAL_DISPLACEMENT_COUNT, _INDIVIDUAL_SCALE)])
    individual_columns = rng.integers(displacement_count, size=(count, _INDIVIDUAL_DISPLACEMENT_COUNT))
    columns = np.hstack([cluster_columns[clusters], individual_columns])
    row_offsets = np.arange(count + 1) * coefficients.shape[1]
    matrix = scipy.sparse.csr_array((coefficients.ravel(), columns.ravel(), row_offsets), (count, displacement_count))
    source_indices = cluster_sources[clusters]
    vectors = {}
    for name, real in real_vectors.items():
        # A norm is the descriptor's confidence, which a synthetic shape inherits from its source.
        norms = np.linalg.norm(real.vectors, axis=1, keepdims=True)[source_indices]
        vectors[name] = (norms * normalize_vectors(real.vectors[source_indices] + matrix @ displacements[name])).astype(
            np.float16
        )
    return source_indices, vectors


def compute_dendrogram_ranks(real_vectors: dict[str, DescriptorVectors]) -> np.ndarray:
    """Return each shape's index among the leaves of a Ward dendrogram, in which similar shapes are adjacent."""
    features = [real.weight**0.5 * real.vectors for real in real_vectors.values() if len(real.reflections) == 1]
    return np.argsort(leaves_list(linkage(np.hstack(features), "ward")))


def _compute_displacements(real_vectors: dict[str, DescriptorVectors]) -> dict[str, np.ndarray]:
    """Return `NEIGHBOUR_COUNT` rows for each shape. Each neighbour is first given its best-matching reflection."""
    scores = {name: (real.vectors * real.reflections[:, None]) @ real.vectors.T for name, real in real_vectors.items()}
    fused_scores = sum(real.weight * scores[name].max(axis=0) for name, real in real_vectors.items())
    neighbours = np.argsort(-fused_scores, axis=1)[:, 1 : 1 + NEIGHBOUR_COUNT]
    displacements = {}
    for name, real in real_vectors.items():
        signs = real.reflections[np.take_along_axis(scores[name].argmax(axis=0), neighbours, axis=1)]
        displacements[name] = (real.vectors[neighbours] * signs - real.vectors[:, None]).reshape(neighbours.size, -1)
    return displacements
