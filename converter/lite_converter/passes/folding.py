"""Folding batch normalization, activations, padding and quantization into adjacent nodes."""

import dataclasses

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.control_flow import ControlFlow
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Add, Clip, Convert, Divide, Multiply, Reinterpret, Subtract
from lite.ops.linear import Conv, Linear
from lite.ops.movement import DataMovement, Pad, Reshape, Transpose


def fold_neighbors(graph: Graph, can_quantize_inputs: bool = True) -> Graph:
    """Return `graph` with nodes folded into their producers or consumers.

    If `can_quantize_inputs`, an integer input whose only use is to be dequantized becomes a
    quantized input.
    """
    neighbor_folder = _NeighborFolder(graph, can_quantize_inputs)
    nodes = [node for node in graph.nodes if not neighbor_folder.try_fold_node(node)]
    return dataclasses.replace(graph, nodes=nodes)


class _NeighborFolder:
    """Visits nodes in execution order. `aliases` maps removed outputs to their replacements."""

    def __init__(self, graph: Graph, can_quantize_inputs: bool) -> None:
        self.inputs, self.outputs = (
            set(graph.inputs if can_quantize_inputs else ()),
            set(graph.outputs),
        )
        self.use_counts = {value: len(nodes) for value, nodes in graph.find_consumers().items()}
        self.producers: dict[Value, Node] = {}
        self.aliases: dict[Value, Value] = {}

    def try_fold_node(self, node: Node) -> bool:
        """Rewrite `node` and its producers, and return whether `node` can be removed."""
        node.inputs = [self.aliases.get(value, value) for value in node.inputs]
        if not any(value.persistent for value in (*node.inputs, *node.outputs)):
            self.bypass_producer(node)
            if self.try_remove_identity(node) or self.try_merge_into_producer(node):
                return True
        self.producers.update(dict.fromkeys(node.outputs, node))
        return False

    def find_exclusive_producer(self, value: Value) -> Node | None:
        """Return the node whose only output is `value`, if `value` has exactly one use."""
        is_exclusive = self.use_counts.get(value) == 1 and value not in self.outputs
        producer = self.producers.get(value) if is_exclusive else None
        if producer is None or isinstance(producer.op, ControlFlow):
            return None
        return producer if len(producer.outputs) == 1 else None

    def bypass_producer(self, node: Node) -> None:
        """Connect `node` to its producer's input, if `node` can perform both operations."""
        producer = self.producers.get(node.inputs[0]) if node.inputs else None
        if producer is None or not producer.inputs or producer.inputs[0].persistent:
            return
        source, intermediate = producer.inputs[0], producer.output
        match producer.op, node.op:
            case Reshape(), Reshape() if source.has_same_encoding(intermediate):
                pass
            case Convert(), Transpose() if self.use_counts[
                intermediate
            ] == 1 and _can_copy_quantized(node):
                pass
            case Pad() as pad, Conv() as conv if _is_spatial_zero_padding(
                pad
            ) and source.has_same_encoding(intermediate):
                spatial_pads = (*pad.before[1:3], *pad.after[1:3])
                node.op = conv.replace(
                    pads=tuple(a + b for a, b in zip(conv.pads, spatial_pads, strict=True))
                )
            case _:
                return
        node.inputs[0] = source
        self.use_counts[intermediate] -= 1
        self.use_counts[source] += self.use_counts[intermediate] > 0 or intermediate in self.outputs

    def try_remove_identity(self, node: Node) -> bool:
        """If `node` is an identity, alias its output to its input and return True."""
        if not node.inputs or node.output in self.outputs:
            return False
        source, output = node.inputs[0], node.output
        if (
            isinstance(node.op, Reinterpret)
            and source in self.inputs
            and self.use_counts[source] == 1
        ):
            source.quantization = source.quantization or output.quantization
        is_copy = isinstance(node.op, Convert | Reshape | Reinterpret)
        if not (is_copy and source.shape == output.shape and source.has_same_encoding(output)):
            return False
        self.aliases[output] = source
        self.use_counts[source] += self.use_counts.get(output, 0) - 1
        return True

    def try_merge_into_producer(self, node: Node) -> bool:
        """Make a producer of `node` compute its output, and return whether that succeeded."""
        is_commutative = isinstance(node.op, Add | Multiply)
        for source in node.inputs[: 2 if is_commutative else 1]:
            producer = self.find_exclusive_producer(source)
            if (
                producer
                and source.shape == node.output.shape
                and self.try_fold_consumer(producer, node)
            ):
                producer.outputs = node.outputs
                self.producers[node.output] = producer
                self.hoist_quantization(producer)
                return True
        return False

    def try_fold_consumer(self, producer: Node, node: Node) -> bool:
        """Fold the operator of `node` into `producer`, and return whether that succeeded."""
        intermediate = producer.output
        if isinstance(node.op, Convert):
            if isinstance(producer.op, Reinterpret) or intermediate.quantization:
                return intermediate.has_same_encoding(node.output)
            return True
        if not isinstance(producer.op, Linear) or intermediate.quantization:
            return False
        if isinstance(node.op, Clip):
            low, high = np.clip([producer.op.low, producer.op.high], node.op.low, node.op.high)
            producer.op = producer.op.replace(low=float(low), high=float(high))
            return True
        return _try_fold_affine(producer, node)

    def hoist_quantization(self, node: Node | None) -> None:
        """Propagate the output quantization of `node` up through a chain of data movement."""
        while node and isinstance(node.op, DataMovement | Pad) and len(node.inputs) == 1:
            source, quantization = node.inputs[0], node.output.quantization
            dtype, node = node.output.dtype, self.find_exclusive_producer(source)
            if (
                not node
                or not quantization
                or quantization.axis is not None
                or source.dtype != FLOAT32
            ):
                return
            source.dtype, source.quantization = dtype, quantization


