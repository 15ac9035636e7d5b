import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from shapedex.arrays import normalize_vectors
from shapedex.descriptors.codebook import compute_word_histogram, fit_codebook


def test_codebook_recovers_cluster_centres():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(12, 16))
    features = (np.repeat(centres, 100, axis=0) + rng.normal(0, 0.01, (1200, 16))).astype(np.float32)
    assert cdist(centres, fit_codebook(features, 12)).min(axis=1).max() < 0.01


def test_word_histogram_matches_reference():
    rng = np.random.default_rng(0)
    features, codebook = normalize_vectors(rng.random((200, 8))), normalize_vectors(rng.random((30, 8)))
    distances = cdist(features, codebook, "sqeuclidean")
    distances[distances > np.sort(distances)[:, 3:4]] = np.inf
    expected = softmax(-distances / 0.04, axis=1).sum(axis=0)
    np.testing.assert_allclose(compute_word_histogram(features, codebook, 32), [*expected, 0, 0], atol=1e-9)
