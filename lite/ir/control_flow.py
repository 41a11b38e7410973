"""The base class of the operators that own subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from lite.dtypes import Array
from lite.ir.extent import Dim
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator


class DefinedDim(NamedTuple):
    """The symbol `dim`, which is the size of `axis` in the output `output_index`."""

    output_index: int
    axis: int
    dim: Dim


class SubgraphRunner(Protocol):
    """What a control-flow operator needs from the runtime."""

    def run_subgraph(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        """Run `graph` on `inputs`, and return new arrays."""

    def allocate_output(self, output_index: int) -> Array:
        """Return memory for an output of the node, whose shape must already be known."""


class ControlFlow(Operator):
    """An operator whose attributes include subgraphs."""

    defined_dims: tuple[DefinedDim, ...]
    """The output axes whose sizes are known only after the subgraphs have run."""

    def list_subgraphs(self) -> list[Graph]:
        """Return the subgraphs in attribute order."""
        return [item for item in self.list_attribute_values() if isinstance(item, Graph)]

    def map_subgraphs(self, rewrite: Callable[[Graph], Graph]) -> ControlFlow:
        """Return a copy in which `rewrite` has been applied to each subgraph."""
        graphs = {name: x for name, x in self.get_attributes().items() if isinstance(x, Graph)}
        return self.replace(**{name: rewrite(graph) for name, graph in graphs.items()})

    def has_float_sum(self, node: Node) -> bool:
        inner_nodes = (inner for graph in self.list_subgraphs() for inner in graph.nodes)
        return any(inner.op.has_float_sum(inner) for inner in inner_nodes)

    def list_defined_dims(self) -> list[Dim]:
        return [entry.dim for entry in self.defined_dims]

    def run_subgraphs(self, runner: SubgraphRunner, inputs: Sequence[Array]) -> list[Array]:
        """Return the outputs for `inputs`, running each subgraph through `runner`."""
        raise NotImplementedError
