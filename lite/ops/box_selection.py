"""Non-maximum suppression of each class on its own, which returns the indices of the boxes."""

import math
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT64, Array
from lite.ir.extent import UNBOUNDED, Dim
from lite.ir.math import NUMPY_MATH, Math
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Operator
from lite.ir.registry import operator
from lite.ops.nms import compute_intersection_sides

DECAY_FLOOR = 0.5
"""The overlap threshold decays only while it exceeds this."""


@operator("select_boxes", inputs=(3, 4))
class SelectBoxes(Operator):
    """Greedy suppression of boxes `[batch, n, 4]` with scores `[batch, classes, n]`.

    A box is its two lower coordinates and then its two upper ones. The other inputs are the
    scalars `overlap` and, optionally, `threshold`. The candidates of a class are the boxes whose
    score is not NaN and exceeds `threshold`. They are visited by descending score, with ties in
    index order. A candidate is selected unless it touches a selected box, and their intersection
    over union exceeds `overlap`.

    The first output has the batch, class and box index of each selection, in that order of
    nesting, and is padded with zeros to `batch * classes * class_limit` rows. The second is the
    number of selections.
    """

    class_limit: Dim
    """The maximum number of selections for each class of an image."""
    candidate_limit: Dim = UNBOUNDED
    """The maximum number of candidates that are visited for each class of an image."""
    is_inclusive: bool = False
    """Whether the upper coordinates are pixel indices, so that each side is longer by 1."""
    empty_overlap: float = 0.0
    """The intersection over union of boxes whose union is empty."""
    overlap_decay: float = 1.0
    """The factor that each selection applies to `overlap`, while that exceeds `DECAY_FLOOR`."""

    def infer_meta(self, ctx: InferMetaContext) -> None:
        boxes, scores, *thresholds = ctx.inputs()
        dtype = ctx.common_dtype(ctx.inputs())
        ctx.require(dtype == FLOAT32, f"the inputs must be float32, got {dtype}")
        ctx.require(
            boxes.rank == scores.rank == 3,
            f"the boxes and the scores must have 3 axes, got {boxes.shape} and {scores.shape}",
        )
        ctx.require(all(x.rank == 0 for x in thresholds), "the thresholds must be scalars")
        ctx.same(boxes.shape[2], 4, "the last dimension of the boxes and 4")
        ctx.same(boxes.shape[0], scores.shape[0], "the batch sizes of the boxes and the scores")
        ctx.same(boxes.shape[1], scores.shape[2], "the numbers of boxes and of scores per class")
        ctx.at_most(scores.shape[2], UNBOUNDED, "the number of boxes")
        for name in ("class_limit", "candidate_limit"):
            ctx.at_least(getattr(self, name), 0, name)
            ctx.at_most(getattr(self, name), UNBOUNDED, name)
        for name, high in (("empty_overlap", 2), ("overlap_decay", 1)):
            value = getattr(self, name)
            ctx.require(0 <= value <= high, f"{name} must be in [0, {high}], got {value}")
        indices, count = ctx.outputs(0, 2)
        indices.dtype = count.dtype = INT64
        indices.shape = (scores.shape[0] * scores.shape[1] * self.class_limit, 3)

    def compute_area(self, m: Math, box: list[Any]) -> Any:
        """Return the area of `box`, or 0 if an upper coordinate is below the lower one."""
        is_valid = (box[0] <= box[2]) & (box[1] <= box[3])
        return m.where(is_valid, self._multiply_sides(box[2] - box[0], box[3] - box[1]), 0.0)

    def is_overlapping(self, m: Math, a: list[Any], b: list[Any], overlap: Any) -> Any:
        """Return whether `a` suppresses `b`. Each has four coordinates, followed by its area."""
        is_touching = (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])
        intersection = self._multiply_sides(*compute_intersection_sides(m, a, b))
        union = a[4] + b[4] - intersection
        iou = m.where(m.equal(union, 0.0), self.empty_overlap, intersection / union)
        return is_touching & (iou > overlap)

    def decay_overlap(self, m: Math, overlap: Any) -> Any:
        """Return the overlap threshold that follows `overlap` after a selection."""
        if self.overlap_decay == 1:
            return overlap
        return m.where(overlap > DECAY_FLOOR, overlap * self.overlap_decay, overlap)

    def _multiply_sides(self, first: Any, second: Any) -> Any:
        return (first + 1.0) * (second + 1.0) if self.is_inclusive else first * second

    def compute(
        self, boxes: Array, scores: Array, overlap: Array, threshold: Array | None = None
    ) -> tuple[Array, Array]:
        is_candidate = scores >= -math.inf if threshold is None else scores > threshold
        indices = np.zeros((math.prod(scores.shape[:2]) * self.class_limit, 3), INT64)  # type: ignore[type-var]
        count = 0
        for image, label in np.argwhere(is_candidate.any(2)) if is_candidate.size else ():
            candidates = np.flatnonzero(is_candidate[image, label])
            order = np.argsort(-scores[image, label, candidates], kind="stable")
            candidates = candidates[order[: self.candidate_limit]]
            selected = candidates[self._select_sorted(boxes[image, candidates], overlap.reshape(1))]
            indices[count : count + len(selected), :2] = image, label
            indices[count : count + len(selected), 2] = selected
            count += len(selected)
        return indices, np.array(count, INT64)

    def _select_sorted(self, boxes: Array, overlap: Array) -> list[int]:
        """Return the indices of the selected `boxes`, which are in the order of their scores."""
        planes = np.vstack([boxes.T, self.compute_area(NUMPY_MATH, list(boxes.T))])
        selected_planes = np.empty_like(planes)
        selected: list[int] = []
        for index, box in enumerate(planes.T):
            if len(selected) == self.class_limit:
                break
            others = list(selected_planes[:, : len(selected)])
            if not self.is_overlapping(NUMPY_MATH, others, list(box), overlap).any():
                selected_planes[:, len(selected)] = box
                selected.append(index)
                overlap = self.decay_overlap(NUMPY_MATH, overlap)
        return selected
