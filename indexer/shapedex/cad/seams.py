"""Match the two sides of the cracks that exporters leave: T-junctions, and seams whose vertices differ slightly."""

import math

import numpy as np

from shapedex.arrays import Array
from shapedex.cad.vectors import add_scaled, dot, get_row, normalize
from shapedex.geometry.jit import kernel

# The width of a crack, relative to the size of the mesh. Rounding explains the first. Up to the second, it must also be
# small relative to its edge, as the gap between two tessellations of one curve is.
_ROUNDING_GAP, _MAX_GAP = 3e-5, 3e-3
_MAX_GAP_PER_LENGTH = 0.06
_MIN_PARALLEL_COSINE = 0.9
_SWEEP_DIRECTION = np.array([0.48, 0.6, 0.64])
# Bounds the time spent on a large triangle soup.
_MAX_COMPARISON_COUNT = 100_000_000


def match_edges(starts: Array, ends: Array, face_indices: Array, size: float) -> tuple[Array, Array]:
    """Return, for each edge, the nearest edge of another face that runs past its midpoint, or -1, and their distance.

    `starts` and `ends` are `(k, 3)` points, `face_indices` is `(k,)`, and `size` is the diagonal of the mesh.
    """
    midpoints = (starts + ends) / 2
    lengths = np.linalg.norm(ends - starts, axis=1)
    tolerances = size * np.clip(_MAX_GAP_PER_LENGTH * lengths / size, _ROUNDING_GAP, _MAX_GAP)
    heights = midpoints @ _SWEEP_DIRECTION
    order = np.argsort(heights)
    reaches = np.abs((ends - starts) @ _SWEEP_DIRECTION) / 2 + tolerances
    windows = np.searchsorted(heights[order], np.column_stack([heights - reaches, heights + reaches]))
    matches, gaps = np.full(len(starts), -1), np.full(len(starts), np.inf)
    if (windows[:, 1] - windows[:, 0]).sum() <= _MAX_COMPARISON_COUNT:
        _match_midpoints(starts, ends, face_indices, tolerances, midpoints[order], order, windows, matches, gaps)
    return matches, gaps


@kernel
def _match_midpoints(
    starts: Array,
    ends: Array,
    face_indices: Array,
    tolerances: Array,
    sorted_midpoints: Array,
    order: Array,
    windows: Array,
    matches: Array,
    gaps: Array,
) -> None:
    for edge in range(len(starts)):
        start = get_row(starts, edge)
        span = add_scaled(get_row(ends, edge), -1.0, start)
        direction, length = normalize(span), math.sqrt(dot(span, span))
        for position in range(windows[edge, 0], windows[edge, 1]):
            offset = add_scaled(get_row(sorted_midpoints, position), -1.0, start)
            offset = add_scaled(offset, -min(max(dot(offset, direction), 0.0), length), direction)
            if dot(offset, offset) > tolerances[edge] * tolerances[edge]:
                continue
            other, gap = order[position], math.sqrt(dot(offset, offset))
            if gap < gaps[other] and face_indices[other] != face_indices[edge]:
                other_span = add_scaled(get_row(ends, other), -1.0, get_row(starts, other))
                # The direction of an edge that is as short as the crack is wide means nothing.
                is_short = dot(other_span, other_span) < 4 * gap * gap
                if is_short or abs(dot(normalize(other_span), direction)) > _MIN_PARALLEL_COSINE:
                    matches[other], gaps[other] = edge, gap
