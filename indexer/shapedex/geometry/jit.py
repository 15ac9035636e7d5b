"""The Numba decorator for all compiled kernels."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numba


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """JIT-compile `function` on first call and cache it on disk. It releases the GIL, so other threads can run."""
    compile_function = partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return cast(Function, compile_function(cache=True))
    except RuntimeError:
        # Neither the package directory nor the user cache directory is writable, so compile once per process.
        return cast(Function, compile_function())
