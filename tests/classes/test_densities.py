import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

from models import build_model, convert_mesh
from shapedex.classes.learning.densities import CellDensity, WordDensity, build_density_scorer, fit_density
from shapedex.descriptors.distance_histogram import DistanceHistogramDescriptor
from shapedex.descriptors.reeb import ReebGraphDescriptor
from shapedex.descriptors.visual_words import VisualWordsDescriptor
from shapedex.geometry.pose import normalize_pose

CELLS_PER_SIDE, BIN_COUNT = 4, 8


def sample_histograms(rng, noise=0.1):
    """Return noisy cell histograms of an asymmetric shape, for which the best alignment is unique."""
    occupancy = np.zeros((CELLS_PER_SIDE,) * 3)
    occupancy[:3, :2, 0], occupancy[0, 0, :] = 0.4, 0.8
    histograms = np.abs(1 + noise * rng.normal(size=(*occupancy.shape, BIN_COUNT))) * occupancy[..., None] / BIN_COUNT
    histograms[..., 0] = 1 - histograms[..., 1:].sum(axis=-1)
    return histograms.astype(np.float32)


def compute_log_density(density, histograms):
    flat = histograms.reshape(-1, BIN_COUNT)
    cell_indices = np.flatnonzero(flat[:, 0] < 1)
    return density.compute_log_density(cell_indices, flat[cell_indices])


@pytest.mark.parametrize("sample_count", [1, 64])
def test_cell_density_matches_reference(sample_count):
    rng = np.random.default_rng(0)
    training = np.array([sample_histograms(rng) for _ in range(sample_count)]).reshape(sample_count, -1, BIN_COUNT)
    query = sample_histograms(rng, 0.5)
    query[3, 3, 3], query[2, 1, 0] = query[2, 1, 0].copy(), query[3, 3, 3].copy()
    density = CellDensity.fit(training)
    kernels = norm.logpdf(query.reshape(-1, BIN_COUNT).astype(float), training, float(density.bandwidth)).sum(axis=-1)
    expected = (logsumexp(kernels, axis=0) - np.log(sample_count)).sum()
    assert compute_log_density(density, query) == pytest.approx(expected, abs=0.01)


def test_cell_density_is_invariant_to_cube_symmetries():
    rng = np.random.default_rng(0)
    samples, query = [sample_histograms(rng) for _ in range(8)], sample_histograms(rng)
    transformed = [
        np.flip(sample.transpose(1, 2, 0, 3), index % 3) if index else sample for index, sample in enumerate(samples)
    ]
    aligned_density, transformed_density = (
        CellDensity.fit(np.reshape(group, (8, -1, BIN_COUNT))) for group in (samples, transformed)
    )
    assert compute_log_density(transformed_density, query[::-1].swapaxes(1, 2)) == pytest.approx(
        compute_log_density(aligned_density, query)
    )


def test_bandwidth_increases_with_sample_variance():
    rng = np.random.default_rng(0)
    cell_densities = [
        CellDensity.fit(np.reshape([sample_histograms(rng, noise) for _ in range(16)], (16, -1, BIN_COUNT)))
        for noise in (0.3, 0.6)
    ]
    word_densities = [WordDensity.fit(rng.dirichlet([concentration] * 4, 16)) for concentration in (50, 1)]
    for narrow, wide in (cell_densities, word_densities):
        assert narrow.bandwidth < wide.bandwidth


def test_word_density_matches_reference():
    query, *samples = np.random.default_rng(0).dirichlet(np.ones(30), 20)
    density = WordDensity.fit(np.array(samples))
    expected = np.mean([np.exp(-np.abs(query - sample).sum() / density.bandwidth) for sample in samples])
    assert np.exp(density.compute_log_density(query)) == pytest.approx(expected)


def test_cell_scorer_ranks_class_member_first():
    descriptor = DistanceHistogramDescriptor(resolution=64, cells=8)
    non_member, member, *samples = (
        descriptor.compute(normalize_pose(convert_mesh(build_model(family, seed))), {})
        for seed, family in enumerate(["ring", "table", "table", "table"])
    )
    density = fit_density(descriptor, samples)
    assert set(density) == {"histograms", "template", "bandwidth"}
    score = build_density_scorer(descriptor, density)
    assert 0 < score(non_member) < score(member) <= 1


def test_word_scorer_is_one_for_sample_and_zero_without_shared_words():
    descriptor = VisualWordsDescriptor()
    sample, disjoint, empty = ({"counts": np.float16(counts)} for counts in ([3, 1, 0], [0, 0, 2], [0, 0, 0]))
    density = fit_density(descriptor, [sample])
    assert set(density) == {"histograms", "bandwidth"}
    score = build_density_scorer(descriptor, density)
    assert [score(sample), score(disjoint), score(empty)] == pytest.approx([1, 0, 0], abs=1e-6)


def test_descriptor_without_density_has_no_scorer():
    assert fit_density(ReebGraphDescriptor(), [{}]) == {}
    with pytest.raises(ValueError, match="'reeb' has no density"):
        build_density_scorer(ReebGraphDescriptor(), {})
