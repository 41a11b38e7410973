"""Lowerings of detection post-processing: YOLO's box decoding, and suppression."""

import math
from typing import NamedTuple

from lite.dtypes import FLOAT32, INT32, INT64
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import UNBOUNDED, Dim, Shape, maximum, minimum
from lite.ir.value import Value
from lite.ops.box_selection import SelectBoxes
from lite.ops.elementwise import Exp, Maximum, Minimum, Sigmoid
from lite.ops.indexing import GatherNd, TopK
from lite.ops.logic import Bitwise, Compare, Where
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.box_selection import build_box_selection
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.paddle.context import PaddleNode, register_lowering

# Paddle's ratio for two empty boxes is NaN, which suppresses at any threshold.
_EMPTY_OVERLAP = 2.0


@register_lowering("yolo_box", inputs="X ImgSize", outputs="Boxes Scores")
def _lower_yolo_box(builder: Builder, node: PaddleNode) -> dict[str, Value]:
    x, anchors = node.get_input("X", "f", 4, 4), node.get_integers("anchors")
    if not anchors or len(anchors) % 2:
        raise MalformedModelError(f"anchors must be pairs of a width and a height, got {anchors}")
    batch, _, height, width = x.shape
    class_count, dtype = node.get_integer("class_num", minimum=1), x.real_dtype
    shape = (batch, len(anchors) // 2, height, width)

    def move_fields_last(planes: Value, field_count: int) -> Value:
        split = builder.reshape(planes, (*shape[:2], field_count, height, width))
        return builder.transpose(split, (0, 1, 3, 4, 2))

    iou_count = shape[1] * node.get_bool("iou_aware", False)
    iou_planes, planes = tensor_ops.build_split(builder, x, 1, (iou_count, -1))
    offsets, log_sizes, objectness, logits = (
        Expression(builder, field)
        for field in tensor_ops.build_split(
            builder, move_fields_last(planes, 5 + class_count), 4, (2, 2, 1, class_count)
        )
    )
    confidence, iou_weight = objectness.apply_op(Sigmoid()), node.get_float("iou_aware_factor", 0.5)
    if iou_count:
        iou = builder.add_op(Sigmoid(), move_fields_last(iou_planes, 1))
        first, second = (
            expressions.build_power(builder, base, builder.add_constant(exponent, dtype))
            for base, exponent in ((confidence.value, 1 - iou_weight), (iou, iou_weight))
        )
        confidence = Expression(builder, first) * second
    image_sizes = builder.reshape(node.get_input("ImgSize", "i", 2, 2), (batch, 1, 1, 1, 2))
    image_sizes = builder.cast(tensor_ops.build_flip(builder, image_sizes, 4), dtype)
    grid_sizes = Expression(builder, builder.cast(builder.add_dim_vector([width, height]), dtype))
    scale = node.get_float("scale_x_y", 1)
    cells = builder.cast(_build_cell_coordinates(builder, (height, width)), dtype)
    positions = offsets.apply_op(Sigmoid()) * scale + cells - 0.5 * (scale - 1)
    centers = positions * image_sizes / grid_sizes
    anchor_sizes = builder.reshape(builder.add_constant(anchors, dtype), (-1, 1, 1, 2))
    input_sizes = grid_sizes * node.get_integer("downsample_ratio", 32, minimum=1)
    half_sizes = log_sizes.apply_op(Exp()) * anchor_sizes * image_sizes / input_sizes * 0.5
    lower, upper = centers - half_sizes, centers + half_sizes
    if node.get_bool("clip_bbox", True):
        lower = lower.apply_op(Maximum(), 0)
        upper = upper.apply_op(Minimum(), Expression(builder, image_sizes) - 1)
    is_rejected = confidence.apply_op(Compare("<"), node.get_float("conf_thresh", 0.01))
    results = {
        "Boxes": builder.add_op(Concat(4), lower.value, upper.value),
        "Scores": (logits.apply_op(Sigmoid()) * confidence).value,
    }
    return {
        slot: builder.reshape(
            is_rejected.apply_op(Where(), confidence.make_operand(0), value).value,
            (batch, shape[1] * height * width, value.shape[4]),
        )
        for slot, value in results.items()
    }


def _build_cell_coordinates(builder: Builder, sizes: Shape) -> Value:
    """Return the int64 column and row of each cell of a grid, as `[*sizes, 2]`."""
    indices = [tensor_ops.build_axis_indices(builder, sizes, axis) for axis in (1, 0)]
    planes = [tensor_ops.build_expand(builder, x, sizes) for x in indices]
    return tensor_ops.build_stack(builder, planes, 2)


class _Detections(NamedTuple):
    """Vectors with one element per detection. Paddle outputs them by ascending `sort_keys`."""

    images: Value
    labels: Value
    scores: Value
    boxes: Value
    flat_indices: Value
    sort_keys: Value


@register_lowering(
    "multiclass_nms multiclass_nms2 multiclass_nms3",
    pir="multiclass_nms3",
    inputs="BBoxes Scores RoisNum",
    outputs="Out Index NmsRoisNum",
)
def _lower_multiclass_nms(builder: Builder, node: PaddleNode) -> dict[str, Value]:
    boxes, scores = node.get_input("BBoxes", "f", 3, 3), node.get_input("Scores", "f", 2, 3)
    if (boxes.shape[2], boxes.real_dtype) != (4, FLOAT32):
        raise UnsupportedError(f"the boxes must be float32 with 4 coordinates, got {boxes}")
    image_limit = _read_limit(node, "keep_top_k")
    if scores.rank == 3:
        node.ignore_fields("RoisNum")
        detections = _select_shared_boxes(builder, node, boxes, scores)
        image_count = scores.shape[0]
    else:
        starts, ends = _build_image_ranges(builder, node, boxes)
        detections = _select_class_boxes(builder, node, boxes, scores, (starts, ends))
        image_count = starts.shape[0]
    rows, counts = _keep_best(builder, detections, image_count, image_limit)
    labels, best_scores, best_boxes, flat_indices = (
        builder.add_op(Gather(), value, rows) for value in detections[1:5]
    )
    columns = [tensor_ops.build_unsqueeze(builder, x, [1]) for x in (labels, best_scores)]
    result = builder.add_op(Concat(1), builder.cast(columns[0], FLOAT32), columns[1], best_boxes)
    slots = node.operation.outputs
    if not (slots.get("Index") or slots.get(1)):
        if slots.get("NmsRoisNum"):
            raise UnsupportedError("the output NmsRoisNum requires the output Index")
        return {"Out": _mark_empty_result(builder, result)}
    indices = builder.cast(tensor_ops.build_unsqueeze(builder, flat_indices, [1]), INT32)
    return {"Out": result, "Index": indices, "NmsRoisNum": builder.cast(counts, INT32)}


def _read_limit(node: PaddleNode, name: str) -> int:
    """Return the attribute `name`, in which a negative value means no limit."""
    limit = node.get_integer(name)
    return UNBOUNDED if limit < 0 else min(limit, UNBOUNDED)


def _select_boxes(
    builder: Builder, node: PaddleNode, boxes: Value, scores: Value, class_axis: int
) -> list[Value]:
    """Return the three index vectors of `SelectBoxes`, without the background on `class_axis`."""
    if not 0 <= (overlap := node.get_float("nms_threshold", 0.3)) <= 1:
        raise UnsupportedError(f"nms_threshold must be in [0, 1], got {overlap}")
    if (background := node.get_integer("background_label", 0)) >= 0:
        labels = Expression(
            builder, tensor_ops.build_axis_indices(builder, scores.shape, class_axis)
        )
        excluded = builder.add_constant(math.nan, FLOAT32)
        scores = (
            labels.apply_op(Compare("=="), background).apply_op(Where(), excluded, scores).value
        )
    candidate_limit = _read_limit(node, "nms_top_k")
    op = SelectBoxes(
        minimum(scores.shape[2], min(candidate_limit, _read_limit(node, "keep_top_k"))),
        candidate_limit,
        is_inclusive=not node.get_bool("normalized", True),
        empty_overlap=_EMPTY_OVERLAP,
        overlap_decay=min(node.get_float("nms_eta", 1), 1.0),
    )
    thresholds = (overlap, node.get_float("score_threshold"))
    selected = build_box_selection(
        builder, op, boxes, scores, *(builder.add_constant(x, FLOAT32) for x in thresholds)
    )
    return tensor_ops.split_coordinates(builder, selected)


def _scale_indices(builder: Builder, indices: Value, size: Dim) -> Expression:
    return Expression(builder, indices) * builder.add_dim_vector([size])


def _select_shared_boxes(
    builder: Builder, node: PaddleNode, boxes: Value, scores: Value
) -> _Detections:
    """Suppress `boxes`, `[images, n, 4]`, with `scores`, `[images, classes, n]`."""
    images, labels, indices = _select_boxes(builder, node, boxes, scores, class_axis=1)
    return _Detections(
        images,
        labels,
        builder.add_op(GatherNd(), scores, images, labels, indices),
        builder.add_op(GatherNd(), boxes, images, indices),
        (_scale_indices(builder, images, scores.shape[2]) + indices).value,
        tensor_ops.build_axis_indices(builder, images.shape, 0),
    )


def _build_image_ranges(builder: Builder, node: PaddleNode, boxes: Value) -> tuple[Value, Value]:
    """Return the first and the end row of each image in `boxes`, from `RoisNum` or the LoD."""
    if node.get_optional("RoisNum"):
        counts = builder.cast(node.get_input("RoisNum", "i", 1, 1), INT64)
        ends = tensor_ops.build_cumulative_reduce(builder, "sum", counts, 0, False, False)
        return (Expression(builder, ends) - counts).value, ends
    if boxes not in node.state.lods:
        raise UnsupportedError(
            "scores of 2 axes require RoisNum, or boxes with the LoD of an input"
        )
    offsets = builder.cast(node.state.lods[boxes].levels[-1], INT64)
    starts, ends = (
        tensor_ops.slice_axis(builder, offsets, 0, start, offsets.shape[0] - 1) for start in (0, 1)
    )
    return starts, ends


def _select_class_boxes(
    builder: Builder, node: PaddleNode, boxes: Value, scores: Value, ranges: tuple[Value, Value]
) -> _Detections:
    """Suppress `boxes`, `[n, classes, 4]`, with `scores`, `[n, classes]`, within each of `ranges`.

    The classes are the batch of `SelectBoxes`, and the images take the role of its classes.
    """
    box_count, class_count = scores.shape
    starts, ends = (tensor_ops.build_unsqueeze(builder, x, [1]) for x in ranges)
    rows = Expression(builder, tensor_ops.build_axis_indices(builder, (box_count,), 0))
    is_in_image = rows.apply_op(Compare(">="), starts).apply_op(
        Bitwise("and"), rows.apply_op(Compare("<"), ends)
    )
    class_scores = tensor_ops.build_unsqueeze(builder, builder.transpose(scores, (1, 0)), [1])
    masked = is_in_image.apply_op(Where(), class_scores, builder.add_constant(math.nan, FLOAT32))
    labels, images, indices = _select_boxes(
        builder, node, builder.transpose(boxes, (1, 0, 2)), masked.value, class_axis=0
    )
    groups = _scale_indices(builder, images, class_count) + labels
    return _Detections(
        images,
        labels,
        builder.add_op(GatherNd(), scores, indices, labels),
        builder.add_op(GatherNd(), boxes, indices, labels),
        (_scale_indices(builder, indices, class_count) + labels).value,
        (_scale_indices(builder, groups.value, box_count) + indices).value,
    )


def _keep_best(
    builder: Builder, detections: _Detections, image_count: Dim, limit: int
) -> tuple[Value, Value]:
    """Return the indices, in output order, of the `limit` best detections of each image.

    The second result is their number in each image.
    """
    images = Expression(builder, tensor_ops.build_axis_indices(builder, (image_count, 1), 0))
    scores = images.apply_op(Compare("=="), detections.images).apply_op(
        Where(), detections.scores, builder.add_constant(-math.inf, FLOAT32)
    )
    top_count = minimum(detections.scores.shape[0], limit)
    top_scores, candidates = builder.add_node(TopK(top_count), scores.value).outputs
    is_kept = Expression(builder, top_scores).apply_op(Compare(">"), -math.inf)
    counts = tensor_ops.build_reduce(builder, "sum", builder.cast(is_kept.value, INT64), [1], False)
    total = tensor_ops.build_reduce(builder, "sum", counts, [0], keep=True)
    [row_count] = builder.read_dims(total, "the number of detections")
    keys = is_kept.apply_op(
        Where(),
        builder.add_op(Gather(), detections.sort_keys, candidates),
        builder.add_constant(2**63 - 1, INT64),
    )
    flat_keys, flat_candidates = (
        builder.reshape(x, (image_count * top_count,)) for x in (keys.value, candidates)
    )
    _, order = builder.add_node(TopK(row_count, largest=False), flat_keys).outputs
    return builder.add_op(Gather(), flat_candidates, order), counts


def _mark_empty_result(builder: Builder, result: Value) -> Value:
    """Return `result`, or `[[-1]]` if it has no rows."""
    row_count, column_count = result.shape
    padded = tensor_ops.build_pad(builder, result, (0, 0), (1, 0), value=-1.0)
    sizes = (maximum(row_count, 1), 1 + (column_count - 1) * minimum(row_count, 1))
    return tensor_ops.build_slice(builder, padded, (0, 0), sizes)
