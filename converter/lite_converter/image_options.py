"""The options that wrap an image model: its task, its frames and its postprocessing.

Both ends are joined after quantization, so that the accuracy budget applies to the model itself and
the postprocessing stays in float32.
"""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from lite.errors import InputError, MissingArgumentError
from lite.format import serialize_model
from lite.inputs.frame_layout import FrameLayout
from lite.inputs.frames import RGB_FORMATS, check_choice
from lite.inputs.geometry import LETTERBOX_KEY, RESIZE_KEY, RESIZE_MODES, Geometry
from lite.inputs.labels import CLASS_COUNT_KEY
from lite.inputs.preprocessing import find_image_axes
from lite.ir.graph import Graph
from lite.ir.spec import TensorSpec
from lite.runtime.loader import load
from lite.tasks.decoding import build_decoding
from lite.tasks.detection import DEFAULT_MAX_DETECTION_COUNT, MAX_COUNT_KEY
from lite.tasks.heads import HEAD_KEY, HEADS, NORMALIZED_BOXES_KEY, POSTPROCESSED, get_head
from lite.tasks.image_input import (
    AUXILIARY_INPUT_NAMES,
    CLASSIFICATION,
    DETECTION,
    IMAGE_TASKS,
    SEGMENTATION,
    TASK_KEY,
    ImageInput,
)
from lite.tasks.segmentation import build_class_map
from lite_converter.passes import optimize_graph
from lite_converter.pixel_input import (
    add_pixel_input,
    bind_auxiliary_inputs,
    build_frame_model,
    get_fixed_image_spec,
)
from lite_converter.quantize.samples import Calibration, Sample, stream_samples


