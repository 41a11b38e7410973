"""Rules for data movement. Reshape, transpose and slice usually create a view and no stage.

Per-channel scales do not follow the elements that move, so such tensors are moved as float32.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.extent import Dim, get_bounds
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.control_flow import Assume
from lite.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.views import Buffer, View


def _get_quantized_axis(value: Value) -> int | None:
    """Return the axis of the scales of `value`. Constants have none: they are dequantized."""
    return value.quantization.axis if value.quantization and not value.is_constant else None


def _read_movable(lowering: Lowering, value: Value) -> tuple[Value, View]:
    """Return `value` and its view, or a dequantized copy if it has per-channel scales."""
    view = lowering.buffers.get_source_view(value)
    if _get_quantized_axis(value) is None:
        return value, view
    real, real_view = Value("", FLOAT32, value.shape), Buffer(FLOAT32, value.shape).make_view()
    lowering.add_copy(value, view, real, real_view, is_named=False)
    return real, real_view


@contextmanager
def _write_movable(lowering: Lowering, value: Value) -> Iterator[tuple[Value, View]]:
    """Yield `value` and its destination, or a float32 tensor that is then quantized to it."""
    lowering.buffers.views[value] = destination = lowering.buffers.get_destination_view(value)
    if _get_quantized_axis(value) is None:
        yield value, destination
        return
    real, real_view = Value("", FLOAT32, value.shape), Buffer(FLOAT32, value.shape).make_view()
    yield real, real_view
    lowering.add_copy(real, real_view, value, destination, is_named=False)


@register_native_rule(Reshape, Transpose, Slice, Broadcast, Assume, unless=(), takes_epilogue=False)
def _lower_view(lowering: Lowering, group: list[Node]) -> None:
    op, (source,), result = group[0].op, group[0].inputs, group[0].output
    axis = _get_quantized_axis(source)
    keeps_channels = (
        isinstance(op, Reshape)
        and axis == source.rank - 1
        and source.shape[-1:] == result.shape[-1:]
    )
    if keeps_channels:
        view = lowering.buffers.get_source_view(source)
    else:
        source, view = _read_movable(lowering, source)
    if isinstance(op, Transpose):
        view = view.transpose_axes(op.order)
    elif isinstance(op, Slice):
        view = view.slice_axes(op.starts, op.sizes, op.steps)
    elif isinstance(op, Reshape):
        view = lowering.reshape_view(source, view, result.shape)
    elif isinstance(op, Broadcast):
        view = view.broadcast_to(result.shape, op.repeats_dynamic_axes)
    if keeps_channels and source.quantization:
        quantization = dataclasses.replace(source.quantization, axis=result.rank - 1)
        source = Value(source.name, source.dtype, result.shape, quantization)
    lowering.bind_view(result, source, view)


@register_native_rule(Concat, unless=(), takes_epilogue=False)
def _lower_concat(lowering: Lowering, group: list[Node]) -> None:
    """Copy each input that its producer did not write directly into its slice of the output."""
    node, buffers = group[0], lowering.buffers
    assert isinstance(node.op, Concat)
    axis = node.op.axis
    start: Dim = 0
    with _write_movable(lowering, node.output) as (result, destination):
        for value in node.inputs:
            size = value.shape[axis]
            if not _is_zero(size):
                view = buffers.get_source_view(value)
                part = destination.slice_axis(axis, start, size)
                if not part.has_same_elements(view):
                    lowering.add_copy(value, view, result, part)
            start += size


@register_native_rule(Pad, unless=(), takes_epilogue=False)
def _lower_pad(lowering: Lowering, group: list[Node]) -> None:
    """Copy the input to the interior, and fill the borders axis by axis."""
    op, (source,) = group[0].op, group[0].inputs
    assert isinstance(op, Pad)
    with _write_movable(lowering, group[0].output) as (result, destination):
        if not any(map(_is_zero, source.shape)):
            interior = destination.slice_axes(op.before, source.shape)
            lowering.add_copy(source, lowering.buffers.get_source_view(source), result, interior)
        fill = Value.from_array("", np.array(op.value).astype(result.real_dtype))
        starts, sizes = list(op.before), list(source.shape)
        for axis, (before, size) in enumerate(zip(op.before, source.shape, strict=True)):
            starts[axis], sizes[axis] = 0, result.shape[axis]
            region = destination.slice_axes(tuple(starts), tuple(sizes))
            for view, border in _list_border_copies(op, region, axis, before, size):
                if any(map(_is_zero, border.shape)):
                    continue
                view = view or lowering.buffers.get_source_view(fill)
                value = fill if op.mode == "constant" else result
                lowering.add_copy(value, view, result, border, is_named=False)


def _list_border_copies(
    op: Pad, region: View, axis: int, before: Dim, size: Dim
) -> list[tuple[View | None, View]]:
    """Return the source, or None for the fill value, and the destination of the borders of `axis`.

    Along `axis`, `region` is already filled for `size` elements from `before`.
    """
    end, after = before + size, op.after[axis]
    borders = [region.slice_axis(axis, 0, before), region.slice_axis(axis, end, after)]
    if op.mode == "constant" or before + after == 0:
        return [(None, border) for border in borders]
    if op.mode == "wrap":
        head, tail = before - before // size * size, after - after // size * size
        period = region.slice_axis(axis, before, size)
        return [
            (period.slice_axis(axis, size - head, head), region.slice_axis(axis, 0, head)),
            _repeat_period(period, region.slice_axis(axis, head, size), axis, before // size),
            _repeat_period(period, region.slice_axis(axis, end, size), axis, after // size),
            (period.slice_axis(axis, 0, tail), region.slice_axis(axis, end + after - tail, tail)),
        ]
    step = -1 if op.mode == "reflect" else 0
    steps = [step if index == axis else 1 for index in range(len(region.shape))]
    origins = (before - step * before, end - 1 + step)
    return [
        (region.slice_axis(axis, origin, 1).slice_axes((0,) * len(steps), x.shape, steps), x)
        for origin, x in zip(origins, borders, strict=True)
    ]


def _repeat_period(period: View, first: View, axis: int, count: Dim) -> tuple[View, View]:
    """Return the views that copy `period` to `first` and on along `axis`, `count` times in all."""
    shape = (*period.shape[:axis], count, *period.shape[axis:])
    outer_strides, inner_strides = period.strides[:axis], period.strides[axis:]
    period_stride = period.shape[axis] * period.strides[axis]
    return (
        period.replace_layout(shape, (*outer_strides, 0, *inner_strides)),
        first.replace_layout(shape, (*outer_strides, period_stride, *inner_strides)),
    )


def _is_zero(dim: Dim) -> bool:
    return get_bounds(dim)[1] <= 0
