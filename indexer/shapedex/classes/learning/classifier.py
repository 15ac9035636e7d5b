"""The "machine filter" of Aboubacar, Barra and Loosli 2014, section 4.2: a one-class classifier for a concept.

A few picks (positive examples) alone would give too tight a sphere. The generator provides the range of each
feature, and unlabelled samples against which the kernel bandwidth and the threshold are calibrated.
"""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array
from shapedex.classes.learning.relevance import Posterior
from shapedex.classes.learning.solvers import solve_simple_mkl, solve_svdd

HARMONIZED_FEATURE_COUNT = 116
# Upper bound on the fraction of picks that are treated as outliers.
_NU = 0.1
_CALIBRATION_SAMPLE_COUNT = 1000
# Irrelevant features keep a small weight, so that points outside the domain of the generator are rejected.
_MIN_FEATURE_WEIGHT = 0.1
# SimpleMKL combines a kernel on all features with one on the k most relevant, for each k here.
_FEATURE_GROUP_SIZES = (1, 2, 4, 8)


def harmonize_features(features: Array, length: int = HARMONIZED_FEATURE_COUNT) -> Array:
    """Repeat `(..., d)` `features` cyclically to `length`, so that all generators share one feature length."""
    return features[..., np.arange(max(length, features.shape[-1])) % features.shape[-1]]


@dataclass(frozen=True, eq=False)
class OneClassClassifier:
    """f(x) = Σᵢ αᵢ Σₘ dₘ exp(−‖(x − xᵢ) sₘ‖²) − threshold, on harmonised features. SVDD has one kernel.

    f is half of R² − ‖φ(x) − centre‖², so it is positive inside the sphere. The field names are safetensors keys.
    """

    picks: Array
    alphas: Array
    scales: Array
    kernel_weights: Array
    threshold: Array

    def compute_decision_values(self, parameters: Array) -> Array:
        """Return `(n,)` values of f for `(n, d)` `parameters`. Non-negative values are accepted."""
        kernels = _compute_gaussian_kernels(harmonize_features(parameters), self.picks, self.scales)
        return np.asarray(self.kernel_weights @ (kernels @ self.alphas) - self.threshold)


def fit_classifier(picks: Array, lows: Array, highs: Array, kind: str = "svdd") -> OneClassClassifier:
    """Fit to the `(n, d)` parameter vectors `picks` of a generator with `(d,)` bounds `lows` and `highs`.

    `kind` is one of `CLASSIFIER_KINDS`.
    """
    rng, ranges = np.random.default_rng(0), highs - lows
    is_variable = ranges > 0
    posterior = Posterior.from_picks(np.divide(picks - lows, ranges, out=np.full(picks.shape, 0.5), where=is_variable))
    unlabelled = harmonize_features(lows + ranges * rng.random((_CALIBRATION_SAMPLE_COUNT, len(ranges))))
    positives = harmonize_features(lows + ranges * posterior.sample_posterior(_CALIBRATION_SAMPLE_COUNT, rng))
    features = harmonize_features(picks)

    weights = [posterior.relevance * is_variable / posterior.compute_standard_deviations()]
    if kind == "mkl":
        ranks = (-weights[0]).argsort().argsort()
        weights += [weights[0] * (ranks < size) for size in _FEATURE_GROUP_SIZES if size < len(ranges)]
    scales = harmonize_features((np.array(weights) + _MIN_FEATURE_WEIGHT) / np.where(is_variable, ranges, 1))
    # Set each bandwidth to the root-mean-square distance between the picks and the unlabelled samples.
    scales /= np.sqrt(_compute_squared_distances(unlabelled, features, scales).mean(axis=(1, 2)) + 1e-12)[:, None]

    kernels = _compute_gaussian_kernels(features, features, scales)
    kernel_weights, alphas = (
        solve_simple_mkl(kernels, _NU) if kind == "mkl" else (np.ones(1), solve_svdd(kernels[0], _NU))
    )
    uncalibrated = OneClassClassifier(features, alphas, scales, kernel_weights, np.array(0.0))
    threshold = _select_threshold(
        uncalibrated.compute_decision_values(positives), uncalibrated.compute_decision_values(unlabelled)
    )
    return OneClassClassifier(features, alphas, scales, kernel_weights, np.array(threshold))


def _select_threshold(positive_scores: Array, unlabelled_scores: Array) -> float:
    """Return the threshold that maximises the acceptance rate of positives minus that of unlabelled samples."""
    positive_scores, unlabelled_scores = np.sort(positive_scores), np.sort(unlabelled_scores)
    rejection_rates = np.searchsorted(unlabelled_scores, positive_scores) / len(unlabelled_scores)
    return float(positive_scores[(rejection_rates - np.arange(len(positive_scores)) / len(positive_scores)).argmax()])


def _compute_squared_distances(points: Array, references: Array, scales: Array) -> Array:
    """Return `(m, n, k)` squared distances from `(n, d)` `points` to `(k, d)` `references` under `(m, d)` `scales`."""
    scaled_points, scaled_references = (
        (points - references[0]) * scales[:, None],
        (references - references[0]) * scales[:, None],
    )
    squared_norms = np.square(scaled_points).sum(axis=2)[:, :, None] + np.square(scaled_references).sum(axis=2)[:, None]
    return np.asarray(np.maximum(squared_norms - 2 * scaled_points @ scaled_references.transpose(0, 2, 1), 0))


def _compute_gaussian_kernels(points: Array, references: Array, scales: Array) -> Array:
    return np.asarray(np.exp(-_compute_squared_distances(points, references, scales)))
