"""Grouping each node with the elementwise nodes that can consume its result in registers."""

from collections import defaultdict
from collections.abc import Callable

from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import ElementwiseExpression

MAX_GROUP_LENGTH = 24


def find_fusion_groups(graph: Graph, can_anchor: Callable[[Node], bool]) -> list[list[Node]]:
    """Partition the nodes of `graph` into fusion groups, in topological order.

    A group is an anchor node followed by elementwise nodes of the same shape, and only its last
    result is used outside it. A node for which `can_anchor` is false, and which joins no other
    group, forms a group alone.
    """
    consumers, graph_outputs = graph.find_consumers(), set(graph.outputs)
    node_index = {node: index for index, node in enumerate(graph.nodes)}
    grouped: set[Node] = set()
    groups = []
    for node in graph.nodes:
        if node not in grouped:
            group = [node]
            if can_anchor(node) and len(node.outputs) == 1:
                group = _extend_group(node, consumers, graph_outputs, node_index, grouped)
            grouped.update(group)
            groups.append(group)
    return sorted(groups, key=lambda group: node_index[group[-1]])


def _extend_group(
    anchor: Node,
    consumers: defaultdict[Value, list[Node]],
    graph_outputs: set[Value],
    node_index: dict[Node, int],
    grouped: set[Node],
) -> list[Node]:
    """Return the longest group that starts at `anchor`.

    Consumers are appended in execution order. The group may end only where none is pending, since
    an intermediate result is never stored.
    """
    group, valid_length = [anchor], 1
    pending: set[Node] = set()
    while len(group) < MAX_GROUP_LENGTH and group[-1].output not in graph_outputs:
        pending.update(consumers[group[-1].output])
        node = min(pending, key=node_index.__getitem__, default=None)
        if node is None or node in grouped or not isinstance(node.op, ElementwiseExpression):
            break
        if node.output.shape != anchor.output.shape:
            break
        pending.remove(node)
        group.append(node)
        if not pending:
            valid_length = len(group)
    return group[:valid_length]