@dataclass(frozen=True)
class ImageOptions:
    """The options of `lite convert` that have these names."""

    pixel_input: str | None = None
    color_space: str | None = None
    row_stride: bool = False
    letterbox: int | None = None
    resize: str | None = None
    task: str | None = None
    head: str | None = None
    normalized_boxes: bool = False
    postprocess: bool = False

    def __post_init__(self) -> None:
        for option, is_set in (
            ("--letterbox", self.letterbox is not None),
            ("--row-stride", self.row_stride),
            ("--color-space", self.color_space),
        ):
            if is_set and self.pixel_input is None:
                raise MissingArgumentError(f"{option} requires --pixel-input")
        if self.layout and self.color_space and self.pixel_input in RGB_FORMATS:
            raise InputError(f"--color-space requires a YUV format, got {self.pixel_input}")
        if self.letterbox is not None and not 0 <= self.letterbox <= 255:
            raise InputError(f"--letterbox must be a gray level in [0, 255], got {self.letterbox}")
        for option, value, choices in (
            ("--resize", self.resize, RESIZE_MODES if self.letterbox is None else ["letterbox"]),
            ("--task", self.task, [DETECTION] if self.head else IMAGE_TASKS),
            ("--head", self.head, HEADS),
        ):
            if value is not None:
                check_choice(option, value, choices)

    @property
    def layout(self) -> FrameLayout | None:
        if self.pixel_input is None:
            return None
        return FrameLayout(self.pixel_input, self.color_space or "bt601", self.row_stride)

    def apply_to_graph(self, graph: Graph) -> None:
        """Store the options in the metadata of `graph`, and raise if they do not suit it."""
        metadata = graph.metadata
        if self.letterbox is not None:
            metadata |= {RESIZE_KEY: "letterbox", LETTERBOX_KEY: str(self.letterbox)}
        elif self.resize:
            metadata[RESIZE_KEY] = self.resize
        elif self.pixel_input and not self.postprocess:
            # Callers that decode the outputs themselves rely on this default.
            metadata[RESIZE_KEY] = "stretch"
        if self.task and metadata.get(TASK_KEY) != self.task:
            metadata.pop(HEAD_KEY, None)
            metadata[TASK_KEY] = self.task
        if self.normalized_boxes:
            metadata[NORMALIZED_BOXES_KEY] = "1"
        if self.head:
            metadata |= {TASK_KEY: DETECTION, HEAD_KEY: self.head}
            axes = find_image_axes(TensorSpec.from_value(graph.inputs[0])) if graph.inputs else None
            get_head(_get_output_specs(graph), metadata, not axes or axes[0] < axes[1][0])
        if layout := self.layout:
            bind_auxiliary_inputs(graph)
            build_frame_model(graph, layout)
        if self.postprocess:
            self._build_postprocessing(graph)

    def stream_calibration(self, graph: Graph, calibration: Calibration) -> Iterator[Sample]:
        """Yield the inputs of `graph` for `calibration`, resized as they will be in a run."""
        if layout := self.layout:
            front = load(serialize_model(build_frame_model(graph, layout)))
            images = ImageInput(front.inputs, front.metadata)
            frames = stream_samples(calibration, front.inputs, {}, images.load_inputs)
            return (Sample(label, front.run(arrays)) for label, arrays in frames)
        specs = [TensorSpec.from_value(value) for value in graph.inputs]
        other_names = {spec.name for spec in specs[1:]}
        has_auxiliary_inputs = other_names and other_names.issubset(AUXILIARY_INPUT_NAMES)
        if graph.metadata.get(RESIZE_KEY, "stretch") == "stretch" and not has_auxiliary_inputs:
            return stream_samples(calibration, specs, graph.metadata)
        # A sample is repeated to the batch size later.
        image_spec = dataclasses.replace(
            specs[0], shape=(1, *specs[0].shape[-3:])[-len(specs[0].shape) :]
        )
        # Only image files need a known input size and normalization.
        get_images = functools.cache(lambda: ImageInput([image_spec, *specs[1:]], graph.metadata))
        return stream_samples(
            calibration, specs, graph.metadata, lambda path: get_images().load_inputs(path)
        )

    def wrap_graph(self, graph: Graph) -> Graph:
        """Return `graph` between the nodes of `--pixel-input` and those of `--postprocess`."""
        tail = self._build_postprocessing(graph) if self.postprocess else None
        if tail:
            thresholds = [value for value in tail.inputs if value not in graph.outputs]
            graph = Graph(graph.inputs, tail.outputs, graph.nodes + tail.nodes, graph.metadata)
        if layout := self.layout:
            graph = add_pixel_input(graph, layout)
        if not tail:
            return graph
        inputs, metadata = graph.inputs + thresholds, graph.metadata | tail.metadata
        return optimize_graph(Graph(inputs, graph.outputs, graph.nodes, metadata))

    def _build_postprocessing(self, graph: Graph) -> Graph:
        """Return the graph from the outputs of `graph` to its results, with their metadata."""
        task = graph.metadata.get(TASK_KEY, DETECTION)
        if task not in IMAGE_TASKS or task == CLASSIFICATION:
            raise InputError(f"--postprocess requires a detector or a segmenter, got {task}")
        geometry = Geometry.from_model(get_fixed_image_spec(graph, "--postprocess"), graph.metadata)
        region = geometry.compute_region(self.layout.frame_size) if self.layout else None
        if task == SEGMENTATION:
            tail = build_class_map(graph.outputs[0], geometry, region)
        else:
            head = get_head(_get_output_specs(graph), graph.metadata, geometry.is_channels_first)
            tail = build_decoding(
                head, graph.outputs, geometry, DEFAULT_MAX_DETECTION_COUNT, region
            )
            tail.metadata[MAX_COUNT_KEY] = str(DEFAULT_MAX_DETECTION_COUNT)
            tail.metadata[CLASS_COUNT_KEY] = str(head.class_count)
        tail.metadata |= {TASK_KEY: task, HEAD_KEY: POSTPROCESSED}
        return tail


def _get_output_specs(graph: Graph) -> list[TensorSpec]:
    return [TensorSpec.from_value(value) for value in graph.outputs]
