import numpy as np
import pytest
from sklearn.decomposition import PCA

from shapedex.arrays import normalize_vectors
from shapedex.descriptors.projection import ANN_DIMENSIONS, fit_projection


def test_projection_matches_partially_whitened_pca():
    features = np.random.default_rng(0).normal(size=(5000, 20)) * np.linspace(3, 0.5, 20)
    projected = fit_projection(features, np.zeros(20, int), 6, 0.25).project(features[:50])
    pca = PCA(6).fit(features)
    expected = normalize_vectors(pca.transform(features[:50]) / pca.explained_variance_**0.25)
    np.testing.assert_allclose(projected @ projected.T, expected @ expected.T, atol=1e-3)


@pytest.mark.parametrize("shape_count", [1, 10, 500])
def test_reflection_flips_rerank_signs_and_preserves_ann_vector(shape_count):
    features, parities = normalize_vectors(np.random.default_rng(0).normal(size=(shape_count, 400))), np.arange(400) % 8
    projection = fit_projection(features, parities, 256, 0.25)
    original, mirrored = projection.project(np.array([features[0], features[0] * np.where(parities & 2, -1, 1)]))
    assert (projection.get_reflections() * original @ mirrored).max() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(*projection.to_ann_vectors(np.array([original, mirrored])), atol=1e-5)


def test_nuisance_direction_is_attenuated():
    rng = np.random.default_rng(0)
    features = 0.1 * rng.normal(size=(500, 8))
    nuisances = np.outer(0.3 * rng.normal(size=500), np.eye(8)[0])
    perturbed = features + nuisances

    def compute_mean_cosine(projection):
        return (projection.project(features) * projection.project(perturbed)).sum(axis=1).mean()

    assert compute_mean_cosine(fit_projection(features, np.zeros(8, int), 8, 0.1)) < 0.85
    assert compute_mean_cosine(fit_projection(features, np.zeros(8, int), 8, 0.1, nuisances)) > 0.95


@pytest.mark.parametrize("has_nuisances", [False, True])
@pytest.mark.parametrize("shape_count", [1, 50])
@pytest.mark.parametrize("feature_count", [1, 12, 127, 128])
def test_short_features_are_zero_padded(feature_count, shape_count, has_nuisances):
    rng = np.random.default_rng(0)
    features = normalize_vectors(rng.normal(size=(shape_count, feature_count))).astype(np.float32)
    nuisances = 0.1 * rng.normal(size=features.shape) if has_nuisances else None
    padded, unpadded = (
        fit_projection(features, np.zeros(feature_count, np.int64), dimensions, 0.1, nuisances)
        for dimensions in (ANN_DIMENSIONS, feature_count)
    )
    expected = np.pad(unpadded.project(features), ((0, 0), (0, ANN_DIMENSIONS - feature_count)))
    np.testing.assert_allclose(padded.project(features), expected, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-5)
    assert padded.project_direction(features[0]).shape == (ANN_DIMENSIONS,)
    assert padded.get_reflections().tolist() == [[1] * ANN_DIMENSIONS]
    assert not padded.needs_ann_vectors


def test_short_features_with_parities_have_full_length_ann_vectors():
    features = np.random.default_rng(0).normal(size=(20, 12))
    projection = fit_projection(features, np.arange(12) % 8, 256, 0.25)
    assert projection.get_reflections().shape == (8, 256)
    assert projection.to_ann_vectors(projection.project(features)).shape == (20, ANN_DIMENSIONS)
