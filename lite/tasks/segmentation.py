"""`ImageSegmenter`: from an image to the class of each of its pixels."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from lite.composition import Composer, Operand
from lite.dtypes import FLOAT32, INT32, Array
from lite.errors import InputError, MissingArgumentError
from lite.format import serialize_model
from lite.inputs.geometry import Geometry, Region
from lite.inputs.labels import get_stored_labels
from lite.inputs.preprocessing import PIXEL_ORDER_KEY
from lite.ir.extent import Shape
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.ops.indexing import ArgExtreme
from lite.ops.logic import Compare
from lite.runtime.loader import load
from lite.runtime.predictor import Predictor
from lite.tasks.heads import HEAD_KEY, POSTPROCESSED
from lite.tasks.image_input import SEGMENTATION, ImageInput, ImageSource, Model, apply_image_options


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The int32 `class_map` has the image's height and width. `labels` names its values."""

    class_map: Array
    labels: list[str]

    def get_label(self, class_id: int) -> str:
        """Return the name of `class_id`, or its number if it has none."""
        return self.labels[class_id] if 0 <= class_id < len(self.labels) else str(class_id)


def build_class_map(
    output: Value, geometry: Geometry, region: Region | None, threshold: float | None = None
) -> Graph:
    """Return the graph from a segmenter's `output` to the classes of the model's input pixels.

    With `region`, the result has the classes of the image's pixels. Scores are interpolated before
    their maximum is found. A single score per pixel means class 1 where it exceeds `threshold`.
    """
    if geometry.mode == "crop":
        raise InputError("resize must be stretch or letterbox for a segmenter, got 'crop'")
    composer, size = Composer("postprocess"), geometry.input_size
    x, is_class_map = Operand(composer, output), output.real_dtype.kind != "f"
    if output.rank == 3:
        x = x.reshape(*x.shape, 1)
    elif output.rank == 4 and geometry.is_channels_first:
        x = x.transpose(0, 2, 3, 1)
    if len(x.shape) != 4 or x.shape[0] != 1 or (is_class_map and x.shape[3] != 1):
        raise InputError(f"a segmenter's first output must be one image, got {output}")
    x = x.cast(INT32 if is_class_map else FLOAT32)
    if x.shape[1:3] != size:
        whole = Region(size, size, (0, 0), size)
        x = x.apply_op(whole.make_inverse_resize(x.shape[1:3], (0, 0), size, not is_class_map))
    if not is_class_map and x.shape[3] != 1:
        x = x.apply_op(ArgExtreme(3))
    elif not is_class_map:
        if threshold is None:
            raise MissingArgumentError(
                f"the output {output} has one score per pixel, so it requires a score_threshold: "
                "0.5 for probabilities, or 0 for logits"
            )
        x = x.apply_op(Compare(">"), threshold)
    x = x.cast(INT32)
    if region:
        x = x.apply_op(region.make_inverse_resize(size, (0, 0), region.frame_size, False))
    return Graph([output], [x.reshape(*x.shape[1:3]).to_output("class_map")], composer.nodes)


class ImageSegmenter:
    """Runs the semantic segmenter `predictor`. `image_options` override its metadata.

    `score_threshold` is for a model that has a single score per pixel.
    """

    def __init__(
        self, predictor: Model, score_threshold: float | None = None, **image_options: Any
    ) -> None:
        self._metadata = apply_image_options(predictor, SEGMENTATION, **image_options)
        self._predictor, self._threshold = predictor, score_threshold
        self._input = ImageInput(predictor.inputs, self._metadata, getattr(predictor, "target", ""))
        self._get_decoder = functools.lru_cache(1)(self._create_decoder)

    def segment(self, image: ImageSource) -> Segmentation:
        """Return the classes in `image`: a uint8 RGB array of any size, a `Frame` or a path."""
        inputs, region = self._input.prepare_inputs(image)
        class_map = self._predictor.run(inputs)[0]
        is_postprocessed = self._metadata.get(HEAD_KEY) == POSTPROCESSED
        if not is_postprocessed:
            [class_map] = self._get_decoder(class_map.shape).run(class_map)
        if not (is_postprocessed and PIXEL_ORDER_KEY in self._metadata):
            resize = region.make_inverse_resize(class_map.shape, (0, 0), region.frame_size, False)
            class_map = resize.compute(class_map[None, ..., None])[0, ..., 0]
        height, width = region.frame_size  # A YUV frame may be one pixel larger than its image.
        return Segmentation(class_map[:height, :width], get_stored_labels(self._metadata))

    def _create_decoder(self, shape: Shape) -> Predictor:
        spec = self._predictor.outputs[0]
        output = Value("scores", spec.dtype, shape, spec.quantization)
        graph = build_class_map(output, self._input.geometry, None, self._threshold)
        return load(serialize_model(graph), self._input.target)
