"""ONNX's `NonMaxSuppression`."""

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError
from lite.ir.extent import UNBOUNDED, Dim, get_bounds, minimum
from lite.ir.value import Value
from lite.ops.box_selection import SelectBoxes
from lite.ops.elementwise import Clip, Maximum, Minimum
from lite.ops.movement import Concat
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.box_selection import build_box_selection
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering


@register_lowering("NonMaxSuppression")
def _lower_nms(b: Builder, node: OnnxNode) -> Value:
    boxes, scores = node[0], node[1]
    if boxes.rank != 3 or scores.rank != 3:
        raise MalformedModelError(f"the boxes and scores must have 3 axes, got {boxes}, {scores}")
    first, second = (Expression(b, x) for x in tensor_ops.build_split(b, boxes, 2, (2, 2)))
    if node.get_attribute("center_point_box", 0):
        half_sides = second.apply_op(Clip(low=0.0)) * 0.5
        corners = (first - half_sides, first + half_sides)
    else:
        corners = (first.apply_op(Minimum(), second), first.apply_op(Maximum(), second))
    overlap, threshold = node.get_optional(3) or b.add_constant(0, FLOAT32), node.get_optional(4)
    return build_box_selection(
        b,
        SelectBoxes(_read_class_limit(b, node.get_optional(2), boxes.shape[1])),
        b.add_op(Concat(2), *(x.value for x in corners)),
        scores,
        *(b.reshape(x, ()) for x in (overlap, threshold) if x),
    )


def _read_class_limit(b: Builder, limit: Value | None, box_count: Dim) -> Dim:
    """Return `limit`, which is 0 if it is absent, clamped to `[0, box_count]`."""
    if limit is None:
        return 0
    limit, max_count = b.reshape(limit, ()), min(get_bounds(box_count)[1], UNBOUNDED)
    clamped = Expression(b, limit).apply_op(Maximum(), 0).apply_op(Minimum(), max_count)
    [class_limit] = b.read_dims(clamped.value, "max_output_boxes_per_class", high=max_count)
    return box_count if class_limit == max_count else minimum(class_limit, box_count)
