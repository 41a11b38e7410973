"""Partitioning a graph between a target and the NumPy fallback."""

import dataclasses
from collections.abc import Callable
from itertools import groupby
from typing import Any

from lite.ir.control_flow import ControlFlow
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.placement import Placement
from lite.runtime.compiled_control import CompiledControl
from lite.steps import Delegate

__all__ = [
    "FALLBACK_TARGET",
    "Placement",
    "extract_subgraph",
    "is_control_node",
    "make_placement",
    "partition",
]

FALLBACK_TARGET = "numpy"


def make_placement(node: Node, target: str, reason: str = "") -> Placement:
    """Return the record that places `node` on `target`."""
    return Placement(node.name, node.op.op_name, target, reason, node.op.count_macs(node))


def partition(
    graph: Graph,
    target: str,
    refusal: Callable[[Node], str | None],
    compile_part: Callable[[Graph], Delegate],
) -> tuple[Graph, list[Placement]]:
    """Replace each run of consecutive nodes that `target` supports by one delegate node.

    `refusal` returns the reason why a node is unsupported, or None. `compile_part` compiles one
    partition. Unsupported nodes are unchanged, so another target can partition the result again;
    existing delegates get no placement.
    """
    reasons = {node: _get_unsupported_reason(node, refusal) for node in graph.nodes}
    consumers, graph_outputs = graph.find_consumers(), set(graph.outputs)
    nodes: list[Node] = []
    placements: list[Placement] = []
    # Writes to state form a separate partition, so that a target cannot reorder a read past one.
    runs = groupby(graph.nodes, lambda node: (reasons[node] is None, _has_state_output(node)))
    for (is_supported, _), run in runs:
        members = list(run)
        if is_supported:
            placements += [make_placement(node, target) for node in members]
            if (subgraph := extract_subgraph(members, consumers, graph_outputs)).outputs:
                name = f"{target}:{members[0].name}"
                nodes.append(Node(name, compile_part(subgraph), subgraph.inputs, subgraph.outputs))
            continue
        for node in members:
            if isinstance(node.op, ControlFlow | CompiledControl):
                node, placement = _partition_control_flow(node, target, refusal, compile_part)
                placements += placement
            elif not isinstance(node.op, Delegate):
                placements.append(make_placement(node, FALLBACK_TARGET, reasons[node] or ""))
            nodes.append(node)
    return Graph(graph.inputs, graph.outputs, nodes, graph.metadata), placements


def _partition_control_flow(
    node: Node,
    target: str,
    refusal: Callable[[Node], str | None],
    compile_part: Callable[[Graph], Delegate],
) -> tuple[Node, list[Placement]]:
    """Partition the subgraphs of `node`, which is placed on `target` if all their nodes are."""
    op: Any = node.op
    compiled = op if isinstance(op, CompiledControl) else CompiledControl.from_operator(op)
    inner_placements: list[Placement] = []

    def partition_subgraph(graph: Graph) -> Graph:
        partitioned, placements = partition(graph, target, refusal, compile_part)
        inner_placements.extend(placements)
        return partitioned

    result = dataclasses.replace(node, op=compiled.map_subgraphs(partition_subgraph))
    source = dataclasses.replace(node, op=compiled.control_op)
    reasons = [f"within it, {x.name!r}: {x.reason}" for x in inner_placements if x.target != target]
    placement = make_placement(source, FALLBACK_TARGET if reasons else target, *reasons[:1])
    return result, [placement] if inner_placements else []


def _get_unsupported_reason(node: Node, refusal: Callable[[Node], str | None]) -> str | None:
    """Return why no target can compile `node`, or else the target's own `refusal` of it."""
    if isinstance(node.op, Delegate | ControlFlow):
        return "it is a delegate or a control-flow node"
    if node.op.list_defined_dims():
        return "it defines dimensions between partitions"
    if _has_state_output(node) and any(value.persistent for value in node.inputs):
        return "it both reads and stores state"
    return refusal(node)


def is_control_node(node: Node) -> bool:
    """Return whether `node` has subgraphs or defines dimensions."""
    return isinstance(node.op, ControlFlow | CompiledControl) or bool(node.op.list_defined_dims())


def _has_state_output(node: Node) -> bool:
    return any(value.persistent for value in node.outputs)


def extract_subgraph(
    members: list[Node], consumers: dict[Value, list[Node]], graph_outputs: set[Value]
) -> Graph:
    """Return the graph of `members`. Its outputs are the values that are used outside it."""
    member_set = set(members)
    produced = dict.fromkeys(value for node in members for value in node.outputs)
    consumed = dict.fromkeys(value for node in members for value in node.inputs)
    inputs = [value for value in consumed if value not in produced and not value.is_constant]
    outputs = [
        value
        for value in produced
        if value.persistent or value in graph_outputs or not member_set.issuperset(consumers[value])
    ]
    return Graph(inputs, outputs, members)
