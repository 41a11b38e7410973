"""Dead code elimination."""

import dataclasses

from lite.ir.extent import Symbol
from lite.ir.graph import Graph
from lite.ir.scopes import (
    SymbolDefinitions,
    collect_symbols,
    iterate_node_dims,
    list_defined_symbols,
)


def remove_dead_nodes(graph: Graph) -> Graph:
    """Return `graph` without the nodes on which no output or persistent value depends.

    A node also depends on the nodes that define its dimensions.
    """
    live_values, live_nodes = set(graph.outputs), []
    live_symbols: set[Symbol] = set()
    has_definitions = bool(SymbolDefinitions(graph).node_indices)
    for node in reversed(graph.nodes):
        has_live_output = any(value in live_values or value.persistent for value in node.outputs)
        if has_live_output or not live_symbols.isdisjoint(list_defined_symbols(node.op)):
            live_values.update(node.inputs)
            live_symbols |= collect_symbols(iterate_node_dims(node) if has_definitions else ())
            live_nodes.append(node)
    return dataclasses.replace(graph, nodes=live_nodes[::-1])
