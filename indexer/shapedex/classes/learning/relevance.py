"""Bayesian relevance of generator parameters to a concept. All points are in the unit cube.

A concept either leaves a parameter uniform or restricts it to an interval. Clustered picks (positive examples) are
improbable under the first hypothesis, so about five suffice to distinguish the two.
"""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array

_PRIOR_RELEVANCE = 0.04
# Probability that a pick is uniform over the whole range, regardless of the interval.
_OUTLIER_PROBABILITY = 0.02
# Clipping concentrates the prior at the ends of the range, which adjectives usually describe.
_CENTRES, _WIDTHS = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 1, 41), np.linspace(0.15, 0.6, 10)))
_LOWER_BOUNDS, _UPPER_BOUNDS = np.clip(_CENTRES - _WIDTHS / 2, 0, 1), np.clip(_CENTRES + _WIDTHS / 2, 0, 1)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The `(d,)` probability that each parameter is relevant and, given that, a `(d, k)` distribution on intervals."""

    relevance: Array
    interval_probabilities: Array

    @classmethod
    def from_picks(cls, picks: Array) -> Posterior:
        """Return the posterior given `(n, d)` `picks`."""
        is_inside = (picks[..., None] >= _LOWER_BOUNDS) & (picks[..., None] <= _UPPER_BOUNDS)
        log_likelihoods = np.log(
            (1 - _OUTLIER_PROBABILITY) * is_inside / (_UPPER_BOUNDS - _LOWER_BOUNDS) + _OUTLIER_PROBABILITY
        ).sum(axis=0)
        max_log_likelihood = log_likelihoods.max(axis=1)
        likelihoods = np.exp(log_likelihoods - max_log_likelihood[:, None])
        log_odds = max_log_likelihood + np.log(likelihoods.mean(axis=1) * _PRIOR_RELEVANCE / (1 - _PRIOR_RELEVANCE))
        return cls((1 + np.tanh(log_odds / 2)) / 2, likelihoods / likelihoods.sum(axis=1, keepdims=True))

    def compute_standard_deviations(self) -> Array:
        """Return the `(d,)` standard deviation of each parameter within the concept, given that it is relevant."""
        midpoints = (_LOWER_BOUNDS + _UPPER_BOUNDS) / 2
        second_moment = self.interval_probabilities @ (midpoints**2 + (_UPPER_BOUNDS - _LOWER_BOUNDS) ** 2 / 12)
        return np.asarray(np.sqrt(second_moment - (self.interval_probabilities @ midpoints) ** 2))

    def sample_posterior(self, count: int, rng: np.random.Generator) -> Array:
        """Return `(count, d)` samples of the posterior predictive distribution."""
        interval_indices = np.array(
            [rng.choice(len(_LOWER_BOUNDS), count, p=probabilities) for probabilities in self.interval_probabilities]
        ).T
        constrained = rng.uniform(_LOWER_BOUNDS[interval_indices], _UPPER_BOUNDS[interval_indices])
        return np.where(
            rng.random(interval_indices.shape) < self.relevance, constrained, rng.random(interval_indices.shape)
        )


def propose_points(picks: Array, count: int, random: np.random.Generator) -> Array:
    """Return `(count, d)` candidates for the next round: 3/4 near the `(n, d)` `picks`, if any; the rest stratified."""
    local_count = count * 3 // 4 if len(picks) else 0
    # Latin hypercube sampling covers the whole range of every parameter.
    strata = random.permuted(np.tile(np.arange(count - local_count)[:, None], picks.shape[1]), axis=0)
    global_points = (strata + random.random(strata.shape)) / (count - local_count)
    return np.vstack([_sample_near_picks(picks, local_count, random), global_points]) if local_count else global_points


def _sample_near_picks(picks: Array, count: int, rng: np.random.Generator) -> Array:
    """Sample by uniform crossover of `picks` and Gaussian mutation, which is small where the picks agree."""
    offspring = np.take_along_axis(picks, rng.integers(len(picks), size=(count, picks.shape[1])), axis=0)
    mutated = rng.normal(offspring, 0.25 * picks.std(axis=0) + 0.12 / len(picks))
    # Reflect at the faces of the unit cube.
    return np.asarray(np.clip(1 - np.abs(1 - np.abs(mutated)), 0, 1))
