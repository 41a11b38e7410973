"""Edits that keep the parts of a mutated graph consistent, so that it often passes verification."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lite.ir.control_flow import ControlFlow
from lite.ir.extent import Shape
from lite.ir.graph import Graph
from lite.ir.operator import infer_node
from lite.ir.quantization import Quantization
from lite.ir.value import Value

_MAX_CONSTANT_ELEMENTS = 1 << 16


def iterate_graphs(graph: Graph) -> Iterator[Graph]:
    """Yield `graph` and its subgraphs in preorder."""
    yield graph
    for node in graph.nodes:
        for subgraph in node.op.list_subgraphs() if isinstance(node.op, ControlFlow) else ():
            yield from iterate_graphs(subgraph)


def reinfer_outputs(model: Graph) -> None:
    """Infer the type and shape of every node output in `model` from the node's inputs."""
    for graph in reversed([*iterate_graphs(model)]):
        for node in graph.nodes:
            for value, meta in zip(node.outputs, infer_node(node).results, strict=False):
                if value.real_dtype != meta.dtype:
                    value.dtype, value.quantization = meta.dtype, None
                set_shape(value, meta.shape)


def set_shape(value: Value, shape: Shape) -> None:
    """Set the shape of `value` to `shape`, resizing its data and its per-axis quantization."""
    if value.data is not None:
        sizes = Value("", value.dtype, shape).evaluate_shape({})
        if math.prod(sizes) > _MAX_CONSTANT_ELEMENTS:
            return
        value.data = np.resize(value.data, sizes)
    value.shape, quantization = shape, value.quantization
    if quantization and quantization.axis is not None:
        set_quantization(value, quantization.scale, quantization.zero_point, quantization.axis)


def set_quantization(value: Value, scale: Any, zero_point: Any, axis: int) -> None:
    """Quantize `value` along `axis`, repeating `scale` and `zero_point` to that axis's size."""
    count = value.shape[axis] if 0 <= axis < value.rank else 1
    count = count if isinstance(count, int) and 0 < count < _MAX_CONSTANT_ELEMENTS else 1
    value.quantization = Quantization.from_scale(
        np.resize(scale, count), np.resize(zero_point, count), axis
    )


def set_dtype(value: Value, dtype: Any) -> None:
    """Cast `value` to `dtype`, and remove its quantization."""
    value.dtype, value.quantization = dtype, None
    value.data = None if value.data is None else value.data.astype(dtype)
