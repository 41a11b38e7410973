"""ONNX's operators that address sliding windows by index, over any number of spatial axes.

They gather or scatter a tensor of windows, `[planes, *kernel, *positions]`, with one small table of
coordinates for each spatial axis.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from lite.errors import MalformedModelError
from lite.ir.extent import Dim, Shape, product
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.elementwise import Maximum, Minimum
from lite.ops.functions import Remainder
from lite.ops.indexing import ArgExtreme, GatherNd, Scatter
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering


class _WindowAxis(NamedTuple):
    """A sliding window along one spatial axis."""

    kernel: Dim
    stride: int
    dilation: int
    pad_before: Dim
    pad_after: Dim

    def as_window(self) -> Window:
        """Return this axis as the rows of a 2-D window."""
        pads = (self.pad_before, 0, self.pad_after, 0)
        return Window((self.kernel, 1), (self.stride, 1), (self.dilation, 1), pads)


def _read_window_axes(node: OnnxNode, kernel: Shape) -> list[_WindowAxis]:
    rank = len(kernel)
    strides, dilations = (
        node.get_attribute(x, ()) or (1,) * rank for x in ("strides", "dilations")
    )
    pads = node.get_attribute("pads", ()) or (0,) * 2 * rank
    check_length("strides", strides, rank)
    check_length("dilations", dilations, rank)
    check_length("pads", pads, 2 * rank)
    return list(map(_WindowAxis, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True))


def _make_scalar(b: Builder, dim: Dim) -> Value:
    return b.reshape(b.add_dim_vector([dim]), ())


def _build_coordinates(
    b: Builder, axes: Sequence[_WindowAxis], positions: Shape, index: int
) -> tuple[Expression, Expression]:
    """Return the padded coordinate on axis `index` of each window's start, and of each element.

    They broadcast against `[*kernel, *positions]`.
    """
    shape = (*(axis.kernel for axis in axes), *positions)
    taps, windows = (
        Expression(b, tensor_ops.build_axis_indices(b, shape, x))
        for x in (index, len(axes) + index)
    )
    starts = windows * axes[index].stride
    return starts, starts + taps * axes[index].dilation


def _build_valid_coordinates(
    b: Builder, axes: Sequence[_WindowAxis], positions: Shape, index: int, size: Dim
) -> Value:
    """Return unpadded coordinates. One in the padding moves to its window's nearest valid one."""
    axis, last = axes[index], Expression(b, _make_scalar(b, size - 1))
    starts, coordinates = (
        x - _make_scalar(b, axis.pad_before) for x in _build_coordinates(b, axes, positions, index)
    )
    lowest = starts.apply_op(Remainder(floored=True), axis.dilation)
    highest = last - (last - starts).apply_op(Remainder(floored=True), axis.dilation)
    clamped = coordinates.apply_op(Maximum(), lowest).apply_op(Minimum(), highest)
    return clamped.apply_op(Maximum(), 0).value


def copy_attributes(node: OnnxNode) -> OnnxNode:
    """Return a copy of `node` whose attributes can be read independently."""
    result = copy.copy(node)
    result.unread_attributes = dict(node.unread_attributes)
    return result


