"""Viterbi decoding of a linear-chain conditional random field.

The transition table has a row of start scores, a row of end scores, and then a row per previous
tag. Two buffers with the shape of the emissions store, per time step and tag, the best path score
and a backpointer. The forward loop nest is sequences, time steps, chunks of tags, previous tags; a
scalar loop then follows the backpointers from the best final tag.
"""

import math

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.ir.operator import Node
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.kernels.sequences import (
    SequenceSpan,
    SequenceStage,
    emit_chunk_loop,
    get_matrix_row,
)
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.planning.views import Buffer, View, estimate_dim


class Viterbi(SequenceStage):
    """Decoding of the emission scores `x` into `tags`."""

    name = "crf_decode"

    def __init__(self, node: Node, x: View, transitions: View, bounds: View, tags: View) -> None:
        self.transitions, self.tag_count = transitions, transitions.shape[1]
        self.work_per_element = estimate_dim(self.tag_count)
        self.tags = tags.replace_layout((*tags.shape, 1), (*tags.strides, 0))
        self.path_scores, self.backpointers = (
            Buffer(dtype, x.shape).make_view() for dtype in (FLOAT32, INT32)
        )
        other_views = [self.tags, transitions, self.path_scores, self.backpointers]
        super().__init__(node, x, bounds, other_views)

    def emit_body(self, call: StageCall) -> None:
        emitter = call.emitter
        table, end_scores, tag_rows = (get_matrix_row(call, self.transitions, i) for i in range(3))
        pitch = emitter.load_dim(self.transitions.strides[0])
        for span in self.emit_sequence_loop(call):
            with emitter.emit_if(span.length > 0):
                for offset, lane_count in emit_chunk_loop(call, self.tag_count):
                    self._store_path_scores(
                        span, 0, offset, (table + offset).load(FLOAT32, lane_count)
                    )
                for step in emitter.emit_loop(1, span.length):
                    for offset, lane_count in emit_chunk_loop(call, self.tag_count):
                        score, backpointer = self._find_best_predecessor(
                            span, step - 1, tag_rows + offset, pitch, lane_count
                        )
                        (span.get_step_pointer(self.backpointers, step) + offset).store(backpointer)
                        self._store_path_scores(span, step, offset, score)
                self._emit_backtrace(span, end_scores)
            self.clear_padding(span, self.tags)

    def _store_path_scores(
        self, span: SequenceSpan, step: Index, offset: Index, score: Reg
    ) -> None:
        """Store `score` plus the emission scores as the path scores at `step` and byte `offset`."""
        emission = (span.get_step_pointer(self.x, step) + offset).load(FLOAT32, score.lanes)
        (span.get_step_pointer(self.path_scores, step) + offset).store(score + emission)

    def _find_best_predecessor(
        self, span: SequenceSpan, step: Index, rows: Pointer, pitch: Index, lane_count: int
    ) -> list[Reg]:
        """Return the maximum and argmax over tags of the path score at `step` plus the tag's row.

        The transition scores of a tag are `lane_count` floats at `rows`, `pitch` bytes apart. Ties
        resolve to the lowest tag.
        """
        emitter = span.call.emitter
        scores = span.get_step_pointer(self.path_scores, step)
        best = [
            emitter.make_literal(-math.inf, FLOAT32, lane_count),
            emitter.make_literal(0, INT32, lane_count),
        ]
        for tag in emitter.emit_loop(0, emitter.load_dim(self.tag_count), 1, best):
            transition = rows.add_offset(tag, pitch).load(FLOAT32, lane_count)
            candidate = transition + scores.add_offset(tag, 4).load(FLOAT32)
            is_better = candidate > best[0]
            best[:] = (
                is_better.select(candidate, best[0]),
                is_better.select(
                    best[1].coerce_operand(emitter.make_index(tag).astype(INT32)), best[1]
                ),
            )
        return best

    def _emit_backtrace(self, span: SequenceSpan, end_scores: Pointer) -> None:
        """Store the tags of the best path of `span`, given the address of the `end_scores`."""
        emitter, last_step = span.call.emitter, span.length - 1
        tag = self._find_best_predecessor(span, last_step, end_scores, 4, 0)[1:]
        for steps_back in emitter.emit_loop(0, last_step, 1, tag):
            span.get_step_pointer(self.tags, last_step - steps_back).store(tag[0].astype(np.int64))
            tag[0] = (
                span.get_step_pointer(self.backpointers, last_step - steps_back)
                .add_offset(tag[0].astype(emitter.index_dtype), 4)
                .load(INT32)
            )
        span.get_step_pointer(self.tags, 0).store(tag[0].astype(np.int64))
