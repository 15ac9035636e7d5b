"""The affinity matrix and its diffusion (Grabner, Ullrich and Fellner 2015, section 6).

These reproduce the paper; search does not use them.
"""

from collections.abc import Iterable

import numpy as np

from shapedex.arrays import Array, normalize_vectors

# Enough steps for a random walk without restart to converge.
_DIFFUSION_STEP_COUNT = 1024


def compute_affinity_matrix(histograms: Iterable[Array]) -> Array:
    """Return the `(n, n)` sums of per-cell correlation coefficients between n `(p, p, p, k)` `histograms`."""
    # A correlation is the dot product of centred unit vectors, so the whole matrix is one product.
    standardized = np.array(
        [normalize_vectors(cells - cells.mean(axis=-1, keepdims=True)).ravel() for cells in histograms]
    )
    return np.asarray(standardized @ standardized.T)


def diffuse_affinity(affinity: Array, restart: float = 0.0) -> Array:
    """Return the matrix whose row i is the limit of f ← (1 − `restart`) f P + `restart` δᵢ.

    P is the row-normalised `(n, n)` `affinity`. With `restart` 0, as in the paper, all rows have the same limit.
    """
    weights = np.maximum(affinity.astype(np.float64), 0)
    transitions = weights / weights.sum(axis=1, keepdims=True)
    if restart:
        return restart * np.linalg.inv(np.eye(len(affinity)) - (1 - restart) * transitions)
    return np.linalg.matrix_power(transitions, _DIFFUSION_STEP_COUNT)


def compute_knn_affinity(affinity: Array, rank_scale: float) -> Array:
    """Return exp(−(rᵢⱼ + rⱼᵢ) / `rank_scale`), where rᵢⱼ is the rank of j in row i of the `(n, n)` `affinity`.

    Mutual ranks suppress hubs: nearly empty shapes, which correlate with every shape.
    """
    ranks = np.argsort(np.argsort(-affinity, axis=1), axis=1)
    return np.asarray(np.exp(-(ranks + ranks.T) / rank_scale))
