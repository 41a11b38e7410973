"""The dependencies of nodes on the nodes that define their dimensions from data."""

from collections.abc import Iterable

from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.scopes import collect_symbols, iterate_node_dims, list_defined_symbols
from lite.ir.value import Value


def find_dim_sources(graph: Graph, known_values: Iterable[Value] = ()) -> dict[Node, list[Value]]:
    """Map each node of `graph` to the outputs of the nodes that define its dimensions.

    A dimension in the shape of one of `known_values` has no source after that value's node.
    """
    definers = {symbol: node for node in graph.nodes for symbol in list_defined_symbols(node.op)}
    known, sources = set(known_values), {}
    for node in graph.nodes:
        sources[node] = [
            value
            for symbol in sorted(collect_symbols(iterate_node_dims(node)) if definers else ())
            if definers.get(symbol, node) is not node
            for value in definers[symbol].outputs
        ]
        for symbol in collect_symbols(dim for x in node.outputs if x in known for dim in x.shape):
            definers.pop(symbol, None)
    return sources
