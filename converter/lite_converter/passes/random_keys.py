"""Deriving the key of each random tensor from the model's seed, its run count and its loops.

A frontend gives each random tensor a `RandomKey`, which subgraphs capture like any outer value.
"""

import dataclasses
from collections.abc import Set

from lite.dtypes import INT64
from lite.ir.control_flow import ControlFlow
from lite.ir.graph import Graph
from lite.ir.operator import Node, make_node
from lite.ir.random_state import make_random_state
from lite.ir.value import Value
from lite.ops.control_flow import Loop
from lite.ops.elementwise import Add, Convert
from lite.ops.movement import Slice
from lite.ops.random import Threefry
from lite_converter.building.builder import Builder
from lite_converter.building.random_numbers import RandomKey


def derive_random_keys(graph: Graph) -> Graph:
    """Return `graph` with nodes that compute each `RandomKey`, and that count the runs."""
    placeholders = [value for value in graph.list_values() if isinstance(value, RandomKey)]
    if not placeholders:
        return graph
    b, state = Builder([node.name for node in graph.nodes]), make_random_state()
    b.scope = "random"
    current = b.copy(state)
    seed, run_count = (b.reshape(b.add_op(Slice((i,), (1,), (1,)), current), ()) for i in (0, 1))
    run_key, keys = b.add_op(Threefry(), seed, run_count), dict[Value, Value]()
    for index, placeholder in enumerate(placeholders):
        # The streams of explicit seeds are negative, so that they differ from all others.
        stream = index if placeholder.seed is None else ~(placeholder.seed % 2**63)
        keys[placeholder] = b.add_op(Threefry(), run_key, b.add_constant(stream, INT64))
    advanced = b.add_op(Add(), current, b.add_constant([0, 1], INT64))
    _replace_inputs(graph, keys)
    _vary_keys_in_loops(b, graph, set(keys.values()))
    store = Node(b.make_unique_name(b.scope), Convert(), [advanced], [state])
    return dataclasses.replace(graph, nodes=[*b.nodes, *graph.nodes, store])


def _vary_keys_in_loops(b: Builder, graph: Graph, keys: Set[Value]) -> None:
    """Combine each of `keys` that a loop in `graph` captures with that loop's iteration index."""
    for node in graph.nodes:
        for subgraph in node.op.list_subgraphs() if isinstance(node.op, ControlFlow) else ():
            pairs = zip(node.inputs[::-1], subgraph.inputs[::-1], strict=False)
            inner_keys = [parameter for argument, parameter in pairs if argument in keys]
            if isinstance(node.op, Loop):
                iteration = subgraph.inputs[0]
                prologue = {
                    key: make_node(b.make_unique_name(b.scope), Threefry(), [key, iteration])
                    for key in inner_keys
                }
                inner_keys = [derivation.output for derivation in prologue.values()]
                _replace_inputs(subgraph, dict(zip(prologue, inner_keys, strict=True)))
                subgraph.nodes[:0] = prologue.values()
            _vary_keys_in_loops(b, subgraph, set(inner_keys))


def _replace_inputs(graph: Graph, replacements: dict[Value, Value]) -> None:
    for node in graph.nodes:
        node.inputs = [replacements.get(value, value) for value in node.inputs]
