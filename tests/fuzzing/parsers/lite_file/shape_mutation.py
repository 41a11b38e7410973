"""Mutations that make dimensions depend on data, or move a graph's nodes into control flow."""

import dataclasses
import typing
from random import Random
from typing import Any

import numpy as np

from fuzzing.parsers.lite_file.graph_editing import iterate_graphs, reinfer_outputs
from lite.dtypes import BOOL, INT64
from lite.ir.control_flow import DefinedDim
from lite.ir.extent import UNBOUNDED, Dim, Extent, get_bounds, make_dynamic_dim, minimum
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.scopes import SymbolDefinitions
from lite.ir.value import Value
from lite.ops.control_flow import If, Loop
from lite.ops.dims import DefineDims
from lite.ops.elementwise import Convert
from lite.ops.movement import Concat, Slice


def _make_name(random: Random) -> str:
    return f"v{random.getrandbits(24)}"


def _make_symbol(random: Random, is_bounded: bool = True) -> Extent:
    low, high = random.choice([0, 0, 0, 1, 2]), random.choice([2, 70, UNBOUNDED, UNBOUNDED])
    is_bounded = is_bounded or random.random() < 0.1
    return make_dynamic_dim(_make_name(random), *((low, high) if is_bounded else ()))


def _add_input(graph: Graph, random: Random, dtype: Any, *shape: int) -> Value:
    graph.inputs.append(Value(_make_name(random), dtype, shape))
    return graph.inputs[-1]


def _define_symbol(graph: Graph, random: Random, node_index: int) -> Extent:
    """Insert a node at or before `node_index` that defines a symbol from a new input."""
    symbol, sizes = _make_symbol(random), _add_input(graph, random, INT64, 1)
    node = make_node(_make_name(random), DefineDims((symbol,)), [sizes])
    graph.nodes.insert(random.choice([0, node_index]), node)
    return symbol


def slice_operands_by_data(graph: Graph, random: Random) -> None:
    """Cut one size of a node's variable operands to a dimension from data, wherever it occurs."""
    node = random.choice([node for node in graph.nodes if node.inputs])
    operands = [value for value in dict.fromkeys(node.inputs) if value.data is None]
    old = random.choice([dim for value in operands for dim in value.shape])
    symbol = _define_symbol(graph, random, graph.nodes.index(node))
    new = random.choice([symbol, minimum(symbol, old), minimum(symbol, old), old - symbol])
    for value in (value for value in operands if old in value.shape):
        sizes = tuple(new if dim == old else dim for dim in value.shape)
        op = Slice((0,) * value.rank, sizes, (1,) * value.rank)
        slice_node = make_node(_make_name(random), op, [value])
        if value.quantization and value.quantization.axis is None:
            slice_node.outputs = [dataclasses.replace(value, shape=sizes)]
        graph.nodes.insert(graph.nodes.index(node), slice_node)
        node.inputs = [slice_node.output if x is value else x for x in node.inputs]
    reinfer_outputs(graph)


