"""Replacing deferred layers with core operators on encoded weights."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from lite.dtypes import Array
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.block_dense import BlockGather
from lite.ops.elementwise import Convert
from lite.ops.linear import Dense
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.block_weights import BlockWeights
from lite_converter.frontends.common.deferred_weights import DeferredDense, DeferredGather, Matrix
from lite_converter.frontends.common.tensor_ops import build_split, slice_axis
from lite_converter.quantize.groups import create_builder

type Weights = Array | BlockWeights


def get_matrix(node: Node) -> Matrix:
    assert isinstance(node.op, DeferredDense | DeferredGather)
    return node.op.matrix


def list_deferred_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, DeferredDense | DeferredGather)]


def group_layers(graph: Graph) -> dict[Node, list[Node]]:
    """Map each deferred node to the nodes that can be merged with it, including itself.

    Those are the dense layers with the same input, unless another node also reads their matrix.
    """
    users: defaultdict[Matrix, list[Node]] = defaultdict(list)
    groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in list_deferred_nodes(graph):
        users[get_matrix(node)].append(node)
    for node in list_deferred_nodes(graph):
        can_merge = isinstance(node.op, DeferredDense) and len(users[get_matrix(node)]) == 1
        groups[node.inputs[0] if can_merge else node].append(node)
    return {node: group for group in groups.values() for node in group}


def replace_deferred_nodes(
    graph: Graph, encode: Callable[[Matrix], Weights], quantizes_input: bool
) -> Graph:
    """Return `graph` with core operators on the weights from `encode`, called once per matrix."""
    b, groups = create_builder(graph), group_layers(graph)
    rewriter = _LayerRewriter(b, encode, quantizes_input)
    results: dict[Value, Value] = {}
    for node in graph.nodes:
        if node not in groups:
            b.nodes.append(node)
            continue
        if node.output not in results:
            b.scope = node.name
            results |= rewriter.emit_group(groups[node], node.inputs[0])
        b.nodes.append(Node(node.name, Convert(), [results[node.output]], node.outputs))
    return dataclasses.replace(graph, nodes=b.nodes)


class _LayerRewriter:
    """Emits layers to `b`. All readers of a matrix share its constants."""

    def __init__(
        self, b: Builder, encode: Callable[[Matrix], Weights], quantizes_input: bool
    ) -> None:
        self._builder, self._encode, self._quantizes_input = b, encode, quantizes_input
        self._operands: dict[Matrix, Value | BlockWeights] = {}

    def emit_group(self, nodes: Sequence[Node], x: Value) -> dict[Value, Value]:
        """Emit `nodes` on the input `x`, and return the replacement of each one's output."""
        if len(nodes) == 1:
            matrix = get_matrix(nodes[0])
            if matrix not in self._operands:
                self._operands[matrix] = self._concatenate_weights([self._encode(matrix)])
            if isinstance(nodes[0].op, DeferredGather):
                return {nodes[0].output: self._emit_lookup(self._operands[matrix], x)}
            return self._emit_dense(nodes, self._operands[matrix], x)
        parts: defaultdict[Hashable, dict[Node, Weights]] = defaultdict(dict)
        for node in nodes:
            weights = self._encode(get_matrix(node))
            parts[weights.get_format() if isinstance(weights, BlockWeights) else None][node] = (
                weights
            )
        results: dict[Value, Value] = {}
        for part in parts.values():
            results |= self._emit_dense([*part], self._concatenate_weights([*part.values()]), x)
        return results

    def _concatenate_weights(self, parts: Sequence[Weights]) -> Value | BlockWeights:
        if blocks := [part for part in parts if isinstance(part, BlockWeights)]:
            return BlockWeights.from_row_ranges(blocks)
        arrays = [*map(np.asarray, parts)]
        return self._builder.add_constant(np.concatenate(arrays) if len(arrays) > 1 else arrays[0])

    def _emit_lookup(self, table: Value | BlockWeights, indices: Value) -> Value:
        b = self._builder
        if isinstance(table, Value):
            return b.add_op(Gather(wraps=False), table, indices)
        rows = b.add_op(BlockGather(table.bits), indices, *table.operands)
        return slice_axis(b, rows, rows.rank - 1, 0, table.depth)

    def _emit_dense(
        self, nodes: Sequence[Node], weights: Value | BlockWeights, x: Value
    ) -> dict[Value, Value]:
        b = self._builder
        bias = b.add_constant(np.concatenate([node.inputs[1].get_real_data() for node in nodes]))
        if isinstance(weights, Value):
            result = b.add_op(Dense(), x, weights, bias)
        else:
            result = weights.build_matmul(b, x, bias, self._quantizes_input)
        results = build_split(b, result, x.rank - 1, [node.output.shape[-1] for node in nodes])
        return {node.output: value for node, value in zip(nodes, results, strict=True)}
