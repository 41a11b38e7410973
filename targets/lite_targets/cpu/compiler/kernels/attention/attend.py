"""Fused attention over a cache.

The query heads that share a head of keys are rows of one matrix, so that they share its loads. A
block of rows passes over the keys in chunks: it multiplies by the keys, updates its online softmax,
and adds the weighted values. The scores never leave a thread's scratch memory. One token has its
own code, with a tile that is as tall as the group of heads, and wide.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from lite.dtypes import FLOAT32, INT8
from lite.ir.cache_layout import BLOCK_POSITIONS
from lite.ir.extent import Dim, product, round_up
from lite.ops.attention import Attention
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.loops import emit_vector_loop
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_max, emit_min
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.attention.cache import Cache
from lite_targets.cpu.compiler.kernels.attention.softmax import RunningSoftmax
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View

_MAX_TILE_ROWS = 6
# A cache is usually far from full, and its length is not known when threads are assigned.
_MAX_ESTIMATED_KEYS = 256


class _Tiling(NamedTuple):
    """A register tile of `rows` and `columns`, in a block of `block_rows` and `chunk_size` keys."""

    rows: int
    columns: int
    block_rows: int
    chunk_size: int
    is_streaming: bool
    """Whether each key is used so few times that the next chunk must be prefetched."""


def _choose_tilings(isa: Isa, group_size: int) -> tuple[_Tiling, _Tiling]:
    """Return the tilings for one token, and for many."""
    accumulator_count = isa.register_count * 3 // 4
    rows = math.ceil(group_size / math.ceil(group_size / 4))
    vectors = 1 << min(accumulator_count // rows, 8).bit_length() - 1
    columns = max(vectors, 2) * isa.lanes
    single = _Tiling(rows, columns, round_up(min(group_size, 24), rows), max(columns, 64), True)
    vectors = 4 if accumulator_count >= 4 * _MAX_TILE_ROWS else 2
    rows = min(accumulator_count // vectors, _MAX_TILE_ROWS)
    return single, _Tiling(rows, vectors * isa.lanes, 4 * rows, 256, False)


class Attend(TensorStage):
    """Computes `op` of `queries` on `cache`. A `mask` is broadcast, and contiguous along keys."""

    name = "attention"
    is_exact = False

    def __init__(
        self, isa: Isa, op: Attention, queries: View, cache: Cache, mask: View | None, result: View
    ) -> None:
        super().__init__([queries, cache.view, *filter(None, [cache.start, mask])], [result])
        self.op, self.queries, self.cache, self.mask = op, queries, cache, mask
        self.group_size = int(queries.shape[2]) // int(cache.view.shape[1])
        self._tilings, layout = _choose_tilings(isa, self.group_size), cache.layout
        self.state_offset = round_up(4 * int(queries.shape[3]), ALIGNMENT)
        state_bytes = RunningSoftmax.count_bytes(layout.padded_value_width, isa.lanes)
        self.score_offset = self.state_offset + round_up(state_bytes, ALIGNMENT)
        score_bytes = 4 * max(tiling.chunk_size for tiling in self._tilings) + ALIGNMENT
        # An odd number of cache lines, so that the rows of a tile are in different sets.
        self.row_bytes = (self.score_offset + score_bytes) | ALIGNMENT
        """The scratch memory of a row: its scaled query, its softmax state and its scores."""
        block_rows = max(tiling.block_rows for tiling in self._tilings)
        self.scratch = View.from_scratch_size(block_rows * self.row_bytes)
        key_count: Dim = _MAX_ESTIMATED_KEYS if cache.start else cache.new_count
        self.parallel_work = (product(queries.shape) + product(result.shape)) * key_count

    def emit_body(self, call: StageCall) -> None:
        emitter, queries = call.emitter, self.queries
        start, is_valid = self.cache.emit_start(call)
        key_count = is_valid.select(start + emitter.load_dim(self.cache.new_count), 0)

        def emit_blocks(has_many_tokens: bool) -> None:
            tiling = self._tilings[has_many_tokens]
            block_count = (
                queries.shape[1] * self.group_size + tiling.block_rows - 1
            ) // tiling.block_rows
            for batch, head, index in call.emit_work_loop(*self.cache.view.shape[:2], block_count):
                block = self.get_block_type()(self, call, tiling, batch, head, index, key_count)
                block.emit_block()

        emitter.branch_on_size(queries.shape[1], 1, emit_blocks)

    def get_block_type(self) -> type["RowBlock"]:
        return RowBlock


class RowBlock:
    """The code for block `index` of the rows of key head `head` in `batch`."""

    def __init__(
        self,
        stage: Attend,
        call: StageCall,
        tiling: _Tiling,
        batch: Index,
        head: Index,
        index: Index,
        key_count: Reg,
    ) -> None:
        assert stage.scratch
        self._stage, self._call, self._emitter, self._tiling = stage, call, call.emitter, tiling
        self._batch, self._head, self._key_count = batch, head, key_count
        self._layout, self._lanes = stage.cache.layout, call.emitter.isa.lanes
        self._cache = call.get_pointer(stage.cache.view, batch, head)
        self._scratch = call.get_pointer(stage.scratch)
        self._query_count = call.emitter.load_dim(stage.queries.shape[1])
        self._first_row = call.emitter.make_index(index) * tiling.block_rows
        remaining = self._query_count * stage.group_size - self._first_row
        self._row_count = emit_min(remaining, tiling.block_rows)

    def emit_block(self) -> None:
        stage, emitter, tiling, layout = self._stage, self._emitter, self._tiling, self._layout
        # The rows that only fill a tile repeat the last one.
        padded_count = (self._row_count + (tiling.rows - 1)) // tiling.rows * tiling.rows
        for row in emitter.emit_loop(0, padded_count):
            source = self._get_head(stage.queries, emit_min(row, self._row_count - 1))
            self._emit_query(source, self._get_row(row))
            self._get_softmax(row).emit_reset()
        begin = self._get_key_range(0)[0] // BLOCK_POSITIONS * BLOCK_POSITIONS
        end = self._get_key_range(self._row_count - 1)[1]
        for first in emitter.emit_loop(begin, end, tiling.chunk_size):
            count = emit_min(end - first, tiling.chunk_size)
            chunk = self._cache.add_offset(first // BLOCK_POSITIONS, layout.block_bytes)
            is_last = first + tiling.chunk_size >= end
            next_chunk = chunk + is_last.select(0, self._get_block_offset(tiling.chunk_size))
            self._emit_scores(first, chunk, next_chunk, count)
            self._emit_weights(chunk, first, count)
            self._emit_weighted_values(chunk, next_chunk, count)
        for row in emitter.emit_loop(0, self._row_count):
            destination = self._get_head(stage.outputs[0], row)
            self._get_softmax(row).emit_result(destination, layout.value_width)

    def _emit_query(self, source: Pointer, row: Pointer) -> None:
        """Store the query at `source` in the scratch memory `row`, as `_emit_scores` reads it."""
        for channel, size in self._emitter.emit_tile_loop(self._layout.key_width, self._lanes):
            vector = source.add_offset(channel, 4).load(FLOAT32, size)
            row.add_offset(channel, 4).store(vector * self._stage.op.scale)

    def _locate_row(self, row: Index) -> tuple[Reg, Reg]:
        """Return the query position and the query head of `row` of this block."""
        index, group_size = self._first_row + row, self._stage.group_size
        return index // group_size, index % group_size + self._head * group_size

    def _get_head(self, view: View, row: Index) -> Pointer:
        return self._call.get_pointer(view, self._batch, *self._locate_row(row))

    def _get_row(self, row: Index) -> Pointer:
        return self._scratch.add_offset(row, self._stage.row_bytes)

    def _get_scores(self, row: Index) -> Pointer:
        return self._get_row(row) + self._stage.score_offset

    def _get_softmax(self, row: Index) -> RunningSoftmax:
        address = self._get_row(row) + self._stage.state_offset
        return RunningSoftmax(address, self._layout.padded_value_width)

    def _get_block_offset(self, position: Index) -> Index:
        return position // BLOCK_POSITIONS * self._layout.block_bytes

    def _get_key_range(self, row: Index) -> tuple[Index, Reg]:
        """Return the first key that `row` reads, and the end of those keys."""
        op = self._stage.op
        if not op.is_causal:
            return 0, self._key_count
        end = emit_max(self._key_count - self._query_count + self._locate_row(row)[0] + 1, 0)
        return emit_max(end - op.window, 0) if op.window else 0, end

    def _emit_row_tiles(self) -> Iterator[Pointer]:
        """Loop over the tiles of rows, and yield the scratch memory of each one's first row."""
        for row in self._emitter.emit_loop(0, self._row_count, self._tiling.rows):
            yield self._get_row(row)

    def _emit_scores(self, begin: Index, chunk: Pointer, next_chunk: Pointer, count: Reg) -> None:
        """Multiply the queries by `count` keys from `begin` in `chunk`, rounded up to a tile."""
        emitter, layout, tiling = self._emitter, self._layout, self._tiling
        itemsize, last_block = layout.dtype.itemsize, self._get_block_offset(count - 1)
        # The first half of the next chunk is prefetched here, and the second with the values.
        half_bytes = layout.block_bytes // (2 * BLOCK_POSITIONS)
        step_bytes = -(-tiling.columns * half_bytes // layout.key_width)
        for first in emitter.emit_loop(0, count, tiling.columns):
            start = chunk.add_offset(first % BLOCK_POSITIONS, itemsize)
            blocks = [
                start + emit_min(self._get_block_offset(first + column), last_block)
                for column in range(0, tiling.columns, BLOCK_POSITIONS)
            ]
            columns = [
                blocks[column // BLOCK_POSITIONS] + column % BLOCK_POSITIONS * itemsize
                for column in range(0, tiling.columns, self._lanes)
            ]
            for rows in self._emit_row_tiles():
                sums = [emitter.make_literal(0, FLOAT32, self._lanes)] * (
                    tiling.rows * len(columns)
                )
                for channel in emitter.emit_loop(0, layout.key_width, 1, sums):
                    offset = channel * BLOCK_POSITIONS * itemsize
                    self._emit_prefetch(
                        next_chunk.add_offset(first, half_bytes), channel, step_bytes
                    )
                    self._emit_block_prefetch(columns[0] + offset)
                    self._accumulate(
                        sums, rows.add_offset(channel, 4), [x + offset for x in columns]
                    )
                scores = rows.add_offset(first, 4) + self._stage.score_offset
                for address, vector in zip(
                    self._list_tile(scores, len(columns)), sums, strict=True
                ):
                    address.store(vector)

    def _emit_weighted_values(self, chunk: Pointer, next_chunk: Pointer, count: Reg) -> None:
        """Add the first `count` values of `chunk`, times their weights, to each row's sum."""
        emitter, layout, stage = self._emitter, self._layout, self._stage
        width, itemsize = layout.padded_value_width, layout.dtype.itemsize
        half_bytes = self._tiling.chunk_size // BLOCK_POSITIONS * layout.block_bytes // 2
        for channel, size in emitter.emit_tile_loop(width, self._tiling.columns):
            step_bytes = -(-size * half_bytes // (width * self._tiling.chunk_size))
            prefetched = next_chunk.add_offset(channel, half_bytes // width) + half_bytes
            for rows in self._emit_row_tiles():
                results = rows.add_offset(channel, 4) + stage.state_offset
                addresses = self._list_tile(results, size // self._lanes)
                sums = [address.load(FLOAT32, self._lanes) for address in addresses]
                for first in emitter.emit_loop(0, count, BLOCK_POSITIONS, sums):
                    block = chunk.add_offset(channel, itemsize) + self._get_block_offset(first)
                    weights = rows.add_offset(first, 4) + stage.score_offset
                    for index in emitter.emit_loop(
                        0, emit_min(count - first, BLOCK_POSITIONS), 1, sums
                    ):
                        values = block.add_offset(index, width * itemsize) + layout.value_offset
                        columns = [values + x * itemsize for x in range(0, size, self._lanes)]
                        self._emit_prefetch(prefetched, first + index, step_bytes)
                        self._emit_block_prefetch(values)
                        self._accumulate(sums, weights.add_offset(index, 4), columns)
                for address, vector in zip(addresses, sums, strict=True):
                    address.store(vector)

    def _list_tile(self, start: Pointer, vector_count: int) -> list[Pointer]:
        """Return the address of each vector of the tile at `start` in the scratch memory."""
        return [
            start + (row * self._stage.row_bytes + 4 * self._lanes * vector)
            for row in range(self._tiling.rows)
            for vector in range(vector_count)
        ]

    def _accumulate(self, sums: list[Reg], factors: Pointer, columns: list[Pointer]) -> None:
        """Add each row's scalar at `factors`, times the cache's vectors `columns`, to `sums`."""

        def load_factor(row: int) -> Reg:
            return (factors + row * self._stage.row_bytes).load_volatile(FLOAT32).splat(self._lanes)

        def load_vector(index: int) -> Reg:
            return columns[index].load_volatile(self._layout.dtype, self._lanes).astype(FLOAT32)

        # The shorter side of the tile stays in registers.
        pairs = [(row, index) for row in range(self._tiling.rows) for index in range(len(columns))]
        if self._tiling.rows < len(columns):
            pairs.sort(key=lambda pair: pair[1])
        get_factor, get_vector = functools.cache(load_factor), functools.cache(load_vector)
        for row, index in pairs:
            position = row * len(columns) + index
            sums[position] = get_vector(index).call_intrinsic(
                "fmuladd", get_factor(row), sums[position]
            )

    def _emit_prefetch(self, start: Pointer, step: Index, step_bytes: int) -> None:
        for offset in range(0, step_bytes * self._tiling.is_streaming, ALIGNMENT):
            (start.add_offset(step, step_bytes) + offset).prefetch()

    def _emit_block_prefetch(self, address: Pointer) -> None:
        """Prefetch `address` in the next block, since the hardware does not cross the gap."""
        if not self._tiling.is_streaming:
            (address + self._layout.block_bytes).prefetch()

    def _emit_weights(self, chunk: Pointer, first: Index, count: Reg) -> None:
        """Turn each row's scores, for `count` keys from `first`, into weights of the values."""
        emitter, scales, pair_size = (
            self._emitter,
            chunk + self._layout.scale_offset,
            2 * self._lanes,
        )
        padded_count = (count + (pair_size - 1)) // pair_size * pair_size
        # In one loop, the softmax's loads would wait for the narrower stores of the masks.
        for row in emitter.emit_loop(0, self._row_count):
            self._emit_scaling(self._get_scores(row), scales, count)
            self._emit_masks(row, first, count, padded_count)
        for row in emitter.emit_loop(0, self._row_count):
            self._get_softmax(row).emit_update(self._get_scores(row), padded_count)
            self._emit_scaling(self._get_scores(row), scales + 4 * BLOCK_POSITIONS, count)

    def _emit_masks(self, row: Reg, first: Index, count: Reg, padded_count: Reg) -> None:
        """Add the mask to `count` scores from key `first`, and exclude the unread keys."""
        emitter, stage, scores = self._emitter, self._stage, self._get_scores(row)
        if stage.mask:
            position, head = self._locate_row(row)
            mask = self._call.get_pointer(stage.mask, self._batch, head, position, first)
            for index, size in emit_vector_loop(emitter, count, self._lanes):
                address, terms = scores.add_offset(index, 4), mask.add_offset(index, 4)
                address.store(address.load(FLOAT32, size) + terms.load(FLOAT32, size))
        begin, end = (emit_min(emit_max(x - first, 0), count) for x in self._get_key_range(row))
        for index in emitter.emit_loop(0, begin if stage.op.window else 0):
            scores.add_offset(index, 4).store(emitter.make_literal(-math.inf, FLOAT32))
        for index in emitter.emit_loop(end, padded_count, self._lanes):
            scores.add_offset(index, 4).store(emitter.make_literal(-math.inf, FLOAT32, self._lanes))

    def _emit_scaling(self, scores: Pointer, scales: Pointer, count: Reg) -> None:
        """Multiply `count` of `scores` by the `scales` in each block of an int8 cache."""
        if self._layout.dtype == INT8:
            for index in self._emitter.emit_loop(0, count, BLOCK_POSITIONS):
                factors = (scales + self._get_block_offset(index)).load(FLOAT32, BLOCK_POSITIONS)
                address = scores.add_offset(index, 4)
                address.store(address.load(FLOAT32, BLOCK_POSITIONS) * factors)
