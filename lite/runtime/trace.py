"""Running a graph in NumPy while exposing every intermediate tensor."""

from collections.abc import Iterator, Sequence
from typing import Any

from lite.dtypes import Array
from lite.ir.graph import Graph
from lite.ir.guards import check_guards
from lite.ir.operator import Node
from lite.ir.scopes import SymbolDefinitions
from lite.ir.spec import make_specs
from lite.ir.value import Value
from lite.ir.verifier import verify_graph
from lite.partition import is_control_node
from lite.runtime.context import SessionContext
from lite.runtime.executors import KernelCache, call_kernel
from lite.runtime.input_checks import match_inputs
from lite.runtime.interpreter import run_node


class Tracer:
    """Runs `graph` node by node, and retains each tensor only until its last consumer."""

    def __init__(self, graph: Graph) -> None:
        self._guards = SymbolDefinitions(graph).group_guards(verify_graph(graph))
        self._graph, self._kernels = graph, KernelCache({})
        self._input_specs = make_specs(graph.inputs, graph.metadata, "inputs")
        self._last_consumers = {value: nodes[-1] for value, nodes in graph.find_consumers().items()}

    def trace_values(self, inputs: Sequence[Array]) -> Iterator[tuple[Value, Array]]:
        """Yield each of `inputs` and each computed tensor as stored, in execution order."""
        sizes = match_inputs(self._input_specs, inputs)
        live = dict(zip(self._graph.inputs, inputs, strict=True))
        yield from live.items()
        for index, node in enumerate(self._graph.nodes):
            arrays: list[Any] = [live.get(value, value.data) for value in node.inputs]
            results = self.run_node(node, arrays, sizes)
            check_guards(self._graph.inputs, self._guards[index], sizes)
            for value in node.inputs:
                if self._last_consumers[value] is node:
                    live.pop(value, None)
            for value, array in zip(node.outputs, results, strict=True):
                live[value] = array
                yield value, array

    def run_node(self, node: Node, arrays: list[Array], sizes: dict[str, int]) -> Sequence[Array]:
        """Return the stored outputs of `node` for `arrays`, and add its symbols to `sizes`."""
        if is_control_node(node):
            return run_node(node, arrays, sizes, SessionContext(lambda: self._graph.inputs, {}))
        return call_kernel(node, self._kernels.get_kernel(node, sizes), arrays)
