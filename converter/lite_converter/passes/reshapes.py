"""Sinking reshapes through elementwise nodes, so that those fuse with the preceding layer.

A 1-D convolution is lowered to a 2-D one between two reshapes. After this pass, the reshapes
between consecutive convolutions cancel.
"""

import dataclasses
from collections.abc import Mapping

from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import ElementwiseExpression
from lite.ops.movement import Reshape
from lite_converter.building.builder import Builder


def sink_reshapes(graph: Graph) -> Graph:
    """Return `graph` with channel-preserving reshapes moved after their elementwise consumers."""
    builder = Builder([node.name for node in graph.nodes])
    sources: dict[Value, Value] = {}
    for node in graph.nodes:
        builder.nodes += _sink_through_node(node, sources, builder) or [node]
        last_node = builder.nodes[-1]
        if isinstance(last_node.op, Reshape) and _is_spatial_reshape(
            last_node.inputs[0], last_node.output
        ):
            sources[last_node.output] = sources.get(last_node.inputs[0], last_node.inputs[0])
    return dataclasses.replace(graph, nodes=builder.nodes)


def _is_reshapable(value: Value) -> bool:
    is_per_axis = value.quantization and value.quantization.axis is not None
    return not (value.persistent or value.lod_level or is_per_axis)


def _is_spatial_reshape(source: Value, result: Value) -> bool:
    """Return whether reshaping `source` to `result` preserves the last axis and the encoding."""
    keeps_channels = source.rank > 0 and source.shape[-1:] == result.shape[-1:]
    return (
        keeps_channels
        and source.has_same_encoding(result)
        and _is_reshapable(source)
        and _is_reshapable(result)
    )


def _is_per_channel(value: Value) -> bool:
    return value.is_constant and _is_reshapable(value) and all(dim == 1 for dim in value.shape[:-1])


def _sink_through_node(node: Node, sources: Mapping[Value, Value], builder: Builder) -> list[Node]:
    """Return nodes that apply `node` before the reshape of its inputs, or an empty list.

    `sources` maps each reshape's output to its input. The sources of the inputs of `node` must have
    the same shape.
    """
    if not isinstance(node.op, ElementwiseExpression) or not _is_reshapable(result := node.output):
        return []
    full_inputs = [value for value in node.inputs if not _is_per_channel(value)]
    if any(value not in sources or value.shape != result.shape for value in full_inputs):
        return []
    shapes = {sources[value].shape for value in full_inputs}
    if len(shapes) != 1:
        return []
    inputs = [sources.get(value) or _flatten_constant(value) for value in node.inputs]
    unreshaped_output = dataclasses.replace(
        result, name=builder.make_unique_name(result.name), shape=shapes.pop()
    )
    reshape = Node(
        builder.make_unique_name(node.name), Reshape(result.shape), [unreshaped_output], [result]
    )
    return [Node(node.name, node.op, inputs, [unreshaped_output]), reshape]


def _flatten_constant(constant: Value) -> Value:
    assert constant.data is not None
    return Value.from_array(constant.name, constant.data.ravel(), constant.quantization)
