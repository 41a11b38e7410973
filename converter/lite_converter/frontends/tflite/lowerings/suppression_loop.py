"""Non-maximum suppression as a loop, for soft suppression and for arguments from data."""

import math
from typing import NamedTuple

from lite.dtypes import FLOAT32, INT32
from lite.ir.extent import maximum
from lite.ir.value import Value
from lite.ops.elementwise import Exp, Maximum, Minimum
from lite.ops.indexing import Iota
from lite.ops.logic import Bitwise, Compare, Where
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.loops import LoopBody, add_loop
from lite_converter.frontends.tflite.context import TfliteNode


class _Boxes(NamedTuple):
    """One vector for each edge of the boxes, with `top <= bottom` and `left <= right`."""

    top: Value
    left: Value
    bottom: Value
    right: Value

    @staticmethod
    def from_corners(builder: Builder, corners: Value) -> _Boxes:
        """Return the boxes `[n, 4]`, each of which is given by any two opposite `corners`."""
        columns = tensor_ops.build_unstack(builder, corners, 1, 4)
        return _Boxes(
            *(
                builder.add_op(op, *columns[axis::2])
                for op in (Minimum(), Maximum())
                for axis in (0, 1)
            )
        )

    def build_area(self, builder: Builder) -> Expression:
        """Return each box's area, which is 0 if two of its edges are in the wrong order."""
        height, width = (
            (Expression(builder, high) - low).apply_op(Maximum(), 0.0)
            for low, high in ((self.top, self.bottom), (self.left, self.right))
        )
        return height * width


def _build_iou(builder: Builder, boxes: _Boxes, index: Value) -> Expression:
    """Return the intersection over union of each of `boxes` with the one at `index`."""
    selected = _Boxes(*(builder.add_op(Gather(), edge, index) for edge in boxes))
    ops = (Maximum(), Maximum(), Minimum(), Minimum())
    common = _Boxes(*map(builder.add_op, ops, boxes, selected, strict=True)).build_area(builder)
    iou = common / (boxes.build_area(builder) + selected.build_area(builder) - common)
    return common.apply_op(Compare(">"), 0.0).apply_op(Where(), iou, common)


def _keep_if(is_kept: Expression, scores: Expression) -> Value:
    return is_kept.apply_op(Where(), scores, scores.make_operand(-math.inf)).value


def _has_candidate(builder: Builder, scores: Value) -> Value:
    padded = tensor_ops.build_pad(builder, scores, (0,), (1,), value=-math.inf)
    best = Expression(builder, tensor_ops.build_reduce(builder, "max", padded, [0], keep=False))
    return best.apply_op(Compare(">"), -math.inf).value


def build_suppression_loop(builder: Builder, node: TfliteNode) -> tuple[Value, Value, Value]:
    """Return the indices and scores that `node` selects, padded with zeros, and their count.

    Each iteration selects the highest score. It removes the boxes that overlap that one too much,
    and multiplies the other scores by `exp(-iou ** 2 / (2 * sigma))` if sigma is positive.
    """
    (limit,) = node.read_sizes(builder, 2, 1)
    overlap, threshold = (builder.reshape(node[index], ()) for index in (3, 4))
    sigma = Expression(
        builder, builder.reshape(node.get_optional(5) or builder.add_constant(0, FLOAT32), ())
    )
    decay = sigma.apply_op(Compare(">"), 0.0).apply_op(Where(), -0.5 / sigma, sigma.make_operand(0))
    boxes = _Boxes.from_corners(builder, node[0])
    scores = Expression(builder, builder.reshape(node[1], boxes.top.shape))
    candidates = _keep_if(scores.apply_op(Compare(">"), threshold), scores)

    def lower_body(inner: Builder, _: Value, state: list[Value]) -> LoopBody:
        index = tensor_ops.build_arg_extreme(inner, state[0], 0, largest=True, keep=True)
        iou = _build_iou(inner, boxes, index)
        decayed = (iou * decay * iou).apply_op(Exp()) * state[0]
        is_other = inner.add_op(Compare("!="), inner.add_op(Iota(state[0].size)), index)
        is_kept = iou.apply_op(Compare("<"), overlap).apply_op(Bitwise("and"), is_other)
        is_kept = is_kept.apply_op(Bitwise("and"), decayed.apply_op(Compare(">"), threshold))
        remaining = _keep_if(is_kept, decayed)
        selection = [inner.cast(index, INT32), inner.add_op(Gather(), state[0], index)]
        return LoopBody(_has_candidate(inner, remaining), [remaining], selection)

    trip_count = builder.reshape(builder.add_dim_vector([limit]), ())
    condition = _has_candidate(builder, candidates)
    _, selections = add_loop(builder, trip_count, condition, [candidates], lower_body)
    count = selections[0].size
    padded = (
        tensor_ops.build_pad(builder, x, (0,), (maximum(limit - count, 0),)) for x in selections
    )
    indices, selected_scores = (builder.reshape(x, (limit,)) for x in padded)
    count_scalar = builder.reshape(builder.add_dim_vector([count]), ())
    return indices, selected_scores, builder.cast(count_scalar, INT32)
