import numpy as np
import pytest

from shapedex.evaluation.affinity import compute_affinity_matrix, diffuse_affinity


def test_affinity_is_sum_of_cell_correlations():
    histograms = np.random.default_rng(0).dirichlet(np.ones(8), (3, 2, 2, 2))
    pairs = zip(histograms[0].reshape(-1, 8), histograms[2].reshape(-1, 8), strict=True)
    assert compute_affinity_matrix(histograms)[0, 2] == pytest.approx(sum(np.corrcoef(a, b)[0, 1] for a, b in pairs))


def test_diffusion_depends_on_query_only_with_restart():
    affinity = np.random.default_rng(0).random((6, 6))
    np.testing.assert_allclose(np.ptp(diffuse_affinity(affinity), axis=0), 0, atol=1e-9)
    expected = np.eye(6)
    for _ in range(200):
        expected = 0.8 * expected @ (affinity / affinity.sum(axis=1, keepdims=True)) + 0.2 * np.eye(6)
    np.testing.assert_allclose(diffuse_affinity(affinity, restart=0.2), expected)
