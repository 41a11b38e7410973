"""Converting an ONNX `ModelProto` to a graph."""

import contextlib
import copy
import dataclasses

import numpy as np
import onnx

from lite.errors import InputError, MalformedModelError, UnsupportedError
from lite.inputs.labels import LABELS_KEY
from lite.ir.extent import Shape
from lite.ir.graph import Graph
from lite.ir.squeeze import get_squeeze_key
from lite.ir.value import Value
from lite_converter.building.broadcasting import DimBroadcaster
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.error_context import add_node_context
from lite_converter.frontends.common.io_overrides import (
    DeclaredShape,
    GraphCut,
    IoOverrides,
    resolve_input_shapes,
)
from lite_converter.frontends.onnx.class_labels import replace_class_labels
from lite_converter.frontends.onnx.functions import FunctionTable, get_standard_opset
from lite_converter.frontends.onnx.input_dims import InputDims
from lite_converter.frontends.onnx.order import get_output_names, iterate_input_names, sort_nodes
from lite_converter.frontends.onnx.scope import Scope
from lite_converter.frontends.onnx.tensors import (
    DeferredFloat16,
    QuantizedTensor,
    Squeezed,
    get_compute_type,
    get_element_type,
    materialize_tensor,
)

MIN_OPSET = 7
_MAX_LOWERING_COUNT = 5


def import_proto(model: onnx.ModelProto, overrides: IoOverrides) -> Graph:
    """Return the unoptimized graph of `model`, with `overrides` applied."""
    numeric_model, labels = replace_class_labels(model)
    graph = _import_numeric_model(numeric_model, overrides)
    if labels:
        graph.metadata[LABELS_KEY] = "\n".join(labels)
    return graph


def _import_numeric_model(model: onnx.ModelProto, overrides: IoOverrides) -> Graph:
    graph = model.graph
    scope = Scope(Builder(), get_standard_opset(model.opset_import), FunctionTable(model))
    constants = {tensor.name for tensor in graph.initializer}
    # An input with a default value is a constant, unless it is requested as an input.
    fixed_names = constants.difference(overrides.inputs)
    model_inputs = [info.name for info in graph.input if info.name not in fixed_names]
    nodes = sort_nodes(graph.node, {*constants, *model_inputs})
    cut = overrides.cut_graph(
        model_inputs,
        [info.name for info in graph.output],
        nodes,
        iterate_input_names,
        get_output_names,
    )
    _check_opset(scope.opset, cut.nodes)
    scope.check_operators(cut.nodes)
    scope.add_initializers(graph)
    types = _collect_types(model, nodes, infer_shapes=not set(cut.inputs) <= set(model_inputs))
    shapes = resolve_input_shapes(
        {name: _get_declared_shape(name, types) for name in cut.inputs}, overrides.shapes
    )
    return _lower_with_refined_dims(scope, cut, types, InputDims(shapes))


def _lower_with_refined_dims(
    scope: Scope, cut: GraphCut[onnx.NodeProto], types: dict[str, onnx.TypeProto], dims: InputDims
) -> Graph:
    """Lower the nodes of `cut` repeatedly, until their guards tell nothing new about `dims`."""
    attempt = 0
    while True:
        attempt += 1
        broadcaster = dims.create_broadcaster()
        scope.squeezed_dims.clear()
        try:
            graph = _lower_graph(scope, cut, types, dims.shapes, broadcaster)
        except MalformedModelError:
            # The consumers of a Squeeze may accept only the rank that it has at size 1.
            if attempt > 1 or not dims.try_set_to_one(scope.squeezed_dims, broadcaster):
                raise
            continue
        if attempt == _MAX_LOWERING_COUNT or not dims.try_refine(graph, broadcaster):
            return graph
        del graph


