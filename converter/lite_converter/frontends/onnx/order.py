"""Dependencies between ONNX nodes. ONNX Runtime accepts any node order, so its tools write any."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from lite.errors import MalformedModelError

_MAX_LISTED_NODES = 8


def iterate_input_names(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the input names of `node`, and the outer names that its subgraphs capture."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from _get_captured_names(attribute.g)


def get_output_names(node: onnx.NodeProto) -> Iterable[str]:
    return node.output


def get_node_name(node: onnx.NodeProto) -> str:
    """Return the name of `node`, or else its first output name or its operator type."""
    return node.name or next(filter(None, node.output), node.op_type)


def sort_nodes(
    nodes: Sequence[onnx.NodeProto], defined_names: Collection[str] = ()
) -> list[onnx.NodeProto]:
    """Return `nodes` in topological order, preserving an order that is already valid.

    `defined_names` have a value before any of the nodes runs.
    """
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in node.output:
            if name and name not in defined_names:
                producers.setdefault(name, index)
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for index, node in enumerate(nodes):
        sorter.add(
            index, *(producers[name] for name in iterate_input_names(node) if name in producers)
        )
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = [repr(get_node_name(nodes[index])) for index in error.args[1]]
        cycle[_MAX_LISTED_NODES:-1] = ["..."] * (len(cycle) > _MAX_LISTED_NODES + 1)
        raise MalformedModelError(f"the graph has a cycle: {' -> '.join(cycle)}") from None
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        ordered.append(nodes[index])
    return ordered


def _get_captured_names(graph: onnx.GraphProto) -> set[str]:
    """Return the names that `graph` uses but does not define."""
    used = {info.name for info in graph.output}.union(*map(iterate_input_names, graph.node))
    local = {entry.name for entry in (*graph.input, *graph.initializer)}
    return used - local.union(*map(get_output_names, graph.node))
