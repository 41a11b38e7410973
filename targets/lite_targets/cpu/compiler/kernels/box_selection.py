"""Non-maximum suppression of each class, for up to tens of thousands of candidates.

The candidates are popped from a heap, so a small limit costs no full sort. Each is compared with a
vector of selected boxes at a time. Those are kept in buckets by their first coordinate, and only
the buckets within reach are read. That matters for exporters which suppress all classes at once, by
shifting each class to its own region of the plane. One thread runs the whole kernel.
"""

import math
from collections.abc import Sequence

from lite.dtypes import BOOL, FLOAT32, INT32, INT64
from lite.ops.box_selection import SelectBoxes
from lite_targets.cpu.compiler.codegen.heap import SENTINEL_COUNT, MaxHeap
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_min
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import Buffer, View

_BLOCK_BOXES = 16
_PLANE_COUNT = 5  # The coordinates and the area.
_BOXES_PER_BUCKET = 128
_INDEX_MASK = 2**31 - 1
# A rounded side times this is at least the exact side.
_ROUNDING_MARGIN = 1.001


class BoxSelection(TensorStage):
    """`op` on contiguous `inputs`."""

    name = "select_boxes"

    def __init__(self, op: SelectBoxes, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        self.op = op
        bucket_count = op.class_limit // _BOXES_PER_BUCKET + 1
        block_count = op.class_limit // _BLOCK_BOXES + bucket_count
        self.keys = Buffer(INT64, (inputs[1].shape[2] + SENTINEL_COUNT,)).make_view()
        """The heap. A key is a score as an ordered integer, followed by the inverted box index."""
        self.buckets = Buffer(INT32, (bucket_count, 2)).make_view()
        """The number of boxes in each bucket, and the index of its last block or -1."""
        self.blocks = Buffer(FLOAT32, (block_count, _PLANE_COUNT, _BLOCK_BOXES)).make_view()
        """Selected boxes. An unused lane is NaN, which touches no box."""
        self.links = Buffer(INT32, (block_count,)).make_view()
        """The index of the previous block of the same bucket, or -1."""
        super().__init__(inputs, outputs, [self.keys, self.buckets, self.blocks, self.links])

    def emit_body(self, call: StageCall) -> None:
        self.call, emitter = call, call.emitter
        self.heap = MaxHeap(emitter, call.get_pointer(self.keys))
        image_count, class_count, _ = map(emitter.load_dim, self.inputs[1].shape)
        indices, count = self.outputs
        for _ in call.emit_work_loop():
            row_count = [emitter.make_index(0)]
            for image in emitter.emit_loop(0, image_count, carry=row_count):
                for label in emitter.emit_loop(0, class_count, carry=row_count):
                    row_count[0] += self._select_class(image, label, row_count[0])
            call.get_pointer(count).store(row_count[0].astype(INT64))
            for row in emitter.emit_loop(row_count[0], emitter.load_dim(indices.shape[0])):
                call.get_pointer(indices, row).store(emitter.make_literal(0, INT64, 3))

    def _collect_candidates(self, image: Index, label: Index) -> Reg:
        """Store the key of each candidate of the class `label` in the heap; return their number."""
        call, emitter, scores = self.call, self.call.emitter, self.inputs[1]
        thresholds = [call.get_pointer(view).load(FLOAT32) for view in self.inputs[3:]]
        count = [emitter.make_index(0)]

        def is_candidate(score: Reg) -> Reg:
            return score > thresholds[0] if thresholds else score >= -math.inf

        def append_range(begin: Index, end: Index) -> None:
            for index in emitter.emit_loop(begin, end, carry=count):
                score = call.get_pointer(scores, image, label, index).load(FLOAT32)
                bits = (score + 0.0).view(INT32)  # Adding zero converts -0.0 to 0.0.
                rank = (bits ^ ((bits >> 31) & _INDEX_MASK)).astype(INT64)
                inverted_index = emitter.make_index(index).astype(INT64) ^ _INDEX_MASK
                self.heap.get_key_pointer(count[0]).store((rank << 32) | inverted_index)
                count[0] += is_candidate(score).astype(emitter.index_dtype)

        box_count, lanes = emitter.load_dim(scores.shape[2]), emitter.isa.lanes
        vector_end = box_count - box_count % lanes
        for start in emitter.emit_loop(0, vector_end, lanes, count):
            vector = call.get_pointer(scores, image, label, start).load(FLOAT32, lanes)
            with emitter.emit_if(is_candidate(vector).reduce_any(), count):
                append_range(start, start + lanes)
        append_range(vector_end, box_count)
        return count[0]

    def _load_box(self, image: Index, key: Reg) -> tuple[Reg, list[Reg]]:
        """Return the index of the box that has `key`, and its coordinates."""
        index = ((key & _INDEX_MASK) ^ _INDEX_MASK).astype(self.call.emitter.index_dtype)
        pointers = [self.call.get_pointer(self.inputs[0], image, index, axis) for axis in range(4)]
        return index, [pointer.load(FLOAT32) for pointer in pointers]

    def _initialize_buckets(self, image: Index, candidate_count: Reg) -> None:
        """Empty the buckets, and spread them over the first coordinates of the candidates."""
        emitter = self.call.emitter
        limit = emitter.load_dim(self.op.class_limit)
        last_bucket = emit_min(candidate_count, limit) // _BOXES_PER_BUCKET
        for bucket in emitter.emit_loop(0, last_bucket + 1):
            for field, value in enumerate((0, -1)):
                pointer = self.call.get_pointer(self.buckets, bucket, field)
                pointer.store(emitter.make_literal(value, INT32))
        bounds = [emitter.make_literal(x, FLOAT32) for x in (math.inf, -math.inf)]
        with emitter.emit_if(last_bucket > 0, bounds):
            for position in emitter.emit_loop(0, candidate_count, carry=bounds):
                _, (x, *_) = self._load_box(image, self.heap.get_key_pointer(position).load(INT64))
                low, high = bounds
                bounds[:] = (x < low).select(x, low), (x > high).select(x, high)
        self._origin, self._last_bucket = bounds[0], last_bucket.astype(INT32).astype(FLOAT32)
        self._bucket_scale = (self._last_bucket + 1.0) / abs(bounds[1] - bounds[0])

    def _find_bucket(self, coordinate: Reg) -> Reg:
        """Return the bucket of `coordinate`, which is valid and monotonic for any float."""
        emitter, position = self.call.emitter, (coordinate - self._origin) * self._bucket_scale
        bucket = emitter.isa.clamp(position, 0.0, self._last_bucket)
        return bucket.astype(INT32).astype(emitter.index_dtype)

    def _select_class(self, image: Index, label: Index, first_row: Reg) -> Reg:
        """Output the selections of the class `label` from `first_row` on; return their number."""
        call, emitter, op = self.call, self.call.emitter, self.op
        candidate_count = self._collect_candidates(image, label)
        self._initialize_buckets(image, candidate_count)
        self.heap.emit_heapify(candidate_count)
        visit_count = emit_min(candidate_count, emitter.load_dim(op.candidate_limit))
        zero, limit = emitter.make_index(0), emitter.load_dim(op.class_limit)
        overlap = call.get_pointer(self.inputs[2]).load(FLOAT32)
        state = [zero, zero, zero, overlap, emitter.make_literal(0, FLOAT32)]
        with emit_while(emitter, lambda: (state[0] < visit_count) & (state[1] < limit), state):
            visited_count, selected_count, block_count, overlap, max_side = state
            index, box = self._load_box(image, self.heap.emit_pop(candidate_count - visited_count))
            box.append(op.compute_area(emitter.isa, box))
            state[0] += 1
            with emitter.emit_if(self._is_suppressed(box, overlap, max_side) ^ 1, state):
                for column, field in enumerate((image, label, index)):
                    pointer = call.get_pointer(self.outputs[0], first_row + selected_count, column)
                    pointer.store(emitter.make_index(field).astype(INT64))
                side = box[2] - box[0]
                state[1:] = (
                    selected_count + 1,
                    self._insert_box(box, block_count),
                    op.decay_overlap(emitter.isa, overlap),
                    (side > max_side).select(side, max_side),
                )
        return state[1]

    def _load_index(self, pointer: Pointer) -> Reg:
        return pointer.load(INT32).astype(self.call.emitter.index_dtype)

    def _is_suppressed(self, box: list[Reg], overlap: Reg, max_side: Reg) -> Reg:
        """Return whether a selected box suppresses `box`. `max_side` bounds their first sides."""
        call, emitter = self.call, self.call.emitter
        vectors = [field.splat(_BLOCK_BOXES) for field in box]
        first, last = map(self._find_bucket, (box[0] - max_side * _ROUNDING_MARGIN, box[2]))
        result = [emitter.make_literal(0, BOOL)]
        for bucket in emitter.emit_loop(first, last + 1, carry=result):
            cursor = [self._load_index(call.get_pointer(self.buckets, bucket, 1)), result[0]]
            with emit_while(emitter, lambda x=cursor: (x[0] >= 0) & (x[1] ^ 1), cursor):  # type: ignore[misc]
                selected = [
                    call.get_pointer(self.blocks, cursor[0], plane).load(FLOAT32, _BLOCK_BOXES)
                    for plane in range(_PLANE_COUNT)
                ]
                cursor[:] = (
                    self._load_index(call.get_pointer(self.links, cursor[0])),
                    self.op.is_overlapping(emitter.isa, selected, vectors, overlap).reduce_any(),
                )
            result[0] = cursor[1]
        return result[0]

    def _insert_box(self, box: list[Reg], block_count: Reg) -> Reg:
        """Append `box` to its bucket. Return the number of blocks in use, from `block_count`."""
        call, emitter, bucket = self.call, self.call.emitter, self._find_bucket(box[0])
        size_pointer, block_pointer = (call.get_pointer(self.buckets, bucket, i) for i in (0, 1))
        size = self._load_index(size_pointer)
        size_pointer.store((size + 1).astype(INT32))
        lane, result = size % _BLOCK_BOXES, [block_count]
        with emitter.emit_if(lane < 1, result):
            call.get_pointer(self.links, block_count).store(block_pointer.load(INT32))
            block_pointer.store(block_count.astype(INT32))
            for plane in range(_PLANE_COUNT):
                unused = emitter.make_literal(math.nan, FLOAT32, _BLOCK_BOXES)
                call.get_pointer(self.blocks, block_count, plane).store(unused)
            result[0] = block_count + 1
        block = self._load_index(block_pointer)
        for plane, field in enumerate(box):
            call.get_pointer(self.blocks, block, plane, lane).store(field)
        return result[0]
