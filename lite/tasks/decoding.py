"""Decoding and suppression of a detector's outputs, as a graph of core operators.

`ObjectDetector` runs this graph in NumPy, and `lite convert --postprocess` appends it to the model.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lite.composition import Composer, Operand
from lite.dtypes import FLOAT32, INT32, INT64
from lite.inputs.geometry import Geometry, Region, map_to_image
from lite.ir.extent import Dim, get_bounds, minimum
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.ops.box_selection import SelectBoxes
from lite.ops.elementwise import Divide, Round, Sigmoid
from lite.ops.indexing import ArgExtreme, CountNonZero, TopK
from lite.ops.linear import MatMul
from lite.ops.logic import Compare
from lite.ops.movement import Broadcast, Gather
from lite.ops.reduction import Reduce, Softmax
from lite.tasks.heads import Head
from lite.tasks.image_input import DEFAULT_THRESHOLDS

_COUNT_SYMBOL = "detection_count"
# The distance between the classes' regions of the plane, in sides of the model's input.
_CLASS_SPACING = 4
_GRID_WIDTH = 16


class _Candidates(NamedTuple):
    """Boxes `[n, 4]`, their scores `[n]`, their classes `[n]` and any other fields `[n, m]`."""

    boxes: Operand
    scores: Operand
    class_ids: Operand
    extras: Operand | None = None


def build_decoding(
    head: Head,
    outputs: Sequence[Value],
    geometry: Geometry,
    max_count: int,
    region: Region | None = None,
) -> Graph:
    """Return the graph from `outputs` and the two thresholds to at most `max_count` detections.

    Its outputs are `boxes`, `scores` and `class_ids`, by descending score, and then any `keypoints`
    and `mask_logits`. Coordinates are in the model's input, or with `region` in the image.
    """
    composer, (height, width) = Composer("postprocess"), geometry.input_size
    thresholds = [Value(name, FLOAT32, ()) for name in DEFAULT_THRESHOLDS]
    score_threshold, iou_threshold = (Operand(composer, value) for value in thresholds)
    tensors = [Operand(composer, outputs[index]).cast(FLOAT32) for index in head.output_indices]
    candidates = _read_candidates(head, tensors)
    scale = (width, height) if head.is_normalized else (1, 1)
    boxes = candidates.boxes * (scale * 2) if head.is_normalized else candidates.boxes
    if head.kind in ("yolo", "yolo-top-k", "yolov5"):
        shifted = _separate_classes(boxes, candidates.class_ids, max(height, width))
        indices = _suppress(shifted, candidates.scores, iou_threshold, score_threshold, max_count)
    else:
        indices = _select_best(candidates.scores, score_threshold, max_count)
    count, rows = indices.shape[0], indices
    if head.kind == "detr-sigmoid":  # Each pair of a box and a class is a candidate.
        rows = indices.apply_op(Divide(), composer.add_constant(head.class_count, INT64))
    results = {
        "boxes": boxes.apply_op(Gather(), rows),
        "scores": candidates.scores.apply_op(Gather(), indices),
        "class_ids": candidates.class_ids.apply_op(Gather(), indices).cast(INT32),
    }
    if candidates.extras:
        extras = candidates.extras.apply_op(Gather(), rows)
        if field_count := math.prod(head.keypoint_shape):
            keypoints = extras.slice_axis(1, 0, field_count).reshape(count, *head.keypoint_shape)
            results["keypoints"] = keypoints * (*scale, 1)[: head.keypoint_shape[1]]
        if head.mask_channel_count:
            coefficients = extras.slice_axis(1, field_count, head.mask_channel_count)
            results["mask_logits"] = _combine_prototypes(coefficients, tensors[1], geometry)
    if region:
        results = map_to_image(results, region, composer.add_dims)
    values = [result.to_output(name) for name, result in results.items()]
    return Graph([*outputs, *thresholds], values, composer.nodes)


def _read_candidates(head: Head, tensors: list[Operand]) -> _Candidates:
    """Return the candidates in `tensors`, with boxes as x0, y0, x1 and y1 in the head's units."""
    if head.kind in ("ssd", "boxes"):
        boxes, class_ids, scores = tensors
        count = scores.shape[-1]
        boxes = boxes.reshape(count, 4)
        if head.kind == "ssd":
            boxes = boxes.apply_op(Gather(1), boxes.composer.add_constant((1, 0, 3, 2), INT64))
        return _Candidates(boxes, scores.reshape(count), class_ids.reshape(count))
    table = tensors[0].reshape(*tensors[0].shape[1:])
    # The rows of a raw YOLO head are its fields. Reducing them in place avoids a transposition.
    axis = 0 if head.kind == "yolo" else 1
    count = table.shape[1 - axis]

    def read_fields(start: Dim, size: int) -> Operand:
        fields = table.slice_axis(axis, start, size)
        return fields if axis else fields.transpose(1, 0)

    extra_count = head.extra_field_count
    extras = read_fields(table.shape[axis] - extra_count, extra_count) if extra_count else None
    if head.kind == "yolo-end-to-end":
        boxes = read_fields(0, 4)
    else:
        centers, half_sides = read_fields(0, 2), read_fields(2, 2) * 0.5
        boxes = (centers - half_sides).concat(1, centers + half_sides)
    if head.kind in ("yolo-end-to-end", "yolo-top-k", "rtdetr"):
        scores, class_ids = (read_fields(start, 1).reshape(count) for start in (4, 5))
        return _Candidates(boxes, scores, class_ids, extras)
    if head.kind == "detr-sigmoid":
        scores = tensors[1].apply_op(Sigmoid())
        labels = boxes.composer.add_constant(np.arange(head.class_count), INT32)
        class_ids = labels.apply_op(Broadcast(scores.shape))
        return _Candidates(boxes, *(x.reshape(scores.value.size) for x in (scores, class_ids)))
    if head.kind == "detr":  # The last class means that there is no object.
        scores = tensors[1].reshape(*tensors[1].shape[1:]).apply_op(Softmax())
        scores = scores.slice_axis(1, 0, head.class_count)
    elif head.kind == "yolov5":
        scores = read_fields(5, head.class_count) * read_fields(4, 1)
    else:
        scores = table.slice_axis(axis, 4, head.class_count)
    best = (scores.apply_op(op).reshape(count) for op in (Reduce("max", (axis,)), ArgExtreme(axis)))
    return _Candidates(boxes, next(best), next(best), extras)


