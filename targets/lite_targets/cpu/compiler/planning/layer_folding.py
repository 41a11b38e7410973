"""Moving float32 1x1 layers ahead of the linear nodes that enlarge their inputs.

A 1x1 layer commutes with upsampling, distributes over a concatenation of channels, and composes
with a preceding layer that has no activation. In a feature pyramid, each level is then multiplied
at its own resolution. It is done here so that the quantizer still sees the model's layers.
"""

import dataclasses
import functools
import math
from itertools import accumulate, pairwise

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.extent import Extent, Shape, product
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator, make_node
from lite.ir.value import Value
from lite.ops.elementwise import Add, Clip
from lite.ops.linear import Conv, Dense, Linear
from lite.ops.movement import Concat, Reshape
from lite.ops.resize import Resize
from lite_targets.cpu.compiler.planning.merged_nodes import MergedNode, list_source_names
from lite_targets.cpu.compiler.planning.views import estimate_dim

_MAX_DEPTH = 8  # The number of producers that one layer is moved across.
# Resizing and adding one element costs about as much as this many multiply-accumulates.
_RESIZE_MACS = 16
_MAX_COMPOSED_COST_RATIO = 0.75


def fold_layers(graph: Graph) -> Graph:
    """Return `graph` with each 1x1 layer moved as far as that saves multiplications."""
    consumers, replacements = graph.find_sole_consumers(), dict[Node, list[Node]]()
    producers = {x.output: x for x in graph.nodes if _is_foldable(x) and x.output in consumers}
    for node in reversed(graph.nodes):
        if isinstance(node.op, Linear) and node not in replacements and _is_foldable(node):
            folding = _Folding(producers, node)
            if folding.is_profitable(node.inputs[0], _MAX_DEPTH):
                added = folding.rewrite_layer()
                replacements |= {removed: [] for removed in folding.removed} | {node: added}
    nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]
    return dataclasses.replace(graph, nodes=nodes)


def _is_foldable(node: Node) -> bool:
    """Return whether `node` is a 1x1 layer, a resize, or a move of whole pixels or channels."""
    op = node.op
    if not isinstance(op, Linear | Resize | Concat | Reshape) or not all(
        x.dtype == FLOAT32
        and x.rank > 0
        and not (isinstance(x.shape[-1], Extent) or x.shape[-1] == 0)
        and not (x.persistent or x.lod_level)
        for x in (*node.inputs, node.output)
    ):
        return False
    source, output = node.inputs[0], node.output
    if isinstance(op, Linear):
        weights, bias = node.inputs[1:]
        is_pointwise = not isinstance(op, Conv) or (
            weights.shape[1:] == (1, 1, source.shape[-1])
            and op.strides == (1, 1)
            and not any(op.pads)
        )
        return is_pointwise and weights.is_constant and bias.is_constant
    if isinstance(op, Concat):
        return op.axis == output.rank - 1 and len(set(node.inputs)) == len(node.inputs)
    return source.shape[-1] == output.shape[-1]


def _has_limits(op: Linear) -> bool:
    return (op.low, op.high) != (-math.inf, math.inf)


def _get_parameters(layer: Node) -> tuple[Array, Array]:
    """Return the `[output, input]` weights and the bias of `layer`, in float64."""
    weights, bias = (x.get_real_data().astype(np.float64) for x in layer.inputs[1:])
    return weights.reshape(len(weights), -1), bias


