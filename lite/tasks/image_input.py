"""Turning an image of any size and pixel format into the inputs of a model."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from lite.dtypes import Array
from lite.errors import InputError
from lite.format import serialize_model
from lite.inputs.frame_layout import FRAME_WIDTH_INPUT, FrameLayout
from lite.inputs.frames import Frame
from lite.inputs.geometry import INPUT_SIZE_KEY, LETTERBOX_KEY, RESIZE_KEY, Geometry, Region
from lite.inputs.images import open_picture
from lite.inputs.labels import LABELS_KEY, read_labels
from lite.inputs.preprocessing import PIXEL_ORDER_KEY, PreprocessingOptions
from lite.ir.extent import UNBOUNDED
from lite.ir.spec import TensorSpec
from lite.runtime.loader import load
from lite.runtime.predictor import Predictor
from lite.system.files import PathLike

ImageSource: TypeAlias = Array | Frame | PathLike

TASK_KEY = "task"
CLASSIFICATION, DETECTION = "image-classification", "object-detection"
SEGMENTATION = "semantic-segmentation"
IMAGE_TASKS = (CLASSIFICATION, DETECTION, SEGMENTATION)
AUXILIARY_INPUT_NAMES = ("pixel_mask", "orig_target_sizes")
DEFAULT_THRESHOLDS = {"score_threshold": 0.25, "iou_threshold": 0.7}
"""The inputs that `--postprocess` adds to a detector."""


class Model(Protocol):
    """What a task needs of a predictor, which may be on a board."""

    @property
    def inputs(self) -> Sequence[TensorSpec]: ...
    @property
    def outputs(self) -> Sequence[TensorSpec]: ...
    @property
    def metadata(self) -> Mapping[str, str]: ...
    def run(self, inputs: Any) -> list[Array]: ...


def apply_image_options(
    model: Model,
    task: str,
    *,
    labels: Sequence[str] | PathLike | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    channel_order: str | None = None,
    resize: str | None = None,
    input_size: Sequence[int] | None = None,
) -> dict[str, str]:
    """Return the metadata of `model`, which must suit `task`, overridden by the options."""
    if (stored_task := model.metadata.get(TASK_KEY, task)) != task:
        raise InputError(f"the model's task must be {task}, got {stored_task[:40]!r}")
    options = PreprocessingOptions.from_arguments(mean, std, channel_order)
    metadata = options.override_metadata(model.metadata, model.inputs)
    if PIXEL_ORDER_KEY in metadata and (resize or input_size):
        raise InputError(
            "resize and input_size do not apply: the model was converted with --pixel-input"
        )
    if resize is not None:
        metadata[RESIZE_KEY] = resize
        metadata.pop(LETTERBOX_KEY, None)
    if input_size is not None:
        metadata[INPUT_SIZE_KEY] = ",".join(map(str, np.ravel(input_size)))
    if labels is not None:
        names = read_labels(labels) if isinstance(labels, str | os.PathLike) else labels
        metadata[LABELS_KEY] = "\n".join(str(name).replace("\n", " ") for name in names)
    return metadata


def check_count(name: str, count: object, max_count: int = UNBOUNDED) -> None:
    """Raise `InputError` unless `count`, which is called `name`, is in `[1, max_count]`."""
    if not (isinstance(count, numbers.Integral) and 1 <= int(count) <= max_count):
        raise InputError(f"{name} must be an integer in [1, {max_count}], got {count!r}")


def open_frame(image: ImageSource) -> Frame:
    """Return `image`, which is a frame, an RGB array or the path of an image file, as a frame."""
    if isinstance(image, str | os.PathLike):
        return Frame(np.asarray(open_picture(Path(image))))
    return image if isinstance(image, Frame) else Frame(image)


def make_auxiliary_input(spec: TensorSpec, input_size: Sequence[int]) -> Array:
    """Return the value of an input that accompanies an image of `input_size`."""
    if spec.name in DEFAULT_THRESHOLDS:
        return np.array(DEFAULT_THRESHOLDS[spec.name], spec.dtype)
    if spec.name == "pixel_mask":  # DETR's mask of valid pixels.
        sides = zip(spec.shape[-2:], input_size, strict=False)
        return np.ones((1, *(x if isinstance(x, int) else y for x, y in sides)), spec.dtype)
    if spec.name == "orig_target_sizes":  # RT-DETR multiplies its boxes by this width and height.
        return np.array([input_size[::-1]], spec.dtype)
    raise InputError(f"the model's inputs must be one image, but it also has {spec.name!r}")


class ImageInput:
    """Prepares images for a model with the inputs `specs` and `metadata`, on `target`."""

    def __init__(
        self, specs: Sequence[TensorSpec], metadata: Mapping[str, str], target: str = "auto"
    ) -> None:
        if not specs:
            raise InputError("the model must have an image input, but has no inputs")
        if specs[0].name in AUXILIARY_INPUT_NAMES:
            raise InputError(
                f"the model's first input must be the image, got {specs[0].name!r}: "
                "give `lite convert` the image's name as --inputs"
            )
        self._spec, self._metadata = specs[0], metadata
        self.target = "numpy" if target == "numpy" else "auto"
        self._model_layout = FrameLayout.from_metadata(metadata)
        self._preprocessors: dict[FrameLayout, Predictor] = {}
        self.geometry = Geometry.from_model(specs[0], metadata)
        self._auxiliary_inputs = {
            spec.name: make_auxiliary_input(spec, self.geometry.input_size)
            for spec in specs[1:]
            if spec.name != FRAME_WIDTH_INPUT
        }

    def load_inputs(self, image: ImageSource) -> dict[str, Array]:
        """Return the model's inputs for `image` by name."""
        return self.prepare_inputs(image)[0]

    def prepare_inputs(self, image: ImageSource) -> tuple[dict[str, Array], Region]:
        """Return the model's inputs for `image` by name, and where the image lies in them."""
        frame = source = open_frame(image)
        if layout := self._model_layout:
            frame = frame.convert_format(layout.pixel_format, layout.color_space)
            arrays = layout.get_input_arrays(frame)
        else:
            is_padded = frame.width is not None or not frame.data.flags.c_contiguous
            layout = FrameLayout(frame.pixel_format, frame.color_space, is_padded)
            if layout not in self._preprocessors:
                from lite.inputs.frame_graph import build_frame_graph  # Slow on a board.

                graph = build_frame_graph(self._spec, self._metadata, layout)
                self._preprocessors[layout] = load(serialize_model(graph), self.target)
            arrays = self._preprocessors[layout].run(layout.get_input_arrays(frame))
        inputs = dict(zip((self._spec.name, FRAME_WIDTH_INPUT), arrays, strict=False))
        region = self.geometry.compute_region(frame.size)._replace(frame_size=source.size)
        return inputs | self._auxiliary_inputs, region
