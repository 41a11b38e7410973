"""ONNX's `ConvTranspose`, over 1 to 3 spatial axes."""

from collections.abc import Sequence
from typing import NamedTuple

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim, get_bounds, maximum
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.elementwise import Add
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.common import conv_transpose, tensor_ops
from lite_converter.frontends.common.conv_depth import overlap_depth_taps
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings.layers import (
    pad_to_2d,
    read_kernel,
    transpose_from_nhwc,
    transpose_to_nhwc,
)


class _SpatialAxis(NamedTuple):
    """The output has `size` elements of the full transposed convolution, from `crop` on."""

    size: Dim = 1
    crop: Dim = 0
    stride: int = 1
    dilation: int = 1


@register_lowering("ConvTranspose")
def _lower_conv_transpose(b: Builder, node: OnnxNode) -> Value:
    x, weights, groups = node[0], node[1], node.get_attribute("group", 1)
    if not weights.is_static or not 3 <= x.rank <= 5:
        raise UnsupportedError(
            f"expected a 1-D to 3-D input and static weights, got {x}, {weights}"
        )
    if weights.rank != x.rank or weights.size == 0 or groups < 1:
        raise MalformedModelError(
            f"expected nonempty weights of {x.rank} axes and group > 0, got {weights} and {groups}"
        )
    read_kernel(node, weights)
    build_layer = _build_volume if x.rank == 5 else _build_image
    return build_layer(b, x, weights, node.get_optional(2), _read_spatial_axes(node), groups)


def _read_spatial_axes(node: OnnxNode) -> list[_SpatialAxis]:
    """Return the geometry of each spatial axis of `node`."""
    input_sizes, kernel = node[0].shape[2:], node[1].shape[2:]
    rank = len(input_sizes)

    def read_values(name: str, default: int, count: int = rank) -> tuple[int, ...]:
        check_length(name, values := node.get_attribute(name, ()) or (default,) * count, count)
        return values

    strides, dilations = read_values("strides", 1), read_values("dilations", 1)
    output_padding, pads = read_values("output_padding", 0), read_values("pads", 0, 2 * rank)
    if min(*strides, *dilations) < 1:
        raise MalformedModelError(f"strides {strides} and dilations {dilations} must be positive")
    mode = node.get_choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    output_shape = node.get_attribute("output_shape", ())[-rank:]
    check_length("output_shape", output_shape, rank if output_shape else 0)
    axes = []
    for axis, (input_size, stride) in enumerate(zip(input_sizes, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        full_size = (input_size - 1) * stride + span + output_padding[axis]
        size = full_size - pads[axis] - pads[axis + rank]
        crop: Dim = pads[axis]
        if output_shape or mode.startswith("SAME"):
            size = output_shape[axis] if output_shape else input_size * stride
            padding = maximum(full_size - size, 0)
            crop = padding // 2 if mode == "SAME_UPPER" else padding - padding // 2
        axes.append(_SpatialAxis(size, crop, stride, dilations[axis]))
    return axes


def _build_image(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    axes: Sequence[_SpatialAxis],
    groups: int,
) -> Value:
    """Return the transposed convolution of `x` over one or two spatial `axes`."""
    kernel = pad_to_2d(weights.shape[2:], 1)
    filters = conv_transpose.build_transposed_filters(b, weights, kernel, groups)
    sizes, crop, strides, dilations = zip(*[_SpatialAxis(), *axes][-2:], strict=True)
    result = conv_transpose.build_conv_transpose(
        b, transpose_to_nhwc(b, x), filters, bias,
        sizes=sizes, crop=crop, strides=strides, dilations=dilations, groups=groups,
    )  # fmt: skip
    return transpose_from_nhwc(b, result, x.rank)


def _build_volume(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    axes: Sequence[_SpatialAxis],
    groups: int,
) -> Value:
    """Apply each plane of `weights` with depth as a batch axis, and add the shifted results."""
    batch, channels, depth, *plane_shape = x.shape
    images = b.reshape(b.transpose(x, (0, 2, 1, 3, 4)), (batch * depth, channels, *plane_shape))
    size, crop, stride, dilation = axes[0]
    if get_bounds(crop)[0] < 0:
        raise MalformedModelError(f"the pads must be nonnegative, got {crop}")
    taps = []
    for plane in range(weights.evaluate_shape({})[2]):
        kernel = tensor_ops.select_index(b, weights, 2, plane)
        pixels = transpose_to_nhwc(b, _build_image(b, images, kernel, None, axes[1:], groups))
        taps.append(b.reshape(pixels, (batch, depth, *pixels.shape[1:])))
    window = Window((len(taps), 1), (stride, 1), (dilation, 1), (crop, 0, 0, 0))
    total = overlap_depth_taps(b, taps, window, size)
    total = b.add_op(Add(), total, b.reshape(bias, total.shape[4:])) if bias else total
    return b.transpose(total, (0, 4, 1, 2, 3))
