"""Softmax over the last axis.

It uses the data layout and loop nest of `rows`, in three passes: the maximum, the sum of the
exponentials, and the normalization. A float32 destination caches the exponentials between the last
two passes; otherwise they are recomputed. The reproducible form rounds them to fixed point and sums
integers, so that the result is independent of the summation order.
"""

import functools
import math
from collections.abc import Callable

from lite.dtypes import FLOAT32, INT32
from lite.ir.operator import Node
from lite.ops.reduction import Softmax as SoftmaxOp
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.values import Reg
from lite_targets.cpu.compiler.kernels.rows import RowBatch, RowChunk, RowStage
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_MIN_LONG_ROW = 128


class Softmax(RowStage):
    """The softmax of each row."""

    name = "softmax"
    work_per_element = 40
    chunk_vectors = 2

    def __init__(self, node: Node, source: View, epilogue: Epilogue) -> None:
        super().__init__(node, source, epilogue)
        assert isinstance(node.op, SoftmaxOp)
        self.is_exact = node.op.has_integer_sum(node)
        if self.is_exact and not self.is_planar and estimate_dim(self.length) >= _MIN_LONG_ROW:
            self.chunk_vectors = 4  # Without FMA, the exponential has twice the latency.

    def emit_rows(self, batch: RowBatch) -> None:
        emitter = batch.call.emitter
        # A float sum already propagates NaN, and quantized values cannot be NaN.
        must_propagate_nan = self.is_exact and not self.input_value.quantization
        maximum = emitter.isa.maximum if must_propagate_nan else _emit_fast_max
        row_max = batch.emit_reduction(lambda chunk: chunk.real, maximum, -math.inf)
        if not self.is_exact:
            self._emit_normalization(
                batch, lambda chunk: emitter.isa.exp(chunk.real - row_max), batch.emit_sum
            )
            return
        shift = SoftmaxOp.get_shift(row_max)

        def emit_fixed_point_softmax(is_long: bool) -> None:
            if is_long:
                scale: Reg | float = SoftmaxOp.get_fixed_point_scale(SoftmaxOp.MAX_SHORT_LENGTH + 1)
                round_exponential = emitter.isa.round_nonnegative
                sum_exponentials = functools.partial(batch.emit_wide_sum, SoftmaxOp.WIDE_SUM)
            else:
                scale = self._emit_fixed_point_scale(batch)
                round_exponential = emitter.isa.round_small
                sum_exponentials = functools.partial(batch.emit_typed_sum, INT32)
            self._emit_normalization(
                batch,
                lambda chunk: round_exponential(emitter.isa.exp(chunk.real - shift) * scale),
                sum_exponentials,
            )

        emitter.branch_on_size(self.length, SoftmaxOp.MAX_SHORT_LENGTH, emit_fixed_point_softmax)

    def _emit_normalization(
        self,
        batch: RowBatch,
        exponential: Callable[[RowChunk], Reg],
        sum_exponentials: Callable[..., Reg],
    ) -> None:
        """Store `exponential` of each chunk, divided by the sum that `sum_exponentials` emits."""
        is_cached = self.destination.dtype == FLOAT32

        def emit_term(chunk: RowChunk) -> Reg:
            value = exponential(chunk)
            if is_cached:
                self.epilogue.emit_vector(chunk.tile, chunk.lanes, value)
            return value

        reciprocal = 1.0 / sum_exponentials(emit_term)
        for chunk in batch.emit_chunk_loop():
            cache = chunk.tile.cursors[self.destination]
            value = cache.load(chunk.lanes) if is_cached else exponential(chunk)
            self.epilogue.emit_vector(chunk.tile, chunk.lanes, value * reciprocal)

    def _emit_fixed_point_scale(self, batch: RowBatch) -> Reg | float:
        """Emit `SoftmaxOp.get_fixed_point_scale` of a short, possibly dynamic, row length."""
        if isinstance(self.length, int):
            return SoftmaxOp.get_fixed_point_scale(self.length)
        emitter = batch.call.emitter
        max_scale = SoftmaxOp.get_fixed_point_scale(1)
        scale = emitter.make_literal(max_scale, FLOAT32)
        for bit in range(1, SoftmaxOp.MAX_SHORT_LENGTH.bit_length()):
            if (reduced_scale := SoftmaxOp.get_fixed_point_scale(1 << bit)) < max_scale:
                scale = (emitter.load_dim(self.length) >= 1 << bit).select(reduced_scale, scale)
        return scale


def _emit_fast_max(a: Reg, b: Reg) -> Reg:
    """Return the maximum of `a` and `b`. Faster than `Isa.maximum`, but ignores a NaN in `b`."""
    return (b > a).select(b, a)
