"""The retrieval metrics of the Princeton Shape Benchmark (Shilane, Min, Kazhdan and Funkhouser 2004)."""

import numpy as np

from shapedex.arrays import Array

RECALL_LEVELS = np.arange(1, 21) / 20
_E_MEASURE_DEPTH = 32


def compute_retrieval_metrics(hits: Array, relevant_count: int) -> dict[str, float]:
    """Return nearest neighbour, first and second tier, E-measure, normalised DCG and average precision of a query.

    `hits` is a boolean mask of the ranked results in the class of the query, which has `relevant_count` other members.
    """
    ranks = np.flatnonzero(hits) + 1
    return {
        "nn": float((ranks == 1).any()),
        "ft": float((ranks <= relevant_count).sum() / relevant_count),
        "st": float((ranks <= 2 * relevant_count).sum() / relevant_count),
        # The harmonic mean of precision and recall.
        "e": float(2 * (ranks <= _E_MEASURE_DEPTH).sum() / (min(_E_MEASURE_DEPTH, len(hits)) + relevant_count)),
        "dcg": _compute_dcg(ranks) / _compute_dcg(np.arange(1, relevant_count + 1)),
        "map": float((np.arange(1, len(ranks) + 1) / ranks).sum() / relevant_count),
    }


def compute_precision_curve(hits: Array, relevant_count: int) -> Array:
    """Return the interpolated precision at each of `RECALL_LEVELS`: the maximum at that recall or higher.

    The parameters are those of `compute_retrieval_metrics`.
    """
    ranks = np.flatnonzero(hits) + 1
    precision = np.zeros(relevant_count)
    precision[: len(ranks)] = np.arange(1, len(ranks) + 1) / ranks
    interpolated = np.maximum.accumulate(precision[::-1])[::-1]
    return np.asarray(interpolated[np.ceil(RECALL_LEVELS * relevant_count - 1e-9).astype(int) - 1])


def _compute_dcg(ranks: Array) -> float:
    return float((1 / np.log2(np.maximum(ranks, 2))).sum())
