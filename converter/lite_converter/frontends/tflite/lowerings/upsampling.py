"""Lowerings of resizes and transposed convolutions, including MediaPipe's custom operator."""

import struct

import tflite

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Shape
from lite.ir.value import Value
from lite.ir.window import Window
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.conv_transpose import build_conv_transpose
from lite_converter.frontends.common.nearest_resize import SteppedAxis, build_nearest_resize
from lite_converter.frontends.common.upsampling import (
    Coordinates,
    Sampling,
    build_resize,
)
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering

# The key is (operator, AlignCorners, HalfPixelCenters).
_RESIZE_MODES: dict[tuple[str, bool, bool], tuple[Coordinates, Sampling]] = {
    ("RESIZE_BILINEAR", False, False): ("asymmetric", "linear"),
    ("RESIZE_BILINEAR", False, True): ("half_pixel", "linear"),
    ("RESIZE_BILINEAR", True, False): ("align_corners", "linear"),
    ("RESIZE_NEAREST_NEIGHBOR", False, False): ("asymmetric", "floor"),
    ("RESIZE_NEAREST_NEIGHBOR", False, True): ("tf_half_pixel_for_nn", "floor"),
    ("RESIZE_NEAREST_NEIGHBOR", True, False): ("align_corners", "round_prefer_ceil"),
}
# MediaPipe stores a C struct: the padding mode, the width stride and the height stride.
_MEDIAPIPE_OPTIONS, _MEDIAPIPE_SAME, _MEDIAPIPE_VALID = struct.Struct("<3i"), 1, 2


@register_lowering("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _lower_resize(builder: Builder, node: TfliteNode) -> Value:
    mode_key = (node.kind, node.get_option("AlignCorners"), node.get_option("HalfPixelCenters"))
    if mode_key not in _RESIZE_MODES:
        raise UnsupportedError("AlignCorners and HalfPixelCenters are mutually exclusive")
    image, sizes, modes = node[0], node.read_sizes(builder, 1, 2), _RESIZE_MODES[mode_key]
    if node.kind == "RESIZE_BILINEAR":
        return build_resize(builder, image, sizes, *modes)
    axes = [
        SteppedAxis(input_size, size, (size, input_size), *modes)
        for input_size, size in zip(image.shape[1:3], sizes, strict=True)
    ]
    return build_nearest_resize(builder, image, axes)


def _build_transposed_conv(
    builder: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    output_shape: Shape,
    window: Window,
) -> Value:
    """Build the transpose of the convolution with `window`, cropped to `output_shape`."""
    return build_conv_transpose(
        builder,
        x,
        weights,
        bias,
        sizes=output_shape[1:3],
        crop=window.pads[:2],
        strides=window.strides,
    )


def _make_forward_window(
    weights: Value, output_shape: Shape, strides: tuple[int, int], is_same: bool
) -> Window:
    """Return the window of the forward convolution, whose input has `output_shape`."""
    window = Window(weights.shape[1:3], strides)
    if is_same:
        return window._replace(pads=tensor_ops.compute_same_pads(output_shape, window))
    return window


@register_lowering("TRANSPOSE_CONV")
def _lower_transpose_conv(builder: Builder, node: TfliteNode) -> Value:
    output_shape, weights, x = node.read_sizes(builder, 0, 4), node[1], node[2]
    strides = node.get_option("StrideH"), node.get_option("StrideW")
    window = _make_forward_window(
        weights, output_shape, strides, node.get_option("Padding") == tflite.Padding.SAME
    )
    for axis, stride in enumerate(strides):
        # The reshape checks the shape against the input, at run time if a size is dynamic.
        padded_size = window.pads[axis] + output_shape[axis + 1] + window.pads[axis + 2]
        size = (padded_size - window.get_span(axis)) // stride + 1
        x = builder.reshape(x, (*x.shape[: axis + 1], size, *x.shape[axis + 2 :]))
    return node.apply_activation(
        builder,
        _build_transposed_conv(builder, x, weights, node.get_optional(3), output_shape, window),
    )


@register_lowering("Convolution2DTransposeBias")
def _lower_mediapipe_transpose_conv(builder: Builder, node: TfliteNode) -> Value:
    x, weights, options = node[0], node[1], node.get_custom_options()
    if len(options) != _MEDIAPIPE_OPTIONS.size:
        raise UnsupportedError(
            f"the custom options must be {_MEDIAPIPE_OPTIONS.size} bytes, got {len(options)}"
        )
    padding, stride_w, stride_h = _MEDIAPIPE_OPTIONS.unpack(options)
    if padding not in (_MEDIAPIPE_SAME, _MEDIAPIPE_VALID):
        raise MalformedModelError(f"the padding mode must be 1 (same) or 2 (valid), got {padding}")
    if min(stride_h, stride_w) < 1:
        raise MalformedModelError(f"the strides must be positive, got {stride_h} and {stride_w}")
    is_same = padding == _MEDIAPIPE_SAME
    sizes = (
        x.shape[axis] * stride + (0 if is_same else weights.shape[axis] - stride)
        for axis, stride in ((1, stride_h), (2, stride_w))
    )
    output_shape = (x.shape[0], *sizes)
    return _build_transposed_conv(
        builder,
        x,
        weights,
        node[2],
        output_shape,
        _make_forward_window(weights, output_shape, (stride_h, stride_w), is_same),
    )
