"""Dividing a graph at its checkpoints, the tensors whose contents the framework provides."""

from collections.abc import Iterable
from typing import NamedTuple

from lite.ir.dim_sources import find_dim_sources
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value


class Segment(NamedTuple):
    """The `nodes` that compute `result` and its shape from the earlier checkpoints `inputs`."""

    result: Value
    nodes: list[Node]
    inputs: list[Value]


class Segmentation:
    """The segments of `graph`. Its inputs and outputs are checkpoints, as are `inner_values`."""

    def __init__(self, graph: Graph, inner_values: Iterable[Value]) -> None:
        self.checkpoints = {*graph.inputs, *inner_values, *graph.outputs}
        self.producers = {x: node for x, node in graph.find_producers().items() if not x.persistent}
        self._indices = {node: index for index, node in enumerate(graph.nodes)}
        self.operands = {
            node: [*node.inputs, *sources]
            for node, sources in find_dim_sources(graph, self.checkpoints).items()
        }
        """The inputs of each node, and the sources of its dimensions."""

    def find_segment(self, value: Value) -> Segment:
        """Return the segment of the checkpoint `value`, with its nodes in execution order."""
        nodes = {self.producers[value]}
        inputs: dict[Value, None] = {}
        pending = list(nodes)
        while pending:
            for operand in self.operands[pending.pop()]:
                producer = self.producers.get(operand)
                if operand in self.checkpoints:
                    inputs[operand] = None
                elif producer and producer not in nodes:
                    nodes.add(producer)
                    pending.append(producer)
        return Segment(value, sorted(nodes, key=self._indices.__getitem__), list(inputs))

    def find_expirations(self) -> dict[int, list[Value]]:
        """Map a node's index to the values that no later node or segment reads."""
        last_uses: dict[Value, int] = {}
        for node, index in reversed(self._indices.items()):
            intermediates = (x for x in node.outputs if x not in self.checkpoints)
            segment_end = max((last_uses.get(x, index) for x in intermediates), default=index)
            for value in self.operands[node]:
                last_uses[value] = max(last_uses.get(value, 0), segment_end)
        expirations: dict[int, list[Value]] = {}
        for value, index in last_uses.items():
            if value.data is None:
                expirations.setdefault(index, []).append(value)
        return expirations
