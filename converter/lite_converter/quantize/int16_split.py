"""16-bit activations as two int8 tensors: a coarse value and its rounding residual.

A layer is linear, so it runs on both tensors with the same weights and adds the results. Unlike a
float layer, this produces identical bytes on every target.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from lite.dtypes import INT8
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Add, Clip, Subtract
from lite.ops.linear import Linear
from lite.ops.reduction import AveragePool, Reduce
from lite_converter.building.builder import Builder
from lite_converter.quantize.candidates import QuantizationCandidate, rename_last_node
from lite_converter.quantize.groups import create_builder, list_nested_nodes

# The scales of the two tensors, relative to the int8 scale. Two bits extend the range.
_COARSE_SCALE_FACTOR, _FINE_SCALE_FACTOR = 4.0, 1 / 63


def split_activations(
    graph: Graph, candidates: Sequence[QuantizationCandidate]
) -> list[QuantizationCandidate]:
    """Return `candidates` rewritten to use 16-bit activations. The tensors stay float32."""
    builder = create_builder(graph)
    consumers = Graph([], [], list_nested_nodes(graph)).find_consumers()
    split_candidates = []
    for candidate in candidates:
        replacements = {}
        for value, quantization in candidate.quantizations.items():
            builder.nodes, builder.scope = [], f"{value.name}:half"
            coarse = builder.requantize(
                value, INT8, _multiply_scale(quantization, _COARSE_SCALE_FACTOR)
            )
            symmetric = dataclasses.replace(
                quantization, zero_point=np.zeros_like(quantization.zero_point)
            )
            fine = builder.requantize(
                builder.add_op(Subtract(), value, coarse),
                INT8,
                _multiply_scale(symmetric, _FINE_SCALE_FACTOR),
            )
            shared_nodes = builder.nodes
            for node in consumers[value]:
                builder.nodes, builder.scope = list(shared_nodes), node.name
                if node in candidate.replacements:
                    _emit_split_layer(builder, candidate.replacements[node][0], coarse, fine)
                elif _is_linear_reduction(node):
                    builder.add_op(
                        Add(), builder.add_op(node.op, coarse), builder.add_op(node.op, fine)
                    )
                else:
                    continue
                replacements[node] = rename_last_node(builder.nodes, node)
        split_candidates.append(QuantizationCandidate(candidate.name, replacements))
    return split_candidates


def _multiply_scale(quantization: Quantization, factor: float) -> Quantization:
    return dataclasses.replace(quantization, scale=quantization.scale * np.float32(factor))


def _is_linear_reduction(node: Node) -> bool:
    is_sum = isinstance(node.op, Reduce) and node.op.kind in ("mean", "sum")
    return is_sum or isinstance(node.op, AveragePool)


def _emit_split_layer(builder: Builder, integer_layer: Node, coarse: Value, fine: Value) -> None:
    """Emit `integer_layer` on `coarse` and `fine`, then their sum, the bias and the clipping."""
    op, (_, weights, bias) = integer_layer.op, integer_layer.inputs
    assert isinstance(op, Linear) and weights.quantization
    unclipped = op.replace(low=-math.inf, high=math.inf)
    total, zero_bias = (
        builder.add_constant(bias.get_real_data()),
        builder.add_constant(np.zeros_like(bias.get_real_data())),
    )
    for component, factor in ((fine, _FINE_SCALE_FACTOR), (coarse, _COARSE_SCALE_FACTOR)):
        quantization = _multiply_scale(weights.quantization, factor if op.on_steps else 1)
        partial_sum = builder.add_op(
            unclipped, component, dataclasses.replace(weights, quantization=quantization), zero_bias
        )
        total = builder.add_op(Add(), partial_sum, total)
    if op != unclipped:
        builder.add_op(Clip(op.low, op.high), total)
