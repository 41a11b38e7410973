"""Reporting which layers of a model compute in float16 with `--precision fp16`."""

from collections.abc import Mapping, Sequence

from lite.errors import require_extra
from lite.ir.graph import Graph
from lite.ir.verifier import list_graphs
from lite.partition import partition
from lite.steps import Delegate


def list_layer_precisions(graph: Graph) -> dict[str, list[str]]:
    """Return the names of the nodes of `graph` that multiply-accumulate: `float16` and `other`."""
    with require_extra("jit", "selecting float16 layers"):
        from lite_targets.cpu.compiler import find_unsupported_node
        from lite_targets.cpu.compiler.lowering import get_unsupported_reason
        from lite_targets.cpu.compiler.planning.precision import select_float16_nodes
    selected = set()

    def select_nodes(compiled_graph: Graph) -> Delegate:
        selected.update(select_float16_nodes(compiled_graph))
        return Delegate()

    if find_unsupported_node(graph):
        partition(graph, "cpu", get_unsupported_reason, select_nodes)
    else:
        select_nodes(graph)
    layers = [
        x for subgraph in list_graphs(graph) for x in subgraph.nodes if x.op.count_macs(x) != 0
    ]
    return {
        "float16": [node.name for node in layers if node in selected],
        "other": [node.name for node in layers if node not in selected],
    }


def format_precisions(names: Mapping[str, Sequence[str]]) -> str:
    """Summarize `names`, a result of `list_layer_precisions`."""
    return f"{len(names['float16'])} of {sum(map(len, names.values()))} layers compute in float16"
