"""The histogram of inverted distances (Grabner, Ullrich and Fellner 2015, section 4)."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from shapedex.arrays import Array, Arrays, normalize_vectors
from shapedex.descriptors.base import GeometricDescriptor, declare_parameter
from shapedex.errors import InvalidRequestError
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.pose import compute_surface_moments
from shapedex.geometry.voxels import MAX_CUT, compute_squared_distances, voxelize_surface

# In root-mean-square radii, which unlike a bounding box are robust to thin protrusions and outlier triangles.
_GRID_HALF_WIDTH_RADII = 2.0
_FREQUENCY_COUNT = 512
# Reduces the weight of cells that contain many interior surfaces.
_OCCUPANCY_EXPONENT = 0.4
# The voxel count of a cell must fit in a uint16.
_MAX_CELL_WIDTH_VOXELS = 32


@dataclass(frozen=True)
class DistanceHistogramDescriptor(GeometricDescriptor):
    """Voxelise the surface, invert its distance transform, and compute a histogram in each of p³ cells.

    The paper's p is `cells` and k is `bins`. A value stores only the m non-empty cells: `places`, their `(m,)` flat
    indices, and `counts`, their `(m, k - 1)` voxel counts in bins 1 and above.
    """

    name = "cells"
    version = 1
    weight = 0.4
    dimensions = 256

    resolution: int = declare_parameter(256, 32, 512)
    cells: int = declare_parameter(16, 8, 32)
    bins: int = declare_parameter(8, 4, 16)
    cut: int = declare_parameter(8, 2, MAX_CUT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resolution % self.cells or self.resolution > _MAX_CELL_WIDTH_VOXELS * self.cells:
            raise InvalidRequestError(
                f"cells.resolution ({self.resolution}) must be a multiple of cells.cells ({self.cells}), "
                f"at most {_MAX_CELL_WIDTH_VOXELS} times it"
            )

    def compute(self, aligned: Mesh, model: Arrays) -> Arrays:
        rms_radius = np.sqrt(np.trace(compute_surface_moments(aligned)[1]))
        grid = voxelize_surface(
            Mesh(aligned.vertices / (_GRID_HALF_WIDTH_RADII * rms_radius), aligned.faces), self.resolution
        )
        counts = self.compute_cell_histograms(grid).reshape(-1, self.bins)[:, 1:]
        cell_indices = np.flatnonzero(counts.any(axis=1))
        return {"places": cell_indices.astype(np.uint16), "counts": counts[cell_indices]}

    def compute_cell_histograms(self, grid: Array) -> Array:
        """Return `(p, p, p, k)` voxel counts by inverted distance, with bin 0 left at zero. Overwrites `grid`."""
        bin_lookup = invert_distances(np.sqrt(np.arange(self.cut**2 + 1)), self.cut) * self.bins
        bin_lookup = np.minimum(bin_lookup.astype(np.uint8), self.bins - 1)
        counts = np.zeros((self.cells,) * 3 + (self.bins,), np.uint16)
        _count_bins(*compute_squared_distances(grid, self.cut), bin_lookup, counts)
        return counts

    def get_histograms(self, value: Arrays) -> Array:
        """Return the paper's `(p, p, p, k)` feature vectors for `value`: one histogram per cell, each with sum 1."""
        histograms = np.zeros((self.cells**3, self.bins), np.float32)
        histograms[:, 0] = 1
        histograms[value["places"]] = self.get_non_empty_histograms(value)
        return histograms.reshape((self.cells,) * 3 + (self.bins,))

    def get_non_empty_histograms(self, value: Arrays) -> Array:
        """Return the `(m, k)` normalised histograms of the cells in `value["places"]`."""
        voxels_per_cell, counts = (self.resolution // self.cells) ** 3, value["counts"].astype(np.float32)
        return (
            np.column_stack([voxels_per_cell - counts @ np.ones(self.bins - 1, np.float32), counts]) / voxels_per_cell
        )

    def get_features(self, value: Arrays) -> Array:
        """Return the low-frequency DCT coefficients of two grids: each cell's mass in the low and in the high bins.

        Their ratio distinguishes rods from sheets. Reflecting an axis negates the frequencies that are odd along it.
        """
        histograms, middle_bin = self.get_histograms(value), self.bins // 2
        grids = np.stack([histograms[..., 1:middle_bin].sum(axis=-1), histograms[..., middle_bin + 1 :].sum(axis=-1)])
        spectrum = grids**_OCCUPANCY_EXPONENT
        for _ in range(3):
            spectrum = np.tensordot(spectrum, _build_dct_matrix(self.cells), axes=(1, 1))
        return normalize_vectors(spectrum[:, *_list_low_frequencies(self.cells)].ravel())

    def get_parities(self, feature_count: int) -> Array:
        return np.tile([1, 2, 4] @ (_list_low_frequencies(self.cells) % 2), 2)


def invert_distances(distances: Array, cut: float) -> Array:
    """Return v = max(`cut` − d, 0) / `cut` for `distances` d: 1 on the surface, and 0 from `cut` on."""
    return np.asarray(np.maximum(cut - distances, 0) / cut)


@kernel
def _count_bins(squared_distances: Array, is_near: Array, bin_lookup: Array, counts: Array) -> None:
    cell_width = len(squared_distances) // len(counts)
    max_squared = np.uint8(len(bin_lookup) - 1)
    for x in range(len(squared_distances)):
        for y in range(len(squared_distances)):
            if is_near[x, y]:
                row, column = squared_distances[x, y], counts[x // cell_width, y // cell_width]
                for cell in range(len(counts)):
                    for z in range(np.uint64(cell * cell_width), np.uint64((cell + 1) * cell_width)):
                        if row[z] < max_squared:
                            column[cell, bin_lookup[row[z]]] += 1
    counts[:, :, :, 0] = 0


@cache
def _build_dct_matrix(size: int) -> Array:
    """Return the orthonormal `(size, size)` DCT-II matrix."""
    return normalize_vectors(np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))).astype(np.float32)


@cache
def _list_low_frequencies(size: int) -> Array:
    """Return the `(3, n)` lowest frequencies along x, y and z, by increasing norm."""
    frequencies = np.indices((size,) * 3).reshape(3, -1)
    return frequencies[:, np.argsort(np.square(frequencies).sum(axis=0), kind="stable")[:_FREQUENCY_COUNT]]
