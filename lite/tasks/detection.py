"""`ObjectDetector`: from an image to boxes, masks and keypoints in its pixels."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.errors import InputError, UnsupportedError
from lite.inputs.geometry import Geometry, Region, map_to_image, parse_integers
from lite.inputs.labels import get_class_names
from lite.inputs.preprocessing import PIXEL_ORDER_KEY
from lite.ir.extent import UNBOUNDED, Shape
from lite.ir.spec import TensorSpec
from lite.ir.value import Value
from lite.runtime.executable import Executable
from lite.runtime.predictor import Predictor
from lite.tasks.heads import (
    HEAD_KEY,
    KEYPOINT_SHAPE_KEY,
    NORMALIZED_BOXES_KEY,
    POSTPROCESSED,
    get_head,
)
from lite.tasks.image_input import (
    DEFAULT_THRESHOLDS,
    DETECTION,
    ImageInput,
    ImageSource,
    Model,
    apply_image_options,
    check_count,
)

DEFAULT_MAX_DETECTION_COUNT = 300
MAX_COUNT_KEY = "max_detection_count"
"""The metadata key of the limit that `--postprocess` built into a model."""
_MAX_CACHED_DECODERS = 16
_MASK_BLOCK_PIXELS = 1 << 14
"""A mask is interpolated in blocks of rows whose temporaries stay in the CPU's cache."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in an image, by descending score. Coordinates are in its pixels."""

    boxes: Array
    """float32 `[n, 4]`: x0, y0, x1, y1."""
    scores: Array
    class_ids: Array
    labels: list[str]
    """The name of each object's class, or its number if the model has no names."""
    keypoints: Array | None
    """float32 `[n, keypoints, 3]`: x, y and, if the model has it, a confidence."""
    _mask_logits: Array | None = field(repr=False)
    _region: Region = field(repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def masks(self) -> Array | None:
        """bool `[n, height, width]`, or None if the model has no masks. Computed on first use."""
        if self._mask_logits is None:
            return None
        frame_size: Any = self._region.frame_size
        masks = np.zeros((len(self), *frame_size), bool)
        for index, mask in enumerate(masks):
            x, y, window = self.compute_box_mask(index)
            mask[y : y + len(window), x : x + window.shape[1]] = window
        return masks

    @property
    def has_masks(self) -> bool:
        return self._mask_logits is not None

    def compute_box_mask(self, index: int) -> tuple[int, int, Array]:
        """Return the x and y of the first pixel in box `index`, and the mask within that box."""
        if self._mask_logits is None:
            raise UnsupportedError("the model has no masks")
        x0, y0, x1, y1 = np.ceil(np.nan_to_num(self.boxes[index])).astype(int).tolist()
        mask, logits = np.empty((max(y1 - y0, 0), max(x1 - x0, 0)), bool), self._mask_logits[index]
        if mask.size:
            resize = self._region.make_inverse_resize(logits.shape, (y0, x0), mask.shape, True)
            (rows, row_weights), (columns, weights) = map(
                resize.compute_samples, (1, 2), logits.shape
            )
            logits = logits.take(np.arange(rows[0], rows[-1] + 2), 0, mode="clip")
            left, right = (logits.take(x, 1, mode="clip") for x in (columns, columns + 1))
            lines = resize.interpolate(left, right, weights)
            slopes, rows = lines[:-1] - lines[1:], rows - rows[0]
            step = max(_MASK_BLOCK_PIXELS // len(columns), 1)
            for block in (slice(start, start + step) for start in range(0, len(mask), step)):
                decrease = slopes[rows[block]]
                decrease *= row_weights[block, None]
                np.greater(lines[rows[block]], decrease, out=mask[block])
        return x0, y0, mask


class DetectionDecoder:
    """Decodes the outputs of a model with the given `inputs`, `outputs` and `metadata`."""

    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        metadata: Mapping[str, str],
        score_threshold: float = DEFAULT_THRESHOLDS["score_threshold"],
        iou_threshold: float = DEFAULT_THRESHOLDS["iou_threshold"],
        max_detection_count: int | None = None,
    ) -> None:
        self.thresholds: dict[str, Array] = {}
        for name, value in zip(DEFAULT_THRESHOLDS, (score_threshold, iou_threshold), strict=True):
            if not (isinstance(value, numbers.Real) and 0 <= value <= 1):
                raise InputError(f"{name} must be in [0, 1], got {value!r}")
            self.thresholds[name] = np.array(value, FLOAT32)
        self._specs, self._geometry = outputs, Geometry.from_model(inputs[0], metadata)
        self.head = get_head(outputs, metadata, self._geometry.is_channels_first)
        self._class_names = get_class_names(metadata, self.head.class_count)
        self._is_in_image = self.head.kind == POSTPROCESSED and PIXEL_ORDER_KEY in metadata
        stored_limit = parse_integers(metadata, MAX_COUNT_KEY, 1, UNBOUNDED)
        if max_detection_count is None:
            max_detection_count = min(stored_limit, default=DEFAULT_MAX_DETECTION_COUNT)
        check_count(MAX_COUNT_KEY, max_detection_count, min(stored_limit, default=UNBOUNDED))
        self._max_count, self.input_size = int(max_detection_count), self._geometry.input_size
        self._get_predictor = functools.lru_cache(_MAX_CACHED_DECODERS)(self._create_predictor)

    def decode(self, arrays: Sequence[Array], region: Region | None = None) -> Detections:
        """Return the detections in `arrays`, for an image at `region` or else in input pixels."""
        specs, size = self._specs, self._geometry.input_size
        if self.head.kind != POSTPROCESSED:
            predictor = self._get_predictor(tuple(array.shape for array in arrays))
            specs, arrays = predictor.outputs, predictor.run([*arrays, *self.thresholds.values()])
        results = {spec.name: x[: self._max_count] for spec, x in zip(specs, arrays, strict=True)}
        region = region or Region(size, size, (0, 0), size)
        if self._is_in_image:  # A YUV frame that was made from an image may be one pixel larger.
            limits = np.array(region.frame_size[::-1] * 2, FLOAT32)
            results["boxes"] = np.minimum(results["boxes"], limits)
        else:
            results = map_to_image(results, region, functools.partial(np.array, dtype=FLOAT32))
        class_ids = results["class_ids"]
        labels = [self._class_names.get(index) or str(index) for index in class_ids.tolist()]
        boxes, scores = results["boxes"], results["scores"]
        keypoints, mask_logits = results.get("keypoints"), results.get("mask_logits")
        return Detections(boxes, scores, class_ids, labels, keypoints, mask_logits, region)

    def _create_predictor(self, shapes: tuple[Shape, ...]) -> Predictor:
        from lite.tasks.decoding import build_decoding  # A postprocessed model starts without it.

        values = [
            Value(f"output{index}", spec.dtype, shape, spec.quantization)
            for index, (spec, shape) in enumerate(zip(self._specs, shapes, strict=True))
        ]
        graph = build_decoding(self.head, values, self._geometry, self._max_count)
        return Predictor(Executable.from_graph(graph))


class ObjectDetector:
    """Finds the objects whose score exceeds `score_threshold`, with the detector `predictor`.

    Of two boxes of one class whose intersection over union exceeds `iou_threshold`, a raw YOLO head
    keeps the better one. The keyword-only parameters override the metadata.
    """

    def __init__(
        self,
        predictor: Model,
        score_threshold: float = DEFAULT_THRESHOLDS["score_threshold"],
        iou_threshold: float = DEFAULT_THRESHOLDS["iou_threshold"],
        max_detection_count: int | None = None,
        *,
        head: str | None = None,
        normalized_boxes: bool = False,
        keypoint_shape: Sequence[int] | None = None,
        **image_options: Any,
    ) -> None:
        metadata = apply_image_options(predictor, DETECTION, **image_options)
        if head is not None:
            metadata[HEAD_KEY] = head
        if normalized_boxes:
            metadata[NORMALIZED_BOXES_KEY] = "1"
        if keypoint_shape is not None:
            metadata[KEYPOINT_SHAPE_KEY] = ",".join(map(str, keypoint_shape))
        self._predictor = predictor
        self._input = ImageInput(predictor.inputs, metadata, getattr(predictor, "target", "auto"))
        self._decoder = DetectionDecoder(
            predictor.inputs,
            predictor.outputs,
            metadata,
            score_threshold,
            iou_threshold,
            max_detection_count,
        )

    def detect(self, image: ImageSource) -> Detections:
        """Return the objects in `image`: a uint8 RGB array of any size, a `Frame` or a path."""
        inputs, region = self._input.prepare_inputs(image)
        if self._decoder.head.kind == POSTPROCESSED:
            inputs |= self._decoder.thresholds
        return self._decoder.decode(self._predictor.run(inputs), region)
