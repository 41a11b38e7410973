"""A quantization plan: independent rewrites of a float graph, each of which can be excluded."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lite.dtypes import INT8
from lite.ir.control_flow import ControlFlow
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Convert
from lite_converter.quantize.activations import approximate_activations


@dataclass(frozen=True, eq=False)
class QuantizationCandidate:
    """One rewrite of the float graph.

    `replacements` maps each layer to the nodes that compute its output instead, and `quantizations`
    has the parameters of each tensor that becomes int8.
    """

    name: str
    replacements: Mapping[Node, Sequence[Node]]
    quantizations: Mapping[Value, Quantization] = field(default_factory=dict)

    def make_quantized_values(self) -> dict[Value, Value]:
        """Map each tensor in `quantizations` to a new int8 value."""
        return {
            value: dataclasses.replace(value, dtype=INT8, quantization=quantization)
            for value, quantization in self.quantizations.items()
        }


@dataclass(frozen=True)
class QuantizationPlan:
    """The candidates for `graph`. `skip_reasons` explains, by layer, why a layer has none."""

    graph: Graph
    candidates: Sequence[QuantizationCandidate]
    skip_reasons: Mapping[Node, str] = field(default_factory=dict)

    def build_graph(
        self,
        excluded: Iterable[QuantizationCandidate] = (),
        substitutes: Iterable[QuantizationCandidate] = (),
    ) -> Graph:
        """Return `graph` with `substitutes` and all candidates except `excluded` applied."""
        excluded_set = set(excluded)
        value_map: dict[Value, Value] = {}
        replacements: dict[Node, Sequence[Node]] = {}
        for candidate in (*self.candidates, *substitutes):
            if candidate not in excluded_set:
                value_map |= candidate.make_quantized_values()
                replacements |= candidate.replacements
        return _apply_rewrites(self.graph, replacements, value_map)


def _apply_rewrites(
    graph: Graph, replacements: Mapping[Node, Sequence[Node]], value_map: dict[Value, Value]
) -> Graph:
    """Return `graph` and its subgraphs with `replacements` and `value_map` applied."""
    nodes, graph_outputs = [], set(graph.outputs)
    # Layers with a common input may share the nodes that quantize it, so deduplicate.
    for node in dict.fromkeys(
        replacement
        for original in graph.nodes
        for replacement in replacements.get(original, [original])
    ):
        new_node = substitute_values(node, value_map)
        if isinstance(node.op, ControlFlow):
            new_node.op = node.op.map_subgraphs(
                lambda subgraph: _apply_rewrites(subgraph, replacements, value_map)
            )
        if _is_redundant_copy(new_node) and node.output not in graph_outputs:
            value_map[node.output] = new_node.inputs[0]
        else:
            nodes.append(new_node)
    return approximate_activations(dataclasses.replace(graph, nodes=nodes))


def rename_last_node(nodes: Sequence[Node], original: Node) -> list[Node]:
    """Return `nodes`, with the name and the outputs of `original` assigned to the last one."""
    return [*nodes[:-1], Node(original.name, nodes[-1].op, nodes[-1].inputs, original.outputs)]


def substitute_values(node: Node, value_map: Mapping[Value, Value]) -> Node:
    """Return a copy of `node` whose inputs and outputs are replaced according to `value_map`."""
    inputs, outputs = (
        [value_map.get(v, v) for v in values] for values in (node.inputs, node.outputs)
    )
    return Node(node.name, node.op, inputs, outputs)


def _is_redundant_copy(node: Node) -> bool:
    has_state = any(value.persistent for value in (*node.inputs, *node.outputs))
    return (
        isinstance(node.op, Convert)
        and node.output.has_same_encoding(node.inputs[0])
        and not has_state
    )
