"""Lowerings of the operators that slice, split or pad tensors."""

import operator
from collections.abc import Iterable, Sequence

import tflite

from lite.dtypes import INT64
from lite.errors import MalformedModelError
from lite.ir.extent import Dim, Shape, maximum, minimum
from lite.ir.value import Value
from lite.ops.elementwise import Add, Maximum, Minimum
from lite.ops.indexing import Scatter
from lite.ops.logic import Compare, Where
from lite.ops.movement import Concat
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.building.symbolic_shapes import is_known, is_negative
from lite_converter.frontends.common import data_shapes, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering
from lite_converter.frontends.tflite.lowerings.windows import build_filled_pad


def _reverse_axes(builder: Builder, x: Value, axes: Iterable[int]) -> Value:
    for axis in axes:
        x = tensor_ops.build_flip(builder, x, axis)
    return x


@register_lowering("REVERSE_V2")
def _lower_reverse(builder: Builder, node: TfliteNode) -> Value:
    return _reverse_axes(
        builder, node[0], [normalize_axis(axis, node[0].rank) for axis in node.get_integers(1)]
    )


def _build_slice_indices(builder: Builder, starts: Value, sizes: Shape) -> list[Value]:
    """Return the index tensor of each axis for a slice of `sizes` at the run-time `starts`."""
    origin = builder.cast(builder.reshape(starts, (len(sizes),)), INT64)
    return [
        builder.add_op(
            Add(),
            tensor_ops.build_axis_indices(builder, sizes, axis),
            tensor_ops.select_index(builder, origin, 0, axis),
        )
        for axis in range(len(sizes))
    ]


@register_lowering("SLICE")
def _lower_slice(builder: Builder, node: TfliteNode) -> Value:
    x = node[0]
    starts = node.read_sizes(builder, 1, x.rank)
    node.check_size(2, x.rank)
    if node[2].is_constant:
        sizes = node.get_dims(2)
    else:
        requested = Expression(builder, builder.cast(builder.reshape(node[2], (x.rank,)), INT64))
        remaining = builder.add_dim_vector([*map(operator.sub, x.shape, starts, strict=True)])
        resolved = requested.apply_op(Compare("=="), -1).apply_op(Where(), remaining, requested)
        sizes = builder.read_dims(resolved.value, f"a size of {node.operation}")
    ranges = zip(x.shape, starts, sizes, strict=True)
    return tensor_ops.build_slice(
        builder, x, starts, [dim - start if size == -1 else size for dim, start, size in ranges]
    )


@register_lowering("STRIDED_SLICE")
def _lower_strided_slice(builder: Builder, node: TfliteNode) -> Value:
    """Lower STRIDED_SLICE, which has the semantics of a NumPy basic index.

    Each mask has one bit per entry of the index. A negative stride reverses the axis first, so that
    the core slice has only positive steps. `output_axes` records the source axis of each output
    axis, or None for a new one, and a final reshape inserts and removes the unit axes.
    """
    x, steps = node[0], node.read_offsets(builder, 3)
    starts, stops = (node.read_offsets(builder, index, len(steps)) for index in (1, 2))
    entries = list(zip(starts, stops, steps, strict=True))
    begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_mask = (
        {entry for entry in range(len(entries)) if node.get_option(f"{name}Mask") >> entry & 1}
        for name in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    )
    ellipsis_rank = x.rank - len(entries) + len(new_axis_mask | ellipsis_mask)
    if len(ellipsis_mask) > 1:
        raise MalformedModelError(
            f"EllipsisMask must have at most 1 bit set, got {len(ellipsis_mask)}"
        )
    if ellipsis_rank < 0:
        raise MalformedModelError(
            f"the slice must index at most {x.rank} axes of {x}, got {x.rank - ellipsis_rank}"
        )
    is_stop_relative, axis = node.get_option("Offset"), 0
    ranges: dict[int, tuple[Dim, Dim, Dim]] = {}
    output_axes: list[int | None] = []
    for entry, (start, stop, step) in enumerate(entries):
        if entry in ellipsis_mask:
            output_axes += range(axis, axis + ellipsis_rank)
            axis += ellipsis_rank
            continue
        if entry in new_axis_mask:
            output_axes.append(None)
            continue
        if step == 0 and entry not in shrink_mask:
            raise MalformedModelError(f"the stride along axis {axis} must not be 0")
        dim = x.shape[axis]
        stop = start + stop if is_stop_relative else stop
        if isinstance(step, int) and step < 0 and entry not in shrink_mask:
            x, step = _reverse_axes(builder, x, [axis]), -step
            start, stop = -1 - start, -1 - stop
        is_backward = 0 if entry in shrink_mask else is_negative(step)
        start = -is_backward if entry in begin_mask else start
        if entry in shrink_mask:
            x = tensor_ops.slice_axis(builder, x, axis, start + dim * is_negative(start), 1)
        else:
            stop = dim - is_backward * (2 * dim + 1) if entry in end_mask else stop
            ranges[axis] = (start, stop, step)
            output_axes.append(axis)
        axis += 1
    x = data_shapes.build_slice(builder, x, ranges)
    return builder.reshape(
        x,
        [
            *(1 if source_axis is None else x.shape[source_axis] for source_axis in output_axes),
            *x.shape[axis:],
        ],
    )


