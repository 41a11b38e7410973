"""The product of two non-constant matrices with int32 sums, as in int8 attention.

The operands are float32, and are rounded to integers as they are packed into scratch memory: first
the panels of the right matrix, then one tile of rows at a time, which is multiplied by each panel.
Integers of the left operand have up to 15 bits. Where products of bytes are more than twice as fast
as 16-bit ones, each row is split into a row of high bytes and a row of low bytes.
"""

import numpy as np

from lite.dtypes import FLOAT32, INT8, INT16, INT32
from lite.ir.extent import round_up
from lite.ir.math import ROUNDING_BIAS
from lite.ir.operator import Node
from lite.ir.symmetric_int8 import MAX_INTEGER, MIN_MAGNITUDE, compute_scale
from lite.ops.linear import MatMul
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.symmetric_int8 import emit_magnitude
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Pointer,
    Reg,
    concat_vectors,
    emit_max,
    emit_min,
)
from lite_targets.cpu.compiler.isa import Dot, Isa
from lite_targets.cpu.compiler.kernels.contraction.panel import split_packets
from lite_targets.cpu.compiler.kernels.contraction.tiling import choose_tiling
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall, load_dim_as_int32
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_LOW_BITS = 7
_MIN_STEP_DEPTH = 4
# The tile that is best for a product of this size is also the fastest for smaller ones.
_TYPICAL_SIZE = 192


def _select_dot(isa: Isa, has_int8_columns: bool) -> Dot:
    int16_dot, byte_dot = isa.select_int16_dot(), isa.select_tile_dot(np.array([MAX_INTEGER]))
    is_faster = 2 * byte_dot.cycles / byte_dot.width < int16_dot.cycles / int16_dot.width
    is_signed = isa.byte_dtype == byte_dot.weight_dtype == INT8
    return byte_dot if has_int8_columns and is_faster and is_signed else int16_dot


def _emit_integers(x: Reg, factor: Reg) -> Reg:
    """Return `x * factor`, rounded to int16."""
    return (x * factor + ROUNDING_BIAS).view(INT32).astype(INT16)


