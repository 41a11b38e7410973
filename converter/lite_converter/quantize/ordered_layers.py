"""Float32 dense layers as ordered matrix products, which give the same bytes on every target.

They use no fused multiply-add, so on some CPUs they take twice as long as a dense layer.
"""

import math
from collections.abc import Sequence

from lite.ir.graph import Graph
from lite.ops.elementwise import Add, Clip
from lite.ops.linear import Conv, Dense, MatMul
from lite_converter.quantize.candidates import QuantizationCandidate, rename_last_node
from lite_converter.quantize.groups import create_builder, find_large_products


def order_dense_layers(
    graph: Graph, excluded: Sequence[QuantizationCandidate]
) -> list[QuantizationCandidate]:
    """Return a substitute for the layers of `excluded`, if that keeps a transformer exact."""
    layers = [layer for candidate in excluded for layer in candidate.replacements]
    if not find_large_products(graph) or any(isinstance(layer.op, Conv) for layer in layers):
        return []
    builder, replacements = create_builder(graph), {}
    for layer in layers:
        op = layer.op
        if isinstance(op, Dense) and layer.output.rank >= 2:
            builder.nodes, builder.scope = [], layer.name
            x, weights, bias = layer.inputs
            columns = builder.add_constant(weights.get_real_data().T.copy())
            product = builder.add_op(MatMul(is_reproducible=True), x, columns)
            total = builder.add_op(Add(), product, bias)
            if (op.low, op.high) != (-math.inf, math.inf):
                builder.add_op(Clip(op.low, op.high), total)
            replacements[layer] = rename_last_node(builder.nodes, layer)
    return [QuantizationCandidate("ordered dense layers", replacements)]