class _Folding:
    """The rewrite of `layer`. `producers` has the foldable nodes whose output has one consumer."""

    def __init__(self, producers: dict[Value, Node], layer: Node) -> None:
        self._producers, self._layer = producers, layer
        self._channels = estimate_dim(layer.output.shape[-1])
        self._added: list[Node] = []
        self.removed = [layer]

    def is_profitable(self, x: Value, depth: int) -> bool:
        """Return whether moving the layer across up to `depth` producers of `x` saves work."""
        node = self._producers.get(x)
        if node is None or depth == 0:
            return False
        source, channels = node.inputs[0], estimate_dim(x.shape[-1])
        if isinstance(node.op, Linear):
            source_channels = estimate_dim(source.shape[-1])
            cost = channels * (source_channels + self._channels)
            is_cheaper = source_channels * self._channels <= _MAX_COMPOSED_COST_RATIO * cost
            return is_cheaper and not _has_limits(node.op)
        if isinstance(node.op, Resize):
            before, after = (estimate_dim(product(v.shape[1:3])) for v in (source, x))
            return (after - before) * channels > _RESIZE_MACS * after
        return any(self._is_part_profitable(node, part, depth - 1) for part in node.inputs)

    def _is_part_profitable(self, node: Node, part: Value, depth: int) -> bool:
        """Like `is_profitable`, but a part of a concatenation must also pay for an addition."""
        is_narrow = isinstance(node.op, Concat) and estimate_dim(part.shape[-1]) < 2 * _RESIZE_MACS
        return not is_narrow and self.is_profitable(part, depth)

    def rewrite_layer(self) -> list[Node]:
        """Return the nodes that replace those in `removed`."""
        layer, op = self._layer, self._layer.op
        assert isinstance(op, Linear)
        with np.errstate(all="ignore"):
            result = self._multiply_pixels(
                layer.inputs[0], *_get_parameters(layer), layer.output.shape[:-1], _MAX_DEPTH
            )
        if _has_limits(op):
            self._add_op(Clip(op.low, op.high), result)
        *others, last = self._added
        names = tuple(list_source_names(self.removed[::-1]))
        return [
            *(MergedNode("", x.op, x.inputs, x.outputs) for x in others),
            MergedNode(layer.name, last.op, last.inputs, layer.outputs, source_names=names),
        ]

    def _add_op(self, op: Operator, *inputs: Value) -> Value:
        self._added.append(make_node("", op, inputs))
        return self._added[-1].output

    def _reshape_pixels(self, x: Value, pixel_shape: Shape) -> Value:
        shape = (*pixel_shape, x.shape[-1])
        return x if x.shape == shape else self._add_op(Reshape(shape), x)

    def _multiply_pixels(
        self, x: Value, weights: Array, bias: Array, pixel_shape: Shape, depth: int
    ) -> Value:
        """Return `x @ weights.T + bias`, with `pixel_shape` as its leading dimensions."""
        if not self.is_profitable(x, depth):
            constants = (Value.from_array("", data.astype(FLOAT32)) for data in (weights, bias))
            return self._add_op(Dense(), self._reshape_pixels(x, pixel_shape), *constants)
        self.removed.append(node := self._producers[x])
        source = node.inputs[0]
        if isinstance(node.op, Concat):
            return self._multiply_parts(node, weights, bias, pixel_shape, depth - 1)
        if isinstance(node.op, Resize):
            small = self._multiply_pixels(source, weights, bias, source.shape[:-1], depth - 1)
            return self._reshape_pixels(self._add_op(node.op, small), pixel_shape)
        if isinstance(node.op, Linear):
            inner_weights, inner_bias = _get_parameters(node)
            weights, bias = weights @ inner_weights, weights @ inner_bias + bias
        return self._multiply_pixels(source, weights, bias, pixel_shape, depth - 1)

    def _multiply_parts(
        self, concat: Node, weights: Array, bias: Array, pixel_shape: Shape, depth: int
    ) -> Value:
        """Like `_multiply_pixels`, as a sum over the inputs of `concat`.

        The parts that gain nothing stay concatenated. Their layer is the first node, so that the
        last addition and any activation are fused with it.
        """
        bounds = accumulate((estimate_dim(x.shape[-1]) for x in concat.inputs), initial=0)
        columns = {
            part: weights[:, start:end]
            for part, (start, end) in zip(concat.inputs, pairwise(bounds), strict=True)
        }
        moved = [part for part in columns if self._is_part_profitable(concat, part, depth)]
        operands = [(part, columns.pop(part), depth) for part in reversed(moved)]
        if columns:
            joined = self._add_op(concat.op, *columns) if len(columns) > 1 else next(iter(columns))
            operands.insert(0, (joined, np.hstack([*columns.values()]), 0))
        biases = [bias] + [np.zeros_like(bias)] * (len(operands) - 1)
        terms = [
            self._multiply_pixels(part, part_weights, part_bias, pixel_shape, part_depth)
            for (part, part_weights, part_depth), part_bias in zip(operands, biases, strict=True)
        ]
        return functools.reduce(functools.partial(self._add_op, Add()), reversed(terms))