@register_lowering("SPLIT")
def _lower_split(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    x, count = node[1], len(node.results)
    axis = node.get_axis(0, x.rank)
    return tensor_ops.build_split(builder, x, axis, [x.shape[axis] // count] * count)


@register_lowering("SPLIT_V")
def _lower_split_v(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    x, axis = node[0], node.get_axis(2, node[0].rank)
    sizes = node.read_offsets(builder, 1, len(node.results))
    if not node[1].is_constant:  # A size from data may be -1, which stands for the remainder.
        remainder = x.shape[axis] - sum(sizes)
        sizes = tuple(builder.bind_dim(size + is_negative(size) * remainder) for size in sizes)
    return tensor_ops.build_split(builder, x, axis, sizes)


@register_lowering("UNPACK")
def _lower_unpack(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    return tensor_ops.build_unstack(builder, node[0], node.get_option("Axis"), len(node.results))


@register_lowering("DYNAMIC_UPDATE_SLICE")
def _lower_dynamic_update_slice(builder: Builder, node: TfliteNode) -> Value:
    """Lower DYNAMIC_UPDATE_SLICE, clamping the starts so that the update is in bounds.

    Constant starts become a split and a concatenation per axis, and others a scatter.
    """
    if node[1].rank != node[0].rank:
        raise MalformedModelError(f"the update {node[1]} must have the rank of {node[0]}")
    node.check_size(2, node[0].rank)

    def replace_slice(x: Value, axis: int) -> Value:
        if axis == x.rank:
            return node[1]
        dim, size = x.shape[axis], node[1].shape[axis]
        start = minimum(maximum(node.get_dims(2)[axis], 0), dim - size)
        before, middle, after = tensor_ops.build_split(
            builder, x, axis, [start, size, dim - start - size]
        )
        parts = [
            part for part in (before, replace_slice(middle, axis + 1), after) if part.size != 0
        ]
        return parts[0] if len(parts) == 1 else builder.add_op(Concat(axis), *parts)

    if node[2].is_constant:
        return replace_slice(node[0], 0)
    max_starts = builder.add_dim_vector(
        [dim - size for dim, size in zip(node[0].shape, node[1].shape, strict=True)]
    )
    starts = (
        Expression(builder, builder.cast(node[2], INT64))
        .apply_op(Maximum(), 0)
        .apply_op(Minimum(), max_starts)
    )
    return builder.add_op(
        Scatter(), node[0], node[1], *_build_slice_indices(builder, starts.value, node[1].shape)
    )


@register_lowering("PAD", "PADV2")
def _lower_pad(builder: Builder, node: TfliteNode) -> Value:
    x, fill = node[0], node.get_optional(2)
    pads = node.read_sizes(builder, 1, 2 * x.rank)
    before, after = pads[0::2], pads[1::2]
    if fill is None or is_known(fill):
        value = float(node.get_number(2)) if fill else 0.0
        return tensor_ops.build_pad(builder, x, before, after, value=value)
    return build_filled_pad(builder, x, builder.reshape(fill, ()), before, after)


@register_lowering("MIRROR_PAD")
def _lower_mirror_pad(builder: Builder, node: TfliteNode) -> Value:
    """Lower MIRROR_PAD. The symmetric mode concatenates reversed slices of the edges."""
    x, pads = node[0], node.read_sizes(builder, 1, 2 * node[0].rank)
    if node.get_option("Mode") == tflite.MirrorPadMode.REFLECT:
        return tensor_ops.build_pad(builder, x, pads[0::2], pads[1::2], "reflect")
    for axis, (before, after) in enumerate(zip(pads[0::2], pads[1::2], strict=True)):
        head, tail = (
            [_reverse_axes(builder, tensor_ops.slice_axis(builder, x, axis, start, size), [axis])]
            if size != 0
            else []
            for start, size in ((0, before), (x.shape[axis] - after, after))
        )
        x = builder.add_op(Concat(axis), *head, x, *tail) if head or tail else x
    return x
