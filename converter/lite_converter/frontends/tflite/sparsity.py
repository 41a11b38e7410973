"""Decoding of the coordinates of a sparse tensor's stored elements."""

import math

import numpy as np

from lite.dtypes import Array
from lite.errors import MalformedModelError
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.tflite.reader import SparseLevel, Sparsity


def compute_coordinates(shape: tuple[int, ...], sparsity: Sparsity) -> Array:
    """Return one row of indices into `shape` for each element that `sparsity` stores.

    Each level of the traversal expands every row so far: a dense level into `dense_size` rows, and
    a compressed (CSR) level into one row per index of that row's segment. The trailing levels index
    within a block, so they refine the coordinate of the axis in `block_map`.
    """
    axes, order = [*range(len(shape)), *sparsity.block_map], sparsity.traversal_order
    if not shape or not all(0 <= axis < len(shape) for axis in axes):
        raise MalformedModelError(f"the sparse axes must be in [0, {len(shape)}), got {axes}")
    if sorted(order) != list(range(len(axes))) or len(sparsity.levels) != len(axes):
        raise MalformedModelError(
            f"the sparse traversal must have {len(axes)} levels, "
            f"but has {len(sparsity.levels)} in the order {order}"
        )
    coordinates = np.zeros((1, len(shape)), np.int64)
    row_bytes = coordinates.nbytes
    for traversed_axis, level in zip(order, sparsity.levels, strict=True):
        if level.is_dense:
            if not 0 < len(coordinates) * level.dense_size <= math.prod(shape):
                raise MalformedModelError(
                    f"dense_size {level.dense_size} of a sparse level "
                    f"is invalid for shape {list(shape)}"
                )
            charge_budget(memory=len(coordinates) * level.dense_size * row_bytes)
            counts = np.full(len(coordinates), level.dense_size)
            indices = np.tile(np.arange(level.dense_size), len(coordinates))
        else:
            charge_budget(memory=(len(level.segments) + len(level.indices)) * row_bytes)
            counts, indices = _count_per_segment(level, len(coordinates)), level.indices
        coordinates, axis = np.repeat(coordinates, counts, 0), axes[traversed_axis]
        coordinates[:, axis] = coordinates[:, axis] * level.dense_size + indices
    if ((coordinates < 0) | (coordinates >= shape)).any():
        raise MalformedModelError(f"a sparse index is outside the tensor's shape {list(shape)}")
    return coordinates


def _count_per_segment(level: SparseLevel, segment_count: int) -> Array:
    """Return the index count of each of the `segment_count` CSR segments of `level`."""
    counts = np.diff(level.segments.astype(np.int64))
    if len(counts) != segment_count or (counts < 0).any() or counts.sum() != len(level.indices):
        raise MalformedModelError(
            f"a sparse level must divide its {len(level.indices)} indices "
            f"into {segment_count} ascending segments"
        )
    return counts