def _lower_graph(
    model_scope: Scope,
    cut: GraphCut[onnx.NodeProto],
    types: dict[str, onnx.TypeProto],
    shapes: dict[str, Shape],
    broadcaster: DimBroadcaster,
) -> Graph:
    """Lower the nodes of `cut` for the input `shapes`, leaving `model_scope.tensors` unchanged."""
    b, inputs = Builder(), []
    b.broadcaster = broadcaster
    scope = dataclasses.replace(
        model_scope,
        builder=b,
        types=types,
        tensors=model_scope.tensors.new_child(),
        results=model_scope.results.new_child(),
    )
    for name in cut.inputs:
        with add_node_context(f"the input {name!r}"):
            graph_input = Value(
                name, get_element_type(types[name].tensor_type.elem_type), shapes[name]
            )
        b.scope = f"{name}:widened"
        scope.tensors[name] = b.cast(graph_input, get_compute_type(graph_input.dtype))
        inputs.append(graph_input)
    scope.lower_nodes(cut.nodes)
    graph = b.build_graph(
        inputs, [(name, _build_output(scope, name, types)) for name in cut.outputs]
    )
    for name in cut.outputs:
        if isinstance(scope.get_tensor(name), Squeezed):
            graph.metadata[get_squeeze_key(name)] = "1"
    return graph


def _check_opset(opset: int, nodes: list[onnx.NodeProto]) -> None:
    """Raise unless `opset` is supported, or defines all `nodes` as `MIN_OPSET` does."""
    max_opset = onnx.defs.onnx_opset_version()
    if opset > max_opset:
        raise UnsupportedError(
            f"the model has opset {opset}, but the installed onnx package supports "
            f"at most {max_opset}: upgrade it"
        )
    if opset >= MIN_OPSET:
        return
    for node in nodes:
        has_schema = not node.domain and onnx.defs.has(node.op_type, MIN_OPSET)
        if has_schema and onnx.defs.get_schema(node.op_type, MIN_OPSET).since_version > opset:
            raise UnsupportedError(
                f"{node.op_type} of opset {opset} is not supported: "
                f"export the model with opset {MIN_OPSET} or later"
            )


def _collect_types(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], infer_shapes: bool
) -> dict[str, onnx.TypeProto]:
    """Return the tensor types of `model` by name, inferred over `nodes` if `infer_shapes`."""
    if infer_shapes:
        sorted_model = copy.deepcopy(model)
        del sorted_model.graph.node[:]
        sorted_model.graph.node.extend(nodes)
        with contextlib.suppress(onnx.shape_inference.InferenceError):
            model = onnx.shape_inference.infer_shapes(sorted_model, data_prop=True)
    graph = model.graph
    return {info.name: info.type for info in (*graph.value_info, *graph.output, *graph.input)}


def _get_declared_shape(name: str, types: dict[str, onnx.TypeProto]) -> DeclaredShape | None:
    """Return the shape of the input `name` in `types`, or None if its rank is unknown."""
    if name not in types:
        raise InputError(f"the type of {name!r} is unknown, so it cannot be an input")
    if not types[name].HasField("tensor_type"):
        raise UnsupportedError(
            f"the input {name!r} must be a tensor, got {types[name].WhichOneof('value')}"
        )
    if not types[name].tensor_type.HasField("shape"):
        return None
    # Exporters write "?" and "None" for sizes that are unknown, not for sizes that are equal.
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param not in ("", "?", "None", "-1") else None)
        for dim in types[name].tensor_type.shape.dim
    ]


def _build_output(scope: Scope, name: str, types: dict[str, onnx.TypeProto]) -> Value:
    """Return the graph output for the tensor `name`, with the element type that ONNX assigns."""
    b, tensor = scope.builder, scope.get_tensor(name)
    b.scope = name
    if isinstance(tensor, QuantizedTensor):
        return tensor.value
    value = tensor.value if isinstance(tensor, Squeezed) else materialize_tensor(b, tensor)
    declared_type = types[name].tensor_type.elem_type if name in types else None
    if declared_type == onnx.TensorProto.FLOAT16 or isinstance(tensor, DeferredFloat16):
        return b.cast(value, np.float16)
    return b.requantize(value, value.real_dtype, None)
