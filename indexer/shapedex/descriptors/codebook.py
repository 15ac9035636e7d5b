"""The k-means++ codebook of visual words, and soft assignment of features to it."""

import warnings

import numpy as np

from shapedex.arrays import Array
from shapedex.settings import import_isolated

_MAX_TRAINING_FEATURES = 30_000
_SEEDING_FEATURE_COUNT = 10_000
_MAX_LLOYD_ITERATIONS = 8
_NEAREST_WORD_COUNT = 4
_ASSIGNMENT_VARIANCE = 0.02


def fit_codebook(features: Array, word_count: int) -> Array:
    """Cluster `(n, d)` `features` into `(word_count, d)` words. If n ≤ `word_count`, each feature is a word."""
    # scikit-learn takes a second to import, and queries never need it.
    cluster, exceptions = import_isolated("sklearn.cluster"), import_isolated("sklearn.exceptions")

    features = np.random.default_rng(0).permutation(features)[:_MAX_TRAINING_FEATURES]
    if len(features) <= word_count:
        return features
    seeding_features = features[: max(_SEEDING_FEATURE_COUNT, word_count)].astype(np.float64)
    initial_centres, _ = cluster.kmeans_plusplus(seeding_features, word_count, n_local_trials=1, random_state=0)
    with warnings.catch_warnings():
        # Simple shapes yield duplicate features, so there may be fewer distinct clusters than words.
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        kmeans = cluster.KMeans(word_count, init=initial_centres, n_init=1, max_iter=_MAX_LLOYD_ITERATIONS).fit(
            features
        )
    return np.asarray(kmeans.cluster_centers_, np.float32)


def compute_word_histogram(features: Array, codebook: Array, word_count: int) -> Array:
    """Return the `(word_count,)` soft-assignment histogram of `(n, d)` `features` over `codebook`.

    Each feature has total weight 1, divided among its nearest words in proportion to exp(−d² / 2σ²).
    """
    if not len(features) or not len(codebook):
        return np.zeros(word_count)
    # Equal to -d² / 2, up to a constant per feature.
    scores = features @ codebook.T
    scores -= 0.5 * np.square(codebook).sum(axis=1)
    rows = np.arange(len(features))
    nearest_words, nearest_scores = [], []
    for _ in range(min(_NEAREST_WORD_COUNT, len(codebook))):
        nearest_words.append(scores.argmax(axis=1))
        nearest_scores.append(scores[rows, nearest_words[-1]])
        scores[rows, nearest_words[-1]] = -np.inf
    weights = np.exp((np.array(nearest_scores) - nearest_scores[0]) / _ASSIGNMENT_VARIANCE)
    return np.bincount(np.ravel(nearest_words), (weights / weights.sum(axis=0)).ravel(), word_count)
