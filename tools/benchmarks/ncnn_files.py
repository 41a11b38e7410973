"""Exporting a float classifier to ncnn's file format, since ncnn has no TFLite converter."""

from pathlib import Path

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator
from lite.ir.value import Value
from lite.ops.elementwise import Add, Clip, HardSigmoid, HardSwish, Multiply
from lite.ops.linear import Conv, Dense
from lite.ops.movement import Reshape, Transpose
from lite.ops.reduction import AveragePool, Reduce, Softmax

INPUT_BLOB = "b0"
_MAGIC = 7767517
_FLOAT_TAG = bytes(4)
_ACTIVATION_PARAMETERS = -23310  # The ID of an array parameter is -23300 minus its own.


def _convert_activation(op: Conv | Dense, fused_op: Operator | None) -> dict[int, object]:
    """Return the parameters for the clip of `op`, or for the activation `fused_op` after it."""
    match fused_op:
        case HardSwish():
            return {9: 6, _ACTIVATION_PARAMETERS: f"2,{1 / 6:e},0.5"}
        case None if op.high < np.inf or op.low not in (0, -np.inf):
            return {9: 3, _ACTIVATION_PARAMETERS: f"2,{op.low:e},{op.high:e}"}
    return {9: int(op.low == 0)}


def _find_fused_nodes(graph: Graph) -> dict[Node, Node]:
    """Return the activation of each layer that has one, as ncnnoptimize would fuse it."""
    consumers = graph.find_sole_consumers()
    return {
        node: consumers[node.output]
        for node in graph.nodes
        if isinstance(node.op, Conv | Dense)
        and Clip(node.op.low, node.op.high) == Clip()
        and node.output in consumers
        and isinstance(consumers[node.output].op, HardSwish)
    }


def _convert_node(node: Node, fused_op: Operator | None) -> tuple[str, dict[int, object], bytes]:
    """Return the ncnn layer type, the parameters by ID and the serialized weights of `node`."""
    shape = node.inputs[0].evaluate_shape({})
    match node.op, [value.data for value in node.inputs]:
        case Conv() | Dense() as op, [None, np.ndarray() as weights, np.ndarray() as bias] if (
            weights.dtype == FLOAT32
        ):
            weight_bytes = _FLOAT_TAG + np.moveaxis(weights, -1, 1).tobytes() + bias.tobytes()
            parameters: dict[int, object] = {0: len(weights), **_convert_activation(op, fused_op)}
            if isinstance(op, Dense) or shape[1:3] == weights.shape[1:3] == (1, 1):
                return "InnerProduct", parameters | {1: 1, 2: weights.size}, weight_bytes
            window = (*weights.shape[1:3], *op.dilations, *op.strides, *op.pads)
            parameters |= zip((11, 1, 12, 2, 13, 3, 14, 4, 16, 15), window, strict=True)
            layer_type = "Convolution" if op.groups == 1 else "ConvolutionDepthWise"
            return layer_type, parameters | {5: 1, 6: weights.size, 7: op.groups}, weight_bytes
        case Add(), [None, None]:
            return "BinaryOp", {}, b""
        case Multiply(), [None, None]:
            return "BinaryOp", {0: 2}, b""
        case HardSigmoid() as op, _:
            return "HardSigmoid", {0: f"{op.slope:e}", 1: f"{op.offset:e}"}, b""
        case Reduce(kind="mean", axes=(1, 2)), _:
            return "Pooling", {0: 1, 4: 1}, b""
        case Clip(low=0, high=np.inf), _:
            return "ReLU", {}, b""
        case AveragePool() as op, _ if op.kernel == shape[1:3] and not any(op.pads):
            return "Pooling", {0: 1, 4: 1}, b""
        case Reshape() as op, _ if op.shape == (1, shape[-1]):
            return "Flatten", {}, b""
        case Softmax(axis=-1), _ if len(shape) == 2:
            return "Softmax", {1: 1}, b""
    raise NotImplementedError(f"node {node.name!r}: no ncnn export for {node.op}")


def write_ncnn_model(graph: Graph, param_path: Path, weights_path: Path) -> None:
    """Write the layers of `graph` to `param_path`, and its weights to `weights_path`.

    The input is `INPUT_BLOB`, in channels-first layout. The output is that of the last layer.
    """
    dtypes = [x.dtype for x in (*graph.inputs, *graph.outputs)]
    if dtypes != [FLOAT32, FLOAT32]:
        raise NotImplementedError(f"graph must have one float32 input and output, got {dtypes}")
    lines: list[str] = []
    blobs: dict[Value, list[str]] = {}

    def add_layer(
        layer_type: str, input_blobs: list[str], value: Value, parameters: dict[int, object]
    ) -> None:
        """Add the layer that produces `value`, and a Split if it has several consumers."""
        output_blob, consumer_count = (
            f"b{len(lines)}",
            sum(x is value for n in graph.nodes for x in n.inputs),
        )
        assignments = [f"{key}={parameter}" for key, parameter in parameters.items()]
        lines.append(
            " ".join(
                [
                    layer_type,
                    output_blob,
                    f"{len(input_blobs)} 1",
                    *input_blobs,
                    output_blob,
                    *assignments,
                ]
            )
        )
        blobs[value] = (
            [output_blob]
            if consumer_count < 2
            else [f"{output_blob}_{index}" for index in range(consumer_count)]
        )
        if consumer_count > 1:
            lines.append(
                " ".join(
                    [f"Split {output_blob}_split 1 {consumer_count}", output_blob, *blobs[value]]
                )
            )

    is_planar = graph.nodes[0].op == Transpose((0, 2, 3, 1))
    add_layer("Input", [], graph.nodes[0].output if is_planar else graph.inputs[0], {})
    fused = _find_fused_nodes(graph)
    nodes = [node for node in graph.nodes[is_planar:] if node not in fused.values()]
    layers = [_convert_node(x, fused[x].op if x in fused else None) for x in nodes]
    for node, (layer_type, parameters, _) in zip(nodes, layers, strict=True):
        add_layer(
            layer_type,
            [blobs[x].pop() for x in node.inputs if x.data is None],
            fused.get(node, node).output,
            parameters,
        )
    blob_count = sum(int(line.split()[3]) for line in lines)
    param_path.write_text("\n".join([str(_MAGIC), f"{len(lines)} {blob_count}", *lines, ""]))
    weights_path.write_bytes(b"".join(weight_bytes for *_, weight_bytes in layers))
