"""`GridSample`, `RoiAlign` and `DeformConv`, which interpolate at run-time coordinates."""

import numpy as np

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Shape, product
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.elementwise import Clip
from lite.ops.linear import Conv
from lite.ops.movement import Concat
from lite.ops.sampling import GridSample, RoiAlign
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings.layers import (
    read_kernel,
    read_window,
    transpose_from_nhwc,
    transpose_to_nhwc,
)

_HALF_PIXEL_ROI_OPSET = 16


@register_lowering("GridSample")
def _lower_grid_sample(b: Builder, node: OnnxNode) -> Value:
    x, spatial_rank = node[0], node[0].rank - 2
    mode = node.get_choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    padding = node.get_choice("padding_mode", "zeros", "border", "reflection")
    is_corner_aligned = node.get_attribute("align_corners", 0)
    if not 0 < spatial_rank <= 3 or x.real_dtype.kind != "f":
        raise UnsupportedError(f"the input must be a 1-D to 3-D image of floats, got {x}")
    grid = b.cast(node[1], x.real_dtype)
    if grid.rank != x.rank:
        raise MalformedModelError(
            f"the grid {grid} must have {x.rank} axes, the last of size {spatial_rank}"
        )
    batch, *sizes, _ = grid.shape
    normalized = Expression(
        b, b.reshape(grid, (batch, product(sizes[:-1]), sizes[-1], spatial_rank))
    )
    spans = [size - 1 if is_corner_aligned else size for size in x.shape[:1:-1]]
    scaled = (normalized + 1.0) * b.cast(b.add_dim_vector(spans), x.real_dtype)
    points = (scaled if is_corner_aligned else scaled - 1.0) * 0.5
    if padding == "reflection":
        padding = "reflect_centers" if is_corner_aligned else "reflect_edges"
    image = b.transpose(x, (0, *range(2, x.rank), 1))
    sampled = b.add_op(GridSample(mode.removeprefix("bi"), padding), image, points.value)
    result = b.reshape(sampled, (batch, *sizes, x.shape[1]))
    return b.transpose(result, (0, x.rank - 1, *range(1, x.rank - 1)))


@register_lowering("RoiAlign")
def _lower_roi_align(b: Builder, node: OnnxNode) -> Value:
    if (node[0].rank, node[1].rank) != (4, 2):
        raise MalformedModelError(f"expected inputs of 4 and 2 axes, got {node[0]} and {node[1]}")
    modes = ("half_pixel", "output_half_pixel")
    default_mode = modes[node.opset < _HALF_PIXEL_ROI_OPSET]
    coordinates = node.get_choice("coordinate_transformation_mode", default_mode, *modes)
    corners = Expression(b, b.cast(node[1], FLOAT32)) * node.get_attribute("spatial_scale", 1.0)
    corners = corners - 0.5 if coordinates == "half_pixel" else corners
    starts, ends = tensor_ops.build_split(b, corners.value, 1, (2, 2))
    lengths = Expression(b, ends) - starts
    lengths = lengths if coordinates == "half_pixel" else lengths.apply_op(Clip(low=1.0))
    op = RoiAlign(
        (node.get_attribute("output_height", 1), node.get_attribute("output_width", 1)),
        node.get_attribute("sampling_ratio", 0),
        node.get_choice("mode", "avg", "max") == "max",
    )
    regions = b.add_op(Concat(1), starts, lengths.value)
    pooled = b.add_op(op, transpose_to_nhwc(b, node[0]), regions, node[2])
    return transpose_from_nhwc(b, pooled, 4)


@register_lowering("DeformConv")
def _lower_deform_conv(b: Builder, node: OnnxNode) -> Value:
    """Sample each output's window into its channels, and apply the weights as a 1x1 `Conv`."""
    x, weights, mask = node[0], node[1], node.get_optional(4)
    groups, offset_groups = (node.get_attribute(name, 1) for name in ("group", "offset_group"))
    if any(value.rank != 4 for value in (x, weights, node[2], mask or x)):
        raise UnsupportedError(f"only 2-D inputs are supported, got {x}, {weights} and {node[2]}")
    if min(groups, offset_groups) < 1:
        raise MalformedModelError(
            f"group and offset_group must be positive, got {groups} and {offset_groups}"
        )
    image = transpose_to_nhwc(b, x)
    window = read_window(node, image, read_kernel(node, weights))
    if min(*window.strides, *window.dilations) < 1 or not all(window.kernel):
        raise MalformedModelError(f"the kernel, strides and dilations must be positive: {window}")
    batch, channels, tap_count = x.shape[0], x.shape[1], product(window.kernel)
    sizes = tuple(window.compute_output_size(x.shape[axis + 2], axis) for axis in (0, 1))
    grid_shape = (batch * offset_groups, sizes[0], sizes[1] * tap_count)

    def move_taps_last(value: Value, depth: int) -> Value:
        pixels = b.reshape(value, (batch, offset_groups * tap_count * depth, *sizes))
        split_shape = (batch, *sizes, offset_groups, tap_count, depth)
        return tensor_ops.regroup_axes(
            b, transpose_to_nhwc(b, pixels), split_shape, (0, 3, 1, 2, 4, 5), (*grid_shape, depth)
        )

    offsets = tensor_ops.build_flip(b, move_taps_last(node[2], 2), 3)
    points = Expression(b, offsets) + _build_window_points(b, window, sizes, offsets.real_dtype)
    group_shape = (*image.shape[:3], offset_groups, channels // offset_groups)
    images = tensor_ops.regroup_axes(
        b, image, group_shape, (0, 3, 1, 2, 4), (grid_shape[0], *image.shape[1:3], group_shape[4])
    )
    samples = Expression(b, b.add_op(GridSample(), images, points.value))
    samples = samples * move_taps_last(mask, 1) if mask else samples
    windows = tensor_ops.regroup_axes(
        b, samples.value, (batch, offset_groups, *sizes, tap_count, group_shape[4]),
        (0, 2, 3, 4, 1, 5), (batch, *sizes, tap_count, groups, channels // groups),
    )  # fmt: skip
    columns = b.reshape(
        b.transpose(windows, (0, 1, 2, 4, 3, 5)), (batch, *sizes, tap_count * channels)
    )
    filters = b.reshape(transpose_to_nhwc(b, weights), (weights.shape[0], 1, 1, -1))
    bias = node.get_optional(3) or tensor_ops.build_zero_bias(b, filters)
    return transpose_from_nhwc(b, b.add_op(Conv(groups=groups), columns, filters, bias), 4)


def _build_window_points(b: Builder, window: Window, sizes: Shape, dtype: np.dtype) -> Value:
    """Return the x and y of each tap of each window, as `[rows, columns * taps, 2]`."""
    shape, coordinates = (*sizes, *window.kernel, 1), []
    for axis in (1, 0):
        outputs, taps = (
            Expression(b, b.cast(tensor_ops.build_axis_indices(b, shape, index), dtype))
            for index in (axis, axis + 2)
        )
        padding = b.cast(b.add_dim_vector([window.pads[axis]]), dtype)
        positions = outputs * window.strides[axis] - padding + taps * window.dilations[axis]
        coordinates.append(tensor_ops.build_expand(b, positions.value, shape))
    return b.reshape(b.add_op(Concat(4), *coordinates), (sizes[0], product(shape[1:]), 2))
