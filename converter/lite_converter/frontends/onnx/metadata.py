"""The task, labels and preprocessing from an ONNX model's metadata."""

import onnx

from lite.ir.graph import Graph
from lite.ops.elementwise import Add, Divide, Multiply, Subtract
from lite.tasks.heads import HEAD_KEY
from lite_converter.frontends.common.ultralytics import read_ultralytics_metadata


def read_metadata(model: onnx.ModelProto, graph: Graph) -> dict[str, str]:
    """Return the metadata of `model` that applies to `graph`, which may be a cut of it."""
    source_inputs = {info.name for info in model.graph.input}
    has_input = all(value.name in source_inputs for value in graph.inputs)
    has_outputs = [x.name for x in graph.outputs] == [x.name for x in model.graph.output]
    fields = {entry.key: entry.value for entry in model.metadata_props}
    metadata = read_ultralytics_metadata(fields, has_input, has_outputs)
    # A selection that was appended to a raw head keeps that head's centers and sizes.
    if metadata.get(HEAD_KEY) == "yolo-end-to-end" and _ends_with_centers(graph):
        metadata[HEAD_KEY] = "yolo-top-k"
    return metadata


def _ends_with_centers(graph: Graph) -> bool:
    """Return whether the last float subtraction `b - a` has a matching `(a + b) / 2`."""
    differences = [n for n in graph.nodes if isinstance(n.op, Subtract) and n.has_float_output]
    if not differences:
        return False
    corners, consumers = set(differences[-1].inputs), graph.find_consumers()
    return any(
        isinstance(scaling.op, Divide | Multiply) and any(x.is_constant for x in scaling.inputs)
        for node in consumers[differences[-1].inputs[0]]
        if isinstance(node.op, Add) and set(node.inputs) == corners
        for scaling in consumers[node.output]
    )
