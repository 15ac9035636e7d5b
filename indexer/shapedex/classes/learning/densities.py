"""The two kernel density estimates of a class (Grabner, Ullrich and Fellner 2015, section 4).

The field names of `CellDensity` and `WordDensity` are safetensors keys.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property

import numpy as np

from shapedex.arrays import Array, Arrays
from shapedex.descriptors.base import Descriptor
from shapedex.descriptors.distance_histogram import DistanceHistogramDescriptor
from shapedex.descriptors.visual_words import VisualWordsDescriptor
from shapedex.geometry.jit import kernel

# Lower bounds for a class with one sample or identical samples, whose variance is zero.
_MIN_CELL_BANDWIDTH = 0.05
_MIN_WORD_BANDWIDTH = 0.05
# A term below exp(-17) times the largest one does not change a float32 sum.
_MAX_KERNEL_EXPONENT = 17.0
# The first pass aligns the samples to the first sample, and the second to their mean.
_ALIGNMENT_PASS_COUNT = 2


def fit_density(descriptor: Descriptor, sample_values: Sequence[Arrays]) -> Arrays:
    """Fit a class density to the `sample_values` of `descriptor`. Return {} if `descriptor` has no density."""
    match descriptor:
        case DistanceHistogramDescriptor():
            histograms = [descriptor.get_histograms(value).reshape(-1, descriptor.bins) for value in sample_values]
            return asdict(CellDensity.fit(np.array(histograms)))
        case VisualWordsDescriptor():
            return asdict(WordDensity.fit(np.array([_normalize_word_counts(value) for value in sample_values])))
        case _:
            return {}


def build_density_scorer(descriptor: Descriptor, density: Arrays) -> Callable[[Arrays], float]:
    """Return a function that scores a value of `descriptor` from 0 to 1, under a `density` from `fit_density`."""
    match descriptor:
        case DistanceHistogramDescriptor():
            cell_density = CellDensity(**density)
            return lambda value: cell_density.compute_similarity(
                value["places"].astype(np.int64), descriptor.get_non_empty_histograms(value)
            )
        case VisualWordsDescriptor():
            word_density = WordDensity(**density)
            # An all-zero histogram is at L1 distance 1 from every sample, which would outrank most real shapes.
            return lambda value: (
                word_density.compute_similarity(_normalize_word_counts(value)) if value["counts"].any() else 0.0
            )
        case _:
            raise ValueError(f"descriptor {descriptor.name!r} has no density")


@dataclass(frozen=True, eq=False)
class CellDensity:
    """For each cell, P(h) = 1/n Σᵢ (2πσ²)^(−k/2) exp(−‖h − hᵢ‖² / 2σ²). The density of a shape is their product.

    Principal axes are ambiguous in sign and, for similar variances, in order. Samples and queries are therefore
    aligned by whichever of the 48 symmetries of the cube maximises their overlap with `template`.
    """

    # (p³, k, n): each cell's histogram in each sample.
    histograms: Array
    # (p³,): the samples' mean occupancy.
    template: Array
    bandwidth: Array

    @classmethod
    def fit(cls, histograms: Array) -> CellDensity:
        """Fit to the `(n, p³, k)` `histograms` of n samples. An empty cell has all its mass in bin 0."""
        sample_count, cell_count, bin_count = histograms.shape
        occupancy = _compute_occupancy(histograms)
        template, aligned = occupancy[0], np.empty_like(histograms)
        for _ in range(_ALIGNMENT_PASS_COUNT):
            for sample in range(sample_count):
                cell_indices = np.flatnonzero(occupancy[sample])
                symmetry = _find_best_symmetry(
                    _list_cube_symmetries(cell_count), template, cell_indices, occupancy[sample, cell_indices]
                )
                aligned[sample, _list_cube_symmetries(cell_count)[symmetry]] = histograms[sample]
            template = _compute_occupancy(aligned).mean(axis=0)
        # Scott's rule, with the total variance of the histograms pooled over the occupied cells.
        deviation = np.sqrt(np.average(aligned.var(axis=0).sum(axis=1), weights=template))
        bandwidth = max(deviation * sample_count ** (-1 / (bin_count + 4)), _MIN_CELL_BANDWIDTH)
        return cls(np.ascontiguousarray(aligned.transpose(1, 2, 0)), template, np.array(bandwidth))

    def compute_log_density(self, cell_indices: Array, histograms: Array) -> float:
        """Return Σ log P(h) over all cells, from the `(m,)` indices and `(m, k)` histograms of the non-empty ones."""
        symmetries = _list_cube_symmetries(len(self.template))
        aligned_indices = symmetries[
            _find_best_symmetry(symmetries, self.template, cell_indices, _compute_occupancy(histograms)), cell_indices
        ]
        # The terms of empty cells are constants of the class, so only the non-empty cells are evaluated.
        differences = self._compute_cell_terms(aligned_indices, histograms) - self._empty_terms[aligned_indices]
        return self._log_upper_bound + self._empty_total + float(differences.sum())

    def compute_similarity(self, cell_indices: Array, histograms: Array) -> float:
        """Map the density monotonically to (0, 1]: 1 at its upper bound, and 1/2 if every cell is empty."""
        return 1 / (
            1 + (self.compute_log_density(cell_indices, histograms) - self._log_upper_bound) / self._empty_total
        )

    def _compute_cell_terms(self, cell_indices: Array, histograms: Array) -> Array:
        return _compute_log_kernel_means(
            self.histograms, self.template, cell_indices, histograms, float(self.bandwidth)
        )

    @cached_property
    def _empty_terms(self) -> Array:
        cell_count, bin_count, _ = self.histograms.shape
        return self._compute_cell_terms(
            np.arange(cell_count), np.tile(np.eye(1, bin_count, dtype=np.float32), (cell_count, 1))
        )

    @cached_property
    def _empty_total(self) -> float:
        return float(self._empty_terms.sum())

    @cached_property
    def _log_upper_bound(self) -> float:
        cell_count, bin_count, _ = self.histograms.shape
        return float(-cell_count * bin_count / 2 * np.log(2 * np.pi * self.bandwidth**2))


@dataclass(frozen=True, eq=False)
class WordDensity:
    """S(l) = 1/n Σᵢ exp(−‖l − lᵢ‖₁ / σ), over word histograms with sum 1."""

    # (n, words)
    histograms: Array
    bandwidth: Array

    @classmethod
    def fit(cls, histograms: Array) -> WordDensity:
        """Fit to `(n, words)` `histograms`. σ is the standard deviation of their pairwise L1 distances."""
        distances = [np.abs(histograms[:index] - histogram).sum(axis=1) for index, histogram in enumerate(histograms)]
        deviation = np.concatenate(distances).std() if len(histograms) > 1 else 0
        return cls(histograms, np.array(max(deviation, _MIN_WORD_BANDWIDTH)))

    def compute_log_density(self, histogram: Array) -> float:
        exponents = -np.abs(self.histograms - histogram).sum(axis=1) / self.bandwidth
        return float(exponents.max() + np.log(np.exp(exponents - exponents.max()).mean()))

    def compute_similarity(self, histogram: Array) -> float:
        """Rescale the log density: 1 at its upper bound, and 0 if `histogram` shares no word with the samples."""
        return 1 + self.compute_log_density(histogram) * float(self.bandwidth) / 2


def _normalize_word_counts(value: Arrays) -> Array:
    counts = value["counts"].astype(np.float32)
    return np.asarray(counts / max(float(counts.sum()), 1))


def _compute_occupancy(histograms: Array) -> Array:
    return np.asarray(np.sqrt(1 - histograms[..., 0]))


@cache
def _list_cube_symmetries(cell_count: int) -> Array:
    """Return the `(48, p³)` permutations of cell indices under the symmetries of the cube, identity first."""
    grid = np.arange(cell_count).reshape((round(cell_count ** (1 / 3)),) * 3)
    flips = [tuple(np.flatnonzero(is_flipped).tolist()) for is_flipped in itertools.product((0, 1), repeat=3)]
    return np.array(
        [
            np.flip(grid.transpose(axis_order), flipped_axes).ravel()
            for axis_order in itertools.permutations(range(3))
            for flipped_axes in flips
        ]
    )


@kernel
def _find_best_symmetry(symmetries: Array, template: Array, cell_indices: Array, occupancy: Array) -> int:
    overlaps = np.zeros(len(symmetries))
    for symmetry in range(len(symmetries)):
        overlap = 0.0
        for cell in range(len(cell_indices)):
            overlap += occupancy[cell] * template[symmetries[symmetry, cell_indices[cell]]]
        overlaps[symmetry] = overlap
    return int(overlaps.argmax())


@kernel
def _compute_log_kernel_means(
    samples: Array, template: Array, cell_indices: Array, histograms: Array, bandwidth: float
) -> Array:
    """Return log(1/n Σᵢ exp(−‖h − hᵢ‖² / 2σ²)) for each of `cell_indices`, by log-sum-exp."""
    _, bin_count, sample_count = samples.shape
    scale = np.float32(0.5 / bandwidth**2)
    terms = np.empty(len(cell_indices))
    squared_distances = np.empty(sample_count, np.float32)
    for cell in range(len(cell_indices)):
        # If the cell is empty in every sample, all kernels are equal and one suffices.
        distinct_count = sample_count if template[cell_indices[cell]] > 0 else 1
        squared_distances[:] = 0
        for bin_index in range(bin_count):
            column, fraction = samples[cell_indices[cell], bin_index], histograms[cell, bin_index]
            for sample in range(distinct_count):
                squared_distances[sample] += (column[sample] - fraction) * (column[sample] - fraction)
        min_squared = squared_distances[0]
        for sample in range(distinct_count):
            min_squared = min(min_squared, squared_distances[sample])
        total = np.float32(0)
        for sample in range(distinct_count):
            exponent = (squared_distances[sample] - min_squared) * scale
            if exponent < _MAX_KERNEL_EXPONENT:
                total += np.exp(-exponent)
        terms[cell] = np.log(total / distinct_count) - min_squared * scale
    return terms
