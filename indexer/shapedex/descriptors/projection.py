"""Partially whitened PCA, from the feature vector of a descriptor to the vectors that SQL compares."""

from dataclasses import dataclass, field

import numpy as np

from shapedex.arrays import Array, normalize_vectors

ANN_DIMENSIONS = 128
_REFLECTION_COUNT = 8
_VARIANCE_FLOOR = 1e-4
# Pseudo-counts that shrink the estimates towards zero. Without them, a single shape would project to zero.
_MEAN_PSEUDO_COUNT = 10
_NUISANCE_PSEUDO_COUNT = 50
# Directions with a nuisance variance above this are attenuated.
_NUISANCE_VARIANCE_FLOOR = 2e-4


@dataclass(frozen=True, eq=False)
class Projection:
    """An affine map from `d` features to `k` dimensions. The field names are safetensors keys."""

    # (d,)
    mean: Array
    # (d, k)
    matrix: Array
    # (k,): bit `a` of `parities[j]` is set if reflecting a shape in axis `a` negates coordinate `j`.
    parities: Array
    # The mean that is subtracted from ANN vectors.
    key_mean: Array
    # (1,): the library's factor on every shape's confidence.
    confidence_prior: Array = field(default_factory=lambda: np.ones(1, np.float32))

    def project(self, features: Array) -> Array:
        """Map `(n, d)` `features` to `(n, k)` unit rerank vectors."""
        return normalize_vectors((features - self.mean) @ self.matrix)

    def project_direction(self, direction: Array) -> Array:
        """Map a `(d,)` `direction` in feature space to a `(k,)` unit vector, without centring it."""
        return normalize_vectors(direction @ self.matrix)

    @property
    def needs_ann_vectors(self) -> bool:
        """False if the rerank vectors can serve as ANN vectors unchanged."""
        return len(self.parities) != ANN_DIMENSIONS or bool(self.parities.any())

    def to_ann_vectors(self, rerank_vectors: Array) -> Array:
        """Map `(n, k)` `rerank_vectors` to reflection-invariant unit vectors, zero-padded to `ANN_DIMENSIONS`."""
        ann_vectors = normalize_vectors(_to_reflection_invariant(rerank_vectors, self.parities) - self.key_mean)
        return np.pad(ann_vectors, ((0, 0), (0, ANN_DIMENSIONS - ann_vectors.shape[1])))

    def get_reflections(self) -> Array:
        """Return `(r, k)` rows of ±1: the factors by which each distinct reflection multiplies a rerank vector."""
        is_negated = np.bitwise_count(np.arange(_REFLECTION_COUNT)[:, None] & self.parities) % 2
        return np.unique(np.where(is_negated, -1.0, 1.0), axis=0)


def fit_projection(
    features: Array, parities: Array, dimensions: int, whitening: float, nuisances: Array | None = None
) -> Projection:
    """Fit a projection onto the leading principal components of `(n, d)` `features`.

    The output has exactly `dimensions` columns, zero-padded if `d` is smaller. Each component is divided by its
    variance to the power `whitening`. PCA runs within each group of equal `(d,)` `parities`, so that reflections
    remain sign changes. The directions of the `(n, d)` `nuisances` are attenuated first, which requires that all
    `parities` are 0.
    """
    mean = features.sum(axis=0) / (len(features) + _MEAN_PSEUDO_COUNT) * (parities == 0)
    centred = (features - mean).astype(np.float64)
    attenuation = None if nuisances is None else _fit_nuisance_attenuation(nuisances)
    if attenuation is not None:
        centred = centred @ attenuation
    variances, components = _fit_pca_by_parity(centred, parities)
    leading = np.argsort(-variances, kind="stable")[:dimensions]
    matrix, output_parities = (
        components[:, leading] / (variances[leading] + _VARIANCE_FLOOR) ** whitening,
        parities[leading],
    )
    if padding := dimensions - len(leading):
        matrix, output_parities = np.pad(matrix, ((0, 0), (0, padding))), np.pad(output_parities, (0, padding))

    ann_vectors = _to_reflection_invariant(normalize_vectors(centred @ matrix), output_parities)
    ann_mean = ann_vectors.sum(axis=0) / (len(features) + _MEAN_PSEUDO_COUNT) * (output_parities[:ANN_DIMENSIONS] != 0)
    if attenuation is not None:
        matrix = attenuation @ matrix
    return Projection(mean.astype(np.float32), matrix.astype(np.float32), output_parities, ann_mean)


def _fit_pca_by_parity(centred: Array, parities: Array) -> tuple[Array, Array]:
    """Return `(d,)` variances and `(d, d)` column components, each confined to features of one parity."""
    variances, components = np.empty(len(parities)), np.zeros((len(parities), len(parities)))
    for parity in np.unique(parities):
        group = np.flatnonzero(parities == parity)
        covariance = centred[:, group].T @ centred[:, group] / len(centred)
        variances[group], components[np.ix_(group, group)] = np.linalg.eigh(covariance)
    return variances, components


def _fit_nuisance_attenuation(nuisances: Array) -> Array:
    """Return the `(d, d)` matrix that scales each principal direction of `nuisances` by 1 / √(1 + variance / floor)."""
    covariance = nuisances.T.astype(np.float64) @ nuisances / (len(nuisances) + _NUISANCE_PSEUDO_COUNT)
    variances, components = np.linalg.eigh(covariance)
    return np.asarray(components / np.sqrt(1 + variances / _NUISANCE_VARIANCE_FLOOR))


def _to_reflection_invariant(rerank_vectors: Array, parities: Array) -> Array:
    return np.where(parities == 0, rerank_vectors, np.abs(rerank_vectors))[:, :ANN_DIMENSIONS]
