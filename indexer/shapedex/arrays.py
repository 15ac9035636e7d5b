"""Array types, and the storage format of named arrays: compressed safetensors, never pickles."""

import zlib
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

type Array = NDArray[Any]
type Arrays = dict[str, Array]

_MIN_NORM = 1e-30


def serialize_arrays(arrays: Arrays) -> bytes:
    """16-bit integers are split into a low and a high byte plane, which compress far better."""
    tensors = {}
    for name, array in arrays.items():
        array = np.asarray(array, order="C")
        if array.dtype in (np.int16, np.uint16):
            name, array = f"{name}:{array.dtype}", np.moveaxis(array[..., None].view(np.uint8), -1, 0).copy()
        tensors[name] = array
    return zlib.compress(safetensors.numpy.save(tensors), 1)


def deserialize_arrays(data: bytes) -> Arrays:
    arrays = {}
    for key, tensor in safetensors.numpy.load(zlib.decompress(data)).items():
        name, _, split_dtype = key.partition(":")
        arrays[name] = (tensor[0] | tensor[1].astype(np.uint16) << 8).view(split_dtype) if split_dtype else tensor
    return arrays


def normalize_vectors(vectors: Array) -> Array:
    """Scale `(..., d)` vectors to unit length. Zero vectors stay zero."""
    normalized: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), _MIN_NORM)
    return normalized
