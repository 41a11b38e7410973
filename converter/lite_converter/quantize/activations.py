"""Cheaper activation functions after integer layers, whose rounding error far exceeds theirs."""

import dataclasses

from lite.dtypes import FLOAT32
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Add, CoarseSilu, Multiply, Sigmoid
from lite.ops.linear import Linear


def approximate_activations(graph: Graph) -> Graph:
    """Return `graph` with `coarse_silu` for each `x * sigmoid(x)` of an integer layer's sum."""
    sole_consumers, layer_results = graph.find_sole_consumers(), set[Value]()
    for node in graph.nodes:  # A layer with 16-bit inputs is a sum of two.
        is_layer = isinstance(node.op, Linear) and node.inputs[0].quantization
        if is_layer or (isinstance(node.op, Add) and node.inputs[0] in layer_results):
            layer_results.add(node.output)
    replacements: dict[Node, list[Node]] = {}
    for sigmoid in (node for node in graph.nodes if isinstance(node.op, Sigmoid)):
        (x,), product = sigmoid.inputs, sole_consumers.get(sigmoid.output)
        if (
            x in layer_results
            and x.dtype == sigmoid.output.dtype == FLOAT32
            and product
            and isinstance(product.op, Multiply)
            and {*product.inputs} == {x, sigmoid.output}
        ):
            replacements[sigmoid] = []
            replacements[product] = [Node(product.name, CoarseSilu(), [x], product.outputs)]
    nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]
    return dataclasses.replace(graph, nodes=nodes)
