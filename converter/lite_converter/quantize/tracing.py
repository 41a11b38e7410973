"""Running a float graph in NumPy, and observing every node, including those in subgraphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lite.dtypes import Array
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import Extent, SymbolValues
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.runtime.trace import Tracer
from lite_converter.quantize.groups import has_layer

type NodeObserver = Callable[[Node, Sequence[Array], SymbolValues], None]
"""Receives a node that has run, its stored outputs, and the values of the symbols in scope."""


class NestedTracer(Tracer):
    """Calls `observe_node` for each execution of a node, at any depth at which there are layers."""

    def __init__(self, graph: Graph, observe_node: NodeObserver) -> None:
        super().__init__(graph)
        self._observe_node = observe_node

    def run_node(self, node: Node, arrays: list[Array], sizes: dict[str, int]) -> Sequence[Array]:
        # The runtime checks guards and limits, so the observed repetition needs no checks.
        results = super().run_node(node, arrays, sizes)
        if isinstance(node.op, ControlFlow) and has_layer(node):
            node.op.run_subgraphs(_ObservingRunner(self, results, sizes), arrays)
        self._observe_node(node, results, sizes)
        return results


class _ObservingRunner:
    """The `SubgraphRunner` that repeats a control-flow node whose outputs were `results`."""

    def __init__(self, tracer: Tracer, results: Sequence[Array], sizes: SymbolValues) -> None:
        self._tracer, self._results, self._sizes = tracer, results, sizes

    def run_subgraph(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        live: dict[Any, Any] = dict(zip(graph.inputs, inputs, strict=True))
        sizes = dict(self._sizes) | {
            dim.symbol.name: size
            for value, array in live.items()
            for dim, size in zip(value.shape, array.shape, strict=True)
            if isinstance(dim, Extent) and dim.symbol
        }
        for node in graph.nodes:
            arrays: list[Any] = [live.get(value, value.data) for value in node.inputs]
            results = self._tracer.run_node(node, arrays, sizes)
            live.update(zip(node.outputs, results, strict=True))
        return [live[value] for value in graph.outputs]

    def allocate_output(self, output_index: int) -> Array:
        return np.empty_like(self._results[output_index])
