"""Lowerings of the SSD post-processing operator and of non-maximum suppression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite.ops.elementwise import Cast, Exp
from lite.ops.movement import Concat
from lite.ops.nms import NonMaxSuppression
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.error_context import translate_decode_errors
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering
from lite_converter.frontends.tflite.lowerings.suppression_loop import build_suppression_loop

_DEFAULT_OPTIONS = {
    "detections_per_class": 100,
    "use_regular_nms": False,
    "max_classes_per_detection": 1,
}
_SCALE_OPTIONS = ("y_scale", "x_scale", "h_scale", "w_scale")
_REQUIRED_OPTIONS = (
    "max_detections",
    "num_classes",
    "nms_score_threshold",
    "nms_iou_threshold",
    *_SCALE_OPTIONS,
)
_INTEGER_OPTIONS = ("max_detections", "num_classes", "detections_per_class")
# The exception types that the flexbuffers package raises for corrupt input.
_FLEXBUFFER_ERRORS = (IndexError, KeyError, OverflowError, TypeError, ValueError)


def _get_previous_float32(limit: float) -> float:
    """Return the largest float32 below `limit`, so that `x > result` means `x >= limit`."""
    return float(np.nextafter(np.float32(limit), np.float32(-np.inf)))


def _decode_options(contents: bytes) -> dict[str, Any]:
    """Decode the flexbuffer map `contents`, skipping TensorFlow's internal `_` attributes."""
    values = {}
    with translate_decode_errors("the custom options map", *_FLEXBUFFER_ERRORS):
        options = flexbuffers.GetRoot(contents).AsMap
        charge_budget(len(options))
        for key, item in zip(options.Keys, options.Values, strict=True):
            # Nested vectors may share elements and expand without bound, so accept only scalars.
            if not (name := key.AsKey).startswith("_"):
                if not (item.IsNumeric or item.IsBool):
                    raise MalformedModelError(f"the option {name} must be a number or a boolean")
                values[name] = item.Value
    return values


def _read_options(node: TfliteNode) -> dict[str, Any]:
    """Return the validated custom options of `node`, with defaults for the optional ones."""
    options = _DEFAULT_OPTIONS | _decode_options(node.get_custom_options())
    if missing := [name for name in _REQUIRED_OPTIONS if name not in options]:
        raise MalformedModelError(f"the required options {missing} are missing")
    if unknown := [name for name in options if name not in {*_DEFAULT_OPTIONS, *_REQUIRED_OPTIONS}]:
        raise UnsupportedError(f"the options {unknown} are not supported")
    for name in _INTEGER_OPTIONS:
        if type(options[name]) is not int:
            raise MalformedModelError(f"the option {name} must be an integer, got {options[name]}")
    if (class_count := options["max_classes_per_detection"]) != 1:
        raise UnsupportedError(f"max_classes_per_detection must be 1, got {class_count}")
    return options


def _decode_boxes(
    builder: Builder, offsets: Value, anchors: Value, scales: Sequence[float]
) -> Value:
    """Return box corners from the center and log-size `offsets` relative to `anchors`.

    `scales` contains the divisors of the y, x, height and width offsets.
    """

    def slice_column_pair(x: Value, start: int) -> Expression:
        return Expression(builder, tensor_ops.slice_axis(builder, x, 1, start, 2))

    center_scales = builder.add_constant(scales[:2], FLOAT32)
    size_scales = builder.add_constant(scales[2:], FLOAT32)
    center_offsets = slice_column_pair(offsets, 0) / center_scales
    centers = center_offsets * slice_column_pair(anchors, 2) + slice_column_pair(anchors, 0)
    size_factors = (slice_column_pair(offsets, 2) / size_scales).apply_op(Exp())
    half_sizes = size_factors * (slice_column_pair(anchors, 2) * 0.5)
    return builder.add_op(Concat(1), (centers - half_sizes).value, (centers + half_sizes).value)


@register_lowering("TFLite_Detection_PostProcess")
def _lower_detection_postprocess(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    """Lower box decoding and suppression, returning boxes, classes, scores and their count."""
    options = _read_options(node)
    offsets, scores = (builder.reshape(x, x.shape[1:]) for x in (node[0], node[1]))
    background_count = scores.shape[1] - options["num_classes"]
    if background_count not in (0, 1):
        raise MalformedModelError(
            f"the scores must have num_classes={options['num_classes']} columns, "
            f"or one more for the background, got {node[1]}"
        )
    limit, is_per_class = options["max_detections"], options["use_regular_nms"]
    op = NonMaxSuppression(
        limit,
        class_limit=options["detections_per_class"] if is_per_class else max(limit, 1),
        threshold=_get_previous_float32(options["nms_score_threshold"]),
        overlap=float(options["nms_iou_threshold"]),
        across_classes=not is_per_class,
    )
    boxes, box_scores, classes, _, count = builder.add_node(
        op,
        _decode_boxes(builder, offsets, node[2], [options[name] for name in _SCALE_OPTIONS]),
        tensor_ops.slice_axis(builder, scores, 1, background_count, options["num_classes"]),
    ).outputs
    results = (
        boxes,
        builder.add_op(Cast(FLOAT32), classes),
        box_scores,
        builder.add_op(Cast(FLOAT32), count),
    )
    return [builder.reshape(x, (1, *x.shape)) for x in results]


@register_lowering("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _lower_nms(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    """Lower suppression to its kernel, or to a loop if it is soft or has arguments from data."""
    has_scores = node.kind.endswith("V5")
    if not all(map(is_known, node.list_inputs()[2:])) or (has_scores and node.get_number(5) > 0):
        indices, scores, count = build_suppression_loop(builder, node)
        return [indices, scores, count] if has_scores else [indices, count]
    (limit,), overlap, threshold = node.get_integers(2, 1), node.get_number(3), node.get_number(4)
    op = NonMaxSuppression(limit, max(limit, 1), threshold, _get_previous_float32(overlap))
    score_column = builder.reshape(node[1], (*node[1].shape, 1))
    _, scores, _, indices, count = builder.add_node(op, node[0], score_column).outputs
    return [indices, scores, count] if has_scores else [indices, count]
