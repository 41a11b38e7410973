"""Base class of kernels that reduce over the last axis, whose length may be dynamic.

In this module a row is the last axis of one pixel. Each row occupies a power-of-two group of lanes,
so a vector contains several short rows. The loop nest is image rows, batches of pixels in the work
range, and then one pass over the chunks of the row per reduction. A pass accumulates lane by lane;
a butterfly of shuffles then leaves each row's result in all lanes of its group. If the source is
contiguous along pixels rather than along rows, as for any axis but the last, a group is one lane.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT32, DType
from lite.ir.extent import Extent, get_bounds
from lite.ir.operator import Node
from lite.ir.ordered_sum import LANE_COUNT
from lite.ir.wide_sum import WideSum
from lite.ops.reduction import get_max_term_count
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue, emit_dequantize
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Index, Reg, make_constant_vector
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall, load_dim_as_int32
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_ZERO_START = np.zeros(1, int)
_MAX_GATHERED_ROWS = 4


class RowStage(Stage):
    """A stage that calls `emit_rows` for each batch of rows of `source`."""

    source: View
    chunk_vectors = 1
    """The vectors per chunk of a long row. Several hide the latency of the accumulation."""
    is_sequential = False
    """Whether a chunk must have only one element of each row."""
    has_ordered_sums = False
    """Whether floats are added as in `sum_in_order`."""

    def __init__(self, node: Node, source: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source)
        self.node = node
        self.input_value = node.inputs[0]
        self.length, self.dtype = source.shape[-1], self.input_value.real_dtype
        pixel_stride, element_stride = source.strides[-2:]
        self.is_planar = pixel_stride == source.dtype.itemsize != element_stride
        self.is_planar &= 1 not in source.shape[-2:]

    def emit_body(self, call: StageCall) -> None:
        if self.is_planar or self.is_sequential:
            self._emit_pixel_lanes(call)
        else:
            self._emit_lane_groups(call)

    def _emit_pixel_lanes(self, call: StageCall) -> None:
        """Emit the loops for one row per lane."""
        lanes = call.emitter.isa.lanes
        max_pixels = lanes * self.chunk_vectors if self.is_planar else _MAX_GATHERED_ROWS
        for rows in call.emit_row_loop():
            for block in call.emit_channel_loop(self.destination.shape[-2], max_pixels):
                packet = Lanes.from_grid(1, block.size, 1)
                packet = packet.pad_to_multiple(max(1 << (block.size - 1).bit_length(), lanes))
                self.emit_rows(RowBatch(self, call, rows, block.start, packet, 1))

    def _emit_lane_groups(self, call: StageCall) -> None:
        """Emit the loops for one row per group of lanes."""
        emitter, lanes = call.emitter, call.emitter.isa.lanes
        width = 1 << (max(get_bounds(self.length)[1], 1) - 1).bit_length()
        if self.has_ordered_sums:
            width = min(width, LANE_COUNT)
        else:
            is_long = estimate_dim(self.length) >= 4 * self.chunk_vectors * lanes
            width = min(width, lanes) * (self.chunk_vectors if is_long else 1)
        max_pixels = max(lanes // width, 1)
        begin, end = call.emit_work_range(emitter.load_dim(self.destination.shape[-2]))
        for rows in call.emit_row_loop():
            for x, pixel_count in emitter.emit_tile_loop(end - begin, max_pixels):
                packet = Lanes.from_grid(1, max_pixels, width).mask_outside(pixel_count, width)
                self.emit_rows(RowBatch(self, call, rows, begin + x, packet, width))

    def emit_rows(self, batch: RowBatch) -> None:
        """Emit the reductions and the epilogue for `batch`."""
        raise NotImplementedError


@dataclass(frozen=True)
class RowChunk:
    """The stored elements of one chunk of a batch of rows."""

    batch: RowBatch
    tile: Tile
    lanes: Lanes
    stored: Reg

    @property
    def real(self) -> Reg:
        """The dequantized elements. Each access emits the conversion again."""
        return emit_dequantize(self.tile, self.lanes, self.batch.stage.input_value, self.stored)

    def mask_tail(self, vector: Reg, identity: float) -> Reg:
        """Return `vector` with `identity` in the lanes past the end of the row."""
        if self.tile.block.size == self.batch.width:
            return vector
        return (make_constant_vector(vector.emit, self.lanes.live, INT32) > 0).select(
            vector, identity
        )

    def align_tail(self, vector: Reg) -> Reg:
        """Return `vector` with element `i` of a row in lane `i % width`, and 0 in other lanes."""
        block, width = self.tile.block, self.batch.width
        if block.size == width or isinstance(self.batch.stage.length, int):
            return self.mask_tail(vector, 0)
        # A part of a dynamic remainder starts at a multiple of its size, which is a power of two.
        lanes, emitter = np.arange(vector.lanes), vector.emit
        repeated = vector.shuffle(lanes - lanes % width + lanes % block.size)
        starts = make_constant_vector(emitter, lanes % width & -block.size, INT32)
        start = emitter.make_index(block.start).astype(INT32) % width
        return starts.compare("==", start).select(repeated, 0)


@dataclass(frozen=True)
class RowBatch:
    """The rows of the pixels from `x` that share a vector, each in a group of `width` lanes."""

    stage: RowStage
    call: StageCall
    rows: list[Index]
    x: Index
    packet: Lanes
    width: int

    @property
    def float_length(self) -> Reg:
        """The row length in the stage's float type."""
        return load_dim_as_int32(self.call.emitter, self.stage.length).astype(self.stage.dtype)

    def make_tile(self, block: ChannelBlock | None = None) -> Tile:
        """Return the output tile at `block`, by default the first channel."""
        return self.call.make_tile(self.rows, block or ChannelBlock(0, 0, 1, _ZERO_START)).advance(
            self.x
        )

    def emit_row_results(self, results: Reg) -> None:
        """Emit the epilogue for one element per row. `results` has it in all lanes of the row."""
        first_lanes = self.packet[:: self.width].pad_to_multiple(self.call.emitter.isa.lanes)
        selected = results.shuffle(first_lanes.pixel * self.width)
        self.stage.epilogue.emit_vector(self.make_tile(), first_lanes, selected)

    def emit_chunk_loop(self, carry: list[Reg] | None = None) -> Iterator[RowChunk]:
        """Loop over the chunks of the rows. `carry` contains the loop-carried registers."""
        source = self.call.make_source_cursor(self.rows)
        for block in self._emit_block_loop(carry):
            lanes = self.packet.mask_outside(len(self.packet), block.size)
            yield RowChunk(
                self, self.make_tile(block), lanes, source.advance(self.x, block.start).load(lanes)
            )

    def emit_reduction(
        self, term: Callable[[RowChunk], Reg], combine: Callable[[Reg, Reg], Reg], identity: float
    ) -> Reg:
        """Reduce `term` of each chunk by `combine`; return each row's result in all its lanes."""
        return self._emit_vector_reduction(
            lambda chunk: [chunk.mask_tail(term(chunk), identity)],
            lambda a, b: [combine(a[0], b[0])],
            [self.call.emitter.make_literal(identity, self.stage.dtype, len(self.packet))],
        )[0]

    def emit_sum(self, term: Callable[[RowChunk], Reg], dtype: DType = FLOAT32) -> Reg:
        """Return each row's sum of `term` in the stage's type.

        `dtype` is the accumulator type of a float32 stage: int32 for quantized values, otherwise
        float32. Rows that are too long for it are accumulated in float64.
        """
        if self.stage.has_ordered_sums:
            return self._emit_vector_reduction(
                lambda chunk: [chunk.align_tail(term(chunk))],
                lambda a, b: [a[0] + b[0]],
                [self.call.emitter.make_literal(0, FLOAT32, len(self.packet))],
            )[0]
        if self.stage.dtype != FLOAT32:
            return self.emit_typed_sum(self.stage.dtype, term)
        max_terms = get_max_term_count(FLOAT32 if dtype == FLOAT32 else self.stage.source.dtype)
        return self.call.emitter.branch_on_size(
            self.stage.length,
            max_terms,
            lambda is_long: self.emit_typed_sum(np.dtype(np.float64) if is_long else dtype, term),
        )

    def emit_typed_sum(self, dtype: DType, term: Callable[[RowChunk], Reg]) -> Reg:
        """Accumulate `term` in `dtype`, and convert each row's sum to the stage's type."""
        return self._emit_vector_reduction(
            lambda chunk: [chunk.mask_tail(term(chunk), 0).astype(dtype)],
            lambda a, b: [a[0] + b[0]],
            [self.call.emitter.make_literal(0, dtype, len(self.packet))],
        )[0].astype(self.stage.dtype)

    def emit_wide_sum(self, wide_sum: WideSum, term: Callable[[RowChunk], Reg]) -> Reg:
        """Accumulate the integers `term` in the two int32 words of `wide_sum`; return float32."""
        zero = self.call.emitter.make_literal(0, INT32, len(self.packet))
        words = self._emit_vector_reduction(
            lambda chunk: [0, chunk.mask_tail(term(chunk), 0).astype(INT32)],
            wide_sum.add,
            [zero] * 2,
        )
        return wide_sum.convert_to_float(words)

    def _emit_vector_reduction(
        self,
        terms: Callable[[RowChunk], list[Any]],
        combine: Callable[[list[Reg], list[Reg]], list[Reg]],
        state: list[Reg],
    ) -> list[Reg]:
        """Reduce `terms` into the registers `state`, first across chunks and then across lanes."""
        for chunk in self.emit_chunk_loop(state):
            state[:] = combine(state, terms(chunk))
        for bit in reversed(range(self.width.bit_length() - 1)):
            order = np.arange(len(self.packet)) ^ (1 << bit)
            state = combine(state, [vector.shuffle(order) for vector in state])
        return state

    def _emit_block_loop(self, carry: list[Reg] | None) -> Iterator[ChannelBlock]:
        """Loop over the full blocks of `width` channels, then over the remainder blocks."""
        emitter = self.call.emitter
        width = self.width
        dim = self.stage.length
        length = emitter.load_dim(dim)
        if isinstance(dim, Extent) or self.stage.is_planar or self.stage.is_sequential:
            starts = _ZERO_START  # Such a stage has no per-channel constants.
        else:
            starts = np.arange(dim // width) * width
        for block_index in emitter.emit_loop(0, length // width, 1, carry):
            yield ChannelBlock(block_index, block_index * width, width, starts)
        for start, size in emitter.emit_remainder_tiles(length, width, carry):
            yield ChannelBlock(
                0, start, size, _ZERO_START if isinstance(start, Reg) else np.array([start])
            )
