"""Attention whose scores are integer products of int8 queries and keys.

The keys are the weights of a `BlockDot`, in panels of consecutive positions. A panel has a vector
of weights for each step and then the keys' float32 scales. The cache holds only the values.
"""

import functools
import math

import numpy as np

from lite.dtypes import FLOAT32, INT32, UINT8
from lite.ir.extent import product
from lite.ir.symmetric_int8 import compute_scale
from lite.ops.attention import Attention
from lite_targets.cpu.compiler.codegen.symmetric_int8 import (
    emit_integer_reduction,
    emit_integers,
    emit_magnitude,
)
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.isa.block_dot import STEP_DEPTH, select_block_dot
from lite_targets.cpu.compiler.kernels.attention.attend import Attend, RowBlock
from lite_targets.cpu.compiler.kernels.attention.cache import Cache
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import Buffer, View


class QuantizeKeys(TensorStage):
    """Rounds `keys`, whose channels are contiguous, to `[batch, head, panel, byte]`."""

    name = "quantize_keys"

    def __init__(self, isa: Isa, keys: View) -> None:
        batch, key_count, head_count = keys.shape[:3]
        self.dot, self.depth = select_block_dot(isa, 8), int(keys.shape[3])
        self.width = self.dot.vector_count * isa.lanes
        """The number of keys in a panel."""
        self.offset = 128 - self.dot.weight_offset
        """It is added to each key's integers."""
        self.panel_bytes = self.width * (self.depth + 4)
        panel_count = (key_count + self.width - 1) // self.width
        shape = (batch, head_count, panel_count, self.panel_bytes)
        super().__init__([keys], [Buffer(UINT8, shape).make_view()])
        self.parallel_work = 8 * product(keys.shape)

    def emit_body(self, call: StageCall) -> None:
        keys, lanes = self.inputs[0], self.dot.isa.lanes
        run_length = STEP_DEPTH if self.dot.has_adjacent_pairs else 2
        for batch, index, head in call.emit_work_loop(*keys.shape[:3]):
            x = call.get_pointer(keys, batch, index, head).load(FLOAT32, self.depth)
            magnitude, column = emit_magnitude(x), index % self.width
            panel = call.get_pointer(self.outputs[0], batch, head, index // self.width)
            (panel.add_offset(column, 4) + self.width * self.depth).store(compute_scale(magnitude))
            integers = (emit_integers(x, magnitude) + self.offset).astype(UINT8)
            runs = integers.view(np.dtype(f"i{run_length}"))
            start = panel + (column // lanes * lanes * STEP_DEPTH + column % lanes * run_length)
            for channel in range(0, self.depth, run_length):
                step, offset = divmod(channel, STEP_DEPTH)
                address = start + (step * self.width * STEP_DEPTH + offset * lanes)
                address.store(runs.extract_lane(channel // run_length))


class _QuantizedRowBlock(RowBlock):
    """A row's query is its integers, its scale, and the correction for the keys' offset."""

    _stage: "QuantizedAttend"

    def _emit_query(self, source: Pointer, row: Pointer) -> None:
        keys = self._stage.keys
        x = source.load(FLOAT32, keys.depth)
        magnitude = emit_magnitude(x, bounds_pairs=True)
        integers = emit_integers(x, magnitude)
        row.store(integers.astype(UINT8))
        (row + keys.depth).store(compute_scale(magnitude) * self._stage.op.scale)
        (row + keys.depth + 4).store(emit_integer_reduction("add", integers) * -keys.offset)

    def _emit_scores(self, begin: Index, chunk: Pointer, next_chunk: Pointer, count: Reg) -> None:
        stage, keys = self._stage, self._stage.keys
        row_count = math.gcd(self._tiling.block_rows, keys.dot.tile_rows)
        for column in self._emitter.emit_loop(0, count, keys.width):
            panel_index = (begin + column) // keys.width
            panel = self._call.get_pointer(keys.outputs[0], self._batch, self._head, panel_index)
            for row in self._emitter.emit_loop(0, self._row_count, row_count):
                start = self._get_row(row)
                queries = [start + index * stage.row_bytes for index in range(row_count)]
                self._emit_score_tile(queries, panel, column)

    def _emit_score_tile(self, queries: list[Pointer], panel: Pointer, column: Index) -> None:
        """Store the scores of the rows at `queries` for `panel`, from index `column`."""
        keys, lanes = self._stage.keys, self._lanes
        step_bytes, vector_bytes = STEP_DEPTH * keys.width, STEP_DEPTH * lanes
        offsets = range(0, step_bytes, vector_bytes)
        load_keys = functools.partial(keys.dot.load_step, panel)
        sums = [[(x + keys.depth + 4).load(INT32).splat(lanes)] * len(offsets) for x in queries]
        keys.dot.multiply_block(sums, queries, load_keys, keys.depth // STEP_DEPTH)
        key_scales = (panel + keys.width * keys.depth).load(FLOAT32, keys.width).split(lanes)
        for query, totals in zip(queries, sums, strict=True):
            scale = (query + keys.depth).load(FLOAT32)
            scores = query.add_offset(column, 4) + self._stage.score_offset
            for offset, total, key_scale in zip(offsets, totals, key_scales, strict=True):
                (scores + offset).store(total.astype(FLOAT32) * (key_scale * scale))


class QuantizedAttend(Attend):
    """Computes `op` of `queries` on the result of `keys`, and on the values in `cache`."""

    name = "quantized_attention"

    def __init__(
        self, isa: Isa, op: Attention, queries: View, keys: QuantizeKeys, cache: Cache, result: View
    ) -> None:
        super().__init__(isa, op, queries, cache, None, result)
        self.keys = keys
        self.inputs.append(keys.outputs[0])

    def get_block_type(self) -> type[RowBlock]:
        return _QuantizedRowBlock