def _separate_classes(boxes: Operand, class_ids: Operand, side: int) -> Operand:
    """Move each class's `boxes` to its own cell of a grid, so that two classes never overlap.

    Unlike a single row of cells, a grid keeps float32 coordinates precise with many classes.
    """
    indices = class_ids.cast(FLOAT32).reshape(*class_ids.shape, 1)
    rows = (indices / _GRID_WIDTH).apply_op(Round("down"))
    columns, spacing = indices - rows * _GRID_WIDTH, _CLASS_SPACING * side
    return boxes + (columns * ((spacing, 0) * 2) + rows * ((0, spacing) * 2))


def _suppress(
    boxes: Operand, scores: Operand, iou_threshold: Operand, threshold: Operand, max_count: int
) -> Operand:
    """Return the indices of the boxes that non-maximum suppression selects."""
    box_count = boxes.shape[0]
    rows, count = boxes.composer.add_node(
        SelectBoxes(minimum(max_count, box_count)),
        boxes.reshape(1, box_count, 4),
        scores.reshape(1, 1, box_count),
        iou_threshold,
        threshold,
    )
    return _trim_padding(rows.slice_axis(1, 2, 1).reshape(rows.shape[0]), count)


def _select_best(scores: Operand, threshold: Operand, max_count: int) -> Operand:
    """Return the indices of the highest `scores` that exceed `threshold`."""
    best, indices = scores.composer.add_node(TopK(minimum(max_count, scores.shape[0])), scores)
    return _trim_padding(indices, best.apply_op(Compare(">"), threshold).apply_op(CountNonZero()))


def _trim_padding(indices: Operand, count: Operand) -> Operand:
    row_count = count.define_dim(_COUNT_SYMBOL, 0, get_bounds(indices.shape[0])[1])
    return indices.slice_axis(0, 0, row_count)


def _combine_prototypes(coefficients: Operand, prototypes: Operand, geometry: Geometry) -> Operand:
    """Return each detection's mask logits, which cover the model's input."""
    if not geometry.is_channels_first:
        prototypes = prototypes.transpose(0, 3, 1, 2)
    _, channel_count, height, width = prototypes.shape
    logits = coefficients.apply_op(MatMul(), prototypes.reshape(channel_count, height * width))
    return logits.reshape(coefficients.shape[0], height, width)
