"""Lowering of a decoded TFLite model to a graph."""

import dataclasses
import functools
import json
from collections.abc import Collection

from lite.errors import UnsupportedError
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite_converter.frontends.common.error_context import (
    add_node_context,
    reject_unsupported_operators,
)
from lite_converter.frontends.common.io_overrides import GraphCut, IoOverrides, resolve_input_shapes
from lite_converter.frontends.tflite.context import COMPLEX_LOWERINGS, LOWERINGS
from lite_converter.frontends.tflite.default_sizes import lower_with_runnable_sizes
from lite_converter.frontends.tflite.metadata import read_embedded_metadata
from lite_converter.frontends.tflite.options import Options
from lite_converter.frontends.tflite.reader import Model, Operation, Signature, Subgraph
from lite_converter.frontends.tflite.scope import ConversionContext, Scope
from lite_converter.frontends.tflite.signatures import resolve_aliases, select_signature


def import_graph(model: Model, overrides: IoOverrides) -> Graph:
    """Return the graph of the signature, inputs and outputs that `overrides` selects in `model`."""
    signature = select_signature(model, overrides)
    subgraph = model.subgraphs[signature.subgraph]
    overrides = resolve_aliases(model, signature, overrides)
    cut, supported = cut_subgraph(subgraph, overrides), {*LOWERINGS, *COMPLEX_LOWERINGS}
    reachable = _list_reachable_operations(model, cut.nodes)
    reject_unsupported_operators((op.kind, op.name) for op in reachable if op.kind not in supported)
    graph = lower_with_runnable_sizes(
        functools.partial(_lower_cut, model, signature.subgraph, cut, overrides),
        _get_resizable_defaults(subgraph, cut, overrides),
    )
    with add_node_context("the TFLite file's metadata"):
        graph.metadata = _build_metadata(model, signature, cut)
    return graph


def cut_subgraph(subgraph: Subgraph, overrides: IoOverrides) -> GraphCut[Operation]:
    """Return the operations of `subgraph` between the inputs and outputs in `overrides`.

    An operation without outputs writes a variable. If the result may read a variable, it includes
    every such operation, through a synthetic output name for each.
    """
    inputs, outputs = subgraph.get_names(subgraph.inputs), subgraph.get_names(subgraph.outputs)
    if not (overrides.inputs or overrides.outputs):
        return GraphCut(inputs, outputs, subgraph.operations)
    side_effect_names = {op: f"\0{i}" for i, op in enumerate(subgraph.operations) if not op.outputs}

    def apply_overrides(requested: IoOverrides) -> GraphCut[Operation]:
        return requested.cut_graph(
            inputs,
            outputs,
            subgraph.operations,
            lambda op: subgraph.get_names(op.inputs),
            lambda op: subgraph.get_names(op.outputs) or [side_effect_names[op]],
        )

    output_cut = apply_overrides(overrides)
    if any(op.kind == "READ_VARIABLE" or _list_callees(op) for op in output_cut.nodes):
        roots = [*output_cut.outputs, *side_effect_names.values()]
        stateful_cut = apply_overrides(dataclasses.replace(overrides, outputs=roots))
        return dataclasses.replace(stateful_cut, outputs=output_cut.outputs)
    return output_cut


def _list_callees(operation: Operation) -> list[int]:
    """Return the indices of the subgraphs that `operation` calls."""
    with add_node_context(str(operation)):
        return Options(operation.table).list_subgraph_indices()


def _list_reachable_operations(model: Model, operations: list[Operation]) -> list[Operation]:
    """Return `operations` and those of all subgraphs that they call, transitively."""
    reachable, visited = list(operations), set()
    for operation in reachable:
        for subgraph_index in _list_callees(operation) if operation.kind in LOWERINGS else ():
            if subgraph_index not in visited:
                visited.add(subgraph_index)
                reachable += model.get_subgraph(subgraph_index).operations
    return reachable


def _get_resizable_defaults(
    subgraph: Subgraph, cut: GraphCut[Operation], overrides: IoOverrides
) -> dict[str, int]:
    """Return the default size of each resizable input dimension that `overrides` does not set."""
    tensors = dict(zip(subgraph.names, subgraph.tensors, strict=True))
    return {
        _make_dim_name(name, axis): size
        for name in cut.inputs
        if name not in overrides.shapes and "" not in overrides.shapes
        for axis, size in enumerate(tensors[name].shape)
        if tensors[name].shape_signature[axis : axis + 1] == (-1,)
    }


def _make_dim_name(input_name: str, axis: int) -> str:
    return f"{input_name}.{axis}"


def _lower_cut(
    model: Model,
    subgraph_index: int,
    cut: GraphCut[Operation],
    overrides: IoOverrides,
    dynamic_dims: Collection[str],
) -> Graph:
    """Lower the operations in `cut`, with the input dimensions in `dynamic_dims` symbolic."""
    conversion = ConversionContext(model)
    scope = Scope(conversion, conversion.builder, subgraph_index)
    tensor_indices = {
        name: index for index, name in enumerate(model.subgraphs[subgraph_index].names)
    }
    declared = {
        name: scope.get_declaration(tensor_indices[name]).value
        for name in (*cut.inputs, *cut.outputs)
    }
    if complex_names := [name for name, value in declared.items() if value.dtype.kind == "c"]:
        raise UnsupportedError(f"inputs and outputs must be real, but {complex_names} are complex")
    declared_shapes = {
        name: [
            dim_name if (dim_name := _make_dim_name(name, axis)) in dynamic_dims else size
            for axis, size in enumerate(declared[name].evaluate_shape({}))
        ]
        for name in cut.inputs
    }
    shapes = resolve_input_shapes(declared_shapes, overrides.shapes)
    inputs = [
        dataclasses.replace(declared[name], shape=shapes[name], data=None) for name in cut.inputs
    ]
    scope.values = {tensor_indices[value.name]: value for value in inputs}
    scope.lower_operations(cut.nodes)
    outputs: list[tuple[str, Value]] = []
    for name in cut.outputs:
        index = tensor_indices[name]
        outputs.append((name, scope.convert_to_declared_type(index, scope.get_value(index))))
    graph = conversion.builder.build_graph(inputs, outputs)
    conversion.state.append_writebacks(graph)
    return graph


def _build_metadata(model: Model, signature: Signature, cut: GraphCut[Operation]) -> dict[str, str]:
    """Return the graph metadata for `cut`: the file's embedded entries and signature aliases."""
    names = model.subgraphs[signature.subgraph].names
    aliases = {
        direction: {
            alias: names[tensor]
            for alias, tensor in signature_tensors.items()
            if names[tensor] in cut_names
        }
        for direction, signature_tensors, cut_names in (
            ("inputs", signature.inputs, cut.inputs),
            ("outputs", signature.outputs, cut.outputs),
        )
    }
    embedded = {} if signature.subgraph else read_embedded_metadata(model, cut.inputs, cut.outputs)
    return embedded | ({"aliases": json.dumps(aliases)} if any(aliases.values()) else {})
