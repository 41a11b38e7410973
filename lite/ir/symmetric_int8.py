"""Run-time quantization of float32 rows to int8, with a scale for each row and no zero point."""

from typing import Any

import numpy as np

from lite.dtypes import INT8, Array

MAX_INTEGER = 127.0
MIN_MAGNITUDE = 2.0**-100
"""The lower bound on a row's magnitude, which keeps the reciprocal of its scale finite."""


def quantize_rows(x: Array, bounds_pairs: bool = False) -> tuple[Array, Array]:
    """Return int8 values and a scale for each row of the last axis, which the scales keep.

    A row with NaN or an infinity has a scale of NaN, and unspecified integers. With `bounds_pairs`,
    the scale also covers the sum of each aligned pair, whose integers then add up to at most 128.
    """
    magnitudes = np.abs(x).max(-1, keepdims=True, initial=MIN_MAGNITUDE)
    if bounds_pairs:
        pair_sums = x[..., ::2] + x[..., 1::2]
        magnitudes = np.maximum(magnitudes, np.abs(pair_sums).max(-1, keepdims=True))
    scaled = x * (np.float32(MAX_INTEGER) / magnitudes)
    return np.rint(np.nan_to_num(scaled)).astype(INT8), compute_scale(magnitudes)


def compute_scale(magnitude: Any, limit: Any = MAX_INTEGER) -> Any:
    """Return the scale of a row whose float32 `magnitude` is rounded to the integer `limit`."""
    return magnitude / limit + (magnitude - magnitude)
