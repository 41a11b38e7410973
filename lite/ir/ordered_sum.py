"""A float32 sum in a fixed order, which gives the same bits on every target and vectorizes."""

from collections.abc import Sequence

import numpy as np

from lite.dtypes import Array

LANE_COUNT = 16


def sum_in_order(x: Array, axes: Sequence[int]) -> Array:
    """Sum over each of the increasing `axes` in turn, from the last. They stay with size 1.

    On the last axis of `x`, element `i` is added to the partial sum `i % LANE_COUNT`, and the upper
    half of those is then added to the lower half until one is left. Other axes are sequential.
    """
    for axis in reversed(axes):
        if axis < x.ndim - 1:
            x = _sum_sequentially(x, axis)
            continue
        padded = np.pad(x, [(0, 0)] * axis + [(0, -x.shape[axis] % LANE_COUNT)])
        chunks = padded.reshape(*x.shape[:axis], padded.shape[axis] // LANE_COUNT, LANE_COUNT)
        x = _sum_sequentially(chunks, axis)[..., 0, :]
        while half := x.shape[axis] // 2:
            x = x[..., :half] + x[..., half:]
    return x


def _sum_sequentially(x: Array, axis: int) -> Array:
    zeros = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    return np.concatenate([zeros, x], axis).cumsum(axis).take([-1], axis)
