"""Finding the tensors that can be quantized, and grouping those that share one quantization."""

import dataclasses
from dataclasses import dataclass

from lite.dtypes import FLOAT32
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import get_bounds
from lite.ir.fusion import find_fusion_groups
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ir.verifier import list_graphs
from lite.ops.elementwise import Elementwise, Erf
from lite.ops.linear import Linear, MatMul
from lite.ops.movement import Concat, DataMovement, Gather, Pad, Reshape
from lite.ops.reduction import MaxPool, Pool, Reduce, Softmax
from lite_converter.building.builder import Builder

_MIN_TABLE_ELEMENTS = 4096
# With fewer rows, columns or terms, rounding the operands costs more than integer products save.
_MIN_PRODUCT_SIZE = 16


@dataclass(frozen=True, eq=False)
class QuantizationGroup:
    """Tensors connected by data movement, and the layers that consume them.

    The tensors share one quantization, so a group is quantized or excluded as a whole.
    """

    values: tuple[Value, ...]
    layers: tuple[Node, ...]
    is_per_channel: bool


def is_layer(node: Node) -> bool:
    """Return whether `node` is a float convolution or dense layer with constant weights."""
    if not isinstance(node.op, Linear):
        return False
    x, weights, bias = node.inputs
    is_float = x.real_dtype == weights.real_dtype == FLOAT32 and weights.size != 0
    return is_float and x.data is None and weights.is_constant and bias.is_constant


def is_lookup(node: Node) -> bool:
    """Return whether `node` gathers rows of a large constant float table, such as embeddings."""
    if not (isinstance(node.op, Gather) and node.op.axis == 0):
        return False
    table = node.inputs[0]
    is_table = table.is_constant and table.rank == 2 and table.dtype == FLOAT32
    return is_table and table.get_real_data().size >= _MIN_TABLE_ELEMENTS


def has_layer(node: Node) -> bool:
    """Return whether `node` is a layer or a lookup, or has one in a subgraph."""
    if isinstance(node.op, ControlFlow):
        return any(has_layer(x) for graph in node.op.list_subgraphs() for x in graph.nodes)
    return is_layer(node) or is_lookup(node)


def list_nested_nodes(graph: Graph) -> list[Node]:
    """Return the nodes of `graph` and of all its subgraphs."""
    return [node for subgraph in list_graphs(graph) for node in subgraph.nodes]


def create_builder(graph: Graph) -> Builder:
    """Return a builder whose names differ from those of the inputs and all nodes of `graph`."""
    node_names = [node.name for node in list_nested_nodes(graph)]
    return Builder([*node_names, *(value.name for value in graph.inputs)])


def isolate_layer_inputs(graph: Graph, parent: Builder | None = None) -> Graph:
    """Return `graph` with a quantizable copy of each boundary tensor that a layer consumes.

    Subgraphs are rewritten too, with unique names from the builder `parent`.
    """
    builder = parent.create_nested() if parent else create_builder(graph)
    boundary_values, copies = _find_boundary_values(graph), {}
    for node in graph.nodes:
        if isinstance(node.op, ControlFlow):
            op = node.op.map_subgraphs(lambda subgraph: isolate_layer_inputs(subgraph, builder))
            node = dataclasses.replace(node, op=op)
        elif is_layer(node) and (source := node.inputs[0]) in boundary_values:
            if source not in copies:
                builder.scope = f"{source.name}:quantize"
                copies[source] = builder.copy(source)
            node = dataclasses.replace(node, inputs=[copies[source], *node.inputs[1:]])
        builder.nodes.append(node)
    return dataclasses.replace(graph, nodes=builder.nodes)


def _find_boundary_values(graph: Graph) -> set[Value]:
    """Return the inputs and outputs of `graph` and of its control flow, which must stay float."""
    control_nodes = [node for node in graph.nodes if isinstance(node.op, ControlFlow)]
    operands = (value for node in control_nodes for value in (*node.inputs, *node.outputs))
    return {*graph.inputs, *graph.outputs, *operands}


def find_groups(graph: Graph) -> list[QuantizationGroup]:
    """Return the groups of `graph` and its subgraphs that a layer consumes or are profitable."""
    return [group for subgraph in list_graphs(graph) for group in _find_local_groups(subgraph)]


