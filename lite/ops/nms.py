"""Non-maximum suppression of a detector's overlapping boxes."""

import math
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array
from lite.ir.math import NUMPY_MATH, Math
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Operator
from lite.ir.registry import operator


@operator("non_max_suppression", inputs=2)
class NonMaxSuppression(Operator):
    """Greedy suppression of boxes `[n, 4]`, given as two corners, with scores `[n, classes]`.

    It selects the highest remaining score above `threshold`, removes the boxes of that class whose
    intersection over union with it exceeds `overlap`, and repeats. Ties select the lower class,
    then the lower box index. If `across_classes`, each box has only its best class, suppression
    ignores classes, and ties select the lower box index.

    The first four outputs have `limit` rows, padded with zeros: boxes, scores, classes and box
    indices. The fifth is the number of selected boxes.
    """

    limit: int
    class_limit: int
    threshold: float
    overlap: float
    across_classes: bool = False

    def infer_meta(self, ctx: InferMetaContext) -> None:
        boxes, scores = ctx.inputs()
        ctx.require(
            boxes.dtype == scores.dtype == FLOAT32, "the boxes and the scores must be float32"
        )
        ctx.require(boxes.shape[1:] == (4,), f"the boxes must have shape [n, 4], got {boxes.shape}")
        ctx.require(
            scores.rank == 2, f"the scores must have shape [n, classes], got {scores.shape}"
        )
        ctx.same(boxes.shape[0], scores.shape[0], "the numbers of boxes and of rows of scores")
        ctx.at_least(scores.shape[1], 1, "the number of classes")
        ctx.require(self.limit >= 0, f"limit must be nonnegative, got {self.limit}")
        ctx.require(
            0 < self.class_limit < 2**31,
            f"class_limit must be in [1, 2**31), got {self.class_limit}",
        )
        for limit in (self.threshold, self.overlap):
            ctx.require(
                abs(limit) < 2.0**127 or math.isinf(limit),
                f"the threshold {limit} is not representable in float32",
            )
        rows = (self.limit,)
        shapes = ((*rows, 4), rows, rows, rows, ())
        for index, shape in enumerate(shapes):
            ctx.output(index).dtype = FLOAT32 if index < 2 else INT32
            ctx.output(index).shape = shape

    def compute(self, boxes: Array, scores: Array) -> tuple[Array, ...]:
        scores = np.where(scores > np.float32(self.threshold), scores, np.float32(-np.inf))
        candidates = scores.max(1)[None] if self.across_classes else scores.T.copy()
        group_maxima, selected_counts = (
            candidates.max(1, initial=-np.inf),
            np.zeros(len(candidates), int),
        )
        corners = sort_corners(NUMPY_MATH, list(boxes.T))
        selected_boxes, selected_scores = (
            np.zeros((self.limit, 4), FLOAT32),
            np.zeros(self.limit, FLOAT32),
        )
        classes, indices = np.zeros((2, self.limit), INT32)
        count = 0
        while count < self.limit and group_maxima.max() > -np.inf:
            group = group_maxima.argmax()
            index = candidates[group].argmax()
            selected_boxes[count], selected_scores[count], indices[count] = (
                boxes[index],
                candidates[group, index],
                index,
            )
            classes[count] = scores[index].argmax() if self.across_classes else group
            overlaps = compute_iou(NUMPY_MATH, [x[index, None] for x in corners], corners)
            candidates[group, overlaps > np.float32(self.overlap)] = candidates[
                group, index
            ] = -np.inf
            count, selected_counts[group] = count + 1, selected_counts[group] + 1
            group_maxima[group] = (
                candidates[group].max() if selected_counts[group] < self.class_limit else -np.inf
            )
        # Adding zero converts -0.0, which a maximum of zeros may return, to 0.0.
        return (
            selected_boxes,
            selected_scores + np.float32(0),
            classes,
            indices,
            np.array(count, INT32),
        )


def _select_min(m: Math, a: Any, b: Any) -> Any:
    """Return the lesser of `a` and `b` with one comparison, unlike `minimum` on some CPUs."""
    return m.where(a < b, a, b)


def _select_max(m: Math, a: Any, b: Any) -> Any:
    return m.where(a < b, b, a)


def sort_corners(m: Math, box: list[Any]) -> list[Any]:
    """Return the top, left, bottom and right of `box`, given by any two opposite corners."""
    return [
        select(m, box[axis], box[axis + 2])
        for select in (_select_min, _select_max)
        for axis in (0, 1)
    ]


def compute_intersection_sides(m: Math, a: list[Any], b: list[Any]) -> list[Any]:
    """Return the height and width that the sorted boxes `a` and `b` share, negative if disjoint."""
    return [_select_min(m, a[i + 2], b[i + 2]) - _select_max(m, a[i], b[i]) for i in (0, 1)]


def compute_iou(m: Math, a: list[Any], b: list[Any]) -> Any:
    """Return the intersection over union of the sorted boxes `a` and `b`, or 0 if one is empty."""
    height, width = compute_intersection_sides(m, a, b)
    area_a, area_b = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    intersection = height * width
    return m.where(
        (height > 0.0) & (width > 0.0), intersection / (area_a + area_b - intersection), 0.0
    )