def define_attribute_by_data(graph: Graph, random: Random) -> None:
    """Make one dimension in a node's attributes depend on data."""
    node, name = random.choice(
        [
            (node, name)
            for node in graph.nodes
            for name, hint in typing.get_type_hints(type(node.op)).items()
            if hint in (Dim, tuple[Dim, ...])
        ]
    )
    symbol, item = _define_symbol(graph, random, graph.nodes.index(node)), getattr(node.op, name)
    dims = list(item) if isinstance(item, tuple) else [item]
    index = random.randrange(len(dims))
    old = dims[index]
    dims[index] = random.choice([symbol, old + symbol, old * symbol, old - symbol, old // symbol])
    node.op = node.op.replace(**{name: tuple(dims) if isinstance(item, tuple) else dims[0]})
    reinfer_outputs(graph)


def mutate_symbol_range(graph: Graph, random: Random) -> None:
    """Change the range of a symbol that a node defines, wherever it is a whole dimension."""
    graphs = list(iterate_graphs(graph))
    old = random.choice([d for x in graphs for n in x.nodes for d in n.op.list_defined_dims()])
    assert isinstance(old, Extent)
    assert old.symbol
    low = random.choice([get_bounds(old)[0], 0, 1, 3])
    new = make_dynamic_dim(old.symbol.name, low, random.choice([low, low + 1, 9, UNBOUNDED]))

    def replace_symbol(item: Any) -> Any:
        if isinstance(item, DefinedDim):
            return item._replace(dim=replace_symbol(item.dim))
        if isinstance(item, tuple):
            return tuple(map(replace_symbol, item))
        return new if isinstance(item, Extent) and item == old else item

    for subgraph in graphs:
        for value in subgraph.list_values():
            value.shape = replace_symbol(value.shape)
        for node in subgraph.nodes:
            attributes = node.op.get_attributes()
            node.op = node.op.replace(**{k: replace_symbol(x) for k, x in attributes.items()})
    reinfer_outputs(graph)


def _extract_body(graph: Graph) -> tuple[Graph, list[Value]]:
    """Return a subgraph with the nodes of `graph`, and the inputs to pass to it.

    The inputs and outputs of a subgraph must not be quantized, so conversions surround its nodes.
    """
    body = Graph([], [], [])
    graph.inputs, inner_inputs = [], graph.inputs
    for value in inner_inputs:
        graph.inputs.append(Value(value.name, value.real_dtype, value.shape))
        body.inputs.append(dataclasses.replace(graph.inputs[-1]))
        body.nodes.append(make_node(value.name, Convert(), body.inputs[-1:]))
        body.nodes[-1].outputs = [value]
    conversions = [make_node(value.name, Convert(), [value]) for value in graph.outputs]
    body.nodes += graph.nodes + conversions
    body.outputs = [node.output for node in conversions]
    return body, list(graph.inputs)


def wrap_in_branch(graph: Graph, random: Random) -> None:
    """Move the nodes of `graph` into one branch of an `If`. The other gives constants, or fails."""
    body, operands = _extract_body(graph)
    definitions, defined_dims = SymbolDefinitions(body), []
    other = Graph([dataclasses.replace(value) for value in body.inputs], [], [])
    for index, value in enumerate(body.outputs):
        shape = []
        for axis, dim in enumerate(value.shape):
            if isinstance(dim, Extent) or random.random() < 0.3:
                defined_dims.append(DefinedDim(index, axis, _make_symbol(random, is_bounded=False)))
            is_defined = defined_dims and defined_dims[-1][:2] == (index, axis)
            shape.append(random.choice([0, 1, 3]) if is_defined else dim)
        constant = Value.from_array("c", np.ones(shape, value.dtype))
        other.nodes.append(make_node(_make_name(random), Convert(), [constant]))
        other.outputs.append(other.nodes[-1].output)
    is_refused = random.random() < 0.1 and not definitions.node_indices
    op = If("it is invalid" if is_refused else other, body, tuple(defined_dims))
    op = op.replace(then=op.otherwise, otherwise=op.then) if random.random() < 0.7 else op
    graph.nodes = [make_node("if", op, [_add_input(graph, random, BOOL), *operands])]
    graph.outputs = graph.nodes[0].outputs


def wrap_in_loop(graph: Graph, random: Random) -> None:
    """Move the nodes of `graph` into a loop, which stacks or concatenates its first output."""
    body, operands = _extract_body(graph)
    result, condition = body.outputs[0], Value("condition", BOOL, ())
    body.nodes.append(make_node("condition", Convert(), [condition]))
    body.inputs[:0], body.outputs = [Value("i", INT64, ()), condition], [body.nodes[-1].output]
    graph.nodes, trip_count = [], _add_input(graph, random, INT64)
    if result.rank and random.random() < 0.7:
        size = _make_symbol(random, is_bounded=False)
        body.inputs.insert(2, Value("state", result.dtype, (size, *result.shape[1:])))
        body.nodes.append(make_node("append", Concat(0), [body.inputs[2], result]))
        body.outputs.append(body.nodes[-1].output)
        graph.inputs.append(Value("initial", result.dtype, (1, *result.shape[1:])))
        operands.insert(0, graph.inputs[-1])
        op = Loop(body, 1, defined_dims=(DefinedDim(0, 0, size),))
    else:
        body.outputs.append(result)
        op = Loop(body, 0, 2 if random.random() < 0.5 else _define_symbol(graph, random, 0))
        trip_count = random.choice([trip_count, *[Value.from_array("c", np.array(9))] * 3])
    is_running = Value.from_array("c", np.array(True))
    graph.nodes.append(make_node("loop", op, [trip_count, is_running, *operands]))
    graph.outputs = graph.nodes[-1].outputs
