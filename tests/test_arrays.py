import zlib

import numpy as np
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from shapedex.arrays import deserialize_arrays, serialize_arrays

DTYPES = st.sampled_from([np.int16, np.uint16, np.float16, np.int32, bool])


@given(arrays(DTYPES, array_shapes(min_dims=0, min_side=0)))
def test_arrays_round_trip_with_and_without_byte_planes(array):
    for data in (serialize_arrays({"a": array}), zlib.compress(safetensors.numpy.save({"a": array}))):
        np.testing.assert_array_equal(deserialize_arrays(data)["a"], array, strict=True)