class IntegerMatMul(Stage):
    """The integer `node`, whose operands have the real values `left` and `right`.

    The scratch memory has the scales of a tile's rows, those rows, and the panels. A panel has its
    columns' scales and then its weights. The panels of remainder blocks come first.
    """

    name = "integer_matmul"
    source: View

    def __init__(self, isa: Isa, node: Node, left: View, right: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, left)
        assert isinstance(node.op, MatMul)
        self.right, self.quantizations = right, node.op.get_static_quantizations(node)
        self.dot = dot = _select_dot(isa, not self.quantizations)
        self.split_count = 1 if dot.has_int16_sources else 2
        width, depth = self.destination.shape[-1], left.shape[-1]
        self.step_depth = max(dot.depth, _MIN_STEP_DEPTH)
        self.padded_depth = round_up(depth, self.step_depth)
        self.work_per_element = estimate_dim(depth) / 2
        tiling = choose_tiling(dot, (1, _TYPICAL_SIZE), _TYPICAL_SIZE, _TYPICAL_SIZE // dot.width)
        self.tile_height = max(tiling.pixels // self.split_count, 1)
        self.panel_width = tiling.vectors * isa.lanes
        # A software-pipelined loop reads one step past the end.
        capacity = self.padded_depth + self.step_depth
        self.row_offset = round_up(4 * self.tile_height, ALIGNMENT)
        self.row_bytes = round_up(capacity * 2 // self.split_count, ALIGNMENT)
        self.panel_offset = self.row_offset + self.row_bytes * self.tile_height * self.split_count
        self.weight_offset = round_up(4 * self.panel_width, ALIGNMENT)
        self.panel_bytes = self.weight_offset + round_up(
            capacity * self.panel_width * dot.weight_dtype.itemsize, ALIGNMENT
        )
        self.remainder_count = 1 if isinstance(width, int) else self.panel_width.bit_length()
        panel_count = self.remainder_count + width // self.panel_width
        self.scratch = View.from_scratch_size(self.panel_offset + panel_count * self.panel_bytes)

    @property
    def input_views(self) -> list[View]:
        return [*super().input_views, self.right]

    def emit_body(self, call: StageCall) -> None:
        assert self.scratch
        emitter, scratch = call.emitter, call.get_row_pointer(self.scratch, 0)
        *_, height, width = self.destination.shape
        for rows in call.emit_row_loop():
            left, right = (
                Cursor(view, [call.get_row_pointer(view, rows[0])])
                for view in (self.source, self.right)
            )
            for block in call.emit_channel_loop(width, self.panel_width):
                panel = self._get_panel(scratch, block)
                self._pack_panel(right.advance(0, block.start), block.size, panel)
            for x, row_count in emitter.emit_tile_loop(emitter.load_dim(height), self.tile_height):
                for row in emitter.emit_loop(0, row_count):
                    self._pack_row(left.advance(x + row).rows[0], scratch, row)
                for block in call.emit_channel_loop(width, self.panel_width):
                    self._emit_tile(call.make_tile(rows, block).advance(x), scratch, row_count)

    def _get_panel(self, scratch: Pointer, block: ChannelBlock) -> Pointer:
        if block.size == self.panel_width:
            index = block.block_index + self.remainder_count
        else:
            index = min(block.size.bit_length(), self.remainder_count) - 1
        load_dim = scratch.emit.load_dim
        return (scratch + load_dim(self.panel_offset)).add_offset(index, load_dim(self.panel_bytes))

    def _get_row(self, scratch: Pointer, index: Index) -> Pointer:
        return (scratch + self.row_offset).add_offset(index, scratch.emit.load_dim(self.row_bytes))

    def _load_scaling(self, scratch: Pointer, operand_index: int) -> tuple[Reg, Reg]:
        """Return the reciprocal of the scale of a quantized operand, and that scale."""
        quantization = self.quantizations[operand_index]
        constants = np.concatenate([quantization.inverse_scale, quantization.scale])
        table = scratch.emit.add_constant_table(constants)
        return table.load(FLOAT32), (table + 4).load(FLOAT32)

    def _pack_panel(self, right: Cursor, column_count: int, panel: Pointer) -> None:
        """Round `column_count` columns from `right`, and store them and their scales at `panel`."""
        emitter, dot = panel.emit, self.dot
        columns = Lanes.from_grid(1, 1, column_count).pad_to_multiple(dot.isa.lanes)
        depth, lane_count = emitter.load_dim(self.source.shape[-1]), len(columns)
        if self.quantizations:
            factors, scales = (x.splat(lane_count) for x in self._load_scaling(panel, 1))
        else:
            bits = [emitter.make_literal(MIN_MAGNITUDE, FLOAT32, lane_count).view(INT32)]
            for k in emitter.emit_loop(0, depth, 1, bits):
                bits[0] = emit_max(bits[0], abs(right.advance(k).load(columns)).view(INT32))
            magnitudes = bits[0].view(FLOAT32)
            factors, scales = MAX_INTEGER / magnitudes, compute_scale(magnitudes)
        panel.store(scales)
        order = np.arange(dot.width * lane_count).reshape(dot.width, -1).T.ravel()
        for k in emitter.emit_loop(0, emitter.load_dim(self.padded_depth), dot.width):
            # The rows past the end repeat the last one, and are multiplied by zeros.
            indices = [emit_min(emitter.make_index(k + i), depth - 1) for i in range(dot.width)]
            rows = [_emit_integers(right.advance(i).load(columns), factors) for i in indices]
            address = panel.add_offset(k, lane_count * dot.weight_dtype.itemsize)
            weights = concat_vectors([row.astype(dot.weight_dtype) for row in rows])
            (address + self.weight_offset).store(weights.shuffle(order))

    def _pack_row(self, source: Pointer, scratch: Pointer, index: Index) -> None:
        """Round the row at `source`, and store it and its scale as row `index` of the tile."""
        emitter = source.emit
        depth = emitter.load_dim(self.source.shape[-1])
        if self.quantizations:
            factor, scale = self._load_scaling(scratch, 0)
        else:
            magnitude = self._emit_row_magnitude(source, depth)
            float_depth = load_dim_as_int32(emitter, self.source.shape[-1]).astype(FLOAT32)
            limit = MatMul.get_row_limit(emitter.isa, float_depth)
            factor, scale = limit / magnitude, compute_scale(magnitude, limit)
        scratch.add_offset(index, 4).store(scale)
        rows = [
            self._get_row(scratch, index * self.split_count + i) for i in range(self.split_count)
        ]

        def store_integers(start: Index, integers: Reg) -> None:
            if self.split_count == 1:
                rows[0].add_offset(start, 2).store(integers)
            else:
                (rows[0] + start).store((integers >> _LOW_BITS).astype(INT8))
                (rows[1] + start).store(integers.astype(INT8) & 2**_LOW_BITS - 1)

        for start, size in emitter.emit_tile_loop(depth, 4 * self.dot.isa.lanes):
            x = source.add_offset(start, 4).load(FLOAT32, size)
            store_integers(start, _emit_integers(x, factor))
        if self.padded_depth != self.source.shape[-1]:
            store_integers(depth, emitter.make_literal(0, INT16, self.step_depth))

    def _emit_row_magnitude(self, source: Pointer, depth: Index) -> Reg:
        """Return the largest magnitude of the `depth` elements at `source`."""
        emitter, width = source.emit, 2 * self.dot.isa.lanes
        bits = [emitter.make_literal(0, INT32, width)]

        def update_bits(start: Index, size: int) -> None:
            x = source.add_offset(start, 4).load(FLOAT32, size).shuffle(np.arange(width) % size)
            bits[0] = emit_max(bits[0], abs(x).view(INT32))

        for start in emitter.emit_loop(0, depth - depth % width, width, bits):
            update_bits(start, width)
        for start, size in emitter.emit_remainder_tiles(depth, width, bits):
            update_bits(start, size)
        return emit_magnitude(bits[0].view(FLOAT32))

    def _emit_tile(self, tile: Tile, scratch: Pointer, row_count: int) -> None:
        """Multiply `row_count` packed rows by the panel of `tile`, and emit the epilogue."""
        lanes, panel = self.dot.isa.lanes, self._get_panel(scratch, tile.block)
        vector_count = -(-tile.block.size // lanes)
        sources = [self._get_row(scratch, i) for i in range(row_count * self.split_count)]
        sums = self._multiply_rows(sources, panel + self.weight_offset, vector_count)
        results = []
        for row, vector in np.ndindex(row_count, vector_count):
            total = sums[row * self.split_count * vector_count + vector]
            if self.split_count == 2:
                total = (total << _LOW_BITS) + sums[(2 * row + 1) * vector_count + vector]
            row_scale = (scratch + 4 * row).load(FLOAT32)
            column_scales = (panel + 4 * lanes * vector).load(FLOAT32, lanes)
            results.append(total.astype(FLOAT32) * row_scale * column_scales)
        grid = Lanes.from_grid(1, row_count, vector_count * lanes)
        for packet, real in split_packets(results, grid.mask_outside(row_count, tile.block.size)):
            self.epilogue.emit_vector(tile, packet, real)

    def _multiply_rows(
        self, sources: list[Pointer], weights: Pointer, vector_count: int
    ) -> list[Reg]:
        """Return `vector_count` vectors of int32 sums for each of `sources`."""
        emitter, dot = weights.emit, self.dot
        count = len(sources) * vector_count
        state = [emitter.make_literal(0, INT32, dot.isa.lanes)] * count
        state += dot.emit_prologue(sources, weights, vector_count)
        for k in emitter.emit_loop(0, emitter.load_dim(self.padded_depth), self.step_depth, state):
            sums = state[:count]
            preloaded = dot.multiply_tile(
                [source.add_offset(k, dot.step_bytes // dot.depth) for source in sources],
                weights.add_offset(k, vector_count * dot.weight_bytes // dot.width),
                sums,
                self.step_depth // dot.width,
                state[count:],
            )
            state[:] = sums + preloaded
        return dot.regroup_accumulators(state[:count], vector_count)
