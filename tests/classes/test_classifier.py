import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from shapedex.classes.learning.classifier import fit_classifier, harmonize_features
from shapedex.classes.learning.relevance import Posterior, propose_points
from shapedex.classes.learning.solvers import solve_simple_mkl, solve_svdd
from shapedex.constants import CLASSIFIER_KINDS

seeds = st.integers(0, 2**32 - 1)
SOLVER_OPTIONS = {"method": "SLSQP", "options": {"ftol": 1e-12, "maxiter": 500}}


def compute_gaussian_kernel(points):
    return np.exp(-cdist(points, points, "sqeuclidean"))


@settings(max_examples=15)
@given(seeds, st.integers(1, 12), st.sampled_from([0.1, 0.5]))
def test_svdd_matches_slsqp(seed, count, nu):
    kernel = compute_gaussian_kernel(np.random.default_rng(seed).normal(size=(count, 3)))
    # The SVDD dual: the maximum of Σ αᵢKᵢᵢ − αᵀKα is the squared radius, plus slack.
    reference = minimize(
        lambda a: a @ kernel @ a - a @ kernel.diagonal(),
        np.full(count, 1 / count),
        bounds=[(0, 1 / (nu * count))] * count,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
        **SOLVER_OPTIONS,
    )
    np.testing.assert_allclose(solve_svdd(kernel, nu), reference.x, atol=2e-3)


@settings(max_examples=15)
@given(seeds)
def test_simple_mkl_matches_slsqp(seed):
    points = np.random.default_rng(seed).normal(size=(8, 4))
    kernels = np.array([compute_gaussian_kernel(points[:, [feature]]) for feature in range(4)])
    # The MKL dual: the minimum t with αᵀKₘα ≤ t for every kernel.
    reference = minimize(
        lambda x: x[-1],
        [*np.full(8, 1 / 8), 1],
        bounds=[(0, 1 / (0.3 * 8))] * 8 + [(0, 1)],
        constraints=[
            {"type": "eq", "fun": lambda x: x[:-1].sum() - 1},
            {"type": "ineq", "fun": lambda x: x[-1] - kernels @ x[:-1] @ x[:-1]},
        ],
        **SOLVER_OPTIONS,
    )
    weights, alphas = solve_simple_mkl(kernels, 0.3)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert weights @ (kernels @ alphas @ alphas) == pytest.approx(reference.fun, rel=1e-3)


def test_harmonize_features_repeats_to_length_116():
    assert harmonize_features(np.arange(16)).tolist() == [*range(16)] * 7 + [0, 1, 2, 3]
    assert harmonize_features(np.zeros((2, 200))).shape == (2, 200)


def sample_concept_picks(rng, count):
    picks = rng.random((count, 10))
    picks[:, 3] = rng.uniform(0.8, 1, count)
    return picks


def test_posterior_identifies_relevant_parameter_despite_outlier():
    picks = sample_concept_picks(np.random.default_rng(0), 12)
    picks[0, 3] = 0.1
    assert (Posterior.from_picks(picks).relevance > 0.5).tolist() == [index == 3 for index in range(10)]


@pytest.mark.parametrize("kind", CLASSIFIER_KINDS)
def test_classifier_fits_five_picks_at_any_parameter_scale(kind):
    rng = np.random.default_rng(0)
    lows, ranges = rng.normal(0, 100, 10), 10 ** rng.uniform(-3, 3, 10)
    ranges[7] = 0
    classifier = fit_classifier(lows + ranges * sample_concept_picks(rng, 5), lows, lows + ranges, kind)
    positives, negatives = sample_concept_picks(rng, 200), rng.random((200, 10)) * 0.6
    assert np.mean(classifier.compute_decision_values(lows + ranges * positives) >= 0) > 0.85
    assert np.mean(classifier.compute_decision_values(lows + ranges * negatives) >= 0) < 0.05


@pytest.mark.parametrize("kind", CLASSIFIER_KINDS)
@pytest.mark.parametrize("count", [1, 4])
def test_classifier_accepts_single_or_identical_picks(kind, count):
    picks = np.full((count, 3), 0.9)
    assert fit_classifier(picks, np.zeros(3), np.ones(3), kind).compute_decision_values(picks).min() >= 0


def test_proposals_are_stratified_then_concentrate_near_picks():
    rng = np.random.default_rng(0)
    first_round = propose_points(np.empty((0, 10)), 24, rng)
    assert (np.sort((first_round * 24).astype(int), axis=0) == np.arange(24)[:, None]).all()
    second_round = propose_points(sample_concept_picks(rng, 5), 24, rng)
    assert (second_round[:, 3] > 0.75).sum() >= 18
    assert second_round[:, 0].std() > 0.15
    assert 0 <= second_round.min() <= second_round.max() <= 1
