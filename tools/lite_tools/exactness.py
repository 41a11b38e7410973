"""Which values are bit-identical on every target, and which are only numerically close."""

from collections.abc import Iterable

from lite.ir.dim_sources import find_dim_sources
from lite.ir.graph import Graph
from lite.ir.value import Value


def find_inexact_values(graph: Graph) -> set[Value]:
    """Return the values of `graph` that depend on a float sum, directly or through state."""
    return find_dependent_values(
        graph, (x for node in graph.nodes if node.op.has_float_sum(node) for x in node.outputs)
    )


def find_rounded_inexact_values(graph: Graph) -> set[Value]:
    """Return the inexact values that are rounded, where an error of 1 ULP can grow to 1."""
    inexact = find_inexact_values(graph)
    return {
        value
        for node in graph.nodes
        for value in inexact.intersection(node.outputs)
        if node.op.is_rounding or value.dtype.kind in "iu"
    }


def find_rounding_sums(graph: Graph) -> set[Value]:
    """Return the float results of the layers that round their own operands to integers."""
    nodes = (node for node in graph.nodes if node.op.is_rounding and node.op.has_float_sum(node))
    return {value for node in nodes for value in node.outputs}


def find_dependent_values(graph: Graph, sources: Iterable[Value]) -> set[Value]:
    """Return `sources` and every value of `graph` whose contents or shape depend on them.

    Iterates to a fixed point, because state carries a dependency back to earlier nodes.
    """
    reached, dim_sources = set(sources), find_dim_sources(graph)
    count = 0
    while count != len(reached):
        count = len(reached)
        for node in graph.nodes:
            if not reached.isdisjoint([*node.inputs, *dim_sources[node]]):
                reached.update(node.outputs)
    return reached
