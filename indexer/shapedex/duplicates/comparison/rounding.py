"""Detect the decimal precision with which a text format stored a mesh."""

import numpy as np

from shapedex.arrays import Array

_MIN_VALUE_COUNT = 12
_FLOAT32_RELATIVE_ERROR = 7e-8
# A smaller multiple of the single-precision error cannot be distinguished from it.
_MIN_STEP_TO_ERROR_RATIO = 8


def detect_decimal_step(vertices: Array, max_step: float) -> float:
    """Return the power of ten, at most `max_step`, to which the `(n, 3)` `vertices` were rounded, or 0 if none."""
    values = np.unique(np.abs(vertices))
    if len(values) < _MIN_VALUE_COUNT:
        return 0.0
    # A format with a fixed number of significant digits is least precise for the largest values.
    is_in_top_decade = values >= 10 ** np.floor(np.log10(values[-1]))
    float_error = _FLOAT32_RELATIVE_ERROR * values[-1]
    for subset in (values, values[is_in_top_decade]):
        step = 10 ** np.floor(np.log10(max_step))
        while step > _MIN_STEP_TO_ERROR_RATIO * float_error and len(subset) >= _MIN_VALUE_COUNT:
            multiples = np.round(subset / step)
            if np.abs(subset - multiples * step).max() <= float_error:
                # Rounding leaves an arbitrary last digit, whereas nominal dimensions mostly end in 0 or 5.
                return float(step) if (multiples % 5 != 0).mean() > 0.5 else 0.0
            step /= 10
    return 0.0
