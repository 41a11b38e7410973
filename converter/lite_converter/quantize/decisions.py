"""Pinning the discrete decisions that later layers depend on, while accuracy is measured.

A top-k, a suppression or a rounded duration selects the rows on which later layers run. Any noise
can reorder those rows or change their count, after which an elementwise comparison is meaningless.
So the evaluated graph reads the float model's decisions from additional inputs, and the tensors
from which they were made are measured too.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lite.dtypes import INT64, Array
from lite.ir.control_flow import ControlFlow
from lite.ir.dim_sources import find_dim_sources
from lite.ir.extent import make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.dims import DefineDims
from lite.ops.elementwise import Broadcasting
from lite.ops.movement import Reshape
from lite_converter.quantize.groups import create_builder, has_layer


def find_decisions(graph: Graph) -> list[Node]:
    """Return the nodes that derive indices or sizes for later layers from earlier layers."""
    selectors, inexact_values, decisions = _find_selectors(graph), set[Value](), []
    for node in graph.nodes:
        if has_layer(node):
            inexact_values.update(node.outputs)
        elif not inexact_values.isdisjoint(node.inputs):
            discrete_outputs = (x for x in node.outputs if node.op.is_rounding or not is_float(x))
            if selectors.isdisjoint(discrete_outputs) or isinstance(node.op, DefineDims):
                inexact_values.update(node.outputs)
            else:
                decisions.append(node)
    return decisions


def is_float(value: Value) -> bool:
    return value.real_dtype.kind == "f"


def _find_selectors(graph: Graph) -> set[Value]:
    """Return the tensors from which the indices and sizes of layers' inputs are computed."""
    dim_sources, ancestors, selectors = find_dim_sources(graph), set[Value](), set[Value]()
    for node in reversed(graph.nodes):
        if not (has_layer(node) or ancestors.intersection(node.outputs)):
            continue
        ancestors.update(node.inputs, dim_sources[node])
        selectors.update(dim_sources[node])
        if selectors.intersection(node.outputs) and not has_layer(node):
            selectors.update(node.inputs)
        elif node.has_float_output and not isinstance(node.op, Broadcasting | ControlFlow):
            selectors.update(value for value in node.inputs if not is_float(value))
    return selectors


def encode_decisions(decisions: Sequence[Node], arrays: Mapping[Value, Array]) -> Iterator[Array]:
    """Yield the additional inputs of `pin_decisions`, from the float model's `arrays`."""
    for node in decisions:
        if isinstance(node.op, ControlFlow) and (entries := node.op.defined_dims):
            yield np.array([arrays[node.outputs[i]].shape[axis] for i, axis, _ in entries], INT64)
        yield from (arrays[value].ravel() for value in node.outputs)


def pin_decisions(graph: Graph, decisions: Sequence[Node]) -> Graph:
    """Return `graph` with inputs in place of `decisions`: their sizes and flattened outputs."""
    builder = create_builder(graph)
    builder.scope = "decision"
    inputs, pinned_values = list(graph.inputs), {node.output for node in decisions}
    for node in graph.nodes:
        if node.output not in pinned_values:
            builder.nodes.append(node)
            continue
        if dims := tuple(node.op.list_defined_dims()):
            inputs.append(Value(builder.make_unique_name("sizes"), INT64, (len(dims),)))
            builder.add_node(DefineDims(dims), inputs[-1])
        for value in node.outputs:
            name = builder.make_unique_name("pinned")
            size = value.size if value.is_static else make_dynamic_dim(f"{name}.size")
            inputs.append(Value(name, value.dtype, (size,)))
            builder.add_node(Reshape(value.shape), inputs[-1]).outputs = [value]
    return dataclasses.replace(graph, inputs=inputs, nodes=builder.nodes)
