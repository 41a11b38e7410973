"""Graph optimizations that preserve results. Each pass takes time linear in the node count."""

from lite.ir.control_flow import ControlFlow
from lite.ir.graph import Graph
from lite_converter.passes.dead_code import remove_dead_nodes
from lite_converter.passes.folding import fold_neighbors
from lite_converter.passes.layout import sink_transposes
from lite_converter.passes.random_keys import derive_random_keys
from lite_converter.passes.reshapes import sink_reshapes


def optimize_graph(graph: Graph, is_subgraph: bool = False) -> Graph:
    """Return `graph` after all passes, which mutate its nodes and values: do not reuse `graph`."""
    graph = derive_random_keys(remove_dead_nodes(graph))
    for node in graph.nodes:
        if isinstance(node.op, ControlFlow):
            node.op = node.op.map_subgraphs(
                lambda subgraph: optimize_graph(subgraph, is_subgraph=True)
            )
    graph = sink_reshapes(sink_transposes(remove_dead_nodes(graph)))
    graph = fold_neighbors(remove_dead_nodes(graph), can_quantize_inputs=not is_subgraph)
    return remove_dead_nodes(graph)
