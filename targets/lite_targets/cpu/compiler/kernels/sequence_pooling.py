"""Pooling each sequence to one row: its first or last time step, or a reduction over all.

The batch has a layout of `sequences`, and the output is `[batch, channels]`. The loop nest is
sequences, chunks of channels, time steps, so the accumulator stays in registers. An empty sequence
produces the operator's `empty` value.
"""

from lite.dtypes import FLOAT32, INT32
from lite.ir.operator import Node
from lite.ops.sequences import SequencePool
from lite_targets.cpu.compiler.codegen.values import Index, Reg
from lite_targets.cpu.compiler.kernels.sequences import SequenceSpan, SequenceStage, emit_chunk_loop
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.planning.views import View


class SequencePooling(SequenceStage):
    """Pooling of the batch `x` into the matrix `pooled`."""

    name = "sequence_pool"

    def __init__(self, node: Node, x: View, bounds: View, pooled: View) -> None:
        super().__init__(node, x, bounds, [pooled])
        assert isinstance(node.op, SequencePool)
        self.op, self.pooled = node.op, pooled

    def emit_body(self, call: StageCall) -> None:
        for span in self.emit_sequence_loop(call):
            for offset, lane_count in emit_chunk_loop(call, self.x.shape[-1]):
                result = [call.emitter.make_literal(self.op.empty, FLOAT32, lane_count)]
                with call.emitter.emit_if(span.length > 0, result):
                    result[0] = self._emit_pooled_chunk(span, offset, lane_count)
                (span.get_sequence_row(self.pooled) + offset).store(result[0])

    def _emit_pooled_chunk(self, span: SequenceSpan, offset: Index, lane_count: int) -> Reg:
        """Pool `lane_count` channels at byte `offset` over a nonempty `span`."""
        emitter, kind = span.call.emitter, self.op.kind

        def load_step(step: Index) -> Reg:
            return (span.get_step_pointer(self.x, step) + offset).load(FLOAT32, lane_count)

        if kind in ("first", "last"):
            return load_step(0 if kind == "first" else span.length - 1)
        total = [load_step(0)]
        for step in emitter.emit_loop(1, span.length, 1, total):
            row = load_step(step)
            total[0] = emitter.isa.maximum(total[0], row) if kind == "max" else total[0] + row
        if kind in ("max", "sum"):
            return total[0]
        length = span.length.astype(INT32).astype(FLOAT32).splat(lane_count)
        return total[0] / (length if kind == "mean" else emitter.isa.sqrt(length))
