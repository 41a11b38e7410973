"""Lowering operators whose axes come from data.

The number of axes is static, so the result has one rank. A reduction is computed for every set of
axes, and each run selects the requested result. An invalid set of axes is a run-time error.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from lite.dtypes import INT64
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Shape
from lite.ir.value import Value
from lite.ops.indexing import Scatter
from lite.ops.movement import Gather
from lite_converter.building.broadcasting import can_be_one
from lite_converter.building.builder import Builder, check_rank
from lite_converter.frontends.common import data_shapes, tensor_ops
from lite_converter.frontends.onnx.context import OnnxNode

_MAX_RANK = 8


def has_data_axes(node: OnnxNode, index: int) -> bool:
    """Return whether input `index` of `node` is a list of axes that is not known yet."""
    axes = node.get_optional(index)
    return axes is not None and axes.size != 0 and not axes.is_constant


def lower_with_axes(
    b: Builder, node: OnnxNode, rank: int, lower_for_axes: Callable[[Sequence[int] | None], Value]
) -> Value:
    """Return `lower_for_axes` of the axes in input 1 or the attribute `axes`, or else of None.

    `rank` is the rank of the tensor that the axes refer to.
    """
    if not has_data_axes(node, 1):
        is_empty = node.get_optional(1) is not None and node[1].size == 0
        return lower_for_axes(() if is_empty else node.get_dims(1, "axes", None))
    results = {}
    for axes in _list_axis_sets(node[1], rank):
        with contextlib.suppress(MalformedModelError):
            results[axes] = lower_for_axes(axes)
    results = {axes: x for axes, x in results.items() if x.shape == node.declared_shape} or results
    index = _find_axis_set(b, node[1], rank, results)
    return data_shapes.select_tensor(b, list(results.values()), index)


def squeeze_data_axes(b: Builder, x: Value, axes: Value) -> Value:
    """Return `x` without the axes in the tensor `axes`."""
    shapes = {
        dropped: tuple(dim for axis, dim in enumerate(x.shape) if axis not in dropped)
        for dropped in _list_axis_sets(axes, x.rank)
        if all(can_be_one(x.shape[axis]) for axis in dropped)
    }
    index = _find_axis_set(b, axes, x.rank, shapes)
    return b.reshape(x, data_shapes.select_shape(b, list(shapes.values()), index))


def unsqueeze_data_axes(b: Builder, x: Value, axes: Value) -> Value:
    """Return `x` with a size of 1 at each of the output's axes in the tensor `axes`."""
    check_rank(rank := x.rank + _count_axes(axes))
    shapes = {}
    for inserted in _list_axis_sets(axes, rank):
        dims = iter(x.shape)
        shapes[inserted] = tuple(1 if axis in inserted else next(dims) for axis in range(rank))
    index = _find_axis_set(b, axes, rank, shapes)
    return b.reshape(x, data_shapes.select_shape(b, list(shapes.values()), index))


def spread_over_axes(
    b: Builder, values: Value | None, axes: Value, rank: int, default: int
) -> Shape:
    """Return a signed dimension for each of `rank` axes: `values` at `axes`, or else `default`."""
    if values is None:
        return (default,) * rank
    defaults = b.add_constant([default] * rank, INT64)
    spread = b.add_op(Scatter(), defaults, b.cast(values, INT64), axes)
    return data_shapes.read_signed_dims(b, spread, "an argument for an axis")


def _count_axes(axes: Value) -> int:
    if not axes.is_static:
        raise UnsupportedError(f"axes from data must have a static shape, got {axes}")
    return math.prod(axes.evaluate_shape({}))


def _list_axis_sets(axes: Value, rank: int) -> list[tuple[int, ...]]:
    """Return every sorted set of distinct axes below `rank` that the tensor `axes` can contain."""
    if rank > _MAX_RANK:
        raise UnsupportedError(f"axes from data require a rank of at most {_MAX_RANK}, got {rank}")
    return list(itertools.combinations(range(rank), min(_count_axes(axes), rank + 1)))


def _find_axis_set(
    b: Builder, axes: Value, rank: int, axis_sets: Collection[tuple[int, ...]]
) -> Value:
    """Return the index of the tensor `axes` in `axis_sets`, which is out of range if absent."""
    if not axis_sets:
        raise MalformedModelError(f"no value of the axes {axes} is valid for rank {rank}")
    # The table is indexed by the sum of one bit per axis.
    indices = np.full(_count_axes(axes) * 2**rank, len(axis_sets), INT64)
    indices[[sum(1 << axis for axis in axis_set) for axis_set in axis_sets]] = range(len(axis_sets))
    bits = b.add_op(Gather(), b.add_constant(1 << np.arange(rank), INT64), axes)
    axis_mask = tensor_ops.build_reduce(b, "sum", bits, range(bits.rank), keep=False)
    return b.add_op(Gather(), b.add_constant(indices), axis_mask)
