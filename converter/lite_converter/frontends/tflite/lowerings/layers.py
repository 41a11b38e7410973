"""Lowerings of convolutions, pooling and matrix multiplications."""

import tflite

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Shape, product
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.elementwise import Sqrt
from lite.ops.linear import Conv, Dense
from lite.ops.reduction import AveragePool, MaxPool
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering


def _make_window(node: TfliteNode, kernel: Shape, dilations: tuple[int, ...] = (1, 1)) -> Window:
    """Return the window of `kernel` and `dilations`, with the strides and padding of `node`."""
    window = Window(kernel, (node.get_option("StrideH"), node.get_option("StrideW")), dilations)
    if node.get_option("Padding") == tflite.Padding.SAME:
        return window._replace(pads=tensor_ops.compute_same_pads(node[0].shape, window))
    return window


def _make_pool_window(node: TfliteNode) -> Window:
    return _make_window(node, (node.get_option("FilterHeight"), node.get_option("FilterWidth")))


def _get_bias(builder: Builder, node: TfliteNode, weights: Value) -> Value:
    """Return the bias of `node`, or zeros for the output channels of `weights` if it is absent."""
    if not (node.get_optional(2) or weights.is_static):
        raise UnsupportedError(f"weights without a bias must have a static shape, got {weights}")
    return node.get_optional(2) or tensor_ops.build_zero_bias(builder, weights)


@register_lowering("CONV_2D", "DEPTHWISE_CONV_2D")
def _lower_conv(builder: Builder, node: TfliteNode) -> Value:
    x = node[0]
    weights = node[1] if node.kind == "CONV_2D" else builder.transpose(node[1], (3, 1, 2, 0))
    dilations = (node.get_option("DilationHFactor"), node.get_option("DilationWFactor"))
    window = _make_window(node, weights.shape[1:3], dilations)
    if weights.shape[-1] == 0:
        raise MalformedModelError(f"the weights must have at least 1 input channel, got {node[1]}")
    groups = x.shape[-1] // weights.shape[-1]
    if not isinstance(groups, int):
        raise UnsupportedError(
            f"the channel count must be static, got input {x} and weights {node[1]}"
        )
    conv = Conv(window.strides, dilations, window.pads, groups)
    return node.apply_activation(
        builder, builder.add_op(conv, x, weights, _get_bias(builder, node, weights))
    )


@register_lowering("FULLY_CONNECTED")
def _lower_fully_connected(builder: Builder, node: TfliteNode) -> Value:
    x, weights = node[0], node[1]
    rows = x if node.get_option("KeepNumDims") else builder.reshape(x, (-1, weights.shape[1]))
    return node.apply_activation(
        builder, builder.add_op(Dense(), rows, weights, _get_bias(builder, node, weights))
    )


@register_lowering("BATCH_MATMUL")
def _lower_batch_matmul(builder: Builder, node: TfliteNode) -> Value:
    x, y = (
        tensor_ops.transpose_matrices(builder, matrices, node.get_option(option_name))
        for matrices, option_name in ((node[0], "AdjX"), (node[1], "AdjY"))
    )
    if y.is_constant and product(y.shape[:-2]) == 1:
        x, y = builder.expand_to_rank(x, y.rank), builder.reshape(y, y.shape[-2:])
    return tensor_ops.build_matmul(builder, x, y)


@register_lowering("L2_POOL_2D")
def _lower_l2_pool(builder: Builder, node: TfliteNode) -> Value:
    x = Expression(builder, node[0])
    return node.apply_activation(
        builder, (x * x).apply_op(AveragePool(*_make_pool_window(node))).apply_op(Sqrt()).value
    )


@register_lowering("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _lower_pool(builder: Builder, node: TfliteNode) -> Value:
    window = _make_pool_window(node)
    pool = MaxPool(*window) if node.kind == "MAX_POOL_2D" else AveragePool(*window)
    return node.apply_activation(builder, builder.add_op(pool, node[0]))
