"""Tensor summaries, which are transferred in place of tensors to save bandwidth."""

import hashlib

import numpy as np

from lite.dtypes import UINT8, Array

_MAX_BLOCKS = 64


def summarize_tensor(array: Array, is_exact: bool) -> Array:
    """Return the SHA-256 of `array` if `is_exact`, else each block's minimum, maximum and mean."""
    if is_exact or not array.size:
        return np.frombuffer(hashlib.sha256(get_bit_patterns(array).tobytes()).digest(), UINT8)
    blocks = np.array_split(array.ravel(), min(array.size, _MAX_BLOCKS))
    with np.errstate(all="ignore"):
        return np.array([(x.min(), x.max(), x.mean(dtype=np.float64)) for x in blocks], np.float64)


def get_bit_patterns(array: Array) -> Array:
    """Return `array` with floats viewed as unsigned integers.

    NaNs are canonicalized first, because x86 and ARM produce NaNs with different signs.
    """
    if array.dtype.kind != "f":
        return array
    return np.where(np.isnan(array), array.dtype.type("nan"), array).view(f"u{array.itemsize}")
