"""Similarity transforms between normalized meshes."""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array


@dataclass(frozen=True, eq=False)
class SimilarityTransform:
    """x ↦ scale · rotation · x + translation."""

    # `(3, 3)` and orthogonal: a rotation, optionally with a reflection.
    rotation: Array
    translation: Array
    scale: float = 1.0

    @property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(self.rotation) < 0)

    def __call__(self, points: Array) -> Array:
        return np.asarray(points @ (self.scale * self.rotation.T) + self.translation)

    def __matmul__(self, inner: SimilarityTransform) -> SimilarityTransform:
        """Return the transform that applies `inner` first."""
        return SimilarityTransform(self.rotation @ inner.rotation, self(inner.translation), self.scale * inner.scale)

    def to_matrix(self) -> Array:
        """Return the `(4, 4)` matrix that multiplies homogeneous column vectors."""
        return np.vstack([np.column_stack([self.scale * self.rotation, self.translation]), [0, 0, 0, 1]])

    def invert(self) -> SimilarityTransform:
        return SimilarityTransform(self.rotation.T, -self.rotation.T @ self.translation / self.scale, 1 / self.scale)
