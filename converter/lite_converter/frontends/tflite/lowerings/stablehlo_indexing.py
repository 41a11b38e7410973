"""Lowerings of StableHLO's gather and scatter, which copy a window at each start index."""

from collections.abc import Sequence
from typing import NamedTuple

from lite.dtypes import INT64
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Shape, product
from lite.ir.value import Value
from lite.ops.elementwise import Maximum, Minimum
from lite.ops.indexing import GatherNd, Scatter
from lite.ops.logic import Bitwise, Compare, Where
from lite.ops.movement import invert_permutation
from lite_converter.building.builder import Builder, check_length, normalize_axis
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering

_SCATTER_REDUCTIONS = {
    "REPLACE": "none",
    "ADD": "add",
    "MULTIPLY": "mul",
    "MAXIMUM": "max",
    "MINIMUM": "min",
}


class _StartIndices(NamedTuple):
    """The shape of the batch of windows, and their flattened int64 starts by operand axis."""

    batch_shape: Shape
    starts: dict[int, Value]


def _get_axes(node: TfliteNode, name: str, rank: int, is_sorted: bool = True) -> list[int]:
    """Return the option `name`: distinct axes below `rank`, ascending if `is_sorted`."""
    axes = node.get_option(name, [])
    expected = [axis for axis in range(rank) if axis in axes]
    if (axes if is_sorted else sorted(axes)) != expected:
        order = "ascending" if is_sorted else "distinct"
        raise MalformedModelError(f"{name} must be {order} axes in [0, {rank}), got {axes}")
    return axes


def _read_start_indices(builder: Builder, node: TfliteNode, axis_option: str) -> _StartIndices:
    """Decode input 1, whose coordinates are for the operand axes in the option `axis_option`."""
    node.get_option("IndicesAreSorted")
    indices, vector_axis = builder.cast(node[1], INT64), node.get_option("IndexVectorDim")
    if vector_axis == indices.rank:
        indices = builder.reshape(indices, (*indices.shape, 1))
    vector_axis = normalize_axis(vector_axis, indices.rank)
    order = [*(axis for axis in range(indices.rank) if axis != vector_axis), vector_axis]
    indices = builder.transpose(indices, order)
    rows = tensor_ops.flatten_to_matrix(builder, indices, indices.rank - 1)
    coordinates = tensor_ops.split_coordinates(builder, rows)
    axes = _get_axes(node, axis_option, node[0].rank, is_sorted=False)
    check_length(axis_option, axes, len(coordinates))
    if not axes:
        raise UnsupportedError(f"{axis_option} must not be empty")
    return _StartIndices(indices.shape[:-1], dict(zip(axes, coordinates, strict=True)))


def _add_window_offsets(
    builder: Builder, starts: Sequence[Value], sizes: Shape
) -> list[Expression]:
    """Return, for each indexed axis, the indices of all elements as `[window, *sizes]`."""
    return [
        Expression(builder, builder.reshape(start, (*start.shape, *[1] * len(sizes))))
        + tensor_ops.build_axis_indices(builder, sizes, axis)
        for axis, start in enumerate(starts)
    ]


def _order_axes(leading_axes: Sequence[int], rank: int) -> list[int]:
    return [*leading_axes, *(axis for axis in range(rank) if axis not in leading_axes)]


@register_lowering("STABLEHLO_GATHER")
def _lower_gather(builder: Builder, node: TfliteNode) -> Value:
    """Gather windows of `SliceSizes`, with each start clamped so that the window is in bounds."""
    x, sizes = node[0], node.get_option("SliceSizes", [])
    check_length("SliceSizes", sizes, x.rank)
    batch_shape, starts = _read_start_indices(builder, node, "StartIndexMap")
    clamped = [
        Expression(builder, start)
        .apply_op(Minimum(), builder.add_dim_vector([x.shape[axis] - sizes[axis]]))
        .apply_op(Maximum(), 0)
        .value
        for axis, start in starts.items()
    ]
    indices = _add_window_offsets(builder, clamped, tuple(sizes[axis] for axis in starts))
    order = _order_axes(list(starts), x.rank)
    extents = [x.shape[axis] if axis in starts else sizes[axis] for axis in range(x.rank)]
    source = builder.transpose(tensor_ops.build_slice(builder, x, [0] * x.rank, extents), order)
    windows = builder.add_op(GatherNd(), source, *(index.value for index in indices))
    windows = builder.transpose(windows, [0, *(1 + axis for axis in invert_permutation(order))])
    collapsed_axes = _get_axes(node, "CollapsedSliceDims", x.rank)
    window_shape = [size for axis, size in enumerate(sizes) if axis not in collapsed_axes]
    result = builder.reshape(windows, (*batch_shape, *window_shape))
    offset_axes = _get_axes(node, "OffsetDims", result.rank)
    check_length("OffsetDims", offset_axes, len(window_shape))
    batch_axes = _order_axes(offset_axes, result.rank)[len(offset_axes) :]
    return builder.transpose(result, invert_permutation([*batch_axes, *offset_axes]))


@register_lowering("STABLEHLO_SCATTER")
def _lower_scatter(builder: Builder, node: TfliteNode) -> Value:
    """Scatter windows into the flattened operand. Out-of-bounds elements go to a dropped one."""
    node.get_option("UniqueIndices")
    x, updates = node[0], node[2]
    function = node.get_reducer_name("UpdateComputationSubgraphIndex")
    if function not in _SCATTER_REDUCTIONS:
        raise UnsupportedError(
            f"the update must be one of {list(_SCATTER_REDUCTIONS)}, got {function}"
        )
    batch_shape, starts = _read_start_indices(builder, node, "ScatterDimsToOperandDims")
    window_axes = _get_axes(node, "UpdateWindowDims", updates.rank)
    inserted_axes = _get_axes(node, "InsertedWindowDims", x.rank)
    check_length("UpdateWindowDims", window_axes, x.rank - len(inserted_axes))
    window_sizes = iter([updates.shape[axis] for axis in window_axes])
    sizes = tuple(1 if axis in inserted_axes else next(window_sizes) for axis in range(x.rank))
    batch_axes = _order_axes(window_axes, updates.rank)[len(window_axes) :]
    updates = builder.transpose(updates, [*batch_axes, *window_axes])
    zero = builder.add_constant([0], INT64)
    indices = _add_window_offsets(builder, [starts.get(i, zero) for i in range(x.rank)], sizes)
    position, is_inside = Expression(builder, zero), Expression(builder, builder.add_constant(True))
    for index, dim in zip(indices, x.shape, strict=True):
        size = builder.add_dim_vector([dim])
        position = position * size + index
        for relation, bound in ((">=", zero), ("<", size)):
            is_inside = is_inside.apply_op(Bitwise("and"), index.apply_op(Compare(relation), bound))
    position = is_inside.apply_op(Where(), position, builder.add_dim_vector([x.size]))
    flat = tensor_ops.build_pad(builder, builder.reshape(x, (x.size,)), (0,), (1,))
    updates = builder.reshape(updates, (product(batch_shape), *sizes))
    result = builder.add_op(Scatter(_SCATTER_REDUCTIONS[function]), flat, updates, position.value)
    return builder.reshape(tensor_ops.slice_axis(builder, result, 0, 0, x.size), x.shape)