def build_max_pool_indices(b: Builder, node: OnnxNode, output_shape: Shape) -> Value:
    """Return the flat index in the input of the `MaxPool` `node` of each window's first maximum."""
    x, positions = node[0], output_shape[2:]
    image_shape, plane_count = x.shape[2:], product(x.shape[:2])
    axes = _read_window_axes(node, node.get_attribute("kernel_shape"))
    if (mode := node.get_attribute("auto_pad", "")).startswith("SAME"):
        for index, (axis, size) in enumerate(zip(axes, image_shape, strict=True)):
            pads = tensor_ops.compute_same_pads(
                (1, size, 1, 1), axis.as_window(), mode == "SAME_UPPER"
            )
            axes[index] = axis._replace(pad_before=pads[0])
    kernel = tuple(axis.kernel for axis in axes)
    coordinates = [
        _build_valid_coordinates(b, axes, positions, index, size)
        for index, size in enumerate(image_shape)
    ]
    planes = tensor_ops.build_axis_indices(b, (plane_count, *kernel, *positions), 0)
    windows = b.add_op(GatherNd(), b.reshape(x, (plane_count, *image_shape)), planes, *coordinates)
    windows = b.reshape(windows, (plane_count, product(kernel), *positions))
    taps = b.reshape(b.add_op(ArgExtreme(1), windows), (plane_count, *positions))
    planes = tensor_ops.build_axis_indices(b, taps.shape, 0)
    result = Expression(b, planes) * _make_scalar(b, product(image_shape))
    is_column_major = node.get_attribute("storage_order", 0)
    for index, table in enumerate(coordinates):
        stride = product(image_shape[:index] if is_column_major else image_shape[index + 1 :])
        offsets = (Expression(b, table) * _make_scalar(b, stride)).value
        offsets = tensor_ops.build_expand(b, offsets, (*kernel, *[1] * len(kernel)))
        offsets = b.reshape(offsets, (product(kernel), positions[index]))
        window_indices = tensor_ops.build_axis_indices(b, positions, index)
        result += b.add_op(GatherNd(), offsets, taps, window_indices)
    return b.reshape(result.value, output_shape)


def _build_zeros(b: Builder, like: Value, shape: Shape) -> Value:
    """Return zeros by padding an empty part of `like`, so that they are not stored in the file."""
    empty = tensor_ops.slice_axis(b, b.reshape(like, (like.size,)), 0, 0, 0)
    zeros = tensor_ops.build_pad(
        b, b.requantize(empty, like.real_dtype, None), (0,), (product(shape),)
    )
    return b.reshape(zeros, shape)


@register_lowering("MaxUnpool")
def _lower_max_unpool(b: Builder, node: OnnxNode) -> Value:
    x, indices, requested_shape = node[0], node[1], node.get_optional(2)
    axes = _read_window_axes(node, node.get_attribute("kernel_shape"))
    if requested_shape is not None:
        shape = b.read_dims(requested_shape, "output_shape")
        check_length("output_shape", shape, x.rank)
    else:
        shape = x.shape[:2] + tuple(
            (size - 1) * axis.stride + axis.kernel - axis.pad_before - axis.pad_after
            for axis, size in zip(axes, x.shape[2:], strict=True)
        )
    return b.reshape(b.add_op(Scatter(), _build_zeros(b, x, (product(shape),)), x, indices), shape)


@register_lowering("Col2Im")
def _lower_col2im(b: Builder, node: OnnxNode) -> Value:
    """Add the columns into a padded image, and crop that."""
    x, image_shape = node[0], b.read_dims(node[1], "image_shape")
    kernel = b.read_dims(node[2], "block_shape", low=1)
    check_length("block_shape", kernel, len(image_shape))
    if x.rank != 3 or not kernel or any(isinstance(size, int) and size < 1 for size in kernel):
        raise MalformedModelError(
            f"expected an input of 3 axes and a positive block_shape, got {x} and {list(kernel)}"
        )
    axes = _read_window_axes(node, kernel)
    sized_axes = list(zip(axes, image_shape, strict=True))
    positions = tuple(axis.as_window().compute_output_size(size, 0) for axis, size in sized_axes)
    padded_shape = tuple(axis.pad_before + size + axis.pad_after for axis, size in sized_axes)
    batch, channels = x.shape[0], x.shape[1] // product(kernel)
    columns = b.reshape(x, (batch, channels, *kernel, x.shape[2]))
    windows = b.reshape(columns, (batch * channels, *kernel, *positions))
    padded = b.add_op(
        Scatter("add"),
        _build_zeros(b, x, (batch * channels, *padded_shape)),
        windows,
        tensor_ops.build_axis_indices(b, windows.shape, 0),
        *(_build_coordinates(b, axes, positions, index)[1].value for index in range(len(axes))),
    )
    starts = (0, *(axis.pad_before for axis in axes))
    image = tensor_ops.build_slice(b, padded, starts, (batch * channels, *image_shape))
    return b.reshape(image, (batch, channels, *image_shape))
