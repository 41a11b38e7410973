"""Greedy non-maximum suppression, without sorting.

A group is one class, or all classes if suppression is across classes. The inputs are first
transposed into planes with one lane per box: four of corners, and one of candidate scores per
group, where minus infinity marks a suppressed box. Each iteration of the loop over output rows
selects the group with the highest score, finds its box by a vector scan, and makes one more pass
over the group that suppresses overlapping boxes and recomputes the maximum. One thread runs the
whole kernel.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.ir.extent import Dim, get_bounds, round_up
from lite.ir.operator import Node
from lite.ops.nms import NonMaxSuppression, compute_iou, sort_corners
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.quantized_storage import get_zero_points
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, make_constant_vector
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall
from lite_targets.cpu.compiler.planning.views import Buffer, View

_SUPPRESSED = -math.inf
_COORDINATE_COUNT = 4


class Suppression(Stage):
    """Selection from the boxes and scores in `inputs`. `lanes` is the vector width of the ISA."""

    name = "suppression"

    def __init__(self, node: Node, inputs: Sequence[View], outputs: Sequence[View], lanes: int):
        assert isinstance(node.op, NonMaxSuppression)
        self.op, self.scores_value = node.op, node.inputs[1]
        self.boxes, self.scores = (view.expand_to_image() for view in inputs)
        self.outputs = [view.expand_to_image() for view in outputs]
        self.group_count: Dim = 1 if self.op.across_classes else self.scores.shape[-1]
        self.padded_box_count: Dim = round_up(self.boxes.shape[-2], lanes)
        self.planes = Buffer(
            FLOAT32, (1, _COORDINATE_COUNT + self.group_count, self.padded_box_count)
        ).make_view()
        """One plane per box coordinate, then one plane of candidate scores per group."""
        self.group_states = Buffer(FLOAT32, (1, self.group_count, 2)).make_view()
        """Each group's maximum candidate score, and its number of selected boxes as int32."""
        super().__init__(Epilogue(None, [], {}, node.output, self.outputs[0]))

    @property
    def input_views(self) -> list[View]:
        return [self.boxes, self.scores]

    @property
    def views(self) -> list[View]:
        return list(
            dict.fromkeys([*self.outputs, *self.input_views, self.planes, self.group_states])
        )

    def emit_body(self, call: StageCall) -> None:
        emitter = self.emitter = call.emitter
        self.call = call
        for _ in emitter.emit_loop(*call.emit_work_range(1)):
            self._initialize_planes()
            detection_count = [emitter.make_literal(0, INT32)]
            for row in emitter.emit_loop(0, self.op.limit, carry=detection_count):
                self._store_detection(
                    row,
                    [emitter.make_literal(0, FLOAT32)] * 5 + [emitter.make_literal(0, INT32)] * 2,
                )
                best = [emitter.make_literal(_SUPPRESSED, FLOAT32), emitter.make_index(0)]
                for group in emitter.emit_loop(0, emitter.load_dim(self.group_count), carry=best):
                    _update_argmax(
                        best, self._get_pointer(self.group_states, group).load(FLOAT32), group
                    )
                with emitter.emit_if(best[0] > _SUPPRESSED, detection_count):
                    self._select_box(row, *best)
                    detection_count[0] += 1
            self._get_pointer(self.outputs[-1]).store(detection_count[0])

    def _get_pointer(self, view: View, row: Index = 0, column: Index = 0) -> Pointer:
        """Return the address of the element of `view` at (`row`, `column`)."""
        row_stride, column_stride = map(self.emitter.load_dim, view.strides[-2:])
        return (
            self.call.get_row_pointer(view, 0)
            .add_offset(row, row_stride)
            .add_offset(column, column_stride)
        )

    def _load_box(self, index: Index) -> list[Reg]:
        return [
            self._get_pointer(self.boxes, index, coordinate).load(FLOAT32)
            for coordinate in range(_COORDINATE_COUNT)
        ]

    def _load_scores(self, index: Index, label: Index, lanes: int = 0) -> Reg:
        """Load dequantized scores of box `index` from class `label` on.

        A score that is NaN or not above the threshold is returned as `_SUPPRESSED`.
        """
        score = self._get_pointer(self.scores, index, label).load(self.scores.dtype, lanes)
        if quantization := self.scores_value.quantization:
            zero_point = int(get_zero_points(self.scores_value, score.dtype)[0])
            score = (score.astype(INT32) - zero_point).astype(FLOAT32) * float(
                quantization.scale[0]
            )
        return (score > float(np.float32(self.op.threshold))).select(score, _SUPPRESSED)

    def _initialize_planes(self) -> None:
        """Fill `planes` and `group_states` from the inputs."""
        emitter, lanes = self.emitter, self.emitter.isa.lanes
        box_count, class_count = map(emitter.load_dim, self.scores.shape[-2:])
        for plane in emitter.emit_loop(0, emitter.load_dim(_COORDINATE_COUNT + self.group_count)):
            tail = self._get_pointer(
                self.planes, plane, emitter.load_dim(self.padded_box_count) - lanes
            )
            with emitter.emit_if(emitter.make_index(box_count) > 0):
                tail.store(emitter.make_literal(_SUPPRESSED, FLOAT32, lanes))
        for index in emitter.emit_loop(0, box_count):
            for plane, coordinate in enumerate(sort_corners(emitter.isa, self._load_box(index))):
                self._get_pointer(self.planes, plane, index).store(coordinate)
            if self.op.across_classes:
                self._get_pointer(self.planes, _COORDINATE_COUNT, index).store(
                    self._find_max_score(index, class_count)
                )
                continue
            for label in emitter.emit_loop(0, class_count):
                self._get_pointer(self.planes, label + _COORDINATE_COUNT, index).store(
                    self._load_scores(index, label)
                )
        for group in emitter.emit_loop(0, emitter.load_dim(self.group_count)):
            max_score = [emitter.make_literal(_SUPPRESSED, FLOAT32, lanes)]
            for _, candidates in self._emit_candidate_loop(group, max_score):
                max_score[0] = _select_max(max_score[0], candidates)
            self._get_pointer(self.group_states, group).store(_reduce_max(max_score[0]))
            self._get_pointer(self.group_states, group, 1).store(emitter.make_literal(0, INT32))

    def _find_max_score(self, index: Index, class_count: Index) -> Reg:
        """Return the maximum score of box `index` over all classes.

        The last vector overlaps the previous one, so that no load passes the end of the row.
        """
        min_count = max(get_bounds(self.scores.shape[-1])[0], 1)
        width = min(self.emitter.isa.lanes, 1 << min_count.bit_length() - 1)
        max_score = [self._load_scores(index, class_count - width, width)]
        for label in self.emitter.emit_loop(0, class_count - width, width, max_score):
            max_score[0] = _select_max(max_score[0], self._load_scores(index, label, width))
        return _reduce_max(max_score[0])

    def _emit_candidate_loop(self, group: Index, carry: list[Reg]) -> Iterator[tuple[Index, Reg]]:
        """Loop over the candidate scores of `group`; yield the first box index and a vector."""
        lanes = self.emitter.isa.lanes
        for start in self.emitter.emit_loop(
            0, self.emitter.load_dim(self.padded_box_count), lanes, carry
        ):
            yield (
                start,
                self._get_pointer(self.planes, group + _COORDINATE_COUNT, start).load(
                    FLOAT32, lanes
                ),
            )

    def _select_box(self, row: Index, score: Reg, group: Reg) -> None:
        """Output the box of `group` that has `score` at `row`, and suppress those it overlaps."""
        emitter = self.emitter
        index = self._find_first_box(score, group)
        box = self._load_box(index)
        best = [emitter.make_literal(_SUPPRESSED, FLOAT32), group]
        if self.op.across_classes:
            for label in emitter.emit_loop(0, emitter.load_dim(self.scores.shape[-1]), carry=best):
                _update_argmax(best, self._load_scores(index, label), label)
        self._store_detection(row, [*box, score + 0.0, best[1].astype(INT32), index.astype(INT32)])
        self._get_pointer(self.planes, group + _COORDINATE_COUNT, index).store(
            emitter.make_literal(_SUPPRESSED, FLOAT32)
        )
        max_score = self._suppress_overlapping(group, sort_corners(emitter.isa, box))
        selected_count = self._get_pointer(self.group_states, group, 1).load(INT32) + 1
        self._get_pointer(self.group_states, group, 1).store(selected_count)
        self._get_pointer(self.group_states, group).store(
            (selected_count < self.op.class_limit).select(max_score, _SUPPRESSED)
        )

    def _find_first_box(self, score: Reg, group: Reg) -> Reg:
        """Return the lowest box index in `group` that has `score`, the group's maximum."""
        emitter, lanes = self.emitter, self.emitter.isa.lanes
        offsets = make_constant_vector(emitter, np.arange(lanes), INT32)
        negated_index = [emitter.make_literal(np.iinfo(INT32).min, INT32, lanes)]
        for start, candidates in self._emit_candidate_loop(group, negated_index):
            updated = _select_max(
                negated_index[0], -(offsets + emitter.make_index(start).astype(INT32))
            )
            negated_index[0] = (candidates >= score).select(updated, negated_index[0])
        return (-_reduce_max(negated_index[0])).astype(emitter.index_dtype)

    def _suppress_overlapping(self, group: Reg, selected: list[Reg]) -> Reg:
        """Suppress the boxes of `group` that overlap `selected`; return the maximum score left."""
        emitter, lanes = self.emitter, self.emitter.isa.lanes
        selected = [coordinate.splat(lanes) for coordinate in selected]
        max_score = [emitter.make_literal(_SUPPRESSED, FLOAT32, lanes)]
        for start, candidates in self._emit_candidate_loop(group, max_score):
            others = [
                self._get_pointer(self.planes, i, start).load(FLOAT32, lanes)
                for i in range(_COORDINATE_COUNT)
            ]
            iou = compute_iou(emitter.isa, selected, others)
            remaining = (iou > float(np.float32(self.op.overlap))).select(_SUPPRESSED, candidates)
            self._get_pointer(self.planes, group + _COORDINATE_COUNT, start).store(remaining)
            max_score[0] = _select_max(max_score[0], remaining)
        return _reduce_max(max_score[0])

    def _store_detection(self, row: Index, fields: list[Reg]) -> None:
        """Store `fields` at output `row`: four coordinates, the score, the class and the index."""
        for coordinate, field in enumerate(fields[:_COORDINATE_COUNT]):
            self._get_pointer(self.outputs[0], row, coordinate).store(field)
        for view, field in zip(self.outputs[1:-1], fields[_COORDINATE_COUNT:], strict=True):
            self._get_pointer(view, 0, row).store(field)


def _update_argmax(best: list[Reg], score: Reg, position: Index) -> None:
    """Replace `best`, a score and its position, if `score` is greater."""
    is_better = score > best[0]
    best[:] = is_better.select(score, best[0]), is_better.select(position, best[1])


def _select_max(a: Reg, b: Reg) -> Reg:
    return (a > b).select(a, b)


def _reduce_max(vector: Reg) -> Reg:
    """Return the maximum lane of `vector` as a scalar."""
    while (half := vector.lanes // 2) > 0:
        vector = _select_max(vector.extract_lanes(0, half), vector.extract_lanes(half, half))
    emitter = vector.emit
    return Reg(
        emitter, emitter.builder.extract_element(vector.ir, emitter.make_index(0).ir), vector.dtype
    )
