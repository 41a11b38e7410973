"""Convolutions and pools over 1 to 3 spatial axes. The 3-D ones are decomposed into 2-D ones."""

from onnx import AttributeProto, helper

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import product
from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings.layers import (
    build_conv,
    build_pool,
    pad_to_2d,
    read_window,
    transpose_to_nhwc,
)
from lite_converter.frontends.onnx.lowerings.window_indices import (
    build_max_pool_indices,
    copy_attributes,
)


@register_lowering("Conv")
def _lower_conv(b: Builder, node: OnnxNode) -> Value:
    build_layer = _build_conv_3d if node[0].rank == 5 else build_conv
    return build_layer(b, node, node[0], node[1], node.get_optional(2))


@register_lowering("MaxPool", "AveragePool", "LpPool")
def _lower_pool(b: Builder, node: OnnxNode) -> list[Value]:
    unread_node = copy_attributes(node)
    pooled = _build_pool_nd(b, node)
    if node.op_type != "MaxPool" or not any(node.output_mask[1:]):
        return [pooled]
    return [pooled, build_max_pool_indices(b, unread_node, pooled.shape)]


def _build_pool_nd(b: Builder, node: OnnxNode) -> Value:
    """Return the pool of `node`. A 3-D input is pooled along its depth, then over its planes."""
    x = node[0]
    if x.rank != 5:
        return build_pool(b, node, x)
    batch, channels, _, *plane_shape = x.shape
    signals = build_pool(b, _select_spatial_axes(node, [0]), _flatten_to_depth_signals(b, x))
    depth, plane_node = signals.shape[-1], _select_spatial_axes(node, [1, 2])
    volume = b.transpose(
        b.reshape(signals, (batch, channels, *plane_shape, depth)), (0, 1, 4, 2, 3)
    )
    planes = build_pool(b, plane_node, b.reshape(volume, (batch, channels * depth, *plane_shape)))
    node.unread_attributes = plane_node.unread_attributes
    return b.reshape(planes, (batch, channels, depth, *planes.shape[2:]))


def _build_conv_3d(
    b: Builder, node: OnnxNode, x: Value, weights: Value, bias: Value | None
) -> Value:
    """Return the sum of one 2-D convolution per plane of `weights`, with depth as a batch axis."""
    if weights.rank != 5 or weights.size == 0:
        raise MalformedModelError(
            f"the weights of a 3-D convolution must be non-empty and of rank 5, got {weights}"
        )
    if not weights.is_static:
        raise UnsupportedError(f"the weights {weights} must have a static shape")
    depth_node = _select_spatial_axes(node, [0])
    window = read_window(
        depth_node,
        transpose_to_nhwc(b, _flatten_to_depth_signals(b, x)),
        pad_to_2d(weights.shape[2:3], 1),
    )
    (_, stride), (_, dilation), (_, before, _, after) = window[1:]
    padded = tensor_ops.build_pad(b, x, (0, 0, before, 0, 0), (0, 0, after, 0, 0))
    batch, depth = x.shape[0], window.compute_output_size(x.shape[2], 1)
    partial_sums = []
    for plane in range(weights.evaluate_shape({})[2]):
        start = plane * dilation
        depth_range = {2: (start, start + (depth - 1) * stride + 1, stride)}
        images = _merge_depth_into_batch(b, tensor_ops.build_strided_slice(b, padded, depth_range))
        kernel = tensor_ops.build_squeeze(
            b, tensor_ops.build_strided_slice(b, weights, {2: (plane, plane + 1, 1)}), [2]
        )
        plane_node = _select_spatial_axes(node, [1, 2])
        partial_sums.append(
            Expression(b, build_conv(b, plane_node, images, kernel, None if plane else bias))
        )
    node.unread_attributes = plane_node.unread_attributes
    total = sum(partial_sums[1:], partial_sums[0]).value
    return b.transpose(b.reshape(total, (batch, depth, *total.shape[1:])), (0, 2, 1, 3, 4))


def _merge_depth_into_batch(b: Builder, x: Value) -> Value:
    batch, channels, depth, *plane_shape = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3, 4)), (batch * depth, channels, *plane_shape))


def _flatten_to_depth_signals(b: Builder, x: Value) -> Value:
    """Return the NCDHW tensor `x` as a `[1, N * C * H * W, D]` tensor of 1-D signals."""
    return b.reshape(
        b.transpose(x, (0, 1, 3, 4, 2)), (1, product(x.shape[:2] + x.shape[3:]), x.shape[2])
    )


def _select_spatial_axes(node: OnnxNode, axes: list[int]) -> OnnxNode:
    """Return a copy of the 3-D `node` whose window attributes cover only `axes`."""
    result = copy_attributes(node)
    for name in {"kernel_shape", "strides", "dilations", "pads"} & set(node.unread_attributes):
        values = node.unread_attributes[name].ints
        selected = [values[start + axis] for start in range(0, len(values), 3) for axis in axes]
        result.unread_attributes[name] = helper.make_attribute(
            name, selected, attr_type=AttributeProto.INTS
        )
    return result
