"""Rewriting the `com.microsoft` nodes that ONNX Runtime approximates into exact equivalents.

Its `MatMulNBits` and `DynamicQuantizeLSTM` round their activations to 8 bits. Its `QLinearConv`
saturates at 16 bits on a CPU without VNNI, and ONNX's evaluator cannot run that instead.
"""

from typing import Any

import onnx
from onnx import TensorProto, helper


class _Rewriter:
    """Collects standard nodes that replace `node`, whose tensors are named after its output."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix = max(node.output, key=len)

    def add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        name = f"{self._prefix}:exact{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def reshape(self, name: str, shape: list[int]) -> str:
        """Return the tensor `name` reshaped to `shape`."""
        tensor = helper.make_tensor("", TensorProto.INT64, [len(shape)], shape)
        return self.add_node("Reshape", name, self.add_node("Constant", value=tensor))

    def cast(self, name: str) -> str:
        return self.add_node("Cast", name, to=TensorProto.FLOAT)

    def dequantize(self, integers: str, scale: str, zero_point: str, shape: list[int]) -> str:
        """Return the real values of `integers`, whose parameters broadcast in `shape`."""
        offset = self.reshape(self.cast(zero_point), shape)
        centered = self.add_node("Sub", self.cast(integers), offset)
        return self.add_node("Mul", centered, self.reshape(scale, shape))


def request_exact_kernels(graph: onnx.GraphProto) -> None:
    """Rewrite the nodes of `graph`, retaining their names and outputs."""
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    added_nodes = []
    for node in graph.node:
        if node.domain != "com.microsoft":
            continue
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
        if node.op_type == "DynamicQuantizeLSTM":
            added_nodes += _rewrite_lstm(node)
        elif node.op_type == "QLinearConv" and node.input[3] in ranks:
            added_nodes += _rewrite_conv(node, ranks[node.input[3]])
    graph.node.extend(added_nodes)


def _rewrite_lstm(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Make `node` a float `LSTM`, and return the nodes that compute its weights."""
    rewriter = _Rewriter(node)
    for index, (scale, zero_point) in ((1, node.input[8:10]), (2, node.input[10:12])):
        weights = rewriter.dequantize(node.input[index], scale, zero_point, [0, 1, -1])
        node.input[index] = rewriter.add_node("Transpose", weights, perm=[0, 2, 1])
    node.domain, node.op_type = "", "LSTM"
    del node.input[8:]
    return rewriter.nodes


def _rewrite_conv(node: onnx.NodeProto, rank: int) -> list[onnx.NodeProto]:
    """Make `node` a `QuantizeLinear`, and return the nodes of the float convolution before it."""
    rewriter, inputs = _Rewriter(node), list(node.input)
    attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    is_channels_last = attributes.pop("channels_last", 0)
    x = rewriter.dequantize(inputs[0], inputs[1], inputs[2], [1])
    if is_channels_last:
        x = rewriter.add_node("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
    weights = rewriter.dequantize(inputs[3], inputs[4], inputs[5], [-1, *[1] * (rank - 1)])
    biases = [
        rewriter.add_node("Mul", rewriter.cast(bias), rewriter.add_node("Mul", *inputs[1:5:3]))
        for bias in filter(None, inputs[8:])
    ]
    result = rewriter.add_node("Conv", x, weights, *biases, **attributes)
    if is_channels_last:
        result = rewriter.add_node("Transpose", result, perm=[0, *range(2, rank), 1])
    node.op_type, node.input[:] = "QuantizeLinear", [result, *inputs[6:8]]
    del node.attribute[:]
    return rewriter.nodes
