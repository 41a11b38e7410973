"""The modes that require no calibration: weight-only and dynamic quantization."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT8, Array
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Add, Clip, Divide, Maximum, Multiply, Negate
from lite.ops.linear import Dense, Linear
from lite.ops.reduction import Reduce
from lite.ops.weight_only import DequantizeWeights, WeightOnlyLayer
from lite_converter.building.builder import Builder
from lite_converter.quantize.blocks.dense_layers import BlockLayerRewriter, has_float_block_input
from lite_converter.quantize.candidates import (
    QuantizationCandidate,
    QuantizationPlan,
    rename_last_node,
)
from lite_converter.quantize.groups import create_builder, is_layer, is_lookup, list_nested_nodes
from lite_converter.quantize.weight_encoding import encode_float16, encode_int4, encode_int8

type Encoder = Callable[[Array], tuple[Array, Array]]

ENCODERS: dict[str, Encoder] = {
    "dynamic": encode_int8,
    "int4": encode_int8,  # For the layers that are not dense.
    "weights-int8": encode_int8,
    "weights-int4": encode_int4,
    "fp16": encode_float16,
}
_INT8_WEIGHT_FRACTION = 0.05
_MIN_ROW_MAGNITUDE = 1e-30


def plan_weights(graph: Graph, mode: str) -> QuantizationPlan:
    """Return the plan for `graph` in `mode`, which is a key of `ENCODERS`."""
    min_int4_size = _find_min_int4_size(graph)

    def encode(weights: Array) -> tuple[Array, Array]:
        is_too_small = mode == "weights-int4" and weights.size < min_int4_size
        return encode_int8(weights) if is_too_small else ENCODERS[mode](weights)

    builder = create_builder(graph)
    rewriter = _LayerRewriter(builder, encode)
    dense_rewrites = {
        "dynamic": rewriter.emit_dynamic_layer,
        "int4": BlockLayerRewriter(builder, min_int4_size).emit_layer,
    }
    limit = float(np.finfo(FLOAT16 if mode == "fp16" else FLOAT32).max)
    candidates, skip_reasons = [], {}
    for node in list_nested_nodes(graph):
        if mode in dense_rewrites and has_float_block_input(node):
            replacement = dataclasses.replace(node, op=node.op.replace(quantizes_input=True))
            candidates.append(QuantizationCandidate(node.name, {node: [replacement]}))
            continue
        if is_lookup(node):
            weights, rewrite = node.inputs[0], rewriter.emit_lookup
        elif is_layer(node) and node.inputs[1].shape[-1] != 1:  # Skip small depthwise filters.
            is_integer = mode in dense_rewrites and isinstance(node.op, Dense)
            weights = node.inputs[1]
            rewrite = dense_rewrites[mode] if is_integer else rewriter.emit_weight_only_layer
        else:
            continue
        real_weights = weights.get_real_data()
        if -limit <= real_weights.min() and real_weights.max() <= limit:
            candidates.append(
                QuantizationCandidate(node.name, {node: rewriter.build_replacement(node, rewrite)})
            )
        else:
            skip_reasons[node] = f"its weights are beyond the range of {mode}"
    return QuantizationPlan(graph, candidates, skip_reasons)


def _find_min_int4_size(graph: Graph) -> int:
    """Return the size below which the weight tensors of `graph` keep 8 bits in a 4-bit mode.

    Those lose the most accuracy with 4 bits, and save the least space.
    """
    values = {value for node in list_nested_nodes(graph) for value in node.inputs}
    sizes = np.sort([value.data.size for value in values if value.data is not None])
    return min(sizes[sizes.cumsum() > _INT8_WEIGHT_FRACTION * sizes.sum()], default=0)


class _LayerRewriter:
    """Builds the replacement nodes for layers in `builder`, with weights from `encode`."""

    def __init__(self, builder: Builder, encode: Encoder) -> None:
        self._builder, self._encode = builder, encode
        self._quantized_inputs: dict[Value, tuple[list[Node], Value, Value]] = {}

    def build_replacement(self, node: Node, rewrite: Callable[[Node], object]) -> list[Node]:
        """Return the nodes that `rewrite` emits for `node`."""
        self._builder.nodes, self._builder.scope = [], node.name
        rewrite(node)
        return rename_last_node(self._builder.nodes, node)

    def _encode_weights(self, weights: Value) -> list[Value]:
        return [Value.from_array(weights.name, x) for x in self._encode(weights.get_real_data())]

    def emit_lookup(self, node: Node) -> Value:
        """Emit a lookup that gathers quantized rows and their scales, then dequantizes them."""
        table, indices = node.inputs
        return self._builder.add_op(
            DequantizeWeights(),
            *(self._builder.add_op(node.op, x, indices) for x in self._encode_weights(table)),
        )

    def emit_weight_only_layer(self, node: Node) -> Value:
        x, weights, bias = node.inputs
        attributes = node.op.get_attributes()
        del attributes["on_steps"]
        return self._builder.add_op(
            WeightOnlyLayer(**attributes), x, *self._encode_weights(weights), bias
        )

    def emit_dynamic_layer(self, node: Node) -> Value:
        """Emit an integer layer whose input rows are each scaled to the int8 range at run time."""
        builder, op, (x, weights, bias) = self._builder, node.op, node.inputs
        assert isinstance(op, Linear)
        if x not in self._quantized_inputs:
            high, low = (builder.add_op(Reduce(kind, (x.rank - 1,)), x) for kind in ("max", "min"))
            max_abs = builder.add_op(
                Maximum(),
                builder.add_op(Maximum(), high, builder.add_op(Negate(), low)),
                builder.add_constant(_MIN_ROW_MAGNITUDE, FLOAT32),
            )
            gain = builder.add_op(Divide(), builder.add_constant(1, FLOAT32), max_abs)
            like = Value("", INT8, x.shape, Quantization.from_scale(1 / 127))
            rows = builder.add_node(Multiply(), x, gain, like=like).output
            self._quantized_inputs[x] = builder.nodes, rows, max_abs
        shared_nodes, rows, max_abs = self._quantized_inputs[x]
        builder.nodes = list(shared_nodes)
        quantized, scales = self._encode(weights.get_real_data())
        int8_weights = Value.from_array(
            weights.name, quantized, Quantization.from_scale(scales, 0, 0)
        )
        product = builder.add_op(
            Dense(), rows, int8_weights, builder.add_constant(np.zeros(len(quantized)), FLOAT32)
        )
        result = builder.add_op(Add(), builder.add_op(Multiply(), product, max_abs), bias)
        is_unclipped = (op.low, op.high) == (-math.inf, math.inf)
        return result if is_unclipped else builder.add_op(Clip(op.low, op.high), result)
