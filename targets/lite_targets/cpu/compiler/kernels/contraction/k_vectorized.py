"""Contraction vectorized along the reduction axis, for too few output channels to fill a vector.

Each channel of each pixel has a whole vector of partial sums. Weights are packed by part, channel
and lane. The loop over a segment loads one source vector per pixel and one weight vector per
channel; a tree of pairwise additions finally reduces the lanes, which leaves one output per lane.
"""

import math

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite_targets.cpu.compiler.codegen.lanes import Lanes
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.isa import Dot
from lite_targets.cpu.compiler.kernels.contraction.panel import Panel
from lite_targets.cpu.compiler.kernels.contraction.reduction_loop import (
    Prefetcher,
    ReductionLoop,
    advance_pointers,
)


class KVectorizedPanel(Panel):
    """A panel with one accumulator vector per channel, whose first lane starts at the bias."""

    epilogue_cost = 4.0

    @property
    def vector_count(self) -> int:
        return self.channels

    def get_weight_lanes(self) -> Lanes:
        lanes = self.dot.isa.lanes
        return Lanes.from_grid(1, 1, self.channels)[np.arange(self.channels * lanes) // lanes]

    def initialize_accumulators(self, biases: list[list[Reg]]) -> list[Reg]:
        return [pad_with_zeros(vector, 1, vector.lanes) for bias in biases for vector in bias]

    def finalize_accumulators(
        self, accumulators: list[Reg], row_count: int, pixel_count: int
    ) -> tuple[list[Reg], Lanes]:
        lanes = self.dot.isa.lanes
        for _ in range(int(math.log2(lanes))):
            pairs = zip(accumulators[::2], [*accumulators[1::2], accumulators[-1]], strict=False)
            even = np.arange(0, 2 * lanes, 2)
            accumulators = [a.shuffle(even, b) + a.shuffle(even + 1, b) for a, b in pairs]
        return accumulators, Lanes.from_grid(row_count, pixel_count, self.channels).pad_to_multiple(
            lanes
        )


class KVectorizedLoop(ReductionLoop):
    """The loop over a segment, which consumes a whole vector of source elements per part."""

    def __init__(self, dot: Dot, length: int) -> None:
        super().__init__(dot, length)
        self.part_elements = dot.isa.lanes * dot.width
        self.part_count = -(-length // self.part_elements)

    def pack_weights(self, weights: Array, starts: Array, panel: Panel) -> Array:
        selected = weights[starts[:, None] + np.arange(panel.channels)]
        segments = selected.reshape(*selected.shape[:2], -1, self.length)
        padded = np.pad(segments, [(0, 0)] * 3 + [(0, -self.length % self.part_elements)])
        by_part = padded.reshape(*selected.shape[:2], -1, self.part_elements).swapaxes(1, 2)
        return by_part.astype(self.dot.weight_dtype, order="C")

    def emit_loop(
        self,
        panel: Panel,
        sources: list[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        is_unrolled: bool,
        prefetcher: Prefetcher | None,
    ) -> None:
        emitter, dot = weights.emit, self.dot
        full_parts, remainder = divmod(self.length, self.part_elements)

        def accumulate_part(part: Index, count: int) -> None:
            address = weights.add_offset(part, panel.vector_count * dot.weight_bytes)
            columns = dot.load_columns(address, panel.vector_count)
            starts = advance_pointers(
                sources, part * (self.part_elements * dot.step_bytes // dot.depth)
            )
            for pixel, start in enumerate(starts):
                operand = self._load_operand(start, count)
                for index, column in enumerate(columns, pixel * panel.vector_count):
                    accumulators[index] = dot.accumulate(accumulators[index], operand, column)

        for part in emitter.emit_counted_loop(full_parts, is_unrolled, accumulators):
            accumulate_part(part, self.part_elements)
        if remainder:
            accumulate_part(full_parts, remainder)

    def _load_operand(self, source: Pointer, count: int) -> Reg:
        """Load `count` elements at `source` into a full vector.

        Integers past the segment are multiplied by zero weights. Floats there could be NaN, so
        their lanes are zeroed instead.
        """
        dot = self.dot
        if dot.accumulator_dtype == FLOAT32:
            return pad_with_zeros(source.load(FLOAT32, count), count, self.part_elements)
        quantized = source.load(dot.isa.byte_dtype, self.part_elements)
        return quantized if dot.width == 4 else quantized.astype(np.int16)


def pad_with_zeros(vector: Reg, count: int, lane_count: int) -> Reg:
    """Return the first `count` lanes of `vector`, padded with zeros to `lane_count`."""
    return vector.shuffle(
        [i if i < count else vector.lanes for i in range(lane_count)], vector.coerce_operand(0)
    )