def _can_copy_quantized(node: Node) -> bool:
    return isinstance(node.op, DataMovement) and node.op.can_copy_quantized(node)


def _is_spatial_zero_padding(pad: Pad) -> bool:
    non_spatial_pads = (*pad.before[::3], *pad.after[::3])
    return pad.mode == "constant" and pad.value == 0 and not any(non_spatial_pads)


def _get_channel_constants(value: Value, channel_count: int) -> Array | None:
    """Return `value` as `channel_count` finite constants, if only its last axis varies."""
    if not value.is_constant or any(dim != 1 for dim in value.shape[:-1]):
        return None
    constants = value.get_real_data().ravel()
    return np.broadcast_to(constants, channel_count) if np.isfinite(constants).all() else None


def _try_fold_affine(layer: Node, node: Node) -> bool:
    """Fold the per-channel scale or shift `node` into `layer`, and return whether that succeeded.

    A batch normalization is lowered to one scale and one shift.
    """
    assert isinstance(layer.op, Linear)
    _, weights, bias = layer.inputs
    if not isinstance(node.op, Add | Subtract | Multiply | Divide) or not bias.is_constant:
        return False
    operand = node.inputs[1] if node.inputs[0] is layer.output else node.inputs[0]
    bias_data = bias.get_real_data()
    constants = _get_channel_constants(operand, len(bias_data))
    if constants is None or np.isfinite([layer.op.low, layer.op.high]).any():
        return False
    if isinstance(node.op, Add) and not bias_data.any() and operand.shape == bias.shape:
        layer.inputs[2] = operand  # Not recomputed, so that a quantized bias stays quantized.
        return True
    if isinstance(node.op, Multiply | Divide):
        if not weights.is_constant or weights.quantization or not constants.all():
            return False
        scaled_weights = node.op.compute(
            weights.get_real_data(), constants.reshape(-1, *[1] * (weights.rank - 1))
        )
        layer.inputs[1] = Value.from_array(weights.name, scaled_weights)
    layer.inputs[2] = Value.from_array(bias.name, node.op.compute(bias_data, constants))
    return True
