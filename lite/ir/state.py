"""State tensors with a special meaning: those that start as zeros, and a decoder's length."""

import numpy as np

from lite.dtypes import INT64, DType
from lite.ir.extent import Shape
from lite.ir.value import Value

_CACHE_LENGTH_NAME = "cache_length"


def make_zero_state(name: str, dtype: DType, shape: Shape) -> Value:
    """Return a state tensor of zeros. It takes no space in a file, and no memory until written."""
    data = np.broadcast_to(np.zeros((), dtype), tuple(map(int, shape)))
    return Value(name, dtype, shape, data=data, persistent=True)


def is_zero_state(value: Value) -> bool:
    """Return whether `value` is like a result of `make_zero_state`."""
    data = value.data
    if not value.persistent or data is None or data.size <= 1:
        return False
    return not any(data.strides) and not any(data.flat[:1].tobytes())


def make_cache_length() -> Value:
    """Return the state tensor that counts the tokens in a decoder's attention caches."""
    return Value(_CACHE_LENGTH_NAME, INT64, (), data=np.zeros((), INT64), persistent=True)


def is_cache_length(value: Value) -> bool:
    """Return whether `value` is like the result of `make_cache_length`."""
    key = (value.name, value.dtype, value.shape)
    return value.persistent and key == (_CACHE_LENGTH_NAME, INT64, ())
