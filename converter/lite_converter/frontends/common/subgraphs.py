"""Closure conversion for subgraphs, whose nodes capture outer values, and building an `If`."""

from collections.abc import Sequence
from typing import NamedTuple

from lite.dtypes import FLOAT32
from lite.errors import UnsupportedError
from lite.ir.control_flow import DefinedDim
from lite.ir.extent import Dim, get_bounds
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.ops.control_flow import If
from lite.ops.elementwise import Reinterpret
from lite_converter.building.builder import Builder, check_length


class OpenSubgraph(NamedTuple):
    """The nodes of a nested builder, before the values that they capture become inputs."""

    builder: Builder
    inputs: Sequence[Value]
    outputs: Sequence[Value]


def remove_quantization(b: Builder, value: Value) -> Value:
    """Return `value` dequantized, since the inputs and outputs of a subgraph are unquantized."""
    return b.requantize(value, value.real_dtype, None)


def close_subgraphs(
    b: Builder, subgraphs: Sequence[OpenSubgraph]
) -> tuple[list[Graph], list[Value]]:
    """Return the graphs of `subgraphs`, and the captured values appended to the inputs of each.

    A quantized value is passed as plain integers, and the subgraph's prologue restores its
    quantization.
    """
    graphs = [
        inner.build_graph(
            inputs,
            [
                (inner.make_unique_name(b.scope), remove_quantization(inner, value))
                for value in outputs
            ],
        )
        for inner, inputs, outputs in subgraphs
    ]
    captured = list(
        dict.fromkeys(value for graph in graphs for value in _list_captured_values(graph))
    )
    for graph in graphs:
        prologue, parameters = b.create_nested(), {}
        for value in captured:
            parameters[value] = Value(b.make_unique_name(value.name), value.dtype, value.shape)
            graph.inputs.append(parameters[value])
            if value.quantization:
                parameters[value] = prologue.add_node(
                    Reinterpret(FLOAT32), parameters[value], like=value
                ).output
        for node in graph.nodes:
            node.inputs = [parameters.get(value, value) for value in node.inputs]
        graph.nodes[:0] = prologue.nodes
    return graphs, [b.add_op(Reinterpret(x.dtype), x) if x.quantization else x for x in captured]


def add_if(b: Builder, condition: Value, branches: Sequence[OpenSubgraph | str]) -> list[Value]:
    """Add an `If` on the scalar `condition`, and return its outputs.

    Each of the two `branches` is a subgraph, or the reason why it cannot run. An axis on which the
    results differ, or whose size a branch defines, gets a symbol.
    """
    subgraphs = [branch for branch in branches if isinstance(branch, OpenSubgraph)]
    defined_dims, shapes = [], []
    symbols: dict[tuple[Dim, Dim], Dim] = {}
    check_length(
        "the second branch's output list", subgraphs[-1].outputs, len(subgraphs[0].outputs)
    )
    pairs = zip(subgraphs[0].outputs, subgraphs[-1].outputs, strict=True)
    for index, (first, second) in enumerate(pairs):
        if first.rank != second.rank:
            raise UnsupportedError(
                f"the branches must return equal ranks, got {first} and {second} for output {index}"
            )
        shape = list(first.shape)
        for axis, dims in enumerate(zip(first.shape, second.shape, strict=True)):
            if dims[0] != dims[1] or subgraphs[0].builder.symbols.is_local(dims[0]):
                lows, highs = zip(*map(get_bounds, dims), strict=True)
                symbol = b.create_symbol(max(min(lows), 0), max(highs))
                defined_dims.append(DefinedDim(index, axis, symbol))
                # Axes that are equal within each branch share the first one's symbol.
                shape[axis] = symbols.setdefault(dims, symbol)
        shapes.append(shape)
    graphs, captured = close_subgraphs(b, subgraphs)
    then, otherwise = (graphs.pop(0) if isinstance(x, OpenSubgraph) else x for x in branches)
    node = b.add_node(If(then, otherwise, tuple(defined_dims)), condition, *captured)
    return [b.reshape(value, shape) for value, shape in zip(node.outputs, shapes, strict=True)]


def make_placeholder(b: Builder, template: Value) -> Value:
    """Return a subgraph input with the real type and the shape of `template`."""
    return Value(b.make_unique_name(template.name), template.real_dtype, template.shape)


def _list_captured_values(graph: Graph) -> list[Value]:
    """Return the non-constant values that `graph` uses but does not define."""
    local_values = {*graph.inputs, *graph.find_producers()}
    return [
        value
        for value in graph.list_values()
        if value not in local_values and not value.is_constant
    ]
