"""Lowerings of the 3-D convolutions to 2-D ones, whose batch axis includes the depth."""

from typing import NamedTuple

import tflite

from lite.ir.extent import Shape
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.elementwise import Add
from lite.ops.linear import Conv
from lite.ops.movement import Concat
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.conv_depth import overlap_depth_taps, pad_depth
from lite_converter.frontends.common.conv_transpose import build_conv_transpose
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering


class _Windows(NamedTuple):
    """The window over each plane, and the one over the depth, whose second axis is unused."""

    plane: Window
    depth: Window


def _make_windows(node: TfliteNode, kernel: Shape, volume_shape: Shape) -> _Windows:
    """Return the windows of `kernel` for the NDHWC `volume_shape`, with the options of `node`."""
    strides = [node.get_option(f"Stride{axis}") for axis in "DHW"]
    dilations = [node.get_option(f"Dilation{axis}Factor", 1) for axis in "DHW"]
    plane = Window(kernel[1:], tuple(strides[1:]), tuple(dilations[1:]))
    depth = Window((kernel[0], 1), (strides[0], 1), (dilations[0], 1))
    if node.get_option("Padding") == tflite.Padding.SAME:
        plane = plane._replace(pads=tensor_ops.compute_same_pads(volume_shape[1:], plane))
        depth = depth._replace(pads=tensor_ops.compute_same_pads((1, volume_shape[1], 1), depth))
    return _Windows(plane, depth)


def _merge_depth_into_batch(builder: Builder, x: Value) -> Value:
    return builder.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


@register_lowering("CONV_3D")
def _lower_conv_3d(builder: Builder, node: TfliteNode) -> Value:
    """Concatenate the input planes of each window along the channels, and convolve them once."""
    x, weights = node[0], node[1]
    tap_count, height, width, input_channels, output_channels = weights.evaluate_shape({})
    plane, depth = _make_windows(node, weights.shape[:3], x.shape)
    output_depth = depth.compute_output_size(x.shape[1], 0)
    padded, stride = pad_depth(builder, x, *depth.pads[::2]), depth.strides[0]
    planes = [
        tensor_ops.build_strided_slice(
            builder, padded, {1: (start, start + (output_depth - 1) * stride + 1, stride)}
        )
        for start in range(0, tap_count * depth.dilations[0], depth.dilations[0])
    ]
    filters = builder.reshape(
        builder.transpose(weights, (4, 1, 2, 0, 3)),
        (output_channels, height, width, tap_count * input_channels),
    )
    images = builder.add_op(
        Conv(plane.strides, plane.dilations, plane.pads),
        _merge_depth_into_batch(builder, builder.add_op(Concat(4), *planes)),
        filters,
        node.get_optional(2) or tensor_ops.build_zero_bias(builder, filters),
    )
    activations = node.apply_activation(builder, images)
    return builder.reshape(activations, (x.shape[0], output_depth, *images.shape[1:]))


@register_lowering("CONV_3D_TRANSPOSE")
def _lower_conv_3d_transpose(builder: Builder, node: TfliteNode) -> Value:
    """Upsample each plane once per depth tap, and add the planes that overlap in the output."""
    output_shape, weights = node.read_sizes(builder, 0, 5), node[1]
    tap_count, height, width, output_channels, input_channels = weights.evaluate_shape({})
    plane, depth = _make_windows(node, weights.shape[:3], output_shape)
    batch_size, output_depth = output_shape[:2]
    input_depth = depth.compute_output_size(output_depth, 0)
    plane_sizes = map(plane.compute_output_size, output_shape[2:4], (0, 1), strict=True)
    # The reshapes check the shapes against each other, at run time if a size is dynamic.
    x = node[2]
    for axis, size in enumerate((batch_size, input_depth, *plane_sizes)):
        x = builder.reshape(x, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
    filters = builder.reshape(
        builder.transpose(weights, (0, 3, 1, 2, 4)),
        (tap_count * output_channels, height, width, input_channels),
    )
    images = build_conv_transpose(
        builder,
        _merge_depth_into_batch(builder, x),
        filters,
        None,
        sizes=output_shape[2:4],
        crop=plane.pads[:2],
        strides=plane.strides,
        dilations=plane.dilations,
    )
    volumes = builder.reshape(images, (batch_size, input_depth, *images.shape[1:]))
    taps = tensor_ops.build_split(builder, volumes, 4, [output_channels] * tap_count)
    result = builder.reshape(overlap_depth_taps(builder, taps, depth, output_depth), output_shape)
    if bias := node.get_optional(3):
        result = builder.add_op(Add(), result, bias)
    return node.apply_activation(builder, result)
