"""`--pixel-input`: prepending resizing and normalization, so that a model accepts raw frames."""

from lite.errors import InputError
from lite.inputs.frame_graph import build_frame_graph
from lite.inputs.frame_layout import FrameLayout
from lite.inputs.geometry import Geometry
from lite.inputs.preprocessing import (
    CHANNEL_ORDER_KEY,
    FRAME_PREPROCESSING_KEY,
    NORMALIZATION_KEY,
    describe_preprocessing,
    get_image_axes,
)
from lite.ir.graph import Graph
from lite.ir.operator import Node, make_node
from lite.ir.spec import TensorSpec
from lite.ir.value import Value
from lite.ops.elementwise import Convert
from lite.ops.movement import Transpose
from lite.tasks.image_input import AUXILIARY_INPUT_NAMES, make_auxiliary_input
from lite_converter.passes import optimize_graph


def get_fixed_image_spec(graph: Graph, option: str) -> TensorSpec:
    """Return the input of `graph`, which `option` requires to be one image of a fixed size."""
    if not graph.inputs or any(x.name not in AUXILIARY_INPUT_NAMES for x in graph.inputs[1:]):
        raise InputError(f"{option} requires a model with 1 input, got {len(graph.inputs)}")
    spec = TensorSpec.from_value(graph.inputs[0])
    get_image_axes(spec)
    if not all(value.is_static for value in graph.inputs) or spec.shape[:-3] not in ((), (1,)):
        shapes = ", ".join(map(str, graph.inputs))
        raise InputError(
            f"{option} requires a static input shape with batch size 1, got {shapes}: "
            "set it with --input-shape"
        )
    return spec


def bind_auxiliary_inputs(graph: Graph) -> None:
    """Make constants of the inputs that accompany the image, whose size is fixed."""
    spec = get_fixed_image_spec(graph, "--pixel-input")
    size = Geometry.from_model(spec, graph.metadata).input_size
    for value in graph.inputs[1:]:
        value.data = make_auxiliary_input(TensorSpec.from_value(value), size)
    del graph.inputs[1:]


def build_frame_model(graph: Graph, layout: FrameLayout) -> Graph:
    """Return the graph from frames in `layout` to the input of `graph`, with the joint metadata."""
    spec = get_fixed_image_spec(graph, "--pixel-input")
    geometry = Geometry.from_model(spec, graph.metadata)
    frame_graph = build_frame_graph(spec, graph.metadata, layout)
    description = f"{geometry}, {describe_preprocessing(spec, graph.metadata)}"
    metadata = graph.metadata | geometry.to_metadata() | layout.to_metadata()
    for key in (NORMALIZATION_KEY, CHANNEL_ORDER_KEY):
        metadata.pop(key, None)
    frame_graph.metadata = metadata | {FRAME_PREPROCESSING_KEY: description}
    return frame_graph


def add_pixel_input(graph: Graph, layout: FrameLayout) -> Graph:
    """Return `graph` with its input replaced by uint8 frames of any size, in `layout`."""
    front = build_frame_model(graph, layout)
    front.nodes[-1].outputs = graph.inputs[:1]
    nodes = [part for node in graph.nodes for part in _split_quantization(node, graph.inputs[0])]
    return optimize_graph(Graph(front.inputs, graph.outputs, front.nodes + nodes, front.metadata))


def _split_quantization(node: Node, model_input: Value) -> list[Node]:
    """Split a transpose that also quantizes `model_input`, so that it cancels against another."""
    is_transpose = isinstance(node.op, Transpose) and node.inputs[0] is model_input
    if not (is_transpose and node.output.quantization and not model_input.quantization):
        return [node]
    transpose = make_node(f"{node.name}:layout", node.op, node.inputs)
    return [transpose, Node(node.name, Convert(), transpose.outputs, node.outputs)]