def _find_local_groups(graph: Graph) -> list[QuantizationGroup]:
    consumers, producers, sole_consumers = (
        graph.find_consumers(),
        graph.find_producers(),
        graph.find_sole_consumers(),
    )
    members = {value: [value] for value in _list_quantizable_values(graph)}
    for node in graph.nodes:
        if isinstance(node.op, DataMovement | MaxPool) and node.output in members:
            for source in node.inputs:
                # An operand that is quantized like its concatenation can be written in place.
                can_merge = not isinstance(node.op, Concat) or source in sole_consumers
                if can_merge and source in members and members[source] is not members[node.output]:
                    merged = members[source] + members[node.output]
                    members.update(dict.fromkeys(merged, merged))
    groups = []
    for values in (values for first, values in members.items() if values[0] is first):
        uses = [(value, node) for value in values for node in consumers[value]]
        layers = tuple(node for _, node in uses if is_layer(node))
        if layers or all(_is_int8_profitable(*use) for use in uses):
            is_per_channel = all(_has_per_channel_kernel(*use) for use in uses) and not any(
                _is_per_tensor_only(producers[value]) for value in values
            )
            groups.append(QuantizationGroup(tuple(values), layers, is_per_channel))
    return groups


def find_layer_ancestors(graph: Graph) -> set[Value]:
    """Return the tensors that a layer reads, directly or through other nodes."""
    ancestors: set[Value] = set()
    for node in reversed(graph.nodes):
        has_inner_layer = isinstance(node.op, ControlFlow) and has_layer(node)
        if is_layer(node) or has_inner_layer or ancestors.intersection(node.outputs):
            ancestors.update(node.inputs)
    return ancestors


def find_large_products(graph: Graph) -> list[Node]:
    """Return the float matrix products that precede a layer and are faster in integers."""
    ancestors = set().union(*map(find_layer_ancestors, list_graphs(graph)))
    return [
        node
        for node in list_nested_nodes(graph)
        if isinstance(node.op, MatMul) and node.output.dtype == FLOAT32 and node.output in ancestors
        for dims in [(node.inputs[0].shape[-1], *node.output.shape[-2:])]
        if all(get_bounds(dim)[1] >= _MIN_PRODUCT_SIZE for dim in dims)
    ]


def find_fused_error_functions(graph: Graph) -> dict[Value, list[Node]]:
    """Map the result of each fusion group to its `erf` nodes, other than its first node."""
    return {
        fusion_group[-1].output: [node for node in fusion_group[1:] if isinstance(node.op, Erf)]
        for subgraph in list_graphs(graph)
        for fusion_group in _find_fusion_groups(subgraph)
    }


def _find_fusion_groups(graph: Graph) -> list[list[Node]]:
    return find_fusion_groups(graph, lambda node: not isinstance(node.op, DataMovement | Pad))


def _list_quantizable_values(graph: Graph) -> list[Value]:
    """Return the float outputs of fusion groups on which a layer depends.

    Values inside a fusion group stay in registers. Values after the last layers are excluded
    because they often combine very different ranges, such as boxes and scores.
    """
    layer_ancestors = find_layer_ancestors(graph)
    boundary_values, consumers = _find_boundary_values(graph), graph.find_consumers()
    return [
        value
        for fusion_group in _find_fusion_groups(graph)
        for value in fusion_group[-1].outputs
        if value in layer_ancestors and value.dtype == FLOAT32 and value.data is None
        if value not in boundary_values and consumers[value]
    ]


def _is_int8_profitable(value: Value, consumer: Node) -> bool:
    """Return whether `consumer` uses `value` as a feature map, not a gate or attention scores."""
    is_broadcast = isinstance(consumer.op, Elementwise) and value.shape != consumer.output.shape
    return value.rank == 4 and not is_broadcast and not isinstance(consumer.op, MatMul | Softmax)


def _has_per_channel_kernel(value: Value, consumer: Node) -> bool:
    """Return whether `consumer` has a native kernel for scales along the last axis of `value`."""
    op = consumer.op
    if not (value.rank and isinstance(value.shape[-1], int)):
        return False
    if isinstance(op, Reshape):
        return consumer.output.shape[-1:] == value.shape[-1:]
    if isinstance(op, Reduce):
        return op.axes[-1:] == (value.rank - 2,)
    return isinstance(op, Linear | Elementwise | Pool)


def _is_per_tensor_only(producer: Node) -> bool:
    """Return whether the native kernel of `producer` requires a per-tensor output scale."""
    if isinstance(producer.op, Reduce):
        return not _has_per_channel_kernel(producer.inputs[0], producer)
    is_view = isinstance(producer.op, DataMovement) and not isinstance(producer.op, Concat)
    return not (is_view or isinstance(producer.op, Linear | Elementwise | Pool))
